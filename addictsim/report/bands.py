"""The order in which a reader expects an attribute's groups: small before large, and low before high."""

import re
from collections.abc import Callable, Iterable

from addictsim.addiction.groups import NOT_STATED, OTHERS, RARE
from addictsim.stats.small_groups import JOINED

_START = re.compile(r"(?i)(under |below |less than |[<≤]=? ?)?(?:over |[>≥]=? ?)?(-?\d[\d,]*(?:\.\d+)?)([kwm万]\b)?")
_SIZES = {"": 1, "k": 1e3, "w": 1e4, "万": 1e4, "m": 1e6}
"""Kuaishou writes w for ten thousand."""
_GRADES = (
    "none|never",
    "lowest|very low",
    "low|light|small|short|rarely|young",
    "middle|medium|mid|moderate|sometimes",
    "high|heavy|large|long|often|old",
    "highest|very high|full|always",
)


def _number(label: str) -> tuple[float, bool] | None:
    """Where a band starts. "under 18" comes before the band that starts at 18, and "0" before "(0,10]"."""
    if bracket := re.match(r"[\[(]([^,]+),", label):
        label = bracket[1]
    if not (found := _START.match(label)):
        return None
    return float(found[2].replace(",", "")) * _SIZES[(found[3] or "").lower()], not found[1]


def _grade(label: str) -> tuple[float, bool] | None:
    words = label.lower().replace("_", " ")
    grades = [grade for grade, pattern in enumerate(_GRADES) if re.search(rf"\b({pattern})\b", words)]
    # "very high" holds "high" too, and the grade further from the middle is the one that is meant.
    return (max(grades, key=lambda grade: abs(grade - 3)), True) if grades else None


def in_natural_order[Group](groups: Iterable[Group], name: Callable[[Group], tuple[str, str]]) -> list[Group]:
    """Sort groups within each attribute. `name` gives both. Labels with no order of their own stay as they are."""
    by_attribute: dict[str, list[tuple[str, Group]]] = {}
    for group in groups:
        attribute, label = name(group)
        by_attribute.setdefault(attribute, []).append((label.removesuffix(JOINED), group))
    return [group for members in by_attribute.values() for group in _ordered(members)]


def _ordered[Group](members: list[tuple[str, Group]]) -> list[Group]:
    labels = [label for label, _ in members if label not in (RARE, NOT_STATED, OTHERS)]
    places = {label: _number(label) for label in labels}
    if not all(places.values()):
        places = {label: _grade(label) for label in labels}
        # Bands whose ends are not shown are already in order, and some of them may still have numbers.
        if sum(map(bool, places.values())) < 2 or any(label.endswith("est values") for label in labels):
            return [group for _, group in members]
    return [group for _, group in sorted(members, key=lambda own: places.get(own[0]) or (float("inf"), True))]
