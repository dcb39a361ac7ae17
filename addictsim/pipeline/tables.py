"""Tables that the verbs read and write outside a run: feeds and generated logs."""

from pathlib import Path
from typing import Any

import polars as pl

from addictsim.basics import InputError
from addictsim.logs.files import locate
from addictsim.logs.formats import frame_table, load_together, open_table
from addictsim.logs.values import BLANK, as_ids, as_labels
from addictsim.report.cells import as_text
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


def write_table(table: pl.DataFrame, path: Path) -> None:
    """In the format that the name says."""
    name = path.name.lower()
    if name.endswith(".parquet"):
        table.write_parquet(path)
    elif name.endswith(".jsonl"):
        table.write_ndjson(path)
    elif name.endswith((".csv", ".csv.gz")):
        safe = table.with_columns(as_text(pl.col(pl.String)))
        safe.write_csv(path, compression="gzip" if name.endswith(".gz") else "uncompressed")
    else:
        raise InputError(f"{path.name} must end in .csv, .csv.gz, .jsonl or .parquet.")
