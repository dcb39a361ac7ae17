"""A what-if study's figures: checks of the simulators, the policies' effects, the paper's Fig. 8, and trade-offs."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from addictsim.basics import Interval
from addictsim.report.drawing import (
    BLUE,
    GREY,
    INK,
    LABEL_INCHES,
    ORANGE,
    as_svg,
    colour_of,
    forest,
    forest_row,
    name_rows,
    panels,
    points,
    shorten,
)
from addictsim.report.study import change_of, main_of
from addictsim.studies.config import KINDS
from addictsim.studies.results import Check, Checks, Comparison, PolicyResult, Study

_VERDICT_COLOURS = {"shorter": BLUE, "longer": ORANGE}
_GROUP_PANELS = 4


@as_svg
def leaving(checks: Checks) -> Figure:
    figure, (by_forecast, by_position) = panels(2, 2.9, gap=0.26)
    forecasts = [check.simulated for check in checks.leaving_by_forecast]
    by_forecast.axline((0, 0), slope=1, color=BLUE, linewidth=1)
    points(by_forecast, forecasts, [_real(check) for check in checks.leaving_by_forecast], INK)
    by_forecast.set(title="Leaving, by forecast", xlabel="forecast chance of leaving", ylabel="share that left")
    by_forecast.xaxis.set_major_formatter(PercentFormatter(1))
    by_forecast.set_xlim(0, 1.1 * max(forecasts, default=1))
    stages = checks.leaving_by_position
    by_position.plot([check.simulated for check in stages], color=BLUE, marker="_", markersize=12, label="forecast")
    points(by_position, range(len(stages)), [_real(check) for check in stages], INK, label="real")
    by_position.set_xticks(range(len(stages)), [check.label.replace(" to ", "–") for check in stages])
    by_position.set(title="Leaving, through the session", xlabel="view")
    by_position.legend(loc="lower left", ncols=2)
    for axes in (by_forecast, by_position):
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


@as_svg
def changes(study: Study) -> Figure:
    policies = _others(main_of(study))
    titles = {"minutes_per_session": "Minutes", "long_session_share": "Long sessions", "mean_preference": "Preference"}
    columns = {title: [change_of(getattr(p, name)) for p in policies] for name, title in titles.items()}
    if main_of(study).withheld:
        del columns["Long sessions"]
    figure = forest_row([p.label for p in policies], columns, [_VERDICT_COLOURS.get(p.verdict, GREY) for p in policies])
    if "Long sessions" in columns:
        figure.axes[1].xaxis.set_major_formatter(PercentFormatter(1))
    return figure


@as_svg
def addiction(study: Study) -> Figure:
    policies = list(main_of(study).policies.values())
    figure, row = panels(3, 0.9 + 0.26 * len(policies), LABEL_INCHES, gap=0.16)
    y, colours = range(len(policies)), [INK if p.verdict == "baseline" else BLUE for p in policies]
    titles = {"peak_ratio": "Peak, a/b", "w": "w", "carryover": "Carry-over"}
    for axes, (name, title) in zip(row, titles.items(), strict=True):
        values = [getattr(policy, name) for policy in policies]
        beyond = [name == "peak_ratio" and not policy.peak_seconds for policy in policies]
        forest(axes, title, y, values, [GREY if grey else own for grey, own in zip(beyond, colours, strict=True)])
        if not any(values):
            axes.set_xticks([])
            axes.text(0.5, 0.5, "none", color=GREY, ha="center", transform=axes.transAxes)
        elif name != "peak_ratio":
            axes.axvline(0, color=GREY, linewidth=0.8)
    name_rows(row, y, [policy.label for policy in policies])
    return figure


@as_svg
def trade_off(study: Study) -> Figure:
    figure, (axes,) = panels(1, 3.6, left_inches=0.85)
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.axvline(0, color=GREY, linewidth=0.8)
    for k, (kind, sweep) in enumerate(main_of(study).sweeps.items()):
        pairs = [(p.strength, change_of(p.minutes_per_session), change_of(p.mean_preference)) for p in sweep]
        known = [(strength, x, y) for strength, x, y in pairs if x and y]
        if not known:
            continue
        x, y = np.array([[(own.mean, own.low, own.high) for own in both] for _, *both in known]).transpose(1, 2, 0)
        axes.hlines(y[0], x[1], x[2], color=colour_of(k), linewidth=0.8, alpha=0.4)
        axes.vlines(x[0], y[1], y[2], color=colour_of(k), linewidth=0.8, alpha=0.4)
        axes.plot(x[0], y[0], "o-", color=colour_of(k), label=KINDS[kind].label.format("n"))
        for end in (0, -1) if KINDS[kind].role == "rerank" else (-1,):  # the others start at the baseline
            place = (x[0, end], y[0, end])
            offset = (4, 5) if end == 0 else (-12, -12)
            axes.annotate(f"{known[end][0]:g}", place, offset, textcoords="offset points", color=colour_of(k))
    axes.set(title="Time against preference", xlabel="change in minutes per session", ylabel="change in preference")
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="best")
    return figure


@as_svg
def groups(study: Study) -> Figure:
    """The policies that shorten sessions most, or else that move them most."""

    def rank(policy: PolicyResult) -> tuple[bool, float]:
        change = change_of(policy.minutes_per_session)
        return policy.verdict != "shorter", -abs(change.mean) if change else 0.0

    policies = sorted(_others(main_of(study)), key=rank)[:_GROUP_PANELS]
    names = list(dict.fromkeys(name for policy in policies for name in policy.groups))
    columns = {
        f"{shorten(p.label, 72 // len(policies))}{' ' * k}": [
            change_of(p.groups[name].minutes_per_session) if name in p.groups else None for name in names
        ]
        for k, p in enumerate(policies)
    }
    return forest_row([name.removeprefix("viewing frequency: ") for name in names], columns)


def _others(main: Comparison) -> list[PolicyResult]:
    return [policy for policy in main.policies.values() if policy.verdict != "baseline"]


def _real(check: Check) -> Interval:
    """The real figure, with the uncertainty of its gap to the forecast."""
    half = (check.gap.high - check.gap.low) / 2 if check.gap else 0.0
    return Interval(mean=check.real, low=max(check.real - half, 0), high=min(check.real + half, 1))
