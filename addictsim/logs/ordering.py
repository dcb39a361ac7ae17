"""A stable order by user and time, in time linear in the number of views."""

import numba
import numpy as np

from addictsim.basics import Array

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
    ends = _first_places(keys, 0, np.int64(span >> shift) + 1)
    for i in range(count):
        place = np.uint64(ends[keys[i]])
        out_rows[place], out_times[place] = rows[i], times[i]
        ends[keys[i]] += 1
    return ends
