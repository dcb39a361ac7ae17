"""What `GET /v1/run` says of a run's policies, outcomes and profile columns."""

import polars as pl

from addictsim.addiction.days.outcomes import DAY_OUTCOMES
from addictsim.service.messages import OutcomeDescription, PolicyDescription, ProfileColumn
from addictsim.stats.small_groups import MIN_USERS
from addictsim.studies import StudyConfig
from addictsim.studies.outcomes import OUTCOMES, Outcomes
from addictsim.studies.policies import POLICIES

_LISTED_VALUES = 50
_ACROSS_DAYS = "that takes a study over days"
SESSION_OUTCOMES_OFFERED = {
    name: OutcomeDescription(
        label=name.replace("_", " ").capitalize(),
        unit=own.heading.lower(),
        spec=own.spec,
        meaning=f"A long session has over {StudyConfig().long_minutes:g} minutes of watching."
        if own.is_long
        else Outcomes.model_fields[name].description or "",
    )
    for name, own in OUTCOMES.items()
    if own.table == "time"
}
DAY_OUTCOMES_OFFERED = {
    name: OutcomeDescription(label=own.heading, unit=own.heading.lower(), spec=own.spec, meaning=own.meaning)
    for name, own in DAY_OUTCOMES.items()
}


def describe_policies(
    reasons: dict[str, str], no_days: str | None, no_night: str | None
) -> dict[str, PolicyDescription]:
    """The built-in policies. `reasons` says why some cannot be tested on sessions, and the others why this log has no
    days to play, or no nights.
    """

    def describe(name: str) -> PolicyDescription:
        kind = POLICIES[name]
        # Over days, only a change to the feed needs the simulator of sessions.
        over_days = no_night if name == "curfew" else None if kind.sets else reasons.get(name)
        return PolicyDescription(
            **kind._asdict() | {"plain_name": kind.plain_name or kind.label},
            changes_feed=not kind.sets,
            untestable=(no_days or _ACROSS_DAYS) if kind.role == "day" else reasons.get(name),
            untestable_over_days=no_days or over_days,
        )

    return {name: describe(name) for name in POLICIES}


def describe_profile(profiles: pl.DataFrame) -> dict[str, ProfileColumn]:
    """The profile columns, with the values that enough users have."""

    def describe(column: pl.Series) -> ProfileColumn:
        if column.dtype.is_numeric():
            return ProfileColumn(numeric=True, values=[])
        counts = column.cast(pl.String).drop_nulls().rename("value").value_counts().filter(pl.col("count") >= MIN_USERS)
        common = counts.sort("count", "value", descending=[True, False]).head(_LISTED_VALUES)
        return ProfileColumn(numeric=False, values=common["value"].to_list())

    return {column.name: describe(column) for column in profiles.drop("user_id")}
