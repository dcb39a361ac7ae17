"""Policies that choose each video as the session goes on, and what they see."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from addictsim.addiction import Showing
from addictsim.addiction.utility import to_seconds
from addictsim.basics import Array, InputError
from addictsim.simulators.features import FEATURE_NAMES, Features
from addictsim.simulators.interface import Context
from addictsim.simulators.own import SessionTables, as_answers, call_own
from addictsim.simulators.rollout import Feeds, Picker, Sessions, Step, streams, uniform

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
DAY_OBSERVATION_NAMES = [*OBSERVATION_NAMES, "night", "log_day_minutes"]
"""Those of an environment over days."""
OBSERVATION_BOUND, CHOICES, MAX_CHOICES = 100.0, 10, 1000
_COLUMNS = [FEATURE_NAMES.index(name) for name in OBSERVATION_NAMES[1:]]

type Choose = Callable[[Array, Context, Step | None], Array]
"""Takes some sessions, the context of all their offers end to end, and the step before. Returns each one's action."""


def observe(basis: Features, offers: Context, choices: int) -> Array:
    """Session × video on offer × the columns in OBSERVATION_NAMES."""
    columns = np.column_stack([basis.clicks.score(offers.showing), offers.features[:, _COLUMNS]]).astype(np.float32)
    return columns.clip(-OBSERVATION_BOUND, OBSERVATION_BOUND).reshape(-1, choices, len(OBSERVATION_NAMES))


def with_days(observations: Array, night: Array, day_minutes: Array) -> Array:
    """With the columns in DAY_OBSERVATION_NAMES, given whether it is night and the day's minutes for each session."""
    added = np.column_stack([night, np.log1p(day_minutes)])[:, None].repeat(observations.shape[1], axis=1)
    return np.concatenate([observations, added], axis=2, dtype=np.float32)


class Live(ABC):
    """A policy that picks each next video from `choices` on offer."""

    def __init__(self, function: Any, choices: int) -> None:
        if not callable(function):
            raise InputError(f"{type(self).__name__} takes a function, and got a {type(function).__name__}.")
        if not isinstance(choices, int | np.integer) or not 1 <= choices <= MAX_CHOICES:
            raise InputError(
                f"choices is the number of videos on offer: give a whole number from 1 to {MAX_CHOICES:,}."
            )
        self.function, self.choices = function, int(choices)

    @abstractmethod
    def start(self, who: str, basis: Features, sessions: int) -> Choose:
        """Begin to serve this many sessions. `who` opens any message about the user's function."""


class Agent(Live):
    """A policy that acts on the Gymnasium environment's observations, to be given to `whatif` in `custom`.

    `policy` takes a batch of observations, and returns an action for each. It may also be a Stable-Baselines3 model,
    which then acts deterministically and knows the other arguments. With `days` it gets the observations of an
    environment over days, as in the first session of a day, by daylight.
    """

    def __init__(self, policy: Any, choices: int = CHOICES, days: bool = False) -> None:
        is_model = hasattr(policy, "predict") and hasattr(policy, "action_space")
        function = (lambda observations: policy.predict(observations, deterministic=True)[0]) if is_model else policy
        super().__init__(function, policy.action_space.n if is_model else choices)
        self.days = policy.observation_space.shape[-1] == len(DAY_OBSERVATION_NAMES) if is_model else days

    def start(self, who: str, basis: Features, sessions: int) -> Choose:
        """See `Live`."""

        def choose(rows: Array, offers: Context, _before: Step | None) -> Array:
            observations = observe(basis, offers, self.choices)
            if self.days:
                minutes = np.expm1(observations[:, 0, OBSERVATION_NAMES.index("log_minutes")])
                observations = with_days(observations, np.zeros(len(rows)), minutes)
            answer = call_own(f"{who}, given observations of shape {observations.shape},", self.function, observations)
            action = as_answers(who, answer, len(rows), "one action")
            if len(wrong := action[~np.isin(action, np.arange(self.choices))]):
                raise InputError(f"{who} returned {wrong[0]:g}: an action is a whole number below {self.choices}.")
            return action.astype(np.int64)

        return choose


class LiveRanker(Live):
    """A policy that scores the videos on offer by their ids, to be given to `whatif` in `custom`.

    `score(views, history)` gets the tables of a `UserModel`, with `choices` rows of `views` for each session and the
    NFM's `click_score`. It returns a number for each row, and each session is shown its highest.
    """

    def __init__(self, score: Callable[[pl.DataFrame, pl.DataFrame], Any], choices: int = CHOICES) -> None:
        super().__init__(score, choices)

    def start(self, who: str, basis: Features, sessions: int) -> Choose:
        """See `Live`."""
        tables = SessionTables(basis.catalog, sessions)

        def choose(rows: Array, offers: Context, before: Step | None) -> Array:
            if before:
                tables.add(
                    before.rows, before.context.position, before.context.showing.video, to_seconds(before.consumption)
                )
            views = tables.views(np.repeat(rows, self.choices), offers.position, offers.showing)
            views = views.with_columns(click_score=basis.clicks.score(offers.showing))
            history = tables.history(rows, offers.position[:: self.choices], offers.showing.user[:: self.choices])
            scores = as_answers(who, call_own(who, self.function, views, history), len(views), "one score")
            return scores.reshape(len(rows), -1).argmax(1)

        return choose


@dataclass(frozen=True)
class LivePolicy:
    """A `Live` under its name in a study."""

    name: str
    live: Live

    def picker(self, basis: Features, feeds: Feeds, stream: Array, treated: Array) -> Picker:
        """Offers each session the next video of its feed, then random ones of those that it has not been shown.

        So action 0 keeps the feed as it is, and sessions that are not `treated` get that. A video that is passed over
        takes the place of the chosen one.
        """
        choose, choices = self.live.start(f"The policy {self.name!r}", basis, len(stream)), self.live.choices
        order_sk = np.tile(np.arange(feeds.lengths.max(initial=0), dtype=np.int16), (len(stream), 1))

        def pick(sessions: Sessions, rows: Array, position: int, before: Step | None) -> Array:
            places_nc = position + _offers(stream[rows], position, feeds.lengths[rows] - position, choices)
            offered: Showing = feeds.showing[(feeds.starts[rows, None] + order_sk[rows[:, None], places_nc]).ravel()]
            action = choose(rows, sessions.preview(np.repeat(rows, choices), offered), before)
            place = places_nc[np.arange(len(rows)), np.where(treated[rows], action, 0)]
            chosen = order_sk[rows, place]
            order_sk[rows, place] = order_sk[rows, position]
            return chosen

        return pick


def _offers(stream: Array, position: int, remaining: Array, choices: int) -> Array:
    """Session × choice: 0, then a random place from each of equal parts of the rest. All differ if enough remain."""
    edges_nc = 1 + np.arange(choices) * (remaining[:, None] - 1) // max(choices - 1, 1)
    draws_nc = uniform(streams(stream[:, None], position, 10 + np.arange(choices - 1)))
    others_nc = edges_nc[:, :-1] + (draws_nc * np.diff(edges_nc, axis=1)).astype(np.int64)
    return np.pad(np.minimum(others_nc, remaining[:, None] - 1), ((0, 0), (1, 0)))
