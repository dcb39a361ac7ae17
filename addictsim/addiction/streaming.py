"""The audit of a partitioned log. Models come from a sample; every view is scored and counted; only sums come back."""

import operator
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import polars as pl

from addictsim.addiction import carryover
from addictsim.addiction.carryover import Design, Evidence, Feed, Outcomes, UserSpread, VideoTotals, Weights
from addictsim.addiction.findings import Audit, conclude
from addictsim.addiction.quality import VideoCounts
from addictsim.addiction.scoring import Models, click_auc, video_keys, with_scores
from addictsim.addiction.survey import Canvass, Census, Sample, Survey, Surveyor
from addictsim.addiction.utility import UtilityConfig
from addictsim.basics import Mapper, add
from addictsim.logs.keys import part_of
from addictsim.logs.partitions import Partitions
from addictsim.logs.stored import video_table, write_part
from addictsim.logs.table import Log
from addictsim.store.shelves import Shelf
from addictsim.store.shuffle import gather, get, put, scatter


def audit_partitions(
    partitions: Partitions, drawn: Log, config: UtilityConfig, seed: int, mapper: Mapper, out: Shelf
) -> tuple[Audit, Log]:
    """Write the run's tables to `out` as parts. Also returns the sample that was `drawn`, scored."""
    models, parts = Models.fit(drawn, config, seed), partitions.occupied
    sample = Sample.of(with_scores(drawn, models.click_scores(drawn, video_keys(drawn.views)), config), config)
    feed = carryover.sample_feed(Feed.of(sample.log.views))
    design = carryover.fit_design(feed, drawn.facts.sampled_feed, ())
    tasks, buckets = _Tasks(partitions, models, config, out), range(partitions.count)
    census = reduce(operator.add, mapper(partial(tasks.score, sample.canvass, design), parts))
    counts, merged = zip(*mapper(tasks.merge_videos, buckets), strict=True)
    appeal, surveyor = VideoTotals.merge(merged), Surveyor.of(sample, census)
    weights = carryover.fit_weights(feed, design, appeal)
    list(mapper(partial(tasks.total_effects, weights, appeal), parts))
    effects = VideoTotals.merge(list(mapper(partial(tasks.merge_totals, "effects"), buckets)))
    spread = UserSpread.fit(Outcomes.of(weights.luck(feed, appeal), effects))
    survey, evidence = reduce(add, mapper(partial(tasks.survey, surveyor, weights, appeal, effects, spread), parts))
    found, videos = carryover.conclude(evidence, design, spread), reduce(operator.add, counts)
    return conclude(sample, surveyor, census, survey, videos, found, click_auc(sample.log.views), seed), sample.log


@dataclass(frozen=True)
class _Tasks:
    """Each takes one partition, and can be run again."""

    partitions: Partitions
    models: Models
    config: UtilityConfig
    out: Shelf

    def score(self, canvass: Canvass, design: Design, part: int) -> Census:
        log, shelf, count = self.partitions.load(part), self.partitions.shelf, self.partitions.count
        videos = video_keys(log.views)
        if (scores := self.models.click_scores(log, videos)) is not None:
            put(shelf, f"scores-{part}", pl.DataFrame({"score": scores}))
        log = with_scores(log, scores, self.config)
        write_part(self.out, "views.parquet", part, count, log.views.drop("user", "video"))
        write_part(self.out, "profiles.parquet", part, count, log.profiles)
        table = video_table(log.views, "video").with_columns(seen=np.bincount(log.views["video"].to_numpy()))
        scatter(shelf, f"videos-{part}", table, part_of(videos, count), count)
        self.scatter_totals(f"appeal-{part}", design.totals(Feed.of(log.views)))
        return canvass.census(log)

    def merge_videos(self, bucket: int) -> tuple[VideoCounts, VideoTotals]:
        names = [f"videos-{part}" for part in self.partitions.occupied]
        rows = pl.concat(gather(self.partitions.shelf, names, bucket))
        write_part(self.out, "videos.parquet", bucket, self.partitions.count, video_table(rows))
        seen = rows.group_by("video_id").agg(pl.col.seen.sum())["seen"].to_numpy()
        return VideoCounts.of(seen), self.merge_totals("appeal", bucket)

    def total_effects(self, weights: Weights, appeal: VideoTotals, part: int) -> None:
        self.scatter_totals(f"effects-{part}", weights.luck(Feed.of(self.partitions.load(part).views), appeal).totals())

    def scatter_totals(self, name: str, totals: VideoTotals) -> None:
        table, count = pl.DataFrame(totals.sums_vk).with_columns(key=totals.keys), self.partitions.count
        scatter(self.partitions.shelf, name, table, part_of(totals.keys, count), count)

    def merge_totals(self, name: str, bucket: int) -> VideoTotals:
        tables = gather(self.partitions.shelf, [f"{name}-{part}" for part in self.partitions.occupied], bucket)
        return VideoTotals.merge([VideoTotals(rows["key"].to_numpy(), rows.drop("key").to_numpy()) for rows in tables])

    def survey(
        self,
        surveyor: Surveyor,
        weights: Weights,
        appeal: VideoTotals,
        effects: VideoTotals,
        spread: UserSpread | None,
        part: int,
    ) -> list[Survey | Evidence]:
        scores = get(self.partitions.shelf, f"scores-{part}")["score"].to_numpy() if self.models.clicks else None
        log = with_scores(self.partitions.load(part), scores, self.config)
        survey, users, groups = surveyor.survey(log)
        outcomes = Outcomes.of(weights.luck(Feed.of(log.views), appeal), effects)
        users = users.hstack(carryover.user_columns(outcomes, spread))
        write_part(self.out, "users.parquet", part, self.partitions.count, users)
        return [survey, Evidence.of(outcomes, groups)]
