"""Train the fast simulator's networks, all members in one batch. Only training needs PyTorch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from addictsim.basics import Array, Progress
from addictsim.simulators.config import FastConfig

SHAPES = 4
"""Smooth curves over the bins (a constant, a tilt, ...). They let a small log share what it learns between bins."""
_CHUNK = 1024
_MIN_BATCHES = 64
"""A small log gets smaller batches, or it would stop after too few steps."""
_LEAVING_EVIDENCE = 2.5
"""Standard errors by which the network must improve on the logistic model of leaving before it is used."""


@dataclass(frozen=True)
class Examples:
    """The rows that the networks learn from."""

    inputs_nf: Array
    index_mn: Array
    """Each member's linear forecast of C, standardised."""
    leave_logit_mn: Array
    """Each member's logistic forecast, which the network may correct."""
    bin: Array
    left: Array
    weight_mn: Array


def train_networks(
    train: Examples, validation: Examples, bins: int, config: FastConfig, seed: int, progress: Progress
) -> dict[str, Array]:
    """Maximise the likelihood of training rows, and keep the epoch that does best on validation rows."""
    rng, views = np.random.default_rng(seed), len(train.bin)
    epochs = config.epochs_for(views)
    weights = _initial_weights(train, bins, config, torch.Generator().manual_seed(seed))
    free = [values for name, values in weights.items() if name.startswith("b") or name == "w_index"]
    decayed = [values for values in weights.values() if not any(values is own for own in free)]
    batches = max(-(-views // config.batch_views), min(_MIN_BATCHES, -(-views // 32)))
    groups: list[dict[str, Any]] = [{"params": decayed}, {"params": free, "weight_decay": 0}]
    optimiser = torch.optim.AdamW(groups, config.learning_rate, weight_decay=config.weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, epochs * batches)
    best_loss, best = np.inf, weights
    for epoch in range(epochs):
        for rows in np.array_split(rng.permutation(views), batches):
            optimiser.zero_grad()
            (_losses(weights, train, rows).sum(0) * torch.from_numpy(train.weight_mn[:, rows])).mean().backward()
            optimiser.step()
            schedule.step()
        loss = _held_out(weights, validation)[0].mean() if len(validation.bin) else -epoch
        if loss < best_loss:
            best_loss, best = loss, {name: values.detach().clone() for name, values in weights.items()}
        progress(epoch + 1, epochs)
    if len(validation.bin):
        plain = best | {"w_leave": torch.zeros_like(best["w_leave"])}
        gain = _held_out(plain, validation)[1] - _held_out(best, validation)[1]
        best = best if gain.mean() > _LEAVING_EVIDENCE * gain.std() / len(gain) ** 0.5 else plain
    else:
        best["w_leave"].zero_()
    best["w_out"] = _output_layer(best)
    return {name: best[name].numpy() for name in ("w0", "w_index", "b0", "w1", "b1", "w_out", "b_watch")}


def _output_layer(weights: dict[str, Tensor]) -> Tensor:
    """From the last hidden layer to each bin's logit and, in the last column, the correction to leaving."""
    bins = weights["w_watch"].shape[-1]
    shapes = torch.cos(torch.pi * torch.arange(SHAPES)[:, None] * (torch.arange(bins) + 0.5) / bins)
    return torch.cat([weights["w_watch"] + weights["w_smooth"] @ shapes, weights["w_leave"]], dim=-1)


def _losses(weights: dict[str, Tensor], examples: Examples, rows: Array | slice) -> Tensor:
    """(watch, leave) × member × view."""
    inputs, label, left = (torch.from_numpy(own[rows]) for own in (examples.inputs_nf, examples.bin, examples.left))
    index, offset = (torch.from_numpy(own[:, rows]) for own in (examples.index_mn, examples.leave_logit_mn))
    members = len(index)
    inputs = torch.cat([inputs.expand(members, -1, -1), index[..., None]], dim=-1)
    hidden = torch.baddbmm(weights["b0"], inputs, torch.cat([weights["w0"], weights["w_index"]], dim=1))
    hidden = torch.baddbmm(weights["b1"], functional.hardswish(hidden), weights["w1"])
    out = torch.bmm(functional.hardswish(hidden), _output_layer(weights))
    watch = (out[..., :-1] + weights["b_watch"]).log_softmax(-1).gather(-1, label.expand(members, -1)[..., None])
    leave = functional.binary_cross_entropy_with_logits(
        out[..., -1] + offset, left.expand(members, -1), reduction="none"
    )
    return torch.stack([-watch[..., 0], leave])


@torch.no_grad()
def _held_out(weights: dict[str, Tensor], examples: Examples) -> Array:
    """(watch, leave) × view: the loss of all members' mean forecast."""
    parts = [_losses(weights, examples, slice(first, first + _CHUNK)) for first in range(0, len(examples.bin), _CHUNK)]
    return -(-torch.cat(parts, dim=-1)).exp().mean(1).clamp(min=1e-30).log().numpy()


def _initial_weights(train: Examples, bins: int, config: FastConfig, generator: torch.Generator) -> dict[str, Tensor]:
    """Networks that start out giving the training rows' plain frequencies."""
    members, width, features = config.members, config.width, train.inputs_nf.shape[1]
    frequencies = torch.from_numpy(np.bincount(train.bin, minlength=bins) + 1.0).float()
    weights = {"b_watch": frequencies.log().expand(members, 1, -1).clone()}
    weights |= {name: torch.zeros(members, 1, width) for name in ("b0", "b1")}
    for name, outputs in (("w_smooth", SHAPES), ("w_watch", bins), ("w_leave", 1)):
        weights[name] = torch.zeros(members, width, outputs)
    for name, inputs, spread in (
        ("w0", features, 0.5 / features**0.5),
        ("w_index", 1, 0.7),
        ("w1", width, width**-0.5),
    ):
        weights[name] = spread * torch.randn(members, inputs, width, generator=generator)
    return {name: values.requires_grad_() for name, values in weights.items()}
