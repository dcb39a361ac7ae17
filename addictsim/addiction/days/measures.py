"""Each user's time spent and returns, from a session table alone."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from addictsim.addiction.days.calendar import DAY_MINUTES, NIGHT_HOURS
from addictsim.addiction.days.outcomes import WEEK, is_over
from addictsim.addiction.days.whole_days import WholeDays
from addictsim.basics import Array
from addictsim.stats.waits import own_medians

LONG_SESSION_MINUTES = 20.0
"""Of watch time."""
WAIT = "hours_to_next_session"


@dataclass(frozen=True)
class Measure:
    """How a figure of `Usage`, which is also a column of users.parquet, is shown."""

    heading: str
    words: str
    """Its name within a sentence."""
    spec: str
    """The format of its numbers."""
    table: str

    @property
    def is_share(self) -> bool:
        """Whether it lies between 0 and 1."""
        return self.spec.endswith("%")


MEASURES = {
    "minutes_per_day": Measure("Minutes a day", "minutes a day", ".1f", "usage"),
    "sessions_per_day": Measure("Sessions a day", "sessions a day", ".2f", "usage"),
    "night_minutes_per_day": Measure("Minutes at night", "minutes at night", ".1f", "long_days"),
    "night_share": Measure(
        "Watch time at night ({:02}:00 to {:02}:00)".format(*NIGHT_HOURS), "the share at night", ".1%", "usage"
    ),
    "long_session_share": Measure(
        f"Sessions of {LONG_SESSION_MINUTES:g} minutes or more", "long sessions", ".1%", "usage"
    ),
    "over_60_share": Measure("Days over an hour", "days over an hour", ".1%", "long_days"),
    "over_120_share": Measure("Days over two hours", "days over two hours", ".1%", "long_days"),
    WAIT: Measure("Median hours to the next session", "hours to the next session", ".1f", "returns"),
    "active_share": Measure("Active days", "active days", ".1%", "returns"),
    "longest_streak_days": Measure("Longest streak, days", "the longest streak", ".1f", "returns"),
    "retention": Measure("Retention", "retention", ".1%", "returns"),
}


def measures_in(table: str) -> dict[str, Measure]:
    """Those of one table of the report."""
    return {name: own for name, own in MEASURES.items() if own.table == table}


@dataclass(frozen=True)
class Waits:
    """The time from the end of each session to the user's next, in order of user."""

    user: Array
    hours: Array
    ended: Array
    """False for a user's last wait, which the end of the log cut short."""


@dataclass(frozen=True)
class UserTotals:
    """What every one of `MEASURES` is computed from, for one user or for many."""

    ratios: dict[str, tuple[Array, Array]]
    """Each user's numerator and denominator."""
    waits: Waits

    @classmethod
    def of(cls, sessions: pl.DataFrame, users: int, whole: WholeDays | None = None) -> UserTotals:
        """From a session table whose `user` is below `users`.

        Every session counts towards the active days. Days without use count only among the `whole` ones. Without
        those, each user's period ends with their last session, and nobody has a retention.
        """
        user, day, opens = (sessions[name].to_numpy() for name in ("user", "day", "opens"))
        minutes, night, earlier = (
            sessions[name].to_numpy().astype(float) for name in ("minutes", "night_minutes", "earlier_minutes")
        )
        starts_day = np.ones(len(user), bool)
        starts_day[1:] = (user[1:] != user[:-1]) | (day[1:] != day[:-1])
        owner, active_day, daily = user[starts_day], day[starts_day], np.bincount(starts_day.cumsum() - 1, minutes)

        def total(values: Array | None, of: Array = user) -> Array:
            return np.bincount(of, values, users).astype(float)

        days, watched, opened, at_night = total(None, owner), total(minutes), total(opens), total(night)
        zoned = watched - total(sessions["unzoned_minutes"].to_numpy()) if "unzoned_minutes" in sessions else watched
        zoned_days = days * np.divide(zoned, watched, out=np.ones(users), where=watched > 0)
        long = total((earlier < LONG_SESSION_MINUTES) & (earlier + minutes >= LONG_SESSION_MINUTES))
        ratios = {
            "minutes_per_day": (watched, days),
            "sessions_per_day": (opened, days),
            "night_share": (at_night, zoned),
            "long_session_share": (np.minimum(long, opened), opened),
            "over_60_share": (total(is_over(daily, 60), owner), days),
            "over_120_share": (total(is_over(daily, 120), owner), days),
            "night_minutes_per_day": (at_night, zoned_days),
        }
        return cls(ratios | _returns(owner, active_day, users, whole), _waits(sessions, whole))

    def by_user(self) -> pl.DataFrame:
        """A row for each user, with `active_days` and each of `MEASURES`. What the user's days cannot give is null."""
        days, waits = self.ratios["minutes_per_day"][1], self.waits
        figures = {
            name: totals / np.where(counts > 0, counts, np.nan) for name, (totals, counts) in self.ratios.items()
        }
        figures[WAIT] = own_medians(waits.user, waits.hours, waits.ended, len(days))
        columns = {"active_days": days.astype(np.int64)} | {name: figures[name] for name in MEASURES}
        return pl.DataFrame(columns).fill_nan(None)


def _returns(user: Array, day: Array, users: int, whole: WholeDays | None) -> dict[str, tuple[Array, Array]]:
    """From each user's active days, in order."""
    starts_streak = np.ones(len(user), bool)
    starts_streak[1:] = (user[1:] != user[:-1]) | (day[1:] != day[:-1] + 1)
    longest = np.zeros(users)
    np.maximum.at(longest, user[starts_streak], np.bincount(starts_streak.cumsum() - 1).astype(float))

    if whole:
        user, day = user[whole.covers(day)], day[whole.covers(day)]
    active = np.bincount(user, minlength=users)
    first, last, ends = np.zeros(users), np.zeros(users), active.cumsum()[active > 0]
    first[active > 0], last[active > 0] = day[ends - active[active > 0]], day[ends - 1]
    in_cohort = stayed = np.zeros(users, bool)
    if whole and whole.count >= 2 * WEEK:
        in_cohort, stayed = (active > 0) & (first < whole.first_day + WEEK), last > whole.last_day - WEEK
    # The first day is active by definition, so only those after it count.
    later_days = (active > 0) * ((whole.last_day if whole else last) - first)
    return {
        "active_share": ((active - 1).clip(0), later_days),
        "longest_streak_days": (longest, longest > 0),
        "retention": (in_cohort & stayed, in_cohort),
    }


def _waits(sessions: pl.DataFrame, whole: WholeDays | None) -> Waits:
    user, day, opens = (sessions[name].to_numpy() for name in ("user", "day", "opens"))
    start, end = (day * float(DAY_MINUTES) + sessions[name].to_numpy() for name in ("start_minute", "end_minute"))
    is_last = np.diff(user, append=-1) != 0
    hours = (np.where(is_last, whole.end_minute if whole else end, np.roll(start, -1)) - end).clip(0) / 60
    waited = is_last | np.roll(opens, -1)
    return Waits(user[waited], hours[waited], ~is_last[waited])
