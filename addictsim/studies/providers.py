"""What the platform offers: the providers that re-rankers spread exposure over, and a feed that is not personalised."""

from dataclasses import dataclass

import numba
import numpy as np
import polars as pl

from addictsim.addiction import Showing
from addictsim.basics import Array, InputError
from addictsim.logs.sessions import Split, positions
from addictsim.simulators.features import Features
from addictsim.simulators.rollout import streams, uniform


@dataclass(frozen=True)
class Categories:
    """Categories as the providers. Codes start at 1, and 0 is unknown."""

    basis: Features

    def codes(self, showing: Showing) -> Array:
        """Each video's provider."""
        return showing.category + 1

    @property
    def views(self) -> Array:
        """Each provider's training views."""
        seen = self.basis.habits.tables["category_views"]
        return np.pad(seen, (0, len(self.basis.catalog.categories) + 1 - len(seen)))

    def own_views(self, showing: Showing) -> Array:
        """Each user's views of each video's provider, before the test."""
        return self.basis.habits.views("user_category", showing)


@dataclass(frozen=True)
class Creators:
    """Creators as the providers, with the members of `Categories`."""

    by_video: Array
    """By video code, and last for an unknown video."""
    views: Array
    pairs: Array
    """Each user and creator that met before the test, as user << 32 | creator, in rising order."""
    pair_views: Array

    @classmethod
    def of(cls, basis: Features, views: pl.DataFrame) -> Creators:
        """From the log that `basis` was fitted to."""
        if "creator" not in views.columns or views["creator"].drop_nulls().n_unique() < 2:
            raise InputError(
                "--providers creator needs a log with two or more creators: audit it with --column creator=SOURCE."
            )
        named = views.group_by("video").agg(pl.col.creator.min()).with_columns(pl.col.creator.rank("dense"))
        by_video = np.zeros(len(basis.catalog.videos) + 1, np.int32)
        by_video[named["video"].to_numpy()] = named["creator"].fill_null(0).to_numpy()
        user, video, split = (views[name].to_numpy() for name in ("user", "video", "split"))
        creator = by_video[video]
        pairs = np.unique((user.astype(np.int64) << 32 | creator)[split != Split.TEST], return_counts=True)
        return cls(by_video, np.bincount(creator[split == Split.TRAIN], minlength=by_video.max() + 1), *pairs)

    def codes(self, showing: Showing) -> Array:
        """Each video's provider."""
        return self.by_video[showing.video]

    def own_views(self, showing: Showing) -> Array:
        """Each user's views of each video's provider, before the test."""
        wanted = showing.user.astype(np.int64) << 32 | self.codes(showing)
        place = np.searchsorted(self.pairs, wanted).clip(max=len(self.pairs) - 1)
        return np.where(self.pairs[place] == wanted, self.pair_views[place], 0)


def unpersonalised(basis: Features, stream: Array, lengths: Array) -> Array:
    """Video codes for feeds of these lengths, end to end. Nothing but each feed's stream of draws decides them.

    Videos are drawn by their popularity with everyone. The feed stays in a category as often as the platform's does
    beyond what users' tastes explain, or a study would count the loss of those runs as an effect of personalisation.
    """
    category = basis.catalog.video_category[: len(basis.popularity)] + 1
    videos = np.argsort(category, kind="stable").astype(np.int32)
    edges = np.append(0, np.cumsum(np.bincount(category, basis.popularity)))
    stream_n, position = np.repeat(stream, lengths), positions(lengths)
    draws_2n = np.stack([uniform(streams(stream_n, position, key)) for key in (8, 9)])
    # The logged feed that it is compared with is made of whole sessions, and a run ends with each of them.
    stickiness = basis.stickiness * (1 - 1 / basis.habits.session_lengths.mean())
    return videos[_draw(np.cumsum(basis.popularity[videos]), edges, stickiness, position, draws_2n)]


@numba.njit(cache=True, nogil=True)
def _draw(popularity: Array, edges: Array, stickiness: float, position: Array, draws_2n: Array) -> Array:
    """Places in the running `popularity`, of which category k holds the part from edges[k] to edges[k + 1]."""
    places, last, total = np.empty(len(position), np.int64), 0, popularity[-1]
    for i in range(len(position)):
        point = draws_2n[0, i] * total
        if position[i] > 0 and last > 0 and draws_2n[1, i] < abs(stickiness):
            start, width = edges[last], edges[last + 1] - edges[last]
            if stickiness > 0:
                point = start + draws_2n[0, i] * width
            elif width < total:
                point = (start + width + draws_2n[0, i] * (total - width)) % total
        places[i] = np.searchsorted(popularity, point, "right")
        last = np.searchsorted(edges, point, "right") - 1
    return places
