"""A run or a log as an experiment needs it: the sessions of every user, however few their views."""

from functools import partial
from typing import TYPE_CHECKING

import polars as pl

from addictsim.addiction.days.whole_days import WholeDays
from addictsim.basics import InputError
from addictsim.experiments.measure import Observed, arm_labels
from addictsim.experiments.sums import Use
from addictsim.logs import LogFacts
from addictsim.logs.read import ARM
from addictsim.logs.read.dropped_rows import LIGHT_USER
from addictsim.pipeline.results import Run, Table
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


def _stored(part: "Fragment", wanted: list[str]) -> pl.DataFrame:
    return pl.DataFrame(part.to_table(columns=[name for name in wanted if name in part.physical_schema.names]))


def _stored_use(part: "Fragment", facts: LogFacts) -> Use:
    views = _stored(part, [*_CLOCK, *VIEW_COLUMNS]).with_columns(user=pl.col.user_id.rle_id().cast(pl.Int32))
    return use_of(views, views["user_id"].gather(views["user"].arg_unique()), facts)


def _stored_labels(part: "Fragment", facts: LogFacts) -> pl.DataFrame:
    return arm_labels(_stored(part, [*_CLOCK, ARM]), facts)


def whole(days: WholeDays | None) -> WholeDays:
    """Stop unless the log has whole days."""
    if days is None:
        raise InputError("The log covers no whole day for all its users, so it cannot show an experiment.")
    return days
