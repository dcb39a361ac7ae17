"""A row's time, watch time, duration and click: read, checked for their units, and dropped where unusable."""

from datetime import datetime
from typing import cast

import numpy as np
import polars as pl

from addictsim.basics import Array, InputError
from addictsim.logs.config import NANOSECONDS, Source
from addictsim.logs.ledger import Account, Ledger
from addictsim.logs.table import NOMINAL_DURATION_SECONDS
from addictsim.logs.timeline import Timeline
from addictsim.logs.times import EARLIEST, LATEST
from addictsim.logs.values import as_seconds, as_text, unreadable

CLICK_SECONDS = 7.0
LONGEST_WATCH_SECONDS = 86_400.0
UNATTENDED_SECONDS, UNATTENDED_PLAYS = 1800.0, 5
"""A view that is longer than both was left playing."""

# The medians of real short-video logs lie well inside these, and a factor of 1000 takes them outside.
_PLAUSIBLE_SECONDS = {"watch_seconds": (0.2, 1200.0), "duration_seconds": (2.0, 3600.0)}
_PLAUSIBLE_COMPLETION = (0.01, 10.0)
_SAMPLE_ROWS = 200_000
_FEWEST_ROWS_A_FILE = 20


def drop_unreadable(ledger: Ledger, what: str, raw: pl.Series, read: pl.Series, fix: str) -> None:
    """Drop the rows whose cell holds something that could not be read."""
    lost = unreadable(raw, read) & pl.Series(ledger.kept)
    if lost.any():
        # Digits are masked, since a wrongly mapped column can hold ids.
        shape = as_text(raw.filter(lost).head(1)).str.replace_all(r"\d", "9").str.replace_all(r"\p{L}", "a")[0]
        fix = f"{raw.name} has values of the form {str(shape)[:40]!r}. {fix}"
    ledger.drop(f"an unreadable {what}", lost, fix)


def check_times(ledger: Ledger, raw: pl.Series, times: pl.Series, relative: bool | None) -> bool:
    """Drop the rows with no usable time. Returns whether the clock is relative, which is to say starts near 1970."""
    drop_unreadable(ledger, "timestamp", raw, times, "Write times as 2024-03-01 20:15:00 or as Unix times.")
    ledger.drop("no timestamp", times.is_null(), f"Fill {raw.name}, or map another column with --column timestamp=.")
    if relative is None:
        sample = _sample(ledger, times)
        middle = cast(datetime | None, sample.median())
        # A clock that stands at zero in most rows is a placeholder, not a relative clock.
        relative = middle is not None and middle < EARLIEST and (sample == middle).sum() <= len(sample) / 2
    if relative:
        ledger.note("The clock has an unknown zero, so dates and times of day mean nothing.")
        return True
    fix = f"They are not between {EARLIEST.year} and {LATEST.year}: check the unit of --column timestamp={raw.name}."
    ledger.drop("an implausible timestamp", ~times.is_between(EARLIEST, LATEST), fix)
    return False


def check_time_of_day(ledger: Ledger, times: pl.Series, zone: str | None) -> None:
    """Stop where the timestamps are mere dates."""
    local = _sample(ledger, times).dt.convert_time_zone(zone or "UTC")
    if len(local) > 1 and (local == local.dt.truncate("1d")).all():
        raise InputError(
            "The timestamps are dates with no time of day, so sessions cannot be found. "
            "Map a column with times, or two: --column timestamp=date+time."
        )


def seconds(raw: pl.Series, source: Source, mark: str) -> pl.Series:
    """A watch time or a duration."""
    return as_seconds(raw, NANOSECONDS[source.unit or "s"], mark)


def check_units(ledger: Ledger, columns: dict[str, pl.Series], sources: dict[str, Source]) -> None:
    """Stop where the typical watch time or duration shows a wrong unit."""
    samples = {name: _sample(ledger, columns[name]) for name in _PLAUSIBLE_SECONDS if name in columns}
    wrong = {}
    for name, sample in samples.items():
        median, (low, high) = cast(float | None, sample.filter(sample > 0).median()), _PLAUSIBLE_SECONDS[name]
        if median is not None and not low <= median <= high:
            wrong[name] = (median, "ms" if median > high else "min" if not sources[name].unit else "s")
    if wrong:
        found = " and ".join(f"{sources[name].column} is {median:,.6g} s" for name, (median, _) in wrong.items())
        flags = " ".join(f"--column {name}={sources[name].column}:{unit}" for name, (_, unit) in wrong.items())
        raise InputError(
            f"The median of {found}, which is implausible for short videos. "
            f"Give the right unit, as in {flags} (ms is milliseconds), or --trust-units."
        )
    if len(samples) == 2:
        watch, duration = samples.values()
        ratio = cast(float | None, (watch / duration).filter((watch > 0) & (duration > 0)).median())
        if ratio is not None and not _PLAUSIBLE_COMPLETION[0] <= ratio <= _PLAUSIBLE_COMPLETION[1]:
            raise InputError(
                f"The median watch time is {ratio:.3g} times the duration, so one of them has the wrong unit. "
                "Give it, as in --column watch_seconds=SOURCE:ms, or --trust-units."
            )


def count_units(ledger: Ledger, columns: dict[str, pl.Series], piece: Array, rows: Timeline) -> None:
    """Gather what `check_mixed_units` needs. `piece` is that of each row of the table."""
    for name in [name for name in _PLAUSIBLE_SECONDS if name in columns]:
        values, (low, high) = columns[name].to_numpy(), _PLAUSIBLE_SECONDS[name]
        known = (values > 0) & ledger.kept
        size = piece.max() + 1
        counts = np.array([np.bincount(piece[known & own], None, size) for own in (True, values < low, values > high)])
        ledger.account.unit_counts[name] = {int(k): counts[:, k] for k in np.flatnonzero(counts[0])}
    beyond = _beyond_clock(rows)
    ledger.account.beyond_clock = [int(beyond.sum()), int((beyond[1:] & beyond[:-1]).sum())]


def check_mixed_units(account: Account, files: list[tuple[str, range]], sources: dict[str, Source]) -> None:
    """Stop where a part of the log has another unit than the rest. Each file has a name and a range of pieces."""
    fix = "Convert them to one unit (ms is milliseconds), or give --trust-units."
    for name, counts in account.unit_counts.items():
        for file, pieces in files:
            rows, low, high = np.sum([np.zeros(3), *(counts[piece] for piece in pieces if piece in counts)], axis=0)
            if rows >= _FEWEST_ROWS_A_FILE and max(low, high) > rows / 2:
                seems = "milliseconds" if high > low else "minutes"
                raise InputError(f"In {file}, {sources[name].column} seems to be in {seems}, unlike the rest. {fix}")
    beyond, in_a_row = account.beyond_clock or (0, 0)
    if in_a_row >= max(10, beyond / 10) or beyond >= max(10, account.views / 30):
        raise InputError(
            f"{beyond:,} views are many times longer than the time until the user's next view, so some watch times "
            f"seem to be in milliseconds and others not. {fix}"
        )


def _beyond_clock(rows: Timeline) -> Array:
    """Marks the views that cannot have lasted so long, whether their timestamp marks their start or their end."""
    beyond, long = np.zeros(len(rows), bool), np.flatnonzero(rows.watch > 300)
    if len(long):
        room = np.maximum(*(gaps[long] for gaps in rows.gaps()))
        beyond[long] = (room > 0) & (rows.watch[long] > 30 * room)
    return beyond


def shorten_unattended(ledger: Ledger, columns: dict[str, pl.Series], trust_units: bool) -> None:
    """Count a video that was left playing as played once. Dropping it would join two views that were not neighbours."""
    watch = columns["watch_seconds"]
    duration = columns.get("duration_seconds", pl.repeat(0.0, len(watch), eager=True))
    duration = duration.set((duration <= 0).fill_null(False), None)
    if not trust_units:
        duration = duration.fill_null(NOMINAL_DURATION_SECONDS)
    unattended = ((watch > UNATTENDED_SECONDS) & (watch > UNATTENDED_PLAYS * duration)).fill_null(False)
    columns["watch_seconds"] = duration.zip_with(unattended, watch)
    ledger.alert(
        f"{{}} views were left playing, for over {UNATTENDED_SECONDS / 60:g} minutes and {UNATTENDED_PLAYS} times "
        "the video's length. Each counts as played once.",
        int((unattended.to_numpy() & ledger.kept).sum()),
    )


def check_watch(ledger: Ledger, raw: pl.Series, watch: pl.Series) -> None:
    """Drop impossible watch times. A blank one may yet turn out to be the start of a view."""
    drop_unreadable(ledger, "watch time", raw, watch, "Write plain numbers, and check --decimal.")
    ledger.drop("a negative watch time", watch < 0, f"Check --column watch_seconds={raw.name}.")


def check_click_score(ledger: Ledger, raw: pl.Series, score: pl.Series, judge: bool) -> None:
    """Drop the rows whose score is no probability. If asked to `judge`, stop where they are many."""
    fix = "Give probabilities, or leave the column out with --column click_score=none."
    outside = ~score.is_between(0, 1)
    # Dropping many would keep only the rows whose logit or percentage happens to be small.
    if judge and _sample(ledger, outside).sum() > 0.1 * min(ledger.kept.sum(), _SAMPLE_ROWS) + 1:
        raise InputError(f"Many values of {raw.name} lie outside 0 to 1. {fix}")
    ledger.drop("no click score from 0 to 1", outside.fill_null(True), fix)


def derived_click(watch: pl.Series, duration: pl.Series) -> pl.Series:
    """KuaiRand's label: played over 7 s, or to the end if shorter."""
    return (watch > CLICK_SECONDS) | (watch >= duration.fill_null(NOMINAL_DURATION_SECONDS))


def _sample(ledger: Ledger, column: pl.Series) -> pl.Series:
    step = len(column) // _SAMPLE_ROWS + 1
    return column.gather_every(step).filter(ledger.kept[::step])
