"""The users whom a policy applies to, and the groups that outcomes are broken down by."""

import operator
from dataclasses import replace

import numpy as np
import polars as pl

from addictsim.addiction.estimates import MIN_USERS
from addictsim.addiction.grouping import FREQUENCY, Grouping, count_levels, find_rules, is_known_age
from addictsim.basics import Array, InputError
from addictsim.logs.table import Log
from addictsim.studies.config import GROUP_RULE

_ATTRIBUTES = ("age", "gender", "residence", "income", FREQUENCY)
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "!=": operator.ne}


def in_group(profiles: pl.DataFrame, rule: str | None) -> Array:
    """By user code, whether a rule such as "age<18" holds. The last entry is for unknown users."""
    match = rule and GROUP_RULE.fullmatch(rule)
    if not match:
        return np.ones(len(profiles) + 1, bool)
    name, sign, text = match.groups()
    columns = [column for column in profiles.columns if column != "user_id"]
    if name not in columns:
        choices = f"choose from {', '.join(columns)}" if columns else "this log has no profile columns"
        raise InputError(f"The group names {name!r}, which is not a profile column: {choices}.")
    column, value = profiles[name], text.strip("'\"")
    compare = _COMPARISONS.get(sign, operator.eq)
    if column.dtype.is_numeric():
        number = pl.Series([value]).cast(pl.Float64, strict=False).item()
        if number is None:
            raise InputError(
                f"The profile column {name} holds numbers, and {value!r} is not one: write, say, {name}<18."
            )
        holds = compare(column.cast(pl.Float64).fill_nan(None), number)
        if name == "age":  # platforms write 0 or 999 for an unknown age
            holds &= is_known_age(column)
    elif sign[0] in "<>":
        raise InputError(f"The profile column {name} holds text, which has no order: use = or != in the group.")
    else:
        holds = compare(column.cast(pl.String), value)
    return np.append(holds.fill_null(False).to_numpy(), False)


def breakdown(log: Log, rule: str | None) -> dict[str, Array]:
    """The audit's groups and the one that the policies apply to, each as in `in_group`."""
    views = np.bincount(log.views["user"].to_numpy())
    rules = find_rules(replace(log, profiles=log.profiles.head(len(views))), views)
    # Newcomers have profiles but no views here, so their viewing frequency counts as not stated.
    views = np.append(views, np.full(len(log.profiles) - len(views), np.nan))
    attributes = Grouping.of(rules, count_levels(rules, log.profiles, views)).assign(log.profiles, views)
    groups = {rule: in_group(log.profiles, rule)} if rule else {}
    for attribute in filter(attributes.__contains__, _ATTRIBUTES):
        levels = attributes[attribute]
        groups |= {f"{attribute}: {name}": np.append(levels.codes == k, False) for k, name in enumerate(levels.names)}
    return groups


def count_users(person: Array) -> int:
    return len(np.unique(person))


def large_enough(groups: dict[str, Array], user: Array) -> dict[str, Array]:
    """The groups with enough of these users to be shown."""
    users = np.unique(user)
    return {name: members for name, members in groups.items() if members[users].sum() >= MIN_USERS}
