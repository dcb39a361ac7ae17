"""A made-up platform whose truth is known: its settings, its users and videos, and how a user answers a video."""

import math
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist
from typing import Literal, NamedTuple, Self

import numba
import numpy as np
from pydantic import Field, model_validator

from addictsim.basics import Array, InputError, Settings

_TYPICAL_C = 1.0
_SKIP_SHARE_OF_MEAN = 0.35
_MAX_C = 3.0  # 17 minutes, so that no view is long enough to split its session
_STOCK_KEPT = 0.9
_MAX_SESSION_VIEWS = 2000  # a strong `stock_stay` could otherwise hold a user for ever
_SPREAD_OF_C = 0.45
_GRADES = np.array([NormalDist().inv_cdf((grade + 0.5) / 16) for grade in range(16)])
"""The qualities of videos with titles, in standard deviations."""


class World(Settings):
    """Spreads and effects on watching are in C = log10(1 + seconds); those on leaving are in log odds."""

    users: int = Field(300, ge=1)
    """How many users the log has."""
    videos: int = Field(600, ge=1)
    """Many more videos than views gives a catalogue in which most are seen once."""
    new_share: float = Field(0.0, ge=0, le=1)
    """The share of views whose video is new, and is never shown again."""
    titles: Literal["english", "chinese"] | None = None
    """Give each video one of sixteen titles, which tells its quality."""
    unseen_titles: float = Field(0.0, ge=0, le=1)
    """The share of views in test sessions whose video is new, and has its title in words that no other session has."""
    categories: int = Field(8, ge=1)
    """The videos are shared evenly among this many."""
    sessions_per_user: float = Field(7.0, ge=1)
    """On average: some users come far more often than others. With `days` it is not used."""
    session_views: float = Field(14.0, gt=1)
    """The mean length of a session before anything below shortens or lengthens it."""
    carryover: float = Field(0.1, gt=-0.9, lt=0.9)
    """The share of a view's C, beyond what is usual for that user at that moment, that is added to the next view's."""
    minor_carryover: float | None = Field(None, gt=-0.9, lt=0.9)
    """The same for users under 18, where it differs."""
    carryover_spread: float = Field(0.0, ge=0, le=0.3)
    """How much users differ in carry-over."""
    category_carryover: float = Field(0.0, ge=-0.3, le=0.3)
    """Added to the carry-over from a video of "topic 1"."""
    user_spread: float = Field(0.12, ge=0)
    """How much users differ in watch time and in patience. At 0.3 they are very different."""
    video_spread: float = Field(0.12, ge=0)
    """How much videos of one duration differ in quality."""
    taste_spread: float = Field(0.06, ge=0)
    """How much one user's liking differs between categories."""
    mood_spread: float = Field(0.05, ge=0)
    """How much one user's sessions differ."""
    mood_persistence: float = Field(1.0, ge=0, le=1)
    """Below 1 the mood wanders within a session, so that long views follow long views without causing them."""
    mood_stay: float = 0.0
    """How much each unit of mood lowers the odds of leaving."""
    drift: float = -0.02
    """The change in C for each unit of ln(1 + position), on average. Each user has their own slope."""
    clumping: float = Field(0.0, ge=0, lt=1)
    """The correlation in quality between neighbours in the feed."""
    repeat_share: float = Field(0.35, ge=0, le=0.5)
    """How often the feed stays in a category on purpose. Sessions range from never to twice this."""
    repeat_watch: float = 0.1
    """The change in C when a video has the category of the one before."""
    repeat_stay: float = 0.6
    """How much such a repeat lowers the odds of leaving."""
    leave_after_skip: float = 0.3
    """How much a skip raises the odds of leaving."""
    stock_stay: float = 0.0
    """How much each unit of recent unusual watching, fading by a tenth a view, lowers the odds of leaving."""
    category_stay: float = 0.0
    """How much a video of "topic 1" lowers the odds of leaving. At 1.3 it cuts leaving by about 70%."""
    rank_by_history: float = Field(0.0, ge=0, le=2)
    """After a long view the ranker serves a better and longer video, more often in the same category. 0.5 is strong."""
    rank_by_taste: float = Field(0.0, ge=0, le=3)
    """The log odds that the ranker gives a category for each standard deviation of the user's taste for it."""
    rank_by_mood: float = Field(0.0, ge=0, le=2)
    """As `rank_by_history`, but after a view in a good mood, which the log does not show."""
    search_share: float = Field(0.0, ge=0, le=1)
    """The share of sessions on the surface "search", where users pick better and longer videos in a better mood."""
    randomised_share: float = Field(0.0, ge=0, le=1)
    """The share of views whose video is drawn at random from the catalogue."""
    views_per_timestamp: int = Field(1, ge=1)
    """Neighbouring views are logged in batches of this many, with one timestamp."""
    shuffled: bool = False
    """Shuffle the rows, which loses the order within a batch."""
    days: int | None = Field(None, ge=1, le=3650)
    """Play this many whole days from a Monday, in UTC. The settings that follow apply only then."""
    sessions_per_day: float = Field(2.5, gt=0, le=10)
    """How often a typical user opens the app."""
    routine_spread: float = Field(0.5, ge=0, le=1.5)
    """How much users differ in the logarithm of their sessions a day."""
    minor_night: float = Field(1.0, gt=0, le=10)
    """How many times as often as others the users under 18 come at night."""
    life_drift: float = Field(0.3, ge=0, le=1)
    """How much life outside the app moves the logarithm of a user's sessions a day. A busy day also shortens them. It
    makes heavy days follow heavy days, with no habit."""
    life_persistence: float = Field(0.85, ge=0, le=1)
    """The correlation of that between one day and the next."""
    rebound: float = Field(0.0, ge=0, lt=1)
    """A session that is 10% shorter shortens the wait for the next by 10% times this."""
    habit: float = Field(0.0, ge=-0.5, le=1.5)
    """About how many minutes an extra minute today adds over the next seven days, by bringing more sessions."""
    churn: float = Field(0.0, ge=0, lt=1)
    """Each user's daily chance of leaving for good."""
    seed: int = Field(0, ge=0)
    """The same seed and settings give the same log."""

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.days is None and (self.rebound or self.habit or self.churn):
            raise InputError("Rebound, habit and churn act across days: give --days too.")
        if self.unseen_titles and not self.titles:
            raise InputError("Unseen titles reword the usual ones: give --titles too.")
        return self


class Population(NamedTuple):
    """The hidden traits of users and videos. An id is an index into these arrays."""

    age: Array
    level: Array
    slope: Array
    carryover: Array
    leave_log_odds: Array
    taste_uc: Array
    category: Array
    duration_seconds: Array
    quality: Array
    appeal: Array
    """What a video adds to C through its quality and its duration."""


class Rules(NamedTuple):
    """The settings that `step` reads, in a form that Numba takes."""

    mood_spread: float
    mood_persistence: float
    repeat_watch: float
    repeat_stay: float
    leave_after_skip: float
    stock_stay: float
    mood_stay: float
    category_stay: float
    category_carryover: float


def rules_of(world: World) -> Rules:
    """A world's settings for `step`."""
    return Rules(*(float(getattr(world, name)) for name in Rules._fields))


def grade_of(standard_quality: Array) -> Array:
    """The nearest of the sixteen grades, from 0 for the worst."""
    return np.searchsorted((_GRADES[1:] + _GRADES[:-1]) / 2, standard_quality)


@lru_cache(maxsize=1)
def population_of(world: World) -> Population:
    """Draw a world's users and videos from its seed."""
    rng, users, videos = np.random.default_rng([world.seed, 0]), world.users, world.videos
    age = np.where(rng.random(users) < 0.15, rng.integers(13, 18, users), 18 + rng.gamma(2.0, 8.0, users).astype(int))
    minor_carryover = world.carryover if world.minor_carryover is None else world.minor_carryover
    level = world.user_spread * rng.standard_normal(users).clip(-2, 2.5)
    duration_seconds = rng.lognormal(math.log(22), 0.7, videos).clip(4, 300).round(1)
    standard = rng.standard_normal(videos).clip(-2.5, 2.5)
    quality = world.video_spread * (_GRADES[grade_of(standard)] if world.titles else standard)
    own_carryover = world.carryover_spread * np.random.default_rng([world.seed, 3]).standard_normal(users)
    return Population(
        age=age.clip(max=85),
        level=_TYPICAL_C + level,
        slope=world.drift * rng.normal(1, 0.5, users),
        carryover=(np.where(age < 18, minor_carryover, world.carryover) + own_carryover).clip(-0.9, 0.9),
        leave_log_odds=-math.log(world.session_views - 1) - level + rng.normal(0, 1.5 * world.user_spread, users),
        taste_uc=rng.normal(0, world.taste_spread, (users, world.categories)),
        category=rng.permutation(videos) % world.categories,
        duration_seconds=duration_seconds,
        quality=quality,
        appeal=quality + 0.4 * np.log10(duration_seconds / 22),
    )


@numba.njit(cache=True, inline="always")
def step(
    rng: np.random.Generator, rules: Rules, traits: Population, state: Array, user: int, video: int, position: int
) -> tuple[float, bool]:
    """One view: the seconds watched, and whether the user then leaves. `state` is four numbers kept between views.

    Every call takes the same random draws, so two feeds played from one seed differ only through their videos.
    """
    mood, surprise, stock, last_category = state[0], state[1], state[2], state[3]
    kept = rules.mood_persistence
    if position == 0:
        kept, surprise, stock, last_category = 0.0, 0.0, 0.0, -1.0
    mood = kept * mood + math.sqrt(1 - kept * kept) * rules.mood_spread * rng.standard_normal()
    category = traits.category[video]
    repeat = category == last_category
    usual = traits.level[user] + mood + traits.slope[user] * math.log1p(position)
    liking = traits.appeal[video] + traits.taste_uc[user, category] + rules.repeat_watch * repeat
    carryover = traits.carryover[user] + rules.category_carryover * (last_category == 0)
    mean = max(usual + liking + carryover * surprise, 0.05)

    # A skip or a proper watch, mixed so that the mean is exactly `mean` and the planted effects are the true ones.
    skip_chance = 0.5 / (1 + math.exp(3 * (mean - _TYPICAL_C)))
    skipped = rng.random() < skip_chance
    watched = (1 - _SKIP_SHARE_OF_MEAN * skip_chance) / (1 - skip_chance)
    centre = mean * (_SKIP_SHARE_OF_MEAN if skipped else watched)
    consumption = min(max(centre + min(0.2, centre / 3) * rng.standard_normal(), 0.0), _MAX_C)

    surprise = consumption - usual
    stock = _STOCK_KEPT * stock + surprise
    state[0], state[1], state[2], state[3] = mood, surprise, stock, category
    pull = rules.leave_after_skip * skipped - rules.repeat_stay * repeat - rules.stock_stay * stock
    pull -= rules.mood_stay * mood + rules.category_stay * (category == 0)
    return 10.0**consumption - 1, rng.random() < 1 / (1 + math.exp(-traits.leave_log_odds[user] - pull))


@dataclass(frozen=True)
class TrueSessions:
    """What truly happened in each of some sessions."""

    watch_seconds_sk: Array
    """By session and place in the feed; zero after the user left."""
    views: Array
    """How many videos of each feed were watched."""
    left: Array
    """False where the feed ran out first."""


def play_feeds(world: World, user_ids: Array, video_ids_sk: Array, seed: int = 0) -> TrueSessions:
    """What truly happens when each user is shown one row of videos, in order. Ids are the log's, as numbers or text.

    Pad a shorter feed with -1. Calls with one seed and one shape share their random draws.
    """
    users, videos_sk = np.asarray(user_ids).astype(np.int64), np.asarray(video_ids_sk).astype(np.int64)
    if videos_sk.ndim != 2 or users.shape != videos_sk.shape[:1]:
        raise InputError("Give one user and one row of videos for each feed.")
    if world.new_share or world.unseen_titles:
        videos_sk = np.where(videos_sk < 0, videos_sk, videos_sk % world.videos)
    if ((users < 0) | (users >= world.users)).any() or ((videos_sk < -1) | (videos_sk >= world.videos)).any():
        raise InputError("A feed names a user or a video that this world lacks: use the ids of its own log.")
    rng = np.random.default_rng([world.seed, 2, seed])
    return TrueSessions(*_play(rng, rules_of(world), population_of(world), users, videos_sk))


@numba.njit(cache=True)
def _play(
    rng: np.random.Generator, rules: Rules, traits: Population, users: Array, videos_sk: Array
) -> tuple[Array, Array, Array]:
    watch_seconds_sk, state = np.zeros(videos_sk.shape), np.zeros(4)
    views, left = np.zeros(len(users), np.int64), np.zeros(len(users), np.bool_)
    for s in range(len(users)):
        for k in range(videos_sk.shape[1]):
            seconds, leaves = step(rng, rules, traits, state, users[s], max(videos_sk[s, k], 0), k)
            if not left[s] and views[s] == k and videos_sk[s, k] >= 0:
                watch_seconds_sk[s, k], views[s], left[s] = seconds, k + 1, leaves
    return watch_seconds_sk, views, left


class FeedRules(NamedTuple):
    """The feed's settings, in a form that Numba takes. Those that `World` names `rank_by_` are for each unit."""

    clumping: float
    repeat_share: float
    randomised_share: float
    per_consumption: float
    per_taste: float
    per_mood: float
    per_mood_in_search: float

    @classmethod
    def of(cls, world: World) -> FeedRules:
        """Those of a world."""
        per_taste = world.rank_by_taste / world.taste_spread if world.taste_spread else 0.0
        per_mood = 1 / world.mood_spread if world.mood_spread else 0.0
        shares = world.clumping, world.repeat_share, world.randomised_share
        return cls(*shares, world.rank_by_history / _SPREAD_OF_C, per_taste, world.rank_by_mood * per_mood, per_mood)


@numba.njit(cache=True)
def browse(
    rng: np.random.Generator,
    rules: Rules,
    traits: Population,
    session_user: Array,
    in_search: Array,
    ranker: FeedRules,
    shelf: Array,
    popularity: Array,
    edges: Array,
) -> tuple[Array, Array, Array, Array]:
    """Play sessions on the world's own feed: the videos, watch times and randomised flags, and the lengths."""
    videos, watch_seconds, randomised = [], [], []
    lengths, state, video = np.zeros(len(session_user), np.int64), np.zeros(4), 0
    for session, user in enumerate(session_user):
        stickiness, grade, leaves = 2 * ranker.repeat_share * rng.random(), rng.standard_normal(), False
        odds = np.cumsum(np.exp(ranker.per_taste * traits.taste_uc[user, : len(edges) - 1]))
        category = np.searchsorted(odds, rng.random() * odds[-1])
        per_mood = ranker.per_mood_in_search if in_search[session] else ranker.per_mood
        keenness = 0.0  # what the ranker has made of the last view, in standard deviations of the videos' quality
        while not leaves and lengths[session] < _MAX_SESSION_VIEWS:
            if rng.random() >= stickiness * (1 + 0.5 * math.tanh(keenness)):
                category = np.searchsorted(odds, rng.random() * odds[-1])
            grade = ranker.clumping * grade + math.sqrt(1 - ranker.clumping**2) * rng.standard_normal()
            twice_rank = math.erfc(-(grade + keenness) / math.sqrt(2))
            rank = edges[category] + (edges[category + 1] - edges[category]) * twice_rank / 2
            place = min(np.searchsorted(popularity, rank), len(shelf) - 1)
            video, rival = shelf[place], shelf[place - 1]  # neighbours differ in duration and hardly in quality
            suits = (traits.duration_seconds[rival] - traits.duration_seconds[video]) * keenness > 0
            if suits and traits.category[rival] == category and rng.random() < abs(keenness):
                video = rival
            at_random = rng.random() < ranker.randomised_share
            if at_random:
                video = int(rng.random() * len(shelf))
            seconds, leaves = step(rng, rules, traits, state, user, video, lengths[session])
            keenness = ranker.per_consumption * (math.log10(1 + seconds) - _TYPICAL_C) + per_mood * state[0]
            videos.append(video)
            watch_seconds.append(seconds)
            randomised.append(at_random)
            lengths[session] += 1
    return np.array(videos), np.array(watch_seconds), np.array(randomised), lengths
