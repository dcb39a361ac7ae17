"""Everything that simulators and rankings share, fitted with no test row: bins, habits, the NFM, and a, b and w."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from safetensors.numpy import load_file, save_file

from addictsim.addiction import UNKNOWN, Catalog, Showing
from addictsim.addiction.groups import is_known_age
from addictsim.addiction.utility import (
    LONG_MEMORY_SIGMA,
    Sums,
    UtilityConfig,
    fit_pooled,
    fit_users,
    to_consumption,
    with_utility_terms,
)
from addictsim.addiction.utility.nfm import ClickModel, fit_click_model
from addictsim.addiction.utility.shrinkage import shrink
from addictsim.basics import Array
from addictsim.logs.sessions import Split
from addictsim.simulators.features.bins import Bins
from addictsim.simulators.features.effects import Effects, on_history
from addictsim.simulators.features.habits import HABIT_NAMES, Habits, fit_habits
from addictsim.simulators.features.memory import MEMORY_NAMES, MemoryRules, recall_logged
from addictsim.simulators.features.text import TextEffects
from addictsim.simulators.interface import Context, Logged
from addictsim.simulators.linear import fit_linear, standardisation

MAX_SURFACES = 8
FEATURE_NAMES = [
    *HABIT_NAMES,
    *MEMORY_NAMES,
    "full_consumption",
    "expected_consumption",
    "patience",
    "minor",
    "log_age",
    *(f"surface_{code}" for code in range(MAX_SURFACES)),
]
HISTORY_OF_GRIP = [FEATURE_NAMES.index(name) for name in ("last_grip", "grip_stock")]
_CONTENT = [name for name in HABIT_NAMES if name.startswith(("video_", "user_category_", "user_duration_"))]
_CONTENT += ["full_consumption", "same_category", "category_run", "category_recent"]
"""What the choice of this video decides."""
_GRIP_VIEWS = 300_000


@dataclass(frozen=True)
class Features:
    """What was fitted, and the features that it gives to logged and simulated views."""

    catalog: Catalog
    profiles: pl.DataFrame
    utility: UtilityConfig
    bins: Bins
    habits: Habits
    clicks: ClickModel
    coefficients: Array
    """Each user's a, b and w, and in the last row, for unknown users, the pooled ones."""
    effects: Effects
    feed_weights_2f: Array
    """The features and 1 → the view's grip, and its relative risk of leaving."""
    stickiness: float = 0.0
    """The chance that the feed stays in a category on purpose or, below zero, that it leaves one on purpose."""
    text: TextEffects | None = None
    """Where titles and tags were read, whether or not they are used."""

    @property
    def used_text(self) -> TextEffects | None:
        """`text`, if it is part of the videos' habits."""
        return self.text if self.text and self.text.reading.used else None

    @cached_property
    def popularity(self) -> Array:
        """By video code, the training views of each video that this was fitted to."""
        videos = np.arange(len((self.catalog.fitted or self.catalog).videos), dtype=np.int32)
        return self.habits.views("video", self.catalog.show(np.zeros_like(videos), videos))

    def features(self, showing: Showing, habits: Array, position: Array) -> Array:
        """Those in FEATURE_NAMES, with zeros for the session's memory to fill in."""
        levels = [to_consumption(showing.duration_seconds), self.habits.expected_consumption(showing, habits)]
        levels.append(self.habits.patience(habits, position))
        surface = showing.surface[:, None] == np.arange(MAX_SURFACES)
        memory = np.zeros((len(showing), len(MEMORY_NAMES)), np.float32)
        blocks = [habits, memory, np.stack(levels, axis=1), self._ages[showing.user], surface]
        return np.concatenate(blocks, axis=1, dtype=np.float32)

    @cached_property
    def memory_rules(self) -> MemoryRules:
        """For the functions that fill in the session's memory."""
        columns = map(FEATURE_NAMES.index, (MEMORY_NAMES[0], "user_consumption", "patience"))
        mean = float(self.habits.tables["mean_consumption"][0])
        return MemoryRules(self.feed_weights_2f, mean, 1 - LONG_MEMORY_SIGMA, *columns)

    @cached_property
    def _ages(self) -> Array:
        """By user code: whether they are a minor, and their log age less that of 30. An unknown age counts as 30."""
        age = np.full(len(self.catalog.users) + 1, np.nan)
        if "age" in self.profiles.columns and self.profiles["age"].dtype.is_numeric():
            age[:-1] = self.profiles["age"].cast(pl.Float64).to_numpy()
        age = np.where(is_known_age(age), age, 30.0)
        return np.column_stack([age < 18, np.log(age / 30)]).astype(np.float32)

    def logged(self, views: pl.DataFrame) -> Logged:
        """Every view of the log that this was fitted to, with the features that it had at the time."""
        showing = self.catalog.logged(views)
        logged = self.replayed(views, showing, self.fitted_habits(views)[1])
        logged.luck[logged.split == Split.TRAIN] = self.effects.luck
        return logged

    def of_new_users(self, views: pl.DataFrame, rows: Array) -> Logged:
        """These test sessions of that log, had nothing been known of their users, not even as a video's viewers."""
        habits = self.fitted_habits(views, test_apart=True)[1][rows] * np.char.startswith(HABIT_NAMES, "video_")
        showing = self.catalog.logged(views[rows])
        return self.replayed(views[rows], replace(showing, user=np.full_like(showing.user, UNKNOWN)), habits)

    def fitted_habits(self, views: pl.DataFrame, test_apart: bool = False) -> tuple[Habits, Array]:
        """`fit_habits` on that log."""
        showing, text_v4 = self.catalog.logged(views), self.used_text.by_video_v4 if self.used_text else None
        surfaces = len(self.catalog.surfaces)
        return fit_habits(showing, surfaces, *labels_of(views), self.effects.foreseen, text_v4, test_apart)

    def with_text(self, views: pl.DataFrame, text: TextEffects, used: bool) -> Features:
        """Fitted to that log again, with or without the effects of text."""
        basis = replace(self, text=replace(text, reading=text.reading.model_copy(update={"used": used})))
        return _with_habits(basis, views, *basis.fitted_habits(views))

    def replayed(self, views: pl.DataFrame, showing: Showing, habits: Array) -> Logged:
        """Consecutive sessions, given each view's habits."""
        consumption, left, position, split = labels_of(views)
        features = self.features(showing, habits, position)
        recall_logged(position, showing.category, features, consumption, self.memory_rules)
        bins = self.bins.assign(consumption, showing.duration_seconds)
        context = Context(showing, features, position, np.where(position > 0, np.roll(bins, 1), 0))
        return Logged(context, consumption, bins, left, split, np.zeros(len(views), np.float32))

    def save(self, folder: Path) -> None:
        """Into a new folder."""
        folder.mkdir()
        self.catalog.users.write_parquet(folder / "users.parquet")
        self.catalog.videos.write_parquet(folder / "videos.parquet")
        self.profiles.write_parquet(folder / "profiles.parquet")
        parts = {"bins": vars(self.bins), "habits": self.habits.tables, "clicks": vars(self.clicks)}
        parts["effects"] = vars(self.effects)
        arrays = {f"{part}/{name}": values for part, named in parts.items() for name, values in named.items()}
        arrays |= {"coefficients": self.coefficients, "feed_weights_2f": self.feed_weights_2f}
        save_file(
            {name: np.ascontiguousarray(values) for name, values in arrays.items()}, folder / "tables.safetensors"
        )
        levels = {"categories": self.catalog.categories, "surfaces": self.catalog.surfaces}
        stored = {"utility": self.utility.model_dump(), "levels": levels, "stickiness": self.stickiness}
        (folder / "basis.json").write_text(json.dumps(stored))
        if self.text:
            self.text.save(folder)

    @classmethod
    def load(cls, folder: Path) -> Features:
        """What `save` wrote. Where that lacks the causal effects, the features are those that it had."""
        arrays, stored = load_file(folder / "tables.safetensors"), json.loads((folder / "basis.json").read_text())
        users, videos, profiles = (
            pl.read_parquet(folder / f"{name}.parquet") for name in ("users", "videos", "profiles")
        )

        def part(prefix: str) -> dict[str, Array]:
            return {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}

        habits = Habits(part("habits/"))
        if "tags" not in videos.columns:
            videos = videos.with_columns(tags=pl.lit(None, pl.String))
        return cls(
            Catalog(users, videos, **stored["levels"]),
            profiles,
            UtilityConfig(**stored["utility"]),
            Bins(**part("bins/")),
            habits,
            ClickModel(**part("clicks/")),
            arrays["coefficients"],
            replace(Effects.unmeasured(), **part("effects/")),
            arrays.get("feed_weights_2f", _video_grip(habits)),
            stored.get("stickiness", 0.0),
            TextEffects.load(folder),
        )


def fit_basis(
    views: pl.DataFrame,
    profiles: pl.DataFrame,
    own_scores: bool,
    config: UtilityConfig,
    seed: int,
    sampled_feed: bool = False,
) -> Features:
    """`own_scores` says that `click_score` came with the log. The audit's NFM saw test rows, so is not used."""
    catalog = Catalog.of(views)
    train = views.filter(pl.col.split == Split.TRAIN)
    showing = catalog.logged(train)
    # The platform's scores exist only for the pairs that it showed. An NFM fitted to them can rank any pair.
    clicks, scores = fit_click_model(catalog, showing, train["click_score" if own_scores else "click"].to_numpy(), seed)
    train = with_utility_terms(train if own_scores else train.with_columns(click_score=scores), config)
    bins = Bins.fit(train["consumption"].to_numpy(), showing.duration_seconds)
    effects, labels = Effects.measure(train, sampled_feed, config.feed_surfaces), labels_of(views)
    habits, habits_nf = fit_habits(catalog.logged(views), len(catalog.surfaces), *labels, effects.foreseen)
    coefficients = _coefficients(Sums.of(train), config)
    basis = Features(catalog, profiles, config, bins, habits, clicks, coefficients, effects, _video_grip(habits))
    return replace(_with_habits(basis, views, habits, habits_nf), stickiness=_stickiness(train, showing.category))


def _with_habits(basis: Features, views: pl.DataFrame, habits: Habits, habits_nf: Array) -> Features:
    """With these habits, and the feed's weights that go with them."""
    basis = replace(basis, habits=habits, feed_weights_2f=_video_grip(habits))
    is_train = views["split"] == Split.TRAIN
    train = views.filter(is_train)
    logged = basis.replayed(train, basis.catalog.logged(train), habits_nf[is_train.to_numpy()])
    return replace(basis, feed_weights_2f=_feed_weights(basis, logged[:: 1 + len(logged) // _GRIP_VIEWS]))


def _stickiness(train: pl.DataFrame, category: Array) -> float:
    """How much more often neighbours share a category than two views from different sessions of one user do."""
    views = train.select("user", "session", "position", category=pl.Series(category))
    before = pl.when(pl.col.position > 0).then(pl.col.category.shift())
    views = views.with_columns(repeat=pl.when(before >= 0).then(pl.col.category == before)).filter(pl.col.category >= 0)

    def pairs(*keys: str) -> Array:
        """By user, the pairs of views that share these columns."""
        counts = views.group_by("user", *keys).len()
        return np.bincount(counts["user"].to_numpy(), counts["len"].to_numpy().astype(float) ** 2)

    apart, alike = pairs() - pairs("session"), pairs("category") - pairs("session", "category")
    if not apart.any() or not views["repeat"].count():
        return 0.0
    by_taste = np.average(alike[apart > 0] / apart[apart > 0], weights=np.sqrt(pairs()[apart > 0]))
    excess = views["repeat"].drop_nulls().to_numpy().mean() - by_taste
    return float(excess / (1 - by_taste if excess > 0 else by_taste)) if excess else 0.0


def _video_grip(habits: Habits) -> Array:
    """Weights under which grip is the part of the expected C that is not the user's, and every risk is 1."""
    weights_2f = np.zeros((2, len(FEATURE_NAMES) + 1))
    weights_2f[0, [FEATURE_NAMES.index(f"{of}_consumption") for of in ("expected", "user")]] = 1, -1
    weights_2f[:, -1] = -habits.tables["mean_consumption"][0], 1
    return weights_2f


def _feed_weights(basis: Features, train: Logged) -> Array:
    """Adds to those weights what else the choice of video does, given the history, and the carry-over."""
    features = train.context.features
    centre, scale = standardisation(features)
    scale *= ~np.isin(FEATURE_NAMES, ["expected_consumption", "grip"])
    inputs, ones = (features - centre.astype(np.float32)) * scale.astype(np.float32), np.ones(len(train))
    unexpected = train.consumption - features[:, FEATURE_NAMES.index("expected_consumption")]
    targets_2n = np.stack([unexpected - unexpected.mean(), train.left / train.left.mean() - 1])
    noise = targets_2n.std(1, keepdims=True).clip(1e-6)
    slopes_2f = fit_linear(inputs, targets_2n / noise, ones, ones, np.full(len(centre), 0.002))
    slopes_2f *= noise * scale * np.isin(FEATURE_NAMES, _CONTENT)
    weights_2f = basis.feed_weights_2f + np.column_stack([slopes_2f, -slopes_2f @ centre])
    weights_2f[0, HISTORY_OF_GRIP] = on_history(basis.effects.amounts_32[:, 0])[:2]
    return weights_2f


def labels_of(views: pl.DataFrame) -> tuple[Array, Array, Array, Array]:
    """Each view's C, whether the user left after it, its position and its split."""
    position = views["position"].to_numpy()
    left = position == views["session_length"].to_numpy() - 1
    return views["consumption"].to_numpy(), left, position, views["split"].to_numpy()


def _coefficients(sums: Sums, config: UtilityConfig) -> Array:
    pooled = fit_pooled(sums)
    if not pooled.identified:
        # With one view a session there is no stock. The least-squares fit of least norm then has w = 0.
        return np.tile(np.linalg.lstsq(sums.xx.sum(0), sums.xy.sum(0))[0], (len(sums) + 1, 1))
    own = shrink(sums, pooled).coefficients if config.shrink else fit_users(sums)
    return np.vstack([np.where(np.isnan(own), pooled.coefficients, own), pooled.coefficients])
