"""`--where`: simple conditions, parsed and applied as data, never run as code or SQL."""

import csv
import operator
import re
from dataclasses import dataclass, replace

import polars as pl

from addictsim.basics import InputError
from addictsim.logs.read import ReadConfig, Source, column_name
from addictsim.logs.read.times import as_instants
from addictsim.logs.read.values import BLANK, as_flags, as_labels, as_numbers
from addictsim.stats.small_groups import MIN_USERS, is_plain, is_round

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CONDITION = re.compile(r"(?i)\s*([^<>=!]+?)\s*(<=|>=|!=|==?|<|>|\snot\s+in\s|\sin\s)\s*([^<>=!\s].*?)\s*")
_MOST_SHOWN_VALUES = 10
_EXAMPLES = 'Write one condition a flag, as in "surface=1", "timestamp>=2024-03-01" or "category in a,b".'
_NAMES_SOMEONE = re.compile(
    r"(^|_)(u?id|idx|uuid|user|author|creator|name|title|tags|e?mail|phone|ip|birth\w*|dob)($|_)"
)


@dataclass(frozen=True)
class Condition:
    """One `--where`."""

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

    def holders(self, column: pl.Series, user: pl.Series, config: ReadConfig, mark: str) -> list[int]:
        """How many users have each of the values. A long list is never shown, and so is not counted."""
        if self.relation in _ORDERS or len(self.values) > _MOST_SHOWN_VALUES:
            return []
        each = (replace(self, relation="=", values=[value]) for value in self.values)
        return [user.filter(one.holds(column, config, mark)).n_unique() for one in each]

    def described(self, holders: list[int], id_column: str) -> str:
        """With its values only where they cannot be one person's: those that many users have, and round limits."""
        if self.relation in _ORDERS:
            is_date = self.column == "timestamp" and re.fullmatch(r"[\d :TZ+./-]+", self.values[0])
            is_safe = bool(is_date) or (is_round(self.values[0]) and is_plain(self.values[0]))
        else:
            is_safe = min(holders, default=0) >= MIN_USERS
            is_safe &= self.column == "timestamp" or all(map(is_plain, self.values))
        if self.column == id_column or _NAMES_SOMEONE.search(self.column) or not is_safe:
            return f"a condition on {self.column}"
        relation = f" {self.relation} " if self.relation.endswith("in") else self.relation
        return f"{self.column}{relation}{', '.join(self.values)}"


def parse_condition(text: str) -> Condition:
    """Read `COLUMN RELATION VALUE`."""
    match = _CONDITION.fullmatch(text)
    if not match or re.search(r"(?i)\s(and|or)\s+\w+\s*[<>=!]", match[3]):
        raise InputError(f"A --where condition is not understood. {_EXAMPLES}")
    relation = " ".join(match[2].lower().split())
    listed = relation.endswith("in")
    values = next(csv.reader([match[3].strip("()[]")], skipinitialspace=True)) if listed else [match[3]]
    return Condition(column_name(match[1]), relation, [value.strip().strip("'\"") for value in values] or [""])
