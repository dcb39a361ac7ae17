"""The order of views, their sessions, and the split of each user's sessions into training, validation and test."""

from enum import IntEnum

import numba
import numpy as np
import polars as pl
from pydantic import Field

from addictsim.basics import Array, Settings


class Split(IntEnum):
    """The part of a user's history that a session belongs to."""

    TRAIN = 0
    VALIDATION = 1
    TEST = 2


class SessionConfig(Settings):
    """Where sessions end, and which are held out."""

    gap_minutes: float = Field(60.0, gt=0)
    """A longer pause between two views starts a new session, unless the log has its own `session_id`."""
    test_share: float = Field(0.2, gt=0, lt=1)
    """The share of each user's sessions, rounded up, that is held out at the end. A user's first session never is."""
    validation_share: float = Field(0.125, gt=0, lt=0.5)
    """The share of the remaining sessions, rounded to the nearest, that is kept for validation at their end."""


def with_sessions(views: pl.DataFrame, config: SessionConfig, whole_sessions: bool = False) -> pl.DataFrame:
    """Sort whole users' views, and add `session` (from 0 within the user), `position`, `session_length` and `split`.

    Views that share a timestamp keep their order in `views`. Nothing here reads a watch time: an order that depended
    on it would manufacture carry-over, and a split that did would leak the test sessions. With `whole_sessions`, each
    row is a session unless it shares a `session_id`.
    """
    order, time_us = by_user_and_time(views["user"].to_numpy(), views["timestamp"].dt.epoch("us").to_numpy())
    views = views[order]
    user = views["user"].to_numpy()
    opens = np.ones(len(user), bool) if whole_sessions else session_openings(user, time_us, config.gap_minutes)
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


_LANES = 32
"""Comparisons are padded to a multiple of this, so that all of them run in vector instructions."""
_LEAF = 5 * _LANES
"""Up to this many views are ranked by comparing all pairs. With no branch to mispredict, that beats sorting them."""
_MOST_BITS = 11
_LATEST = np.iinfo(np.int64).max


@numba.njit(cache=True, nogil=True)
def by_user_and_time(user: Array, time: Array) -> tuple[Array, Array]:
    """The rows in order, ties as they came, and their times. Memory grows with the range of the `user` codes."""
    rows, times = np.empty(len(user), np.int64), np.empty(len(user), np.int64)
    if not len(user):
        return rows, times
    lowest = user.min()
    ends = _first_places(user, lowest, user.max() - lowest + 1)
    for row in range(len(user)):
        code = np.uint64(user[row] - lowest)
        place = np.uint64(ends[code])
        rows[place], times[place] = row, time[row]
        ends[code] += 1

    pending, start, longest = [(0, 0)], 0, _LEAF
    for end in ends:
        if end - start > 1:
            pending.append((start, end))
            longest = max(longest, end - start)
        start = end
    spare_rows, spare_times = np.empty(longest, np.int64), np.empty(longest + _LANES, np.int64)
    ranks, taken = np.empty(_LEAF, np.int64), np.empty(_LEAF, np.int64)
    while pending:
        start, end = pending.pop()
        own_rows, own_times = rows[start:end], times[start:end]
        falls = 0
        for i in range(end - start - 1):
            falls += own_times[i + 1] < own_times[i]
        if not falls:
            continue
        for i in range(end - start):
            spare_rows[i], spare_times[i] = own_rows[i], own_times[i]
        if end - start <= _LEAF:
            _rank(spare_rows, spare_times, own_rows, own_times, ranks, taken)
            continue
        first = 0
        for last in _spread(spare_rows, spare_times, own_rows, own_times):
            if last - first > 1:
                pending.append((start + first, start + last))
            first = last
    return rows, times


@numba.njit(cache=True, nogil=True)
def _first_places(keys: Array, lowest: int, count: int) -> Array:
    """The first pass of a counting sort: where each of `count` keys from `lowest` up will start."""
    places, total = np.zeros(count, np.int64), 0
    for row in range(len(keys)):
        places[np.uint64(keys[row] - lowest)] += 1
    for key in range(count):
        places[key], total = total, total + places[key]
    return places


@numba.njit(cache=True, nogil=True)
def _rank(rows: Array, times: Array, out_rows: Array, out_times: Array, ranks: Array, taken: Array) -> None:
    count = len(out_rows)
    padded = -(-count // _LANES) * _LANES
    for i in range(count, padded):
        times[i] = _LATEST
    for i in range(padded):
        ranks[i] = taken[i] = 0
    for i in range(0, count, 4):
        a, b, c, d = times[i], times[i + 1], times[i + 2], times[i + 3]
        for j in range(padded):
            ranks[j] += (a < times[j]) + (b < times[j]) + (c < times[j]) + (d < times[j])
    for i in range(count):
        rank = np.uint64(ranks[i])
        place = np.uint64(ranks[i] + taken[rank])
        taken[rank] += 1
        out_rows[place], out_times[place] = rows[i], times[i]


@numba.njit(cache=True, nogil=True)
def _spread(rows: Array, times: Array, out_rows: Array, out_times: Array) -> Array:
    """Deal views into equal spans of time, and return where each span ends.

    Each round takes at least three bits off the span, so no view is dealt more than 22 times, whatever the times.
    """
    count, earliest, latest = len(out_rows), times[0], times[0]
    for i in range(count):
        earliest, latest = min(earliest, times[i]), max(latest, times[i])
    span, most, shift = np.uint64(latest - earliest), np.uint64(min(count // 16, 1 << _MOST_BITS)), np.uint64(0)
    while span >> shift >= most:
        shift += np.uint64(1)
    keys = np.empty(count, np.uint16)
    for i in range(count):
        keys[i] = np.uint64(times[i] - earliest) >> shift
    ends = _first_places(keys, 0, int(np.int64(span >> shift)) + 1)
    for i in range(count):
        place = np.uint64(ends[keys[i]])
        out_rows[place], out_times[place] = rows[i], times[i]
        ends[keys[i]] += 1
    return ends
