"""An experiment and a plan as sentences and tables, and what of them may be shared."""

from itertools import groupby

from addictsim.addiction.days.outcomes import DAY_OUTCOMES, DayOutcome
from addictsim.experiments.results import Arm, Effect, Experiment, Experiments, MeasuredHabit, Plan, Prediction
from addictsim.report import Cell, Table, change_spec, show
from addictsim.report.bands import in_natural_order
from addictsim.stats.intervals import Interval
from addictsim.stats.small_groups import public_labels
from addictsim.studies.outcomes import OUTCOMES, Outcome

_MINUTES = "minutes_per_day"
_PER_SESSION = {"minutes_per_session": "Minutes a session", "views_per_session": "Views a session"}
_PERIODS = {"during": "during", "after": "after the end"}


def _outcome(name: str) -> DayOutcome | Outcome | None:
    return DAY_OUTCOMES.get(name) or OUTCOMES.get(name)


def _heading(name: str) -> str:
    own = _outcome(name)
    return _PER_SESSION.get(name) or (own.heading if own else name)


def public_experiment(experiment: Experiment) -> Experiment:
    """With no arm or group whose name could be one person's. Every figure is already of enough users."""
    names = public_labels([experiment.control, *experiment.arms])
    arms = {}
    for name, arm in experiment.arms.items():
        groups = []
        for attribute, members in groupby(arm.groups, lambda own: own.attribute):
            labels = public_labels([own.group for own in arm.groups if own.attribute == attribute])
            groups += [own.model_copy(update={"group": labels[own.group]}) for own in members]
        arms[names[name]] = arm.model_copy(
            update={"groups": in_natural_order(groups, lambda own: (own.attribute, own.group))}
        )
    record = [own.model_copy(update={"arm": names[own.arm]}) for own in experiment.track_record]
    return experiment.model_copy(update={"control": names[experiment.control], "arms": arms, "track_record": record})


def experiments_sentences(experiments: Experiments) -> list[str]:
    """Those of a run's experiment and of its plan."""
    measured, plan = experiments
    return (experiment_sentences(measured) if measured else []) + (plan_sentences(plan) if plan else [])


def experiments_tables(experiments: Experiments) -> dict[str, Table]:
    """Those of a run's experiment and of its plan, by name."""
    measured, plan = experiments
    return (experiment_tables(measured) if measured else {}) | ({"plan": _plan_table(plan)} if plan else {})


def experiment_sentences(experiment: Experiment) -> list[str]:
    """The guards come first. A broken experiment has nothing else."""
    if experiment.broken:
        failed = [guard.text for guard in experiment.guards if guard.passed is False]
        return ["The experiment is broken, so it gets no verdict.", *failed]
    caveats = [g.text for g in experiment.guards if g.passed is None or g.text.startswith("Users in two arms")]
    sentences = [" ".join(["The experiment passed its guards.", *caveats, *experiment.notes])]
    if experiment.running:
        sentences.append(
            "It is still running, so its intervals are wider: they stay valid however often you look."
            + ("" if experiment.end else " If it has ended, give --end.")
        )
    for name, arm in experiment.arms.items():
        sentences += [_effect(name, arm, experiment.control), _compliance(arm), _groups(arm)]
    sentences += [habit_sentence(experiment.habit), *track_record_sentences(experiment)]
    return [sentence for sentence in sentences if sentence]


def arm_sentences(experiment: Experiment) -> list[str]:
    """Each arm's change in minutes and its take-up, or else the guards that failed."""
    if experiment.broken:
        return experiment_sentences(experiment)[1:]
    said = [(_effect(name, arm, experiment.control), _take_up(arm)) for name, arm in experiment.arms.items()]
    return [sentence for own in said for sentence in own if sentence]


def _take_up(arm: Arm) -> str:
    return f"Take-up was {show(arm.compliance.take_up, '.0%')}." if arm.compliance.take_up else ""


def _effect(name: str, arm: Arm, control: str) -> str:
    during, after = arm.during[_MINUTES], arm.after.get(_MINUTES)
    share = f", or {show(during.relative, '+z.1%')}" if during.relative else ""
    text = (
        f"Against “{control}”, the arm “{name}” changed minutes a day by {show(during.change, '+z.2f')}{share}: "
        f"{arm.verdict}."
    )
    if arm.trend and arm.trend.low * arm.trend.high > 0:
        course = "grew" if arm.trend.mean * during.change.mean > 0 else "faded"
        text += f" The effect {course} from the first week to the last."
    if after:
        text += f" After the end the change was {show(after.change, '+z.2f')}."
    kept = (arm.after or arm.during).get("retention")
    if kept and kept.change.high < 0:
        text += f" The arm lost users: retention changed by {show(_points(kept.change), '+z.1f')} points."
    return text


def _points(share: Interval) -> Interval:
    return Interval(**{name: 100 * value for name, value in share})


def _compliance(arm: Arm) -> str:
    found, sentences = arm.compliance, [*filter(None, [_take_up(arm)])]
    if found.effect_on_compliers:
        sentences.append(f"Those who complied changed by {show(found.effect_on_compliers, '+z.2f')} minutes a day.")
    if found.rebound and found.rebound.high < 0:
        deeper = Interval(mean=-found.rebound.mean, low=-found.rebound.high, high=-found.rebound.low)
        sentences.append(f"There was no net rebound: use fell by {show(deeper, '.0%')} more than the minutes cut.")
    elif found.rebound:
        sentences.append(f"Of the minutes cut, {show(found.rebound, 'z.0%')} came back as rebound.")
    return " ".join(sentences)


def _groups(arm: Arm) -> str:
    attributes = dict.fromkeys(group.attribute for group in arm.groups if group.differs)
    return f"The effect differs by {' and by '.join(attributes)}." if attributes else ""


def habit_sentence(habit: MeasuredHabit) -> str:
    """The verdict on what persisted after the end."""
    if not habit.persists:
        return f"The experiment says nothing of habit. {habit.reason}"
    among = " among users who came back" if habit.among_returning else ""
    return (
        f"In the week after the end, {show(habit.persists, 'z.0%')} of the change in minutes remained{among}. "
        f"The experiment's verdict on habit is {habit.verdict}."
    )


def track_record_sentences(experiment: Experiment | None) -> list[str]:
    """How the simulator did on a real experiment. Every study is shown with these."""
    if not experiment or not experiment.track_record:
        return []
    sentences = [_prediction(own) for own in experiment.track_record if own.period == "during"]
    found = experiment.calibration
    if found and not found.fits:
        sentences.append("No take-up, rebound and habit reproduce the experiment, so studies keep their assumptions.")
    elif found and (found.take_up or found.habit):
        used = "rebound and habit" if found.habit else ""
        used = ", ".join(filter(None, ["take-up" if found.take_up else "", used]))
        sentences.append(f"Studies from now on use the {used} with which the simulator reproduces the experiment.")
    return sentences


def _prediction(own: Prediction) -> str:
    result = "they agree within those ranges" if own.agrees else "the simulator was off"
    known = "" if own.at_take_up is None else f" At the measured take-up it predicts {show(own.at_take_up, '+z.2f')}."
    return (
        f"Track record: for {own.policy} the simulator predicted {show(own.predicted, '+z.2f')} minutes a day, and the "
        f"experiment gave {show(own.observed, '+z.2f')}: {result}.{known}"
    )


def plan_sentences(plan: Plan) -> list[str]:
    """One for each length."""
    habit = f"{'an assumed' if plan.habit_assumed else 'the measured'} habit of {plan.habit:.2f}"
    sentences = [f"To see the effect{f' of {plan.policy}' if plan.policy else ''} with {plan.power:.0%} power:"]
    for size in plan.sizes:
        text = f"In {size.days} days, a change of {show(size.change, '+z.2f')} minutes a day takes {_users(size.users)}"
        if size.change_after is not None:
            text += f"; {habit} in the week after it takes {_users(size.users_for_habit)}"
        sentences.append(f"{text}.")
    return [*sentences, f"The users are those of two equal arms together. The log has {plan.log_users:,}."]


def _users(count: int | None) -> str:
    return f"{count:,} users" if count else "more users than any platform has"


def _cells(name: str, effect: Effect) -> list[Cell]:
    """Shares are given in percent, so that one column can hold every outcome."""
    outcome = _outcome(name)
    if outcome and outcome.spec.endswith("%"):
        return [
            f"{_heading(name)}, % (the change in points)",
            100 * effect.control,
            100 * effect.mean,
            _points(effect.change),
            effect.relative,
        ]
    return [_heading(name), effect.control, effect.mean, effect.change, effect.relative]


def experiment_tables(experiment: Experiment) -> dict[str, Table]:
    """The experiment's tables, by name."""
    results = {True: "passed", False: "failed", None: "not checked"}
    guards: list[list[Cell]] = [[own.name.capitalize(), results[own.passed], own.text] for own in experiment.guards]
    arms = {} if experiment.broken else experiment.arms
    effects: list[list[Cell]] = [
        [f"{name}, {words}", *_cells(outcome, effect)]
        for name, arm in arms.items()
        for period, words in _PERIODS.items()
        for outcome, effect in getattr(arm, period).items()
    ]
    brief = [_MINUTES, "night_minutes_per_day", "opens_per_day", "active_share"]
    changes = {f"Change in {_heading(name).lower()}": change_spec(DAY_OUTCOMES[name].spec) for name in brief}

    def changes_of(outcomes: dict[str, Effect]) -> list[Cell]:
        return [outcomes[name].change if name in outcomes else None for name in brief]

    weeks: list[list[Cell]] = [
        [name, f"{week.week} {_PERIODS[week.period]}", *changes_of(week.outcomes)]
        for name, arm in arms.items()
        for week in arm.weeks
    ]
    groups: list[list[Cell]] = [
        [f"{name}, by {g.attribute}", g.group, g.users, *changes_of(g.during), "differs" if g.differs else None]
        for name, arm in arms.items()
        for g in arm.groups
    ]
    record: list[list[Cell]] = [
        [
            own.policy,
            _PERIODS[own.period],
            own.predicted,
            own.at_take_up,
            own.observed,
            "agrees" if own.agrees else "off",
        ]
        for own in experiment.track_record
    ]
    levels = {"Arm": "", "Outcome": "", "Control": "z.2f", "Treated": "z.2f", "Change": "+z.2f", "Relative": "+z.1%"}
    tables = {
        "experiment_effects": Table(levels, effects, sectioned=True),
        "experiment_guards": Table({"Guard": "", "Result": "", "Finding": ""}, guards),
        "experiment_weeks": Table({"Arm": "", "Week": ""} | changes, weeks, sectioned=True),
        "experiment_groups": Table({"Arm": "", "Group": "", "Users": ""} | changes | {"Test": ""}, groups, True),
        "experiment_track_record": Table(
            {
                "Policy": "",
                "Days": "",
                "Predicted": "+z.2f",
                "At the measured take-up": "+z.2f",
                "Observed": "+z.2f",
                "Result": "",
            },
            record,
        ),
    }
    return {name: table for name, table in tables.items() if table.rows}


def _plan_table(plan: Plan) -> Table:
    columns = {"Days": "", "Change in minutes a day": "+z.2f", "Users": ""}
    columns |= {"Change in the week after": "+z.2f", "Users for the habit": ""}
    return Table(columns, [[value for _, value in size] for size in plan.sizes])
