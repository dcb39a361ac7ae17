"""addictsim whatif."""

import hashlib
import secrets
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from addictsim.basics import InputError, Mapper, Progress, cores, in_threads
from addictsim.pipeline.days import causes_of, days_stage, study_days, study_needs
from addictsim.pipeline.evaluate import require_test_views
from addictsim.pipeline.export import write_table
from addictsim.pipeline.lookups import beyond_sample, sample_of, with_known
from addictsim.pipeline.options import General, Inference, Naming, Options, changes, plain, with_settings
from addictsim.pipeline.overview import OVERVIEW, overview_config
from addictsim.pipeline.own import fit_models, load_feeds, named_models
from addictsim.pipeline.results import STUDY, Run, default_study_name, unused
from addictsim.pipeline.stages import Work, working
from addictsim.pipeline.update import redo_outdated
from addictsim.simulators.own import UserModel
from addictsim.store.files import local_path, replacing_own
from addictsim.studies import StudyConfig
from addictsim.studies import feeds as own_feeds
from addictsim.studies.days.policies import session_config
from addictsim.studies.live import Agent, Live, LiveRanker
from addictsim.studies.results import Study
from addictsim.studies.study import run_study
from addictsim.studies.take_up import BreakTakeUp

SESSION_LOG_DAYS = 14
"""A log of whole sessions can be studied only over days, and by default over this many."""
MAX_THREADS = 4
"""Each holds a chunk's plays in memory, and part of its work needs the interpreter's lock."""


@with_settings
def whatif(
    run: str | Path | Run,
    feeds: Any = None,
    export_feeds: str | Path | None = None,
    custom: Mapping[str, own_feeds.CustomPolicy | Agent | LiveRanker] | None = None,
    simulators: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Run:
    """Simulate policies on held-out sessions, or over the days after the log, and keep the study by name.

    `feeds` is a file or a DataFrame of your own rankings, and `custom` holds functions that reorder the candidates,
    or an `Agent` or a `LiveRanker`. `export_feeds` writes those candidates to a file, and then nothing is simulated
    unless a policy is given too. `simulators` holds models of your own by name, which play beside the run's.
    """
    run = Run(run)
    options = Options("whatif", settings, run.general)
    # Read first, as `export_feeds` may name the same file.
    own, models = None if feeds is None else load_feeds(feeds), named_models(run, simulators)
    with working(run.location, options) as work:
        redo_outdated(work, options)
        if export_feeds is not None:
            require_test_views(run)
            table = own_feeds.export_feeds(run.basis(), run.sample, options.get(StudyConfig), options.get(General).seed)
            with replacing_own(local_path(export_feeds), "feeds", private=True) as file:
                write_table(table, file)
            work.display.say(f"Wrote the candidates to {export_feeds}. The file names users: keep it private.")
        if export_feeds is None or feeds is not None or custom or models or {"policies", "name"} & options.given.keys():
            study_stage(work, options, own, dict(custom or {}), options.get(Naming).name, models)
    return run


def study_stage(
    work: Work,
    options: Options,
    feeds: pl.DataFrame | None,
    custom: dict[str, own_feeds.CustomPolicy | Live],
    name: str | None = None,
    models: Mapping[str, UserModel] | None = None,
) -> None:
    """Keep a study under its name, and copy it to whatif.json as the latest."""
    name = _kept_study(work, options, options.get(StudyConfig), feeds, custom, name, models)
    latest, file = work.run.stage(STUDY + name), f"studies/{name}.json"
    latest = latest.model_copy(update={"costly": False, "files": {"whatif.json": latest.files[file]}})
    if work.folder.finished("whatif") != latest:
        work.folder.copy("whatif", latest, {file: "whatif.json"})


def overview_stage(work: Work, options: Options) -> None:
    """After a study of sessions, keep one over days for the report's first page, if the log has the days."""
    run, config = work.run, options.get(StudyConfig)
    if run.audit.source.has_videos and not config.days and run.folder.finished("days"):
        _kept_study(work, options, overview_config(config, run.audit), None, {}, is_overview=True)


def _kept_study(
    work: Work,
    options: Options,
    config: StudyConfig,
    feeds: pl.DataFrame | None,
    custom: dict[str, own_feeds.CustomPolicy | Live],
    name: str | None = None,
    models: Mapping[str, UserModel] | None = None,
    is_overview: bool = False,
) -> str:
    """Returns the study's name. The overview leaves out the LLM, which would take most of its time."""
    run, seed = work.run, options.get(General).seed
    has_videos, has_own = run.audit.source.has_videos, feeds is not None or bool(custom)
    if not has_videos:
        config = config.model_copy(update={"days": config.days or SESSION_LOG_DAYS})
    take_up = BreakTakeUp.of(causes_of(run), config)
    config = take_up.in_config(config)
    of_sessions = session_config(config, has_own) if config.days else config
    if not (has_videos or has_own or models):
        of_sessions = None
    needs: list[str] = []
    if of_sessions:
        require_test_views(run)
        needs += run.files("fast", "fast" if is_overview else run.main_llm or "fast") + beyond_sample(run)
    if config.days:
        days_stage(work)
        needs += study_needs(run)

    def study_sessions(config: StudyConfig, mapper: Mapper, progress: Progress) -> Study:
        basis, views, audit = run.basis(), run.sample, run.audit
        if feeds is not None:
            named = own_feeds.validated(feeds)
            basis = with_known(run, basis, named["user_id"].unique().sort(), named["video_id"].unique().sort())
        facts = audit.source.model_copy(update={"sampled_feed": audit.quality.sampled_feed})
        # The first simulator is the one that the summary speaks of.
        simulators = fit_models(models or {}, basis.catalog, views, config.leaving)
        simulators |= {"fast": run.fast()} if is_overview else run.simulators(basis, options.get(Inference).backend)
        study = run_study(basis, views, simulators, config, seed, feeds, custom, mapper, progress, facts)
        return take_up.in_study(study).model_copy(update={"sample": sample_of(run, views)})

    def write(out: Path, progress: Progress) -> None:
        mapper: Mapper = partial(in_threads, threads=min(cores(), MAX_THREADS))
        with work.ray() as on_ray:
            if on_ray:
                from addictsim.distributed.data import map_on_ray

                mapper = map_on_ray
            sessions = study_sessions(of_sessions, mapper, progress) if of_sessions else None
            study = study_days(run, config, seed, has_own, sessions, mapper, progress) if config.days else sessions
        assert study
        (out / "studies").mkdir()
        (out / file).write_text(study.model_dump_json(indent=1), encoding="utf-8")

    settings: dict[str, Any] = {"study": config, "seed": seed}
    if feeds is not None:
        settings["feeds"] = hashlib.sha256(feeds.write_csv().encode()).hexdigest()
    if custom:
        # What a function computes cannot be read off it, so a study with one is never taken for done.
        settings["own_policies"] = secrets.token_hex(4)
    if models:
        settings["own_simulators"] = secrets.token_hex(4)
    name = _study_name(work, name, settings, needs, OVERVIEW if is_overview else None)
    file = f"studies/{name}.json"
    title = f"Simulate the policies over {config.days} days" if is_overview else "Simulate the policies"
    work.stage(STUDY + name, title, write, settings, needs, costly=True)
    return name


def _study_name(work: Work, given: str | None, settings: dict[str, Any], needs: list[str], default: str | None) -> str:
    """A name under which the study erases no other."""
    stages = work.folder.stages()
    taken = [stage.removeprefix(STUDY) for stage in stages if stage.startswith(STUDY)]
    if given is None:
        done = (name for name in taken if work.is_done(STUDY + name, settings, needs))
        return next(done, None) or unused(default or default_study_name(plain(settings)), taken)
    name = next((name for name in taken if name.lower() == given.lower()), given)
    if name in taken and not work.overwrite and (changed := changes(stages[STUDY + name].settings, settings)):
        raise InputError(
            f"The run has another study called {name}: {'; '.join(changed)}. "
            "Give another --name, or --overwrite (overwrite=True) to replace it."
        )
    return name
