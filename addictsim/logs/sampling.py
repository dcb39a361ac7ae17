"""The bounded sample of users on which models are fitted when a log is large."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl
from pydantic import Field

from addictsim.basics import Array, Settings
from addictsim.logs.reading import without_blank_columns
from addictsim.logs.table import Log
from addictsim.logs.values import rank_ids

MOST_VIEWS_A_USER = 20_000


class SampleConfig(Settings):
    sample_views: int = Field(2_000_000, ge=1_000, le=50_000_000)
    """A larger log is streamed, and its models are fitted to a random set of users with this many views."""


def leading_users(partitions: Iterable[tuple[Array, Array]], views: int, users: int) -> np.uint64:
    """The last key of the fewest users, in order of key, who reach both numbers. No later partition is asked for.

    A partition gives its users' keys, and their numbers of views.
    """
    for keys, sizes in partitions:
        order = np.argsort(keys)
        last = max(int(np.searchsorted(sizes[order].cumsum(), views)), users - 1)
        if last < len(keys):
            return keys[order[last]]
        views, users = views - int(sizes.sum()), users - len(keys)
    return np.uint64(2**64 - 1)


def thin(views: pl.DataFrame) -> pl.DataFrame:
    """So that no user fills a sample: keep evenly spaced sessions of the heaviest, and the start of an endless one."""
    user = views["user"].to_numpy()
    stride = -(-np.bincount(user) // MOST_VIEWS_A_USER)
    if stride.max() == 1:
        return views
    kept = (views["session"].to_numpy() % stride[user] == 0) & (views["position"].to_numpy() < MOST_VIEWS_A_USER)
    return views.filter(kept).with_columns(pl.col.session_length.clip(upper_bound=MOST_VIEWS_A_USER))


def recode(logs: Sequence[Log]) -> Log:
    """Logs of separate users, in session order, as one with codes of its own."""
    views, profiles = pl.concat(log.views for log in logs), pl.concat(log.profiles for log in logs)
    codes = {name: rank_ids(views[f"{name}_id"]).codes for name in ("user", "video")}
    views = views.with_columns(**codes).sort("user", maintain_order=True).rechunk()
    return Log(views, without_blank_columns(profiles.sort("user_id")), logs[0].facts)
