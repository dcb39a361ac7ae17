"""Rebound and habit as the audit stores them, and the rules that turn an interval into a verdict."""

from typing import Literal, Self

from addictsim.basics import Record
from addictsim.stats.intervals import Interval

HabitVerdict = Literal["habit-forming", "displacing", "none detected", "inconclusive"]
ReboundVerdict = Literal["sooner", "later", "none detected", "inconclusive"]

SMALLEST_HABIT = SMALLEST_REBOUND = 0.1
"""The effects that matter. A log must rule them out before it may say "none detected"."""
USUALLY_NEEDED = (
    "A habit usually takes four weeks and over 100,000,000 views of whole feeds to settle, or an experiment."
)
"""For a log that cannot give a size of its own. It is that of the generator's default world."""
_NOT_MEASURED = "This audit did not measure it. Run it again."


class DayEffect(Record):
    """A causal effect of watching on later use. Its figures are null where the log has no instrument."""

    effect: float | None = None
    low: float | None = None
    high: float | None = None
    """The 95% interval, by Anderson and Rubin. It is valid for a weak instrument too."""
    reason: str = _NOT_MEASURED
    views_needed: int | None = None
    """About how many views like these would settle a verdict that is inconclusive for lack of them."""
    first_stage_f: float | None = None
    users: int = 0

    @classmethod
    def unknown(cls, reason: str) -> Self:
        """With no figures."""
        return cls(reason=reason)

    @property
    def interval(self) -> Interval | None:
        """The effect with its interval."""
        return None if self.effect is None else Interval(mean=self.effect, low=self.low, high=self.high)


class Habit(DayEffect):
    """Minutes over the next seven days for each extra minute today. It includes rebound that crosses midnight."""

    verdict: HabitVerdict = "inconclusive"


class Rebound(DayEffect):
    """The share of a minute cut from a session that is made up by coming back sooner: 0 is none, and 1 is all."""

    verdict: ReboundVerdict = "inconclusive"
    """When the next session comes after a shorter one."""


def habit_verdict(low: float, high: float, smallest: float = SMALLEST_HABIT) -> HabitVerdict:
    """From the 95% interval of later minutes for each extra minute now. An effect of `smallest` would matter."""
    if low > 0:
        return "habit-forming"
    if high < 0:
        return "displacing"
    return "none detected" if max(-low, high) < smallest else "inconclusive"


def rebound_verdict(low: float, high: float) -> ReboundVerdict:
    """From the 95% interval of the rebound."""
    if low > 0:
        return "sooner"
    if high < 0:
        return "later"
    return "none detected" if max(-low, high) < SMALLEST_REBOUND else "inconclusive"
