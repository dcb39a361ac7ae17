"""Train the networks that forecast a user's day, all members in one batch. Only training needs PyTorch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from addictsim.addiction.days.outcomes import WEEK
from addictsim.basics import Array, Progress, Rows

_WIDTH = 32
_EPOCHS, _PASSED_DAYS = 12, 2_500_000
_BATCHES, _BATCH_LIMITS = 64, (32, 1024)
_LEARNING_RATE, _WEIGHT_DECAY = 1e-2, 0.1
_CALENDAR_SPREAD = 0.5
"""The prior spread, in logits, of what a date does to all users."""


@dataclass(frozen=True)
class Examples(Rows):
    """Days of users who had been seen before."""

    inputs_nf: Array
    bin: Array
    """Of the day's minutes, and -1 for a day without use."""
    date: Array
    """From 0."""
    weight_nm: Array


def train_networks(examples: Examples, shapes_sk: Array, seed: int, progress: Progress) -> dict[str, Array]:
    """Maximise the likelihood. The first output is the log odds of any use, and the others weight `shapes_sk`.

    Each date adds to the first two outputs of all users, so that a holiday is not taken for a change in their level.
    """
    rng, rows, dates = np.random.default_rng(seed), len(examples), int(examples.date.max()) + 1
    weights = _initial_weights(examples, shapes_sk, dates, torch.Generator().manual_seed(seed))
    epochs = min(_EPOCHS, -(-_PASSED_DAYS // rows))
    batches = -(-rows // int(np.clip(rows // _BATCHES, *_BATCH_LIMITS)))
    groups: list[dict[str, Any]] = [
        {"params": [own for name, own in weights.items() if name.startswith("w")]},
        {"params": [own for name, own in weights.items() if not name.startswith("w")], "weight_decay": 0},
    ]
    optimiser = torch.optim.AdamW(groups, _LEARNING_RATE, weight_decay=_WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, epochs * batches)
    same_weekday_dd = functional.normalize(
        ((torch.arange(dates)[:, None] - torch.arange(dates)) % WEEK == 0).float(), 1
    )
    for epoch in range(epochs):
        for batch in np.array_split(rng.permutation(rows), batches):
            optimiser.zero_grad()
            prior = (weights["dates"] ** 2).sum() / (2 * _CALENDAR_SPREAD**2 * rows)
            (_loss(weights, examples[batch], torch.from_numpy(shapes_sk)) + prior).backward()
            optimiser.step()
            with torch.no_grad():  # what the dates of one weekday share is for the networks, which can forecast it
                weights["dates"] -= same_weekday_dd @ weights["dates"]
            schedule.step()
        progress(epoch + 1, epochs)
    return {name: own.detach().numpy() for name, own in weights.items()}


def _loss(weights: dict[str, Tensor], batch: Examples, shapes_sk: Tensor) -> Tensor:
    inputs, label, date, weight_nm = map(torch.from_numpy, vars(batch).values())
    inputs, active = inputs.expand(len(weights["w0"]), -1, -1), label >= 0
    hidden = torch.baddbmm(weights["b0"], inputs, weights["w0"]).relu()
    hidden = hidden + torch.baddbmm(weights["b1"], hidden, weights["w1"]).relu()
    out = torch.baddbmm(torch.baddbmm(weights["b_out"], hidden, weights["w_out"]), inputs, weights["w_linear"])
    out = out + functional.pad(weights["dates"][date], (0, len(shapes_sk) - 1))
    use = functional.binary_cross_entropy_with_logits(
        out[..., 0], active.float().expand(len(out), -1), weight_nm.T, reduction="sum"
    )
    log_chances = (out[:, active, 1:] @ shapes_sk + weights["bins"]).log_softmax(-1)
    size = log_chances.gather(-1, label[active].expand(len(out), -1)[..., None])[..., 0]
    return (use - (size * weight_nm[active].T).sum()) / weight_nm.numel()


def _initial_weights(examples: Examples, shapes_sk: Array, dates: int, generator: torch.Generator) -> dict[str, Tensor]:
    """Networks that start out giving the plain frequencies."""
    members, features, outputs = examples.weight_nm.shape[1], examples.inputs_nf.shape[1], 1 + len(shapes_sk)
    idle, *counts = np.bincount(examples.bin + 1, minlength=shapes_sk.shape[1] + 1) + 0.5
    weights = {
        "w0": torch.randn(members, features, _WIDTH, generator=generator) / features**0.5,
        "w1": torch.randn(members, _WIDTH, _WIDTH, generator=generator) / _WIDTH**0.5 / 2,
        "w_out": torch.zeros(members, _WIDTH, outputs),
        "w_linear": torch.zeros(members, features, outputs),
        "b0": torch.zeros(members, 1, _WIDTH),
        "b1": torch.zeros(members, 1, _WIDTH),
        "b_out": torch.zeros(members, 1, outputs),
        "bins": torch.tensor(np.log(counts), dtype=torch.float32).repeat(members, 1, 1),
        "dates": torch.zeros(dates, 2),
    }
    weights["b_out"][..., 0] = float(np.log(sum(counts) / idle))
    return {name: own.requires_grad_() for name, own in weights.items()}
