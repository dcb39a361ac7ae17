"""Empirical Bayes: each user's w, and then a and b, pulled towards users' mean by as much as their own fit is noise.

The pooled w is not that mean. It also holds the differences between users, whose a and b follow how long they watch.
Shrunk towards it, or together with a and b, a user's w would mostly say how long they watch. So w is measured with each
user's own a and b left free. How much users truly differ is read from the agreement between two halves of each user's
sessions, so noise that grows with the watch time, or is shared within a session, does not pass for a difference.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtri

from addictsim.addiction.utility import PooledFit, Sums
from addictsim.basics import Array, Record
from addictsim.stats import Additive
from addictsim.stats.intervals import Interval, above_zero, wilson
from addictsim.stats.small_groups import MIN_USERS

_TINY = 1e-12
_LEAST_NOISE_SHARE = 0.02
"""Keeps a prior that was overestimated by chance from explaining all of the noise away."""


@dataclass(frozen=True)
class ShrunkFits:
    """For some users."""

    coefficients: Array
    """Posterior means of a, b and w, a row per user. Finite whenever the pooled fit is."""
    w_errors: Array
    """Posterior standard deviations of w, widened for the uncertainty of the prior."""
    perturbed_w_22u: Array
    """Each user's w when the prior's mean (first row) or variance (second) is moved two standard errors down and up."""


@dataclass(frozen=True)
class Spread:
    """A normal prior for some coefficients, fitted to each user's normal equations [X'WX, X'Wy]."""

    mean: Array
    covariance: Array
    noise_parts: Array
    """A user's X'We has the variance X'WX times the noise of single views, and that which a session shares."""
    mean_error: float
    variance_error: float
    """The standard errors of the last coefficient's mean and variance."""

    @property
    def variance(self) -> float:
        """Of the last coefficient. An estimate of zero does not show that users are all alike."""
        return above_zero(self.covariance[-1, -1], self.variance_error)

    @classmethod
    def fit(cls, whole_ukj: Array, halves_2ukj: Array, weights_u2: Array, fallback: Array) -> Spread:
        """By moments. `weights_u2` says how much of each part of the noise a user has."""
        size, total = len(fallback), whole_ukj[..., :-1].sum(0)
        if not np.linalg.eigvalsh(total)[0] > _TINY * np.trace(total):
            return cls(fallback, np.zeros((size, size)), np.ones(2), np.nan, 0.0)
        metric, xx = np.linalg.inv(total / len(whole_ukj)), halves_2ukj[..., :-1]
        information, trust = np.einsum("ij,uji->u", metric, whole_ukj[..., :-1]) / size, np.ones(len(whole_ukj))
        for _ in range(3):
            inverse = np.linalg.inv(np.tensordot(trust, whole_ukj[..., :-1], 1))
            mean = inverse @ (trust @ whole_ukj[..., -1])
            scores = halves_2ukj @ np.append(-mean, 1.0)
            design = np.einsum("u,uai,ubj->abij", trust**2, xx[0], xx[1], optimize=True).reshape(size**2, size**2)
            agreement = np.linalg.lstsq(design, ((trust**2 * scores[0].T) @ scores[1]).ravel())[0].reshape(size, size)
            values, vectors = np.linalg.eigh((agreement + agreement.T) / 2)
            covariance = (vectors * values.clip(0)) @ vectors.T

            energy = ((scores @ metric) * scores).sum((0, 2))
            noise = energy - ((xx @ covariance) * (metric @ xx)).sum((0, 2, 3))
            sources = weights_u2 * np.einsum("ij,huji->u", metric, xx)[:, None]
            precision = trust / (1 + information)
            parts = nnls(sources * precision[:, None], noise * precision)[0]
            parts[0] = max(parts[0], _LEAST_NOISE_SHARE * energy.sum() / max(sources[:, 0].sum(), _TINY), _TINY)
            mean_error = np.linalg.norm(trust * (whole_ukj @ np.append(-mean, 1.0) @ inverse[-1]))
            own = trust**2 * (scores[..., -1].prod(0) - covariance[-1, -1] * xx[..., -1, -1].prod(0))
            variance_error = np.linalg.norm(own) / max(design[-1, -1], _TINY)
            # Near the inverse of each user's variance, so that a few heavy users do not decide the prior.
            trust = 1 / (weights_u2 @ parts + np.einsum("ij,uji->u", covariance, whole_ukj[..., :-1]) / size)
            trust /= trust.mean()
        return cls(mean, covariance, parts, float(mean_error), float(variance_error))


@dataclass(frozen=True)
class Prior:
    """What shrinkage learns from many users. With it, each user is shrunk from that user's sums alone."""

    pooled: PooledFit
    w: Spread | None
    a_and_b: Spread | None
    """Given the user's shrunk w. Both are None where there is nothing to learn from."""

    @classmethod
    def fit(cls, sums: Sums, pooled: PooledFit) -> Prior:
        """`sums` may be a sample of the users behind `pooled`."""
        if not (pooled.identified and np.isfinite(pooled.covariance).all()):
            return cls(pooled, None, None)
        whole, halves, weights = sums.moments_u44, sums.halves_2u44, _noise_weights(sums)
        w = Spread.fit(_w_alone(whole), _w_alone(halves), weights, pooled.coefficients[2:])
        if np.isnan(w.mean_error):
            return cls(pooled, None, None)
        own = _shrink_w(sums, w)[0]
        return cls(pooled, w, Spread.fit(_given_w(whole, own), _given_w(halves, own), weights, pooled.coefficients[:2]))

    def apply(self, sums: Sums) -> ShrunkFits:
        """For any set of users. `Sums.light` is enough."""
        if self.w is None or self.a_and_b is None:
            same = np.tile(self.pooled.coefficients, (len(sums), 1))
            return ShrunkFits(same, np.full(len(sums), np.nan), np.tile(same[:, 2], (2, 2, 1)))
        (w, unlearned), prior, steps = _shrink_w(sums, self.w), self.a_and_b, (-2, 2)
        equations, noise = _given_w(sums.moments_u44, w), (_noise_weights(sums) * prior.noise_parts).sum(1)
        spread = equations[..., :2] @ prior.covariance + noise[:, None, None] * np.eye(2)
        change = prior.covariance @ np.linalg.solve(spread, equations @ np.append(-prior.mean, 1.0)[:, None])
        variance = unlearned * self.w.variance + (unlearned * self.w.mean_error) ** 2
        moved_mean = [w + step * unlearned * self.w.mean_error for step in steps]
        moved_variance = [_shrink_w(sums, self.w, step)[0] for step in steps]
        coefficients = np.column_stack([prior.mean + change[..., 0], w])
        return ShrunkFits(coefficients, np.sqrt(variance), np.array([moved_mean, moved_variance]))


def shrink(sums: Sums, pooled: PooledFit) -> ShrunkFits:
    """Each user's fit, with a prior learnt from these users."""
    return Prior.fit(sums, pooled).apply(sums)


def _shrink_w(sums: Sums, prior: Spread, variance_errors: float = 0) -> tuple[Array, Array]:
    """Each user's w, and the share of it that is the prior's mean."""
    information, score = _w_alone(sums.moments_u44)[:, 0].T
    variance = max(prior.variance + variance_errors * prior.variance_error, 0)
    noise = (_noise_weights(sums) * prior.noise_parts).sum(1)
    total = variance * information + noise
    return (variance * score + noise * prior.mean[0]) / total, noise / total


def _noise_weights(sums: Sums) -> Array:
    """Noise of single views averages out in a long session; noise that a session shares does not."""
    return np.column_stack([sums.squared_weights / sums.sessions, np.ones(len(sums))])


def _w_alone(moments_44: Array) -> Array:
    """The normal equation of w once a and b have taken what they can. It is zero where they can take everything."""
    rest = moments_44
    for k in range(2):
        pivot = rest[..., :1, :1]
        is_free = pivot > 1e-9 * moments_44[..., k : k + 1, k : k + 1]
        rest = rest[..., 1:, 1:] - is_free * rest[..., 1:, :1] * rest[..., :1, 1:] / np.where(is_free, pivot, 1)
    return rest[..., :1, :] * (rest[..., :1, :1] > 1e-7 * moments_44[..., 2:3, 2:3])


def _given_w(moments_u44: Array, w: Array) -> Array:
    outcome = moments_u44[..., :2, 3] - w[:, None] * moments_u44[..., :2, 2]
    return np.concatenate([moments_u44[..., :2, :2], outcome[..., None]], axis=-1)


PERCENTILES = (10, 25, 50, 75, 90)
_BINS = 31


class Distribution(Record):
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
    raw: Distribution | None
    shrunk: Distribution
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
    def of(cls, w: Array, perturbed_w_22u: Array | None = None) -> Signs:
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
    def of(cls, raw: Array, shrunk: ShrunkFits) -> Scale | None:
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
    def of(cls, raw: Array, shrunk: ShrunkFits, scale: Scale) -> UserCounts:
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

        def spread(signs: Signs, percentiles: dict[str, list[float]], counts: Array) -> Distribution:
            return Distribution(
                users=signs.known, percentiles=percentiles, w_counts=counts.tolist(), positive=signs.rate()
            )

        return PerUser(
            w_edges=scale.w_edges.tolist(),
            raw=spread(self.raw, scale.raw_percentiles, self.histograms_2b[0]) if scale.raw_percentiles else None,
            shrunk=spread(self.shrunk, scale.shrunk_percentiles, self.histograms_2b[1]),
            clearly_positive=self.clearly_positive.rate(),
            clearly_negative=self.clearly_negative.rate(),
        )


def _percentiles(fits: Array) -> dict[str, list[float]]:
    return dict(zip("abw", np.percentile(fits, PERCENTILES, axis=0).T.round(4).tolist(), strict=True))
