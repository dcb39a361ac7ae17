"""Empirical Bayes: each user's a, b and w, pulled towards the pooled fit by as much as the user's own fit is noise.

A user's score at the pooled fit is s = X'WX·δ + noise, where δ is how the user truly differs. Noise is independent
between sessions, so products of scores from *different* sessions of one user estimate the spread of δ without bias,
however the errors' variance changes with the watch time and however they are correlated within a session. Products
within a session, less that spread, give the noise.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import pinvh
from scipy.optimize import nnls

from addictsim.addiction.posterior import TINY, posteriors
from addictsim.addiction.regression import PooledFit, Sums, fit_users, solve
from addictsim.basics import Array


@dataclass(frozen=True)
class ShrunkFits:
    """Users' posteriors."""

    coefficients: Array
    """Posterior means of a, b and w, a row per user. Finite whenever the pooled fit is."""
    standard_errors: Array
    """Posterior standard deviations, widened for the uncertainty of the pooled fit and of the prior."""
    prior: Array
    """The covariance of users' true a, b and w."""
    perturbed_w_22u: Array
    """Each user's w when the pooled w (first row) or the prior (second) is moved two standard errors down and up."""


@dataclass(frozen=True)
class Prior:
    """What shrinkage learns from many users. With it, each user is shrunk from that user's sums alone."""

    pooled: PooledFit
    basis: Array
    """In this basis an average session has X'WX = I, so that nothing depends on units or on collinearity. The next
    three are in it. NaN where there is nothing to learn from."""
    covariance: Array
    """Of δ."""
    covariance_error: Array
    noise_shape: Array
    noise_parts: Array
    """The noise of single views, the noise that a session shares, and a floor under the first."""

    @classmethod
    def fit(cls, sums: Sums, pooled: PooledFit) -> "Prior":
        """`sums` may be a sample of the users behind `pooled`."""
        xx = sums.xx.sum(0)
        if not (pooled.identified and np.isfinite(pooled.covariance).all() and np.isfinite(solve(xx, xx[0])).all()):
            unknown = np.full((3, 3), np.nan)
            return cls(pooled, unknown, unknown, unknown, unknown, unknown[0])
        basis = np.linalg.inv(np.linalg.cholesky(xx / sums.sessions.sum()))
        return cls(pooled, basis, *_components(sums, pooled.coefficients, basis))

    def apply(self, sums: Sums) -> ShrunkFits:
        """For any set of users. `Sums.light` is enough."""
        pooled, basis, users = self.pooled, self.basis, len(sums)
        if np.isnan(basis).any():
            same = np.tile(pooled.coefficients, (users, 1))
            return ShrunkFits(same, np.full((users, 3), np.nan), np.zeros((3, 3)), np.tile(same[:, 2], (2, 2, 1)))
        moved = [_floor_eigenvalues(self.covariance + step * self.covariance_error, 0.0) for step in (-2, 2)]
        fixed = [basis, np.linalg.inv(basis), pooled.covariance, self.noise_shape, self.covariance_error]
        shared, out = np.array([*fixed, self.covariance, *moved]), np.empty((users, 9))
        level = _noise_level(sums, self.noise_parts)
        posteriors(np.ascontiguousarray(sums.moments_u44), level, pooled.coefficients, shared, out)
        shift = out[:, 6] / np.sqrt(pooled.covariance[2, 2] + TINY**2)
        perturbed = np.array([[out[:, 2] + step * shift for step in (-2, 2)], out[:, 7:].T])
        return ShrunkFits(out[:, :3].copy(), np.sqrt(out[:, 3:6].clip(0)), basis.T @ self.covariance @ basis, perturbed)


def shrink(sums: Sums, pooled: PooledFit) -> ShrunkFits:
    """Fit the prior to these users, and shrink them by it."""
    return Prior.fit(sums, pooled).apply(sums)


def _noise_level(sums: Sums, parts: Array) -> Array:
    """Noise of single views averages out in a long session; noise that a session shares does not."""
    mean_weight = sums.squared_weights / sums.sessions
    return np.maximum(mean_weight * parts[0] + parts[1], mean_weight * parts[2])


def _components(sums: Sums, pooled: Array, basis: Array) -> tuple[Array, ...]:
    """By moments: the covariance of δ, its rough error, the noise's shape, and the noise's parts."""
    xx, scores = basis @ sums.xx @ basis.T, sums.scores(pooled) @ basis.T
    residual = np.append(-pooled, 1.0)
    size = np.trace(xx, axis1=1, axis2=2) / 3
    mean_weight = sums.squared_weights / sums.sessions
    blocks_per_user = np.where(sums.sessions < 1.5, sums.views, sums.sessions)
    least = max(_own_variance(sums, mean_weight) / 2, TINY)
    prior = np.zeros((3, 3))
    level = mean_weight * max(sums.squared_error(pooled).sum() / sums.sessions.sum(), least)
    for _ in range(3):
        # Weights near the inverse variance, so that a few heavy users do not decide the prior.
        weights = 1.0 / (level + size * np.trace(prior) / 3) ** 2
        blocks = np.einsum("ai,ijkl,bk->ajbl", basis, sums.block_moments(weights), basis)
        within = np.einsum("ajbl,j,l->ab", blocks, residual, residual)
        within_xx = np.einsum("ajbl,cj,dl->abcd", blocks[:, :3, :, :3], basis, basis)
        flat = xx.reshape(-1, 9)
        all_xx = ((flat.T * weights) @ flat).reshape(3, 3, 3, 3).transpose(0, 2, 1, 3)
        between = (scores.T * weights) @ scores - within
        # Where a user's sessions never show a direction twice, what is left of this difference is rounding error.
        inverse = pinvh((all_xx - within_xx).reshape(9, 9), atol=1e-9 * all_xx.max())
        prior = _floor_eigenvalues((inverse @ between.ravel()).reshape(3, 3), 0.0)

        # The floor keeps a prior that was overestimated by chance from explaining all of the noise away.
        shape = _floor_eigenvalues(within - np.tensordot(within_xx, prior), 0.01 * np.trace(within) / 3 + TINY)
        shape /= np.trace(shape) / 3
        explained = np.pad(basis.T @ prior @ basis, (0, 1))
        form = np.outer(residual, residual) - explained
        signal, energy = (sums.block_total(np.einsum("ik,jl->ijkl", basis.T @ basis, m)) / 3 for m in (explained, form))
        sources = np.column_stack([mean_weight, np.ones(len(sums))])
        precision = np.sqrt(blocks_per_user) / (level * (size + sums.sessions) + signal)
        parts = np.append(nnls(sources * (precision * size)[:, None], precision * energy)[0], least)
        level = _noise_level(sums, parts)
    # Users are independent, so the scatter of their own terms in the moment equations gives the prior's error.
    own = scores**2 - ((xx @ prior) * xx).sum(-1)
    own -= np.column_stack([sums.block_total(np.einsum("i,k,jl->ijkl", row, row, form)) for row in basis])
    error = np.diag(inverse)[::4] * np.sqrt(weights**2 @ own**2)
    return prior, np.diag(error), shape, parts


def _own_variance(sums: Sums, mean_weight: Array) -> float:
    """Of residuals about users' own fits. No overestimate of the prior can lower it, so it bounds the noise below."""
    errors, freedom = sums.squared_error(fit_users(sums)), sums.sessions - 3 * mean_weight
    usable = np.isfinite(errors) & (sums.views > 3)
    return errors[usable].sum() / max(freedom[usable].sum(), 1.0)


def _floor_eigenvalues(matrix: Array, floor: float) -> Array:
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    return (vectors * np.maximum(values, floor)) @ vectors.T
