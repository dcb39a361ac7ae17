"""Every figure of a run by name, for the report, an export and a notebook. A result's main figure comes first."""

from addictsim.addiction.findings import Audit
from addictsim.report import Table, figures, published, simulator_figures
from addictsim.report.audit_tables import effect_of
from addictsim.report.charts import Chart
from addictsim.report.day_figures import day_study_figures
from addictsim.report.estimates import experiment_short
from addictsim.report.first_page.charts import exposure_chart, leading, ranking_chart
from addictsim.report.first_page.findings import first_page
from addictsim.report.first_page.ranking import rank
from addictsim.report.sharing import Shared
from addictsim.report.tables import all_tables, pairings
from addictsim.studies.results import Study


def all_figures(shared: Shared) -> dict[str, Chart]:
    """Those that the results have the data for."""
    page, found = first_page(shared), dict[str, Chart]()
    if page.ranking:
        found["ranking"] = ranking_chart(page.ranking, leading(page))
    found |= {} if shared.audit.quality.too_thin else _audit_figures(shared.audit, bool(shared.reproduction))
    if exposure := exposure_chart(shared.audit):
        found["exposure"] = exposure
    evaluation, reproduction = shared.evaluation, shared.reproduction
    if evaluation and reproduction and any(cell.part in ("ablation", "setting") for cell in reproduction.cells):
        found["paper_ablations"] = published.ablations(reproduction, evaluation)
    if evaluation and evaluation.simulators:
        if pairings(evaluation):
            found["simulator_differences"] = simulator_figures.paired_errors(evaluation)
        found["simulator_calibration"] = simulator_figures.calibration(evaluation)
    for name, log in shared.trainings.items():
        if log.steps:
            found[f"training_{name}"] = simulator_figures.training_curves(log)
    if shared.study:
        found |= _study_figures(shared.study)
    if shared.day_study:
        found |= day_study_figures(shared.day_study)
    for name, study in (("days_trade_off", shared.day_study), ("study_ranking", shared.study)):
        # The first page may already show all of it.
        if study and (ranking := rank(study)).policies and ranking.policies != leading(page):
            found[name] = ranking_chart(ranking, ranking.policies)
    found |= {name: figures.table_forest(own) for name, own in _drawn_tables(shared).items() if own.interval_columns}
    if plan := shared.experiments.plan:
        found["plan"] = simulator_figures.plan_sizes(plan)
    return found


def _drawn_tables(shared: Shared) -> dict[str, Table]:
    """Main results that the report gives only as tables."""
    audit, experiment, names = shared.audit, shared.experiments.measured, ["experiment_weeks"]
    if not audit.source.has_videos:
        names += ["usage", "donation_reliability", "donation_survey"]
    tables = all_tables(shared) if experiment or not audit.source.has_videos else {}
    changes = {"experiment_changes": experiment_short(experiment)} if experiment else {}
    return changes | {name: tables[name] for name in names if name in tables}


def _audit_figures(audit: Audit, beside_paper: bool) -> dict[str, Chart]:
    found: dict[str, Chart] = {}
    if effect_of(audit.carryover):
        found["carryover"] = figures.carryover_effects(audit.carryover)
    if audit.curve:
        found["utility_curve"] = figures.utility_curve(audit.curve, audit.pooled.peak.seconds)
    if audit.per_user:
        found["user_spread"] = figures.user_spread(audit.per_user)
    if robustness := audit.robustness:
        if robustness.folds and beside_paper:
            found["folds"] = figures.fold_spread(robustness.folds)
        found["sigma"] = figures.sigma_sensitivity(robustness.by_sigma)
    if audit.trend:
        found["weeks"] = figures.weekly_use(audit)
    for page, cohorts in enumerate(figures.by_page(audit.groups) if audit.source.has_videos else (), 1):
        found["groups" if page == 1 else f"groups_{page}"] = figures.group_forest(audit, cohorts)
    return found


def _study_figures(study: Study) -> dict[str, Chart]:
    main, found = study.main, dict[str, Chart]()
    if len(main.policies) > 1:
        found["study_changes"] = simulator_figures.changes(study)
    found["study_curve"] = simulator_figures.addiction(study)
    if main.checks:
        found["study_leaving"] = simulator_figures.leaving(main.checks)
    if any(main.sweeps.values()):
        found["study_sweeps"] = simulator_figures.trade_off(study)
    if any(policy.groups for policy in main.policies.values() if policy.verdict != "baseline"):
        found["study_groups"] = simulator_figures.groups(study)
    return found
