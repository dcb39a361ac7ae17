"""The loop over days: what a policy does to the sessions that users would otherwise have had.

The forecast never sees the policy, so persistence that is only drift cannot be credited to it. A policy moves use in
three ways alone: its own cut, the rebound from that, and the habit that both change.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numba
import numpy as np

from addictsim.addiction.days.calendar import DAY_MINUTES, NIGHT_HOURS
from addictsim.addiction.days.outcomes import WEEK, Days
from addictsim.basics import Array
from addictsim.simulators.days.forecast import DaySimulator
from addictsim.simulators.days.history import State
from addictsim.simulators.days.schedules import RealDays, Schedule


class Limits(NamedTuple):
    """What a policy does to a user who complies."""

    stretch: float = 1.0
    """The length of a session on the policy's feed, against that on the logged one."""
    daily_minutes: float = math.inf
    session_minutes: float = math.inf
    break_minutes: float = math.inf
    take_up: float = 0.0
    """The share of break prompts that end the session."""
    curfew_start: float = 0.0
    curfew_end: float = 0.0
    """Both are hours of the day."""


class Response(NamedTuple):
    """How users answer a minute that is taken from them, or added."""

    rebound: float = 0.0
    """The share of it that they make up by coming back sooner."""
    habit: float = 0.0
    """The minutes that it takes with it over the next seven days, apart from rebound."""
    habit_kept: float = 0.8
    """What each day leaves of that effect."""


@dataclass(frozen=True)
class Plays:
    """Forecast sessions, with the random draws that every policy shares. A user may have several plays."""

    user: Array
    days: int
    schedule: Schedule
    bounds: Array
    """Where the sessions of each play and day start. Each play has one more day than `days`."""
    draws_n3: Array
    compliance_draw: Array

    @classmethod
    def of(
        cls,
        simulator: DaySimulator,
        state: State,
        real: RealDays,
        user: Array,
        days: int,
        member: int,
        rng: np.random.Generator,
    ) -> Plays:
        """One play of each listed user."""
        drawn = [(day.real_day, day.minutes) for day in simulator.play(state, user, real, days + 1, member, rng)]
        schedule, bounds = real.schedule(*(np.stack(own, axis=1).ravel() for own in zip(*drawn, strict=True)))
        return cls(user, days, schedule, bounds, rng.random((len(schedule), 3), np.float32), rng.random(len(user)))

    def under(self, limits: Limits, response: Response, applies: Array, policy_days: int | Array | None = None) -> Days:
        """Each play's days. The policy holds where it `applies`, on all days or on the first `policy_days`."""
        until = np.where(applies, self.days if policy_days is None else policy_days, 0).astype(np.int64)
        rules = Limits(*map(float, limits)), Response(*map(float, response)), _CLOCK
        return Days(*_live(*rules, until, self.days, self.bounds, self.draws_n3, *vars(self.schedule).values()))


class Visits:
    """The sessions of one play, one at a time, for a caller who finds out how long each lasts only by playing it."""

    def __init__(self, plays: Plays, play: int, response: Response) -> None:
        self._plays, self._response = plays, Response(*map(float, response))
        self._walk = _begin(play, plays.days, plays.bounds, plays.schedule.minutes)

    def next(self, extra_minutes: float = 0.0) -> tuple[int, float] | None:
        """The day and minute at which the next session opens, if any does.

        `extra_minutes` is how much longer the last one was than on the logged feed.
        """
        plays, self._walk = self._plays, _answer(self._walk, self._response, extra_minutes)
        fixed = self._response, _CLOCK, plays.days, plays.bounds, plays.draws_n3, plays.schedule.start_minute
        while True:
            self._walk, row = _next_session(self._walk, *fixed)
            if row < 0:
                return None
            if plays.schedule.opens[row]:
                return self._walk.day, float(plays.schedule.start_minute[row])


class _Walk(NamedTuple):
    """How far one play has come."""

    first: int
    """Where its days start in `bounds`."""
    usual_session: float
    usual_day: float
    day: int
    own: int
    spare: int
    """The next of the day's own sessions, and of its spare ones."""
    owed: float
    """The sessions that rebound has yet to bring."""
    habit: float
    """The minutes that habit adds today."""
    moved: float
    """The minutes that the policy and rebound have added today."""


class _Clock(NamedTuple):
    day: float
    night_start: float
    night_end: float
    week: int


_CLOCK = _Clock(float(DAY_MINUTES), 60.0 * NIGHT_HOURS[0], 60.0 * NIGHT_HOURS[1], WEEK)


@numba.njit(cache=True, inline="always")
def _at_night(clock: _Clock, start: float, end: float) -> float:
    """The minutes on the clock between two times of one day that are at night."""
    return max(min(end, clock.night_end) - start, 0) + max(end - max(start, clock.night_start), 0)


@numba.njit(cache=True, inline="always")
def _limited(
    limits: Limits, clock: _Clock, start: float, pace: float, minutes: float, earlier: float, used: float, draw: float
) -> float:
    """The minutes that a policy leaves of a session, which has `pace` minutes of watching for each on the clock."""
    longest = limits.session_minutes
    if limits.take_up > 0:
        dismissed = math.floor(math.log1p(-draw) / math.log1p(-limits.take_up)) if limits.take_up < 1 else 0
        longest = min(longest, limits.break_minutes * (1 + dismissed))
    allowed = min(limits.stretch * minutes, longest - limits.stretch * earlier, limits.daily_minutes - used)
    opens, closes = 60 * limits.curfew_start, 60 * limits.curfew_end
    if opens != closes:
        if (start - earlier - opens) % clock.day < (closes - opens) % clock.day:
            return 0.0
        allowed = min(allowed, ((opens - start + earlier) % clock.day - earlier) * pace)
    return max(allowed, 0.0)


@numba.njit(cache=True)
def _begin(play: int, days: int, bounds: Array, minutes: Array) -> _Walk:
    first = play * (days + 1)
    total, count = 0.0, 1e-9
    for row in range(bounds[first], bounds[first + days + 1]):
        total, count = total + minutes[row], count + 1
    usual_session, usual_day = total / count + 1e-9, total / (days + 1) + 1e-9
    return _Walk(first, usual_session, usual_day, 0, bounds[first], bounds[first + 1], 0.0, 0.0, 0.0)


@numba.njit(cache=True, inline="always")
def _next_session(
    walk: _Walk, response: Response, clock: _Clock, days: int, bounds: Array, draws_n3: Array, start: Array
) -> tuple[_Walk, int]:
    """The row of the next session, or -1 after the last.

    Rebound and habit drop forecast sessions, or add spare ones, which are those forecast for the next day.
    """
    first, usual_session, usual_day, day, own, spare, owed, habit, moved = walk
    found, kept = -1, response.habit_kept
    while day < days and found < 0:
        own_end, spare_end = bounds[first + day + 1], bounds[first + day + 2]
        if own == own_end and spare == spare_end:
            habit = kept * habit + response.habit * (1 - kept) / (1 - kept**clock.week) * moved
            day, moved = day + 1, 0.0  # today's spare sessions are tomorrow's own, and `own` already points at them
            continue
        is_spare = own == own_end or (spare < spare_end and start[spare] < start[own])
        row, sign = (spare, 1.0) if is_spare else (own, -1.0)
        own, spare = own + (not is_spare), spare + is_spare
        through_habit = min(max(sign * habit / usual_day, 0.0), 1.0)
        through_rebound = min(max(sign * owed, 0.0), 1.0 - through_habit)
        owed -= sign * through_rebound
        moved += sign * through_rebound * usual_session
        if (draws_n3[row, np.int64(is_spare)] < through_habit + through_rebound) == is_spare:
            found = row
    return _Walk(first, usual_session, usual_day, day, own, spare, owed, habit, moved), found


@numba.njit(cache=True, inline="always")
def _answer(walk: _Walk, response: Response, extra_minutes: float) -> _Walk:
    """After a session that was this much longer than on the logged feed."""
    first, usual_session, usual_day, day, own, spare, owed, habit, moved = walk
    owed -= response.rebound * extra_minutes / usual_session
    return _Walk(first, usual_session, usual_day, day, own, spare, owed, habit, moved + extra_minutes)


@numba.njit(cache=True, nogil=True)
def _live(
    limits: Limits,
    response: Response,
    clock: _Clock,
    until: Array,
    days: int,
    bounds: Array,
    draws_n3: Array,
    start: Array,
    end: Array,
    minutes: Array,
    earlier: Array,
    opens: Array,
) -> tuple[Array, Array, Array]:
    """Each play's minutes, night minutes and sessions on each day."""
    minutes_ud, night_ud, opens_ud = np.zeros((3, len(until), days))
    for play in range(len(until)):
        walk = _begin(play, days, bounds, minutes)
        while True:
            walk, row = _next_session(walk, response, clock, days, bounds, draws_n3, start)
            if row < 0:
                break
            day, watched, opened = walk.day, float(minutes[row]), float(start[row])
            pace = max(watched, 1e-9) / max(end[row] - opened, 1e-3)
            if day < until[play]:
                used = minutes_ud[play, day]
                watched = _limited(limits, clock, opened, pace, watched, earlier[row], used, draws_n3[row, 2])
                walk = _answer(walk, response, watched - minutes[row])
            minutes_ud[play, day] += watched
            night_ud[play, day] += pace * _at_night(clock, opened, opened + watched / pace)
            opens_ud[play, day] += opens[row] and watched > 0
    return minutes_ud, night_ud, opens_ud
