"""addictsim show."""

from pathlib import Path

from addictsim.arguments import checked
from addictsim.pipeline.results import Run


@checked
def show(run: str | Path | Run, study: str | None = None, details: bool = False) -> str:
    """A run's summary and the names of its kept studies. It describes the study of this name, or else the latest.

    With `details` it gives every finding, in an analyst's terms.
    """
    return Run(run).summary(study, every_name=True, details=details)
