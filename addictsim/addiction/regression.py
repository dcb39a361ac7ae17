"""The addiction regression (Eqs. 7 to 9), pooled and per user, from sums that can be merged across partitions."""

from dataclasses import dataclass, replace

import numba
import numpy as np
import polars as pl

from addictsim.basics import Array

COEFFICIENTS = ("a", "b", "w")
MIN_EIGENVALUE = 1e-10
"""Below this eigenvalue of X'WX, scaled to a unit diagonal, the data cannot tell a, b and w apart."""

_TERMS = np.array([[0, 1, 2, 6], [1, 3, 4, 7], [2, 4, 5, 8], [6, 7, 8, 9]])
"""Where each cell of the symmetric (X, y)'W(X, y) is kept among its ten distinct terms."""
_PAIRS = np.zeros((9, 9), dtype=int)
_PAIRS[np.triu_indices(9)] = _PAIRS.T[np.triu_indices(9)] = np.arange(45)
_PRODUCT_CELLS = _PAIRS[_TERMS[:3, :, None, None], _TERMS[:3]]
"""Where each cell of X'W(X, y) ⊗ X'W(X, y) is kept among its 45 distinct products."""

_MOMENTS = [f"m{term}" for term in range(10)]
_TOTALS = ["views", "sessions", "squared_weights"]
_PRODUCTS = [f"p{pair}" for pair in range(45)]


def user_sums(views: pl.DataFrame) -> pl.DataFrame:
    """One row of sums for each user in scored views that are in session order."""
    user = views["user"].to_numpy()
    starts = np.flatnonzero(np.diff(user, prepend=-1))
    columns = (views[name].to_numpy() for name in ("consumption", "stock", "preference", "session_length"))
    sums = _accumulate(np.append(starts, len(user)), *columns)
    return pl.DataFrame(sums, schema=_MOMENTS + _TOTALS + _PRODUCTS, orient="row").with_columns(user=user[starts])


@numba.njit(cache=True, nogil=True)
def _accumulate(bounds: Array, consumption: Array, stock: Array, preference: Array, session_length: Array) -> Array:
    sums, block = np.zeros((len(bounds) - 1, 58)), np.zeros(10)
    for user in range(len(sums)):
        out, start, end = sums[user], bounds[user], bounds[user + 1]
        one_session = session_length[start] >= end - start
        while start < end:
            weight = 1.0 / session_length[start]
            stop = min(start + (1 if one_session else session_length[start]), end)
            block[:] = 0.0
            for i in range(start, stop):
                c, y = consumption[i], preference[i]
                q, t = -c * c / 2, c * stock[i]
                terms = (c * c, c * q, c * t, q * q, q * t, t * t, c * y, q * y, t * y, y * y)
                for term in range(10):
                    block[term] += terms[term]
            for term in range(10):
                block[term] *= weight
                out[term] += block[term]
            out[10] += stop - start
            out[11] += (stop - start) * weight
            out[12] += (stop - start) * weight * weight
            cell = 13
            for row in range(9):
                for column in range(row, 9):
                    out[cell] += block[row] * block[column]
                    cell += 1
            start = stop
    return sums


@dataclass(frozen=True)
class Sums:
    """Each user's weighted cross products of X = (C, -C²/2, CT) and y = preference. Indexing selects users."""

    user: Array
    moments_u44: Array
    views: Array
    sessions: Array
    squared_weights: Array
    block_products: Array
    """Products of pairs of a block's terms, summed over the user's blocks. A block is a session, or a view where the
    user has one session only. They tell how much of a user's fit is noise, whatever the errors' variance."""

    @classmethod
    def merge(cls, parts: pl.DataFrame) -> "Sums":
        """Join the rows that `user_sums` gave for any number of partitions."""
        in_order = (np.diff(parts["user"].to_numpy()) > 0).all()
        merged = parts if in_order else parts.group_by("user").sum().sort("user")
        moments = merged.select(_MOMENTS).to_numpy(order="c")[:, _TERMS]
        views, sessions, squared_weights = (merged[name].to_numpy() for name in _TOTALS)
        products = merged.select(_PRODUCTS).to_numpy(order="c")
        return cls(merged["user"].to_numpy(), moments, views, sessions, squared_weights, products)

    @classmethod
    def of(cls, views: pl.DataFrame) -> "Sums":
        return cls.merge(user_sums(views))

    def __getitem__(self, users: Array) -> "Sums":
        return Sums(*(values[users] for values in vars(self).values()))

    def light(self) -> "Sums":
        """Without the products that only shrinkage needs, so that selecting users copies a quarter as much."""
        return replace(self, block_products=self.block_products[:, :0])

    def __len__(self) -> int:
        return len(self.user)

    @property
    def xx(self) -> Array:
        return self.moments_u44[:, :3, :3]

    @property
    def xy(self) -> Array:
        return self.moments_u44[:, :3, 3]

    def scores(self, coefficients: Array) -> Array:
        """Each user's X'We at one set of coefficients, or at one set per user."""
        return self.xy - (self.xx @ coefficients[..., None])[..., 0]

    def squared_error(self, coefficients: Array) -> Array:
        """Each user's weighted sum of squared residuals (Eq. 8 before averaging)."""
        return self.moments_u44[:, 3, 3] - ((self.xy + self.scores(coefficients)) * coefficients).sum(-1)

    def block_moments(self, user_weights: Array) -> Array:
        """Σ over users and their blocks of weight × X'W(X, y) ⊗ X'W(X, y), with shape (3, 4, 3, 4)."""
        return (user_weights @ self.block_products)[_PRODUCT_CELLS]

    def block_total(self, form_3434: Array) -> Array:
        """Each user's `block_moments`, contracted with one array of that shape."""
        return self.block_products @ np.bincount(_PRODUCT_CELLS.ravel(), form_3434.ravel(), 45)


@dataclass(frozen=True)
class PooledFit:
    coefficients: Array
    """a, b and w; NaN where the log does not identify them."""
    covariance: Array
    """Clustered by user, with the usual small-sample correction (CR1); NaN with fewer than two users."""
    users: int

    @property
    def identified(self) -> bool:
        return bool(np.isfinite(self.coefficients).all())


def solve(xx: Array, xy: Array) -> Array:
    """Solve a stack of normal equations. A fit that is not identified is NaN."""
    scale = np.sqrt(np.diagonal(xx, axis1=-2, axis2=-1))
    scale = np.where(scale > 0, scale, 1.0)
    scaled = xx / (scale[..., :, None] * scale[..., None, :])
    identified = np.linalg.eigvalsh(scaled)[..., :1] > MIN_EIGENVALUE
    solution = np.linalg.solve(np.where(identified[..., None], scaled, np.eye(3)), (xy / scale)[..., None])[..., 0]
    return np.where(identified, solution / scale, np.nan)


def fit_pooled(sums: Sums) -> PooledFit:
    """Eq. 9."""
    coefficients = solve(sums.xx.sum(0), sums.xy.sum(0))
    influence_u3 = influence(sums, coefficients)
    return PooledFit(coefficients, influence_u3.T @ influence_u3, len(sums))


def influence(sums: Sums, pooled: Array) -> Array:
    """How far each user moves the pooled a, b and w, scaled so that the squares add up to the CR1 variance."""
    users, views = len(sums), sums.views.sum()
    if np.isnan(pooled).any() or users < 2 or views <= 3:
        return np.full((max(users, 1), 3), np.nan)
    correction = users / (users - 1) * (views - 1) / (views - 3)
    return sums.scores(pooled) @ np.linalg.inv(sums.xx.sum(0)) * np.sqrt(correction)


def fit_users(sums: Sums) -> Array:
    """Each user's raw a, b and w."""
    return solve(sums.xx, sums.xy)
