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

from addictsim.addiction.regression import PooledFit, Sums, fit_users
from addictsim.basics import Array

_TINY = 1e-12


@dataclass(frozen=True)
class ShrunkFits:
    coefficients: Array
    """Posterior means of a, b and w, a row per user. Finite whenever the pooled fit is."""
    standard_errors: Array
    """Posterior standard deviations, widened for the uncertainty of the pooled fit and of the prior."""
    prior: Array
    """The covariance of users' true a, b and w."""
    perturbed_w_22u: Array
    """Each user's w when the pooled w (first row) or the prior (second) is moved two standard errors down and up."""


def shrink(sums: Sums, pooled: PooledFit) -> ShrunkFits:
    users = len(sums)
    if not pooled.identified or np.isnan(pooled.covariance).any():
        same = np.tile(pooled.coefficients, (users, 1))
        return ShrunkFits(same, np.full((users, 3), np.nan), np.zeros((3, 3)), np.tile(same[:, 2], (2, 2, 1)))
    # In this basis an average session has X'WX = I, so that nothing below depends on units or on collinearity.
    basis = np.linalg.inv(np.linalg.cholesky(sums.xx.sum(0) / sums.sessions.sum()))
    xx, scores = basis @ sums.xx @ basis.T, sums.scores(pooled.coefficients) @ basis.T
    prior, prior_error, noise_shape, noise_level = _components(sums, pooled.coefficients, basis, xx, scores)

    # Along the eigenvectors of a user's X'WX, s/√λ = √λ·δ + noise. A direction with λ = 0 says nothing.
    values, vectors = np.linalg.eigh(xx)
    seen = values > _TINY * values[:, -1:]
    root = np.sqrt(np.where(seen, values, 0.0))
    observed = np.einsum("uij,ui->uj", vectors, scores) / np.where(seen, root, np.inf)
    design = root[:, :, None] * vectors.mT
    noise = noise_level[:, None, None] * (vectors.mT @ noise_shape @ vectors)
    noise = np.where(seen[:, :, None] & seen[:, None, :], noise, np.eye(3))

    def posterior(prior: Array) -> tuple[Array, Array]:
        gain = basis.T @ np.linalg.solve(design @ prior @ design.mT + noise, design @ prior).mT
        return pooled.coefficients + np.einsum("uij,uj->ui", gain, observed), gain

    coefficients, gain = posterior(prior)
    unlearned = basis.T - gain @ design
    from_pooled = unlearned @ np.linalg.inv(basis.T)
    variance = (unlearned @ prior) * basis.T + (unlearned @ prior_error) * unlearned
    variance = (variance + (from_pooled @ pooled.covariance) * from_pooled).sum(-1)

    shift = from_pooled[:, 2] @ pooled.covariance[:, 2] / np.sqrt(pooled.covariance[2, 2] + _TINY**2)
    by_pooled = [coefficients[:, 2] + step * shift for step in (-2, 2)]
    by_prior = [posterior(_floor_eigenvalues(prior + step * prior_error, 0.0))[0][:, 2] for step in (-2, 2)]
    return ShrunkFits(coefficients, np.sqrt(variance.clip(0)), basis.T @ prior @ basis, np.array([by_pooled, by_prior]))


def _components(sums: Sums, pooled: Array, basis: Array, xx: Array, scores: Array) -> tuple[Array, ...]:
    """By moments: the covariance of δ, its rough error, the noise's shape, and each user's level of noise."""
    residual = np.append(-pooled, 1.0)
    size = np.trace(xx, axis1=1, axis2=2) / 3
    mean_weight = sums.squared_weights / sums.sessions
    blocks_per_user = np.where(sums.sessions < 1.5, sums.views, sums.sessions)
    least_level = mean_weight * max(_own_variance(sums, mean_weight) / 2, _TINY)
    prior = np.zeros((3, 3))
    level = np.maximum(mean_weight * sums.squared_error(pooled).sum() / sums.sessions.sum(), least_level)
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
        shape = _floor_eigenvalues(within - np.tensordot(within_xx, prior), 0.01 * np.trace(within) / 3 + _TINY)
        shape /= np.trace(shape) / 3
        explained = np.pad(basis.T @ prior @ basis, (0, 1))
        form = np.outer(residual, residual) - explained
        signal, energy = (sums.block_total(np.einsum("ik,jl->ijkl", basis.T @ basis, m)) / 3 for m in (explained, form))
        # Noise of single views averages out in a long session; noise that a session shares does not.
        parts = np.column_stack([mean_weight, np.ones(len(sums))])
        precision = np.sqrt(blocks_per_user) / (level * (size + sums.sessions) + signal)
        level = np.maximum(parts @ nnls(parts * (precision * size)[:, None], precision * energy)[0], least_level)
    # Users are independent, so the scatter of their own terms in the moment equations gives the prior's error.
    own = scores**2 - ((xx @ prior) * xx).sum(-1)
    own -= np.column_stack([sums.block_total(np.einsum("i,k,jl->ijkl", row, row, form)) for row in basis])
    error = np.diag(inverse)[::4] * np.sqrt(weights**2 @ own**2)
    return prior, np.diag(error), shape, level


def _own_variance(sums: Sums, mean_weight: Array) -> float:
    """Of residuals about users' own fits. No overestimate of the prior can lower it, so it bounds the noise below."""
    errors, freedom = sums.squared_error(fit_users(sums)), sums.sessions - 3 * mean_weight
    usable = np.isfinite(errors) & (sums.views > 3)
    return errors[usable].sum() / max(freedom[usable].sum(), 1.0)


def _floor_eigenvalues(matrix: Array, floor: float) -> Array:
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    return (vectors * np.maximum(values, floor)) @ vectors.T
