"""Intervals that treat the user as the unit of sampling, and the rules that every finding shares."""

import numpy as np
from scipy.special import stdtrit

from addictsim.basics import Array, Interval

MIN_USERS = 20
"""No figure is shown for fewer users than this: it could describe one person, and its interval could not be trusted."""


def finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def critical_value(users: int) -> float:
    """Student's t for a two-sided 95% interval from this many clusters; NaN for fewer than two."""
    return float(stdtrit(users - 1, 0.975))


def around(mean: float, error: float, users: int, least: float = -np.inf, most: float = np.inf) -> Interval | None:
    margin = critical_value(users) * error
    if not np.isfinite(mean + margin):
        return None
    return Interval(mean=mean, low=max(mean - margin, least), high=min(mean + margin, most))


def ratio(totals: Array, counts: Array, least: float = -np.inf, most: float = np.inf) -> Interval | None:
    """Σ totals / Σ counts over users, with a user-clustered interval. None where too few users count towards it."""
    users = int(np.count_nonzero(counts))
    if users < MIN_USERS:
        return None
    mean = totals.sum() / counts.sum()
    error = np.sqrt(((totals - mean * counts) ** 2).sum() * users / (users - 1)) / counts.sum()
    return around(mean, error, users, least, most)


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
