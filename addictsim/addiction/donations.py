"""What a donation study adds to an audit: the account of the exports, reliability, and associations with a survey."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from scipy.special import ndtr, ndtri

from addictsim.addiction.days.calendar import session_table
from addictsim.addiction.days.measures import MEASURES, Measure, UserTotals
from addictsim.basics import Record
from addictsim.logs import Log
from addictsim.logs.sources.exports import Problem
from addictsim.logs.sources.exports.study import OTHER_CUTS_MINUTES
from addictsim.stats.intervals import Interval

VIEW_LENGTH = "seconds_per_view"
DONATION_MEASURES = {name: own for name, own in MEASURES.items() if name != "retention"}
DONATION_MEASURES[VIEW_LENGTH] = Measure("Seconds a view", "seconds a view", ".1f", "donation")
_HALVES = ("even", "odd")
_FEWEST_PAIRS = 4
_ALMOST_ONE = 1 - 1e-9


class CutTotals(Record):
    """The participants' time under one cut between watching and a pause."""

    cut_minutes: float | None
    """Null for each participant's own."""
    minutes_per_day: float
    """The mean of the participants' minutes on an active day."""
    change: float
    """As a share of the figure under their own cuts."""
    agreement: float | None
    """The rank correlation of participants' minutes with those under their own cuts."""


class Correlation(Record):
    """A figure from the participants who have both of two values."""

    participants: int
    estimate: Interval


class Association(Correlation):
    """Spearman's correlation of a survey column with a measure. All intervals hold together with 95% confidence."""

    column: str
    measure: str
    p_value: float
    """Multiplied by the number of associations, as the interval is widened for it (Bonferroni)."""


class Donation(Record):
    """`donation` in audit.json. It names no participant."""

    is_personal: bool
    """The source was one person's own export."""
    platforms: dict[str, int]
    """The participants whose history was read, by platform."""
    unusable: dict[str, int]
    """Those who were left out, by cause."""
    cut_is_given: bool
    cut_seconds: tuple[float, float, float]
    """The participants' lower decile, median and upper decile."""
    censored_share: float
    """The views before a pause or at the end of a session."""
    cuts: list[CutTotals]
    """The participants' own come first."""
    reliability: dict[str, Correlation] = {}
    """Split-half, by measure of users.parquet."""
    associations: list[Association] = []
    survey_columns_left_out: int = 0
    """Where none was named, and the survey has too many columns of numbers to try them all."""

    @classmethod
    def of(cls, users: pl.DataFrame, unusable: Mapping[str, Problem], is_personal: bool, given: bool) -> Donation:
        """From `Donated.participants` and their measures."""
        own = users["minutes_per_day"]
        cuts = [CutTotals(cut_minutes=None, minutes_per_day=own.to_numpy().mean(), change=0, agreement=None)]
        for minutes in OTHER_CUTS_MINUTES:
            other = own * users[f"scale_{minutes}"]
            mean, found = other.to_numpy().mean(), _ranked(own, other)
            change = mean / cuts[0].minutes_per_day - 1 if cuts[0].minutes_per_day else 0
            agreement = found[0] if found else None
            cuts.append(CutTotals(cut_minutes=minutes, minutes_per_day=mean, change=change, agreement=agreement))
        return cls(
            is_personal=is_personal,
            platforms=dict(Counter(users["platform"].sort()).most_common()),
            unusable=dict(Counter(problem.cause for problem in unusable.values()).most_common()),
            cut_is_given=given,
            cut_seconds=tuple(np.quantile(users["cut_seconds"].to_numpy(), [0.1, 0.5, 0.9]).tolist()),
            censored_share=np.average(users["censored_share"], weights=users["views"]),
            cuts=cuts,
            reliability={
                name: reliability
                for name in DONATION_MEASURES
                if name in users.columns and (reliability := split_half(*(users[f"{name} {half}"] for half in _HALVES)))
            },
        )


def measure_days(_part: int, log: Log) -> pl.DataFrame:
    """A partition's users: their measures, those of each half of their days, and when they `began` and `ended`.

    The halves are the even and the odd days, each renumbered so that its days follow one another.
    """
    sessions, ids = session_table(log.views, log.facts), log.profiles.select("user_id")
    tables = [ids, UserTotals.of(sessions, len(ids)).by_user()]
    for parity, half in enumerate(_HALVES):
        days = sessions.filter(pl.col.day % 2 == parity).with_columns(pl.col.day // 2)
        measures = UserTotals.of(days, len(ids)).by_user() if len(days) else tables[1].clear(len(ids))
        tables.append(measures.select(pl.all().name.suffix(f" {half}")))
    end = pl.col.timestamp + pl.duration(seconds=pl.col.watch_seconds.ceil().clip(1).cast(pl.Int64))
    spans = log.views.group_by("user_id").agg(began=pl.col.timestamp.min(), ended=end.max())
    return pl.concat(tables, how="horizontal").join(spans, "user_id")


def measure_views(stretches: pl.DataFrame, users: pl.DataFrame) -> pl.DataFrame:
    """Add `views`, `censored_share` and the length of a view to `measure_days`, for the period that was audited."""

    def length(days: pl.Expr) -> pl.Expr:
        """Censored views do not count: they have one length, which would make the halves agree."""
        return (pl.col.seen_seconds.filter(days).sum() / pl.col.seen_views.filter(days).sum()).fill_nan(None)

    parity = pl.col.timestamp.dt.epoch("d") % 2
    spanned = stretches.join(users.select("user_id", "began", "ended"), "user_id", maintain_order="left")
    totals = (
        spanned.filter(pl.col.timestamp.is_between("began", "ended", closed="left"))
        .group_by("user_id")
        .agg(
            pl.col.views.sum(),
            length(parity >= 0).alias(VIEW_LENGTH),
            *(length(parity == own).alias(f"{VIEW_LENGTH} {half}") for own, half in enumerate(_HALVES)),
            censored_share=1 - pl.col.seen_views.sum() / pl.col.views.sum(),
        )
    )
    return users.join(totals, "user_id").sort("user_id")


def split_half(first: pl.Series, second: pl.Series) -> Correlation | None:
    """The reliability of a measure, from its values on two halves: their rank correlation r, as 2r / (1 + r).

    That is the Spearman–Brown formula. A figure below 0 is given as 0, since it means no more than that.
    """
    if not (found := _ranked(first, second)):
        return None
    r, error, pairs = found
    halves = {name: max(value, 0) for name, value in _fisher_interval(r, error, 0.05)}
    return Correlation(participants=pairs, estimate=Interval(**{n: 2 * v / (1 + v) for n, v in halves.items()}))


def associate(survey: Sequence[pl.Series], measures: Sequence[pl.Series]) -> list[Association]:
    """Each column with each measure, of the same participants in the same order. What does not vary is left out."""
    tried = [(column.name, own.name, found) for column in survey for own in measures if (found := _ranked(column, own))]
    return [
        Association(
            column=column,
            measure=measure,
            participants=pairs,
            estimate=_fisher_interval(r, error, 0.05 / len(tried)),
            p_value=min(2 * ndtr(-abs(np.arctanh(r)) / error) * len(tried), 1),
        )
        for column, measure, (r, error, pairs) in tried
    ]


def _ranked(first: pl.Series, second: pl.Series) -> tuple[float, float, int] | None:
    """Spearman's correlation, the standard error of its Fisher transform (Bonett and Wright), and the pairs."""
    pairs = pl.DataFrame({"first": first, "second": second}).cast(pl.Float64).fill_nan(None).drop_nulls()
    if len(pairs) < _FEWEST_PAIRS or min(column.n_unique() for column in pairs) < 2:
        return None
    r = float(np.clip(pairs.select(pl.corr("first", "second", method="spearman")).item(), -_ALMOST_ONE, _ALMOST_ONE))
    return r, ((1 + r**2 / 2) / (len(pairs) - 3)) ** 0.5, len(pairs)


def _fisher_interval(r: float, error: float, level: float) -> Interval:
    margin = -ndtri(level / 2) * error
    return Interval(mean=r, low=np.tanh(np.arctanh(r) - margin), high=np.tanh(np.arctanh(r) + margin))
