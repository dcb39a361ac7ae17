"""Numbers, dates, groups and conditions as they are said, with no symbol but the percent sign."""

import re
from collections.abc import Callable, Sequence

from addictsim.addiction.findings import Audit
from addictsim.addiction.groups import FREQUENCY, NOT_STATED, OTHERS, RARE
from addictsim.stats.intervals import Interval
from addictsim.stats.small_groups import JOINED

_RELATIONS = {
    "<=": "is at most",
    ">=": "is at least",
    "!=": "is not",
    "<": "is under",
    ">": "is over",
    "=": "is",
    " not in ": "is not one of",
    " in ": "is one of",
}
_DATE_RELATIONS = {"<=": "is up to", ">=": "is from", "<": "is before", ">": "is after"}
_CONDITION = re.compile(rf"(.+?)({'|'.join(_RELATIONS)})(.*)", re.DOTALL)
_BAND = re.compile(r"([\[(])\s*([\w.]+)\s*,\s*([\w.]+)\s*([\])])")
_NARROW = 0.3
_A_TIE, _LITTLE = 0.005, 0.03
"""A change that is surely under these shares is written as none, and as little."""


def percent(share: float) -> str:
    """A share's size in whole percent. Only none is 0%, and only all is 100%."""
    share = abs(share)
    if 1e-6 < share < 0.005:
        return "under 1%"
    return "over 99%" if 0.995 <= share < 0.9999 else f"{share:,.0%}"


def duration(minutes: float) -> str:
    """A length of time, to about two digits."""
    minutes = abs(minutes)
    if minutes < 0.99:
        number, unit = f"{60 * minutes:.0f}", "second"
    else:
        number, unit = (f"{minutes:.1f}".removesuffix(".0") if minutes < 10 else f"{minutes:,.0f}"), "minute"
    return f"{number} {unit}{'' if number == '1' else 's'}"


def count(number: int) -> str:
    """A large round number."""
    for size, word in ((10**9, "billion"), (10**6, "million")):
        if number >= size:
            return f"{number / size:,g} {word}"
    return f"{number:,}"


def is_clear(change: Interval) -> bool:
    """Whether a change is more than chance."""
    return change.low > 0 or change.high < 0


def with_range(change: Interval, say: Callable[[float], str], after: str = "") -> str:
    """The size of a clear change, the words `after` it, and its interval."""
    least, most = map(say, sorted([abs(change.low), abs(change.high)]))
    unit = f" {most.partition(' ')[2]}"
    # "9% (likely 8% to 9%)" reads as a slip.
    is_narrow = say(change.mean) in (least, most) and change.high - change.low < _NARROW * abs(change.mean)
    is_shown = is_clear(change) and least != most and not is_narrow
    ends = f" (likely {least.removesuffix(unit)} to {most})" if is_shown else ""
    return f"{say(change.mean)}{after}{ends}"


def lengthening(effect: Interval) -> Interval:
    """A carry-over as the share by which the next view grows after a view twice as long as expected."""
    # C is a logarithm, so doubling one watch time multiplies the next by two to the power of the effect.
    return Interval(**{end: 2**value - 1 for end, value in effect})


def more_or_less(change: Interval | None, words: tuple[str, str] = ("less", "more")) -> str:
    """A change as a share, for a chart's label."""
    if change is None:
        return "not known"
    if (reach := max(-change.low, change.high)) < _A_TIE:
        return "no change"
    if not is_clear(change):
        return "little change" if reach < _LITTLE else "cannot tell"
    return f"{percent(change.mean)} {words[change.mean > 0]}"


def loss(change: Interval | None) -> str:
    """A change as a share, for a chart's column of what is lost."""
    text = more_or_less(change, ("", "gained")).strip()
    return {"no change": "none", "little change": "little"}.get(text, text)


def listed(items: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def sentence_case(text: str) -> str:
    """With a capital first letter, and the others as they are."""
    return text[:1].upper() + text[1:]


def period(audit: Audit) -> str:
    """The days that a log covers."""
    first, last = audit.quality.first_day, audit.quality.last_day
    if first is None or last is None:
        return f"{audit.quality.span_days:.1f} days with no dates"
    end = f"{last.day} {last:%B %Y}"
    if first == last:
        return end
    start = "" if first.replace(day=1) == last.replace(day=1) else " %B" if first.year == last.year else " %B %Y"
    return f"{first.day}{first.strftime(start)} to {end}"


def condition(text: str) -> str:
    """A condition of --where or --group, such as `age<18`. One that is not shown stays as it is."""
    if not (match := _CONDITION.fullmatch(text)) or text.startswith("a condition "):
        return text
    column, sign, value = match.groups()
    if column == "timestamp":
        return f"the time {(_RELATIONS | _DATE_RELATIONS)[sign]} {value}"
    return f"{column.replace('_', ' ')} {_RELATIONS[sign]} {value}"


def selected_users(conditions: str) -> str:
    """The users whom a study's policies apply to."""
    if conditions in ("age<18", "minors"):
        return "users under 18"
    return f"users whose {' and '.join(map(condition, conditions.split(' and ')))}"


def band(label: str) -> str:
    """A group's label, with a band such as `[5,30)` or `500+` in words."""
    text, joined = label.removesuffix(JOINED), " and a few others" if label.endswith(JOINED) else ""
    if match := _BAND.fullmatch(text):
        text = f"{'over ' if match[1] == '(' else ''}{match[2]} to {'under ' if match[4] == ')' else ''}{match[3]}"
    text = re.sub(r"^(\d+)-(\d+)$", r"\1 to \2", text)
    return re.sub(r"(?<=\d)\+$", " or more", text).replace("_", " ") + joined


def group(attribute: str, label: str) -> str:
    """The users of one group of the audit."""
    name, value = attribute.replace("_", " "), band(label.removesuffix(JOINED))
    if attribute == FREQUENCY:
        return f"users with {value} in the log"
    if attribute == "age" and re.match(r"(under )?\d", value):
        return f"users {value}" if value.startswith("under") else f"users aged {value}"
    if value in (RARE, NOT_STATED, OTHERS):
        return f"users whose {name} is {'not stated' if value == NOT_STATED else 'rare or not stated'}"
    return f"users whose {name} is “{value}”"
