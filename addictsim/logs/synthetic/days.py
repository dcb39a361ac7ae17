"""A world's days: when its users open the app, with a planted rebound, habit and churn, and a life that drifts.

Each user's sessions are played beforehand, and taken up one by one. Every random draw belongs to a user and to an
attempt or a day, so two plays differ only through what was done to them.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numba
import numpy as np
from scipy.optimize import brentq

from addictsim.basics import Array
from addictsim.logs.synthetic.world import World, population_of

SESSIONS_BY_HOUR = np.array([4, 2, 1, 1, 1, 1, 2, 4, 5, 4, 4, 5, 8, 7, 5, 5, 5, 6, 8, 9, 11, 12, 11, 7])
_MIN_PAUSE_SECONDS = 3900.0
_SWIPE_SECONDS = 0.8
_DAY, _HOUR = 86400.0, 3600.0
_HABIT_KEPT = 0.75
_WEEKEND = 1.2
_LIFE, _LIFE_ANGLE, _CHURN, _WAIT, _PICK, _BUSY = range(6)


@dataclass(frozen=True)
class Intervention:
    """What is done to some users on some days. The days count from the log's first, which is 0."""

    daily_minutes: float = math.inf
    session_minutes: float = math.inf
    curfew: tuple[float, float] = (0, 0)
    """The hours at which it starts and ends, in UTC."""
    compliance: float = 1.0
    """The share of these users whom the limits bind."""
    churn: float = 0.0
    """Added to their daily chance of leaving for good."""
    users: Array | None = None
    """Whether each user is treated. By default all are."""
    first_day: int | Array = 0
    last_day: int | Array = 1_000_000
    """It is included. Both days may be each user's own."""


class Routines(NamedTuple):
    """The hidden traits that decide when each user comes."""

    sessions_per_day: Array
    night: Array
    """The user's rate at night, against that of others."""
    compliance_draw: Array


def routines_of(world: World) -> Routines:
    """Draw them from the world's seed."""
    rng, minor = np.random.default_rng([world.seed, 5]), population_of(world).age < 18
    rate = world.sessions_per_day * rng.lognormal(-(world.routine_spread**2) / 2, world.routine_spread, world.users)
    night = rng.lognormal(-0.18, 0.6, world.users) * np.where(minor, world.minor_night, 1)
    return Routines(rate.clip(max=10), night, rng.random(world.users))


def sessions_needed(world: World) -> Array:
    """How many sessions to play for each user, so that next to nobody has to repeat one."""
    expected = routines_of(world).sessions_per_day * (world.days or 0)
    more = 1.1 + world.life_drift / 2 + abs(world.habit) / 2
    return np.ceil(more * expected + 3 * np.sqrt(expected) + 3).astype(np.int64)


class Played(NamedTuple):
    """Sessions that were played beforehand."""

    user_starts: Array
    session_starts: Array
    elapsed_seconds: Array
    """Watch time before each view, over all sessions. These three have one more entry, for the end."""
    usual_seconds: Array

    @classmethod
    def of(cls, world: World, session_user: Array, lengths: Array, watch_seconds: Array) -> Played:
        """What is usual for a user comes from their traits, as a mean of their sessions would hold their luck."""
        traits = population_of(world)
        usual = 10**traits.level * (1 + np.exp(-traits.leave_log_odds))
        usual *= watch_seconds.sum() / usual[session_user].sum() / (1 + 0.4 * world.life_drift)  # less busy days
        starts = (np.append(0, np.cumsum(count)) for count in (np.bincount(session_user), lengths, watch_seconds))
        return cls(*starts, usual)  # type: ignore[call-arg]


class Lived(NamedTuple):
    """What happened, by day and by session."""

    minutes_ud: Array
    night_minutes_ud: Array
    opens_ud: Array
    session: Array
    """Which of the played sessions each one was."""
    start_seconds: Array
    watch_seconds: Array
    """Less than the played session's, where something ended it."""


class _Rules(NamedTuple):
    seed: int
    later_seed: int
    later_day: int
    rebound: float
    habit: float
    churn: float
    life_drift: float
    life_persistence: float
    session_views: float
    daily_seconds: float
    session_seconds: float
    curfew_start: float
    curfew_end: float
    added_churn: float


def live(
    world: World, played: Played, scale_d: Array, done: Intervention, replicate: int = 0, from_day: int = 0
) -> Lived:
    """Play as many days as `scale_d` has, which stretches each day's sessions.

    A `replicate` above 0 takes other random draws, starting on `from_day`.
    """
    routines, users = routines_of(world), world.users
    treated = np.ones(users, bool) if done.users is None else np.asarray(done.users, bool)
    first_day = np.where(treated, done.first_day, len(scale_d))
    rules = _Rules(
        world.seed,
        world.seed + (replicate << 32),
        from_day if replicate else len(scale_d),
        world.rebound,
        _habit_weight(world.habit),
        world.churn,
        world.life_drift,
        world.life_persistence,
        world.session_views,
        60.0 * done.daily_minutes,
        60.0 * done.session_minutes,
        _HOUR * done.curfew[0],
        _HOUR * done.curfew[1],
        float(done.churn),
    )
    last_day, complies = np.broadcast_to(done.last_day, users).copy(), routines.compliance_draw < done.compliance
    return Lived(*_live(rules, routines, played, scale_d, first_day, last_day, complies))


def _habit_weight(habit: float) -> float:
    """The weight on recent days with which one extra minute leads to `habit` minutes in the next seven days."""

    def excess(weight: float) -> float:
        kept = _HABIT_KEPT + (1 - _HABIT_KEPT) * weight
        return (1 - _HABIT_KEPT) * weight * sum(kept**day for day in range(7)) - habit

    return brentq(excess, -3, 1) if habit else 0.0


@numba.njit(cache=True, inline="always")
def _uniform(seed: int, user: int, kind: int, number: int) -> float:
    """SplitMix64 of the arguments, in (0, 1)."""
    bits = np.uint64(0)
    for part in (np.uint64(seed), np.uint64(user), np.uint64(8 * number + kind)):
        bits = (bits ^ part) + np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
    return ((bits >> np.uint64(11)) + 0.5) / 2.0**53


@numba.njit(cache=True, inline="always")
def _is_night(seconds: float) -> bool:
    return not 6 * _HOUR <= seconds % _DAY < 22 * _HOUR


@numba.njit(cache=True)
def _allowed(rules: _Rules, now: float, wanted: float, pace: float, used: float) -> float:
    """The watch time that the limits leave of a session. `pace` is watch time for each second on the clock."""
    allowed, of_day = min(wanted, rules.session_seconds), now % _DAY
    if rules.curfew_start != rules.curfew_end:
        if (of_day - rules.curfew_start) % _DAY < (rules.curfew_end - rules.curfew_start) % _DAY:
            return 0.0
        allowed = min(allowed, pace * ((rules.curfew_start - of_day) % _DAY))
    left, until_midnight = rules.daily_seconds - used, pace * (_DAY - of_day)
    return max(min(allowed, left if left < until_midnight else until_midnight + rules.daily_seconds), 0.0)


@numba.njit(cache=True)
def _live(
    rules: _Rules,
    routines: Routines,
    played: Played,
    scale_d: Array,
    first_day: Array,
    last_day: Array,
    complies: Array,
) -> tuple[Array, Array, Array, Array, Array, Array]:
    users, days = len(first_day), len(scale_d)
    seconds_ud, night_ud, opens_ud = np.zeros((users, days + 1)), np.zeros((users, days + 1)), np.zeros((users, days))
    sessions, starts, watched = [], [], []
    for user in range(users):
        first, count = played.user_starts[user], played.user_starts[user + 1] - played.user_starts[user]
        usual_session = played.usual_seconds[user]
        usual_day = usual_session * routines.sessions_per_day[user]
        by_hour = np.array([SESSIONS_BY_HOUR[h] * routines.night[user] ** _is_night(h * _HOUR) for h in range(24)])
        # Nobody comes back during the pause that ends a session, so the rate outside it is higher.
        by_hour *= routines.sessions_per_day[user] / (1 - 0.055 * routines.sessions_per_day[user]) / by_hour.sum()
        wait, attempt, now = -math.log(_uniform(rules.seed, user, _WAIT, 0)), 0, 0.0
        life, recent = 0.0, usual_day
        for day in range(days):
            seed = rules.seed if day < rules.later_day else rules.later_seed
            treated = first_day[user] <= day <= last_day[user]
            if _uniform(seed, user, _CHURN, day) < rules.churn + rules.added_churn * treated:
                break
            news = math.sqrt(-2 * math.log(_uniform(seed, user, _LIFE, day)))
            news *= rules.life_drift * math.cos(2 * math.pi * _uniform(seed, user, _LIFE_ANGLE, day))
            kept = rules.life_persistence if day else 0.0
            life = kept * life + math.sqrt(1 - kept * kept) * news
            level = math.exp(life - rules.life_drift**2 / 2) * max(1 + rules.habit * (recent / usual_day - 1), 0.05)
            level *= (_WEEKEND if day % 7 >= 5 else 1) * 7 / (5 + 2 * _WEEKEND)
            while now < (day + 1) * _DAY:
                hour = int(now // _HOUR)
                rate, hour_end = level * by_hour[hour % 24] / _HOUR, (hour + 1) * _HOUR
                if wait >= rate * (hour_end - now):
                    wait, now = wait - rate * (hour_end - now), hour_end
                    continue
                now += wait / rate
                pick = attempt % count if day < rules.later_day else int(count * _uniform(seed, user, _PICK, attempt))
                start, end = played.session_starts[first + pick], played.session_starts[first + pick + 1]
                if life < 0:  # on a busy day something calls the user away
                    called = math.log(_uniform(seed, user, _BUSY, attempt)) / life * rules.session_views
                    end = start + int(min(end - start, 1 + called))
                seconds = scale_d[day] * (played.elapsed_seconds[end] - played.elapsed_seconds[start])
                pace = max(seconds / (seconds + _SWIPE_SECONDS * (end - start)), 1e-6)
                if treated and complies[user]:
                    seconds = _allowed(rules, now, seconds, pace, seconds_ud[user, day])
                if seconds > 1e-3:
                    sessions.append(first + pick)
                    starts.append(now)
                    watched.append(seconds)
                    opens_ud[user, day] += 1
                attempt, session_end = attempt + 1, now + seconds / pace
                while now < session_end:
                    part_end, on_day = min(session_end, (now // _HOUR + 1) * _HOUR), min(int(now // _DAY), days)
                    seconds_ud[user, on_day] += pace * (part_end - now)
                    night_ud[user, on_day] += pace * (part_end - now) * _is_night(now)
                    now = part_end
                now += _MIN_PAUSE_SECONDS
                stretch = 1 + rules.rebound * (seconds / usual_session - 1)
                wait = -math.log(_uniform(seed, user, _WAIT, attempt)) * stretch
            recent = _HABIT_KEPT * recent + (1 - _HABIT_KEPT) * seconds_ud[user, day]
    minutes_ud, night_minutes_ud = seconds_ud[:, :days] / 60, night_ud[:, :days] / 60
    return minutes_ud, night_minutes_ud, opens_ud, np.array(sessions), np.array(starts), np.array(watched)


@numba.njit(cache=True)
def view_times(planned: Array, session_user: Array, lengths: Array, watch_seconds: Array) -> Array:
    """When each view starts. A session that is planned too soon after the last one waits."""
    seconds, view, now = np.empty(len(watch_seconds)), 0, 0.0
    for session in range(len(planned)):
        returning = session > 0 and session_user[session] == session_user[session - 1]
        now = max(planned[session], now + _MIN_PAUSE_SECONDS) if returning else planned[session]
        for _ in range(lengths[session]):
            seconds[view] = now
            now += watch_seconds[view] + _SWIPE_SECONDS
            view += 1
    return seconds
