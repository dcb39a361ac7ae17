"""The sessions that a study plays and their candidate videos: the log's held-out ones, or the user's own feeds."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numba
import numpy as np
import polars as pl

from addictsim.addiction import UNKNOWN, Showing
from addictsim.basics import Array, InputError
from addictsim.logs.sessions import Split, positions
from addictsim.simulators.features import Features
from addictsim.simulators.rollout import streams
from addictsim.studies import MAX_POLICIES, StudyConfig
from addictsim.studies.live import Live
from addictsim.studies.policies import MAX_FEED_VIEWS
from addictsim.suggestions import renaming

MAX_CANDIDATES = 300_000_000
HORIZONS = (20, 500)


@dataclass(frozen=True)
class VideoLists:
    """One list of video codes for each session, end to end. Indexing selects sessions."""

    video: Array
    lengths: Array

    @property
    def bounds(self) -> Array:
        """Where each session's list starts, and where the last ends."""
        return np.append(0, np.cumsum(self.lengths))

    def __getitem__(self, sessions: Array) -> VideoLists:
        return VideoLists(self.video[spans(self.bounds[sessions], self.lengths[sessions])], self.lengths[sessions])

    def where(self, keep: Array, other: VideoLists) -> VideoLists:
        """These lists for the sessions in `keep`, and the other's for the rest."""
        both = VideoLists(np.append(self.video, other.video), np.append(self.lengths, other.lengths))
        return both[np.arange(len(keep)) + len(keep) * ~keep]


@dataclass(frozen=True)
class StudySessions:
    """Sessions to play. Indexing selects sessions."""

    user: Array
    person: Array
    """A number of each user's own, also for those whom the log lacks: see `persons`."""
    session: Array
    """With `person`, it decides the session's random draws."""
    candidates: VideoLists
    given: dict[str, VideoLists] = field(default_factory=dict)
    """The user's own feeds by policy. An empty list is a session that the policy lacks."""
    is_held_out: bool = False
    """They are sessions of the log, rather than of the user's own making."""
    platform_scores: Array | None = None
    """Each candidate's, where the study needs them. Minus infinity where the platform never scored the pair."""

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, rows: Array) -> StudySessions:
        given = {name: lists[rows] for name, lists in self.given.items()}
        columns = self.user[rows], self.person[rows], self.session[rows], self.candidates[rows]
        scores = self.platform_scores
        if scores is not None:
            scores = scores[spans(self.candidates.bounds[rows], self.candidates.lengths[rows])]
        return StudySessions(*columns, given, self.is_held_out, scores)

    def stream(self, seed: int) -> Array:
        """The key of each session's random draws."""
        return streams(seed, self.person, self.session)


def persons(basis: Features, user: Array, unknown_user: Array) -> Array:
    """`unknown_user` tells unknown users apart."""
    catalog = basis.catalog
    return np.where(user >= 0, catalog.draw_keys("user", user), len((catalog.fitted or catalog).users) + unknown_user)


def count_users(person: Array) -> int:
    """How many users some sessions belong to."""
    return len(np.unique(person))


def spans(starts: Array, lengths: Array) -> Array:
    """The rows of several runs, end to end."""
    return np.repeat(starts, lengths) + positions(lengths)


def first_rows(views: pl.DataFrame) -> Array:
    """The row at which each held-out session opens."""
    rows = np.flatnonzero(((views["position"] == 0) & (views["split"] == Split.TEST)).to_numpy())
    if not len(rows):
        raise InputError("No session is held out, as no user has two: use a longer log or a smaller --gap-minutes.")
    return rows


def sample_rows(views: pl.DataFrame, limit: int, seed: int) -> Array:
    """`first_rows` of at most `limit` sessions, chosen without regard to what happened in them."""
    rows = first_rows(views)
    draws = streams(seed, 1, views["user"].to_numpy()[rows], views["session"].to_numpy()[rows])
    return np.sort(rows[np.argsort(draws)[:limit]])


def horizon_of(basis: Features, config: StudyConfig) -> int | None:
    """The length of an extended feed. None where feeds are not extended."""
    if config.candidates == "own":
        return None
    return config.horizon or int(np.clip(math.ceil(1.5 * np.quantile(basis.habits.session_lengths, 0.99)), *HORIZONS))


def held_out(views: pl.DataFrame, rows: Array, horizon: int | None, seed: int) -> StudySessions:
    """The sessions that open at `rows`, each with its logged videos and then, up to the horizon, earlier ones.

    Every extended feed has one length, so nothing in it says where the real user left.
    """
    user, video, session, length = (views[name].to_numpy() for name in ("user", "video", "session", "session_length"))
    kept = np.minimum(length[rows], horizon or MAX_FEED_VIEWS).astype(np.int64)
    lists = VideoLists(video[spans(rows, kept)], kept)
    if horizon is not None:
        if len(rows) * horizon > MAX_CANDIDATES:
            raise InputError(f"A study holds at most {MAX_CANDIDATES:,} candidates: lower --sessions or --horizon.")
        earlier = np.flatnonzero(((views["position"] == 0) & (views["split"] != Split.TEST)).to_numpy())
        own = [np.searchsorted(user[earlier], user[rows], side) for side in ("left", "right")]
        draws = streams(seed, 2, user[rows], session[rows])
        feeds = _extend(lists.video, lists.bounds, horizon, video, earlier, length[earlier], own[0], own[1], draws)
        lists = VideoLists(feeds.ravel(), np.full(len(rows), horizon))
    return StudySessions(user[rows], user[rows], session[rows], lists, is_held_out=True)


@numba.njit(cache=True, nogil=True)
def _extend(
    logged: Array,
    bounds: Array,
    horizon: int,
    video: Array,
    starts: Array,
    lengths: Array,
    own_first: Array,
    own_end: Array,
    draws: Array,
) -> Array:
    """Append whole earlier sessions, which keeps the feed's own runs of categories: the user's, then anyone's."""
    feeds, shown_in = np.empty((len(draws), horizon), np.int32), np.full(video.max() + 1, -1)
    for s in range(len(draws)):
        filled, own, bits = bounds[s + 1] - bounds[s], own_end[s] - own_first[s], draws[s]
        feeds[s, :filled] = logged[bounds[s] : bounds[s] + filled]
        shown_in[feeds[s, :filled]] = s
        offset, taken, passed = np.int64(bits >> np.uint64(33)), 0, 0
        while filled < horizon:
            bits = bits * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            anyone = np.int64(bits >> np.uint64(33)) % len(starts)
            source = own_first[s] + (offset + taken) % own if taken < own else anyone
            taken += 1
            for code in video[starts[source] : starts[source] + lengths[source]]:
                # A video comes twice only where the catalogue is too small to avoid it.
                if shown_in[code] == s and passed < 4 * horizon:
                    passed += 1
                elif filled == horizon:
                    break
                else:
                    feeds[s, filled], shown_in[code] = code, s
                    filled += 1
    return feeds


def score_column(views: pl.DataFrame) -> str | None:
    """The column with the platform's own scores, if the log has one."""
    if "rank_score" in views.columns and views["rank_score"].count():
        return "rank_score"
    return "click_score" if "own_score" in views.columns and views["own_score"][0] else None


def with_platform_scores(sessions: StudySessions, views: pl.DataFrame, column: str) -> StudySessions:
    """With the score that the platform last gave each candidate for that user, up to the session itself."""
    lengths = sessions.candidates.lengths
    # Sessions of the user's own making come after all of the log's.
    session = sessions.session if sessions.is_held_out else np.full(len(sessions), 2**31 - 1)
    keys = {"user": np.repeat(sessions.user, lengths), "video": sessions.candidates.video}
    pairs = pl.DataFrame(keys | {"session": np.repeat(session, lengths)}).cast(pl.Int32).with_row_index()
    scored = views.select(pl.col("user", "video", "session").cast(pl.Int32), column).drop_nulls()
    found = pairs.sort("session").join_asof(scored, on="session", by=["user", "video"], check_sortedness=False)
    return replace(sessions, platform_scores=found.sort("index")[column].fill_null(-np.inf).to_numpy())


def show(basis: Features, user: Array, lists: VideoLists) -> Showing:
    """Each session's videos as shown to its user."""
    return basis.catalog.show(np.repeat(user, lists.lengths), lists.video)


COLUMNS = ["policy", "user_id", "session_id", "video_id"]
_PREFIX = "heldout-"

type CustomPolicy = Callable[[pl.DataFrame], Any]
"""Takes the table of `export_feeds`, and returns its rows (Polars or pandas) in the order to show."""


def export_feeds(basis: Features, views: pl.DataFrame, config: StudyConfig, seed: int) -> pl.DataFrame:
    """The candidates of the held-out sessions that a study would play, in logged order, with the NFM's scores."""
    chosen, _ = choose_sessions(basis, views, None, config, seed)
    showing = show(basis, chosen.user, chosen.candidates)
    table = basis.catalog.videos[showing.video].with_columns(
        policy=pl.lit("custom"),
        user_id=basis.catalog.users["user_id"].gather(showing.user),
        session_id=_PREFIX + pl.Series(np.repeat(chosen.session, chosen.candidates.lengths)).cast(pl.String),
        score=basis.clicks.score(showing),
    )
    return table.select(*COLUMNS, "score", "category", "duration_seconds")


def own_feeds(
    table: pl.DataFrame | None, custom: Mapping[str, CustomPolicy | Live], candidates: Callable[[], pl.DataFrame]
) -> pl.DataFrame | None:
    """The user's table of feeds and what their functions make of the candidates, as one `validated` table."""
    tables = [] if table is None else [validated(table)]
    if taken := [name for name in custom if tables and name in tables[0]["policy"]]:
        raise InputError(f"{taken[0]!r} is both a function and a policy in the feeds: rename one.")
    functions = {name: policy for name, policy in custom.items() if not isinstance(policy, Live)}
    exported = candidates() if functions else pl.DataFrame()
    for name, policy in functions.items():
        rows = policy(exported.clone())
        if type(rows).__module__.startswith("pandas") and rows.ndim == 2:
            rows = pl.from_pandas(rows)
        if not isinstance(rows, pl.DataFrame):
            raise InputError(f"The policy {name!r} returned a {type(rows).__name__}: return a DataFrame of its rows.")
        tables.append(validated(rows.with_columns(policy=pl.lit(name)), f"The policy {name!r}"))
    return pl.concat(tables) if tables else None


def validated(table: pl.DataFrame, source: str = "The feeds table") -> pl.DataFrame:
    """The columns of a table of feeds, as text. Refuses a missing column or a blank cell."""
    if missing := [name for name in COLUMNS if name not in table.columns]:
        hint = renaming(COLUMNS, table.columns)
        raise InputError(f"{source} lacks {', '.join(missing)}: it needs the columns {', '.join(COLUMNS)}.{hint}")
    if not len(table):
        raise InputError(f"{source} has no rows: give one for each video shown.")
    table = table.select(pl.col(COLUMNS).cast(pl.String))
    for name in COLUMNS:
        blank = (table[name].str.strip_chars() == "").fill_null(True)
        if blank.any():
            raise InputError(f"{source} has no {name} in row {blank.arg_true()[0] + 1:,}: fill it in or drop the row.")
    return table


def choose_sessions(
    basis: Features, views: pl.DataFrame, table: pl.DataFrame | None, config: StudyConfig, seed: int
) -> tuple[StudySessions, list[str]]:
    """A sample of the held-out sessions, or those of a `validated` table, with notes on how it was read.

    In sessions of the user's own making, known policies reorder the baseline's videos, or else the first policy's.
    """
    if table is None:
        return held_out(views, sample_rows(views, config.sessions, seed), horizon_of(basis, config), seed), []
    names = table["policy"].unique(maintain_order=True).to_list()
    if len(names) > MAX_POLICIES:
        raise InputError(f"The feeds hold {len(names):,} policies, and a study takes {MAX_POLICIES}: split the table.")
    users, videos = basis.catalog.users["user_id"], basis.catalog.videos["video_id"]
    table = table.with_columns(
        user=pl.col.user_id.replace_strict(users, np.arange(len(users), dtype=np.int32), default=UNKNOWN),
        video=pl.col.video_id.replace_strict(videos, np.arange(len(videos), dtype=np.int32), default=UNKNOWN),
        feed=pl.struct("user_id", "session_id").rank("dense") - 1,
    ).sort("feed", maintain_order=True)
    notes, total = [], len(table)
    for code in ("user", "video"):
        unknown = (table[code] == UNKNOWN).sum()
        if unknown == total:
            raise InputError(f"No {code}_id in the feeds is in the log: write them as --export-feeds does.")
        if unknown:
            notes.append(f"{unknown:,} of the {total:,} rows of the feeds name a {code} that the run does not know.")
    sessions = table.unique("feed", maintain_order=True).select(
        "user",
        unknown_user=pl.col.user_id.rank("dense"),
        session=pl.int_range(pl.len()).over("user_id"),
        exported=pl.col.session_id.str.extract(rf"^{_PREFIX}(0|[1-9]\d{{0,8}})$").cast(pl.Int32),
    )
    given = {}
    for name in names:
        own = table.filter(pl.col.policy == name)
        given[name] = VideoLists(own["video"].to_numpy(), np.bincount(own["feed"].to_numpy(), minlength=len(sessions)))
        if given[name].lengths.max() > MAX_FEED_VIEWS:
            raise InputError(f"A feed has over {MAX_FEED_VIEWS:,} videos: shorten it, or check session_id.")
    if not all(lists.lengths.all() for lists in given.values()):
        notes.append(
            "The policies in the feeds do not all have the same sessions, so a change also reflects whose they are."
        )
    rows = _exported_rows(views, sessions)
    if rows is not None:
        return replace(held_out(views, rows, horizon_of(basis, config), seed), given=given), notes
    user, unknown_user, session = (sessions[name].to_numpy() for name in ("user", "unknown_user", "session"))
    person = persons(basis, user, unknown_user)
    return StudySessions(user, person, session, given.get(config.baseline, given[names[0]]), given), notes


def _exported_rows(views: pl.DataFrame, sessions: pl.DataFrame) -> Array | None:
    if sessions["exported"].has_nulls():
        return None
    rows = first_rows(views)
    held = views.select("user", exported=pl.col.session.cast(pl.Int32))[rows].with_columns(row=rows)
    found = sessions.join(held, on=["user", "exported"], how="left", maintain_order="left")["row"]
    return None if found.has_nulls() else found.to_numpy()
