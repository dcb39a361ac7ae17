"""The LLM behind the simulators' common interface."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from addictsim.addiction import Showing
from addictsim.basics import Array
from addictsim.simulators.fast import FastSimulator
from addictsim.simulators.features import FEATURE_NAMES, Features
from addictsim.simulators.features.memory import MEMORY_NAMES, new_state, recall, recall_logged, remember
from addictsim.simulators.interface import Context, Follower, Forecast
from addictsim.simulators.llm.backends import LlmBackend, check_backend, load_tokenizer, open_backend
from addictsim.simulators.llm.config import Backend, LlmConfig
from addictsim.simulators.llm.network import TokenSequence
from addictsim.simulators.llm.prompts import TEXTS
from addictsim.simulators.llm.prompts import Prompter as Prompter
from addictsim.simulators.llm.readout import Given, Readout, novelty
from addictsim.simulators.totals import PLAYS

MAX_REMEMBERED = 200_000
"""The answers to this many prompts are kept, which is about 200 MB."""
_EXPECTED, _LAST = map(FEATURE_NAMES.index, ("expected_consumption", "last_consumption"))
_MEMORY = [FEATURE_NAMES.index(name) for name in MEMORY_NAMES]
_OF_VIDEO = slice(0, list(TEXTS).index("profile"))


@dataclass(frozen=True)
class LlmSimulator:
    """A `Simulator` with one member, which by default corrects the fast simulator's forecast."""

    config: LlmConfig
    prompter: Prompter
    engine: LlmBackend | None
    """None where validation gave the language model no weight."""
    fast: FastSimulator
    readout: Readout
    members: int = 1
    answered: dict[tuple[int, ...], Array] = field(default_factory=dict)
    """The logits of the words that followed each prompt so far."""

    @classmethod
    def open(
        cls, config: LlmConfig, basis: Features, fast: FastSimulator, adapter: Path | None, backend: Backend
    ) -> LlmSimulator:
        """Load the model, and its adapter if it was trained."""
        check_backend(backend)
        prompter, readout = Prompter(load_tokenizer(config), basis, config), adapter and Readout.load(adapter)
        if readout and not readout.texts_p.any():
            return cls(config, prompter, None, fast, readout)
        engine = open_backend(backend, config, prompter.answers)
        if adapter:
            engine.load_adapter(adapter)
        return cls(config, prompter, engine, fast, readout or untrained_readout(config, prompter, engine))

    @property
    def plays(self) -> int:
        """How often a session is played to score its total. With letters, every play goes through the model."""
        return 2 if self.engine and self.config.prompt != "words" else PLAYS

    def with_readout(self, readout: Readout) -> LlmSimulator:
        """For use after the engine's adapter has changed, so it remembers no answer."""
        return replace(self, readout=readout.to("cpu"), answered={})

    def replay(self, context: Context) -> Forecast:
        """See `Simulator`."""
        if self.config.prompt == "words":
            said = self.read(context.showing)
        else:
            said = self._letters(len(context), lambda engine: engine.score(self.prompter.sequences(context)))
        return self._forecast(said, self.given(context, self.readout.responses(context.showing.user)))

    def follow(self, member: Array, response_sr: Array | None = None) -> Follower:
        """See `Simulator`. `response_sr` gives each session a response in place of its user's."""
        transcripts = [self.prompter.transcript() for _ in member]
        next_logits, memory = self.engine and self.engine.follow(), _Memory(self.prompter.basis, len(member))

        def forecast(rows: Array, context: Context) -> Forecast:
            def ask(_: LlmBackend) -> Array:
                assert next_logits
                views = zip(rows, self.prompter.view_prompts(context), strict=True)
                return next_logits(rows, [transcripts[row].add(view) for row, view in views])

            said = self.read(context.showing) if self.config.prompt == "words" else self._letters(len(rows), ask)
            own = self.readout.responses(context.showing.user) if response_sr is None else response_sr[rows]
            return self._forecast(said, self._given(context, own, partial(memory.recall, rows, context), said))

        return forecast

    def given(self, context: Context, response_nr: Array) -> Given:
        """For consecutive whole sessions."""

        def recall_all(told: Array) -> None:
            consumption, rules = np.roll(told[:, _LAST], -1).astype(float), self.prompter.basis.memory_rules
            recall_logged(context.position, context.showing.category, told, consumption, rules)

        return self._given(context, response_nr, recall_all)

    def read(self, showing: Showing) -> Tensor:
        """What the words say of each view. Only prompts that are new go through the model."""
        prompts = self.prompter.in_words(showing, self.readout.texts_p)
        keys = [tuple(sequence.tokens) for sequence in prompts.sequences]
        if len(self.answered) > MAX_REMEMBERED:
            self.answered.clear()
        found = {key: self.answered.get(key) for key in keys}
        if new := [key for key, logits in found.items() if logits is None]:
            assert self.engine
            answers = self.engine.score([TokenSequence(list(key), [len(key) - 1]) for key in new])
            found.update(zip(new, answers, strict=True))
            self.answered.update(zip(new, answers, strict=True))
        logits_ma = np.array([found[key] for key in keys], np.float32).reshape(-1, len(self.prompter.answers))
        return self.readout.said(torch.from_numpy(logits_ma), prompts.answer_np, self.config)

    def _letters(self, views: int, ask: Callable[[LlmBackend], Array]) -> Tensor:
        if not self.engine:
            return torch.zeros(views, 1, len(self.prompter.answers))
        return torch.from_numpy(ask(self.engine))[:, None]

    def _given(
        self, context: Context, response_nr: Array, recall_into: Callable[[Array], None], said: Tensor | None = None
    ) -> Given:
        basis = self.prompter.basis
        if self.config.prompt == "words" and self.readout.texts_p[_OF_VIDEO].any():
            # What a video's words add to C is grip, which a policy can move. The session's memory would otherwise take
            # it for the user's mood, and give a feed of good titles the credit for the mood's persistence.
            moves = self.readout.moves(self.read(context.showing) if said is None else said, novelty(basis, context))
            told, features = context.features.copy(), context.features.copy()
            told[:, _EXPECTED] += moves[:, _OF_VIDEO, 0].sum(1).numpy()
            recall_into(told)
            features[:, _MEMORY] = told[:, _MEMORY]
            context = replace(context, features=features)
        return Given.of(basis, self.fast, context, self.config, self.readout.steer.numpy(), response_nr)

    def _forecast(self, said: Tensor, given: Given) -> Forecast:
        watch, leave = self.readout.policy(said, given, self.config)
        return Forecast(watch.exp().numpy(), leave.sigmoid().numpy())


class _Memory:
    """That of sessions in progress, kept from features that count the words as grip."""

    def __init__(self, basis: Features, sessions: int) -> None:
        self._rules, self._state = basis.memory_rules, new_state(sessions)
        self._features = np.zeros((sessions, len(FEATURE_NAMES)), np.float32)
        self._category = np.zeros(sessions, np.int32)

    def recall(self, rows: Array, context: Context, told: Array) -> None:
        going = context.position > 0
        old, last = rows[going], told[going, _LAST].astype(float)
        remember(self._state, old, self._category[old], self._features[old], last, self._rules)
        recall(self._state, rows, context.showing.category, told, self._rules)
        self._features[rows], self._category[rows] = told, context.showing.category


def untrained_readout(config: LlmConfig, prompter: Prompter, engine: LlmBackend) -> Readout:
    """Words move the forecast by how much more the model praises them than a text that says nothing."""
    if config.prompt != "words":
        return Readout.untrained(config, prompter.praise_a)
    logits_pa = engine.score([prompter.ask(text, "something") for text in TEXTS])
    return Readout.untrained(config, prompter.praise_a, logits_pa - logits_pa.mean(1, keepdims=True))
