"""What the timestamps say about whether neighbouring rows are neighbouring views."""

from dataclasses import dataclass

import numpy as np

from addictsim.addiction.residuals import Feed
from addictsim.addiction.utility import to_seconds
from addictsim.basics import Array

_SWIPE_SECONDS = 3.0
_BREAK_SECONDS = 600.0
_SUSPECT_ORDER_BIAS = 0.6
"""What a wrong order may add to the reading if every view is tied. Sorting ties by watch time adds about half this."""


@dataclass(frozen=True)
class Ties:
    batch: Array
    """For each view, the number of its run of views with one timestamp."""
    batch_size: Array

    @classmethod
    def of(cls, feed: Feed) -> "Ties":
        batch = np.cumsum((feed.position == 0) | (feed.seconds != np.roll(feed.seconds, 1))) - 1
        return Ties(batch, np.bincount(batch)[batch])


@dataclass(frozen=True)
class Timing(Ties):
    shuffled_position: Array
    """Each view's position in one order that the timestamps allow as well as the file's."""
    tied_share: float
    """The share of steps within sessions on which the clock stands still."""
    logged_share: float
    """The share of the time between views that the logged watching explains. It is low in a sample of the feed."""
    order_doubt: float
    """How much carry-over the order of tied views could manufacture. Zero unless that order depends on watch time."""


def read_timing(feed: Feed, seed: int) -> Timing:
    batch, batch_size = vars(Ties.of(feed)).values()
    starts = np.flatnonzero(np.diff(batch, prepend=-1))
    tied = np.flatnonzero(batch_size > 1)
    shuffled_position = feed.position.copy()
    order = np.argsort(batch[tied] + np.random.default_rng(seed).random(len(tied)), kind="stable")
    shuffled_position[tied] = feed.position[tied[order]]

    tied_share = (len(batch) - len(starts)) / max(int(np.count_nonzero(feed.position)), 1)
    suspect = tied_share > 0 and _order_is_suspect(feed, batch, batch_size, starts)
    doubt = _SUSPECT_ORDER_BIAS * tied_share * suspect
    return Timing(batch, batch_size, shuffled_position, tied_share, _logged_share(feed, starts), doubt)


def _order_is_suspect(feed: Feed, batch: Array, batch_size: Array, starts: Array) -> bool:
    """A clock that ticks once a minute ties short views, and the last of them is long. That order is the true one.

    Either pattern without the other means that such ties were shuffled, or that ties were sorted by watch time.
    """
    # Leaving cuts a session's last batch short, and depends on watch time whatever the clock.
    rows = np.flatnonzero(np.bincount(batch, feed.is_last)[batch] == 0)
    tied = rows[batch_size[rows] > 1]
    ties_short = _clear_sign(1 / batch_size[rows], feed.consumption[rows], 0.05)
    # The bar is higher here because ordinary drift with position leaves a faint slope too.
    ends_long = _clear_sign((tied - starts[batch[tied]]) / (batch_size[tied] - 1), feed.consumption[tied], 0.2)
    return ends_long != max(ties_short, 0)


def _clear_sign(x: Array, y: Array, least_correlation: float) -> int:
    if len(x) < 2 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return 0
    correlation = np.corrcoef(x, y)[0, 1]
    return int(np.sign(correlation)) if abs(correlation) > max(least_correlation, 4 / np.sqrt(len(x))) else 0


def _logged_share(feed: Feed, starts: Array) -> float:
    continues = feed.position[starts[1:]] > 0
    explained = np.add.reduceat(to_seconds(feed.consumption) + _SWIPE_SECONDS, starts)[:-1][continues]
    elapsed = np.minimum(np.diff(feed.seconds[starts])[continues], explained + _BREAK_SECONDS)
    return float(min(explained.sum() / elapsed.sum(), 1.0)) if elapsed.sum() > 0 else 1.0
