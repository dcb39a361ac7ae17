"""Empirical Bayes: each user's w, and then a and b, pulled towards users' mean by as much as their own fit is noise.

The pooled w is not that mean. It also holds the differences between users, whose a and b follow how long they watch.
Shrunk towards it, or together with a and b, a user's w would mostly say how long they watch. So w is measured with each
user's own a and b left free. How much users truly differ is read from the agreement between two halves of each user's
sessions, so noise that grows with the watch time, or is shared within a session, does not pass for a difference.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from addictsim.addiction.regression import PooledFit, Sums
from addictsim.basics import Array
from addictsim.stats.intervals import above_zero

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
    def fit(cls, whole_ukj: Array, halves_2ukj: Array, weights_u2: Array, fallback: Array) -> "Spread":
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
    def fit(cls, sums: Sums, pooled: PooledFit) -> "Prior":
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
