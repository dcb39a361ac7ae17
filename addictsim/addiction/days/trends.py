"""Weekly trends of a fixed cohort, and the users whose own use is clearly rising.

The cohort is the users of the log's first week, and the trend uses the whole weeks after it. Those who stop count as
zeros. Heavy users are picked on three days of every one of those weeks, and followed on the other four. Picked in
the first week, they would seem to fall for as long as whatever made that week heavy takes to pass.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from scipy import linalg, optimize, sparse, special

from addictsim.addiction.days import share_interval
from addictsim.addiction.days.outcomes import WEEK
from addictsim.addiction.days.whole_days import WholeDays
from addictsim.basics import Array, Record
from addictsim.stats import Additive, Ratio
from addictsim.stats.intervals import Interval
from addictsim.stats.small_groups import MIN_USERS

CHANCE_SHARE = 0.025
"""The share of users without any trend who pass for clearly rising."""
HEAVY_SHARE = 0.1
_PICKING_DAYS = (1, 3, 5)
"""Of each week. They lie evenly about its middle, so that picking favours neither end of the period."""
_MOST_WAVES, _FEWEST_FITTED = 12, 100
_PERSISTENCES = 1 - np.geomspace(0.7, 0.005, 16)


class Week(Record):
    """One week of a cohort."""

    minutes_per_day: Interval
    """Days without use included."""
    active_share: Interval
    """The share of the cohort with any use."""


class Trend(Record):
    """How a fixed cohort's use changes from week to week."""

    users: int
    weeks: list[Week]
    """From the log's second whole week."""
    change_per_week: Interval
    """In minutes a day. Its interval is for these weeks: a holiday that moves everyone is part of the change."""
    rising_share: Interval
    """The share of the users whose own use is clearly rising."""
    falling_share: Interval
    chance_share: float = CHANCE_SHARE
    """What each of those two shares would be if nobody had a trend."""

    @property
    def direction(self) -> Literal["rising", "falling", "no clear trend"]:
        """Of the cohort's minutes a day."""
        change = self.change_per_week
        return "rising" if change.low > 0 else "falling" if change.high < 0 else "no clear trend"


@dataclass(frozen=True)
class TrendSums(Additive):
    """What a `Trend` is computed from."""

    minutes: list[Ratio]
    active: list[Ratio]
    change: Ratio
    rising: Ratio
    falling: Ratio

    def describe(self) -> Trend | None:
        """None for too few users."""
        if self.change.users < MIN_USERS:
            return None
        weeks = zip(self.minutes, self.active, strict=True)
        return Trend(
            users=self.change.users,
            weeks=[Week(minutes_per_day=own.interval(0.0), active_share=share_interval(on)) for own, on in weeks],
            change_per_week=self.change.interval(),
            rising_share=share_interval(self.rising),
            falling_share=share_interval(self.falling),
        )


@dataclass(frozen=True)
class UserTrends:
    """Of some users, on some days of each week."""

    member: Array
    """Each user's row in the other arrays, or -1 for one who is not in the cohort."""
    minutes_cw: Array
    direction: Array
    """1 where the user's use is clearly rising, -1 where it is clearly falling, and otherwise 0."""

    @property
    def change(self) -> Array:
        """The least-squares slope of minutes a day on the week."""
        week = np.arange(self.minutes_cw.shape[1]) - (self.minutes_cw.shape[1] - 1) / 2
        return (self.minutes_cw @ week / (week @ week)).round(9)  # or steady use would have a trend of rounding errors

    def sums(self, chosen: Array) -> TrendSums:
        """Of the cohort's users among those that a mask marks."""
        rows = self.member[chosen & (self.member >= 0)]
        minutes_wc, direction, ones = self.minutes_cw[rows].T, self.direction[rows], np.ones(len(rows))
        return TrendSums(
            [Ratio.of(minutes, ones) for minutes in minutes_wc],
            [Ratio.of(minutes > 0, ones) for minutes in minutes_wc],
            *(Ratio.of(values, ones) for values in (self.change[rows], direction > 0, direction < 0)),
        )

    def by_user(self) -> pl.DataFrame:
        """`change_per_week` and `clearly_rising`, which are null outside the cohort."""
        rows = pl.Series(self.member).replace(-1, None)
        return pl.DataFrame({"change_per_week": self.change, "clearly_rising": self.direction > 0})[rows]


@dataclass(frozen=True)
class _RiseTest:
    """Compares a user's slope with their own slow swings.

    Days that are alike make a slope more likely by chance than a faster swing is. How much more comes from all users:
    their swings are fitted as noise plus a drift that fades (AR(1)), and the fit is read off at the slope.
    """

    days: Array
    waves_dk: Array
    """The slope and then the slowest swings, each scaled to the same variance. None has a part in the weekly rhythm."""

    @classmethod
    def fit(cls, minutes_cd: sparse.csr_array, days: Array) -> _RiseTest:
        weekdays_dk = np.equal.outer(days % WEEK, np.unique(days % WEEK))
        count = min(_MOST_WAVES, len(days) - weekdays_dk.shape[1] - 1)
        swings_dk = np.cos(np.outer((days + 0.5) / minutes_cd.shape[1], np.pi * np.arange(2, count + 2)))
        waves_dk = np.linalg.qr(np.column_stack([weekdays_dk, days, swings_dk]))[0][:, -count - 1 :]
        waves_dk[:, 0] *= np.sign(waves_dk[:, 0] @ days)
        # Leaving is a step, which would pass for a drift that never fades.
        stayed = minutes_cd[:, -WEEK:].sum(1) > 0
        seen = ((minutes_cd[stayed][:, days].sqrt() @ waves_dk[:, 1:]) ** 2).sum(0)
        if not (seen > 1e-9).all():
            return cls(days, waves_dk)
        on_calendar_dk = np.zeros((minutes_cd.shape[1], count + 1))
        on_calendar_dk[days] = waves_dk
        fits = []
        for persistence in _PERSISTENCES:
            spread_dk = linalg.matmul_toeplitz(persistence ** np.arange(len(on_calendar_dk)), on_calendar_dk)
            parts_k2 = np.column_stack([np.ones(count + 1), (on_calendar_dk * spread_dk).sum(0)])
            sizes, misfit = optimize.nnls(parts_k2[1:] / seen[:, None], np.ones(count))
            fits.append((misfit, parts_k2 @ sizes))
        return cls(days, waves_dk / np.sqrt(min(fits, key=lambda fit: fit[0])[1] / seen.mean()))

    def directions(self, minutes_cd: sparse.csr_array) -> Array:
        """Square roots keep one long day from deciding."""
        sizes_ck = minutes_cd[:, self.days].sqrt() @ self.waves_dk
        limit = special.stdtrit(sizes_ck.shape[1] - 1, 1 - CHANCE_SHARE) * np.sqrt((sizes_ck[:, 1:] ** 2).mean(1))
        return np.sign(sizes_ck[:, 0]) * (np.abs(sizes_ck[:, 0]) > limit + 1e-6)


@dataclass(frozen=True)
class TrendRules:
    """What a sample of the users says of who is heavy, and of what chance can do."""

    whole: WholeDays
    test: _RiseTest
    heavy_test: _RiseTest
    heavy_minutes: float
    """A heavy user has at least this many on an average picking day."""

    @classmethod
    def fit(cls, sessions: pl.DataFrame, users: int, whole: WholeDays) -> TrendRules:
        """From a sample's session table. The log has three whole weeks or more."""
        minutes_cd = _cohort(sessions, users, whole)[1]
        days, by_user = np.arange(minutes_cd.shape[1]), _picking_minutes(minutes_cd)
        picked = np.sort(by_user)
        count = max(round(HEAVY_SHARE * len(picked)), MIN_USERS)
        least = picked[-count] if len(picked) >= 3 * count and picked[-count] > picked[0] else np.inf
        following = days[~np.isin(days % WEEK, _PICKING_DAYS)]
        # More of a heavy user's swings is drift and less is noise, so they have a test of their own.
        heaviest_cd = minutes_cd[np.sort(np.argsort(by_user, kind="stable")[-max(count, _FEWEST_FITTED) :])]
        return cls(whole, _RiseTest.fit(minutes_cd, days), _RiseTest.fit(heaviest_cd, following), least)

    def apply(self, sessions: pl.DataFrame, users: int) -> tuple[UserTrends, UserTrends]:
        """The trends of these users' part of the cohort, and of its heavy users."""
        in_cohort, minutes_cd = _cohort(sessions, users, self.whole)
        is_heavy = in_cohort.copy()
        is_heavy[in_cohort] = _picking_minutes(minutes_cd) >= self.heavy_minutes
        heavy_cd = minutes_cd[is_heavy[in_cohort]]
        return _trends(in_cohort, minutes_cd, self.test), _trends(is_heavy, heavy_cd, self.heavy_test)


def _cohort(sessions: pl.DataFrame, users: int, whole: WholeDays) -> tuple[Array, sparse.csr_array]:
    """Which users are in the cohort, and their minutes on each day of the whole weeks after the first."""
    user, day = sessions["user"].to_numpy(), sessions["day"].to_numpy() - whole.first_day - WEEK
    in_cohort, days = np.bincount(user, (day >= -WEEK) & (day < 0), users) > 0, (whole.count // WEEK - 1) * WEEK
    rows = in_cohort[user] & (day >= 0) & (day < days)
    cells = (in_cohort.cumsum() - 1)[user[rows]], day[rows]
    minutes = sessions["minutes"].to_numpy()[rows].astype(float)
    return in_cohort, sparse.csr_array((minutes, cells), shape=(in_cohort.sum(), days))


def _picking_minutes(minutes_cd: sparse.csr_array) -> Array:
    is_picking = np.isin(np.arange(minutes_cd.shape[1]) % WEEK, _PICKING_DAYS)
    return minutes_cd @ (is_picking / is_picking.sum())


def _trends(chosen: Array, minutes_cd: sparse.csr_array, test: _RiseTest) -> UserTrends:
    in_week_dw = np.equal.outer(test.days // WEEK, np.arange(minutes_cd.shape[1] // WEEK))
    minutes_cw = minutes_cd[:, test.days] @ (in_week_dw / in_week_dw.sum(0))
    return UserTrends(np.where(chosen, chosen.cumsum() - 1, -1), minutes_cw, test.directions(minutes_cd))
