"""A synthetic log: a world's users answering its own feed, written down as a platform would."""

import math
from datetime import UTC, datetime

import numba
import numpy as np
import polars as pl

from addictsim.basics import Array
from addictsim.logs.sessions import positions
from addictsim.logs.synthetic.world import FeedRules, Population, World, browse, play_feeds, population_of, rules_of

__all__ = ["World", "generate_log", "play_feeds"]

_FIRST_DAY_SECONDS = datetime(2025, 3, 3, tzinfo=UTC).timestamp()
_SESSIONS_BY_HOUR = np.array([4, 2, 1, 1, 1, 1, 2, 4, 5, 4, 4, 5, 8, 7, 5, 5, 5, 6, 8, 9, 11, 12, 11, 7])
_SESSIONS_A_DAY = 1.5
_MIN_PAUSE_SECONDS = 3900.0
_SWIPE_SECONDS = 0.8


def generate_log(world: World) -> pl.DataFrame:
    """One row per view, in the standard input columns, by user and time unless `world.shuffled`."""
    traits, rng = population_of(world), np.random.default_rng([world.seed, 1])
    sessions = 1 + rng.poisson((world.sessions_per_user - 1) * rng.gamma(3.0, 1 / 3, world.users))
    session_user = np.repeat(np.arange(world.users), sessions)
    in_search = np.random.default_rng([world.seed, 4]).random(len(session_user)) < world.search_share
    feed = (in_search, FeedRules.of(world), *_shelves(traits, rng))
    video, watch_seconds, randomised, lengths = browse(rng, rules_of(world), traits, session_user, *feed)
    user, watch_seconds = np.repeat(session_user, lengths), watch_seconds.round(3)
    seconds = _clock(_planned_starts(sessions, rng), session_user, lengths, watch_seconds)
    batch_start = np.arange(len(user)) - positions(lengths) % world.views_per_timestamp
    names = pl.Series([f"topic {number + 1}" for number in range(world.categories)])
    log = pl.DataFrame(
        {
            "user_id": user,
            "video_id": video,
            "timestamp": pl.Series((seconds[batch_start] * 1e3).astype(np.int64)).cast(pl.Datetime("ms", "UTC")),
            "watch_seconds": watch_seconds,
            "duration_seconds": traits.duration_seconds[video],
            "click": watch_seconds >= np.minimum(traits.duration_seconds[video], 7.0),
            "category": names.gather(traits.category[video]),
        }
    ).hstack(_profiles(traits, rng)[user])
    if world.randomised_share:
        log = log.with_columns(randomised=randomised)
    if world.search_share:
        log = log.with_columns(surface=pl.Series(["feed", "search"]).gather(np.repeat(in_search, lengths).astype(int)))
    log = log.with_columns(synthetic=True)
    return log[rng.permutation(len(log))] if world.shuffled else log


def _profiles(traits: Population, rng: np.random.Generator) -> pl.DataFrame:
    users = len(traits.age)
    return pl.DataFrame(
        {
            "gender": rng.choice(["female", "male"], users),
            "age": traits.age,
            "residence": rng.choice(["rural", "town", "urban"], users, p=[0.25, 0.25, 0.5]),
            "income": rng.lognormal(math.log(2500), 0.6, users).round(-1),
        }
    )


def _shelves(traits: Population, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """The videos by category and then quality, their running popularity, and where each category's share starts."""
    shelf = np.lexsort((traits.quality, traits.category))
    popularity = np.cumsum(rng.lognormal(0, 0.7, len(shelf)))
    return shelf, popularity, np.append(0.0, popularity[np.cumsum(np.bincount(traits.category)) - 1])


def _planned_starts(sessions: Array, rng: np.random.Generator) -> Array:
    """When each user means to open the app, in order, mostly at lunch and in the evening."""
    days, count = math.ceil(sessions.mean() / _SESSIONS_A_DAY), sessions.sum()
    hour = rng.choice(24, count, p=_SESSIONS_BY_HOUR / _SESSIONS_BY_HOUR.sum()) + rng.random(count)
    seconds = _FIRST_DAY_SECONDS + 3600 * (24 * rng.integers(0, days, count) + hour)
    return seconds[np.lexsort((seconds, np.repeat(np.arange(len(sessions)), sessions)))]


@numba.njit(cache=True)
def _clock(planned: Array, session_user: Array, lengths: Array, watch_seconds: Array) -> Array:
    seconds, view, now = np.empty(len(watch_seconds)), 0, 0.0
    for session in range(len(planned)):
        returning = session > 0 and session_user[session] == session_user[session - 1]
        now = max(planned[session], now + _MIN_PAUSE_SECONDS) if returning else planned[session]
        for _ in range(lengths[session]):
            seconds[view] = now
            now += watch_seconds[view] + _SWIPE_SECONDS
            view += 1
    return seconds
