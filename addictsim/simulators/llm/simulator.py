"""The LLM behind the simulators' common interface."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from addictsim.basics import Array
from addictsim.simulators.basis import Basis
from addictsim.simulators.fast import FastSimulator
from addictsim.simulators.interface import Context, Follower, Forecast
from addictsim.simulators.llm.backends import LlmBackend, load_tokenizer, open_backend
from addictsim.simulators.llm.config import Backend, LlmConfig
from addictsim.simulators.llm.prompts import Prompter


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
        cls, config: LlmConfig, basis: Basis, fast: FastSimulator, adapter: Path | None, backend: Backend
    ) -> "LlmSimulator":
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
