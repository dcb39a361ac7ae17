"""A 64-bit key for each id, the same on every machine and in every release.

Keys deal users out to partitions, and match videos between them. In order of their keys users are in random order, so
the first few are a sample that does not depend on the number of partitions.
"""

import numba
import numpy as np
import polars as pl

from addictsim.basics import Array


def keys_of(ids: pl.Series) -> Array:
    """Of ids as text."""
    text = ids.cast(pl.String).rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
    if not len(text):
        return np.zeros(0, np.uint64)
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int64)[text.offset : text.offset + len(text) + 1]
    return _hash(np.frombuffer(data or b"", np.uint8), bounds)


def part_of(keys: Array, parts: int) -> Array:
    """Each partition holds one range of keys."""
    return (((keys >> np.uint64(32)) * np.uint64(parts)) >> np.uint64(32)).astype(np.int64)


def places(ordered: Array, keys: Array) -> Array:
    """Where each key is among the ordered ones, or -1."""
    if not len(ordered):
        return np.full(len(keys), -1)
    found, order = np.empty(len(keys), np.int64), np.argsort(keys)
    found[order] = np.searchsorted(ordered, keys[order]).clip(max=len(ordered) - 1)  # in order, for the cache
    return np.where(ordered[found] == keys, found, -1)


@numba.njit(cache=True, nogil=True)
def _hash(data: Array, bounds: Array) -> Array:
    """FNV-1a, whose high bits then need mixing."""
    keys = np.empty(len(bounds) - 1, np.uint64)
    for row in range(len(keys)):
        key = np.uint64(0xCBF29CE484222325)
        for i in range(bounds[row], bounds[row + 1]):
            key = (key ^ np.uint64(data[i])) * np.uint64(0x100000001B3)
        keys[row] = mix(key)
    return keys


@numba.njit(cache=True, nogil=True)
def mix(key: np.uint64) -> np.uint64:
    """SplitMix64's last step."""
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))
