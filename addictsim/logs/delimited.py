"""CSV and its kin, as text, a chunk at a time."""

import codecs
import csv
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.csv

from addictsim.basics import InputError
from addictsim.logs.config import column_name
from addictsim.logs.files import HEAD_BYTES, Span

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
