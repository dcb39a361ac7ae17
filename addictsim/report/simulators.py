"""The simulators' held-out errors in sentences and tables."""

from addictsim.evaluation.results import ERRORS, Errors, Evaluation, SimulatorScores
from addictsim.report.cells import Cell, Table, show
from addictsim.stats.small_groups import is_small

UNTRAINED = "llm-base"
_RIVALS = {
    "median": "one median for all",
    "boosted": "boosted trees",
    UNTRAINED: "the untrained model",
    "fast": "the fast simulator",
}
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
    """Each trained simulator with what it has to beat. A baseline is known by having no free run."""
    return [
        (name, rival)
        for name, scores in featured(evaluation).items()
        if scores.free_running and name != UNTRAINED
        for rival in _RIVALS
        if scores.versus.get(rival) and (rival != UNTRAINED or name.startswith("llm"))
    ]


def evaluation_sentences(evaluation: Evaluation) -> list[str]:
    sentences = []
    for name, scores in featured(evaluation).items():
        if not scores.free_running or name == UNTRAINED:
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
        sentences.append(f"The {name} simulator's held-out video MAE is {error}{': ' * bool(verdicts)}{verdicts}.")
    return sentences


def evaluation_tables(evaluation: Evaluation) -> dict[str, Table]:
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
    tables = {
        "simulator_errors": Table({"Simulator": ""} | _ERROR_COLUMNS | {"Video MAE, s": ".1f", "XAUC": ".3f"}, errors),
        "simulator_differences": Table({"Simulator": "", "Less": ""} | dict.fromkeys(_ERROR_COLUMNS, "+z.4f"), gaps),
        "simulator_free_running": Table({"Simulator": ""} | _ERROR_COLUMNS | {"Mean": ".2f", "Spread": ".2f"}, free),
        "simulator_calibration": Table({"Quantile": ""} | names, calibration),
        "simulator_video_mae_by_group": Table({"Attribute": "", "Group": ""} | names, grouped, sectioned=True),
    }
    return {name: table for name, table in tables.items() if table.rows}


def _errors(errors: Errors) -> list[Cell]:
    return [errors.intervals.get(name) or getattr(errors, name) for name in ERRORS]
