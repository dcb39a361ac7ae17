"""What each step learns from, drawn from the training sessions by the seed alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count, islice

import numpy as np

from addictsim.addiction.utility import stock, utility
from addictsim.basics import Array, Rows
from addictsim.logs.sessions import Split, positions
from addictsim.simulators.basis import Basis
from addictsim.simulators.fast import FastSimulator
from addictsim.simulators.interface import Logged
from addictsim.simulators.llm.network import Passage, answer_rows
from addictsim.simulators.llm.prompts import Prompter
from addictsim.simulators.llm.simulator import prior_logits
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
class Examples:
    passages: list[Passage]
    targets: Targets
    """One row for each end of each passage."""


@dataclass(frozen=True)
class Lesson:
    step: int
    phase: Phase
    examples: Examples
    sessions: list[Logged]
    """The openings of sessions, to be played on the policy's own answers."""

    @property
    def views(self) -> int:
        return len(self.examples.targets) + sum(len(session) for session in self.sessions)


@dataclass(frozen=True)
class Course:
    """All that a trainer needs, apart from its lessons."""

    config: TrainConfig
    basis: Basis
    fast: FastSimulator
    spread: Array
    """The standard deviations of C and U in the training views."""
    validation: Examples | None
    seed: int

    def coefficients(self, user: Array, phase: Phase) -> Array:
        return self.basis.coefficients[user if phase == "personal" else np.full_like(user, -1)]


def plan(
    config: TrainConfig, basis: Basis, fast: FastSimulator, prompter: Prompter, logged: Logged, seed: int
) -> tuple[Course, Iterator[Lesson]]:
    rng = np.random.default_rng([seed, 1])

    def examples_of(views: Logged) -> Examples:
        context = views.context
        prior, centres = prior_logits(fast, context, config), basis.bins.centres(context.showing.duration_seconds)
        stocks = stock(views.consumption, context.position, basis.utility)
        targets = Targets(np.arange(len(views)), context.showing.user, prior, centres, views.bin, views.left, stocks)
        return Examples(prompter.passages(context), targets)

    views_per_step = config.views_per_step or SUPERVISED_VIEWS
    pool_views = min(2 * config.steps * views_per_step, MAX_POOL_VIEWS)
    pool = logged[logged.session_rows(Split.TRAIN, pool_views, rng, MAX_SESSION_VIEWS)]
    held_out = logged[logged.session_rows(Split.VALIDATION, config.validation_views, rng, MAX_SESSION_VIEWS)]
    examples = examples_of(pool)
    utilities = utility(basis.coefficients[-1], pool.consumption, examples.targets.stock)
    spread = np.array([pool.consumption.std(), utilities.std()]).clip(1e-3)
    course = Course(config, basis, fast, spread, examples_of(held_out) if len(held_out) else None, seed)

    def lessons() -> Iterator[Lesson]:
        rows, passages = answer_rows(examples.passages), _epochs(len(examples.passages), [seed, 2])
        starts = np.flatnonzero(pool.context.position == 0)
        lengths = np.diff(starts, append=len(pool)).clip(max=config.rollout_views)
        # A session of one view has no own answers to run on, so the longer ones go first where there are any.
        usable = np.flatnonzero(lengths >= min(2, lengths.max()))
        sessions = (usable[index] for index in _epochs(len(usable), [seed, 3]))
        for step, phase in enumerate(config.phases):
            chosen, wanted = [], views_per_step if phase == "sft" else config.views_per_step
            while wanted > 0:
                chosen.append(next(passages))
                wanted -= len(rows[chosen[-1]])
            targets = examples.targets[[row for index in chosen for row in rows[index]]]
            played = islice(sessions, 0 if phase == "sft" else config.rollouts_per_step)
            openings = [pool[starts[index] + positions(lengths[[index]])] for index in played]
            yield Lesson(step, phase, Examples([examples.passages[index] for index in chosen], targets), openings)

    return course, lessons()


def _epochs(size: int, seed: list[int]) -> Iterator[int]:
    return chain.from_iterable(np.random.default_rng([*seed, epoch]).permutation(size) for epoch in count())
