from itertools import product

import numpy as np
import pytest
import torch

from addictsim.training import rewards
from addictsim.training.objectives import group_advantage

CENTRES, SPREAD, COEFFICIENTS = np.array([0.2, 0.9, 1.5, 2.4]), np.array([0.5, 0.3]), np.array([2.0, 1.3, 0.1])


def answers(consumption_ng, logged):
    groups = len(consumption_ng)
    stock = np.full((*consumption_ng.shape, 1), 0.8)
    logged_nj, coefficients = np.full((groups, 1), logged), np.tile(COEFFICIENTS, (groups, 1))
    return rewards.Answers(consumption_ng[..., None], stock, logged_nj, stock[:, 0], coefficients, np.ones(1))


def true_gradient(logits, logged):
    """Of minus the energy score, by autograd, with Eq. 7 written out afresh."""
    logits, c = torch.tensor(logits, requires_grad=True), torch.tensor([*CENTRES, logged])
    points = torch.stack([c / 0.5, (2.0 * c - 1.3 * c**2 / 2 + 0.1 * c * 0.8) / 0.3], dim=1)
    distance, p = torch.cdist(points, points), logits.softmax(0)
    (p @ distance[:4, :4] @ p / 2 - p @ distance[:4, 4]).backward()
    return logits.grad.numpy()


@pytest.mark.parametrize("seed", range(3))
def test_both_energy_rewards_have_the_energy_scores_gradient(seed):
    logits = np.random.default_rng(seed).normal(size=4)
    p, truth = np.exp(logits) / np.exp(logits).sum(), true_gradient(logits, 0.9)
    score = np.eye(4) - p
    assert p * rewards.exact_energy(answers(CENTRES[None], 0.9), p[None], SPREAD)[0] @ score == pytest.approx(truth)

    size = 4
    groups = np.array(list(product(range(4), repeat=size)))
    for centred in (True, False):
        reward = rewards.sampled_energy(answers(CENTRES[groups], 0.9), SPREAD, centred)
        weight = group_advantage(torch.tensor(reward), scale=False).numpy() / (size - 1) if centred else reward / size
        assert np.einsum("n,ng,ngk->k", p[groups].prod(1), weight, score[groups]) == pytest.approx(truth)


def test_the_printed_reward_ignores_the_log():
    first, second = (rewards.utility_reward(answers(CENTRES[None], logged)) for logged in (0.2, 2.4))
    assert (first == second).all()
    assert first[0] == pytest.approx(2.0 * CENTRES - 0.65 * CENTRES**2 + 0.08 * CENTRES)
