"""The charts of a study over days."""

from addictsim.report import Table
from addictsim.report.charts import Chart, Panel, PlotChart, Series, colour_of
from addictsim.report.charts.axes import Axis
from addictsim.report.day_studies import audiences, day_study_tables, policies_of
from addictsim.report.figures import table_forest
from addictsim.studies.days.results import DayStudy

_DRAWN_POLICIES = 4


def day_study_figures(study: DayStudy) -> dict[str, Chart]:
    """Those that the study has the policies for."""
    if not (policies := policies_of(study)):
        return {}
    causes = day_study_tables(study)["days_causes"]
    whose = study.group if study.group in policies[0].groups else causes.rows[0][0]
    rows = [row[1:] for row in causes.rows if row[0] == whose]
    found: dict[str, Chart] = {"days_causes": table_forest(Table(dict(list(causes.columns.items())[1:]), rows))}
    if study.days > 1:
        found["days_by_day"] = by_day(study, str(whose))
    return found


def by_day(study: DayStudy, audience: str) -> PlotChart:
    """The change in minutes on each day, for the policies that change the most. The panels share their scale."""
    series = {policy.label: audiences(policy)[audience].by_day["minutes_per_day"] for policy in policies_of(study)}
    changes = {label: [day.change for day in days if day.change] for label, days in series.items()}
    drawn = sorted(changes, key=lambda label: -abs(changes[label][-1].mean))[:_DRAWN_POLICIES]
    ends = [end for label in drawn for day in changes[label] for end in (day.low, day.high)]
    axes = Axis("day", includes=(), whole=True), Axis("change in minutes", includes=(0, min(ends), max(ends)))
    days = range(1, study.days + 1)
    return PlotChart(
        [Panel(label, *axes, [Series(days, changes[label], colour=colour_of(k))]) for k, label in enumerate(drawn)]
    )
