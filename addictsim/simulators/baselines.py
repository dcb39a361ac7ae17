"""Baselines that a simulator has to beat. Each gives quantiles of C for views whose history is logged."""

from functools import cache

import numpy as np
import polars as pl

from addictsim.basics import Array
from addictsim.logs.sessions import Split
from addictsim.simulators.interface import Context, Logged

LEVELS = (np.arange(19) + 0.5) / 19
"""The quantile levels at which every forecast is scored."""
MEDIAN = len(LEVELS) // 2
BOOSTED_LEVELS = LEVELS[[0, 2, 5, MEDIAN, -6, -3, -1]]
BOOSTED_LEAVES = (7, 31, 95)
MAX_BOOSTED_VIEWS = 1_000_000
_SETTINGS = {
    "objective": "quantile",
    "learning_rate": 0.08,
    "min_data_in_leaf": 100,
    "feature_fraction": 0.5,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


def overall_quantiles(logged: Logged, context: Context) -> Array:
    """One distribution for everyone: that of the views before the test."""
    return np.tile(np.quantile(logged.consumption[logged.split != Split.TEST], LEVELS), (len(context), 1))


def user_quantiles(logged: Logged, context: Context) -> Array:
    """Each user's own distribution before the test. Every user has a session there."""
    before = logged.split != Split.TEST
    views = pl.DataFrame({"user": logged.context.showing.user[before], "c": logged.consumption[before]})
    table = views.group_by("user").agg(pl.col.c.quantile(level, "linear").alias(str(level)) for level in LEVELS)
    return table.sort("user").drop("user").to_numpy()[context.showing.user]


def boosted_quantiles(logged: Logged, context: Context, seed: int) -> Array:
    """LightGBM quantile regression on the fast simulator's features, tuned and stopped on the same validation rows."""
    import lightgbm  # it takes half a second, which an audit should not pay

    rng = np.random.default_rng(seed)
    train, validation = (logged.sample(split, MAX_BOOSTED_VIEWS, rng) for split in (Split.TRAIN, Split.VALIDATION))
    data = lightgbm.Dataset(train.context.features, train.consumption, params={"verbosity": -1, "max_bin": 63})
    held_out = data.create_valid(validation.context.features, validation.consumption, params=data.params)
    checks = [held_out] if len(validation) else []

    @cache
    def fit(level: float, leaves: int) -> lightgbm.Booster:
        settings = _SETTINGS | {"alpha": level, "num_leaves": leaves, "seed": seed}
        stopping = [lightgbm.early_stopping(20, verbose=False)] if checks else []
        return lightgbm.train(settings, data, 500 if checks else 50, valid_sets=checks, callbacks=list(stopping))

    leaves = BOOSTED_LEAVES[0]
    if checks:
        leaves = min(BOOSTED_LEAVES, key=lambda own: fit(LEVELS[MEDIAN], own).best_score["valid_0"]["quantile"])
    fitted = [fit(level, leaves).predict(context.features) for level in BOOSTED_LEVELS]
    between = np.stack([np.interp(LEVELS, BOOSTED_LEVELS, unit) for unit in np.eye(len(BOOSTED_LEVELS))])
    return np.sort(np.stack(fitted, axis=1), axis=1).clip(0) @ between
