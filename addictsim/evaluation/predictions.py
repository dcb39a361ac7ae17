"""A table of someone else's predictions: the rows to predict, and the answers matched to the held-out views."""

import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from addictsim.addiction.utility import to_consumption
from addictsim.basics import Array, InputError
from addictsim.logs.sessions import Split
from addictsim.simulators.baselines import LEVELS
from addictsim.simulators.own import MAX_SECONDS, logged_table, quantiles_of

KEYS = ["user_id", "session", "position"]
DEFAULT_NAME = "own"
_OUTCOMES = ("watch_seconds", "left", "session_seconds", "previous_seconds", "timestamp", "click")
"""Each gives a held-out watch time away. A timestamp does so through the gap to the next."""
_EXPORT = "write the rows to predict with --export-views"


def views_to_predict(views: pl.DataFrame) -> pl.DataFrame:
    """Every view, with `held_out` marking those to predict. What happened in those is blank."""
    table = logged_table(views).with_columns(views["session"], held_out=views["split"] == Split.TEST)
    return table.with_columns(pl.when(~pl.col.held_out).then(name) for name in _OUTCOMES)


def value_columns(columns: Iterable[str]) -> list[str]:
    """`predicted_seconds`, or numbered columns of that name for several equally likely values."""
    numbered = [name for name in columns if re.fullmatch(r"predicted_seconds_\d+", name)]
    return numbered or ["predicted_seconds"]


def match_predictions(table: pl.DataFrame, views: pl.DataFrame, rows: Array) -> Array:
    """View × level, the quantiles of C that one simulator's table gives these rows of `views`.

    The table may cover other views of the log too, and those are ignored.
    """
    who, values = f"The predictions of {table['simulator'][0]!r}", value_columns(table.columns)
    logged = views.select("user_id", pl.col("session", "position").cast(pl.Float64), logged_video="video_id")
    table = table.join(logged.with_row_index("view"), on=KEYS, how="left", maintain_order="left")
    is_stray = table["view"].is_null()
    if "video_id" in table.columns:
        is_stray |= table["video_id"].ne_missing(table["logged_video"])
    if is_stray.any():
        raise InputError(
            f"{who} have {is_stray.sum():,} rows that match no view of the run's sample, the first in row "
            f"{table.filter(is_stray)['row'][0]:,}: {_EXPORT}, and keep their {', '.join(KEYS)}."
        )
    wanted = pl.DataFrame({"view": rows}).cast({"view": table["view"].dtype})
    table = wanted.join(table, on="view", maintain_order="left")
    if len(twice := table.filter(~pl.col.view.is_first_distinct())):
        raise InputError(f"{who} give a view twice, in row {twice['row'][0]:,}: keep one, or add a simulator column.")
    if missing := len(rows) - len(table):
        raise InputError(
            f"{who} lack {missing:,} of the {len(rows):,} held-out views: {_EXPORT}, and predict them all."
        )
    seconds_nv = table.select(values).to_numpy()
    is_valid = ((seconds_nv >= 0) & (seconds_nv <= MAX_SECONDS)).all(1)
    if not is_valid.all():
        raise InputError(
            f"{who} have no predicted_seconds from 0 to {MAX_SECONDS:,} in {(~is_valid).sum():,} held-out rows, such "
            f"as row {table['row'][int(np.argmin(is_valid))]:,}: give each a plain number of seconds."
        )
    return to_consumption(quantiles_of(np.sort(seconds_nv, axis=1), LEVELS))
