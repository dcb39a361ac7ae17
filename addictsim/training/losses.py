"""One lesson's loss, under any strategy, in pieces that each fit one forward pass."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from addictsim.addiction.utility import stock
from addictsim.basics import Array, Rows
from addictsim.simulators.llm.network import Network, Passage, answer_rows, batches
from addictsim.simulators.llm.simulator import policy
from addictsim.simulators.rollout import streams, uniform
from addictsim.training import objectives, rewards
from addictsim.training.lessons import Course, Examples, Lesson, Targets
from addictsim.training.rollouts import Group

LEAVING_BETA = 4.0
"""Leaving is rare and a session's length compounds every error in it, so it is held closer to the fast simulator."""


@dataclass(frozen=True)
class Taken(Rows):
    """Answers that a rollout gave, with their session's reward."""

    prior_n2k: Array
    bin: Array
    log_p: Array
    reward: Array
    advantage: Array
    share: Array
    """η to the power of the views still to come (Eq. 14). It scales the advantage, as it would cancel in Eq. 13."""


@dataclass(frozen=True)
class Piece:
    passages: list[Passage]
    views: Targets | Taken


@dataclass(frozen=True)
class Terms:
    """For each view of a piece."""

    loss: Tensor
    measures: Tensor
    """Reward, KL and entropy, along the first axis."""
    rollout_gap: float


def split_up(passages: list[Passage], views: Targets | Taken, own: slice, max_tokens: int) -> Iterator[Piece]:
    rows, passages = answer_rows(passages)[own], passages[own]
    for batch in batches(passages, max_tokens):
        yield Piece([passages[index] for index in batch], views[[row for index in batch for row in rows[index]]])


class Objective:
    def __init__(self, course: Course, network: Network, reward: rewards.Reward | None) -> None:
        self._course, self._config, self._network = course, course.config, network
        self._reward = reward or (rewards.utility_reward if course.config.reward == "utility" else None)

    def pieces(self, lesson: Lesson, groups: list[Group], own: slice, max_tokens: int) -> list[Piece]:
        pieces = list(split_up(lesson.examples.passages, lesson.examples.targets, own, max_tokens))
        if groups:
            taken = Taken.join([self._taken(group, lesson) for group in groups])
            pieces += split_up(
                [passage for group in groups for passage in group.passages], taken, slice(None), max_tokens
            )
        return pieces

    def terms(self, piece: Piece, lesson: Lesson) -> Terms:
        config, views = self._config, piece.views
        prior, label = self._tensor(views.prior_n2k), self._tensor(views.bin)[:, None]
        reference, reference_leave = self._reference(piece.passages, prior)
        outputs = self._network(piece.passages)
        log_p, leave = policy(outputs, prior, config)
        kl = objectives.exact_kl(log_p, reference)
        loss, reward, gap = torch.zeros_like(kl), torch.zeros_like(kl)[:, None], 0.0
        if lesson.phase == "sft":
            loss -= log_p.gather(1, label)[:, 0]
        else:
            if isinstance(views, Targets):
                answers, reward = self._answer(views, log_p.detach().exp().cpu().numpy(), lesson)
                behaviour, share = log_p.detach().gather(1, answers), torch.ones_like(reward)
                advantage = objectives.group_advantage(reward, config.scale_advantage)
            else:
                columns = (views.log_p, views.reward, views.advantage, views.share)
                answers, (behaviour, reward, advantage, share) = label, (self._tensor(c)[:, None] for c in columns)
            taken = log_p.gather(1, answers)
            gap = (taken - behaviour).abs().max().item()
            if config.strategy == "ppo":
                error = reward - outputs[:, -1:]
                advantage, loss = error.detach(), error.square().mean(-1) / 2
            penalty = kl if config.kl == "exact" else objectives.sampled_kl(taken, reference.gather(1, answers))
            loss = (
                loss
                + objectives.clipped_loss(taken, behaviour, advantage * share, config.epsilon)
                + config.beta * penalty
            )
        if isinstance(views, Targets) and config.leaving:
            # Whether the user left is on record, so there is nothing to gain from sampling it.
            stays, prior_stays = (objectives.two_way(odds.gather(1, label)[:, 0]) for odds in (leave, reference_leave))
            loss = loss - stays.gather(1, self._tensor(views.left).long()[:, None])[:, 0]
            if config.prior:
                loss = loss + LEAVING_BETA * objectives.exact_kl(stays, prior_stays)
        entropy = -(log_p.exp() * log_p).sum(-1)
        # A rollout's view is one of G attempts at a logged view, and together they weigh as much as one.
        weight = 1 if isinstance(views, Targets) else 1 / config.group_size
        return Terms(loss * weight, torch.stack([reward.mean(-1), kl, entropy]).detach() * weight, gap)

    def idle(self) -> Tensor:
        """A loss of zero, from the same passes through the network as `terms` makes."""
        passages = [Passage([0], [0])]
        self._reference(passages, self._tensor(np.zeros((1, 2, len(self._course.basis.bins)))))
        return self._network(passages).sum() * 0

    @torch.no_grad()
    def crps(self, examples: Examples, max_tokens: int) -> float:
        """Over the bins' centres, in units of C."""
        total = 0.0
        for piece in split_up(examples.passages, examples.targets, slice(None), max_tokens):
            assert isinstance(piece.views, Targets)
            log_p, _ = policy(self._network(piece.passages), self._tensor(piece.views.prior_n2k), self._config)
            below = log_p.exp().cumsum(-1)[:, :-1].cpu().numpy()
            truth = np.arange(below.shape[1]) >= piece.views.bin[:, None]
            total += ((below - truth) ** 2 * np.diff(piece.views.centres_nk)).sum()
        return total / len(examples.targets)

    @torch.no_grad()
    def _reference(self, passages: list[Passage], prior: Tensor) -> tuple[Tensor, Tensor]:
        if self._config.prior:
            return prior[:, 0].log_softmax(-1), prior[:, 1]
        with self._network.model.disable_adapter():
            return policy(self._network(passages), prior, self._config)

    def _answer(self, views: Targets, chance_nk: Array, lesson: Lesson) -> tuple[Tensor, Tensor]:
        """Draw a group of answers for each view, and reward them. The draws do not depend on who makes them."""
        course, centres = self._course, views.centres_nk
        draws = uniform(streams(course.seed, lesson.step, views.id[:, None], np.arange(self._config.group_size)))
        chosen = (draws[..., None] >= chance_nk.cumsum(-1)[:, None, :-1]).sum(-1)

        def answers(consumption_ng: Array) -> rewards.Answers:
            stocks = np.broadcast_to(views.stock[:, None, None], (*consumption_ng.shape, 1))
            logged, coefficients = (
                np.take_along_axis(centres, views.bin[:, None], 1),
                course.coefficients(views.user, lesson.phase),
            )
            return rewards.Answers(
                consumption_ng[..., None], stocks, logged, views.stock[:, None], coefficients, np.ones(1)
            )

        if self._reward:
            reward = rewards.checked(self._reward, answers(np.take_along_axis(centres, chosen, 1)))
        else:
            reward = np.take_along_axis(rewards.exact_energy(answers(centres), chance_nk, course.spread), chosen, 1)
        return self._tensor(chosen), self._tensor(reward)

    def _taken(self, group: Group, lesson: Lesson) -> Taken:
        course, config, logged = self._course, self._config, group.logged
        size, length = group.consumption_gj.shape
        place = np.arange(length)
        stocks = stock(group.consumption_gj.ravel(), np.tile(place, size), course.basis.utility).reshape(
            1, size, length
        )
        answers = rewards.Answers(
            group.consumption_gj[None],
            stocks,
            logged.consumption[None],
            stock(logged.consumption, place, course.basis.utility)[None],
            course.coefficients(logged.context.showing.user[:1], lesson.phase),
            config.phi ** (place + 1),
        )
        if self._reward:
            reward = rewards.checked(self._reward, answers)[0]
        else:
            reward = rewards.sampled_energy(answers, course.spread, centred=config.strategy != "ppo")[0]
        advantage = objectives.group_advantage(torch.from_numpy(reward), config.scale_advantage).numpy()
        share = (0.0 if config.ablation == "sparse-reward" else config.eta) ** place[::-1]
        return Taken(
            group.prior_n2k,
            group.bin,
            group.log_p,
            reward.repeat(length),
            advantage.repeat(length),
            np.tile(share, size),
        )

    def _tensor(self, values: Array) -> Tensor:
        return torch.tensor(
            values, dtype=torch.float32 if values.dtype.kind == "f" else None, device=self._network.device
        )
