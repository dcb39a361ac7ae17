"""An export's data dictionary, as a Frictionless Data Package. Its words are in dictionary.toml."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

from addictsim.addiction.days.outcomes import DAY_OUTCOMES
from addictsim.report import POINTS, Cell, Table
from addictsim.report.first_page import words
from addictsim.report.first_page.findings import log_marks
from addictsim.report.sharing import Shared
from addictsim.report.tables import all_tables, file_marks
from addictsim.stats.intervals import Interval
from addictsim.studies.outcomes import OUTCOMES, Outcomes
from addictsim.studies.results import warnings_of

_ENDS = {" low": "lower", " high": "upper"}
_SHARE, _CHANGE_IN_SHARE = "share (0.05 is 5%)", "change in a share (0.05 is 5 percentage points)"
_CHANGE = "Change in "


@cache
def _dictionary() -> dict[str, Any]:
    return tomllib.loads(files("addictsim.report").joinpath("dictionary.toml").read_text(encoding="utf-8"))


def data_package(shared: Shared, outdated: bool = False, notices: list[str] | None = None) -> dict[str, Any]:
    """For the CSV files of `aggregate_tables`: each column's meaning and unit, the period and the cautions."""
    audit, marks = shared.audit, file_marks(shared.audit.source, outdated)
    cautions = [*(notices or []), *(f"{mark}." for mark in log_marks(audit)), *audit.source.alerts]
    cautions += [caution.text for caution in audit.quality.cautions] + audit.usage_notes
    cautions += _dictionary()["cautions"]
    first, last = audit.quality.first_day, audit.quality.last_day
    return {
        "$schema": "https://datapackage.org/profiles/2.0/datapackage.json",
        "name": "addictsim-export",
        "title": ". ".join([*log_marks(audit), "Tables of an AddictSim audit"]),
        "description": f"Aggregates of {audit.users:,} users, {words.period(audit)}. They name no user.",
        **({"temporal": {"start": str(first), "end": str(last)}} if first else {}),
        "timezone": "each user's own" if audit.source.own_zones else audit.source.timezone,
        "cautions": cautions,
        "resources": [_resource(name, table.marked(marks), shared) for name, table in all_tables(shared).items()],
    }


def _resource(name: str, table: Table, shared: Shared) -> dict[str, Any]:
    entry = _dictionary()["tables"][name]
    period, cautions = _scope(name, shared)
    fields = [field for k in range(len(table.columns)) for field in _fields(name, table, k)]
    return {
        "name": name,
        "type": "table",
        "path": f"{name}.csv",
        "format": "csv",
        "mediatype": "text/csv",
        "encoding": "utf-8-sig",
        "dialect": {"csv": {"delimiter": ","}},
        "title": entry["title"],
        "period": period,
        "cautions": [*filter(None, [entry.get("caution"), *cautions])],
        "schema": {"fields": fields},
    }


def _scope(name: str, shared: Shared) -> tuple[str, list[str]]:
    """The period that a table describes, and the cautions that come from this run's results."""
    logged, experiment = words.period(shared.audit), shared.experiments.measured
    if name.startswith("days_") and (days := shared.day_study):
        assumed = dict.fromkeys(text for policy in days.main.policies.values() for text in policy.assumptions)
        return f"A forecast of the {days.days} days after {logged}", [*assumed, *days.notes]
    if name.startswith("study_") and shared.study:
        return f"Simulated sessions, from users' last ones in {logged}", warnings_of(shared.study)
    if name.startswith("experiment_") and experiment:
        return f"The experiment, from {experiment.start} to {experiment.end or 'the log’s end'}", experiment.notes
    return logged, []


def _fields(name: str, table: Table, column: int) -> list[dict[str, Any]]:
    """One field, or three for an estimate with its interval."""
    heading, spec = list(table.columns.items())[column]
    cells: list[Cell] = [row[column] for row in table.rows if row[column] is not None]
    meaning, unit = _meaning(name, heading)
    field: dict[str, Any] = {"name": heading, "type": "string", "description": meaning}
    if not table.is_numeric(column) and (cells or not spec):
        return [field]
    field["type"] = "integer" if cells and all(isinstance(cell, int) for cell in cells) else "number"
    field["unit"] = _CHANGE_IN_SHARE if spec.endswith(POINTS) else unit or (_SHARE if spec.endswith("%") else "none")
    if texts := [*dict.fromkeys(cell for cell in cells if isinstance(cell, str))]:
        field["missingValues"] = ["", *texts]
    if not any(isinstance(cell, Interval) for cell in cells):
        return [field]
    ends = {heading + end: f"The {side} end of the 95% interval of “{heading}”." for end, side in _ENDS.items()}
    return [field, *(field | {"name": own, "description": text} for own, text in ends.items())]


def _meaning(name: str, heading: str) -> tuple[str, str]:
    """A column's description and unit: the table's own, an outcome's, one that tables share, or the table's default."""
    entry = _dictionary()["tables"][name]
    known = _dictionary()["columns"] | _outcomes(name) | entry.get("columns", {})
    known = {own.lower(): text for own, text in known.items()}
    if text := known.get(heading.lower()):
        return _split(text)
    # A study's relief names its group in brackets.
    level = re.sub(r"^everyone's | \(.*\)$", "", heading.removeprefix(_CHANGE)).lower()
    if heading.startswith(_CHANGE) and level in known:
        meaning, unit = _split(known[level])
        against = "the control arm" if name.startswith("experiment_") else "the baseline"
        return f"A change from {against}, not a level. The level is: {meaning}", unit
    return _split(entry["others"])


def _outcomes(name: str) -> dict[str, str]:
    """From the registries, so that an outcome that is added there is described too."""
    if name.startswith(("days_", "experiment_")):
        units = {"minutes_per_day": "minutes", "night_minutes_per_day": "minutes", "opens_per_day": "sessions"}
        return {own.heading: f"{own.meaning} [{units.get(key, '')}]" for key, own in DAY_OUTCOMES.items()}
    if name.startswith("study_"):
        described = {
            own.heading: Outcomes.model_fields[key].description or own.heading for key, own in OUTCOMES.items()
        }
        return described | _dictionary()["session_outcomes"]
    return {}


def _split(text: str) -> tuple[str, str]:
    """The unit stands in square brackets at the end."""
    meaning, _, unit = text.partition(" [")
    return " ".join(meaning.split()), unit.removesuffix("]")
