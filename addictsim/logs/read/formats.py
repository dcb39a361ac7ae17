"""CSV, JSON, Parquet and DataFrames as tables whose header can be seen before they are loaded.

Text is loaded as text. A reader that guessed types would make 7 of the id 007, and round ids of 19 digits.
"""

import codecs
import csv
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from addictsim.arguments import described
from addictsim.basics import InputError
from addictsim.logs.read import column_name
from addictsim.logs.read.files import HEAD_BYTES, DeltaPart, File, Span, readable
from addictsim.logs.read.values import as_text

_HIVE_SEPARATOR = "\x01"
_HEADER_WITHIN_LINES = 100
_BLOCK_BYTES = 1 << 22
_BLOCKS_A_CHUNK = 24
_MOST_RAGGED_ROWS = 100_000
"""In one chunk."""


@dataclass(frozen=True)
class Layout:
    """How a file is delimited, and where its rows begin."""

    skip: int
    separator: str
    header: list[str]
    encoding: str

    @property
    def can_be_cut(self) -> bool:
        """Whether a byte shows where a line ends."""
        return "\n".encode(self.encoding).removeprefix(codecs.BOM_UTF8) == b"\n"

    def is_whole_row(self, line: bytes) -> bool:
        """Whether a line has a cell for each column, and closes every quote that it opens."""
        text = line.decode(self.encoding, "replace").rstrip("\r")
        cells = re.sub(r'"[^"]*"', "", text)
        return '"' not in cells and cells.count(self.separator) == len(self.header) - 1


def find_header(name: str, head: bytes, known: Collection[str], encoding: str) -> Layout:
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
    separators = _HIVE_SEPARATOR if _HIVE_SEPARATOR in lines[0] else f",\t;|{_HIVE_SEPARATOR}"
    splits = [
        (number + 1, separator, cells)
        for number, line in enumerate(lines)
        for separator in separators
        for cells in csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True)
    ]
    best = max(splits, key=lambda split: (len({column_name(c) for c in split[2]} & set(known)), len(split[2])))
    return Layout(*best, encoding)


def read_chunks(
    layout: Layout, stray_returns: bool, span: Span, wanted: Collection[str] | None
) -> Iterator[tuple[pl.DataFrame, int]]:
    """Rows, each time with the number that were left out for not fitting the header."""
    file = span.file
    name, ragged, last_ragged = file.path.name, list[str](), ""

    def set_aside(row: Any) -> str:
        if row.text.strip():
            ragged.append(row.text)
        return "skip" if len(ragged) < _MOST_RAGGED_ROWS else "error"

    # A quote that is never closed swallows the rows after it: into a ragged row, or unnoticed into the last cell.
    cell = f"[^{layout.separator}\n]*"
    whole_row = f"\n({cell}[{layout.separator}]){{{len(layout.header) - 1}}}{cell}"
    for table in _tables(span, layout, stray_returns, wanted, set_aside):
        rows, left_out = pl.DataFrame(table), ragged[:]
        del ragged[: len(left_out)]  # Arrow reads ahead, and may be adding more
        suspects = pl.concat([pl.Series(left_out, dtype=pl.String), rows.to_series(rows.width - 1)])
        if len(layout.header) > 3 and suspects.str.contains(whole_row * 2).any():
            raise InputError(f"{name} has a quote that is never closed. Export it again with its text quoted properly.")
        last_ragged = left_out[-1] if left_out else last_ragged
        yield rows, len(left_out)
    if last_ragged and not file.compression:
        with file.open_seekable() as stream:
            tail = stream.read_at(min(file.size_bytes, HEAD_BYTES), max(file.size_bytes - HEAD_BYTES, 0))
        if tail.rpartition(b"\n")[2].decode(layout.encoding, "replace") == last_ragged:
            raise InputError(
                f"{name} ends in the middle of a row, as if cut short. Copy it again, or delete that line."
            )


def _tables(
    span: Span, layout: Layout, stray_returns: bool, wanted: Collection[str] | None, on_ragged: Any
) -> Iterator[pa.Table]:
    # The names are distinct, even where the header repeats itself.
    cells = {f"{cell}\0{index}": column_name(cell) for index, cell in enumerate(layout.header)}
    schema = pa.schema((name, pa.string()) for name, cell in cells.items() if not wanted or cell in wanted)
    batches: list[pa.RecordBatch] = []
    file, skip = span.file, 0 if span.number else layout.skip
    with span.open() as stream:
        try:
            reader = pyarrow.csv.open_csv(
                pa.BufferReader(stream.read().replace(b"\r", b" ")) if stray_returns else stream,
                pyarrow.csv.ReadOptions(
                    skip_rows=skip, column_names=list(cells), encoding=layout.encoding, block_size=_BLOCK_BYTES
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.separator,
                    quote_char=False if layout.separator == _HIVE_SEPARATOR else '"',  # Hive quotes nothing
                    newlines_in_values=True,
                    invalid_row_handler=on_ragged,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(cells, pa.string()),
                    include_columns=schema.names,
                    null_values=["", "\\N"],
                    strings_can_be_null=True,
                ),
            )
            schema = reader.schema
            for batch in reader:
                batches.append(batch)
                if len(batches) == _BLOCKS_A_CHUNK:
                    yield pa.Table.from_batches(batches)
                    batches = []
        except (pa.ArrowInvalid, UnicodeError) as error:
            if isinstance(error, UnicodeError) or "UTF8" in str(error):
                raise _wrong_encoding(file.path.name, layout.encoding) from None
            if "straddl" in str(error):
                raise InputError(
                    f"{file.path.name} has a row of over {_BLOCK_BYTES >> 20} MiB, or a quote that is never closed. "
                    "Export it again with its text quoted properly."
                ) from None
            if not re.search("Empty CSV|Could not skip", str(error)):  # nothing follows the header
                raise
    yield pa.Table.from_batches(batches, schema)


def _wrong_encoding(name: str, encoding: str) -> InputError:
    return InputError(f"{name} is not {encoding} text. Save it as UTF-8, or give --encoding (gb18030, cp1252, utf-16).")


CHUNK_ROWS = 1 << 20
_JSON_CHUNK_BYTES = 1 << 27
_LONGEST_JSON_ARRAY_BYTES = 1 << 30
_USUAL_COMPRESSION = 5
_PACKED = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"\xfd7zXZ", b"7z\xbc\xaf", b"Rar!")

type Chunks = Callable[[Collection[str] | None], Iterable[tuple[pl.DataFrame, int]]]
"""Gives at least these columns (None for all), with the numbers of rows left out for not fitting the header."""


@dataclass(frozen=True)
class Piece:
    """A stretch of a table that can be read without the rest, on any machine."""

    rows: int
    """For text, a guess from the file's size."""
    chunks: Chunks


@dataclass(frozen=True)
class InputTable:
    """A file or DataFrame of which only the header has been read."""

    name: str
    types: dict[str, pl.DataType]
    pieces: list[Piece]
    file: File | None = None

    @property
    def columns(self) -> list[str]:
        """Their names, each in its one spelling."""
        return list(self.types)


def open_table(file: File, known: Collection[str], encoding: str, stray_returns: bool = False) -> InputTable:
    """Look at the start of a file. `known` holds column names by which to tell the header from titles above it."""
    name = file.path.name
    with readable(name), file.open() as stream:
        head = stream.read(HEAD_BYTES)
    if head.startswith(_PACKED) or file.suffix in (".tar", ".tgz"):
        raise InputError(f"{name} is an archive or a workbook. Unpack it, or save it as CSV or Parquet.")
    start, cut = head.removeprefix(codecs.BOM_UTF8).lstrip(), len(head) == HEAD_BYTES
    heads = file.size_bytes * (_USUAL_COMPRESSION if file.compression else 1) / HEAD_BYTES if cut else 1
    lines = round(heads * max(head.count(b"\n"), head.count(b"\r"), 1))
    with readable(name):
        if head.startswith(b"PAR1"):
            types, pieces = _open_parquet(file)
        elif re.match(rb"(\[\s*)?\{", start) or (start and "json" in file.suffix):
            by_line = start.startswith(b"{")
            first = _parse_json(head.rpartition(b"\n")[0]) if cut and by_line else next(_read_json(file))[0]
            types, pieces = dict(_tidy(first, name).schema), [Piece(len(first), partial(_read_json, file, None))]
            if by_line:
                spans = _spans(file, lines, lambda line: line.lstrip().startswith(b"{"))
                pieces = [Piece(lines // len(spans), partial(_read_json, file, span)) for span in spans]
        else:
            layout = find_header(name, head, known, encoding)
            types = {column_name(cell): pl.String() for cell in layout.header if column_name(cell)}
            spans = _spans(file, lines if layout.can_be_cut and not stray_returns else 1, layout.is_whole_row)
            read = partial(read_chunks, layout, stray_returns)
            pieces = [Piece(lines // len(spans), partial(read, span)) for span in spans]
    # A Delta table's older files lack the columns that were added since.
    constants = {name: None for _, name in file.delta.columns} if file.delta else {}
    named = {column_name(key): value for key, value in (*constants.items(), *file.partitions)}
    folders = {key: value for key, value in named.items() if key not in types}
    tidy = [Piece(piece.rows, partial(_tidy_chunks, piece.chunks, name, folders)) for piece in pieces]
    return InputTable(name, types | dict.fromkeys(folders, pl.String()), tidy, file)


def frame_table(frame: Any, name: str = "The table") -> InputTable:
    """A Polars, pandas or Arrow table. `name` is what the user knows it as."""
    if isinstance(frame, InputTable):
        return frame
    with readable("The DataFrame", "Give each column one type."):
        if type(frame).__module__.startswith("pandas") and hasattr(frame, "columns"):
            if frame.columns.has_duplicates:
                raise InputError("The DataFrame has two columns with one name. Rename or remove one.")
            frame = frame.reset_index([name for name in frame.index.names if name and name not in frame.columns])
            # Arrow would keep the bins of `pd.cut` as pairs of numbers.
            frame = frame.astype(dict.fromkeys(frame.select_dtypes(["category", "interval"]).columns, "string"))
            frame = pa.Table.from_pandas(frame, preserve_index=False)
        if not isinstance(frame, pl.DataFrame | pl.LazyFrame | pa.Table):
            fix = " For several files, give their folder or a glob." if isinstance(frame, list | tuple) else ""
            fix += " Give its .log." if type(frame).__name__ == "Generated" else ""
            raise InputError(
                f"{name} must be a path or a Polars, pandas or Arrow table, and is {described(frame)}.{fix}"
            )
        rows = _tidy(_from_arrow(frame) if isinstance(frame, pa.Table) else frame.lazy().collect(), "The DataFrame")
    slices = list(rows.iter_slices(CHUNK_ROWS)) or [rows]
    return InputTable(
        "the DataFrame", dict(rows.schema), [Piece(len(part), partial(_in_memory, part)) for part in slices]
    )


def load_together(tables: Sequence[InputTable], wanted: Collection[str] | None = None) -> tuple[pl.DataFrame, int]:
    """All the rows of one table after another, and the number left out for not fitting their header."""
    frames, ragged = zip(*(chunk for t in tables for piece in t.pieces for chunk in piece.chunks(wanted)), strict=True)
    return stack(frames), sum(ragged)


def stack(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """A column whose type differs between the frames becomes text, which loses nothing."""
    types: dict[str, set[pl.DataType]] = {}
    for column in (column for frame in frames for column in frame):
        types.setdefault(column.name, set()).add(column.dtype)
    alike = [frame.with_columns(as_text(c) for c in frame if len(types[c.name]) > 1) for frame in frames]
    return pl.concat(alike, how="diagonal")


def _in_memory(rows: pl.DataFrame, wanted: Collection[str] | None) -> list[tuple[pl.DataFrame, int]]:
    return [(rows, 0)]


def _tidy_chunks(
    chunks: Chunks, name: str, folders: dict[str, str | None], wanted: Collection[str] | None
) -> Iterator[tuple[pl.DataFrame, int]]:
    with readable(name):
        for rows, ragged in chunks(wanted):
            constants = {key: pl.lit(value, pl.String) for key, value in folders.items()}
            yield _tidy(rows, name).with_columns(**constants), ragged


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


def _open_parquet(file: File) -> tuple[dict[str, pl.DataType], list[Piece]]:
    with file.open_seekable() as stream:
        parquet = pyarrow.parquet.ParquetFile(stream)
        types = dict(_parquet_rows(file, parquet, parquet.schema_arrow.empty_table(), 0).schema)
        sizes = [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]
    pieces, first, rows = [], 0, 0
    for end, size in enumerate(sizes, 1):
        rows += size
        if rows >= CHUNK_ROWS // 2 and end < len(sizes):
            pieces.append(Piece(rows, partial(_read_parquet, file, range(first, end))))
            first, rows = end, 0
    return types, [*pieces, Piece(rows, partial(_read_parquet, file, range(first, len(sizes))))]


def _read_parquet(file: File, groups: range, wanted: Collection[str] | None) -> Iterator[tuple[pl.DataFrame, int]]:
    with file.open_seekable() as stream:
        # With a buffer, a row group of any size is read a little at a time.
        parquet = pyarrow.parquet.ParquetFile(
            stream, buffer_size=1 << 22, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )  # nanoseconds would wrap the year 9999 round to an ordinary one
        names = parquet.schema_arrow.names
        if wanted is not None and not file.delta:
            names = [name for name in names if column_name(name) in wanted]
        if not parquet.metadata.num_rows:
            yield _parquet_rows(file, parquet, parquet.read(names), 0), 0
            return
        first = sum(parquet.metadata.row_group(group).num_rows for group in range(groups.start))
        for batch in parquet.iter_batches(CHUNK_ROWS, groups, names):
            yield _parquet_rows(file, parquet, pa.Table.from_batches([batch]), first), 0
            first += len(batch)


def _parquet_rows(file: File, parquet: pyarrow.parquet.ParquetFile, table: pa.Table, first: int) -> pl.DataFrame:
    """Rows that begin at the file's row `first`, as the program that wrote them meant them."""
    rows = _tidy(_from_arrow(table), file.path.name)
    rows = rows.with_columns(
        rows[name].dt.replace_time_zone("UTC") for name in _int96_instants(parquet) if name in rows
    )
    return _current_rows(rows, file.delta, first) if file.delta else rows


def _int96_instants(parquet: pyarrow.parquet.ParquetFile) -> set[str]:
    """INT96 states no zone. Spark and Hive mean UTC by it; Impala, and pandas for a naive column, the wall clock."""
    names = {column.path for column in parquet.schema if column.physical_type == "INT96"}
    if not names or str(parquet.metadata.created_by).startswith("impala"):
        return set()
    described = json.loads((parquet.metadata.metadata or {}).get(b"pandas", "{}")).get("columns", [])
    naive = {column["name"] for column in described if column["pandas_type"] == "datetime"}
    return {column_name(name) for name in names - naive}


def _current_rows(rows: pl.DataFrame, delta: DeltaPart, first: int) -> pl.DataFrame:
    names = {column_name(stored): column_name(name) for stored, name in delta.columns}
    rows = rows.select(column.alias(names[column.name]) for column in rows if column.name in names)
    return rows.filter(delta.kept(first, len(rows))) if delta.deleted else rows


def _spans(file: File, lines: int, is_whole_row: Callable[[bytes], bool]) -> list[Span]:
    """About one for each chunk of rows. A compressed file can only be read from its start."""
    count = 1 if file.compression else -(-lines // CHUNK_ROWS)
    return [Span(file, number, count, is_whole_row) for number in range(count)]


def _read_json(file: File, lines: Span | None = None, wanted: object = None) -> Iterator[tuple[pl.DataFrame, int]]:
    """A span of a file that has an object in each line, or else all of the file at once."""
    name, rest, by_line = file.path.name, b"", lines is not None
    with readable(name, "It must be whole, in UTF-8, with one JSON object a line."), (lines or file).open() as stream:
        while block := stream.read(_JSON_CHUNK_BYTES):
            rest += block
            if by_line and len(block) == _JSON_CHUNK_BYTES and b"\n" in block:
                whole, _, rest = rest.rpartition(b"\n")
                yield _parse_json(whole), 0
            if len(rest) > _LONGEST_JSON_ARRAY_BYTES:
                raise InputError(f"{name} is one JSON value of over 1 GiB. Save it with one object a line.")
        if rest.strip():
            yield _parse_json(rest), 0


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
