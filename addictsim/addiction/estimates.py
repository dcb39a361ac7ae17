"""Intervals that treat the user as the unit of sampling, and the rules that every finding shares."""

from dataclasses import dataclass

import numpy as np
from scipy.special import erfcx

from addictsim.basics import Additive, Array, Interval, critical_value
from addictsim.stats.small_groups import MIN_USERS


def finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def above_zero(estimate: float, error: float) -> float:
    """The posterior mean of a variance, under a flat prior above zero."""
    return (
        estimate + error * (2 / np.pi) ** 0.5 / erfcx(-estimate / error / 2**0.5) if error > 0 else max(estimate, 0.0)
    )


def around(mean: float, error: float, users: int, least: float = -np.inf, most: float = np.inf) -> Interval | None:
    margin = critical_value(users) * error
    if not np.isfinite(mean + margin):
        return None
    return Interval(mean=mean, low=max(mean - margin, least), high=min(mean + margin, most))


@dataclass(frozen=True)
class Ratio(Additive):
    """Σ totals / Σ counts over users, and what its user-clustered interval needs."""

    users: int
    """Those who count towards it."""
    sums: Array
    products: Array

    @classmethod
    def of(cls, totals: Array, counts: Array) -> "Ratio":
        pairs = ((totals, totals), (totals, counts), (counts, counts))
        products = np.array([np.multiply(first, second, dtype=float).sum() for first, second in pairs])
        return cls(int(np.count_nonzero(counts)), np.array([totals.sum(), counts.sum()], float), products)

    def interval(self, least: float = -np.inf, most: float = np.inf) -> Interval | None:
        """None where too few users count towards it."""
        if self.users < MIN_USERS:
            return None
        return around(self.mean, self.standard_error, self.users, least, most)

    @property
    def mean(self) -> float:
        """The ratio itself."""
        return self.sums[0] / self.sums[1]

    @property
    def standard_error(self) -> float:
        """Clustered by user."""
        squares = max(float(self.products @ [1, -2 * self.mean, self.mean**2]), 0.0)
        return np.sqrt(squares * self.users / (self.users - 1)) / self.sums[1]


def wilson(share: float, users: float) -> Interval:
    """The score interval of a share of users, which keeps a width at 0% and 100%."""
    z_squared = 1.96**2 / users
    centre = (share + z_squared / 2) / (1 + z_squared)
    margin = np.sqrt(z_squared * share * (1 - share) + z_squared**2 / 4) / (1 + z_squared)
    return Interval(mean=share, low=np.clip(centre - margin, 0, share), high=np.clip(centre + margin, share, 1))


def holm(p_values: Array) -> Array:
    """Adjust p-values so that the chance of any false finding among them is at most the level they are tested at."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1.0)
