"""How much more was watched than expected, given the user, the video, the position and the surface."""

from dataclasses import dataclass

import numba
import numpy as np
import polars as pl

from addictsim.basics import Array
from addictsim.logs.table import DURATION_SECONDS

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
    def of(cls, views: pl.DataFrame) -> "Feed":
        names = ("user", "video", "position", "session_length")
        user, video, position, length = (views[name].to_numpy().astype(np.int32) for name in names)
        return cls(
            user,
            video,
            position,
            length,
            views["consumption"].to_numpy(writable=True),
            views.select(DURATION_SECONDS.log()).to_series().to_numpy(writable=True),
            _labels(views, "category"),
            _labels(views, "surface"),
            views["timestamp"].dt.epoch("us").to_numpy() / 1e6,
        )

    @property
    def is_last(self) -> Array:
        return self.position == self.session_length - 1

    @property
    def slot(self) -> Array:
        """The position, with all late ones as one."""
        return np.minimum(self.position, _POSITIONS)


def _labels(views: pl.DataFrame, column: str) -> Array:
    if column not in views.columns:
        return np.zeros(len(views), np.int32)
    labels = views[column].cast(pl.String)
    codes = labels.cast(pl.Enum(labels.drop_nulls().unique().sort())).to_physical().cast(pl.Int32)
    return (codes + 1).fill_null(0).to_numpy(writable=True)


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
    absorbed_share: float
    """How much of a view's residual the feed's next choice reveals. Video effects swallow that much of a carry-over."""

    @property
    def unexpected(self) -> Array:
        return self.with_video - self.video_effect


def find_residuals(feed: Feed) -> Residuals:
    """A video's effect comes from other users and is not shrunk, so its error is noise unrelated to this session.

    A shrunk effect would leave some quality in, and a feed that clumps good videos would then look like carry-over.
    """
    band = np.clip(3 * feed.log_duration, 0, _DURATION_BANDS - 1).astype(np.int32) + _DURATION_BANDS * feed.surface
    repeat = (feed.category == np.roll(feed.category, 1)) & (feed.category > 0) & (feed.position > 0)
    factors = [band, feed.user, feed.slot, repeat.astype(np.int32), feed.video]
    rest, (by_band, by_user, _, _, by_video) = remove_effects(feed.consumption, factors)
    with_video = rest + by_video[feed.video]
    video_effect, witnesses = _among_others(with_video, feed.user, feed.video)
    before = np.roll((with_video - video_effect) * (witnesses > 0), 1) * (feed.position > 0)
    revealed, _ = _among_others(before, feed.user, feed.video)
    total = (before * (witnesses > 0)) @ np.roll(with_video, 1)
    absorbed = float(np.clip(before @ revealed / total, 0.0, _MAX_ABSORBED)) if total > 0 else 0.0
    return Residuals(with_video, video_effect, witnesses, by_user[feed.user], by_band[band], absorbed)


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
def _among_others(values: Array, user: Array, video: Array) -> tuple[Array, Array]:
    sums, counts = np.zeros(video.max() + 1), np.zeros(video.max() + 1, np.int32)
    for i in range(len(values)):
        sums[video[i]] += values[i]
        counts[video[i]] += 1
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
