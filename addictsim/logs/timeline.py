"""Each user's rows in order of time, and what the clock says about their watch times."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from addictsim.basics import Array, Rows
from addictsim.logs.ordering import by_user_and_time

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
    def of(cls, kept: Array, user: pl.Series, video: pl.Series, columns: dict[str, pl.Series]) -> "Timeline":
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
