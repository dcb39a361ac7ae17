"""Time zones, as logs write them: names, abbreviations and offsets."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache
from typing import TypeAlias
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import polars as pl

from addictsim.basics import InputError
from addictsim.logs.config import zone_name

INSTANT = pl.Datetime("us", "UTC")
CLOCK = pl.Datetime("us")
"""What a clock on the wall shows."""

Zone: TypeAlias = str | int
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
