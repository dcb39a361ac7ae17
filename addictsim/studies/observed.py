"""The outcomes of a study, taken from a log's real sessions, so that an experiment measures the same things."""

import numpy as np
import polars as pl

from addictsim.addiction.days import LONG_SESSION_MINUTES
from addictsim.addiction.days.calendar import DAY_MINUTES, local_microseconds, session_table
from addictsim.experiments.sums import Use
from addictsim.logs import DURATION_SECONDS, Log
from addictsim.studies.outcomes import OUTCOMES, Views

SESSION_OUTCOMES = {name: own for name, own in OUTCOMES.items() if own.table == "time" and own.width == 2}
"""The ratios. The others are parameters of a model, and not something that users did."""


def use_of(log: Log) -> Use:
    """Of whole users' views in session order, with a profile for each `user`."""
    views = log.views
    first = np.flatnonzero(views["position"].to_numpy() == 0)
    clock = views.select(pl.col("^(user|timestamp|utc_offset_minutes)$"))[first]
    columns = {"user": clock["user"], "day": local_microseconds(clock, log.facts) // (DAY_MINUTES * 60_000_000)}
    if "category" in views.columns:
        codes = pl.col.category.cast(pl.Categorical(pl.Categories.random())).to_physical().cast(pl.Int32)
        views = views.with_columns(codes.fill_null(-1))
    if "duration_seconds" in views.columns:
        views = views.with_columns(DURATION_SECONDS)
    watched = Views(views, np.diff(first, append=len(views)), LONG_SESSION_MINUTES)
    for name, outcome in SESSION_OUTCOMES.items():
        try:
            total, count = (np.broadcast_to(values, len(first)) for values in outcome.sums(watched))
        except pl.exceptions.ColumnNotFoundError:  # the log has no categories, say, or no click scores
            continue
        is_known = np.isfinite(total)
        columns |= {f"{name} total": np.where(is_known, total, 0.0), f"{name} count": count * is_known}
    return Use(log.profiles["user_id"], session_table(log.views, log.facts), pl.DataFrame(columns))
