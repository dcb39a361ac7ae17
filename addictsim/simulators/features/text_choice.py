"""Fit the effects of titles and tags, and let validation rows decide whether the features use them."""

from dataclasses import replace

import numpy as np
import polars as pl

from addictsim.basics import Array, Progress, no_progress
from addictsim.logs.sessions import Split
from addictsim.simulators.features import Features, labels_of
from addictsim.simulators.features.encoder import TextEncoder
from addictsim.simulators.features.habits import beyond_category
from addictsim.simulators.features.text import TextEffects, texts_of
from addictsim.stats.intervals import ClusteredEstimate, Interval
from addictsim.stats.small_groups import MIN_USERS

_FEWEST_VALIDATION_VIEWS = 500
"""Where users have too few sessions for this many, training rows also judge. Their effects are from other videos."""


def read_text(
    basis: Features, views: pl.DataFrame, encoder: TextEncoder, limit: int, progress: Progress = no_progress
) -> Features:
    """A basis that was fitted to these views without text, with it. It is used only if it clearly lowers the error."""
    showing, (consumption, left, _, split) = basis.catalog.logged(views), labels_of(views)
    unexplained_n4, train = beyond_category(basis.habits, showing, consumption, left)[:, :-1], split == Split.TRAIN
    unexplained_n4[train, 0] -= basis.effects.foreseen
    texts = texts_of(basis.catalog.videos)
    text = TextEffects.fit(encoder, limit, texts, showing.video, train, unexplained_n4, progress)
    reader, judges = basis.with_text(views, text, used=True), split == Split.VALIDATION
    if judges.sum() < _FEWEST_VALIDATION_VIEWS:
        judges |= train

    def errors(own: Features) -> Array:
        expected = own.habits.expected_consumption(showing[judges], own.fitted_habits(views)[1][judges])
        return (consumption[judges] - expected) ** 2

    before, user = errors(basis), showing.user[judges]
    change: Interval | None = ClusteredEstimate.mean((errors(reader) - before) / (before.mean() or 1), user).interval()
    used, shown = change is not None and change.high < 0, change if len(np.unique(user)) >= MIN_USERS else None
    reading = text.reading.model_copy(update={"used": used, "error_change": shown})
    return replace(reader if used else basis, text=replace(text, reading=reading))
