"""Single steps of the audit, for tests and benchmarks that need no run folder."""

from dataclasses import replace
from unittest.mock import patch

import polars as pl

from addictsim.addiction.carryover import FeedViews, VideoTotals, fit_design, whole_outcomes
from addictsim.addiction.days.calendar import session_table
from addictsim.addiction.days.responses import ResponseRules, conclude_responses
from addictsim.addiction.days.sums import DayRules
from addictsim.addiction.days.whole_days import Openings
from addictsim.addiction.passes import audit_partitions
from addictsim.addiction.utility import with_utility_terms
from addictsim.logs import Log, LogFacts, partitions
from addictsim.logs.engine import LocalEngine, Scratch
from addictsim.logs.partitions import Partitions
from addictsim.logs.read.reading import Reading
from addictsim.logs.read.values import rank_ids
from addictsim.logs.sessions import SessionConfig, with_sessions

ANY_SIZE = 10**12


def read_log(source, config):
    """The first pass as one partition, stopped before the views leave the order of the files."""
    reading = Reading.of(source, config).hashed()
    with patch.object(partitions, "with_sessions", lambda views, *_: views):
        return Partitions.read(reading, SessionConfig(), LocalEngine(), Scratch(), 1, ANY_SIZE).sample(ANY_SIZE)


def score_partition(views, sessions, config):
    """Sessions, split, stock and preference, for views that have click scores."""
    return with_utility_terms(with_sessions(views, sessions), config)


def audit_in_memory(log, config, seed=0):
    """The findings and the table of users, for views in session order."""
    tables = {}

    def write(table, part, rows):
        tables[table] = rows

    log = replace(log, views=log.views.with_columns(video=rank_ids(log.views["video_id"]).codes))
    return audit_partitions(Partitions.of(log), log, config, seed, LocalEngine(), write)[0], tables["users"]


def log_of(rows):
    """A generated log, with sessions, without the checks of reading."""
    views = rows.with_columns(
        pl.col("user_id", "video_id").cast(pl.String),
        pl.col.timestamp.dt.cast_time_unit("us"),
        **{name: (pl.col(f"{name}_id").rank("dense") - 1).cast(pl.Int32) for name in ("user", "video")},
    )
    profiles = views.select("user", "user_id").unique().sort("user").drop("user")
    return Log(with_sessions(views, SessionConfig()), profiles, LogFacts(rows_read=len(rows), timezone="UTC"))


def day_sums_of(log):
    """The sums of time spent and trends, without the rest of the audit."""
    sessions = session_table(log.views, log.facts)
    return DayRules.of(log, Openings.of(sessions)).measure(sessions, log.profiles["user_id"], {})[0]


def responses_of(log):
    """The habit and the rebound, without the rest of the audit. `log` may be a generated log's rows."""
    log = log if isinstance(log, Log) else log_of(log)
    feed, openings = FeedViews.of(log.views), Openings.of(session_table(log.views, log.facts))
    design, whole = fit_design(feed, False, ()), openings.whole_days()
    luck = whole_outcomes(feed, design, VideoTotals.merge(design.totals(feed))).luck
    return conclude_responses(
        ResponseRules.fit(log, luck.history, openings, whole).sums(log, luck), whole, None, len(log.views)
    )
