"""report.html, and the page that sets several audits side by side. Each is one self-contained file."""

from collections.abc import Callable
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from addictsim.addiction.carryover.checks import SMALLEST_EFFECT
from addictsim.addiction.days.measures import MEASURES, measures_in
from addictsim.addiction.days.outcomes import DAY_OUTCOMES
from addictsim.addiction.findings import Audit
from addictsim.evaluation import Evaluation, Reproduction
from addictsim.experiments.results import NO_EXPERIMENTS, Experiments
from addictsim.report import Cell, Table, days, published, show, show_parts
from addictsim.report.audit_tables import carryover_gaps, effect_of, peak_cell
from addictsim.report.day_studies import day_study_sentences
from addictsim.report.drawings import all_figures, comparison_figures
from addictsim.report.experiments import experiment_sentences, plan_sentences, track_record_sentences
from addictsim.report.personal import OwnUse
from addictsim.report.sharing import Shared, is_few, public_audit, public_settings
from addictsim.report.summary import (
    SYNTHETIC,
    audit_sentences,
    comparison_sentences,
    content_findings,
    rest_of_session,
    selection,
    simulator_sentences,
    usage_gap_sentences,
)
from addictsim.report.tables import all_tables
from addictsim.stats.intervals import Interval
from addictsim.stats.small_groups import MIN_USERS, is_plain
from addictsim.studies import results as study_summary
from addictsim.studies.days.results import DayStudy
from addictsim.studies.outcomes import OUTCOMES, Outcomes
from addictsim.studies.results import Study
from addictsim.training.config import TrainingLog

_SETTINGS: dict[str, Callable[[Audit], object]] = {
    "the rows selected by --where": lambda audit: " and ".join(audit.source.filters) or "all",
    "σ": lambda audit: audit.settings.sigma,
    "the stock's form": lambda audit: audit.settings.stock,
    "the cap on completion": lambda audit: "on" if audit.settings.cap_completion else "off",
    "shrinkage": lambda audit: "on" if audit.settings.shrink else "off",
    "the click label": lambda audit: "from watch time" if audit.source.click_derived else "the log's own",
    "the watch time": lambda audit: "gaps between events" if audit.source.watch_from_gaps else "logged",
    "the hours": lambda audit: "each user's own time zone" if audit.source.own_zones else "one time zone for all",
    "a row": lambda audit: "a view" if audit.source.has_videos else "a session",
    "the feed": lambda audit: "a sample" if audit.quality.sampled_feed else "whole",
}


def differences(audits: dict[str, Audit], settings: dict[str, dict[str, Any]]) -> dict[str, dict[str, str]]:
    """Each setting that is not the same in every run, with each run's value."""
    audits = {name: audit for name, audit in audits.items() if not is_few(audit)}
    settings = {name: public_settings(own) for name, own in settings.items()}
    values = {label: {name: str(read(audit)) for name, audit in audits.items()} for label, read in _SETTINGS.items()}
    for label in dict.fromkeys(label for own in settings.values() for label in own):
        values[label] = {name: own.get(label, "none") for name, own in settings.items()}
    return {label: by_run for label, by_run in values.items() if len(set(by_run.values())) > 1}


def period(audit: Audit) -> str:
    """The days that a log covers."""
    quality = audit.quality
    if quality.first_day is None:
        return f"{quality.span_days:.1f} days on a relative clock"
    return " to ".join(dict.fromkeys(map(str, (quality.first_day, quality.last_day))))


def comparison_tables(audits: dict[str, Audit]) -> dict[str, Table]:
    """Of shareable audits. A row per run, so that any number of runs fits the page."""
    logs: list[list[Cell]] = []
    verdicts: list[list[Cell]] = []
    curves: list[list[Cell]] = []
    usage: dict[str, list[list[Cell]]] = {own.table: [] for own in MEASURES.values()}
    across_days: list[list[Cell]] = []
    for name, audit in audits.items():
        limits = ", ".join(caution.kind for caution in audit.quality.cautions)
        counts: list[Cell] = [None] * 4 if is_few(audit) else [period(audit), audit.users, audit.sessions, audit.views]
        logs.append([name, *counts, " and ".join(audit.source.filters) or None, limits or None])
        if audit.quality.too_thin:
            verdicts.append([name, "too thin to audit", None, None, None])
            continue
        test, pooled = audit.carryover, audit.pooled
        shuffled = audit.robustness.shuffled if audit.robustness else None
        verdicts.append([name, test.verdict, effect_of(test), effect_of(test.long_memory), test.power])
        if audit.source.has_videos:
            curves.append([name, *pooled.intervals.values(), shuffled.w if shuffled else None, peak_cell(pooled.peak)])
        for table, rows in usage.items():
            rows.append([name, *(getattr(audit.usage, figure) or "withheld" for figure in measures_in(table))])
        change, habit = audit.trend.change_per_week if audit.trend else None, audit.habit
        across_days.append([name, habit.verdict, habit.interval, audit.rebound.interval, change])
    return {
        "carryover": Table(
            {"Run": "", "Verdict": "", "Carry-over": "z.3f", "Long memory": "z.3f", "Power": ".0%"}, verdicts
        ),
        "pooled": Table(
            {"Run": "", "a": "z.2f", "b": "z.2f", "w": "z.3f", "Shuffled w": "z.3f", "Peak seconds": ",.0f"}, curves
        ),
        **{table: Table({"Run": ""} | days.measure_columns(table), rows) for table, rows in usage.items()},
        "habit": Table(
            {"Run": "", "Habit verdict": "", "Habit": "z.2f", "Rebound": "z.2f", "Weekly change in minutes": "+z.2f"},
            across_days,
        ),
        "logs": Table(
            dict.fromkeys(("Run", "Period", "Users", "Sessions", "Views", "Only rows with", "Limits"), ""), logs
        ),
    }


_TEMPLATES = Environment(
    loader=PackageLoader("addictsim.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"show": show, "show_parts": show_parts, "effect": effect_of, "period": period}
_TEMPLATES.filters |= {"content_findings": content_findings, "rest_of_session": rest_of_session}
_TEMPLATES.filters |= {"carryover_gaps": carryover_gaps, "usage_gap_sentences": usage_gap_sentences}
_TEMPLATES.filters |= {"experiment_sentences": experiment_sentences, "plan_sentences": plan_sentences}
_TEMPLATES.filters |= {"track_record": track_record_sentences, "day_study_sentences": day_study_sentences}
_TEMPLATES.tests |= {"few": is_few, "plain": is_plain}
_TEMPLATES.tests["interval"] = lambda cell: isinstance(cell, Interval)
_TEMPLATES.globals |= {
    "PAPER_TITLES": published.TITLES,
    "study_summary": study_summary,
    "MIN_USERS": MIN_USERS,
    "SMALLEST_EFFECT": SMALLEST_EFFECT,
    "days": days,
    "DAY_OUTCOMES": DAY_OUTCOMES,
    "OUTCOME_NOTES": {
        own.heading: Outcomes.model_fields[name].description for name, own in OUTCOMES.items() if own.table == "time"
    },
}


def render_report(
    audit: Audit,
    provenance: dict[str, Any],
    evaluation: Evaluation | None = None,
    trainings: dict[str, TrainingLog] | None = None,
    study: Study | DayStudy | None = None,
    reproduction: Reproduction | None = None,
    experiments: Experiments = NO_EXPERIMENTS,
) -> str:
    """A run's stored results as a page that may be shared.

    `provenance` holds the `version`, the `seed`, when the run was `created`, its `settings` by stage, any `notices` to
    put at the top, and the names of its kept `studies`.
    """
    shared = Shared.of(audit, evaluation, study, trainings, reproduction, experiments)
    audit, evaluation, study = shared.audit, shared.evaluation, shared.study
    described = not audit.quality.too_thin
    of_views = described and audit.source.has_videos
    # Each section is a template of that name, and sees every value below.
    sections = {
        "carryover": of_views and "Carry-over",
        "usage": described and "Time spent",
        "donation": audit.donation and "Donated histories",
        "days": described and "Across days",
        "curve": of_views and "The utility curve",
        "groups": of_views and "Groups",
        "simulators": (evaluation or shared.trainings) and "Simulators",
        "week": shared.week and "The last week, forecast",
        "study": study and "What if",
        "day_study": shared.day_study and f"What if, over {shared.day_study.days} days",
        "experiment": any(shared.experiments) and "Experiment",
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
        tables=all_tables(shared) | published.paper_tables(shared),
        figures=all_figures(shared),
        evaluation=evaluation,
        trainings=shared.trainings,
        study=study,
        day_study=shared.day_study,
        week=shared.week,
        reproduction=shared.reproduction,
        experiment=shared.experiments.measured,
        plan=shared.experiments.plan,
    )


def render_personal(use: OwnUse, gap_minutes: float) -> str:
    """The page of one person's own export. It is not to be shared."""
    synthetic = use.facts.synthetic and SYNTHETIC
    return _TEMPLATES.get_template("personal.html").render(use=use, gap_minutes=gap_minutes, synthetic=synthetic)


def render_comparison(audits: dict[str, Audit], settings: dict[str, dict[str, Any]] | None = None) -> str:
    """Runs by name, side by side (Fig. 4). `settings` holds each run's further settings that ought to be alike."""
    audits = {name: public_audit(audit) for name, audit in audits.items()}
    return _TEMPLATES.get_template("comparison.html").render(
        audits=audits,
        figures=comparison_figures(audits),
        synthetic=[name for name, audit in audits.items() if audit.source.synthetic],
        answer=comparison_sentences(audits),
        differences=differences(audits, settings or {}),
        tables=comparison_tables(audits),
    )
