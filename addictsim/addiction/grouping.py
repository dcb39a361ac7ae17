"""Which users form a group (Fig. 5, Table 2), so that nobody is left out and no small group can be singled out."""

import re
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import polars as pl

from addictsim.addiction.estimates import MIN_USERS
from addictsim.basics import Array, Record
from addictsim.logs.table import Log

MINORS, OTHERS, FREQUENCY = "under 18", "other or not stated", "viewing frequency"
MAX_LEVELS, MAX_OTHER_COLUMNS = 6, 8
"""Each further group costs every other one some power, and the report a row."""

_Ages = TypeVar("_Ages", Array, pl.Series)
_FIXED = ("gender", "age", "residence", "income")
_FREQUENCY = ([100, 200, 300], ["under 100 views", "100 to 199 views", "200 to 299 views", "300 views or more"])
_AGE = ([18, 36, 56], [MINORS, "18 to 35", "36 to 55", "56 and over"])
_PHONE_PRICE = ([2000, 4000], ["phone under ¥2,000", "phone ¥2,000 to 3,999", "phone ¥4,000 or more"])


@dataclass(frozen=True)
class Levels:
    codes: Array
    """Each user's index into `names`; -1 where the value is missing."""
    names: list[str]
    ordered: bool = False


class Minors(Record):
    assessed: bool
    statement: str


@dataclass(frozen=True)
class Grouping:
    attributes: dict[str, Levels]
    """Each puts every user into one of at least two groups of `MIN_USERS` or more."""
    not_compared: dict[str, str]
    minors: Minors

    def labels(self) -> dict[str, Array]:
        return {name: np.array(levels.names, object)[levels.codes] for name, levels in self.attributes.items()}


def is_known_age(years: _Ages) -> _Ages:
    """Platforms write 0 or 999 for an unknown age, and neither may pass for a child or a pensioner."""
    return (years > 0) & (years < 120)


def group_users(log: Log, views_per_user: Array) -> Grouping:
    frequency = _banded(views_per_user, *_FREQUENCY)
    if (np.bincount(frequency.codes) >= MIN_USERS).sum() < 2:
        frequency = _thirds(views_per_user, " views")
    columns = [name for name in _FIXED if name in log.profiles.columns]
    columns += [name for name in log.profiles.columns if name not in ("user_id", FREQUENCY, *_FIXED)]
    attributes, not_compared, others = {}, {}, 0
    for name in [FREQUENCY, *columns]:
        if name not in _FIXED and others == MAX_OTHER_COLUMNS:
            not_compared[name] = f"only {MAX_OTHER_COLUMNS} further profile columns are compared, in the table's order"
            continue
        levels = _without_small_groups(frequency if name == FREQUENCY else _levels(log, name))
        if len(levels.names) < 2:
            not_compared[name] = f"it does not give two groups of {MIN_USERS} users"
            continue
        attributes[name] = levels
        others += name not in (FREQUENCY, *_FIXED)
    return Grouping(attributes, not_compared, _minors(log, attributes))


def _levels(log: Log, name: str) -> Levels:
    column = log.profiles[name]
    if column.dtype.is_numeric():
        values = column.cast(pl.Float64).to_numpy()
        values = np.where(np.isfinite(values), values, np.nan)
        if name == "age":
            return _banded(np.where(is_known_age(values), values, np.nan), *_AGE)
        if name == "income" and (log.facts.dataset or "").startswith(("THU", "KuaiRec")):
            return _banded(values, *_PHONE_PRICE)
        distinct = np.unique(values[~np.isnan(values)])
        if len(distinct) > MAX_LEVELS:
            return _thirds(values)
        return _banded(values, distinct[1:].tolist(), [_number(value) for value in distinct])
    column = column.cast(pl.String).rename("level")
    counts = column.drop_nulls().value_counts().sort("count", "level", descending=[True, False])
    names = sorted(set(counts["level"].head(MAX_LEVELS)) - {OTHERS}, key=_reading_order)
    codes = column.replace_strict(names, range(len(names)), default=-1, return_dtype=pl.Int64).fill_null(-1)
    return Levels(codes.to_numpy(), names)


def _reading_order(label: str) -> tuple[list[int], str]:
    """By the numbers in a label, so that "[5,30)" comes before "[30,60)"."""
    return [int(digits) for digits in re.findall(r"[0-9]{1,18}", label)], label


def _banded(values: Array, cuts: list[int] | list[float], names: list[str]) -> Levels:
    return Levels(np.where(np.isnan(values), -1, np.searchsorted(cuts, values, "right")), names, ordered=True)


def _thirds(values: Array, unit: str = "") -> Levels:
    known = values[~np.isnan(values)]
    above_least = known[known > known.min()]
    if not len(above_least):
        return _banded(values, [], [_number(known[0])])
    # Where a third of the users share the least value, they are one group and the rest are still told apart.
    thirds = np.maximum(np.quantile(known, [1 / 3, 2 / 3], method="higher"), above_least.min())
    rounded = [float(f"{cut:.2g}") for cut in thirds]
    cuts = sorted(set(rounded if known.min() < rounded[0] < rounded[1] <= known.max() else thirds.tolist()))
    first, last = _number(cuts[0]), _number(cuts[-1])
    middle = [f"{first} to under {last}{unit}"] * (len(cuts) - 1)
    return _banded(values, cuts, [f"under {first}{unit}", *middle, f"{last}{unit} or more"])


def _number(value: float) -> str:
    return f"{value:,.12g}"


def _without_small_groups(levels: Levels) -> Levels:
    """Pool small groups and missing values. A small pool that was merely hidden could be had by subtraction."""
    counts = np.bincount(levels.codes + 1, minlength=len(levels.names) + 1)[1:]
    kept = np.flatnonzero(counts >= MIN_USERS)
    names, pooled = [levels.names[k] for k in kept], len(levels.codes) - counts[kept].sum()
    hosts = np.flatnonzero([name != MINORS for name in names])
    recode = np.full(len(counts) + 1, len(kept))  # the last entry is for code -1
    if pooled >= MIN_USERS:
        names.append(OTHERS)
    elif len(hosts):
        recode[:] = hosts[counts[kept[hosts]].argmax()]
        if levels.ordered:  # a few of the heaviest users would distort the lightest band
            recode[:-1] = hosts[np.abs(np.arange(len(counts))[:, None] - kept[hosts]).argmin(1)]
        for host in np.unique(recode[levels.codes[~np.isin(levels.codes, kept)]]):
            names[host] += " + a few others"
    recode[kept] = np.arange(len(kept))
    return Levels(recode[levels.codes], names)


def _minors(log: Log, attributes: dict[str, Levels]) -> Minors:
    has_ages = "age" in log.profiles.columns and log.profiles["age"].dtype.is_numeric()
    codes = _levels(log, "age").codes if has_ages else np.full(1, -1)
    minors, unknown = int((codes == 0).sum()), int((codes < 0).sum())
    if unknown == len(codes):
        return Minors(assessed=False, statement="Minors not assessed: the log gives no ages.")
    missing = f" Age is missing for {unknown / len(codes):.0%} of users, who may include minors."
    missing = missing if unknown >= MIN_USERS else ""
    if minors < MIN_USERS:
        too_few = f"Minors not assessed: fewer than {MIN_USERS} users are known to be under 18."
        return Minors(assessed=False, statement=too_few + missing)
    if "age" not in attributes:
        return Minors(assessed=True, statement="Nearly all users are under 18, so the overall figures are minors'.")
    return Minors(assessed=True, statement=f"{minors:,} users are under 18, and are reported apart.{missing}")
