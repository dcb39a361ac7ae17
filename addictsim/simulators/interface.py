"""What every simulator takes and gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from addictsim.addiction import Showing
from addictsim.basics import Array, Rows
from addictsim.logs.sessions import Split, positions


@dataclass(frozen=True)
class Context(Rows):
    """All that a simulator may know just before each view."""

    showing: Showing
    features: Array
    """The columns named in `basis.FEATURE_NAMES`."""
    position: Array
    previous_bin: Array
    """How long the view before was watched; meaningless at position 0."""


@dataclass(frozen=True)
class Logged(Rows):
    """Logged views in session order, with what really happened."""

    context: Context
    consumption: Array
    bin: Array
    left: Array
    split: Array
    luck: Array
    """The carry-over test's instrument on training rows, and 0 on the others."""

    def sample(self, split: Split, limit: int, rng: np.random.Generator) -> Logged:
        """The views of one split, or `limit` of them at random."""
        rows = np.flatnonzero(self.split == split)
        return self[rows if len(rows) <= limit else np.sort(rng.choice(rows, limit, replace=False))]

    def session_rows(self, split: Split, views: int, rng: np.random.Generator, longest: int) -> Array:
        """Random sessions of one split, each cut to `longest` views, until there are `views` views or no more."""
        starts = np.flatnonzero(self.context.position == 0)
        lengths = np.diff(starts, append=len(self)).clip(max=longest)
        order = rng.permutation(np.flatnonzero(self.split[starts] == split))
        chosen = np.sort(order[: np.searchsorted(np.cumsum(lengths[order]), views) + 1])
        return np.repeat(starts[chosen], lengths[chosen]) + positions(lengths[chosen])


class Prediction(Protocol):
    """What a simulator expects of each view."""

    def invert(self, bins: Any, levels_nq: Array, duration_seconds: Array) -> tuple[Array, Array]:
        """As `Bins.invert`: the bin and the C at given levels of each view's distribution."""

    def leaving(self, bin: Array, consumption: Array) -> Array:
        """The chance that the session ends after each view, given how long it was watched."""


@dataclass(frozen=True)
class Forecast(Rows):
    """A `Prediction` over the watch-time bins."""

    watch_nk: Array
    """The chance of each watch-time bin."""
    leave_nk: Array
    """The chance that the session ends after this view, given each bin."""

    def invert(self, bins: Any, levels_nq: Array, duration_seconds: Array) -> tuple[Array, Array]:
        """See `Prediction`."""
        return bins.invert(self.watch_nk, levels_nq, duration_seconds)

    def leaving(self, bin: Array, consumption: Array) -> Array:
        """See `Prediction`."""
        return self.leave_nk[np.arange(len(bin)), bin].astype(float)


type Follower = Callable[[Array, Context], Prediction]
"""Forecasts the next view of some of the sessions that it follows, given their indices in rising order.

A session that is left out of one call has ended."""


class Simulator(Protocol):
    """What evaluation, studies and the service need of a model of users."""

    @property
    def members(self) -> int:
        """How many refits it holds. Their differences are the model's own uncertainty."""

    def replay(self, context: Context) -> Prediction:
        """Forecast each view of consecutive whole sessions from its logged history, all members together."""

    def follow(self, member: Array) -> Follower:
        """Open one session for each entry, played by that member."""
