"""Each view's video and what is known before it: all that the ranker can have used, as far as the log shows."""

import re
from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np
import polars as pl

from addictsim.addiction.carryover.feed import FeedViews, Timing, VideoTotals
from addictsim.addiction.utility import LONG_MEMORY_SIGMA
from addictsim.basics import Array
from addictsim.logs import NOMINAL_DURATION_SECONDS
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
_LAGS, COLUMNS = 6, 30
PAST_APPEAL = slice(12, 18)
STEADY = slice(21, 28)
"""What no luck in this session moves: the position, the user's earlier sessions, and this video's context."""
CONTEXT = slice(26, 28)
"""Whether this video repeats the category, and the user's taste for its category in earlier sessions."""
TRAITS = (28, 29)
"""What later sessions add to the user's usual C and to that taste. A ranker may know both from before the log."""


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
            return "its effect is far above the main surface's, as when users pick the video"
        return None


@dataclass(frozen=True)
class InstrumentDesign:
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
    def fit(cls, feed: FeedViews, picked: PickedSurfaces) -> InstrumentDesign:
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

    def totals(self, feed: FeedViews) -> pl.DataFrame:
        """The first pass: a partition's part of each video's appeal."""
        return feed.totals(self.prepare(feed)[2])

    def prepare(self, feed: FeedViews) -> tuple[Array, Array, Array]:
        """C less the surface's effect; the duration's effect; and what each view adds to its video's totals."""
        used = np.array([not self.picked.reason(name) for name in (*feed.surface.names, "")])[feed.surface.codes]
        if self.timing.order == "unknown":
            untied = np.bincount(feed.page)[feed.page] == 1
            used &= untied & (np.roll(untied, 1) | (feed.position == 0))
        watched = feed.consumption - self.by_surface[feed.surface.among(self.surfaces)]
        duration = self.by_band[_duration_band(feed)]
        return watched, duration, np.array([used, used * feed.less_user_mean(watched - duration)])


def _duration_band(feed: FeedViews) -> Array:
    band = np.clip(_BANDS_PER_LOG_SECOND * np.log(feed.duration_seconds), 0, _DURATION_BANDS - 1)
    return np.nan_to_num(band, nan=_DURATION_BANDS).astype(np.int64)


@dataclass(frozen=True)
class History:
    """Each view's video, and all that is known before it."""

    feed: FeedViews
    used: Array
    """The feed chose the video, and its place in the session is known."""
    witnesses: Array
    """Other users' used views of the video."""
    series_3n: Array
    """C less the user's usual; the duration's effect; and the video's appeal, a shrunk mean among other users."""
    user_6n: Array
    """The user's usual C and chance of leaving in earlier sessions, then `CONTEXT` and `TRAITS`."""
    trait_trust: Array
    """The share of signal in each of `TRAITS`."""
    next_session: Array
    """How far the first view of the user's next session is above their later mean: no luck of today should move it."""
    half_trust_views: float
    """The number of witnesses at which their mean is half signal and half noise."""

    @classmethod
    def of(
        cls, feed: FeedViews, design: InstrumentDesign, appeal: VideoTotals, half_trust_views: float | None = None
    ) -> History:
        """`appeal` is merged from the design's totals of the whole log. A sample gives `half_trust_views`."""
        watched, duration, values = design.prepare(feed)
        (used, own), (witnesses, total) = values, appeal.among_others(feed, values)
        if half_trust_views is None:
            weight = used / (witnesses + _PRIOR_VIEWS)
            between = own @ (weight * total) / max(weight @ witnesses, 1)
            half_trust_views = float(max(own @ own / max(used.sum(), 1) / between - 1, 0.1) if between > 1e-6 else 1e9)
        liking = total / (witnesses + half_trust_views)
        unusual, category = watched - duration - liking, feed.category.codes
        earlier = _other_sessions(unusual, feed.user, feed.position, category + 1, np.zeros((4, len(used))), False)
        later = _other_sessions(unusual, feed.user, feed.position, category + 1, earlier, True)
        left = feed.is_last - design.leaving_chance
        leaving = _other_sessions(left, feed.user, feed.position, category + 1, 0 * earlier, False)[0]
        repeat = (category == np.roll(category, 1)) & (category >= 0) & (feed.position > 0)
        user = np.array([earlier[0], leaving, repeat, earlier[1], *later[:2]])
        trait_trust = np.average(later[2:], axis=1, weights=1 - earlier[2:])
        series = np.array([watched - earlier[0], duration, liking])
        following = np.roll(unusual[feed.position == 0], -1)[feed.session]
        next_session = (later[2] > 0) * (following - earlier[0] - later[0] / later[2].clip(1e-9))
        return cls(feed, used > 0, witnesses, series, user, trait_trust, next_session, half_trust_views)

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
            summarise_past(values[views], feed.user[views], position, STOCK_KEPT, states[_LAGS * k : _LAGS * (k + 1)])
        duration = np.nan_to_num(feed.duration_seconds[views], nan=NOMINAL_DURATION_SECONDS)
        completion, user = (feed.watch_seconds[views] / duration).clip(max=1), self.user_6n[:, views].copy()
        _describe_step(feed.consumption[views], completion, position, user, before, states[3 * _LAGS :])
        return states

    def times(self, weights_km: Array) -> Array:
        """Each column of weights applied to the states, of which only a block is in memory at a time."""
        user = self.feed.user
        edges = [*np.unique(np.searchsorted(user, user[::_BLOCK_VIEWS])), len(user)]
        return np.concatenate(
            [weights_km.T @ self.states(views) for views in map(slice, edges[:-1], edges[1:], strict=True)], axis=1
        )


@numba.njit(cache=True, nogil=True)
def _other_sessions(values: Array, user: Array, position: Array, label: Array, known_4n: Array, later: bool) -> Array:
    """From the user's earlier or later sessions: the mean, and how much higher that of this view's label is.

    Both are less what is already known, and shrunk. The last two rows are the shares that shrinking keeps.
    """
    out_4n, starts = np.empty((4, len(values))), np.append(np.flatnonzero(position == 0), len(values))
    sums, counts, owner = np.zeros(label.max() + 1), np.zeros(label.max() + 1), np.full(label.max() + 1, -1)
    total, count, last_user = 0.0, 0, -1
    for step in range(len(starts) - 1):
        session = len(starts) - 2 - step if later else step
        if user[starts[session]] != last_user:
            total, count, last_user = 0.0, 0, user[starts[session]]
        mean, kept = total / max(count, 1), count / (count + _PRIOR_VIEWS)
        for i in range(starts[session], starts[session + 1]):
            k = label[i]
            if owner[k] != last_user:
                sums[k], counts[k], owner[k] = 0.0, 0.0, last_user
            out_4n[0, i], out_4n[2, i] = kept * (mean - known_4n[0, i]), kept
            out_4n[1, i] = (sums[k] - counts[k] * (mean + known_4n[1, i])) / (counts[k] + _PRIOR_VIEWS)
            out_4n[3, i] = counts[k] / (counts[k] + _PRIOR_VIEWS)
        for i in range(starts[session], starts[session + 1]):
            sums[label[i]], counts[label[i]] = sums[label[i]] + values[i], counts[label[i]] + 1
            total, count = total + values[i], count + 1
    return out_4n


@numba.njit(cache=True, nogil=True)
def summarise_past(values: Array, user: Array, position: Array, kept: float, out_6r: Array) -> None:
    """For each state: the last value, the one before, two fading sums, and the session's and user's shrunk means."""
    state, seen, last, recent, stock, session_mean, user_mean = -1, 0, 0.0, 0.0, 0.0, 0.0, 0.0
    for i, value in enumerate(values):
        if i == 0 or user[i] != user[i - 1]:
            seen, user_mean = 0, 0.0
        if position[i] == 0:
            state, last, recent, stock, session_mean = state + 1, 0.0, 0.0, 0.0, 0.0
            out_6r[5, state] = user_mean
        state, seen, recent, stock = state + 1, seen + 1, 0.7 * recent + value, kept * stock + value
        session_mean += (value - session_mean) / (position[i] + 4)
        user_mean += (value - user_mean) / (seen + 5)
        out_6r[0, state], out_6r[1, state], out_6r[2, state] = value, last, recent
        out_6r[3, state], out_6r[4, state], out_6r[5, state], last = stock, session_mean, user_mean, value


@numba.njit(cache=True, nogil=True)
def _describe_step(
    consumption: Array, completion: Array, position: Array, user_6n: Array, before: Array, out_12r: Array
) -> None:
    """Three other readings of the last view, to which a ranker may react; three of the position; six of the user."""
    for i, state in enumerate(before):
        after = state + 1
        out_12r[0, after], out_12r[1, after] = (consumption[i] - 1) ** 2, consumption[i] < _SKIP_C
        out_12r[2, after], out_12r[5, after] = completion[i], np.log(position[i] + 2)
        out_12r[3, state] = out_12r[4, after] = position[i] == 0
        for k in range(6):  # the state after a session's last view has no next video to describe
            out_12r[6 + k, state], out_12r[6 + k, after] = user_6n[k, i], user_6n[k, i] * (k in (0, 1, 4))
