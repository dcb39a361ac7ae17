"""The outcomes of a study, taken from a log's real sessions, so that an experiment measures the same things."""

import numpy as np
import polars as pl

from addictsim.addiction.days.calendar import session_table
from addictsim.addiction.days.measures import LONG_SESSION_MINUTES
from addictsim.experiments.measure import local_days
from addictsim.experiments.sums import Use
from addictsim.logs import DURATION_SECONDS, LogFacts
from addictsim.logs.tidy import category_codes
from addictsim.studies.outcomes import OUTCOMES, Views

SESSION_OUTCOMES = {name: own for name, own in OUTCOMES.items() if own.table == "time" and own.width == 2}
"""The ratios. The others are parameters of a model, and not something that users did."""
VIEW_COLUMNS = ["position", "watch_seconds", "duration_seconds", "category"]
VIEW_COLUMNS += ["click_score", "consumption", "stock", "preference"]
"""Those of `Views.table` that a run stores."""


def use_of(views: pl.DataFrame, user_ids: pl.Series, facts: LogFacts) -> Use:
    """Of whole users' views in session order, whose `user` indexes `user_ids`."""
    sessions = session_table(views, facts)
    first = np.flatnonzero(views["position"].to_numpy() == 0)
    clock = views.select(pl.col("^(user|timestamp|utc_offset_minutes)$"))[first]
    columns = {"user": clock["user"], "day": local_days(clock, facts)}
    if views.schema.get("category") == pl.String:
        views = views.with_columns(category=category_codes(views["category"]))
    if "duration_seconds" in views.columns:
        views = views.with_columns(DURATION_SECONDS)
    watched = Views(views, np.diff(first, append=len(views)), LONG_SESSION_MINUTES)
    for name, outcome in SESSION_OUTCOMES.items():
        if name == "views_per_session" and not facts.has_videos:
            continue
        try:
            total, count = (np.broadcast_to(values, len(first)) for values in outcome.sums(watched))
        except pl.exceptions.ColumnNotFoundError:  # the log has no categories, say, or no click scores
            continue
        is_known = np.isfinite(total)
        columns |= {f"{name} total": np.where(is_known, total, 0.0), f"{name} count": count * is_known}
    return Use(user_ids, sessions, pl.DataFrame(columns))
