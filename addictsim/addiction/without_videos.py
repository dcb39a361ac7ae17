"""The audit of a log that names no videos. It has every result across days, and none for single views."""

import operator
from functools import partial, reduce
from typing import Any

import numpy as np
import polars as pl

from addictsim.addiction.carryover import Carryover
from addictsim.addiction.days.calendar import session_table
from addictsim.addiction.days.sums import DayRules, DaySums
from addictsim.addiction.days.verdicts import USUALLY_NEEDED, Habit, Rebound
from addictsim.addiction.days.whole_days import Openings
from addictsim.addiction.findings import Audit, Writer, common_findings, stored_sessions
from addictsim.addiction.groups import Grouping, Rule, count_levels, find_rules
from addictsim.addiction.quality import Coverage, VideoCounts, assess_quality
from addictsim.addiction.utility import UtilityConfig
from addictsim.addiction.utility.curve import Pooled
from addictsim.basics import Array, Progress
from addictsim.logs import Log
from addictsim.logs.engine import Engine
from addictsim.logs.partitions import Partitions
from addictsim.stats import add

_NO_VIDEOS = "The log names no videos, so it cannot show what one view does to the next. A row for each view would."
_NO_LUCK = f"Without videos there is no luck of the feed to tell cause from coincidence. {USUALLY_NEEDED}"


def audit_without_videos(
    partitions: Partitions, sample: Log, config: UtilityConfig, engine: Engine, write: Writer, progress: Progress
) -> Audit:
    """In two passes: the log's extent and the size of each group, and then each user's measures."""
    rules = find_rules(sample, _sessions_per_user(sample))
    coverage, openings, levels = reduce(add, partitions.map(engine, partial(_count, rules, write)))
    progress(1, 2)
    grouping, day_rules = Grouping.of(rules, levels), DayRules.of(sample, openings)
    days = reduce(operator.add, partitions.map(engine, partial(_measure, grouping, day_rules, write)))
    quality = assess_quality(sample.views, coverage, VideoCounts(0, 0), sample.facts, days.everyone.users, True)
    return Audit(
        **common_findings(sample, coverage, quality, grouping, day_rules, days),
        users_not_identified=days.everyone.users,
        pooled=Pooled.unfitted(),
        carryover=Carryover(reason=_NO_VIDEOS, long_memory={"reason": _NO_VIDEOS}, persistence=None),
        click_auc=None,
        curve=None,
        robustness=None,
        per_user=None,
        settings=config,
        habit=Habit.unknown(_NO_LUCK),
        rebound=Rebound.unknown(_NO_LUCK),
    )


def _sessions_per_user(log: Log) -> Array:
    return np.bincount(log.views["user"].to_numpy(), log.views["position"].to_numpy() == 0)


def _count(rules: dict[str, Rule], write: Writer, part: int, log: Log) -> list[Any]:
    sessions = session_table(log.views, log.facts)
    write("views", part, log.views)
    write("profiles", part, log.profiles)
    write("sessions", part, stored_sessions(sessions, log))
    return [Coverage.of(log.views), Openings.of(sessions), count_levels(rules, log.profiles, _sessions_per_user(log))]


def _measure(grouping: Grouping, rules: DayRules, write: Writer, part: int, log: Log) -> DaySums:
    ids, groups = log.profiles["user_id"], grouping.assign(log.profiles, _sessions_per_user(log))
    sums, columns = rules.measure(session_table(log.views, log.facts), ids, groups)
    write(
        "users",
        part,
        pl.DataFrame({"user_id": ids, "views": np.bincount(log.views["user"].to_numpy())}).hstack(columns),
    )
    return sums
