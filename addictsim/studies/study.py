"""Run a what-if study: choose the sessions, check each simulator against the log, and compare the policies."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from addictsim.addiction.utility import to_seconds
from addictsim.basics import Array, InputError, Mapper, Progress, no_progress
from addictsim.logs import Log, LogFacts
from addictsim.logs.sessions import Split
from addictsim.simulators.features import Features
from addictsim.simulators.interface import Logged, Simulator
from addictsim.simulators.own import OwnSimulator
from addictsim.simulators.rollout import Feeds, play, streams
from addictsim.stats.intervals import ClusteredEstimate, Interval
from addictsim.stats.small_groups import MIN_USERS, SmallGroup
from addictsim.studies import StudyConfig
from addictsim.studies import feeds as sources
from addictsim.studies.design import Design, agreement, breakdown, compare_policies, in_group, plan, untestable_reasons
from addictsim.studies.feeds import CustomPolicy, StudySessions, VideoLists, count_users, first_rows, persons, spans
from addictsim.studies.live import Live, LivePolicy
from addictsim.studies.outcomes import OUTCOMES, WIDTH, OutcomeValues, Views, session_sums
from addictsim.studies.policies import DEFAULT_SWEEP, MAX_FEED_VIEWS, PAPER_POLICIES, SESSION_POLICIES, Policy
from addictsim.studies.providers import Creators
from addictsim.studies.results import FIRST_IS_BASELINE, Check, Checks, Comparison, Study
from addictsim.studies.simulate import KEPT_COLUMNS, Arm, Chunk, Simulation

VIEWS_PER_ARM, MAX_SAMPLES = 300_000, 64
REQUEST_SAMPLES = 8
MAX_VIEWS = 200_000
_MIN_BAND_VIEWS = 200
_POSITIONS = {"1": 0, "2": 1, "3 to 5": 2, "6 to 10": 5, "11 to 20": 10, "21 to 50": 20, "over 50": 50}
_SHORT_SECONDS, _LONG_SECONDS = 3, (30, 60, 180)
_CHECKED_SHARE = 0.1
"""Of an LLM's views, this share replays logged history, and as much again runs free over the same videos."""


def run_study(
    basis: Features,
    views: pl.DataFrame,
    simulators: Mapping[str, Simulator],
    config: StudyConfig,
    seed: int,
    feeds: pl.DataFrame | None = None,
    custom: Mapping[str, CustomPolicy | Live] | None = None,
    mapper: Mapper = map,
    progress: Progress = no_progress,
    facts: LogFacts | None = None,
) -> Study:
    """`views` is the log that `basis` was fitted to. Simulators named llm... play a sample.

    Those, the user's own simulators and live policies never go via `mapper`: they may be neither picklable nor
    thread-safe.
    """
    if not simulators:
        raise InputError("The run has no simulator: train one first.")
    live = {name: LivePolicy(name, own) for name, own in (custom or {}).items() if isinstance(own, Live)}
    table = sources.own_feeds(feeds, custom or {}, lambda: sources.export_feeds(basis, views, config, seed))
    (sessions, notes), baseline = sources.choose_sessions(basis, views, table, config, seed), config.baseline
    if not sessions.is_held_out and baseline == "logged" and baseline not in sessions.given:
        baseline = next(iter(sessions.given))
        notes.append(FIRST_IS_BASELINE)
    treated = in_group(basis.profiles, config.group)
    if config.group and count_users(sessions.person[treated[sessions.user]]) < MIN_USERS:
        raise SmallGroup(f"Fewer than {MIN_USERS} of the study's users are in the group: widen the group.")

    facts, everything = facts or LogFacts(rows_read=len(views)), not (config.policies or live) and table is None
    creators, scores = Creators.of(basis, views) if config.providers == "creator" else None, sources.score_column(views)
    reasons = untestable_reasons(basis, facts.sampled_feed, bool(scores), bool(creators))
    usual = [name for name in SESSION_POLICIES if name != "score" or scores]
    own: dict[str, LivePolicy | str] = {name: name for name in sessions.given} | live
    names = [*own, *(usual if everything else config.policies)]
    sweeps = config.sweep or [kind for kind in DEFAULT_SWEEP if everything and kind not in reasons]
    full = plan(config, baseline, names, sweeps, own, reasons)
    brief = plan(config, baseline, PAPER_POLICIES if everything else names, (), own, reasons)
    if scores and Arm(Policy.parse("score")) in full.arms:
        sessions = sources.with_platform_scores(sessions, views, scores)
    logged, groups = basis.logged(views), breakdown(Log(views, basis.profiles, facts), config)
    support_2f = _support(logged, seed)

    results, agreed = {}, []
    fast = simulators.get("fast")
    for k, name in enumerate(sorted(simulators, key=lambda name: name.startswith("llm"))):

        def share(done: int, total: int, k: int = k) -> None:
            progress(100 * k + 100 * done // total, 100 * len(simulators))

        simulator, is_llm = simulators[name], name.startswith("llm")
        design = brief if is_llm else full
        simulation = Simulation(
            basis, simulator, design.arms, config, 1, support_2f, seed, start=design.start, creators=creators
        )
        if is_llm:
            whole = Chunk.of(_llm_sample(simulation, sessions), treated, {}, seed)
        else:
            enough = math.ceil(VIEWS_PER_ARM / (len(sessions) * _views_per_session(simulation, sessions)))
            simulation = replace(simulation, samples=config.samples or min(enough, MAX_SAMPLES))
            whole = Chunk.of(sessions, treated, groups, seed)
        sums = simulation.run(whole, map if is_llm or live or isinstance(simulator, OwnSimulator) else mapper, share)
        limit = int(_CHECKED_SHARE * config.llm_views) if is_llm else MAX_VIEWS
        if checks := check_views(basis, simulator, logged, limit, seed):
            checks = checks.model_copy(update={"totals": _check_totals(views, design, simulation, whole, sums)})
        results[name] = compare_policies(design, simulation, whole, sums).model_copy(update={"checks": checks})
        if is_llm and fast:
            agreed += agreement(name, design, simulation, whole, sums, fast)
    study = Study(
        config=config,
        seed=seed,
        baseline=baseline,
        horizon=sources.horizon_of(basis, config) if sessions.is_held_out else None,
        truncated=sessions.is_held_out and config.candidates == "own",
        sampled_feed=facts.sampled_feed,
        simulators=results,
        untestable=full.untestable,
        agreement=agreed,
        notes=notes,
        own_users={name: count_users(sessions.person[lists.lengths > 0]) for name, lists in sessions.given.items()}
        | dict.fromkeys(live, count_users(sessions.person)),
    )
    ids = pl.concat([basis.catalog.users["user_id"], *([] if table is None else [table["user_id"]])])
    return study.checked(lambda texts: ids.filter(ids.is_in(texts)))


def compare_sessions(
    basis: Features,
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
    lists = VideoLists(np.concatenate(videos).astype(np.int32), lengths)
    sessions = StudySessions(user, persons(basis, user, number), number, lists)
    reasons = untestable_reasons(basis, sampled_feed)
    design = plan(config, config.baseline, config.policies or PAPER_POLICIES, config.sweep, {}, reasons)
    whole = Chunk.of(sessions, in_group(basis.profiles, config.group), {}, seed)
    anything = np.tile([[-np.inf], [np.inf]], len(KEPT_COLUMNS))
    samples = config.samples or (REQUEST_SAMPLES if simulator.members > 1 else 1)
    simulation = Simulation(basis, simulator, design.arms, config, samples, anything, seed, start=design.start)
    found = compare_policies(design, simulation, whole, simulation.run(whole, map, progress))
    policies = {name: own.model_copy(update={"outside_training_share": None}) for name, own in found.policies.items()}
    return found.model_copy(update={"policies": policies})


def _views_per_session(simulation: Simulation, sessions: StudySessions) -> float:
    """About how many views it takes for every member to play one session once under one policy."""
    feed_views = np.max([lists.lengths for lists in (sessions.candidates, *sessions.given.values())], axis=0).mean()
    watched = np.minimum(simulation.basis.habits.session_lengths, feed_views).mean()
    return simulation.simulator.members * (watched if simulation.config.leaving else feed_views)


def _llm_sample(simulation: Simulation, sessions: StudySessions) -> StudySessions:
    """As many random sessions as an LLM's budget allows, and at least one of each of the user's own policies."""
    views = _views_per_session(simulation, sessions) * sum(arm.role != "stop" for arm in simulation.arms)
    count = max(int((1 - 2 * _CHECKED_SHARE) * simulation.config.llm_views / views), 2)
    order = np.argsort(replace(sessions, session=sessions.session + 2**30).stream(simulation.seed))
    needed = [order[(lists.lengths[order] > 0).argmax()] for lists in sessions.given.values()]
    return sessions[np.union1d(order[:count], np.array(needed, np.int64))]


def _support(logged: Logged, seed: int) -> Array:
    train = logged.sample(Split.TRAIN, MAX_VIEWS, np.random.default_rng([seed, 6]))
    support_2f = np.quantile(train.context.features[:, KEPT_COLUMNS], [0.005, 0.995], axis=0)
    support_2f += [[-1e-4], [1e-4]]
    return support_2f


def check_views(basis: Features, simulator: Simulator, logged: Logged, max_views: int, seed: int) -> Checks | None:
    """On random held-out sessions with about `max_views` views in all. None where they are of too few users."""
    if not (logged.split == Split.TEST).any():
        return None
    longest = min(max(max_views // MIN_USERS, 1), MAX_FEED_VIEWS)
    real = logged[logged.session_rows(Split.TEST, max_views, np.random.default_rng([seed, 5]), longest)]
    starts = np.flatnonzero(real.context.position == 0)
    user = np.unique(real.context.showing.user, return_inverse=True)[1]
    if count_users(user) < MIN_USERS:
        return None
    chance = simulator.replay(real.context).leaving(real.bin, real.consumption)

    def leaving(bands: dict[str, Array]) -> list[Check]:
        shown = {label: rows for label, rows in bands.items() if count_users(user[rows]) >= MIN_USERS}
        return [_compare(label, real.left[rows], chance[rows], user[rows]) for label, rows in shown.items()]

    bands = int(np.clip(real.left.sum() // 25, 1, 8))
    ranked = np.array_split(np.argsort(chance, kind="stable"), bands)
    stage = np.searchsorted(list(_POSITIONS.values()), real.context.position, "right") - 1
    stages = {label: np.flatnonzero(stage == k) for k, label in enumerate(_POSITIONS)}

    # The same videos, so that each user has as many simulated views as real ones and the two are equally noisy.
    feeds = Feeds(real.context.showing, starts, np.diff(starts, append=len(real)))
    member = np.arange(len(starts)) * simulator.members // len(starts)
    free = play(basis, simulator, feeds, streams(seed, 5, starts), member, leaving=False).consumption
    both = to_seconds(np.stack([real.consumption, free])).round(6)
    tails = {f"the share of views under {_SHORT_SECONDS} s": both < _SHORT_SECONDS}
    tails |= {f"the share of views over {seconds} s": both > seconds for seconds in _LONG_SECONDS}
    return Checks(
        views=len(real),
        leaving=_compare("the chance of leaving", real.left, chance, user),
        leaving_by_forecast=leaving({f"band {k + 1}": rows for k, rows in enumerate(ranked)}),
        leaving_by_position=leaving({label: rows for label, rows in stages.items() if len(rows) >= _MIN_BAND_VIEWS}),
        tails=[_compare(label, hits[0], hits[1], user) for label, hits in tails.items()],
        user_spread=_spread(real.consumption, free, user),
    )


def _check_totals(
    views: pl.DataFrame, design: Design, simulation: Simulation, whole: Chunk, sums: Array
) -> list[Check]:
    """The logged order's simulated sessions against what really happened in the same ones."""
    config, sessions, logged_order = simulation.config, whole.sessions, Arm(Policy.parse("logged"))
    # Totals can be compared only where the simulator decides, as the real users did, when to leave the logged feed.
    comparable = sessions.is_held_out and config.candidates == "pool" and config.leaving
    if not comparable or logged_order not in (simulation.arms[:1] if config.group else simulation.arms):
        return []
    starts = first_rows(views)
    user, session = (views[name].to_numpy()[starts].astype(np.int64) for name in ("user", "session"))
    rows = starts[np.searchsorted(user << 32 | session, sessions.user.astype(np.int64) << 32 | sessions.session)]
    lengths = views["session_length"].to_numpy()[rows].astype(np.int64)
    watched = Views(views.select("position", "watch_seconds")[spans(rows, lengths)], lengths, config.long_minutes)
    labels = {name: own.check for name, own in OUTCOMES.items() if own.check and name not in design.withheld}
    simulated_cms = sums[:, simulation.arms.index(logged_order), 0]
    real_cms = np.zeros((*simulated_cms.shape[:2], WIDTH))
    np.add.at(real_cms, whole.cluster, session_sums(watched, list(labels))[:, None])
    real, simulated = OutcomeValues.of(real_cms), OutcomeValues.of(simulated_cms)
    gaps = (simulated - real).intervals()
    return [
        Check(label=text, real=real[name], simulated=simulated[name], gap=gaps[name]) for name, text in labels.items()
    ]


def _compare(label: str, real: Array, simulated: Array, user: Array) -> Check:
    gap = ClusteredEstimate.mean(simulated.astype(float) - real, user)
    return Check(label=label, real=real.mean(), simulated=simulated.mean(), gap=gap.interval())


def _spread(real: Array, simulated: Array, user: Array) -> Check | None:
    counts = np.bincount(user)
    means_2u = np.stack([np.bincount(user, values) for values in (real, simulated)]) / counts
    spread = means_2u.std(1, keepdims=True)
    if len(counts) < 3 or not spread.all():
        return None
    influence_2u = ((means_2u - means_2u.mean(1, keepdims=True)) ** 2 - spread**2) / (2 * spread * len(counts))
    gap = Interval.clustered(spread[1, 0] - spread[0, 0], influence_2u[1] - influence_2u[0])
    return Check(label="the spread between users", real=spread[0, 0], simulated=spread[1, 0], gap=gap)
