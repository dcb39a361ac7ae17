"""A quick first pass, for a caller who needs only when users watched, for how long, and in which category.

Most users' rows need no merging and no repair. One kernel finds those users, and their rows are only put in order.
Every other user goes through `Cleaning` whole, so the views are those of `partitions.first_pass`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numba
import numpy as np
import polars as pl

from addictsim.basics import Array, in_threads
from addictsim.logs import LogFacts
from addictsim.logs.partitions import CONVENTION_ROWS, CONVENTION_USERS
from addictsim.logs.read import profiles
from addictsim.logs.read.cleaning import OVERLAPS_BY_CHANCE, PLACEHOLDER_ID, Cleaning, Conventions, id_column
from addictsim.logs.read.measures import UNATTENDED_SECONDS
from addictsim.logs.read.reading import Reading, prepared
from addictsim.logs.read.values import spell_ids
from addictsim.logs.sessions import SessionConfig, by_user_and_time, session_openings, session_places, with_sessions

MOST_ROWS = 30_000_000
"""The whole log is held in memory."""
_BUCKET_ROWS = 1 << 19
"""Few enough to be sorted in the processor's cache."""
TIDY_COLUMNS = ("user", "timestamp", "watch_seconds", "position", "category")


@dataclass(frozen=True)
class TidyPass[Result]:
    """What the pass gives."""

    facts: LogFacts
    results: list[Result]
    profiles: pl.DataFrame
    cleaned: pl.DataFrame
    """The views of the users who needed cleaning, and the first view of each of the others."""


def tidy_pass[Result](
    reading: Reading, sessions: SessionConfig, use: Callable[[pl.DataFrame, pl.Series], Result]
) -> TidyPass[Result] | None:
    """Call `use` with some users' views in session order, which have at least `TIDY_COLUMNS`, and with their ids.

    None for a log that is too large, or whose conventions change most rows. It must drop no user for few views.
    """
    inputs, config = reading.inputs, reading.config
    changes_rows = config.where or config.watch_from_gaps or any(side.kind == "video_id" for side in inputs.sides)
    is_uniform = all(part.types == inputs.parts[0].types for part in inputs.parts)
    if changes_rows or not is_uniform or "video_id" not in inputs.sources or reading.rows > MOST_ROWS:
        return None
    pieces = in_threads(partial(_load, reading), list(enumerate(reading.pieces)))
    chunks, keys, samples = zip(*(chunk for piece in pieces for chunk in piece), strict=True)
    if any(chunk.schema != chunks[0].schema for chunk in chunks):
        return None
    cleaning = partial(Cleaning, inputs=inputs, lookups=(lookups := reading.lookups()), config=config)
    sample = cleaning(pl.concat(samples, rechunk=True), given=None)
    if len(sample.rows) < CONVENTION_USERS or len(sample.run()[1]) < CONVENTION_USERS:
        return None
    conventions = sample.conventions
    form, zones = conventions.form, conventions.zones
    if form.actions or form.resend_seconds or zones.column or zones.offsets or "session_id" in sample.columns:
        return None

    rows = pl.concat(chunks, rechunk=False)
    screen = partial(_screen, id_column(rows, inputs, "user_id"), sessions, use)
    buckets = list(in_threads(screen, _deal(reading, conventions, chunks, keys)))
    tidy_ids = pl.concat([pl.Series(dtype=pl.String), *(own.ids for own in buckets)])
    rest = cleaning(rows[np.sort(np.concatenate([own.rows for own in buckets]))].rechunk(), given=conventions)
    cleaned, users = rest.run()
    is_tidy = cleaned["user_id"].is_in(tidy_ids.implode())
    if is_tidy.sum() != tidy_ids.n_unique() or tidy_ids.is_duplicated().any():
        return None  # one user's id is spelled in two ways, so their rows were not brought together
    cleaned = with_sessions(cleaned, sessions)
    others = cleaned.filter(~pl.col.user_id.is_in(tidy_ids.implode()))
    ids = others["user_id"].unique(maintain_order=True)
    results = [result for own in buckets for result in own.results]
    if len(others):
        results.append(use(others.with_columns(user=pl.col.user.rle_id().cast(pl.Int32)), ids))

    account = rest.tracker.account
    account.rows_read, account.unit_counts = len(rows), sample.tracker.account.unit_counts
    account.joined = [round(joined * account.views / max(len(cleaned), 1)) for joined in account.joined]
    return TidyPass(reading.facts(account, lookups, conventions), results, users, cleaned)


def _load(reading: Reading, numbered: tuple) -> list[tuple[pl.DataFrame, Array, pl.DataFrame]]:
    """A piece's chunks, each with a hash of every row's user, and with the rows of the users who settle conventions."""
    loaded, last_key = [], np.uint64(min(CONVENTION_ROWS / reading.rows, 0.5) * 2**64)
    for rows in prepared(reading.inputs, *numbered):
        keys = id_column(rows, reading.inputs, "user_id").hash().to_numpy()
        loaded.append((rows, keys, rows[np.flatnonzero(keys <= last_key)]))
    return loaded


class _RowChecks(Cleaning):
    """The steps of cleaning that look at one row at a time."""

    def table(self) -> dict[str, Array]:
        """Each row's time, watch time, and any category and hash of its profile. NaN marks a row with a fault."""
        self._convert()
        self._read_clock()
        self._check_values()
        video, is_sound = id_column(self.rows, self.inputs, "video_id"), self.tracker.kept & (self.place > 0)
        if video.has_nulls() or not video.dtype.is_integer():
            places, names = spell_ids(video, video.name)
            is_sound &= names.gather(places).is_not_null().to_numpy()
        watch = self.columns["watch_seconds"].to_numpy()
        table = {
            "time_us": self.columns["timestamp"].to_physical().fill_null(0).to_numpy(),
            "watch_seconds": watch if is_sound.all() else np.where(is_sound, watch, np.nan),
        }
        if "category" in self.columns:
            table["category"] = category_codes(self.columns["category"])
        if named := [*profiles.named_columns(self.rows, self.inputs, self.config.profile), *self.conventions.constant]:
            table["profile"] = self.rows.select(*dict.fromkeys(named)).hash_rows().to_numpy()
        return table


def category_codes(labels: pl.Series) -> Array:
    """A code of 31 bits for each label, which is the same in every part of a log. It is -1 for none."""
    return (labels.hash() // 2**33).cast(pl.Int32).set(labels.is_null(), -1).to_numpy()


def _deal(
    reading: Reading, conventions: Conventions, chunks: Sequence[pl.DataFrame], keys: Sequence[Array]
) -> list[dict[str, Array]]:
    """The columns of `_RowChecks`, with each row's `key` and its number as `row`, in buckets of whole users."""
    firsts = np.cumsum([0, *map(len, chunks)])
    sizes_cb = np.array(list(in_threads(partial(_bucket_sizes, count=-(-firsts[-1] // _BUCKET_ROWS)), keys)))
    ends_b = sizes_cb.sum(0).cumsum()
    starts_cb = ends_b - sizes_cb[::-1].cumsum(0)[::-1]

    def columns_of(number: int, rows: pl.DataFrame) -> dict[str, Array]:
        table = _RowChecks(rows, reading.inputs, [], reading.config, conventions).table()
        return table | {"key": keys[number], "row": np.arange(*firsts[number : number + 2], dtype=np.int32)}

    def deal(number: int) -> None:
        for name, values in columns_of(number, chunks[number]).items():
            _scatter(values, keys[number], starts_cb[number].copy(), dealt[name])

    dealt = {name: np.empty(firsts[-1], values.dtype) for name, values in columns_of(0, chunks[0][:1]).items()}
    list(in_threads(deal, range(len(chunks))))
    spans = [(start, end) for start, end in pairwise([0, *ends_b]) if start < end]
    return [{name: values[start:end] for name, values in dealt.items()} for start, end in spans]


@numba.njit(cache=True, inline="always")
def _bucket(key: np.uint64, count: int) -> np.uint64:
    return (key >> np.uint64(32)) * np.uint64(count) >> np.uint64(32)


@numba.njit(cache=True, nogil=True)
def _bucket_sizes(keys: Array, count: int) -> Array:
    sizes = np.zeros(count, np.int64)
    for key in keys:
        sizes[_bucket(key, count)] += 1
    return sizes


@numba.njit(cache=True, nogil=True)
def _scatter(values: Array, keys: Array, places_b: Array, out: Array) -> None:
    """Write each value at its bucket's next place."""
    for row in range(len(keys)):
        bucket = _bucket(keys[row], len(places_b))
        out[np.uint64(places_b[bucket])] = values[row]
        places_b[bucket] += 1


@dataclass(frozen=True)
class _Screened[Result]:
    results: list[Result]
    ids: pl.Series
    """Of the tidy users."""
    rows: Array
    """Those that `Cleaning` has to see: all of the other users', and one of each tidy user's for their profile."""


def _screen[Result](
    written_ids: pl.Series,
    sessions: SessionConfig,
    use: Callable[[pl.DataFrame, pl.Series], Result],
    columns: dict[str, Array],
) -> _Screened[Result]:
    user = pl.Series(columns["key"]).to_arrow().dictionary_encode().indices.to_numpy()
    order, time_us = by_user_and_time(user, columns["time_us"])
    counts = np.bincount(user)
    starts, watch = np.cumsum(counts) - counts, columns["watch_seconds"][order]
    is_tidy = _are_tidy(counts, time_us, watch, UNATTENDED_SECONDS, OVERLAPS_BY_CHANCE)
    if "profile" in columns:
        is_tidy[user[columns["profile"] != columns["profile"][order[starts]][user]]] = False
    first_rows = columns["row"][order[starts]]
    places, names = spell_ids(written_ids.gather(first_rows), written_ids.name)
    ids = names.gather(places)
    is_tidy &= ~ids.str.contains(PLACEHOLDER_ID).fill_null(True).to_numpy()
    rows = first_rows[is_tidy]
    if not is_tidy.all():
        kept = np.repeat(is_tidy, counts)
        rows = np.append(rows, columns["row"][order[~kept]])
        order, time_us, watch, counts, ids = (
            order[kept],
            time_us[kept],
            watch[kept],
            counts[is_tidy],
            ids.filter(is_tidy),
        )
    if not len(order):
        return _Screened([], ids, rows)
    user = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    views = {"user": user, "timestamp": pl.Series(time_us).cast(pl.Datetime("us", "UTC")), "watch_seconds": watch}
    views["position"] = session_places(session_openings(user, time_us, sessions.gap_minutes))[0]
    if "category" in columns:
        views["category"] = columns["category"][order]
    return _Screened([use(pl.DataFrame(views), ids)], ids, rows)


@numba.njit(cache=True, nogil=True)
def _are_tidy(counts: Array, time_us: Array, watch: Array, longest_seconds: float, most_overlaps: int) -> Array:
    """Which users have no row that `Cleaning` could drop, merge or shorten. The rows are by user and time."""
    is_tidy, end = np.ones(len(counts), np.bool_), 0
    for user in range(len(counts)):
        start, end, overlaps = end, end + counts[user], 0
        for row in range(start, end):
            if not watch[row] <= longest_seconds:
                is_tidy[user] = False
                break
            if row + 1 < end and time_us[row + 1] - time_us[row] <= 1e6 * watch[row]:
                overlaps += time_us[row + 1] - time_us[row] + 1e6 < 1e6 * min(watch[row], watch[row + 1])
                # A repeat has the same time. A copy that was sent again has the same watch time, and comes too soon.
                later = row + 1
                while is_tidy[user] and later < end and time_us[later] - time_us[row] <= 0.5e6 * watch[row]:
                    is_tidy[user] = time_us[later] != time_us[row] and watch[later] != watch[row]
                    later += 1
        is_tidy[user] &= overlaps <= most_overlaps
    return is_tidy
