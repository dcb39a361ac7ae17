"""Where a log marks randomised exposure: train on the ranked views alone, and check the forecast on the random ones.

A ranker shows videos to those who will like them. A simulator that credits the video for that fails on a random feed,
and so would fail on a new policy's.
"""

import numpy as np
import polars as pl

from addictsim.addiction.utility import UtilityConfig
from addictsim.basics import Array
from addictsim.evaluation import ExposureScores, RandomisedCheck
from addictsim.evaluation.scoring import CHUNK_VIEWS, crps
from addictsim.logs.sessions import Split, session_places
from addictsim.simulators.baselines import LEVELS
from addictsim.simulators.config import FastConfig
from addictsim.simulators.fast import fit_fast
from addictsim.simulators.features import fit_basis
from addictsim.stats.intervals import ClusteredEstimate
from addictsim.stats.small_groups import MIN_USERS

_FEWEST_VIEWS = 500
_TOLERANCE = 0.05
"""A forecast is off where it clearly misses the mean of C by more than this share."""


def can_check(views: pl.DataFrame) -> bool:
    """Whether the log has enough random views, and enough ranked ones to train and to test on."""
    if "randomised" not in views.columns:
        return False
    kinds = [pl.col.randomised, *(~pl.col.randomised & (pl.col.split == own) for own in (Split.TRAIN, Split.TEST))]
    users = (views.select(pl.col.user.filter(kind)).to_series() for kind in kinds)
    return all(len(own) >= _FEWEST_VIEWS and own.n_unique() >= MIN_USERS for own in users)


def check_randomised(
    views: pl.DataFrame, profiles: pl.DataFrame, utility: UtilityConfig, config: FastConfig, seed: int, sampled: bool
) -> RandomisedCheck:
    """Fit a fast simulator that learns nothing from the random views. `sampled` says that the feed is a sample."""
    hidden = pl.when("randomised").then(pl.lit(Split.TEST, views["split"].dtype)).otherwise("split")
    views = views.with_columns(split=hidden)
    apart = _random_views_apart(views)
    basis = fit_basis(apart, profiles, views["own_score"][0], utility, seed, sampled)
    simulator, logged = fit_fast(basis, apart, config, seed), basis.logged(views)

    # In their real places, so that each view is forecast from the views that really came before it.
    is_test, starts = logged.split == Split.TEST, np.flatnonzero(logged.context.position == 0)
    means, errors = [], []
    for rows in np.split(np.arange(len(logged)), starts[np.flatnonzero(np.diff(starts // CHUNK_VIEWS)) + 1]):
        context, tested = logged.context[rows], is_test[rows]
        chances_nk = simulator.replay(context).watch_nk[tested]
        quantiles_nq = basis.bins.invert(chances_nk, LEVELS, context.showing.duration_seconds[tested])[1]
        means.append(quantiles_nq.mean(1))
        errors.append(crps(quantiles_nq, logged.consumption[rows][tested]))
    columns = np.concatenate(means), np.concatenate(errors), logged.consumption[is_test]
    user, is_random = logged.context.showing.user[is_test], views["randomised"].to_numpy()[is_test]
    ranked, random = (_scores(user[own], *(values[own] for values in columns)) for own in (~is_random, is_random))
    is_clear = random.gap is not None and random.gap.low * random.gap.high > 0
    return RandomisedCheck(
        ranked=ranked, random=random, off=is_clear and abs(random.forecast - random.real) > _TOLERANCE * random.real
    )


def _random_views_apart(views: pl.DataFrame) -> pl.DataFrame:
    """Each user's ranked views, and then the random ones in sessions of their own: a session has one split."""
    apart = views.sort("user", "randomised", maintain_order=True)
    position, length = session_places(
        apart.select(pl.struct("user", "randomised", "session").is_first_distinct()).to_series().to_numpy()
    )
    return apart.with_columns(position=position, session_length=length)


def _scores(user: Array, forecast: Array, errors: Array, real: Array) -> ExposureScores:
    gap = ClusteredEstimate.mean(forecast - real, user).interval()
    return ExposureScores(views=len(real), real=real.mean(), forecast=forecast.mean(), gap=gap, crps=errors.mean())
