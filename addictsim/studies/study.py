"""Run a what-if study: choose the sessions, check each simulator against the log, and compare the policies."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from addictsim.basics import Array, InputError, Mapper, Progress, no_progress
from addictsim.logs.sessions import Split
from addictsim.logs.table import Log, LogFacts
from addictsim.simulators.basis import Basis
from addictsim.simulators.interface import Logged, Simulator
from addictsim.stats.small_groups import MIN_USERS
from addictsim.studies import checks, tally
from addictsim.studies.agreement import agreement
from addictsim.studies.candidates import Lists, Slate, held_out, horizon_of, persons, sample_rows, spans
from addictsim.studies.config import DEFAULT_SWEEP, KINDS, MAX_FEED_VIEWS, PAPER_POLICIES, Policy, StudyConfig
from addictsim.studies.design import Design, conclude, obstacles, plan
from addictsim.studies.feeds import CustomPolicy, apply_custom, export_feeds, read_feeds, validated
from addictsim.studies.groups import breakdown, count_users, in_group, large_enough
from addictsim.studies.policies import Arm
from addictsim.studies.results import FIRST_IS_BASELINE, Checks, Comparison, Study
from addictsim.studies.trial import Chunk, Trial, deal

VIEWS_PER_ARM, MAX_SAMPLES = 300_000, 64
REQUEST_SAMPLES = 8
_CHECKED_SHARE = 0.1
"""Of an LLM's views, this share replays logged history, and as much again runs free over the same videos."""


@dataclass(frozen=True)
class _Setting:
    """What all of a study's simulators share."""

    basis: Basis
    views: pl.DataFrame
    logged: Logged
    config: StudyConfig
    seed: int
    slate: Slate
    rows: Array | None
    """Where each session opens in the log, unless the sessions are the user's own."""
    groups: dict[tuple[str, str], Array]
    support_2f: Array


def run_study(
    basis: Basis,
    views: pl.DataFrame,
    simulators: Mapping[str, Simulator],
    config: StudyConfig,
    seed: int,
    feeds: pl.DataFrame | None = None,
    custom: dict[str, CustomPolicy] | None = None,
    mapper: Mapper = map,
    progress: Progress = no_progress,
    facts: LogFacts | None = None,
) -> Study:
    """`views` is the log that `basis` was fitted to. Simulators named llm... play a sample, and never via `mapper`."""
    if not simulators:
        raise InputError("The run has no simulator: train one first.")
    horizon, tables = horizon_of(basis, config), [] if feeds is None else [validated(feeds)]
    if custom:
        if taken := [name for name in custom if tables and name in tables[0]["policy"]]:
            raise InputError(f"{taken[0]!r} is both a function and a policy in the feeds: rename one.")
        tables += apply_custom(custom, export_feeds(basis, views, config, seed))
    rows: Array | None
    if tables:
        own = read_feeds(basis, views, pl.concat(tables), config, seed)
        slate, rows, notes = own.slate, own.rows, own.notes
    else:
        rows, notes = sample_rows(views, config.sessions, seed), []
        slate = held_out(views, rows, horizon, seed)
    baseline = config.baseline
    if rows is None and baseline == "logged" and baseline not in slate.given:
        baseline = next(iter(slate.given))
        notes.append(FIRST_IS_BASELINE)
    if config.group and count_users(slate.person[in_group(basis.profiles, config.group)[slate.user]]) < MIN_USERS:
        raise InputError(f"Fewer than {MIN_USERS} of the study's users are in the group: widen the group.")

    sampled_feed = facts is not None and facts.sampled_feed
    reasons, everything = obstacles(basis, sampled_feed), not config.policies and not tables
    names = [*slate.given, *(KINDS if everything else config.policies)]
    sweeps = config.sweep or [kind for kind in DEFAULT_SWEEP if everything and kind not in reasons]
    design = plan(config, baseline, names, sweeps, slate.given, reasons)
    brief = plan(config, baseline, PAPER_POLICIES if everything else names, (), slate.given, reasons)
    logged = basis.logged(views)
    groups = breakdown(Log(views, basis.profiles, facts or LogFacts(rows_read=len(views))), config)
    setting = _Setting(basis, views, logged, config, seed, slate, rows, groups, _support(logged, seed))

    results, agreed = {}, []
    fast = next((own for name, own in simulators.items() if not name.startswith("llm")), None)
    for k, name in enumerate(sorted(simulators, key=lambda name: name.startswith("llm"))):

        def share(done: int, total: int, k: int = k) -> None:
            progress(100 * k + 100 * done // total, 100 * len(simulators))

        slow = name.startswith("llm")
        own_design = brief if slow else design
        trial, whole = _prepare(setting, simulators[name], own_design, slow)
        sums = trial.run(whole, map if slow else mapper, share)
        found = conclude(own_design, trial, whole, sums)
        results[name] = found.model_copy(update={"checks": _check(setting, own_design, trial, whole, sums, slow)})
        if slow and fast:
            agreed += agreement(name, own_design, trial, whole, sums, fast)
    study = Study(
        config=config,
        seed=seed,
        baseline=baseline,
        horizon=None if rows is None else horizon,
        truncated=rows is not None and horizon is None,
        sampled_feed=sampled_feed,
        simulators=results,
        untestable=design.untestable,
        agreement=agreed,
        notes=notes,
    )
    ids = pl.concat([basis.catalog.users["user_id"], *(table["user_id"] for table in tables)])
    return study.checked(lambda texts: ids.filter(ids.is_in(texts)))


def compare_sessions(
    basis: Basis,
    simulator: Simulator,
    users: Array,
    videos: Sequence[Array],
    config: StudyConfig,
    seed: int,
    progress: Progress = no_progress,
    sampled_feed: bool = False,
) -> Comparison:
    """Compare policies on the given videos of the given users, as codes. The given order is the logged one.

    Feeds are not extended. With no log at hand there are no checks, and `outside_training_share` is null.
    """
    lengths = np.array([len(feed) for feed in videos], np.int64)
    if not len(lengths) or len(lengths) != len(users) or not 1 <= lengths.min() <= lengths.max() <= MAX_FEED_VIEWS:
        raise InputError(f"Give at least one session, each with a user and 1 to {MAX_FEED_VIEWS:,} videos.")
    user, number = np.asarray(users, np.int32), np.arange(len(lengths))
    person = persons(basis, user, number)
    slate, cluster = deal(Slate(user, person, number, Lists(np.concatenate(videos).astype(np.int32), lengths)), seed)
    reasons = obstacles(basis, sampled_feed)
    design = plan(config, config.baseline, config.policies or PAPER_POLICIES, config.sweep, (), reasons)
    whole = Chunk(slate, cluster, in_group(basis.profiles, config.group)[slate.user], np.ones((1, len(slate)), bool))
    anything = np.tile([[-np.inf], [np.inf]], len(tally.KEPT_COLUMNS))
    samples = config.samples or (REQUEST_SAMPLES if simulator.members > 1 else 1)
    trial = Trial(basis, simulator, design.arms, config, samples, anything, seed)
    found = conclude(design, trial, whole, trial.run(whole, map, progress))
    policies = {name: own.model_copy(update={"outside_training_share": None}) for name, own in found.policies.items()}
    return found.model_copy(update={"policies": policies})


def _prepare(setting: _Setting, simulator: Simulator, design: Design, slow: bool) -> tuple[Trial, Chunk]:
    """Decide how many sessions to play, and how often."""
    basis, config, seed, slate = setting.basis, setting.config, setting.seed, setting.slate
    feed_views = np.max([lists.lengths for lists in (slate.candidates, *slate.given.values())], axis=0).mean()
    watched = np.minimum(basis.habits.session_lengths, feed_views).mean() if config.leaving else feed_views
    per_session = simulator.members * watched
    samples = config.samples or min(math.ceil(VIEWS_PER_ARM / (len(slate) * per_session)), MAX_SAMPLES)
    if slow:
        per_session *= sum(arm.role != "stop" for arm in design.arms)
        count = max(int((1 - 2 * _CHECKED_SHARE) * config.llm_views / per_session), 2)
        slate, samples = slate[_sample(slate, count, seed)], 1
    slate, cluster = deal(slate, seed)
    groups = {} if slow else large_enough(setting.groups, slate.user)
    groups_gn = np.stack([np.ones(len(slate), bool), *(members[slate.user] for members in groups.values())])
    whole = Chunk(slate, cluster, in_group(basis.profiles, config.group)[slate.user], groups_gn, tuple(groups))
    return Trial(basis, simulator, design.arms, config, samples, setting.support_2f, seed), whole


def _check(
    setting: _Setting, design: Design, trial: Trial, whole: Chunk, sums_cagms: Array, slow: bool
) -> Checks | None:
    views, config, slate = setting.views, setting.config, whole.slate
    starts = np.flatnonzero((setting.logged.context.position == 0) & (setting.logged.split == Split.TEST))
    if not len(starts):
        return None
    limit = int(_CHECKED_SHARE * config.llm_views) if slow else checks.MAX_VIEWS
    checked = checks.check_views(setting.basis, trial.simulator, setting.logged, limit, setting.seed)
    # Totals can be compared only where the simulator decides, as the real users did, when to leave the logged feed.
    logged_order = Arm(Policy.parse("logged"))
    comparable = setting.rows is not None and config.candidates == "pool" and config.leaving
    if checked is None or not comparable or logged_order not in (trial.arms[:1] if config.group else trial.arms):
        return checked
    user, session = (views[name].to_numpy()[starts].astype(np.int64) for name in ("user", "session"))
    rows = starts[np.searchsorted(user << 32 | session, slate.user.astype(np.int64) << 32 | slate.session)]
    lengths = views["session_length"].to_numpy()[rows]
    minutes = (
        np.add.reduceat(views["watch_seconds"].to_numpy()[spans(rows, lengths)], np.cumsum(lengths) - lengths) / 60
    )
    simulated_cms = sums_cagms[:, trial.arms.index(logged_order), 0]
    totals = checks.check_totals(simulated_cms, whole.cluster, minutes, lengths, config.long_minutes, design.withheld)
    return checked.model_copy(update={"totals": totals})


def _sample(slate: Slate, count: int, seed: int) -> Array:
    """About `count` sessions at random, and at least one of each of the user's own policies."""
    order = np.argsort(replace(slate, session=slate.session + 2**30).stream(seed))
    needed = [order[(lists.lengths[order] > 0).argmax()] for lists in slate.given.values()]
    return np.union1d(order[:count], np.array(needed, np.int64))


def _support(logged: Logged, seed: int) -> Array:
    train = logged.sample(Split.TRAIN, checks.MAX_VIEWS, np.random.default_rng([seed, 6]))
    support_2f = np.quantile(train.context.features[:, tally.KEPT_COLUMNS], [0.005, 0.995], axis=0)
    support_2f += [[-1e-4], [1e-4]]
    return support_2f
