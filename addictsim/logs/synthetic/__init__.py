"""A synthetic log: a world's users answering its own feed, written down as a platform would."""

import math
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from addictsim.basics import Array, InputError
from addictsim.logs.sessions import positions
from addictsim.logs.synthetic.days import (
    SESSIONS_BY_HOUR,
    Intervention,
    Played,
    live,
    sessions_needed,
    view_times,
)
from addictsim.logs.synthetic.titles import with_titles_and_new_videos
from addictsim.logs.synthetic.world import FeedRules, Population, World, browse, play_feeds, population_of, rules_of

__all__ = ["FIRST_DAY", "Intervention", "World", "generate_log", "play_feeds", "true_days", "true_responses"]

FIRST_DAY = datetime(2025, 3, 3, tzinfo=UTC)
_SESSIONS_A_DAY = 1.5
_TRUE_USERS = 30_000
"""A truth is the mean of as many plays as make this many users."""
_NOTHING = Intervention()


@dataclass(frozen=True)
class _Browsed:
    """Sessions on the world's own feed. The first three arrays are by session, and the others by view."""

    user: Array
    in_search: Array
    lengths: Array
    video: Array
    watch_seconds: Array
    randomised: Array

    @classmethod
    def of(cls, world: World, sessions: Array, rng: np.random.Generator) -> _Browsed:
        traits, user = population_of(world), np.repeat(np.arange(world.users), sessions)
        in_search = np.random.default_rng([world.seed, 4]).random(len(user)) < world.search_share
        feed = (in_search, FeedRules.of(world), *_shelves(traits, rng))
        video, watch_seconds, randomised, lengths = browse(rng, rules_of(world), traits, user, *feed)
        return cls(user, in_search, lengths, video, watch_seconds.round(3), randomised)

    def played(self, world: World) -> Played:
        return Played.of(world, self.user, self.lengths, self.watch_seconds)

    def lived(self, world: World, intervention: Intervention) -> tuple[_Browsed, Array]:
        """The sessions that took place, each cut where it was ended, and when they started."""
        played = self.played(world)
        lived = live(world, played, np.ones(world.days or 0), intervention)
        first, elapsed = played.session_starts[lived.session], played.elapsed_seconds
        ends = elapsed[first] + lived.watch_seconds
        lengths = (np.searchsorted(elapsed, ends - 1e-4) - first).clip(1, self.lengths[lived.session])
        views, lasts = np.repeat(first, lengths) + positions(lengths), np.cumsum(lengths) - 1
        watch_seconds = self.watch_seconds[views]
        watch_seconds[lasts] = (ends - elapsed[views[lasts]]).round(3)
        by_session = self.user[lived.session], self.in_search[lived.session], lengths
        return _Browsed(*by_session, self.video[views], watch_seconds, self.randomised[views]), lived.start_seconds


def generate_log(world: World, intervention: Intervention = _NOTHING) -> pl.DataFrame:
    """One row per view, in the standard input columns, by user and time unless `world.shuffled`."""
    traits, rng = population_of(world), np.random.default_rng([world.seed, 1])
    if world.days or intervention is not _NOTHING:
        browsed, starts = _Browsed.of(world, _sessions_needed(world), rng).lived(world, intervention)
    else:
        sessions = 1 + rng.poisson((world.sessions_per_user - 1) * rng.gamma(3.0, 1 / 3, world.users))
        browsed, starts = _Browsed.of(world, sessions, rng), _planned_starts(sessions, rng)
    seconds = view_times(FIRST_DAY.timestamp() + starts, browsed.user, browsed.lengths, browsed.watch_seconds)
    log = _table(world, browsed, seconds, _profiles(traits, rng))
    if world.days:
        log = log.filter(seconds < FIRST_DAY.timestamp() + 86400 * world.days)
    if world.titles or world.new_share:
        log = with_titles_and_new_videos(log, world)
    return log[rng.permutation(len(log))] if world.shuffled else log


class TrueDays(NamedTuple):
    """What truly happens on each day, in several plays. Row r is a play of user r % world.users."""

    minutes_ud: Array
    night_minutes_ud: Array
    opens_ud: Array


def true_days(world: World, days: int, intervention: Intervention = _NOTHING, start: int | None = None) -> TrueDays:
    """Continue the world's log for some days from day `start`, by default its end. Calls share their random draws.

    The intervention's days count from the log's first, and it is not applied before `start`.
    """
    played, start = _played(world), (world.days or 0) if start is None else start
    done, scale_d = replace(intervention, first_day=np.maximum(intervention.first_day, start)), np.ones(start + days)
    plays = [live(world, played, scale_d, done, replicate, start)[:3] for replicate in _replicates(world)]
    return TrueDays(*(np.concatenate([own[:, start:] for own in arrays]) for arrays in zip(*plays, strict=True)))


class TrueResponses(NamedTuple):
    """As the audit defines them. They differ from the settings: no wait is under an hour, and some cross midnight."""

    rebound: float
    habit: float


def true_responses(world: World) -> TrueResponses:
    """Measure both by stretching and shrinking sessions."""
    played, days = _played(world), max(world.days or 0, 15)
    no_habit, today = world.model_copy(update={"habit": 0.0}), np.arange(days) == (days - 8) // 2
    opens, minutes_d = np.zeros(2), np.zeros(days)
    for replicate in _replicates(world):
        for side, sign in enumerate((1, -1)):
            opens[side] += live(no_habit, played, np.full(days, 1 + sign / 20), _NOTHING, replicate).opens_ud.sum()
            minutes_d += sign * live(world, played, 1 + sign * today / 3, _NOTHING, replicate).minutes_ud.sum(0)
    day = int(today.argmax())
    return TrueResponses(
        float(10 * np.log(opens[1] / opens[0])), float(minutes_d[day + 1 :][:7].sum() / minutes_d[day])
    )


def _replicates(world: World) -> range:
    return range(1, 1 + math.ceil(_TRUE_USERS / world.users))


def _sessions_needed(world: World) -> Array:
    if not world.days:
        raise InputError("This world has no days: give it some, as in World(days=28).")
    return sessions_needed(world)


@lru_cache(maxsize=1)
def _played(world: World) -> Played:
    return _Browsed.of(world, _sessions_needed(world), np.random.default_rng([world.seed, 1])).played(world)


def _table(world: World, browsed: _Browsed, seconds: Array, profiles: pl.DataFrame) -> pl.DataFrame:
    traits, lengths, video, watch_seconds = population_of(world), browsed.lengths, browsed.video, browsed.watch_seconds
    user = np.repeat(browsed.user, lengths)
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
    ).hstack(profiles[user])
    if world.randomised_share:
        log = log.with_columns(randomised=browsed.randomised)
    if world.search_share:
        in_search = np.repeat(browsed.in_search, lengths).astype(int)
        log = log.with_columns(surface=pl.Series(["feed", "search"]).gather(in_search))
    return log.with_columns(synthetic=True)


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
    hour = rng.choice(24, count, p=SESSIONS_BY_HOUR / SESSIONS_BY_HOUR.sum()) + rng.random(count)
    seconds = 3600 * (24 * rng.integers(0, days, count) + hour)
    return seconds[np.lexsort((seconds, np.repeat(np.arange(len(sessions)), sessions)))]
