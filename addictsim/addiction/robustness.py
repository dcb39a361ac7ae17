"""How far the pooled fit can be leaned on: other users (Fig. 3), another order of views, another σ (Fig. 10)."""

import numba
import numpy as np
import polars as pl

from addictsim.addiction.curve import Extent, Peak, describe_fit
from addictsim.addiction.regression import Sums, fit_pooled, influence, solve
from addictsim.addiction.utility import UtilityConfig, stock
from addictsim.basics import Array, Record
from addictsim.stats.intervals import Interval, around
from addictsim.stats.sums import Ratio

SIGMAS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
SHUFFLES = 5
SAMPLE_VIEWS, SAMPLE_USERS = 1_000_000, 500
"""A refit takes a pass over the views, so a large log gives a random set of whole users that reaches both sizes."""


class Fold(Record):
    """One fit to 80% of the users."""

    a: float
    b: float
    w: float
    test_rmse: float


class Folds(Record):
    """Ten fits, each to 80% of the users and tested on the rest. Every user is tested twice."""

    fits: list[Fold]
    test_rmse: Interval
    """In units of preference, with the weights of Eq. 8."""
    constant_rmse: Interval
    """The same for a model that answers with the mean preference."""


class Shuffled(Record):
    """w when the order of views within each session is random, so that no view can have acted on the next."""

    w: Interval
    excess: Interval
    """The logged order's w less the shuffled w, paired by user."""


class SigmaPoint(Record):
    """The fit under one σ."""

    sigma: float
    w: Interval
    peak: Peak


class Robustness(Record):
    """How the pooled fit moves when its users, order or σ change."""

    folds: Folds | None
    shuffled: Shuffled | None
    by_sigma: list[SigmaPoint]
    users_refitted: int
    """The users behind `shuffled` and `by_sigma`: all of them, or a random sample of a large log."""
    stock_follows_last_view: float | None
    """The correlation of the stock with the C of the view before."""


def check_robustness(views: pl.DataFrame, sums: Sums, config: UtilityConfig, extent: Extent, seed: int) -> Robustness:
    """Refit scored views in session order, whose `sums` are given."""
    rng = np.random.default_rng([seed, 1])
    folds = _folds(views, sums, rng)
    order = rng.permutation(len(sums))
    chosen = np.zeros(len(sums), bool)
    chosen[order[: max(int(np.searchsorted(np.cumsum(sums.views[order]), SAMPLE_VIEWS)) + 1, SAMPLE_USERS)]] = True
    sample = views.select("user", "position", "session_length", "consumption", "stock", "preference")
    sample = sample.filter(np.repeat(chosen, sums.views.astype(np.int64)))

    by_sigma = []
    for sigma in sorted({*SIGMAS, config.sigma}):
        fit = describe_fit(fit_pooled(_restock(sample, config.model_copy(update={"sigma": sigma}))), extent)
        if w := fit.intervals["w"]:
            by_sigma.append(SigmaPoint(sigma=sigma, w=w, peak=fit.peak))
    later = sample.with_columns(last=pl.col.consumption.shift()).filter(pl.col.position > 0)
    return Robustness(
        folds=folds,
        shuffled=_shuffled(sample, sums[chosen], config, rng),
        by_sigma=by_sigma,
        users_refitted=int(chosen.sum()),
        stock_follows_last_view=later.select(pl.corr("stock", "last").fill_nan(None)).item(),
    )


def _restock(views: pl.DataFrame, config: UtilityConfig) -> Sums:
    stocks = stock(views["consumption"].to_numpy(), views["position"].to_numpy(), config)
    return Sums.of(views.with_columns(stock=stocks), halves=False)


def _folds(views: pl.DataFrame, sums: Sums, rng: np.random.Generator) -> Folds | None:
    fits, squared_errors = [], np.zeros(len(sums))
    for _ in range(2):
        fifth = rng.permutation(len(sums)) % 5
        for tested in (sums[fifth == k] for k in range(5)):
            trained = sums.moments_u44.sum(0) - tested.moments_u44.sum(0)
            a, b, w = coefficients = solve(trained[:3, :3], trained[:3, 3])
            if np.isnan(a) or not len(tested):
                return None
            errors = tested.squared_error(coefficients).clip(0)
            squared_errors[np.searchsorted(sums.user, tested.user)] += errors / 2
            fits.append(Fold(a=a, b=b, w=w, test_rmse=np.sqrt(errors.sum() / tested.sessions.sum())))
    weighted = (views["preference"] / views["session_length"]).to_numpy()
    totals = np.bincount(views["user"].to_numpy(), weighted)[sums.user]
    mean = totals.sum() / sums.sessions.sum()
    constant_errors = (sums.moments_u44[:, 3, 3] - 2 * mean * totals + mean**2 * sums.sessions).clip(0)
    test, constant = (Ratio.of(errors, sums.sessions).interval(0.0) for errors in (squared_errors, constant_errors))
    return Folds(fits=fits, test_rmse=_root(test), constant_rmse=_root(constant)) if test and constant else None


def _root(mean_square: Interval) -> Interval:
    return Interval(**{end: value**0.5 for end, value in mean_square})


def _shuffled(views: pl.DataFrame, logged: Sums, config: UtilityConfig, rng: np.random.Generator) -> Shuffled | None:
    position, fits, influences = views["position"].to_numpy(), [], []
    for _ in range(SHUFFLES):
        order = _order_within_sessions(position, rng.random(len(position)))
        sums = _restock(views.with_columns(views["consumption"][order], views["preference"][order]), config)
        fits.append(fit_pooled(sums).coefficients)
        influences.append(influence(sums, fits[-1])[:, 2])
    w, moves, logged_fit = np.mean(fits, 0)[2], np.mean(influences, 0), fit_pooled(logged).coefficients
    paired = influence(logged, logged_fit)[:, 2] - moves
    shuffled = around(w, float(np.linalg.norm(moves)), len(logged))
    excess = around(logged_fit[2] - w, float(np.linalg.norm(paired)), len(logged))
    return Shuffled(w=shuffled, excess=excess) if shuffled and excess else None


@numba.njit(cache=True, nogil=True)
def _order_within_sessions(position: Array, uniform: Array) -> Array:
    """Fisher-Yates in each session."""
    order = np.arange(len(position))
    for i in range(len(order)):
        other = i - int(uniform[i] * (position[i] + 1))
        order[i], order[other] = order[other], order[i]
    return order
