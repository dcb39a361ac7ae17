"""What each result shows in a notebook. A new result joins with one entry in `SECTIONS`.

The records lie in layers that cannot import this one. So `Run` hands each to `presented`, which gives it a function to
call. What it then shows is made from a `Shared`, like the report, and of the report's tables and figures.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial, reduce
from typing import Any

from addictsim.addiction.donations import Donation
from addictsim.addiction.findings import Audit
from addictsim.basics import Record, Result
from addictsim.evaluation import Evaluation
from addictsim.experiments.results import Experiment
from addictsim.logs import LogFacts
from addictsim.report import Table, day_studies, estimates
from addictsim.report.charts import Chart
from addictsim.report.donations import cut_sentence, origin_sentence, survey_sentences
from addictsim.report.drawings import all_figures
from addictsim.report.experiments import experiment_sentences, experiment_tables, plan_sentences, public_experiment
from addictsim.report.presentation import TIDY, Presentation
from addictsim.report.published import paper_tables
from addictsim.report.sharing import Shared, is_few
from addictsim.report.summary import SYNTHETIC, selection
from addictsim.report.tables import all_tables, figure_mark
from addictsim.studies.results import Study, untestable_sentences, warnings_of


@dataclass(frozen=True)
class Section:
    """How one result is shown. Each function is given the result as it may be shared."""

    title: str
    tables: str = ""
    """Which of `all_tables` are the result's, as patterns with spaces between them."""
    figures: str = ""
    """The same for `all_figures`. A result with none has the intervals of its tables drawn."""
    notes: Callable[..., list[str]] | None = None
    """The sentences under the table."""
    short: Callable[..., Table] | None = None
    """The table that is displayed, if not the first."""
    tidy: Callable[..., Table] | None = None
    """A table to put first, under the name "estimates"."""
    find: Callable[[Shared], object] | None = None
    """Gives the result, if it is not at its path."""

    def of(
        self, result: object, notes: list[str], tables: dict[str, Table], figures: dict[str, Chart], mark: str
    ) -> Presentation:
        """A shareable result, with its own among these tables and figures, and its notes after these."""
        notes = [note for note in dict.fromkeys(notes + (self.notes(result) if self.notes else [])) if note]
        own = ({TIDY: self.tidy(result)} if self.tidy else {}) | _matching(tables, self.tables)
        own = {name: table for name, table in own.items() if table.rows}
        short = self.short(result) if self.short and TIDY in own else None
        return Presentation(self.title, notes, own, _matching(figures, self.figures), short, mark)


def _audit_notes(audit: Audit) -> list[str]:
    limits = ", ".join(caution.kind for caution in audit.quality.cautions)
    views = f"{audit.views:,} views in " if audit.source.has_videos else ""
    size = f"{views}{audit.sessions:,} sessions of {audit.users:,} users."
    inferred = [cut_sentence(audit.donation)] if audit.donation else []
    return [f"{size} The log has limits: {limits}." if limits else size, *audit.source.alerts, *inferred]


def _evaluation_notes(evaluation: Evaluation) -> list[str]:
    size = f"{evaluation.views:,} held-out views of {evaluation.users:,} users"
    errors = f'Errors in log10(1 + seconds), on {size}. Compare simulators by .to_pandas("simulator_differences").'
    return [errors, *day_studies.week_sentences(evaluation)]


def _study_notes(study: Study) -> list[str]:
    size = f"By the {next(iter(study.simulators))} simulator, on {study.main.sessions:,} sessions."
    group = study.config.group_name and f"The policies apply only to users with {study.config.group_name}."
    assumptions = [policy.assumption for policy in study.main.policies.values() if policy.assumption]
    return [size, group, *warnings_of(study), *assumptions, *untestable_sentences(study), *study.notes]


def _run_notes(shared: Shared) -> list[str]:
    experiment = shared.experiments.measured
    broken = experiment_sentences(experiment) if experiment and experiment.broken else []
    return [
        *_audit_notes(shared.audit),
        *(warnings_of(shared.study) if shared.study else []),
        *(day_studies.day_study_notes(shared.day_study) if shared.day_study else []),
        *broken,
        *shared.withheld,
    ]


def _donation_notes(donation: Donation) -> list[str]:
    return [origin_sentence(donation), cut_sentence(donation), *survey_sentences(donation)]


_WEEK = Section(
    "Forecasts of the last week",
    "week_*",
    notes=day_studies.week_sentences,
    short=estimates.week_short,
    tidy=estimates.evaluation_estimates,
    find=lambda shared: shared.week,
)
SECTIONS = {
    "audit": Section("Audit", "*", "*", _audit_notes, estimates.audit_short, estimates.audit_estimates),
    "audit.carryover": Section("Carry-over", "carryover* leaving content", "carryover", lambda own: [own.reason]),
    "audit.usage": Section("Time spent", "usage long_days returns usage_differences"),
    "audit.habit": Section("Habit and rebound", "habit", notes=lambda own: [own.reason]),
    "audit.rebound": Section("Habit and rebound", "habit", notes=lambda own: [own.reason]),
    "audit.trend": Section("Trends", "trends weeks", "weeks"),
    "audit.heavy_trend": Section("Trends", "trends weeks", "weeks"),
    "audit.donation": Section("Donated histories", "donation_*", "donation_*", _donation_notes),
    "audit.groups": Section("Groups", "groups group_fits usage long_days returns usage_differences", "groups*"),
    "audit.pooled": Section("The utility curve's fit", "pooled", "utility_curve"),
    "audit.curve": Section("The utility curve", "preference_by_* utility_curve", "utility_curve"),
    "audit.per_user": Section("The fit to each user", "prevalence user_percentiles", "user_spread"),
    "audit.robustness": Section("Stability of the fit", "sigma folds", "sigma folds"),
    "audit.quality": Section("Data quality", "quality rows", "", lambda own: [one.text for one in own.cautions]),
    "evaluation": Section(
        "Evaluation",
        "simulator_* week_*",
        "simulator_*",
        _evaluation_notes,
        estimates.evaluation_short,
        estimates.evaluation_estimates,
    ),
    "study": Section("Study", "study_*", "study_*", _study_notes, estimates.study_short, estimates.study_estimates),
    "week": _WEEK,
    "week.days": _WEEK,
    "evaluation.days": _WEEK,
    "day_study": Section(
        "Study over days",
        "days_*",
        "days_*",
        day_studies.day_study_notes,
        day_studies.day_study_short,
        estimates.day_study_estimates,
    ),
    "experiments.measured": Section(
        "Experiment",
        "experiment_*",
        "experiment_*",
        experiment_sentences,
        estimates.experiment_short,
        estimates.experiment_estimates,
    ),
    "experiments.plan": Section("The size of an experiment", "plan", "plan", plan_sentences),
    "trainings": Section(
        "Training",
        figures="training_*",
        notes=lambda log: [str(log)],
        short=estimates.training_short,
        tidy=estimates.training_steps,
        find=lambda shared: next(iter(shared.trainings.values()), None),  # each is shown alone
    ),
    "reproduction": Section("Beside the paper", "paper_*", "paper_* simulator_*", lambda own: own.sentences()),
}
"""By the path of the result in a `Shared`."""


class _Listed(Result, list[Record]):
    """A list of records that shows as one table."""


class _ByName(Result, dict[str, Record]):
    """The same for a dict."""


def presented[Shown: Record](record: Shown, path: str, shared: Callable[[], Shared], outdated: bool) -> Shown:
    """A copy of the record that shows itself, as do its parts. `shared` is called only when one of them is shown."""
    result = _Listed(record) if isinstance(record, list) else _ByName(record) if isinstance(record, dict) else record
    own = result.shown_by(partial(_present, path, shared, outdated))
    for name, part in list(vars(own).items()):
        if f"{path}.{name}" in SECTIONS and part not in (None, {}):
            vars(own)[name] = presented(part, f"{path}.{name}", shared, outdated)
    return own


def present_run(shared: Shared, outdated: bool, notes: list[str]) -> Presentation:
    """The headline figures of all results, with all of their tables and figures."""
    shown = _presentation(
        Section("Run", "*", "*", _run_notes, tidy=estimates.run_estimates), shared, shared, outdated, []
    )
    return replace(shown, notes=shown.notes + notes)


def present_experiment(experiment: Experiment, facts: LogFacts) -> Presentation:
    """An experiment that was measured on a log, with no run."""
    experiment = public_experiment(experiment)
    notes = [SYNTHETIC] if facts.synthetic else []
    if facts.filters:
        notes.append(f"These figures cover only the rows with {' and '.join(facts.filters)}.")
    section, mark = SECTIONS["experiments.measured"], figure_mark(facts, outdated=False)
    return section.of(experiment, [*notes, *facts.alerts], experiment_tables(experiment), {}, mark)


def _present(path: str, load: Callable[[], Shared], outdated: bool) -> Presentation:
    shared, section = load(), SECTIONS[path]
    result = section.find(shared) if section.find else reduce(_part, path.split("."), shared)
    notes = ["Outdated, as the method or its input has changed since: print(run) says what to repeat."]
    return _presentation(section, result, shared, outdated, notes if outdated else [])


def _part(whole: Any, name: str) -> Any:
    return None if whole is None else getattr(whole, name)


def _presentation(section: Section, result: object, shared: Shared, outdated: bool, first: list[str]) -> Presentation:
    audit = shared.audit
    labels = [SYNTHETIC if audit.source.synthetic else "", selection(audit)]
    notes = [*first, *filter(None, labels), *(caution.text for caution in audit.quality.cautions if caution.fatal)]
    if is_few(audit) or result is None:
        return Presentation(section.title, notes + shared.withheld)
    tables, mark = all_tables(shared) | paper_tables(shared), figure_mark(audit.source, outdated)
    return section.of(result, notes, tables, all_figures(shared), mark)


def _matching[Named](named: Mapping[str, Named], patterns: str) -> dict[str, Named]:
    return {name: own for pattern in patterns.split() for name, own in named.items() if fnmatchcase(name, pattern)}
