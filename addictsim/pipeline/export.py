"""addictsim export, and what the other verbs share that write outside a run."""

import json
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from addictsim.arguments import checked
from addictsim.basics import InputError
from addictsim.pipeline.results import Run
from addictsim.report import escape_formulas
from addictsim.report.data_package import data_package
from addictsim.report.drawings import all_figures
from addictsim.report.tables import aggregate_tables, figure_mark
from addictsim.store.files import local_path, replacing_own


@dataclass(frozen=True, repr=False)
class Written:
    """A file or folder that a verb wrote. It prints as its summary."""

    path: Path
    summary: str

    def __repr__(self) -> str:
        return self.summary


@checked
def export(run: str | Path | Run, out: str | Path | None = None, study: str | None = None) -> Written:
    """Write the report, with its tables as CSV and its figures as SVG and PDF, to a folder that can be shared.

    By default that is RUN-export: beside the run, or in the current folder for a run on S3.
    It holds the study of this name, or else those of the run's report. datapackage.json describes every column.
    """
    run = Run(run)
    run.require_shareable()
    beside, stage = Path(f"{run.location}-export"), run.study_stage(study)
    folder = local_path(out) if out else Path(beside.name) if run.folder.storage.remote else beside
    outdated = bool(run.shown(stage).keys() & run.outdated)
    studies = run.read_study(stage), run.overview(stage)
    tables = aggregate_tables(run.audit, run.evaluation, studies[0], outdated, run.experiments, studies[1])
    shared, incomplete = run.shared(stage), []
    figures = all_figures(shared)
    with replacing_own(folder.absolute(), "export") as partial:
        partial.mkdir()
        (partial / run.report.name).write_text(run.page(study), encoding="utf-8")
        for name, text in tables.items():
            (partial / name).write_text(text, encoding="utf-8-sig", newline="")
        if tables:
            package = data_package(shared, outdated, run.notices(stage))
            (partial / "datapackage.json").write_text(
                json.dumps(package, indent=1, ensure_ascii=False), encoding="utf-8"
            )
        for name, drawing in figures.items():
            svg, pdf, lacks_font = drawing.files(figure_mark(shared.audit.source, outdated))
            (partial / f"{name}.svg").write_bytes(svg)
            (partial / f"{name}.pdf").write_bytes(pdf)
            if lacks_font:
                incomplete.append(f"{name}.pdf")
    where = str(folder)
    if run.has_few_users:
        where = "the folder that you gave" if out else "a folder with the run's name and -export"
    wrote = f"Wrote the report, {len(tables)} tables and {len(figures)} figures to {where}. They name no user."
    if incomplete:
        wrote += (
            f" No installed font has some characters in {', '.join(incomplete)}: use the SVG, or install Noto Sans CJK."
        )
    return Written(folder if out else folder.absolute(), "\n".join([*run.notices(stage), wrote]))


def write_table(table: pl.DataFrame, path: Path) -> None:
    """In the format that the name says."""
    name = path.name.lower()
    if name.endswith(".parquet"):
        table.write_parquet(path)
    elif name.endswith(".jsonl"):
        table.write_ndjson(path)
    elif name.endswith((".csv", ".csv.gz")):
        safe = table.with_columns(escape_formulas(pl.col(pl.String)))
        safe.write_csv(path, compression="gzip" if name.endswith(".gz") else "uncompressed")
    else:
        raise InputError(f"{path.name} must end in .csv, .csv.gz, .jsonl or .parquet.")
