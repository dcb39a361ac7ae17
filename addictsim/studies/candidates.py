"""The sessions that a study plays, and the videos that policies may order in each."""

import math
from dataclasses import dataclass, field

import numba
import numpy as np
import polars as pl

from addictsim.basics import Array, InputError
from addictsim.logs.sessions import Split, positions
from addictsim.simulators.basis import Basis
from addictsim.simulators.rollout import streams
from addictsim.studies.config import MAX_FEED_VIEWS, StudyConfig

MAX_CANDIDATES = 300_000_000
HORIZONS = (20, 500)


@dataclass(frozen=True)
class Lists:
    """One list of video codes for each session, end to end. Indexing selects sessions."""

    video: Array
    lengths: Array

    @property
    def bounds(self) -> Array:
        return np.append(0, np.cumsum(self.lengths))

    def __getitem__(self, sessions: Array) -> "Lists":
        return Lists(self.video[spans(self.bounds[sessions], self.lengths[sessions])], self.lengths[sessions])

    def where(self, keep: Array, other: "Lists") -> "Lists":
        """These lists for the sessions in `keep`, and the other's for the rest."""
        both = Lists(np.append(self.video, other.video), np.append(self.lengths, other.lengths))
        return both[np.arange(len(keep)) + len(keep) * ~keep]


@dataclass(frozen=True)
class Slate:
    """Sessions to play. Indexing selects sessions."""

    user: Array
    person: Array
    """A number of each user's own, also for those whom the log lacks: see `persons`."""
    session: Array
    """With `person`, it decides the session's random draws."""
    candidates: Lists
    given: dict[str, Lists] = field(default_factory=dict)
    """The user's own feeds by policy. An empty list is a session that the policy lacks."""

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, rows: Array) -> "Slate":
        given = {name: lists[rows] for name, lists in self.given.items()}
        return Slate(self.user[rows], self.person[rows], self.session[rows], self.candidates[rows], given)

    def stream(self, seed: int) -> Array:
        return streams(seed, self.person, self.session)


def persons(basis: Basis, user: Array, stranger: Array) -> Array:
    """`stranger` tells unknown users apart."""
    catalog = basis.catalog
    return np.where(user >= 0, catalog.luck("user", user), len((catalog.fitted or catalog).users) + stranger)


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
    luck = streams(seed, 1, views["user"].to_numpy()[rows], views["session"].to_numpy()[rows])
    return np.sort(rows[np.argsort(luck)[:limit]])


def horizon_of(basis: Basis, config: StudyConfig) -> int | None:
    if config.candidates == "own":
        return None
    return config.horizon or int(np.clip(math.ceil(1.5 * np.quantile(basis.habits.session_lengths, 0.99)), *HORIZONS))


def held_out(views: pl.DataFrame, rows: Array, horizon: int | None, seed: int) -> Slate:
    """The sessions that open at `rows`, each with its logged videos and then, up to the horizon, earlier ones.

    Every extended feed has one length, so nothing in it says where the real user left.
    """
    user, video, session, length = (views[name].to_numpy() for name in ("user", "video", "session", "session_length"))
    kept = np.minimum(length[rows], horizon or MAX_FEED_VIEWS).astype(np.int64)
    lists = Lists(video[spans(rows, kept)], kept)
    if horizon is not None:
        if len(rows) * horizon > MAX_CANDIDATES:
            raise InputError(f"A study holds at most {MAX_CANDIDATES:,} candidates: lower --sessions or --horizon.")
        earlier = np.flatnonzero(((views["position"] == 0) & (views["split"] != Split.TEST)).to_numpy())
        own = [np.searchsorted(user[earlier], user[rows], side) for side in ("left", "right")]
        luck = streams(seed, 2, user[rows], session[rows])
        feeds = _extend(lists.video, lists.bounds, horizon, video, earlier, length[earlier], own[0], own[1], luck)
        lists = Lists(feeds.ravel(), np.full(len(rows), horizon))
    return Slate(user[rows], user[rows], session[rows], lists)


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
    luck: Array,
) -> Array:
    """Append whole earlier sessions, which keeps the feed's own runs of categories: the user's, then anyone's."""
    feeds, shown_in = np.empty((len(luck), horizon), np.int32), np.full(video.max() + 1, -1)
    for s in range(len(luck)):
        filled, own, bits = bounds[s + 1] - bounds[s], own_end[s] - own_first[s], luck[s]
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
