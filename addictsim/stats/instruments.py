"""Instrumental variables from additive sums, with clustered intervals that stay valid for a weak instrument."""

import math
from dataclasses import dataclass, replace

import numba
import numpy as np
from scipy import linalg, special

from addictsim.basics import Array
from addictsim.stats import Additive
from addictsim.stats.intervals import Interval

WEAK_F = 10.0
"""An instrument with a smaller first-stage F is weak."""
_BLOCK_ROWS = 1024
_TINY = 1e-9
_RIDGE = 1e-9
"""Keeps the weights finite where controls repeat each other."""


@dataclass(frozen=True)
class Estimate:
    """An effect, and what each cluster adds to its error."""

    value: float
    influence: Array
    """The sum of squares is the usual clustered variance (CR0)."""
    first_stage: Array
    """The influence on the instrument's effect on the cause, as a share of that effect."""
    shares: Array
    """Each cluster's share of the instrument's variation."""
    denominator: float
    """The sum of zx, which turns an addition to the sum of zy into one to the effect."""
    model_error: float = 0.0
    """Added to the standard error in quadrature."""

    def plus(self, value: float, influence: Array) -> Estimate:
        """The sum of this and another estimate from the same clusters."""
        return replace(self, value=self.value + value, influence=self.influence + influence)

    @property
    def standard_error(self) -> float:
        """Raised for clusters so large that the fit bends towards them (CR2)."""
        return math.sqrt(self._product(self.influence, self.influence) + self.model_error**2)

    @property
    def first_stage_f(self) -> float:
        """The clustered F statistic of the instrument."""
        return 1 / max(self._product(self.first_stage, self.first_stage), _TINY)

    def critical_value(self, alpha: float) -> float:
        """Student's t with Bell and McCaffrey's degrees of freedom, which are fewer where some clusters dominate."""
        pull = self.shares**2 / (1 - self.shares)
        freedom = 1 / ((self.shares**2).sum() + pull.sum() ** 2 - (pull**2).sum())
        return float(special.stdtrit(freedom, 1 - alpha / 2))

    def interval(self, alpha: float = 0.05) -> tuple[float, float]:
        """Anderson and Rubin's: the effects b that leave no slope of y - b x on the instrument. It may have no ends."""
        squared = self.critical_value(alpha) ** 2
        a, b = 1 - squared / self.first_stage_f, squared * self._product(self.influence, self.first_stage)
        if a <= 0:
            return -math.inf, math.inf
        spread = math.sqrt(b * b + a * squared * self.standard_error**2)
        return self.value - (b + spread) / a, self.value - (b - spread) / a

    def scaled(self, scale: float = 1.0, among: int = 1) -> Interval | None:
        """In other units, with a 95% interval that holds for `among` estimates at once. None where that has no ends."""
        low, high = sorted(scale * end for end in self.interval(0.05 / among))
        return Interval(mean=scale * self.value, low=low, high=high) if math.isfinite(high - low) else None

    def _product(self, first: Array, second: Array) -> float:
        return float((first * second / (1 - self.shares)).sum())


@dataclass(frozen=True)
class InstrumentSums(Additive):
    """Of an instrument z, a cause x and an outcome y. Indexing selects cells."""

    terms: Array
    """By cell and cluster: the numbers of rows and of users, then the sums of z, x, y, zz, zx and zy."""

    @classmethod
    def of(
        cls, z: Array, x: Array, y: Array, user: Array, cluster_u: Array, cell: Array, cells: int, clusters: int
    ) -> InstrumentSums:
        """Of rows in order of user. `cluster_u` is each user's cluster, and a row whose cell is -1 is left out."""
        return cls(_sum_terms(z, x, y, user, cluster_u, int(clusters), cell, cells))

    def __getitem__(self, cell: int) -> InstrumentSums:
        return InstrumentSums(self.terms[cell])

    @property
    def rows(self) -> int:
        """In all cells."""
        return round(self.terms[..., 0].sum())

    @property
    def users(self) -> int:
        """Of one cell."""
        return round(self.terms[..., 1].sum())

    def less(self, zx: float, zy: float) -> InstrumentSums:
        """Without this much of each row's products, which an error of measurement that the series share put there."""
        return InstrumentSums(self.terms - self.terms[..., :1] * np.array([0, 0, 0, 0, 0, 0, zx, zy]))

    def against(self, cell: int, others: list[int]) -> InstrumentSums:
        """Sums whose estimate is the mean of y in one cell less that in some others."""
        (rows, users, _, _, y, *_), both = self.terms[cell].T, self.terms[list({cell, *others})].sum(0).T
        return InstrumentSums(np.stack([both[0], users, rows, rows, both[4], rows, rows, y], axis=-1))

    def typical(self, cells: list[int], alpha: float) -> list[int]:
        """The cells to compare with. Any that stands out is dropped, or it would make all the rest seem to differ."""

        def distance(cell: int, others: list[int]) -> float:
            found = self.against(cell, others).fit()
            return abs(found.value) / (found.critical_value(alpha) * found.standard_error + 1e-12) if found else 0.0

        typical = cells
        for cell in sorted(cells, key=lambda cell: -distance(cell, cells)):
            rest = [other for other in typical if other != cell]
            if len(rest) < 2 or distance(cell, typical) < 1 or 2 * sum(self[other].rows for other in rest) < self.rows:
                break
            typical = rest
        return typical

    def fit(self) -> Estimate | None:
        """Two-stage least squares with a constant, for one cell. None if the instrument moves under two clusters."""
        rows, _, z, x, y, *products = self.terms.T
        count = max(rows.sum(), 1)
        zz, zx, zy = (
            product - z.sum() / count * own - own.sum() / count * (z - rows * z.sum() / count)
            for product, own in zip(products, (z, x, y), strict=True)
        )
        if min(zz.sum(), abs(zx.sum())) < _TINY * count or zz.max() > (1 - 1e-6) * zz.sum():
            return None
        value, shares = zy.sum() / zx.sum(), zz / zz.sum()
        return Estimate(float(value), (zy - value * zx) / zx.sum(), zx / zx.sum() - shares, shares, zx.sum())


@numba.njit(cache=True, nogil=True)
def _sum_terms(
    z: Array, x: Array, y: Array, user: Array, cluster_u: Array, clusters: int, cell: Array, cells: int
) -> Array:
    terms, last_user = np.zeros((cells, clusters, 8)), np.full(cells, -1)
    for i in range(len(z)):
        if cell[i] >= 0:
            sums = terms[cell[i], cluster_u[user[i]]]
            sums[0], sums[1] = sums[0] + 1, sums[1] + (last_user[cell[i]] != user[i])
            sums[2], sums[3], sums[4] = sums[2] + z[i], sums[3] + x[i], sums[4] + y[i]
            sums[5], sums[6], sums[7] = sums[5] + z[i] * z[i], sums[6] + z[i] * x[i], sums[7] + z[i] * y[i]
            last_user[cell[i]] = user[i]
    return terms


def products_within(x_kn: Array, y_mn: Array, group: Array) -> Array:
    """The cross products of X and Y side by side, with a fixed effect for each group. Group -1 is left out."""
    size, counts = len(x_kn) + len(y_mn), np.bincount(group + 1, minlength=2)[1:]
    products, sums_gk = np.zeros((size, size)), np.zeros((len(counts), size))
    block_nk = np.empty((_BLOCK_ROWS, size))
    for start in range(0, len(group), _BLOCK_ROWS):
        rows_nk = block_nk[: _gather(x_kn, y_mn, group, start, block_nk, sums_gk)]
        products += rows_nk.T @ rows_nk
    sums_gk /= np.sqrt(counts.clip(1))[:, None]
    return products - sums_gk.T @ sums_gk


@numba.njit(cache=True, nogil=True)
def _gather(x_kn: Array, y_mn: Array, group: Array, start: int, block_nk: Array, sums_gk: Array) -> int:
    """Copy a block of the rows that have a group, add each to its group's sums, and count them."""
    rows = start + np.flatnonzero(group[start : start + len(block_nk)] >= 0)
    for k in range(block_nk.shape[1]):
        values = x_kn[k] if k < len(x_kn) else y_mn[k - len(x_kn)]
        for row, i in enumerate(rows):
            block_nk[row, k] = values[i]
    for row, i in enumerate(rows):
        for k in range(block_nk.shape[1]):
            sums_gk[group[i], k] += block_nk[row, k]
    return len(rows)


def solve(xx: Array, xy: Array) -> Array:
    """Least-squares weights from X'X and X'Y. A column that does not vary gets none."""
    scale = np.divide(1, np.sqrt(np.diag(xx).clip(_TINY)), where=np.diag(xx) > 1e-6, out=np.zeros(len(xx)))
    inverse = linalg.pinvh(xx * np.outer(scale, scale), atol=_RIDGE) * np.outer(scale, scale)
    return inverse @ xy


def bounded_noise(xx: Array, noise: Array, rows: int) -> Array:
    """As much of the part of X'X due to errors of measurement as can be taken out and leave a stable fit (Fuller)."""
    largest = np.linalg.eigvals(solve(xx, noise)).real.max()
    return noise * max(1 - 5 / math.sqrt(max(rows, 1)), 0) / max(largest, 1)
