"""addictsim export and addictsim compare: pages and tables that hold aggregates only."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath

from addictsim.basics import InputError
from addictsim.pipeline.options import Options
from addictsim.pipeline.runs import Run
from addictsim.pipeline.stages import working
from addictsim.report.page import render_comparison
from addictsim.report.tables import aggregate_tables
from addictsim.store.files import local_path, replacing

MAX_COMPARED = 12
_LISTING = "addictsim-export.txt"


@dataclass(frozen=True, repr=False)
class Written:
    path: Path
    summary: str

    def __repr__(self) -> str:
        return self.summary


def export(run: str | Path | Run, out: str | Path | None = None) -> Written:
    """Copy the report, with its tables as CSV, to a folder that can be shared.

    By default that is RUN-export: beside the run, or in the current folder for a run on S3.
    """
    run = Run(run)
    beside = Path(f"{run.location}-export")
    folder = local_path(out) if out else Path(beside.name).absolute() if run.folder.shelf.remote else beside
    earlier = (folder / _LISTING).read_text(encoding="utf-8").splitlines() if (folder / _LISTING).is_file() else []
    if folder.exists() and (not folder.is_dir() or {file.name for file in folder.iterdir()} - {_LISTING, *earlier}):
        raise InputError(f"{folder} holds more than an earlier export, so it was left alone: use another folder.")
    with working(run.location, Options("audit", {"quiet": True})):
        tables = aggregate_tables(run.audit, run.evaluation, run.study)
    with replacing(folder) as partial:
        partial.mkdir()
        shutil.copy(run.report, partial)
        for name, text in tables.items():
            (partial / name).write_text(text, encoding="utf-8-sig", newline="")
        (partial / _LISTING).write_text("\n".join([run.report.name, *tables]), encoding="utf-8")
        shutil.rmtree(folder, ignore_errors=True)
    return Written(folder, f"Wrote the report and {len(tables)} tables to {folder}. They name no user.")


def compare(runs: Sequence[str | Path | Run], out: str | Path = "comparison.html") -> Written:
    """Set audited platforms, content types or periods side by side (Fig. 4)."""
    opened, path = list({run.location: run for run in map(Run, runs)}.values()), local_path(out)
    if not 2 <= len(opened) <= MAX_COMPARED:
        raise InputError(f"Give from 2 to {MAX_COMPARED} different runs to compare.")
    if path.suffix.lower() != ".html":
        raise InputError(f"{path} must end in .html.")
    named = dict(zip(_short_names([PurePosixPath(run.location) for run in opened]), opened, strict=True))
    audits = {name: run.audit for name, run in named.items()}
    settings = {name: {"sessions": run.stage("audit").settings["sessions"]} for name, run in named.items()}
    with replacing(path) as partial:
        partial.write_text(render_comparison(audits, settings), encoding="utf-8")
    verdicts = [f"{name}: carry-over is {audit.carryover.verdict}." for name, audit in audits.items()]
    return Written(path, "\n".join([*verdicts, f"Comparison: {path}"]))


def _short_names(paths: list[PurePosixPath]) -> list[str]:
    """As few of the last parts of each path as tell them apart."""
    depth = next(n for n in count(1) if len({path.parts[-n:] for path in paths}) == len(paths))
    return ["/".join(path.parts[-depth:]) for path in paths]
