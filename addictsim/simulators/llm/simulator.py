"""The LLM behind the simulators' common interface, and its prompts. An answer is a letter that names a watch-time bin.

Prompts are put together from separately encoded pieces. So the answers stay single tokens, and nothing in a title or
a profile can become a special token.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from addictsim.addiction import UNKNOWN
from addictsim.addiction.utility import to_consumption
from addictsim.basics import Array, InputError
from addictsim.simulators.fast import FastSimulator
from addictsim.simulators.features import FEATURE_NAMES, Features
from addictsim.simulators.interface import Context, Follower, Forecast
from addictsim.simulators.llm.backends import LlmBackend, load_tokenizer, open_backend
from addictsim.simulators.llm.config import Backend, LlmConfig
from addictsim.simulators.llm.network import TokenSequence

WINDOW_VIEWS = 32
"""A transcript starts afresh after this many views, so a session of any length fits any model."""
RECENT_VIEWS = 5
FIELD_TOKENS = 4
PROFILE = ("gender", "age", "residence", "income")


class ViewPrompt(NamedTuple):
    """The parts of one view's prompt."""

    position: int
    header: list[int]
    previous_answer: int
    line: list[int]


class Transcript:
    """One session's prompt, as it grows."""

    def __init__(self, per_view: bool) -> None:
        self._per_view = per_view
        self._lines: list[list[int]] = []

    def add(self, view: ViewPrompt) -> list[int]:
        """The whole prompt for one more view."""
        if view.position == 0 or (not self._per_view and view.position % WINDOW_VIEWS == 0):
            self._lines = []
        else:
            self._lines[-1] = [*self._lines[-1], view.previous_answer]
        self._lines = [*(self._lines[-RECENT_VIEWS:] if self._per_view else self._lines), view.line]
        return view.header + [token for line in self._lines for token in line]


class Prompter:
    """Writes the prompts of one model for one run."""

    def __init__(self, tokenizer: Any, basis: Features, config: LlmConfig) -> None:
        self._tokenizer, self._basis, self._config = tokenizer, basis, config
        self._per_view = config.prompt == "per-view"
        self._encode = lru_cache(maxsize=1 << 16)(self._tokens)
        self._profiles = basis.profiles.select("user_id", *(name for name in PROFILE if name in basis.profiles.columns))
        self._opening = [token for token in tokenizer.encode("")[:1] if token == tokenizer.bos_token_id]
        words = [*ascii_uppercase[: len(basis.bins)], "next", "stop"]
        self.answers = [self._encode(f" {word}")[-1] for word in words]
        """The token of each bin, then those for staying and for leaving."""
        if len(set(self.answers)) < len(words):
            raise InputError(
                f"The tokenizer of {config.model} cannot tell the answer letters apart: use another model."
            )

    def transcript(self) -> Transcript:
        """An empty one."""
        return Transcript(self._per_view)

    def view_prompts(self, context: Context) -> Iterator[ViewPrompt]:
        """Each view's own tokens."""
        showing, bins = context.showing, self._basis.bins
        expected, habit = (context.features[:, FEATURE_NAMES.index(f"{of}_consumption")] for of in ("expected", "user"))
        usual = bins.assign(expected.clip(0), showing.duration_seconds)
        keenness = np.clip(np.round(habit / 0.05) + 12, 0, 24).astype(int)
        bands = showing.duration_band
        for i, (user, video, category) in enumerate(zip(showing.user, showing.video, showing.category, strict=True)):
            about = self._about(int(video), int(category))
            if self._per_view:
                header = self._instructions() + self._profile(int(user))
                line = (
                    self._encode(f"\nVideo: {showing.duration_seconds[i]:.0f} seconds")
                    + about
                    + self._encode(". Watched:")
                )
            else:
                header = (
                    self._encode("Viewer") + self._profile(int(user)) + self._encode(f" {ascii_lowercase[keenness[i]]}")
                )
                line = self._encode(f" {ascii_lowercase[bands[i]]}") + about + [self.answers[usual[i]]]
            yield ViewPrompt(
                int(context.position[i]), self._opening + header, self.answers[context.previous_bin[i]], line
            )

    def sequences(self, context: Context) -> list[TokenSequence]:
        """For consecutive sessions. Prompts that continue one another share a sequence."""
        sequences: list[TokenSequence] = []
        transcript = self.transcript()
        for view in self.view_prompts(context):
            tokens = transcript.add(view)
            continues = not self._per_view and view.position % WINDOW_VIEWS > 0
            sequences.append(TokenSequence(tokens, [*(sequences.pop().ends if continues else []), len(tokens) - 1]))
        return sequences

    def _instructions(self) -> list[int]:
        minute = np.array([60.0])
        whole = self._basis.bins.assign(to_consumption(minute), minute)[0]
        last = len(self._basis.bins) - 1
        return self._encode(
            "You are scrolling through short videos. Say how long you watch each with one letter, from A (skipped at "
            f"once) through {ascii_uppercase[whole]} (to the end) to {ascii_uppercase[last]} (many times).\nProfile:"
        )

    def _profile(self, user: int) -> list[int]:
        values = () if user == UNKNOWN else self._profiles.row(user)[1:]
        return [token for value in values for token in self._field(value, FIELD_TOKENS)]

    def _about(self, video: int, category: int) -> list[int]:
        catalog = self._basis.catalog
        name = None if category == UNKNOWN else catalog.categories[category]
        title = None if video == UNKNOWN else catalog.videos["title"][video]
        return self._field(name, FIELD_TOKENS) + self._field(title, self._config.title_tokens)

    def _field(self, value: str | float | None, limit: int) -> list[int]:
        text = f"{value:.0f}" if isinstance(value, float) else " ".join((value or "")[: 16 * limit].split())
        return self._encode(f" {text}")[:limit] if text else []

    def _tokens(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)


@dataclass(frozen=True)
class LlmSimulator:
    """A `Simulator` with one member, which by default corrects the fast simulator's forecast."""

    config: LlmConfig
    prompter: Prompter
    engine: LlmBackend
    fast: FastSimulator
    members: int = 1

    @classmethod
    def open(
        cls, config: LlmConfig, basis: Features, fast: FastSimulator, adapter: Path | None, backend: Backend
    ) -> LlmSimulator:
        """Load the model, and its adapter if it was trained."""
        prompter = Prompter(load_tokenizer(config), basis, config)
        engine = open_backend(backend, config, prompter.answers)
        if adapter:
            engine.load_adapter(adapter)
        return cls(config, prompter, engine, fast)

    def replay(self, context: Context) -> Forecast:
        """See `Simulator`."""
        return self._forecast(self.engine.score(self.prompter.sequences(context)), context)

    def follow(self, member: Array) -> Follower:
        """See `Simulator`."""
        transcripts, next_logits = [self.prompter.transcript() for _ in member], self.engine.follow()

        def forecast(rows: Array, context: Context) -> Forecast:
            view_prompts = zip(rows, self.prompter.view_prompts(context), strict=True)
            return self._forecast(
                next_logits(rows, [transcripts[row].add(view) for row, view in view_prompts]), context
            )

        return forecast

    def _forecast(self, logits: Array, context: Context) -> Forecast:
        offsets = torch.from_numpy(prior_logits(self.fast, context, self.config))
        watch, leave = policy(torch.from_numpy(logits), offsets, self.config)
        return Forecast(watch.exp().numpy(), leave.sigmoid().numpy())


def prior_logits(fast: FastSimulator, context: Context, config: LlmConfig) -> Array:
    """What the model's own logits are added to: view × (watch, leave) × bin."""
    forecast = fast.replay(context)
    leave = forecast.leave_nk.clip(1e-6, 1 - 1e-6)
    watch, leave = np.log(forecast.watch_nk.clip(1e-12)), np.log(leave / (1 - leave))
    return np.stack([watch * config.prior, leave * (config.prior or not config.leaving)], axis=1)


def policy(logits_na: Tensor, prior_n2k: Tensor, config: LlmConfig) -> tuple[Tensor, Tensor]:
    """Each bin's log-probability, and the log odds of leaving after it. Training and simulation share this."""
    bins = prior_n2k.shape[-1]
    stop = logits_na[:, bins + 1] - logits_na[:, bins]
    return (logits_na[:, :bins] + prior_n2k[:, 0]).log_softmax(-1), prior_n2k[:, 1] + stop[:, None] * config.leaving
