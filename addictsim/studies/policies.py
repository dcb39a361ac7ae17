"""The built-in policies. One entry in `POLICIES` adds a policy to the command line, the study, the API and its page.

The command line imports this file as it starts, so a policy that needs NumPy imports it inside its own function.
"""

import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from addictsim.basics import Array, InputError
from addictsim.suggestions import did_you_mean

MAX_FEED_VIEWS = 2000


class PolicyKind(NamedTuple):
    """A policy at any strength."""

    label: str
    """{} stands for the strength. Without it, a strength other than the default is added at the end."""
    role: Literal["order", "feed", "rerank", "cap", "stop", "day"]
    """An order sorts the candidates, and a feed shows other videos in their place. A re-ranker adjusts the ranking
    that `rerank_from` names. A cap reorders the baseline's feed, and a stop ends its sessions early. Re-rankers need a
    log with providers, and caps one with categories. A policy of the day exists only in a study over days."""
    apply: Callable[[Any, float], Array]
    """Takes a `rerankers.Ranker` and the strength, and returns the candidates' rows in the order to show. A feed's
    returns as many video codes. A stop's takes a `simulate.Watched`, and returns whether it is due at each view."""
    strength: float | None = None
    """The default, for a policy that has one."""
    limits: tuple[float, float] = (0.0, 1.0)
    sweep: tuple[float, ...] = ()
    """The strengths that a sweep tries, from the mildest."""
    whole: bool = False
    """The strength is a whole number."""
    cuts_video: bool = False
    """A stop that ends the playing video too, once the session has lasted its strength in minutes."""
    is_prompt: bool = False
    """A stop that users may dismiss, so that its take-up has to be assumed."""
    sets: tuple[str, ...] = ()
    """The fields of `simulators.days.loop.Limits` that its numbers set in a study over days. Without any, the session
    simulators say how much it lengthens a session."""
    plain_name: str = ""
    """For a reader who knows no acronym, in the form of `label`. By default that."""
    does: str = ""
    """What it does, in one short line."""
    strength_means: str = ""
    """What its number sets, in a few words."""


def _as_logged(ranker: Any, _strength: float) -> Array:
    return ranker.logged_order


def _every(watched: Any, minutes: float) -> Array:
    return watched.seconds_after // (60 * minutes) > watched.seconds_before // (60 * minutes)


def _capped(ranker: Any, longest: float) -> Array:
    return ranker.capped(int(longest))


_WEIGHTS, _MINUTES, _SESSION = (0.001, 0.003, 0.01, 0.03, 0.5), (0.1, 1440), (60, 40, 20, 10, 5)
POLICIES = {
    "logged": PolicyKind("Logged order", "order", _as_logged),
    "random": PolicyKind("Random order", "order", lambda ranker, _: ranker.best_first(ranker.random_draws)),
    "nfm": PolicyKind("NFM ranking", "order", lambda ranker, _: ranker.nfm_order),
    "score": PolicyKind("Platform's score", "order", lambda ranker, _: ranker.platform_order),
    "unpersonalised": PolicyKind("Feed that is not personalised", "feed", lambda ranker, _: ranker.unpersonalised),
    "cpfair": PolicyKind("CP-Fair", "rerank", lambda r, s: r.cpfair(s), 0.5, (0, 100), (0.03, 0.1, 0.5, 1, 3)),
    "pmmf": PolicyKind("P-MMF", "rerank", lambda r, s: r.pmmf(s), 1, (0, 1000), (0.3, 1, 3, 10, 30)),
    "mmr": PolicyKind("MMR", "rerank", lambda r, s: r.mmr(s), 0.5, (0, 1), _WEIGHTS),
    "dpp": PolicyKind("DPP", "rerank", lambda r, s: r.dpp(s), 0.01, (0, 1), _WEIGHTS),
    "calibrated": PolicyKind(
        "Calibrated", "rerank", lambda r, s: r.calibrated(s), 0.5, (0, 1), (0.01, 0.03, 0.1, 0.5, 0.9)
    ),
    "cap": PolicyKind("Category runs capped at {}", "cap", _capped, 1, (1, MAX_FEED_VIEWS), (5, 3, 2, 1), whole=True),
    "limit": PolicyKind(
        "Limit of {} min per session",
        "stop",
        _every,
        20,
        _MINUTES,
        _SESSION,
        cuts_video=True,
        sets=("session_minutes",),
    ),
    "break": PolicyKind(
        "Break prompt every {} min", "stop", _every, 10, _MINUTES, _SESSION[1:], is_prompt=True, sets=("break_minutes",)
    ),
    "daily-limit": PolicyKind(
        "Limit of {} min a day", "day", _as_logged, 60, _MINUTES, (120, 60, 40, 20), sets=("daily_minutes",)
    ),
    "curfew": PolicyKind(
        "Curfew from {} to {}", "day", _as_logged, 22, (0, 24), (0, 23, 22, 21), sets=("curfew_start", "curfew_end")
    ),
}
_WEIGHT = "How much variety counts against the ranking, from 0 (not at all) to 1"
_IN_WORDS = {
    "logged": ("The feed as it is", "Shows videos in the order that the platform chose.", ""),
    "random": ("Shuffled feed", "Shows the same videos in a random order.", ""),
    "nfm": ("Most tempting videos first", "Starts with the videos that a user is likeliest to click.", ""),
    "score": ("Platform's favourites first", "Starts with the videos that the platform scores highest.", ""),
    "unpersonalised": ("No personalised feed", "Shows popular videos, whatever a user's tastes.", ""),
    "cpfair": (
        "More room for rare topics",
        "Moves up topics that a session has shown little of.",
        "The size of the boost for a rare topic: 0 is none",
    ),
    "pmmf": (
        "A fair share for every topic",
        "Shares out places among topics, across all users.",
        "How firmly the shares are enforced: 0 is not at all",
    ),
    "mmr": ("Fewer repeats of a topic", "Moves down a video if its topic was just shown.", _WEIGHT),
    "dpp": ("A varied mix of videos", "Picks each handful of videos to be unlike one another.", _WEIGHT),
    "calibrated": ("Each user's usual mix", "Keeps topics in each user's usual proportions.", _WEIGHT),
    "cap": (
        "At most {} in a row on one topic",
        "Breaks up runs of videos on the same topic.",
        "The most videos in a row on one topic",
    ),
    "limit": (
        "Limit of {} minutes a session",
        "Ends a sitting after that long. Users may come back.",
        "The minutes that a session may last",
    ),
    "break": (
        "Break reminder every {} minutes",
        "Reminders that users may dismiss.",
        "The minutes between reminders",
    ),
    "daily-limit": (
        "Limit of {} minutes a day",
        "Locks the app until midnight once that time is used.",
        "The minutes allowed in a day",
    ),
    "curfew": ("Curfew from {} to {}", "Locks the app between those hours.", "The hours at which it starts and ends"),
}
POLICIES |= {
    kind: POLICIES[kind]._replace(plain_name=name, does=does, strength_means=means)
    for kind, (name, does, means) in _IN_WORDS.items()
}
SESSION_POLICIES = tuple(name for name, kind in POLICIES.items() if kind.role != "day")
DEFAULT_DAY_POLICIES, DEFAULT_DAY_SWEEP = ("unpersonalised", "break"), ("daily-limit", "curfew", "limit")
_CURFEW_END = 6.0
_HOURS = re.compile(r"(\d\d?)(?::([0-5]\d))?\s*[-–]\s*(\d\d?)(?::([0-5]\d))?")
PAPER_POLICIES = ("logged", "nfm", "cpfair", "pmmf")
DEFAULT_SWEEP = ("mmr", "cap", "limit")


class Policy(NamedTuple):
    """A built-in policy at one strength."""

    kind: str
    strength: float
    until: float = _CURFEW_END
    """The hour at which a curfew ends. Its strength is the hour at which it starts."""

    @classmethod
    def parse(cls, text: str) -> Policy:
        """Read `mmr`, `mmr:0.3` or `curfew:22-6`."""
        name, colon, number = text.strip().lower().partition(":")
        spellings = {known.replace("-", "").replace("_", ""): known for known in POLICIES}
        name = spellings.get(name.replace("-", "").replace("_", ""), name)
        if name not in POLICIES:
            raise InputError(
                f"There is no policy {text!r}: choose from {', '.join(POLICIES)}, or give it in --feeds."
                + did_you_mean(name, POLICIES)
            )
        kind = POLICIES[name]
        if not colon:
            return cls(name, float(kind.strength or 0))
        if kind.strength is None:
            raise InputError(f"The policy {name} takes no strength: write {name!r}, not {text!r}.")
        if name == "curfew":
            return cls(name, *_read_hours(number.strip(), text))
        try:
            strength = float(number)
        except ValueError:
            strength = float("nan")
        low, high = kind.limits
        if not low <= strength <= high or (kind.whole and not strength.is_integer()):
            what = "a whole number" if kind.whole else "a number"
            raise InputError(f"{text!r} needs {what} from {low:g} to {high:g}, as in {name}:{kind.strength:g}.")
        return cls(name, strength)

    @property
    def role(self) -> str:
        """As in `PolicyKind`."""
        return POLICIES[self.kind].role

    @property
    def name(self) -> str:
        """As it would be typed."""
        if POLICIES[self.kind].strength is None:
            return self.kind
        return f"{self.kind}:{self.strength:g}" + (f"-{self.until:g}" if self.kind == "curfew" else "")

    @property
    def label(self) -> str:
        """The name that analysts see."""
        return self._written(POLICIES[self.kind].label, " at ")

    @property
    def plain_name(self) -> str:
        """The name that everyone else sees."""
        kind = POLICIES[self.kind]
        return self._written(kind.plain_name or kind.label, ", at strength ").replace(" 1 minutes", " 1 minute")

    @property
    def does(self) -> str:
        """As in `PolicyKind`."""
        return POLICIES[self.kind].does

    def _written(self, form: str, before_strength: str) -> str:
        if self.kind == "curfew":
            return form.format(*("{:02}:{:02}".format(*divmod(round(60 * hour), 60)) for hour in self[1:]))
        if "{}" in form or POLICIES[self.kind].strength in (None, self.strength):
            return form.format(f"{self.strength:g}")
        return f"{form}{before_strength}{self.strength:g}"


def _read_hours(hours: str, text: str) -> tuple[float, float]:
    if match := _HOURS.fullmatch(hours):
        start, end = (int(match[k]) + int(match[k + 1] or 0) / 60 for k in (1, 3))
        if max(start, end) <= 24 and start % 24 != end % 24:
            return start % 24, end % 24
    raise InputError(f"{text!r} needs two different hours of the day, as in curfew:22-6 or curfew:22:30-6:00.")


def combined(text: str) -> list[Policy]:
    """Read one policy, or several that hold together, as in `curfew:22-6+daily-limit:60`."""
    parts = [Policy.parse(part) for part in re.split(r"\+(?=\s*[^\d\s])", text)]
    changed = [POLICIES[part.kind].sets for part in parts]
    if len(set(changed)) < len(changed):
        raise InputError(f"{text!r} joins two policies of one kind: combine one feed with any limits, each once.")
    return parts


def needs_days(text: str) -> bool:
    """Whether a policy can be played only in a study over days."""
    first, *others = combined(text)
    return bool(others) or first.role == "day"
