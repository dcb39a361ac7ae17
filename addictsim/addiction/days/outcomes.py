"""The outcomes over days. One entry in `DAY_OUTCOMES` adds an outcome to studies and experiments."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from addictsim.basics import Array, Rows

WEEK = 7


@dataclass(frozen=True)
class Days(Rows):
    """Some users' use on each of consecutive days. A day without use holds zeros."""

    minutes_ud: Array
    night_minutes_ud: Array
    opens_ud: Array

    @classmethod
    def of(cls, sessions: pl.DataFrame, users: int, first_day: int | Array, count: int) -> Days:
        """From a session table whose `user` is below `users`. `first_day` may be each user's own."""
        user = sessions["user"].to_numpy().astype(np.int64)
        day = sessions["day"].to_numpy() - np.broadcast_to(first_day, users)[user]
        inside = (day >= 0) & (day < count)
        cell = (user * count + day)[inside]
        totals = (
            np.bincount(cell, sessions[column].to_numpy()[inside], users * count).astype(float).reshape(users, count)
            for column in ("minutes", "night_minutes", "opens")
        )
        return cls(*totals)

    @property
    def active_ud(self) -> Array:
        """Whether the user watched or opened the app."""
        return (self.minutes_ud > 0) | (self.opens_ud > 0)


@dataclass(frozen=True)
class DayOutcome:
    """How an outcome over days is computed and shown."""

    heading: str
    spec: str
    """The format of its numbers, such as ".1%"."""
    meaning: str
    by_day: Callable[[Days], Array]
    """User × day."""
    total: Callable[[Array], Array] = lambda values_ud: values_ud.mean(1)
    """Each user's figure for the whole period, from `by_day`."""
    bounds: tuple[float, float] = (0, np.inf)

    def by_user(self, days: Days) -> Array:
        """Each user's figure for the whole period."""
        return self.total(self.by_day(days))


def is_over(minutes: Array, limit_minutes: float) -> Array:
    """A day that a limit ends at just this length is not over it."""
    return minutes > limit_minutes + 1e-3


def _days_over(minutes: int, words: str) -> DayOutcome:
    meaning = f"The share of days with more than {minutes} minutes of watching."
    return DayOutcome(f"Days over {words}", ".1%", meaning, lambda d: is_over(d.minutes_ud, minutes), bounds=(0, 1))


def _not_gone(days: Days) -> Array:
    return np.logical_or.accumulate(days.active_ud[:, ::-1], axis=1)[:, ::-1]


DAY_OUTCOMES = {
    "minutes_per_day": DayOutcome(
        "Minutes a day", ".2f", "Watch time a day, days without use included.", lambda d: d.minutes_ud
    ),
    "night_minutes_per_day": DayOutcome(
        "Minutes at night", ".2f", "Watch time a day between 22:00 and 06:00.", lambda d: d.night_minutes_ud
    ),
    "over_60_share": _days_over(60, "an hour"),
    "over_120_share": _days_over(120, "two hours"),
    "opens_per_day": DayOutcome("Times opened a day", ".2f", "Sessions begun a day.", lambda d: d.opens_ud),
    "active_share": DayOutcome(
        "Active days", ".1%", "The share of days with any use.", lambda d: d.active_ud, bounds=(0, 1)
    ),
    "retention": DayOutcome(
        "Retention",
        ".1%",
        "The share of users with any use in the period's last seven days. By day: on that day or a later one.",
        _not_gone,
        lambda values_ud: values_ud[:, -WEEK:][:, 0].astype(float),
        (0, 1),
    ),
}
