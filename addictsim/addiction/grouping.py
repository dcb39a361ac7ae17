"""Which users form a group (Fig. 5, Table 2), so that nobody is left out and no small group can be singled out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import polars as pl

from addictsim.addiction.catalog import encode
from addictsim.addiction.estimates import MIN_USERS
from addictsim.basics import Array, Record
from addictsim.logs.table import Log

MINORS, OTHERS, FREQUENCY = "under 18", "other or not stated", "viewing frequency"
MAX_LEVELS, MAX_OTHER_COLUMNS = 6, 8
"""Each further group costs every other one some power, and the report a row."""

_Ages = TypeVar("_Ages", Array, pl.Series)
_FIXED = ("gender", "age", "residence", "income")
_FREQUENCY = (["under 100 views", "100 to 199 views", "200 to 299 views", "300 views or more"], [100, 200, 300])
_AGE = ([MINORS, "18 to 35", "36 to 55", "56 and over"], [18, 36, 56])
_PHONE_PRICE = (["phone under ¥2,000", "phone ¥2,000 to 3,999", "phone ¥4,000 or more"], [2000, 4000])


@dataclass(frozen=True)
class Levels:
    codes: Array
    """Each user's index into `names`."""
    names: list[str]


class Minors(Record):
    assessed: bool
    statement: str


@dataclass(frozen=True)
class Rule:
    """How one attribute sorts users, before any small group is pooled."""

    names: list[str]
    cuts: Sequence[float] | None = None
    """Between the bands of a number. Without them, `names` are the attribute's own labels."""

    def codes(self, name: str, profiles: pl.DataFrame, views_per_user: Array) -> Array:
        """Each user's index into `names`; -1 where the value is missing."""
        if self.cuts is None:
            return encode(profiles[name].cast(pl.String), self.names)
        values = views_per_user if name == FREQUENCY else _numbers(profiles[name])
        return np.where(np.isnan(values), -1, np.searchsorted(self.cuts, values, "right"))


def find_rules(log: Log, views_per_user: Array) -> dict[str, Rule]:
    """A sample of users is enough for this."""
    frequency = Rule(*_FREQUENCY)
    if (np.bincount(frequency.codes(FREQUENCY, log.profiles, views_per_user)) >= MIN_USERS).sum() < 2:
        frequency = _thirds(views_per_user, " views")
    columns = [name for name in _FIXED if name in log.profiles.columns]
    columns += [name for name in log.profiles.columns if name not in ("user_id", FREQUENCY, *_FIXED)]
    return {FREQUENCY: frequency} | {name: _rule(log, name) for name in columns}


def count_levels(rules: dict[str, Rule], profiles: pl.DataFrame, views_per_user: Array) -> dict[str, Array]:
    """Each attribute's users by code + 1."""
    return {
        name: np.bincount(rule.codes(name, profiles, views_per_user) + 1, minlength=len(rule.names) + 1)
        for name, rule in rules.items()
    }


@dataclass(frozen=True)
class Grouping:
    rules: dict[str, Rule]
    groups: dict[str, Levels]
    """For each compared attribute, the group of each of its rule's codes. Each of at least two has `MIN_USERS`."""
    not_compared: dict[str, str]
    minors: Minors

    @classmethod
    def of(cls, rules: dict[str, Rule], counts: dict[str, Array]) -> "Grouping":
        groups, not_compared, others = {}, {}, 0
        for name, rule in rules.items():
            if name not in _FIXED and others == MAX_OTHER_COLUMNS:
                not_compared[name] = f"only {others} further profile columns are compared, in the table's order"
                continue
            levels = _without_small_groups(rule, counts[name])
            if len(levels.names) < 2:
                not_compared[name] = f"it does not give two groups of {MIN_USERS} users"
                continue
            groups[name] = levels
            others += name not in (FREQUENCY, *_FIXED)
        ages = counts["age"] if "age" in rules and rules["age"].cuts else np.array([1, 0])
        return cls(rules, groups, not_compared, _minors(ages, "age" in groups))

    def assign(self, profiles: pl.DataFrame, views_per_user: Array) -> dict[str, Levels]:
        return {
            name: Levels(levels.codes[self.rules[name].codes(name, profiles, views_per_user)], levels.names)
            for name, levels in self.groups.items()
        }


@dataclass(frozen=True)
class GroupedUsers:
    attributes: dict[str, Levels]
    not_compared: dict[str, str]
    minors: Minors


def group_users(log: Log, views_per_user: Array) -> GroupedUsers:
    """Of a log that is all in memory."""
    rules = find_rules(log, views_per_user)
    grouping = Grouping.of(rules, count_levels(rules, log.profiles, views_per_user))
    return GroupedUsers(grouping.assign(log.profiles, views_per_user), grouping.not_compared, grouping.minors)


def is_known_age(years: _Ages) -> _Ages:
    """Platforms write 0 or 999 for an unknown age, and neither may pass for a child or a pensioner."""
    return (years > 0) & (years < 120)


def _numbers(column: pl.Series) -> Array:
    values = column.cast(pl.Float64).to_numpy()
    return np.where(is_known_age(values) if column.name == "age" else np.isfinite(values), values, np.nan)


def _rule(log: Log, name: str) -> Rule:
    column = log.profiles[name]
    if column.dtype.is_numeric():
        values = _numbers(column)
        if name == "age":
            return Rule(*_AGE)
        if name == "income" and (log.facts.dataset or "").startswith(("THU", "KuaiRec")):
            return Rule(*_PHONE_PRICE)
        distinct = np.unique(values[~np.isnan(values)])
        if len(distinct) > MAX_LEVELS:
            return _thirds(values)
        return Rule([_number(value) for value in distinct], distinct[1:].tolist())
    counts = column.cast(pl.String).rename("level").drop_nulls().value_counts()
    usual = counts.sort("count", "level", descending=[True, False])["level"].head(MAX_LEVELS)
    return Rule(sorted(set(usual) - {OTHERS}, key=_reading_order))


def _reading_order(label: str) -> tuple[list[int], str]:
    """By the numbers in a label, so that "[5,30)" comes before "[30,60)"."""
    return [int(digits) for digits in re.findall(r"[0-9]{1,18}", label)], label


def _thirds(values: Array, unit: str = "") -> Rule:
    known = values[~np.isnan(values)]
    above_least = known[known > known.min()]
    if not len(above_least):
        return Rule([_number(known[0])], [])
    # Where a third of the users share the least value, they are one group and the rest are still told apart.
    thirds = np.maximum(np.quantile(known, [1 / 3, 2 / 3], method="higher"), above_least.min())
    rounded = [float(f"{cut:.2g}") for cut in thirds]
    cuts = sorted(set(rounded if known.min() < rounded[0] < rounded[1] <= known.max() else thirds.tolist()))
    first, last = _number(cuts[0]), _number(cuts[-1])
    middle = [f"{first} to under {last}{unit}"] * (len(cuts) - 1)
    return Rule([f"under {first}{unit}", *middle, f"{last}{unit} or more"], cuts)


def _number(value: float) -> str:
    return f"{value:,.12g}"


def _without_small_groups(rule: Rule, users: Array) -> Levels:
    """Pool small groups and missing values. A small pool that was merely hidden could be had by subtraction."""
    counts = np.roll(users, -1)  # the last entry is for code -1
    kept = np.flatnonzero(counts[:-1] >= MIN_USERS)
    names, pooled = [rule.names[k] for k in kept], np.setdiff1d(np.flatnonzero(counts), kept)
    hosts = np.flatnonzero([name != MINORS for name in names])
    recode = np.full(len(counts), len(kept))
    if counts[pooled].sum() >= MIN_USERS:
        names.append(OTHERS)
    elif len(hosts):
        recode[:] = hosts[counts[kept[hosts]].argmax()]
        if rule.cuts is not None:  # a few of the heaviest users would distort the lightest band
            recode[:-1] = hosts[np.abs(np.arange(len(counts) - 1)[:, None] - kept[hosts]).argmin(1)]
        for host in np.unique(recode[pooled]):
            names[host] += " + a few others"
    recode[kept] = np.arange(len(kept))
    return Levels(recode, names)


def _minors(users_by_age: Array, compared: bool) -> Minors:
    (unknown, minors), users = users_by_age[:2].tolist(), users_by_age.sum()
    if unknown == users:
        return Minors(assessed=False, statement="Minors not assessed: the log gives no ages.")
    missing = f" Age is missing for {unknown / users:.0%} of users, who may include minors."
    missing = missing if unknown >= MIN_USERS else ""
    if minors < MIN_USERS:
        too_few = f"Minors not assessed: fewer than {MIN_USERS} users are known to be under 18."
        return Minors(assessed=False, statement=too_few + missing)
    if not compared:
        return Minors(assessed=True, statement="Nearly all users are under 18, so the overall figures are minors'.")
    return Minors(assessed=True, statement=f"{minors:,} users are under 18, and are reported apart.{missing}")
