"""How users and videos usually do, as features that never contain the row's own label or any test row's.

A user's habits come from their earlier sessions outside the test. A video's come from training rows, and for a
training row from other folds of users.
"""

from dataclasses import dataclass

import numba
import numpy as np

from addictsim.addiction.catalog import DURATION_BANDS, Showing
from addictsim.addiction.utility import to_consumption
from addictsim.basics import Array
from addictsim.logs.sessions import Split

SKIP_SECONDS = 3.0
PRIOR_VIEWS = 6.0
"""A mean is shrunk as if this many ordinary views had been added to it."""
FOLDS = 10
OUTCOMES = ("consumption", "skip", "complete", "leave")
CONTENT_KEYS = ("video", "category")
USER_KEYS = ("user", "user_category", "user_surface", "user_duration")
HABIT_NAMES = [f"{key}_{name}" for key in CONTENT_KEYS + USER_KEYS for name in (*OUTCOMES, "views")]


@dataclass(frozen=True)
class Habits:
    tables: dict[str, Array]
    """`typical`, the mean outcomes by surface and duration; and for each key its sorted `.values` and their `.means`."""

    def describe(self, showing: Showing) -> Array:
        """The features named in HABIT_NAMES, as they stand after the last session before the test."""
        blocks = []
        for key, values in _keys(showing).items():
            known = self.tables[f"{key}.values"]
            row = np.minimum(np.searchsorted(known, values), len(known) - 1)
            blocks.append(self.tables[f"{key}.means"][np.where(known[row] == values, row, -1)])
        return np.concatenate(blocks, axis=1)

    def views(self, key: str, showing: Showing) -> Array:
        """How many views each row's habit of this key rests on."""
        return np.expm1(self.describe(showing)[:, HABIT_NAMES.index(f"{key}_views")].astype(float)).round()

    def expected_consumption(self, showing: Showing, habits: Array) -> Array:
        """C as the duration, the surface, the video and the user alone would have it."""
        own = habits[:, HABIT_NAMES.index("video_consumption")] + habits[:, HABIT_NAMES.index("user_consumption")]
        return self.tables["typical"][showing.surface, showing.duration_band, 0] + own


def fit_habits(
    showing: Showing, surfaces: int, consumption: Array, left: Array, position: Array, split: Array
) -> tuple[Habits, Array]:
    """From views in session order, the tables for new views and the features of each logged one."""
    skipped, completed = (
        consumption < np.log10(1 + SKIP_SECONDS),
        consumption >= to_consumption(showing.duration_seconds),
    )
    outcomes = np.stack([consumption, skipped, completed, left], axis=1)
    train = split == Split.TRAIN
    tables = {"typical": _typical(showing[train], surfaces, outcomes[train])}
    surprise = np.column_stack(
        [outcomes - tables["typical"][showing.surface, showing.duration_band], np.ones(len(left))]
    )
    blocks = []
    for key, values in _keys(showing).items():
        known, index = np.unique(values, return_inverse=True)
        if key in CONTENT_KEYS:
            totals, seen = _other_folds(index, len(known), surprise, showing.user % FOLDS, train)
        else:
            totals, seen = _earlier_sessions(index, len(known), surprise, position, split != Split.TEST)
        tables |= {f"{key}.values": known, f"{key}.means": _means(np.vstack([totals, np.zeros_like(totals[:1])]))}
        blocks.append(_means(seen))
        if key == CONTENT_KEYS[-1]:
            # A user who was shown good videos is not thereby a keen one.
            surprise[:, :-1] -= blocks[0][:, :-1]
    return Habits(tables), np.concatenate(blocks, axis=1)


def _keys(showing: Showing) -> dict[str, Array]:
    user = showing.user.astype(np.int64) << 32
    within = (showing.category + 1, showing.surface + 1, showing.duration_band // 3)
    values = (
        showing.video.astype(np.int64),
        showing.category.astype(np.int64),
        user,
        *(user + code for code in within),
    )
    return dict(zip(CONTENT_KEYS + USER_KEYS, values, strict=True))


def _totals(index: Array, size: int, rows: Array) -> Array:
    return np.stack([np.bincount(index, column, size) for column in rows.T], axis=1)


def _means(totals: Array) -> Array:
    views = totals[:, -1:]
    return np.hstack([totals[:, :-1] / (views + PRIOR_VIEWS), np.log1p(views)]).astype(np.float32)


def _typical(showing: Showing, surfaces: int, outcomes: Array) -> Array:
    cell = showing.surface % (surfaces + 1) * DURATION_BANDS + showing.duration_band
    rows = np.column_stack([outcomes, np.ones(len(cell))])
    totals = _totals(cell, (surfaces + 1) * DURATION_BANDS, rows).reshape(surfaces + 1, DURATION_BANDS, -1)
    typical = outcomes.mean(0)
    for level in (totals.sum(0), totals):
        typical = (level[..., :-1] + PRIOR_VIEWS * typical) / (level[..., -1:] + PRIOR_VIEWS)
    return typical


def _other_folds(index: Array, size: int, surprise: Array, fold: Array, train: Array) -> tuple[Array, Array]:
    totals = _totals(index[train], size, surprise[train])
    seen = totals[index]
    for own in range(FOLDS):
        rows = np.flatnonzero(train & (fold == own))
        seen[rows] -= _totals(index[rows], size, surprise[rows])[index[rows]]
    return totals, seen


@numba.njit(cache=True, nogil=True)
def _earlier_sessions(index: Array, size: int, surprise: Array, position: Array, counts: Array) -> tuple[Array, Array]:
    totals, seen = np.zeros((size, surprise.shape[1])), np.empty(surprise.shape)
    for i in range(len(index)):
        seen[i] = totals[index[i]]
        if counts[i] and (i + 1 == len(index) or position[i + 1] == 0):
            for j in range(i - position[i], i + 1):
                totals[index[j]] += surprise[j]
    return totals, seen
