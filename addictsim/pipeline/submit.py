"""addictsim submit."""

import os
import secrets
import shutil
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

from addictsim.basics import InputError, Record
from addictsim.distributed.jobs import Jobs
from addictsim.pipeline.job import Job
from addictsim.pipeline.options import with_settings
from addictsim.pipeline.results import Run
from addictsim.pipeline.stages import Display

_PACKAGE = Path(__file__).parents[1]
_SHIPPED = (
    "**/*.py",
    "report/*.toml",
    "*.pyi",
    "py.typed",
    "recipes/*.yaml",
    "report/templates/*.*",
    "service/page/*.*",
)
"""Named one by one, so that no log, run or credential can go along."""


class Submission(Record):
    """A job that was sent to a cluster, and how it ended."""

    id: str
    status: str
    """succeeded, failed or stopped; or submitted, if the end was not waited for."""
    exit_code: int = 0

    def __str__(self) -> str:
        return f"Job {self.id}: {self.status}."


@with_settings
def submit(
    verb: str,
    *paths: Any,
    address: str | None = None,
    recipe: str | Path = "cpu",
    dry_run: bool = False,
    wait: bool = True,
    log: str | Path | None = None,
    out: str | Path | None = None,
    run: str | Path | Run | None = None,
    arms: str | Path | None = None,
    feeds: str | Path | None = None,
    export_feeds: str | Path | None = None,
    predictions: str | Path | None = None,
    export_views: str | Path | None = None,
    **settings: Any,
) -> Submission:
    """Run a verb as a Ray job with this copy of AddictSim, and print its output until it ends.

    The paths and settings are the verb's own. `address` is that of Ray's dashboard. Ctrl-C leaves the job running.
    """
    named = {"log": log, "out": out, "run": run, "feeds": feeds, "export_feeds": export_feeds}
    named |= {"arms": arms, "predictions": predictions, "export_views": export_views}
    settings |= {name: path for name, path in named.items() if path is not None}
    if "model" in settings:
        settings["model"] = _anchored_if_folder(settings["model"])
    job = Job.of(verb, paths, settings, recipe, dry_run, _anchored)
    if backbones := job.given.get("backbones"):
        job.given["backbones"] = [_anchored_if_folder(model) for model in backbones]
    if not (address := address or os.environ.get("RAY_API_SERVER_ADDRESS")):
        raise InputError("Give --address, that of the cluster's dashboard, as in http://HOST:8265.")
    jobs, name = Jobs(address), f"addictsim-{verb}-{secrets.token_hex(4)}"
    display = Display(quiet=bool(settings.get("quiet")))
    try:
        with tempfile.TemporaryDirectory() as code:
            copy_code(Path(code))
            jobs.start(name, ["python", "-m", "addictsim", "job", "--spec", job.model_dump_json()], Path(code))
        if not wait:
            display.say(jobs.hints(name))
            return Submission(id=name, status="submitted")
        display.say(f"Submitted {name}. Ctrl-C stops following it, and leaves it running.")
        status, exit_code = jobs.follow(name, lambda text: print(text, end="", flush=True))
    except KeyboardInterrupt:
        print(f"\nThe job, once submitted, goes on. {jobs.hints(name)}", file=sys.stderr)
        raise
    return Submission(id=name, status=status, exit_code=exit_code)


def copy_code(folder: Path) -> None:
    """The package and its version, as an installer would lay them out."""
    for file in (file for pattern in _SHIPPED for file in _PACKAGE.glob(pattern)):
        if file.is_file() and not any(part.startswith(".") for part in file.relative_to(_PACKAGE).parts):
            target = folder / file.relative_to(_PACKAGE.parent)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
    own = version("addictsim")
    metadata = folder / f"addictsim-{own}.dist-info" / "METADATA"
    metadata.parent.mkdir()
    metadata.write_text(f"Metadata-Version: 2.1\nName: addictsim\nVersion: {own}\n")


def _anchored(path: str | Path) -> str:
    return str(Path(path).expanduser().absolute())


def _anchored_if_folder(model: Any) -> Any:
    return _anchored(model) if isinstance(model, str | Path) and Path(model).expanduser().is_dir() else model
