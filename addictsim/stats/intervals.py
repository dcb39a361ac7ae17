"""95% intervals that treat the user as the unit of sampling, and the correction for many tests."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import erfcx, stdtr, stdtrit

from addictsim.basics import Array, Record


def critical_value(clusters: Any) -> Any:
    """Student's t for a two-sided 95% interval from this many clusters; NaN for fewer than two."""
    return stdtrit(clusters - 1, 0.975)


def clustered_error(squares: Any, clusters: int) -> Any:
    """The standard error (CR1), given the sum of squares of what each cluster adds to an estimate's error."""
    return np.sqrt(squares * clusters / (clusters - 1))


def p_value(difference: float, error: float, clusters: float) -> float:
    """Two-sided, for a true difference of zero."""
    return 2 * stdtr(clusters - 1, -abs(difference) / error) if error else float(difference == 0)


class Interval(Record):
    """An estimate with its 95% interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def clustered(cls, estimate: float, influence: Array) -> Interval:
        """Student's interval from each of two or more clusters' contribution to the estimate's error."""
        half = critical_value(len(influence)) * clustered_error((influence**2).sum(), len(influence))
        return cls(mean=estimate, low=estimate - half, high=estimate + half)

    def __format__(self, spec: str) -> str:
        spec = spec or ".3g"
        return f"{self.mean:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


@dataclass(frozen=True)
class ClusteredEstimate:
    """An estimate with what each user adds to its error. Two from the same users can be subtracted."""

    value: float
    influence: Array

    @classmethod
    def mean(cls, values: Array, user: Array) -> ClusteredEstimate:
        """The mean of some values, given the code of each one's user."""
        mean = float(values.mean())
        return cls(mean, np.bincount(user, values - mean)[np.bincount(user) > 0] / len(values))

    def __sub__(self, other: ClusteredEstimate) -> ClusteredEstimate:
        return ClusteredEstimate(self.value - other.value, self.influence - other.influence)

    def interval(self) -> Interval | None:
        """None with a single user."""
        return Interval.clustered(self.value, self.influence) if len(self.influence) > 1 else None

    def p_value(self) -> float:
        """Two-sided, for a true value of zero."""
        return p_value(self.value, clustered_error((self.influence**2).sum(), len(self.influence)), len(self.influence))


def finite(value: float) -> float | None:
    """A figure as it is stored: None where it could not be computed."""
    return float(value) if np.isfinite(value) else None


def above_zero(estimate: float, error: float) -> float:
    """The posterior mean of a variance, under a flat prior above zero."""
    if not error > 0:
        return max(estimate, 0.0)
    return estimate + error * (2 / np.pi) ** 0.5 / erfcx(-estimate / error / 2**0.5)


def around(mean: float, error: float, users: int, least: float = -np.inf, most: float = np.inf) -> Interval | None:
    """Student's interval from a standard error, kept within bounds. None where it cannot be computed."""
    margin = critical_value(users) * error
    if not np.isfinite(mean + margin):
        return None
    return Interval(mean=mean, low=max(mean - margin, least), high=min(mean + margin, most))


def margin_with_refits(influence_cmo: Array) -> Array:
    """Half of each interval, from the influence of each cluster under each refit of a model on each outcome."""
    clusters, members = influence_cmo.shape[:2]
    if clusters < 2:
        # One user says nothing of others. What is left is how the plays by different members differ.
        spread = (members - 1) * influence_cmo.sum(0).std(0, ddof=1) if clusters and members > 1 else np.nan
        return critical_value(members) * spread * np.ones(influence_cmo.shape[-1])
    users = clustered_error(clusters * influence_cmo.sum(1).var(0), clusters) ** 2
    if members == 1:
        return critical_value(clusters) * np.sqrt(users)
    # Members also differ through their random draws, which the clusters have already counted. Two-way ANOVA parts them.
    between = members**2 * influence_cmo.sum(0).var(0, ddof=1)
    within = influence_cmo - influence_cmo.mean(1, keepdims=True)
    draws = members**2 * clusters * within.var(0, ddof=1).sum(0) / (members - 1)
    model = np.maximum(between - draws, 0) * (1 + 1 / members)
    total = users + model + 1e-100
    freedom = total**2 / (users**2 / (clusters - 1) + model**2 / (members - 1) + 1e-200)  # Satterthwaite
    return critical_value(freedom + 1) * np.sqrt(users + model)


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
