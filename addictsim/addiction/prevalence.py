"""How a, b and w vary between users, and how many users have w > 0 (Table 2)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from addictsim.addiction.shrinkage import ShrunkFits
from addictsim.basics import Array, Record
from addictsim.stats.intervals import Interval, wilson
from addictsim.stats.small_groups import MIN_USERS
from addictsim.stats.sums import Additive

PERCENTILES = (10, 25, 50, 75, 90)
_BINS = 31


class Spread(Record):
    """One kind of per-user fit, over the users who have it."""

    users: int
    percentiles: dict[str, list[float]]
    """The 10th, 25th, 50th, 75th and 90th of a, b and w. In a large log, of the sample."""
    w_counts: list[int]
    """Users between each pair of `w_edges`. The two end bins also hold those beyond them."""
    positive: Interval | None
    """The share whose fitted w is above zero."""


class PerUser(Record):
    """How a, b and w vary between users."""

    w_edges: list[float]
    raw: Spread | None
    shrunk: Spread
    clearly_positive: Interval | None
    """The share of users whose own w is above zero with a posterior probability of 95% or more."""
    clearly_negative: Interval | None


@dataclass(frozen=True)
class Signs(Additive):
    """How many users have a w, and how many of those are above zero."""

    known: int
    positive: int
    perturbed_22: Array
    """`positive` with the prior's mean or variance moved down and up. That error is common to all users."""

    @classmethod
    def of(cls, w: Array, perturbed_w_22u: Array | None = None) -> "Signs":
        """Count the users' w."""
        positive = int((w > 0).sum())
        perturbed = np.full((2, 2), positive) if perturbed_w_22u is None else (perturbed_w_22u > 0).sum(-1)
        return cls(int(np.isfinite(w).sum()), positive, perturbed)

    def rate(self) -> Interval | None:
        """The share with w > 0. Its three independent errors are added in squares, on each side."""
        if self.known < MIN_USERS:
            return None
        rate = wilson(self.positive / self.known, self.known)
        moves = self.perturbed_22 / self.known - rate.mean
        down = np.linalg.norm([rate.mean - rate.low, *moves.min(1).clip(max=0)])
        up = np.linalg.norm([rate.high - rate.mean, *moves.max(1).clip(min=0)])
        return Interval(mean=rate.mean, low=max(rate.mean - down, 0.0), high=min(rate.mean + up, 1.0))


@dataclass(frozen=True)
class Scale:
    """Where users' fits lie, as far as a sample tells."""

    w_edges: Array
    raw_percentiles: dict[str, list[float]] | None
    shrunk_percentiles: dict[str, list[float]]

    @classmethod
    def of(cls, raw: Array, shrunk: ShrunkFits) -> "Scale | None":
        """None where there are too few users or fits."""
        if len(raw) < MIN_USERS or not np.isfinite(shrunk.coefficients.T + shrunk.w_errors).all():
            return None
        raw, w = raw[np.isfinite(raw[:, 2])], shrunk.coefficients[:, 2]
        has_raw = len(raw) >= MIN_USERS
        # Zero is an edge, so that the sign shows at a glance. Raw fits have tails that no range would hold.
        reach = max(np.quantile(np.abs(w), 0.98), np.quantile(np.abs(raw[:, 2]), 0.8) if has_raw else 0.0)
        edges = np.linspace(-1, 1, _BINS) * float(f"{max(2 * reach, 1e-6):.2g}")
        return cls(edges, _percentiles(raw) if has_raw else None, _percentiles(shrunk.coefficients))


@dataclass(frozen=True)
class UserCounts(Additive):
    """Users by the sign and the size of their w."""

    raw: Signs
    shrunk: Signs
    clearly_positive: Signs
    clearly_negative: Signs
    histograms_2b: Array

    @classmethod
    def of(cls, raw: Array, shrunk: ShrunkFits, scale: Scale) -> "UserCounts":
        """Count these users' fits."""
        w, perturbed, edges = shrunk.coefficients[:, 2], shrunk.perturbed_w_22u, scale.w_edges
        margin = ndtri(0.95) * shrunk.w_errors
        fits = [values[np.isfinite(values)].clip(edges[0], edges[-1]) for values in (raw[:, 2], w)]
        return cls(
            Signs.of(raw[:, 2]),
            Signs.of(w, perturbed),
            Signs.of(w - margin, perturbed - margin),
            Signs.of(-w - margin, -perturbed - margin),
            np.array([np.histogram(values, edges)[0] for values in fits]),
        )

    def describe(self, scale: Scale) -> PerUser:
        """The counts as findings."""

        def spread(signs: Signs, percentiles: dict[str, list[float]], counts: Array) -> Spread:
            return Spread(users=signs.known, percentiles=percentiles, w_counts=counts.tolist(), positive=signs.rate())

        return PerUser(
            w_edges=scale.w_edges.tolist(),
            raw=spread(self.raw, scale.raw_percentiles, self.histograms_2b[0]) if scale.raw_percentiles else None,
            shrunk=spread(self.shrunk, scale.shrunk_percentiles, self.histograms_2b[1]),
            clearly_positive=self.clearly_positive.rate(),
            clearly_negative=self.clearly_negative.rate(),
        )


def _percentiles(fits: Array) -> dict[str, list[float]]:
    return dict(zip("abw", np.percentile(fits, PERCENTILES, axis=0).T.round(4).tolist(), strict=True))
