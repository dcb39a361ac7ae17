"""A researcher's own model of users, which works with ids and seconds, as a `Simulator`."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import polars as pl

from addictsim.addiction import Catalog, Showing
from addictsim.addiction.utility import to_consumption, to_seconds
from addictsim.basics import Array, InputError
from addictsim.logs import DURATION_SECONDS
from addictsim.logs.sessions import Split, positions, session_index
from addictsim.simulators.features import FEATURE_NAMES
from addictsim.simulators.features.bins import Bins
from addictsim.simulators.interface import Context, Follower

HISTORY_VIEWS = 200
"""A session's history holds this many of its latest views."""
MAX_SECONDS, MAX_VALUES = 86_400, 247
"""A longer watch time is a mistake. More values than this for one view are thinned to evenly spaced quantiles."""
_LAST_CONSUMPTION = FEATURE_NAMES.index("last_consumption")
_ONLY_LOGGED = ("timestamp", "click", "surface", "title", "creator")


class UserModel(Protocol):
    """What you write to simulate users. If it also has `fit(views)`, that first gets the views before the test.

    `views` has a row for the next view of each of many sessions, and `history` one for each of their earlier views.
    """

    def watch(self, views: pl.DataFrame, history: pl.DataFrame) -> Any:
        """The seconds watched: for each view one number, or a row of equally likely ones."""

    def leave(self, views: pl.DataFrame, history: pl.DataFrame) -> Any:
        """The chance that each session ends after this view, whose `watch_seconds` is now a column of `views`."""


def logged_table(views: pl.DataFrame) -> pl.DataFrame:
    """Whole logged sessions with the columns that a model sees, followed by what happened and what else was logged."""
    seconds, later = pl.col.watch_seconds, pl.col.position > 0
    if "category" not in views.columns:
        views = views.with_columns(category=pl.lit(None, pl.String))
    return views.with_columns(session=session_index(views["position"].to_numpy())).select(
        "session",
        "position",
        "user_id",
        "video_id",
        DURATION_SECONDS,
        "category",
        seconds.shift(fill_value=0.0).cum_sum().over("session").alias("session_seconds"),
        pl.when(later).then(seconds.shift()).alias("previous_seconds"),
        pl.when(later).then(pl.col.category.shift()).alias("previous_category"),
        seconds,
        (pl.col.position == pl.col.session_length - 1).alias("left"),
        *(name for name in _ONLY_LOGGED if name in views.columns),
    )


class SessionTables:
    """Remembers sessions in progress, and describes them by ids and seconds."""

    def __init__(self, catalog: Catalog, sessions: int) -> None:
        self._catalog, self._total = catalog, np.zeros(sessions)
        self._video_hs = np.zeros((HISTORY_VIEWS, sessions), np.int32)
        self._seconds_hs = np.zeros((HISTORY_VIEWS, sessions))

    def add(self, rows: Array, position: Array, video: Array, seconds: Array) -> None:
        """Remember one view of each of these sessions. At position 0 a session starts afresh."""
        place = position % HISTORY_VIEWS, rows
        self._video_hs[place], self._seconds_hs[place] = video, seconds
        self._total[rows] = np.where(position > 0, self._total[rows], 0.0) + seconds

    def views(self, rows: Array, position: Array, showing: Showing) -> pl.DataFrame:
        """These videos as the next view of these sessions. Rows may repeat."""
        before, later = ((position - 1) % HISTORY_VIEWS, rows), position > 0
        previous = np.where(later, self._catalog.video_category[self._video_hs[before]], -1)
        return self._table(rows, position, showing).with_columns(
            session_seconds=np.where(later, self._total[rows], 0.0),
            previous_seconds=pl.Series(np.where(later, self._seconds_hs[before], np.nan), nan_to_null=True),
            previous_category=_labels(pl.Series(self._catalog.categories, dtype=pl.String), previous),
        )

    def history(self, rows: Array, position: Array, user: Array) -> pl.DataFrame:
        """The latest views of these sessions before these positions, in order."""
        counts = np.minimum(position, HISTORY_VIEWS)
        session, earlier = np.repeat(rows, counts), np.repeat(position - counts, counts) + positions(counts)
        place = earlier % HISTORY_VIEWS, session
        showing = self._catalog.show(np.repeat(user, counts), self._video_hs[place])
        return self._table(session, earlier, showing).with_columns(watch_seconds=self._seconds_hs[place])

    def _table(self, rows: Array, position: Array, showing: Showing) -> pl.DataFrame:
        catalog = self._catalog
        return pl.DataFrame(
            {
                "session": rows.astype(np.int64),
                "position": position.astype(np.int32),
                "user_id": _labels(catalog.users["user_id"], showing.user),
                "video_id": _labels(catalog.videos["video_id"], showing.video),
                "duration_seconds": showing.duration_seconds,
                "category": _labels(pl.Series(catalog.categories, dtype=pl.String), showing.category),
            }
        )


def _labels(names: pl.Series, codes: Array) -> pl.Series:
    """Null for an unknown code."""
    return names.gather(pl.Series(codes).replace(-1, None))


def call_own(who: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call the user's code. If it fails, say where and why, without the id of any user in its tables."""
    try:
        return function(*arguments)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        tables = [table for table in arguments if isinstance(table, pl.DataFrame)]
        for user_id in tables[0]["user_id"].drop_nulls().unique() if tables else ():
            # A short id, such as 3, would also match a shape or a count, so it counts only in quotes.
            for written in (user_id,) if len(user_id) > 3 else (f"'{user_id}'", f'"{user_id}"'):
                cause = cause.replace(written, "(a user)")
        frames = traceback.extract_tb(error.__traceback__)[1:2]
        where = "".join(f" at line {frame.lineno} of {Path(frame.filename).name}" for frame in frames)
        raise InputError(f"{who} raised {type(error).__name__}{where}: {cause[:300]}") from error


def as_answers(who: str, answer: Any, rows: int, what: str, several: bool = False) -> Array:
    """What the user's code returned, as finite numbers: one for each row or, with `several`, a row for each."""
    fix = f"return {what} for each of the {rows:,} rows, in their order"
    if answer is None:
        raise InputError(f"{who} returned nothing: {fix}.")
    try:
        numbers = np.asarray(answer.detach().cpu() if hasattr(answer, "detach") else answer, dtype=float)
    except TypeError, ValueError:
        raise InputError(f"{who} returned a {type(answer).__name__} that is no array of numbers: {fix}.") from None
    if numbers.shape[:1] != (rows,) or numbers.ndim > 2 or not numbers.size or (numbers.size > rows and not several):
        raise InputError(f"{who} returned an array of shape {numbers.shape}: {fix}.")
    if not np.isfinite(numbers).all():
        raise InputError(f"{who} returned NaN, null or infinity: {fix}, also for a first view or a new video.")
    return numbers.reshape(rows, -1) if several else numbers.ravel()


def quantiles_of(sorted_nv: Array, levels_nq: Array) -> Array:
    """Of equally likely values, sorted within each row."""
    places = np.minimum((levels_nq * sorted_nv.shape[1]).astype(np.int64), sorted_nv.shape[1] - 1)
    return np.take_along_axis(sorted_nv, np.broadcast_to(places, (len(sorted_nv), places.shape[-1])), 1)


@dataclass(frozen=True)
class OwnForecast:
    """A `Prediction` that keeps the model's own values, which bins would blur."""

    consumption_nv: Array
    leave: Callable[[Array], Array]
    """Each view's C → the chance of leaving after it."""

    def invert(self, bins: Bins, levels_nq: Array, duration_seconds: Array) -> tuple[Array, Array]:
        """See `Prediction`."""
        consumption_nq = quantiles_of(self.consumption_nv, levels_nq)
        return bins.assign(consumption_nq, duration_seconds[:, None]), consumption_nq

    def leaving(self, bin: Array, consumption: Array) -> Array:
        """See `Prediction`."""
        return self.leave(consumption)


@dataclass(frozen=True)
class OwnSimulator:
    """A `Simulator` that asks a `UserModel`."""

    name: str
    model: UserModel
    catalog: Catalog
    members: int = 1

    @classmethod
    def fitted(cls, name: str, model: Any, catalog: Catalog, views: pl.DataFrame, leaving: bool) -> OwnSimulator:
        """Check the model, and let it fit to the views before the test. It needs `leave` only for `leaving`."""
        who = f"The simulator {name!r}"
        if isinstance(model, type):
            raise InputError(f"{who} is a class: give an instance, as in {model.__name__}().")
        for method in ("watch", "leave") if leaving else ("watch",):
            if not callable(getattr(model, method, None)):
                raise InputError(f"{who} is a {type(model).__name__} with no method {method}(views, history): add it.")
        if hasattr(model, "fit"):
            call_own(f"{who}: fit(views)", model.fit, logged_table(views.filter(pl.col.split != Split.TEST)))
        return cls(name, model, catalog)

    def replay(self, context: Context) -> OwnForecast:
        """One position at a time, so that no call shows the model how one of its views ends."""
        session, follower = session_index(context.position), self.follow(np.flatnonzero(context.position == 0))
        order = np.argsort(context.position, kind="stable")
        batches = np.split(order, np.flatnonzero(np.diff(context.position[order])) + 1)
        parts = [follower(session[rows], context[rows]) for rows in batches]
        values = [part.consumption_nv for part in parts if isinstance(part, OwnForecast)]
        if len({own.shape[1] for own in values}) > 1:
            raise InputError(f"The simulator {self.name!r}: watch must return as many values for a view at every call.")
        back = np.argsort(order)

        def leave(consumption: Array) -> Array:
            # The history is built again, as keeping every call's would take memory quadratic in a session's length.
            tables, chances = _Followed(self.catalog, session[-1] + 1), []
            for rows in batches:
                chances.append(self._leave(*tables(session[rows], context[rows]), consumption[rows]))
            return np.concatenate(chances)[back]

        return OwnForecast(np.concatenate(values)[back], leave)

    def follow(self, member: Array) -> Follower:
        """See `Simulator`."""
        tables = _Followed(self.catalog, len(member))

        def forecast(rows: Array, context: Context) -> OwnForecast:
            views, history = tables(rows, context)
            return OwnForecast(self._watch(views, history), lambda watched: self._leave(views, history, watched))

        return forecast

    def _watch(self, views: pl.DataFrame, history: pl.DataFrame) -> Array:
        who = f"The simulator {self.name!r}: watch(views, history)"
        answer = call_own(who, self.model.watch, views.clone(), history.clone())
        seconds_nv = np.sort(as_answers(who, answer, len(views), "the seconds watched", several=True), axis=1)
        if seconds_nv.min() < 0 or seconds_nv.max() > MAX_SECONDS:
            wrong = seconds_nv.min() if seconds_nv.min() < 0 else seconds_nv.max()
            raise InputError(f"{who} returned {wrong:.3g}: return seconds, from 0 to {MAX_SECONDS:,}.")
        if seconds_nv.shape[1] > MAX_VALUES:
            seconds_nv = quantiles_of(seconds_nv, (np.arange(MAX_VALUES) + 0.5) / MAX_VALUES)
        return to_consumption(seconds_nv)

    def _leave(self, views: pl.DataFrame, history: pl.DataFrame, consumption: Array) -> Array:
        if not hasattr(self.model, "leave"):
            return np.zeros(len(views))
        who = f"The simulator {self.name!r}: leave(views, history)"
        answer = call_own(who, self.model.leave, views.with_columns(watch_seconds=to_seconds(consumption)), history)
        chance = as_answers(who, answer, len(views), "one chance of leaving")
        if len(wrong := chance[(chance < 0) | (chance > 1)]):
            raise InputError(f"{who} returned {wrong[0]:.3g}: return chances from 0 to 1, not logits or percentages.")
        return chance


class _Followed:
    """Turns the contexts that a follower gets, one view after another, into a model's `views` and `history`."""

    def __init__(self, catalog: Catalog, sessions: int) -> None:
        self._tables, self._video = SessionTables(catalog, sessions), np.zeros(sessions, np.int32)

    def __call__(self, rows: Array, context: Context) -> tuple[pl.DataFrame, pl.DataFrame]:
        position, showing, later = context.position, context.showing, context.position > 0
        # Features are single precision, which leaves noise beyond the millisecond.
        seconds = to_seconds(context.features[later, _LAST_CONSUMPTION].astype(float)).round(3)
        self._tables.add(rows[later], position[later] - 1, self._video[rows[later]], seconds)
        self._video[rows] = showing.video
        return self._tables.views(rows, position, showing), self._tables.history(rows, position, showing.user)
