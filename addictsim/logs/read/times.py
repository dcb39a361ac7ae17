"""Timestamps and time zones, from numbers and from text, without guessing between two readings."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import polars as pl

from addictsim.basics import InputError
from addictsim.logs.read import NANOSECONDS, ReadConfig, Source, zone_name
from addictsim.logs.read.values import as_numbers, as_text

INSTANT = pl.Datetime("us", "UTC")
CLOCK = pl.Datetime("us")
"""What a clock on the wall shows."""

type Zone = str | int
"""A name in the tz database, or minutes east of UTC."""

_OFFSET = re.compile(r"(?i)(?:utc|gmt)?\s*([+-]?)(\d\d?)(?::?([0-5]\d)(?::00)?|(\.\d+))?")
_USUAL_MEANING = 0.85
"""An abbreviation is taken at its word if this share of the zones that use it mean one offset by it."""


def parse_zone(text: str, hint: str | None) -> Zone | None:
    """`hint` is the name of a zone that settles an abbreviation with several meanings."""
    text = text.strip("[]() ").replace("−", "-")
    if text.upper() in ("Z", "UTC", "GMT"):
        return 0
    if offset := _OFFSET.fullmatch(text):
        minutes = int(offset[2]) * 60 + int(offset[3] or 0) + round(60 * float(offset[4] or 0))
        return None if minutes > 14 * 60 else -minutes if offset[1] == "-" else minutes
    if "/" in text or not (meanings := _abbreviations().get(text.upper())):
        return zone_name(text)
    if hint in meanings:
        return meanings[hint]
    minutes, zones = Counter(meanings.values()).most_common(1)[0]
    if zones < _USUAL_MEANING * len(meanings):
        raise InputError(f"{text} stands for several time zones. Say which with --timezone, as in {min(meanings)}.")
    return minutes


def to_instants(clock: pl.Series, zones: pl.Series, hint: str | None) -> pl.Series:
    """What clocks showed in these zones, in UTC. Null where a zone is missing or not known."""

    def convert(times: pl.Series, zone: Zone) -> pl.Series:
        if isinstance(zone, int):
            return times - timedelta(minutes=zone) if zone else times
        # An hour that the clocks repeat counts as its first; one that they skip, as the hour after it.
        as_written, later = (
            own.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
            for own in (times, times + timedelta(hours=1))
        )
        return as_written.fill_null(later).dt.convert_time_zone("UTC").dt.replace_time_zone(None)

    return _by_zone(clock, zones, hint, convert).cast(INSTANT)


def to_clock(instants: pl.Series, zones: pl.Series, hint: str | None) -> pl.Series:
    """What clocks in these zones showed at these instants. Null where a zone is missing or not known."""

    def convert(times: pl.Series, zone: Zone) -> pl.Series:
        if isinstance(zone, int):
            return times + timedelta(minutes=zone)
        return times.cast(INSTANT).dt.convert_time_zone(zone).dt.replace_time_zone(None)

    return _by_zone(instants.to_physical().cast(CLOCK), zones, hint, convert)


def _by_zone(
    times: pl.Series, zones: pl.Series, hint: str | None, convert: Callable[[pl.Series, Zone], pl.Series]
) -> pl.Series:
    """`zones` has a row for each time, or one for all."""
    if len(zones) == 1 and zones[0] is not None and (zone := parse_zone(zones[0], hint)) is not None:
        return convert(times, zone)
    found = pl.repeat(None, len(times), dtype=pl.Int64, eager=True)
    for label, rows in zones.to_frame("zone").with_row_index().drop_nulls().group_by("zone").agg("index").iter_rows():
        if (zone := parse_zone(label, hint)) is not None:
            index = np.array(rows)
            found.scatter(index, convert(times.gather(index), zone).to_physical())
    return found.cast(CLOCK)


@cache
def _abbreviations() -> dict[str, dict[str, int]]:
    """From the tz database: each abbreviation's minutes east of UTC, by the zones that use it."""
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for name in available_timezones():
        for month in (1, 7):
            moment = datetime(2021, month, 15, tzinfo=ZoneInfo(name))
            if "/" in name and (short := moment.tzname() or "").isalpha():
                found[short.upper()][name] = (moment.utcoffset() or timedelta()) // timedelta(minutes=1)
    return dict(found)


EARLIEST, LATEST = datetime(2000, 1, 1, tzinfo=UTC), datetime(2100, 1, 1, tzinfo=UTC)

# From 2000 to 2033. A number lies in this range in one unit at most, and 2024030112 in none.
_EPOCH_SECONDS = (EARLIEST.timestamp(), 2e9)
_EPOCH_UNITS = ("s", "ms", "us", "ns")
_EXCEL_DAYS_TO_1970 = 25569
_ISO = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f")
_SPELLED = (
    r"(?i)^(?<date>.+?)(?:(?:t|[\s,_]+(?:at )?)(?<h>\d\d?):(?<m>\d\d)(?::(?<s>\d\d(?:[.,]\d+)?))?"
    r"\s*(?:(?<half>[ap])\.?m\.?)?)?$"
)
_ZONED = (
    r"(?i)^(?<clock>.*?(?:\d:\d\d(?::\d\d)?|\dT\d{6})(?:[.,]\d+)?(?:\s*[ap]\.?m\b\.?)?)\s*"
    r"(?:(?:utc|gmt)?(?<offset>[+-]\d\d?(?::?\d\d)?))?\s*"
    r"(?:[\[(]?(?<name>[a-z][\w/+-]*)(?: [a-z ]+)?[\])]?)?(?<year>\s+\d{4})?$"
)
"""A time and what follows it, as in 20:15+01:00[Europe/Paris], 20:15 BST, or 20:15:00 CET 2024."""
_ABSOLUTE = "absolute"
_PLAIN_DATES = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y")
_ORDERED_DATES = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}


@dataclass(frozen=True)
class Times:
    """Timestamps as they were written. `zone` has a row for each, or one for all."""

    clock: pl.Series
    zone: pl.Series
    """What was written after the time, or null. A Unix time has none, but needs none, and is marked `_ABSOLUTE`."""

    @classmethod
    def absolute(cls, instants: pl.Series) -> Times:
        """Of instants that say nothing about anyone's zone."""
        return cls(instants.cast(pl.Int64).cast(CLOCK), pl.Series([_ABSOLUTE]))

    @classmethod
    def local(cls, clock: pl.Series) -> Times:
        """Of times with no zone."""
        return cls(clock.cast(CLOCK), pl.Series([None], dtype=pl.String))

    @property
    def written_zone(self) -> pl.Series:
        """Null where the timestamp names none."""
        return self.zone.replace(_ABSOLUTE, None)

    def instants(self, assumed: pl.Series, hint: str | None) -> pl.Series:
        """In UTC. Times with no zone are in the `assumed` one, which has a row for each or one for all."""
        zone = self.zone.replace(_ABSOLUTE, "UTC")
        if zone.has_nulls():
            zone = pl.select(pl.coalesce(pl.lit(zone), pl.lit(assumed))).to_series()
        return to_instants(self.clock, zone, hint)


@dataclass(frozen=True)
class ZoneUse:
    """Where a log's users get their time zones. With neither source, all have the one that was given."""

    column: bool = False
    offsets: bool = False
    """The offsets in the timestamps are the users', and not those of a server."""
    local_clocks: bool = False
    """Times with no offset are in the zone that the column gives."""
    note: str = ""

    @classmethod
    def infer(cls, times: Times, zones: pl.Series | None, given: str | None) -> ZoneUse:
        """`zones` is the log's time zone column, and `given` the setting."""
        shared = times.instants(pl.Series([given or "UTC"]), given)
        if zones is not None and zones.count():
            clock = to_clock(shared, zones, given)
            if (clock.is_null() & zones.is_not_null() & shared.is_not_null()).sum() > zones.count() / 10:
                raise InputError(
                    f"{zones.name} holds values that are no time zones. Write names such as Asia/Kolkata or offsets "
                    "such as +05:30, or leave the column out with --column timezone=none."
                )
            if not times.zone.has_nulls():
                return cls(column=True)
            # People keep similar hours everywhere, so the right reading gives the sharper daily rhythm.
            as_local, as_shared = _daily_rhythm(times.clock), _daily_rhythm(clock)
            local = as_local > as_shared if abs(as_local - as_shared) > 0.05 else not given
            zone = "each user's own time zone" if local else given or "UTC"
            return cls(column=True, local_clocks=local, note=f"Times with no offset were read in {zone}.")
        if not times.written_zone.count():
            return cls()
        days = pl.DataFrame({"day": shared.dt.date(), "offset": _offset_minutes(times.clock, shared)})
        days = days.filter(pl.lit(times.written_zone).is_not_null()).drop_nulls().unique()
        differ = len(days) > 1.5 * days["day"].n_unique()  # one zone has two offsets only when its clocks change
        return cls(offsets=differ or (not given and bool((days["offset"] != 0).any())))

    def apply(self, times: Times, zones: pl.Series | None, given: str | None) -> tuple[pl.Series, pl.Series | None]:
        """Each row's instant and, if users have zones of their own, its minutes east of UTC."""
        instants = times.instants(pl.Series([given or "UTC"]), given)
        if self.column and zones is not None:
            if self.local_clocks:
                instants = times.instants(zones, given).fill_null(instants)
            clock = to_clock(instants, zones, given)
        elif self.offsets:
            clock = to_clock(instants, times.written_zone, given)
        else:
            return instants, None
        if given and clock.has_nulls():
            clock = clock.fill_null(to_clock(instants, pl.Series([given]), given))
        return instants, _offset_minutes(clock, instants)


def _offset_minutes(clock: pl.Series, instants: pl.Series) -> pl.Series:
    return ((clock.to_physical() - instants.to_physical()) // 60_000_000).cast(pl.Int16)


def _daily_rhythm(clock: pl.Series) -> float:
    """From 0 for times that are spread evenly over the day, to 1 for times that all have one hour."""
    days = clock.drop_nulls().to_physical().to_numpy() / 86_400e6
    return float(np.abs(np.exp(2j * np.pi * days).mean())) if len(days) else 0.0


def read_times(column: pl.Series, source: Source, config: ReadConfig, mark: str = "point") -> Times:
    """A value that cannot be read is null."""
    if column.dtype in (pl.Datetime, pl.Date):
        is_absolute = getattr(column.dtype, "time_zone", None)
        times = Times.absolute(column.dt.epoch("us")) if is_absolute else Times.local(column)
    elif column.dtype == pl.Duration:
        times = Times.absolute(column.dt.total_microseconds())
    elif column.dtype == pl.Float32:
        raise InputError(f"{source.column} is a 32-bit float, which rounds times to minutes. Export it as 64 bits.")
    elif column.dtype.is_numeric():
        times = _from_numbers(column if column.dtype.is_integer() else as_numbers(column), source, config)
    else:
        times = _from_text(as_text(column), source, config, mark)
    return Times(times.clock, times.zone.fill_null(_ABSOLUTE)) if source.unit == "utc" else times


def as_instants(column: pl.Series, source: Source, config: ReadConfig) -> pl.Series:
    """Instants in UTC, or null. Times with no zone are in `config.timezone`."""
    return read_times(column, source, config).instants(pl.Series([config.timezone or "UTC"]), config.timezone)


def date_order(column: pl.Series) -> str | None:
    """The order of day, month and year, where these timestamps allow only one."""
    if column.dtype != pl.String:
        return None
    written = column.filter(column.str.contains(r"^\s*(\D|\d\d?\D)"))
    orders = _readings(_parts(_split_zones(written)[0])["date"], None)
    return next(iter(orders)) if len(orders) == 1 else None


def _from_text(text: pl.Series, source: Source, config: ReadConfig, mark: str) -> Times:
    """Each reader takes what the quicker ones before it have left."""
    times = _from_digits(text, source, config, mark)
    for read in (_from_iso, _from_spelled):
        left = (times.clock.is_null() & text.is_not_null()).arg_true()
        if len(left) == text.count() > 0:
            times = read(text, config)
        elif len(left):
            more = read(text[left], config)
            clock = times.clock.to_physical().scatter(left, more.clock.to_physical()).cast(CLOCK)
            zone = times.zone.new_from_index(0, len(text)) if len(times.zone) == 1 else times.zone
            times = Times(clock, zone.scatter(left, more.zone if len(more.zone) == len(left) else more.zone[0]))
    return times


def _from_digits(text: pl.Series, source: Source, config: ReadConfig, mark: str) -> Times:
    numbers = text.cast(pl.Int64, strict=False)
    if numbers.null_count() > text.null_count() and not text.head(100).str.contains(":", literal=True).all():
        if (short := text.filter(text.str.contains(r"^\d[.,]\d{1,7}[eE]\+(09|1\d)$"))).len() > len(text) / 2:
            raise InputError(f"A spreadsheet has rounded {source.column} (to {short[0]}). Export the log again.")
        numbers = as_numbers(text, mark)
    # A few stray numbers among written dates are no reason to ask for a unit.
    mostly = numbers.count() > text.count() / 2
    return _from_numbers(numbers, source, config) if mostly else Times.absolute(_from_epoch(numbers))


def _from_numbers(numbers: pl.Series, source: Source, config: ReadConfig) -> Times:
    flag = f"--column timestamp={source.column}"
    if source.unit == "excel":
        milliseconds = ((as_numbers(numbers) - _EXCEL_DAYS_TO_1970) * 864e5).round()
        return Times.local(_scaled(milliseconds, "ms"))
    guessed = _from_epoch(numbers)
    is_epoch = guessed.count() > numbers.count() / 2
    if source.unit in NANOSECONDS:
        instants = _scaled(numbers, source.unit)
        if is_epoch and instants.eq(guessed).sum() < guessed.count() / 2:
            raise InputError(f"{source.column} holds Unix times, but not in {source.unit}. Give {flag} with no unit.")
        return Times.absolute(instants)
    if is_epoch or not numbers.count():
        return Times.absolute(guessed)
    packed = as_text(numbers).str.replace(r"^(20\d{6})(\d\d)(\d\d)(\d\d)?$", "$1 $2:$3:$4").str.strip_suffix(":")
    if packed.str.contains(r"^20\d{6}( |$)").sum() > numbers.count() / 2:
        return _from_spelled(packed, config)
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
    return instants


def _scaled(numbers: pl.Series, unit: str) -> pl.Series:
    """Microseconds, exact for integers, and null past what a date can hold."""
    number, factor = pl.first(), NANOSECONDS[unit]
    if numbers.dtype.is_integer():
        whole = number.cast(pl.Int64, strict=False)
        scaled = whole // 1000 if unit == "ns" else whole * (factor // 1000)
    else:
        scaled = (number * (factor / 1000)).round().cast(pl.Int64, strict=False)
    return numbers.to_frame().select(pl.when(number.cast(pl.Float64).abs() * factor < 6e19).then(scaled)).to_series()


def _from_iso(text: pl.Series, config: ReadConfig) -> Times:
    """The times that end as the first one does, which in most logs are all."""

    def parse(values: pl.Series, layout: str) -> pl.Series:
        return values.str.to_datetime(layout, time_unit="us", strict=False, cache=False)

    first = text.drop_nulls().head(1)
    clock, zone = _split_zones(first)
    ending = first[0].removeprefix(clock[0])
    is_iso = text.str.contains(r"^\d{4}") & text.str.ends_with(ending)  # the parser takes 01-02-24 for the year 1
    text = text.str.strip_suffix(ending) if ending else text
    clock = parse(text, max(_ISO, key=lambda layout: parse(text.head(100), layout).count()))
    return Times(clock.to_physical().set(~is_iso.fill_null(False), None).cast(CLOCK), zone)


def _split_zones(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The times without their zones, and those zones."""
    text = text.str.strip_chars()
    clock, offset, name, year = text.str.extract_groups(_ZONED).struct.unnest()
    if year.count():
        clock = (clock + year).str.replace(r"^(.*?)\s+(\d\d?:.*?)\s+(\d{4})$", "$1 $3 $2").fill_null(clock)
    return clock.fill_null(text), offset.fill_null(name)


def _parts(text: pl.Series) -> pl.DataFrame:
    text = text.str.replace(r"^(\d{8})T(\d\d)(\d\d)(\d\d)", "$1 $2:$3:$4")
    return text.str.extract_groups(_SPELLED).struct.unnest()


def _from_spelled(text: pl.Series, config: ReadConfig) -> Times:
    text, zone = _split_zones(text)
    parts = _parts(text)
    readings = _readings(parts["date"], config.date_order)
    days, *others = readings.values()
    if differing := [written for written in days if any(other[written] != days[written] for other in others)]:
        raise InputError(f"The date {differing[0]} is ambiguous. Give --date-order {' or '.join(readings)}.")
    h, m, s = (pl.col(name).str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0) for name in "hms")
    hour = pl.when(pl.col.half.is_null()).then(h).otherwise(h % 12 + 12 * pl.col.half.is_in(["p", "P"]))
    since_midnight = pl.duration(microseconds=(((hour * 60 + m) * 60 + s) * 1e6).round().cast(pl.Int64))
    midnight = pl.col.date.replace_strict(days, default=None, return_dtype=pl.Date).cast(CLOCK)
    clock = parts.select(pl.when(h <= 24, m < 60, s < 61).then(midnight + since_midnight)).to_series()
    # Dropping these rows would lose every user of one country, or every day of one season.
    for name, rows in zone.filter(clock.is_not_null()).drop_nulls().alias("zone").value_counts().iter_rows():
        if rows > len(text) / 1000 and parse_zone(name, config.timezone) is None:
            shown = name if re.fullmatch(r"[A-Z]{2,5}|[A-Z][a-z]+/\D+", name) else "a word"
            raise InputError(f"Some times end in {shown}, which is no known time zone. Write offsets, as in +08:00.")
    return Times(clock, zone)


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
