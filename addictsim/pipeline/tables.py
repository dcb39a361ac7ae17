"""Tables that the verbs read and write outside a run: feeds and generated logs."""

from pathlib import Path
from typing import Any

import polars as pl

from addictsim.basics import InputError
from addictsim.logs.files import locate
from addictsim.logs.formats import frame_table, load_together, open_table
from addictsim.logs.values import BLANK, as_ids, as_labels
from addictsim.report.cells import as_text
from addictsim.store.files import local_path, replacing
from addictsim.studies.feeds import COLUMNS, validated


def load_feeds(source: Any) -> pl.DataFrame:
    from_files = isinstance(source, str | Path)
    tables = [open_table(file, COLUMNS, "utf-8") for file in locate(source)] if from_files else [frame_table(source)]
    if lacking := [name for name in COLUMNS for table in tables if name not in table.columns]:
        raise InputError(f"The feeds lack {lacking[0]}: they need the columns {', '.join(COLUMNS)}.")
    rows, ragged = load_together(tables, COLUMNS)
    if ragged:
        raise InputError(f"The feeds have rows that do not fit the header ({ragged:,}): mend or drop them.")
    if from_files:
        rows = rows.with_columns(as_text(pl.col(pl.String), undo=True))
    # Ids are read exactly as the log's were, or they would not be found in it.
    ids = {name: as_ids(rows[name], name) for name in ("user_id", "video_id")}
    columns = {name: own.names.gather(own.codes) for name, own in ids.items()}
    columns |= {name: as_labels(rows[name], BLANK) for name in ("policy", "session_id")}
    return validated(pl.DataFrame(columns).filter(~pl.all_horizontal(pl.all().is_null())))


def save_table(table: pl.DataFrame, path: Path, replace_if_it_has: str) -> None:
    """In the format that the name says. An existing file is replaced only if a column shows it to be one of ours."""
    path, name = local_path(path), path.name.lower()
    if not name.endswith((".csv", ".csv.gz", ".jsonl", ".parquet")):
        raise InputError(f"{path} must end in .csv, .csv.gz, .jsonl or .parquet.")
    if path.exists() and (path.is_dir() or (path.stat().st_size and not _has_column(path, replace_if_it_has))):
        raise InputError(f"{path} exists and holds something else, so it was left alone: use another name.")
    with replacing(path) as partial:
        if name.endswith(".parquet"):
            table.write_parquet(partial)
        elif name.endswith(".jsonl"):
            table.write_ndjson(partial)
        else:
            safe = table.with_columns(as_text(pl.col(pl.String)))
            safe.write_csv(partial, compression="gzip" if name.endswith(".gz") else "uncompressed")


def _has_column(path: Path, column: str) -> bool:
    return column in open_table(locate(path)[0], [column], "utf-8").columns
