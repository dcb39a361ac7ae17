"""report.html and the comparison page, each one self-contained file."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from addictsim.addiction.carryover.findings import SMALLEST_EFFECT
from addictsim.addiction.findings import Audit
from addictsim.basics import Interval
from addictsim.evaluation.grid import Reproduction
from addictsim.evaluation.results import Evaluation
from addictsim.report import audit_figures, published, simulator_figures, study_figures
from addictsim.report.audit_tables import USAGE, carryover_gaps, effect_of
from addictsim.report.cells import show, show_parts
from addictsim.report.comparison import comparison_sentences, differences, period, side_by_side
from addictsim.report.sharing import Shared, is_few, public_audit, public_settings
from addictsim.report.summary import SYNTHETIC, audit_sentences, selection, simulator_sentences, usage_gap_sentences
from addictsim.report.tables import all_tables
from addictsim.stats.small_groups import MIN_USERS, is_plain
from addictsim.studies import summary as study_summary
from addictsim.studies.results import Study
from addictsim.training.history import TrainingLog

_TEMPLATES = Environment(
    loader=PackageLoader("addictsim.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"show": show, "show_parts": show_parts, "effect": effect_of, "period": period}
_TEMPLATES.filters |= {"carryover_gaps": carryover_gaps, "usage_gap_sentences": usage_gap_sentences}
_TEMPLATES.tests |= {"few": is_few, "plain": is_plain}
_TEMPLATES.tests["interval"] = lambda cell: isinstance(cell, Interval)
_TEMPLATES.globals |= {
    "draw": audit_figures,
    "draw_simulators": simulator_figures,
    "published": published,
    "draw_study": study_figures,
    "study_summary": study_summary,
    "MIN_USERS": MIN_USERS,
    "SMALLEST_EFFECT": SMALLEST_EFFECT,
    "USAGE": USAGE,
}


def render_report(
    audit: Audit,
    provenance: dict[str, Any],
    evaluation: Evaluation | None = None,
    trainings: dict[str, TrainingLog] | None = None,
    study: Study | None = None,
    reproduction: Reproduction | None = None,
) -> str:
    """A run's stored results as a page that may be shared.

    `provenance` holds the `version`, the `seed`, when the run was `created`, its `settings` by stage, any `notices` to
    put at the top, and the names of its kept `studies`.
    """
    shared = Shared.of(audit, evaluation, study, trainings, reproduction)
    audit, evaluation, study = shared.audit, shared.evaluation, shared.study
    described = not audit.quality.too_thin
    # Each section is a template of that name, and sees every value below.
    sections = {
        "carryover": described and "Carry-over",
        "usage": described and "Time spent",
        "curve": described and "The utility curve",
        "groups": described and "Groups",
        "simulators": (evaluation or shared.trainings) and "Simulators",
        "study": study and "What if",
        "paper": shared.reproduction and "Beside the paper",
        "quality": "Data quality",
        "method": described and "Method and limits",
        "record": "Record",
    }
    return _TEMPLATES.get_template("report.html").render(
        audit=audit,
        provenance=provenance,
        settings=shared.settings(provenance.get("settings") or {}),
        synthetic=audit.source.synthetic and SYNTHETIC,
        selection=selection(audit),
        answer=audit_sentences(audit),
        later_answers=simulator_sentences(shared),
        sections={name: title for name, title in sections.items() if title},
        tables=all_tables(shared),
        evaluation=evaluation,
        trainings=shared.trainings,
        study=study,
        reproduction=shared.reproduction,
    )


def render_comparison(audits: dict[str, Audit], settings: dict[str, dict[str, Any]] | None = None) -> str:
    """Runs by name, side by side (Fig. 4). `settings` holds each run's further settings that ought to be alike."""
    audits = {name: public_audit(audit) for name, audit in audits.items()}
    described = {name: audit for name, audit in audits.items() if not audit.quality.too_thin}
    return _TEMPLATES.get_template("comparison.html").render(
        audits=audits,
        described=described,
        curves={name: audit.curve for name, audit in described.items()},
        synthetic=[name for name, audit in audits.items() if audit.source.synthetic],
        answer=comparison_sentences(audits),
        differences=differences(audits, {name: public_settings(own) for name, own in (settings or {}).items()}),
        tables=side_by_side(audits),
    )
