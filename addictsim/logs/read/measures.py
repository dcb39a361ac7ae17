"""A row's time, watch time, duration and click: checked for their units and against the clock."""

from dataclasses import dataclass
from datetime import datetime
from typing import cast

import numpy as np
import polars as pl

from addictsim.basics import Array, InputError, Rows
from addictsim.logs import NOMINAL_DURATION_SECONDS
from addictsim.logs.read import NANOSECONDS, Source
from addictsim.logs.read.dropped_rows import Account, RowTracker
from addictsim.logs.read.times import EARLIEST, LATEST
from addictsim.logs.read.values import as_seconds, as_text, unreadable
from addictsim.logs.sessions import by_user_and_time

_FEWEST_GAPS = 200
_SHORTEST_CUT_SECONDS, _LONGEST_CUT_SECONDS = 60.0, 3600.0


@dataclass(frozen=True)
class Timeline(Rows):
    """Rows that share a timestamp are in the order of the files. A missing watch time or duration is NaN."""

    row: Array
    """Each one's place in the table that it came from."""
    user: Array
    video: Array
    time_us: Array
    watch: Array
    duration: Array

    @classmethod
    def of(cls, kept: Array, user: pl.Series, video: pl.Series, columns: dict[str, pl.Series]) -> Timeline:
        """Of the rows that are `kept`."""
        rows = np.flatnonzero(kept)
        users, times = user.gather(rows).to_numpy(), columns["timestamp"].gather(rows).dt.epoch("us").to_numpy()
        order, times = by_user_and_time(users, times)
        rows = rows[order]
        watch, duration = (
            columns[name].to_numpy()[rows] if name in columns else np.full(len(rows), np.nan)
            for name in ("watch_seconds", "duration_seconds")
        )
        return cls(rows, users[order], video.gather(rows).to_numpy(), times, watch, duration)

    def gaps(self) -> tuple[Array, Array]:
        """The seconds since the user's previous row, and until their next. Infinite where there is none."""
        between = np.where(np.diff(self.user) == 0, np.diff(self.time_us) / 1e6, np.inf)
        return np.append(np.inf, between)[: len(self)], np.append(between, np.inf)[: len(self)]

    def overlaps(self) -> tuple[Array, Array]:
        """By user code: the views, and those that play during the one before, whichever end the timestamps mark.

        Rows that share a timestamp or come at a fixed beat show how they were logged, not when they were played.
        """
        since, until = self.gaps()
        overlapping = (since > 0) & (since != until) & (since + 1 < np.minimum(self.watch, np.roll(self.watch, 1)))
        return np.bincount(self.user), np.bincount(self.user, overlapping)


def pause_cut_seconds(gaps: Array) -> float:
    """Where the gaps between events stop being watching: three standard deviations out in their log-normal bulk.

    The bulk is placed by two quantiles of the gaps below the cut, so that the pauses themselves do not move it.
    """
    cut = _LONGEST_CUT_SECONDS
    for _ in range(3):
        watched = gaps[(gaps > 0) & (gaps <= cut)]
        if len(watched) < _FEWEST_GAPS:
            break
        middle, upper = np.quantile(np.log(watched), [0.5, 0.8413])
        cut = float(np.clip(np.exp(middle + 3 * (upper - middle)), _SHORTEST_CUT_SECONDS, _LONGEST_CUT_SECONDS))
    return round(cut)


CLICK_SECONDS = 7.0
LONGEST_WATCH_SECONDS = 86_400.0
UNATTENDED_SECONDS, UNATTENDED_PLAYS = 1800.0, 5
"""A view that is longer than both was left playing."""

# The medians of real short-video logs lie well inside these, and a factor of 1000 takes them outside.
_PLAUSIBLE_SECONDS = {"watch_seconds": (0.2, 1200.0), "duration_seconds": (2.0, 3600.0)}
_PLAUSIBLE_COMPLETION = (0.01, 10.0)
_SAMPLE_ROWS = 200_000
_FEWEST_ROWS_A_FILE = 20


def drop_unreadable(tracker: RowTracker, what: str, raw: pl.Series, read: pl.Series, fix: str) -> None:
    """Drop the rows whose cell holds something that could not be read."""
    lost = unreadable(raw, read) & pl.Series(tracker.kept)
    if lost.any():
        # Digits are masked, since a wrongly mapped column can hold ids.
        shape = as_text(raw.filter(lost).head(1)).str.replace_all(r"\d", "9").str.replace_all(r"\p{L}", "a")[0]
        fix = f"{raw.name} has values of the form {str(shape)[:40]!r}. {fix}"
    tracker.drop(f"an unreadable {what}", lost, fix)


def check_times(tracker: RowTracker, raw: pl.Series, times: pl.Series, relative: bool | None) -> bool:
    """Drop the rows with no usable time. Returns whether the clock is relative, which is to say starts near 1970."""
    drop_unreadable(tracker, "timestamp", raw, times, "Write times as 2024-03-01 20:15:00 or as Unix times.")
    tracker.drop("no timestamp", times.is_null(), f"Fill {raw.name}, or map another column with --column timestamp=.")
    if relative is None:
        sample = _sample(tracker, times)
        middle = cast(datetime | None, sample.median())
        # A clock that stands at zero in most rows is a placeholder, not a relative clock.
        relative = middle is not None and middle < EARLIEST and (sample == middle).sum() <= len(sample) / 2
    if relative:
        tracker.note("The clock has an unknown zero, so dates and times of day mean nothing.")
        return True
    fix = f"They are not between {EARLIEST.year} and {LATEST.year}: check the unit of --column timestamp={raw.name}."
    tracker.drop("an implausible timestamp", ~times.is_between(EARLIEST, LATEST), fix)
    return False


def check_time_of_day(tracker: RowTracker, times: pl.Series, zone: str | None) -> None:
    """Stop where the timestamps are mere dates."""
    local = _sample(tracker, times).dt.convert_time_zone(zone or "UTC")
    if len(local) > 1 and (local == local.dt.truncate("1d")).all():
        raise InputError(
            "The timestamps are dates with no time of day, so sessions cannot be found. "
            "Map a column with times, or two: --column timestamp=date+time."
        )


def seconds(raw: pl.Series, source: Source, mark: str) -> pl.Series:
    """A watch time or a duration."""
    return as_seconds(raw, NANOSECONDS[source.unit or "s"], mark)


def seconds_until(starts: pl.Series, ends: pl.Series) -> pl.Series:
    """The watch time of rows that have an end."""
    return as_seconds(ends - starts, NANOSECONDS["s"], "point")


def check_units(tracker: RowTracker, columns: dict[str, pl.Series], sources: dict[str, Source]) -> None:
    """Stop where the typical watch time or duration shows a wrong unit."""
    samples = {name: _sample(tracker, columns[name]) for name in _PLAUSIBLE_SECONDS if name in columns}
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


def count_units(tracker: RowTracker, columns: dict[str, pl.Series], piece: Array, rows: Timeline) -> None:
    """Gather what `check_mixed_units` needs. `piece` is that of each row of the table."""
    for name in [name for name in _PLAUSIBLE_SECONDS if name in columns]:
        values, (low, high) = columns[name].to_numpy(), _PLAUSIBLE_SECONDS[name]
        known = (values > 0) & tracker.kept
        size = piece.max() + 1
        counts = np.array([np.bincount(piece[known & own], None, size) for own in (True, values < low, values > high)])
        tracker.account.unit_counts[name] = {int(k): counts[:, k] for k in np.flatnonzero(counts[0])}
    beyond = _beyond_clock(rows)
    tracker.account.beyond_clock = [int(beyond.sum()), int((beyond[1:] & beyond[:-1]).sum())]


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


def shorten_unattended(tracker: RowTracker, columns: dict[str, pl.Series], trust_units: bool) -> None:
    """Count a video that was left playing as played once. Dropping it would join two views that were not neighbours."""
    watch = columns["watch_seconds"]
    duration = columns.get("duration_seconds", pl.repeat(0.0, len(watch), eager=True))
    duration = duration.set((duration <= 0).fill_null(False), None)
    if not trust_units:
        duration = duration.fill_null(NOMINAL_DURATION_SECONDS)
    unattended = ((watch > UNATTENDED_SECONDS) & (watch > UNATTENDED_PLAYS * duration)).fill_null(False)
    columns["watch_seconds"] = duration.zip_with(unattended, watch)
    tracker.alert(
        f"{{}} views were left playing, for over {UNATTENDED_SECONDS / 60:g} minutes and {UNATTENDED_PLAYS} times "
        "the video's length. Each counts as played once.",
        int((unattended.to_numpy() & tracker.kept).sum()),
    )


def check_watch(tracker: RowTracker, raw: pl.Series, watch: pl.Series) -> None:
    """Drop impossible watch times. A blank one may yet turn out to be the start of a view."""
    drop_unreadable(tracker, "watch time", raw, watch, "Write plain numbers, and check --decimal.")
    tracker.drop("a negative watch time", watch < 0, f"Check --column watch_seconds={raw.name}.")


def check_end(tracker: RowTracker, raw: pl.Series, watch: pl.Series) -> None:
    """Drop the rows whose end gives no watch time."""
    fix = f"Check --column end={raw.name}: it must hold dates and times, as the timestamp does."
    drop_unreadable(tracker, "end", raw, watch, fix)
    tracker.drop("no end", watch.is_null(), fix)
    tracker.drop("an end before the start", watch < 0, fix)


def check_click_score(tracker: RowTracker, raw: pl.Series, score: pl.Series, judge: bool) -> None:
    """Drop the rows whose score is no probability. If asked to `judge`, stop where they are many."""
    fix = f"Give probabilities or, for any other scale, --column rank_score={raw.name} --column click_score=none."
    outside = ~score.is_between(0, 1)
    # Dropping many would keep only the rows whose logit or percentage happens to be small.
    if judge and _sample(tracker, outside).sum() > 0.1 * min(tracker.kept.sum(), _SAMPLE_ROWS) + 1:
        raise InputError(f"Many values of {raw.name} lie outside 0 to 1. {fix}")
    tracker.drop("no click score from 0 to 1", outside.fill_null(True), fix)


def derived_click(watch: pl.Series, duration: pl.Series) -> pl.Series:
    """KuaiRand's label: played over 7 s, or to the end if shorter."""
    return (watch > CLICK_SECONDS) | (watch >= duration.fill_null(NOMINAL_DURATION_SECONDS))


def _sample(tracker: RowTracker, column: pl.Series) -> pl.Series:
    step = len(column) // _SAMPLE_ROWS + 1
    return column.gather_every(step).filter(tracker.kept[::step])
