"""The sums that one played session adds to a study. Every outcome is a function of their totals."""

import numba
import numpy as np
import polars as pl

from addictsim.addiction.catalog import Showing
from addictsim.addiction.regression import Sums
from addictsim.addiction.utility import UtilityConfig, to_seconds, with_utility_terms
from addictsim.basics import Array
from addictsim.logs.sessions import positions
from addictsim.simulators.basis import FEATURE_NAMES
from addictsim.simulators.rollout import Played

WATCHED_FEATURES = {
    "expected_consumption": "appeal",
    "full_consumption": "duration",
    "video_views": "popularity",
    "log_position": "position",
    "long_stock": "stock",
    "category_run": "category run",
    "recent_repeats": "repeats",
}
"""The features by which a policy can take a simulator away from its training data."""
KEPT_COLUMNS = [FEATURE_NAMES.index(name) for name in WATCHED_FEATURES]

PLAYS, MINUTES, VIEWS, LONG, RAN_OUT, PREFERENCE, CHANGED, RERANKED = range(8)
VARIETY, PAIRED, REPEATS, NEIGHBOURS, ECHO, ECHO_SCALE, OUTSIDE = range(8, 15)
OUTSIDE_BY_FEATURE = slice(15, 15 + len(WATCHED_FEATURES))
MOMENTS = slice(OUTSIDE_BY_FEATURE.stop, OUTSIDE_BY_FEATURE.stop + 12)
"""X'W(X, y) of the addiction regression, 3 × 4."""
WIDTH = MOMENTS.stop


def tally(
    played: Played, showing: Showing, click_score: Array, support_2f: Array, long_minutes: float, config: UtilityConfig
) -> Array:
    """Session × sum. `showing` and `click_score` are those of the feeds; `support_2f` bounds each watched feature."""
    sums, session = np.zeros((len(played.views), WIDTH)), np.repeat(np.arange(len(played.views)), played.views)
    columns = {
        "user": session,
        "position": positions(played.views),
        "session_length": played.views.astype(np.int32)[session],
        "watch_seconds": to_seconds(played.consumption),
        "duration_seconds": showing.duration_seconds[played.source],
        "click_score": click_score[played.source],
    }
    views = with_utility_terms(pl.DataFrame(columns), config)
    sums[:, MOMENTS] = Sums.of(views).moments_u44[:, :3].reshape(-1, 12)
    sums[:, PLAYS], sums[:, VIEWS], sums[:, RAN_OUT] = 1, played.views, ~played.left
    sums[:, MINUTES] = np.bincount(session, columns["watch_seconds"]) / 60
    sums[:, LONG] = sums[:, MINUTES] > long_minutes + 1e-6  # a session cut at just this length is not long
    sums[:, PREFERENCE] = np.bincount(session, views["preference"].to_numpy())
    surprise = played.consumption - played.features[:, 0]
    _patterns(sums, played.views, showing.category[played.source], surprise)
    _outside(sums, session, played.features, support_2f)
    return sums


@numba.njit(cache=True, nogil=True)
def _patterns(sums: Array, views: Array, category: Array, surprise: Array) -> None:
    start, counts = 0, np.zeros(category.max() + 1)
    for s, length in enumerate(views):
        known, alike = 0, 0.0
        for i in range(start, start + length):
            if category[i] >= 0:
                known, alike = known + 1, alike + counts[category[i]]
                counts[category[i]] += 1
                if i > start and category[i - 1] >= 0:
                    sums[s, NEIGHBOURS] += 1
                    sums[s, REPEATS] += category[i] == category[i - 1]
        for code in category[start : start + length]:
            if code >= 0:
                counts[code] = 0
        if known > 1:
            sums[s, PAIRED], sums[s, VARIETY] = 1, 1 - alike / (known * (known - 1) / 2)
        # As in the audit's test: the last view is dropped, since leaving depends on it, and the rest are centred.
        n = length - 1
        if n > 2:
            mean, squares, products = surprise[start : start + n].mean(), 0.0, 0.0
            for i in range(start, start + n):
                squares += (surprise[i] - mean) ** 2
                products += (surprise[i] - mean) * (surprise[i - 1] - mean) if i > start else 0.0
            sums[s, ECHO] = products + squares / n
            # What ECHO would be, to first order, for each unit of carry-over.
            sums[s, ECHO_SCALE] = squares / (n - 1) * (n - 1 - (4 * n - 6) / n + 2 * (n - 1) * (n - 2) / n**2)
        start += length


@numba.njit(cache=True, nogil=True)
def _outside(sums: Array, session: Array, features: Array, support_2f: Array) -> None:
    for i, s in enumerate(session):
        far = False
        for f in range(features.shape[1]):
            if not support_2f[0, f] <= features[i, f] <= support_2f[1, f]:
                sums[s, OUTSIDE + 1 + f] += 1
                far = True
        sums[s, OUTSIDE] += far
