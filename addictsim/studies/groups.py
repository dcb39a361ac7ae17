"""The users whom a policy applies to, and the groups that outcomes are broken down by."""

import operator
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import polars as pl

from addictsim.addiction.grouping import FREQUENCY, Grouping, count_levels, find_rules, is_known_age
from addictsim.basics import Array, InputError
from addictsim.logs.table import Log
from addictsim.stats.small_groups import MIN_USERS, is_small, shown_groups
from addictsim.studies.config import Condition, StudyConfig

_ATTRIBUTES = ("age", "age_group", "gender", "residence", "income", FREQUENCY)
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "!=": operator.ne}


def in_group(profiles: pl.DataFrame, conditions: Sequence[str]) -> Array:
    """By user code, whether all of some conditions such as "age<18" hold. The last entry is for unknown users."""
    inside = np.ones(len(profiles) + 1, bool)
    for condition in conditions:
        inside &= np.append(_holds(profiles, Condition.parse(condition)).fill_null(False).to_numpy(), False)
    return inside


def _holds(profiles: pl.DataFrame, condition: Condition) -> pl.Series:
    name, sign, value = condition
    columns = [column for column in profiles.columns if column != "user_id"]
    if name not in columns:
        choices = f"choose from {', '.join(columns)}" if columns else "this log has no profile columns"
        raise InputError(f"The group names {name!r}, which is not a profile column: {choices}.")
    if re.search(r"(?i)(\s(and|or)\s|[&|,])\s*\w+\s*[<>=!]", value):
        raise InputError("The group joins several conditions: give one --group for each.")
    column, compare = profiles[name], _COMPARISONS.get(sign, operator.eq)
    if not column.dtype.is_numeric():
        if sign[0] in "<>":
            raise InputError(f"The profile column {name} holds text, which has no order: use = or != in the group.")
        return compare(column.cast(pl.String), value)
    number = pl.Series([value]).cast(pl.Float64, strict=False).item()
    if number is None:
        raise InputError(f"The profile column {name} holds numbers: compare it with one, as in {name}<18.")
    holds = compare(column.cast(pl.Float64).fill_nan(None), number)
    return holds & is_known_age(column) if name == "age" else holds


def breakdown(log: Log, config: StudyConfig) -> dict[tuple[str, str], Array]:
    """The group that the policies apply to and the audit's groups, by attribute and name, each as in `in_group`."""
    views = np.bincount(log.views["user"].to_numpy())
    rules = find_rules(replace(log, profiles=log.profiles.head(len(views))), views)
    # Newcomers have profiles but no views here, so their viewing frequency counts as not stated.
    views = np.append(views, np.full(len(log.profiles) - len(views), np.nan))
    attributes = Grouping.of(rules, count_levels(rules, log.profiles, views)).assign(log.profiles, views)
    groups = {("", config.group_name): in_group(log.profiles, config.group)} if config.group else {}
    for attribute in filter(attributes.__contains__, _ATTRIBUTES):
        levels = attributes[attribute]
        for code, name in enumerate(levels.names):
            groups[attribute, f"{attribute}: {name}"] = np.append(levels.codes == code, False)
    return groups


def count_users(person: Array) -> int:
    """How many users some sessions belong to."""
    return len(np.unique(person))


def large_enough(groups: dict[tuple[str, str], Array], user: Array) -> dict[tuple[str, str], Array]:
    """The groups with enough of these users to be worth summing."""
    users = np.unique(user)
    return {name: members for name, members in groups.items() if members[users].sum() >= MIN_USERS}


def groups_to_show(attributes: Sequence[str], members_gn: Array, person: Array, treated: Array) -> list[int]:
    """The groups that give no small set of users away, given each group's attribute and each session's user.

    A group's change comes only from its treated users, so the treated and the untreated within it count too.
    """
    users = np.unique(person, return_index=True)[1]
    members_gu, treated = members_gn[:, users], treated[users]
    sets_ku = np.stack([np.ones_like(treated), treated, ~treated])
    # With only a few untreated users, the treated are not shown apart, and no total of the untreated is known.
    sets_ku = sets_ku[: 2 if is_small(int(sets_ku[2].sum())) else 3].astype(np.int64)
    shown: list[int] = []
    for attribute in dict.fromkeys(attributes):
        rows = [g for g, own in enumerate(attributes) if own == attribute]
        counts_gk = members_gu[rows] @ sets_ku.T
        shown += compress(rows, shown_groups(counts_gk.tolist(), (sets_ku.sum(1) - counts_gk.sum(0)).tolist()))
    return shown
