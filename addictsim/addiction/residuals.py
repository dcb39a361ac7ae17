"""How much more was watched than expected, given the user, the video, the position and the surface."""

from dataclasses import dataclass

import numba
import numpy as np
import polars as pl

from addictsim.addiction.catalog import encode
from addictsim.basics import Array
from addictsim.logs import DURATION_SECONDS

_SWEEPS = 4
_POSITIONS = 64
_DURATION_BANDS = 24
_MAX_ABSORBED = 0.9


@dataclass(frozen=True)
class Feed:
    """The columns of scored views that the carry-over tests read. A label is a number from 1, or 0 if missing."""

    user: Array
    video: Array
    position: Array
    session_length: Array
    consumption: Array
    log_duration: Array
    category: Array
    surface: Array
    seconds: Array

    @classmethod
    def of(cls, views: pl.DataFrame, surfaces: list[str]) -> "Feed":
        """Any other surface counts as missing."""
        names = ("user", "video", "position", "session_length")
        user, video, position, length = (views[name].to_numpy().astype(np.int32) for name in names)
        return cls(
            user,
            video,
            position,
            length,
            views["consumption"].to_numpy(writable=True),
            views.select(DURATION_SECONDS.log()).to_series().to_numpy(writable=True),
            _labels(views, "category", levels_of(views, "category")),
            _labels(views, "surface", surfaces),
            views["timestamp"].dt.epoch("us").to_numpy() / 1e6,
        )

    @property
    def is_last(self) -> Array:
        return self.position == self.session_length - 1

    @property
    def slot(self) -> Array:
        """The position, with all late ones as one."""
        return np.minimum(self.position, _POSITIONS)


def levels_of(views: pl.DataFrame, column: str) -> list[str]:
    return views[column].cast(pl.String).drop_nulls().unique().sort().to_list() if column in views.columns else []


def _labels(views: pl.DataFrame, column: str, levels: list[str]) -> Array:
    return encode(views[column].cast(pl.String), levels) + np.int32(1) if levels else np.zeros(len(views), np.int32)


@dataclass(frozen=True)
class Expectation:
    """The effects on C of duration and surface, position, a repeated category and the video. A sample gives them."""

    by_band: Array
    by_slot: Array
    by_repeat: Array
    by_video: Array
    """Only so that a user who was shown good videos is not taken for a keen one."""

    @classmethod
    def fit(cls, feed: Feed) -> "Expectation":
        band, slot, repeat = _factors(feed)
        _, (by_band, _, by_slot, by_repeat, by_video) = remove_effects(
            feed.consumption, [band, feed.user, slot, repeat, feed.video]
        )
        sizes = _DURATION_BANDS * (feed.surface.max() + 1), _POSITIONS + 1, 2
        tables = zip((by_band, by_slot, by_repeat), sizes, strict=True)
        by_band, by_slot, by_repeat = (np.pad(table, (0, size - len(table))) for table, size in tables)
        return cls(by_band, by_slot, by_repeat, by_video)

    def remove(self, feed: Feed) -> tuple[Array, Array, Array]:
        """C less every effect but the video's, then the effects of the user and of the duration."""
        band, slot, repeat = _factors(feed)
        duration_effect = self.by_band[band]
        rest = feed.consumption - duration_effect - self.by_slot[slot] - self.by_repeat[repeat]
        by_user = _take_means(rest - self.by_video[feed.video], feed.user, np.maximum(np.bincount(feed.user), 1))
        user_effect = by_user[feed.user]
        return rest - user_effect, user_effect, duration_effect


def _factors(feed: Feed) -> tuple[Array, Array, Array]:
    band = np.clip(3 * feed.log_duration, 0, _DURATION_BANDS - 1).astype(np.int32) + _DURATION_BANDS * feed.surface
    repeat = (feed.category == np.roll(feed.category, 1)) & (feed.category > 0) & (feed.position > 0)
    return band, feed.slot, repeat.astype(np.int32)


@dataclass(frozen=True)
class Residuals:
    with_video: Array
    """C less the effects of user, position, surface, duration and a repeated category."""
    video_effect: Array
    """The mean of that among other users' views of the video; 0 if there are none."""
    witnesses: Array
    """How many such views there are."""
    user_effect: Array
    duration_effect: Array

    @property
    def unexpected(self) -> Array:
        return self.with_video - self.video_effect


def find_residuals(feed: Feed, expectation: Expectation, totals_2v: Array | None = None) -> Residuals:
    """A video's effect comes from other users and is not shrunk, so its error is noise unrelated to this session.

    A shrunk effect would leave some quality in, and a feed that clumps good videos would then look like carry-over.
    `totals_2v` is `video_totals` over the whole log, of which `feed` is a part. A count of 0 there stands for 1.
    """
    with_video, user_effect, duration_effect = expectation.remove(feed)
    own = video_totals(feed, with_video)
    totals_2v = own if totals_2v is None else np.where(totals_2v[1] > 0, totals_2v, own)
    video_effect, witnesses = _among_others(with_video, feed.user, feed.video, *totals_2v)
    return Residuals(with_video, video_effect, witnesses, user_effect, duration_effect)


def video_totals(feed: Feed, values: Array) -> Array:
    """Each video's sum of the values, and its number of views."""
    return np.array([np.bincount(feed.video, values), np.bincount(feed.video)])


def absorbed_share(feed: Feed, residuals: Residuals) -> float:
    """How much of a view's residual the feed's next choice reveals. Video effects swallow that much of a carry-over."""
    before = np.roll(residuals.unexpected * (residuals.witnesses > 0), 1) * (feed.position > 0)
    revealed, witnesses = _among_others(before, feed.user, feed.video, *video_totals(feed, before))
    total = (before * (witnesses > 0)) @ np.roll(residuals.with_video, 1)
    return float(np.clip(before @ revealed / total, 0.0, _MAX_ABSORBED)) if total > 0 else 0.0


def remove_effects(values: Array, factors: list[Array], sweeps: int = _SWEEPS) -> tuple[Array, list[Array]]:
    """Least squares on several sets of dummies, by taking out each one's means in turn: the rest, and the effects."""
    rest = values.astype(np.float64)
    counts = [np.maximum(np.bincount(factor), 1) for factor in factors]
    effects = [np.zeros(len(count)) for count in counts]
    for _ in range(sweeps):
        for factor, count, effect in zip(factors, counts, effects, strict=True):
            effect += _take_means(rest, factor, count)
    return rest, effects


@numba.njit(cache=True, nogil=True)
def _take_means(values: Array, factor: Array, counts: Array) -> Array:
    means = np.zeros(len(counts))
    for i in range(len(values)):
        means[factor[i]] += values[i]
    means /= counts
    for i in range(len(values)):
        values[i] -= means[factor[i]]
    return means


@numba.njit(cache=True, nogil=True)
def _among_others(values: Array, user: Array, video: Array, sums: Array, counts: Array) -> tuple[Array, Array]:
    """Each user's own views are taken out of the videos' sums and counts for a moment."""
    means, witnesses, start = np.zeros(len(values)), np.zeros(len(values), np.int32), 0
    for end in range(1, len(values) + 1):
        if end < len(values) and user[end] == user[start]:
            continue
        for i in range(start, end):
            sums[video[i]] -= values[i]
            counts[video[i]] -= 1
        for i in range(start, end):
            witnesses[i] = counts[video[i]]
            means[i] = sums[video[i]] / witnesses[i] if witnesses[i] else 0.0
        for i in range(start, end):
            sums[video[i]] += values[i]
            counts[video[i]] += 1
        start = end
    return means, witnesses
