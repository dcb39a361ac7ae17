"""The carry-over test: does watching more than expected now raise the next watch time?"""

import numpy as np
import polars as pl

from addictsim.addiction.instrument import Instrumented, measure_instrumented
from addictsim.addiction.leaving import Leaving, measure_leaving
from addictsim.addiction.pairs import MIN_STRETCH, PairSums, sum_pairs
from addictsim.addiction.residuals import Feed, Residuals, find_residuals
from addictsim.addiction.timing import Timing, read_timing
from addictsim.addiction.verdicts import Doubts, Finding, judge, order_is_known
from addictsim.basics import Array

MIN_GROUP_USERS = 20
_MIN_LOGGED_SHARE = 0.1
_SAMPLED = "The log is a sample of the feed, so neighbouring rows are seldom neighbouring views."


class GroupFinding(Finding):
    """The intervals and verdicts of all the groups hold together at 95% (Bonferroni)."""

    attribute: str
    group: str


class Carryover(Finding):
    long_memory: Finding
    """The effect of each unit of a stock that remembers about ten views, as seen beyond the last two."""
    groups: list[GroupFinding] = []
    leaving: Leaving = Leaving()
    instrumented: Instrumented | None = None
    """Only where the log marks some views as randomised."""


def measure_carryover(
    views: pl.DataFrame, groups: dict[str, Array], seed: int, *, sampled_feed: bool = False
) -> Carryover:
    """Test scored views in session order. `groups` holds, for each attribute, a label or None for each `user` code.

    Pass `sampled_feed` where the log is known to omit most views; a very sparse one is recognised anyway.
    """
    if views["consumption"].min() == views["consumption"].max():
        reason = "The log has no two watch times that differ."
        return Carryover(reason=reason, long_memory=Finding(reason=reason))
    feed = Feed.of(views)
    residuals, timing = find_residuals(feed), read_timing(feed, seed)
    sums = sum_pairs(feed, timing, residuals.witnesses > 0, residuals.unexpected, residuals.with_video)
    order_known = order_is_known(sums, timing)
    bar = _SAMPLED if sampled_feed or timing.logged_share < _MIN_LOGGED_SHARE else None
    doubts = Doubts(timing, order_known, _weakness(feed, residuals, timing, order_known), bar)
    overall = judge(sums, doubts)
    if overall.effect is None and not feed.is_last.all():
        overall = _unidentified(feed, residuals, doubts, overall.reason)
    randomised = views["randomised"].fill_null(False).to_numpy() if "randomised" in views.columns else np.zeros(0)
    return Carryover(
        **dict(overall),
        long_memory=judge(sums, doubts, long_memory=True),
        groups=_by_group(sums, doubts, groups),
        leaving=measure_leaving(feed),
        instrumented=measure_instrumented(feed, residuals, timing, randomised) if randomised.any() else None,
    )


def _unidentified(feed: Feed, residuals: Residuals, doubts: Doubts, reason: str) -> Finding:
    """How alike neighbours are with their videos' quality left in, which any effect at all could explain."""
    everything = np.ones(len(feed.user), bool)
    raw = judge(sum_pairs(feed, doubts.timing, everything, residuals.with_video, residuals.with_video), doubts)
    return Finding(effect=raw.effect, low=-1.0, high=1.0, reason=reason, pairs=raw.pairs, users=raw.users)


def _by_group(sums: PairSums, doubts: Doubts, groups: dict[str, Array]) -> list[GroupFinding]:
    members = {}
    for attribute, labels in groups.items():
        labelled = pl.DataFrame({"group": labels[sums.user].tolist()}, {"group": pl.String}).with_row_index("row")
        for group, rows in labelled.drop_nulls().group_by("group").agg("row").sort("group").iter_rows():
            if len(rows) >= MIN_GROUP_USERS:
                members[attribute, group] = np.array(rows)
    return [
        GroupFinding(attribute=name, group=group, **dict(judge(sums.of_users(rows), doubts, alpha=0.05 / len(members))))
        for (name, group), rows in members.items()
    ]


def _weakness(feed: Feed, residuals: Residuals, timing: Timing, order_known: bool) -> str:
    """The limit that touches the largest share of the log, if it touches much of it."""
    if feed.user[0] == feed.user[-1]:
        return "it has only one user"
    short, unseen = (feed.session_length <= MIN_STRETCH + 1).mean(), (residuals.witnesses == 0).mean()
    tied, unlogged = timing.tied_share * (timing.order_suspect or not order_known), 1 - timing.logged_share
    order = "in an order that depends on watch time" if timing.order_suspect else "so their order is unknown"
    limits = [
        (0.25, "it has too few views or users"),
        (short, f"{short:.0%} of the views are in sessions of {MIN_STRETCH + 1} views or fewer"),
        (unseen, f"{unseen:.0%} of the views are of videos that no other user saw, so the feed could explain them"),
        (tied, f"{tied:.0%} of neighbouring views share a timestamp, {order}"),
        (unlogged, f"{unlogged:.0%} of the time between views is unexplained, so views may be missing"),
    ]
    return max(limits)[1]
