"""Fit the habits of a log's users and videos, and those of users who come later."""

from dataclasses import replace

import numba
import numpy as np

from addictsim.addiction.catalog import DURATION_BANDS, UNKNOWN, Showing
from addictsim.addiction.utility import to_consumption
from addictsim.basics import Array
from addictsim.logs.sessions import Split
from addictsim.simulators.habits import CONTENT_KEYS, HABIT_NAMES, KEYS, Habits, keys_of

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
    showing: Showing, surfaces: int, consumption: Array, left: Array, position: Array, split: Array, foreseen: Array
) -> tuple[Habits, Array]:
    """From views in session order, the tables for new views and the features of each logged one.

    `foreseen` is the part of each training view's C that a ranker could see coming. Content gets no credit for it.
    """
    surprise, train = _outcomes(showing, consumption, left), split == Split.TRAIN
    surprise[train, 0] -= foreseen
    tables = {"typical": _typical(showing, surfaces, surprise, train)}
    _explain(surprise, tables["typical"][showing.surface, showing.duration_band])
    tables["mean_consumption"] = consumption[train].mean(keepdims=True)
    tables["sessions_by_length"] = np.bincount(position[left & (split != Split.TEST)] + 1)
    tables["category_views"] = np.bincount(showing.category + 1, train)
    judges, leave_rate = np.flatnonzero(train)[:: 1 + train.sum() // MAX_PRIOR_ROWS], left[train].mean()
    # Reused for every key, as fresh memory of this size costs more than the arithmetic on it.
    seen, (at_the_time, by_user) = np.empty(surprise.shape), np.zeros((2, len(left), _VIEWS))
    features, parent = np.zeros((len(left), len(HABIT_NAMES)), np.float32), None
    for number, (key, owner, code) in enumerate(zip(KEYS, *keys_of(showing), strict=True)):
        if key == "user":
            surprise[train, 0] += foreseen
        known, index = _distinct(owner, code)
        totals, target = np.zeros((len(known), _WIDTH)), surprise[judges, :-1]
        if key in CONTENT_KEYS:
            _other_folds(index, surprise, showing.user % FOLDS, train, totals, seen)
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
    return Habits(tables), features


def fold_in(habits: Habits, showing: Showing, user: Array, consumption: Array, left: Array) -> dict[str, Array]:
    """The user keys' `.values` and `.means` for users whom `habits` lacks, under its priors. `user` numbers them."""
    tables, lengths = habits.tables, habits.tables["sessions_by_length"]
    leave_rate, surprise = lengths.sum() / (lengths @ np.arange(len(lengths))), _outcomes(showing, consumption, left)
    _explain(surprise, tables["typical"][showing.surface, showing.duration_band])
    unknown_video = replace(showing, video=np.full(len(showing), UNKNOWN))
    category, both = (habits.describe(own)[:, :_VIEWS].astype(float) for own in (unknown_video, showing))
    for means in (category, both - category):
        _explain(surprise, np.column_stack([means[:, :-1], leave_rate * np.expm1(means[:, -1])]))
    found = {}
    for key, owner, code in list(zip(KEYS, *keys_of(replace(showing, user=user)), strict=True))[len(CONTENT_KEYS) :]:
        found[f"{key}.values"], index = _distinct(owner, code)
        totals = _totals(index, index.max() + 1, surprise)
        means, found[f"{key}.means"] = _table(totals, tables[f"{key}.priors"], leave_rate, True)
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
def _other_folds(index: Array, surprise: Array, fold: Array, train: Array, totals: Array, seen: Array) -> None:
    own = np.zeros(totals.shape)
    for i in np.flatnonzero(train):
        _add(totals, index[i], surprise, i)
    seen[:] = 0
    for i in range(len(index)):
        _add(seen, i, totals, index[i])
    for number in range(FOLDS):
        rows = np.flatnonzero(train & (fold == number))
        for i in rows:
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
