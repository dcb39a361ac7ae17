"""Watch-time bins that move with the video's duration, and distributions over them."""

from dataclasses import dataclass

import numba
import numpy as np

from addictsim.addiction.utility import to_consumption
from addictsim.basics import Array

MAX_BINS = 26
"""One letter of the alphabet each."""
GRID = 32


@dataclass(frozen=True)
class Bins:
    """Quantile bins of relative consumption: C over the C of one full play, and past it, 1 + the excess.

    Watch times pile up at the video's end, so bins of plain C would smear that peak. A value inside a bin follows the
    training rows' own spread there, which keeps zeros exact and the tail as heavy as the log's.
    """

    edges: Array
    """The upper end, included, of every bin but the last."""
    quantiles_kg: Array
    limit: Array
    """The largest C of any training row, which no simulated view exceeds."""

    @classmethod
    def fit(cls, consumption: Array, duration_seconds: Array) -> Bins:
        """To training rows."""
        relative = np.sort(to_relative(consumption, to_consumption(duration_seconds)))
        levels = np.append(np.arange(1, MAX_BINS - 1) / (MAX_BINS - 1), 0.99)
        edges = np.unique(np.quantile(relative, levels, method="lower"))
        edges = edges[edges < relative[-1]]
        members = np.split(relative, np.searchsorted(relative, edges, "right"))
        # The grid's ends are set in from the extremes, so that one freak view does not stretch a bin.
        grid = np.clip(np.linspace(0, 1, GRID + 1), 0.25 / GRID, 1 - 0.25 / GRID)
        return cls(edges, np.stack([np.quantile(values, grid) for values in members]), consumption.max(keepdims=True))

    def __len__(self) -> int:
        return len(self.quantiles_kg)

    def assign(self, consumption: Array, duration_seconds: Array) -> Array:
        """Each view's bin."""
        return np.searchsorted(self.edges, to_relative(consumption, to_consumption(duration_seconds)))

    def centres(self, duration_seconds: Array) -> Array:
        """The middle C of each bin, for each duration."""
        return self._absolute(self.quantiles_kg[:, GRID // 2], duration_seconds[:, None])

    def invert(self, watch_nk: Array, levels_nq: Array, duration_seconds: Array) -> tuple[Array, Array]:
        """The bin and the C at given levels of each distribution: its quantiles or, at random levels, its draws."""
        levels_nq = np.ascontiguousarray(np.broadcast_to(levels_nq, (len(watch_nk), levels_nq.shape[-1])))
        chosen, relative = _invert(watch_nk, levels_nq, self.quantiles_kg)
        return chosen, self._absolute(relative, duration_seconds[:, None])

    def _absolute(self, relative: Array, duration_seconds: Array) -> Array:
        return np.minimum(to_absolute(relative, to_consumption(duration_seconds)), self.limit)


def to_relative(consumption: Array, full: Array) -> Array:
    """`full` is the C of one whole play."""
    return np.where(consumption < full, consumption / full, 1 + consumption - full)


def to_absolute(relative: Array, full: Array) -> Array:
    """The inverse of `to_relative`."""
    return np.where(relative < 1, relative * full, full + relative - 1)


@numba.njit(cache=True, nogil=True)
def _invert(watch_nk: Array, levels_nq: Array, quantiles_kg: Array) -> tuple[Array, Array]:
    chosen, relative = np.empty(levels_nq.shape, np.int64), np.empty(levels_nq.shape)
    for i in range(len(watch_nk)):
        for q in range(levels_nq.shape[1]):
            k, left = 0, levels_nq[i, q]
            while k < watch_nk.shape[1] - 1 and left >= watch_nk[i, k]:
                left -= watch_nk[i, k]
                k += 1
            place = min(left / max(watch_nk[i, k], 1e-30), 1 - 1e-9) * GRID
            low, high = quantiles_kg[k, int(place)], quantiles_kg[k, int(place) + 1]
            chosen[i, q], relative[i, q] = k, low + (place - int(place)) * (high - low)
    return chosen, relative
