"""Ids, labels, flags and numbers, the same whichever type or spelling they arrived in."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta

import polars as pl
from pydantic import TypeAdapter, ValidationError

from addictsim.basics import InputError

BLANK = ("", "NULL", "null", "NaN", "nan", "\\N", "#N/A", "<NA>", "__HIVE_DEFAULT_PARTITION__")
MISSING = (*BLANK, "NA", "N/A", "n/a", "None", "-")
"""In an arbitrary profile column these can be real values: North America, or no subscription."""

_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "是"), "1") | dict.fromkeys(("false", "f", "no", "n", "否"), "0")
_EITHER_MARK = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_CLOCK = r"^(?:(?<h>\d+):)?(?<m>\d+):(?<s>[0-5]\d(?:\.\d+)?)$"
_SPELLED_LENGTH = (
    r"^([+-]?\d+( days?,?)? \+?\d+:[0-5]\d:[0-5]\d(\.\d+)?"
    r"|-?(\d+(\.\d+)? ?(days?|hours?|hr|h|minutes?|min|m|seconds?|sec|s|milliseconds?|ms) ?)+)$"
)
"""What pandas may be given. It reads a bare number as nanoseconds, and passes over stray characters."""
_ISO_LENGTH = TypeAdapter(timedelta)
_SAMPLE_ROWS = 20_000


@dataclass(frozen=True)
class Ids:
    """A column of ids, as codes."""

    codes: pl.Series
    """Each row's place in `names`, or null."""
    names: pl.Series
    """The distinct ids as text, sorted."""


def as_text(column: pl.Series) -> pl.Series:
    """A whole float loses its point, since a column of integers with one blank becomes floats in pandas."""
    if column.dtype in (pl.List, pl.Array):
        return as_text(column.list.first() if column.dtype == pl.List else column.arr.first())
    if column.dtype == pl.Struct:
        return column.struct.json_encode()
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    if column.dtype == pl.Duration:
        return column.dt.to_string("iso")
    text = column.cast(pl.String)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text


def as_labels(column: pl.Series, missing: Iterable[str] = MISSING) -> pl.Series:
    """Text in which labels that look the same are the same, and 1.0 is 1."""

    def convert(values: pl.Series) -> pl.Series:
        text = _stripped(values, missing).str.normalize("NFC").str.replace_all("\u00a0", " ")
        return text.str.replace(r"^(-?\d+)\.0$", "$1")

    return _by_distinct(column, convert)


def as_tags(column: pl.Series) -> pl.Series:
    """As labels, with all the items of a list, and without the brackets and quotes of a printed one."""
    if column.dtype in (pl.List, pl.Array):
        items = column if column.dtype == pl.List else column.arr.to_list()
        column = items.list.eval(pl.element().map_batches(as_text, pl.String, is_elementwise=True)).list.join(", ")
    text = as_labels(column)
    bare = text.str.strip_chars("[]").str.strip_chars("'\"").str.replace_all(r"""['"]?, ?['"]?""", ", ")
    return as_labels(bare.zip_with(text.str.contains(r"^\[.*\]$").fill_null(False), text))


def as_ids(column: pl.Series, name: str) -> Ids:
    """Of ids as they were written."""
    return _ranked(*spell_ids(column, name))


def rank_ids(ids: pl.Series) -> Ids:
    """Of ids that are already in their one spelling."""
    return _ranked(*_encode(ids))


def _ranked(places: pl.Series, text: pl.Series) -> Ids:
    order = text.arg_sort(nulls_last=True).head(text.count())
    ordered = text.gather(order)
    is_new = ordered.ne_missing(ordered.shift())
    codes = pl.repeat(None, len(text), dtype=pl.Int32, eager=True).scatter(order, is_new.cum_sum().cast(pl.Int32) - 1)
    return Ids(codes.gather(places), ordered.filter(is_new))


def spell_ids(column: pl.Series, name: str) -> tuple[pl.Series, pl.Series]:
    """Each row's place among the values as written, and those values in their one spelling.

    Ids are opaque: 007 is not 7. Those that a spreadsheet or a float has rounded are refused, as they merge.
    """
    places, values = _encode(column)
    if values.dtype.is_integer():
        return places, as_text(values)
    text = _stripped(values, MISSING)
    exact_below = 2 ** (24 if values.dtype == pl.Float32 else 53)
    rounded = values.dtype.is_float() and (values.drop_nans().abs() >= exact_below).any()
    long = text.filter(text.str.contains(r"^\d{18,}$"))
    rounded |= len(long) >= 20 and long.str.contains(r"^\d{15}0+$").all()  # a spreadsheet keeps 15 digits
    rounded |= text.str.contains(r"^-?(\d([.,]\d+)?[eE]\+\d+|\d{17,}\.0)$").any()
    if rounded:
        raise InputError(
            f"{name} holds ids that were rounded, as a spreadsheet or a float does (1.23E+18). "
            "Export the log again with ids as text or integers."
        )
    return places, text.str.replace(r'^(?:="(.*)"|(-?\d+)\.0)$', "${1}${2}")


def as_flags(column: pl.Series) -> pl.Series:
    """True for yes or a count above 0; null for what is neither yes nor no."""

    def convert(values: pl.Series) -> pl.Series:
        number = _stripped(values, MISSING).str.to_lowercase().replace(_FLAGS).cast(pl.Float64, strict=False)
        return (number > 0).set(number.fill_null(0) < 0, None)

    return column if column.dtype == pl.Boolean else _by_distinct(column, convert)


def unreadable(raw: pl.Series, read: pl.Series) -> pl.Series:
    """The rows that held something, but gave nothing."""
    lost = read.is_null() & raw.is_not_null()
    return lost & as_labels(raw).is_not_null() if lost.any() else lost


def decimal_mark(columns: Iterable[pl.Series]) -> str:
    """`point` or `comma`, from the numbers that can be read only one way. 1,234 cannot."""
    samples = [
        part.head(_SAMPLE_ROWS)
        for column in columns
        if column.dtype == pl.String
        for part in (column, column.filter(column.str.contains(",", literal=True)))
    ]
    text = pl.concat([pl.Series(dtype=pl.String), *samples]).str.strip_chars()
    either = text.filter(text.str.contains(_EITHER_MARK))
    marked = text.filter(text.str.contains("[.,]") & ~text.str.contains(_EITHER_MARK))
    point, comma = (int(marked.str.contains(_number_pattern(mark)).sum()) for mark in ("point", "comma"))
    if min(point, comma) > 0.01 * max(point, comma):
        raise InputError("Some numbers have a decimal point and some a decimal comma. Save the log with one of them.")
    if point or comma:
        return "point" if point > comma else "comma"
    # Decimals to three places never stand beside bare integers for long, but grouped thousands do.
    grouped = len(either) >= 20 and text.str.contains(r"^[1-9]\d\d$").any() and not text.str.contains(r"^\d{4}$").any()
    if grouped or either.str.contains(",").any():
        raise InputError(f"{either[0]} could be a fraction or thousands. Give --decimal point or --decimal comma.")
    return "point"


def as_numbers(column: pl.Series, mark: str = "point") -> pl.Series:
    """Finite floats, or null."""
    if column.dtype == pl.String:
        plain = column.cast(pl.Float64, strict=False)
        if mark == "comma" or plain.null_count() > column.null_count():
            text = column.str.normalize("NFKC").str.strip_chars().str.replace("−", "-")
            fits = text.str.contains(_number_pattern(mark))
            text = text.str.replace_all(r"[\s'’.]" if mark == "comma" else r"[\s'’,]", "").str.replace(",", ".")
            plain = text.cast(pl.Float64, strict=False).set(~fits.fill_null(False), None)
        column = plain
    elif not column.dtype.is_numeric():
        return pl.Series(column.name, dtype=pl.Float64).extend_constant(None, len(column))
    number = column.cast(pl.Float64)
    if number.is_finite().all():
        return number
    return number.to_frame().select(pl.when(pl.first().is_finite()).then(pl.first())).to_series()


def as_seconds(column: pl.Series, nanoseconds_per_unit: int, mark: str) -> pl.Series:
    """A length of time: a number in the given unit, h:mm:ss, m:ss, `PT15S`, `0 days 00:00:12` or `1m 30s`."""
    if column.dtype in (pl.Duration, pl.Time):
        return _divided((column.dt.cast_time_unit("ns") if column.dtype == pl.Duration else column).to_physical(), 1e9)
    seconds = as_numbers(column, mark)
    if nanoseconds_per_unit < 10**9:
        seconds = _divided(seconds, 10**9 // nanoseconds_per_unit)
    else:
        seconds *= nanoseconds_per_unit // 10**9
    if column.dtype == pl.String and seconds.null_count() > column.null_count():
        seconds = seconds.fill_null(_by_distinct(column.set(seconds.is_not_null(), None), _written_seconds))
    return seconds


def _written_seconds(values: pl.Series) -> pl.Series:
    text = values.str.strip_chars().str.to_lowercase().str.replace(r"(\d),(\d)", "$1.$2")
    h, m, s = text.str.extract_groups(_CLOCK).struct.unnest().cast(pl.Float64)
    seconds = h.fill_null(0) * 3600 + m * 60 + s
    # ISO 8601 goes to pydantic, since pandas reads PT1.5M as 301 seconds.
    if len(iso := text.str.contains(r"^-?p").arg_true()):
        seconds.scatter(iso, pl.Series([_iso_seconds(value) for value in text[iso]], dtype=pl.Float64))
    # As PostgreSQL and Spark print an interval.
    text = text.str.replace(r"^0 years 0 mons |^interval '(.*)' day to second$", "$1")
    text = text.str.replace_all(r"(hr|min|sec)s", "$1")
    if len(spelled := text.str.contains(_SPELLED_LENGTH).arg_true()):
        import pandas as pd

        lengths = pd.to_timedelta(text[spelled].to_list(), errors="coerce") / pd.Timedelta(seconds=1)
        seconds.scatter(spelled, pl.Series(lengths.to_numpy(), nan_to_null=True))
    return seconds


def _iso_seconds(text: str) -> float | None:
    try:
        return _ISO_LENGTH.validate_python(text.upper()).total_seconds()
    except ValidationError:
        return None


def _divided(column: pl.Series, divisor: float) -> pl.Series:
    """Polars would multiply by the inverse, and 7001 ms would then not be the 7.001 s of another file."""
    return pl.Series(column.name, column.to_numpy() / divisor, nan_to_null=True)


def _number_pattern(mark: str) -> str:
    decimal, group = (",", r"[\s'’.]") if mark == "comma" else (r"\.", r"[\s'’,]")
    fraction = rf"({decimal}\d*)?"
    return rf"^[+-]?(\d*{fraction}([eE][+-]?\d+)?|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}{fraction})$"


def _stripped(values: pl.Series, missing: Iterable[str]) -> pl.Series:
    text = as_text(values).str.strip_chars()
    return text.set(text.is_in(list(missing)).fill_null(False), None)


def _encode(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each row's place among the distinct values, and those values."""
    if not (column.dtype.is_float() or column.dtype in (pl.String, pl.Int64, pl.Int32, pl.UInt64, pl.UInt32)):
        column = as_text(column)
    encoded = column.rechunk().to_arrow().dictionary_encode()
    return pl.Series(encoded.indices), pl.Series(column.name, encoded.dictionary)


def _by_distinct(column: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    places, values = _encode(column)
    return convert(values).gather(places)
