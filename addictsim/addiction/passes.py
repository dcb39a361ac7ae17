"""The audit's passes over a log's partitions. Models come from a sample; every view counts; only sums come back."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import polars as pl

from addictsim.addiction import carryover
from addictsim.addiction.carryover import (
    Carryover,
    Evidence,
    FeedViews,
    History,
    InstrumentDesign,
    LuckWeights,
    Responses,
    UserSpread,
    VideoTotals,
)
from addictsim.addiction.days.calendar import session_table
from addictsim.addiction.days.responses import ResponseRules, conclude_responses, luck_bar
from addictsim.addiction.days.sums import DayRules, DaySums
from addictsim.addiction.days.whole_days import Openings
from addictsim.addiction.findings import Audit, Writer, common_findings, stored_sessions
from addictsim.addiction.groups import Grouping, Levels, Rule, count_levels, find_rules
from addictsim.addiction.groups.cohorts import CohortSums, with_fits
from addictsim.addiction.quality import Coverage, VideoCounts, assess_quality
from addictsim.addiction.utility import COEFFICIENTS, PooledSums, Sums, UtilityConfig, fit_pooled, fit_users
from addictsim.addiction.utility.curve import BandSums, Extent, check_robustness, describe_fit, draw_curve, sum_bands
from addictsim.addiction.utility.nfm import Models, click_auc, with_scores
from addictsim.addiction.utility.shrinkage import Prior, Scale, Signs, UserCounts
from addictsim.addiction.without_videos import audit_without_videos
from addictsim.basics import Array, Progress, no_progress
from addictsim.logs import Log
from addictsim.logs.engine import Engine
from addictsim.logs.keys import video_table
from addictsim.logs.partitions import Partitions
from addictsim.stats import Additive, add
from addictsim.stats.intervals import Interval


@dataclass(frozen=True)
class LogSums(Additive):
    """What the scoring pass adds up: the pooled fit, the log's extent, and the size of each group."""

    moments: PooledSums
    coverage: Coverage
    levels: dict[str, Array]
    openings: Openings


@dataclass(frozen=True)
class SumRules:
    """What the scoring pass needs of the sample."""

    near: Array
    rules: dict[str, Rule]

    def add_up(self, log: Log, sessions: pl.DataFrame) -> LogSums:
        """Of one partition, and its session table."""
        sums = Sums.of(log.views, halves=False)
        levels = count_levels(self.rules, log.profiles, sums.views)
        return LogSums(PooledSums.of(sums, self.near), Coverage.of(log.views), levels, Openings.of(sessions))


@dataclass(frozen=True)
class ScoredSample:
    """Scored views that fit in memory: all of a small log's, or those of a random set of users."""

    log: Log
    config: UtilityConfig
    sums: Sums
    sum_rules: SumRules

    @classmethod
    def of(cls, log: Log, config: UtilityConfig) -> ScoredSample:
        """Of views that have their scores."""
        sums = Sums.of(log.views)
        return cls(log, config, sums, SumRules(fit_pooled(sums).coefficients, find_rules(log, sums.views)))


@dataclass(frozen=True)
class GroupSums(Additive):
    """What the last pass adds up, for everyone and for each group."""

    everyone: CohortSums
    groups: dict[str, dict[str, CohortSums]]
    not_identified: int
    counts: UserCounts | None
    bands: list[BandSums]
    days: DaySums


@dataclass(frozen=True)
class UserFitter:
    """What the last pass needs to fit each user and to put them in groups."""

    prior: Prior
    shrink: bool
    scale: Scale | None
    grouping: Grouping
    day_rules: DayRules

    @classmethod
    def of(cls, sample: ScoredSample, log_sums: LogSums) -> UserFitter:
        """The prior comes from the sample, and the pooled fit and the groups from the whole log."""
        prior = Prior.fit(sample.sums, log_sums.moments.fit())
        scale = Scale.of(fit_users(sample.sums), prior.apply(sample.sums))
        grouping = Grouping.of(sample.sum_rules.rules, log_sums.levels)
        return cls(prior, sample.config.shrink, scale, grouping, DayRules.of(sample.log, log_sums.openings))

    def fit_partition(
        self, log: Log, sessions: pl.DataFrame
    ) -> tuple[GroupSums, pl.DataFrame, pl.DataFrame, dict[str, Levels]]:
        """The sums, the tables of each user's fits and of their measures, and each user's groups."""
        views, sums, pooled = log.views, Sums.of(log.views, halves=False), self.prior.pooled
        raw, shrunk = fit_users(sums), self.prior.apply(sums)
        stock = np.bincount(views["user"].to_numpy(), views["stock"].to_numpy())

        def cohort(users: Array) -> CohortSums:
            own = (
                (shrunk.coefficients[users, 2], shrunk.perturbed_w_22u[..., users]) if self.shrink else (raw[users, 2],)
            )
            return CohortSums(PooledSums.of(sums[users], pooled.coefficients), stock[users].sum(), Signs.of(*own))

        groups = self.grouping.assign(log.profiles, sums.views)
        days, measures = self.day_rules.measure(sessions, log.profiles["user_id"], groups)
        group_sums = GroupSums(
            cohort(np.arange(len(sums))),
            {
                attribute: {name: cohort(np.flatnonzero(levels.codes == k)) for k, name in enumerate(levels.names)}
                for attribute, levels in groups.items()
            },
            int(np.isnan(raw[:, 2]).sum()),
            UserCounts.of(raw, shrunk, self.scale) if self.scale else None,
            sum_bands(views, pooled),
            days,
        )
        fits = dict(zip(COEFFICIENTS, raw.T, strict=True))
        fits |= {f"{name}_shrunk": values for name, values in zip(COEFFICIENTS, shrunk.coefficients.T, strict=True)}
        users = pl.DataFrame({"user_id": log.profiles["user_id"], "views": sums.views.astype(np.int64), **fits})
        return group_sums, users.fill_nan(None), measures, groups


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
    if not drawn.facts.has_videos:
        return audit_without_videos(partitions, drawn, config, engine, write, progress), drawn
    models = Models.fit(drawn, seed)
    feed, tasks = FeedViews.of(drawn.views), _Tasks(partitions, models, config, write)
    sample = ScoredSample.of(with_scores(drawn, models.click_scores(drawn, feed.video_keys), config), config)
    design = carryover.fit_design(feed, drawn.facts.sampled_feed, config.feed_surfaces)
    log_sums = reduce(operator.add, partitions.map(engine, partial(tasks.score, sample.sum_rules, design)))
    progress(1, _PASSES)
    counts, totals = zip(*partitions.regroup(engine, "videos", tasks.merge_videos), strict=True)
    appeal, fitter = VideoTotals.join(totals), UserFitter.of(sample, log_sums)
    progress(2, _PASSES)
    outcomes_of: Callable[[Log], Responses]
    if len(drawn.views) == drawn.facts.views and partitions.count == 1:  # then the sample's outcomes are the log's
        outcomes = carryover.whole_outcomes(feed, design, appeal)
        history, spread, outcomes_of = outcomes.luck.history, UserSpread.fit(outcomes), lambda _: outcomes
    else:
        feed = feed.thinned()
        weights = LuckWeights.fit(history := History.of(feed, design, appeal), design)
        list(partitions.map(engine, partial(tasks.total_effects, weights, appeal)))
        effects = VideoTotals.join(list(partitions.regroup(engine, "effects", lambda _, rows: VideoTotals.merge(rows))))
        spread = UserSpread.fit(Responses.of(weights.luck(feed, appeal), effects))
        outcomes_of = partial(_outcomes, weights, appeal, effects)
    progress(3, _PASSES)
    whole = fitter.day_rules.whole
    responses = ResponseRules.fit(drawn, history, log_sums.openings, whole) if whole else None
    group_sums, evidence, response_sums = reduce(
        add, partitions.map(engine, partial(tasks.fit_partition, fitter, outcomes_of, spread, responses))
    )
    ids, videos = drawn.profiles["user_id"], reduce(operator.add, counts)
    found = carryover.conclude(evidence, design, spread, lambda texts: ids.filter(ids.is_in(texts)))
    audit = _conclude(sample, fitter, log_sums, group_sums, videos, found, click_auc(sample.log.views), seed)
    bar = luck_bar(found, design.timing, audit.usage_withheld)
    habit, rebound = conclude_responses(response_sums, whole, bar, audit.views)
    return audit.model_copy(update={"habit": habit, "rebound": rebound}), sample.log


def _outcomes(weights: LuckWeights, appeal: VideoTotals, effects: VideoTotals, log: Log) -> Responses:
    return Responses.of(weights.luck(FeedViews.of(log.views), appeal), effects)


@dataclass(frozen=True)
class _Tasks:
    """Each takes one partition, and can be run again."""

    partitions: Partitions
    models: Models
    config: UtilityConfig
    write: Writer

    def score(self, sum_rules: SumRules, design: InstrumentDesign, part: int, log: Log) -> LogSums:
        scratch, feed = self.partitions.scratch, FeedViews.of(log.views)
        if (scores := self.models.click_scores(log, feed.video_keys)) is not None:
            scratch.put(f"scores-{part}", pl.DataFrame({"score": scores}))
        log = with_scores(log, scores, self.config)
        self.write("views", part, log.views)
        self.write("profiles", part, log.profiles)
        totals = design.totals(feed).with_columns(seen=np.bincount(feed.video)).filter(pl.col.seen > 0)
        scratch.put(f"videos-{part}", video_table(log.views, "video").hstack(totals))
        scratch.put(f"sessions-{part}", sessions := session_table(log.views, log.facts))
        self.write("sessions", part, stored_sessions(sessions, log))
        return sum_rules.add_up(log, sessions)

    def merge_videos(self, part: int, rows: pl.DataFrame) -> tuple[VideoCounts, VideoTotals]:
        self.write("videos", part, video_table(rows))
        return VideoCounts.of(rows.group_by("key").agg(pl.col.seen.sum())["seen"].to_numpy()), VideoTotals.merge(rows)

    def total_effects(self, weights: LuckWeights, appeal: VideoTotals, part: int, log: Log) -> None:
        self.partitions.scratch.put(f"effects-{part}", weights.luck(FeedViews.of(log.views), appeal).totals())

    def fit_partition(
        self,
        fitter: UserFitter,
        outcomes_of: Callable[[Log], Responses],
        spread: UserSpread | None,
        responses: ResponseRules | None,
        part: int,
        log: Log,
    ) -> list[Any]:
        scores = self.partitions.scratch.get(f"scores-{part}")["score"].to_numpy() if self.models.clicks else None
        sessions = self.partitions.scratch.get(f"sessions-{part}")
        group_sums, users, measures, groups = fitter.fit_partition(with_scores(log, scores, self.config), sessions)
        outcomes = outcomes_of(log)
        self.write("users", part, users.hstack(carryover.user_columns(outcomes, spread)).hstack(measures))
        return [group_sums, Evidence.of(outcomes, groups), responses and responses.sums(log, outcomes.luck)]


def _conclude(
    sample: ScoredSample,
    fitter: UserFitter,
    log_sums: LogSums,
    group_sums: GroupSums,
    videos: VideoCounts,
    carryover: Carryover,
    click_auc: Interval | None,
    seed: int,
) -> Audit:
    """Turn the sums of all passes into the findings."""
    views, facts, config = sample.log.views, sample.log.facts, sample.config
    fit, everyone, coverage = fitter.prior.pooled, group_sums.everyone, log_sums.coverage
    extent = Extent(everyone.mean_stock, Extent.of(views).longest_consumption)
    quality = assess_quality(views, coverage, videos, facts, fit.users, fit.identified)
    common = common_findings(sample.log, coverage, quality, fitter.grouping, fitter.day_rules, group_sums.days)
    common["groups"] = with_fits(common["groups"], group_sums.groups, everyone.signs.positive, extent)
    return Audit(
        **common,
        users_not_identified=group_sums.not_identified,
        pooled=describe_fit(fit, extent),
        carryover=carryover,
        click_auc=click_auc,
        curve=None if quality.too_thin else draw_curve(group_sums.bands, fit, extent),
        robustness=None if quality.too_thin else check_robustness(views, sample.sums.light(), config, extent, seed),
        per_user=group_sums.counts.describe(fitter.scale) if group_sums.counts and fitter.scale else None,
        settings=config,
    )
