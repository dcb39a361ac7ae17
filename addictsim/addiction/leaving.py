"""Are users less likely to leave after watching more than they usually do?"""

from typing import Literal

import numpy as np

from addictsim.addiction.clustered import fit_slope
from addictsim.addiction.residuals import Feed, remove_effects
from addictsim.addiction.utility import LONG_MEMORY_SIGMA, UtilityConfig, stock
from addictsim.basics import Record
from addictsim.stats.intervals import Interval
from addictsim.stats.small_groups import MIN_USERS

_MIN_CHANGE = 0.1
"""A null result is "none detected" if it rules out a change of this share of the usual chance of leaving."""


class LeavingEffect(Record):
    change: Interval | None = None
    """In the chance of leaving after a view, for a stock one standard deviation higher. Negative: users stay."""
    verdict: Literal["stays longer", "leaves sooner", "none detected", "inconclusive"] = "inconclusive"


class Leaving(Record):
    chance: float | None = None
    """The share of views that end a session."""
    short_memory: LeavingEffect = LeavingEffect()
    long_memory: LeavingEffect = LeavingEffect()


def measure_leaving(feed: Feed, *, trusted: bool) -> Leaving:
    """A linear model of leaving, within user and position.

    The stock is built from C less its user and position effects. A stock of raw C grows with the position, and faster
    for heavy users, so it would mostly say who has stayed so far. There is no verdict unless the log's order and
    session ends can be `trusted`.
    """
    factors = [feed.user, feed.slot]
    chance = float(feed.is_last.mean())
    left, _ = remove_effects(feed.is_last, factors)
    unusual, _ = remove_effects(feed.consumption, factors)

    def effect(sigma: float) -> LeavingEffect:
        after_view = (1 - sigma) * stock(unusual, feed.position, UtilityConfig(sigma=sigma)) + unusual
        after_view, _ = remove_effects(after_view, factors)
        slope = fit_slope(feed.user, after_view, left)
        if slope is None or left.std() < 1e-6:
            return LeavingEffect()
        mean, margin = np.array([slope.value, slope.margin(0.05)]) * after_view.std()
        change = Interval(mean=mean, low=mean - margin, high=mean + margin)
        if not trusted or np.count_nonzero(slope.shares) < MIN_USERS:
            return LeavingEffect(change=change)
        if abs(mean) > margin:
            return LeavingEffect(change=change, verdict="stays longer" if mean < 0 else "leaves sooner")
        ruled_out = abs(mean) + margin < _MIN_CHANGE * chance
        return LeavingEffect(change=change, verdict="none detected" if ruled_out else "inconclusive")

    return Leaving(chance=chance, short_memory=effect(UtilityConfig().sigma), long_memory=effect(LONG_MEMORY_SIGMA))
