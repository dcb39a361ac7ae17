"""addictsim experiment."""

import hashlib
import json
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from addictsim.addiction.days.verdicts import Habit
from addictsim.basics import InputError, Mapper, Progress, in_threads
from addictsim.experiments import ExperimentConfig, PlanConfig
from addictsim.experiments.arms import Assignment, read_arms
from addictsim.experiments.effects import Comparison, conclude
from addictsim.experiments.measure import Observed, arms_in_log, compare
from addictsim.experiments.results import Experiment, closer
from addictsim.logs.read import ReadConfig
from addictsim.logs.read.reading import LogSource, Reading
from addictsim.logs.sessions import SessionConfig
from addictsim.pipeline.audit import audit_stored_views
from addictsim.pipeline.baseline import baseline_stage
from addictsim.pipeline.days import days_stage
from addictsim.pipeline.observed import observe_log, observe_run
from addictsim.pipeline.options import Options, flag, stored_config, with_settings
from addictsim.pipeline.results import Run
from addictsim.pipeline.stages import Work, working
from addictsim.pipeline.train import fast_stages
from addictsim.pipeline.trials import hold_to, limit_of, plan_stage
from addictsim.pipeline.update import redo_outdated
from addictsim.report.notebook import present_experiment
from addictsim.simulators.config import FastConfig
from addictsim.simulators.days.forecast import TooFewDays
from addictsim.store import MANIFEST
from addictsim.store.files import local_path, replacing_own
from addictsim.store.filesystem import StoragePath
from addictsim.store.folder import Stages
from addictsim.studies.days.policies import feed_of
from addictsim.studies.policies import combined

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
    with working(run.location, options, remakes=["experiment", "whatif"]) as work:
        audit_stored_views(work, options)
        if _plans(options, arms):
            policies = list(options.get(ExperimentConfig).policies)
            needs = ["audit.json", *_simulators(work, options, policies)]
            needs += ["experiment.json"] if work.folder.finished("experiment") else []
            plan_stage(work, options.get(ExperimentConfig), options.get(PlanConfig), needs)
        else:
            _experiment_stage(work, arms, options)
    return run


def _plans(options: Options, arms: Any) -> bool:
    """Whether a plan is asked for."""
    config, wanted = options.get(ExperimentConfig), options.get(PlanConfig)
    for policy in config.policies:
        combined(policy.rpartition("=")[2])  # so that a mistake in it shows at once
    if not (wanted.plan or options.given.keys() & set(PlanConfig.model_fields) - {"plan"}):
        return False
    if arms is not None or config.start or config.end:
        raise InputError("A plan is for an experiment that has not been run: leave out --arms, --start and --end.")
    if len(config.policies) + (wanted.effect is not None) != 1:
        raise InputError("A plan is for one effect: give one --policy to simulate, or --effect in minutes a day.")
    return True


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
    settings = {"experiment": config, "arms": hashlib.sha256(table.sort(pl.all()).write_csv().encode()).hexdigest()}
    if work.is_done("experiment", settings, ["audit.json"]) and run.treated_from is not None:
        work.display.say("Measure the experiment: already done")
        return
    with work.display.task("Measure the experiment"):
        found, comparisons = _measure(log, assignment, config, mapper)
    policies = [arm.policy for arm in found.arms.values() if arm.policy and not found.broken]
    baseline_stage(work, assignment.treated_from)
    try:
        _simulators(work, options, policies)
    except TooFewDays as error:
        found, policies = found.model_copy(update={"notes": [*found.notes, str(error)]}), []

    def write(out: Path, _progress: Progress) -> None:
        held = hold_to(run, found, comparisons) if policies else found
        (out / "experiment.json").write_text(held.model_dump_json(indent=1), encoding="utf-8")

    # A track record outlasts the simulator that earned it.
    work.stage("experiment", "Predict the arms" if policies else "Keep the results", write, settings, ["audit.json"])
    _amend_audit(work, found.habit)


def _amend_audit(work: Work, habit: Habit) -> None:
    """Give audit.json the habit that the report shows. No stage reads it there, so all stay as valid as they were."""
    run = work.run
    stored, own = json.loads((run.path / "audit.json").read_bytes()), run.logged_audit.habit
    shown = closer(own, habit)
    amended = {name: value for name, value in stored.items() if name != "habit_in_log"} | {"habit": shown.model_dump()}
    if shown != own:
        amended["habit_in_log"] = own.model_dump()
    if amended == stored:
        return

    def revise(stages: Stages) -> Stages:
        earlier, digest = (
            ("audit.json", stages["audit"].files["audit.json"]),
            stages.pop("amendment").files["audit.json"],
        )

        def renewed(files: dict[str, str]) -> dict[str, str]:
            return {item[0]: digest if item == earlier else item[1] for item in files.items()}

        return {
            name: stage.model_copy(update={"files": renewed(stage.files), "needs": renewed(stage.needs)})
            for name, stage in stages.items()
        }

    with work.folder.writing("amendment", {}, revise=revise) as out:
        (out / "audit.json").write_text(json.dumps(amended, indent=1, ensure_ascii=False), encoding="utf-8")


def _simulators(work: Work, options: Options, policies: list[str]) -> list[str]:
    """Fit those that the policies are played on, without the treated rows. Returns their files."""
    if not policies:
        return []
    days_stage(work)
    if not (any(map(feed_of, policies)) and work.run.audit.source.has_videos):
        return work.run.files("days")
    redo_outdated(work, options)
    if not work.folder.finished("fast"):
        fast_stages(work, FastConfig(), work.run.general["seed"])
    return work.run.files("days", "fast")


def _on_log(source: LogSource, arms: Any, out: str | Path | None, options: Options) -> Experiment:
    config = options.get(ExperimentConfig)
    if _plans(options, arms):
        raise InputError("Planning needs a run: make one with `addictsim audit LOG --out RUN`.")
    reading = Reading.of(source, options.get(ReadConfig).model_copy(update={"min_views": 1}))
    table = None if arms is None else read_arms(arms, reading.config)
    log = observe_log(reading, options.get(SessionConfig))
    table = arms_in_log(log, config, in_threads) if table is None else table
    found, _ = _measure(log, Assignment.of(table, config, reading.config, log.days.last_day), config, in_threads)
    if out is not None:
        with replacing_own(local_path(out), "experiment") as file:
            file.write_text(found.model_dump_json(indent=1), encoding="utf-8")
    return found.shown_by(partial(present_experiment, found, log.facts))


def _measure(
    log: Observed, assignment: Assignment, config: ExperimentConfig, mapper: Mapper
) -> tuple[Experiment, dict[str, Comparison]]:
    policies = assignment.by_arm(config.policies, "--policy")
    if assignment.names[0] in policies:
        raise InputError("--policy names the control, which is taken to have run none: name a treated arm.")
    limits = {arm: limit for arm, policy in policies.items() if (limit := limit_of(policy))}
    comparisons = compare(log, assignment, config, limits, mapper)
    return conclude(comparisons, config, log.notes), comparisons
