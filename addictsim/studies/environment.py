"""Gymnasium environments in which an agent picks each next video for a simulated user."""

from typing import Any, ClassVar, Literal

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from pydantic import Field

from addictsim.addiction.utility import to_seconds
from addictsim.basics import Array, InputError, Settings
from addictsim.simulators.fast import FastSimulator
from addictsim.simulators.features import FEATURE_NAMES, Features
from addictsim.simulators.interface import Simulator
from addictsim.simulators.rollout import Sessions
from addictsim.studies.design import untestable_reasons

OBSERVATION_NAMES = [
    "click_score",
    "expected_consumption",
    "full_consumption",
    "same_category",
    "category_recent",
    "log_position",
    "log_minutes",
    "last_consumption",
    "long_stock",
]
"""The columns of an observation, which has one row for each video on offer."""
_COLUMNS = [FEATURE_NAMES.index(name) for name in OBSERVATION_NAMES[1:]]
_BOUND = 100.0


class EnvironmentConfig(Settings):
    """What an agent chooses from, and what it is rewarded for."""

    choices: int = Field(10, ge=1, le=1000)
    """Videos on offer at each step, drawn afresh by their popularity in the training rows."""
    horizon: int = Field(200, ge=1)
    """An episode is truncated after this many views."""
    reward: Literal["preference", "minutes"] = "preference"
    """Click score plus completion (Eq. 5), or minutes watched. `info` holds both."""


class _Episodes:
    """The sessions of either environment, and the videos on offer to each."""

    def __init__(self, basis: Features, simulator: Simulator, config: EnvironmentConfig) -> None:
        if reason := untestable_reasons(basis).get("nfm"):
            raise InputError(f"An agent's order cannot be tested on this log: {reason}. Use a fuller log.")
        self.basis, self.simulator, self.config = basis, simulator, config
        videos = np.arange(len(basis.catalog.videos), dtype=np.int32)
        self.popularity = np.cumsum(basis.habits.views("video", basis.catalog.show(videos * 0, videos)))
        self.observation_space = spaces.Box(-_BOUND, _BOUND, (config.choices, len(OBSERVATION_NAMES)), np.float32)

    def open(self, count: int, rng: np.random.Generator, options: dict[str, Any] | None) -> None:
        self.users = np.arange(len(self.basis.catalog.users), dtype=np.int32)
        if options and "user_ids" in options:
            self.users = self.basis.catalog.user_codes([str(user_id) for user_id in options["user_ids"]])
            if not len(self.users) or self.users.min() < 0:
                raise InputError("user_ids must name at least one user, and only users of `run.sample`.")
        member = rng.integers(self.simulator.members, size=count)
        self.sessions = Sessions(self.basis, self.simulator, np.zeros(count, np.uint64), member)
        self.user, self.views = np.zeros(count, np.int32), np.zeros(count, np.int64)
        self.restart(np.arange(count), rng)

    def restart(self, rows: Array, rng: np.random.Generator) -> None:
        self.sessions.restart(rows, rng.integers(2**63, size=len(rows)))
        self.user[rows], self.views[rows] = rng.choice(self.users, len(rows)), 0

    def offer(self, rng: np.random.Generator) -> tuple[Array, dict[str, Any]]:
        rows, shape = np.repeat(np.arange(len(self.user)), self.config.choices), (len(self.user), self.config.choices)
        video = np.searchsorted(self.popularity, rng.random(len(rows)) * self.popularity[-1], "right")
        self.offered = self.basis.catalog.show(self.user[rows], video.astype(np.int32))
        self.click_score = self.basis.clicks.score(self.offered)
        features = self.sessions.preview(rows, self.offered).features[:, _COLUMNS]
        observation = np.column_stack([self.click_score, features]).astype(np.float32).clip(-_BOUND, _BOUND)
        info = {"video": video.reshape(shape), "category": self.offered.category.reshape(shape).copy()}
        return observation.reshape(*shape, -1), info | {"user": self.user.copy()}

    def watch(self, rows: Array, action: Array) -> tuple[dict[str, Array], Array, Array]:
        """Minutes and preference, whether each user left, and whether the horizon ended the session instead."""
        if action.dtype.kind not in "iu" or ((action < 0) | (action >= self.config.choices)).any():
            raise InputError(f"An action is a whole number from 0 to {self.config.choices - 1}: the video to show.")
        chosen = rows * self.config.choices + action.astype(np.int64)
        showing = self.offered[chosen]
        step = self.sessions.step(rows, showing)
        self.views[rows] += 1
        seconds = to_seconds(step.consumption)
        completion = np.minimum(seconds / showing.duration_seconds, 1 if self.basis.utility.cap_completion else np.inf)
        gains = {"minutes": seconds / 60, "preference": self.click_score[chosen] + completion}
        return gains, step.left, ~step.left & (self.views[rows] >= self.config.horizon)


class FeedEnv(gymnasium.Env[Array, Any]):
    """One session of a random user, played by one of the simulator's refits. It ends when the user leaves.

    `reset(options={"user_ids": [...]})` draws the user from those. `info` holds codes: rows of the catalog's tables.
    """

    def __init__(self, basis: Features, simulator: Simulator, config: EnvironmentConfig | None = None) -> None:
        self._episodes, self._running = _Episodes(basis, simulator, config or EnvironmentConfig()), False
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
        gains, left, cut = self._episodes.watch(np.zeros(1, np.int64), np.reshape(action, 1))
        self._running = not (left[0] or cut[0])
        observation, info = self._offer()
        info |= {name: float(values[0]) for name, values in gains.items()}
        return observation, info[self._episodes.config.reward], bool(left[0]), bool(cut[0]), info

    def _offer(self) -> tuple[Array, dict[str, Any]]:
        observation, info = self._episodes.offer(self.np_random)
        return observation[0], {name: values[0] for name, values in info.items()}


class FeedVectorEnv(VectorEnv[Array, Array, Array]):
    """Many `FeedEnv` sessions in one batch. A session that has ended is replaced at the next step."""

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # type: ignore[misc]

    def __init__(
        self, basis: Features, simulator: Simulator, num_envs: int, config: EnvironmentConfig | None = None
    ) -> None:
        if not isinstance(simulator, FastSimulator):
            raise InputError("The vector environment needs the fast simulator: for an LLM, use several FeedEnv.")
        if num_envs < 1:
            raise InputError("num_envs must be at least 1.")
        self._episodes, self.num_envs = _Episodes(basis, simulator, config or EnvironmentConfig()), num_envs
        self._ended: Array | None = None
        self.single_observation_space = self._episodes.observation_space
        self.single_action_space = spaces.Discrete(self._episodes.config.choices)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """Start all sessions."""
        super().reset(seed=seed)
        self._episodes.open(self.num_envs, self.np_random, options)
        self._ended = np.zeros(self.num_envs, bool)
        observation, info = self._episodes.offer(self.np_random)
        return observation, info | {f"_{name}": ~self._ended for name in info}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """Show one of the videos on offer in each session."""
        if self._ended is None:
            raise gymnasium.error.ResetNeeded("No session is running: call reset() first.")
        if np.shape(actions) != (self.num_envs,):
            raise InputError(f"Give one action for each of the {self.num_envs} sessions.")
        running = ~self._ended
        left, cut = np.zeros((2, self.num_envs), bool)
        gains, left[running], cut[running] = self._episodes.watch(np.flatnonzero(running), np.asarray(actions)[running])
        self._episodes.restart(np.flatnonzero(self._ended), self.np_random)
        self._ended = left | cut
        observation, info = self._episodes.offer(self.np_random)
        info |= {f"_{name}": np.ones(self.num_envs, bool) for name in info}
        for name, values in gains.items():
            info[name], info[f"_{name}"] = np.zeros(self.num_envs), running.copy()
            info[name][running] = values
        return observation, info[self._episodes.config.reward].copy(), left, cut, info
