"""A run as Ray Serve's replicas and study jobs open it. Users' Serve configs name this module's `application`."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import Any

import polars as pl

from addictsim.basics import InputError, Progress
from addictsim.distributed import serving
from addictsim.pipeline.days import causes_of, days_stage, study_days, whole_days
from addictsim.pipeline.lookups import sample_of, with_known
from addictsim.pipeline.options import Inference, Options
from addictsim.pipeline.results import Run
from addictsim.pipeline.stages import working
from addictsim.pipeline.update import update
from addictsim.report.day_studies import day_study_notes
from addictsim.service import ServeConfig, scenarios
from addictsim.service.answers import Answerer, study_config
from addictsim.service.description import (
    DAY_OUTCOMES_OFFERED,
    SESSION_OUTCOMES_OFFERED,
    describe_policies,
    describe_profile,
)
from addictsim.service.messages import DaysAnswer, RunDescription, StudyJob, WhatifAnswer
from addictsim.simulators.days.forecast import MEMBERS, TooFewDays
from addictsim.simulators.features import Features
from addictsim.simulators.interface import Simulator
from addictsim.simulators.llm.config import Backend
from addictsim.stats.small_groups import MIN_USERS, SmallGroup
from addictsim.store import method_of
from addictsim.studies import StudyConfig
from addictsim.studies.days.policies import NO_FEED, session_config
from addictsim.studies.design import in_group, untestable_reasons
from addictsim.studies.feeds import count_users, first_rows, horizon_of, score_column
from addictsim.studies.policies import POLICIES
from addictsim.studies.results import Study, shareable, warnings_of
from addictsim.studies.study import run_study
from addictsim.studies.take_up import BreakTakeUp


def application(args: dict[str, Any]) -> Any:
    """The builder that a Ray Serve config names. `args` holds `run` and any settings of `serve`."""
    settings = dict(args)
    if "run" not in settings:
        raise InputError("The application's args lack `run`: give a run's path or s3:// address.")
    if settings.keys() & {"host", "port"}:
        raise InputError("Serve itself chooses the address: move host and port from args to http_options.")
    run, options = Run(settings.pop("run")), Options("serve", settings)
    return serving.bind(ServedRun.checked(run, options), options.get(ServeConfig))


@dataclass(frozen=True)
class ServedRun:
    """All that a process needs to open the run: its place, and the LLM to serve."""

    location: str
    llm: str | None = None
    backend: Backend = "transformers"

    @classmethod
    def checked(cls, run: Run, options: Options) -> ServedRun:
        """The run as it is to be served, after redoing what is outdated."""
        run.require_shareable()
        if has_videos := run.audit.source.has_videos:
            run.stage("fast")
        update(run)
        has_days = run.folder.finished("days") and "days" not in run.folder.outdated()
        if not (has_videos or has_days or _why_no_days(run)):
            # Such a log needs no `train`, and without this every study would fit the forecast anew.
            with working(run.location, options) as work:
                days_stage(work)
        llm = run.main_llm if options.get(ServeConfig).llm_replicas else None
        return cls(run.location, llm, options.get(Inference).backend)

    @property
    def has_videos(self) -> bool:
        """Without them there is no simulator to open, and only studies over days."""
        return Run(self.location).audit.source.has_videos

    def open(self, simulator: str, threads: int) -> Answerer:
        """Load one simulator to answer requests with."""
        run = Run(self.location)
        basis = run.basis()
        own = run.simulator(simulator, basis, self.backend)
        simulator_for = (lambda _: own) if simulator == "fast" else _prompting(own, basis, threads)
        sampled, take_up = run.audit.quality.sampled_feed, BreakTakeUp.of(causes_of(run), StudyConfig())
        return Answerer(self._version(run), basis, simulator_for, partial(with_known, run), sampled, take_up)

    def describe(self, fast: Answerer | None) -> RunDescription:
        """What the service tells clients about the run. `fast` is None for a log without videos."""
        run = Run(self.location)
        audit, no_days = run.audit, _why_no_days(run)
        reasons = dict.fromkeys(POLICIES, NO_FEED)
        if fast:
            views = pl.scan_parquet(run.path / run.sample_files[0], glob=False)
            scores = views.select(pl.col("^(rank_score|own_score)$").max()).collect()  # one row tells if there are any
            reasons = untestable_reasons(fast.basis, audit.quality.sampled_feed, bool(score_column(scores)))
        return RunDescription(
            run=fast.run if fast else self._version(run),
            seed=run.general["seed"],
            simulators=list(filter(None, ["fast", self.llm])),
            users=audit.users,
            videos=audit.quality.videos if fast else 0,
            categories=len(fast.basis.catalog.categories) if fast else 0,
            synthetic=audit.source.synthetic,
            has_videos=fast is not None,
            no_days=no_days,
            members=fast.simulator_for(fast.basis).members if fast else MEMBERS,
            horizon=(fast and horizon_of(fast.basis, StudyConfig())) or 0,
            policies=describe_policies(reasons, no_days, audit.usage_withheld.get("night_share")),
            profile=describe_profile(fast.basis.profiles if fast else run.sample_profiles),
            outcomes=SESSION_OUTCOMES_OFFERED,
            day_outcomes=DAY_OUTCOMES_OFFERED,
            findings=run.first_page(),
        )

    def study(self, run: str, request: str, threads: int, progress: Progress) -> str:
        """Carry out a study request against this version of the run. Request and answer are JSON."""
        asked, opened = StudyJob.model_validate_json(request), Run(self.location)
        if self._version(opened) != run:
            raise InputError("The run has been changed since the service opened it: deploy it again.")
        answerer = self.open(asked.simulator, threads) if opened.audit.source.has_videos else None
        if answerer and asked.sessions:
            return answerer.compare(asked, asked.sessions, progress).model_dump_json()
        members = answerer.simulator_for(answerer.basis).members if answerer else MEMBERS
        config = study_config(asked, asked.samples, members, sessions=asked.held_out)
        config = BreakTakeUp.of(causes_of(opened), config).in_config(config)
        of_sessions = session_config(config, has_own=False) if asked.days else config
        sessions = _study_sessions(opened, answerer, asked, of_sessions, progress) if answerer and of_sessions else None
        about: dict[str, Any] = {"run": run, "simulator": asked.simulator}
        if asked.days:
            try:
                days = study_days(opened, config, asked.seed, False, sessions, progress=progress)
            except SmallGroup as error:
                raise InputError(f"group: {error}") from None
            if asked.scenario_of:
                return scenarios.of_days(days, run).model_dump_json()
            about |= {"days": asked.days, "causes": days.causes, "warnings": day_study_notes(days)}
            return DaysAnswer(**dict(days.main), **about).model_dump_json()
        assert sessions
        if asked.scenario_of and (shown := shareable(sessions)):
            return scenarios.of_sessions(shown, run).model_dump_json()
        found, warnings = sessions.simulators[asked.simulator], warnings_of(sessions) + sessions.notes
        return WhatifAnswer(**dict(found), **about, warnings=warnings).model_dump_json()

    def _version(self, run: Run) -> str:
        """A hash of all that an answer rests on. The forecast over days follows from the audit and its seed."""
        names = ["fast", *filter(None, [self.llm])] if run.audit.source.has_videos else []
        names += [name for name in ("audit", "baseline", "experiment") if run.folder.finished(name)]
        files = [stage.needs | stage.files for stage in map(run.stage, names)]
        hashes = json.dumps([files, run.general["seed"], version("addictsim"), method_of("study")], sort_keys=True)
        return hashlib.sha256(hashes.encode()).hexdigest()[:12]


def _why_no_days(run: Run) -> str | None:
    if run.has_few_users:
        return f"the log has fewer than {MIN_USERS} users"
    try:
        whole_days(run)
    except TooFewDays as error:
        return str(error).removeprefix("Days cannot be simulated, as ").removesuffix(".")
    return None


def _study_sessions(run: Run, answerer: Answerer, asked: StudyJob, config: StudyConfig, progress: Progress) -> Study:
    """Of the log's held-out sessions. For a scenario, it must have enough users to be shown."""
    audit, basis, views = run.audit, answerer.basis, run.sample
    facts = audit.source.model_copy(update={"sampled_feed": audit.quality.sampled_feed})
    simulators = {asked.simulator: answerer.simulator_for(basis)}

    def too_few(is_sampled_by_llm: bool) -> InputError:
        """With the field that can put it right."""
        user = views["user"].to_numpy()[first_rows(views)]
        if count_users(user[in_group(basis.profiles, config.group)[user]]) < MIN_USERS:
            fix = "are in the group: widen the group" if config.group else "are in this log: use a larger one"
            return InputError(f"group: Fewer than {MIN_USERS} users with a held-out session {fix}.")
        users = f"fewer than {MIN_USERS} users{' of the group' if config.group else ''}"
        if is_sampled_by_llm:
            return InputError(f"simulator: The LLM's sample has {users}: choose fewer policies, or the fast simulator.")
        return InputError(f"held_out: The sessions that were played are those of {users}: play more sessions.")

    try:
        study = run_study(basis, views, simulators, config, asked.seed, progress=progress, facts=facts)
    except SmallGroup:
        raise too_few(False) from None
    if asked.scenario_of and not shareable(study):
        raise too_few(study.simulators[asked.simulator].sessions < min(asked.held_out, len(first_rows(views))))
    return answerer.take_up.in_study(study).model_copy(update={"sample": sample_of(run, views)})


def _prompting(llm: Any, fitted: Features, threads: int) -> Callable[[Features], Simulator]:
    import torch

    from addictsim.simulators.llm.backends import load_tokenizer
    from addictsim.simulators.llm.prompts import Prompter

    torch.set_num_threads(threads)
    tokenizer = load_tokenizer(llm.config)

    def simulator_for(basis: Features) -> Simulator:
        prompter = llm.prompter if basis is fitted else Prompter(tokenizer, basis, llm.config)
        # With answers kept from earlier requests, the rounding of this one would depend on them.
        return replace(llm, prompter=prompter, answered={})

    return simulator_for
