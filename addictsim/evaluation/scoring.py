"""Score every simulator's forecasts of the same held-out views."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from addictsim.addiction.grouping import Levels
from addictsim.addiction.utility import to_seconds
from addictsim.basics import Array
from addictsim.evaluation.errors import Misses, coverage, crps, xauc
from addictsim.evaluation.held_out import HeldOut
from addictsim.evaluation.results import ERRORS, Errors, Evaluation, Scores, SimulatorScores
from addictsim.logs.sessions import Split, session_index
from addictsim.simulators.baselines import LEVELS, MEDIAN
from addictsim.stats.small_groups import shown_groups


def score_all(held_out: HeldOut, forecasts: Mapping[str, dict[str, Array]], groups: dict[str, Levels]) -> Evaluation:
    logged, test = held_out.logged, held_out.logged.context[held_out.rows]
    on_history = _score(held_out, held_out.rows, {name: f["quantiles"] for name, f in forecasts.items()}, groups)
    free = {name: forecast for name, forecast in forecasts.items() if "free_quantiles" in forecast}
    running_free = _score(held_out, held_out.free_rows, {name: f["free_quantiles"] for name, f in free.items()}, {})
    curves = {name: held_out.curve(forecast["free_consumption"]) for name, forecast in free.items()}
    return Evaluation(
        views=len(test),
        sessions=int((test.position == 0).sum()),
        users=len(np.unique(test.showing.user)),
        free_users=len(np.unique(logged.context.showing.user[held_out.free_rows])),
        held_out_views=int((logged.split == Split.TEST).sum()),
        levels=LEVELS.tolist(),
        logged_curve=held_out.curve(logged.consumption[held_out.free_rows]),
        simulators={
            name: SimulatorScores(**dict(scores), free_running=running_free.get(name), curve=curves.get(name, []))
            for name, scores in on_history.items()
        },
    )


def prediction_table(held_out: HeldOut, forecasts: Mapping[str, dict[str, Array]]) -> pl.DataFrame:
    """predictions.parquet: the predictive median of every view, given its logged history."""
    views = held_out.views[held_out.rows].select("user_id", "video_id", "timestamp", "session", "watch_seconds")
    truth = held_out.logged.consumption[held_out.rows]
    return pl.concat(
        views.select(pl.lit(name).alias("simulator"), pl.all()).with_columns(
            predicted_seconds=to_seconds(forecast["quantiles"][:, MEDIAN]), crps=crps(forecast["quantiles"], truth)
        )
        for name, forecast in forecasts.items()
    )


def _score(held_out: HeldOut, rows: Array, quantiles: dict[str, Array], groups: dict[str, Levels]) -> dict[str, Scores]:
    truth, context = held_out.logged.consumption[rows], held_out.logged.context[rows]
    user, session = context.showing.user, session_index(context.position)
    misses = {name: Misses(user, session, q[:, MEDIAN] - truth, crps(q, truth)) for name, q in quantiles.items()}
    estimates = {name: missed.estimates() for name, missed in misses.items()}
    members = {attribute: _members(levels, user) for attribute, levels in groups.items()}
    scores = {}
    for name, q in quantiles.items():
        rng, own = np.random.default_rng([held_out.seed, 5]), estimates[name]
        seconds = Misses(user, session, to_seconds(q[:, MEDIAN]) - to_seconds(truth), misses[name].crps).estimates()
        by_group: dict[str, dict[str, Errors]] = {
            attribute: {label: misses[name][inside].errors() for label, inside in masks.items()}
            for attribute, masks in members.items()
            if masks
        }
        scores[name] = Scores(
            **dict(misses[name].errors()),
            **{f"{error}_seconds": seconds[error].value for error in ERRORS if error != "crps"},
            xauc=xauc(q[:, MEDIAN], truth, rng),
            coverage=coverage(q, truth).tolist(),
            mean_ratio=q.mean() / truth.mean() if truth.mean() else None,
            spread_ratio=q.std() / truth.std() if truth.std() else None,
            versus={
                other: {error: gap for error in ERRORS if (gap := own[error].minus(theirs[error]))}
                for other, theirs in estimates.items()
                if other != name
            },
            groups=by_group,
        )
    return scores


def _members(levels: Levels, user: Array) -> dict[str, Array]:
    """The views of each group that may be shown."""
    shown = shown_groups(np.bincount(levels.codes[np.unique(user)], minlength=len(levels.names))[:, None].tolist(), [0])
    return {name: levels.codes[user] == code for code, name in enumerate(levels.names) if shown[code]}
