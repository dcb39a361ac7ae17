"""A run as Ray Serve's replicas and study jobs open it. Users' Serve configs name this module's `application`."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from addictsim.basics import InputError, Progress
from addictsim.distributed import serving
from addictsim.pipeline.days import study_days
from addictsim.pipeline.lookups import with_known
from addictsim.pipeline.options import Inference, Options
from addictsim.pipeline.results import Run
from addictsim.pipeline.update import update
from addictsim.report.day_studies import day_study_notes
from addictsim.service import ServeConfig
from addictsim.service.answers import Answerer, describe_policies, describe_profile, study_config
from addictsim.service.messages import DaysAnswer, RunDescription, StudyRequest, WhatifAnswer
from addictsim.simulators.features import Features
from addictsim.simulators.interface import Simulator
from addictsim.simulators.llm.config import Backend
from addictsim.studies import StudyConfig
from addictsim.studies.days.policies import session_config
from addictsim.studies.feeds import horizon_of
from addictsim.studies.results import Study, warnings_of
from addictsim.studies.study import run_study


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
        run.stage("fast")
        update(run)
        llm = run.main_llm if options.get(ServeConfig).llm_replicas else None
        return cls(run.location, llm, options.get(Inference).backend)

    def open(self, simulator: str, threads: int) -> Answerer:
        """Load one simulator to answer requests with."""
        run = Run(self.location)
        basis = run.basis()
        own = run.simulator(simulator, basis, self.backend)
        simulator_for = (lambda _: own) if simulator == "fast" else _prompting(own, basis, threads)
        return Answerer(
            self._version(run), basis, simulator_for, partial(with_known, run), run.audit.quality.sampled_feed
        )

    def describe(self, fast: Answerer) -> RunDescription:
        """What the service tells clients about the run."""
        audit, basis = Run(self.location).audit, fast.basis
        return RunDescription(
            run=fast.run,
            simulators=list(filter(None, ["fast", self.llm])),
            users=audit.users,
            videos=audit.quality.videos,
            categories=len(basis.catalog.categories),
            synthetic=audit.source.synthetic,
            members=fast.simulator_for(basis).members,
            horizon=horizon_of(basis, StudyConfig()) or 0,
            policies=describe_policies(basis, audit.quality.sampled_feed),
            profile=describe_profile(basis),
        )

    def study(self, run: str, request: str, threads: int, progress: Progress) -> str:
        """Carry out a study request against this version of the run. Request and answer are JSON."""
        asked, opened = StudyRequest.model_validate_json(request), Run(self.location)
        if self._version(opened) != run:
            raise InputError("The run has been changed since the service opened it: deploy it again.")
        answerer = self.open(asked.simulator, threads)
        if asked.sessions:
            return answerer.compare(asked, asked.sessions, progress).model_dump_json()
        simulator, audit = answerer.simulator_for(answerer.basis), opened.audit
        config = study_config(asked, asked.samples, simulator.members, sessions=asked.held_out)
        facts = audit.source.model_copy(update={"sampled_feed": audit.quality.sampled_feed})

        def study_sessions(own: StudyConfig) -> Study:
            simulators = {asked.simulator: simulator}
            return run_study(answerer.basis, opened.sample, simulators, own, asked.seed, progress=progress, facts=facts)

        if asked.days:
            of_sessions = session_config(config, has_own=False)
            sessions = study_sessions(of_sessions) if of_sessions else None
            over_days = study_days(opened, config, asked.seed, False, sessions, progress=progress)
            about = {"run": run, "simulator": asked.simulator, "days": asked.days, "causes": over_days.causes}
            return DaysAnswer(**dict(over_days.main), **about, warnings=day_study_notes(over_days)).model_dump_json()
        study = study_sessions(config)
        found, warnings = dict(study.simulators[asked.simulator]), warnings_of(study) + study.notes
        return WhatifAnswer(**found, run=run, simulator=asked.simulator, warnings=warnings).model_dump_json()

    def _version(self, run: Run) -> str:
        stages = [run.stage(name) for name in ("fast", self.llm) if name]
        hashes = json.dumps([stage.needs | stage.files for stage in stages], sort_keys=True)
        return hashlib.sha256(hashes.encode()).hexdigest()[:12]


def _prompting(llm: Any, fitted: Features, threads: int) -> Callable[[Features], Simulator]:
    import torch

    from addictsim.simulators.llm.backends import load_tokenizer
    from addictsim.simulators.llm.simulator import Prompter

    torch.set_num_threads(threads)
    tokenizer = load_tokenizer(llm.config)

    def simulator_for(basis: Features) -> Simulator:
        return llm if basis is fitted else replace(llm, prompter=Prompter(tokenizer, basis, llm.config))

    return simulator_for
