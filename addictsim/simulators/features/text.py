"""What a video's title and tags say of how it is watched: a ridge regression on their frozen sentence embedding.

The result is the starting point of the video's habits, which its own views then correct. So it is part of the video's
grip, and a policy that shows other videos moves it.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from safetensors.numpy import load_file, save_file

from addictsim.basics import Array, InputError, Progress
from addictsim.logs.sessions import Split
from addictsim.simulators.config import TextReading
from addictsim.simulators.features.encoder import MAX_TOKENS, TextEncoder, open_encoder

FEWEST_VIDEOS = 50
"""With fewer videos that have text and a training view, nothing could be learned, and no model is loaded."""
FOLDS = 10
_PENALTIES = np.array([np.inf, *10.0 ** np.arange(3, -2.1, -0.5)])
_HALF_WEIGHT_VIEWS = 10
"""Videos with one text still differ, so beyond about this many views a video says little more about its text."""
_TABLES = ("weights_d4", "centre_d", "probe_d", "by_video_v4")


def texts_of(videos: pl.DataFrame) -> pl.Series:
    """Each row's title and tags as one text, or null. The table may lack either column."""
    parts = [pl.col(name) for name in ("title", "tags") if name in videos.columns]
    text = pl.concat_str(parts, separator=" | ", ignore_nulls=True) if parts else pl.lit("")
    text = text.str.strip_chars().str.head(16 * MAX_TOKENS).replace("", None)
    return videos.with_columns(text=text)["text"]


def has_text(views: pl.LazyFrame) -> bool:
    """Whether the training views have enough text to learn from."""
    labels = pl.col("^(title|tags)$").drop_nulls().first()
    texts = texts_of(views.filter(pl.col.split == Split.TRAIN).group_by("video").agg(labels).collect()).drop_nulls()
    return len(texts) >= FEWEST_VIDEOS and texts.n_unique() > 1


@dataclass(frozen=True)
class TextEffects:
    """What text adds to each of `habits.OUTCOMES`."""

    model: str
    limit: int
    """The most texts that are encoded at a time."""
    reading: TextReading
    weights_d4: Array
    centre_d: Array
    probe_d: Array
    """That of the encoder."""
    by_video_v4: Array
    """For the catalogue's videos, each from a fit to other videos: none has seen its own views, as if it were new."""

    @classmethod
    def fit(
        cls,
        encoder: TextEncoder,
        limit: int,
        texts: pl.Series,
        video: Array,
        train: Array,
        unexplained_n4: Array,
        progress: Progress,
    ) -> TextEffects:
        """`texts` is by video code, and the arrays are by view. Only training views' outcomes are read."""
        views, shown = (np.bincount(own, minlength=len(texts)) for own in (video[train], video))
        chosen = _chosen_texts(texts, views, shown, limit)
        text = texts.cast(pl.Enum(chosen), strict=False).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
        vectors_td = encoder.encode(chosen.to_list(), progress).astype(float)

        # The videos of one text and one fold are one row of the regression.
        read, fold = np.flatnonzero(text >= 0), np.arange(len(texts)) % FOLDS
        cells, cell = np.unique(text[read] * FOLDS + fold[read], return_inverse=True)
        share = 1 / (views[read] + _HALF_WEIGHT_VIEWS)
        totals_v4 = [np.bincount(video[train], own, len(texts))[read] for own in unexplained_n4[train].T]
        weight = np.bincount(cell, views[read] * share)
        sums_c4 = np.stack([np.bincount(cell, own * share) for own in totals_v4], axis=1)
        sums_c4 -= weight[:, None] * sums_c4.sum(0) / weight.sum()
        centre_d = np.bincount(cells // FOLDS, weight) @ vectors_td / weight.sum()
        weights_d4, by_cell_c4 = _ridge((vectors_td - centre_d)[cells // FOLDS], weight, sums_c4, cells % FOLDS)
        by_video_v4 = np.zeros((len(texts), sums_c4.shape[1]), np.float32)
        by_video_v4[read] = by_cell_c4[cell]
        reading = TextReading(texts=texts.drop_nulls().n_unique(), encoded=len(chosen))
        return cls(encoder.model, limit, reading, weights_d4, centre_d, encoder.probe_d, by_video_v4)

    def of_new(self, videos: pl.DataFrame) -> Array:
        """Video × outcome, for videos that the catalogue lacks. The model is loaded only if one of them has text."""
        texts = texts_of(videos)
        effects_v4 = np.zeros((len(texts), self.weights_d4.shape[1]))
        first = texts.drop_nulls().unique(maintain_order=True).head(self.limit)
        if len(first):
            is_read = texts.is_in(first.implode()).fill_null(False)
            vectors_vd = self._encoder().encode(texts.filter(is_read).to_list())
            effects_v4[is_read.to_numpy()] = (vectors_vd - self.centre_d) @ self.weights_d4
        return effects_v4

    def save(self, folder: Path) -> None:
        """Into the folder of a basis."""
        arrays = {name: np.ascontiguousarray(getattr(self, name)) for name in _TABLES}
        save_file(arrays, folder / "text.safetensors")
        stored = {"model": self.model, "limit": self.limit, "reading": self.reading.model_dump()}
        (folder / "text.json").write_text(json.dumps(stored))

    @classmethod
    def load(cls, folder: Path) -> TextEffects | None:
        """What `save` wrote, if the basis has it."""
        if not (folder / "text.json").exists():
            return None
        stored = json.loads((folder / "text.json").read_text())
        reading = TextReading(**stored["reading"])
        return cls(stored["model"], stored["limit"], reading, **load_file(folder / "text.safetensors"))

    def _encoder(self) -> TextEncoder:
        # A client of the service reads these errors, so they do not name the model's folder.
        fix = "Make it available as it was, or train again with --fast-text-model none."
        try:
            encoder = open_encoder(self.model)
        except InputError as error:
            raise InputError(
                f"New videos' titles and tags need the run's text model, which cannot load. {fix}"
            ) from error
        if encoder.probe_d.shape != self.probe_d.shape or not np.allclose(encoder.probe_d, self.probe_d, atol=1e-3):
            raise InputError(f"The text model has changed since the run's fast simulator was trained. {fix}")
        return encoder


def _chosen_texts(texts: pl.Series, training_views: Array, views: Array, limit: int) -> pl.Series:
    """In turns, the texts that teach the most and those of the most-shown videos that training did not see."""
    counts = pl.DataFrame({"text": texts, "taught": training_views, "needed": views * (training_views == 0)})
    counts = counts.drop_nulls("text").group_by("text").sum().sort("text")
    # Shuffled, or ties would favour the start of the alphabet.
    counts = counts[np.random.default_rng(0).permutation(len(counts))]
    places = (pl.when(pl.col(by) > 0).then(pl.col(by).rank("ordinal", descending=True)) for by in ("taught", "needed"))
    return counts.sort(pl.min_horizontal(places), -pl.col.taught, maintain_order=True)["text"].head(limit)


def _ridge(inputs_cd: Array, weight: Array, sums_c4: Array, fold: Array) -> tuple[Array, Array]:
    """The fit to all rows, and each row's forecast by the other folds, under each outcome's best penalty."""
    folds = [np.flatnonzero(fold == number) for number in range(FOLDS)]
    grams = [(inputs_cd[rows].T * weight[rows]) @ inputs_cd[rows] for rows in folds]
    gram, scores_d4 = np.sum(grams, axis=0), inputs_cd.T @ sums_c4
    penalties = _PENALTIES * max(np.trace(gram) / weight.sum(), 1e-12)

    def solutions(own_gram: Array, own_scores_d4: Array) -> Array:
        values, vectors = np.linalg.eigh(own_gram)
        return vectors @ (vectors.T @ own_scores_d4 / (values.clip(0) + penalties[:, None])[..., None])

    forecasts_pc4 = np.zeros((len(penalties), *sums_c4.shape))
    for rows, own in zip(folds, grams, strict=True):
        forecasts_pc4[:, rows] = inputs_cd[rows] @ solutions(gram - own, scores_d4 - inputs_cd[rows].T @ sums_c4[rows])
    best = (forecasts_pc4 * (weight[:, None] * forecasts_pc4 - 2 * sums_c4)).sum(1).argmin(0)
    outcomes = np.arange(len(best))
    return solutions(gram, scores_d4)[best, :, outcomes].T, forecasts_pc4[best, :, outcomes].T
