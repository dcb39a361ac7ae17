"""addictsim evaluate."""

import hashlib
import secrets
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from safetensors.numpy import load_file, save_file

from addictsim.addiction.groups import group_users
from addictsim.basics import Array, InputError, Progress
from addictsim.evaluation import FAST_VIEWS, LLM_VIEWS, NO_TEXT, WITH_TEXT, EvaluationConfig, RandomisedCheck
from addictsim.evaluation.predictions import match_predictions, views_to_predict
from addictsim.evaluation.randomised import can_check, check_randomised
from addictsim.evaluation.scoring import HeldOut, prediction_table, score_all
from addictsim.logs import Log
from addictsim.logs.sessions import Split
from addictsim.pipeline.days import WEEK_SCORES, week_stage
from addictsim.pipeline.export import write_table
from addictsim.pipeline.lookups import beyond_sample, sample_of
from addictsim.pipeline.options import Inference, Options, stored_config, with_settings
from addictsim.pipeline.own import check_names, fit_models, load_predictions, named_models
from addictsim.pipeline.results import Run
from addictsim.pipeline.stages import Work, working
from addictsim.pipeline.update import redo_outdated
from addictsim.simulators.baselines import boosted_quantiles, overall_quantiles, user_quantiles
from addictsim.simulators.config import FastConfig, TextReading
from addictsim.simulators.fast import fit_fast
from addictsim.simulators.features import Features
from addictsim.simulators.features.text import TextEffects
from addictsim.simulators.interface import Context, Logged
from addictsim.simulators.own import UserModel
from addictsim.store.files import local_path, replacing_own


@with_settings
def evaluate(
    run: str | Path | Run,
    predictions: Any = None,
    export_views: str | Path | None = None,
    simulators: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Run:
    """Score every trained simulator, and the baselines, on each user's last sessions and on the log's last week.

    `simulators` holds models of your own by name, and `predictions` is a file or a DataFrame of your own predictions.
    `export_views` writes the views to learn from and to predict, and then nothing is scored unless you give either.
    """
    run, options = Run(run), Options("evaluate", settings)
    # Read first, as `export_views` may name the same file.
    table, models = None if predictions is None else load_predictions(predictions), named_models(run, simulators)
    if table is not None:
        check_names(run, names := table["simulator"].unique().to_list())
        if both := models.keys() & names:
            raise InputError(f"{min(both)!r} names both a simulator and predictions: rename one.")
    with working(run.location, options, remakes=["evaluation"]) as work:
        if run.audit.source.has_videos or table is not None or models or export_views is not None:
            run.stage("fast")
        redo_outdated(work, options)
        if export_views is not None:
            with replacing_own(local_path(export_views), "views", private=True) as file:
                write_table(views_to_predict(run.sample), file)
            work.display.say(f"Wrote the views to {export_views}. The file names users: keep it private.")
        if export_views is None or table is not None or models:
            evaluation_stages(work, options, table, models)
    return run


def evaluation_stages(
    work: Work, options: Options, predictions: pl.DataFrame | None = None, models: Mapping[str, UserModel] | None = None
) -> None:
    """Each simulator's forecasts are a stage of their own, so that one more simulator does not redo the others."""
    run, config, backend = work.run, options.get(EvaluationConfig), options.get(Inference).backend
    seed, llms = run.general["seed"], run.llms
    if not run.audit.source.has_videos:
        return _evaluate_week_alone(work)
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

    text = _text_reading(run)
    other_fast = [NO_TEXT if text.used else WITH_TEXT] if text and text.encoded else []

    def write_forecast(name: str, out: Path, progress: Progress) -> None:
        test = held_out()
        forecast: dict[str, Array]
        if name in baselines:
            forecast = test.predict(partial(baselines[name], test.logged))
        elif name in other_fast and test.basis.text:
            basis = test.basis.with_text(test.views, test.basis.text, used=name == WITH_TEXT)
            simulator = fit_fast(basis, test.views, *_fast_settings(run))
            forecast = replace(test, basis=basis, logged=basis.logged(test.views)).forecast(simulator, progress)
        else:
            forecast = test.forecast(run.simulator(name, test.basis, backend), progress)
        (out / "forecasts").mkdir()
        save_file({key: np.ascontiguousarray(values) for key, values in forecast.items()}, out / files[name])

    @cache
    def own_forecasts() -> dict[str, dict[str, Array]]:
        test, found = held_out(), {}
        for table in [] if predictions is None else predictions.partition_by("simulator"):
            found[table["simulator"][0]] = {"quantiles": match_predictions(table, test.views, test.rows)}
        for name, simulator in fit_models(models or {}, test.basis.catalog, test.views, leaving=False).items():
            with work.display.task(f"Predict with {name}") as progress:
                found[name] = test.forecast(simulator, progress)
        return found

    def write(out: Path, _progress: Progress) -> None:
        test, forecasts = held_out(), {name: load_file(run.path / file) for name, file in files.items()}
        forecasts |= own_forecasts() if own else {}
        log = Log(test.views, test.basis.profiles, run.audit.source)
        groups = group_users(log, np.bincount(test.logged.context.showing.user)).attributes
        scores = score_all(test, forecasts, groups)
        randomised = _randomised(run, test.basis, test.views)
        more = {"sample": sample_of(run, test.views), "randomised": randomised, "text": text}
        scores = scores.model_copy(update=more | {"days": week.days, "days_skipped": week.days_skipped})
        (out / "evaluation.json").write_text(scores.model_dump_json(indent=1), encoding="utf-8")
        prediction_table(test, forecasts).write_parquet(out / "predictions.parquet")

    files = {name: f"forecasts/{name}.safetensors" for name in (*baselines, *other_fast, "fast", *llms)}
    settings = {"views": limit, "free_views": config.free_views, "seed": seed}
    # What a model computes cannot be read off it, so an evaluation with one is never taken for done.
    own = {"own_simulators": secrets.token_hex(4)} if models else {}
    if predictions is not None:
        own["predictions"] = hashlib.sha256(predictions.write_csv().encode()).hexdigest()
    if own:
        own_forecasts()  # a mistake in them should show before the slow forecasts
    for name in files:
        needs = run.files("basis") if name in baselines else run.files("fast", name if name in llms else "fast")
        work.stage(f"forecast-{name}", f"Predict with {name}", partial(write_forecast, name), settings, needs)
    week = week_stage(work)
    needs = (
        run.files(*(f"forecast-{name}" for name in files)) + beyond_sample(run) + ([WEEK_SCORES] if week.days else [])
    )
    work.stage("evaluation", "Score the predictions", write, settings | own, needs)


def _evaluate_week_alone(work: Work) -> None:
    """A log of whole sessions has no views to predict."""
    week = week_stage(work)

    def write(out: Path, _progress: Progress) -> None:
        (out / "evaluation.json").write_text(week.model_dump_json(indent=1), encoding="utf-8")

    if week.days_skipped:
        work.display.say(week.days_skipped)
    work.stage("evaluation", "Score the predictions", write, {}, [WEEK_SCORES if week.days else "audit.json"])


def _randomised(run: Run, basis: Features, views: pl.DataFrame) -> RandomisedCheck | None:
    """With the settings of the run's fast simulator."""
    if not can_check(views):
        return None
    return check_randomised(views, basis.profiles, basis.utility, *_fast_settings(run), run.audit.source.sampled_feed)


def _fast_settings(run: Run) -> tuple[FastConfig, int]:
    stored = run.stage("fast").settings
    return stored_config(FastConfig, stored["fast"]), stored["seed"]


def _text_reading(run: Run) -> TextReading | None:
    if text := TextEffects.load(run.path / "basis"):
        return text.reading
    return TextReading() if "text_unread" in run.stage("basis").settings else None


def require_test_views(run: Run) -> None:
    """Stop unless the run has a simulator, and held-out sessions to try it on."""
    run.stage("fast")
    splits = pl.read_parquet(run.path / run.sample_files[0], columns=["split"], glob=False)["split"]
    if not (splits == Split.TEST).any():
        raise InputError(
            "No user has a second session, so nothing can be held out to test or simulate. The audit stands."
        )
