"""Use across days: time spent, returns, trends, rebound and habit. Here are the figures, and when they are withheld."""

import numpy as np
import polars as pl

from addictsim.addiction.days.calendar import local_microseconds
from addictsim.addiction.days.measures import MEASURES, WAIT
from addictsim.addiction.days.outcomes import WEEK
from addictsim.addiction.days.whole_days import WholeDays
from addictsim.addiction.quality import Quality
from addictsim.basics import Record
from addictsim.logs import LogFacts
from addictsim.logs.read.dropped_rows import LIGHT_USER
from addictsim.stats import Ratio
from addictsim.stats.intervals import Interval, wilson
from addictsim.stats.small_groups import MIN_USERS
from addictsim.stats.waits import MedianWait

type Figure = Ratio | MedianWait
TRENDS = "trends"
"""Beside the names of `Usage`'s figures, what else can be withheld."""
_MOST_LOST_SHARE = 0.1
_EVERYTHING = (*MEASURES, TRENDS)
_AT_NIGHT = ("night_share", "night_minutes_per_day")
_TOTALS = tuple(name for name in _EVERYTHING if name != "night_share")
_DAILY = tuple(name for name in _TOTALS if name != "long_session_share")
_BY_THE_CLOCK = (*_AT_NIGHT, "sessions_per_day", "long_session_share", WAIT)
type _Rule = tuple[bool, tuple[str, ...], str]


class Usage(Record):
    """A figure that the log cannot give is null. A day is one on which the user watched something."""

    minutes_per_day: Interval | None = None
    sessions_per_day: Interval | None = None
    """How many times the app is opened."""
    night_share: Interval | None = None
    """The share of watch time between 22:00 and 06:00, in the users' time zone."""
    long_session_share: Interval | None = None
    over_60_share: Interval | None = None
    """The share of days with more than 60 minutes."""
    over_120_share: Interval | None = None
    night_minutes_per_day: Interval | None = None
    hours_to_next_session: Interval | None = None
    """The median over sessions. A wait that the end of the log cut short counts as at least that long."""
    active_share: Interval | None = None
    """The share of days with any use, from the day after each user's first to the log's last."""
    longest_streak_days: Interval | None = None
    """The mean of each user's longest run of active days. It grows with the length of the log."""
    retention: Interval | None = None
    """The share of the users of the log's first week who are active in its last."""


def share_interval(ratio: Figure) -> Interval | None:
    """Seeing none of something among a few users does not show that there are none."""
    share = ratio.interval(0.0, 1.0)
    return wilson(share.mean, ratio.users) if share and share.high - share.low < 1e-9 else share


def usage_of(figures: dict[str, Figure]) -> Usage:
    """These figures with their intervals."""
    return Usage(
        **{n: share_interval(own) if MEASURES[n].is_share else own.interval(0.0) for n, own in figures.items()}
    )


def meaningless(sample: pl.DataFrame, facts: LogFacts, whole: WholeDays | None) -> dict[str, str]:
    """Why each figure that the log cannot give even for one user is withheld."""
    time_of_day_us = local_microseconds(sample, facts) % 86_400_000_000
    has_times = time_of_day_us.any() if facts.whole_sessions else np.ptp(time_of_day_us) > 0
    days, has_zone = whole.count if whole else 0, bool(facts.timezone or facts.own_zones)
    rules: list[_Rule] = [
        (facts.sampled_feed, _TOTALS, "the log holds only a sample of each feed, so totals would be too low"),
        (facts.relative_clock, _AT_NIGHT, "the log's clock has an unknown zero"),
        (not has_times, _BY_THE_CLOCK, "the timestamps have no time of day"),
        (not has_zone, _AT_NIGHT, "the users' time zone is not known (give --timezone)"),
        (facts.donated, ("retention", TRENDS), "donated histories cover different periods, and all end in use"),
        (days < 2 * WEEK, ("retention",), "the log covers fewer than 14 whole days"),
        (days < 3 * WEEK, (TRENDS,), "the log covers fewer than 21 whole days"),
    ]
    return _first_reasons(rules)


def usage_limits(
    meaningless: dict[str, str], facts: LogFacts, quality: Quality, users: int
) -> tuple[dict[str, str], list[str]]:
    """Why each figure that the log cannot give for a group of users is withheld, and notes on the others."""
    # Anonymous rows are other people's, unless they have left holes in the sessions of those who remain.
    gap, watched = quality.median_gap_seconds or 0.0, quality.median_watched_seconds or 0.0
    lost = facts.lost_share + facts.anonymous_share * (gap > 1.2 * watched + 2)
    seems_sampled = quality.sampled_feed and not facts.sampled_feed
    rules: list[_Rule] = [
        (users < MIN_USERS, _EVERYTHING, f"the log has fewer than {MIN_USERS} users"),
        (seems_sampled, _TOTALS, "the log seems to omit many views, so totals could be far too low"),
        *((True, (name,), reason) for name, reason in meaningless.items()),
        (lost > _MOST_LOST_SHARE, _TOTALS, f"{lost:.0%} of the rows are unusable, so totals would be too low"),
        (quality.span_days < 0.9, _DAILY, "the log covers less than a day"),
    ]
    withheld, notes = _first_reasons(rules), []
    if "minutes_per_day" not in withheld and (facts.relative_clock or not (facts.timezone or facts.own_zones)):
        notes.append("The users' midnight is not known, so a day is 24 hours from an arbitrary start.")
    if "night_share" not in withheld and quality.sampled_feed:
        notes.append("Night use is that of the logged views, and holds for all views only if logging ignored the hour.")
    if any(rows and "--where" in reason for reason, rows in facts.dropped.items()):
        notes.append("Only the rows that --where selected count, so a user's whole time may be greater.")
    if "retention" not in withheld and any(reason.startswith(LIGHT_USER) for reason in facts.dropped):
        notes.append("Users with too few views are left out, which raises retention. --min-views 1 keeps them.")
    return withheld, notes


def _first_reasons(rules: list[_Rule]) -> dict[str, str]:
    return {name: reason for applies, names, reason in reversed(rules) if applies for name in names}
