"""Stream a log that needs no cleaning, and refuse one that does."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias

import polars as pl
import pyarrow as pa
from pyarrow import csv

from addictsim.basics import InputError

CleanSource: TypeAlias = str | Path | pa.Table | pl.DataFrame
Batches: TypeAlias = Iterator[Callable[[], pl.DataFrame]]
"""In the log's order. Calling one gives its rows, and may be left to another thread."""

_RANGES = {
    "watch_seconds": (0.0, sys.float_info.max, "finite and at least 0"),
    "duration_seconds": (sys.float_info.min, sys.float_info.max, "finite and above 0"),
    "click_score": (0.0, 1.0, "from 0 to 1"),
}
_COLUMNS = ["user_id", "timestamp", *_RANGES]
_TYPED = pl.col.user_id, pl.col.timestamp.dt.epoch("us"), pl.col(*_RANGES).cast(pl.Float64)
_LEAST_BATCH_ROWS = 50_000
_CSV_BATCH_BYTES = 6 << 20
_CSV_ROW_BYTES = 50


@dataclass(frozen=True)
class CleanTable:
    """A Parquet file, or a table in memory."""

    views: pl.LazyFrame
    rows: int
    id_type: pl.DataType

    @classmethod
    def open(cls, views: pl.LazyFrame) -> "CleanTable":
        types = views.collect_schema()
        _check_names(types.names())
        id_type = types["user_id"]
        if id_type in (pl.Categorical, pl.Enum):
            id_type = pl.String()
        if not (id_type == pl.String or id_type.is_integer()) or id_type in (pl.Int128, pl.UInt128):
            raise _refusal("user_id is neither text nor an integer of up to 64 bits")
        if types["timestamp"] != pl.Datetime:
            raise _refusal("timestamp is not a date and time")
        if wrong := [name for name in _RANGES if not types[name].is_numeric()]:
            raise _refusal(f"{wrong[0]} is not a number")
        if not (rows := views.select(pl.len()).collect().item()):
            raise _refusal("it has no rows")
        return cls(views.cast({"user_id": id_type}), rows, id_type)

    def batches(self, extra: pl.Expr, share: int = 0, shares: int = 1) -> Batches:
        """Of one of `shares` equal stretches: the columns, with `timestamp` in microseconds, and one computed."""
        start, stop = (self.rows * k // shares for k in (share, share + 1))
        views = (self.views.slice(start, stop - start) if shares > 1 else self.views).select(_TYPED).with_columns(extra)
        # As the reader gives them, since cutting them to one size would copy them. Only small ones are joined.
        waiting = []
        for batch in views.collect_batches() if self.rows > 4 * _LEAST_BATCH_ROWS else [views.collect()]:
            waiting.append(batch)
            if sum(map(len, waiting)) >= _LEAST_BATCH_ROWS:
                yield partial(_checked, waiting)
                waiting = []
        if waiting:
            yield partial(_checked, waiting)


@dataclass(frozen=True)
class CleanCsv:
    """A CSV file with a line for each row, so that any stretch of it can be read alone."""

    path: Path
    names: list[str]
    zone: str | None
    rows: int
    """Roughly."""
    id_type = pl.String()
    """Ids are opaque: 007 is not 7."""

    @classmethod
    def open(cls, path: Path) -> "CleanCsv":
        with csv.open_csv(path, csv.ReadOptions(use_threads=False, block_size=1 << 16)) as start:
            _check_names(start.schema.names)
            if next(start, None) is None:
                raise _refusal("it has no rows")
            zone = getattr(start.schema.field("timestamp").type, "tz", None)
            return cls(path, start.schema.names, zone, path.stat().st_size // _CSV_ROW_BYTES)

    def batches(self, extra: pl.Expr, share: int = 0, shares: int = 1) -> Batches:
        """As those of `CleanTable`."""
        start, stop = (self.path.stat().st_size * k // shares for k in (share, share + 1))
        for first in range(start, stop, _CSV_BATCH_BYTES):
            yield partial(self._read, first, min(first + _CSV_BATCH_BYTES, stop), extra)

    def _read(self, start: int, stop: int, extra: pl.Expr) -> pl.DataFrame:
        """The lines that follow the line ends between these bytes. The header follows none."""
        with self.path.open("rb") as file:
            start, stop = (file.seek(place) + len(file.readline()) for place in (start, stop))
        types = dict.fromkeys(_RANGES, pa.float64())
        types |= {"user_id": pa.large_string(), "timestamp": pa.timestamp("us", self.zone)}
        if start == stop:
            return pl.DataFrame()
        with pa.OSFile(str(self.path)) as stream:
            stream.seek(start)
            table = csv.read_csv(
                pa.BufferReader(stream.read_buffer(stop - start)),
                csv.ReadOptions(column_names=self.names, use_threads=False, block_size=stop - start),
                convert_options=csv.ConvertOptions(
                    column_types=types, include_columns=_COLUMNS, null_values=[""], strings_can_be_null=True
                ),
            )
        return _checked([pl.DataFrame(table).select(*_TYPED, extra)])


def open_clean(source: CleanSource) -> CleanTable | CleanCsv:
    if isinstance(source, pa.Table | pl.DataFrame):
        return CleanTable.open(pl.DataFrame(source).lazy())
    path = Path(source).resolve(strict=True)
    return CleanCsv.open(path) if path.suffix.lower() == ".csv" else CleanTable.open(pl.scan_parquet(path, glob=False))


@contextmanager
def refusing_unreadable() -> Iterator[None]:
    """The readers' own messages may quote a row, and so name a user."""
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"The log cannot be opened: {error}. Check its path and permissions.") from None
    except (OSError, UnicodeError, pa.ArrowInvalid, pl.exceptions.PolarsError):
        raise _refusal("this is neither whole Parquet nor CSV with ISO 8601 times, numbers and a line a row") from None


def _check_names(names: list[str]) -> None:
    if wrong := [name for name in _COLUMNS if names.count(name) != 1]:
        raise _refusal(f"it needs one column named {wrong[0]}")
    if "session_id" in names:
        raise _refusal("it has a session_id of its own, which the gap rule would overrule")


def _checked(parts: list[pl.DataFrame]) -> pl.DataFrame:
    rows = pl.concat(parts, rechunk=True)
    for name in _COLUMNS:
        if rows[name].has_nulls():
            raise _refusal(f"{name} has blanks")
    for name, (lowest, highest, rule) in _RANGES.items():
        values = rows[name].to_numpy()
        if len(values) and not lowest <= values.min() <= values.max() <= highest:  # NaN fails too
            raise _refusal(f"{name} is not always {rule}")
    return rows


def _refusal(cause: str) -> InputError:
    return InputError(f"The core fit takes only a clean log, and {cause}. Use `addictsim audit`, which cleans logs.")
