"""Rewards for a group of answers to one view, or of rollouts of one session."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from addictsim.addiction.utility import utility
from addictsim.basics import Array, InputError


@dataclass(frozen=True)
class Answers:
    """N groups of G attempts at J consecutive views. A view that is rewarded on its own has J = 1."""

    consumption_ngj: Array
    stock_ngj: Array
    logged_consumption_nj: Array
    logged_stock_nj: Array
    coefficients_n3: Array
    """a, b and w: the pooled ones in stage 1, the user's own in stage 2."""
    discount_j: Array
    """φ to the power of each view's place."""

    def totals(self, logged: bool = False) -> Array:
        """The discounted sums of C and of U (Eq. 10), along a new last axis."""
        consumption = self.logged_consumption_nj[:, None] if logged else self.consumption_ngj
        stock = self.logged_stock_nj[:, None] if logged else self.stock_ngj
        utilities = utility(self.coefficients_n3[:, None, None], consumption, stock)
        return np.stack([consumption @ self.discount_j, utilities @ self.discount_j], axis=-1)


type Reward = Callable[[Answers], Array]
"""A researcher's own reward: one number for each attempt, N × G."""


def utility_reward(answers: Answers) -> Array:
    """Eqs. 10 and 11 as printed."""
    return answers.totals()[..., 1]


def exact_energy(every_bin: Answers, chance_nk: Array, spread: Array) -> Array:
    """r(x) = -d(x, logged) + E d(x, x') for every bin x, with x' drawn from the policy.

    Its policy gradient is that of the energy score, which only the log's own distribution minimises.
    """
    to_logged, to_others = _distances(every_bin, spread)
    return np.einsum("nkl,nl->nk", to_others, chance_nk) - to_logged


def sampled_energy(answers: Answers, spread: Array, centred: bool) -> Array:
    """The same for sessions, where the expectation has to come from the rest of the group.

    Subtracting the group's mean takes a rollout's own distances away again, which G - 2 in place of G - 1 undoes.
    """
    to_logged, to_others = _distances(answers, spread)
    return to_others.sum(-1) / (to_others.shape[-1] - 1 - centred) - to_logged


def checked(reward: Reward, answers: Answers) -> Array:
    """Call a reward, and refuse a result of the wrong shape."""
    rewards, shape = np.asarray(reward(answers), float), answers.consumption_ngj.shape[:2]
    if rewards.shape != shape or not np.isfinite(rewards).all():
        raise InputError(
            f"The reward must give a finite number for each attempt, of shape {shape}, not {rewards.shape}."
        )
    return rewards


def _distances(answers: Answers, spread: Array) -> tuple[Array, Array]:
    """Euclidean, over C and U in standard deviations. U alone would not do: two watch times share each U."""
    scale = spread * np.linalg.norm(answers.discount_j)
    points, logged = answers.totals() / scale, answers.totals(logged=True) / scale
    return np.linalg.norm(points - logged, axis=-1), np.linalg.norm(points[:, :, None] - points[:, None], axis=-1)
