"""How users and videos usually do, as features that never contain the row's own label or any test row's.

A user's habits come from their earlier sessions outside the test. A video's come from training rows, and for a
training row from other folds of users. Each is a mean of what its parent left unexplained, shrunk towards zero.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numba
import numpy as np

from addictsim.addiction.catalog import DURATION_BANDS, UNKNOWN, Showing
from addictsim.addiction.utility import to_consumption
from addictsim.basics import Array
from addictsim.logs.sessions import Split

SKIP_SECONDS = 3.0
PRIORS = np.array([np.inf, *(1.5 * 2**power for power in range(11, -1, -1))])
"""A mean is shrunk as if this many ordinary views had been added to it. Training rows choose one for each habit."""
EVIDENCE = 3.0
"""A habit is kept only if it lowers the squared error by this many views' worth."""
TYPICAL_PRIOR = 20.0
MAX_PRIOR_ROWS = 300_000
FOLDS = 10
OUTCOMES = ("consumption", "skip", "complete", "leave")
CONTENT_KEYS = ("category", "video")
USER_KEYS = ("user", "user_category", "user_surface", "user_duration")
KEYS = CONTENT_KEYS + USER_KEYS
HABIT_NAMES = [f"{key}_{name}" for key in KEYS[1:] for name in (*OUTCOMES, "views")]
"""A category's habit is added to its videos'. Alone it varies so little that a model could read the fold from it."""


@dataclass(frozen=True)
class Habits:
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
        return _look_up(*self._joined, *_keys(showing))

    def views(self, key: str, showing: Showing) -> Array:
        """How many views each row's habit of this key rests on."""
        return np.expm1(self.describe(showing)[:, HABIT_NAMES.index(f"{key}_views")].astype(float)).round()

    def expected_consumption(self, showing: Showing, habits: Array) -> Array:
        """C as the duration, the surface, the video and the user alone would have it."""
        own = habits[:, HABIT_NAMES.index("video_consumption")] + habits[:, HABIT_NAMES.index("user_consumption")]
        return self.tables["typical"][showing.surface, showing.duration_band, 0] + own

    def appeal(self, expected: Array, habits: Array) -> Array:
        """The part of the expected C that is due to the video, from 0 for an average one."""
        return expected - habits[:, HABIT_NAMES.index("user_consumption")] - self.tables["mean_consumption"]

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


def fit_habits(
    showing: Showing, surfaces: int, consumption: Array, left: Array, position: Array, split: Array
) -> tuple[Habits, Array]:
    """From views in session order, the tables for new views and the features of each logged one."""
    outcomes, train = _outcomes(showing, consumption, left), split == Split.TRAIN
    tables = {"typical": _typical(showing[train], surfaces, outcomes[train])}
    surprise = np.column_stack(
        [outcomes - tables["typical"][showing.surface, showing.duration_band], np.ones(len(left))]
    )
    tables["mean_consumption"] = consumption[train].mean(keepdims=True)
    tables["sessions_by_length"] = np.bincount(position[left & (split != Split.TEST)] + 1)
    tables["category_views"] = np.bincount(showing.category + 1, train)
    judges, leave_rate = np.flatnonzero(train)[:: 1 + train.sum() // MAX_PRIOR_ROWS], left[train].mean()
    blocks, parent = [], None
    for key, owner, code in zip(KEYS, *_keys(showing), strict=True):
        known, first, index = np.unique(owner << 32 | code, return_index=True, return_inverse=True)
        if key in CONTENT_KEYS:
            totals, seen = _other_folds(index, len(known), surprise, showing.user % FOLDS, train)
        else:
            totals, seen = _earlier_sessions(index, len(known), surprise, position, split != Split.TEST)
        target = surprise[judges, :-1]
        if parent:
            user_index, final, at_the_time = parent
            totals[:, :-1] -= totals[:, -1:] * final[user_index[first]]
            seen[:, :-1] -= seen[:, -1:] * at_the_time
            target = target - at_the_time[judges]
        priors = _best_priors(seen[judges], target)
        final, at_the_time = (sums[:, :-1] / (sums[:, -1:] + priors) for sums in (totals, seen))
        tables |= {f"{key}.values": known, f"{key}.priors": priors}
        tables[f"{key}.means"] = _features(final, totals[:, -1] * (key != "category"), leave_rate)
        blocks.append(_features(at_the_time, seen[:, -1] * (key != "category"), leave_rate))
        if key in CONTENT_KEYS:
            surprise[:, :-1] -= at_the_time  # a user who was shown good videos is not thereby a keen one
        elif key == "user":
            parent = index, final, at_the_time
    return Habits(tables), np.concatenate([blocks[0] + blocks[1], *blocks[2:]], axis=1)


def fold_in(habits: Habits, showing: Showing, user: Array, consumption: Array, left: Array) -> dict[str, Array]:
    """The user keys' `.values` and `.means` for users whom `habits` lacks, under its priors. `user` numbers them."""
    tables, lengths = habits.tables, habits.tables["sessions_by_length"]
    leave_rate, width = lengths.sum() / (lengths @ np.arange(len(lengths))), len(OUTCOMES)
    surprise = _outcomes(showing, consumption, left) - tables["typical"][showing.surface, showing.duration_band]
    unknown_video = replace(showing, video=np.full(len(showing), UNKNOWN))
    category, both = (habits.describe(own)[:, :width].astype(float) for own in (unknown_video, showing))
    for means in (category, both - category):
        surprise -= np.column_stack([means[:, :-1], leave_rate * np.expm1(means[:, -1])])
    found, rows = {}, np.column_stack([surprise, np.ones(len(left))])
    for key, owner, code in list(zip(KEYS, *_keys(replace(showing, user=user)), strict=True))[len(CONTENT_KEYS) :]:
        known, index = np.unique(owner << 32 | code, return_inverse=True)
        totals = _totals(index, len(known), rows)
        final = totals[:, :-1] / (totals[:, -1:] + tables[f"{key}.priors"])
        found |= {f"{key}.values": known, f"{key}.means": _features(final, totals[:, -1], leave_rate)}
        if key == "user":
            rows[:, :-1] -= final[index]
    return found


def _outcomes(showing: Showing, consumption: Array, left: Array) -> Array:
    completed = consumption >= to_consumption(showing.duration_seconds)
    return np.stack([consumption, consumption < np.log10(1 + SKIP_SECONDS), completed, left], axis=1)


def _keys(showing: Showing) -> tuple[Array, Array]:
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


def _totals(index: Array, size: int, rows: Array) -> Array:
    return np.stack([np.bincount(index, column, size) for column in rows.T], axis=1)


def _best_priors(seen: Array, target: Array) -> Array:
    """For each outcome, the prior under which other rows' sums best predict a row's own."""
    errors = np.array([((target - seen[:, :-1] / (seen[:, -1:] + prior)) ** 2).sum(0) for prior in PRIORS])
    errors[0] *= 1 - EVIDENCE / len(target)
    return PRIORS[errors.argmin(0)]


def _features(means: Array, views: Array, leave_rate: float) -> Array:
    # Rates of leaving multiply, so that habit is the log of a ratio.
    leave = np.log1p(np.maximum(means[:, -1] / leave_rate, -0.95))
    return np.column_stack([means[:, :-1], leave, np.log1p(views)]).astype(np.float32)


def _typical(showing: Showing, surfaces: int, outcomes: Array) -> Array:
    cell = showing.surface % (surfaces + 1) * DURATION_BANDS + showing.duration_band
    rows = np.column_stack([outcomes, np.ones(len(cell))])
    totals = _totals(cell, (surfaces + 1) * DURATION_BANDS, rows).reshape(surfaces + 1, DURATION_BANDS, -1)
    typical = outcomes.mean(0)
    for level in (totals.sum(0), totals):
        typical = (level[..., :-1] + TYPICAL_PRIOR * typical) / (level[..., -1:] + TYPICAL_PRIOR)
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
