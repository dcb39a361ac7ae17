"""Views with their click scores, stock and preference."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from addictsim.addiction.carryover.feed import keys_by_code
from addictsim.addiction.catalog import Catalog
from addictsim.addiction.nfm import ClickModel, auc, fit_click_model
from addictsim.addiction.utility import UtilityConfig, with_utility_terms
from addictsim.basics import Array
from addictsim.logs import Log
from addictsim.logs.keys import keys_of, places
from addictsim.logs.sessions import positions
from addictsim.stats.intervals import Interval


def with_scores(log: Log, scores: Array | None, config: UtilityConfig) -> Log:
    """Without scores the log has its own, which `own_score` marks."""
    views = log.views if scores is None else log.views.with_columns(click_score=scores)
    return replace(log, views=with_utility_terms(views.with_columns(own_score=scores is None), config))


def click_auc(views: pl.DataFrame) -> Interval | None:
    """The NFM's."""
    return (
        None if views["own_score"][0] else auc(*(views[name].to_numpy() for name in ("click", "click_score", "user")))
    )


def video_keys(views: pl.DataFrame) -> Array:
    """By `video` code."""
    return keys_by_code(views, "video")


@dataclass(frozen=True)
class Models:
    """What a sample teaches about views, in a form that applies to any partition."""

    keys: Array
    """Of the sample's videos, sorted."""
    codes: Array
    """Each key's `video` code in the sample, and then -1."""
    labels: Catalog
    """With no users and no videos."""
    clicks: ClickModel | None
    """None where the log has its own click scores."""
    scored_users: pl.DataFrame
    """The sample's users in order of `key`, with the `first` of their rows in `scores` and their number of `views`."""
    scores: Array
    """Of the sample's views, each by the fold that never saw it."""

    @classmethod
    def fit(cls, sample: Log, seed: int) -> "Models":
        views, keys, catalog = sample.views, video_keys(sample.views), Catalog.of(sample.views)
        clicks, scores = None, np.zeros(0)
        if "click_score" not in views.columns:
            clicks, scores = fit_click_model(catalog, catalog.logged(views), views["click"].to_numpy(), seed)
        counts = np.bincount(views["user"].to_numpy())
        users = pl.DataFrame(
            {"key": keys_of(sample.profiles["user_id"]), "first": counts.cumsum() - counts, "views": counts}
        )
        labels, order = replace(catalog, users=pl.DataFrame(), videos=pl.DataFrame()), np.argsort(keys)
        return cls(keys[order], np.append(order, -1), labels, clicks, users.sort("key"), scores)

    def click_scores(self, log: Log, videos: Array) -> Array | None:
        """No view's score has seen its label. `videos` holds the log's video keys."""
        if self.clicks is None:
            return None
        keys, counts = keys_of(log.profiles["user_id"]), np.bincount(log.views["user"].to_numpy())
        known_keys, first, known_counts = (column.to_numpy() for column in self.scored_users)
        found = places(known_keys, keys)
        is_scored = (found >= 0) & (known_counts[found] == counts)  # the sample has only some of a heavy user's views
        rows, scores = np.repeat(is_scored, counts), np.empty(len(log.views))
        scores[rows] = self.scores[np.repeat(first[found], counts)[rows] + positions(counts[is_scored])]
        if not is_scored.all():
            showing = self.labels.logged(log.views)
            showing = replace(showing, video=self.codes[places(self.keys, videos)][showing.video])
            scores[~rows] = self.clicks.score_new_users(showing[~rows], log.views["click"].to_numpy()[~rows], keys)
        return scores
