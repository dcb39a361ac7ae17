"""addictsim evaluate."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from safetensors.numpy import load_file, save_file

from addictsim.addiction.groups import group_users
from addictsim.basics import Array, InputError, Progress
from addictsim.evaluation import FAST_VIEWS, LLM_VIEWS, EvaluationConfig
from addictsim.evaluation.scoring import HeldOut, prediction_table, score_all
from addictsim.logs import Log
from addictsim.logs.sessions import Split
from addictsim.pipeline.lookups import beyond_sample, sample_of
from addictsim.pipeline.options import Inference, Options, with_settings
from addictsim.pipeline.results import Run
from addictsim.pipeline.stages import Work, working
from addictsim.pipeline.update import redo_outdated
from addictsim.simulators.baselines import boosted_quantiles, overall_quantiles, user_quantiles
from addictsim.simulators.interface import Context, Logged


@with_settings
def evaluate(run: str | Path | Run, **settings: Any) -> Run:
    """Score every trained simulator, and the baselines, on each user's last sessions."""
    run, options = Run(run), Options("evaluate", settings)
    with working(run.location, options, remakes=["evaluation"]) as work:
        run.stage("fast")
        redo_outdated(work, options)
        evaluation_stages(work, options)
    return run


def evaluation_stages(work: Work, options: Options) -> None:
    """Each simulator's forecasts are a stage of their own, so that one more simulator does not redo the others."""
    run, config, backend = work.run, options.get(EvaluationConfig), options.get(Inference).backend
    seed, llms = run.general["seed"], run.llms
    require_test_views(run)
    for name in sorted(run.trainings.keys() - set(llms)):
        work.display.say(f"{name} is left out, as it learned from views that have changed since: train it again.")
    limit = min(config.test_views or (LLM_VIEWS if llms else FAST_VIEWS), run.audit.views)

    @cache
    def held_out() -> HeldOut:
        return HeldOut.choose(run.basis(), run.sample, limit, config.free_views, seed)

    baselines: dict[str, Callable[[Logged, Context], Array]] = {
        "median": overall_quantiles,
        "user-median": user_quantiles,
        "boosted": partial(boosted_quantiles, seed=seed),
    }

    def write_forecast(name: str, out: Path, progress: Progress) -> None:
        test = held_out()
        forecast: dict[str, Array]
        if name in baselines:
            forecast = {"quantiles": baselines[name](test.logged, test.logged.context[test.rows])}
        else:
            forecast = test.forecast(run.simulator(name, test.basis, backend), progress)
        (out / "forecasts").mkdir()
        save_file({key: np.ascontiguousarray(values) for key, values in forecast.items()}, out / files[name])

    def write(out: Path, _progress: Progress) -> None:
        test, forecasts = held_out(), {name: load_file(run.path / file) for name, file in files.items()}
        log = Log(test.views, test.basis.profiles, run.audit.source)
        groups = group_users(log, np.bincount(test.logged.context.showing.user)).attributes
        scores = score_all(test, forecasts, groups).model_copy(update={"sample": sample_of(run, test.views)})
        (out / "evaluation.json").write_text(scores.model_dump_json(indent=1), encoding="utf-8")
        prediction_table(test, forecasts).write_parquet(out / "predictions.parquet")

    files = {name: f"forecasts/{name}.safetensors" for name in (*baselines, "fast", *llms)}
    settings = {"views": limit, "free_views": config.free_views, "seed": seed}
    for name in files:
        needs = run.files("basis") if name in baselines else run.files("fast", name)
        work.stage(f"forecast-{name}", f"Predict with {name}", partial(write_forecast, name), settings, needs)
    needs = run.files(*(f"forecast-{name}" for name in files)) + beyond_sample(run)
    work.stage("evaluation", "Score the predictions", write, settings, needs)


def require_test_views(run: Run) -> None:
    """Stop unless the run has a simulator, and held-out sessions to try it on."""
    run.stage("fast")
    splits = pl.read_parquet(run.path / run.sample_files[0], columns=["split"], glob=False)["split"]
    if not (splits == Split.TEST).any():
        raise InputError(
            "No user has a second session, so nothing can be held out to test or simulate. The audit stands."
        )
