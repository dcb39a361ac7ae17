"""How a, b and w vary between users, and how many users have w > 0 (Table 2)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from addictsim.addiction.estimates import MIN_USERS, wilson
from addictsim.addiction.shrinkage import ShrunkFits
from addictsim.basics import Array, Interval, Record

PERCENTILES = (10, 25, 50, 75, 90)
_BINS = 31


class Spread(Record):
    """One kind of per-user fit, over the users who have it."""

    users: int
    percentiles: dict[str, list[float]]
    """The 10th, 25th, 50th, 75th and 90th of a, b and w."""
    w_counts: list[int]
    """Users between each pair of `w_edges`. The two end bins also hold those beyond them."""
    positive: Interval | None
    """The share whose fitted w is above zero."""


class PerUser(Record):
    w_edges: list[float]
    raw: Spread | None
    shrunk: Spread
    clearly_positive: Interval | None
    """The share of users whose own w is above zero with a posterior probability of 95% or more."""
    clearly_negative: Interval | None


@dataclass(frozen=True)
class Signs:
    """Whether each user's w is above zero. Indexing selects users."""

    known: Array
    positive: Array
    perturbed_u22: Array
    """`positive` with the pooled fit or the prior moved down and up. That error is common to all users."""

    @classmethod
    def of(cls, w: Array, perturbed_w_22u: Array | None = None) -> "Signs":
        perturbed = np.tile(w, (2, 2, 1)) if perturbed_w_22u is None else perturbed_w_22u
        return cls(np.isfinite(w), w > 0, np.moveaxis(perturbed > 0, -1, 0))

    def __getitem__(self, users: Array) -> "Signs":
        return Signs(self.known[users], self.positive[users], self.perturbed_u22[users])

    def rate(self) -> Interval | None:
        """The share with w > 0. Its three independent errors are added in squares, on each side."""
        users = int(self.known.sum())
        if users < MIN_USERS:
            return None
        rate = wilson(self.positive.sum() / users, users)
        moves = self.perturbed_u22.sum(0) / users - rate.mean
        down = np.linalg.norm([rate.mean - rate.low, *moves.min(1).clip(max=0)])
        up = np.linalg.norm([rate.high - rate.mean, *moves.max(1).clip(min=0)])
        return Interval(mean=rate.mean, low=max(rate.mean - down, 0.0), high=min(rate.mean + up, 1.0))


def describe_users(raw: Array, shrunk: ShrunkFits) -> PerUser | None:
    if len(raw) < MIN_USERS or not np.isfinite(shrunk.coefficients + shrunk.standard_errors).all():
        return None
    raw, w = raw[np.isfinite(raw[:, 2])], shrunk.coefficients[:, 2]
    has_raw = len(raw) >= MIN_USERS
    # Zero is an edge, so that the sign shows at a glance. Raw fits have tails that no range would hold.
    reach = max(np.quantile(np.abs(w), 0.98), np.quantile(np.abs(raw[:, 2]), 0.8) if has_raw else 0.0)
    edges = np.linspace(-1, 1, _BINS) * float(f"{max(2 * reach, 1e-6):.2g}")
    margin = ndtri(0.95) * shrunk.standard_errors[:, 2]
    return PerUser(
        w_edges=edges.tolist(),
        raw=_spread(raw, edges, Signs.of(raw[:, 2])) if has_raw else None,
        shrunk=_spread(shrunk.coefficients, edges, Signs.of(w, shrunk.perturbed_w_22u)),
        clearly_positive=Signs.of(w - margin, shrunk.perturbed_w_22u - margin).rate(),
        clearly_negative=Signs.of(-w - margin, -shrunk.perturbed_w_22u - margin).rate(),
    )


def _spread(fits: Array, edges: Array, signs: Signs) -> Spread:
    percentiles = np.percentile(fits, PERCENTILES, axis=0).T
    return Spread(
        users=len(fits),
        percentiles=dict(zip("abw", percentiles.round(4).tolist(), strict=True)),
        w_counts=np.histogram(fits[:, 2].clip(edges[0], edges[-1]), edges)[0].tolist(),
        positive=signs.rate(),
    )
