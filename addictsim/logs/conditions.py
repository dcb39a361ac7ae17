"""`--where`: simple conditions, parsed and applied as data, never run as code or SQL."""

import csv
import operator
import re
from dataclasses import dataclass

import polars as pl

from addictsim.basics import InputError
from addictsim.logs.config import ReadConfig, Source, column_name
from addictsim.logs.times import as_instants
from addictsim.logs.values import BLANK, as_flags, as_labels, as_numbers

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CONDITION = re.compile(r"(?i)\s*([^<>=!]+?)\s*(<=|>=|!=|==?|<|>|\snot\s+in\s|\sin\s)\s*([^<>=!\s].*?)\s*")
_EXAMPLES = 'Write one condition a flag, as in "surface=1", "timestamp>=2024-03-01" or "category in a,b".'


@dataclass(frozen=True)
class Condition:
    column: str
    relation: str
    values: list[str]

    def holds(self, column: pl.Series, config: ReadConfig, mark: str) -> pl.Series:
        """A missing value equals nothing and is in no order, so only `!=` and `not in` keep it."""
        values = pl.Series(self.values)
        if column.dtype in (pl.Datetime, pl.Date) or (self.relation in _ORDERS and re.match(r"\d{4}-\d\d", values[0])):
            zone = config.timezone or "UTC"
            column, values = (as_instants(c, Source(self.column), config) for c in (column, values))
            if not any(":" in value or value.isdigit() for value in self.values):  # a date stands for its whole day
                column, values = (c.dt.convert_time_zone(zone).dt.date() for c in (column, values))
        elif column.dtype == pl.Boolean:
            column, values = column.cast(pl.Int8), as_flags(values).cast(pl.Int8)
        elif column.dtype.is_float() or self.relation in _ORDERS:
            column, values = as_numbers(column, mark), as_numbers(values)
        else:
            column, values = as_labels(column, BLANK), as_labels(values, ())
        if values.has_nulls():
            raise InputError(f"--where: {self.column} cannot be compared with that value. {_EXAMPLES}")
        if self.relation in _ORDERS:
            return _ORDERS[self.relation](column, values[0]).fill_null(False)
        equal = column.is_in(values.implode()).fill_null(False)
        return ~equal if self.relation in ("!=", "not in") else equal


def parse_condition(text: str) -> Condition:
    match = _CONDITION.fullmatch(text)
    if not match or re.search(r"(?i)\s(and|or)\s+\w+\s*[<>=!]", match[3]):
        raise InputError(f"A --where condition is not understood. {_EXAMPLES}")
    relation = " ".join(match[2].lower().split())
    listed = relation.endswith("in")
    values = next(csv.reader([match[3].strip("()[]")], skipinitialspace=True)) if listed else [match[3]]
    return Condition(column_name(match[1]), relation, [value.strip().strip("'\"") for value in values] or [""])
