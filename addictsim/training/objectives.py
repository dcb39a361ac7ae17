"""The losses, for each view. This module needs only torch."""

import torch
from torch import Tensor


def group_advantage(reward_ng: Tensor, scale: bool) -> Tensor:
    """Eq. 13, with or without its division."""
    centred = reward_ng - reward_ng.mean(-1, keepdim=True)
    return centred / (reward_ng.std(-1, keepdim=True) + 1e-4) if scale else centred


def clipped_loss(log_p_ng: Tensor, behaviour_ng: Tensor, advantage_ng: Tensor, epsilon: float) -> Tensor:
    """Minus the clipped surrogate of Eq. 12, which PPO shares.

    `behaviour_ng` is what the sampler itself reported, so the ratio also corrects for its age and its rounding.
    """
    ratio = (log_p_ng - behaviour_ng).exp()
    return -torch.minimum(ratio * advantage_ng, ratio.clamp(1 - epsilon, 1 + epsilon) * advantage_ng).mean(-1)


def exact_kl(log_p_nk: Tensor, reference_nk: Tensor) -> Tensor:
    """The divergence from the reference, summed over all bins."""
    return (log_p_nk.exp() * (log_p_nk - reference_nk)).sum(-1)


def sampled_kl(log_p_ng: Tensor, reference_ng: Tensor) -> Tensor:
    """The estimator in Shao et al. (2024), Eq. 4."""
    gap = reference_ng - log_p_ng
    return (gap.exp() - gap - 1).mean(-1)


def two_way(log_odds: Tensor) -> Tensor:
    """Log-probabilities of no and yes."""
    return torch.nn.functional.logsigmoid(torch.stack([-log_odds, log_odds], dim=-1))
