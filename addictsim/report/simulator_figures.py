"""The figures of the evaluation, of training and of a what-if study, with the paper's Figs. 6 and 8."""

from itertools import groupby

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, PercentFormatter

from addictsim.evaluation import Evaluation
from addictsim.experiments.results import Plan
from addictsim.report import figures
from addictsim.report.figures import colour_of, forest_row, panels, points
from addictsim.report.rendering import BLUE, GREY, INK, ORANGE, as_svg
from addictsim.report.tables import change_of, featured, main_of, pairings
from addictsim.stats.intervals import Interval
from addictsim.studies.outcomes import OUTCOMES
from addictsim.studies.policies import POLICIES
from addictsim.studies.results import Check, Checks, Comparison, PolicyResult, Study
from addictsim.training.config import TrainingLog

_VERDICT_COLOURS = {"shorter": BLUE, "longer": ORANGE}
_GROUP_PANELS = 4
_PHASES = {"sft": ("supervised", GREY), "pooled": ("stage 1", BLUE), "personal": ("stage 2", ORANGE)}


@as_svg
def paired_errors(evaluation: Evaluation) -> Figure:
    """Each simulator's errors less its rivals'."""
    pairs = pairings(evaluation)
    gaps = [evaluation.simulators[name].versus[rival] for name, rival in pairs]
    titles = {"video_mae": "Video MAE", "session_mae": "Session MAE", "crps": "CRPS"}
    columns = {title: [gap.get(error) for gap in gaps] for error, title in titles.items()}
    return forest_row([f"{name} less {rival}" for name, rival in pairs], columns)


@as_svg
def calibration(evaluation: Evaluation) -> Figure:
    """Calibration, and Fig. 6's preference when running free."""
    figure, row = panels(2 if evaluation.logged_curve else 1, 3.2, left_inches=0.8, gap=0.26)
    levels = np.array(evaluation.levels)
    row[0].axhline(0, color=INK, linewidth=0.8)
    for k, (name, scores) in enumerate(featured(evaluation).items()):
        # A baseline that gives one number has no distribution to calibrate, and would flatten the others' lines.
        if np.ptp(scores.coverage) > 0.5:
            row[0].plot(levels, scores.coverage - levels, color=colour_of(k), label=name)
        if scores.curve and evaluation.logged_curve:
            minutes, preference = figures.means_of(scores.curve)
            row[1].plot(minutes, [value.mean for value in preference], color=colour_of(k), label=name)
    row[0].set(title="Calibration", xlabel="predicted quantile", ylabel="views below it, less the quantile")
    for axis in (row[0].xaxis, row[0].yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    if evaluation.logged_curve:
        points(row[1], *figures.means_of(evaluation.logged_curve), INK, label="the log")
        row[1].set(title="Running free", ylabel="preference")
        figures.time_axis(row[1], "minutes watched earlier in the session")
    for axes in row:
        axes.margins(y=0.35)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="upper left", ncols=3, columnspacing=1, handlelength=1.2)
    return figure


@as_svg
def training_curves(log: TrainingLog) -> Figure:
    """Reward, KL, entropy, speed and validation error by step."""
    figure, row = panels(5, 2.2, left_inches=0.5, gap=0.5)
    reward, drift, entropy, speed, validation = row
    for phase, grouped in groupby(log.steps, lambda step: step.phase):
        steps, (label, colour) = list(grouped), _PHASES[phase]
        numbers, style = [step.step for step in steps], {"color": colour, "marker": "." if len(steps) < 30 else ""}
        reward.plot(numbers, np.array([step.reward for step in steps], float), linewidth=1, **style)
        drift.plot(numbers, [step.kl for step in steps], linewidth=1, label=label, **style)
        entropy.plot(numbers, [step.entropy for step in steps], linewidth=1, **style)
        speed.plot(numbers, [step.views / step.seconds for step in steps], linewidth=1, **style)
    checked = [step for step in log.steps if step.validation_crps is not None]
    validation.plot([step.step for step in checked], [step.validation_crps for step in checked], "o-", color=INK)
    validation.axvline(log.chosen_step, color=GREY, linestyle=":")
    for axes, title in zip(row, ("Mean reward", "KL", "Entropy", "Views a second", "Validation CRPS"), strict=True):
        axes.set(title=title, xlabel="step")
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
    if all(step.reward is None for step in log.steps):
        reward.set(xticks=[], yticks=[], xlabel="none in SFT")
    drift.legend()
    return figure


@as_svg
def leaving(checks: Checks) -> Figure:
    """The forecast chance of leaving against the real one."""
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
    """Each policy's change in the headline outcomes."""
    policies = _others(main_of(study))
    drawn = {name: own for name, own in OUTCOMES.items() if own.headline and name not in main_of(study).withheld}
    columns = {own.heading: [change_of(getattr(p, name)) for p in policies] for name, own in drawn.items()}
    figure = forest_row([p.label for p in policies], columns, [_VERDICT_COLOURS.get(p.verdict, GREY) for p in policies])
    for axes, outcome in zip(figure.axes, drawn.values(), strict=True):
        axes.set_xlabel("change from the baseline")
        if "%" in outcome.spec:
            axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


@as_svg
def addiction(study: Study) -> Figure:
    """Fig. 8: the peak, w and carry-over under each policy."""
    policies = list(main_of(study).policies.values())
    figure, row = panels(3, 0.9 + 0.26 * len(policies), figures.LABEL_INCHES, gap=0.16)
    y, colours = range(len(policies)), [INK if p.verdict == "baseline" else BLUE for p in policies]
    titles = {"peak_ratio": "Peak, a/b", "w": "w", "carryover": "Carry-over"}
    for axes, (name, title) in zip(row, titles.items(), strict=True):
        values = [getattr(policy, name) for policy in policies]
        beyond = [name == "peak_ratio" and not policy.peak_seconds for policy in policies]
        figures.forest(
            axes, title, y, values, [GREY if grey else own for grey, own in zip(beyond, colours, strict=True)]
        )
        if not any(values):
            axes.set_xticks([])
            axes.text(0.5, 0.5, "none", color=GREY, ha="center", transform=axes.transAxes)
        elif name != "peak_ratio":
            axes.axvline(0, color=GREY, linewidth=0.8)
    figures.name_rows(row, y, [policy.label for policy in policies])
    return figure


@as_svg
def trade_off(study: Study) -> Figure:
    """Time spent against preference along each sweep."""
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
        axes.plot(x[0], y[0], "o-", color=colour_of(k), label=POLICIES[kind].label.format("n"))
        for end in (0, -1) if POLICIES[kind].role == "rerank" else (-1,):  # the others start at the baseline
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
        f"{figures.shorten(p.label, 72 // len(policies))}{' ' * k}": [
            change_of(p.groups[name].minutes_per_session) if name in p.groups else None for name in names
        ]
        for k, p in enumerate(policies)
    }
    figure = forest_row([name.removeprefix("viewing frequency: ") for name in names], columns)
    for axes in figure.axes:
        axes.set_xlabel("change in minutes")
    return figure


@as_svg
def plan_sizes(plan: Plan) -> Figure:
    """The users that an experiment of each length needs."""
    figure, (axes,) = panels(1, 2.6, left_inches=0.9)
    days = [size.days for size in plan.sizes]
    for field, label, colour in (("users", "for the change", BLUE), ("users_for_habit", "for the habit", ORANGE)):
        if any(users := [getattr(size, field) for size in plan.sizes]):
            axes.plot(days, np.array(users, float), "o-", color=colour, label=label)
    axes.axhline(plan.log_users, color=GREY, linestyle="--", linewidth=0.8, label="the log's users")
    axes.set(title=f"Users needed for {plan.power:.0%} power", xlabel="days", xticks=days, yscale="log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.minorticks_off()
    axes.legend()
    return figure


def _others(main: Comparison) -> list[PolicyResult]:
    return [policy for policy in main.policies.values() if policy.verdict != "baseline"]


def _real(check: Check) -> Interval:
    """The real figure, with the uncertainty of its gap to the forecast."""
    half = (check.gap.high - check.gap.low) / 2 if check.gap else 0.0
    return Interval(mean=check.real, low=max(check.real - half, 0), high=min(check.real + half, 1))
