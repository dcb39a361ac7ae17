"""The small-group rule: which figures and labels may be shown without describing one person."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations

from addictsim.basics import InputError

MIN_USERS = 20
"""No figure is shown for fewer users than this: it could describe one person, and its interval could not be trusted."""
MAX_LABEL_CHARACTERS = 64

type FindUsers = Callable[[Sequence[str]], Iterable[str]]
"""Returns those of some texts that are user ids of the log."""

_ADDRESS = re.compile(r"[^\s@]@[^\W\d]|@\S+\.\w|://|\\|^[~.]*/|(?i:[0-9a-f]{8}-?[0-9a-f]{4})")
"""An e-mail address, a link, a path or a hexadecimal id."""
_NUMBER = re.compile(r"\d(?:[ ()/._-]{0,2}\d)*")
_RANGE_END = re.compile(r"0|[1-9]\d{0,2}(0*|9*|0*1)|(19|20)\d\d")
_CUT = r"(-?[\d,.]+(?:e[+-]\d+)?)"
_BANDS = {
    "lowest values": re.compile(rf"under {_CUT}(?: views| sessions)?"),
    "middle values": re.compile(rf"{_CUT} to under {_CUT}(?: views| sessions)?"),
    "highest values": re.compile(rf"{_CUT}(?: views| sessions)? or more"),
}
JOINED = " + a few others"
"""Ends the label of a group that has taken in users who were too few to stand alone."""


class SmallGroup(InputError):
    """A study was asked about a group of which it has too few users."""


def is_small(users: int) -> bool:
    """Whether figures for this many users would describe someone. Those for nobody do not."""
    return 0 < users < MIN_USERS


def shown_groups(users: Sequence[Sequence[int]], rest: Sequence[int]) -> list[bool]:
    """Which of some disjoint groups may be shown beside the figures for everyone.

    `users` counts each group's users within each set whose total is known: everyone first, and then, say, those whom a
    policy applies to. `rest` counts the users of no group likewise. Whatever is hidden can be had by subtraction, so
    the smallest groups are hidden with it until it is not small either.
    """
    shown = [counts[0] > 0 and not any(map(is_small, counts)) for counts in users]
    while True:
        hidden = [counts for counts, is_shown in zip(users, shown, strict=True) if not is_shown]
        exposed = [k for k, column in enumerate(zip(rest, *hidden, strict=True)) if is_small(sum(column))]
        covers = [g for g, counts in enumerate(users) if shown[g] and any(counts[k] for k in exposed)]
        if not covers:
            return shown
        shown[min(covers, key=lambda g: users[g][0])] = False


def no_users(_texts: Sequence[str]) -> list[str]:
    """The `FindUsers` of a caller who has no ids at hand."""
    return []


def is_round(number: str) -> bool:
    """Whether a written number has at most two significant digits, and so is nobody's exact value."""
    try:
        value = float(number.replace(",", ""))
    except ValueError:
        return False
    return value == float(f"{value:.2g}")


def is_plain(text: str, find_users: FindUsers = no_users) -> bool:
    """Whether a name or a label is short, and holds no e-mail address, path, long number or user id."""
    if len(text) > MAX_LABEL_CHARACTERS or _ADDRESS.search(text):
        return False
    for number in _NUMBER.findall(re.sub(r"(?<=\d),(?=\d{3})", "", text)):
        parts = re.findall(r"\d+", number)
        is_range = len(parts) <= 2 and all(map(_RANGE_END.fullmatch, parts))
        if sum(map(len, parts)) >= 7 and not is_range:
            return False
    # An id counts where it starts and ends with a word or a number, or anywhere if it is long. Small numbers do not
    # count: most logs have a user 10, and "top 10" is not about them.
    edges = {edge for word in re.finditer(r"\d+|[A-Z]?[a-z]+|[^\W\d_]+|.", text) for edge in word.span()}
    spans = [(a, b) for a, b in combinations(range(len(text) + 1), 2) if b - a >= 8 or {a, b} <= edges]
    parts = [part for part in (text[a:b] for a, b in spans) if len(part) >= (4 if part.isdigit() else 3)]
    return not list(find_users(sorted({*parts, *map(str.lower, parts)})))


def public_condition(column: str, sign: str, value: str, names_nobody: bool, is_group: bool = False) -> str:
    """A condition on a profile column as it may be shown. `is_group` says that its value labels a group that is shown.

    A value that users must equal is that of a whole group, but one that they must not equal may be one person's.
    """
    is_shared = (names_nobody and (sign == "=" or is_group)) or (sign != "!=" and is_round(value))
    return f"{column}{sign}{value if is_shared else '(withheld)'}"


def public_labels(labels: Sequence[str], find_users: FindUsers = no_users) -> dict[str, str]:
    """What may be shown for each of an attribute's groups: its label, unless that could be one person's value."""
    public: dict[str, str] = {}
    for number, label in enumerate(labels, 1):
        text = label.removesuffix(JOINED)
        for name, pattern in _BANDS.items():
            if band := pattern.fullmatch(text):
                shown = text if all(map(is_round, band.groups())) else name
                break
        else:
            shown = text if is_plain(text, find_users) else f"group {number}"
        shown += label.removeprefix(text)
        public[label] = f"{shown} ({number})" if shown in public.values() else shown
    return public
