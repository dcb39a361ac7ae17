"""The audit of a partitioned log. Models come from a sample; every view is scored and counted; only sums come back."""

import operator
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import polars as pl

from addictsim.addiction.carryover import Evidence, weigh
from addictsim.addiction.findings import Audit, conclude
from addictsim.addiction.quality import VideoCounts
from addictsim.addiction.residuals import Feed, Residuals, find_residuals, video_totals
from addictsim.addiction.scoring import Models, click_auc, video_keys, with_scores
from addictsim.addiction.survey import Canvass, Census, Sample, Survey, Surveyor
from addictsim.addiction.utility import UtilityConfig
from addictsim.basics import Array, Mapper
from addictsim.logs.keys import keys_of, part_of, places
from addictsim.logs.partitions import Partitions
from addictsim.logs.stored import video_table, write_part
from addictsim.logs.table import Log
from addictsim.stats.sums import add
from addictsim.store.filesystem import StoragePath
from addictsim.store.shuffle import gather, get, put, scatter


def audit_partitions(
    partitions: Partitions, drawn: Log, config: UtilityConfig, seed: int, mapper: Mapper, out: StoragePath
) -> tuple[Audit, Log]:
    """Write the run's tables to `out` as parts. Also returns the sample that was `drawn`, scored."""
    models, parts = Models.fit(drawn, config, seed), partitions.occupied
    sample = Sample.of(with_scores(drawn, models.click_scores(drawn, video_keys(drawn.views)), config), config)
    tasks = _Tasks(partitions, models, config, out)
    census = reduce(operator.add, mapper(partial(tasks.score, sample.canvass), parts))
    counts, keys, totals = zip(*mapper(tasks.merge_videos, range(partitions.count)), strict=True)
    witnesses, surveyor = _Witnesses(np.concatenate(keys), np.concatenate(totals, axis=1)), Surveyor.of(sample, census)
    del keys, totals
    survey, evidence = reduce(add, mapper(partial(tasks.survey, surveyor, witnesses), parts))
    views, videos = sample.log.views, reduce(operator.add, counts)
    carryover = weigh(views, *witnesses.residuals(models, sample.log), evidence, seed, drawn.facts.sampled_feed)
    return conclude(sample, surveyor, census, survey, videos, carryover, click_auc(views), seed), sample.log


@dataclass(frozen=True)
class _Witnesses:
    """Over the whole log, the `video_totals` of the videos that were seen more than once."""

    keys: Array
    totals_2v: Array

    def residuals(self, models: Models, log: Log) -> tuple[Feed, Residuals]:
        videos = video_keys(log.views)
        feed, expectation = models.expect(log, videos)
        found, totals = places(self.keys, videos), np.zeros((2, len(videos)))
        totals[:, found >= 0] = self.totals_2v[:, found[found >= 0]]
        return feed, find_residuals(feed, expectation, totals)


@dataclass(frozen=True)
class _Tasks:
    """Each takes one partition, and can be run again."""

    partitions: Partitions
    models: Models
    config: UtilityConfig
    out: StoragePath

    def score(self, canvass: Canvass, part: int) -> Census:
        log, shelf, count = self.partitions.load(part), self.partitions.shelf, self.partitions.count
        videos = video_keys(log.views)
        if (scores := self.models.click_scores(log, videos)) is not None:
            put(shelf, f"scores-{part}", pl.DataFrame({"score": scores}))
        log = with_scores(log, scores, self.config)
        write_part(self.out, "views.parquet", part, count, log.views.drop("user", "video"))
        write_part(self.out, "profiles.parquet", part, count, log.profiles)
        feed, expectation = self.models.expect(log, videos)
        total, seen = video_totals(feed, expectation.remove(feed)[0])
        table = video_table(log.views, "video").with_columns(key=videos, total=total, seen=seen)
        scatter(shelf, f"videos-{part}", table, part_of(videos, count), count)
        return canvass.census(log)

    def merge_videos(self, bucket: int) -> tuple[VideoCounts, Array, Array]:
        names = [f"videos-{part}" for part in self.partitions.occupied]
        rows = pl.concat(gather(self.partitions.shelf, names, bucket))
        write_part(self.out, "videos.parquet", bucket, self.partitions.count, video_table(rows))
        keys, index = np.unique(rows["key"].to_numpy(), return_inverse=True)
        totals = np.array([np.bincount(index, rows[name].to_numpy()) for name in ("total", "seen")])
        return VideoCounts.of(totals[1]), keys[totals[1] > 1], totals[:, totals[1] > 1]

    def survey(self, surveyor: Surveyor, witnesses: _Witnesses, part: int) -> list[Survey | Evidence]:
        scores = get(self.partitions.shelf, f"scores-{part}")["score"].to_numpy() if self.models.clicks else None
        log = with_scores(self.partitions.load(part), scores, self.config)
        survey, users, groups = surveyor.survey(log)
        write_part(self.out, "users.parquet", part, self.partitions.count, users)
        feed, residuals = witnesses.residuals(self.models, log)
        return [survey, Evidence.of(log.views, feed, residuals, groups, keys_of(log.profiles["user_id"]))]
