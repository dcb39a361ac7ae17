"""The addiction regression (Eqs. 7 to 9), pooled and per user, from sums that can be merged across partitions."""

from dataclasses import dataclass

import numba
import numpy as np
import polars as pl

from addictsim.basics import Array

COEFFICIENTS = ("a", "b", "w")
MIN_EIGENVALUE = 1e-10
"""Below this eigenvalue of X'WX, scaled to a unit diagonal, the data cannot tell a, b and w apart."""

_MOMENTS = [f"m{row}{column}" for row in range(4) for column in range(4)]
_TOTALS = ["views", "sessions", "squared_weights"]


def user_sums(views: pl.DataFrame) -> pl.DataFrame:
    """One row of sums for each user in scored views that are grouped by `user`."""
    user = views["user"].to_numpy()
    starts = np.flatnonzero(np.diff(user, prepend=-1))
    columns = (views[name].to_numpy() for name in ("consumption", "stock", "preference", "session_length"))
    sums = _accumulate(np.append(starts, len(user)), *columns)
    return pl.DataFrame(sums, schema=_MOMENTS + _TOTALS, orient="row").with_columns(user=user[starts])


@numba.njit(cache=True, nogil=True)
def _accumulate(bounds: Array, consumption: Array, stock: Array, preference: Array, session_length: Array) -> Array:
    sums = np.zeros((len(bounds) - 1, 19))
    for user in range(len(sums)):
        for i in range(bounds[user], bounds[user + 1]):
            c, weight = consumption[i], 1.0 / session_length[i]
            z = (c, -c * c / 2, c * stock[i], preference[i])
            for row in range(4):
                for column in range(4):
                    sums[user, 4 * row + column] += weight * z[row] * z[column]
            sums[user, 16] += 1.0
            sums[user, 17] += weight
            sums[user, 18] += weight * weight
    return sums


@dataclass(frozen=True)
class Sums:
    """Each user's weighted cross products of X = (C, -C²/2, CT) and y = preference. Indexing selects users."""

    user: Array
    moments_u44: Array
    views: Array
    sessions: Array
    squared_weights: Array

    @classmethod
    def merge(cls, parts: pl.DataFrame) -> "Sums":
        """Join the rows that `user_sums` gave for any number of partitions."""
        merged = parts.group_by("user").sum().sort("user")
        moments = merged.select(_MOMENTS).to_numpy(order="c").reshape(-1, 4, 4)
        return cls(merged["user"].to_numpy(), moments, *(merged[name].to_numpy() for name in _TOTALS))

    @classmethod
    def of(cls, views: pl.DataFrame) -> "Sums":
        return cls.merge(user_sums(views))

    def __getitem__(self, users: Array) -> "Sums":
        return Sums(*(values[users] for values in vars(self).values()))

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
    xx, users, views = sums.xx.sum(0), len(sums), sums.views.sum()
    coefficients = solve(xx, sums.xy.sum(0))
    if np.isnan(coefficients).any() or users < 2 or views <= 3:
        return PooledFit(coefficients, np.full((3, 3), np.nan), users)
    influence = np.linalg.solve(xx, sums.scores(coefficients).T)
    return PooledFit(coefficients, influence @ influence.T * users / (users - 1) * (views - 1) / (views - 3), users)


def fit_users(sums: Sums) -> Array:
    """Each user's raw a, b and w."""
    return solve(sums.xx, sums.xy)
