"""A 64-bit key for each id, and the stored tables whose parts each hold one range of keys.

A key is the same on every machine and in every release. Keys deal users out to partitions, and match videos between
them. In order of their keys users are in random order, so the first few are a sample for any number of partitions.
"""

import io
from collections.abc import Sequence

import numba
import numpy as np
import polars as pl
import pyarrow.compute as pc

from addictsim.basics import Array
from addictsim.store.filesystem import StoragePath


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


@numba.njit(cache=True, nogil=True)
def shuffled_within_users(user: Array, user_keys: Array) -> Array:
    """The rows, with each user's in a random order that their key alone decides."""
    order, start = np.arange(len(user)), 0
    for i in range(len(order)):
        start = start if user[i] == user[start] else i
        other = start + np.int64(mix(user_keys[user[i]] + np.uint64(i - start)) % np.uint64(i - start + 1))
        order[i], order[other] = order[other], order[i]
    return order


_ROW_GROUP = 1 << 16
"""Rows are in order of id, so a look-up reads one group of this size."""


def part_name(table: str, part: int, parts: int) -> str:
    """The path of one part of a stored table."""
    return f"{table}/part-{part:05d}-of-{parts:05d}.parquet"


def write_part(storage: StoragePath, parts: int, table: str, part: int, rows: pl.DataFrame) -> None:
    """One of a table's `parts`, without the codes that hold only within it."""
    rows = rows.drop("user", "video", strict=False)
    rows.write_parquet(buffer := io.BytesIO(), compression="lz4", row_group_size=_ROW_GROUP)
    with storage.create(part_name(f"{table}.parquet", part, parts)) as stream:
        stream.write(buffer.getbuffer())


def look_up(
    storage: StoragePath, table: str, stored_parts: Sequence[str], column: str, ids: Sequence[str]
) -> pl.DataFrame:
    """The rows with these ids, from the parts that could hold them. `stored_parts` is empty for a single file."""
    wanted, names = pl.Series(list(ids), dtype=pl.String), [table]
    if stored_parts:
        parts = int(stored_parts[0].removesuffix(".parquet").rpartition("-")[2])
        possible = {part_name(table, part, parts) for part in np.unique(part_of(keys_of(wanted), parts))}
        names = [name for name in stored_parts if name in possible] or [stored_parts[0]]
    condition = pc.field(column).isin(wanted.to_arrow(compat_level=pl.CompatLevel.oldest()))
    return pl.concat(pl.DataFrame(storage.dataset(name).to_table(filter=condition)) for name in names)


def video_table(views: pl.DataFrame, by: str = "video_id") -> pl.DataFrame:
    """One row for each video, in order. Where views disagree no order decides, so that tables can be merged."""
    labels = "category", "title", "tags"
    absent = [pl.lit(None, pl.String).alias(name) for name in labels if name not in views.columns]
    named = [] if by == "video_id" else [pl.col.video_id.first()]
    facts = [pl.col.duration_seconds.max(), *(pl.col(name).min() for name in labels if name in views)]
    table = views.group_by(by).agg(*named, *facts).sort(by).with_columns(absent)
    return table.select("video_id", "duration_seconds", *labels)
