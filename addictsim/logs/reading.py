"""From a file, glob, folder or DataFrame to a `Log`."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import polars as pl
import psutil

from addictsim.basics import InputError
from addictsim.logs.conditions import parse_condition
from addictsim.logs.config import ReadConfig
from addictsim.logs.files import file_record, readable
from addictsim.logs.formats import load_together
from addictsim.logs.inputs import Inputs, find_inputs
from addictsim.logs.ledger import Ledger
from addictsim.logs.table import InputFile, Log, LogFacts
from addictsim.logs.values import as_flags
from addictsim.logs.views import Cleaning

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

LogSource: TypeAlias = "str | Path | pl.DataFrame | pd.DataFrame | pa.Table"


def fingerprint(source: LogSource, config: ReadConfig) -> str:
    """A hash of all that `read_log` would read. Of the files, only the headers are parsed."""
    inputs = _inputs(source, config)
    parts = [record.model_dump_json() for record in _records(inputs)] + [str(file.partitions) for file in inputs.files]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


def read_log(source: LogSource, config: ReadConfig) -> Log:
    """Read the views in file order, accounting for every row. A mistake in the input raises `InputError`."""
    conditions = [parse_condition(text) for text in config.where]
    inputs = _inputs(source, config)
    dataset = inputs.dataset
    config = config.model_copy(
        update={
            "timezone": config.timezone or dataset.timezone,
            "watch_from_gaps": config.watch_from_gaps
            or (dataset.watch_from_gaps and "watch_seconds" not in config.columns),
        }
    )
    rows, ragged = load_together(inputs.parts)
    if rows.is_empty() and not ragged:
        raise InputError(f"{inputs.parts[0].name} has a header but no rows. Check the export.")
    if dataset.prepare:
        with readable(inputs.parts[0].name, f"It has the columns of {dataset.name}, but not their published form."):
            rows = dataset.prepare(rows)
    ledger = Ledger(len(rows), ragged)
    ledger.stop_if_unusable()
    cleaning = Cleaning(rows, inputs, config, ledger)
    cleaning.identify()
    cleaning.convert()
    relative_clock = cleaning.check_clock()
    cleaning.describe_users()
    cleaning.select(conditions)
    cleaning.check_views()
    views, profiles, joins = cleaning.tables()
    if inputs.unread:
        more = f" and {len(inputs.unread) - 10:,} more" if len(inputs.unread) > 10 else ""
        ledger.notes.append(f"Not read, as no part of this log: {', '.join(inputs.unread[:10])}{more}.")
    facts = LogFacts(
        dataset=dataset.name,
        synthetic="synthetic" in rows.columns and bool(as_flags(rows["synthetic"]).any()),
        inputs=_records(inputs),
        rows_read=ledger.rows_read,
        dropped=ledger.dropped,
        joins=joins,
        timezone=config.timezone,
        relative_clock=relative_clock,
        sampled_feed=not any(whole in part.name.lower() for whole in dataset.sampled_unless for part in inputs.parts),
        click_derived="click" not in cleaning.columns,
        watch_from_gaps=config.watch_from_gaps,
        notes=[*dataset.notes, *ledger.notes],
    )
    return Log(views, profiles, facts)


def _inputs(source: LogSource, config: ReadConfig) -> Inputs:
    inputs = find_inputs(source, config)
    size, memory = sum(file.size_bytes for file in inputs.files), psutil.virtual_memory().total
    if size > memory:
        raise InputError(
            f"The files take {size / 2**30:,.1f} GiB, more than this machine's {memory / 2**30:,.1f} GiB of memory. "
            "Give some of them with a glob, or use a larger machine."
        )
    return inputs


def _records(inputs: Inputs) -> list[InputFile]:
    with ThreadPoolExecutor(4) as pool:
        records = list(pool.map(file_record, inputs.files))
    if inputs.parts[0].file:
        return records
    rows, _ = inputs.parts[0].load(None)
    digest = hashlib.sha256(str(rows.schema).encode() + rows.hash_rows().to_numpy().tobytes()).hexdigest()
    return [InputFile(name="DataFrame", size_bytes=int(rows.estimated_size()), sha256=digest), *records]
