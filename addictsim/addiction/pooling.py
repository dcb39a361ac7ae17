"""The pooled fit and its user-clustered errors, from sums whose size does not grow with the number of users."""

from dataclasses import dataclass

import numpy as np

from addictsim.addiction.regression import PooledFit, Sums, small_sample_correction, solve
from addictsim.basics import Array


@dataclass(frozen=True)
class Moments:
    """A user's score is linear in the coefficients, so products of its terms give the sum of squares at any of them."""

    reference: Array
    """Coefficients near the answer, the same in all that are added. Scores taken at them lose no digits."""
    users: int
    views: float
    terms_34: Array
    """X'WX, with the score at `reference` as its last column."""
    products_3434: Array

    @classmethod
    def of(cls, sums: Sums, near: Array) -> "Moments":
        reference = np.nan_to_num(near)
        terms = np.concatenate([sums.xx, sums.scores(reference)[..., None]], axis=-1).reshape(-1, 12)
        products = (terms.T @ terms).reshape(3, 4, 3, 4)
        return cls(reference, len(sums), sums.views.sum(), terms.sum(0).reshape(3, 4), products)

    def __add__(self, other: "Moments") -> "Moments":
        sums = (getattr(self, name) + getattr(other, name) for name in list(vars(self))[1:])
        return Moments(self.reference, *sums)

    def fit(self) -> PooledFit:
        """As `fit_pooled` gives it."""
        xx, users = self.terms_34[:, :3], self.users
        step, correction = solve(xx, self.terms_34[:, 3]), small_sample_correction(users, self.views)
        if np.isnan(step).any() or np.isnan(correction):
            return PooledFit(self.reference + step, np.full((3, 3), np.nan), users)
        at_fit, inverse = np.append(-step, 1.0), np.linalg.inv(xx)
        values, vectors = np.linalg.eigh(np.einsum("ajbl,j,l->ab", self.products_3434, at_fit, at_fit))
        root = inverse @ vectors * np.sqrt(values.clip(0))  # rounding must not leave a negative variance
        return PooledFit(self.reference + step, root @ root.T * correction, users)
