"""Linear and logistic regression that drop the features a log gives no evidence for (MacKay's relevance priors).

A what-if answer rests on a few small effects, such as that of a repeated category. A network that is regularised
enough not to overfit also shrinks those; these fits leave a clear effect whole and set the rest to nearly zero.
"""

import numpy as np
from scipy.special import expit

from addictsim.basics import Array

_CHUNK = 16_384
_MAX_PRIOR_SPREAD = 3.0
_SCEPTICISM = 0.6
"""A hyperprior under which a coefficient survives from two standard errors. At 0 one is enough, and noise gets in."""


def standardisation(features_nf: Array) -> tuple[Array, Array]:
    """Each feature's mean, and 1 over its standard deviation, or 0 if it is constant."""
    spread = features_nf.std(0, dtype=float)
    return features_nf.mean(0, dtype=float), (spread > 1e-6) / np.maximum(spread, 1e-6)


def fit_linear(inputs_nf: Array, residual_mn: Array, variance: Array, weight_mn: Array, floor: Array) -> Array:
    """Member × feature: one Newton step from zero, for residuals of the given variance and members' row weights."""
    information = _gram(inputs_nf, variance)
    return np.stack([_relevant(information, score, floor) for score in _scores(inputs_nf, weight_mn * residual_mn)])


def fit_logistic(inputs_nf: Array, label: Array, weight_mn: Array, floor: Array, offset: Array | float = 0.0) -> Array:
    """Member × feature, the last input being 1. Each member is one Newton step from the fit to all rows."""
    coefficients = np.zeros(inputs_nf.shape[1])
    coefficients[-1] = np.log((label.sum() + 0.5) / (len(label) - label.sum() + 0.5))
    for _ in range(25):
        chance = expit(inputs_nf @ coefficients.astype(np.float32) + offset)
        information, residual = _gram(inputs_nf, chance * (1 - chance)), label - chance
        pull = information @ coefficients
        step = _relevant(information, pull + _scores(inputs_nf, residual[None])[0], floor) - coefficients
        coefficients += step / max(np.abs(step).max(), 1.0)
        if step @ information @ step < 0.05:
            break
    return np.stack([_relevant(information, pull + score, floor) for score in _scores(inputs_nf, weight_mn * residual)])


def _relevant(information: Array, score: Array, floor: Array) -> Array:
    """The posterior mode, with each coefficient's prior spread set by the evidence but no lower than `floor`."""
    variance = np.maximum(floor, 0.1) ** 2
    for _ in range(30):
        covariance = np.linalg.inv(information + np.diag(1 / variance))
        coefficients = covariance @ score
        determined = 1 - np.diag(covariance) / variance + _SCEPTICISM
        variance = np.maximum(np.minimum(coefficients**2 / determined, _MAX_PRIOR_SPREAD**2), floor**2)
    return coefficients


def _gram(inputs_nf: Array, variance: Array) -> Array:
    total = np.zeros((inputs_nf.shape[1],) * 2)
    for first in range(0, len(inputs_nf), _CHUNK):
        block = inputs_nf[first : first + _CHUNK] * np.sqrt(variance[first : first + _CHUNK, None], dtype=float)
        total += block.T @ block
    return total


def _scores(inputs_nf: Array, residual_mn: Array) -> Array:
    parts = [slice(first, first + _CHUNK) for first in range(0, len(inputs_nf), _CHUNK)]
    return np.sum([residual_mn[:, rows].astype(float) @ inputs_nf[rows] for rows in parts], axis=0)
