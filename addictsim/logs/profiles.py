"""What is known of each user, from the log's own columns and from tables of users."""

import re
from collections.abc import Mapping

import polars as pl

from addictsim.basics import InputError
from addictsim.logs.config import ATTRIBUTES, column_name
from addictsim.logs.inputs import Inputs
from addictsim.logs.values import BLANK, MISSING, as_labels, as_numbers

_MOST_LABELS = 50
_SAMPLE_ROWS = 50_000
_NOT_ATTRIBUTES = re.compile(r"(^|_)(u?id|idx|uuid|date|dt|day|time|timestamp|index)$|^(synthetic|user|video)$")


def named_columns(rows: pl.DataFrame, inputs: Inputs, asked: tuple[str, ...]) -> list[str]:
    """The log's columns that the user, the data set or their own name says are profile columns."""
    chosen = [column_name(name) for name in asked]
    available = {*rows.columns, *(c for side in inputs.sides for table in side.tables for c in table.columns)}
    if absent := [name for name in chosen if name not in available]:
        raise InputError(f"--profile {absent[0]}: the log has no such column. It has {', '.join(rows.columns[:30])}.")
    chosen += [*inputs.dataset.profile, *(inputs.sources[name].column for name in ATTRIBUTES if name in inputs.sources)]
    return [name for name in dict.fromkeys(chosen) if name in rows.columns]


def constant_columns(rows: pl.DataFrame, user: pl.Series, inputs: Inputs) -> list[str]:
    """The spare columns that never change within a user, and could sort users into groups."""
    used = {*(source.column for source in inputs.sources.values()), *inputs.left_out}
    spare = [column for column in rows if column.name not in used and not _NOT_ATTRIBUTES.search(column.name)]
    return [] if inputs.dataset.name else [column.name for column in spare if _is_attribute(column, user)]


def first_values(columns: pl.DataFrame, user: pl.Series, users: int) -> list[pl.Series]:
    """Each user's first value that is not blank, for users 0 to `users` - 1."""
    if not columns.width:
        return []
    labelled = pl.DataFrame([as_labels(c, BLANK) if c.dtype == pl.String else c for c in columns])
    firsts = labelled.group_by(user.alias(" user")).agg(pl.all().drop_nulls().first())
    everyone = pl.int_range(users, dtype=pl.Int32, eager=True).to_frame(" user")
    return everyone.join(firsts, on=" user", how="left", maintain_order="left").drop(" user").get_columns()


def typed_profiles(
    columns: list[pl.Series], inputs: Inputs, mark: str, like: Mapping[str, pl.DataType] | None
) -> tuple[dict[str, pl.Series], int]:
    """The columns under their final names and types, or the types in `like`, and how many ages were unreadable.

    Of two columns with one name, the second fills the blanks.
    """
    names = {inputs.sources[name].column: name for name in ATTRIBUTES if name in inputs.sources}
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
            typed[name] = _years(labels)
            lost_ages = labels.count() - typed[name].count()
            if not typed[name].count() if like is None else "age_group" in like:
                typed["age_group"] = labels
            continue
        numbers = as_numbers(labels, mark).fill_null(as_numbers(labels))
        if like is None:
            is_numeric = numbers.count() == as_labels(labels).count() > 0 and not labels.str.contains(r"^0\d").any()
        else:
            is_numeric = like[name] != pl.String
        typed[name] = numbers if is_numeric and name not in ("gender", "residence") else labels
    return typed, lost_ages


def _is_attribute(column: pl.Series, user: pl.Series) -> bool:
    if not (column.dtype.is_numeric() or column.dtype in (pl.String, pl.Boolean)):
        return False
    for size in (_SAMPLE_ROWS, len(column)):  # most columns show at once that they vary
        pairs = pl.DataFrame({"user": user.head(size), "value": column.head(size)}).drop_nulls()
        distinct = pairs.unique()
        if distinct["user"].is_duplicated().any():
            return False
    values = distinct["value"]
    # A name or an address is constant too, but describes no group.
    is_group = values.n_unique() <= min(_MOST_LABELS, max(len(values) / 2, 2))
    is_amount = (as_numbers(values).abs() < 1e7).sum() == len(values)
    return values.n_unique() > 1 and len(pairs) >= 2 * len(values) and (is_group or is_amount)


def _years(labels: pl.Series) -> pl.Series:
    """The lower end of a range. "Under 18" starts at 0, or its users would count as adults."""
    text = pl.first()
    number = text.str.extract(r"(\d+(?:[.,]\d+)?)").str.replace(",", ".").cast(pl.Float64, strict=False)
    is_under = text.str.contains(r"(?i)^(<|≤|u\d|[\[(]?0\s*[-–~,t])|under|below|less|younger|up to|以下|未满")
    is_plausible = number.is_between(1, 120) & ~text.str.contains(r"^-|\d[-/.]\d+[-/.]\d")
    lowest = number + text.str.contains(r"^(\(\d+,|>\s*\d)")  # (17, 25] and >17 start at 18
    return labels.to_frame().select(pl.when(is_under).then(0.0).when(is_plausible).then(lowest)).to_series()
