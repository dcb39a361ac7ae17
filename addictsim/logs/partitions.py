"""The first pass over any log: shuffle its rows by user, then clean each partition and cut it into sessions.

A small log is one partition, which never leaves memory.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
from pydantic import Field

from addictsim.basics import Array, InputError, Settings
from addictsim.logs import Log, LogFacts
from addictsim.logs.engine import PART, PLACE, Engine, Reader, Scratch, one_table
from addictsim.logs.keys import keys_of, part_of
from addictsim.logs.read.cleaning import PLACEHOLDER_ID, Cleaning, id_column
from addictsim.logs.read.dropped_rows import Account
from addictsim.logs.read.formats import Piece, stack
from addictsim.logs.read.inputs import Inputs
from addictsim.logs.read.reading import Reading, prepared
from addictsim.logs.read.values import rank_ids, spell_ids
from addictsim.logs.sessions import SessionConfig, with_sessions

LIGHT = "light_"
"""Before the names of the tables of users who have too few views."""
MAX_PARTITION_ROWS = 40_000_000
SAMPLE_USERS = 500
"""A sample has at least this many users, however much each has watched."""
MOST_VIEWS_A_USER = 20_000
"""In a sample."""
CONVENTION_ROWS, CONVENTION_USERS, _CONVENTION_ROWS_A_USER = 300_000, 100, 30_000


class SampleConfig(Settings):
    """Where a log counts as large."""

    sample_views: int = Field(2_000_000, ge=1_000, le=50_000_000)
    """The models of a larger log are fitted to a random set of users with this many views."""


def partition_rows(rows: int) -> int:
    """Small partitions need less memory, but a shuffle's reads grow with the square of their number."""
    return min(max(100 * math.isqrt(rows), 1_000_000), 4_000_000)


def partition_count(rows: int, small_rows: int) -> int:
    """For a log of about this many rows. Up to `small_rows` it is one."""
    return 1 if rows <= small_rows else math.ceil(rows / partition_rows(rows))


@dataclass(frozen=True)
class Partitions:
    """Whole users' views in session order. `user` and `video` are codes within one partition."""

    scratch: Scratch
    count: int
    occupied: list[int]
    facts: LogFacts
    blank_columns: Sequence[str] = ()
    """The optional columns that have nothing in them anywhere."""
    prefix: str = ""
    """Of the names of its tables."""
    light: Partitions | None = None
    """The users who were dropped for having too few views, if any were."""

    @classmethod
    def read(
        cls, reading: Reading, sessions: SessionConfig, engine: Engine, scratch: Scratch, count: int, small_rows: int
    ) -> Partitions:
        """Make the first pass, and keep what it gives."""
        keep, keep_light = partial(_keep, scratch, ""), partial(_keep, scratch, LIGHT)
        facts, account, kept = first_pass(reading, sessions, engine, count, small_rows, keep, keep_light)
        # A blank click has been derived by then.
        blank = [name for name, cells in account.filled.items() if not cells and name != "click"]
        occupied, light = ([part for own, part in kept if own == prefix] for prefix in ("", LIGHT))
        dropped = cls(scratch, count, light, facts, blank, LIGHT) if light else None
        return cls(scratch, count, occupied, facts, blank, light=dropped)

    @classmethod
    def of(cls, log: Log) -> Partitions:
        """A log that is in memory, as one partition. Only a `LocalEngine` can reach it."""
        scratch = Scratch()
        _keep(scratch, "", 0, log.views, log.profiles)
        return cls(scratch, 1, [0], log.facts)

    def map[Result](self, engine: Engine, function: Callable[[int, Log], Result]) -> Iterable[Result]:
        """A pass over the views."""
        tables = {part: partial(one_table, self.scratch.get, f"{self.prefix}views-{part}") for part in self.occupied}
        return engine.map(partial(self._call, function), dict[int, Reader](tables))

    def regroup[Result](
        self, engine: Engine, name: str, function: Callable[[int, pl.DataFrame], Result]
    ) -> Iterable[Result]:
        """Shuffle the tables that a pass stored as NAME-PART by their `key`, and call with each range of keys."""
        readers = [partial(self._keyed_rows, name, part) for part in self.occupied]
        return engine.shuffle(readers, self.count).map(lambda part, rows: function(part, rows.drop(PLACE)))

    def sample(self, views: int) -> Log:
        """All of the log if it has no more views than this, and otherwise a random set of users who have."""
        loaded = (self._log(part, self.scratch.get(f"{self.prefix}views-{part}")) for part in self.occupied)
        if self.facts.views <= views:
            return recode(list(loaded))
        logs: list[Log] = []

        def users() -> Iterator[tuple[Array, Array]]:
            for log in loaded:
                logs.append(replace(log, views=thin(log.views)))
                yield keys_of(log.profiles["user_id"]), np.bincount(logs[-1].views["user"].to_numpy())

        last = _leading_users(users(), views, SAMPLE_USERS)
        chosen = keys_of(logs[-1].profiles["user_id"]) <= last
        edge = logs[-1].views.filter(chosen[logs[-1].views["user"].to_numpy()])
        return recode([*logs[:-1], Log(edge, logs[-1].profiles.filter(chosen), self.facts)])

    def _log(self, part: int, views: pl.DataFrame) -> Log:
        profiles = self.scratch.get(f"{self.prefix}profiles-{part}")
        return Log(views.drop(self.blank_columns, strict=False), profiles, self.facts)

    def _call[Result](self, function: Callable[[int, Log], Result], part: int, views: pl.DataFrame) -> Result:
        return function(part, self._log(part, views))

    def _keyed_rows(self, name: str, part: int) -> list[pl.DataFrame]:
        rows = self.scratch.get(f"{name}-{part}")
        place = np.arange(len(rows)) + (part << 32)
        return [rows.with_columns(**{PART: part_of(rows["key"].to_numpy(), self.count), PLACE: place})]


def first_pass[Result](
    reading: Reading,
    sessions: SessionConfig,
    engine: Engine,
    count: int,
    small_rows: int,
    use: Callable[[int, pl.DataFrame, pl.DataFrame], Result],
    use_light: Callable[[int, pl.DataFrame, pl.DataFrame], Result] | None = None,
) -> tuple[LogFacts, Account, list[Result]]:
    """Call `use` with the number, the views and the profiles of each partition that has any. `use_light` is called
    likewise with those of the users who were dropped for having too few views.

    The result depends on neither the engine nor `count`. What reading infers is settled on all the rows of a log of up
    to `small_rows`, and otherwise on those of random users.
    """
    # Every task gets these, so they must not hold the rows of a DataFrame or the list of all files.
    inputs = replace(reading.inputs, parts=[replace(reading.inputs.parts[0], pieces=[])])
    size = partition_rows(reading.rows)
    readers = [partial(_rows_by_user, inputs, count, size, pieces) for pieces in _runs_of_pieces(reading.pieces, size)]
    shuffled = engine.shuffle(readers, count)
    sizes, parts = shuffled.sizes, np.flatnonzero(shuffled.sizes).tolist()
    if not parts:
        raise InputError(f"{inputs.parts[0].name} has a header but no rows. Check the export.")
    if sizes.max() > MAX_PARTITION_ROWS:
        raise InputError(
            f"One partition has {sizes.max():,} rows, over {MAX_PARTITION_ROWS:,}. If one user_id stands for everyone "
            "who is logged out, remove its rows; otherwise raise --partitions."
        )
    lookups, tables, is_small = reading.lookups(), map(shuffled.take, parts), sizes.sum() <= small_rows
    cleaning = partial(Cleaning, inputs=inputs, lookups=lookups, config=reading.config)
    settling = cleaning(stack(list(tables)) if is_small else _convention_rows(tables, inputs), given=None)
    finish = partial(_finish, sessions, (use, use_light))
    if is_small and len(parts) == 1:
        done = [finish(parts[0], settling)]
    else:
        settling.run()
        conventions = settling.conventions
        done = list(shuffled.map(lambda part, rows: finish(part, cleaning(rows, given=conventions))))
    account = sum((own for own, _ in done), Account())
    results = [result for _, results in done for result in results]
    return reading.facts(account, lookups, settling.conventions), account, results


def thin(views: pl.DataFrame) -> pl.DataFrame:
    """So that no user fills a sample: keep evenly spaced sessions of the heaviest, and the start of an endless one."""
    user = views["user"].to_numpy()
    stride = -(-np.bincount(user) // MOST_VIEWS_A_USER)
    if stride.max() == 1:
        return views
    kept = (views["session"].to_numpy() % stride[user] == 0) & (views["position"].to_numpy() < MOST_VIEWS_A_USER)
    return views.filter(kept).with_columns(pl.col.session_length.clip(upper_bound=MOST_VIEWS_A_USER))


def recode(logs: Sequence[Log]) -> Log:
    """Logs of separate users, in session order, as one with codes of its own and no blank profile column."""
    views, profiles = pl.concat(log.views for log in logs), pl.concat(log.profiles for log in logs)
    if len(logs) > 1 or len(views) < logs[0].facts.views:
        codes = {name: rank_ids(views[f"{name}_id"]).codes for name in ("user", "video") if name in views}
        views, profiles = views.with_columns(**codes).sort("user", maintain_order=True), profiles.sort("user_id")
    return Log(views.rechunk(), profiles.select(column for column in profiles if column.count()), logs[0].facts)


def _finish[Result](
    sessions: SessionConfig, uses: Sequence[Callable[..., Result] | None], part: int, cleaning: Cleaning
) -> tuple[Account, list[Result]]:
    results = []
    for use, tables in zip(uses, (cleaning.run(), cleaning.light), strict=True):
        if use and tables and len(tables[0]):
            results.append(use(part, with_sessions(tables[0], sessions, cleaning.whole_sessions), tables[1]))
    return cleaning.tracker.account, results


def _keep(scratch: Scratch, prefix: str, part: int, views: pl.DataFrame, profiles: pl.DataFrame) -> tuple[str, int]:
    scratch.put(f"{prefix}views-{part}", views)
    scratch.put(f"{prefix}profiles-{part}", profiles)
    return prefix, part


def _runs_of_pieces(pieces: list[Piece], rows: int) -> list[list[tuple[int, Piece]]]:
    """Consecutive pieces, numbered, in runs of about this many rows."""
    runs: dict[int, list[tuple[int, Piece]]] = {}
    for number, end in enumerate(np.cumsum([piece.rows for piece in pieces]).tolist()):
        runs.setdefault((end - pieces[number].rows) // rows, []).append((number, pieces[number]))
    return list(runs.values())


def _rows_by_user(inputs: Inputs, count: int, size: int, pieces: list[tuple[int, Piece]]) -> Iterator[pl.DataFrame]:
    """Rows as they were written, with their user's `PART`, in chunks of about `size` however small the files are."""

    def with_parts(rows: pl.DataFrame) -> pl.DataFrame:
        part = part_of(_user_keys(rows, inputs).to_numpy(), count) if count > 1 else np.zeros(len(rows))
        return rows.with_columns(pl.Series(PART, part.astype(np.int16)))

    held: list[pl.DataFrame] = []
    for rows in (rows for piece in pieces for rows in prepared(inputs, *piece)):
        held.append(rows)
        if sum(map(len, held)) >= size:
            yield with_parts(stack(held))
            held = []
    if held:
        yield with_parts(stack(held))


def _user_keys(rows: pl.DataFrame, inputs: Inputs) -> pl.Series:
    """Rows of no user get keys of their own, so that they do not all fall in one partition."""
    column = id_column(rows, inputs, "user_id")
    written, text = spell_ids(column, column.name)
    keys = pl.Series(keys_of(text)).set(text.str.contains(PLACEHOLDER_ID).fill_null(True), None).gather(written)
    return keys.fill_null(rows[PLACE].hash()) if keys.has_nulls() else keys


def _convention_rows(tables: Iterator[pl.DataFrame], inputs: Inputs) -> pl.DataFrame:
    """Rows of a random set of users, from the whole period, and the same for any number of partitions."""
    taken: list[tuple[pl.DataFrame, Array]] = []

    def users() -> Iterator[tuple[Array, Array]]:
        for rows in tables:
            keys = _user_keys(rows, inputs).to_frame("key")
            # In stretches, since the rows of one view must stay together.
            spaced = (pl.int_range(pl.len()) // 1000 % (1 + pl.len() // _CONVENTION_ROWS_A_USER) == 0).over("key")
            kept = keys.select(spaced).to_series()
            taken.append((rows.filter(kept), keys["key"].filter(kept).to_numpy()))
            yield np.unique(taken[-1][1], return_counts=True)

    last = _leading_users(users(), CONVENTION_ROWS, CONVENTION_USERS)
    keys = np.concatenate([keys for _, keys in taken])
    return stack([rows for rows, _ in taken])[np.argsort(keys, kind="stable")[: np.count_nonzero(keys <= last)]]


def _leading_users(partitions: Iterable[tuple[Array, Array]], views: int, users: int) -> np.uint64:
    """The last key of the fewest users, in order of key, who reach both numbers. No later partition is asked for.

    A partition gives its users' keys, and their numbers of views.
    """
    for keys, sizes in partitions:
        order = np.argsort(keys)
        last = max(int(np.searchsorted(sizes[order].cumsum(), views)), users - 1)
        if last < len(keys):
            return keys[order[last]]
        views, users = views - int(sizes.sum()), users - len(keys)
    return np.uint64(2**64 - 1)
