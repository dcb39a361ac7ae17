"""Forecasts of the week after a cut, by the simulator and by the baselines that it has to beat."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from addictsim.addiction.days.outcomes import WEEK
from addictsim.basics import Array, Progress, Rows, no_progress
from addictsim.simulators.baselines import boost, boost_quantiles
from addictsim.simulators.days.forecast import MEMBERS, fit_days
from addictsim.simulators.days.history import Past
from addictsim.simulators.days.schedules import RealDays

WAIT_HOURS = np.array([3, 6, 9, 12, 15, 18, 21, 24, 48, 72, 96, 120, 144, 168])
RECENT_DAYS = 2 * WEEK
_LEVELS = (np.arange(100, dtype=np.float32) + 0.5) / 100
_BOOSTED_LEVELS = np.array([0.02, 0.1, 0.27, 0.5, 0.73, 0.9, 0.98])
_BOOSTED_ROWS, _VALIDATION_SHARE = 400_000, 0.15
_PLAYS = 4
"""By each member. A play gives chances, not draws, so a few are enough."""


@dataclass(frozen=True)
class WeekForecast(Rows):
    """Of each user's next seven days."""

    minutes_udq: Array
    """Equally likely values of each day's minutes, in rising order."""
    mean_minutes_ud: Array
    back_ut: Array
    """The chance of having come back within each of `WAIT_HOURS`."""


def wait_hours(past: Past) -> Array:
    """User × day: the hours from the start of each day to the next use. Infinite where the past shows none."""
    midnights = 24.0 * np.arange(past.days)
    first_ud = midnights + past.extreme_minute("start_minute", np.minimum, np.inf) / 60
    return np.minimum.accumulate(first_ud[:, ::-1], axis=1)[:, ::-1] - midnights


def recent_forecast(past: Past) -> WeekForecast:
    """Every coming day is like one of the user's last two weeks, and every wait like one from their midnights."""
    minutes_udq = np.repeat(np.sort(past.use.minutes_ud[:, None, -RECENT_DAYS:]), WEEK, axis=1)
    waits_ud = wait_hours(past)[:, -RECENT_DAYS:]
    known_dt = 24 * np.arange(waits_ud.shape[1], 0, -1)[:, None] >= WAIT_HOURS
    back_ut = ((waits_ud[..., None] < WAIT_HOURS) & known_dt).sum(1) / known_dt.sum(0)
    return WeekForecast(minutes_udq, minutes_udq.mean(-1), np.maximum.accumulate(back_ut, axis=1))


def simulated_forecast(past: Past, seed: int, progress: Progress = no_progress) -> WeekForecast:
    """By a simulator that is fitted to this past."""
    simulator, rng = fit_days(past, seed, progress), np.random.default_rng([seed, 12])
    state, real, users = past.state(simulator.typical_minutes), RealDays(past), len(past)
    user, minutes_ks = np.tile(np.arange(users), _PLAYS), simulator.weights["minutes"]
    chances_duk, first_hours_ut = np.zeros((WEEK, users, len(minutes_ks)), np.float32), np.zeros((users, 8))
    for member in range(MEMBERS):
        for d, day in enumerate(simulator.play(state, user, real, WEEK, member, rng)):
            chances_duk[d] += (day.active_chance[:, None] * day.bins_nk).reshape(_PLAYS, users, -1).mean(0) / MEMBERS
            active = day.real_day >= 0
            np.add.at(first_hours_ut, (user[active], real.first_minute(day.real_day[active]).astype(int) // 180), 1)
    active_du = chances_duk.sum(-1)
    quantiles = [
        np.where(levels > 0, simulator.minutes_at(chances_uk / active[:, None].clip(1e-9), levels), 0)
        for chances_uk, active in zip(chances_duk, active_du, strict=True)
        for levels in [_given_use(active)]
    ]
    first_hours_ut += first_hours_ut.sum(0) / first_hours_ut.sum()
    back_ud = 1 - simulator.away_chances(state, WEEK)
    first_day_ut = back_ud[:, :1] * np.cumsum(first_hours_ut, axis=1) / first_hours_ut.sum(1, keepdims=True)
    back_ut = np.column_stack([first_day_ut, back_ud[:, 1:]])
    return WeekForecast(np.stack(quantiles, axis=1), (chances_duk @ minutes_ks.mean(1)).T, back_ut)


def boosted_forecast(past: Past, seed: int) -> WeekForecast:
    """LightGBM on the simulator's features, trained to look ahead from every earlier midnight.

    One model gives the chance of any use on a day, others the quantiles of its minutes, and one the wait.
    """
    rng, minutes_ud, waits_ud = np.random.default_rng([seed, 13]), past.use.minutes_ud, wait_hours(past)
    typical, users = float(np.median(minutes_ud[minutes_ud > 0])), len(past)
    copies = min(_BOOSTED_ROWS / max(int(np.count_nonzero(np.cumsum(minutes_ud, axis=1))), 1), 3)
    of_days, of_waits = [], []
    for d, state in enumerate(past.replay(typical)):
        user = np.repeat(np.arange(users), state.seen * (copies + rng.random(users)).astype(int) * (d < past.days))
        ahead, hours, own = rng.integers(WEEK, size=len(user)), rng.choice(WAIT_HOURS, len(user)), state[user]
        if d < past.days:
            minutes = minutes_ud[user, (d + ahead).clip(max=past.days - 1)]
            of_days.append(np.column_stack([own.features(ahead), ahead, minutes, user])[d + ahead < past.days])
            back = waits_ud[user, d] < hours
            of_waits.append(np.column_stack([own.features(), hours, back, user])[hours <= 24 * (past.days - d)])
    held_out = rng.random(users) < _VALIDATION_SHARE

    def tables(rows_nf: Array, asked_nf: Array) -> tuple[list[Array], list[Array]]:
        validates = held_out[rows_nf[:, -1].astype(int)]
        parts = rows_nf[~validates], rows_nf[validates]
        return [*(own[:, :-2] for own in parts), asked_nf], [own[:, -2] for own in parts]

    def chances(rows_nf: Array, asked_nf: Array) -> Array:
        inputs, labels = tables(rows_nf, asked_nf)
        return boost(inputs, [own > 0 for own in labels], [{"objective": "binary"}], seed)[:, 0]

    days_nf, now = np.concatenate(of_days, dtype=np.float32), state.features()
    asked = np.concatenate([np.column_stack([state.features(ahead), np.full(users, ahead)]) for ahead in range(WEEK)])
    active = chances(days_nf, asked)
    inputs, labels = tables(days_nf[days_nf[:, -2] > 0], asked)
    roots_nq = boost_quantiles(inputs, [np.sqrt(own) for own in labels], _BOOSTED_LEVELS, seed)
    levels_nq = _given_use(active)
    minutes_udq = np.where(levels_nq > 0, _between(roots_nq, levels_nq), 0).reshape(WEEK, users, -1).swapaxes(0, 1)
    mean_ud = (active * _between(roots_nq, np.tile(_LEVELS, (len(active), 1))).mean(1)).reshape(WEEK, users).T
    asked = np.concatenate([np.column_stack([now, np.full(users, hours)]) for hours in WAIT_HOURS])
    back_ut = chances(np.concatenate(of_waits, dtype=np.float32), asked).reshape(-1, users).T
    return WeekForecast(minutes_udq, mean_ud, np.sort(back_ut, axis=1))


def _given_use(active_chance: Array) -> Array:
    """Row × level: each of `_LEVELS` as a level among active days. It is negative where the day has no use."""
    return 1 - (1 - _LEVELS) / active_chance[:, None].clip(1e-9).astype(np.float32)


def _between(roots_nq: Array, levels_nq: Array) -> Array:
    """Minutes at these levels, from their square roots at `_BOOSTED_LEVELS`, joined by lines on the normal scale."""
    knots, wanted = ndtri(_BOOSTED_LEVELS).astype(np.float32), ndtri(levels_nq.clip(1e-3, 1 - 1e-3))
    left = (np.searchsorted(knots, wanted) - 1).clip(0, len(knots) - 2)
    low, high = (np.take_along_axis(roots_nq.astype(np.float32), own, 1) for own in (left, left + 1))
    return (low + (high - low) * (wanted - knots[left]) / np.diff(knots)[left]).clip(0) ** 2
