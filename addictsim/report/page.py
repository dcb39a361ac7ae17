"""report.html, the private page, and the page that compares audits. Each is one self-contained file."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from addictsim.addiction.carryover.checks import SMALLEST_EFFECT
from addictsim.addiction.days.outcomes import DAY_OUTCOMES
from addictsim.addiction.findings import Audit
from addictsim.evaluation import Evaluation, Reproduction
from addictsim.experiments.results import NO_EXPERIMENTS, Experiments
from addictsim.report import days, published, show, show_parts, summary
from addictsim.report.audit_tables import carryover_gaps, effect_of
from addictsim.report.charts import PlotChart
from addictsim.report.comparison import Comparison
from addictsim.report.day_studies import day_study_sentences, week_sentences
from addictsim.report.drawings import all_figures
from addictsim.report.experiments import experiment_sentences, plan_sentences, track_record_sentences
from addictsim.report.first_page import body, words
from addictsim.report.first_page.charts import leading
from addictsim.report.first_page.findings import first_page
from addictsim.report.first_page.ranking import rank
from addictsim.report.personal import OwnUse
from addictsim.report.sharing import Shared, is_few
from addictsim.report.tables import all_tables, evaluation_sentences
from addictsim.stats.intervals import Interval
from addictsim.stats.small_groups import MIN_USERS, is_plain
from addictsim.studies import results as study_summary
from addictsim.studies.days.results import DayStudy
from addictsim.studies.outcomes import OUTCOMES, Outcomes
from addictsim.studies.results import Study
from addictsim.training.config import TrainingLog

_TEMPLATES = Environment(
    loader=PackageLoader("addictsim.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"show": show, "show_parts": show_parts, "effect": effect_of, "rank": rank}
_TEMPLATES.filters |= {"carryover_gaps": carryover_gaps, "evaluation_sentences": evaluation_sentences}
_TEMPLATES.filters |= {"experiment_sentences": experiment_sentences, "plan_sentences": plan_sentences}
_TEMPLATES.filters |= {"track_record": track_record_sentences, "day_study_sentences": day_study_sentences}
_TEMPLATES.filters |= {"week_sentences": week_sentences, "percent": lambda share: f"{share:.2%}"}
_TEMPLATES.tests |= {"few": is_few, "plain": is_plain}
_TEMPLATES.tests["interval"] = lambda cell: isinstance(cell, Interval)
_TEMPLATES.tests["plots"] = lambda chart: isinstance(chart, PlotChart)
_TEMPLATES.globals |= {
    "PAPER_TITLES": published.TITLES,
    "MIN_USERS": MIN_USERS,
    "SMALLEST_EFFECT": SMALLEST_EFFECT,
    "DAY_OUTCOMES": DAY_OUTCOMES,
    "OUTCOME_NOTES": {
        own.heading: Outcomes.model_fields[name].description for name, own in OUTCOMES.items() if own.table == "time"
    },
    "body": body,
    "days": days,
    "study_summary": study_summary,
    "summary": summary,
    "words": words,
}


def _appendix(shared: Shared) -> dict[str, str]:
    """The title of each section, by the name of its template."""
    audit = shared.audit
    described = not audit.quality.too_thin
    of_views = described and audit.source.has_videos
    sections = {
        "quality": "Data quality",
        "carryover": of_views and "Carry-over: the test within a session",
        "usage": described and "Time spent",
        "donation": audit.donation and "Donated histories",
        "days": described and "Across days",
        "groups": of_views and "Groups",
        "day_study": shared.day_study and f"What if, over {shared.day_study.days} days",
        "study": shared.study and "What if, in single sessions",
        "experiment": any(shared.experiments) and "Experiment",
        "simulators": (shared.evaluation or shared.trainings) and "The simulators' scores",
        "week": shared.week and "The last week, forecast",
        "curve": of_views and "The utility curve: the paper's model",
        "paper": shared.reproduction and "Beside the paper",
        "method": described and "Method and limits",
        "record": "Record",
    }
    return {name: title for name, title in sections.items() if isinstance(title, str)}


def render_report(
    audit: Audit,
    provenance: dict[str, Any],
    evaluation: Evaluation | None = None,
    trainings: dict[str, TrainingLog] | None = None,
    study: Study | DayStudy | None = None,
    reproduction: Reproduction | None = None,
    experiments: Experiments = NO_EXPERIMENTS,
    overview: Study | DayStudy | None = None,
) -> str:
    """A run's stored results as a page that may be shared.

    `provenance` holds the `version`, the `seed`, when the run was `created`, its `settings` by stage, any `notices` to
    put at the top, and the names of its kept `studies`. `overview` is as in `Shared`.
    """
    shared = Shared.of(audit, evaluation, study, trainings, reproduction, experiments, overview)
    page = first_page(shared)
    return _TEMPLATES.get_template("report.html").render(
        shared=shared,
        page=page,
        leading=leading(page),
        audit=shared.audit,
        provenance=provenance,
        settings=shared.settings(provenance.get("settings") or {}),
        synthetic=shared.audit.source.synthetic,
        appendix=_appendix(shared),
        tables=all_tables(shared) | published.paper_tables(shared),
        figures=all_figures(shared),
        evaluation=shared.evaluation,
        trainings=shared.trainings,
        study=shared.study,
        day_study=shared.day_study,
        week=shared.week,
        reproduction=shared.reproduction,
        experiment=shared.experiments.measured,
        plan=shared.experiments.plan,
    )


def render_personal(use: OwnUse, gap_minutes: float) -> str:
    """The page of one person's own export. It is not to be shared."""
    synthetic = use.facts.synthetic and summary.SYNTHETIC
    return _TEMPLATES.get_template("personal.html").render(use=use, gap_minutes=gap_minutes, synthetic=synthetic)


def render_comparison(audits: dict[str, Audit], settings: dict[str, dict[str, Any]] | None = None) -> str:
    """Runs by name, side by side (Fig. 4). `settings` holds each run's further settings that ought to be alike."""
    comparison = Comparison.of(audits, settings)
    return _TEMPLATES.get_template("comparison.html").render(comparison=comparison, synthetic=comparison.synthetic)
