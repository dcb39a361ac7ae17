"""What is known of each user, from the log's own columns and from tables of users."""

import re
from collections.abc import Mapping

import numpy as np
import polars as pl

from addictsim.basics import InputError
from addictsim.logs.read import ARM, ATTRIBUTES, column_name
from addictsim.logs.read.inputs import Inputs
from addictsim.logs.read.values import BLANK, MISSING, as_labels, as_numbers
from addictsim.suggestions import did_you_mean

_MOST_LABELS = 50
_SAMPLE_ROWS = 50_000
_MOSTLY_CONSTANT, _PARTLY_CONSTANT = 0.8, 0.5
"""How much of a column's variation the user must explain, for it to be a profile column or to be worth a note."""
_LAST_MINOR_YEAR = 17.0
_NOT_ATTRIBUTES = re.compile(r"(^|_)(u?id|idx|uuid|date|dt|day|time|timestamp|index)$|^(synthetic|user|video)$")


def named_columns(rows: pl.DataFrame, inputs: Inputs, asked: tuple[str, ...]) -> list[str]:
    """The log's columns that the user, the data set or their own name says are profile columns."""
    chosen = [column_name(name) for name in asked]
    available = {*rows.columns, *(c for side in inputs.sides for table in side.tables for c in table.columns)}
    if absent := [name for name in chosen if name not in available]:
        raise InputError(
            f"--profile {absent[0]}: the log has no such column.{did_you_mean(absent[0], available)} "
            f"It has {', '.join(rows.columns[:30])}."
        )
    chosen += [*inputs.dataset.profile, *_fixed_names(inputs)]
    return [name for name in dict.fromkeys(chosen) if name in rows.columns]


def _fixed_names(inputs: Inputs) -> dict[str, str]:
    """Our name for each of the log's columns that describes users and has a fixed meaning."""
    return {inputs.sources[name].column: name for name in (*ATTRIBUTES, ARM) if name in inputs.sources}


def constant_columns(rows: pl.DataFrame, user: pl.Series, inputs: Inputs) -> tuple[list[str], list[str]]:
    """The spare columns that could sort users into groups: those that seldom change within a user, and near misses."""
    used = {*(source.column for name, source in inputs.sources.items() if name != "timezone"), *inputs.left_out}
    spare = [column for column in rows if column.name not in used and not _NOT_ATTRIBUTES.search(column.name)]
    constancy = (
        {} if inputs.dataset.name or inputs.earlier else {column.name: _constancy(column, user) for column in spare}
    )
    constant = [name for name, share in constancy.items() if share >= _MOSTLY_CONSTANT]
    return constant, [name for name, share in constancy.items() if _PARTLY_CONSTANT <= share < _MOSTLY_CONSTANT]


def usual_values(column: pl.Series, user: pl.Series, times: pl.Series, users: int) -> tuple[pl.Series, int]:
    """For users 0 to `users` - 1, the value in most of their rows, or else the earliest. Also how many have several."""
    rows = pl.DataFrame({"user": user, "value": as_labels(column, BLANK) if column.dtype == pl.String else column})
    rows = rows.with_columns(time=times).drop_nulls("value")
    some_row = np.full(users, len(rows))
    some_row[rows["user"].to_numpy()] = np.arange(len(rows))
    values = rows["value"].extend_constant(None, 1).gather(some_row)
    changing = rows["user"].filter(rows["value"] != values.gather(rows["user"])).unique()
    if len(changing):
        own = rows.with_row_index().filter(pl.col.user.is_in(changing.implode()))
        counts = own.group_by("user", "value").agg(pl.len(), pl.col.time.min(), pl.col.index.min())
        usual = counts.sort("len", "time", "index", descending=[True, False, False]).unique("user", keep="first")
        some_row[usual["user"].to_numpy()] = usual["index"].to_numpy()
        values = rows["value"].extend_constant(None, 1).gather(some_row)
    return values.alias(column.name), len(changing)


def typed_profiles(
    columns: list[pl.Series], inputs: Inputs, mark: str, like: Mapping[str, pl.DataType] | None
) -> tuple[dict[str, pl.Series], int]:
    """The columns under their final names and types, or the types in `like`, and how many ages tell nothing.

    Of two columns with one name, the second fills the blanks.
    """
    names = _fixed_names(inputs)
    merged: dict[str, pl.Series] = {}
    for column in columns:
        name = names.get(column.name, column.name)
        if name in ("user", "user_id") or (name in ATTRIBUTES and column.name not in names):
            continue
        labels = as_labels(column, MISSING if name in ATTRIBUTES else BLANK)
        merged[name] = merged[name].fill_null(labels) if name in merged else labels
    typed, lost_ages = {}, 0
    for name, labels in merged.items():
        if name == "age":
            years = _years(labels)
            if _are_ages(years) if like is None else "age" in like:
                typed[name] = years
            known = years.count() if name in typed else 0
            lost_ages = labels.count() - known
            is_band = (years.is_null() & labels.str.contains(r"^\W?\d+\D+\d|\p{L}|[<≤+]")).sum() > labels.count() / 20
            if (name not in typed or is_band) if like is None else "age_group" in like:
                typed["age_group"] = labels
            continue
        numbers = as_numbers(labels, mark).fill_null(as_numbers(labels))
        if like is None:
            is_numeric = numbers.count() == as_labels(labels).count() > 0 and not labels.str.contains(r"^0\d").any()
        else:
            is_numeric = like[name] != pl.String
        typed[name] = numbers if is_numeric and name not in ("gender", "residence") else labels
    return typed, lost_ages


def _constancy(column: pl.Series, user: pl.Series) -> float:
    """The share of wrong guesses at a row's value that knowing the user saves. 0 for what describes no group."""
    if not (column.dtype.is_numeric() or column.dtype in (pl.String, pl.Boolean)):
        return 0.0
    # Whole users, since a few rows of each would show no change.
    chosen = user % (1 + len(user) // _SAMPLE_ROWS) == 0 if user.n_unique() > 2000 else user.is_not_null()
    pairs = pl.DataFrame({"user": user, "value": column}).filter(chosen).drop_nulls()
    counts = pairs.group_by("user", "value").len().sort("len", "value").unique("user", keep="last")
    values = counts["value"]
    # A name or an address is constant too, but describes no group.
    is_group = values.n_unique() <= min(_MOST_LABELS, max(len(values) / 2, 2))
    is_amount = (as_numbers(values).abs() < 1e7).sum() == len(values)
    if values.n_unique() < 2 or len(pairs) < 2 * len(values) or not (is_group or is_amount):
        return 0.0
    commonest = pairs["value"].unique_counts().to_numpy().max()
    return 1 - (len(pairs) - counts["len"].sum()) / (len(pairs) - commonest)


def _are_ages(years: pl.Series) -> bool:
    """Whole numbers from about 1 to at most 10 are the codes of bands."""
    known = years.drop_nulls().to_numpy()
    return len(known) > 0 and not (known.min() <= 3 and np.quantile(known, 0.9) <= 10)


def _years(labels: pl.Series) -> pl.Series:
    """A band counts as its first year, and one that is open below, such as "under 18", as 17.

    A band that reaches from under 18 to over it does not say who is a minor, and gives no age.
    """
    text = pl.first()
    numbers = text.str.replace(r"^(\d+),(\d+)$", "$1.$2").str.extract_all(r"\d+(?:\.\d+)?")
    first, second = (numbers.list.get(k, null_on_oob=True).cast(pl.Float64, strict=False) for k in (0, 1))
    is_under = text.str.contains(r"(?i)^(<|≤|u\s?\d)|\d-$|under|below|less|younger|up to|以下|未满")
    is_under |= (first == 0) & second.is_not_null()
    is_over = text.str.contains(r"(?i)\+|^[>≥]|over|above|older|more|以上")
    lowest = first + text.str.contains(r"^(\(\d+,|>\s*\d)")  # (17, 25] and >17 start at 18
    highest = pl.when(is_over).then(120).otherwise(pl.coalesce(second, first))
    is_plausible = first.is_between(1, 120) & ~text.str.contains(r"^-|\d[-/.]\d+[-/.]\d")
    years = (
        pl.when(is_under)
        .then(pl.when(highest.is_between(1, 18)).then(pl.min_horizontal(highest, _LAST_MINOR_YEAR)))
        .when(text.str.contains(r"(?i)^(minor|child|underage|未成年)"))
        .then(_LAST_MINOR_YEAR)
        .when(is_plausible & ((lowest >= 18) | (highest < 19)))
        .then(lowest)
    )
    return labels.to_frame().select(years).to_series()
