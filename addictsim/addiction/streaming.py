"""The audit's passes over a log's partitions. Models come from a sample; every view counts; only sums come back."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from addictsim.addiction import carryover
from addictsim.addiction.carryover import Design, Evidence, Feed, History, Outcomes, UserSpread, VideoTotals, Weights
from addictsim.addiction.findings import Audit, conclude
from addictsim.addiction.quality import VideoCounts
from addictsim.addiction.scoring import Models, click_auc, video_keys, with_scores
from addictsim.addiction.survey import Canvass, Census, Sample, Surveyor
from addictsim.addiction.utility import UtilityConfig
from addictsim.basics import Progress, no_progress
from addictsim.logs import Log
from addictsim.logs.engine import Engine
from addictsim.logs.keys import video_table
from addictsim.logs.partitions import Partitions
from addictsim.stats.sums import add

Writer: TypeAlias = Callable[[str, int, pl.DataFrame], None]
"""Takes one partition's rows of `views`, `profiles`, `users` or `videos`."""
_PASSES = 4


def audit_partitions(
    partitions: Partitions,
    drawn: Log,
    config: UtilityConfig,
    seed: int,
    engine: Engine,
    write: Writer,
    progress: Progress = no_progress,
) -> tuple[Audit, Log]:
    """`drawn` is the log's sample, which is returned with its scores. A small log is its own sample."""
    models = Models.fit(drawn, seed)
    sample = Sample.of(with_scores(drawn, models.click_scores(drawn, video_keys(drawn.views)), config), config)
    feed, tasks = Feed.of(drawn.views), _Tasks(partitions, models, config, write)
    design = carryover.fit_design(feed, drawn.facts.sampled_feed, config.feed_surfaces)
    census = reduce(operator.add, partitions.map(engine, partial(tasks.score, sample.canvass, design)))
    progress(1, _PASSES)
    counts, totals = zip(*partitions.regroup(engine, "videos", tasks.merge_videos), strict=True)
    appeal, surveyor = VideoTotals.join(totals), Surveyor.of(sample, census)
    progress(2, _PASSES)
    outcomes_of: Callable[[Log], Outcomes]
    if len(drawn.views) == drawn.facts.views and partitions.count == 1:  # then the sample's outcomes are the log's
        outcomes = carryover.whole_outcomes(feed, design, appeal)
        spread, outcomes_of = UserSpread.fit(outcomes), lambda _: outcomes
    else:
        feed = feed.thinned()
        weights = Weights.fit(History.of(feed, design, appeal), design)
        list(partitions.map(engine, partial(tasks.total_effects, weights, appeal)))
        effects = VideoTotals.join(list(partitions.regroup(engine, "effects", lambda _, rows: VideoTotals.merge(rows))))
        spread = UserSpread.fit(Outcomes.of(weights.luck(feed, appeal), effects))
        outcomes_of = partial(_outcomes, weights, appeal, effects)
    progress(3, _PASSES)
    survey, evidence = reduce(add, partitions.map(engine, partial(tasks.survey, surveyor, outcomes_of, spread)))
    ids, videos = drawn.profiles["user_id"], reduce(operator.add, counts)
    found = carryover.conclude(evidence, design, spread, lambda texts: ids.filter(ids.is_in(texts)))
    return conclude(sample, surveyor, census, survey, videos, found, click_auc(sample.log.views), seed), sample.log


def _outcomes(weights: Weights, appeal: VideoTotals, effects: VideoTotals, log: Log) -> Outcomes:
    return Outcomes.of(weights.luck(Feed.of(log.views), appeal), effects)


@dataclass(frozen=True)
class _Tasks:
    """Each takes one partition, and can be run again."""

    partitions: Partitions
    models: Models
    config: UtilityConfig
    write: Writer

    def score(self, canvass: Canvass, design: Design, part: int, log: Log) -> Census:
        scratch, feed = self.partitions.scratch, Feed.of(log.views)
        if (scores := self.models.click_scores(log, feed.video_keys)) is not None:
            scratch.put(f"scores-{part}", pl.DataFrame({"score": scores}))
        log = with_scores(log, scores, self.config)
        self.write("views", part, log.views)
        self.write("profiles", part, log.profiles)
        totals = design.totals(feed).with_columns(seen=np.bincount(feed.video)).filter(pl.col.seen > 0)
        scratch.put(f"videos-{part}", video_table(log.views, "video").hstack(totals))
        return canvass.census(log)

    def merge_videos(self, part: int, rows: pl.DataFrame) -> tuple[VideoCounts, VideoTotals]:
        self.write("videos", part, video_table(rows))
        return VideoCounts.of(rows.group_by("key").agg(pl.col.seen.sum())["seen"].to_numpy()), VideoTotals.merge(rows)

    def total_effects(self, weights: Weights, appeal: VideoTotals, part: int, log: Log) -> None:
        self.partitions.scratch.put(f"effects-{part}", weights.luck(Feed.of(log.views), appeal).totals())

    def survey(
        self, surveyor: Surveyor, outcomes_of: Callable[[Log], Outcomes], spread: UserSpread | None, part: int, log: Log
    ) -> list[Any]:
        scores = self.partitions.scratch.get(f"scores-{part}")["score"].to_numpy() if self.models.clicks else None
        survey, users, groups = surveyor.survey(with_scores(log, scores, self.config))
        outcomes = outcomes_of(log)
        self.write("users", part, users.hstack(carryover.user_columns(outcomes, spread)))
        return [survey, Evidence.of(outcomes, groups)]
