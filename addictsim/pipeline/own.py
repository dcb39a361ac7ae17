"""What a researcher brings to the verbs: simulators, and tables of feeds or predictions."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from addictsim.addiction import Catalog
from addictsim.basics import InputError
from addictsim.evaluation import NO_TEXT, WITH_TEXT
from addictsim.evaluation.predictions import DEFAULT_NAME, KEYS, value_columns
from addictsim.logs.read.files import locate
from addictsim.logs.read.formats import frame_table, load_together, open_table
from addictsim.logs.read.values import BLANK, as_ids, as_labels, as_numbers, decimal_mark
from addictsim.pipeline.results import Run
from addictsim.report import escape_formulas
from addictsim.simulators.interface import Simulator
from addictsim.simulators.own import OwnSimulator, UserModel
from addictsim.stats.small_groups import is_plain
from addictsim.studies.feeds import COLUMNS, validated
from addictsim.suggestions import renaming

_OURS = ("median", "user-median", "boosted", "recent", "fast", NO_TEXT, WITH_TEXT)


def named_models(run: Run, simulators: Mapping[str, UserModel] | None) -> dict[str, UserModel]:
    """The `simulators` argument of a verb, checked."""
    check_names(run, simulators or ())
    return dict(simulators or {})


def check_names(run: Run, names: Collection[str]) -> None:
    """Refuse a simulator's name that is one of ours, or that a report could not show."""
    for name in names:
        is_short = isinstance(name, str) and re.fullmatch(r"\w[\w .+-]{0,31}", name)
        if not is_short or not is_plain(name, run.find_users):
            raise InputError(
                "A simulator's name is shown in the report: use up to 32 letters, digits, spaces, dots and dashes, "
                "with no user's id and no long number."
            )
        if name.lower() in _OURS or name.lower().startswith("llm"):
            raise InputError(f"{name!r} is kept for one of AddictSim's simulators: call yours 'my-{name}', say.")


def fit_models(
    models: Mapping[str, UserModel], catalog: Catalog, views: pl.DataFrame, leaving: bool
) -> dict[str, Simulator]:
    """Each model as a simulator."""
    return {name: OwnSimulator.fitted(name, model, catalog, views, leaving) for name, model in models.items()}


def load_feeds(source: Any) -> pl.DataFrame:
    """Read and check a user's own rankings, from files or a DataFrame."""
    rows = _load(source, "feeds", lambda columns: COLUMNS)
    return validated(rows.with_columns(as_labels(rows[name], BLANK).alias(name) for name in ("policy", "session_id")))


def load_predictions(source: Any) -> pl.DataFrame:
    """Read a table of predictions, from files or a DataFrame. `row` numbers its rows, for messages."""
    rows = _load(source, "predictions", lambda columns: KEYS + value_columns(columns), ("simulator", "video_id"))
    if not len(rows):
        raise InputError("The predictions have no rows: give one for each held-out view.")
    values = value_columns(rows.columns)
    try:
        mark = decimal_mark(rows[name] for name in values)
    except InputError:
        raise InputError("The commas in predicted_seconds could be read two ways: write a decimal point.") from None
    names = as_labels(rows.get_column("simulator", default=pl.Series(dtype=pl.String)), BLANK)
    if names.count() and names.has_nulls():
        row = names.is_null().arg_true()[0] + 1
        raise InputError(f"The predictions name no simulator in row {row:,}: fill it in or drop the row.")
    numbers = [as_numbers(rows[name], mark) for name in (*KEYS[1:], *values)]
    rows = rows.with_columns(*numbers, simulator=names if names.count() else pl.lit(DEFAULT_NAME))
    return rows.with_row_index("row", 1)


def _load(
    source: Any, what: str, needed: Callable[[Collection[str]], list[str]], optional: Sequence[str] = ()
) -> pl.DataFrame:
    """The columns that are `needed`, given the first table's, and any optional ones. Blank rows are left out."""
    from_files = isinstance(source, str | Path)
    tables = (
        [open_table(file, needed(()), "utf-8") for file in locate(source)]
        if from_files
        else [frame_table(source, what)]
    )
    columns = needed(tables[0].columns)
    for table in tables:
        if lacking := [name for name in columns if name not in table.columns]:
            hint = renaming(columns, table.columns)
            raise InputError(f"The {what} lack {lacking[0]}: they need the columns {', '.join(columns)}.{hint}")
    columns = [*columns, *(name for name in optional if name in tables[0].columns)]
    rows, ragged = load_together(tables, columns)
    if ragged:
        raise InputError(f"The {what} have rows that do not fit the header ({ragged:,}): mend or drop them.")
    rows = rows.select(columns)
    if from_files:
        rows = rows.with_columns(escape_formulas(pl.col(pl.String), undo=True))
    # Ids are read exactly as the log's were, or they would not be found in it.
    ids = {name: as_ids(rows[name], name) for name in ("user_id", "video_id") if name in columns}
    rows = rows.with_columns(**{name: own.names.gather(own.codes) for name, own in ids.items()})
    return rows.filter(~pl.all_horizontal(pl.all().cast(pl.String).str.strip_chars().fill_null("") == ""))
