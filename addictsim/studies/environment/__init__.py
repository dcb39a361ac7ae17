"""Gymnasium environments in which an agent picks each next video for a simulated user."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from addictsim.basics import Array, InputError
from addictsim.simulators.fast import FastSimulator
from addictsim.simulators.features import Features
from addictsim.simulators.interface import Simulator
from addictsim.simulators.own import OwnSimulator
from addictsim.studies.environment.days import DayEpisodes, Futures
from addictsim.studies.environment.episodes import EnvironmentConfig, Episodes
from addictsim.studies.live import DAY_OBSERVATION_NAMES, OBSERVATION_NAMES

__all__ = ["DAY_OBSERVATION_NAMES", "OBSERVATION_NAMES", "EnvironmentConfig", "FeedEnv", "FeedVectorEnv"]


def _episodes(
    basis: Features, simulator: Simulator, config: EnvironmentConfig | None, futures: Futures | None
) -> Episodes:
    config = config or EnvironmentConfig()
    if config.days and not futures:
        raise InputError("An environment over days needs the run's forecast of them: make it with Run.environment.")
    return DayEpisodes(basis, simulator, config, futures) if futures else Episodes(basis, simulator, config)


class FeedEnv(gymnasium.Env[Array, Any]):
    """One session of a random user, played by one of the simulator's refits. It ends when the user leaves.

    With `futures`, it is all of the user's sessions in the coming days.
    `reset(options={"user_ids": [...]})` draws the user from those. `info` holds codes: rows of the catalog's tables.
    """

    def __init__(
        self,
        basis: Features,
        simulator: Simulator,
        config: EnvironmentConfig | None = None,
        futures: Futures | None = None,
    ) -> None:
        self._episodes, self._running = _episodes(basis, simulator, config, futures), False
        self.observation_space = self._episodes.observation_space
        self.action_space = spaces.Discrete(self._episodes.config.choices)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """Start a session."""
        super().reset(seed=seed)
        self._episodes.open(1, self.np_random, options)
        self._running = True
        return self._offer()

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Show one of the videos on offer."""
        if not self._running:
            raise gymnasium.error.ResetNeeded("No session is running: call reset() first.")
        facts, left, cut = self._episodes.watch(np.zeros(1, np.int64), np.reshape(action, 1), self.np_random)
        self._running = not (left[0] or cut[0])
        observation, info = self._offer()
        info |= {name: values[0].item() for name, values in facts.items()}
        return observation, float(self._episodes.reward(facts)[0]), bool(left[0]), bool(cut[0]), info

    def _offer(self) -> tuple[Array, dict[str, Any]]:
        observation, info = self._episodes.offer(self.np_random)
        return observation[0], {name: values[0] for name, values in info.items()}


class FeedVectorEnv(VectorEnv[Array, Array, Array]):
    """Many `FeedEnv` sessions in one batch. A session that has ended is replaced at the next step."""

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # type: ignore[misc]

    def __init__(
        self,
        basis: Features,
        simulator: Simulator,
        num_envs: int,
        config: EnvironmentConfig | None = None,
        futures: Futures | None = None,
    ) -> None:
        if not isinstance(simulator, FastSimulator | OwnSimulator):
            raise InputError(
                "The vector environment needs the fast simulator or your own: for an LLM, use several FeedEnv."
            )
        if num_envs < 1:
            raise InputError("num_envs must be at least 1.")
        self._episodes, self.num_envs = _episodes(basis, simulator, config, futures), num_envs
        self._ended: Array | None = None
        self._no_facts: dict[str, Array] = {}
        """What `info` gets when every episode has just ended, so that the simulator has nothing to play."""
        self.single_observation_space = self._episodes.observation_space
        self.single_action_space = spaces.Discrete(self._episodes.config.choices)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """Start all episodes, or only those in `options["reset_mask"]`. The others then get new videos on offer."""
        super().reset(seed=seed)
        if self._ended is not None and options and "reset_mask" in options:
            rows = np.flatnonzero(options["reset_mask"])
            self._episodes.restart(rows, self.np_random)
            self._ended[rows] = False
        else:
            self._episodes.open(self.num_envs, self.np_random, options)
            self._ended = np.zeros(self.num_envs, bool)
        observation, info = self._episodes.offer(self.np_random)
        return observation, info | {f"_{name}": np.ones(self.num_envs, bool) for name in info}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """Show one of the videos on offer in each session."""
        if self._ended is None:
            raise gymnasium.error.ResetNeeded("No session is running: call reset() first.")
        if np.shape(actions) != (self.num_envs,):
            raise InputError(f"Give one action for each of the {self.num_envs} sessions.")
        running = ~self._ended
        left, cut = np.zeros((2, self.num_envs), bool)
        rows, reward, facts = np.flatnonzero(running), np.zeros(self.num_envs), self._no_facts
        if len(rows):
            facts, left[rows], cut[rows] = self._episodes.watch(rows, np.asarray(actions)[rows], self.np_random)
            reward[rows], self._no_facts = self._episodes.reward(facts), {name: own[:0] for name, own in facts.items()}
        self._episodes.restart(np.flatnonzero(self._ended), self.np_random)
        self._ended = left | cut
        observation, info = self._episodes.offer(self.np_random)
        info |= {f"_{name}": np.ones(self.num_envs, bool) for name in info}
        for name, values in facts.items():
            info[name], info[f"_{name}"] = np.zeros(self.num_envs, values.dtype), running.copy()
            info[name][running] = values
        return observation, reward, left, cut, info
