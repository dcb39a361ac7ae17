"""The carry-over test: does watching more than expected now raise the next watch time?"""

import numpy as np
import polars as pl
from pydantic import Field

from addictsim.addiction.estimates import MIN_USERS
from addictsim.addiction.instrument import Instrumented, measure_instrumented
from addictsim.addiction.leaving import Leaving, measure_leaving
from addictsim.addiction.pairs import LONG_TEST, MIN_STRETCH, MIN_VARIANCE, SHORT_TEST, PairSums, sum_pairs
from addictsim.addiction.residuals import Feed, Residuals, find_residuals
from addictsim.addiction.timing import Timing, read_timing
from addictsim.addiction.verdicts import Doubts, Finding, judge, order_is_known
from addictsim.basics import Array

_MIN_LOGGED_SHARE = 0.1
_SENSITIVITY_VIEWS = 1_000_000
_MAX_ORDER_DOUBT = 0.02
_SAMPLED = "The log is a sample of the feed, so neighbouring rows are seldom neighbouring views."


class GroupFinding(Finding):
    """The intervals and verdicts of all the groups hold together at 95% (Bonferroni)."""

    attribute: str
    group: str


class Carryover(Finding):
    long_memory: Finding
    """The effect of each unit of a stock that remembers about ten views, as seen beyond the last two."""
    groups: list[GroupFinding] = Field(default_factory=list)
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
    sums, shifts = _sum_known_videos(feed, residuals, timing)
    order_known = order_is_known(sums, timing)
    bar = _SAMPLED if sampled_feed or timing.logged_share < _MIN_LOGGED_SHARE else None
    weakness = _weakness(feed, residuals, timing, order_known)
    doubts = Doubts(timing, order_known, residuals.absorbed_share, shifts, weakness, bar)
    overall = judge(sums, doubts)
    long_memory = judge(sums, doubts, beyond=overall)
    if overall.effect is None and not feed.is_last.all():
        overall = _unidentified(feed, residuals, doubts, overall.reason)
    randomised = views["randomised"].fill_null(False).to_numpy() if "randomised" in views.columns else np.zeros(0)
    instrumented = measure_instrumented(feed, residuals, timing, randomised) if randomised.any() else None
    return Carryover(
        **dict(overall) | {"reason": overall.reason + _disagreement(overall, instrumented)},
        long_memory=long_memory,
        groups=_by_group(sums, doubts, groups),
        leaving=measure_leaving(feed, trusted=not bar and timing.order_doubt < _MAX_ORDER_DOUBT),
        instrumented=instrumented,
    )


def _sum_known_videos(feed: Feed, residuals: Residuals, timing: Timing) -> tuple[PairSums, list[float]]:
    """The pairs of views of videos that others saw too, without last views, and how much leaving those out matters.

    Dropping a session's last view is exact if leaving depends on that view alone. If users leave after two skips in a
    row, it removes just the pairs that are alike, and keeping it is nearer the truth. The interval spans both.
    """

    def pairs(usable: Array) -> PairSums:
        return sum_pairs(feed, timing, usable & (residuals.witnesses > 0), residuals.unexpected, residuals.with_video)

    stride = 1 + len(feed.user) // _SENSITIVITY_VIEWS
    sums, with_last = pairs(~feed.is_last), pairs(feed.user % stride == 0)
    without_last = sums.of_users(sums.user % stride == 0)
    shifts = [with_last.reading(test) - without_last.reading(test) for test in (SHORT_TEST, LONG_TEST)]
    return sums, np.nan_to_num(shifts).tolist()


def _disagreement(overall: Finding, random: Instrumented | None) -> str:
    if random is None or random.low is None or random.high is None or overall.low is None or overall.high is None:
        return ""
    if random.low <= overall.high and overall.low <= random.high:
        return ""
    return (
        f" Randomised videos give a different effect ({random.low:.3f} to {random.high:.3f}), so a mood that wanders"
        " within sessions may be at work."
    )


def _unidentified(feed: Feed, residuals: Residuals, doubts: Doubts, reason: str) -> Finding:
    """How alike neighbours are with their videos' quality left in, which any effect at all could explain."""
    raw = judge(sum_pairs(feed, doubts.timing, ~feed.is_last, residuals.with_video, residuals.with_video), doubts)
    return Finding(effect=raw.effect, low=-1.0, high=1.0, reason=reason, pairs=raw.pairs, users=raw.users)


def _by_group(sums: PairSums, doubts: Doubts, groups: dict[str, Array]) -> list[GroupFinding]:
    members = {}
    for attribute, labels in groups.items():
        labelled = pl.DataFrame({"group": labels[sums.user].tolist()}, {"group": pl.String}).with_row_index("row")
        for group, rows in labelled.drop_nulls().group_by("group").agg("row").sort("group").iter_rows():
            if len(rows) >= MIN_USERS:
                members[attribute, group] = np.array(rows)
    return [
        GroupFinding(attribute=name, group=group, **dict(judge(sums.of_users(rows), doubts, 0.05 / len(members))))
        for (name, group), rows in members.items()
    ]


def _weakness(feed: Feed, residuals: Residuals, timing: Timing, order_known: bool) -> str:
    """The limit that touches the largest share of the log, if it touches much of it."""
    if feed.user[0] == feed.user[-1]:
        return "it has only one user"
    if residuals.unexpected.var() <= MIN_VARIANCE:
        return "who watches what decides every watch time"
    short, unseen = (feed.session_length <= MIN_STRETCH + 1).mean(), (residuals.witnesses == 0).mean()
    tied, unlogged = timing.tied_share * (timing.order_doubt > 0 or not order_known), 1 - timing.logged_share
    order = "in an order that depends on watch time" if timing.order_doubt else "so their order is unknown"
    limits = [
        (0.25, "it has too few views or users"),
        (short, f"{short:.0%} of the views are in sessions of {MIN_STRETCH + 1} views or fewer"),
        (unseen, f"{unseen:.0%} of the views are of videos that no other user saw, so the feed could explain them"),
        (tied, f"{tied:.0%} of neighbouring views share a timestamp, {order}"),
        (unlogged, f"{unlogged:.0%} of the time between views is unexplained, so views may be missing"),
    ]
    return max(limits)[1]
