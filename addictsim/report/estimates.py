"""The tables that only a notebook has: each result's short one, and its tidy one with a row for each estimate."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from statistics import fmean

from addictsim.addiction.carryover.findings import Finding
from addictsim.addiction.days import Usage
from addictsim.addiction.days.measures import MEASURES, measures_in
from addictsim.addiction.days.outcomes import DAY_OUTCOMES
from addictsim.addiction.findings import Audit
from addictsim.addiction.utility.curve import Pooled
from addictsim.basics import InputError
from addictsim.evaluation import ERRORS, Errors, Evaluation
from addictsim.experiments.results import Arm, Experiment
from addictsim.report import Cell, Table, change_spec, show
from addictsim.report.audit_tables import effect_of
from addictsim.report.day_studies import audiences, policies_of
from addictsim.report.sharing import Shared
from addictsim.report.tables import change_of, featured
from addictsim.stats.intervals import Interval
from addictsim.studies.days.results import DayStudy
from addictsim.studies.outcomes import OUTCOMES, OutcomeEstimate
from addictsim.studies.policies import Policy
from addictsim.studies.results import Study
from addictsim.training.config import StepLog, TrainingLog

EVERYONE = "everyone"
_Measure = tuple[str, Interval | None, str | None]
"""A measure's name in the stored result, its estimate, and its verdict if it has one."""
_LABELS = {
    "carryover": ("Carry-over", "+z.3f"),
    "habit": ("Habit: minutes next week for a minute today", "+z.2f"),
    "rebound": ("Rebound: share of a cut that is made up", "z.0%"),
    **{name: (own.heading, own.spec) for name, own in measures_in("usage").items()},
    "w": ("The paper's w", "z.3f"),
    "peak_seconds": ("Peak of the utility curve, seconds", ",.0f"),
}
"""The audit's measures that its short table shows."""


def audit_estimates(audit: Audit) -> Table:
    """A row for each group and measure."""
    tested = {(finding.attribute, finding.group): finding for finding in audit.carryover.groups}
    rows: list[list[Cell]] = [[EVERYONE, audit.users, *measure] for measure in _overall(audit)]
    for cohort in audit.groups:
        measures = _measures(tested.get((cohort.attribute, cohort.group)), cohort.usage, cohort.pooled)
        rows += [[f"{cohort.attribute}: {cohort.group}", cohort.users, *measure] for measure in measures]
    return _tidy("group users measure estimate verdict", rows)


def audit_short(audit: Audit) -> Table:
    """The verdicts and the main figures for all users."""
    rows: list[list[Cell]] = [
        [_LABELS[name][0], show(estimate, _LABELS[name][1]), verdict or ""]
        for name, estimate, verdict in _overall(audit)
        if name in _LABELS
    ]
    return Table({"Measure": "", "Estimate (95% interval)": "", "Verdict": ""}, rows)


def _overall(audit: Audit) -> list[_Measure]:
    if audit.quality.too_thin:
        return [("carryover", None, "inconclusive"), *_measures(None, audit.usage, None)]
    carryover, *rest = _measures(audit.carryover, audit.usage, audit.pooled)
    habit, rebound = audit.habit, audit.rebound
    return [carryover, ("habit", habit.interval, habit.verdict), ("rebound", rebound.interval, rebound.verdict), *rest]


def _measures(carryover: Finding | None, usage: Usage, pooled: Pooled | None) -> list[_Measure]:
    figures = {name: getattr(usage, name) for name in MEASURES}
    if pooled:
        figures |= pooled.intervals | {"peak_seconds": pooled.peak.seconds}
    found: list[_Measure] = [("carryover", effect_of(carryover), carryover.verdict)] if carryover else []
    return found + [(name, estimate, None) for name, estimate in figures.items() if estimate]


def evaluation_estimates(evaluation: Evaluation) -> Table:
    """A row for each simulator, group and error: of views given the logged history, and then of the last week."""
    rows: list[list[Cell]] = []
    for simulator, scores in evaluation.simulators.items():
        groups: dict[str, Errors] = {EVERYONE: scores}
        groups |= {f"{by}: {group}": own for by, found in scores.groups.items() for group, own in found.items()}
        for group, own in groups.items():
            rows += [[simulator, group, name, own.intervals.get(name) or getattr(own, name)] for name in ERRORS]
    for forecast, week in evaluation.days.items():
        figures: dict[str, Cell] = {name: value for name, value in week if isinstance(value, float | Interval)}
        rows += [[forecast, EVERYONE, f"days.{name}", own] for name, own in (figures | week.intervals).items()]
    return _tidy("simulator group measure estimate", rows)


def week_short(evaluation: Evaluation) -> Table:
    """Each forecast of the log's last week."""
    rows: list[list[Cell]] = [
        [name, own.intervals.get("crps") or own.crps, own.coverage_80, own.total_ratio]
        for name, own in evaluation.days.items()
    ]
    return Table({"Forecast": "", "CRPS, minutes a day": ".3f", "In the 80% range": ".1%", "Week's total": ".1%"}, rows)


def evaluation_short(evaluation: Evaluation) -> Table:
    """Each simulator's main errors."""
    headings = {"video_mae": "Video MAE", "session_mae": "Session MAE", "crps": "CRPS"}
    rows: list[list[Cell]] = [
        [simulator, *(scores.intervals.get(name) or getattr(scores, name) for name in headings)]
        for simulator, scores in evaluation.simulators.items()
    ]
    return Table({"Simulator": ""} | dict.fromkeys(headings.values(), ".3f"), rows)


def study_estimates(study: Study) -> Table:
    """A row for each simulator, policy, group and outcome, with the columns that the HTTP client gives."""
    rows: list[list[Cell]] = [
        [simulator, _policy_name(key, policy.label), *row]
        for simulator, found in study.simulators.items()
        for key, policy in found.policies.items()
        for group, outcomes in {EVERYONE: policy, **policy.groups}.items()
        for row in ([group, name, own, own.change] for name, own in outcomes if isinstance(own, OutcomeEstimate))
    ]
    return _tidy("simulator policy group outcome estimate change", rows)


def day_study_estimates(study: DayStudy) -> Table:
    """The same for a study over days, with each outcome over the whole period."""
    rows: list[list[Cell]] = [
        [simulator, key if key == study.baseline else _policy_name(key, policy.label), group, name, own, own.change]
        for simulator, found in study.simulators.items()
        for key, policy in found.policies.items()
        for group, outcomes in audiences(policy).items()
        for name in DAY_OUTCOMES
        if (own := outcomes[name])
    ]
    return _tidy("simulator policy group outcome estimate change", rows)


def _policy_name(key: str, label: str) -> str:
    """A built-in policy's name as it is typed. Of the user's own, only the label has been cleared for sharing."""
    with suppress(InputError):
        if Policy.parse(key).label == label:
            return key
    return label


def study_short(study: Study) -> Table:
    """Each policy's minutes and its changes from the baseline, by the main simulator."""
    minutes, preference = OUTCOMES["minutes_per_session"].spec, OUTCOMES["mean_preference"].spec
    rows: list[list[Cell]] = [
        [
            policy.label,
            policy.minutes_per_session and policy.minutes_per_session.mean,
            change_of(policy.minutes_per_session),
            change_of(policy.mean_preference),
            policy.verdict,
        ]
        for policy in study.main.policies.values()
    ]
    changes = {"Change in minutes": f"+z{minutes}", "Change in preference": f"+z{preference}"}
    return Table({"Policy": "", "Minutes a session": minutes} | changes | {"Verdict": ""}, rows)


def experiment_estimates(experiment: Experiment) -> Table:
    """A row for each arm, period, group and outcome. A broken experiment has none."""
    rows: list[list[Cell]] = [
        [name, period, group, outcome, own.control, own.mean, own.change, own.relative]
        for name, arm in _arms(experiment).items()
        for group, found in {EVERYONE: arm, **{f"{one.attribute}: {one.group}": one for one in arm.groups}}.items()
        for period in ("during", "after")
        for outcome, own in getattr(found, period).items()
    ]
    return _tidy("arm period group outcome control treated change relative", rows)


def experiment_short(experiment: Experiment) -> Table:
    """Each arm's changes from the control, during the experiment and after it."""
    shown = {name: DAY_OUTCOMES[name] for name in ("minutes_per_day", "night_minutes_per_day", "active_share")}
    rows: list[list[Cell]] = [
        [name, period, *(effects[outcome].change if outcome in effects else None for outcome in shown)]
        for name, arm in _arms(experiment).items()
        for period, effects in (("during", arm.during), ("after", arm.after))
        if effects
    ]
    changes = {f"Change in {own.heading.lower()}": change_spec(own.spec) for own in shown.values()}
    return Table({"Arm": "", "Period": ""} | changes, rows)


def _arms(experiment: Experiment) -> dict[str, Arm]:
    return {} if experiment.broken else experiment.arms


def training_steps(log: TrainingLog) -> Table:
    """A row for each optimiser step."""
    return Table(dict.fromkeys(StepLog.model_fields, ""), [[value for _, value in step] for step in log.steps])


def training_short(log: TrainingLog) -> Table:
    """A row for each phase."""
    rows: list[list[Cell]] = []
    for phase, grouped in groupby(log.steps, lambda step: step.phase):
        steps = list(grouped)
        rewards = [step.reward for step in steps if step.reward is not None]
        best = min((step.validation_crps for step in steps if step.validation_crps is not None), default=None)
        views = sum(step.views for step in steps)
        rows.append([phase, len(steps), views, fmean(rewards) if rewards else None, steps[-1].kl, best])
    return Table(dict.fromkeys(("Phase", "Steps", "Views", "Mean reward", "Last KL", "Best validation CRPS"), ""), rows)


def run_estimates(shared: Shared) -> Table:
    """The headline figures of all of a run's results."""
    return _tidy("result subject measure estimate verdict", list(_headlines(shared)))


def _headlines(shared: Shared) -> Iterator[list[Cell]]:
    for name, estimate, verdict in _overall(shared.audit):
        if verdict or name in ("minutes_per_day", "night_share"):
            yield ["audit", EVERYONE, name, estimate, verdict]
    if shared.evaluation:
        for simulator, scores in featured(shared.evaluation).items():
            if scores.free_running or simulator == "boosted":
                yield ["evaluation", simulator, "video_mae", scores.intervals.get("video_mae"), None]
    for name, week in shared.week.days.items() if shared.week else ():
        yield ["evaluation", name, "days.crps", week.intervals.get("crps"), None]
    if shared.study:
        for policy in shared.study.main.policies.values():
            if policy.verdict != "baseline":
                change = change_of(policy.minutes_per_session)
                yield ["study", policy.label, "minutes_per_session_change", change, policy.verdict]
    for own in policies_of(shared.day_study) if shared.day_study else ():
        yield ["study", own.label, "minutes_per_day_change", own.change("minutes_per_day"), None]
    if shared.experiments.measured:
        for name, arm in _arms(shared.experiments.measured).items():
            yield ["experiment", name, "minutes_per_day_change", arm.during["minutes_per_day"].change, arm.verdict]


def _tidy(columns: str, rows: list[list[Cell]]) -> Table:
    return Table(dict.fromkeys(columns.split(), ""), rows)
