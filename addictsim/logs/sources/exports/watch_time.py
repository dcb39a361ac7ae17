"""Watch time from the gaps between a history's entries.

A gap up to the cut is watching. A longer one hides a pause or the end of a session, so the view before it is censored,
and counts as long as the participant's mean view.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.ndimage import gaussian_filter1d

from addictsim.basics import Array
from addictsim.logs import NOMINAL_DURATION_SECONDS
from addictsim.logs.sources.exports.histories import History

LONGEST_GAP_SECONDS = 3600
"""Longer gaps say nothing about where watching ends."""
_GAPS = np.arange(LONGEST_GAP_SECONDS + 1)
_SHORTEST_CUT_SECONDS, _LONGEST_CUT_SECONDS = 60, 1800
_SEARCHES = ((0.93, 0.0), (0.75, 0.0), (0.93, 0.5), (0.75, -0.5), (0.93, 1.0), (0.75, -1.0))
"""The least share of gaps below a valley, and the power of the gap that tilts the curve, in the order tried.

A valley with many gaps beyond it may only part short videos from long ones, so it is the second choice. A tilt makes a
valley of a mere shoulder, as brief or frequent pauses form on a heavy tail of watching.
"""
_UPPER_QUARTILES = 30
"""With no valley at all, the cut is this many times the upper quartile of the gaps."""
_PAST_THE_VALLEY = 1.2
"""Watching falls off more slowly than pauses set in, so at the very bottom more would be lost than is let in."""
_BINS_A_LOG_UNIT, _SMOOTHING = 20, 0.2
_BIN = np.round(np.log(np.maximum(_GAPS, 1)) * _BINS_A_LOG_UNIT).astype(int)
_POOLED_GAPS = 30_000
"""About 600 pauses, if one view in 50 has one."""
_PRIOR_PAUSES, _PRIOR_VIEWS = 3, 5
_LEAST_DEPTH = 1.15
_QUARTER_HOUR_SECONDS = 900


@dataclass(frozen=True)
class Watching:
    """What is inferred for one history."""

    history: History
    gap_counts: Array
    """The gaps from one view straight to the next, by their whole seconds."""
    pooled_counts: Array
    """Likewise, with those of the most similar histories on the platform where the history's own are few."""
    cut_seconds: int

    def mean_seconds(self, cut_seconds: float) -> float:
        """Of a view under this cut. Totals are in proportion to it, since censored views count as the mean."""
        watched = slice(int(cut_seconds) + 1)
        own, pooled, gaps = self.gap_counts[watched], self.pooled_counts[watched], _GAPS[watched]
        prior = pooled @ gaps / pooled.sum() if pooled @ gaps else NOMINAL_DURATION_SECONDS
        return float((own @ gaps + _PRIOR_VIEWS * prior) / (own.sum() + _PRIOR_VIEWS))

    def views(self) -> tuple[Array, Array, Array]:
        """Each view's start and watch time in seconds, and whether it is censored."""
        seconds, rows = self.history.seconds.astype(np.int64), np.flatnonzero(self.history.is_view)
        start, mean = seconds[rows], self.mean_seconds(self.cut_seconds)
        to_view, to_entry = np.diff(start, append=np.inf), np.diff(seconds, append=np.inf)[rows]
        censored = to_view > self.cut_seconds
        watch = np.where(censored, min(mean, self.cut_seconds), to_entry)
        # An advertisement can follow a view or interrupt it. Such views get as much of the time after it as makes
        # them as long as the others on average.
        after = np.subtract(to_view, to_entry, out=np.zeros(len(rows)), where=~censored)
        if after.any():
            watch += after * np.clip((mean - watch[after > 0]).sum() / after.sum(), 0, 1)
        return start, watch, censored


def infer(histories: Sequence[History], cut_seconds: int | None = None) -> list[Watching]:
    """Give each history its own cut, unless one is given for all."""
    counts_hs = np.array([_gap_counts(history) for history in histories])
    platforms, sizes = np.array([history.platform for history in histories]), counts_hs.sum(1)
    # Histories with the same upper quantile of gaps have much the same tail.
    pace = np.log1p([_quantile(counts, 0.9) for counts in counts_hs])
    inferred = []
    for own, history in enumerate(histories):
        others = np.flatnonzero((platforms == history.platform) & (np.abs(pace - pace[own]) < np.log(2)))
        nearest = others[np.lexsort((others != own, np.abs(pace[others] - pace[own])))]
        enough = np.searchsorted(sizes[nearest].cumsum(), _POOLED_GAPS) + 1
        pooled = counts_hs[nearest[:enough]].sum(0)
        inferred.append(Watching(history, counts_hs[own], pooled, cut_seconds or estimate_cut(pooled)))
    return inferred


def estimate_cut(gap_counts: Array) -> int:
    """The gap, in seconds, just past the deepest valley of elapsed time over the logarithm of the gap.

    Time spent watching falls off towards the valley, and time in pauses rises beyond it. There the totals depend least
    on the cut, and the watching that is lost above it is about the same as the pauses that are counted below it.
    Neither needs a known distribution.
    """
    # A few pauses of any length keep a chance hole among a short history's pauses from looking like the valley.
    elapsed = np.bincount(_BIN, _GAPS * (gap_counts + _PRIOR_PAUSES / len(_GAPS)))
    smooth = gaussian_filter1d(elapsed, _SMOOTHING * _BINS_A_LOG_UNIT, mode="constant")
    seconds = np.exp(np.arange(len(smooth)) / _BINS_A_LOG_UNIT)
    for watched_share, tilt in _SEARCHES:
        shortest = min(max(_quantile(gap_counts, watched_share), _SHORTEST_CUT_SECONDS), _LONGEST_CUT_SECONDS)
        bins, density = np.arange(_BIN[shortest], _BIN[_LONGEST_CUT_SECONDS] + 1), smooth * seconds**tilt
        rim = np.minimum(np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1])
        depth = rim[bins] / density[bins]
        if depth.max() >= _LEAST_DEPTH:
            return min(round(_PAST_THE_VALLEY * seconds[bins[depth.argmax()]]), _LONGEST_CUT_SECONDS)
    longest = _UPPER_QUARTILES * _quantile(gap_counts, 0.75)
    return min(max(longest, _SHORTEST_CUT_SECONDS), _LONGEST_CUT_SECONDS)


def stretches(start: Array, watch: Array, censored: Array) -> pl.DataFrame:
    """Views added up into unbroken stretches, which are far fewer. The `seen` columns leave out a censored last view.

    A stretch also ends at each quarter hour, so that every view keeps its day and its hour in any time zone.
    """
    first = np.flatnonzero(np.append(True, censored[:-1] | (np.diff(start // _QUARTER_HOUR_SECONDS) > 0)))
    last = np.append(first[1:], len(start)) - 1
    views, seconds = last - first + 1, np.add.reduceat(watch, first)
    seen = {"seen_views": views - censored[last], "seen_seconds": seconds - watch[last] * censored[last]}
    return pl.DataFrame(
        {"start": start[first], "last_start": start[last], "views": views, "watch_seconds": seconds} | seen
    )


def _gap_counts(history: History) -> Array:
    gaps = np.diff(history.seconds)[history.is_view[:-1] & history.is_view[1:]]
    return np.bincount(gaps[gaps <= LONGEST_GAP_SECONDS], minlength=len(_GAPS))


def _quantile(gap_counts: Array, share: float) -> int:
    return int(np.searchsorted(gap_counts.cumsum(), share * gap_counts.sum()))
