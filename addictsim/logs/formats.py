"""CSV, JSON, Parquet and DataFrames as tables whose header can be seen before they are loaded.

Text is loaded as text. A reader that guessed types would make 7 of the id 007, and round ids of 19 digits.
"""

import codecs
import csv
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from addictsim.basics import InputError
from addictsim.logs.config import column_name
from addictsim.logs.files import File, readable
from addictsim.logs.values import as_text

_HEAD_BYTES = 1 << 20
_HEADER_WITHIN_LINES = 100
_MOST_RAGGED_ROWS = 100_000
_PACKED = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"\xfd7zXZ", b"7z\xbc\xaf", b"Rar!")


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]
    load: Callable[[Collection[str] | None], tuple[pl.DataFrame, int]]
    """Gives at least these columns (None for all), and the number of rows left out for not fitting the header."""
    file: File | None = None


def open_table(file: File, known: Collection[str], encoding: str, stray_returns: bool = False) -> Table:
    """Look at the start of a file. `known` holds column names by which to tell the header from titles above it."""
    name = file.path.name
    with readable(name), file.open() as stream:
        head = stream.read(_HEAD_BYTES)
    if head.startswith(_PACKED) or file.suffix in (".tar", ".tgz"):
        raise InputError(f"{name} is an archive or a workbook. Unpack it, or save it as CSV or Parquet.")
    start = head.removeprefix(codecs.BOM_UTF8).lstrip()
    load: Callable[[Collection[str] | None], tuple[pl.DataFrame, int]]
    with readable(name):
        if head.startswith(b"PAR1"):
            with file.open_seekable() as stream:
                columns = _tidy(_from_arrow(pyarrow.parquet.read_schema(stream).empty_table()), name).columns
            load = partial(_load_parquet, file)
        elif re.match(rb"(\[\s*)?\{", start) or (start and "json" in file.suffix):
            load = partial(_load_json, file)
            cut = start.startswith(b"{") and len(head) == _HEAD_BYTES
            columns = _tidy(_parse_json(head.rpartition(b"\n")[0]) if cut else load(None)[0], name).columns
        else:
            skip, separator, header = _find_header(name, head, known, encoding)
            columns = [column_name(cell) for cell in header if column_name(cell)]
            load = partial(_load_csv, file, skip, separator, header, encoding, stray_returns)
    partitions = {column_name(key): value for key, value in file.partitions if column_name(key) not in columns}

    def load_tidy(wanted: Collection[str] | None) -> tuple[pl.DataFrame, int]:
        with readable(name):
            rows, ragged = load(wanted)
        return _tidy(rows, name).with_columns(pl.lit(value).alias(key) for key, value in partitions.items()), ragged

    return Table(name, [*columns, *partitions], load_tidy, file)


def frame_table(frame: Any) -> Table:
    """A Polars, pandas or Arrow table."""
    with readable("The DataFrame", "Give each column one type."):
        if type(frame).__module__.startswith("pandas") and hasattr(frame, "columns"):
            if frame.columns.has_duplicates:
                raise InputError("The DataFrame has two columns with one name. Rename or remove one.")
            frame = frame.reset_index([name for name in frame.index.names if name and name not in frame.columns])
            # Arrow would keep the bins of `pd.cut` as pairs of numbers.
            frame = frame.astype(dict.fromkeys(frame.select_dtypes(["category", "interval"]).columns, "string"))
            frame = pa.Table.from_pandas(frame, preserve_index=False)
        if not isinstance(frame, pl.DataFrame | pl.LazyFrame | pa.Table):
            raise InputError(f"A log is a path or a Polars, pandas or Arrow table, not a {type(frame).__name__}.")
        rows = _tidy(_from_arrow(frame) if isinstance(frame, pa.Table) else frame.lazy().collect(), "The DataFrame")
    return Table("the DataFrame", rows.columns, lambda wanted: (rows, 0))


def load_together(tables: Sequence[Table], wanted: Collection[str] | None = None) -> tuple[pl.DataFrame, int]:
    """One table after another. A column whose type differs between them becomes text, which loses nothing."""
    frames, ragged = zip(*(table.load(wanted) for table in tables), strict=True)
    types: dict[str, set[pl.DataType]] = {}
    for column in (column for frame in frames for column in frame):
        types.setdefault(column.name, set()).add(column.dtype)
    alike = [frame.with_columns(as_text(c) for c in frame if len(types[c.name]) > 1) for frame in frames]
    return pl.concat(alike, how="diagonal"), sum(ragged)


def _tidy(rows: pl.DataFrame, table: str) -> pl.DataFrame:
    """Flatten nested records, and give each column its one spelling."""
    columns: dict[str, pl.Series] = {}
    pending = rows.get_columns()
    while pending:
        column = pending.pop(0)
        name = column_name(column.name.partition("\0")[0])
        if isinstance(column.dtype, pl.BaseExtension):
            pending.append(column.ext.storage())
        elif column.dtype == pl.Struct:
            pending += [part.alias(f"{name}.{part.name}") for part in column.struct.unnest()]
        elif name in columns and not columns[name].equals(column):
            raise InputError(f"{table} has two different columns named {name}. Rename or remove one.")
        elif name and column.dtype != pl.Object:
            columns[name] = column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum, pl.Null) else column
    return pl.DataFrame(columns)


def _from_arrow(table: pa.Table) -> pl.DataFrame:
    """Polars refuses zones such as +05:30, which say nothing about the instants anyway."""
    fields = [
        field.with_type(pa.timestamp(field.type.unit, "UTC")) if getattr(field.type, "tz", None) else field
        for field in table.schema
    ]
    return pl.DataFrame(table.cast(pa.schema(fields)))


def _load_parquet(file: File, wanted: Collection[str] | None) -> tuple[pl.DataFrame, int]:
    with file.open_seekable() as stream:
        parquet = pyarrow.parquet.ParquetFile(stream)
        names = [name for name in parquet.schema_arrow.names if wanted is None or column_name(name) in wanted]
        return _from_arrow(parquet.read(names)), 0


def _load_json(file: File, wanted: Collection[str] | None) -> tuple[pl.DataFrame, int]:
    with readable(file.path.name, "It must be whole, in UTF-8, with one JSON object a line."), file.open() as stream:
        return _parse_json(stream.read()), 0


def _parse_json(data: bytes) -> pl.DataFrame:
    def textual(dtype: Any) -> Any:
        if dtype == pl.Struct:
            return pl.Struct({field.name: textual(field.dtype) for field in dtype.fields})
        return dtype if dtype == pl.List else pl.String

    data = data.removeprefix(codecs.BOM_UTF8).lstrip()
    data = re.sub(rb'": ?(NaN|-?Infinity)(?=[,}])', b'":null', data)  # as Python writes them
    read: Callable[..., pl.DataFrame] = pl.read_json if data.startswith(b"[") else pl.read_ndjson
    guessed = read(data, infer_schema_length=None).schema
    return read(data, schema={name: textual(dtype) for name, dtype in guessed.items()})


def _find_header(name: str, head: bytes, known: Collection[str], encoding: str) -> tuple[int, str, list[str]]:
    """The line and separator that give the most known column names, then the most cells, then the earliest.

    General sniffers go by the shape of the rows, and take a title padded with separators for the header.
    """
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(head)
    except UnicodeError:
        raise _wrong_encoding(name, encoding) from None
    lines = re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff"), maxsplit=_HEADER_WITHIN_LINES)[:_HEADER_WITHIN_LINES]
    if "\0" in lines[0]:
        raise _wrong_encoding(name, encoding)
    splits = [
        (number + 1, separator, next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(lines)
        for separator in ",\t;|"
    ]
    return max(splits, key=lambda split: (len({column_name(c) for c in split[2]} & set(known)), len(split[2])))


def _load_csv(
    file: File,
    skip: int,
    separator: str,
    header: list[str],
    encoding: str,
    stray_returns: bool,
    wanted: Collection[str] | None,
) -> tuple[pl.DataFrame, int]:
    name = file.path.name
    names = [f"{cell}\0{index}" for index, cell in enumerate(header)]  # distinct, even where the header repeats itself
    ragged: list[str] = []

    def set_aside(row: Any) -> str:
        if row.text.strip():
            ragged.append(row.text)
        return "skip" if len(ragged) < _MOST_RAGGED_ROWS else "error"

    with file.open() as stream:
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(stream.read().replace(b"\r", b" ")) if stray_returns else stream,
                pyarrow.csv.ReadOptions(skip_rows=skip, column_names=names, encoding=encoding, block_size=1 << 24),
                pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=set_aside),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=[
                        n for n, cell in zip(names, header, strict=True) if not wanted or column_name(cell) in wanted
                    ],
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except (pa.ArrowInvalid, UnicodeError) as error:
            if isinstance(error, UnicodeError) or "UTF8" in str(error):
                raise _wrong_encoding(name, encoding) from None
            if not re.search("Empty CSV|Could not skip", str(error)):  # nothing follows the header
                raise
            table = pa.schema((n, pa.string()) for n in names).empty_table()
    rows = pl.DataFrame(table)
    # A quote that is never closed swallows the rows after it: into a ragged row, or unnoticed into the last cell.
    cell = f"[^{separator}\n]*"
    whole_row = f"\n({cell}[{separator}]){{{len(header) - 1}}}{cell}"
    suspects = pl.concat([pl.Series(ragged, dtype=pl.String), rows.to_series(rows.width - 1)])
    if len(header) > 3 and suspects.str.contains(whole_row * 2).any():
        raise InputError(f"{name} has a quote that is never closed. Export it again with its text quoted properly.")
    if ragged and not file.compression:
        with file.open_seekable() as stream:
            tail = stream.read_at(min(file.size_bytes, _HEAD_BYTES), max(file.size_bytes - _HEAD_BYTES, 0))
        if (last := tail.rpartition(b"\n")[2].decode(encoding, "replace")).strip() and last in ragged:
            raise InputError(
                f"{name} ends in the middle of a row, as if cut short. Copy it again, or delete that line."
            )
    return rows, len(ragged)


def _wrong_encoding(name: str, encoding: str) -> InputError:
    return InputError(f"{name} is not {encoding} text. Save it as UTF-8, or give --encoding (gb18030, cp1252, utf-16).")
