"""The stretches of days that are summed for each user, and where each one's sums are among a measure's columns."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from addictsim.addiction.days.outcomes import WEEK
from addictsim.basics import Array
from addictsim.experiments.moments import Metric
from addictsim.experiments.results import Period

_BEFORE_DAYS = (0, 2, 7, 14, 28, 1 << 20)
"""Recent use predicts better than old use, so each stretch between two of these days before the start has a slope."""
_BEFORE = range(len(_BEFORE_DAYS) - 1)
_USERS_A_SLOPE = 100
PERIODS: dict[Period, int] = {"during": len(_BEFORE), "after": len(_BEFORE) + 1}
WITHOUT_WEEKS = 1 + 2 * (len(_BEFORE) + len(PERIODS))
"""The number of columns that come before those of single weeks."""


@dataclass(frozen=True)
class Windows:
    """In order: the stretches before a user's start, all days during, all days after, and each week of the two."""

    first_day: int
    last_day: int
    """The log's whole days. Nothing outside them counts."""
    days: dict[Period, int]
    """The most that any user has been seen for."""

    @classmethod
    def of(cls, start: Array, end: Array, first_day: int, last_day: int) -> Windows:
        """For users with these first and last days."""
        during, after = np.minimum(end, last_day) - start + 1, last_day - end
        return cls(first_day, last_day, {"during": int(during.max()), "after": max(int(after.max()), 0)})

    def weeks(self, period: Period) -> range:
        """The windows of a period's weeks. The last week may be short."""
        first = PERIODS["after"] + 1 if period == "during" else self.weeks("during").stop
        return range(first, first - (-self.days[period] // WEEK))

    def __len__(self) -> int:
        return self.weeks("after").stop

    def bounds(self, start: int, end: int) -> Array:
        """Window × its first day and the day after its last, from the log's first day. Some may be empty."""
        spans = [(start - far, start - near) for near, far in pairwise(_BEFORE_DAYS)]
        periods = [(start, end + 1), (end + 1, self.last_day + 1)]
        spans += periods
        for period, (first, stop) in zip(PERIODS, periods, strict=True):
            weeks = range(len(self.weeks(period)))
            spans += [(min(first + WEEK * k, stop), min(first + WEEK * (k + 1), stop)) for k in weeks]
        return np.clip(spans, self.first_day, self.last_day + 1) - self.first_day

    def metric(self, *windows: int, measure: int = 0) -> Metric:
        """Over these windows together. `measure` counts from 0 where several measures share one set of columns."""
        totals = tuple(1 + 2 * (measure * len(self) + window) for window in windows)
        return Metric(totals, tuple(column + 1 for column in totals))

    def covariates(self, adjust: str, users: int, measure: int = 0) -> list[Metric]:
        """A measure before the start. Few users could not tell several slopes apart, and get one."""
        if adjust == "none":
            return []
        if adjust == "total" or users < _USERS_A_SLOPE * len(_BEFORE):
            return [self.metric(*_BEFORE, measure=measure)]
        return [self.metric(window, measure=measure) for window in _BEFORE]
