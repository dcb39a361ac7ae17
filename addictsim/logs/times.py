"""Timestamps, from epoch numbers and from text, without guessing between two readings."""

import re
from datetime import UTC, date, datetime

import polars as pl

from addictsim.basics import InputError
from addictsim.logs.config import NANOSECONDS, ReadConfig, Source
from addictsim.logs.values import as_numbers, as_text

INSTANT = pl.Datetime("us", "UTC")
EARLIEST, LATEST = datetime(2000, 1, 1, tzinfo=UTC), datetime(2100, 1, 1, tzinfo=UTC)

# From 2000 to 2033. A number lies in this range in one unit at most, and 2024030112 in none.
_EPOCH_SECONDS = (EARLIEST.timestamp(), 2e9)
_EPOCH_UNITS = ("s", "ms", "us", "ns")
_EXCEL_DAYS_TO_1970 = 25569
_ISO = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f")
_SPELLED = (
    r"(?i)^(?<date>.+?)(?:(?:t|[\s,_]+(?:at )?)(?<h>\d\d?):(?<m>\d\d)(?::(?<s>\d\d(?:[.,]\d+)?))?"
    r"\s*(?:(?<half>[ap])\.?m\.?)?\s*(?<utc>z|utc|gmt)?\s*(?:(?<zone_h>[+-]\d\d?):?(?<zone_m>\d\d)?)?)?$"
)
_PLAIN_DATES = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y")
_ORDERED_DATES = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}


def as_instants(column: pl.Series, source: Source, config: ReadConfig, mark: str = "point") -> pl.Series:
    """Instants in UTC, or null. Times with no offset are in `config.timezone`."""
    zone = "UTC" if source.unit == "utc" else config.timezone or "UTC"
    if column.dtype in (pl.Datetime, pl.Date):
        return _in_utc(column, zone)
    if column.dtype == pl.Duration:
        return column.dt.total_microseconds().cast(INSTANT)
    if column.dtype == pl.Float32:
        raise InputError(f"{source.column} is a 32-bit float, which rounds times to minutes. Export it as 64 bits.")
    if column.dtype.is_numeric():
        return _from_numbers(column if column.dtype.is_integer() else as_numbers(column), source, zone, config)
    text = as_text(column)
    instants = pl.Series(dtype=INSTANT).extend_constant(None, len(text))
    for read in (_from_digits, _from_iso, _from_spelled):
        # Each reader takes what the quicker ones before it have left.
        left = (instants.is_null() & text.is_not_null()).arg_true()
        if len(left) == len(text):
            instants = read(text, source, zone, config, mark)
        elif len(left):
            instants = instants.to_physical().scatter(left, read(text[left], source, zone, config, mark).to_physical())
            instants = instants.cast(INSTANT)
    return instants


def date_order(column: pl.Series) -> str | None:
    """The order of day, month and year, where these timestamps allow only one."""
    if column.dtype != pl.String:
        return None
    written = column.filter(column.str.contains(r"^\s*(\D|\d\d?\D)"))
    orders = _readings(_parts(written)["date"], None)
    return next(iter(orders)) if len(orders) == 1 else None


def _from_digits(text: pl.Series, source: Source, zone: str, config: ReadConfig, mark: str) -> pl.Series:
    numbers = text.cast(pl.Int64, strict=False)
    if numbers.null_count() > text.null_count() and not text.head(100).str.contains(":", literal=True).all():
        if (short := text.filter(text.str.contains(r"^\d[.,]\d{1,7}[eE]\+(09|1\d)$"))).len() > len(text) / 2:
            raise InputError(f"A spreadsheet has rounded {source.column} (to {short[0]}). Export the log again.")
        numbers = as_numbers(text, mark)
    # A few stray numbers among written dates are no reason to ask for a unit.
    mostly = numbers.count() > text.count() / 2
    return _from_numbers(numbers, source, zone, config) if mostly else _from_epoch(numbers)


def _from_numbers(numbers: pl.Series, source: Source, zone: str, config: ReadConfig) -> pl.Series:
    flag = f"--column timestamp={source.column}"
    if source.unit == "excel":
        milliseconds = ((as_numbers(numbers) - _EXCEL_DAYS_TO_1970) * 864e5).round()
        return _in_utc(_scaled(milliseconds, "ms").cast(pl.Datetime("us")), zone)
    guessed = _from_epoch(numbers)
    is_epoch = guessed.count() > numbers.count() / 2
    if source.unit in NANOSECONDS:
        instants = _scaled(numbers, source.unit).cast(INSTANT)
        if is_epoch and instants.eq(guessed).sum() < guessed.count() / 2:
            raise InputError(f"{source.column} holds Unix times, but not in {source.unit}. Give {flag} with no unit.")
        return instants
    if is_epoch or not numbers.count():
        return guessed
    packed = as_text(numbers).str.replace(r"^(20\d{6})(\d\d)(\d\d)(\d\d)?$", "$1 $2:$3:$4").str.strip_suffix(":")
    if packed.str.contains(r"^20\d{6}( |$)").sum() > numbers.count() / 2:
        return _from_spelled(packed, source, zone, config, "point")
    raise InputError(
        f"{source.column} holds numbers that are not Unix times. "
        f"Give their unit, as in {flag}:ms (or :s, or :excel for a spreadsheet's days)."
    )


def _from_epoch(numbers: pl.Series) -> pl.Series:
    instants = pl.Series(dtype=pl.Int64).extend_constant(None, len(numbers))
    for unit in _EPOCH_UNITS:
        low, high = (seconds * 1e9 / NANOSECONDS[unit] for seconds in _EPOCH_SECONDS)
        if (fits := numbers.is_between(low, high).fill_null(False)).any():
            instants = _scaled(numbers, unit).zip_with(fits, instants)
    return instants.cast(INSTANT)


def _scaled(numbers: pl.Series, unit: str) -> pl.Series:
    """Microseconds, exact for integers, and null past what a date can hold."""
    number, factor = pl.first(), NANOSECONDS[unit]
    if numbers.dtype.is_integer():
        whole = number.cast(pl.Int64, strict=False)
        scaled = whole // 1000 if unit == "ns" else whole * (factor // 1000)
    else:
        scaled = (number * (factor / 1000)).round().cast(pl.Int64, strict=False)
    return numbers.to_frame().select(pl.when(number.cast(pl.Float64).abs() * factor < 6e19).then(scaled)).to_series()


def _from_iso(text: pl.Series, source: Source, zone: str, config: ReadConfig, mark: str) -> pl.Series:
    def parse(values: pl.Series, layout: str) -> pl.Series:
        return values.str.to_datetime(layout, time_unit="us", strict=False, cache=False)

    layouts = [layout + offset for layout in _ISO for offset in ("", "%#z")]
    instants = _in_utc(parse(text, max(layouts, key=lambda layout: parse(text.head(100), layout).count())), zone)
    # The parser would take 01-02-24 for a day in the year 1.
    return instants.to_physical().set(~text.str.contains(r"^\d{4}").fill_null(False), None).cast(INSTANT)


def _parts(text: pl.Series) -> pl.DataFrame:
    text = text.str.strip_chars().str.replace(r"^(\d{8})T(\d\d)(\d\d)(\d\d)", "$1 $2:$3:$4")
    return text.str.extract_groups(_SPELLED).struct.unnest()


def _from_spelled(text: pl.Series, source: Source, zone: str, config: ReadConfig, mark: str) -> pl.Series:
    parts = _parts(text)
    readings = _readings(parts["date"], config.date_order)
    days, *others = readings.values()
    if differing := [written for written in days if any(other[written] != days[written] for other in others)]:
        raise InputError(f"The date {differing[0]} is ambiguous. Give --date-order {' or '.join(readings)}.")
    h, m, s, zone_h, zone_m = (
        pl.col(name).str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)
        for name in ("h", "m", "s", "zone_h", "zone_m")
    )
    hour = pl.when(pl.col.half.is_null()).then(h).otherwise(h % 12 + 12 * pl.col.half.is_in(["p", "P"]))
    offset_minutes = zone_h * 60 + pl.when(pl.col.zone_h.str.starts_with("-")).then(-zone_m).otherwise(zone_m)
    since_midnight = (((hour * 60 + m - offset_minutes) * 60 + s) * 1e6).round().cast(pl.Int64)
    midnight = pl.col.date.replace_strict(days, default=None, return_dtype=pl.Date).cast(pl.Datetime("us"))
    clock, has_offset = parts.select(
        clock=pl.when(h <= 24, m < 60, s < 61).then(midnight + pl.duration(microseconds=since_midnight)),
        has_offset=pl.col.utc.is_not_null() | pl.col.zone_h.is_not_null(),
    )
    return _in_utc(clock, "UTC").zip_with(has_offset, _in_utc(clock, zone))


def _readings(dates: pl.Series, order: str | None) -> dict[str, dict[str, date]]:
    """Parse the log's few distinct dates in each order of day and month that fits them all."""
    texts = dates.drop_nulls().unique().sort().to_list()
    dated = [text for text in texts if re.search(r"\d\D+\d|^\d{8}$", text) and len(text) < 40]
    plain = {text: day for text in dated if (day := _parse_date(text, _PLAIN_DATES))}
    readings = {
        name: {text: day for text in dated if text not in plain and (day := _parse_date(text, layouts))}
        for name, layouts in _ORDERED_DATES.items()
    }
    texts = sorted({text for days in readings.values() for text in days})
    fitting = {name: days for name, days in readings.items() if len(days) == len(texts) and order in (None, name)}
    if not fitting:
        odd = next(
            text for text in texts if text not in readings[order or max(readings, key=lambda n: len(readings[n]))]
        )
        raise InputError(
            f"The date {odd} does not fit {order or 'the order of the others'}. Write dates as 2024-03-01."
        )
    return {name: plain | days for name, days in fitting.items()}


def _parse_date(text: str, layouts: tuple[str, ...]) -> date | None:
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", text.lower())
    text = re.sub(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b", "", text)
    words = " ".join(word if word.isdigit() else word[:3] for word in re.findall(r"\d+|[a-z]+", text))
    for layout in layouts:
        try:
            return datetime.strptime(words, layout).date()
        except ValueError:
            continue
    return None


def _in_utc(times: pl.Series, zone: str) -> pl.Series:
    if zone == "UTC" or getattr(times.dtype, "time_zone", None):
        return times.cast(INSTANT)
    # An hour that the clocks repeat counts as its first; one that they skip, as the hour after it.
    local = pl.first().cast(pl.Datetime("us"))
    as_written, later = (
        time.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        for time in (local, local + pl.duration(hours=1))
    )
    return times.to_frame().select(as_written.fill_null(later).dt.convert_time_zone("UTC")).to_series()
