"""Which users form a group (Fig. 5, Table 2), so that nobody is left out and no small group can be singled out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from addictsim.addiction import encode
from addictsim.basics import Array, Record
from addictsim.logs import Log
from addictsim.stats.small_groups import JOINED, MIN_USERS, is_small, no_users, public_labels

MINORS, FREQUENCY = "under 18", "viewing frequency"
RARE, NOT_STATED, OTHERS = "other values", "not stated", "rare or missing values"
"""The pools of users whose value has no group of its own, of those who have no value, and of a few of each."""
MAX_LEVELS, MAX_OTHER_COLUMNS = 6, 8
"""Each further group costs every other one some power, and the report a row."""

FIXED = ("gender", "age", "age_group", "residence", "income")
_ID_NAME = re.compile(r"(^|_)(u?id|idx|index|no|number|code|phone|mobile|tel|telephone|msisdn|imei|ssn|zip|postcode)$")
_AMOUNT_NAME = re.compile(r"income|salary|price|spend|revenue|(^|_)count($|_)")
_FREQUENCY = (["under 100 views", "100 to 199 views", "200 to 299 views", "300 views or more"], [100, 200, 300])
_AGE = ([MINORS, "18 to 35", "36 to 55", "56 and over"], [18, 36, 56])
_PHONE_PRICE = (["phone under ¥2,000", "phone ¥2,000 to 3,999", "phone ¥4,000 or more"], [2000, 4000])


@dataclass(frozen=True)
class Levels:
    """Users sorted into named groups."""

    codes: Array
    """Each user's index into `names`."""
    names: list[str]


class Minors(Record):
    """Whether users under 18 could be assessed, and a sentence that says so."""

    assessed: bool
    statement: str


@dataclass(frozen=True)
class Rule:
    """How one attribute sorts users, before any small group is pooled."""

    names: list[str]
    cuts: Sequence[float] | None = None
    """Between the bands of a number."""
    values: Sequence[str] = ()
    """Without cuts, the attribute's own label for each of `names`."""

    def codes(self, name: str, profiles: pl.DataFrame, views_per_user: Array) -> Array:
        """Each user's index into `names`: one past the end for any other value, and -1 where it is missing."""
        if self.cuts is None:
            labels = profiles[name].cast(pl.String)
            codes, stated = encode(labels, self.values), (labels != NOT_STATED).fill_null(False).to_numpy()
            return np.where(stated & (codes < 0), len(self.names), codes)
        values = views_per_user if name == FREQUENCY else _numbers(profiles[name])
        return np.where(np.isnan(values), -1, np.searchsorted(self.cuts, values, "right"))


_IDENTIFIER = Rule([], [])


def find_rules(log: Log, views_per_user: Array) -> dict[str, Rule]:
    """How each attribute sorts users. A sample of users is enough for this. Without videos, sessions count as views."""
    frequency = Rule(*_FREQUENCY)
    if not log.facts.has_videos:
        frequency = _thirds(views_per_user, " sessions")
    elif (np.bincount(frequency.codes(FREQUENCY, log.profiles, views_per_user)) >= MIN_USERS).sum() < 2:
        frequency = _thirds(views_per_user, " views")
    columns = [name for name in FIXED if name in log.profiles.columns]
    columns += [name for name in log.profiles.columns if name not in ("user_id", FREQUENCY, *FIXED)]
    return {FREQUENCY: frequency} | {name: _rule(log, name) for name in columns}


def count_levels(rules: dict[str, Rule], profiles: pl.DataFrame, views_per_user: Array) -> dict[str, Array]:
    """Each attribute's users by code + 1."""
    return {
        name: np.bincount(rule.codes(name, profiles, views_per_user) + 1, minlength=len(rule.names) + 2)
        for name, rule in rules.items()
    }


@dataclass(frozen=True)
class Grouping:
    """The groups of every attribute, once the small ones are pooled."""

    rules: dict[str, Rule]
    groups: dict[str, Levels]
    """For each compared attribute, the group of each of its rule's codes. Each of at least two has `MIN_USERS`."""
    not_compared: dict[str, str]
    minors: Minors

    @classmethod
    def of(cls, rules: dict[str, Rule], counts: dict[str, Array]) -> Grouping:
        """From the counts of the whole log."""
        groups, not_compared, others = {}, {}, 0
        for name, rule in rules.items():
            if name not in FIXED and others == MAX_OTHER_COLUMNS:
                not_compared[name] = f"only {others} further profile columns are compared, in the table's order"
                continue
            if rule == _IDENTIFIER:
                not_compared[name] = "its numbers look like ids, phone numbers or dates"
                continue
            levels = _without_small_groups(rule, counts[name])
            if len(levels.names) < 2:
                not_compared[name] = f"it does not give two groups of {MIN_USERS} users"
                continue
            groups[name] = levels
            others += name not in (FREQUENCY, *FIXED)
        ages = counts["age"] if "age" in rules and rules["age"].cuts else np.array([1, 0])
        return cls(rules, groups, not_compared, _minors(ages, "age" in groups, "age_group" in rules))

    def assign(self, profiles: pl.DataFrame, views_per_user: Array) -> dict[str, Levels]:
        """These users' groups, by attribute."""
        return {
            name: Levels(levels.codes[self.rules[name].codes(name, profiles, views_per_user)], levels.names)
            for name, levels in self.groups.items()
        }


@dataclass(frozen=True)
class GroupedUsers:
    """Each user's groups, and what could not be compared."""

    attributes: dict[str, Levels]
    not_compared: dict[str, str]
    minors: Minors


def group_users(log: Log, views_per_user: Array) -> GroupedUsers:
    """Of a log that is all in memory."""
    rules = find_rules(log, views_per_user)
    grouping = Grouping.of(rules, count_levels(rules, log.profiles, views_per_user))
    return GroupedUsers(grouping.assign(log.profiles, views_per_user), grouping.not_compared, grouping.minors)


def is_known_age[Ages: (Array, pl.Series)](years: Ages) -> Ages:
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
            return _IDENTIFIER if _identifies(name, distinct, column.count()) else _thirds(values)
        return Rule(list(public_labels([_number(value) for value in distinct]).values()), distinct[1:].tolist())
    counts = column.cast(pl.String).rename("level").drop_nulls().value_counts()
    usual = counts.sort("count", "level", descending=[True, False])["level"].head(MAX_LEVELS)
    labels = sorted(set(usual) - {RARE, NOT_STATED, OTHERS}, key=_reading_order)
    # Many users can share one user's id, as that of whoever invited them. "male" stays a label if it is a handle too.
    ids = log.profiles.get_column("user_id", default=None)
    find_users = no_users if ids is None or name in FIXED else lambda texts: ids.filter(ids.is_in(texts))
    return Rule(list(public_labels(labels, find_users).values()), values=labels)


def _identifies(name: str, distinct: Array, users: int) -> bool:
    """Whether a column's numbers name something rather than measure it, going by its header or by the numbers."""
    if _AMOUNT_NAME.search(name) and not _ID_NAME.search(name):
        return False
    whole = (distinct == distinct.round()).all()
    is_serial = len(distinct) == users and np.ptp(distinct) < 2 * users
    return bool(_ID_NAME.search(name) or (whole and (is_serial or np.median(np.abs(distinct)) >= 1e6)))


def _reading_order(label: str) -> tuple[list[int], str]:
    """By the numbers in a label, so that "[5,30)" comes before "[30,60)"."""
    return [int(digits) for digits in re.findall(r"[0-9]{1,18}", label)], label


def _thirds(values: Array, unit: str = "") -> Rule:
    known = values[~np.isnan(values)]
    above_least = known[known > known.min()]
    if not len(above_least):
        return Rule(["all"], [])
    # Where a third of the users share the least value, they are one group and the rest are still told apart.
    thirds = np.maximum(np.quantile(known, [1 / 3, 2 / 3], method="higher"), above_least.min())
    rounded = [float(f"{cut:.2g}") for cut in thirds]
    cuts = sorted(set(rounded if known.min() < rounded[0] < rounded[1] <= known.max() else thirds.tolist()))
    first, last = _number(cuts[0]), _number(cuts[-1])
    middle = [f"{first} to under {last}{unit}"] * (len(cuts) - 1)
    return Rule(list(public_labels([f"under {first}{unit}", *middle, f"{last}{unit} or more"]).values()), cuts)


def _number(value: float) -> str:
    return f"{value:,.12g}"


def _without_small_groups(rule: Rule, users: Array) -> Levels:
    """Pool the small groups. A small pool that was merely hidden could be had by subtraction."""
    counts = np.roll(users, -1)  # the last two entries are for any other value and for code -1
    kept, missing = np.flatnonzero(counts[:-2] >= MIN_USERS).tolist(), len(counts) - 1
    rare = np.setdiff1d(np.arange(missing), kept)
    members = {rule.names[k]: [k] for k in kept}
    pools = {RARE: rare.tolist(), NOT_STATED: [missing]}
    if all(counts[codes].sum() < MIN_USERS for codes in pools.values()):
        pools = {OTHERS: [*rare, missing]}
    members |= {name: codes for name, codes in pools.items() if counts[codes].sum() >= MIN_USERS}
    names, recode = list(members), np.zeros(len(counts), np.int64)
    for group, codes in enumerate(members.values()):
        recode[codes] = group
    hosts = [group for group, name in enumerate(names) if name != MINORS]
    left = [code for codes in pools.values() if is_small(counts[codes].sum()) for code in codes if counts[code]]
    for code in left if hosts else ():
        if len(names) > len(kept):  # the other pool takes them in, so that each stated value keeps its own users
            recode[code] = len(kept)
        elif rule.cuts is not None and code != missing:  # a few of the heaviest users would distort the lightest band
            recode[code] = min(hosts, key=lambda group: abs(kept[group] - code))
        else:
            recode[code] = max(hosts, key=lambda group: counts[kept[group]])
        names[recode[code]] = names[recode[code]].removesuffix(JOINED) + JOINED
    return Levels(recode, names)


def _minors(users_by_age: Array, compared: bool, coded: bool) -> Minors:
    (unknown, minors), users = users_by_age[:2].tolist(), users_by_age.sum()
    if unknown == users:
        cause = "the ages are codes or labels that do not tell who is under 18" if coded else "the log gives no ages"
        return Minors(assessed=False, statement=f"Minors not assessed: {cause}.")
    missing = f" Age is missing for {unknown / users:.0%} of users, who may include minors."
    missing = missing if unknown >= MIN_USERS else ""
    if minors < MIN_USERS:
        too_few = f"Minors not assessed: fewer than {MIN_USERS} users are known to be under 18."
        return Minors(assessed=False, statement=too_few + missing)
    if not compared:
        return Minors(assessed=True, statement="Nearly all users are under 18, so the overall figures are minors'.")
    return Minors(assessed=True, statement=f"{minors:,} users are under 18, and are reported apart.{missing}")
