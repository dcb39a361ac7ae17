"""The fast simulator: an ensemble of small networks from a view's features to its watch-time bin and leaving."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional

from addictsim.basics import Array, Progress, no_progress
from addictsim.logs.sessions import Split
from addictsim.simulators.config import FastConfig
from addictsim.simulators.interface import Context, Follower, Forecast, Logged

SHAPES = 4
"""Smooth curves over the bins (a constant, a tilt, ...). They let a small log share what it learns between bins."""
CHUNK = 16_384


@dataclass(frozen=True)
class FastSimulator:
    weights: dict[str, Tensor]
    """The first axis of each is the member."""

    @property
    def members(self) -> int:
        return len(self.weights["w0"])

    def logits(self, features_mnf: Tensor, members: slice = slice(None)) -> tuple[Tensor, Tensor]:
        """Watch and leave logits, member × view × bin."""
        w = {name: values[members] for name, values in self.weights.items()}
        inputs = ((features_mnf - w["centre"]) * w["scale"]).clamp(-6, 6)
        hidden = functional.silu(torch.baddbmm(w["b0"], inputs, w["w0"]))
        hidden = functional.silu(torch.baddbmm(w["b1"], hidden, w["w1"]))
        smooth = torch.baddbmm(inputs @ w["direct"], hidden, w["w_smooth"])
        watch = torch.baddbmm(w["b_watch"], hidden, w["w_watch"]) + smooth[..., :SHAPES] @ w["shapes"]
        return watch, torch.baddbmm(w["b_leave"], smooth[..., SHAPES:], w["shapes"][:, :2])

    @torch.no_grad()
    def replay(self, context: Context) -> Forecast:
        parts = []
        for features in torch.from_numpy(context.features).split(CHUNK):
            watch, leave = self.logits(features.expand(self.members, -1, -1))
            parts.append(torch.stack([watch.softmax(-1).mean(0), leave.sigmoid().mean(0)]))
        return Forecast(*torch.cat(parts, dim=1).numpy())

    def follow(self, member: Array) -> Follower:
        @torch.no_grad()
        def forecast(rows: Array, context: Context) -> Forecast:
            out = np.empty((2, len(rows), self.weights["b_watch"].shape[-1]), np.float32)
            for m in np.unique(member[rows]):
                own = np.flatnonzero(member[rows] == m)
                watch, leave = self.logits(torch.from_numpy(context.features[own])[None], slice(m, m + 1))
                out[0, own], out[1, own] = watch[0].softmax(-1).numpy(), leave[0].sigmoid().numpy()
            return Forecast(*out)

        return forecast

    def save(self, path: Path) -> None:
        save_file({name: values.contiguous() for name, values in self.weights.items()}, path)

    @classmethod
    def load(cls, path: Path) -> "FastSimulator":
        return cls(load_file(path))


def fit_fast(
    logged: Logged, bins: int, config: FastConfig, seed: int, progress: Progress = no_progress
) -> FastSimulator:
    """Maximise the likelihood of training rows, and keep the epoch that does best on validation rows."""
    rng = np.random.default_rng(seed)
    train, validation = (logged.sample(split, config.max_views, rng) for split in (Split.TRAIN, Split.VALIDATION))
    model = FastSimulator(_initial_weights(train, bins, config, torch.Generator().manual_seed(seed)))
    # Each member sees the users with other weights (a Bayesian bootstrap), as if fitted to another sample of them.
    user = train.context.showing.user
    weight = torch.from_numpy(rng.exponential(size=(config.members, user.max() + 1))[:, user]).float()
    learned = [
        values.requires_grad_() for name, values in model.weights.items() if name not in ("centre", "scale", "shapes")
    ]
    groups = [
        {"params": [p for p in learned if p.shape[1] > 1]},
        {"params": [p for p in learned if p.shape[1] == 1], "weight_decay": 0},
    ]
    optimiser = torch.optim.AdamW(groups, config.learning_rate, weight_decay=config.weight_decay, fused=True)
    batches = -(-len(train) // config.batch_views)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, config.epochs * batches)
    best_loss, best = np.inf, model.weights
    for epoch in range(config.epochs):
        for rows in np.array_split(rng.permutation(len(train)), batches):
            optimiser.zero_grad()
            (_losses(model, train, rows) * weight[:, rows]).mean().backward()
            optimiser.step()
            schedule.step()
        with torch.no_grad():
            loss = _losses(model, validation, slice(None)).mean().item() if len(validation) else -epoch
        if loss < best_loss:
            best_loss, best = loss, {name: values.detach().clone() for name, values in model.weights.items()}
        progress(epoch + 1, config.epochs)
    return FastSimulator(best)


def _losses(model: FastSimulator, logged: Logged, rows: Array | slice) -> Tensor:
    watch, leave = model.logits(torch.from_numpy(logged.context.features[rows]).expand(model.members, -1, -1))
    label = torch.from_numpy(logged.bin[rows]).expand(model.members, -1)[..., None]
    left = torch.from_numpy(logged.left[rows]).float().expand(model.members, -1)
    leaving = functional.binary_cross_entropy_with_logits(leave.gather(-1, label)[..., 0], left, reduction="none")
    return leaving - watch.log_softmax(-1).gather(-1, label)[..., 0]


def _initial_weights(train: Logged, bins: int, config: FastConfig, generator: torch.Generator) -> dict[str, Tensor]:
    """A network that starts out giving the training rows' plain frequencies."""
    features, width = torch.from_numpy(train.context.features), config.width
    spread, leave_rate = features.std(0, correction=0), (train.left.sum() + 1) / (len(train) + 2)
    shared = {
        "centre": features.mean(0)[None],
        "scale": torch.where(spread > 1e-6, 1 / spread, 0)[None],
        "shapes": torch.cos(torch.pi * torch.arange(SHAPES)[:, None] * (torch.arange(bins) + 0.5) / bins),
        "b0": torch.zeros(1, width),
        "b1": torch.zeros(1, width),
        "direct": torch.zeros(features.shape[1], SHAPES + 2),
        "w_smooth": torch.zeros(width, SHAPES + 2),
        "w_watch": torch.zeros(width, bins),
        "b_watch": torch.from_numpy(np.bincount(train.bin, minlength=bins) + 1.0).log().float()[None],
        "b_leave": torch.full((1, bins), np.log(leave_rate / (1 - leave_rate))),
    }
    weights = {name: values.expand(config.members, -1, -1).clone() for name, values in shared.items()}
    for name, inputs in (("w0", features.shape[1]), ("w1", width)):
        weights[name] = torch.randn(config.members, inputs, width, generator=generator) / inputs**0.5
    return weights
