"""One batch's loss, under any strategy, in microbatches that each fit one forward pass."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from addictsim.addiction.utility import stock
from addictsim.basics import Array, Rows
from addictsim.simulators.llm.network import Network, TokenSequence
from addictsim.simulators.llm.prompts import Prompts
from addictsim.simulators.llm.readout import Given, Readout, pick
from addictsim.simulators.rollout import streams, uniform
from addictsim.training import objectives, rewards
from addictsim.training.batches import Batch, Group, Targets, TrainingSetup

LEAVING_BETA = 4.0
"""Leaving is rare and a session's length compounds every error in it, so letters are held closer to the prior."""


@dataclass(frozen=True)
class RolloutSteps(Rows):
    """Answers that a rollout gave, with their session's reward."""

    given: Given
    bin: Array
    log_p: Array
    reward: Array
    advantage: Array
    share: Array
    """η to the power of the views still to come (Eq. 14). It scales the advantage, as it would cancel in Eq. 13."""


@dataclass(frozen=True)
class Microbatch:
    """As much of a batch as fits one forward pass."""

    prompts: Prompts
    views: Targets | RolloutSteps


@dataclass(frozen=True)
class Terms:
    """For each view of a microbatch."""

    loss: Tensor
    measures: Tensor
    """Reward, KL and entropy, along the first axis."""
    rollout_gap: float


class Objective:
    """The loss of the configured strategy (Eqs. 10 to 14)."""

    def __init__(self, setup: TrainingSetup, network: Network, readout: Readout, reward: rewards.Reward | None) -> None:
        self._course, self._config, self._network = setup, setup.config, network
        self._readout = readout
        self._reward = reward or (rewards.utility_reward if setup.config.reward == "utility" else None)

    def microbatches(self, batch: Batch, groups: list[Group], own: slice, max_tokens: int) -> list[Microbatch]:
        """This rank's logged views, and then its rollouts."""

        def split_up(prompts: Prompts, views: Targets | RolloutSteps, share: slice) -> list[Microbatch]:
            prompts = prompts.only(self._readout.texts_p) if self._config.prompt == "words" else prompts
            return [Microbatch(prompts[rows], views[rows]) for rows in prompts.passes(share, max_tokens)]

        microbatches = split_up(batch.examples.prompts, batch.examples.targets, own)
        if groups:
            taken = RolloutSteps.join([self._taken(group, batch) for group in groups])
            microbatches += split_up(Prompts.join([group.prompts for group in groups]), taken, slice(None))
        return microbatches

    def terms(self, microbatch: Microbatch, batch: Batch) -> Terms:
        """One forward pass."""
        config, views = self._config, microbatch.views
        label = self._tensor(views.bin)[:, None]
        reference, reference_leave = self._reference(microbatch)
        log_p, leave, value = self._policy(microbatch)
        kl = objectives.exact_kl(log_p, reference)
        loss, reward, gap = torch.zeros_like(kl), torch.zeros_like(kl)[:, None], 0.0
        if batch.phase == "sft":
            loss -= log_p.gather(1, label)[:, 0]
        else:
            if isinstance(views, Targets):
                answers, reward = self._answer(views, log_p.detach().exp().cpu().numpy(), batch)
                behaviour, share = log_p.detach().gather(1, answers), torch.ones_like(reward)
                advantage = objectives.group_advantage(reward, config.scale_advantage)
            else:
                columns = (views.log_p, views.reward, views.advantage, views.share)
                answers, (behaviour, reward, advantage, share) = label, (self._tensor(c)[:, None] for c in columns)
            taken = log_p.gather(1, answers)
            gap = (taken - behaviour).abs().max().item()
            if config.strategy == "ppo":
                error = reward - value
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
            if config.prior and config.prompt != "words":
                loss = loss + LEAVING_BETA * objectives.exact_kl(stays, prior_stays)
        entropy = -(log_p.exp() * log_p).sum(-1)
        # A rollout's view is one of G attempts at a logged view, and together they weigh as much as one.
        weight = 1 if isinstance(views, Targets) else 1 / config.group_size
        return Terms(loss * weight, torch.stack([reward.mean(-1), kl, entropy]).detach() * weight, gap)

    def idle(self) -> Tensor:
        """A loss of zero, from the same passes through the network as `terms` makes."""
        sequences = [TokenSequence([0], [0])]
        if not self._config.prior:
            with torch.no_grad():
                self._network(sequences)
        return self._network(sequences).sum() * 0

    def _policy(self, microbatch: Microbatch) -> tuple[Tensor, Tensor, Tensor]:
        """What `Readout.policy` gives, and PPO's value."""
        network, sequences, answer_np = self._network, microbatch.prompts.sequences, microbatch.prompts.answer_np
        outputs = network(sequences) if sequences else self._tensor(np.zeros((0, len(network.head.rows) + 1)))
        said, value = self._readout.said(outputs[:, :-1], answer_np, self._config), pick(outputs[:, -1:], answer_np)
        return *self._readout.policy(said, microbatch.views.given, self._config), value.sum(1)

    @torch.no_grad()
    def _reference(self, microbatch: Microbatch) -> tuple[Tensor, Tensor]:
        if self._config.prior:
            watch, leave = self._tensor(microbatch.views.given.prior_n2k).unbind(1)
            return watch.log_softmax(-1), leave
        with self._network.model.disable_adapter():
            return self._policy(microbatch)[:2]

    def _answer(self, views: Targets, chance_nk: Array, batch: Batch) -> tuple[Tensor, Tensor]:
        """Draw a group of answers for each view, and reward them. The draws do not depend on who makes them."""
        setup, centres = self._course, views.given.centres_nk
        draws = uniform(streams(setup.seed, batch.step, views.id[:, None], np.arange(self._config.group_size)))
        chosen = (draws[..., None] >= chance_nk.cumsum(-1)[:, None, :-1]).sum(-1)

        def answers(consumption_ng: Array) -> rewards.Answers:
            stocks = np.broadcast_to(views.stock[:, None, None], (*consumption_ng.shape, 1))
            logged, coefficients = (
                np.take_along_axis(centres, views.bin[:, None], 1),
                setup.coefficients(views.user, batch.phase),
            )
            return rewards.Answers(
                consumption_ng[..., None], stocks, logged, views.stock[:, None], coefficients, np.ones(1)
            )

        if self._reward:
            reward = rewards.checked(self._reward, answers(np.take_along_axis(centres, chosen, 1)))
        else:
            reward = np.take_along_axis(rewards.exact_energy(answers(centres), chance_nk, setup.spread), chosen, 1)
        return self._tensor(chosen), self._tensor(reward)

    def _taken(self, group: Group, batch: Batch) -> RolloutSteps:
        setup, config, logged = self._course, self._config, group.logged
        size, length = group.consumption_gj.shape
        place = np.arange(length)
        stocks = stock(group.consumption_gj.ravel(), np.tile(place, size), setup.basis.utility).reshape(1, size, length)
        answers = rewards.Answers(
            group.consumption_gj[None],
            stocks,
            logged.consumption[None],
            stock(logged.consumption, place, setup.basis.utility)[None],
            setup.coefficients(logged.context.showing.user[:1], batch.phase),
            config.phi ** (place + 1),
        )
        if self._reward:
            reward = rewards.checked(self._reward, answers)[0]
        else:
            reward = rewards.sampled_energy(answers, setup.spread, centred=config.strategy != "ppo")[0]
        advantage = objectives.group_advantage(torch.from_numpy(reward), config.scale_advantage).numpy()
        share = (0.0 if config.ablation == "sparse-reward" else config.eta) ** place[::-1]
        return RolloutSteps(
            group.given,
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
