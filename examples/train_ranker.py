"""Train rankers with PPO, compare them in a study, and check that study against the generator's truth.

    pip install '.[rl]'
    python examples/train_ranker.py --out runs/ranker

One ranker is rewarded for minutes watched. The other is too, but loses for each minute of a long session.
"""

import argparse
from pathlib import Path
from typing import Any

import numba
import numpy as np
import polars as pl
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

import addictsim
from addictsim.logs.synthetic import generate_log
from addictsim.logs.synthetic.world import World, population_of, rules_of, step

LONG_MINUTES = 8.0
SESSIONS_AT_ONCE = 256


class Batched(VecEnv):
    """Gives Stable-Baselines3 a vector environment, which is far faster than many single ones."""

    def __init__(self, envs: Any) -> None:
        self.envs = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self) -> np.ndarray:
        """Start all sessions."""
        return self.envs.reset(seed=self._seeds[0])[0]

    def step_async(self, actions: np.ndarray) -> None:
        """Keep the actions for `step_wait`."""
        self.actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        """Show one video in each session, and replace those that end."""
        _, rewards, left, truncated, _ = self.envs.step(self.actions)
        observations, _ = self.envs.reset(options={"reset_mask": left | truncated})
        return observations, rewards, left | truncated, [{} for _ in rewards]

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        """The same for every session."""
        return [getattr(self.envs, attr_name)] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = None  # the base class asks for them, and PPO calls none


class Scorer(nn.Module):
    """Scores every video on offer with one small network, so that their order does not have to be learned."""

    def __init__(self, choices: int, columns: int) -> None:
        super().__init__()
        self.shape, self.latent_dim_pi, self.latent_dim_vf = (-1, choices, columns), choices, 32
        self.actor = nn.Sequential(nn.Linear(columns, 32), nn.Tanh(), nn.Linear(32, 1))
        self.critic = nn.Sequential(nn.Linear(columns, 32), nn.Tanh())

    def forward_actor(self, observations: torch.Tensor) -> torch.Tensor:
        """Each action's logit."""
        return self.actor(observations.view(self.shape)).squeeze(-1)

    def forward_critic(self, observations: torch.Tensor) -> torch.Tensor:
        """What the session's value is read from."""
        return self.critic(observations.view(self.shape).mean(1))

    def forward(self, observations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Both."""
        return self.forward_actor(observations), self.forward_critic(observations)


class RankingPolicy(ActorCriticPolicy):
    """PPO's policy, with the scores of a `Scorer` as its logits."""

    def _build_mlp_extractor(self) -> None:
        self.mlp_extractor = Scorer(*self.observation_space.shape)

    def _build(self, lr_schedule: Any) -> None:
        super()._build(lr_schedule)
        self.action_net = nn.Identity()


def train_ranker(run: addictsim.Run, reward: str, steps: int, seed: int) -> addictsim.Agent:
    """A ranker that has learned from this many simulated views."""
    envs = Batched(run.environment(SESSIONS_AT_ONCE, reward=reward, long_minutes=LONG_MINUTES))
    settings = {"n_steps": 32, "batch_size": 1024, "n_epochs": 4, "learning_rate": 0.01, "gae_lambda": 0.8}
    return addictsim.Agent(PPO(RankingPolicy, envs, seed=seed, device="cpu", **settings).learn(steps))


class TrueUsers:
    """The generator's own users as a simulator. A study with it gives the truth that the fast simulator estimates."""

    def __init__(self, world: World) -> None:
        self.world = np.random.default_rng(world.seed), rules_of(world), population_of(world)
        self.states, self.leaves = np.zeros((0, 4)), {}

    def watch(self, views: pl.DataFrame, history: pl.DataFrame) -> np.ndarray:
        """The generator decides at once how long each user watches and whether they then leave."""
        columns = views.select("session", "user_id", "video_id", "position").cast(pl.Int64).to_numpy()
        if views["position"][0] == 0:
            self.states = np.zeros((views["session"].max() + 1, 4))
        seconds, self.leaves[views["position"][0]] = true_views(*self.world, self.states, columns)
        return seconds

    def leave(self, views: pl.DataFrame, history: pl.DataFrame) -> np.ndarray:
        """What `watch` decided. In a study, all the views of a call have one position."""
        return self.leaves[views["position"][0]]


@numba.njit
def true_views(rng: Any, rules: Any, traits: Any, states: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The seconds watched, and whether the user left, for each row of session, user, video and position."""
    answers = np.empty((2, len(columns)))
    for row, (session, user, video, position) in enumerate(columns):
        answers[0, row], answers[1, row] = step(rng, rules, traits, states[session], user, video, position)
    return answers


def compare_rankers(run: addictsim.Run, world: World, steps: int, **study: Any) -> pl.DataFrame:
    """Each ranker's changes from the logged order, as estimated and as they truly are."""
    rankers = {reward: train_ranker(run, reward, steps, world.seed) for reward in ("minutes", "tradeoff")}
    truth = {"true": TrueUsers(world)}
    addictsim.whatif(run, custom=rankers, simulators=truth, long_minutes=LONG_MINUTES, quiet=True, **study)

    rows = []
    for name in rankers:
        fast, true = (run.study.simulators[simulator].policies[name] for simulator in ("fast", "true"))
        for outcome in ("minutes_per_session", "long_session_share"):
            change, true_change = getattr(fast, outcome).change, getattr(true, outcome).change
            rows.append({"reward": name, "outcome": outcome, **dict(change), "true": true_change.mean})
    return pl.DataFrame(rows).rename({"mean": "change"})


def main() -> None:
    """Generate a log, fit a simulator to it, and print the comparison."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("runs/ranker"), help="The run folder.")
    parser.add_argument("--users", type=int, default=1500)
    parser.add_argument("--steps", type=int, default=200_000, help="Simulated views that each ranker learns from.")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    world = World(users=options.users, seed=options.seed)
    run = addictsim.train(addictsim.audit(generate_log(world), options.out), simulator="fast")
    with pl.Config(float_precision=3):
        print(compare_rankers(run, world, options.steps))


if __name__ == "__main__":
    main()
