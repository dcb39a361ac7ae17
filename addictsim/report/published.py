"""A reproduction's results beside those that the paper publishes for THU and KuaiRec."""

from addictsim.addiction.findings import Audit
from addictsim.evaluation import Errors, Evaluation, GridCell, Reproduction
from addictsim.report import Cell, Table, show
from addictsim.report.charts import RowChart
from addictsim.report.figures import forest
from addictsim.report.sharing import Shared
from addictsim.report.tables import shows_free_run
from addictsim.studies.policies import POLICIES
from addictsim.studies.results import Study
from addictsim.training.config import TrainingLog

_ERRORS = {
    "Session MAE": "session_mae",
    "Session RMSE": "session_rmse",
    "Video MAE": "video_mae",
    "Video RMSE": "video_rmse",
}
_COLUMNS = dict.fromkeys(_ERRORS, ".3f")
_LABELS = ("Base", "SFT", "PPO", "GRPO", "M2A")
# Session MAE and RMSE, then video MAE and RMSE.
_TABLE_3 = {
    "THU": [
        (6.84, 9.57, 0.96, 1.18),
        (3.12, 4.64, 0.77, 1.01),
        (2.28, 3.70, 0.65, 0.81),
        (2.33, 3.87, 0.65, 0.82),
        (2.03, 3.31, 0.63, 0.79),
    ],
    "KuaiRec": [
        (2.79, 3.19, 0.35, 0.47),
        (2.25, 2.60, 0.31, 0.42),
        (1.96, 2.40, 0.30, 0.42),
        (2.02, 2.46, 0.32, 0.44),
        (1.72, 2.35, 0.29, 0.42),
    ],
}
_TABLES_4_AND_6 = {
    "Qwen2.5-7B": [(6.84, 9.57, 0.96, 1.18), (2.33, 3.87, 0.65, 0.82), (2.03, 3.31, 0.63, 0.79)],
    "Falcon3-7B": [(3.50, 5.52, 0.77, 0.95), (2.26, 3.69, 0.66, 0.82), (2.07, 3.50, 0.65, 0.82)],
    "Llama 3 8B": [(7.92, 9.93, 1.11, 1.38), (2.53, 3.89, 0.76, 0.98), (2.35, 3.75, 0.68, 0.86)],
    "Mistral 7B": [(4.73, 7.82, 0.72, 0.89), (2.31, 3.73, 0.65, 0.82), (2.08, 3.44, 0.64, 0.79)],
}
_TABLE_5 = {
    "urban": [(1.95, 2.75, 0.63, 0.80), (1.64, 2.20, 0.61, 0.77)],
    "rural": [(2.46, 4.25, 0.67, 0.85), (2.20, 4.03, 0.65, 0.82)],
}
_RERANKED = "about 2.3, w below zero"
_TABLE_2 = {
    "gender": "male 49.3%, female 50.7%",
    "age": "18 to 35: 35.9%, 36 to 55: 34.1%, older: 30.0%",
    "residence": "urban 46.4%, rural 53.6%",
    "income": "low 35.0%, middle 32.0%, high 33.0%",
}


TITLES = {
    "paper_strategies": "Table 3: strategies",
    "paper_seeds": "M2A against GRPO, over seeds",
    "paper_backbones": "Tables 4 and 6: backbones",
    "paper_residence": "Table 5: residence",
    "paper_ablations": "Ablations and settings",
    "paper_claims": "The audit and the re-rankers",
}
_WITHOUT_LLM = {"median": "One median for all", "boosted": "Boosted trees", "fast": "Fast simulator"}


def paper_tables(shared: Shared) -> dict[str, Table]:
    """A reproduction's tables, by the names in `TITLES`."""
    if not shared.reproduction or not shared.evaluation:
        return {}
    tables = _error_tables(shared.reproduction, shared.evaluation, shared.trainings)
    tables["paper_claims"] = _claims(shared.audit, shared.study)
    return {name: table for name, table in tables.items() if table.rows}


def _error_tables(
    reproduction: Reproduction, evaluation: Evaluation, trainings: dict[str, TrainingLog]
) -> dict[str, Table]:
    scores = evaluation.simulators

    def cells(*parts: str) -> list[GridCell]:
        return [cell for cell in reproduction.cells if cell.part in parts]

    def scored(source: str, label: str, simulator: str) -> list[Cell]:
        log, own = trainings.get(simulator), scores[simulator]
        free = own.free_running.session_mae if own.free_running and shows_free_run(evaluation) else None
        budget = (len(log.steps), log.views, log.seconds) if log else (None,) * 3
        return [source, label, *_errors(own), own.crps, free, *budget]

    def measured(source: str, cell: GridCell) -> list[Cell]:
        return scored(source, cell.label, cell.simulator)

    def published(
        source: str, labels: tuple[str, ...], rows: list[tuple[float, float, float, float]]
    ) -> list[list[Cell]]:
        return [[f"Published: {source}", label, *row, *[None] * 5] for label, row in zip(labels, rows, strict=True)]

    def table(rows: list[list[Cell]]) -> Table:
        budget = {"CRPS": ".3f", "Session MAE, running free": ".3f", "Steps": "", "Views": "", "Seconds": ".0f"}
        return Table({"Source": "", "Strategy": ""} | _COLUMNS | budget, rows, sectioned=True)

    main = [cell for cell in cells("strategy") if cell.label in ("Base", "GRPO", "M2A")]
    m2a = [cell for cell in main if cell.strategy == "m2a"]
    trained = {cell.simulator: cell.label for cell in main if cell.strategy != "base"}
    by_residence: list[list[Cell]] = [
        [f"This log: {group}", label, *_errors(errors), errors.crps, *[None] * 4]
        for simulator, label in (trained or {"fast": _WITHOUT_LLM["fast"]}).items()
        for group, errors in scores[simulator].groups.get("residence", {}).items()
    ]
    gaps: list[list[Cell]] = [
        [heading, reproduction.grpo[name], gap, gap.mean / reproduction.grpo[name], ours / theirs - 1]
        for (heading, name), theirs, ours in zip(_ERRORS.items(), *_TABLE_3["THU"][-2:], strict=True)
        if (gap := reproduction.m2a_minus_grpo.get(name))
    ]
    return {
        "paper_strategies": table(
            [scored("This log", label, name) for name, label in _WITHOUT_LLM.items()]
            + [measured("This log", cell) for cell in cells("strategy", "seed")]
            + [row for source, rows in _TABLE_3.items() for row in published(source, _LABELS, rows)]
        ),
        "paper_seeds": Table(
            {"Error": "", "GRPO": ".3f", "M2A less GRPO": "+z.4f", "Change": "+z.1%", "Published: THU": "+z.1%"}, gaps
        ),
        "paper_backbones": table(
            [measured(f"This log: {cell.model}", cell) for cell in main + cells("backbone")]
            + [
                row
                for model, rows in _TABLES_4_AND_6.items()
                for row in published(model, ("Base", "GRPO", "M2A"), rows)
                if reproduction.cells
            ]
        ),
        "paper_residence": table(
            sorted(by_residence, key=lambda row: str(row[0]))
            + [row for group, rows in _TABLE_5.items() for row in published(group, _LABELS[-2:], rows)]
        ),
        "paper_ablations": table([measured("This log", cell) for cell in m2a + cells("ablation", "setting")]),
    }


def ablations(reproduction: Reproduction, evaluation: Evaluation) -> RowChart:
    """Figs. 7 and 9, as paired differences from the full M2A."""
    cells = [cell for cell in reproduction.cells if cell.part in ("ablation", "setting")]
    gaps = [evaluation.simulators[cell.simulator].versus.get("llm-m2a", {}) for cell in cells]
    columns = {heading: [gap.get(name) for gap in gaps] for heading, name in _ERRORS.items()}
    return forest([cell.label for cell in cells], columns)


def _claims(audit: Audit, study: Study | None) -> Table:
    """The values that the paper gives in its text for its figures and for Table 2."""
    pooled = audit.pooled
    rows: list[list[Cell]] = [
        ["Figs. 1 and 3: a/b", show(pooled.peak.ratio), "6.7 on THU, 4.9 on KuaiRec"],
        ["Fig. 3: w", show(pooled.intervals.get("w")), "above zero on both"],
    ]
    for attribute, theirs in _TABLE_2.items():
        shares = [f"{c.group}: {show(c.share, '.1%')}" for c in audit.groups if c.attribute == attribute]
        rows.append(
            [f"Table 2: share of users with w > 0, by {attribute}", ", ".join(shares) or "not in this log", theirs]
        )
    policies = list(study.simulators.values())[-1].policies if study else {}
    for name, theirs in (("nfm", "6.7, w above zero"), ("cpfair", _RERANKED), ("pmmf", _RERANKED)):
        ours = policies.get(name)
        text = f"{show(ours.peak_consumption)}, w = {show(ours.w)}" if ours else "cannot be tested on this log"
        rows.append([f"Fig. 8: a/b and w under {POLICIES[name].label}", text, theirs])
    return Table({"Quantity": "", "This log": "", "Published": ""}, rows)


def _errors(errors: Errors) -> list[Cell]:
    return [getattr(errors, name) for name in _ERRORS.values()]
