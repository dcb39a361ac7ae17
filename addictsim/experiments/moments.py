"""The difference between two arms in a ratio of sums, adjusted for covariates, from moments that add up over users.

With one covariate this is CUPED with the delta method (Deng, Xu, Kohavi and Walker, 2013), as tea-tasting computes it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from addictsim.basics import Array
from addictsim.stats.intervals import Interval, p_value

ALPHA = 0.05
_SPENDING_DAYS = 28
_ROUNDING = 1e-11
"""A variance that is this small against the squares it was computed from is zero."""


class Metric(NamedTuple):
    """The sum of some columns over the sum of others. Column 0 holds a 1 for each user."""

    totals: tuple[int, ...]
    counts: tuple[int, ...] = (0,)


@lru_cache(maxsize=1024)
def _selectors(metric: Metric, columns: int) -> tuple[Array, Array]:
    """A 1 for each column of the numerator, and likewise of the denominator."""
    return np.bincount(metric.totals, minlength=columns) * 1.0, np.bincount(metric.counts, minlength=columns) * 1.0


@dataclass(frozen=True)
class Moments:
    """The products of every two columns, summed over some users."""

    products_cc: Array

    @classmethod
    def of(cls, columns_cu: Array) -> Moments:
        """From each column's value for each user. The first column is all 1."""
        return cls(columns_cu @ columns_cu.T)

    def __add__(self, other: Moments) -> Moments:
        return Moments(self.products_cc + other.products_cc)

    def __sub__(self, other: Moments) -> Moments:
        return Moments(self.products_cc - other.products_cc)

    @cached_property
    def users(self) -> int:
        """How many were added up."""
        return round(self.products_cc[0, 0])

    @cached_property
    def means(self) -> Array:
        """Of each column."""
        return self.products_cc[0] / self.users

    @cached_property
    def covariance_cc(self) -> Array:
        """Between users."""
        return (self.products_cc - self.users * np.outer(self.means, self.means)) / (self.users - 1)

    def counts(self, metric: Metric) -> bool:
        """Whether the metric has a denominator."""
        return self.users > 1 and bool(_selectors(metric, len(self.means))[1] @ self.means > 0)

    def ratio(self, metric: Metric) -> tuple[float, Array]:
        """The metric, and its gradient in the columns' means."""
        total, count = _selectors(metric, len(self.means))
        scale = 1 / (count @ self.means)
        value = scale * (total @ self.means)
        return value, scale * (total - value * count)

    def variance(self, gradient: Array) -> float:
        """Between users, of a weighted sum of the columns."""
        variance = float(gradient @ self.covariance_cc @ gradient)
        return variance if variance > _ROUNDING * gradient**2 @ self.products_cc.diagonal() / self.users else 0.0


@dataclass(frozen=True)
class Estimate:
    """A function of two arms' means, with its gradient in each arm's."""

    value: float
    gradients_2c: Array
    arms: tuple[Moments, Moments]

    def __sub__(self, other: Estimate) -> Estimate:
        return Estimate(self.value - other.value, self.gradients_2c - other.gradients_2c, self.arms)

    def __truediv__(self, other: Estimate) -> Estimate:
        value = self.value / other.value
        return Estimate(value, (self.gradients_2c - value * other.gradients_2c) / other.value, self.arms)

    def scaled(self, factor: float, shift: float = 0.0) -> Estimate:
        """factor × this + shift."""
        return Estimate(factor * self.value + shift, factor * self.gradients_2c, self.arms)

    def covariance(self, other: Estimate) -> float:
        """With another estimate from the same moments."""
        parts = zip(self.gradients_2c, self.arms, other.gradients_2c, strict=True)
        return float(sum(first @ arm.covariance_cc @ second / arm.users for first, arm, second in parts))

    @cached_property
    def _variances(self) -> list[float]:
        return [arm.variance(own) / arm.users for arm, own in zip(self.arms, self.gradients_2c, strict=True)]

    @cached_property
    def error(self) -> float:
        """The standard error."""
        return sum(self._variances) ** 0.5

    @cached_property
    def freedom(self) -> float:
        """Welch and Satterthwaite's degrees of freedom."""
        spread = sum(own**2 / (arm.users - 1) for arm, own in zip(self.arms, self._variances, strict=True))
        return self.error**4 / spread if spread else 1.0

    @property
    def p_value(self) -> float:
        """Two-sided, for a true value of zero."""
        return float(p_value(round(self.value, 12), self.error, self.freedom + 1))

    def interval(self, alpha: float = ALPHA) -> Interval:
        """Student's, which misses with chance `alpha`."""
        margin = stdtrit(self.freedom, 1 - alpha / 2) * self.error
        return Interval(mean=self.value, low=self.value - margin, high=self.value + margin)


class Contrast(NamedTuple):
    """A metric's adjusted level in two arms."""

    control: Estimate
    treated: Estimate

    @classmethod
    def of(
        cls, control: Moments, treated: Moments, metric: Metric, covariates: Sequence[Metric] = ()
    ) -> Contrast | None:
        """None where an arm has nothing in the denominator. The slopes come from both arms together."""
        arms, both = (control, treated), control + treated
        if not all(arm.counts(metric) for arm in arms):
            return None
        usable = [own for own in covariates if all(arm.counts(own) for arm in arms)]
        pooled = {own: both.ratio(own) for own in usable}
        pooled = {own: pair for own, pair in pooled.items() if both.variance(pair[1])}
        slopes, rank = _slopes(both, both.ratio(metric)[1], [gradient for _, gradient in pooled.values()])
        # Each further slope takes a degree of freedom from the residuals, and adds an error of its own.
        widening = (both.users - 2) / max(both.users - 1 - max(rank, 1), 1)
        levels = []
        for side, arm in enumerate(arms):
            value, gradient = arm.ratio(metric)
            for slope, (covariate, (centre, _)) in zip(slopes, pooled.items(), strict=True):
                own, own_gradient = arm.ratio(covariate)
                value, gradient = value - slope * (own - centre), gradient - slope * own_gradient
            gradients_2c = np.zeros((2, len(gradient)))
            gradients_2c[side] = widening * gradient
            levels.append(Estimate(float(value), gradients_2c, arms))
        return cls(*levels)

    @property
    def change(self) -> Estimate:
        """The treated arm's level less the control's."""
        return self.treated - self.control

    def relative(self, alpha: float = ALPHA) -> Interval | None:
        """The change as a share of the control's level. None unless that level is clearly above zero."""
        if not self.control.value > 2 * self.control.error:
            return None
        ratio = self.treated / self.control
        if not self.treated.value > 2 * self.treated.error:  # a logarithm would have no bound
            own = ratio.scaled(1, -1).interval(alpha)
            return Interval(mean=max(own.mean, -1), low=max(own.low, -1), high=max(own.high, -1))
        factor = np.exp(ratio.scaled(1 / ratio.value, -1).interval(alpha).high)
        return Interval(mean=ratio.value - 1, low=ratio.value / factor - 1, high=ratio.value * factor - 1)


def _slopes(both: Moments, outcome: Array, covariates: list[Array]) -> tuple[Array, int]:
    """By least squares, with the number of covariates that are not redundant."""
    if not covariates:
        return np.zeros(0), 0
    gradients_kc = np.array(covariates)
    cross_kc = gradients_kc @ both.covariance_cc
    among_kk = cross_kc @ gradients_kc.T
    scale = among_kk.diagonal() ** 0.5
    slopes, _, rank, _ = np.linalg.lstsq(among_kk / np.outer(scale, scale), cross_kc @ outcome / scale, rcond=1e-9)
    return slopes / scale, int(rank)


def anytime_alpha(day: int) -> float:
    """The error that a look after this many days may spend. Over all days it adds up to `ALPHA`.

    The same users are seen again each day, so the estimates are no martingale. A union bound holds however they are
    correlated.
    """
    return ALPHA * _SPENDING_DAYS / ((day + _SPENDING_DAYS - 1) * (day + _SPENDING_DAYS))
