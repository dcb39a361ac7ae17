"""Sessions, and the split of each user's sessions into training, validation and test."""

from enum import IntEnum

import numpy as np
import polars as pl
from pydantic import Field

from addictsim.basics import Array, Settings


class Split(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


class SessionConfig(Settings):
    gap_minutes: float = Field(60.0, gt=0)
    """A longer pause between two views starts a new session, unless the log has its own `session_id`."""
    test_share: float = Field(0.2, gt=0, lt=1)
    """The share of each user's sessions, rounded up, that is held out at the end. A user's first session never is."""
    validation_share: float = Field(0.125, gt=0, lt=0.5)
    """The share of the remaining sessions, rounded to the nearest, that is kept for validation at their end."""


def with_sessions(views: pl.DataFrame, config: SessionConfig) -> pl.DataFrame:
    """Sort whole users' views, and add `session` (from 0 within the user), `position`, `session_length` and `split`.

    Views that share a timestamp keep their order in `views`. Nothing here reads a watch time: an order that depended
    on it would manufacture carry-over, and a split that did would leak the test sessions.
    """
    views = views.sort("user", "timestamp", maintain_order=True)
    pause_minutes = pl.col("timestamp").diff().dt.total_microseconds() / 60e6
    opens = _changes("user") | (pause_minutes > config.gap_minutes)
    if "session_id" in views.columns:
        # Sessions may overlap in time, as on two devices. Views with no id are left to the gap rule.
        views = views.with_row_index("opened").with_columns(
            run=pl.when(pl.col.session_id.is_null()).then(opens.cum_sum())
        )
        views = views.with_columns(pl.col.opened.min().over("user", "session_id", "run"))
        views, opens = views.sort("opened", maintain_order=True), _changes("opened")
    starts = np.flatnonzero(views.select(opens).to_series().to_numpy())
    lengths = np.diff(starts, append=len(views))
    user_starts = np.flatnonzero(np.diff(views["user"].to_numpy()[starts], prepend=-1))
    counts = np.diff(user_starts, append=len(starts))
    session = positions(counts)
    return views.drop("opened", "run", strict=False).with_columns(
        session=np.repeat(session, lengths),
        position=positions(lengths),
        session_length=np.repeat(lengths.astype(np.int32), lengths),
        split=np.repeat(_split(session, np.repeat(counts, counts), config), lengths),
    )


def positions(lengths: Array) -> Array:
    """0, 1, 2, ... within each of consecutive runs of these lengths."""
    return (np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)).astype(np.int32)


def session_index(position: Array) -> Array:
    """Number the sessions of sorted views from 0, across users."""
    return np.cumsum(position == 0) - 1


def _changes(column: str) -> pl.Expr:
    return pl.col(column).ne_missing(pl.col(column).shift())


def _split(session: Array, sessions: Array, config: SessionConfig) -> Array:
    # Rounding first keeps 0.2 * 15 = 3.0000000000000004 from becoming four sessions.
    kept = np.maximum(sessions - np.ceil(np.round(sessions * config.test_share, 9)), 1)
    trained = kept - np.floor(kept * config.validation_share + 0.5)
    return (session >= trained).astype(np.int8) + (session >= kept)
