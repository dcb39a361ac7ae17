"""Deal views into buckets of whole users, so that all later work on a bucket stays in a processor's cache.

A view is a record of 64-bit words: its time, two measures, and its user's id. An integer id is one word. A text id is
its size in bytes and then its bytes, so ids are always compared in full, and two that share a hash stay apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import polars as pl
import pyarrow as pa

from addictsim.basics import Array

_BUCKET_VIEWS = 40_000
_MOST_BITS = 10
"""With more buckets than this gives, dealing would itself miss the cache."""
_U = np.uint64
"""Numba tests a signed index for wrapping around at every use."""
_ID, _ONE, _WORD = _U(3), _U(1), _U(8)

_kernel = numba.njit(cache=True, nogil=True)


def bucket_bits(views: int) -> int:
    """There are 2 to this power buckets."""
    return min(max((views // _BUCKET_VIEWS).bit_length(), 1), _MOST_BITS)


@dataclass(frozen=True)
class Dealt:
    """A batch of views by bucket, in their own order within each."""

    words: Array
    bounds: Array

    @classmethod
    def of(cls, ids: pl.Series, time: Array, first: Array, second: Array, bits: int) -> "Dealt":
        """An id's bucket is the same in every process."""
        if ids.dtype == pl.String:
            text = ids.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
            offsets = np.frombuffer(text.buffers()[1], _U)[text.offset :][: len(ids) + 1]
            padded = np.concatenate([np.frombuffer(text.buffers()[2] or b"", np.uint8), np.zeros(8, np.uint8)])
            keys, starts = _spell(offsets, np.ndarray(len(padded) - 7, _U, padded, strides=1))
        else:
            keys, starts = ids.to_numpy().astype(np.int64, copy=False).view(_U), np.zeros(0, _U)
        columns = [values.view(_U) for values in (keys, time, first, second)]
        for values in columns:
            values.flags.writeable = False  # so that one compiled version serves Arrow's memory and NumPy's
        # Arrow's allocator keeps its pages. Fresh ones from the system would cost as much as the dealing.
        words = np.frombuffer(pa.allocate_buffer(8 * (3 * len(ids) + len(keys))), _U)
        return cls(words, _deal(starts, *columns, bits, words))

    def only(self, start: int, stop: int) -> "Dealt":
        """These buckets, numbered from 0."""
        return Dealt(
            self.words[self.bounds[start] : self.bounds[stop]], self.bounds[start : stop + 1] - self.bounds[start]
        )


class Buckets:
    """One or more batches, in the log's order."""

    def __init__(self, batches: Sequence[Dealt], dtype: pl.DataType) -> None:
        self._dtype, self._bounds = dtype, np.array([batch.bounds for batch in batches])
        self._words = _new_list()
        for batch in batches:
            _append(self._words, np.require(batch.words, requirements=["A", "W"]))

    def largest_first(self) -> list[int]:
        """Those that hold a view."""
        sizes = np.diff(self._bounds).sum(0)
        return np.argsort(-sizes)[: np.count_nonzero(sizes)].tolist()

    def open(self, bucket: int) -> tuple[Array, Array, Array, Array, Array]:
        """The users' ids, for `ids`. Then for each view, its user's place among them, its time and its measures."""
        return _open(self._words, self._bounds, bucket, self._dtype == pl.String)

    def ids(self, opened: Sequence[Array]) -> pl.Series:
        words = np.concatenate([np.zeros(0, _U), *opened])
        if self._dtype != pl.String:
            return pl.Series(words).cast(self._dtype, wrap_numerical=True)
        offsets, text = _unspell(words)
        return pl.Series(pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(text)))


@_kernel
def _spell(offsets: Array, word_at_byte: Array) -> tuple[Array, Array]:
    """Text ids as words, and where each starts."""
    count = len(offsets) - 1
    keys, starts = np.empty(2 * count + np.int64(offsets[-1] - offsets[0]) // 8, _U), np.empty(count + 1, _U)
    end = _U(0)
    for row in range(count):
        byte, left = offsets[row], offsets[row + 1] - offsets[row]
        starts[row], keys[end] = end, left
        end += _ONE
        while left >= _WORD:
            keys[end] = word_at_byte[byte]
            end, byte, left = end + _ONE, byte + _WORD, left - _WORD
        if left:
            keys[end] = word_at_byte[byte] & ((_ONE << (_WORD * left)) - _ONE)
            end += _ONE
    starts[count] = end
    return keys[:end], starts


@_kernel
def _unspell(words: Array) -> tuple[Array, Array]:
    offsets, text, source = np.zeros(len(words) + 1, _U), np.empty(8 * len(words), np.uint8), words.view(np.uint8)
    count, word = 0, _U(0)
    while word < len(words):
        for byte in range(words[word]):
            text[offsets[count] + byte] = source[_WORD * (word + _ONE) + byte]
        offsets[count + 1] = offsets[count] + words[word]
        count, word = count + 1, word + _width(words[word], True)
    return offsets[: count + 1], text


@_kernel
def _width(first_word: _U, is_text: bool) -> _U:
    return _ONE + (first_word + _WORD - _ONE) // _WORD if is_text else _ONE


@_kernel
def _hashed(so_far: _U, word: _U) -> _U:
    mixed = (so_far ^ word) * _U(0x9E3779B97F4A7C15)
    return (mixed ^ (mixed >> _U(32))) * _U(0xD6E8FEB86659FD93)


@_kernel
def _deal(starts: Array, keys: Array, time: Array, first: Array, second: Array, bits: int, out: Array) -> Array:
    """A hash's highest bits name the bucket. Integer ids have no `starts`."""
    is_text, shift = len(starts) > 0, _U(64 - bits)
    buckets, bounds = np.empty(len(time), np.uint16), np.zeros((1 << bits) + 1, np.int64)
    for row in range(_U(len(time))):
        start, end = (starts[row], starts[row + _ONE]) if is_text else (row, row + _ONE)
        mixed = _hashed(_U(0), keys[start])
        for word in range(start + _ONE, end):
            mixed = _hashed(mixed, keys[word])
        buckets[row] = mixed >> shift
        bounds[(mixed >> shift) + _ONE] += np.int64(_ID + end - start)
    bounds = bounds.cumsum()
    ends = bounds.astype(_U)
    for row in range(_U(len(time))):
        start, end = (starts[row], starts[row + _ONE]) if is_text else (row, row + _ONE)
        at = ends[buckets[row]]
        out[at], out[at + _ONE], out[at + _U(2)], out[at + _ID] = time[row], first[row], second[row], keys[start]
        for word in range(_ONE, end - start):
            out[at + _ID + word] = keys[start + word]
        ends[buckets[row]] = at + _ID + end - start
    return bounds


@_kernel
def _open(batches: Any, bounds: Array, bucket: int, is_text: bool) -> tuple[Array, Array, Array, Array, Array]:
    size = (bounds[:, bucket + 1] - bounds[:, bucket]).sum()
    most = size // 4
    user, time, first, second = np.empty(most, np.int32), np.empty(most, _U), np.empty(most, _U), np.empty(most, _U)
    known, known_starts = np.empty(size - 3 * (0 if is_text else most), _U), np.zeros(most + 1, _U)
    bits = 1
    while 1 << bits <= most + most // 2:
        bits += 1
    slots, last, shift = np.zeros(1 << bits, np.uint32), _U((1 << bits) - 1), _U(64 - bits)
    row, users, filled = _U(0), _U(0), _U(0)
    for batch in range(len(bounds)):
        words, at, stop = batches[batch], _U(bounds[batch, bucket]), _U(bounds[batch, bucket + 1])
        while at < stop:
            key = at + _ID
            width, mixed = _width(words[key], is_text), _hashed(_ONE, words[key])
            for word in range(_ONE, width):
                mixed = _hashed(mixed, words[key + word])
            slot = mixed >> shift
            while slots[slot]:
                there = known_starts[slots[slot]]
                differences = known[there] ^ words[key]
                if not differences:
                    for word in range(_ONE, width):
                        differences |= known[there + word] ^ words[key + word]
                    if not differences:
                        break
                slot = (slot + _ONE) & last
            else:
                users += _ONE
                slots[slot], known_starts[users] = users, filled
                for word in range(width):
                    known[filled + word] = words[key + word]
                filled += width
            user[row], time[row] = slots[slot] - 1, words[at]
            first[row], second[row] = words[at + _ONE], words[at + _U(2)]
            row, at = row + _ONE, key + width
    measures = first[:row].view(np.float64), second[:row].view(np.float64)
    return known[:filled].copy(), user[:row], time[:row].view(np.int64), measures[0], measures[1]


# A typed list that is filled from Python compiles its methods anew in every process.
@_kernel
def _new_list() -> Any:
    return numba.typed.List([np.zeros(0, _U) for _ in range(0)])


@_kernel
def _append(batches: Any, words: Array) -> None:
    batches.append(words)
