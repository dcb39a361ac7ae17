"""What a session has been like so far. The same two functions serve logged history and simulated views."""

from typing import NamedTuple

import numba
import numpy as np

from addictsim.basics import Array

MEMORY_NAMES = [
    "first_view",
    "log_position",
    "log_minutes",
    "last_consumption",
    "long_stock",
    "last_surprise",
    "recent_surprise",
    "session_surprise",
    "same_category",
    "category_run",
    "category_recent",
    "last_was_repeat",
    "recent_repeats",
    "recent_sameness",
    "late_position",
    "own_minutes",
    "own_stock",
    "last_grip",
    "grip_stock",
    "grip",
    "relative_risk",
]
"""Surprises and the `own_` features leave out each view's grip (see `effects`), so a policy does not move them.
`relative_risk` is the factor by which the video changes the chance of leaving."""
RECENT = 8
_MAX_GRIP = 3.0
# A state row holds these, then the categories of the RECENT latest views, newest first.
_VIEWS, _SECONDS, _LAST, _STOCK, _SURPRISE, _FADING, _TOTAL, _REPEAT, _REPEATS, _SAMENESS = range(10)
_OWN_SECONDS, _LAST_GRIP, _GRIP_STOCK, _RISK, _CATEGORIES = range(10, 15)
_WIDTH, _GRIP = _CATEGORIES + RECENT, MEMORY_NAMES.index("grip")


class MemoryRules(NamedTuple):
    """What the memory needs of the fitted features, in a form that Numba takes."""

    feed_weights_2f: Array
    mean_consumption: float
    stock_kept: float
    first: int
    user: int
    patience: int
    """The columns of the first of MEMORY_NAMES, of the user's habit in C, and of their patience."""


def new_state(sessions: int) -> Array:
    """Of sessions with no view yet."""
    return np.zeros((sessions, _WIDTH))


@numba.njit(cache=True, nogil=True, fastmath={"reassoc"})
def recall(state: Array, rows: Array, category: Array, features: Array, rules: MemoryRules) -> None:
    """Fill in the features named in MEMORY_NAMES for the next view of each of these sessions."""
    for i, row in enumerate(rows):
        _recall(state[row], category[i], features[i], rules)


@numba.njit(cache=True, nogil=True)
def remember(
    state: Array, rows: Array, category: Array, features: Array, consumption: Array, rules: MemoryRules
) -> None:
    """Add one view to each of these sessions."""
    for i, row in enumerate(rows):
        _remember(state[row], category[i], features[i], consumption[i], rules)


@numba.njit(cache=True, nogil=True, fastmath={"reassoc"})
def recall_logged(position: Array, category: Array, features: Array, consumption: Array, rules: MemoryRules) -> None:
    """Fill in the features before each view of consecutive logged sessions."""
    state = np.zeros(_WIDTH)
    for i in range(len(position)):
        if position[i] == 0:
            state[:] = 0
        _recall(state, category[i], features[i], rules)
        _remember(state, category[i], features[i], consumption[i], rules)


@numba.njit(cache=True, inline="always")
def _likeness(state: Array, category: int) -> tuple[int, float]:
    """How many views in a row have had this category, and its fading count among the recent ones."""
    run, recent, fade = 0, 0.0, 1.0
    for back in range(min(int(state[_VIEWS]), RECENT) if category >= 0 else 0):
        if state[_CATEGORIES + back] == category:
            run += run == back
            recent += fade
        fade *= 0.75
    return run, recent


@numba.njit(cache=True, inline="always")
def _recall(state: Array, category: int, features: Array, rules: MemoryRules) -> None:
    out, weights_2f = features[rules.first :], rules.feed_weights_2f
    run, recent = _likeness(state, category)
    out[0], out[1], out[2] = state[_VIEWS] == 0, np.log1p(state[_VIEWS]), np.log1p(state[_SECONDS] / 60)
    out[3], out[4], out[5], out[6] = state[_LAST], state[_STOCK], state[_SURPRISE], state[_FADING]
    out[7] = state[_TOTAL] / (state[_VIEWS] + 4)
    out[8], out[9], out[10], out[11], out[12] = run > 0, np.log1p(run), recent, state[_REPEAT], state[_REPEATS]
    out[13], out[14] = state[_SAMENESS], np.log1p(state[_VIEWS] / 16)
    out[15], out[16] = np.log1p(state[_OWN_SECONDS] / 60), state[_STOCK] - state[_GRIP_STOCK]
    out[17], out[18] = state[_LAST_GRIP], state[_GRIP_STOCK]
    grip, risk = weights_2f[0, -1], weights_2f[1, -1]
    for f in range(len(features)):
        grip, risk = grip + weights_2f[0, f] * features[f], risk + weights_2f[1, f] * features[f]
    out[19], out[20] = min(max(grip, -_MAX_GRIP), _MAX_GRIP), max(risk, 0.0)
    if state[_VIEWS]:
        # Staying through videos that hold everyone says less about the user.
        features[rules.patience] = np.log1p(np.expm1(features[rules.patience]) * state[_RISK] / state[_VIEWS])


@numba.njit(cache=True, inline="always")
def _remember(state: Array, category: int, features: Array, consumption: float, rules: MemoryRules) -> None:
    grip, risk = features[rules.first + _GRIP], features[rules.first + _GRIP + 1]
    surprise = consumption - rules.mean_consumption - features[rules.user] - grip
    run, recent = _likeness(state, category)
    state[_REPEAT], state[_SAMENESS] = run > 0, 0.75 * state[_SAMENESS] + recent
    state[_REPEATS] = 0.75 * state[_REPEATS] + state[_REPEAT]
    state[_VIEWS] += 1
    state[_RISK] += risk
    state[_SECONDS] += 10.0**consumption - 1
    state[_LAST], state[_SURPRISE] = consumption, surprise
    state[_STOCK] = rules.stock_kept * state[_STOCK] + consumption
    state[_OWN_SECONDS] += (10.0**consumption - 1) / 10.0**grip
    state[_LAST_GRIP], state[_GRIP_STOCK] = grip, rules.stock_kept * state[_GRIP_STOCK] + grip
    state[_FADING] = 0.75 * state[_FADING] + surprise
    state[_TOTAL] += surprise
    for back in range(RECENT - 1, 0, -1):
        state[_CATEGORIES + back] = state[_CATEGORIES + back - 1]
    state[_CATEGORIES] = category
