"""A run or a log as an experiment needs it: the sessions of every user, however few their views."""

import tempfile
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING

import polars as pl

from addictsim.addiction.days.whole_days import Openings, WholeDays
from addictsim.basics import InputError
from addictsim.experiments.measure import Observed, arm_labels
from addictsim.experiments.sums import Use
from addictsim.logs import LogFacts
from addictsim.logs.engine import LocalEngine, Scratch
from addictsim.logs.partitions import SampleConfig, first_pass, partition_count
from addictsim.logs.read import ARM
from addictsim.logs.read.dropped_rows import LIGHT_USER
from addictsim.logs.read.reading import Reading
from addictsim.logs.sessions import SessionConfig
from addictsim.logs.tidy import TIDY_COLUMNS, tidy_pass
from addictsim.pipeline.results import Run
from addictsim.pipeline.run_tables import Table
from addictsim.store.filesystem import StoragePath
from addictsim.studies.observed import VIEW_COLUMNS, use_of

if TYPE_CHECKING:
    from pyarrow.dataset import Fragment

_CLOCK = ["user_id", "timestamp", "utc_offset_minutes"]


def observe_run(run: Run) -> Observed:
    """Nothing but the profiles is read yet."""
    audit, has_light = run.audit, run.has_table("light_views")
    facts = audit.source.model_copy(update={"sampled_feed": audit.quality.sampled_feed})
    if not has_light and any(rows and reason.startswith(LIGHT_USER) for reason, rows in facts.dropped.items()):
        raise InputError(
            "This run lacks the users who have few views, and an experiment must count them: audit the log again."
        )
    views: list[Table] = ["views", "light_views"] if has_light else ["views"]
    profiles: list[Table] = ["profiles", "light_profiles"] if has_light else ["profiles"]
    parts = [part for table in views for part in run.dataset(table).get_fragments()]
    return Observed(
        [partial(_stored_use, part, facts) for part in parts],
        pl.concat((pl.DataFrame(run.dataset(table).to_table()) for table in profiles), how="diagonal"),
        facts,
        whole(audit.whole_days),
        [partial(_stored_labels, part, facts) for part in parts if ARM in part.physical_schema.names],
    )


def _stored(part: Fragment, wanted: list[str]) -> pl.DataFrame:
    return pl.DataFrame(part.to_table(columns=[name for name in wanted if name in part.physical_schema.names]))


def _stored_use(part: Fragment, facts: LogFacts) -> Use:
    views = _stored(part, [*_CLOCK, *VIEW_COLUMNS]).with_columns(user=pl.col.user_id.rle_id().cast(pl.Int32))
    return use_of(views, views["user_id"].gather(views["user"].arg_unique()), facts)


def _stored_labels(part: Fragment, facts: LogFacts) -> pl.DataFrame:
    return arm_labels(_stored(part, [*_CLOCK, ARM]), facts)


def whole(days: WholeDays | None) -> WholeDays:
    """Stop unless the log has whole days."""
    if days is None:
        raise InputError("The log covers no whole day for all its users, so it cannot show an experiment.")
    return days


def observe_log(reading: Reading, config: SessionConfig) -> Observed:
    """Read a log as the audit would, but keep only its sessions, in memory. `reading` must drop no light user."""
    small_rows, reduced = SampleConfig().sample_views, partial(_reduced, reading)
    if reading.rows > small_rows and (tidy := tidy_pass(reading, config, reduced)):
        facts, uses, profiles = tidy.facts, tidy.results, [tidy.profiles]
        labels = _labels(reading, tidy.cleaned)
    else:

        def keep(_part: int, views: pl.DataFrame, users: pl.DataFrame) -> tuple[Use, pl.DataFrame, list[pl.DataFrame]]:
            return reduced(views, users["user_id"]), users, _labels(reading, views)

        count = partition_count(reading.rows, small_rows)
        with tempfile.TemporaryDirectory(prefix="addictsim-") as folder:
            engine = LocalEngine(Scratch(StoragePath(folder) if count > 1 else None))
            facts, _, parts = first_pass(reading, config, engine, count, small_rows, keep)
        uses, profiles = [part[0] for part in parts], [part[1] for part in parts]
        labels = [table for part in parts for table in part[2]]
    days = whole(reduce(add, (Openings.of(use.sessions) for use in uses)).whole_days())
    return Observed(_loaders(uses), pl.concat(profiles), facts, days, _loaders(labels))


def _clock(reading: Reading, views: pl.DataFrame) -> LogFacts:
    """The facts that sessions depend on, which are known before the whole log has been read."""
    return LogFacts(
        rows_read=len(views),
        timezone=reading.config.timezone,
        own_zones="utc_offset_minutes" in views.columns,
        has_videos="video_id" in reading.inputs.sources,
        watch_from_gaps=reading.config.watch_from_gaps,
    )


def _reduced(reading: Reading, views: pl.DataFrame, user_ids: pl.Series) -> Use:
    kept = [name for name in (*TIDY_COLUMNS, "utc_offset_minutes") if name in views.columns]
    return use_of(views.select(kept), user_ids, _clock(reading, views))


def _labels(reading: Reading, views: pl.DataFrame) -> list[pl.DataFrame]:
    return [arm_labels(views, _clock(reading, views))] if ARM in views.columns else []


def _loaders[Value](values: Sequence[Value]) -> list[Callable[[], Value]]:
    return [partial(values.__getitem__, number) for number in range(len(values))]
