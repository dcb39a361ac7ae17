"""The luck of the feed: how much more gripping each video was than the user's history foretold, and what followed.

Every weight here is fitted to a sample and applies to any partition. The estimate does not depend on the weights'
errors to first order, so the sample need not grow with the log.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from addictsim.addiction.carryover.feed import FeedViews, VideoTotals
from addictsim.addiction.carryover.history import (
    COLUMNS,
    CONTEXT,
    PAST_APPEAL,
    STEADY,
    STOCK_KEPT,
    TRAITS,
    History,
    InstrumentDesign,
    summarise_past,
)
from addictsim.basics import Array
from addictsim.stats.instruments import bounded_noise, products_within, solve

SERIES = ("duration", "appeal", "watched", "next", "leaves", "rest", "watched_steady", "next_steady", "leaves_steady")
"""Each less what the history foretells: the two parts of the video's grip; C; the next C, but for the next video's
effect; leaving; and the seconds left in the session. The steady ones keep what earlier luck has done."""
_SHARED_PRIOR_VIEWS = 5
_MOST_TRAIT_ERROR = 0.85
"""Where users hardly differ a trait is all error, and taking all of it out would leave nothing to fit."""


@dataclass(frozen=True)
class LuckWeights:
    """What the state before a view foretells of its C, of its video, and of what follows it."""

    design: InstrumentDesign
    half_trust_views: float
    columns_km: Array
    """For `SERIES`; for C given the video (plain, corrected for error, and `Luck.beyond`); and for two corrections."""
    centres_mc: Array
    """The mean of each of `SERIES`, by category and surface."""
    noise_mm: Array
    """The covariance between `SERIES` that errors of measurement in the state cause."""
    given_video_centres: Array
    """Of the last four columns."""
    corrections_noise: Array
    """The covariance that errors of measurement cause between the forecast and each correction."""
    view_weight: float
    next_weight: float
    """The mean `History.weight` of a used view, and of the view after it, which is 0 if the user left."""
    seconds_per_unit: float
    """How much longer a view is for each unit of C that luck adds."""

    @classmethod
    def fit(cls, history: History, design: InstrumentDesign) -> LuckWeights:
        """From the sample's history."""
        feed, used, before = history.feed, history.used, history.before
        states, count = history.states(), max(int(used.sum()), 1)

        # C is fitted with an effect for each video, so that a video gets no credit for the users that it is shown to.
        known, net = used & (history.witnesses > 0), history.series_3n[0] - history.series_3n[1]
        seen = np.bincount(feed.video, known)
        video, freedom = np.where(known, np.cumsum(seen > 0)[feed.video] - 1, -1), int((seen - 1).clip(0).sum())
        within = products_within(states, history.on_states(net[None]), history.on_states(video, -1))
        noise_within = _noise(history, known, within[:-1, :-1], freedom)
        forecast = solve(within[:-1, :-1] - noise_within, within[:-1, -1])
        from_past, beyond = solve(within[:-1, :-1], within[:-1, -1]), forecast.copy()
        from_past[CONTEXT] = beyond[CONTEXT] = 0
        beyond -= from_past

        raw, cell = _raw_series(history, from_past @ states), _cell(feed, design)
        products = products_within(states, history.on_states(raw[:6]), history.on_states(np.where(used, cell, -1), -1))
        noise = _noise(history, used, products[:COLUMNS, :COLUMNS], count)
        columns = _history_weights(products, noise)
        series = raw - np.take(columns.T @ states, before, axis=1)
        centres = _centres(series, cell, used, design)
        instruments = _instruments(history, series[:2] - centres[:2, cell])

        # The estimates move with the forecast's weights. Adding these multiples of its normal equations, summed over
        # the whole log, takes that movement back out and gives its error to the intervals.
        view_weight, next_weight = history.weight.sum() / count, used @ feed.next(history.weight) / count
        previous, corrections = known * _previous(feed, instruments), np.zeros((COLUMNS, 2))
        if freedom and next_weight:
            others = np.array([np.bincount(feed.video, own)[feed.video] - own for own in previous])
            slopes = states @ history.on_states(known * others / seen.clip(1)[feed.video]).T
            slopes[CONTEXT] -= states[CONTEXT] @ history.on_states(previous * (1 - 1 / seen.clip(1))[feed.video]).T
            corrections = solve(within[:-1, :-1] - noise_within, slopes / next_weight)

        share, first_stage = known / max(float(known.sum()), 1), instruments[0] @ series[2]
        means = states @ history.on_states(share)
        return cls(
            design,
            history.half_trust_views,
            np.column_stack([columns, from_past, forecast, beyond, corrections]),
            centres,
            columns.T @ noise @ columns / count,
            np.array([means @ forecast - net @ share, means @ beyond, *means @ corrections]),
            corrections.T @ noise_within @ forecast / max(freedom, 1),
            view_weight,
            next_weight,
            float(instruments[0] @ feed.watch_seconds / first_stage) if first_stage > 0 else 0.0,
        )

    def luck(self, feed: FeedViews, appeal: VideoTotals) -> Luck:
        """Of any set of whole users. `appeal` is merged from `InstrumentDesign.totals`."""
        return Luck.of(History.of(feed, self.design, appeal, self.half_trust_views), self)

    def noise(self, instruments: tuple[str, ...], series: str) -> float:
        """The covariance that errors of measurement cause between a sum of `SERIES` and another."""
        return float(sum(self.noise_mm[SERIES.index(name), SERIES.index(series)] for name in instruments))


def _noise(history: History, views: Array, products: Array, freedom: int) -> Array:
    """The part of the states' products, over some views, that is error of measurement.

    The ranker knows earlier videos' quality, and may know the user's traits. Left in, the error in our measures of them
    would let the ranker's choice stand for the user's mood, and a feed that clumps good videos would look like
    carry-over.
    """
    feed, share, noise = history.feed, views / max(views.sum(), 1), np.zeros((COLUMNS, COLUMNS))
    signs, errors = 2 * np.random.default_rng(0).integers(0, 2, len(views)) - 1, np.zeros((6, history.before[-1] + 2))
    # Appeal with random signs stands in for its error, which is as large and as unrelated to anything.
    summarise_past(history.series_3n[2] * signs, feed.user, feed.position, STOCK_KEPT, errors)
    follows = share * (feed.position > 0)
    trust = follows @ np.roll(history.trust, 1) / max(follows.sum(), 1e-9)
    noise[PAST_APPEAL, PAST_APPEAL] = (errors * history.on_states(share)) @ errors.T * (1 - trust) * freedom
    noise = bounded_noise(products, noise, freedom)

    # This view's own C has the trait and none of its measure's error, so their product is the signal.
    unusual, inverse = history.series_3n[0] - history.series_3n[1:].sum(0), solve(products - noise, np.eye(COLUMNS))
    own = unusual, unusual - history.user_6n[3]
    for column, trait, seen, kept in zip(TRAITS, history.user_6n[4:], own, history.trait_trust, strict=True):
        trait = trait - trait @ share
        error = freedom * share @ (trait * (trait - kept * seen))
        noise[column, column] = np.clip(error, 0, _MOST_TRAIT_ERROR / max(inverse[column, column], 1e-12))
    return noise


def _raw_series(history: History, from_past: Array) -> Array:
    """`SERIES` before the history is taken out. The next C is its forecast, which users who left have too."""
    (watched, duration, appeal), feed = history.series_3n, history.feed
    outcomes = [watched, from_past[history.before + 1], feed.is_last]
    return np.array([duration, appeal, *outcomes, feed.after(feed.watch_seconds), *outcomes])


def _history_weights(products: Array, noise: Array) -> Array:
    """The ranker's weights on the state, then those of each outcome given the video, whose effect thus stays in it."""
    past, video = slice(COLUMNS), slice(COLUMNS, COLUMNS + 2)
    columns = np.zeros((video.stop, len(SERIES)))
    columns[past, :2] = solve(products[past, past] - noise, products[past, video])
    columns[:, 2:6] = solve(products[: video.stop, : video.stop], products[: video.stop, video.stop :])
    steady = np.r_[STEADY, video]
    columns[steady, 6:] = solve(products[np.ix_(steady, steady)], products[steady, video.stop : -1])
    return columns[past]


def _cell(feed: FeedViews, design: InstrumentDesign) -> Array:
    return feed.category.among(design.categories) * (len(design.surfaces) + 1) + feed.surface.among(design.surfaces)


def _centres(series_mn: Array, cell: Array, used: Array, design: InstrumentDesign) -> Array:
    """Luck is measured within a category, which the ranker may pick by taste. Outcomes keep the category's effect."""
    shape = len(design.categories) + 1, len(design.surfaces) + 1
    counts, *sums = (np.bincount(cell, used * own, shape[0] * shape[1]).reshape(shape) for own in (1, *series_mn))
    by_surface = np.sum(sums, axis=1, keepdims=True) / counts.sum(0).clip(1)
    centres = np.repeat(by_surface, shape[0], axis=1)
    centres[:2] = (sums[:2] + by_surface[:2]) / (counts + 1)
    return centres.reshape(len(series_mn), -1)


def _previous(feed: FeedViews, values_mn: Array) -> Array:
    return np.roll(values_mn, 1, axis=1) * (feed.position > 0)


def _instruments(history: History, parts_2n: Array) -> Array:
    luck = history.used * parts_2n.sum(0)
    return np.array([luck, history.used * history.feed.before(luck, STOCK_KEPT)])


@dataclass(frozen=True)
class Luck:
    """The series of some whole users, one value for each view."""

    history: History
    weights: LuckWeights
    series: dict[str, Array]
    instruments_2n: Array
    """This view's luck, and the fading sum of earlier views' luck."""
    unforeseen: Array
    """C less the effects of history, context, surface and duration. Its mean over a video's views is that video's."""
    beyond: Array
    """What the forecast adds to the plain one, which stands in for a next view that is unknown."""
    corrections_2n: Array

    @classmethod
    def of(cls, history: History, weights: LuckWeights) -> Luck:
        """Apply the sample's weights."""
        foretold, before, count = history.times(weights.columns_km), history.before, len(SERIES)
        series = _raw_series(history, foretold[count]) - np.take(foretold[:count], before, axis=1)
        series -= np.take(weights.centres_mc, _cell(history.feed, weights.design), axis=1)
        given_video = np.take(foretold[count + 1 :], before, axis=1) - weights.given_video_centres[:, None]
        return cls(
            history,
            weights,
            dict(zip(SERIES, series, strict=True)),
            _instruments(history, series[:2]),
            history.series_3n[0] - history.series_3n[1] - given_video[0],
            given_video[1],
            given_video[2:],
        )

    def given_the_past(self) -> Array:
        """Each view's luck, without the part of its forecast that comes from the user's later sessions."""
        from_later = self.weights.columns_km[list(TRAITS), :2].sum(1) @ self.history.user_6n[4:]
        return self.instruments_2n[0] + self.history.used * from_later

    def totals(self) -> pl.DataFrame:
        """The second pass: a partition's part of each video's effect, given the history of each of its views."""
        totals = self.history.feed.totals(self._values)
        return totals.filter((pl.col.sum_0 > 0) | (pl.int_range(pl.len()) == 0))  # a shuffle needs some row

    def remove_videos(self, effects: VideoTotals) -> tuple[Array, Array, Array]:
        """Each view's video effect among other users, its weighted residual, and its part in the error of both.

        `effects` is merged from `totals`. The last array has a row for each instrument, and adds to its sums with the
        next C. Its total corrects the forecast, and its spread is the error of the video effects, which users share.
        """
        witnesses, total, *pulls = effects.among_others(self.history.feed, self._values)
        effect, weight = total / witnesses.clip(1), self.history.weight
        residual = weight * (self.unforeseen - effect)
        corrections = residual * self.corrections_2n + weight * self.weights.corrections_noise[:, None]
        errors = -residual * pulls / (witnesses + _SHARED_PRIOR_VIEWS)
        return effect, residual + weight * self.beyond, np.array([corrections, errors])

    @cached_property
    def _values(self) -> Array:
        known, feed = self.history.weight > 0, self.history.feed
        previous = _previous(feed, self.instruments_2n) / (self.weights.next_weight or 1)
        return known * np.array([known, self.unforeseen, *(previous + self.corrections_2n)])
