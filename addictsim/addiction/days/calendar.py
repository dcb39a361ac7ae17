"""Sessions on the users' own calendar: the table from which everything across days is computed.

`session_table` has one row for each session and each local day that it touches, by user and time:

    user                      Int32
    day                       Int32     local days since 1970
    start_minute, end_minute  Float32   of that day, from 0 to 1440
    minutes, night_minutes    Float32   of watch time
    earlier_minutes           Float32   watched in the same session on earlier days
    opens                     Boolean   false for a session that began on an earlier day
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
_FIGURES = ("start_minute", "end_minute", "minutes", "night_minutes", "earlier_minutes")


def session_table(views: pl.DataFrame, facts: LogFacts) -> pl.DataFrame:
    """Of whole users' views in session order. A view counts for the day and the hour in which it starts."""
    position, local_us = views["position"].to_numpy(), local_microseconds(views, facts)
    first, day, figures_fn = _sum_sessions(position, local_us, views["watch_seconds"].to_numpy())
    figures = dict(zip(_FIGURES, figures_fn.astype(np.float32), strict=True))
    table = pl.DataFrame({"user": views["user"].gather(first), "day": day, **figures, "opens": position[first] == 0})
    # Sessions with their own ids can overlap, and so be out of order after midnight.
    return table.sort("user", "day", "start_minute", maintain_order=True)


def local_microseconds(views: pl.DataFrame, facts: LogFacts) -> Array:
    """Clocks change only on a quarter hour, so the zone's rules are looked up once for each, not for each view."""
    utc, zone = views["timestamp"].dt.epoch("us").to_numpy(), facts.timezone or "UTC"
    if facts.own_zones:
        return utc + views["utc_offset_minutes"].fill_null(0).cast(pl.Int64).to_numpy() * _MINUTE_US
    quarter = utc // _QUARTER_HOUR_US
    starts = np.arange(quarter.min(), quarter.max() + 1) * _QUARTER_HOUR_US
    local = pl.Series(starts).cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(zone).dt.replace_time_zone(None)
    return utc + (local.dt.epoch("us").to_numpy() - starts)[quarter - quarter.min()]


@numba.njit(cache=True, nogil=True)
def _sum_sessions(position: Array, local_us: Array, watch_seconds: Array) -> tuple[Array, Array, Array]:
    day = local_us // (DAY_MINUTES * _MINUTE_US)
    begins = position == 0
    begins[1:] |= day[1:] != day[:-1]
    first = np.flatnonzero(begins)
    figures_fn, row, in_session = np.zeros((len(_FIGURES), len(first))), -1, 0.0
    for view in range(len(position)):
        minute, minutes = local_us[view] / _MINUTE_US - day[view] * DAY_MINUTES, watch_seconds[view] / 60
        if position[view] == 0:
            in_session = 0.0
        if begins[view]:
            row += 1
            figures_fn[0, row], figures_fn[4, row] = minute, in_session
        figures_fn[1, row] = max(figures_fn[1, row], min(minute + minutes, DAY_MINUTES))
        figures_fn[2, row] += minutes
        if minute >= 60 * NIGHT_HOURS[0] or minute < 60 * NIGHT_HOURS[1]:
            figures_fn[3, row] += minutes
        in_session += minutes
    return first, day[first].astype(np.int32), figures_fn
