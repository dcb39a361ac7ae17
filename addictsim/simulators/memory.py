"""What a session has been like so far. The same two functions serve logged history and simulated views."""

import numba
import numpy as np

from addictsim.addiction.utility import LONG_MEMORY_SIGMA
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
]
"""The last two are `log_minutes` and `long_stock` as they would be had every video been of average appeal. A keen
mood raises both pairs and a policy only the first, so with these held fixed a model does not confuse the two."""
RECENT = 8
# A state row holds these, then the categories of the RECENT latest views, newest first.
_VIEWS, _SECONDS, _LAST, _STOCK, _SURPRISE, _FADING, _TOTAL, _REPEAT, _REPEATS, _SAMENESS = range(10)
_OWN_SECONDS, _OWN_STOCK, _CATEGORIES = range(10, 13)
_WIDTH, _FEATURES = _CATEGORIES + RECENT, len(MEMORY_NAMES)


def new_state(sessions: int) -> Array:
    """Of sessions that have not begun."""
    return np.zeros((sessions, _WIDTH))


@numba.njit(cache=True, nogil=True)
def recall(state: Array, rows: Array, category: Array) -> Array:
    """The features named in MEMORY_NAMES for the next view of each of these sessions."""
    out = np.empty((len(rows), _FEATURES), np.float32)
    for i, row in enumerate(rows):
        _recall(state[row], category[i], out[i])
    return out


@numba.njit(cache=True, nogil=True)
def remember(state: Array, rows: Array, category: Array, consumption: Array, expected: Array, appeal: Array) -> None:
    """Add one view to each of these sessions."""
    for i, row in enumerate(rows):
        _remember(state[row], category[i], consumption[i], expected[i], appeal[i])


@numba.njit(cache=True, nogil=True)
def recall_logged(position: Array, category: Array, consumption: Array, expected: Array, appeal: Array) -> Array:
    """The features before each view of consecutive logged sessions."""
    out, state = np.empty((len(position), _FEATURES), np.float32), np.zeros(_WIDTH)
    for i in range(len(position)):
        if position[i] == 0:
            state[:] = 0
        _recall(state, category[i], out[i])
        _remember(state, category[i], consumption[i], expected[i], appeal[i])
    return out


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
def _recall(state: Array, category: int, out: Array) -> None:
    run, recent = _likeness(state, category)
    out[0], out[1], out[2] = state[_VIEWS] == 0, np.log1p(state[_VIEWS]), np.log1p(state[_SECONDS] / 60)
    out[3], out[4], out[5], out[6] = state[_LAST], state[_STOCK], state[_SURPRISE], state[_FADING]
    out[7] = state[_TOTAL] / (state[_VIEWS] + 4)
    out[8], out[9], out[10], out[11], out[12] = run > 0, np.log1p(run), recent, state[_REPEAT], state[_REPEATS]
    out[13], out[14] = state[_SAMENESS], np.log1p(state[_VIEWS] / 16)
    out[15], out[16] = np.log1p(state[_OWN_SECONDS] / 60), state[_OWN_STOCK]


@numba.njit(cache=True, inline="always")
def _remember(state: Array, category: int, consumption: float, expected: float, appeal: float) -> None:
    surprise = consumption - expected
    run, recent = _likeness(state, category)
    state[_REPEAT], state[_SAMENESS] = run > 0, 0.75 * state[_SAMENESS] + recent
    state[_REPEATS] = 0.75 * state[_REPEATS] + state[_REPEAT]
    state[_VIEWS] += 1
    state[_SECONDS] += 10.0**consumption - 1
    state[_LAST], state[_SURPRISE] = consumption, surprise
    state[_STOCK] = (1 - LONG_MEMORY_SIGMA) * state[_STOCK] + consumption
    state[_OWN_SECONDS] += (10.0**consumption - 1) / 10.0**appeal
    state[_OWN_STOCK] = (1 - LONG_MEMORY_SIGMA) * state[_OWN_STOCK] + consumption - appeal
    state[_FADING] = 0.75 * state[_FADING] + surprise
    state[_TOTAL] += surprise
    for back in range(RECENT - 1, 0, -1):
        state[_CATEGORIES + back] = state[_CATEGORIES + back - 1]
    state[_CATEGORIES] = category
