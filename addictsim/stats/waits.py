"""The median of waits of which some were still going on when the log ended (Kaplan and Meier)."""

from dataclasses import dataclass

import numba
import numpy as np

from addictsim.basics import Array
from addictsim.stats import Additive
from addictsim.stats.intervals import Interval, around
from addictsim.stats.small_groups import MIN_USERS

CLUSTERS = 64
_EDGES_HOURS = np.append(0, np.geomspace(1 / 60, 24 * 365, 200))


@dataclass(frozen=True)
class MedianWait(Additive):
    """Waits counted by cluster of users and by length. It is read like a `Ratio`."""

    users: int
    counts_2cb: Array
    """Of the waits that were cut short, and of those that ended."""

    @staticmethod
    def cells(hours: Array, ended: Array, cluster: Array) -> Array:
        """Each wait's place in the counts. `cluster` is below `CLUSTERS`."""
        band = np.searchsorted(_EDGES_HOURS[1:-1], hours, "right")
        return (ended * CLUSTERS + cluster) * (len(_EDGES_HOURS) - 1) + band

    @classmethod
    def of(cls, cells: Array, users: int) -> MedianWait:
        """From the `cells` of the waits of this many users."""
        shape = 2, CLUSTERS, len(_EDGES_HOURS) - 1
        return cls(users, np.bincount(cells, minlength=np.prod(shape)).reshape(shape))

    @property
    def mean(self) -> float:
        """The median in hours; NaN where half of the waits never end."""
        return float(_medians(self.counts_2cb.sum(1, keepdims=True))[0])

    @property
    def standard_error(self) -> float:
        """By the jackknife over clusters."""
        counts_2cb = self.counts_2cb[:, self.counts_2cb.any((0, 2))]
        medians = _medians(counts_2cb.sum(1, keepdims=True) - counts_2cb)
        return float(np.sqrt((len(medians) - 1) * medians.var()))

    def interval(self, least: float = 0.0, most: float = np.inf) -> Interval | None:
        """None where too few users count towards it, or it has no value."""
        if self.users < MIN_USERS:
            return None
        return around(self.mean, self.standard_error, int(self.counts_2cb.any((0, 2)).sum()), least, most)


def _medians(counts_2cb: Array) -> Array:
    cut_cb, ended_cb = counts_2cb
    waiting_cb = counts_2cb.sum(0)[:, ::-1].cumsum(1)[:, ::-1] - cut_cb / 2
    back_cb = 1 - np.cumprod(1 - ended_cb / waiting_cb.clip(0.5), axis=1)
    return np.array([np.interp(0.5, np.append(0, back), _EDGES_HOURS, right=np.nan) for back in back_cb])


@numba.njit(cache=True, nogil=True)
def own_medians(user: Array, hours: Array, ended: Array, users: int) -> Array:
    """Each user's median, from waits in order of user. NaN where half of their waits never end."""
    medians, start = np.full(users, np.nan), 0
    for end in range(1, len(user) + 1):
        if end < len(user) and user[end] == user[start]:
            continue
        waiting, away = end - start, 1.0
        for wait in start + np.argsort(hours[start:end], kind="mergesort"):
            away *= 1 - ended[wait] / waiting
            waiting -= 1
            if away <= 0.5 + 1e-9:
                medians[user[start]] = hours[wait]
                break
        start = end
    return medians
