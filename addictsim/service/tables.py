"""Between the client's DataFrames and the service's JSON."""

from typing import Any

import polars as pl

from addictsim.basics import InputError
from addictsim.service.replies import WhatifAnswer
from addictsim.studies.results import Estimate

_LABELS = ("user_id", "video_id", "session_id", "category", "surface")


def read(frame: Any, name: str, needed: list[str], optional: list[str] | None = None) -> pl.DataFrame:
    """A Polars, pandas or Arrow table, with its ids as text. Given `optional`, other columns are dropped."""
    from addictsim.logs.values import spell_ids  # so that ids are spelled as the log's were

    if not hasattr(frame, "columns"):
        raise InputError(f"{name} is a Polars, pandas or Arrow table, not a {type(frame).__name__}.")
    rows = frame.lazy().collect() if isinstance(frame, pl.LazyFrame) else pl.DataFrame(frame)
    if lacking := [column for column in needed if column not in rows.columns]:
        raise InputError(f"{name} lacks {lacking[0]}: it needs the columns {', '.join(needed)}.")
    if optional is not None:
        rows = rows.select(column for column in needed + optional if column in rows.columns)
    for column in set(_LABELS) & set(rows.columns):
        places, text = spell_ids(rows[column], column)
        rows = rows.with_columns(text.gather(places).alias(column))
    rows = rows.fill_nan(None)
    if empty := [column for column in needed if rows[column].has_nulls()]:
        raise InputError(f"{name} has rows with no {empty[0]}: fill or drop them.")
    return rows


def sessions_of(feeds: Any) -> pl.DataFrame:
    """One row a feed, in the order in which they first appear: its keys, and `video_ids`."""
    rows = read(feeds, "feeds", ["user_id", "video_id"], ["session_id", "policy"])
    if not len(rows):
        raise InputError("feeds has no rows: give at least one video.")
    keys = [column for column in ("policy", "user_id", "session_id") if column in rows.columns]
    return rows.group_by(keys, maintain_order=True).agg(video_ids="video_id")


class Newcomers:
    """Tables of features, from which each request takes the rows that its feeds need."""

    def __init__(self, users: Any, videos: Any, history: Any) -> None:
        self._users: dict[str, dict[str, Any]] = {}
        self._videos: dict[str, dict[str, Any]] = {}
        if users is not None:
            for row in _once(read(users, "users", ["user_id"]), "user_id"):
                own = {name: row.pop(name, None) for name in ("user_id", "surface")}
                self._users[own["user_id"]] = own | {"profile": row}
        if videos is not None:
            rows = read(videos, "videos", ["video_id", "duration_seconds"], ["category", "title"])
            self._videos = {row["video_id"]: row for row in _once(rows, "video_id")}
        if history is not None:
            view = ["video_id", "watch_seconds", "duration_seconds"]
            rows = read(history, "history", ["user_id", "session_id", *view], [])
            sessions = rows.group_by("user_id", "session_id", maintain_order=True).agg(pl.struct(view).alias("views"))
            for user, _, views in sessions.iter_rows():
                self._users.setdefault(user, {"user_id": user}).setdefault("history", []).append(views)

    def request(self, sessions: pl.DataFrame) -> dict[str, Any]:
        feeds = sessions.select("user_id", "video_ids").to_dicts()
        users = [self._users[name] for name in dict.fromkeys(sessions["user_id"]) if name in self._users]
        shown = [name for feed in feeds for name in feed["video_ids"]] if self._videos else []
        shown += [view["video_id"] for user in users for past in user.get("history", ()) for view in past]
        videos = [self._videos[name] for name in dict.fromkeys(shown) if name in self._videos]
        return {"sessions": feeds, "users": users, "videos": videos}


def _once(rows: pl.DataFrame, key: str) -> list[dict[str, Any]]:
    rows = rows.unique(maintain_order=True)
    if rows[key].is_duplicated().any():
        raise InputError(f"One {key} has two different rows of features: keep one.")
    return rows.to_dicts()


def comparison_table(answer: WhatifAnswer) -> pl.DataFrame:
    """A row for each policy, group and outcome, with its level and its change from the baseline."""
    rows = [
        (name, group, outcome, *_ends(estimate), *_ends(estimate.change))
        for name, policy in answer.policies.items()
        for group, outcomes in {"everyone": policy, **policy.groups}.items()
        for outcome, estimate in outcomes
        if isinstance(estimate, Estimate)
    ]
    figures = dict.fromkeys(["mean", "low", "high", "change", "change_low", "change_high"], pl.Float64)
    return pl.DataFrame(rows, dict.fromkeys(["policy", "group", "outcome"], pl.String) | figures, orient="row")


def _ends(interval: Any) -> tuple[float | None, ...]:
    return (interval.mean, interval.low, interval.high) if interval else (None,) * 3
