"""The name that a user probably meant, for error messages. Nothing is ever read from a column on such a guess."""

import re
from collections.abc import Collection, Iterable, Sequence
from difflib import SequenceMatcher

_NEAR, _SYNONYM = 0.7, 0.9
SURELY = _SYNONYM
"""The least likeness for a table that may have no header. Its "columns" are then a user's row, such as user_4711."""
_GENERIC = {"id", "idx", "key", "s", "sec", "secs", "second", "seconds", "ms", "millis", "min", "minutes", "utc", "at"}
"""Words that would make user_id near to video_id, and watch_seconds to duration_seconds."""
_SYNONYMS = {
    "user_id": "uid member account viewer player customer subscriber person participant respondent subject pid",
    "video_id": "vid item content clip photo note post media reel",
    "timestamp": "ts time date datetime start started created when eventtime starttime",
    "watch_seconds": "play played playing playback dwell viewed playtime watchtime viewtime playingtime playduration",
    "duration_seconds": "length len dur runtime videolength videolen videoduration",
    "arm": "variant group condition treatment bucket cell cohort",
    "policy": "ranker strategy algorithm",
    "position": "pos rank",
    "predicted_seconds": "pred prediction forecast",
    "gender": "sex",
}


def did_you_mean(wanted: str, names: Iterable[str]) -> str:
    """A question, after a space, that offers the nearest of the names. It is empty if none is near."""
    return "".join(f" Did you mean {name}?" for name in nearest_each([wanted], names).values())


def renaming(needed: Collection[str], columns: Collection[str]) -> str:
    """A sentence, after a space, that says which of a table's columns may be the needed ones that it lacks."""
    missing = [name for name in needed if name not in columns]
    spare = [column for column in columns if column not in needed]
    found = nearest_each(missing, spare, _NEAR if len(missing) < len(needed) else SURELY)
    pairs = " and ".join(f"{column} to {name}" for name, column in found.items())
    return f" Perhaps rename {pairs}." if pairs else ""


def nearest_each(wanted: Sequence[str], names: Iterable[str], least: float = _NEAR) -> dict[str, str]:
    """The nearest name for each wanted one that has a near one. No name is offered twice."""
    from scipy.optimize import linear_sum_assignment  # only on an error, as the command line imports this file

    names = sorted(set(names))
    if not (wanted and names):
        return {}

    def score(own: str, name: str) -> float:
        # The whole spelling settles a tie.
        return likeness + _spelling(own, name) / 100 if (likeness := _likeness(own, name)) >= least else 0.0

    scores = [[score(own, name) for name in names] for own in wanted]
    pairs = zip(*linear_sum_assignment(scores, maximize=True), strict=True)
    return {wanted[row]: names[column] for row, column in pairs if scores[row][column]}


def _likeness(wanted: str, name: str) -> float:
    """From 0 to 1, by spelling or by meaning. A name that also has other words counts for less."""
    own, synonyms = "".join(_words(wanted)), _SYNONYMS.get(wanted, "").split()

    def alike(word: str) -> float:
        return max(_spelling(own, word), _SYNONYM * (word in synonyms))

    words = _words(name)
    by_word = [alike(word) for word in words]
    in_part = 0.7 * max(by_word) + 0.3 * sum(by_word) / len(by_word)
    # A slip in a generic word, as in watch_secnds, shows only in the whole name.
    whole = _spelling(wanted.lower(), name.lower())
    is_part = set(words) <= set(_words(wanted))
    return max(alike("".join(words)), in_part, whole * (whole >= 0.85), _NEAR * is_part)


def _words(name: str) -> list[str]:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()) or [""]
    return [word for word in words if word not in _GENERIC] or words


def _spelling(first: str, second: str) -> float:
    is_swapped = sorted(first) == sorted(second)
    shorter, longer = sorted((first, second), key=len)
    is_shortened = len(shorter) >= 3 and longer.startswith(shorter)
    return max(SequenceMatcher(None, first, second).ratio(), 0.8 * is_swapped, _NEAR * is_shortened)
