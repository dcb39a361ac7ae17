"""What each partition adds to the findings across days, for everyone and for each group."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from addictsim.addiction.days import TRENDS, Figure, meaningless
from addictsim.addiction.days.calendar import session_table
from addictsim.addiction.days.measures import WAIT, UserTotals
from addictsim.addiction.days.trends import TrendRules, TrendSums
from addictsim.addiction.days.whole_days import Openings, WholeDays
from addictsim.addiction.groups import Levels
from addictsim.basics import Array
from addictsim.logs import Log
from addictsim.logs.keys import keys_of
from addictsim.stats import Additive, Ratio, waits
from addictsim.stats.waits import MedianWait

_TREND_COLUMNS = {"change_per_week": pl.Float64, "clearly_rising": pl.Boolean, "heavy_user": pl.Boolean}


@dataclass(frozen=True)
class UseSums(Additive):
    """Of one set of users."""

    users: int
    figures: dict[str, Figure]
    trend: TrendSums | None


@dataclass(frozen=True)
class DaySums(Additive):
    """Of everyone, of the heavy users, and of each group by attribute."""

    everyone: UseSums
    heavy: TrendSums | None
    groups: dict[str, dict[str, UseSums]]


@dataclass(frozen=True)
class DayRules:
    """What the whole log and its sample settle before any user is measured."""

    whole: WholeDays | None
    """None also where the users share no period."""
    meaningless: dict[str, str]
    trends: TrendRules | None

    @classmethod
    def of(cls, sample: Log, openings: Openings) -> DayRules:
        """`openings` are those of the whole log."""
        whole = None if sample.facts.donated else openings.whole_days()
        reasons = meaningless(sample.views, sample.facts, whole)
        if whole is None or TRENDS in reasons:
            return cls(whole, reasons, None)
        sessions = session_table(sample.views, sample.facts)
        return cls(whole, reasons, TrendRules.fit(sessions, len(sample.profiles), whole))

    def measure(
        self, sessions: pl.DataFrame, ids: pl.Series, groups: dict[str, Levels]
    ) -> tuple[DaySums, pl.DataFrame]:
        """The sums of one partition, and its users' columns of users.parquet. `ids` are in order of `user`."""
        totals, everyone = UserTotals.of(sessions, len(ids), self.whole), np.ones(len(ids), bool)
        trends, heavy = self.trends.apply(sessions, len(ids)) if self.trends else (None, None)
        own_waits, cluster = totals.waits, (keys_of(ids) % np.uint64(waits.CLUSTERS)).astype(np.int64)
        cells = MedianWait.cells(own_waits.hours, own_waits.ended, cluster[own_waits.user])

        def sums(chosen: Array) -> UseSums:
            users = int(chosen.sum())
            figures: dict[str, Figure] = {WAIT: MedianWait.of(cells[chosen[own_waits.user]], users)}
            figures |= {name: Ratio.of(own[chosen], counts[chosen]) for name, (own, counts) in totals.ratios.items()}
            return UseSums(users, figures, trends.sums(chosen) if trends else None)

        by_group = {
            attribute: {name: sums(levels.codes == code) for code, name in enumerate(levels.names)}
            for attribute, levels in groups.items()
        }
        columns = totals.by_user()
        columns = columns.with_columns(pl.lit(None, pl.Float64).alias(n) for n in self.meaningless if n in columns)
        if trends and heavy:
            is_heavy = pl.Series(heavy.member >= 0).set(pl.Series(trends.member < 0), None)
            columns = columns.hstack(trends.by_user()).with_columns(heavy_user=is_heavy)
        else:
            columns = columns.with_columns(pl.lit(None, dtype).alias(name) for name, dtype in _TREND_COLUMNS.items())
        return DaySums(sums(everyone), heavy.sums(everyone) if heavy else None, by_group), columns
