"""Sentences, tables, figures and pages. Here is a table, defined once for the page, a CSV file and a DataFrame."""

import csv
import io
import math
import re
from collections.abc import Collection
from dataclasses import dataclass

import polars as pl

from addictsim.stats.intervals import Interval

Cell = str | int | float | Interval | None
MISSING, POINTS = "–", "pt"
_ESTIMATE = {"estimate": "mean", "estimate_low": "low", "estimate_high": "high"}
"""A DataFrame names a table's one estimate as the JSON files do."""


def show(value: Cell, spec: str = "") -> str:
    """A cell for reading. `spec` is a format such as ".0%" or ".1pt"; without one a number gets about three digits."""
    if value is None:
        return MISSING
    if isinstance(value, str):
        return value
    if isinstance(value, Interval):
        return "{} ({})".format(*show_parts(value, spec))
    if spec.endswith(POINTS):
        return f"{show(100 * value, spec.removesuffix(POINTS) + 'f')} points"
    text = f"{value:{spec or (',' if isinstance(value, int) else _three_digits(value))}}"
    return text.replace("-", "−")


def show_parts(value: Interval, spec: str = "") -> tuple[str, str]:
    """The estimate and its interval, to the same number of places."""
    spec = spec or _three_digits(max(abs(value.mean), min(value.high - value.low, 10 * abs(value.mean) or 1)))
    low, high = (show(end, spec).removesuffix(" points") for end in (value.low, value.high))
    return show(value.mean, spec), f"{low} to {high}"


def change_spec(spec: str) -> str:
    """The format of a change in a figure of this format. A share changes by points: from 20% to 25% is +5."""
    return "+z" + spec.replace("%", POINTS)


def _three_digits(value: float) -> str:
    digits = math.floor(math.log10(abs(value))) if value and math.isfinite(value) else 0
    return f"z,.{min(max(2 - digits, 0), 4)}f"


@dataclass(frozen=True)
class Table:
    """Rows of cells under headings."""

    columns: dict[str, str]
    """Each heading with the format of its numbers."""
    rows: list[list[Cell]]
    sectioned: bool = False
    """On the page the first column becomes headings between the rows."""

    def trimmed(self) -> Table:
        """Without the columns that hold nothing."""
        kept = [k for k in range(len(self.columns)) if any(row[k] is not None for row in self.rows)]
        columns = list(self.columns.items())
        return Table(dict(columns[k] for k in kept), [[row[k] for k in kept] for row in self.rows], self.sectioned)

    def only(self, column: str, values: Collection[Cell]) -> Table:
        """The rows that have one of these values in a column."""
        k = list(self.columns).index(column)
        return Table(self.columns, [row for row in self.rows if row[k] in values], self.sectioned)

    def is_numeric(self, column: int) -> bool:
        """Whether a column holds any number."""
        return any(isinstance(row[column], int | float | Interval) for row in self.rows)

    @property
    def numeric_columns(self) -> list[int]:
        """Those that hold any number."""
        return [k for k in range(len(self.columns)) if self.is_numeric(k)]

    @property
    def interval_columns(self) -> list[int]:
        """Those that hold any interval."""
        return [k for k in range(len(self.columns)) if any(isinstance(row[k], Interval) for row in self.rows)]

    def marked(self, marks: dict[str, str]) -> Table:
        """With a column for each mark, which holds the same text in every row."""
        return Table(self.columns | dict.fromkeys(marks, ""), [[*row, *marks.values()] for row in self.rows])

    def to_csv(self) -> str:
        """Unrounded, with an interval as three columns."""
        rows = self._flat(self.interval_columns)
        texts = [cell for row in rows for cell in row if isinstance(cell, str)]
        escaped = iter(pl.select(escape_formulas(pl.lit(pl.Series(texts, dtype=pl.String)))).to_series())
        text = io.StringIO()
        csv.writer(text).writerows([next(escaped) if isinstance(cell, str) else cell for cell in row] for row in rows)
        return text.getvalue()

    def to_frame(self) -> pl.DataFrame:
        """As `to_csv`, under names that can be typed. Text among numbers, such as "no peak", becomes null."""
        columns: dict[str, pl.Series] = {}
        # These keep their three columns where no row has a value, so that a program can rely on them.
        estimates = [k for k, heading in enumerate(self.columns) if heading.lower() in ("estimate", "change")]
        for heading, *cells in zip(*self._flat({*self.interval_columns, *estimates}), strict=True):
            numbers = [cell for cell in cells if isinstance(cell, int | float)]
            if numbers or not any(isinstance(cell, str) for cell in cells):
                kind = pl.Int64 if numbers and all(isinstance(cell, int) for cell in numbers) else pl.Float64
                values = pl.Series([None if isinstance(cell, str) else cell for cell in cells], dtype=kind)
            else:
                values = pl.Series(cells, dtype=pl.String)
            name = re.sub(r"\W+", "_", re.sub(r"\(.*\)", "", str(heading)).lower()).strip("_") or "note"
            name = _ESTIMATE.get(name, name)
            columns[f"{name}_{len(columns)}" if name in columns else name] = values
        return pl.DataFrame(columns)

    def _flat(self, wide: Collection[int]) -> list[list[Cell]]:
        """The headings and then the rows, with three cells for each of the `wide` columns."""
        ends = [("", " low", " high") if k in wide else ("",) for k in range(len(self.columns))]
        header: list[Cell] = [name + end for name, own in zip(self.columns, ends, strict=True) for end in own]
        return [
            header,
            *([part for k, cell in enumerate(row) for part in _parts(cell, k in wide)] for row in self.rows),
        ]


def _parts(cell: Cell, wide: bool) -> list[Cell]:
    if isinstance(cell, Interval):
        return [cell.mean, cell.low, cell.high]
    return [cell, None, None] if wide else [cell]


def escape_formulas(cells: pl.Expr, undo: bool = False) -> pl.Expr:
    """Put an apostrophe before text that a spreadsheet would run as a formula, or take it off again."""
    # Text that already starts with apostrophes gets one more, so that undoing gives back exactly what there was.
    formula = r"('*(?:\s*[=+\-@＝＋－＠]|[\t\r]))"
    return cells.str.replace(f"^'{formula}", "$1") if undo else cells.str.replace(f"^{formula}", "'$1")
