"""An experiment from start to end, on any log that can be had as partitions of whole users."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from addictsim.addiction.days.calendar import DAY_MINUTES, local_microseconds
from addictsim.addiction.days.whole_days import WholeDays
from addictsim.addiction.groups import FREQUENCY, Levels, group_users
from addictsim.basics import Array, InputError, Mapper
from addictsim.experiments import ExperimentConfig
from addictsim.experiments.arms import Assignment
from addictsim.experiments.effects import Comparison
from addictsim.experiments.limits import Limit
from addictsim.experiments.sums import ArmSums, Design, Use
from addictsim.experiments.windows import Windows
from addictsim.logs import Log, LogFacts
from addictsim.logs.keys import keys_of, places
from addictsim.logs.read import ARM, column_name
from addictsim.logs.read.values import BLANK, as_labels
from addictsim.stats import add
from addictsim.suggestions import nearest_each

_MOST_UNKNOWN_SHARE = 0.01


@dataclass(frozen=True)
class Observed:
    """A log, as far as an experiment needs it."""

    parts: Sequence[Callable[[], Use]]
    profiles: pl.DataFrame
    """Of all its users, however few their views."""
    facts: LogFacts
    days: WholeDays
    labels: Sequence[Callable[[], pl.DataFrame]] = ()
    """Give the `arm_labels` of its parts, if its rows name arms."""

    @property
    def notes(self) -> list[str]:
        """What a reader has to know of the log."""
        notes = []
        if self.facts.sampled_feed:
            notes.append("The log holds only a sample of each feed, so its minutes and their changes are too small.")
        if not (self.facts.timezone or self.facts.own_zones):
            notes.append("Days and nights are those of UTC, as the users' time zone is not known.")
        return notes


def local_days(views: pl.DataFrame, facts: LogFacts) -> Array:
    """The day of each view, as in a session table."""
    return (local_microseconds(views, facts) // (DAY_MINUTES * 60_000_000)).astype(np.int32)


def arm_labels(views: pl.DataFrame, facts: LogFacts) -> pl.DataFrame:
    """Each `user_id` with each `arm` that their views name, or null, and the first `day` on which they do."""
    first = views.filter(pl.struct("user_id", ARM).is_first_distinct())
    return first.select("user_id", arm=ARM, day=local_days(first, facts))


def arms_in_log(log: Observed, config: ExperimentConfig, mapper: Mapper) -> pl.DataFrame:
    """An assignment table from a column of the log.

    Without --start, users start on the day on which their rows first name an arm, if earlier rows name none.
    """
    column, profiles = column_name(config.arm_column), log.profiles
    if column == ARM and log.labels:
        labels = pl.concat(mapper(operator.call, log.labels))
        if config.start is None and labels["arm"].has_nulls():
            return labels.rename({"day": "start"})
        return labels.select("user_id", "arm")
    if column not in profiles.columns or column == "user_id":
        wanted = "arm" if column == ARM else column
        near = nearest_each([wanted], set(profiles.columns) - {"user_id", "age_group"}).get(wanted)
        raise InputError(
            f"Nothing says who was in which arm, as the log has no column {column}. Give --arms FILE, with user_id and "
            f"arm, or read the log with --column {ARM}=SOURCE. To plan an experiment, give --plan."
            + (f" Did you mean --arm-column {near}?" if near else "")
        )
    return profiles.select("user_id", arm=as_labels(profiles[column], BLANK))


def compare(
    log: Observed, assignment: Assignment, config: ExperimentConfig, limits: Mapping[str, Limit], mapper: Mapper
) -> dict[str, Comparison]:
    """Each treated arm with the control, by name. `limits` are by the arms' names."""
    rows = places(assignment.keys, keys_of(log.profiles["user_id"]))
    design = Design(
        assignment,
        Windows.of(assignment.start, assignment.end, log.days.first_day, log.days.last_day),
        _groups(log, rows, len(assignment.keys), {ARM, column_name(config.arm_column)}),
        int(np.count_nonzero(rows >= 0)) < (1 - _MOST_UNKNOWN_SHARE) * len(assignment.keys),
        list(dict.fromkeys(limits.values())),
        config.cap_minutes,
    )
    with threadpool_limits(1, "blas"):  # the parts already take every core
        found, present = zip(*mapper(partial(_add_up, design), log.parts), strict=True)
    sums = reduce(add, found)
    outcomes = dict.fromkeys(name for own in sums.values() for name in own.outcomes)
    sums = add(sums, design.add_up_absent(np.concatenate(present), outcomes))
    arms = list(enumerate(assignment.names))[1:]
    return {name: Comparison(design, config.adjust, sums[0], sums[code], limits.get(name)) for code, name in arms}


def _add_up(design: Design, part: Callable[[], Use]) -> tuple[dict[int, ArmSums], Array]:
    return design.add_up(part())


def _groups(log: Observed, rows: Array, users: int, left_out: set[str]) -> dict[str, Levels]:
    """The audit's groups, for the assigned users. How much a user watched in the whole log depends on their arm."""
    profiles = log.profiles.drop(left_out, strict=False).filter(rows >= 0)
    profiles = profiles.select(column for column in profiles if column.count())
    if profiles.width < 2:
        return {}
    found, groups = group_users(Log(pl.DataFrame(), profiles, log.facts), np.ones(len(profiles))).attributes, {}
    for name in [name for name in found if name != FREQUENCY]:
        codes = np.full(users, -1)
        codes[rows[rows >= 0]] = found[name].codes
        groups[name] = Levels(codes, found[name].names)
    return groups
