"""addictsim update."""

from pathlib import Path
from typing import Any

from addictsim.pipeline.audit import audit_stored_views
from addictsim.pipeline.options import Options, with_settings
from addictsim.pipeline.results import Run
from addictsim.pipeline.stages import Work, working
from addictsim.pipeline.train import refit


@with_settings
def update(run: str | Path | Run, **settings: Any) -> Run:
    """Redo an outdated audit and fast simulator from what the run holds, with the settings that they had."""
    run, options = Run(run), Options("update", settings)
    if {"audit", "fast"} & run.folder.outdated():
        with working(run.location, options) as work:
            redo_outdated(work, options)
    return run


def redo_outdated(work: Work, options: Options) -> None:
    """What `update` does, for a command that holds the run."""
    audit_stored_views(work, options)
    if "fast" in work.folder.outdated():
        refit(work)
