"""What each step learns from: logged views that the seed draws, and sessions played on the policy's own answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, count, islice

import numpy as np

from addictsim.addiction.utility import stock, utility
from addictsim.basics import Array, Rows
from addictsim.logs.sessions import Split, positions
from addictsim.simulators.fast import FastSimulator
from addictsim.simulators.features import Features
from addictsim.simulators.interface import Forecast, Logged
from addictsim.simulators.llm.network import TokenSequence, answer_rows
from addictsim.simulators.llm.simulator import LlmSimulator, Prompter, prior_logits
from addictsim.simulators.rollout import Feeds, Sessions, in_session_order, steps, streams
from addictsim.training.config import Phase, TrainConfig

MAX_POOL_VIEWS = 2_000_000
MAX_SESSION_VIEWS = 1024
SUPERVISED_VIEWS = 32
"""The size of a supervised step where the settings ask for rollouts only."""


@dataclass(frozen=True)
class Targets(Rows):
    """For each logged view, what its rewards and losses need."""

    id: Array
    user: Array
    prior_n2k: Array
    centres_nk: Array
    bin: Array
    left: Array
    stock: Array


@dataclass(frozen=True)
class LabelledPrompts:
    """Prompts, with what really followed each."""

    sequences: list[TokenSequence]
    targets: Targets
    """One row for each end of each sequence."""


@dataclass(frozen=True)
class Batch:
    """What one optimiser step learns from."""

    step: int
    phase: Phase
    examples: LabelledPrompts
    sessions: list[Logged]
    """The openings of sessions, to be played on the policy's own answers."""

    @property
    def views(self) -> int:
        """The logged views that it covers."""
        return len(self.examples.targets) + sum(len(session) for session in self.sessions)


@dataclass(frozen=True)
class TrainingSetup:
    """All that a trainer needs, apart from its batches."""

    config: TrainConfig
    basis: Features
    fast: FastSimulator
    spread: Array
    """The standard deviations of C and U in the training views."""
    validation: LabelledPrompts | None
    seed: int

    def coefficients(self, user: Array, phase: Phase) -> Array:
        """The a, b and w in these users' rewards: their own in stage 2, and otherwise the pooled ones."""
        return self.basis.coefficients[user if phase == "personal" else np.full_like(user, -1)]


def plan_training(
    config: TrainConfig, basis: Features, fast: FastSimulator, prompter: Prompter, logged: Logged, seed: int
) -> tuple[TrainingSetup, Iterator[Batch]]:
    """The setup, and a batch for each step."""
    rng = np.random.default_rng([seed, 1])

    def examples_of(views: Logged) -> LabelledPrompts:
        context = views.context
        prior, centres = prior_logits(fast, context, config), basis.bins.centres(context.showing.duration_seconds)
        stocks = stock(views.consumption, context.position, basis.utility)
        targets = Targets(np.arange(len(views)), context.showing.user, prior, centres, views.bin, views.left, stocks)
        return LabelledPrompts(prompter.sequences(context), targets)

    views_per_step = config.views_per_step or SUPERVISED_VIEWS
    pool_views = min(2 * config.steps * views_per_step, MAX_POOL_VIEWS)
    pool = logged[logged.session_rows(Split.TRAIN, pool_views, rng, MAX_SESSION_VIEWS)]
    held_out = logged[logged.session_rows(Split.VALIDATION, config.validation_views, rng, MAX_SESSION_VIEWS)]
    examples = examples_of(pool)
    utilities = utility(basis.coefficients[-1], pool.consumption, examples.targets.stock)
    spread = np.array([pool.consumption.std(), utilities.std()]).clip(1e-3)
    setup = TrainingSetup(config, basis, fast, spread, examples_of(held_out) if len(held_out) else None, seed)

    def batches() -> Iterator[Batch]:
        rows, sequences = answer_rows(examples.sequences), _epochs(len(examples.sequences), [seed, 2])
        starts = np.flatnonzero(pool.context.position == 0)
        lengths = np.diff(starts, append=len(pool)).clip(max=config.rollout_views)
        # A session of one view has no own answers to run on, so the longer ones go first where there are any.
        usable = np.flatnonzero(lengths >= min(2, lengths.max()))
        sessions = (usable[index] for index in _epochs(len(usable), [seed, 3]))
        for step, phase in enumerate(config.phases):
            chosen, wanted = [], views_per_step if phase == "sft" else config.views_per_step
            while wanted > 0:
                chosen.append(next(sequences))
                wanted -= len(rows[chosen[-1]])
            targets = examples.targets[[row for index in chosen for row in rows[index]]]
            played = islice(sessions, 0 if phase == "sft" else config.rollouts_per_step)
            openings = [pool[starts[index] + positions(lengths[[index]])] for index in played]
            yield Batch(
                step, phase, LabelledPrompts([examples.sequences[index] for index in chosen], targets), openings
            )

    return setup, batches()


def _epochs(size: int, seed: list[int]) -> Iterator[int]:
    return chain.from_iterable(np.random.default_rng([*seed, epoch]).permutation(size) for epoch in count())


@dataclass(frozen=True)
class Group:
    """G rollouts of one logged session. Flat arrays run through one rollout after another."""

    logged: Logged
    sequences: list[TokenSequence]
    prior_n2k: Array
    bin: Array
    log_p: Array
    """Of each answer, by the model that gave it."""
    consumption_gj: Array


type Pending = Callable[[], list[Group]]
"""Waits for rollouts that were asked for earlier."""


def roll_out(simulator: LlmSimulator, setup: TrainingSetup, batch: Batch, own: list[int]) -> list[Group]:
    """Play the sessions of a batch with these indices, each on its logged videos and to its logged length."""
    if not own:
        return []
    size, sessions = setup.config.group_size, [batch.sessions[index] for index in own]
    lengths = np.array([len(session) for session in sessions])
    showing = Logged.join(sessions).context.showing
    feeds = Feeds(showing, np.repeat(np.cumsum(lengths) - lengths, size), np.repeat(lengths, size))
    stream = streams(setup.seed, batch.step, np.repeat(own, size), np.tile(np.arange(size), len(own)), 1)
    playing = Sessions(setup.basis, simulator, stream, np.zeros(len(stream), int))
    played = in_session_order(steps(playing, feeds, leaving=False))
    groups = []
    for index, session in enumerate(sessions):
        views = played[played.rows // size == index]
        assert isinstance(views.forecast, Forecast)
        log_p = np.log(views.forecast.watch_nk[np.arange(len(views)), views.bin].clip(1e-30))
        prior, sequences = (
            prior_logits(setup.fast, views.context, setup.config),
            simulator.prompter.sequences(views.context),
        )
        groups.append(Group(session, sequences, prior, views.bin, log_p, views.consumption.reshape(size, -1)))
    return groups
