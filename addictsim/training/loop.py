"""The one training loop behind SFT, PPO, GRPO and M2A. It runs alone, or as one of several torch.distributed ranks.

Only the adapter and a few slopes have gradients, so one all-reduce a step does what DDP's buckets would, and ranks need
not run equal numbers of passes. Every random draw is a function of the seed and the step, so the number of steps done
is all that a checkpoint needs of the random state and of the position in the data.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import torch
import torch.distributed as distributed
from safetensors import safe_open
from safetensors.torch import load_file, save
from tensorboardX import SummaryWriter
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from addictsim.basics import Progress, no_progress
from addictsim.simulators.llm.backends import TransformersBackend, gpu_device, load_model, load_tokenizer
from addictsim.simulators.llm.network import Network, with_lora
from addictsim.simulators.llm.prompts import Prompter
from addictsim.simulators.llm.readout import Readout
from addictsim.simulators.llm.simulator import LlmSimulator, untrained_readout
from addictsim.training.batches import Batch, Group, Pending, Targets, TrainingSetup, roll_out
from addictsim.training.config import Phase, Resources, StepLog, TrainingLog, Trust
from addictsim.training.frozen import FrozenBlocks
from addictsim.training.losses import Objective
from addictsim.training.rewards import Reward
from addictsim.training.start import fit_start
from addictsim.training.validation import choose_trust, errors


def own_share() -> slice:
    """This rank's part of any list that all ranks hold."""
    if not distributed.is_initialized():
        return slice(None)
    return slice(distributed.get_rank(), None, distributed.get_world_size())


def is_first_rank() -> bool:
    """Whether this rank writes the files."""
    return not own_share().start


def add_up(tensors: list[Tensor]) -> None:
    """Replace each tensor with its sum over the ranks."""
    if distributed.is_initialized() and distributed.get_world_size() > 1:
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        distributed.all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(total.view_as(tensor))


def shard(network: Network, device: torch.device) -> None:
    """Split the frozen weights of each block between the ranks (FSDP). Every rank keeps the whole adapter."""
    mesh = init_device_mesh(device.type, (distributed.get_world_size(),))
    adapter = set(network.trainable().values())
    blocks = network.model.get_base_model()._no_split_modules
    for module in list(network.modules()):
        if type(module).__name__ in blocks:
            fully_shard(module, mesh=mesh, ignored_params=adapter, reshard_after_forward=True)
    fully_shard(network, mesh=mesh, ignored_params=adapter)
    network.to(device)


def idle_passes(network: Network, passes: int) -> int:
    """How many more passes the busiest rank has. A sharded pass gathers weights from all ranks, so all must make it."""
    most = torch.tensor(passes, device=network.device)
    distributed.all_reduce(most, distributed.ReduceOp.MAX)
    return int(most) - passes


class Checkpoints:
    """One safetensors file that is replaced atomically, and the curves for TensorBoard."""

    def __init__(self, folder: Path, weights: dict[str, nn.Parameter], optimiser: torch.optim.Optimizer) -> None:
        self._path, self._weights, self._optimiser = folder / "checkpoint.safetensors", weights, optimiser
        self._charted = 0

    def save(self, log: TrainingLog, best: dict[str, Tensor]) -> None:
        """`best` is the weights that validation prefers so far."""
        parts = {"weights": self._weights, "best": best} | self._optimiser.state_dict()["state"]
        tensors = {f"{part}/{name}": values.detach() for part, named in parts.items() for name, values in named.items()}
        partial = self._path.with_suffix(".partial")
        with partial.open("wb") as file:
            file.write(save(tensors, metadata={"log": log.model_dump_json()}))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self._path)
        self._chart(log)

    def restore(self) -> tuple[TrainingLog, dict[str, Tensor]] | None:
        """Load the last checkpoint, if there is one, and return what `save` was given."""
        if not self._path.exists():
            return None
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, values in load_file(self._path).items():
            part, name = key.split("/")
            parts[part][name] = values.clone()
        for name, values in parts.pop("weights").items():
            self._weights[name].data.copy_(values)
        best = parts.pop("best")
        state = {int(index): moments for index, moments in parts.items()}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": state})
        with safe_open(self._path, "pt") as file:
            log = TrainingLog.model_validate_json(file.metadata()["log"])
        self._charted = len(log.steps)
        return log, best

    def _chart(self, log: TrainingLog) -> None:
        with SummaryWriter(str(self._path.parent / "tensorboard"), filename_suffix=f".{self._charted}") as writer:
            for entry in log.steps[self._charted :]:
                curves = entry.model_dump(include={"reward", "kl", "entropy", "validation_crps"}, exclude_none=True)
                for name, value in (curves | {"views_per_second": entry.views / entry.seconds}).items():
                    writer.add_scalar(name, value, entry.step)
        self._charted = len(log.steps)


WARM_UP_STEPS = 4

type Actor = Callable[[Trainer, Batch, list[int]], Pending]
"""Starts rollouts elsewhere, with the trainer's weights as they are now."""


class Trainer:
    """One rank's model, optimiser and objective, at the start of training."""

    def __init__(self, setup: TrainingSetup, resources: Resources, reward: Reward | None = None) -> None:
        self.setup, self.resources, config = setup, resources, setup.config
        device = gpu_device() if resources.gpu else torch.device("cpu")
        prompter = Prompter(load_tokenizer(config), setup.basis, config)
        model = load_model(config, device, onto=torch.device("cpu") if resources.shard else None)
        self.network = Network(with_lora(model, config.lora_rank, config.lora_layers, setup.seed), prompter.answers)
        if resources.checkpoint_activations:
            self.network.checkpoint_activations()
        if resources.shard:
            shard(self.network, device)
        self.frozen, self._engine = FrozenBlocks(self.network, not resources.shard), TransformersBackend(self.network)
        self._prompter, self._own_reward = prompter, reward is not None
        # A reward that never looks at the log must not start from a fit to it.
        fits_log = config.strategy == "sft" or (config.reward == "energy" and not reward)
        self.fitted = config.prompt == "words" and config.fitted_start and fits_log
        self.readout = self._start().to(device)
        self.weights = self.network.trainable()
        for name, learns in {"session_h": config.prompt == "words", "gain_r": len(setup.response_ur) > 0}.items():
            if learns:
                setattr(self.readout, name, self.weights.setdefault(name, nn.Parameter(getattr(self.readout, name))))
        self.objective = Objective(setup, self.network, self.readout, reward)
        self.optimiser = torch.optim.AdamW(self.weights.values(), betas=(0.9, 0.95), weight_decay=0.0, fused=True)

    def _start(self) -> Readout:
        setup, readout = self.setup, untrained_readout(self.setup.config, self._prompter, self._engine)
        readout.steer = torch.tensor(setup.steer)
        if self.fitted:
            logits_ma = self.frozen.read(setup.texts) if setup.texts else np.zeros((0, len(self._prompter.answers)))
            fit_start(readout, setup.evidence, logits_ma, self._prompter.praise_a)
        self.frozen.keep(setup.texts)
        if setup.config.prompt == "words" and setup.validation:
            self.frozen.keep(setup.validation.prompts.only(readout.texts_p).sequences)
        return readout

    @property
    def simulator(self) -> LlmSimulator:
        """With the weights as they are now."""
        return LlmSimulator(self.setup.config, self._prompter, self._engine, self.setup.fast, self.readout.to("cpu"))

    def save(self, folder: Path) -> None:
        """The adapter and the readout, as `LlmSimulator.open` takes them."""
        self.network.save_adapter(folder, self.network.adapter_weights())
        self.readout.save(folder)

    def snapshot(self) -> dict[str, Tensor]:
        """A copy of all that training changes."""
        return {name: weights.detach().to("cpu", copy=True) for name, weights in self.weights.items()}

    def crps(self, phase: Phase = "personal") -> float:
        """On the validation rows, over the bins' centres and in units of C."""
        readout, said, views = self._validation()
        views = views if phase == "personal" else replace(views, given=views.given.pooled())
        return float(errors(readout, said, views, self.setup.config)[:, 0].mean())

    def finish(self, best: dict[str, Tensor]) -> dict[str, Trust] | None:
        """Take these weights, and settle how far they may move the fast forecast. Returns what validation chose."""
        config, chosen = self.setup.config, None
        for name, values in best.items():
            self.weights[name].data.copy_(values)
        self.readout.response_ur = torch.tensor(self.setup.response_ur, dtype=torch.float32)
        if config.trust is not None:
            self.readout.trust_s2 *= config.trust
        elif config.prior and not self._own_reward:
            chosen, self.readout.trust_s2 = {}, self.readout.trust_s2 * bool(self.setup.validation)
            if self.setup.validation:
                readout, said, views = self._validation()
                chosen, self.readout.trust_s2 = choose_trust(readout, said, views, config), readout.trust_s2
        return chosen

    def _validation(self) -> tuple[Readout, Tensor, Targets]:
        config, examples, readout = self.setup.config, self.setup.validation, self.readout.to("cpu")
        assert examples
        prompts = examples.prompts.only(readout.texts_p) if config.prompt == "words" else examples.prompts
        logits_ma = torch.zeros(0, len(self._prompter.answers))
        if prompts.sequences:
            logits_ma = torch.from_numpy(self._engine.score(prompts.sequences))
        return readout, readout.said(logits_ma, prompts.answer_np, config), examples.targets

    def own_sessions(self, batch: Batch) -> list[int]:
        """The indices of the sessions that this rank plays."""
        return list(range(len(batch.sessions)))[own_share()]

    def backward(self, batch: Batch, groups: list[Group]) -> Tensor:
        """Give every rank the gradient of the batch's mean loss. Returns reward, KL, entropy and the rollout gap."""
        microbatches = self.objective.microbatches(batch, groups, own_share(), self.resources.batch_tokens)
        passes = sum(bool(microbatch.prompts.sequences) for microbatch in microbatches)
        idle = idle_passes(self.network, passes) if self.resources.shard else 0
        totals, gap = torch.zeros(3, device=self.network.device), 0.0
        for weights in self.weights.values():
            weights.grad = torch.zeros_like(weights)
        self.network.train()
        for microbatch in microbatches:
            terms = self.objective.terms(microbatch, batch)
            (terms.loss.sum() / batch.views).backward()
            totals += terms.measures.sum(1) / batch.views
            gap = max(gap, terms.rollout_gap)
        for _ in range(idle):
            self.objective.idle().backward()
        self.network.eval()
        add_up([totals, *(weights.grad for weights in self.weights.values() if weights.grad is not None)])
        return torch.cat([totals.cpu(), torch.tensor([gap])])

    def learn(self, batch: Batch, pending: Pending) -> StepLog:
        """Take one optimiser step."""
        config, started = self.setup.config, time.perf_counter()
        groups = pending()
        reward, kl, entropy, gap = self.backward(batch, groups).tolist()
        torch.nn.utils.clip_grad_norm_(self.weights.values(), 1.0, error_if_nonfinite=True)
        rate = min((batch.step + 1) / WARM_UP_STEPS, 1 - batch.step / len(config.phases))
        self.optimiser.param_groups[0]["lr"] = config.learning_rate * rate
        self.optimiser.step()
        return StepLog(
            step=batch.step + 1,
            phase=batch.phase,
            reward=None if batch.phase == "sft" else reward,
            kl=kl,
            entropy=entropy,
            views=batch.views,
            seconds=time.perf_counter() - started,
            rollout_gap=gap if groups else None,
        )


def run_training(
    trainer: Trainer,
    batches: Iterable[Batch],
    folder: Path,
    actor: Actor | None = None,
    progress: Progress = no_progress,
) -> None:
    """Train, from the checkpoint in `folder` if it has one, and leave the chosen adapter and the log in it."""
    setup = trainer.setup
    config, phases = setup.config, setup.config.phases
    checkpoints = Checkpoints(folder, trainer.weights, trainer.optimiser)
    start_crps = trainer.crps() if trainer.fitted and setup.validation else None
    untrained = TrainingLog(model=config.model, strategy=config.strategy, start_crps=start_crps), trainer.snapshot()
    log, best = checkpoints.restore() or untrained

    def start(batch: Batch) -> Pending:
        own = trainer.own_sessions(batch)
        return actor(trainer, batch, own) if actor and own else lambda: roll_out(trainer.simulator, setup, batch, own)

    ahead, done = None, len(log.steps)
    for batch, following in pairwise(chain((batch for batch in batches if batch.step >= done), [None])):
        assert batch is not None
        saves = following is None or following.phase != batch.phase or (batch.step + 1) % config.checkpoint_steps == 0
        pending = ahead or start(batch)
        # An actor works one step ahead, but never across a checkpoint: a resumed run must see the same rollouts.
        ahead = start(following) if following and not saves else None
        entry = trainer.learn(batch, pending)
        if saves and setup.validation:
            crps = trainer.crps(batch.phase)
            entry = entry.model_copy(update={"validation_crps": crps})
        rivals = [step.validation_crps for step in log.steps if step.phase == phases[-1] and step.validation_crps]
        log.steps.append(entry)
        if (
            saves
            and batch.phase == phases[-1]
            and (entry.validation_crps or 0) <= min([*rivals, log.start_crps or np.inf])
        ):
            log, best = log.model_copy(update={"chosen_step": entry.step}), trainer.snapshot()
        if is_first_rank():
            if saves:
                checkpoints.save(log, best)
            progress(entry.step, len(phases))
    log = log.model_copy(update={"trust": trainer.finish(best)})
    if is_first_rank():
        trainer.save(folder / "adapter")
        (folder / "training.json").write_text(log.model_dump_json(indent=1), encoding="utf-8")
