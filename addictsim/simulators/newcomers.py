"""Users and videos that a basis was not fitted to. What was fitted stays frozen, and is shared rather than copied."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl
from scipy.special import expit

from addictsim.addiction import UNKNOWN, Catalog, Showing
from addictsim.addiction.utility.nfm import FACTORS, FIRST_SQUARES, ClickModel, field_levels, run_pass
from addictsim.basics import Array, InputError
from addictsim.logs import DURATION_SECONDS
from addictsim.logs.sessions import Split
from addictsim.simulators.features import Features, labels_of
from addictsim.simulators.features.habits import CONTENT_KEYS, OUTCOMES, Habits, fold_in

MAX_HISTORY_VIEWS = 20_000
"""A user's habits come from this many of their latest views before the test. No user of a sample has more."""
CLICK_EPOCHS = 2


def welcome(
    basis: Features,
    users: pl.DataFrame | None = None,
    videos: pl.DataFrame | None = None,
    history: pl.DataFrame | None = None,
) -> Features:
    """A basis that also knows these users and videos. Ids that it knows already are left as they are.

    `users` has `user_id`, and may have `surface` and the log's profile columns. `videos` has `video_id` and
    `duration_seconds`, and may have `category`, `title` and `tags`. `history` is views as `Run.history` gives them,
    from which users get their habits and their row of the NFM. Test rows are ignored. A new video counts as a typical
    one of its category, duration and text, and a new user has the pooled a, b and w.
    """
    catalog, schema = basis.catalog, pl.Schema({**basis.profiles.schema, **basis.catalog.users.schema})
    people, films = _conformed(users, schema), _conformed(videos, catalog.videos.schema)
    if history is not None:
        history = _usable(history, catalog)
        people = _with_habitual_surfaces(people, history)
    people = people.filter(catalog.user_codes(people["user_id"].to_list()) == UNKNOWN)
    films = films.filter(catalog.video_codes(films["video_id"].to_list()) == UNKNOWN).with_columns(DURATION_SECONDS)
    if not (films["duration_seconds"].is_finite() & (films["duration_seconds"] > 0)).all():
        raise InputError("A video's duration_seconds is not a positive number: correct it.")
    if not len(people) and not len(films):
        return basis
    wider = catalog.extended(people.select(catalog.users.columns), films)
    habits = basis.habits if isinstance(basis.habits, _Habits) else _Habits.around(basis)
    clicks = basis.clicks if isinstance(basis.clicks, _Clicks) else _Clicks.around(basis)
    clicks = replace(clicks, own=np.pad(clicks.own, ((0, 0), (0, len(people)), (0, 0))))
    if basis.used_text and len(films):
        added_vf = habits.as_features(basis.used_text.of_new(films))
        habits = replace(habits, text_vf=np.concatenate([habits.text_vf, added_vf]))
    if history is not None and len(history):
        codes = wider.user_codes(history["user_id"].to_list()), wider.video_codes(history["video_id"].to_list())
        showing = wider.logged(history.with_columns(user=codes[0], video=codes[1]))
        habits = habits.taught(showing, *labels_of(history)[:2])
        clicks.learn(showing, history["click_score" if history["own_score"][0] else "click"].to_numpy())
    return replace(
        basis,
        catalog=wider,
        profiles=pl.concat([basis.profiles, people.select(basis.profiles.columns)], rechunk=False),
        habits=habits,
        clicks=clicks,
        coefficients=np.pad(basis.coefficients, ((0, len(people)), (0, 0)), "edge"),
    )


def _conformed(table: pl.DataFrame | None, schema: pl.Schema) -> pl.DataFrame:
    """With just these columns and types, and the first row of each id, which is the first column."""
    if table is None or not len(table):
        return pl.DataFrame(schema=schema)
    columns, key = [], schema.names()[0]
    for name, kind in schema.items():
        given = table.get_column(name, default=pl.Series(name).extend_constant(None, len(table)))
        columns.append(given.cast(kind, strict=False))
        if columns[-1].null_count() > (0 if name == key else given.null_count()):
            raise InputError(f"A newcomer's {name} is {'missing' if name == key else 'not a number'}: correct it.")
    return pl.DataFrame(columns).unique(key, keep="first", maintain_order=True)


def _usable(history: pl.DataFrame, catalog: Catalog) -> pl.DataFrame:
    ids = history["user_id"].unique()
    new = ids.filter(catalog.user_codes(ids.to_list()) == UNKNOWN)
    history = history.filter(pl.col.split != Split.TEST, pl.col.user_id.is_in(new.implode()))
    return history.filter(pl.int_range(pl.len(), 0, -1).over("user_id") <= MAX_HISTORY_VIEWS)


def _with_habitual_surfaces(people: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    """Also those who are only in the history."""
    surface = pl.col.surface if "surface" in history.columns else pl.lit(None, pl.String).alias("surface")
    counts = history.group_by("user_id", surface).len().sort("user_id", "len", "surface")
    usual = counts.unique("user_id", keep="last", maintain_order=True).select("user_id", usual="surface")
    people = people.join(usual, on="user_id", how="full", coalesce=True, maintain_order="left_right")
    return people.with_columns(pl.col.surface.fill_null(pl.col.usual)).drop("usual")


@dataclass(frozen=True)
class _Habits(Habits):
    fitted: Habits
    first: int
    """The first newcomer's code, which is 0 in `own`."""
    first_video: int
    text_vf: Array
    """From that video on, what its text adds to the first features. It is empty where the basis uses no text."""
    own: Habits | None = None

    @classmethod
    def around(cls, basis: Features) -> _Habits:
        counts = len(basis.catalog.users), len(basis.catalog.videos)
        return cls(basis.habits.tables, basis.habits, *counts, np.zeros((0, len(OUTCOMES))))

    @cached_property
    def session_lengths(self) -> Array:
        return self.fitted.session_lengths

    def describe(self, showing: Showing) -> Array:
        features = self.fitted.describe(showing)
        if len(self.text_vf):
            new = np.flatnonzero(showing.video >= self.first_video)
            features[new, : len(OUTCOMES)] += self.text_vf[showing.video[new] - self.first_video]
        if self.own:
            features += self.own.describe(replace(showing, user=np.maximum(showing.user - self.first, UNKNOWN)))
        return features

    def taught(self, showing: Showing, consumption: Array, left: Array) -> _Habits:
        tables = fold_in(self, showing, showing.user - self.first, consumption, left)
        if self.own:
            tables = {name: np.concatenate([self.own.tables[name], values]) for name, values in tables.items()}
        empty = {name: self.tables[name][:0] for key in CONTENT_KEYS for name in (f"{key}.values", f"{key}.means")}
        return replace(self, own=Habits(tables | empty))


@dataclass(frozen=True)
class _Clicks(ClickModel):
    own: Array
    """Fold × new user × (factors, linear weight)."""

    @classmethod
    def around(cls, basis: Features) -> _Clicks:
        tables = basis.clicks.tables
        return cls(basis.clicks.sizes, tables, basis.clicks.layers, np.zeros((len(tables), 0, FACTORS + 1), np.float32))

    def score(self, showing: Showing) -> Array:
        new, scores = showing.user >= self.sizes[0] - 1, np.empty(len(showing))
        scores[~new] = super().score(self._as_fitted(showing[~new]))
        levels, tables, _ = self._excerpt(showing[new])
        scores[new] = np.mean(
            [expit(run_pass(levels, *fold)) for fold in zip(tables, self.layers, strict=True)], axis=0
        )
        return scores

    def learn(self, showing: Showing, click: Array) -> None:
        """Train the rows of these new users in place, as the others' were trained."""
        levels, tables, users = self._excerpt(showing)
        for own, table, layer in zip(self.own, tables, self.layers, strict=True):
            training = click.astype(np.float32), np.full_like(table, FIRST_SQUARES), layer.copy()
            for _ in range(CLICK_EPOCHS):
                run_pass(levels, table, layer, training, users_only=True)
            own[users] = table[: len(users)]

    def _as_fitted(self, showing: Showing) -> Showing:
        return replace(showing, video=np.where(showing.video < self.sizes[1] - 1, showing.video, UNKNOWN))

    def _excerpt(self, showing: Showing) -> tuple[Array, Array, Array]:
        """For views of new users: their levels, the small tables that these index, and the users who open those."""
        users, user = np.unique(showing.user - (self.sizes[0] - 1), return_inverse=True)
        used, others = np.unique(field_levels(self._as_fitted(showing), self.sizes)[:, 1:], return_inverse=True)
        tables = np.ascontiguousarray(np.concatenate([self.own[:, users], self.tables[:, used]], axis=1))
        return np.column_stack([user, len(users) + others]).astype(np.int32), tables, users
