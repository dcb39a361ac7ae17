"""A regression over pairs of views in one session: are two residuals more alike when the views are neighbours?

The outcome is the product of the two residuals. Each view has its own dummy, which takes out the session's mood and
the view's own noise exactly, however short the session. The other regressors are the innocent reasons for which two
views are alike.
"""

from dataclasses import dataclass, replace

import numba
import numpy as np

from addictsim.addiction.clustered import Estimate, fit_first, sum_by
from addictsim.addiction.residuals import Feed
from addictsim.addiction.timing import Ties, Timing
from addictsim.addiction.utility import LONG_MEMORY_SIGMA
from addictsim.basics import Array

STRETCH = 32
"""Longer sessions are cut into equal stretches of at most this many views, which bounds the work per view."""
MIN_STRETCH = 4
"""The dummies explain all the pairs of fewer views."""
MIN_VARIANCE = 1e-4
"""Residuals smaller than this are what the fit of the other effects left over, not behaviour."""
LAGS = 2 * STRETCH
_CALIBRATION_STRETCHES = 20_000

NEXT, SECOND, MEMORY, MAYBE_NEXT = range(4)
"""Regressors: one view apart; two apart; the long-memory stock's weight; the chance of NEXT if ties were shuffled."""
CONTROLS = list(range(4, 11))
"""Squared distance in position, log position, share of the session and log duration; same category, surface, video."""
SHORT_TEST, LONG_TEST = [NEXT], [MEMORY, NEXT, SECOND, MAYBE_NEXT]
_PRODUCT = 11
_U = np.uint64
"""Numba tests a signed index for wrapping around at every use."""
_SUMS = ("people", "moments_ukk", "variance", "neighbours")
_BY_LAG = np.array(
    [np.arange(LAGS) == 1, np.arange(LAGS) == 2, (1 - LONG_MEMORY_SIGMA) ** (np.arange(LAGS) - 1.0)], dtype=float
)


@dataclass(frozen=True)
class PairSums:
    """Sums for each user who has a stretch, and the layout of the log's pairs, on which effects are planted."""

    user: Array
    """The user's code, or the number of a bundle of users."""
    people: Array
    moments_ukk: Array
    """X'X, with X'y as its last column."""
    variance: Array
    """Half the squared step between neighbours, which no drift inflates, weighted as the regression weights them."""
    neighbours: Array
    layout_2lk: Array
    """By lag, in the file's order and with ties shuffled: the sum of each regressor, then the weight in `variance`."""

    def of_users(self, chosen: Array) -> "PairSums":
        return replace(self, user=self.user[chosen], **{name: getattr(self, name)[chosen] for name in _SUMS})

    def bundled(self, bundle: Array) -> "PairSums":
        """Add up users. Bundles drawn at random are as independent as their users, and so serve as clusters."""
        names, index = np.unique(bundle, return_inverse=True)
        return replace(self, user=names, **{name: sum_by(index, len(names), getattr(self, name)) for name in _SUMS})

    def __add__(self, other: "PairSums") -> "PairSums":
        both = {name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in ("user", *_SUMS)}
        return replace(self, **both).bundled(both["user"])

    def reading(self, columns: list[int]) -> float:
        fit = self.fit(columns)
        return fit[0].value if fit else np.nan

    def fit(self, columns: list[int]) -> tuple[Estimate, Array] | None:
        """The first column's coefficient as a share of the residual variance, and what each lag adds to it."""
        fit = fit_first(self.moments_ukk, self.moments_ukk[:, _PRODUCT], columns + CONTROLS)
        information = self.moments_ukk[:, NEXT, NEXT]
        if fit is None or self.variance.sum() <= MIN_VARIANCE * information.sum():
            return None
        covariance, weights = fit
        variance = self.variance.sum() / information.sum()
        ratio = covariance.value / variance
        influence = covariance.influence - ratio * (self.variance - variance * information) / information.sum()
        by_lag_2l = self.layout_2lk @ weights
        unit = by_lag_2l[0] @ _BY_LAG[columns[0]]
        return (Estimate(ratio, influence / variance, covariance.shares), by_lag_2l / unit) if unit > 0 else None

    @property
    def variance_weights_2l(self) -> Array:
        return self.layout_2lk[..., _PRODUCT] / self.layout_2lk[0, :, _PRODUCT].sum()


def sum_pairs(feed: Feed, ties: Ties, usable: Array, unexpected: Array, with_video: Array) -> PairSums:
    """Sum the pairs of usable views, stretch by stretch. Their layout is tallied only given the full `Timing`."""
    rows = np.flatnonzero(usable)
    position, length = feed.position[rows].astype(np.int64), feed.session_length[rows]
    piece = position * -(-length // STRETCH) // length
    starts = np.flatnonzero(np.diff(rows - position + piece, prepend=-1))
    sizes = np.diff(starts, append=len(rows))
    starts, sizes = starts[sizes >= MIN_STRETCH], sizes[sizes >= MIN_STRETCH]
    users, owner = np.unique(feed.user[rows[starts]], return_inverse=True)
    shuffled = ties.shuffled_position if isinstance(ties, Timing) else feed.position[:0]
    order = (feed.position, shuffled, feed.session_length, ties.batch, ties.batch_size)
    traits = (feed.log_duration, feed.category, feed.surface, feed.video)
    sums = _accumulate(rows, starts, sizes, owner, len(users), order, traits, unexpected, with_video)
    return PairSums(users, np.ones(len(users), np.int64), *sums).of_users(sums[2] > 0)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _accumulate(
    rows: Array,
    starts: Array,
    sizes: Array,
    owner: Array,
    users: int,
    order: tuple[Array, ...],
    traits: tuple[Array, ...],
    unexpected: Array,
    with_video: Array,
) -> tuple[Array, Array, Array, Array]:
    width = _PRODUCT + 1
    moments_ukk, layout_2lk = np.zeros((users, width, width)), np.zeros((2, LAGS, width))
    variance, neighbours = np.zeros(users), np.zeros(users, np.int64)
    # Rows whose size is a power of two would all fall in the same sets of the cache.
    x_kp, scratch = np.zeros((width + 1, STRETCH * STRETCH // 2 + 8)), np.zeros((width, STRETCH))
    stride = 1 + len(starts) // _CALIBRATION_STRETCHES
    for stretch in range(len(starts)):
        n, user = sizes[stretch], owner[stretch]
        views, pairs = rows[starts[stretch] : starts[stretch] + n], n * (n - 1) // 2
        _describe(x_kp, scratch, views, order, traits, unexpected)
        steps, squares = 0, 0.0
        for j in range(1, n):
            if views[j] == views[j - 1] + 1:
                # The error in a video's effect is in only one of the two factors, so it does not inflate the variance.
                i = views[j]
                squares += (unexpected[i] - unexpected[i - 1]) * (with_video[i] - with_video[i - 1]) / 2
                steps += 1
        if steps == 0:
            continue
        tallied = len(order[1]) > 0 and stretch % stride == 0
        if tallied:
            x_kp[_PRODUCT + 1, :pairs] = x_kp[NEXT, :pairs] / steps
        _remove_view_dummies(x_kp, scratch, n)
        information = _add_products(moments_ukk[user], x_kp, pairs)
        variance[user] += information * squares / steps
        neighbours[user] += steps
        if tallied:
            x_kp[_PRODUCT, :pairs] = information * x_kp[_PRODUCT + 1, :pairs]
            _tally_by_lag(layout_2lk[0], x_kp, views, order[0])
            _tally_by_lag(layout_2lk[1], x_kp, views, order[1])
    return moments_ukk, variance, neighbours, layout_2lk


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _describe(
    x_kp: Array, trait_kn: Array, views: Array, order: tuple[Array, ...], traits: tuple[Array, ...], unexpected: Array
) -> None:
    """Fill in each pair's regressors and outcome."""
    position, _, session_length, batch, batch_size = order
    log_duration, category, surface, video = traits
    for j, i in enumerate(views):
        trait_kn[4, j], trait_kn[5, j] = position[i], np.log1p(position[i])
        trait_kn[6, j], trait_kn[7, j] = position[i] / session_length[i], log_duration[i]
        trait_kn[8, j], trait_kn[9, j], trait_kn[10, j] = category[i], surface[i], video[i]
        trait_kn[0, j], trait_kn[1, j], trait_kn[2, j] = batch[i], 1 / batch_size[i], unexpected[i]
    p = _U(0)
    for j in range(_U(1), _U(len(views))):
        for i in range(j):
            lag, batches, pair = _U(views[j] - views[i]), trait_kn[0, j] - trait_kn[0, i], p + i
            for k in range(MAYBE_NEXT):
                x_kp[k, pair] = _BY_LAG[k, lag]
            x_kp[MAYBE_NEXT, pair] = (2.0 * (batches == 0) + trait_kn[1, i] * (batches == 1)) * trait_kn[1, j]
            for k in range(4, 8):
                x_kp[k, pair] = (trait_kn[k, j] - trait_kn[k, i]) ** 2
            for k in range(8, _PRODUCT):
                x_kp[k, pair] = trait_kn[k, j] == trait_kn[k, i]
            x_kp[_PRODUCT, pair] = trait_kn[2, i] * trait_kn[2, j]
        p += j


@numba.njit(cache=True, nogil=True, fastmath=True)
def _remove_view_dummies(x_kp: Array, effect_kn: Array, n: int) -> None:
    """The closed form of regressing each row on a dummy for each view, leaving out the outcome, which needs none."""
    effect_kn[:] = 0.0
    p = _U(0)
    for j in range(_U(1), _U(n)):
        for i in range(j):
            for k in range(_PRODUCT):
                value = x_kp[k, p + i]
                effect_kn[k, i] += value
                effect_kn[k, j] += value
        p += j
    for k in range(_PRODUCT):
        total = 0.0
        for j in range(n):
            total += effect_kn[k, j] / 2
        for j in range(n):
            effect_kn[k, j] = (effect_kn[k, j] - total / (n - 1)) / (n - 2)
    p = _U(0)
    for j in range(_U(1), _U(n)):
        for i in range(j):
            for k in range(_PRODUCT):
                x_kp[k, p + i] -= effect_kn[k, i] + effect_kn[k, j]
        p += j


@numba.njit(cache=True, nogil=True, fastmath=True)
def _add_products(moments_kk: Array, x_kp: Array, pairs: int) -> float:
    """Add X'X, four cells at a time. Returns the first cell, which is the information on NEXT."""
    information = 0.0
    for a in range(len(moments_kk)):
        for b in range(0, a + 1, 4):
            t0 = t1 = t2 = t3 = 0.0
            for p in range(pairs):
                x = x_kp[a, p]
                t0, t1 = t0 + x * x_kp[b, p], t1 + x * x_kp[b + 1, p]
                t2, t3 = t2 + x * x_kp[b + 2, p], t3 + x * x_kp[b + 3, p]
            information = t0 if a == NEXT else information
            for column, total in enumerate((t0, t1, t2, t3)):
                if b + column <= a:
                    moments_kk[a, b + column] = moments_kk[b + column, a] = moments_kk[a, b + column] + total
    return information


@numba.njit(cache=True, nogil=True)
def _tally_by_lag(table_lk: Array, x_kp: Array, views: Array, position: Array) -> None:
    p = 0
    for j in range(1, len(views)):
        for i in range(j):
            lag = min(abs(position[views[j]] - position[views[i]]), LAGS - 1)
            for k in range(_PRODUCT + 1):
                table_lk[lag, k] += x_kp[k, p]
            p += 1
