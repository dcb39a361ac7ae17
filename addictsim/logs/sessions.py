"""Sessions, and the split of each user's sessions into training, validation and test."""

from enum import IntEnum

import numba
import numpy as np
import polars as pl
from pydantic import Field

from addictsim.basics import Array, Settings
from addictsim.logs.ordering import by_user_and_time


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
    order, time_us = by_user_and_time(views["user"].to_numpy(), views["timestamp"].dt.epoch("us").to_numpy())
    views = views[order]
    user = views["user"].to_numpy()
    opens = session_openings(user, time_us, config.gap_minutes)
    if "session_id" in views.columns:
        # Sessions may overlap in time, as on two devices. Views with no id are left to the gap rule.
        keys = views.select(
            "user", "session_id", run=pl.when(pl.col.session_id.is_null()).then(pl.Series(opens).cum_sum())
        )
        opened = keys.with_row_index().select(pl.col.index.min().over(keys.columns)).to_series().to_numpy()
        order = np.argsort(opened, kind="stable")
        views, opens = views[order], opened[order] == order
    position, session_length = session_places(opens)
    starts = np.flatnonzero(opens)
    counts = np.diff(np.flatnonzero(np.diff(user[starts], prepend=-1)), append=len(starts))
    session, lengths = positions(counts), session_length[starts]
    return views.with_columns(
        session=np.repeat(session, lengths),
        position=position,
        session_length=session_length,
        split=np.repeat(_split(session, np.repeat(counts, counts), config), lengths),
    )


@numba.njit(cache=True, nogil=True)
def session_openings(user: Array, time_us: Array, gap_minutes: float) -> Array:
    """The gap rule: which views, in order of user and time, open a session."""
    opens = np.ones(len(user), np.bool_)
    for i in range(len(user) - 1):
        opens[i + 1] = (user[i + 1] != user[i]) | ((time_us[i + 1] - time_us[i]) / 60e6 > gap_minutes)
    return opens


@numba.njit(cache=True, nogil=True)
def session_places(opens: Array) -> tuple[Array, Array]:
    """Each view's position in its session, and that session's length."""
    position, length = np.empty(len(opens), np.int32), np.empty(len(opens), np.int32)
    place = 0
    for i in range(len(opens)):
        place = 0 if opens[i] else place + 1
        position[i] = place
    total, is_last = 0, True
    for i in range(len(opens) - 1, -1, -1):
        place = position[i]
        total = place + 1 if is_last else total
        length[i], is_last = total, place == 0
    return position, length


def positions(lengths: Array) -> Array:
    """0, 1, 2, ... within each of consecutive runs of these lengths."""
    return (np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)).astype(np.int32)


def session_index(position: Array) -> Array:
    """Number the sessions of sorted views from 0, across users."""
    return np.cumsum(position == 0) - 1


def _split(session: Array, sessions: Array, config: SessionConfig) -> Array:
    # Rounding first keeps 0.2 * 15 = 3.0000000000000004 from becoming four sessions.
    kept = np.maximum(sessions - np.ceil(np.round(sessions * config.test_share, 9)), 1)
    trained = kept - np.floor(kept * config.validation_share + 0.5)
    return (session >= trained).astype(np.int8) + (session >= kept)
