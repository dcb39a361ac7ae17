"""The charts of the evaluation, of training and of a what-if study, with the paper's Figs. 6 and 8."""

from collections.abc import Callable
from itertools import groupby

from addictsim.evaluation import Evaluation
from addictsim.experiments.results import Plan
from addictsim.report import change_spec
from addictsim.report.charts import Colour, Column, Panel, PlotChart, RowChart, Series, colour_of
from addictsim.report.charts.axes import Axis, axis_for
from addictsim.report.figures import FREE, PREFERENCE, SESSION_MINUTES, forest, headings_of, means_of
from addictsim.report.tables import change_of, featured, pairings
from addictsim.stats.intervals import Interval
from addictsim.studies.outcomes import OUTCOMES
from addictsim.studies.policies import POLICIES
from addictsim.studies.results import Check, Checks, Comparison, PolicyResult, Study
from addictsim.training.config import StepLog, TrainingLog

_VERDICT_COLOURS: dict[str, Colour] = {"shorter": "blue", "longer": "orange"}
_GROUP_COLUMNS, _MOST_MARKED_STEPS = 4, 30
_PHASES: dict[str, tuple[str, Colour]] = {
    "sft": ("supervised", "grey"),
    "pooled": ("stage 1", "blue"),
    "personal": ("stage 2", "orange"),
}


def paired_errors(evaluation: Evaluation) -> RowChart:
    """Each simulator's errors less its rivals'."""
    pairs = pairings(evaluation)
    gaps = [evaluation.simulators[name].versus[rival] for name, rival in pairs]
    titles = {"video_mae": "Video MAE", "session_mae": "Session MAE", "crps": "CRPS"}
    columns = {title: [gap.get(error) for gap in gaps] for error, title in titles.items()}
    return forest([f"{name} less {rival}" for name, rival in pairs], columns)


def calibration(evaluation: Evaluation) -> PlotChart:
    """Calibration, and Fig. 6's preference when running free."""
    misses, free = [], []
    for k, (name, scores) in enumerate(featured(evaluation).items()):
        # A baseline that gives one number has no distribution to calibrate, and would flatten the others' lines.
        if max(scores.coverage) - min(scores.coverage) > 0.5:
            gaps = [share - level for share, level in zip(scores.coverage, evaluation.levels, strict=True)]
            misses.append(Series(evaluation.levels, gaps, colour=colour_of(k), label=name))
        if scores.curve:
            minutes, preference = means_of(scores.curve)
            free.append(Series(minutes, [own.mean for own in preference], colour=colour_of(k), label=name))
    below = Axis("views below it, less the quantile", "points")
    panels = [Panel("Calibration", Axis("predicted quantile", "%"), below, misses)]
    if evaluation.logged_curve:
        free.append(Series(*means_of(evaluation.logged_curve), "points", "ink", "the log"))
        panels.append(Panel("Running free", SESSION_MINUTES, PREFERENCE, free))
    return PlotChart(panels)


def training_curves(log: TrainingLog) -> PlotChart:
    """Reward, KL, entropy, speed and validation error by step."""
    measures: dict[str, Callable[[StepLog], float | None]] = {
        "Mean reward": lambda step: step.reward,
        "KL": lambda step: step.kl,
        "Entropy": lambda step: step.entropy,
        "Views a second": lambda step: step.views / step.seconds,
    }
    phases = [(_PHASES[phase], list(steps)) for phase, steps in groupby(log.steps, lambda step: step.phase)]
    numbers, panels = Axis("step", whole=True), []
    for title, measure in measures.items():
        lines = [
            Series(
                [step.step for step in steps],
                [measure(step) for step in steps],
                "marked line" if len(steps) < _MOST_MARKED_STEPS else "line",
                colour,
                label if title == "KL" else "",
            )
            for (label, colour), steps in phases
        ]
        panels.append(Panel(title, numbers, FREE, lines))
    checked = Series([own.step for own in log.steps], [own.validation_crps for own in log.steps], "marked line", "ink")
    panels.append(Panel("Validation CRPS", numbers, FREE, [checked], [log.chosen_step]))
    return PlotChart([panel for panel in panels if any(own.points for own in panel.series)])


def leaving(checks: Checks) -> PlotChart:
    """The forecast chance of leaving against the real one."""
    forecasts, stages = [check.simulated for check in checks.leaving_by_forecast], checks.leaving_by_position
    diagonal, places = [0, max(forecasts, default=1)], range(len(stages))
    by_forecast = [
        Series(diagonal, diagonal),
        Series(forecasts, [_real(check) for check in checks.leaving_by_forecast], "points", "ink"),
    ]
    by_position = [
        Series(places, [check.simulated for check in stages], label="forecast"),
        Series(places, [_real(check) for check in stages], "points", "ink", "real"),
    ]
    views = Axis(
        "view",
        includes=(-0.3,),
        ticks={k: own.label.replace(" to ", "–").replace("over ", ">") for k, own in enumerate(stages)},
    )
    left = Axis("share that left", "%")
    return PlotChart(
        [
            Panel("Leaving, by forecast", Axis("forecast chance of leaving", "%"), left, by_forecast),
            Panel("Leaving, through the session", views, left, by_position),
        ]
    )


def changes(study: Study) -> RowChart:
    """Each policy's change in the headline outcomes."""
    main = study.main
    policies = _others(main)
    colours = [_VERDICT_COLOURS.get(policy.verdict, "grey") for policy in policies]
    columns = [
        Column(
            own.heading,
            [change_of(getattr(policy, name)) for policy in policies],
            axis_for(change_spec(own.spec), "change"),
            colours,
        )
        for name, own in OUTCOMES.items()
        if own.headline and name not in main.withheld
    ]
    return RowChart([policy.label for policy in policies], columns)


def addiction(study: Study) -> RowChart:
    """Fig. 8: the peak, w and carry-over under each policy."""
    policies = list(study.main.policies.values())
    colours: list[Colour] = ["ink" if policy.verdict == "baseline" else "blue" for policy in policies]
    peaked: list[Colour] = [own if p.peak_seconds else "grey" for p, own in zip(policies, colours, strict=True)]
    columns = [
        Column("Peak, a/b", [policy.peak_ratio for policy in policies], FREE, peaked),
        Column("w", [policy.w for policy in policies], colours=colours),
        Column("Carry-over", [policy.carryover for policy in policies], colours=colours),
    ]
    return RowChart([policy.label for policy in policies], [own for own in columns if any(own.values)] or columns[1:2])


def trade_off(study: Study) -> PlotChart:
    """Time spent against preference along each sweep."""
    lines = []
    for k, (kind, sweep) in enumerate(study.main.sweeps.items()):
        pairs = [(p.strength, change_of(p.minutes_per_session), change_of(p.mean_preference)) for p in sweep]
        if known := [(f"{strength:g}", x, y) for strength, x, y in pairs if x and y]:
            strengths, minutes, preference = zip(*known, strict=True)
            tags = [""] * (len(known) - 1) + [strengths[-1]]
            label = POLICIES[kind].label.format("n")
            lines.append(Series(minutes, preference, "marked line", colour_of(k), label, tags))
    axes = Axis("change in minutes per session"), Axis("change in preference")
    return PlotChart([Panel("Time against preference", *axes, lines, [0])])


def groups(study: Study) -> RowChart:
    """The policies that shorten sessions most, or else that move them most."""

    def rank(policy: PolicyResult) -> tuple[bool, float]:
        change = change_of(policy.minutes_per_session)
        return policy.verdict != "shorter", -abs(change.mean) if change else 0.0

    policies = sorted(_others(study.main), key=rank)[:_GROUP_COLUMNS]
    names = list(dict.fromkeys(name for policy in policies for name in policy.groups))
    columns = [
        Column(
            policy.label,
            [change_of(policy.groups[name].minutes_per_session) if name in policy.groups else None for name in names],
            Axis("change in minutes"),
        )
        for policy in policies
    ]
    parts = [name.partition(": ") if ": " in name else ("the policies apply to", "", name) for name in names]
    return RowChart([group for *_, group in parts], columns, headings=headings_of([own[0] for own in parts]))


def plan_sizes(plan: Plan) -> PlotChart:
    """The users that an experiment of each length needs."""
    days = [size.days for size in plan.sizes]
    lines = [
        Series(days, [size.users for size in plan.sizes], "marked line", "blue", "for the change"),
        Series(days, [size.users_for_habit for size in plan.sizes], "marked line", "orange", "for the habit"),
        Series(days, [plan.log_users] * len(days), "dashed line", "grey", "the log's users"),
    ]
    across = Axis("days", includes=(), ticks={count: str(count) for count in days})
    up = Axis("users", spacing="log", includes=())
    return PlotChart([Panel(f"Users needed for {plan.power:.0%} power", across, up, lines)])


def _others(main: Comparison) -> list[PolicyResult]:
    return [policy for policy in main.policies.values() if policy.verdict != "baseline"]


def _real(check: Check) -> Interval:
    """The real figure, with the uncertainty of its gap to the forecast."""
    half = (check.gap.high - check.gap.low) / 2 if check.gap else 0.0
    return Interval(mean=check.real, low=max(check.real - half, 0), high=min(check.real + half, 1))
