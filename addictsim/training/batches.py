"""What each step learns from: logged views that the seed draws, and sessions played on the policy's own answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, count, islice

import numpy as np

from addictsim.addiction import Showing
from addictsim.addiction.utility import stock, utility
from addictsim.basics import Array, Rows
from addictsim.logs.sessions import Split, positions, session_index
from addictsim.simulators.fast import FastSimulator
from addictsim.simulators.features import Features
from addictsim.simulators.features.habits import HABIT_NAMES
from addictsim.simulators.features.memory import recall
from addictsim.simulators.interface import Context, Forecast, Logged
from addictsim.simulators.llm.network import TokenSequence
from addictsim.simulators.llm.prompts import WINDOW_VIEWS, Prompter, Prompts
from addictsim.simulators.llm.readout import RESPONDS_TO, Given
from addictsim.simulators.llm.simulator import LlmSimulator
from addictsim.simulators.rollout import Feeds, Sessions, in_session_order, steps, streams
from addictsim.training.config import Phase, TrainConfig
from addictsim.training.residuals import Residuals, fit_responses, fit_steer
from addictsim.training.start import Evidence

MAX_POOL_VIEWS = 2_000_000
MAX_SESSION_VIEWS = 1024
SUPERVISED_VIEWS = 32
"""The size of a supervised step where the settings ask for rollouts only."""


@dataclass(frozen=True)
class Targets(Rows):
    """For each logged view, what its rewards and losses need."""

    id: Array
    user: Array
    given: Given
    bin: Array
    left: Array
    stock: Array


@dataclass(frozen=True)
class LabelledPrompts(Rows):
    """Prompts, with what really followed each."""

    targets: Targets
    prompts: Prompts


@dataclass(frozen=True)
class Batch:
    """What one optimiser step learns from."""

    step: int
    phase: Phase
    examples: LabelledPrompts
    sessions: list[Logged]
    """The openings of sessions, to be played on the policy's own answers."""
    response_sr: Array
    """In stage 2, what each of those users' earlier sessions say of their own response. Otherwise 0."""

    @property
    def views(self) -> int:
        """The logged views that it covers."""
        return len(self.examples) + sum(len(session) for session in self.sessions)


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
    steer: Array
    response_ur: Array
    """From all of each user's sessions before the test. Empty without stage 2."""
    texts: list[TokenSequence]
    """With words, every distinct prompt that training reads."""
    evidence: list[Evidence]
    """On those, for each text."""

    def coefficients(self, user: Array, phase: Phase) -> Array:
        """The a, b and w in these users' rewards: their own in stage 2, and otherwise the pooled ones."""
        return self.basis.coefficients[user if phase == "personal" else np.full_like(user, -1)]


def plan_training(
    config: TrainConfig, basis: Features, fast: FastSimulator, prompter: Prompter, logged: Logged, seed: int
) -> tuple[TrainingSetup, Iterator[Batch]]:
    """The setup, and a batch for each step."""
    rng, logged = np.random.default_rng([seed, 1]), logged[logged.split != Split.TEST]
    in_words, adapts = config.prompt == "words", config.prior and "personal" in config.phases
    steer, response_ur = np.zeros(2), np.zeros((0, len(RESPONDS_TO)))
    response_nr, texts, evidence = np.zeros((len(logged), len(RESPONDS_TO))), [], []
    views_per_step = config.views_per_step or SUPERVISED_VIEWS
    wanted_views = 2 * config.steps * (views_per_step + config.rollouts_per_step * config.rollout_views)
    pool_rows = _shuffled_sessions(logged, Split.TRAIN, MAX_POOL_VIEWS, rng)
    if in_words or adapts:
        steer = fit_steer(basis, fast, logged[pool_rows])
        residuals = Residuals.of(basis, fast, logged, steer)
    if adapts:
        response_nr, response_ur = fit_responses(logged, residuals)
    if in_words:
        train = logged[pool_rows]
        read = prompter.prompts(train.context, config.read_tokens)
        texts, evidence = read.sequences, Evidence.of_each_text(basis, train, read, residuals[pool_rows])
        wanted_views = min(wanted_views, len(train) if read.first_unread is None else read.first_unread)
    if wanted_views < len(pool_rows):
        session = session_index(logged.context.position[pool_rows])
        pool_rows = pool_rows[session < max(session[wanted_views], 1)]
    pool = logged[pool_rows]

    def examples_of(rows: Array, max_tokens: float) -> LabelledPrompts:
        views = logged[rows]
        context = views.context
        given = Given.of(basis, fast, context, config, steer, response_nr[rows])
        stocks = stock(views.consumption, context.position, basis.utility)
        targets = Targets(np.arange(len(views)), context.showing.user, given, views.bin, views.left, stocks)
        return LabelledPrompts(targets, prompter.prompts(context, max_tokens))

    examples = examples_of(pool_rows, np.inf)
    held_out = _shuffled_sessions(logged, Split.VALIDATION, config.validation_views, rng)
    validation = examples_of(held_out, config.read_tokens / 2) if len(held_out) else None
    utilities = utility(basis.coefficients[-1], pool.consumption, examples.targets.stock)
    spread = np.array([pool.consumption.std(), utilities.std()]).clip(1e-3)
    setup = TrainingSetup(config, basis, fast, spread, validation, seed, steer, response_ur, texts, evidence)

    def batches() -> Iterator[Batch]:
        position = pool.context.position
        cuts = np.flatnonzero(position % (1 if config.prompt == "per-view" else WINDOW_VIEWS) == 0)
        windows, order = np.split(np.arange(len(pool)), cuts[1:]), _epochs(len(cuts), [seed, 2])
        starts = np.flatnonzero(position == 0)
        lengths = np.diff(starts, append=len(pool)).clip(max=config.rollout_views)
        # A session of one view has no own answers to run on, so the longer ones go first where there are any.
        usable = np.flatnonzero(lengths >= min(2, lengths.max()))
        sessions = (usable[index] for index in _epochs(len(usable), [seed, 3]))
        for step, phase in enumerate(config.phases):
            rows: list[int] = []
            while len(rows) < (views_per_step if phase == "sft" else config.views_per_step):
                rows += windows[next(order)].tolist()
            chosen = examples[np.array(rows, int)]
            if phase != "personal":
                chosen = replace(chosen, targets=replace(chosen.targets, given=chosen.targets.given.pooled()))
            played = list(islice(sessions, 0 if phase == "sft" else config.rollouts_per_step))
            openings = [pool[starts[index] + positions(lengths[[index]])] for index in played]
            yield Batch(step, phase, chosen, openings, response_nr[pool_rows[starts[played]]] * (phase == "personal"))

    return setup, batches()


def _shuffled_sessions(logged: Logged, split: Split, views: int, rng: np.random.Generator) -> Array:
    """The rows of random sessions in a random order, so that the first of them are a random sample too."""
    rows = logged.session_rows(split, views, rng, MAX_SESSION_VIEWS)
    session = session_index(logged.context.position[rows])
    return rows[np.argsort(rng.permutation(len(rows))[session], kind="stable")]


def _epochs(size: int, seed: list[int]) -> Iterator[int]:
    return chain.from_iterable(np.random.default_rng([*seed, epoch]).permutation(size) for epoch in count())


@dataclass(frozen=True)
class Group:
    """G rollouts of one logged session. Flat arrays run through one rollout after another."""

    logged: Logged
    prompts: Prompts
    given: Given
    bin: Array
    log_p: Array
    """Of each answer, by the model that gave it."""
    consumption_gj: Array


type Pending = Callable[[], list[Group]]
"""Waits for rollouts that were asked for earlier."""


class _Replays(Sessions):
    """Training sessions, with what was known before each. The final habits would give their watch times away."""

    def __init__(
        self, simulator: LlmSimulator, stream: Array, logged: Context, feeds: Feeds, response_sr: Array
    ) -> None:
        member = np.zeros(len(stream), int)
        super().__init__(simulator.prompter.basis, simulator, stream, member)
        self._follower = simulator.follow(member, response_sr)
        self._habits, self._starts = logged.features[:, : len(HABIT_NAMES)], feeds.starts

    def preview(self, rows: Array, showing: Showing) -> Context:
        position = self._position[rows]
        features = self._basis.features(showing, self._habits[self._starts[rows] + position], position)
        recall(self._state, rows, showing.category, features, self._basis.memory_rules)
        return Context(showing, features, position, self._bin[rows])


def roll_out(simulator: LlmSimulator, setup: TrainingSetup, batch: Batch, own: list[int]) -> list[Group]:
    """Play the sessions of a batch with these indices, each on its logged videos and to its logged length."""
    if not own:
        return []
    size, sessions = setup.config.group_size, [batch.sessions[index] for index in own]
    lengths, logged = np.array([len(session) for session in sessions]), Logged.join(sessions).context
    feeds = Feeds(logged.showing, np.repeat(np.cumsum(lengths) - lengths, size), np.repeat(lengths, size))
    stream = streams(setup.seed, batch.step, np.repeat(own, size), np.tile(np.arange(size), len(own)), 1)
    if setup.config.prompt == "words":
        simulator.read(logged.showing)  # in one pass, not one for each position
    response_sr = batch.response_sr[own].repeat(size, axis=0)
    played = in_session_order(steps(_Replays(simulator, stream, logged, feeds, response_sr), feeds, leaving=False))
    assert isinstance(played.forecast, Forecast)
    log_p = np.log(played.forecast.watch_nk[np.arange(len(played)), played.bin].clip(1e-30))
    prompts, given = (
        simulator.prompter.prompts(played.context),
        simulator.given(played.context, response_sr[played.rows]),
    )
    return [
        Group(
            session,
            prompts[rows],
            given[rows],
            played.bin[rows],
            log_p[rows],
            played.consumption[rows].reshape(size, -1),
        )
        for session, rows in zip(
            sessions, np.split(np.arange(len(played)), size * np.cumsum(lengths)[:-1]), strict=True
        )
    ]
