"""The audit's passes over a log's partitions. Models come from a sample; every view counts; only sums come back."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from addictsim.addiction.carryover import Evidence, weigh
from addictsim.addiction.findings import Audit, conclude
from addictsim.addiction.quality import VideoCounts
from addictsim.addiction.residuals import Feed, Residuals, find_residuals, video_totals
from addictsim.addiction.scoring import Models, click_auc, video_keys, with_scores
from addictsim.addiction.survey import Canvass, Census, Sample, Surveyor
from addictsim.addiction.utility import UtilityConfig
from addictsim.basics import Array, Progress, no_progress
from addictsim.logs import Log
from addictsim.logs.engine import Engine
from addictsim.logs.keys import keys_of, places, video_table
from addictsim.logs.partitions import Partitions
from addictsim.stats.sums import add

Writer: TypeAlias = Callable[[str, int, pl.DataFrame], None]
"""Takes one partition's rows of `views`, `profiles`, `users` or `videos`."""
_PASSES = 3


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
    models = Models.fit(drawn, config, seed)
    sample = Sample.of(with_scores(drawn, models.click_scores(drawn, video_keys(drawn.views)), config), config)
    tasks = _Tasks(partitions, models, config, write)
    census = reduce(operator.add, partitions.map(engine, partial(tasks.score, sample.canvass)))
    progress(1, _PASSES)
    counts, keys, totals = zip(*partitions.regroup(engine, "videos", tasks.merge_videos), strict=True)
    witnesses, surveyor = _Witnesses(np.concatenate(keys), np.concatenate(totals, axis=1)), Surveyor.of(sample, census)
    del keys, totals
    progress(2, _PASSES)
    survey, evidence = reduce(add, partitions.map(engine, partial(tasks.survey, surveyor, witnesses)))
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
    write: Writer

    def score(self, canvass: Canvass, part: int, log: Log) -> Census:
        scratch, videos = self.partitions.scratch, video_keys(log.views)
        if (scores := self.models.click_scores(log, videos)) is not None:
            scratch.put(f"scores-{part}", pl.DataFrame({"score": scores}))
        log = with_scores(log, scores, self.config)
        self.write("views", part, log.views)
        self.write("profiles", part, log.profiles)
        feed, expectation = self.models.expect(log, videos)
        total, seen = video_totals(feed, expectation.remove(feed)[0])
        scratch.put(f"videos-{part}", video_table(log.views, "video").with_columns(key=videos, total=total, seen=seen))
        return canvass.census(log)

    def merge_videos(self, part: int, rows: pl.DataFrame) -> tuple[VideoCounts, Array, Array]:
        self.write("videos", part, video_table(rows))
        keys, index = np.unique(rows["key"].to_numpy(), return_inverse=True)
        totals = np.array([np.bincount(index, rows[name].to_numpy()) for name in ("total", "seen")])
        return VideoCounts.of(totals[1]), keys[totals[1] > 1], totals[:, totals[1] > 1]

    def survey(self, surveyor: Surveyor, witnesses: _Witnesses, part: int, log: Log) -> list[Any]:
        scores = self.partitions.scratch.get(f"scores-{part}")["score"].to_numpy() if self.models.clicks else None
        log = with_scores(log, scores, self.config)
        survey, users, groups = surveyor.survey(log)
        self.write("users", part, users)
        feed, residuals = witnesses.residuals(self.models, log)
        is_whole = len(log.views) == log.facts.views and self.partitions.scratch.folder is None
        keys = None if is_whole else keys_of(log.profiles["user_id"])
        return [survey, Evidence.of(log.views, feed, residuals, groups, keys)]
