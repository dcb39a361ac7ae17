"""How users and videos usually do, as features that never contain the row's own label or any test row's.

A user's habits come from their earlier sessions outside the test. A video's come from training rows, and for a
training row from other folds of users. Each is a mean of what its parent left unexplained, shrunk towards zero.
"""

from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np

from addictsim.addiction.catalog import Showing
from addictsim.basics import Array

OUTCOMES = ("consumption", "skip", "complete", "leave")
CONTENT_KEYS = ("category", "video")
USER_KEYS = ("user", "user_category", "user_surface", "user_duration")
KEYS = CONTENT_KEYS + USER_KEYS
HABIT_NAMES = [f"{key}_{name}" for key in KEYS[1:] for name in (*OUTCOMES, "views")]
"""A category's habit is added to its videos'. Alone it varies so little that a model could read the fold from it."""


@dataclass(frozen=True)
class Habits:
    """The fitted means of users and videos."""

    tables: dict[str, Array]
    """`typical`, the mean outcomes by surface and duration; `mean_consumption`; `category_views`, by code + 1;
    `sessions_by_length`; and for each key its sorted `.values`, their `.means` and the `.priors` that shrank them."""

    @cached_property
    def session_lengths(self) -> Array:
        """Of the sessions before the test, sorted."""
        counts = self.tables["sessions_by_length"]
        return np.repeat(np.arange(len(counts)), counts)

    def describe(self, showing: Showing) -> Array:
        """The features named in HABIT_NAMES, as they stand after the last session before the test."""
        return _look_up(*self._joined, *keys_of(showing))

    def views(self, key: str, showing: Showing) -> Array:
        """How many views each row's habit of this key rests on."""
        return np.expm1(self.describe(showing)[:, HABIT_NAMES.index(f"{key}_views")].astype(float)).round()

    def expected_consumption(self, showing: Showing, habits: Array) -> Array:
        """C as the duration, the surface, the video and the user alone would have it."""
        own = habits[:, HABIT_NAMES.index("video_consumption")] + habits[:, HABIT_NAMES.index("user_consumption")]
        return self.tables["typical"][showing.surface, showing.duration_band, 0] + own

    def patience(self, habits: Array, position: Array) -> Array:
        """How far staying this long has lowered the log of the user's likely rate of leaving."""
        earlier_views = np.expm1(habits[:, HABIT_NAMES.index("user_views")])
        return np.log1p(position / (earlier_views + self.tables["user.priors"][-1]))

    @cached_property
    def _joined(self) -> tuple[Array, Array, Array]:
        """All keys' values and means end to end, and where each owner's rows start: key × (code + 1)."""
        values = [self.tables[f"{key}.values"] for key in KEYS]
        owners = np.arange(-1, max(own[-1] >> 32 for own in values if len(own)) + 3) << 32
        offsets = np.cumsum([0] + [len(own) for own in values[:-1]])
        starts = np.stack([offset + np.searchsorted(own, owners) for offset, own in zip(offsets, values, strict=True)])
        return starts, np.concatenate(values), np.concatenate([self.tables[f"{key}.means"] for key in KEYS])


def keys_of(showing: Showing) -> tuple[Array, Array]:
    """Key × view: whose habit it is, and which of theirs."""
    owner, code = np.empty((len(KEYS), len(showing)), np.int64), np.zeros((len(KEYS), len(showing)), np.int64)
    owner[0], owner[1], owner[2:] = showing.category, showing.video, showing.user
    code[3], code[4], code[5] = showing.category + 1, showing.surface + 1, showing.duration_band // 3
    return owner, code


@numba.njit(cache=True, nogil=True)
def _look_up(starts: Array, values: Array, means: Array, owner: Array, code: Array) -> Array:
    width = means.shape[1]
    out = np.zeros((owner.shape[1], (len(owner) - 1) * width), np.float32)
    for i in range(len(out)):
        for key in range(len(owner)):
            place, wanted = min(owner[key, i] + 1, starts.shape[1] - 2), owner[key, i] << 32 | code[key, i]
            low, high = starts[key, place], starts[key, place + 1]
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if values[middle] <= wanted else (low, middle)
            if low < high and values[low] == wanted:
                for column in range(width):
                    out[i, max(key - 1, 0) * width + column] += means[low, column]
    return out
