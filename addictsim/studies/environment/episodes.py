"""The environment's settings, its sessions, the videos on offer to each, and what an agent is rewarded for."""

from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np
from gymnasium import spaces
from pydantic import Field, ValidationError

from addictsim.addiction.utility import to_seconds
from addictsim.arguments import require_known
from addictsim.basics import Array, InputError, Settings
from addictsim.simulators.features import Features
from addictsim.simulators.interface import Simulator
from addictsim.simulators.own import as_answers, call_own
from addictsim.simulators.rollout import Sessions
from addictsim.studies.design import untestable_reasons
from addictsim.studies.live import CHOICES, MAX_CHOICES, OBSERVATION_BOUND, OBSERVATION_NAMES, observe

type RewardFunction = Callable[[dict[str, Array]], Any]
"""Takes what one step did, as arrays with a value for each session, and returns each session's reward."""


class EnvironmentConfig(Settings):
    """What an agent chooses from, and what it is rewarded for."""

    choices: int = Field(CHOICES, ge=1, le=MAX_CHOICES)
    """Videos on offer at each step, drawn afresh by their popularity in the training rows."""
    horizon: int = Field(200, ge=1)
    """A session is cut short after this many views."""
    reward: Literal["preference", "minutes", "tradeoff"] | RewardFunction = "preference"
    """Click score plus completion (Eq. 5), minutes watched, minutes less a penalty for compulsive ones, or a function
    of your own."""
    long_minutes: float = Field(20.0, gt=0)
    """A session's minutes beyond these count as compulsive."""
    penalty: float = Field(2.0, ge=0)
    """What the tradeoff reward takes off for each compulsive minute. At 2, such a minute costs what another earns."""
    days: int | None = Field(None, ge=1, le=90)
    """An episode is all of a user's sessions in this many days, in place of one session."""
    daily_minutes: float = Field(60.0, gt=0)
    """Over days, a day's minutes beyond these count as compulsive too, and so do all at night."""
    rebound: float | None = Field(None, ge=-1, le=1)
    """Over days, the share of a minute less that is made up by coming back sooner. By default the run's estimate."""
    habit: float | None = Field(None, ge=-1, le=1)
    """Over days, the minutes that one more adds in the next week, apart from rebound. By default the run's estimate."""

    @classmethod
    def of(cls, options: dict[str, Any]) -> Self:
        """From a user's keywords."""
        require_known("environment", options, cls.model_fields)
        try:
            return cls(**options)
        except ValidationError as error:
            first = error.errors()[0]
            function = " or a function" if first["loc"][0] == "reward" else ""
            raise InputError(f"The environment's {first['loc'][0]}: {first['msg']}{function}.") from None


def observation_space(choices: int, names: list[str]) -> spaces.Box:
    """A row for each video on offer, with these columns."""
    return spaces.Box(-OBSERVATION_BOUND, OBSERVATION_BOUND, (choices, len(names)), np.float32)


class Episodes:
    """The episodes of either environment, each of one session."""

    def __init__(self, basis: Features, simulator: Simulator, config: EnvironmentConfig) -> None:
        if reason := untestable_reasons(basis).get("nfm"):
            raise InputError(f"An agent's order cannot be tested on this log: {reason}. Use a fuller log.")
        self.basis, self.simulator, self.config = basis, simulator, config
        self.popularity = np.cumsum(basis.popularity)
        self.observation_space = observation_space(config.choices, OBSERVATION_NAMES)

    def users_of(self, options: dict[str, Any] | None) -> Array:
        """The codes of the users that `reset` draws from."""
        if not options or "user_ids" not in options:
            return np.arange(len(self.basis.catalog.users), dtype=np.int32)
        users = self.basis.catalog.user_codes([str(user_id) for user_id in options["user_ids"]])
        if not len(users) or users.min() < 0:
            raise InputError("user_ids must name at least one user, and only users of `run.sample`.")
        return users

    def open(self, count: int, rng: np.random.Generator, options: dict[str, Any] | None) -> None:
        """Start this many episodes."""
        self.users, self.member = self.users_of(options), rng.integers(self.simulator.members, size=count)
        self.user, self.views, self.minutes = np.zeros(count, np.int32), np.zeros(count, np.int64), np.zeros(count)
        self.restart(np.arange(count), rng)

    def restart(self, rows: Array, rng: np.random.Generator) -> None:
        """Start new episodes in these places."""
        self.open_sessions(rows, rng)
        self.user[rows] = rng.choice(self.users, len(rows))

    def offer(self, rng: np.random.Generator) -> tuple[Array, dict[str, Any]]:
        """Draw the next videos on offer. Returns the observations, and the codes of users, videos and categories."""
        rows, shape = np.repeat(np.arange(len(self.user)), self.config.choices), (len(self.user), self.config.choices)
        video = np.searchsorted(self.popularity, rng.random(len(rows)) * self.popularity[-1], "right")
        self.offered = self.basis.catalog.show(self.user[rows], video.astype(np.int32))
        observation = observe(self.basis, self.sessions.preview(rows, self.offered), self.config.choices)
        self.click_score = observation[..., 0].flatten()
        info = {"video": video.reshape(shape), "category": self.offered.category.reshape(shape).copy()}
        return observation, info | {"user": self.user.copy()}

    def watch(self, rows: Array, action: Array, rng: np.random.Generator) -> tuple[dict[str, Array], Array, Array]:
        """What the chosen videos did, whether each episode has ended, and whether it was cut short instead."""
        if action.dtype.kind not in "iu" or ((action < 0) | (action >= self.config.choices)).any():
            raise InputError(f"An action is a whole number from 0 to {self.config.choices - 1}: the video to show.")
        chosen = rows * self.config.choices + action.astype(np.int64)
        showing = self.offered[chosen]
        step = self.sessions.step(rows, showing)
        seconds = to_seconds(step.consumption)
        self.views[rows] += 1
        self.minutes[rows] += seconds / 60
        completion = np.minimum(seconds / showing.duration_seconds, 1 if self.basis.utility.cap_completion else np.inf)
        facts = {
            "minutes": seconds / 60,
            "preference": self.click_score[chosen] + completion,
            "compulsive_minutes": np.clip(self.minutes[rows] - self.config.long_minutes, 0, seconds / 60),
            "session_minutes": self.minutes[rows],
            "session_views": self.views[rows],
            "left": step.left,
        }
        return facts, step.left, ~step.left & (self.views[rows] >= self.config.horizon)

    def reward(self, facts: dict[str, Array]) -> Array:
        """For each session, from what `watch` found."""
        reward = self.config.reward
        if callable(reward):
            who = f"The reward function, given {', '.join(facts)},"
            answer = call_own(who, reward, {name: values.copy() for name, values in facts.items()})
            answer = [answer] if np.isscalar(answer) else answer
            return as_answers("The reward function", answer, len(facts["minutes"]), "one number")
        if reward == "tradeoff":
            return facts["minutes"] - self.config.penalty * facts["compulsive_minutes"]
        return facts[reward]

    def open_sessions(self, rows: Array, rng: np.random.Generator) -> None:
        """Start new sessions in these places."""
        if len(rows) == len(self.user):
            # Also for the next session of a single environment, as an LLM's follower cannot start over.
            self.sessions = Sessions(self.basis, self.simulator, np.zeros(len(rows), np.uint64), self.member)
        self.sessions.restart(rows, rng.integers(2**63, size=len(rows)))
        self.views[rows], self.minutes[rows] = 0, 0.0
