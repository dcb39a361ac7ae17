"""What the timestamps say about whether neighbouring rows are neighbouring views."""

from dataclasses import dataclass

import numpy as np

from addictsim.addiction.residuals import Feed
from addictsim.addiction.utility import to_seconds
from addictsim.basics import Array

_SWIPE_SECONDS = 3.0
_BREAK_SECONDS = 600.0
_MIN_CORRELATION = 0.05


@dataclass(frozen=True)
class Timing:
    batch: Array
    """For each view, the number of its run of views with one timestamp."""
    batch_size: Array
    shuffled_position: Array
    """Each view's position in one order that the timestamps allow as well as the file's."""
    tied_share: float
    """The share of steps within sessions on which the clock stands still."""
    logged_share: float
    """The share of the time between views that the logged watching explains. It is low in a sample of the feed."""
    order_suspect: bool
    """The order of tied views would manufacture carry-over."""


def read_timing(feed: Feed, seed: int) -> Timing:
    opens = (feed.position == 0) | (feed.seconds != np.roll(feed.seconds, 1))
    starts, batch = np.flatnonzero(opens), np.cumsum(opens) - 1
    batch_size = np.diff(starts, append=len(batch))[batch]
    tied = np.flatnonzero(batch_size > 1)
    shuffled_position = feed.position.copy()
    order = np.argsort(batch[tied] + np.random.default_rng(seed).random(len(tied)), kind="stable")
    shuffled_position[tied] = feed.position[tied[order]]

    # A clock that ticks once a minute ties short views, and the last of them is long. That order is the true one.
    # Either pattern without the other means that such ties were shuffled, or that ties were sorted by watch time.
    place = (tied - starts[batch[tied]]) / (batch_size[tied] - 1)
    ends_long = _related(place, feed.consumption[tied])
    tied_short = len(tied) > 0 and _ties_short_views(feed, batch, batch_size)
    return Timing(
        batch,
        batch_size,
        shuffled_position,
        float((~opens).sum() / max((feed.position > 0).sum(), 1)),
        _logged_share(feed, starts),
        order_suspect=ends_long != tied_short,
    )


def _ties_short_views(feed: Feed, batch: Array, batch_size: Array) -> bool:
    # Leaving cuts a session's last batch short, and depends on watch time whatever the clock.
    whole = ~np.bincount(batch, feed.is_last).astype(bool)[batch]
    return _related(1 / batch_size[whole], feed.consumption[whole])


def _related(x: Array, y: Array) -> bool:
    if len(x) < 2 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return False
    return bool(abs(np.corrcoef(x, y)[0, 1]) > max(_MIN_CORRELATION, 4 / np.sqrt(len(x))))


def _logged_share(feed: Feed, starts: Array) -> float:
    continues = feed.position[starts[1:]] > 0
    explained = np.add.reduceat(to_seconds(feed.consumption) + _SWIPE_SECONDS, starts)[:-1][continues]
    elapsed = np.minimum(np.diff(feed.seconds[starts])[continues], explained + _BREAK_SECONDS)
    return float(min(explained.sum() / elapsed.sum(), 1.0)) if elapsed.sum() > 0 else 1.0
