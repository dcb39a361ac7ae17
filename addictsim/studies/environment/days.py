"""Episodes of several days: the simulator over days says when a user comes, and the agent serves each session."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from addictsim.addiction.days.calendar import DAY_MINUTES, NIGHT_HOURS
from addictsim.basics import Array, InputError
from addictsim.simulators.days.forecast import MEMBERS, DaySimulator
from addictsim.simulators.days.history import Past
from addictsim.simulators.days.loop import Plays, Response, Visits
from addictsim.simulators.days.schedules import RealDays
from addictsim.simulators.features import Features
from addictsim.simulators.interface import Simulator
from addictsim.studies.environment.episodes import EnvironmentConfig, Episodes, observation_space
from addictsim.studies.live import DAY_OBSERVATION_NAMES, with_days

PLAYS_PER_MEMBER = 2000
"""Futures are forecast once, about this many by each refit, and at least one for each user."""


@dataclass(frozen=True)
class Futures:
    """When users would come on the logged feed, and how they answer a change. Users have the catalog's codes."""

    plays: list[Plays]
    """By the refit that forecast them."""
    index_f3: Array
    """Each future that has a session: its refit, its play and its user."""
    usual_minutes: Array
    """By user, the mean session on the logged feed."""
    response: Response
    has_nights: bool
    """The log says when it is night for its users."""

    @classmethod
    def of(cls, simulator: DaySimulator, past: Past, days: int, response: Response, has_nights: bool) -> Futures:
        """Of the days after the past."""
        state, real, rng = past.state(simulator.typical_minutes), RealDays(past), np.random.default_rng(0)
        users = rng.permutation(np.tile(np.arange(len(past)), -(-MEMBERS * PLAYS_PER_MEMBER // len(past))))
        plays, index, sums_2u = [], [], np.zeros((2, len(past)))
        for member, user in enumerate(np.array_split(users, MEMBERS)):
            own = Plays.of(simulator, state, real, user, days, member, rng)
            opened = np.append(0, np.cumsum(own.schedule.opens))[own.bounds]
            play = np.flatnonzero(opened[days :: days + 1] > opened[: -1 : days + 1])
            owner = np.repeat(user, np.diff(own.bounds[:: days + 1]))
            sums_2u += [np.bincount(owner, values, len(past)) for values in (own.schedule.minutes, own.schedule.opens)]
            plays.append(own)
            index.append(np.column_stack([np.full(len(play), member), play, user[play]]))
        return cls(plays, np.concatenate(index), sums_2u[0] / sums_2u[1].clip(1), response, has_nights)


class DayEpisodes(Episodes):
    """Each episode is all the sessions of one user's coming days."""

    def __init__(self, basis: Features, simulator: Simulator, config: EnvironmentConfig, futures: Futures) -> None:
        super().__init__(basis, simulator, config)
        self.futures, self.observation_space = futures, observation_space(config.choices, DAY_OBSERVATION_NAMES)

    def open(self, count: int, rng: np.random.Generator, options: dict[str, Any] | None) -> None:
        """See `Episodes`."""
        self.visits: dict[int, Visits] = {}
        # The clock counts minutes from the episode's first midnight.
        self.clock, self.day_minutes = np.zeros((2, count))
        self.possible_f3 = self.futures.index_f3[np.isin(self.futures.index_f3[:, 2], self.users_of(options))]
        if not len(self.possible_f3):
            raise InputError("None of user_ids is forecast to come back in these days: name others, or more days.")
        super().open(count, rng, options)

    def restart(self, rows: Array, rng: np.random.Generator) -> None:
        """See `Episodes`."""
        self.open_sessions(rows, rng)
        self.clock[rows], self.day_minutes[rows] = 0.0, 0.0
        for row, (member, play, user) in zip(rows, rng.choice(self.possible_f3, len(rows)), strict=True):
            self.user[row], self.visits[row] = user, Visits(self.futures.plays[member], play, self.futures.response)
            self._come_back(row, 0.0)

    def offer(self, rng: np.random.Generator) -> tuple[Array, dict[str, Any]]:
        """See `Episodes`."""
        observation, info = super().offer(rng)
        return with_days(observation, self._is_night(self.clock), self.day_minutes), info

    def watch(self, rows: Array, action: Array, rng: np.random.Generator) -> tuple[dict[str, Array], Array, Array]:
        """See `Episodes`. A view counts for the day and the hour in which it starts."""
        facts, left, cut = super().watch(rows, action, rng)
        minutes, today = facts["minutes"], self.day_minutes[rows] + facts["minutes"]
        night_minutes = minutes * self._is_night(self.clock[rows])
        past_limit = np.clip(today - self.config.daily_minutes, 0, minutes)
        facts["compulsive_minutes"] = np.max([facts["compulsive_minutes"], night_minutes, past_limit], axis=0)
        facts |= {"day": (self.clock[rows] // DAY_MINUTES).astype(np.int64), "day_minutes": today}
        facts["night_minutes"], self.day_minutes[rows] = night_minutes, today
        self._move_clock(rows, self.clock[rows] + minutes)

        closed, ended = rows[left | cut], np.zeros(len(rows), bool)
        extra_minutes = self.minutes[closed] - self.futures.usual_minutes[self.user[closed]]
        ended[left | cut] = [not self._come_back(*own) for own in zip(closed, extra_minutes, strict=True)]
        if len(closed):
            self.open_sessions(closed, rng)
        return facts, ended, np.zeros_like(ended)

    def _come_back(self, row: int, extra_minutes: float) -> bool:
        """Move on to the next session, if there is one. It cannot open before the last has ended."""
        if visit := self.visits[row].next(extra_minutes):
            self._move_clock(row, max(self.clock[row], DAY_MINUTES * visit[0] + visit[1]))
        return visit is not None

    def _move_clock(self, rows: Array | int, clock: Array | float) -> None:
        self.day_minutes[rows] *= clock // DAY_MINUTES == self.clock[rows] // DAY_MINUTES
        self.clock[rows] = clock

    def _is_night(self, clock: Array) -> Array:
        hour = clock % DAY_MINUTES / 60
        return ((hour >= NIGHT_HOURS[0]) | (hour < NIGHT_HOURS[1])) & self.futures.has_nights
