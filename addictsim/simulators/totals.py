"""How well a simulator that runs on its own answers forecasts the totals of whole sessions."""

import numpy as np

from addictsim.basics import Array
from addictsim.simulators.features import Features
from addictsim.simulators.interface import Logged, Simulator
from addictsim.simulators.rollout import Feeds, play, streams

PLAYS = 16
"""Of each session. A simulator whose plays are slow asks for fewer, with an attribute `plays`."""


def total_errors(basis: Features, simulator: Simulator, logged: Logged, seed: int) -> Array:
    """For each of consecutive sessions, the CRPS of its summed C over free plays of its logged videos.

    One play would not do: a simulator that rightly carries its own draws over misses by more than one that does not.
    All simulators get the same random draws, and the estimate is unbiased for any number of plays above one.
    """
    plays = getattr(simulator, "plays", PLAYS)
    starts = np.flatnonzero(logged.context.position == 0)
    lengths = np.diff(starts, append=len(logged))
    feeds = Feeds(logged.context.showing, starts.repeat(plays), lengths.repeat(plays))
    index = np.arange(len(feeds.starts))
    played = play(
        basis, simulator, feeds, streams(seed, index // plays, index % plays), index % simulator.members, leaving=False
    )
    totals_sg = np.add.reduceat(played.consumption, np.cumsum(played.views) - played.views).reshape(-1, plays)
    spread = np.sort(totals_sg) @ (2 * np.arange(plays) - plays + 1) / (plays * (plays - 1))
    return np.abs(totals_sg - np.add.reduceat(logged.consumption, starts)[:, None]).mean(1) - spread
