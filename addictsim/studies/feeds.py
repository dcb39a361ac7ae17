"""The user's own rankings: the table of candidates that goes out, and the table of feeds that comes back."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from addictsim.addiction.catalog import UNKNOWN
from addictsim.basics import Array, InputError
from addictsim.simulators.basis import Basis
from addictsim.studies.candidates import Lists, Slate, first_rows, held_out, horizon_of, persons, sample_rows
from addictsim.studies.config import MAX_FEED_VIEWS, MAX_POLICIES, StudyConfig
from addictsim.studies.policies import show

COLUMNS = ["policy", "user_id", "session_id", "video_id"]
_PREFIX = "heldout-"

CustomPolicy: TypeAlias = Callable[[pl.DataFrame], Any]
"""Takes the table of `export_feeds`, and returns its rows (Polars or pandas) in the order to show."""


@dataclass(frozen=True)
class OwnFeeds:
    slate: Slate
    rows: Array | None
    """Where each session opens in the log, if they are all exported ones."""
    notes: list[str]


def export_feeds(basis: Basis, views: pl.DataFrame, config: StudyConfig, seed: int) -> pl.DataFrame:
    """The candidates of the held-out sessions that a study would play, in logged order, with the NFM's scores."""
    slate = held_out(views, sample_rows(views, config.sessions, seed), horizon_of(basis, config), seed)
    showing = show(basis, slate.user, slate.candidates)
    table = basis.catalog.videos[showing.video].with_columns(
        policy=pl.lit("custom"),
        user_id=basis.catalog.users["user_id"].gather(showing.user),
        session_id=_PREFIX + pl.Series(np.repeat(slate.session, slate.candidates.lengths)).cast(pl.String),
        score=basis.clicks.score(showing),
    )
    return table.select(*COLUMNS, "score", "category", "duration_seconds")


def apply_custom(custom: dict[str, CustomPolicy], candidates: pl.DataFrame) -> list[pl.DataFrame]:
    tables = []
    for name, policy in custom.items():
        table = policy(candidates.clone())
        if type(table).__module__.startswith("pandas") and table.ndim == 2:
            table = pl.from_pandas(table)
        if not isinstance(table, pl.DataFrame):
            raise InputError(f"The policy {name!r} returned a {type(table).__name__}: return a DataFrame of its rows.")
        tables.append(validated(table.with_columns(policy=pl.lit(name)), f"The policy {name!r}"))
    return tables


def validated(table: pl.DataFrame, source: str = "The feeds table") -> pl.DataFrame:
    if missing := [name for name in COLUMNS if name not in table.columns]:
        raise InputError(f"{source} lacks {', '.join(missing)}: it needs the columns {', '.join(COLUMNS)}.")
    if not len(table):
        raise InputError(f"{source} has no rows: give one for each video shown.")
    table = table.select(pl.col(COLUMNS).cast(pl.String))
    for name in COLUMNS:
        blank = (table[name].str.strip_chars() == "").fill_null(True)
        if blank.any():
            raise InputError(f"{source} has no {name} in row {blank.arg_true()[0] + 1:,}: fill it in or drop the row.")
    return table


def read_feeds(basis: Basis, views: pl.DataFrame, table: pl.DataFrame, config: StudyConfig, seed: int) -> OwnFeeds:
    """The sessions of a `validated` table. Known policies reorder the baseline's videos, or else the first policy's."""
    names = table["policy"].unique(maintain_order=True).to_list()
    if len(names) > MAX_POLICIES:
        raise InputError(f"The feeds hold {len(names):,} policies, and a study takes {MAX_POLICIES}: split the table.")
    users, videos = basis.catalog.users["user_id"], basis.catalog.videos["video_id"]
    table = table.with_columns(
        user=pl.col.user_id.replace_strict(users, np.arange(len(users), dtype=np.int32), default=UNKNOWN),
        video=pl.col.video_id.replace_strict(videos, np.arange(len(videos), dtype=np.int32), default=UNKNOWN),
        feed=pl.struct("user_id", "session_id").rank("dense") - 1,
    ).sort("feed", maintain_order=True)
    notes = []
    for code in ("user", "video"):
        unknown = (table[code] == UNKNOWN).sum()
        if unknown == len(table):
            raise InputError(f"No {code}_id in the feeds is in the log: write them as --export-feeds does.")
        if unknown:
            notes.append(
                f"{unknown:,} of the {len(table):,} rows of the feeds name a {code} that the run does not know."
            )
    sessions = table.unique("feed", maintain_order=True).select(
        "user",
        stranger=pl.col.user_id.rank("dense"),
        session=pl.int_range(pl.len()).over("user_id"),
        exported=pl.col.session_id.str.extract(rf"^{_PREFIX}(0|[1-9]\d{{0,8}})$").cast(pl.Int32),
    )
    given = {}
    for name in names:
        own = table.filter(pl.col.policy == name)
        given[name] = Lists(own["video"].to_numpy(), np.bincount(own["feed"].to_numpy(), minlength=len(sessions)))
        if given[name].lengths.max() > MAX_FEED_VIEWS:
            raise InputError(f"A feed has over {MAX_FEED_VIEWS:,} videos: shorten it, or check session_id.")
    if not all(lists.lengths.all() for lists in given.values()):
        notes.append(
            "The policies in the feeds do not all have the same sessions, so a change also reflects whose they are."
        )
    rows = _exported_rows(views, sessions)
    if rows is not None:
        return OwnFeeds(replace(held_out(views, rows, horizon_of(basis, config), seed), given=given), rows, notes)
    user, stranger, session = (sessions[name].to_numpy() for name in ("user", "stranger", "session"))
    person = persons(basis, user, stranger)
    return OwnFeeds(Slate(user, person, session, given.get(config.baseline, given[names[0]]), given), None, notes)


def _exported_rows(views: pl.DataFrame, sessions: pl.DataFrame) -> Array | None:
    if sessions["exported"].has_nulls():
        return None
    rows = first_rows(views)
    held = views.select("user", exported=pl.col.session.cast(pl.Int32))[rows].with_columns(row=rows)
    found = sessions.join(held, on=["user", "exported"], how="left", maintain_order="left")["row"]
    return None if found.has_nulls() else found.to_numpy()
