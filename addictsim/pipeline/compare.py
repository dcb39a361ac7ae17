"""addictsim compare."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any

from addictsim.addiction.findings import Audit
from addictsim.arguments import checked
from addictsim.basics import InputError, Result
from addictsim.pipeline.export import Written
from addictsim.pipeline.results import Run, unused
from addictsim.report.drawings import comparison_figures
from addictsim.report.page import comparison_tables, differences, render_comparison
from addictsim.report.presentation import Presentation
from addictsim.report.sharing import public_audit
from addictsim.report.summary import comparison_sentences, selection
from addictsim.stats.small_groups import is_plain
from addictsim.store.files import local_path, replacing_own

MAX_COMPARED = 12


@dataclass(frozen=True, repr=False)
class Compared(Result, Written):
    """A comparison's page. It prints as its summary, and shows as a table with a row for each run."""

    audits: dict[str, Audit]
    """As they may be shared, by the names that the page gives them."""
    settings: dict[str, dict[str, Any]]

    def __str__(self) -> str:
        return self.summary

    def _presentation(self) -> Presentation:
        synthetic = [name for name, audit in self.audits.items() if audit.source.synthetic]
        mark = f"Synthetic data: {', '.join(synthetic)}" if synthetic else ""
        notes = [f"{name}: {text}" for name, audit in self.audits.items() if (text := selection(audit))]
        notes += [f"{mark}."] if mark else []
        if differing := ", ".join(differences(self.audits, self.settings)):
            notes.append(f"These runs are not like for like. They differ in: {differing}.")
        tables = {name: table for name, table in comparison_tables(self.audits).items() if table.rows}
        return Presentation(
            "Comparison", [*notes, f"Page: {self.path}"], tables, comparison_figures(self.audits), mark=mark
        )


@checked
def compare(runs: Sequence[str | Path | Run], out: str | Path = "comparison.html") -> Compared:
    """Set audited platforms, content types or periods side by side (Fig. 4)."""
    opened, path = list({run.location: run for run in map(Run, runs)}.values()), local_path(out)
    if not 2 <= len(opened) <= MAX_COMPARED:
        raise InputError(f"Give from 2 to {MAX_COMPARED} different runs to compare.")
    if path.suffix.lower() != ".html":
        raise InputError(f"{path} must end in .html.")
    for run in opened:
        run.require_shareable()
    named = dict(zip(_labels(opened), opened, strict=True))
    audits = {name: run.audit for name, run in named.items()}
    settings = {name: {"sessions": run.stage("audit").settings["sessions"]} for name, run in named.items()}
    with replacing_own(path, "comparison") as partial:
        partial.write_text(render_comparison(audits, settings), encoding="utf-8")
    summary = "\n".join([*comparison_sentences(audits), f"Comparison: {path}"])
    return Compared(path, summary, {name: public_audit(audit) for name, audit in audits.items()}, settings)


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
