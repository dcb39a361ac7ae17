"""The audit. Here is the catalogue: what is known of users and videos without any watch time, and their codes."""

import hashlib
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np
import polars as pl

from addictsim.basics import Array, Rows
from addictsim.logs import DURATION_SECONDS

UNKNOWN = -1
"""The code of a user, video, category or surface that the log lacks. Model tables keep their last row for it."""

DURATION_BANDS = 20


@dataclass(frozen=True)
class Showing(Rows):
    """Videos put in front of users, as codes."""

    user: Array
    video: Array
    category: Array
    surface: Array
    duration_seconds: Array

    @property
    def duration_band(self) -> Array:
        """Half-octaves from 2 seconds to about half an hour."""
        return np.clip(2 * np.log2(self.duration_seconds) - 2, 0, DURATION_BANDS - 1).astype(np.int64)


@dataclass(frozen=True)
class Catalog:
    """A log's users, videos, categories and surfaces, by code."""

    users: pl.DataFrame
    """By `user` code: `user_id`, and the `surface` that the user is on most."""
    videos: pl.DataFrame
    """By `video` code: `video_id`, `duration_seconds`, `category`, `title` and `tags`."""
    categories: list[str]
    surfaces: list[str]
    """The commonest first, as only the first few have features of their own."""
    fitted: Catalog | None = None
    """The catalog that models were fitted to, where this one goes on with newcomers."""

    @classmethod
    def of(cls, views: pl.DataFrame) -> Catalog:
        """Of views with `user` and `video` codes."""
        views = _with_labels(views)
        usual = views.group_by("user", "surface").agg(pl.col.user_id.first(), pl.len())
        users = usual.sort("user", "len", "surface").unique("user", keep="last", maintain_order=True)
        labels = pl.col("video_id", "category", "title", "tags").drop_nulls().first()
        videos = views.group_by("video").agg(labels, pl.col.duration_seconds.max()).sort("video")
        categories = views["category"].drop_nulls().unique().sort().to_list()
        counts = views["surface"].drop_nulls().value_counts()
        surfaces = counts.sort("count", "surface", descending=[True, False])["surface"].to_list()
        videos = videos.select("video_id", DURATION_SECONDS, "category", "title", "tags")
        return cls(users.select("user_id", "surface"), videos, categories, surfaces)

    def logged(self, views: pl.DataFrame) -> Showing:
        """The log's own rows."""
        views = _with_labels(views)
        return Showing(
            views["user"].to_numpy(),
            views["video"].to_numpy(),
            encode(views["category"], self.categories),
            encode(views["surface"], self.surfaces),
            views.select(DURATION_SECONDS).to_series().to_numpy(),
        )

    def extended(self, users: pl.DataFrame, videos: pl.DataFrame) -> Catalog:
        """With these after the last codes. Categories, surfaces and what stands for the unknown stay as they are."""
        usual = self._user_surface[UNKNOWN]
        users = users.with_columns(pl.col.surface.fill_null(pl.lit([*self.surfaces, None][usual], pl.String)))
        tables = (pl.concat(pair, rechunk=False) for pair in ((self.users, users), (self.videos, videos)))
        wider = Catalog(next(tables), next(tables), self.categories, self.surfaces, self.fitted or self)
        added = {
            "video_category": encode(videos["category"], self.categories),
            "_user_surface": encode(users["surface"], self.surfaces),
            "_duration_seconds": videos["duration_seconds"].to_numpy(),
        }
        # The cached properties are filled in from this catalog's, as working them out afresh can take seconds.
        vars(wider).update(
            {name: np.insert(getattr(self, name), -1, values) for name, values in added.items()},
            _user_index=ChainMap(self._user_index, dict(zip(users["user_id"], count(len(self.users))))),
            _video_index=ChainMap(self._video_index, dict(zip(videos["video_id"], count(len(self.videos))))),
        )
        return wider

    def draw_keys(self, of: str, codes: Array) -> Array:
        """Keys for random draws, of a "user" or a "video": the code or, as a newcomer's depends on who else came, a
        hash of their id."""
        ids, fitted = (getattr(own, f"{of}s")[f"{of}_id"] for own in (self, self.fitted or self))
        keys, new = codes.astype(np.int64), codes >= len(fitted)
        distinct, index = np.unique(codes[new], return_inverse=True)
        digests = (hashlib.blake2b(name.encode(), digest_size=7).digest() for name in ids.gather(distinct))
        keys[new] = np.array([1 << 56 | int.from_bytes(digest) for digest in digests], np.int64)[index]
        return keys

    def show(self, user: Array, video: Array) -> Showing:
        """Any pairs of codes, on the user's usual surface. An unknown video has the median duration."""
        return Showing(user, video, self.video_category[video], self._user_surface[user], self._duration_seconds[video])

    def user_codes(self, ids: Sequence[str]) -> Array:
        """`UNKNOWN` for an id that the log lacks."""
        return np.array([self._user_index.get(user_id, UNKNOWN) for user_id in ids], np.int32)

    def video_codes(self, ids: Sequence[str]) -> Array:
        """`UNKNOWN` for an id that the log lacks."""
        return np.array([self._video_index.get(video_id, UNKNOWN) for video_id in ids], np.int32)

    @cached_property
    def video_category(self) -> Array:
        """By video code, and last for an unknown video."""
        return np.append(encode(self.videos["category"], self.categories), np.int32(UNKNOWN))

    @cached_property
    def _user_surface(self) -> Array:
        codes = encode(self.users["surface"], self.surfaces)
        return np.append(codes, np.int32(np.bincount(codes + 1).argmax() - 1))

    @cached_property
    def _duration_seconds(self) -> Array:
        seconds = self.videos["duration_seconds"].to_numpy()
        return np.append(seconds, np.median(seconds))

    @cached_property
    def _user_index(self) -> dict[str, int]:
        return {user_id: code for code, user_id in enumerate(self.users["user_id"])}

    @cached_property
    def _video_index(self) -> dict[str, int]:
        return {video_id: code for code, video_id in enumerate(self.videos["video_id"])}


def encode(labels: pl.Series, levels: Sequence[str]) -> Array:
    """Each label's place among the levels, or `UNKNOWN`."""
    return labels.cast(pl.Enum(levels), strict=False).to_physical().cast(pl.Int32).fill_null(UNKNOWN).to_numpy()


def _with_labels(views: pl.DataFrame) -> pl.DataFrame:
    absent = [name for name in ("category", "title", "tags", "surface") if name not in views.columns]
    return views.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
