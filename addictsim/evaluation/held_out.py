"""The held-out views, and what a simulator predicts for them."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from addictsim.addiction.curve import Band, Extent, draw_curve, sum_bands
from addictsim.addiction.regression import Sums, fit_pooled
from addictsim.addiction.utility import to_seconds, with_utility_terms
from addictsim.basics import Array, Progress
from addictsim.logs.sessions import Split
from addictsim.simulators.baselines import LEVELS
from addictsim.simulators.basis import Basis
from addictsim.simulators.interface import Logged, Simulator
from addictsim.simulators.rollout import Feeds, Sessions, Step, in_session_order, steps, streams

FREE_SESSION_VIEWS = 64
"""A session that runs free is cut to this length."""
CHUNK_VIEWS = 2000


@dataclass(frozen=True)
class HeldOut:
    basis: Basis
    views: pl.DataFrame
    logged: Logged
    """Of the whole log, like `views`."""
    rows: Array
    """The test views that are forecast from their logged history."""
    free_rows: Array
    """The fewer that are also played on a simulator's own answers."""
    seed: int

    @classmethod
    def choose(cls, basis: Basis, views: pl.DataFrame, limit: int, free_limit: int, seed: int) -> "HeldOut":
        logged = basis.logged(views)
        rows, free_rows = (
            logged.session_rows(Split.TEST, most, np.random.default_rng([seed, 4]), longest)
            for most, longest in ((limit, limit), (free_limit, FREE_SESSION_VIEWS))
        )
        return cls(basis, views, logged, rows, free_rows, seed)

    def forecast(self, simulator: Simulator, progress: Progress) -> dict[str, Array]:
        """`quantiles` for `rows`; `free_quantiles` and the drawn `free_consumption` for `free_rows`."""
        context, bins = self.logged.context[self.rows], self.basis.bins
        starts, total = np.flatnonzero(context.position == 0), len(self.rows) + len(self.free_rows)
        cuts = starts[np.flatnonzero(np.diff(starts // CHUNK_VIEWS)) + 1]
        quantiles = []
        for rows in np.split(np.arange(len(context)), cuts):
            chunk = context[rows]
            quantiles.append(bins.invert(simulator.replay(chunk).watch_nk, LEVELS, chunk.showing.duration_seconds)[1])
            progress(rows[-1] + 1, total)
        free = self._run_free(simulator)
        return {
            "quantiles": np.concatenate(quantiles),
            "free_quantiles": bins.invert(free.forecast.watch_nk, LEVELS, free.context.showing.duration_seconds)[1],
            "free_consumption": free.consumption,
        }

    def curve(self, free_consumption: Array) -> list[Band]:
        """Fig. 6, had the sessions that run free been watched like this."""
        scores = self.basis.clicks.score(self.logged.context.showing[self.free_rows])
        views = self.views[self.free_rows].with_columns(watch_seconds=to_seconds(free_consumption), click_score=scores)
        views = with_utility_terms(views, self.basis.utility)
        fit = fit_pooled(Sums.of(views))
        return draw_curve(sum_bands(views, fit), fit, Extent.of(views)).by_session_minutes

    def _run_free(self, simulator: Simulator) -> Step:
        context = self.logged.context[self.free_rows]
        starts = np.flatnonzero(context.position == 0)
        feeds, index = Feeds(context.showing, starts, np.diff(starts, append=len(context))), np.arange(len(starts))
        sessions = Sessions(self.basis, simulator, streams(self.seed, index), index % simulator.members)
        return in_session_order(steps(sessions, feeds, leaving=False))
