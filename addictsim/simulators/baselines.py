"""Baselines that a simulator has to beat: quantiles of C for views whose history is logged, and tuned LightGBM."""

from functools import cache
from typing import Any

import numpy as np
import polars as pl

from addictsim.basics import Array
from addictsim.logs.sessions import Split
from addictsim.simulators.config import VALIDATION_VIEWS
from addictsim.simulators.interface import Context, Logged

LEVELS = (np.arange(19) + 0.5) / 19
"""The quantile levels at which every forecast is scored."""
MEDIAN = len(LEVELS) // 2
BOOSTED_LEVELS = LEVELS[[0, 2, 5, MEDIAN, -6, -3, -1]]
BOOSTED_LEAVES = (7, 31, 95)
MAX_BOOSTED_VIEWS = 1_000_000
LARGE_ROWS = 250_000
"""With more training rows than this, boosting gets a head start and takes larger steps."""
_BANDS = 32
_SETTINGS = {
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
    """Each user's own distribution before the test. Every logged user has a session there."""
    before = logged.split != Split.TEST
    views = pl.DataFrame({"user": logged.context.showing.user[before], "c": logged.consumption[before]})
    table = views.group_by("user").agg(pl.col.c.quantile(level, "linear").alias(str(level)) for level in LEVELS)
    for_unknown = overall_quantiles(logged, context[:1])
    return np.vstack([table.sort("user").drop("user").to_numpy(), for_unknown])[context.showing.user]


def boosted_quantiles(logged: Logged, context: Context, seed: int) -> Array:
    """LightGBM on the fast simulator's features, tuned and stopped on the same validation rows."""
    rng = np.random.default_rng(seed)
    train = logged.sample(Split.TRAIN, MAX_BOOSTED_VIEWS, rng)
    validation = logged.sample(Split.VALIDATION, VALIDATION_VIEWS, rng)
    inputs = [own.features for own in (train.context, validation.context, context)]
    between = np.stack([np.interp(LEVELS, BOOSTED_LEVELS, unit) for unit in np.eye(len(BOOSTED_LEVELS))])
    return boost_quantiles(inputs, [train.consumption, validation.consumption], BOOSTED_LEVELS, seed).clip(0) @ between


def boost_quantiles(inputs: list[Array], labels: list[Array], levels: Array, seed: int) -> Array:
    """Row × level. `inputs` are the tables to train on, validate on and predict. The first two have labels."""
    goals = [{"objective": "quantile", "alpha": level} for level in levels]
    starts = None
    if len(labels[0]) > LARGE_ROWS:
        inputs, starts = _head_start(inputs, labels[0], levels)
    return np.sort(boost(inputs, labels, goals, seed, starts), axis=1)


def boost(
    inputs: list[Array], labels: list[Array], goals: list[dict[str, Any]], seed: int, starts: list[Array] | None = None
) -> Array:
    """Row × goal: LightGBM's prediction under each objective. The trees' size is tuned on the middle one."""
    import lightgbm  # it takes half a second, which an audit should not pay

    data = lightgbm.Dataset(inputs[0], labels[0], params={"verbosity": -1, "max_bin": 63})
    checks = [data.create_valid(inputs[1], labels[1], params=data.params)] if len(labels[1]) else []
    rate, patience, sizes = (0.16, 10, BOOSTED_LEAVES[1:]) if starts else (0.08, 20, BOOSTED_LEAVES)

    @cache
    def fit(k: int, leaves: int) -> lightgbm.Booster:
        settings = _SETTINGS | goals[k] | {"num_leaves": leaves, "learning_rate": rate, "seed": seed}
        for own, start in zip([data, *checks], starts or (), strict=False):
            own.construct().set_init_score(start[k])
        stopping = [lightgbm.early_stopping(patience, verbose=False)] if checks else []
        return lightgbm.train(settings, data, 500 if checks else 50, valid_sets=checks, callbacks=list(stopping))

    leaves = sizes[0]
    if checks:
        leaves = min(sizes, key=lambda own: min(fit(len(goals) // 2, own).best_score["valid_0"].values()))
    fitted = np.stack([fit(k, leaves).predict(inputs[2]) for k in range(len(goals))], axis=1)
    return fitted + starts[2].T if starts else fitted


def _head_start(inputs: list[Array], labels: Array, levels: Array) -> tuple[list[Array], list[Array]]:
    """Each table with a linear forecast as one more feature, and its level × row quantiles given that forecast.

    The first table is the training rows'. On a large log, trees otherwise spend hundreds of rounds on straight lines.
    """
    step = 1 + len(labels) // LARGE_ROWS
    rows_nf, label = inputs[0][::step].astype(float), labels[::step]
    rows_nf -= rows_nf.mean(0)
    slopes = np.linalg.lstsq(rows_nf.T @ rows_nf, rows_nf.T @ label, rcond=1e-9)[0].astype(np.float32)
    linear = [own @ slopes for own in inputs]
    bands = np.array_split(np.argsort(linear[0]), _BANDS)
    middles = [linear[0][band].mean(dtype=float) for band in bands]
    quantiles = np.stack([np.quantile(labels[band], levels) for band in bands], axis=1)
    starts = [np.stack([np.interp(own, middles, values) for values in quantiles]) for own in linear]
    return [np.column_stack(pair) for pair in zip(inputs, linear, strict=True)], starts
