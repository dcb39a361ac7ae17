"""addictsim export and addictsim compare: pages and tables that hold aggregates only."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath

from addictsim.basics import InputError
from addictsim.pipeline.runs import Run, unused
from addictsim.report.comparison import comparison_sentences
from addictsim.report.page import render_comparison
from addictsim.report.tables import aggregate_tables
from addictsim.stats.small_groups import is_plain
from addictsim.store.files import local_path, replacing_own

MAX_COMPARED = 12


@dataclass(frozen=True, repr=False)
class Written:
    path: Path
    summary: str

    def __repr__(self) -> str:
        return self.summary


def export(run: str | Path | Run, out: str | Path | None = None, study: str | None = None) -> Written:
    """Write the report, with its tables as CSV, to a folder that can be shared.

    By default that is RUN-export: beside the run, or in the current folder for a run on S3.
    It holds the study of this name, or else the latest.
    """
    run = Run(run)
    beside, stage = Path(f"{run.location}-export"), run.study_stage(study)
    folder = local_path(out) if out else Path(beside.name) if run.folder.shelf.remote else beside
    outdated = bool(run.shown(stage).keys() & run.outdated)
    tables = aggregate_tables(run.audit, run.evaluation, run.read_study(stage), outdated=outdated)
    with replacing_own(folder.absolute(), "export") as partial:
        partial.mkdir()
        (partial / run.report.name).write_text(run.page(study), encoding="utf-8")
        for name, text in tables.items():
            (partial / name).write_text(text, encoding="utf-8-sig", newline="")
    where = str(folder)
    if run.has_few_users:
        where = "the folder that you gave" if out else "a folder with the run's name and -export"
    wrote = f"Wrote the report and {len(tables)} tables to {where}. They name no user."
    return Written(folder if out else folder.absolute(), "\n".join([*run.notices(stage), wrote]))


def compare(runs: Sequence[str | Path | Run], out: str | Path = "comparison.html") -> Written:
    """Set audited platforms, content types or periods side by side (Fig. 4)."""
    opened, path = list({run.location: run for run in map(Run, runs)}.values()), local_path(out)
    if not 2 <= len(opened) <= MAX_COMPARED:
        raise InputError(f"Give from 2 to {MAX_COMPARED} different runs to compare.")
    if path.suffix.lower() != ".html":
        raise InputError(f"{path} must end in .html.")
    named = dict(zip(_labels(opened), opened, strict=True))
    audits = {name: run.audit for name, run in named.items()}
    settings = {name: {"sessions": run.stage("audit").settings["sessions"]} for name, run in named.items()}
    with replacing_own(path, "comparison") as partial:
        partial.write_text(render_comparison(audits, settings), encoding="utf-8")
    return Written(path, "\n".join([*comparison_sentences(audits), f"Comparison: {path}"]))


def _labels(runs: list[Run]) -> list[str]:
    """As few of the last parts of each path as tell them apart, or a number where the path could identify someone."""
    paths = [PurePosixPath(run.location).parts for run in runs]
    depth = next(n for n in count(1) if len({parts[-n:] for parts in paths}) == len(paths))
    labels: list[str] = []
    for number, (run, parts) in enumerate(zip(runs, paths, strict=True), 1):
        plain = all(is_plain(part, other.find_users) for part in parts[-depth:] for other in runs)
        label = "/".join(parts[-depth:]) if plain and not run.has_few_users else f"run {number}"
        labels.append(unused(f"{label} (outdated)" if "audit" in run.outdated else label, labels))
    return labels
