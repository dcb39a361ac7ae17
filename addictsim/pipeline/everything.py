"""addictsim run."""

from pathlib import Path
from typing import Any

from addictsim.logs.reading import LogSource
from addictsim.pipeline.auditing import audit_stage
from addictsim.pipeline.evaluating import evaluation_stages, require_test_views
from addictsim.pipeline.fitting import fast_stages, llm_stages
from addictsim.pipeline.options import Options, Simulators
from addictsim.pipeline.runs import Run
from addictsim.pipeline.stages import working
from addictsim.pipeline.studying import study_stage


def run(log: LogSource, out: str | Path, **settings: Any) -> Run:
    """Audit a log, train and evaluate the simulators, simulate feed policies, and write the report."""
    options = Options("run", settings)
    with working(out, options) as work:
        audit_stage(work, log, options)
        fast_stages(work, options)
        require_test_views(work.run)
        if options.get(Simulators).simulator == "llm":
            llm_stages(work, options)
        evaluation_stages(work, options)
        study_stage(work, options, None, {})
    return work.run
