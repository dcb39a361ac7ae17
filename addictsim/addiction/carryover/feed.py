"""The columns that the carry-over test reads, and what the timestamps say of the views' order."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numba
import numpy as np
import polars as pl

from addictsim.addiction import encode
from addictsim.addiction.utility import to_consumption
from addictsim.basics import Array, Rows
from addictsim.logs.keys import keys_of, places

_SWIPE_SECONDS = 3.0
_BREAK_SECONDS = 600.0
MIN_LOGGED_SHARE = 0.1
_SAMPLE_VIEWS = 500_000
_FEW_TIES = 0.02
_CLEAR_ERRORS = 3.5
_PER_VIEW = "user video position is_last watch_seconds consumption duration_seconds seconds randomised"


def keys_by_code(views: pl.DataFrame, name: str) -> Array:
    """The key of each `user` or `video` code."""
    codes = views[name].to_numpy()
    example = np.zeros(codes.max() + 1, np.int64)
    example[codes] = np.arange(len(codes))
    return keys_of(views[f"{name}_id"].gather(example))


@dataclass(frozen=True)
class Labels:
    """A text column as each view's index into `names`, or -1 where it is missing."""

    codes: Array
    names: list[str]

    @classmethod
    def of(cls, views: pl.DataFrame, column: str) -> Labels:
        """Of a column that the views may lack."""
        names = views[column].cast(pl.String).drop_nulls().unique().sort().to_list() if column in views.columns else []
        return cls(encode(views[column].cast(pl.String), names) if names else np.full(len(views), -1, np.int32), names)

    def commonest(self, most: int) -> list[str]:
        """The names with the most views."""
        counts = np.bincount(self.codes + 1, minlength=len(self.names) + 1)[1:]
        return [self.names[code] for code in np.argsort(-counts, kind="stable")[:most] if counts[code]]

    def among(self, names: list[str]) -> Array:
        """Each view's index into other names. Any label that they lack comes after them all."""
        index = {name: code for code, name in enumerate(names)}
        return np.array([index.get(name, len(names)) for name in self.names] + [len(names)])[self.codes]


@dataclass(frozen=True)
class FeedViews:
    """Whole users' views in session order."""

    user: Array
    video: Array
    position: Array
    is_last: Array
    watch_seconds: Array
    consumption: Array
    duration_seconds: Array
    """NaN for content with no duration."""
    seconds: Array
    randomised: Array
    category: Labels
    surface: Labels
    user_keys: Array
    video_keys: Array

    @classmethod
    def of(cls, views: pl.DataFrame) -> FeedViews:
        """Of views with sessions. A session may be cut short at either end."""
        user, video, position = (views[name].to_numpy().astype(np.int64) for name in ("user", "video", "position"))
        starts = (np.diff(position, prepend=-2) != 1) | (np.diff(user, prepend=-1) != 0)
        randomised = views.get_column("randomised", default=pl.repeat(False, len(views), eager=True))
        watch_seconds = views["watch_seconds"].cast(pl.Float64).to_numpy(writable=True)
        return cls(
            user,
            video,
            np.arange(len(user)) - np.flatnonzero(starts)[np.cumsum(starts) - 1],
            np.roll(starts, -1),
            watch_seconds,
            to_consumption(watch_seconds),
            views["duration_seconds"].cast(pl.Float64).to_numpy(writable=True),
            views["timestamp"].dt.epoch("us").to_numpy() / 1e6,
            randomised.fill_null(False).to_numpy(),
            Labels.of(views, "category"),
            Labels.of(views, "surface"),
            keys_by_code(views, "user"),
            keys_by_code(views, "video"),
        )

    def thinned(self) -> FeedViews:
        """Evenly spaced users, with as many views as the weights need."""
        if len(self.user) <= _SAMPLE_VIEWS:
            return self
        kept = (self.user - self.user[0]) % -(-len(self.user) // _SAMPLE_VIEWS) == 0
        category, surface = (Labels(labels.codes[kept], labels.names) for labels in (self.category, self.surface))
        return replace(
            self, category=category, surface=surface, **{n: getattr(self, n)[kept] for n in _PER_VIEW.split()}
        )

    @cached_property
    def session(self) -> Array:
        """Each view's session, numbered through all users."""
        return np.cumsum(self.position == 0) - 1

    @cached_property
    def page(self) -> Array:
        """Each view's run of views with one timestamp."""
        return np.cumsum((self.position == 0) | (self.seconds != np.roll(self.seconds, 1))) - 1

    def totals(self, values_kn: Array) -> pl.DataFrame:
        """A row for each video, in order of code, with its key and its sum of each series."""
        sums = {f"sum_{k}": np.bincount(self.video, values) for k, values in enumerate(values_kn)}
        return pl.DataFrame({"key": self.video_keys[: len(sums["sum_0"])], **sums})

    def less_user_mean(self, values: Array) -> Array:
        """What is left of the values once each user's mean is taken out."""
        return values - (np.bincount(self.user, values) / np.bincount(self.user).clip(1))[self.user]

    def next(self, values: Array) -> Array:
        """The value of the next view in the session; 0 for the last."""
        return np.roll(values, -1) * ~self.is_last

    def after(self, values: Array) -> Array:
        """The sum of the values over the rest of each view's session."""
        return _fading(values[::-1].copy(), self.is_last[::-1].copy(), 1.0)[::-1].copy()

    def before(self, values: Array, kept: float) -> Array:
        """The sum of the values over the session's earlier views, each multiplied by `kept` for every view since."""
        return _fading(values, self.position == 0, kept)


@numba.njit(cache=True, nogil=True)
def _fading(values: Array, starts: Array, kept: float) -> Array:
    sums = np.zeros(len(values))
    for i in range(1, len(values)):
        if not starts[i]:
            sums[i] = kept * (sums[i - 1] + values[i - 1])
    return sums


@dataclass(frozen=True)
class VideoTotals(Rows):
    """Sums over each video's views, in order of key. The first is their number."""

    keys: Array
    sums_vk: Array

    @classmethod
    def merge(cls, rows: pl.DataFrame) -> VideoTotals:
        """Of all partitions' `FeedViews.totals`. A video seen once tells other users nothing, and is dropped."""
        keys, index = np.unique(rows["key"].to_numpy(), return_inverse=True)
        sums_vk = np.stack([np.bincount(index, sums.to_numpy()) for sums in rows.select("^sum_.*$")], axis=1)
        return cls(keys[sums_vk[:, 0] > 1], sums_vk[sums_vk[:, 0] > 1])

    def among_others(self, feed: FeedViews, values_kn: Array) -> Array:
        """For each view, its video's totals without the user's own values."""
        seen = np.flatnonzero(np.bincount(feed.video))
        found, sums_vk = places(self.keys, feed.video_keys[seen]), np.zeros((seen[-1] + 1, len(values_kn)))
        sums_vk[seen[found >= 0]] = self.sums_vk[found[found >= 0]]
        return _among_others(values_kn, feed.user, feed.video, sums_vk)


@numba.njit(cache=True, nogil=True)
def _among_others(values_kn: Array, user: Array, video: Array, sums_vk: Array) -> Array:
    """Each user's own views are taken out of the sums for a moment."""
    others_kn, start = np.zeros_like(values_kn), 0
    for end in range(1, len(user) + 1):
        if end == len(user) or user[end] != user[start]:
            _add_views(values_kn, video, start, end, -1.0, sums_vk)
            for i in range(start, end):
                if sums_vk[video[i], 0] > 0:
                    for k in range(len(values_kn)):
                        others_kn[k, i] = sums_vk[video[i], k]
            _add_views(values_kn, video, start, end, 1.0, sums_vk)
            start = end
    return others_kn


@numba.njit(cache=True, nogil=True)
def _add_views(values_kn: Array, video: Array, start: int, end: int, sign: float, sums_vk: Array) -> None:
    for i in range(start, end):
        for k in range(len(values_kn)):
            sums_vk[video[i], k] += sign * values_kn[k, i]


@dataclass(frozen=True)
class Timing:
    """Whether neighbouring rows are neighbouring views."""

    tied_share: float
    """The share of steps within sessions on which the clock stands still."""
    order: Literal["known", "unknown", "by watch time"]
    """Of tied views. Where it is unknown, they are left out."""
    logged_share: float
    """The share of the time between views that the logged watching explains. It is low in a sample of the feed."""

    @property
    def sampled(self) -> bool:
        """Neighbouring rows are seldom neighbouring views."""
        return self.logged_share < MIN_LOGGED_SHARE

    @classmethod
    def of(cls, feed: FeedViews) -> Timing:
        """From a sample of the users."""
        firsts = np.flatnonzero(np.diff(feed.page, prepend=-1))
        continues = feed.position[firsts[1:]] > 0
        explained = np.add.reduceat(feed.watch_seconds + _SWIPE_SECONDS, firsts)[:-1][continues]
        elapsed = np.minimum(np.diff(feed.seconds[firsts])[continues], explained + _BREAK_SECONDS)
        logged_share = float(min(explained.sum() / elapsed.sum(), 1.0)) if elapsed.sum() > 0 else 1.0
        tied_share = (len(feed.user) - len(firsts)) / max(int(np.count_nonzero(feed.position)), 1)
        return cls(tied_share, _order_of_ties(feed, firsts) if tied_share > _FEW_TIES else "known", logged_share)


def _order_of_ties(feed: FeedViews, firsts: Array) -> Literal["known", "unknown", "by watch time"]:
    """A clock that ticks once a minute ties short views, and the last of them is long. That order is the true one.

    Any other trend within ties means that they were sorted by watch time. With none, the order is known if a page's
    last view is more like the next page's first than other pairs are.
    """
    lasts, size = np.append(firsts[1:], len(feed.user)) - 1, np.bincount(feed.page)[feed.page]
    rows = np.flatnonzero(~feed.is_last[lasts][feed.page])  # leaving cuts a page short, and depends on watch time
    tied = rows[size[rows] > 1]
    ties_short = _clear_sign(1 / size[rows], feed.consumption[rows], 0.05)
    # The bar is higher here because ordinary drift with position leaves a faint slope too.
    ends_long = _clear_sign((tied - firsts[feed.page[tied]]) / (size[tied] - 1), feed.consumption[tied], 0.2)
    if ends_long:
        return "known" if ends_long == ties_short == 1 else "by watch time"

    pages = np.flatnonzero(~feed.is_last[lasts])
    watched, category = feed.less_user_mean(feed.consumption), feed.category.codes
    others = (np.bincount(feed.video, watched)[feed.video] - watched) / (np.bincount(feed.video)[feed.video] + 5)
    length = feed.less_user_mean(np.log(np.nan_to_num(feed.duration_seconds, nan=1.0)))

    def likeness(earlier: Array, later: Array) -> Array:
        i, j = earlier[pages], later[pages + 1]
        pairs = ((watched, watched), (others, others), (length, length), (watched, others), (watched, length))
        return np.array([category[i] == category[j], *(first[i] * second[j] for first, second in pairs)])

    usual = (likeness(firsts, firsts) + likeness(lasts, lasts)) / 2
    near, far = likeness(lasts, firsts) - usual, likeness(firsts, lasts) - usual
    clear, nearer = (gap.sum(1) / (np.linalg.norm(gap, axis=1) + 1e-6) for gap in (near, near - far))
    as_written = (abs(clear) > _CLEAR_ERRORS) & (nearer * np.sign(clear) > 2) & (abs(near.sum(1)) > abs(far.sum(1)))
    return "known" if as_written.any() else "by watch time" if ties_short > 0 else "unknown"


def _clear_sign(x: Array, y: Array, least_correlation: float) -> int:
    if len(x) < 2 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return 0
    correlation = np.corrcoef(x, y)[0, 1]
    return int(np.sign(correlation)) if abs(correlation) > max(least_correlation, 4 / np.sqrt(len(x))) else 0
