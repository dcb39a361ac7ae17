"""One result in a notebook: a short table as text and as HTML, its tables as DataFrames, and its figures."""

import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING

import polars as pl
from rich.cells import cell_len

from addictsim.basics import InputError
from addictsim.report import Table, show
from addictsim.report.charts import Chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TIDY = "estimates"
"""The name of a result's table with a row for each estimate."""
MAX_ROWS, MAX_COLUMNS = 25, 7
_NOTE_WIDTH, _CELL_WIDTH = 120, 80


@dataclass(frozen=True)
class Presentation:
    """All that a result shows. It holds only what may be shared, as notebooks are."""

    title: str
    notes: list[str]
    """What a reader must know before trusting the table, or why there is none."""
    tables: Mapping[str, Table] = field(default_factory=dict)
    figures: Mapping[str, Chart] = field(default_factory=dict)
    """Of each, the first is the one that is given by default."""
    short: Table | None = None
    """What is displayed, if not the first table."""
    mark: str = ""
    """Written in the corner of each figure."""

    @property
    def drawings(self) -> Mapping[str, Chart]:
        """The figures or, where the report has none for this result, the intervals of each table."""
        from addictsim.report.figures import table_forest  # which imports the audit, and the HTTP client must not

        tables = {name: own for name, own in self.tables.items() if name != TIDY}
        tables = {"summary": self.short} | tables if self.short else tables
        return self.figures or {name: table_forest(own) for name, own in tables.items() if own.interval_columns}

    def frame(self, name: str | None) -> pl.DataFrame:
        """The table of this name, or else the first."""
        return self._chosen(self.tables, name, "table").to_frame()

    def plot(self, name: str | None) -> Figure:
        """The figure of this name, or else the first."""
        return self._chosen(self.drawings, name, "figure").figure(self.mark)

    def text(self) -> str:
        """For a terminal."""
        rows, numeric, notes = self._shown()
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(_padded, row, widths, numeric, strict=True)).rstrip() for row in rows]
        wrapped = [textwrap.fill(note, _NOTE_WIDTH, break_long_words=False, break_on_hyphens=False) for note in notes]
        return "\n".join([self.title, *lines, *wrapped])

    def html(self) -> str:
        """For Jupyter, whose own style it takes."""
        rows, numeric, notes = self._shown()

        def written(row: list[str], tag: str) -> str:
            sides = ("right" if is_number else "left" for is_number in numeric)
            cells = (
                f'<{tag} style="text-align: {s}">{escape(text)}</{tag}>' for text, s in zip(row, sides, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        body = "".join(written(row, "td") for row in rows[1:])
        table = f"<table><thead>{written(rows[0], 'th')}</thead><tbody>{body}</tbody></table>" if rows else ""
        after = "".join(f"<p><small>{escape(note)}</small></p>" for note in notes)
        # The classes keep MathJax from reading the text between two dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(self.title)}</b></p>{table}{after}</div>'

    def _shown(self) -> tuple[list[list[str]], list[bool], list[str]]:
        """The headings and first rows as text, which columns hold numbers, and the notes."""
        table, notes = self.short or next(iter(self.tables.values()), None), list(map(_one_line, self.notes))
        if table is None:
            return [], [], notes
        table = table.trimmed()
        if len(table.rows) > MAX_ROWS or len(table.columns) > MAX_COLUMNS:
            notes.insert(0, f"Part of a table of {len(table.rows):,} rows: .to_pandas() gives all of it.")
        specs = list(table.columns.values())[:MAX_COLUMNS]
        rows = [
            list(table.columns)[:MAX_COLUMNS],
            *([*map(show, row[:MAX_COLUMNS], specs, strict=True)] for row in table.rows[:MAX_ROWS]),
        ]
        rows = [[_one_line(text, _CELL_WIDTH) for text in row] for row in rows]
        return rows, [*map(table.is_numeric, range(len(specs)))], notes

    def _chosen[Named](self, named: Mapping[str, Named], name: str | None, kind: str) -> Named:
        if not named:
            why = " ".join(self.notes) if not self.tables else "Its numbers are in .to_pandas()."
            raise InputError(f"This result has no {kind}. {why}".strip())
        if name is None:
            return next(iter(named.values()))
        if name not in named:
            raise InputError(f"This result has no {kind} called {name}. It has: {', '.join(named)}.")
        return named[name]


def _padded(text: str, width: int, to_the_right: bool) -> str:
    spaces = " " * (width - cell_len(text))
    return spaces + text if to_the_right else text + spaces


def _one_line(text: str, width: int | None = None) -> str:
    """A label may hold a line break, or a terminal's control sequence."""
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)
    return text[: width - 1] + "…" if width and len(text) > width else text
