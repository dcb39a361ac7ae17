"""What regulators ask for: time and sessions a day, use at night, and long sessions."""

import numpy as np
import polars as pl

from addictsim.addiction.days.calendar import NIGHT_HOURS, local_microseconds
from addictsim.addiction.quality import Quality
from addictsim.basics import Array, Record
from addictsim.logs import LogFacts
from addictsim.stats import Ratio
from addictsim.stats.intervals import Interval, wilson
from addictsim.stats.small_groups import MIN_USERS

LONG_SESSION_MINUTES = 20.0
"""Of watch time."""

_MOST_LOST_SHARE = 0.1
_DAILY = ("minutes_per_day", "sessions_per_day")


class Usage(Record):
    """A figure that the log cannot give is null. A day is one on which the user watched something."""

    minutes_per_day: Interval | None = None
    sessions_per_day: Interval | None = None
    night_share: Interval | None = None
    """The share of watch time in views that start between 22:00 and 06:00, in the users' time zone."""
    long_session_share: Interval | None = None


def usage_of(ratios: dict[str, Ratio], withheld: dict[str, str]) -> Usage:
    """The figures that are not withheld, with their intervals."""
    figures = {}
    for name in ratios.keys() - withheld.keys():
        figure = ratios[name].interval(0.0, np.inf if name in _DAILY else 1.0)
        if figure and name not in _DAILY and figure.low == figure.high:
            # Seeing no long session among a few users does not show that there are none.
            figure = wilson(figure.mean, ratios[name].users)
        figures[name] = figure
    return Usage(**figures)


def user_totals(views: pl.DataFrame, facts: LogFacts) -> dict[str, tuple[Array, Array]]:
    """Each user's numerator and denominator, for every figure."""
    day, time_of_day_us = np.divmod(local_microseconds(views, facts), 86_400_000_000)
    user, minutes = views["user"].to_numpy(), views["watch_seconds"].to_numpy() / 60
    night = (time_of_day_us >= NIGHT_HOURS[0] * 3.6e9) | (time_of_day_us < NIGHT_HOURS[1] * 3.6e9)
    zoned = minutes * views["utc_offset_minutes"].is_not_null().to_numpy() if facts.own_zones else minutes
    starts = np.flatnonzero(views["position"].to_numpy() == 0)
    long = np.add.reduceat(minutes, starts) >= LONG_SESSION_MINUTES
    # Sessions with their own ids can overlap, so a user's days are not always in order.
    user_day = (user.astype(np.int64) << 32) + (day - day.min())
    days = np.bincount(np.unique(user_day[np.diff(user_day, prepend=-1) != 0]) >> 32)
    watched, sessions = np.bincount(user, minutes), np.bincount(user[starts])
    return {
        "minutes_per_day": (watched, days),
        "sessions_per_day": (sessions, days),
        "night_share": (np.bincount(user, zoned * night), np.bincount(user, zoned)),
        "long_session_share": (np.bincount(user[starts], long), sessions),
    }


def usage_limits(
    sample: pl.DataFrame, facts: LogFacts, quality: Quality, users: int
) -> tuple[dict[str, str], list[str]]:
    """Why each figure that the log cannot give is withheld, and notes on the others."""
    time_of_day_us = local_microseconds(sample, facts) % 86_400_000_000
    withheld = _withheld(facts, quality, users, has_times=time_of_day_us.min() < time_of_day_us.max())
    notes = []
    if "minutes_per_day" not in withheld and (facts.relative_clock or not (facts.timezone or facts.own_zones)):
        notes.append("The users' midnight is not known, so a day is 24 hours from an arbitrary start.")
    if "night_share" not in withheld and quality.sampled_feed:
        notes.append("Night use is that of the logged views, and holds for all views only if logging ignored the hour.")
    if any(rows and "--where" in reason for reason, rows in facts.dropped.items()):
        notes.append("Only the rows that --where selected count, so a user's whole time may be greater.")
    return withheld, notes


def _withheld(facts: LogFacts, quality: Quality, users: int, has_times: bool) -> dict[str, str]:
    everything, totals = tuple(Usage.model_fields), (*_DAILY, "long_session_share")
    # Anonymous rows are other people's, unless they have left holes in the sessions of those who remain.
    gap, watched = quality.median_gap_seconds or 0.0, quality.median_watched_seconds or 0.0
    lost = facts.lost_share + facts.anonymous_share * (gap > 1.2 * watched + 2)
    rules = [
        (users < MIN_USERS, everything, f"the log has fewer than {MIN_USERS} users"),
        (facts.sampled_feed, totals, "the log holds only a sample of each feed, so totals would be too low"),
        (quality.sampled_feed, totals, "the log seems to omit many views, so totals could be far too low"),
        (lost > _MOST_LOST_SHARE, totals, f"{lost:.0%} of the rows are unusable, so totals would be too low"),
        (quality.span_days < 0.9, _DAILY, "the log covers less than a day"),
        (facts.relative_clock, ("night_share",), "the log's clock has an unknown zero"),
        (not has_times, everything[1:], "the timestamps have no time of day"),
        (
            not (facts.timezone or facts.own_zones),
            ("night_share",),
            "the users' time zone is not known (give --timezone)",
        ),
    ]
    return {name: reason for applies, names, reason in reversed(rules) if applies for name in names}
