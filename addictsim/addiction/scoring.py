"""Views with their click scores, stock and preference, for a log in memory or a partition of a streamed one."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from addictsim.addiction.carryover.feed import keys_by_code, levels_of
from addictsim.addiction.catalog import Catalog
from addictsim.addiction.nfm import StreamingClicks, auc, fit_click_model
from addictsim.addiction.utility import UtilityConfig, with_utility_terms
from addictsim.basics import Array, Interval
from addictsim.logs.keys import keys_of, places
from addictsim.logs.table import Log


def score_whole(log: Log, config: UtilityConfig, seed: int) -> Log:
    """Of views in session order."""
    views, scores = log.views, None
    if "click_score" not in views.columns:
        catalog = Catalog.of(views)
        _, scores = fit_click_model(catalog, catalog.logged(views), views["click"].to_numpy(), seed)
    return with_scores(log, scores, config)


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
    clicks: StreamingClicks | None

    @classmethod
    def fit(cls, sample: Log, config: UtilityConfig, seed: int) -> "Models":
        views, keys, clicks = sample.views, video_keys(sample.views), None
        labels = Catalog(pl.DataFrame(), pl.DataFrame(), levels_of(views, "category"), levels_of(views, "surface"))
        if "click_score" not in views.columns:
            catalog = replace(labels, users=sample.profiles, videos=pl.DataFrame({"key": keys}))
            users = keys_of(sample.profiles["user_id"])
            clicks = StreamingClicks.fit(catalog, labels.logged(views), views["click"].to_numpy(), users, seed)
        order = np.argsort(keys)
        return cls(keys[order], np.append(order, -1), labels, clicks)

    def click_scores(self, log: Log, videos: Array) -> Array | None:
        """`videos` holds the log's video keys."""
        if self.clicks is None:
            return None
        showing = self.labels.logged(log.views)
        showing = replace(showing, video=self.codes[places(self.keys, videos)][showing.video])
        return self.clicks.score(showing, log.views["click"].to_numpy(), keys_of(log.profiles["user_id"]))
