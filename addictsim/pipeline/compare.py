"""addictsim compare."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any

from addictsim.addiction.findings import Audit
from addictsim.arguments import checked
from addictsim.basics import InputError, Result
from addictsim.logs.read import ReadConfig
from addictsim.logs.read.dropped_rows import LIGHT_USER
from addictsim.pipeline.export import Written
from addictsim.pipeline.results import Run, unused
from addictsim.report.comparison import Comparison
from addictsim.report.page import render_comparison
from addictsim.report.presentation import Presentation
from addictsim.stats.small_groups import is_plain
from addictsim.store.files import local_path, replacing_own

MAX_COMPARED = 12


@dataclass(frozen=True, repr=False)
class Compared(Result, Written):
    """A comparison's page. It prints as its summary, and shows as a table with a row for each run."""

    comparison: Comparison

    @property
    def audits(self) -> dict[str, Audit]:
        """As they may be shared, by the names that the page gives them."""
        return self.comparison.audits

    def __str__(self) -> str:
        return self.summary

    def _presentation(self) -> Presentation:
        own = self.comparison
        mark = f"Synthetic data: {', '.join(own.synthetic)}" if own.synthetic else ""
        notes = [*filter(None, [mark and f"{mark}."]), *own.sentences(), f"Page: {self.path}"]
        return Presentation("Comparison", notes, own.tables(), own.figures(), mark=mark)


@checked
def compare(runs: Sequence[str | Path | Run], out: str | Path = "comparison.html") -> Compared:
    """Say whether audited platforms, content types or periods differ, and by how much (Fig. 4)."""
    opened, path = list({run.location: run for run in map(Run, runs)}.values()), local_path(out)
    if not 2 <= len(opened) <= MAX_COMPARED:
        raise InputError(f"Give from 2 to {MAX_COMPARED} different runs to compare.")
    if path.suffix.lower() != ".html":
        raise InputError(f"{path} must end in .html.")
    for run in opened:
        run.require_shareable()
    named = dict(zip(_labels(opened), opened, strict=True))
    audits = {name: run.audit for name, run in named.items()}
    settings = {name: _settings(run) for name, run in named.items()}
    with replacing_own(path, "comparison") as partial:
        partial.write_text(render_comparison(audits, settings), encoding="utf-8")
    comparison = Comparison.of(audits, settings)
    return Compared(path, "\n".join([*comparison.sentences(), f"Comparison: {path}"]), comparison)


def _settings(run: Run) -> dict[str, Any]:
    """Those that change the figures and that the audit does not hold."""
    stored, audit = run.stage("audit").settings, run.audit
    least = stored.get("reading", {}).get("min_views", ReadConfig().min_views)
    # A log without videos keeps every user unless it is told otherwise, and the stored default does not show that.
    is_applied = audit.source.has_videos or any(reason.startswith(LIGHT_USER) for reason in audit.dropped)
    return {"min_views": least if is_applied else 1, "sessions": stored["sessions"]}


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
