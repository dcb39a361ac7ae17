"""Each view's video and what is known before it: all that the ranker can have used, as far as the log shows."""

import re
from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np

from addictsim.addiction.carryover.feed import Feed, Timing, VideoTotals
from addictsim.addiction.utility import LONG_MEMORY_SIGMA
from addictsim.basics import Array
from addictsim.logs.table import NOMINAL_DURATION_SECONDS
from addictsim.stats.instruments import solve
from addictsim.stats.small_groups import MIN_USERS

_MOST_CATEGORIES, _MOST_SURFACES = 100, 12
_BANDS_PER_LOG_SECOND, _DURATION_BANDS = 8, 64
_PICKED_NAME = re.compile(
    r"(?<!re)search|profile|follow|subscri|channel|playlist|histor|favou?rite|liked|saved|hashtag|inbox|搜索|关注", re.I
)
_SKIP_C = 0.6
_PRIOR_VIEWS = 10
"""Shrinks the mean of a few views. It affects precision, not validity."""
_BLOCK_VIEWS = 8_000
STOCK_KEPT = 1 - LONG_MEMORY_SIGMA

# The columns of the state before a view. Three series (C, the duration's effect and appeal) have six summaries each.
_LAGS, COLUMNS = 6, 28
PAST_APPEAL = slice(12, 18)
STEADY = slice(21, 28)
"""What no earlier view's luck moves: the position, the user's other sessions, and this video's context."""
CONTEXT = slice(26, 28)
"""Whether this video repeats the category, and the user's taste for its category."""


@dataclass(frozen=True)
class PickedSurfaces:
    """The surfaces on which users pick the video, so that its grip is no luck."""

    feeds: tuple[str, ...] = ()
    """If any are given, all others."""
    by_evidence: tuple[str, ...] = ()

    def reason(self, surface: str) -> str | None:
        """Why a surface is left out, if it is."""
        if self.feeds:
            return None if surface in self.feeds else "it is not among the feed surfaces that were given"
        if _PICKED_NAME.search(surface):
            return "its name says that users pick the video"
        if surface in self.by_evidence:
            return "its result is unlike that of a feed, as when users pick the video"
        return None


@dataclass(frozen=True)
class Design:
    """Which views the test uses, and the effects of duration and surface on C."""

    timing: Timing
    categories: list[str]
    surfaces: list[str]
    picked: PickedSurfaces
    left_out: dict[str, str]
    """Why surfaces are left out, for those with enough users to be named."""
    by_band: Array
    by_surface: Array
    leaving_chance: float

    @classmethod
    def fit(cls, feed: Feed, picked: PickedSurfaces) -> "Design":
        """The duration's effect is a cubic in its logarithm. Many free bands would fit noise and pass for strength."""
        surfaces, band = feed.surface.commonest(_MOST_SURFACES), _duration_band(feed)
        cell = feed.surface.among(surfaces) * (_DURATION_BANDS + 1) + band
        cells = np.arange((len(surfaces) + 1) * (_DURATION_BANDS + 1))
        surface_of, band_of = np.divmod(cells, _DURATION_BANDS + 1)
        length, timed = band_of / _DURATION_BANDS - 0.4, band_of < _DURATION_BANDS
        terms = np.column_stack([*(timed * length**power for power in range(4)), np.eye(len(surfaces) + 1)[surface_of]])
        watched = feed.less_user_mean(feed.consumption) + feed.consumption.mean()
        counts, sums = (np.bincount(cell, values, len(cells)) for values in (None, watched))
        weights = solve(terms.T * counts @ terms, terms.T @ sums)
        by_band = terms[: _DURATION_BANDS + 1, :4] @ weights[:4]
        centre = by_band[band].mean()
        return cls(
            Timing.of(feed),
            feed.category.commonest(_MOST_CATEGORIES),
            surfaces,
            picked,
            {
                name: reason
                for name in surfaces
                if (reason := picked.reason(name))
                and len(np.unique(feed.user[feed.surface.among([name]) == 0])) >= MIN_USERS
            },
            by_band - centre,
            weights[4:] + centre,
            float(feed.is_last.mean()),
        )

    def totals(self, feed: Feed) -> VideoTotals:
        """The first pass: a partition's part of each video's appeal."""
        return VideoTotals.of(feed, self.prepare(feed)[2])

    def prepare(self, feed: Feed) -> tuple[Array, Array, Array]:
        """C less the surface's effect; the duration's effect; and what each view adds to its video's totals."""
        used = np.array([not self.picked.reason(name) for name in (*feed.surface.names, "")])[feed.surface.codes]
        if self.timing.order == "unknown":
            untied = np.bincount(feed.page)[feed.page] == 1
            used &= untied & (np.roll(untied, 1) | (feed.position == 0))
        watched = feed.consumption - self.by_surface[feed.surface.among(self.surfaces)]
        duration = self.by_band[_duration_band(feed)]
        return watched, duration, np.column_stack([used, used * feed.less_user_mean(watched - duration)])


def _duration_band(feed: Feed) -> Array:
    band = np.clip(_BANDS_PER_LOG_SECOND * np.log(feed.duration_seconds), 0, _DURATION_BANDS - 1)
    return np.nan_to_num(band, nan=_DURATION_BANDS).astype(np.int64)


@dataclass(frozen=True)
class History:
    """Each view's video, and all that is known before it."""

    feed: Feed
    used: Array
    """The feed chose the video, and its place in the session is known."""
    witnesses: Array
    """Other users' used views of the video."""
    series_3n: Array
    """C less the user's usual; the duration's effect; and the video's appeal, a shrunk mean among other users."""
    steady_4n: Array
    """The user's usual C and chance of leaving in other sessions, then the two columns of context."""
    half_trust_views: float
    """The number of witnesses at which their mean is half signal and half noise."""

    @classmethod
    def of(cls, feed: Feed, design: Design, appeal: VideoTotals, half_trust_views: float | None = None) -> "History":
        """`appeal` is merged from `Design.totals` over the whole log. A sample gives `half_trust_views` to the rest."""
        watched, duration, values = design.prepare(feed)
        (used, own), (witnesses, total) = values.T, appeal.among_others(feed, values)
        if half_trust_views is None:
            weight = used / (witnesses + _PRIOR_VIEWS)
            between = own @ (weight * total) / max(weight @ witnesses, 1)
            half_trust_views = float(max(own @ own / max(used.sum(), 1) / between - 1, 0.1) if between > 1e-6 else 1e9)
        liking = total / (witnesses + half_trust_views)
        unusual, category = watched - duration - liking, feed.category.codes
        usual = _in_other_sessions(unusual, feed.user, feed.position, np.zeros_like(category))
        leaving = _in_other_sessions(feed.is_last - design.leaving_chance, feed.user, feed.position, 0 * category)
        taste = _in_other_sessions(unusual - usual, feed.user, feed.position, category + 1)
        repeat = (category == np.roll(category, 1)) & (category >= 0) & (feed.position > 0)
        series, steady = np.array([watched - usual, duration, liking]), np.array([usual, leaving, repeat, taste])
        return cls(feed, used > 0, witnesses, series, steady, half_trust_views)

    @property
    def trust(self) -> Array:
        """The share of signal in the witnesses' mean."""
        return self.witnesses / (self.witnesses + self.half_trust_views)

    @cached_property
    def weight(self) -> Array:
        """How precisely a used view's C can be parted from its video's effect: 0 with no witness, and 1 with many."""
        return self.used * self.witnesses / (self.witnesses + 1)

    @cached_property
    def before(self) -> Array:
        """The number of the state before each view. The next is the state after it."""
        return np.arange(len(self.used)) + self.feed.session

    def on_states(self, values_mn: Array, fill: int = 0) -> Array:
        """Values of views, moved to the state before each."""
        moved = np.full((*values_mn.shape[:-1], self.before[-1] + 2), fill, values_mn.dtype)
        moved[..., self.before] = values_mn
        return moved

    def states(self, views: slice = slice(None)) -> Array:
        """For whole users: one column before each view, and one after each session."""
        feed, position = self.feed, self.feed.position[views]
        before = self.before[views] - self.before[views][0]
        states = np.zeros((COLUMNS, before[-1] + 2))
        for k, values in enumerate(self.series_3n):
            summarise_past(values[views], feed.user[views], position, states[_LAGS * k : _LAGS * (k + 1)])
        duration = np.nan_to_num(feed.duration_seconds[views], nan=NOMINAL_DURATION_SECONDS)
        completion, steady = (feed.watch_seconds[views] / duration).clip(max=1), self.steady_4n[:, views].copy()
        _describe_step(feed.consumption[views], completion, position, steady, before, states[3 * _LAGS :])
        return states

    def times(self, weights_km: Array) -> Array:
        """Each column of weights applied to the states, of which only a block is in memory at a time."""
        user = self.feed.user
        edges = [*np.unique(np.searchsorted(user, user[::_BLOCK_VIEWS])), len(user)]
        return np.concatenate([weights_km.T @ self.states(views) for views in map(slice, edges, edges[1:])], axis=1)


@numba.njit(cache=True, nogil=True)
def _in_other_sessions(values: Array, user: Array, position: Array, label: Array) -> Array:
    """The shrunk mean over the user's views with this label in other sessions, which luck here leaves alone."""
    means, sums, counts, first = np.empty(len(values)), np.zeros(label.max() + 1), np.zeros(label.max() + 1), 0

    def count(start: int, end: int, sign: float) -> None:
        for i in range(start, end):
            sums[label[i]] += sign * values[i]
            counts[label[i]] += sign

    for last in range(1, len(values) + 1):
        if last == len(values) or user[last] != user[first]:
            count(first, last, 1.0)
            start = first
            for end in range(first + 1, last + 1):
                if end == last or position[end] == 0:
                    count(start, end, -1.0)
                    for i in range(start, end):
                        means[i] = sums[label[i]] / (counts[label[i]] + _PRIOR_VIEWS)
                    count(start, end, 1.0)
                    start = end
            for i in range(first, last):
                sums[label[i]], counts[label[i]] = 0.0, 0.0
            first = last
    return means


@numba.njit(cache=True, nogil=True)
def summarise_past(values: Array, user: Array, position: Array, out_6r: Array) -> None:
    """For each state: the last value, the one before, two fading sums, and the session's and the user's shrunk means."""
    state, seen, last, recent, stock, session_mean, user_mean = -1, 0, 0.0, 0.0, 0.0, 0.0, 0.0
    for i, value in enumerate(values):
        if i == 0 or user[i] != user[i - 1]:
            seen, user_mean = 0, 0.0
        if position[i] == 0:
            state, last, recent, stock, session_mean = state + 1, 0.0, 0.0, 0.0, 0.0
            out_6r[5, state] = user_mean
        state, seen, recent, stock = state + 1, seen + 1, 0.7 * recent + value, STOCK_KEPT * stock + value
        session_mean += (value - session_mean) / (position[i] + 4)
        user_mean += (value - user_mean) / (seen + 5)
        out_6r[0, state], out_6r[1, state], out_6r[2, state] = value, last, recent
        out_6r[3, state], out_6r[4, state], out_6r[5, state], last = stock, session_mean, user_mean, value


@numba.njit(cache=True, nogil=True)
def _describe_step(
    consumption: Array, completion: Array, position: Array, steady_4n: Array, before: Array, out_10r: Array
) -> None:
    """Three other readings of the last view, to which a ranker may react; three of the position; the steady four."""
    for i, state in enumerate(before):
        after = state + 1
        out_10r[0, after], out_10r[1, after] = (consumption[i] - 1) ** 2, consumption[i] < _SKIP_C
        out_10r[2, after], out_10r[3, state], out_10r[4, after] = completion[i], position[i] == 0, position[i] == 0
        out_10r[5, after], out_10r[6, after], out_10r[7, after] = np.log(position[i] + 2), steady_4n[0, i], steady_4n[1, i]
        for k in range(4):
            out_10r[6 + k, state] = steady_4n[k, i]
