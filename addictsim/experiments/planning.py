"""How many users an experiment needs, from how much the users of a log without one differ."""

import math
from collections.abc import Iterable

import numpy as np
import polars as pl
from scipy.special import ndtri

from addictsim.addiction.days.outcomes import DAY_OUTCOMES, WEEK
from addictsim.basics import InputError
from addictsim.experiments.columns import Chunk
from addictsim.experiments.moments import ALPHA, Contrast, Moments
from addictsim.experiments.sums import MINUTES
from addictsim.experiments.windows import PERIODS, Windows
from addictsim.stats.small_groups import MIN_USERS

LENGTHS = (7, 14, 28)
_MOST_USERS = 10**10


class Noise:
    """The variance between users, after adjustment, in a mock experiment on the log's last days."""

    def __init__(self, sessions: pl.DataFrame, first_day: int, last_day: int, days: int, days_after: int = 0) -> None:
        """Like a real experiment, it takes the users who were seen before its start."""
        start, end = last_day - days_after - days + 1, last_day - days_after
        known = sessions.filter(pl.col.day.min().over("user") < start)
        known = known.with_columns(user=pl.col.user.rank("dense") - 1)
        starts, ends = (np.full(known["user"].n_unique(), day) for day in (start, end))
        if len(starts) < 2 * MIN_USERS:
            raise InputError(
                f"Fewer than {2 * MIN_USERS} users were seen before the log's last days: use a larger log."
            )
        self._windows = Windows.of(starts, ends, first_day, last_day)
        chunk = Chunk.of(self._windows, starts, ends)
        self._moments = Moments.of(chunk.of_days(DAY_OUTCOMES[MINUTES], chunk.days(known, None)))
        self._window = PERIODS["after" if days_after else "during"]

    def users_for(self, change: float, power: float, adjust: str) -> int | None:
        """In two equal arms together, to see this change in minutes a day. None where no number would do."""
        users: float = _MOST_USERS
        for _ in range(2):  # a small experiment is adjusted less finely, and so needs a few more
            covariates = self._windows.covariates(adjust, math.ceil(users))
            twins = Contrast.of(self._moments, self._moments, self._windows.metric(self._window), covariates)
            if not (twins and change):
                return None
            variance = twins.control.error**2 * self._moments.users
            # The last term is Guenther's allowance for an estimated variance.
            critical = ndtri(1 - ALPHA / 2)
            users = min(4 * variance * ((critical + ndtri(power)) / change) ** 2 + critical**2 / 2, _MOST_USERS)
        return None if users == _MOST_USERS else 2 * max(math.ceil(users / 2), MIN_USERS)


def possible_lengths(first_day: int, last_day: int) -> Iterable[tuple[int, bool]]:
    """The lengths that leave the log a week before, each with whether it also leaves one after."""
    room = last_day - first_day + 1 - WEEK
    if room < LENGTHS[0]:
        raise InputError(f"Planning needs a log of {WEEK + LENGTHS[0]} whole days, and this one has {room + WEEK}.")
    return [(days, days + WEEK <= room) for days in LENGTHS if days <= room]
