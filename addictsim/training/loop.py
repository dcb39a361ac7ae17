"""The one training loop behind SFT, PPO, GRPO and M2A. It runs alone, or as one of several torch.distributed ranks."""

import time
from collections.abc import Callable, Iterable
from itertools import chain, pairwise
from pathlib import Path
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from addictsim.basics import Progress, no_progress
from addictsim.simulators.llm.backends import TransformersEngine, default_device, load_model, load_tokenizer
from addictsim.simulators.llm.network import Network, with_lora
from addictsim.simulators.llm.prompts import Prompter
from addictsim.simulators.llm.simulator import LlmSimulator
from addictsim.training import parallel
from addictsim.training.checkpoints import Checkpoints
from addictsim.training.config import Resources
from addictsim.training.history import StepLog, TrainingLog
from addictsim.training.lessons import Course, Lesson
from addictsim.training.losses import Objective
from addictsim.training.rewards import Reward
from addictsim.training.rollouts import Group, Pending, roll_out

WARM_UP_STEPS = 4

Actor: TypeAlias = Callable[[Network, Lesson, list[int]], Pending]
"""Starts rollouts elsewhere, with the network's adapter as it is now."""


class Trainer:
    def __init__(self, course: Course, resources: Resources, reward: Reward | None = None) -> None:
        self.course, self.resources, config = course, resources, course.config
        device = default_device() if resources.gpu else torch.device("cpu")
        prompter = Prompter(load_tokenizer(config), course.basis, config)
        model = load_model(config, device, onto=torch.device("cpu") if resources.shard else None)
        self.network = Network(with_lora(model, config.lora_rank, config.lora_layers, course.seed), prompter.answers)
        if resources.checkpoint_activations:
            self.network.checkpoint_activations()
        if resources.shard:
            parallel.shard(self.network, device)
        self.weights = self.network.trainable()
        self.simulator = LlmSimulator(config, prompter, TransformersEngine(self.network), course.fast)
        self.objective = Objective(course, self.network, reward)
        self.optimiser = torch.optim.AdamW(self.weights.values(), betas=(0.9, 0.95), weight_decay=0.0, fused=True)

    def own_sessions(self, lesson: Lesson) -> list[int]:
        return list(range(len(lesson.sessions)))[parallel.own_share()]

    def backward(self, lesson: Lesson, groups: list[Group]) -> Tensor:
        """Give every rank the gradient of the lesson's mean loss. Returns reward, KL, entropy and the rollout gap."""
        pieces = self.objective.pieces(lesson, groups, parallel.own_share(), self.resources.batch_tokens)
        idle = parallel.idle_passes(self.network, len(pieces)) if self.resources.shard else 0
        totals, gap = torch.zeros(3, device=self.network.device), 0.0
        for weights in self.weights.values():
            weights.grad = torch.zeros_like(weights)
        self.network.train()
        for piece in pieces:
            terms = self.objective.terms(piece, lesson)
            (terms.loss.sum() / lesson.views).backward()
            totals += terms.measures.sum(1) / lesson.views
            gap = max(gap, terms.rollout_gap)
        for _ in range(idle):
            self.objective.idle().backward()
        self.network.eval()
        parallel.add_up([totals, *(weights.grad for weights in self.weights.values() if weights.grad is not None)])
        return torch.cat([totals.cpu(), torch.tensor([gap])])

    def learn(self, lesson: Lesson, pending: Pending) -> StepLog:
        config, started = self.course.config, time.perf_counter()
        groups = pending()
        reward, kl, entropy, gap = self.backward(lesson, groups).tolist()
        torch.nn.utils.clip_grad_norm_(self.weights.values(), 1.0, error_if_nonfinite=True)
        rate = min((lesson.step + 1) / WARM_UP_STEPS, 1 - lesson.step / len(config.phases))
        self.optimiser.param_groups[0]["lr"] = config.learning_rate * rate
        self.optimiser.step()
        return StepLog(
            step=lesson.step + 1,
            phase=lesson.phase,
            reward=None if lesson.phase == "sft" else reward,
            kl=kl,
            entropy=entropy,
            views=lesson.views,
            seconds=time.perf_counter() - started,
            rollout_gap=gap if groups else None,
        )


def run_lessons(
    trainer: Trainer,
    lessons: Iterable[Lesson],
    folder: Path,
    actor: Actor | None = None,
    progress: Progress = no_progress,
) -> None:
    """Train, from the checkpoint in `folder` if it has one, and leave the chosen adapter and the log in it."""
    course, network = trainer.course, trainer.network
    config, phases = course.config, course.config.phases
    checkpoints = Checkpoints(folder, trainer.weights, trainer.optimiser)
    log, best = checkpoints.restore() or (TrainingLog(model=config.model, strategy=config.strategy), {})

    def start(lesson: Lesson) -> Pending:
        own = trainer.own_sessions(lesson)
        return (
            actor(network, lesson, own) if actor and own else lambda: roll_out(trainer.simulator, course, lesson, own)
        )

    ahead, done = None, len(log.steps)
    for lesson, following in pairwise(chain((lesson for lesson in lessons if lesson.step >= done), [None])):
        assert lesson is not None
        saves = following is None or following.phase != lesson.phase or (lesson.step + 1) % config.checkpoint_steps == 0
        pending = ahead or start(lesson)
        # An actor works one step ahead, but never across a checkpoint: a resumed run must see the same rollouts.
        ahead = start(following) if following and not saves else None
        entry = trainer.learn(lesson, pending)
        if saves and course.validation:
            crps = trainer.objective.crps(course.validation, trainer.resources.batch_tokens)
            entry = entry.model_copy(update={"validation_crps": crps})
        rivals = [step.validation_crps for step in log.steps if step.phase == phases[-1] and step.validation_crps]
        log.steps.append(entry)
        if saves and (entry.validation_crps or 0) <= np.min(rivals, initial=np.inf):
            log, best = log.model_copy(update={"chosen_step": entry.step}), network.adapter_weights()
        if parallel.leads():
            if saves:
                checkpoints.save(log, best)
            progress(entry.step, len(phases))
    if parallel.leads():
        network.save_adapter(folder / "adapter", best)
        (folder / "training.json").write_text(log.model_dump_json(indent=1), encoding="utf-8")
