"""Logs whose rows are whole sessions: the checks that take the place of those for views."""

import numpy as np
import polars as pl

from addictsim.basics import Array, InputError
from addictsim.logs.read import Source
from addictsim.logs.read.dropped_rows import OVERLAP, RowTracker
from addictsim.logs.read.measures import Timeline

LONGEST_SESSION_HOURS = 10
"""A longer session was left running."""
_PLAUSIBLE_SECONDS = (10.0, 6 * 3600.0)


def check_unit(rows: Timeline, source: Source) -> None:
    """Stop where the typical length of a session shows a wrong unit."""
    lengths, (low, high) = rows.watch[rows.watch > 0], _PLAUSIBLE_SECONDS
    if len(lengths) and not low <= (median := np.median(lengths)) <= high:
        unit = "ms" if median > high else "s" if source.unit else "min"
        raise InputError(
            f"The median of {source.column} is {median:,.6g} s, which is implausible for whole sessions. "
            f"Give the right unit, as in --column watch_seconds={source.column}:{unit}, or --trust-units."
        )


def shorten_left_running(tracker: RowTracker, seconds: pl.Series) -> pl.Series:
    """Dropping such a session would lose a day on which the user did come, and its true length is unknown."""
    longest = 3600.0 * LONGEST_SESSION_HOURS
    tracker.alert(
        f"{{}} sessions last over {LONGEST_SESSION_HOURS} hours, and were probably left running. Each counts as "
        f"{LONGEST_SESSION_HOURS} hours, so time spent may be overstated.",
        int(((seconds.to_numpy() > longest) & tracker.kept).sum()),
    )
    return seconds.clip(upper_bound=longest)


def merge_overlaps(tracker: RowTracker, rows: Timeline, seconds: pl.Series) -> pl.Series:
    """Join a user's sessions that overlap, so that no minute counts twice. The earliest row takes the whole length."""
    if not len(rows):
        return seconds
    ends = pl.DataFrame({"user": rows.user, "end_us": rows.time_us + np.round(rows.watch * 1e6).astype(np.int64)})
    reached_us: Array = ends.select(pl.col.end_us.cum_max().over("user")).to_series().to_numpy()
    opens = np.append(True, (np.diff(rows.user) != 0) | (rows.time_us[1:] >= reached_us[:-1]))
    tracker.drop(OVERLAP, rows.row[~opens])
    tracker.note("{} sessions overlap an earlier one of the same user, and were joined to it.", int((~opens).sum()))
    lengths = (reached_us[np.roll(opens, -1)] - rows.time_us[opens]) / 1e6
    return seconds.clone().scatter(rows.row[opens], lengths)
