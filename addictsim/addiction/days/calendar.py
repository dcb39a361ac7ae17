"""Sessions on the users' own calendar: the table from which everything across days is computed.

`session_table` has one row for each session and each local day that it touches, by user and time:

    user                      Int32
    day                       Int32     local days since 1970
    start_minute, end_minute  Float32   of that day, from 0 to 1440
    minutes, night_minutes    Float32   of watch time
    earlier_minutes           Float32   watched in the same session on earlier days
    opens                     Boolean   false for a session that began on an earlier day

Where users have time zones of their own, `unzoned_minutes` is the watch time that has none. It is never at night.
"""

import numba
import numpy as np
import polars as pl

from addictsim.basics import Array
from addictsim.logs import LogFacts

NIGHT_HOURS = (22, 6)
DAY_MINUTES = 1440
_MINUTE_US = 60_000_000
_QUARTER_HOUR_US = 15 * _MINUTE_US
_FIGURES = ("start_minute", "end_minute", "minutes", "night_minutes", "earlier_minutes", "unzoned_minutes")


def session_table(views: pl.DataFrame, facts: LogFacts) -> pl.DataFrame:
    """Of whole users' views in session order. A view counts for the day and the hour in which it starts.

    A row that is a whole session is divided between the days and the hours that it spans.
    """
    row, local_us, seconds = np.arange(len(views)), local_microseconds(views, facts), views["watch_seconds"].to_numpy()
    opens = views["position"].to_numpy() == 0
    zoned = views["utc_offset_minutes"].is_not_null().to_numpy() if facts.own_zones else np.ones(len(views), bool)
    if facts.whole_sessions:
        row, local_us, seconds = _cut_at_night_and_midnight(local_us, seconds)
        opens, zoned = opens[row] & (np.diff(row, prepend=-1) > 0), zoned[row]
    first, day, figures_fn = _sum_sessions(opens, local_us, seconds, zoned)
    figures = dict(zip(_FIGURES, figures_fn.astype(np.float32), strict=True))
    table = pl.DataFrame({"user": views["user"].gather(row[first]), "day": day, **figures, "opens": opens[first]})
    table = table if facts.own_zones else table.drop("unzoned_minutes")
    # Sessions with their own ids can overlap, and so be out of order after midnight.
    return table.sort("user", "day", "start_minute", maintain_order=True)


def local_microseconds(views: pl.DataFrame, facts: LogFacts) -> Array:
    """Clocks change only on a quarter hour, so the zone's rules are looked up once for each, not for each view."""
    utc, zone = views["timestamp"].dt.cast_time_unit("us").to_physical().to_numpy(), facts.timezone or "UTC"
    if facts.own_zones:
        return utc + views["utc_offset_minutes"].fill_null(0).cast(pl.Int64).to_numpy() * _MINUTE_US
    first, last = utc.min() // _QUARTER_HOUR_US, utc.max() // _QUARTER_HOUR_US
    starts = np.arange(first, last + 1) * _QUARTER_HOUR_US
    local = pl.Series(starts).cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(zone).dt.replace_time_zone(None)
    offsets = local.dt.epoch("us").to_numpy() - starts
    return utc + (offsets[utc // _QUARTER_HOUR_US - first] if np.ptp(offsets) else offsets[0])


@numba.njit(cache=True, nogil=True)
def _cut_at_night_and_midnight(local_us: Array, seconds: Array) -> tuple[Array, Array, Array]:
    """Pieces that each lie within one day, and within or outside the night: their rows, starts and lengths."""
    rows, starts_us, lengths = [], [], []
    hour_us = 60 * _MINUTE_US
    for row in range(len(local_us)):
        start_us, end_us = local_us[row], local_us[row] + round(seconds[row] * 1e6)
        while True:
            hour = start_us // hour_us % 24
            cut_hour = NIGHT_HOURS[1] if hour < NIGHT_HOURS[1] else NIGHT_HOURS[0] if hour < NIGHT_HOURS[0] else 24
            stop_us = min(end_us, (start_us // hour_us + cut_hour - hour) * hour_us)
            rows.append(row)
            starts_us.append(start_us)
            lengths.append((stop_us - start_us) / 1e6)
            start_us = stop_us
            if stop_us == end_us:
                break
    return np.array(rows), np.array(starts_us), np.array(lengths)


@numba.njit(cache=True, nogil=True)
def _sum_sessions(opens: Array, local_us: Array, watch_seconds: Array, zoned: Array) -> tuple[Array, Array, Array]:
    day = local_us // (DAY_MINUTES * _MINUTE_US)
    begins = opens.copy()
    begins[1:] |= day[1:] != day[:-1]
    first = np.flatnonzero(begins)
    figures_fn, row, in_session = np.zeros((len(_FIGURES), len(first))), -1, 0.0
    for view in range(len(opens)):
        minute, minutes = local_us[view] / _MINUTE_US - day[view] * DAY_MINUTES, watch_seconds[view] / 60
        if opens[view]:
            in_session = 0.0
        if begins[view]:
            row += 1
            figures_fn[0, row], figures_fn[4, row] = minute, in_session
        figures_fn[1, row] = max(figures_fn[1, row], min(minute + minutes, DAY_MINUTES))
        figures_fn[2, row] += minutes
        if not zoned[view]:
            figures_fn[5, row] += minutes
        elif minute >= 60 * NIGHT_HOURS[0] or minute < 60 * NIGHT_HOURS[1]:
            figures_fn[3, row] += minutes
        in_session += minutes
    return first, day[first].astype(np.int32), figures_fn
