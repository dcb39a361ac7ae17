"""From the ids and features in some requests to one basis that knows them all, and each request's codes in it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from addictsim.addiction.catalog import UNKNOWN
from addictsim.addiction.utility import to_consumption
from addictsim.basics import Array
from addictsim.logs.measures import derived_click
from addictsim.logs.sessions import Split
from addictsim.service.messages import MAX_ID_CHARACTERS, Ask, Feed, NewUser
from addictsim.simulators.basis import Basis
from addictsim.simulators.newcomers import welcome

Known: TypeAlias = Callable[[Basis, Iterable[str], Iterable[str]], Basis]
"""Adds those of some user ids and video ids that are in the log but not in the basis."""
_VIDEO = {"video_id": pl.String, "duration_seconds": pl.Float64, "category": pl.String, "title": pl.String}


@dataclass(frozen=True)
class Cast:
    """The feeds of all the requests, end to end."""

    basis: Basis
    user: Array
    video: Array
    lengths: Array


def cast(basis: Basis, known: Known, asks: Sequence[tuple[Ask, Sequence[Feed]]]) -> Cast:
    user_ids = [[feed.user_id for feed in feeds] for _, feeds in asks]
    video_ids = [[name for feed in feeds for name in feed.video_ids] for _, feeds in asks]
    watched = [view.video_id for ask, _ in asks for user in ask.users for past in user.history for view in past]
    basis = known(basis, _joined(user_ids), _joined([*video_ids, watched]))
    users: list[tuple[str, NewUser, dict[str, str]]] = []
    videos: list[dict[str, Any]] = []
    for number, (ask, _) in enumerate(asks):
        # Requests may describe one id differently, so each has its own names, too long for another to ask for.
        prefix = f"{number:0{MAX_ID_CHARACTERS}}:" if len(asks) > 1 else ""
        if films := {own.video_id: own for own in ask.videos}:
            films = {name: films[name] for name in compress(films, basis.catalog.video_codes(list(films)) == UNKNOWN)}
        renamed = {name: prefix + name for name in films}
        videos += [vars(own) | {"video_id": renamed[name]} for name, own in films.items()]
        video_ids[number] = [renamed.get(name, name) for name in video_ids[number]] if renamed else video_ids[number]
        if ask.users:
            new = basis.catalog.user_codes([own.user_id for own in ask.users]) == UNKNOWN
            people = {own.user_id: own for own in compress(ask.users, new)}
            users += [(prefix + name, own, renamed) for name, own in people.items()]
            user_ids[number] = [prefix + name if name in people else name for name in user_ids[number]]
    if videos:
        basis = welcome(basis, videos=pl.DataFrame(videos, _VIDEO))
    if users:
        basis = welcome(basis, _profiles(basis, users), history=_history(basis, users))
    lengths = np.array([len(feed.video_ids) for _, feeds in asks for feed in feeds])
    codes = basis.catalog.user_codes(_joined(user_ids)), basis.catalog.video_codes(_joined(video_ids))
    return Cast(basis, *codes, lengths)


def _joined(lists: Iterable[list[str]]) -> list[str]:
    return [name for names in lists for name in names]


def _profiles(basis: Basis, users: Sequence[tuple[str, NewUser, Any]]) -> pl.DataFrame:
    columns = [
        pl.Series("user_id", [name for name, _, _ in users]),
        pl.Series("surface", [own.surface for _, own, _ in users], pl.String),
    ]
    for name, kind in basis.profiles.drop("user_id").schema.items():
        values = [own.profile.get(name) for _, own, _ in users]
        if not kind.is_numeric():
            values = [str(value).removesuffix(".0") if isinstance(value, float) else value for value in values]
        columns.append(pl.Series(name, values, pl.Float64 if kind.is_numeric() else pl.String))
    return pl.DataFrame(columns)


def _history(basis: Basis, users: Sequence[tuple[str, NewUser, dict[str, str]]]) -> pl.DataFrame | None:
    """As the views of a run."""
    catalog, nobody = basis.catalog, np.array([UNKNOWN])
    usual = [*catalog.surfaces, None][catalog.show(nobody, nobody).surface[0]]
    rows = [
        vars(view)
        | {"user_id": name, "video_id": renamed.get(view.video_id, view.video_id)}
        | {"surface": usual if user.surface is None else user.surface, "position": at, "session_length": len(past)}
        for name, user, renamed in users
        for past in user.history
        for at, view in enumerate(past)
    ]
    if not rows:
        return None
    views = pl.DataFrame(rows, schema_overrides={"surface": pl.String})
    category = catalog.video_category[catalog.video_codes(views["video_id"].to_list())]
    return views.with_columns(
        category=pl.Series([*catalog.categories, None], dtype=pl.String).gather(category),
        consumption=np.minimum(to_consumption(views["watch_seconds"].to_numpy()), basis.bins.limit),
        click=derived_click(views["watch_seconds"], views["duration_seconds"]),
        own_score=False,
        split=int(Split.TRAIN),
    )
