"""The carry-over test: does watching more than expected now raise the next watch time?"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from pydantic import Field

from addictsim.addiction.grouping import Levels
from addictsim.addiction.instrument import Instrumented, InstrumentSums, fit_instrumented, sum_instrument
from addictsim.addiction.leaving import Leaving, measure_leaving
from addictsim.addiction.pairs import LONG_TEST, MIN_STRETCH, MIN_VARIANCE, SHORT_TEST, PairSums, sum_pairs
from addictsim.addiction.residuals import Expectation, Feed, Residuals, absorbed_share, find_residuals, levels_of
from addictsim.addiction.timing import Ties, Timing, read_timing
from addictsim.addiction.verdicts import Doubts, Finding, judge, order_is_known
from addictsim.basics import Array
from addictsim.stats.small_groups import MIN_USERS
from addictsim.stats.sums import Additive

BUNDLES, GROUP_BUNDLES = 2048, 256
"""A streamed log's users are dealt at random into this many clusters, so that their sums have a fixed size."""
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


@dataclass(frozen=True)
class Evidence(Additive):
    """What one partition of a streamed log adds to the test."""

    overall: PairSums
    groups: dict[tuple[str, str], PairSums]
    instrument: InstrumentSums | None

    @classmethod
    def of(
        cls, views: pl.DataFrame, feed: Feed, residuals: Residuals, groups: dict[str, Levels], user_keys: Array | None
    ) -> "Evidence":
        """Without `user_keys` the views are a whole log, and each user is a cluster."""
        ties, bundle, group_bundles = Ties.of(feed), np.arange(feed.user[-1] + 1), feed.user[-1] + 1
        if user_keys is not None:
            bundle, group_bundles = (user_keys % np.uint64(BUNDLES)).astype(np.int64), GROUP_BUNDLES
        sums = _pairs(feed, residuals, ties, ~feed.is_last)
        own = {
            group: sums.of_users(rows).bundled(bundle[sums.user[rows]] % group_bundles)
            for group, rows in _members(sums, groups).items()
        }
        return cls(sums.bundled(bundle[sums.user]), own, _instrument(views, feed, residuals, ties, bundle))


def measure_carryover(
    views: pl.DataFrame, groups: dict[str, Levels], seed: int, *, sampled_feed: bool = False
) -> Carryover:
    """Test scored views in session order. `groups` is by attribute.

    Pass `sampled_feed` where the log is known to omit most views; a very sparse one is recognised anyway.
    """
    feed = Feed.of(views, levels_of(views, "surface"))
    residuals = find_residuals(feed, Expectation.fit(feed))
    return weigh(views, feed, residuals, Evidence.of(views, feed, residuals, groups, None), seed, sampled_feed)


def weigh(
    views: pl.DataFrame,
    feed: Feed,
    residuals: Residuals,
    found: Evidence,
    seed: int,
    sampled_feed: bool,
) -> Carryover:
    """Given the `Evidence` of a streamed log, the views are its sample, which then serves to calibrate the test."""
    if feed.consumption.min() == feed.consumption.max():
        reason = "The log has no two watch times that differ."
        return Carryover(reason=reason, long_memory=Finding(reason=reason))
    timing = read_timing(feed, seed)
    sums, shifts = _sum_known_videos(feed, residuals, timing)
    sums, instrument = replace(found.overall, layout_2lk=sums.layout_2lk), found.instrument
    names = [group for group, own in found.groups.items() if own.people.sum() >= MIN_USERS]
    members = (replace(found.groups[group], layout_2lk=sums.layout_2lk) for group in names)
    order_known = order_is_known(sums, timing)
    bar = _SAMPLED if sampled_feed or timing.logged_share < _MIN_LOGGED_SHARE else None
    weakness = _weakness(feed, residuals, timing, order_known)
    doubts = Doubts(timing, order_known, absorbed_share(feed, residuals), shifts, weakness, bar)
    overall = judge(sums, doubts)
    long_memory = judge(sums, doubts, beyond=overall)
    if overall.effect is None and not feed.is_last.all():
        overall = _unidentified(feed, residuals, doubts, overall.reason)
    instrumented = fit_instrumented(instrument) if instrument else None
    return Carryover(
        **dict(overall) | {"reason": overall.reason + _disagreement(overall, instrumented)},
        long_memory=long_memory,
        groups=_by_group(names, members, doubts),
        leaving=measure_leaving(feed, trusted=not bar and timing.order_doubt < _MAX_ORDER_DOUBT),
        instrumented=instrumented,
    )


def _sum_known_videos(feed: Feed, residuals: Residuals, timing: Timing) -> tuple[PairSums, list[float]]:
    """The pairs of views of videos that others saw too, without last views, and how much leaving those out matters.

    Dropping a session's last view is exact if leaving depends on that view alone. If users leave after two skips in a
    row, it removes just the pairs that are alike, and keeping it is nearer the truth. The interval spans both.
    """
    stride = 1 + len(feed.user) // _SENSITIVITY_VIEWS
    sums, with_last = (_pairs(feed, residuals, timing, usable) for usable in (~feed.is_last, feed.user % stride == 0))
    without_last = sums.of_users(sums.user % stride == 0)
    shifts = [with_last.reading(test) - without_last.reading(test) for test in (SHORT_TEST, LONG_TEST)]
    return sums, np.nan_to_num(shifts).tolist()


def _pairs(feed: Feed, residuals: Residuals, ties: Ties, usable: Array) -> PairSums:
    return sum_pairs(feed, ties, usable & (residuals.witnesses > 0), residuals.unexpected, residuals.with_video)


def _instrument(
    views: pl.DataFrame, feed: Feed, residuals: Residuals, ties: Ties, cluster: Array
) -> InstrumentSums | None:
    if "randomised" not in views.columns or not views["randomised"].any():
        return None
    return sum_instrument(feed, residuals, ties, views["randomised"].fill_null(False).to_numpy(), cluster)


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


def _members(sums: PairSums, groups: dict[str, Levels]) -> dict[tuple[str, str], Array]:
    """The rows of `sums` that belong to each attribute's groups."""
    return {
        (attribute, name): np.flatnonzero(levels.codes[sums.user] == levels.names.index(name))
        for attribute, levels in groups.items()
        for name in sorted(levels.names)
    }


def _by_group(names: list[tuple[str, str]], members: Iterable[PairSums], doubts: Doubts) -> list[GroupFinding]:
    return [
        GroupFinding(attribute=attribute, group=group, **dict(judge(sums, doubts, 0.05 / len(names))))
        for (attribute, group), sums in zip(names, members, strict=True)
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
