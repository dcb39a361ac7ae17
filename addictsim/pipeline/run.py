"""addictsim run."""

from pathlib import Path
from typing import Any

from addictsim.logs.read.reading import LogSource
from addictsim.pipeline.audit import audit_stage
from addictsim.pipeline.days import try_days_stage
from addictsim.pipeline.evaluate import evaluation_stages, require_test_views
from addictsim.pipeline.options import General, Options, Simulators, with_settings
from addictsim.pipeline.results import Run
from addictsim.pipeline.stages import Work, working
from addictsim.pipeline.train import fast_stages, llm_stages, planned_llms
from addictsim.pipeline.whatif import overview_stage, study_stage
from addictsim.simulators.config import FastConfig


@with_settings
def run(log: LogSource, out: str | Path, **settings: Any) -> Run:
    """Audit a log, train and evaluate the simulators, simulate feed policies, and write the report."""
    options = Options("run", settings)
    with working(out, options, remade_by_run(options)) as work:
        training_stages(work, log, options)
        evaluation_stages(work, options)
        study_stage(work, options, None, {})
        overview_stage(work, options)
    return work.run


def remade_by_run(options: Options) -> list[str]:
    """The costly stages that `run` makes again, and so replaces without asking."""
    llms = planned_llms(options) if options.get(Simulators).simulator == "llm" else ()
    return ["fast", *llms, "evaluation", "whatif"]


def training_stages(work: Work, log: LogSource, options: Options) -> None:
    """The stages of `run` before the first that runs a trained LLM."""
    audit_stage(work, log, options)
    try_days_stage(work)
    if not work.run.audit.source.has_videos:
        return
    fast_stages(work, options.get(FastConfig), options.get(General).seed)
    require_test_views(work.run)
    if options.get(Simulators).simulator == "llm":
        llm_stages(work, options)
