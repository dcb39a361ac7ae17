"""The tables of the evaluation and the study, and all of a run's tables as the CSV files of an export."""

from collections.abc import Iterator

from addictsim.addiction.findings import Audit
from addictsim.evaluation import ERRORS, NO_TEXT, PARTS, WITH_TEXT, Errors, Evaluation, SimulatorScores
from addictsim.experiments.results import NO_EXPERIMENTS, Experiments
from addictsim.logs import LogFacts
from addictsim.report import Cell, Table, change_spec, show
from addictsim.report.audit_tables import audit_tables
from addictsim.report.day_studies import day_study_tables, week_tables
from addictsim.report.donations import donation_tables
from addictsim.report.experiments import experiments_tables
from addictsim.report.sharing import Shared, is_few
from addictsim.stats.intervals import Interval
from addictsim.stats.small_groups import is_small
from addictsim.studies.days.results import DayStudy
from addictsim.studies.outcomes import OUTCOMES, Outcome, OutcomeEstimate, Outcomes
from addictsim.studies.policies import Policy
from addictsim.studies.results import Comparison, PolicyResult, Study

UNTRAINED = "llm-base"
_RIVALS = {
    "median": "one median for all",
    "boosted": "boosted trees",
    UNTRAINED: "the untrained model",
    NO_TEXT: "the fast simulator without titles and tags",
    WITH_TEXT: "the fast simulator with titles and tags",
    "fast": "the fast simulator",
}
_BASELINES = ("median", "user-median", "boosted", UNTRAINED, NO_TEXT, WITH_TEXT)
_TIME, _CURVE = ({name: own for name, own in OUTCOMES.items() if own.table == table} for table in ("time", "curve"))
_BY_GROUP = {name: own for name, own in OUTCOMES.items() if own.headline or name == "w"}
_MAX_FEATURED_LLMS = 3
_HEADINGS = dict(zip(ERRORS, ("Video MAE", "Video RMSE", "Session MAE", "Session RMSE", "CRPS"), strict=True))
_ERROR_COLUMNS = dict.fromkeys(_HEADINGS.values(), ".3f")


def featured(evaluation: Evaluation) -> dict[str, SimulatorScores]:
    """The simulators that sentences and figures show. Of a whole grid of LLMs, that is M2A and the untrained model."""
    llms = {name for name in evaluation.simulators if name.startswith("llm")}
    hidden = llms - {UNTRAINED, "llm-m2a"} if len(llms) > _MAX_FEATURED_LLMS and "llm-m2a" in llms else set()
    return {name: scores for name, scores in evaluation.simulators.items() if name not in hidden}


def shows_free_run(evaluation: Evaluation) -> bool:
    """Whether the sample of sessions that ran free has enough users for its errors to be shown."""
    return not is_small(evaluation.free_users or 0)


def pairings(evaluation: Evaluation) -> list[tuple[str, str]]:
    """Each trained simulator with what it has to beat, and likewise each of the user's own."""
    return [
        (name, rival)
        for name, scores in featured(evaluation).items()
        if name not in _BASELINES
        for rival in _RIVALS
        if scores.versus.get(rival) and (rival != UNTRAINED or name.startswith("llm"))
    ]


def evaluation_sentences(evaluation: Evaluation) -> list[str]:
    """Each trained simulator's error, judged against its rivals'."""
    sentences = []
    for name, scores in featured(evaluation).items():
        if name in _BASELINES:
            continue
        by_outcome: dict[str, list[str]] = {}
        for rival in (rival for own, rival in pairings(evaluation) if own == name):
            gap = scores.versus[rival]["video_mae"]
            outcome = "better than" if gap.high < 0 else "worse than" if gap.low > 0 else "not clearly different from"
            by_outcome.setdefault(outcome, []).append(
                f"{_RIVALS[rival]} ({evaluation.simulators[rival].video_mae:.3f})"
            )
        verdicts = "; ".join(f"{outcome} {' and '.join(rivals)}" for outcome, rivals in by_outcome.items())
        error = show(scores.intervals.get("video_mae", scores.video_mae), ".3f")
        sentences.append(f"The {name} simulator's held-out video MAE is {error}{verdicts and ': '}{verdicts}.")
    return sentences + [own.sentence() for own in (evaluation.text, evaluation.randomised) if own]


def evaluation_tables(evaluation: Evaluation) -> dict[str, Table]:
    """The evaluation's tables, by name."""
    simulators = evaluation.simulators.items()
    errors: list[list[Cell]] = [
        [name, *_errors(scores), scores.video_mae_seconds, scores.xauc] for name, scores in simulators
    ]
    gaps: list[list[Cell]] = [
        [name, rival, *(evaluation.simulators[name].versus[rival].get(error) for error in ERRORS)]
        for name, rival in pairings(evaluation)
    ]
    free: list[list[Cell]] = [
        [name, *_errors(run), run.mean_ratio, run.spread_ratio]
        for name, scores in simulators
        if (run := scores.free_running) and shows_free_run(evaluation)
    ]
    calibration: list[list[Cell]] = [
        [level, *(scores.coverage[k] for scores in featured(evaluation).values())]
        for k, level in enumerate(evaluation.levels)
    ]
    by_group: dict[tuple[str, str], dict[str, Cell]] = {}
    for name, scores in simulators:
        for attribute, groups in scores.groups.items():
            for group, own in groups.items():
                by_group.setdefault((attribute, group), {})[name] = _errors(own)[0]
    names = dict.fromkeys(featured(evaluation), ".3f")
    grouped: list[list[Cell]] = [[*who, *map(maes.get, names)] for who, maes in by_group.items()]
    parts = [part for part in PARTS if any(part in scores.parts for _, scores in simulators)]
    by_part: list[list[Cell]] = [
        [name, *(_errors(scores.parts[part])[-1] if part in scores.parts else None for part in parts)]
        for name, scores in simulators
        if scores.parts
    ]
    tables = {
        "simulator_errors": Table({"Simulator": ""} | _ERROR_COLUMNS | {"Video MAE, s": ".1f", "XAUC": ".3f"}, errors),
        "simulator_differences": Table({"Simulator": "", "Less": ""} | dict.fromkeys(_ERROR_COLUMNS, "+z.4f"), gaps),
        "simulator_free_running": Table({"Simulator": ""} | _ERROR_COLUMNS | {"Mean": ".2f", "Spread": ".2f"}, free),
        "simulator_new_and_known": Table({"Simulator": ""} | {PARTS[part]: ".3f" for part in parts}, by_part),
        "simulator_calibration": Table({"Quantile": ""} | names, calibration),
        "simulator_video_mae_by_group": Table({"Attribute": "", "Group": ""} | names, grouped, sectioned=True),
    }
    return {name: table for name, table in tables.items() if table.rows}


def _errors(errors: Errors) -> list[Cell]:
    return [errors.intervals.get(name) or getattr(errors, name) for name in ERRORS]


def change_of(estimate: OutcomeEstimate | None) -> Interval | None:
    """An outcome's change from the baseline, if it has one."""
    return estimate.change if estimate else None


def study_tables(study: Study) -> dict[str, Table]:
    """The study's tables, by name."""
    main, several = study.main, len(study.simulators) > 1
    every = [(name, own) for name, found in study.simulators.items() for own in found.policies.values()]
    checks: list[list[Cell]] = [
        [name, c.label.removeprefix("the ").capitalize(), c.real, c.simulated, c.gap, "off" if c.off else None]
        for name, found in study.simulators.items()
        if found.checks
        for c in found.checks.overall
    ]
    reach: list[list[Cell]] = [
        [
            name,
            p.label,
            p.sessions_changed,
            p.sessions_reranked,
            p.ran_out_share,
            p.outside_training_share,
            p.outside_training_feature,
        ]
        for name, p in every
    ]
    reranked: list[list[Cell]] = [[p.label, p.minutes_against_start] for p in main.policies.values()]
    sweeps: list[list[Cell]] = [
        [Policy(kind, point.strength).label, change_of(point.minutes_per_session), change_of(point.mean_preference)]
        for kind, points in main.sweeps.items()
        for point in points
    ]
    agreement: list[list[Cell]] = [
        [row.simulator, main.policies[row.policy].label, row.llm, row.fast, row.gap, row.verdict]
        for row in study.agreement
    ]
    changes = dict.fromkeys(("By the LLM", "By the fast simulator", "Difference"), "+z.2f")
    shares = dict.fromkeys(("Sessions changed", "Changed from start", "Feed ran out", "Views outside training"), ".1%")
    by_group = _change_columns(_BY_GROUP)
    tables = {
        "study_checks": _sectioned(
            {"Simulator": "", "Figure": "", "Real": "", "Simulated": "", "Difference": "", "Result": ""},
            checks,
            several,
        ),
        "study_feeds": _sectioned({"Simulator": "", "Policy": ""} | shares | {"Mostly by": ""}, reach, several),
        "study_levels": _outcomes(every, _TIME, False, several),
        "study_changes": _outcomes(every, _TIME, True, several),
        "study_against_nfm" if main.rerank_from == "nfm" else "study_against_start": Table(
            {"Re-ranker": "", "Change in minutes": "+z.2f"}, [row for row in reranked if row[1]]
        ),
        "study_curve_levels": _outcomes(every, _CURVE, False, several),
        "study_curve_changes": _outcomes(every, _CURVE, True, several),
        "study_sweeps": Table({"Policy": "", "Change in minutes": "+z.2f", "Change in preference": "+z.3f"}, sweeps),
        "study_groups": Table(
            {"Policy": "", "Group": "", "Users": "", "Minutes": ".2f"} | by_group, list(_groups(main)), True
        ),
        "study_agreement": Table({"Simulator": "", "Policy": ""} | changes | {"Verdict": ""}, agreement, True),
    }
    return {name: table for name, table in tables.items() if table.rows}


def _change_columns(outcomes: dict[str, Outcome]) -> dict[str, str]:
    return {f"Change in {own.heading.lower()}": change_spec(own.spec) for own in outcomes.values()}


def _cells(outcomes: Outcomes, names: dict[str, Outcome], changes: bool) -> list[Cell]:
    return [change_of(getattr(outcomes, name)) if changes else getattr(outcomes, name) for name in names]


def _outcomes(every: list[tuple[str, PolicyResult]], names: dict[str, Outcome], changes: bool, several: bool) -> Table:
    columns = _change_columns(names) if changes else {own.heading: "z" + own.spec for own in names.values()}
    shown = [(name, policy) for name, policy in every if not changes or policy.verdict != "baseline"]
    rows: list[list[Cell]] = [[name, policy.label, *_cells(policy, names, changes)] for name, policy in shown]
    return _sectioned({"Simulator": "", "Policy": ""} | columns, rows, several)


def _sectioned(columns: dict[str, str], rows: list[list[Cell]], several: bool) -> Table:
    """With one simulator there is no need to name it."""
    return Table(columns, rows, True) if several else Table(dict(list(columns.items())[1:]), [row[1:] for row in rows])


def _groups(main: Comparison) -> Iterator[list[Cell]]:
    for policy in main.policies.values():
        for group, own in policy.groups.items():
            yield [policy.label, group, own.users, own.minutes_per_session, *_cells(own, _BY_GROUP, True)]


def all_tables(shared: Shared) -> dict[str, Table]:
    """Every table of a run, by name. A log of too few users has none."""
    if is_few(shared.audit):
        return {}
    tables = audit_tables(shared.audit) | (evaluation_tables(shared.evaluation) if shared.evaluation else {})
    tables |= donation_tables(shared.audit.donation) if shared.audit.donation else {}
    tables |= experiments_tables(shared.experiments)
    tables |= week_tables(shared.week) if shared.week else {}
    tables |= day_study_tables(shared.day_study) if shared.day_study else {}
    return tables | (study_tables(shared.study) if shared.study else {})


def aggregate_tables(
    audit: Audit,
    evaluation: Evaluation | None = None,
    study: Study | DayStudy | None = None,
    outdated: bool = False,
    experiments: Experiments = NO_EXPERIMENTS,
    overview: Study | DayStudy | None = None,
) -> dict[str, str]:
    """CSV text by file name. Save it as "utf-8-sig", or Excel will garble Chinese labels."""
    shared = Shared.of(audit, evaluation, study, experiments=experiments, overview=overview)
    marks = file_marks(shared.audit.source, outdated)
    return {f"{name}.csv": table.marked(marks).to_csv() for name, table in all_tables(shared).items()}


def figure_mark(facts: LogFacts, outdated: bool) -> str:
    """What is written in the corner of a figure that is shown outside the report."""
    return " · ".join(f"{heading}: {text}" for heading, text in file_marks(facts, outdated).items())


def file_marks(facts: LogFacts, outdated: bool) -> dict[str, str]:
    """A file travels alone, so it says what the report's first screen says."""
    marks = {
        "Only rows with": " and ".join(facts.filters),
        "Method": "outdated" if outdated else "",
        "Data": "synthetic" if facts.synthetic else "",
    }
    return {heading: text for heading, text in marks.items() if text}
