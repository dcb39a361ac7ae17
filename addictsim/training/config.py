"""How the LLM simulator is trained, and the record of how it went."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from addictsim.basics import Record, Settings
from addictsim.simulators.llm.config import LlmConfig

Phase = Literal["sft", "pooled", "personal"]
"""Supervised steps, stage 1 (one response for all users) and stage 2 (each user's own)."""


class TrainConfig(LlmConfig):
    """The defaults suit two CPU cores. recipes/gpu.yaml replaces some of them."""

    FOR_LETTERS: ClassVar[dict[str, Any]] = LlmConfig.FOR_LETTERS | {
        "steps": 120,
        "rollouts_per_step": 1,
        "rollout_views": 4,
        "beta": 0.3,
        "phi": 0.9,
        "eta": 0.9,
        "learning_rate": 3e-3,
        "lora_layers": 8,
        "checkpoint_steps": 20,
        "validation_views": 600,
    }

    strategy: Literal["base", "sft", "ppo", "grpo", "m2a"] = "m2a"
    """base is the untrained model; grpo is stage 1 alone; m2a is stage 1, then stage 2."""
    ablation: Literal["no-stage-1", "no-stage-2", "sparse-reward"] | None = None
    """Leave a part of m2a out. A stage that is left out takes its steps with it."""
    steps: int = Field(40, ge=2, le=100_000)
    """Optimiser steps in all, shared equally between the two stages after any warm start."""
    warm_start_steps: int = Field(0, ge=0)
    """How many of the steps are supervised, before any reinforcement learning."""
    views_per_step: int = Field(128, ge=0, le=65_536)
    """Logged views in a step, each rewarded on its own, over all workers."""
    rollouts_per_step: int = Field(12, ge=0, le=1024)
    """Sessions in a step that are played on the policy's own answers, once per group member, and rewarded whole."""
    rollout_views: int = Field(16, ge=1, le=256)
    """How far into its session a rollout goes."""
    group_size: int = Field(8, ge=3, le=256)
    """G in Eq. 12."""
    reward: Literal["energy", "utility"] = "energy"
    """An energy score over C and U against the log, or U alone (Eqs. 10 and 11), which never looks at the log."""
    scale_advantage: bool = False
    """Divide by the group's standard deviation (Eq. 13). That narrows the simulated watch times."""
    beta: float = Field(0.0, ge=0)
    """The weight of the KL divergence from the fast simulator or, with no prior, from the untrained model."""
    kl: Literal["exact", "sampled"] = "exact"
    """Sum the divergence over all bins, or estimate it from the group as GRPO's authors do."""
    epsilon: float = Field(0.3, gt=0, lt=1)
    """The clipping range in Eq. 12."""
    phi: float = Field(1.0, gt=0, le=1)
    """The discount on later views in a session's reward (Eq. 10)."""
    eta: float = Field(1.0, ge=0, le=1)
    """The discount on earlier views when that reward is shared out (Eq. 14)."""
    learning_rate: float = Field(5e-4, gt=0)
    """At its peak. It falls to 0 by the last step."""
    lora_rank: int = Field(8, ge=1, le=64)
    """The rank of the adapter."""
    lora_layers: int = Field(2, ge=1)
    """How many of the top blocks get an adapter."""
    read_tokens: int = Field(16_000, ge=100)
    """With words, the most tokens of distinct prompts that training reads. Validation reads half as many."""
    fitted_start: bool = True
    """With words, start from a least-squares fit to the frozen model's answers, and drop a text that tells nothing."""
    trust: float | None = Field(None, ge=0, le=1)
    """How far the LLM may move the fast forecast. By default validation chooses, down to not at all."""
    checkpoint_steps: int = Field(10, ge=1)
    """Validate and save after this many steps."""
    validation_views: int = Field(50_000, ge=1)
    """The most views that choose the checkpoint and the trust."""

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.ablation and self.strategy != "m2a":
            raise ValueError("an ablation is of the m2a strategy")
        if self.warm_start_steps > self.steps - 2:
            raise ValueError("the warm start must leave at least two of the steps")
        if not self.views_per_step and not self.rollouts_per_step:
            raise ValueError("a step needs views or rollouts")
        return self

    @property
    def name(self) -> str:
        """What the trained simulator is called in a run."""
        return "-".join(filter(None, ["llm", self.strategy, self.ablation]))

    @property
    def phases(self) -> list[Phase]:
        """The phase of every step."""
        if self.strategy in ("base", "sft"):
            return ["sft"] * (self.steps if self.strategy == "sft" else 0)
        rest = self.steps - self.warm_start_steps
        personal = rest // 2 if self.strategy == "m2a" else 0
        counts: dict[Phase, int] = {
            "sft": self.warm_start_steps,
            "pooled": 0 if self.ablation == "no-stage-1" else rest - personal,
            "personal": 0 if self.ablation == "no-stage-2" else personal,
        }
        return [phase for phase, count in counts.items() for _ in range(count)]


class Resources(Settings):
    """Where training runs. None of this changes what is being optimised."""

    workers: int = Field(1, ge=1, le=1024)
    """Data-parallel trainers."""
    gpu: bool = False
    """Give each trainer, and each rollout actor, a GPU."""
    rollout_backend: Literal["inline", "transformers", "vllm"] = "inline"
    """Play rollouts inside the trainer, or in one actor per trainer that works a step ahead."""
    shard: bool = False
    """Split the frozen weights between the trainers (FSDP), for a model too large for one."""
    checkpoint_activations: bool = False
    """Recompute activations in the backward pass, to save memory."""
    batch_tokens: int = Field(1024, ge=16)
    """The most tokens in one forward pass."""

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.shard and (self.rollout_backend == "inline" or self.workers < 2):
            raise ValueError("sharding needs two or more workers and a rollout backend of transformers or vllm")
        return self

    @property
    def processes(self) -> int:
        """Trainers and rollout actors."""
        return self.workers * (1 if self.rollout_backend == "inline" else 2)

    @property
    def bundle(self) -> dict[str, float]:
        """What each asks Ray for. Half a CPU leaves room for Ray Data on a small machine; threads share the cores."""
        return {"CPU": 0.5} | ({"GPU": 1.0} if self.gpu else {})


class StepLog(Record):
    """One optimiser step."""

    step: int
    phase: Phase
    reward: float | None
    """The mean over the step's answers; null in supervised steps."""
    kl: float
    entropy: float
    views: int
    """Logged views that the step learned from."""
    seconds: float
    rollout_gap: float | None = None
    """The largest difference between the rollouts' log-probabilities and the trainer's own."""
    validation_crps: float | None = None


class Trust(Record):
    """How far one source may move the fast forecast, from 0 to 1."""

    watching: float
    leaving: float
    gain: float
    """What it took off the validation CRPS, as a share of the fast simulator's."""


class TrainingLog(Record):
    """training.json."""

    model: str
    strategy: str
    steps: list[StepLog] = []
    chosen_step: int = 0
    """The checkpoint of the last phase with the lowest validation CRPS, or 0 if the fitted start has a lower one."""
    start_crps: float | None = None
    """That of the fitted start."""
    trust: dict[str, Trust] | None = None
    """The sources that validation kept: title, tags, profile, answers (letters), session and user. Null if it was not
    asked, as with no prior."""

    @property
    def views(self) -> int:
        """Over all steps."""
        return sum(step.views for step in self.steps)

    @property
    def seconds(self) -> float:
        """Over all steps."""
        return sum(step.seconds for step in self.steps)

    def __str__(self) -> str:
        if not self.steps:
            return f"{self.model}, untrained."
        chosen = f"step {self.chosen_step}" if self.chosen_step else "the fitted start"
        return (
            f"{self.model} trained with {self.strategy} for {len(self.steps)} steps on {self.views:,} views "
            f"({self.views / self.seconds:,.0f} a second); validation chose {chosen}."
        )
