"""When in a day its minutes are watched. A simulated day takes the sessions of a real day of about its size."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from addictsim.addiction.days.calendar import DAY_MINUTES
from addictsim.basics import Array, Rows
from addictsim.logs.sessions import positions
from addictsim.simulators.days.history import Day, Past, weekday

_NEAR = 0.25
"""A user's own day will do if the logarithm of its minutes is this near."""
_JITTER = 0.1
_APART = 100.0
"""More than any difference in the logarithm of minutes, so that one sorted key can hold a group and a size."""
_NIGHT_CLASSES, _USUAL_DAYS = 4, 3
_SATURDAY = 5
_COLUMNS = ("start_minute", "end_minute", "minutes", "earlier_minutes", "opens")


@dataclass(frozen=True)
class Schedule(Rows):
    """Sessions, with columns of the session table."""

    start_minute: Array
    end_minute: Array
    minutes: Array
    earlier_minutes: Array
    opens: Array


@dataclass(frozen=True)
class _SortedDays:
    """Real days, sorted by a group and then by size."""

    keys: Array
    days: Array

    @classmethod
    def of(cls, group: Array, size: Array) -> _SortedDays:
        keys = _APART * group + size
        order = np.argsort(keys, kind="stable")
        return cls(keys[order], order)

    def nearest(self, group: Array, size: Array) -> tuple[Array, Array]:
        """A day for each, and how far off its size is."""
        wanted = _APART * group + size
        after = np.searchsorted(self.keys, wanted).clip(max=len(self.keys) - 1)
        before = (after - 1).clip(0)
        place = np.where(wanted - self.keys[before] < self.keys[after] - wanted, before, after)
        return self.days[place], np.abs(self.keys[place] - wanted)


class RealDays:
    """The active days of some users' past.

    A user's own day of the same part of the week is preferred, then any of their own, and then one of a user who
    watches about as much of their time at night.
    """

    def __init__(self, past: Past) -> None:
        table = past.sessions.filter(pl.col.minutes > 0)
        user, day = table["user"].to_numpy().astype(np.int64), table["day"].to_numpy()
        self._sessions = Schedule(*(table[name].to_numpy() for name in _COLUMNS))
        self._first = np.flatnonzero(np.diff(user << 32 | day - day.min(), prepend=-1))
        self._counts = np.diff(self._first, append=len(user))
        self._minutes = np.add.reduceat(self._sessions.minutes, self._first, dtype=float)
        self._opens = np.add.reduceat(self._sessions.opens, self._first, dtype=float)
        self._end_minute = np.maximum.reduceat(self._sessions.end_minute, self._first)
        night, minutes = (np.bincount(user, table[name].to_numpy(), len(past)) for name in ("night_minutes", "minutes"))
        usual = _USUAL_DAYS / len(self._first)
        share = (night + usual * night.sum()) / (minutes + usual * minutes.sum())
        self._night_class = np.searchsorted(np.quantile(share, np.arange(1, _NIGHT_CLASSES) / _NIGHT_CLASSES), share)
        groups = self._groups(user[self._first], day[self._first])
        self._sorted = [_SortedDays.of(group, np.log(self._minutes)) for group in groups]

    def _groups(self, user: Array, day: Array) -> list[Array]:
        return [2 * user + (weekday(day) >= _SATURDAY), user, self._night_class[user], np.zeros_like(user)]

    def choose(self, user: Array, day: Array, minutes: Array, rng: np.random.Generator) -> tuple[Array, Day]:
        """A real day for each simulated one that has any minutes, and -1 for the others."""
        chosen, waiting = np.full(len(user), -1), np.flatnonzero(minutes > 0)
        size = np.log(minutes.clip(1e-9)) + _JITTER * rng.standard_normal(len(user))
        for days, group in zip(self._sorted, self._groups(user, day), strict=True):
            chosen[waiting], distance = days.nearest(group[waiting], size[waiting])
            waiting = waiting[distance > _NEAR]
        active = chosen >= 0
        return chosen, Day(minutes, active * self._opens[chosen], active * self._end_minute[chosen])

    def first_minute(self, chosen: Array) -> Array:
        """When each of these days' first session starts."""
        return self._sessions.start_minute[self._first[chosen]]

    def schedule(self, chosen: Array, minutes: Array) -> tuple[Schedule, Array]:
        """The sessions of these days, stretched to these minutes, and where each day's start among them."""
        counts = np.where(chosen >= 0, self._counts[chosen], 0)
        real = self._sessions[np.repeat(self._first[chosen], counts) + positions(counts)]
        stretch = np.repeat(minutes / self._minutes[chosen], counts).astype(np.float32)
        end = (real.start_minute + stretch * (real.end_minute - real.start_minute)).clip(max=DAY_MINUTES)
        return replace(real, end_minute=end, minutes=stretch * real.minutes), np.append(0, np.cumsum(counts))
