"""addictsim experiment."""

import hashlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from addictsim.basics import InputError, Mapper, Progress, in_threads
from addictsim.experiments import ExperimentConfig, PlanConfig
from addictsim.experiments.arms import Assignment, read_arms
from addictsim.experiments.effects import conclude
from addictsim.experiments.limits import Limit
from addictsim.experiments.measure import Observed, arms_in_log, compare
from addictsim.experiments.results import Experiment
from addictsim.logs.read import ReadConfig
from addictsim.logs.read.reading import LogSource, Reading
from addictsim.logs.sessions import SessionConfig
from addictsim.pipeline.baseline import baseline_settings, baseline_stage
from addictsim.pipeline.observed import observe_log, observe_run
from addictsim.pipeline.options import Options, flag, stored_config, with_settings
from addictsim.pipeline.results import Run
from addictsim.pipeline.stages import Work, working
from addictsim.pipeline.update import redo_outdated
from addictsim.report.notebook import present_experiment
from addictsim.store import MANIFEST
from addictsim.store.files import local_path, replacing_own
from addictsim.store.filesystem import StoragePath

_OF_ARMS_TOO = ("encoding", "date_order")
"""The settings for reading that also apply to the table of arms."""


@with_settings
def experiment(run: Any, arms: Any = None, out: str | Path | None = None, **settings: Any) -> Run | Experiment:
    """Measure an A/B test, and hold the simulator to it. With plan=True, work out how large one would have to be.

    `arms` is a file or a DataFrame with `user_id` and `arm`. In place of a run you may give a log or a DataFrame:
    then only the effects are measured, and they are written to the JSON file `out`, if you name one.
    """
    options = Options("experiment", settings)
    if not _is_run(run):
        return _on_log(run, arms, out, options)
    if out is not None:
        raise InputError("--out is for a log. A run keeps its own experiment.json: leave --out out.")
    of_log = options.given.keys() & {*ReadConfig.model_fields, *SessionConfig.model_fields} - set(_OF_ARMS_TOO)
    if of_log:
        raise InputError(f"{flag(min(of_log))} says how to read a log, and the run has read its own: give it to audit.")
    run = Run(run)
    with working(run.location, options, remakes=["experiment"]) as work:
        redo_outdated(work, options)
        _experiment_stage(work, arms, options)
    return run


def _is_run(source: object) -> bool:
    if isinstance(source, str | Path):
        location = str(source) if "://" in str(source) else str(Path(source).expanduser().absolute())
        return StoragePath(location).info(MANIFEST).is_file
    return isinstance(source, Run)


def _experiment_stage(work: Work, arms: Any, options: Options) -> None:
    run, config, mapper = work.run, options.get(ExperimentConfig), in_threads
    log, own = observe_run(run), {name: options.given[name] for name in _OF_ARMS_TOO if name in options.given}
    reading = stored_config(ReadConfig, run.stage("audit").settings["reading"] | own | {"timezone": log.facts.timezone})
    table = None if arms is None else read_arms(arms, reading)
    if work.on_ray(run.audit.views):
        from addictsim.distributed.data import map_on_ray

        work.connect()
        mapper = map_on_ray  # type: ignore[assignment]
    table = arms_in_log(log, config, mapper) if table is None else table
    assignment = Assignment.of(table, config, reading, log.days.last_day)
    work.check("baseline", baseline_settings(assignment.treated_from), ())

    def write(out: Path, _progress: Progress) -> None:
        found = _measure(log, assignment, config, mapper)
        (out / "experiment.json").write_text(found.model_dump_json(indent=1), encoding="utf-8")

    digest = hashlib.sha256(table.sort(pl.all()).write_csv().encode()).hexdigest()
    work.stage("experiment", "Measure the experiment", write, {"experiment": config, "arms": digest}, ["audit.json"])
    baseline_stage(work, assignment.treated_from)


def _on_log(source: LogSource, arms: Any, out: str | Path | None, options: Options) -> Experiment:
    config, plan = options.get(ExperimentConfig), options.get(PlanConfig)
    if plan.plan or plan.effect is not None:
        raise InputError("Planning needs a run: make one with `addictsim audit LOG --out RUN`.")
    reading = Reading.of(source, options.get(ReadConfig).model_copy(update={"min_views": 1}))
    table = None if arms is None else read_arms(arms, reading.config)
    log = observe_log(reading, options.get(SessionConfig))
    table = arms_in_log(log, config, in_threads) if table is None else table
    found = _measure(log, Assignment.of(table, config, reading.config, log.days.last_day), config, in_threads)
    if out is not None:
        with replacing_own(local_path(out), "experiment") as file:
            file.write_text(found.model_dump_json(indent=1), encoding="utf-8")
    return found.shown_by(partial(present_experiment, found, log.facts))


def _measure(log: Observed, assignment: Assignment, config: ExperimentConfig, mapper: Mapper) -> Experiment:
    limits: Mapping[str, Limit] = {}
    return conclude(compare(log, assignment, config, limits, mapper), config, log.notes)
