"""The audit: everything that is found in one log, as aggregates that name no user."""

from collections.abc import Callable
from typing import Any

import polars as pl

from addictsim.addiction.carryover import Carryover
from addictsim.addiction.days import TRENDS, Usage, usage_limits, usage_of
from addictsim.addiction.days.sums import DayRules, DaySums
from addictsim.addiction.days.trends import Trend
from addictsim.addiction.days.verdicts import Habit, Rebound
from addictsim.addiction.days.whole_days import WholeDays
from addictsim.addiction.donations import Donation
from addictsim.addiction.groups import Grouping, Minors
from addictsim.addiction.groups.cohorts import Cohort, describe_cohorts
from addictsim.addiction.quality import Coverage, Quality
from addictsim.addiction.utility import UtilityConfig
from addictsim.addiction.utility.curve import (
    Curve,
    Pooled,
    Robustness,
)
from addictsim.addiction.utility.shrinkage import PerUser
from addictsim.basics import Record
from addictsim.logs import Log, LogFacts
from addictsim.stats.intervals import Interval

type Writer = Callable[[str, int, pl.DataFrame], None]
"""Takes one partition's rows of `views`, `profiles`, `sessions`, `users` or `videos`."""


class SampleSize(Record):
    """What a large log's models were fitted to."""

    users: int
    views: int


class Audit(Record):
    """audit.json. `curve`, `robustness` and `per_user` are null where the log is too thin or has no videos."""

    rows_read: int
    views: int
    users: int
    sessions: int
    dropped: dict[str, int]
    users_not_identified: int
    """Users whose own views cannot tell a, b and w apart. Their raw fit is null."""
    pooled: Pooled
    carryover: Carryover
    click_auc: Interval | None
    """The NFM's, on views that it did not train on; null where the log has its own click score."""
    curve: Curve | None
    robustness: Robustness | None
    per_user: PerUser | None
    usage: Usage
    usage_withheld: dict[str, str]
    """Why each missing figure of `usage` is missing, and under "trends" why those are."""
    usage_notes: list[str]
    minors: Minors
    groups: list[Cohort]
    not_compared: dict[str, str]
    """Why a profile column has no groups."""
    quality: Quality
    source: LogFacts
    settings: UtilityConfig
    sample: SampleSize | None = None
    """What the models of a streamed log were fitted to. Null where that is the whole log."""
    habit: Habit = Habit()
    rebound: Rebound = Rebound()
    whole_days: WholeDays | None = None
    """Null where no day is whole, or where the users share no period."""
    trend: Trend | None = None
    """Of the users of the first week."""
    heavy_trend: Trend | None = None
    """Of the heaviest tenth of them."""
    donation: Donation | None = None
    """Null unless the source was personal exports."""


def common_findings(
    sample: Log, coverage: Coverage, quality: Quality, grouping: Grouping, rules: DayRules, days: DaySums
) -> dict[str, Any]:
    """The fields of `Audit` that need no videos."""
    facts, everyone = sample.facts, days.everyone
    withheld, notes = usage_limits(rules.meaningless, facts, quality, everyone.users)
    trends = [own.describe() if own and TRENDS not in withheld else None for own in (everyone.trend, days.heavy)]
    is_sample = len(sample.views) < coverage.views
    return {
        "rows_read": facts.rows_read,
        "views": coverage.views,
        "users": everyone.users,
        "sessions": coverage.sessions,
        "dropped": facts.dropped,
        "usage": usage_of({name: own for name, own in everyone.figures.items() if name not in withheld}),
        "usage_withheld": withheld,
        "usage_notes": notes,
        "minors": grouping.minors,
        "groups": describe_cohorts(days.groups, withheld),
        "not_compared": grouping.not_compared,
        "quality": quality,
        "source": facts,
        "sample": SampleSize(users=len(sample.profiles), views=len(sample.views)) if is_sample else None,
        "whole_days": rules.whole,
        "trend": trends[0],
        "heavy_trend": trends[1],
    }


def stored_sessions(sessions: pl.DataFrame, log: Log) -> pl.DataFrame:
    """A partition's session table with its users' ids, for sessions.parquet."""
    return sessions.select(log.profiles["user_id"].gather(sessions["user"]), pl.all())
