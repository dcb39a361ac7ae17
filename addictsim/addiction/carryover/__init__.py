"""The carry-over test: does watching one video for longer cause a longer view of the next?

The instrument is the luck of the feed. The test makes three passes over partitions of whole users, and between them
fits weights to a sample: the videos' appeal, then their effects given each view's history, then the evidence.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from addictsim.addiction.carryover.checks import odd_surfaces
from addictsim.addiction.carryover.evidence import Evidence, Responses, UserSpread
from addictsim.addiction.carryover.feed import FeedViews, VideoTotals
from addictsim.addiction.carryover.findings import Carryover, conclude
from addictsim.addiction.carryover.history import History, InstrumentDesign, PickedSurfaces
from addictsim.addiction.carryover.luck import Luck, LuckWeights
from addictsim.addiction.groups import Levels
from addictsim.basics import InputError


def measure_carryover(
    views: pl.DataFrame,
    groups: dict[str, Levels] | None = None,
    seed: int = 0,
    *,
    sampled_feed: bool = False,
    feed_surfaces: tuple[str, ...] = (),
) -> Carryover:
    """Test views in session order. `groups` is by attribute. The result does not depend on `seed`.

    Pass `sampled_feed` where the log is known to omit most views; a very sparse one is recognised anyway.
    """
    return Measured.of(views, groups, sampled_feed=sampled_feed, feed_surfaces=feed_surfaces).carryover


@dataclass(frozen=True)
class Measured:
    """The test of a log that is one partition, with what it found for each view and user."""

    carryover: Carryover
    outcomes: Responses
    spread: UserSpread | None

    @classmethod
    def of(
        cls,
        views: pl.DataFrame,
        groups: dict[str, Levels] | None = None,
        *,
        sampled_feed: bool = False,
        feed_surfaces: tuple[str, ...] = (),
    ) -> Measured:
        """As `measure_carryover`."""
        feed = FeedViews.of(views)
        design = fit_design(feed, sampled_feed, feed_surfaces)
        outcomes = whole_outcomes(feed, design, VideoTotals.merge(design.totals(feed)))
        spread = UserSpread.fit(outcomes)
        return cls(conclude(Evidence.of(outcomes, groups or {}), design, spread), outcomes, spread)


def fit_design(sample: FeedViews, sampled_feed: bool, feed_surfaces: tuple[str, ...]) -> InstrumentDesign:
    """Before the first pass. Where there are several surfaces, a trial on the sample shows which are no feed."""
    if set(feed_surfaces) - set(sample.surface.names):
        raise InputError("--feed-surfaces names a surface that the log lacks. Give values of its surface column.")
    design = InstrumentDesign.fit(sample := sample.thinned(), PickedSurfaces(feed_surfaces))
    if not feed_surfaces and sum(not design.picked.reason(name) for name in design.surfaces) > 1:
        trial = whole_outcomes(sample, design, VideoTotals.merge(design.totals(sample)))
        design = InstrumentDesign.fit(sample, PickedSurfaces(by_evidence=odd_surfaces(Evidence.of(trial, {}), design)))
    return replace(design, timing=replace(design.timing, logged_share=0.0)) if sampled_feed else design


def whole_outcomes(feed: FeedViews, design: InstrumentDesign, appeal: VideoTotals) -> Responses:
    """The second pass and the start of the third, for a log that is one partition."""
    history = History.of(sample := feed.thinned(), design, appeal)
    weights = LuckWeights.fit(history, design)
    luck = Luck.of(history, weights) if sample is feed else weights.luck(feed, appeal)
    return Responses.of(luck, VideoTotals.merge(luck.totals()))


def user_columns(outcomes: Responses, spread: UserSpread | None) -> pl.DataFrame:
    """For users.parquet: each user's own carry-over and its reliability. Null where the log cannot measure any."""
    own = spread.apply(outcomes) if spread else np.full((2, len(outcomes.luck.history.feed.user_keys)), np.nan)
    return pl.DataFrame({"carryover": own[0], "carryover_reliability": own[1]}).fill_nan(None)
