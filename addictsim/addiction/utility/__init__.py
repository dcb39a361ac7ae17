"""The paper's model: consumption C, stock T, preference p and utility U, and their regression (Eqs. 3 to 9)."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numba
import numpy as np
import polars as pl
from pydantic import Field, field_validator

from addictsim.basics import Array, Rows, Settings
from addictsim.logs import DURATION_SECONDS

LONG_MEMORY_SIGMA = 0.1
"""At the paper's 0.9 the stock is little more than the last video. This one remembers about ten."""


class UtilityConfig(Settings):
    """The form of the paper's model."""

    sigma: float = Field(0.9, gt=0, le=1)
    """The share of the stock that fades with each view."""
    stock: Literal["recursive", "positional"] = "recursive"
    """Eq. 3, or Eq. 4, which discounts by position in the session and so freezes after a few views."""
    cap_completion: bool = True
    """Count a looped video as complete once. Uncapped, a few loops decide the whole fit."""
    shrink: bool = True
    """Use each user's fit shrunk towards the pooled one, not the raw fit, for rewards and prevalence."""
    feed_surfaces: tuple[str, ...] = ()
    """A surface on which the feed picks the video; repeat for each. The carry-over test then uses no other."""

    @field_validator("feed_surfaces", mode="before")
    @classmethod
    def _as_names(cls, given: Any) -> Any:
        return tuple(map(str, [given] if isinstance(given, str | int) else given or ()))


def to_consumption(watch_seconds: Array) -> Array:
    """C = log10(1 + seconds)."""
    return np.log10(1.0 + watch_seconds)


def to_seconds(consumption: Array) -> Array:
    """The inverse of `to_consumption`."""
    return 10.0**consumption - 1.0


def stock(consumption: Array, position: Array, config: UtilityConfig) -> Array:
    """T before each view of consecutive sessions, zero at each session's start (Eq. 3 or Eq. 4)."""
    return _stock(consumption, position, 1.0 - config.sigma, config.stock == "positional")


@numba.njit(cache=True, nogil=True)
def _stock(consumption: Array, position: Array, keep: float, positional: bool) -> Array:
    out = np.zeros(len(consumption))
    for i in range(1, len(out)):
        if position[i] > 0 and positional:
            out[i] = out[i - 1] + keep ** position[i] * consumption[i - 1]
        elif position[i] > 0:
            out[i] = keep * out[i - 1] + consumption[i - 1]
    return out


def utility(coefficients: Array, consumption: Array, stock: Array) -> Array:
    """U = aC - bC²/2 + wCT (Eq. 7), with a, b and w along the last axis of `coefficients`."""
    a, b, w = np.moveaxis(coefficients, -1, 0)
    return consumption * (a - b * consumption / 2 + w * stock)


def preference(config: UtilityConfig) -> pl.Expr:
    """p = click score + completion (Eq. 5)."""
    completion = pl.col.watch_seconds / DURATION_SECONDS
    counted = completion.clip(upper_bound=1.0) if config.cap_completion else completion
    return (pl.col.click_score + counted).alias("preference")


def with_utility_terms(views: pl.DataFrame, config: UtilityConfig) -> pl.DataFrame:
    """Add `consumption`, `stock` and `preference` to views in session order that have a `click_score`."""
    consumption = to_consumption(views["watch_seconds"].to_numpy())
    return views.with_columns(
        consumption=consumption,
        stock=stock(consumption, views["position"].to_numpy(), config),
        preference=preference(config),
    )


COEFFICIENTS = ("a", "b", "w")
MIN_EIGENVALUE = 1e-10
"""Below this eigenvalue of X'WX, scaled to a unit diagonal, the data cannot tell a, b and w apart."""

_TERMS = np.array([[0, 1, 2, 6], [1, 3, 4, 7], [2, 4, 5, 8], [6, 7, 8, 9]])
"""Where each cell of the symmetric (X, y)'W(X, y) is kept among its ten distinct terms."""

_LIGHT_SUMS = 13
"""The ten terms, then the views, the sessions and the squared weights."""


@numba.njit(cache=True, nogil=True)
def _accumulate(
    user: Array, consumption: Array, stock: Array, preference: Array, session_length: Array, halves: bool
) -> tuple[Array, Array]:
    """The users, and a row of sums for each: moments, totals and, if asked for, the moments of every other block."""
    users = min(len(user), 1)
    for i in range(len(user) - 1):
        users += user[i + 1] != user[i]
    codes, sums = np.empty(users, user.dtype), np.zeros((users, _LIGHT_SUMS + 10 * halves))
    end = 0
    for row in range(users):
        out, start, codes[row] = sums[row], end, user[end]
        while end < len(user) and user[np.uint64(end)] == user[start]:
            end += 1
        one_session, in_half = session_length[start] >= end - start, halves
        while start < end:
            weight = 1.0 / session_length[start]
            stop = min(start + (1 if one_session else session_length[start]), end)
            cc = cq = ct = qq = qt = tt = cy = qy = ty = yy = 0.0
            for i in range(np.uint64(start), np.uint64(stop)):
                c, y = consumption[i], preference[i]
                q, t = -c * c / 2, c * stock[i]
                cc, cq, ct, qq, qt, tt = cc + c * c, cq + c * q, ct + c * t, qq + q * q, qt + q * t, tt + t * t
                cy, qy, ty, yy = cy + c * y, qy + q * y, ty + t * y, yy + y * y
            terms = (cc, cq, ct, qq, qt, tt, cy, qy, ty, yy)
            for term in range(10):
                out[term] += terms[term] * weight
                if in_half:
                    out[_LIGHT_SUMS + term] += terms[term] * weight
            out[10] += stop - start
            out[11] += (stop - start) * weight
            out[12] += (stop - start) * weight * weight
            start, in_half = stop, halves and not in_half
    return codes, sums


@dataclass(frozen=True)
class Sums(Rows):
    """Each user's weighted cross products of X = (C, -C²/2, CT) and y = preference. Indexing selects users."""

    user: Array
    moments_u44: Array
    views: Array
    sessions: Array
    squared_weights: Array
    half_terms: Array
    """The ten terms over every other block. A block is a session, or a view where the user has one session only."""

    @classmethod
    def of(cls, views: pl.DataFrame, halves: bool = True) -> Sums:
        """Of scored views in session order. Only shrinkage needs the `halves`."""
        names = ("user", "consumption", "stock", "preference", "session_length")
        user, consumption, stocks, preference, lengths = (views[name].to_numpy() for name in names)
        user, rows = _accumulate(user, consumption, stocks, preference, lengths, halves)
        counts, sessions, squared_weights = rows[:, 10:_LIGHT_SUMS].T
        return cls(user, rows.take(_TERMS, axis=1), counts, sessions, squared_weights, rows[:, _LIGHT_SUMS:])

    def light(self) -> Sums:
        """Without the halves that only shrinkage needs, so that selecting users copies less."""
        return replace(self, half_terms=self.half_terms[:, :0])

    @property
    def halves_2u44(self) -> Array:
        """The moments of each half of each user's blocks."""
        first = self.half_terms.take(_TERMS, axis=1)
        rest = self.moments_u44 - first
        return np.array([first, rest * (np.abs(rest) > 1e-12 * np.abs(first))])

    @property
    def xx(self) -> Array:
        """Each user's X'WX."""
        return self.moments_u44[:, :3, :3]

    @property
    def xy(self) -> Array:
        """Each user's X'Wy."""
        return self.moments_u44[:, :3, 3]

    def scores(self, coefficients: Array) -> Array:
        """Each user's X'We at one set of coefficients, or at one set per user."""
        return self.xy - np.einsum("...ij,...j->...i", self.xx, coefficients)

    def squared_error(self, coefficients: Array) -> Array:
        """Each user's weighted sum of squared residuals (Eq. 8 before averaging)."""
        return self.moments_u44[:, 3, 3] - ((self.xy + self.scores(coefficients)) * coefficients).sum(-1)


@dataclass(frozen=True)
class PooledFit:
    """One fit of Eq. 8 to many users."""

    coefficients: Array
    """a, b and w; NaN where the log does not identify them."""
    covariance: Array
    """Clustered by user, with the usual small-sample correction (CR1); NaN with fewer than two users."""
    users: int

    @property
    def identified(self) -> bool:
        """Whether the data tell a, b and w apart."""
        return bool(np.isfinite(self.coefficients).all())


def solve(xx: Array, xy: Array) -> Array:
    """Solve a stack of normal equations in three unknowns. A fit that is not identified is NaN."""
    shape = np.broadcast_shapes(xx.shape[:-1], xy.shape)
    stacked = np.broadcast_to(xx, (*shape, 3)).reshape(-1, 3, 3), np.broadcast_to(xy, shape).reshape(-1, 3)
    return _solve(*(values.astype(float, copy=False) for values in stacked)).reshape(shape)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _solve(xx: Array, xy: Array) -> Array:
    out = np.full((len(xx), 3), np.nan)
    for i in range(len(xx)):
        s0, s1, s2 = 1 / np.sqrt(xx[i, 0, 0]), 1 / np.sqrt(xx[i, 1, 1]), 1 / np.sqrt(xx[i, 2, 2])
        r10, r20, r21 = xx[i, 1, 0] * s1 * s0, xx[i, 2, 0] * s2 * s0, xx[i, 2, 1] * s2 * s1
        # Every eigenvalue is above the limit if the matrix has positive pivots once that is taken off its diagonal.
        diagonal = 1.0 - MIN_EIGENVALUE
        second, mixed = diagonal - r10 * r10 / diagonal, r21 - r10 * r20 / diagonal
        if second > 0 and diagonal - r20 * r20 / diagonal - mixed * mixed / second > 0:
            second, mixed = 1.0 - r10 * r10, r21 - r10 * r20
            y0 = xy[i, 0] * s0
            y1, y2 = xy[i, 1] * s1 - r10 * y0, xy[i, 2] * s2 - r20 * y0
            w = (y2 - mixed / second * y1) / (1.0 - r20 * r20 - mixed * mixed / second)
            b = (y1 - mixed * w) / second
            out[i, 0], out[i, 1], out[i, 2] = (y0 - r10 * b - r20 * w) * s0, b * s1, w * s2
    return out


@dataclass(frozen=True)
class PooledSums:
    """What the pooled fit and its user-clustered errors need, in a size that does not grow with the number of users.

    A user's score is linear in the coefficients, so products of its terms give the sum of squares at any of them.
    """

    reference: Array
    """Coefficients near the answer, the same in all that are added. Scores taken at them lose no digits."""
    users: int
    views: float
    terms_34: Array
    """X'WX, with the score at `reference` as its last column."""
    products_3434: Array

    @classmethod
    def of(cls, sums: Sums, near: Array) -> PooledSums:
        """`near` becomes the reference."""
        reference = np.nan_to_num(near)
        terms = np.concatenate([sums.xx, sums.scores(reference)[..., None]], axis=-1).reshape(-1, 12)
        products = (terms.T @ terms).reshape(3, 4, 3, 4)
        return cls(reference, len(sums), sums.views.sum(), terms.sum(0).reshape(3, 4), products)

    def __add__(self, other: PooledSums) -> PooledSums:
        sums = (getattr(self, name) + getattr(other, name) for name in list(vars(self))[1:])
        return PooledSums(self.reference, *sums)

    def fit(self) -> PooledFit:
        """Eq. 9."""
        xx, users = self.terms_34[:, :3], self.users
        step, correction = solve(xx, self.terms_34[:, 3]), _small_sample_correction(users, self.views)
        if np.isnan(step).any() or np.isnan(correction):
            return PooledFit(self.reference + step, np.full((3, 3), np.nan), users)
        at_fit, inverse = np.append(-step, 1.0), np.linalg.inv(xx)
        values, vectors = np.linalg.eigh(np.einsum("ajbl,j,l->ab", self.products_3434, at_fit, at_fit))
        root = inverse @ vectors * np.sqrt(values.clip(0))  # rounding must not leave a negative variance
        return PooledFit(self.reference + step, root @ root.T * correction, users)


def fit_pooled(sums: Sums) -> PooledFit:
    """Of users who are all at hand."""
    return PooledSums.of(sums, solve(sums.xx.sum(0), sums.xy.sum(0))).fit()


def influence(sums: Sums, pooled: Array) -> Array:
    """How far each user moves the pooled a, b and w, scaled so that the squares add up to the CR1 variance."""
    correction = _small_sample_correction(len(sums), sums.views.sum())
    if np.isnan(pooled).any() or np.isnan(correction):
        return np.full((max(len(sums), 1), 3), np.nan)
    # Not a matrix product: BLAS's threads would go on spinning, and slow whatever follows.
    inverse = np.linalg.inv(np.einsum("uij->ij", sums.xx)) * np.sqrt(correction)
    return np.einsum("ij,ju->iu", inverse, sums.scores(pooled).T, order="C").T


def _small_sample_correction(users: int, views: float) -> float:
    """CR1's factor on the variance; NaN with too few of either."""
    return users / (users - 1) * (views - 1) / (views - 3) if users > 1 and views > 3 else np.nan


def fit_users(sums: Sums) -> Array:
    """Each user's raw a, b and w."""
    return solve(sums.xx, sums.xy)
