"""addictsim reproduce."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from addictsim.basics import InputError, Progress
from addictsim.evaluation import GridCell
from addictsim.evaluation.scoring import compare_over_seeds
from addictsim.logs.read.reading import LogSource
from addictsim.pipeline.audit import audit_stage
from addictsim.pipeline.evaluate import evaluation_stages, require_test_views
from addictsim.pipeline.options import General, Grid, Options, Simulators, flag, with_settings
from addictsim.pipeline.results import Run
from addictsim.pipeline.stages import Work, working
from addictsim.pipeline.train import fast_stages, llm_settings, llm_stage
from addictsim.pipeline.whatif import study_stage
from addictsim.simulators.config import FastConfig
from addictsim.training.config import TrainConfig

_ABLATIONS = {"no-stage-1": "without stage 1", "no-stage-2": "without stage 2", "sparse-reward": "sparse reward"}


@with_settings
def reproduce(log: LogSource, out: str | Path = "runs/reproduction", **settings: Any) -> Run:
    """Train the paper's grid on a log, and report it beside the published values.

    Every cell is a stage of one run, so a second call goes on where the first was stopped. With
    simulator="fast" no LLM is trained, and the fast simulator's errors stand beside the published ones.
    """
    options = Options("reproduce", settings)
    cells = [cell for cell, _ in plan_grid(options)]
    with working(out, options, remade_by_grid(options)) as work:
        grid_stages(work, log, options)
        evaluation_stages(work, options)
        study_stage(work, options, None, {})

        def write(folder: Path, _progress: Progress) -> None:
            predictions = work.run.predictions
            assert predictions is not None
            result = compare_over_seeds(cells, predictions)
            (folder / "reproduction.json").write_text(result.model_dump_json(indent=1), encoding="utf-8")

        grid = {"cells": [cell.simulator for cell in cells]}
        work.stage("reproduction", "Compare over seeds", write, grid, work.run.files("evaluation"))
    return work.run


def remade_by_grid(options: Options) -> list[str]:
    """The costly stages that `reproduce` makes again, and so replaces without asking."""
    return ["fast", *(cell.simulator for cell, _ in plan_grid(options)), "evaluation", "whatif"]


def grid_stages(work: Work, log: LogSource, options: Options) -> None:
    """The stages of `reproduce` before the first that runs a trained LLM."""
    audit_stage(work, log, options)
    fast_stages(work, options.get(FastConfig), options.get(General).seed)
    require_test_views(work.run)
    for cell, own in plan_grid(options):
        llm_stage(work, cell.simulator, *llm_settings(own), cell.seed)


def plan_grid(options: Options) -> Iterator[tuple[GridCell, Options]]:
    """Each LLM of the grid, with the settings to train it with."""
    grid, first_seed = options.get(Grid), options.get(General).seed
    if options.get(Simulators).simulator == "fast":
        if asked := [name for name in ("strategies", "backbones", "vary") if options.given.get(name)]:
            raise InputError(
                f"{flag(asked[0])} chooses LLMs to train, and --simulator fast trains none: leave one out."
            )
        return

    def cell(
        part: Any, label: str, suffix: str = "", seed: int = first_seed, **changes: Any
    ) -> tuple[GridCell, Options]:
        own = Options("train", options.for_verb("train") | changes)
        config, _ = llm_settings(own)
        name = config.name + re.sub(r"[^a-z0-9.]+", "-", suffix and f"-{suffix.lower()}")
        return GridCell(
            simulator=name, part=part, label=label, strategy=config.strategy, model=config.model, seed=seed
        ), own

    if "base" in grid.strategies and options.get(TrainConfig).prior:
        yield cell("strategy", "Base, prompt only", "prompt only", strategy="base", prior=False)
    for strategy in dict.fromkeys(grid.strategies):
        yield cell("strategy", "Base" if strategy == "base" else strategy.upper(), strategy=strategy)
        for seed in range(first_seed + 1, first_seed + grid.seeds) if strategy in ("grpo", "m2a") else ():
            yield cell("seed", f"{strategy.upper()}, seed {seed}", f"seed {seed}", seed, strategy=strategy)
    for ablation, label in _ABLATIONS.items() if grid.ablations else ():
        yield cell("ablation", f"M2A, {label}", ablation=ablation)
    for number, model in enumerate(grid.backbones, 2):
        for strategy in ("base", "grpo", "m2a"):
            yield cell("backbone", strategy.upper(), f"backbone {number}", strategy=strategy, model=model)
    for text in grid.vary:
        name, _, values = text.partition("=")
        if (name := name.strip().replace("-", "_")) not in TrainConfig.model_fields or not values:
            raise InputError(f"--vary takes a training setting and its values, as in beta=0.1,0.9, not {text!r}.")
        for value in map(str.strip, values.split(",")):
            yield cell("setting", f"M2A, {name} = {value}", f"{name} {value}", first_seed, **{name: value})
