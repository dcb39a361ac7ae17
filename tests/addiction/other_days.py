"""Worlds with other rules than the generator's, to test the rebound and habit estimates."""

import numba
import numpy as np
import polars as pl

from addictsim.logs.sessions import session_index
from addictsim.logs.synthetic import FIRST_DAY, generate_log
from tests.support import log_of

RULES = ("power", "satiety")
"""The wait grows with the square root of the session's length; or a satiety that halves in 4 hours lowers the rate."""
_DAYS, _PAUSE_HOURS = 28, 1.1


def knowing_ranker(rows, seed=0):
    """Some users watch more for reasons that the log lacks, and the ranker gives them longer videos from the start."""
    keenness = np.random.default_rng(seed).lognormal(0, 0.3, rows["user_id"].max() + 1)[rows["user_id"]]
    return rows.with_columns(pl.col("watch_seconds", "duration_seconds") * pl.Series(keenness))


def other_log(world, rule):
    """The sessions of a world without days, at new times. Also the true rebound, from stretching every session."""
    views = log_of(generate_log(world.model_copy(update={"sessions_per_user": 300}))).views
    session = session_index(views["position"].to_numpy())
    seconds, user = views["watch_seconds"].to_numpy(), views.filter(pl.col.position == 0)["user"].to_numpy()
    hours = np.bincount(session, seconds) / 3600
    usual = (np.bincount(user, hours) / np.bincount(user))[user]

    def starts(stretch, seed):
        return _starts(user, hours, stretch * hours / usual, rule == "power", world.seed + 1000 * seed)

    opens = [sum(np.isfinite(starts(stretch, seed)).sum() for seed in range(1, 9)) for stretch in (0.9, 1.1)]
    elapsed = seconds.cumsum() - seconds
    in_session = elapsed - elapsed[views["position"].to_numpy() == 0][session] + views["position"].to_numpy()
    times = FIRST_DAY.timestamp() + 3600 * starts(1.0, 0)[session] + in_session
    rows = views.with_columns(
        timestamp=pl.Series(times * 1e6).cast(pl.Int64, strict=False).cast(views["timestamp"].dtype)
    )
    return rows.drop_nulls("timestamp"), np.log(opens[0] / opens[1]) / np.log(1.1 / 0.9)


@numba.njit(cache=True)
def _starts(user, hours, relative, by_power, seed):
    """In hours; NaN for a session that the period has no room for. Life drifts, and nobody has a daily rhythm."""
    starts, firsts = np.full(len(user), np.nan), np.searchsorted(user, np.arange(user[-1] + 2))
    for own in range(len(firsts) - 1):
        np.random.seed(seed + 7919 * own)  # noqa: NPY002
        noise = np.random.standard_normal(_DAYS + 1)  # noqa: NPY002
        waits = np.random.exponential(1.0, firsts[own + 1] - firsts[own])  # noqa: NPY002
        life = 0.3 * noise[:_DAYS]
        for day in range(1, _DAYS):
            life[day] = 0.85 * life[day - 1] + 0.53 * life[day]
        # Users with few sessions to play come seldom, so that nobody runs out.
        rate_d = np.exp(life) * min(len(waits) / 2500, 0.15)
        now, satiety, last = 0.0, 0.0, 1.0
        for session in range(firsts[own], firsts[own + 1]):
            wait = waits[session - firsts[own]] * (last**0.5 if by_power else 1.0)
            while wait > 0 and now < 24 * _DAYS:
                wait -= 0.1 * rate_d[int(now // 24)] * (1.0 if by_power else np.exp(-satiety))
                now, satiety = now + 0.1, satiety * 0.5 ** (0.1 / 4)
            if now >= 24 * _DAYS:
                break
            starts[session], last = now, relative[session]
            now, satiety = now + hours[session] + _PAUSE_HOURS, satiety + last
    return starts
