"""The figures of a study over days."""

import textwrap

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from addictsim.addiction.days.outcomes import DAY_OUTCOMES
from addictsim.report import Table
from addictsim.report.day_studies import audiences, day_study_tables, policies_of, reliefs
from addictsim.report.figures import colour_of, panels, table_forest
from addictsim.report.rendering import GREY, Drawing, as_svg
from addictsim.studies.days.results import DayStudy

_DRAWN_POLICIES = 4


def day_study_figures(study: DayStudy) -> dict[str, Drawing]:
    """Those that the study has the policies for."""
    if not (policies := policies_of(study)):
        return {}
    causes = day_study_tables(study)["days_causes"]
    whose = study.group if study.group in policies[0].groups else causes.rows[0][0]
    rows = [row[1:] for row in causes.rows if row[0] == whose]
    found = {"days_causes": table_forest(Table(dict(list(causes.columns.items())[1:]), rows))}
    if study.days > 1:
        found["days_by_day"] = by_day(study, str(whose))
    if len(policies) > 1 and reliefs(study):
        found["days_trade_off"] = trade_off(study)
    return found


@as_svg
def by_day(study: DayStudy, audience: str) -> Figure:
    """The change in minutes on each day, for the policies that change the most."""
    series = {policy.label: audiences(policy)[audience].by_day["minutes_per_day"] for policy in policies_of(study)}
    changes = {label: [day.change for day in days if day.change] for label, days in series.items()}
    drawn = sorted(changes, key=lambda label: -abs(changes[label][-1].mean))[:_DRAWN_POLICIES]
    figure, row = panels(len(drawn), gap=0.25)
    days = range(1, study.days + 1)
    for k, (axes, label) in enumerate(zip(row, drawn, strict=True)):
        means, lows, highs = zip(*((own.mean, own.low, own.high) for own in changes[label]), strict=True)
        axes.fill_between(days, lows, highs, color=colour_of(k), alpha=0.15, linewidth=0)
        axes.plot(days, means, color=colour_of(k))
        axes.axhline(0, color=GREY, linewidth=0.8)
        axes.set_title(textwrap.fill(label, 96 // len(drawn), max_lines=2, placeholder="…"), y=1, pad=2, size=8.5)
        axes.set_xlabel("Day")
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        if k:
            axes.sharey(row[0])
    row[0].set_ylabel("Change in minutes")
    return figure


@as_svg
def trade_off(study: DayStudy) -> Figure:
    """Relief against lost time, with each policy numbered."""
    found, policies = reliefs(study), policies_of(study)
    figure, row = panels(len(found) + 1, 3.4, gap=0.4)
    for axes, relief in zip(row, found, strict=False):
        for number, policy in enumerate(policies, 1):
            if (cost := policy.change("minutes_per_day")) and (gain := relief.of(policy)):
                axes.plot(-cost.mean, -gain.mean, "o", color=colour_of(0))
                axes.annotate(str(number), (-cost.mean, -gain.mean), (3, 2), textcoords="offset points", size=7.5)
        axes.set_title(textwrap.fill(f"Fall in {relief.words}", 30, max_lines=2, placeholder="…"), y=1, pad=2, size=8.5)
        axes.set_xlabel("Everyone's minutes a day lost")
        if DAY_OUTCOMES[relief.outcome].spec.endswith("%"):
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    key = "\n".join(
        f"{n}  {textwrap.shorten(policy.label, 40, placeholder='…')}" for n, policy in enumerate(policies, 1)
    )
    row[-1].axis("off")
    row[-1].text(-0.3, 1, key, va="top", size=min(8, 150 / len(policies)), transform=row[-1].transAxes)
    return figure
