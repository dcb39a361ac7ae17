"""One coefficient of a least-squares fit, from each user's sums, with errors that stay honest with few users."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from addictsim.basics import Array

_MIN_INFORMATION = 1e-3
"""A control is left out if it would leave less than this share of a regressor's variation."""


@dataclass(frozen=True)
class Estimate:
    value: float
    influence: Array
    """What each user adds to the estimate's error. The sum of squares is the usual clustered variance (CR0)."""
    shares: Array
    """Each user's share of the information."""

    @property
    def errors(self) -> Array:
        """The influence, raised for users so large that the fit bends towards them (CR2)."""
        return self.influence / np.sqrt(1 - self.shares)

    @property
    def standard_error(self) -> float:
        return float(np.linalg.norm(self.errors))

    @property
    def degrees_of_freedom(self) -> float:
        """Bell and McCaffrey's: one less than the users if they are alike, and fewer if some dominate."""
        pull = self.shares**2 / (1 - self.shares)
        return float(1 / ((self.shares**2).sum() + pull.sum() ** 2 - (pull**2).sum()))

    def critical_value(self, alpha: float) -> float:
        return float(special.stdtrit(self.degrees_of_freedom, 1 - alpha / 2))

    def margin(self, alpha: float) -> float:
        return self.critical_value(alpha) * self.standard_error


def fit_first(xx_ukk: Array, xy_uk: Array, columns: list[int]) -> tuple[Estimate, Array] | None:
    """The coefficient of `columns[0]` given the rest, and the weights that turn a column of X'y into it.

    None where the regressor does not vary, or varies for one user alone.
    """
    xx = xx_ukk.sum(0)
    kept = _identified(xx, columns)
    if not kept:
        return None
    inverse = np.zeros_like(xx)
    inverse[np.ix_(kept, kept)] = np.linalg.inv(xx[np.ix_(kept, kept)])
    weights, coefficients = inverse[kept[0]], inverse @ xy_uk.sum(0)
    weighted_uk = (xx_ukk.reshape(-1, len(xx)) @ weights).reshape(xy_uk.shape)
    shares = weighted_uk @ weights / weights[kept[0]]
    if shares.max() > 1 - 1e-6:
        return None
    return Estimate(float(coefficients[kept[0]]), xy_uk @ weights - weighted_uk @ coefficients, shares), weights


def fit_slope(user: Array, x: Array, y: Array) -> Estimate | None:
    """The slope of y on a centred x."""
    return slope_of(np.bincount(user, x * x), np.bincount(user, x * y))


def slope_of(xx_u: Array, xy_u: Array) -> Estimate | None:
    fit = fit_first(xx_u[:, None, None], xy_u[:, None], [0])
    return fit[0] if fit else None


def sum_by(index: Array, size: int, rows: Array) -> Array:
    """The sum of the rows that have each index."""
    members = sparse.csr_array((np.ones(len(index), rows.dtype), (index, np.arange(len(index)))), (size, len(index)))
    return (members @ rows.reshape(len(rows), math.prod(rows.shape[1:]))).reshape(size, *rows.shape[1:])


def _identified(xx: Array, columns: list[int]) -> list[int]:
    """Add columns in turn, passing over any that the earlier ones explain or that would explain the first."""
    kept: list[int] = []
    for column in columns:
        if xx[column, column] > 1e-9:
            trial = [*kept, column]
            scale = np.sqrt(np.diag(xx)[trial])
            correlation = xx[np.ix_(trial, trial)] / np.outer(scale, scale)
            inflation = np.diag(np.linalg.inv(correlation + 1e-12 * np.eye(len(trial))))
            if max(inflation[0], inflation[-1]) < 1 / _MIN_INFORMATION:
                kept = trial
        if not kept:
            break
    return kept
