"""A training run's checkpoint: one safetensors file, replaced atomically, and its curves for TensorBoard.

Every random draw is a function of the seed and the step, so the number of steps done is the whole random state and
the whole position in the data.
"""

import os
from collections import defaultdict
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from tensorboardX import SummaryWriter
from torch import Tensor, nn

from addictsim.training.history import TrainingLog


class Checkpoints:
    def __init__(self, folder: Path, weights: dict[str, nn.Parameter], optimiser: torch.optim.Optimizer) -> None:
        self._path, self._weights, self._optimiser = folder / "checkpoint.safetensors", weights, optimiser
        self._charted = 0

    def save(self, log: TrainingLog, best: dict[str, Tensor]) -> None:
        """`best` is the adapter that validation prefers so far."""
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
