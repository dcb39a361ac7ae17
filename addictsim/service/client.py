"""A client of the HTTP service that takes and returns DataFrames."""

import json
import os
import random
import secrets
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Self, TypedDict, Unpack

import httpx
import polars as pl
from pydantic import TypeAdapter

from addictsim.arguments import checked, described
from addictsim.basics import InputError
from addictsim.service import TOKEN_VARIABLE, messages
from addictsim.service.frames import Changes, Plays, presented
from addictsim.service.messages import DaysAnswer, RunDescription, StudyStatus, WhatifAnswer
from addictsim.service.middleware import is_loopback
from addictsim.suggestions import renaming

_ANSWERS: TypeAdapter[WhatifAnswer | DaysAnswer] = TypeAdapter(WhatifAnswer | DaysAnswer)
_LABELS = ("user_id", "video_id", "session_id", "category", "surface")


class RequestOptions(TypedDict, total=False):
    """The tables are Polars, pandas or Arrow, and describe ids that the log lacks."""

    users: Any
    """`user_id`, and any of `surface` and the run's profile columns."""
    videos: Any
    """`video_id`, `duration_seconds`, and any of `category`, `title` and `tags`."""
    history: Any
    """Those users' earlier views in order: `user_id`, `session_id`, `video_id`, `watch_seconds`, `duration_seconds`."""
    seed: int
    simulator: str
    samples: int
    leaving: bool
    rerank_from: str
    """Only where policies are compared."""


class Client:
    """`feeds` has a row for each video in the order shown: `user_id`, `video_id` and, if a user has several feeds,
    `session_id`. A refusal raises `InputError`. Overload and lost replicas are retried for `patience_seconds`, and
    then raise `ConnectionError`. The token is by default ADDICTSIM_TOKEN.
    """

    @checked
    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        token: str | None = None,
        patience_seconds: float = 60,
        timeout_seconds: float = 600,
    ) -> None:
        if not url.startswith(("http://", "https://")):
            raise InputError("The service's address must start with http:// or https://.")
        try:
            host = httpx.URL(url).host
        except httpx.InvalidURL:
            raise InputError("The service's address cannot be read: give it as in http://HOST:8000.") from None
        token = (token or os.environ.get(TOKEN_VARIABLE, "")).strip()
        if not token.isprintable():
            raise InputError("The token holds a line break or a control character: copy it again.")
        self._patience_seconds = patience_seconds
        self._http = httpx.Client(
            base_url=url,
            headers={b"Authorization": f"Bearer {token}".encode()} if token else {},
            timeout=httpx.Timeout(timeout_seconds, connect=10),
            trust_env=not is_loopback(host),  # a proxy cannot reach this machine's loopback
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    @checked
    def describe(self) -> RunDescription:
        """What the served run holds."""
        return presented(RunDescription.model_validate_json(self._call("GET", "/v1/run")))

    @checked
    def simulate(self, feeds: Any, **options: Unpack[RequestOptions]) -> Plays:
        """A row for each feed, played as given. Any number may be given: they are sent in parts."""
        sessions, (newcomers, settings) = sessions_of(feeds), _split(options)
        limit = messages.MAX_VIEWS // 4 if settings.get("simulator", "fast") == "fast" else messages.MAX_LLM_VIEWS
        views = limit // messages.BaseRequest.model_construct(**settings).plays

        def parts(first: int, own: pl.DataFrame) -> Iterator[pl.DataFrame]:
            if len(own) == 1 or (len(own) <= messages.MAX_SESSIONS and own["video_ids"].list.len().sum() <= views):
                request = newcomers.request(own)
                body = _encoded(request | settings | {"offset": first})
                fits = len(body) <= messages.MAX_BODY_BYTES and len(request["videos"]) <= messages.MAX_NEW_VIDEOS
                if fits or len(own) == 1:
                    answer = json.loads(self._call("POST", "/v1/simulate", body))
                    yield pl.DataFrame(answer["sessions"]).with_columns(run=pl.lit(answer["run"]))
                    return
            yield from parts(first, own[: len(own) // 2])
            yield from parts(first + len(own) // 2, own[len(own) // 2 :])

        return Plays(sessions.drop("video_ids").hstack(pl.concat(parts(0, sessions))))

    @checked
    def whatif(
        self,
        feeds: Any,
        policies: str | Sequence[str],
        group: str | Sequence[str] | None = None,
        **options: Unpack[RequestOptions],
    ) -> Changes:
        """A row for each policy and outcome, with its change from the given order and their 95% intervals."""
        return _table(self._call("POST", "/v1/whatif", _encoded(_compare_request(feeds, policies, group, options))))

    @checked
    def submit(
        self,
        feeds: Any = None,
        *,
        policies: str | Sequence[str],
        group: str | Sequence[str] | None = None,
        held_out: int = 2000,
        days: int | None = None,
        compliance: float | None = None,
        **options: Unpack[RequestOptions],
    ) -> str:
        """Start `whatif` as a job, and return its id. Without feeds it plays the log's held-out sessions, or `days`."""
        of_study = {"held_out": held_out, "days": days, "compliance": compliance}
        body = _encoded(_compare_request(feeds, policies, group, options) | of_study)
        return json.loads(self._call("POST", "/v1/studies", body))["id"]

    @checked
    def status(self, study: str) -> StudyStatus:
        """How far a job has come."""
        return presented(StudyStatus.model_validate_json(self._call("GET", _path(study))))

    @checked
    def cancel(self, study: str) -> StudyStatus:
        """Stop a job."""
        return presented(StudyStatus.model_validate_json(self._call("DELETE", _path(study))))

    @checked
    def result(self, study: str) -> Changes:
        """Wait for a job, and return the table of `whatif`."""
        while self.status(study).state in ("queued", "running"):
            time.sleep(0.25)
        return _table(self._call("GET", f"{_path(study)}/result"))

    def _call(self, method: str, path: str, body: bytes | None = None) -> bytes:
        """Every call is safe to repeat: an answer depends only on the request, and a job is known by its key."""
        if body and len(body) > messages.MAX_BODY_BYTES:
            # The service would hang up in mid-upload, which looks like a failure that is worth retrying.
            raise InputError(f"The request is over {messages.MAX_BODY_BYTES >> 20} MiB: send fewer feeds or features.")
        headers = {"Content-Type": "application/json", "Idempotency-Key": secrets.token_hex(16)}
        deadline, pause = None, 0.1
        while True:
            try:
                response = self._http.request(method, path, content=body, headers=headers)
                if response.is_success:
                    return response.content
                starting = response.status_code == 404 and "/-/routes" in response.text  # Ray's proxy, with no app yet
                if response.status_code < 500 and response.status_code != 429 and not starting:
                    ours = response.headers.get("content-type") == "application/json"
                    raise InputError(response.json()["detail"] if ours else f"HTTP {response.status_code}: check url.")
                cause = f"HTTP {response.status_code}"
            except httpx.TransportError as error:
                cause = type(error).__name__
            deadline = deadline or time.monotonic() + self._patience_seconds
            if time.monotonic() >= deadline:
                raise ConnectionError(f"The service at {self._http.base_url.host} keeps failing ({cause}).")
            time.sleep(random.uniform(pause / 2, pause))
            pause = min(2 * pause, 4)


def _split(options: RequestOptions) -> tuple[_Newcomers, dict[str, Any]]:
    settings: dict[str, Any] = dict(options)
    return _Newcomers(*(settings.pop(name, None) for name in ("users", "videos", "history"))), settings


def _compare_request(
    feeds: Any, policies: str | Sequence[str], group: str | Sequence[str] | None, options: RequestOptions
) -> dict[str, Any]:
    newcomers, settings = _split(options)
    given = {} if feeds is None else newcomers.request(sessions_of(feeds))
    return given | settings | {"policies": [policies] if isinstance(policies, str) else list(policies), "group": group}


def _encoded(request: dict[str, Any]) -> bytes:
    return json.dumps(request, separators=(",", ":"), default=_plain).encode()


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else str(value)


def _path(study: str) -> str:
    if not study.isalnum():
        raise InputError("That is not a study's id: give what `submit` returned.")
    return f"/v1/studies/{study}"


def _table(content: bytes) -> Changes:
    """A table has no place for the reasons to doubt it, so they become Python warnings."""
    answer = _ANSWERS.validate_json(content)
    doubts = list(answer.warnings)
    if isinstance(answer, WhatifAnswer):
        doubts += [f"This log cannot test {name}: {reason}." for name, reason in answer.untestable.items()]
        doubts += [f"This log cannot give {name}: {reason}." for name, reason in answer.withheld.items()]
    for text in doubts:
        warnings.warn(text, stacklevel=4)
    return Changes.of(answer)


def _read(frame: Any, name: str, needed: list[str], optional: list[str] | None = None) -> pl.DataFrame:
    """A Polars, pandas or Arrow table, with its ids as text. Given `optional`, other columns are dropped."""
    from addictsim.logs.read.values import spell_ids  # so that ids are spelled as the log's were

    if not hasattr(frame, "columns"):
        raise InputError(f"{name} must be a Polars, pandas or Arrow table, and is {described(frame)}.")
    rows = frame.lazy().collect() if isinstance(frame, pl.LazyFrame) else pl.DataFrame(frame)
    if lacking := [column for column in needed if column not in rows.columns]:
        hint = renaming(needed, rows.columns)
        raise InputError(f"{name} lacks {lacking[0]}: it needs the columns {', '.join(needed)}.{hint}")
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
    rows = _read(feeds, "feeds", ["user_id", "video_id"], ["session_id", "policy"])
    if not len(rows):
        raise InputError("feeds has no rows: give at least one video.")
    keys = [column for column in ("policy", "user_id", "session_id") if column in rows.columns]
    return rows.group_by(keys, maintain_order=True).agg(video_ids="video_id")


class _Newcomers:
    """Tables of features, from which each request takes the rows that its feeds need."""

    def __init__(self, users: Any, videos: Any, history: Any) -> None:
        self._users: dict[str, dict[str, Any]] = {}
        self._videos: dict[str, dict[str, Any]] = {}
        if users is not None:
            for row in _once(_read(users, "users", ["user_id"]), "user_id"):
                own = {name: row.pop(name, None) for name in ("user_id", "surface")}
                self._users[own["user_id"]] = own | {"profile": row}
        if videos is not None:
            rows = _read(videos, "videos", ["video_id", "duration_seconds"], ["category", "title", "tags"])
            self._videos = {row["video_id"]: row for row in _once(rows, "video_id")}
        if history is not None:
            view = ["video_id", "watch_seconds", "duration_seconds"]
            rows = _read(history, "history", ["user_id", "session_id", *view], [])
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
