"""A run's tables of users and videos. A large log's are folders of parts, each with one range of keys."""

import io
from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow.compute as pc

from addictsim.logs.keys import keys_of, part_of
from addictsim.store.filesystem import StoragePath

_ROW_GROUP = 1 << 16
"""Rows are in order of id, so a look-up reads one group of this size."""


def part_name(table: str, part: int, parts: int) -> str:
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
    absent = [pl.lit(None, pl.String).alias(name) for name in ("category", "title") if name not in views.columns]
    named = [] if by == "video_id" else [pl.col.video_id.first()]
    facts = [pl.col.duration_seconds.max(), *(pl.col(name).min() for name in ("category", "title") if name in views)]
    table = views.group_by(by).agg(*named, *facts).sort(by).with_columns(absent)
    return table.select("video_id", "duration_seconds", "category", "title")
