"""How users and videos usually do, as features that never contain the row's own label or any test row's.

A user's habits come from their earlier sessions outside the test. A video's come from training rows, and for a
training row from other folds of users. Each is a mean of what its parent left unexplained, shrunk towards zero.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numba
import numpy as np

from addictsim.addiction import DURATION_BANDS, UNKNOWN, Showing
from addictsim.addiction.utility import to_consumption
from addictsim.basics import Array
from addictsim.logs.sessions import Split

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

    @cached_property
    def leave_rate(self) -> float:
        """The share of views before the test that ended a session."""
        counts = self.tables["sessions_by_length"]
        return counts.sum() / (counts @ np.arange(len(counts)))

    def as_features(self, means_n4: Array) -> Array:
        """Changes in the mean outcomes, as features. That of leaving is the log of a ratio."""
        return np.column_stack([means_n4[:, :-1], np.log1p((means_n4[:, -1] / self.leave_rate).clip(-0.95))])

    def as_means(self, features_n4: Array) -> Array:
        """The reverse."""
        return np.column_stack([features_n4[:, :-1], self.leave_rate * np.expm1(features_n4[:, -1])])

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


SKIP_SECONDS = 3.0
PRIORS = np.array([np.inf, *(1.5 * 2**power for power in range(11, -1, -1))])
"""A mean is shrunk as if this many ordinary views had been added to it. Training rows choose one for each habit."""
EVIDENCE = 3.0
"""A habit is kept only if it lowers the squared error by this many views' worth."""
TYPICAL_PRIOR = 20.0
MAX_PRIOR_ROWS = 300_000
FOLDS = 10
_VIEWS = 4  # the number of habits.OUTCOMES, written out because cached kernels would not see a change there
_WIDTH = _VIEWS + 1
"""A row of sums holds the outcomes, then the number of views."""


def fit_habits(
    showing: Showing,
    surfaces: int,
    consumption: Array,
    left: Array,
    position: Array,
    split: Array,
    foreseen: Array,
    text_v4: Array | None = None,
    test_apart: bool = False,
) -> tuple[Habits, Array]:
    """From views in session order, the tables for new views and the features of each logged one.

    `foreseen` is the part of each training view's C that a ranker could see coming. Content gets no credit for it.
    `text_v4` is what each video's text adds to its habits. With `test_apart`, test rows too get their videos' habits
    from other folds of users.
    """
    surprise, train = _outcomes(showing, consumption, left), split == Split.TRAIN
    surprise[train, 0] -= foreseen
    tables = {"typical": _typical(showing, surfaces, surprise, train)}
    _explain(surprise, tables["typical"][showing.surface, showing.duration_band])
    tables["mean_consumption"] = consumption[train].mean(keepdims=True)
    tables["sessions_by_length"] = np.bincount(position[left & (split != Split.TEST)] + 1)
    tables["category_views"] = np.bincount(showing.category + 1, train)
    judges, leave_rate = np.flatnonzero(train)[:: 1 + train.sum() // MAX_PRIOR_ROWS], left[train].mean()
    apart = train | (split == Split.TEST) & test_apart
    # Reused for every key, as fresh memory of this size costs more than the arithmetic on it.
    seen, (at_the_time, by_user) = np.empty(surprise.shape), np.zeros((2, len(left), _VIEWS))
    features, parent = np.zeros((len(left), len(HABIT_NAMES)), np.float32), None
    for number, (key, owner, code) in enumerate(zip(KEYS, *keys_of(showing), strict=True)):
        if key == "user":
            surprise[train, 0] += foreseen
        if key == "video" and text_v4 is not None:
            _explain(surprise, text_v4[showing.video].astype(float))
        known, index = _distinct(owner, code)
        totals, target = np.zeros((len(known), _WIDTH)), surprise[judges, :-1]
        if key in CONTENT_KEYS:
            _other_folds(index, surprise, showing.user % FOLDS, train, apart, totals, seen)
        else:
            _earlier_sessions(index, surprise, position, split != Split.TEST, totals, seen)
        if parent:
            _explain(totals, parent[1][np.searchsorted(parent[0], known >> 32 << 32)])
            _explain(seen, by_user)
            target -= by_user[judges]
        priors, counted, first = _best_priors(seen[judges], target), key != "category", max(number - 1, 0) * _WIDTH
        means, tables[f"{key}.means"] = _table(totals, priors, leave_rate, counted)
        tables |= {f"{key}.values": known, f"{key}.priors": priors}
        _shrink(seen, priors, leave_rate, counted, by_user if key == "user" else at_the_time, features, first)
        if key in CONTENT_KEYS:
            _explain(surprise, at_the_time)  # a user who was shown good videos is not thereby a keen one
        elif key == "user":
            parent = known, means
    habits = Habits(tables)
    if text_v4 is not None:
        added_vf = habits.as_features(text_v4)
        tables["video.means"][:, :_VIEWS] += added_vf[tables["video.values"] >> 32]
        features[:, :_VIEWS] += added_vf[showing.video]
    return habits, features


def beyond_category(habits: Habits, showing: Showing, consumption: Array, left: Array) -> Array:
    """View × (OUTCOMES and 1): what the surface, the duration and the category leave unexplained."""
    surprise = _outcomes(showing, consumption, left)
    _explain(surprise, habits.tables["typical"][showing.surface, showing.duration_band])
    _explain(surprise, habits.as_means(_category_features(habits, showing)))
    return surprise


def _category_features(habits: Habits, showing: Showing) -> Array:
    return habits.describe(replace(showing, video=np.full(len(showing), UNKNOWN)))[:, :_VIEWS].astype(float)


def fold_in(habits: Habits, showing: Showing, user: Array, consumption: Array, left: Array) -> dict[str, Array]:
    """The user keys' `.values` and `.means` for users whom `habits` lacks, under its priors. `user` numbers them."""
    tables, surprise = habits.tables, beyond_category(habits, showing, consumption, left)
    _explain(surprise, habits.as_means(habits.describe(showing)[:, :_VIEWS] - _category_features(habits, showing)))
    found = {}
    for key, owner, code in list(zip(KEYS, *keys_of(replace(showing, user=user)), strict=True))[len(CONTENT_KEYS) :]:
        found[f"{key}.values"], index = _distinct(owner, code)
        totals = _totals(index, index.max() + 1, surprise)
        means, found[f"{key}.means"] = _table(totals, tables[f"{key}.priors"], habits.leave_rate, True)
        if key == "user":
            _explain(surprise, means[index])
    return found


def _outcomes(showing: Showing, consumption: Array, left: Array) -> Array:
    skipped, completed = (
        consumption < np.log10(1 + SKIP_SECONDS),
        consumption >= to_consumption(showing.duration_seconds),
    )
    return np.stack([consumption, skipped, completed, left, np.ones_like(left)], axis=1)


def _distinct(owner: Array, code: Array) -> tuple[Array, Array]:
    """The sorted pairs, and each row's place among them. A table of all pairs, if small, is quicker than a sort."""
    low, span = owner.min(), code.max() + 1
    cell = (owner - low) * span + code
    if cell.max() > 8 * len(cell):
        return np.unique(owner << 32 | code, return_inverse=True)
    present = np.zeros(cell.max() + 1, bool)
    present[cell] = True
    cells = np.flatnonzero(present)
    return (cells // span + low) << 32 | cells % span, np.cumsum(present, dtype=np.int32)[cell] - 1


def _totals(index: Array, size: int, rows: Array) -> Array:
    return np.stack([np.bincount(index, column, size) for column in rows.T], axis=1)


def _typical(showing: Showing, surfaces: int, outcomes: Array, train: Array) -> Array:
    cell, rows = (showing.surface % (surfaces + 1) * DURATION_BANDS + showing.duration_band)[train], outcomes[train]
    totals = _totals(cell, (surfaces + 1) * DURATION_BANDS, rows).reshape(surfaces + 1, DURATION_BANDS, -1)
    typical = rows[:, :-1].mean(0)
    for level in (totals.sum(0), totals):
        typical = (level[..., :-1] + TYPICAL_PRIOR * typical) / (level[..., -1:] + TYPICAL_PRIOR)
    return typical


def _table(totals: Array, priors: Array, leave_rate: float, counted: bool) -> tuple[Array, Array]:
    means, features = np.empty((len(totals), _VIEWS)), np.zeros(totals.shape, np.float32)
    _shrink(totals, priors, leave_rate, counted, means, features, 0)
    return means, features


@numba.njit(cache=True, nogil=True)
def _shrink(
    sums: Array, priors: Array, leave_rate: float, counted: bool, means: Array, features: Array, first: int
) -> None:
    """Write the shrunk means, and add them as features from column `first` on. log1p would take three times as long."""
    for i in range(len(sums)):
        for k in range(_VIEWS):
            means[i, k] = sums[i, k] / (sums[i, _VIEWS] + priors[k])
            # Rates of leaving, which come last, multiply. So that habit is the log of a ratio.
            value = np.log(1 + max(means[i, k] / leave_rate, -0.95)) if k == _VIEWS - 1 else means[i, k]
            features[i, first + k] += np.float32(value)
        features[i, first + _VIEWS] += np.float32(np.log(1 + sums[i, _VIEWS] * counted))


@numba.njit(cache=True, nogil=True)
def _explain(sums: Array, means: Array) -> None:
    """Take from each row of sums what these means account for."""
    for i in range(len(sums)):
        for k in range(_VIEWS):
            sums[i, k] -= sums[i, _VIEWS] * means[i, k]


@numba.njit(cache=True, nogil=True)
def _best_priors(seen: Array, target: Array) -> Array:
    """For each outcome, the prior under which other rows' sums best predict a row's own."""
    errors = np.zeros((_VIEWS, len(PRIORS)))
    for i in range(len(seen)):
        for k in range(_VIEWS):
            for p, prior in enumerate(PRIORS):
                errors[k, p] += (target[i, k] - seen[i, k] / (seen[i, _VIEWS] + prior)) ** 2
    errors[:, 0] *= 1 - EVIDENCE / len(target)
    return np.array([PRIORS[own.argmin()] for own in errors])


@numba.njit(cache=True, nogil=True)
def _other_folds(
    index: Array, surprise: Array, fold: Array, train: Array, apart: Array, totals: Array, seen: Array
) -> None:
    own = np.zeros(totals.shape)
    for i in range(len(index)):
        if train[i]:
            _add(totals, index[i], surprise, i)
    seen[:] = 0
    for i in range(len(index)):
        _add(seen, i, totals, index[i])
    for number in range(FOLDS):
        rows: Any = np.flatnonzero(apart & (fold == number))
        for i in rows:
            if train[i]:
                _add(own, index[i], surprise, i)
        for i in rows:
            _add(seen, i, own, index[i], -1.0)
        for i in rows:
            own[index[i]] = 0


@numba.njit(cache=True, nogil=True)
def _earlier_sessions(
    index: Array, surprise: Array, position: Array, counts: Array, totals: Array, seen: Array
) -> None:
    seen[:] = 0
    for i in range(len(index)):
        _add(seen, i, totals, index[i])
        if counts[i] and (i + 1 == len(index) or position[i + 1] == 0):
            for j in range(i - position[i], i + 1):
                _add(totals, index[j], surprise, j)


@numba.njit(inline="always")
def _add(sums: Array, to: int, others: Array, row: int, sign: float = 1.0) -> None:
    for k in range(_WIDTH):
        sums[to, k] += sign * others[row, k]
