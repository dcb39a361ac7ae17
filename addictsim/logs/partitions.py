"""A log too large for memory: shuffled by user once, then cleaned and cut into sessions a partition at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from addictsim.basics import Array, InputError, Mapper
from addictsim.logs.formats import Piece, stack
from addictsim.logs.inputs import Inputs
from addictsim.logs.keys import keys_of, part_of
from addictsim.logs.ledger import Account
from addictsim.logs.reading import Reading, prepared, unfilled
from addictsim.logs.sampling import leading_users, recode, thin
from addictsim.logs.sessions import SessionConfig, with_sessions
from addictsim.logs.table import Log, LogFacts
from addictsim.logs.values import spell_ids
from addictsim.logs.views import PLACE, PLACEHOLDER_ID, Cleaning, id_column
from addictsim.store.filesystem import StoragePath
from addictsim.store.shuffle import gather, get, put, scatter

MAX_PARTITION_ROWS = 40_000_000
SAMPLE_USERS = 500
"""A sample has at least this many users, however much each has watched."""
_CONVENTION_ROWS, _CONVENTION_USERS, _CONVENTION_ROWS_A_USER = 300_000, 100, 30_000


def partition_rows(rows: int) -> int:
    """Small partitions need less memory, but the shuffle's reads grow with the square of their number."""
    return min(max(100 * math.isqrt(rows), 1_000_000), 4_000_000)


@dataclass(frozen=True)
class Partitions:
    """Whole users' views in session order. `user` and `video` are codes within one partition."""

    shelf: StoragePath
    count: int
    occupied: list[int]
    unfilled: list[str]
    facts: LogFacts

    def load(self, part: int) -> Log:
        views = get(self.shelf, f"views-{part}").drop(self.unfilled, strict=False)
        return Log(views, get(self.shelf, f"profiles-{part}"), self.facts)

    def sample(self, views: int) -> Log:
        """All of the log if it has no more views than this, and otherwise a random set of users who have."""
        logs: list[Log] = []
        if self.facts.views <= views:
            return recode([self.load(part) for part in self.occupied])

        def users() -> Iterator[tuple[Array, Array]]:
            for log in map(self.load, self.occupied):
                logs.append(replace(log, views=thin(log.views)))
                yield keys_of(log.profiles["user_id"]), np.bincount(logs[-1].views["user"].to_numpy())

        last = leading_users(users(), views, SAMPLE_USERS)
        chosen = keys_of(logs[-1].profiles["user_id"]) <= last
        edge = logs[-1].views.filter(chosen[logs[-1].views["user"].to_numpy()])
        return recode([*logs[:-1], Log(edge, logs[-1].profiles.filter(chosen), self.facts)])


def partition_log(
    reading: Reading, sessions: SessionConfig, shelf: StoragePath, mapper: Mapper, count: int | None, small_rows: int
) -> Partitions:
    """A log of up to `small_rows` gives exactly what `Reading.whole` would."""
    size = partition_rows(reading.rows)
    count = count or max(math.ceil(reading.rows / size), 1)
    # Every task gets these, so they must not hold the rows of a DataFrame or the list of all files.
    inputs = replace(reading.inputs, parts=[replace(reading.inputs.parts[0], pieces=[])])
    raw, names, sizes = shelf / "raw", list[str](), np.zeros(count, np.int64)
    for own_names, own_sizes in mapper(partial(_deal, inputs, raw, count, size), _tasks(reading.pieces, size)):
        names, sizes = names + own_names, sizes + own_sizes
    reading.stop_if_blank(sizes.sum())
    if sizes.max() > MAX_PARTITION_ROWS:
        raise InputError(
            f"One partition has {sizes.max():,} rows, over {MAX_PARTITION_ROWS:,}. If one user_id stands for everyone "
            "who is logged out, remove its rows; otherwise raise --partitions."
        )
    dealt, lookups = np.flatnonzero(sizes).tolist(), reading.lookups()
    frames = (stack(list(gather(raw, names, part))) for part in dealt)
    rows = stack(list(frames)) if sizes.sum() <= small_rows else _convention_rows(frames, inputs)
    judge = Cleaning(rows, inputs, lookups, reading.config, None)
    judge.run()
    cleaning = partial(Cleaning, inputs=inputs, lookups=lookups, config=reading.config, given=judge.conventions)
    account, occupied = Account(), []
    for part, own in zip(dealt, mapper(partial(_clean, cleaning, sessions, shelf, names), dealt), strict=True):
        account += own
        occupied += [part] * bool(own.views)
    raw.clear()
    return Partitions(shelf, count, occupied, unfilled(account), reading.facts(account, lookups, judge.conventions))


def _tasks(pieces: list[Piece], rows: int) -> list[list[tuple[int, Piece]]]:
    """Runs of consecutive pieces, numbered, of about this many rows."""
    tasks: dict[int, list[tuple[int, Piece]]] = {}
    for number, end in enumerate(np.cumsum([piece.rows for piece in pieces]).tolist()):
        tasks.setdefault((end - pieces[number].rows) // rows, []).append((number, pieces[number]))
    return list(tasks.values())


def _deal(
    inputs: Inputs, shelf: StoragePath, count: int, file_rows: int, task: list[tuple[int, Piece]]
) -> tuple[list[str], Array]:
    """Write rows as they were read, by their user's partition."""
    names, sizes, held = list[str](), np.zeros(count, np.int64), list[pl.DataFrame]()

    def write() -> None:
        rows = stack(held)
        names.append(f"{task[0][0]}-{len(names)}")
        sizes[:] += scatter(shelf, names[-1], rows, part_of(_user_keys(rows, inputs).to_numpy(), count), count)
        held.clear()

    for rows in (rows for piece in task for rows in prepared(inputs, *piece)):
        held.append(rows)
        if sum(map(len, held)) >= file_rows:
            write()
    if held:
        write()
    return names, sizes


def _user_keys(rows: pl.DataFrame, inputs: Inputs) -> pl.Series:
    """Rows of no user get keys of their own, so that they do not all fall in one partition."""
    column = id_column(rows, inputs, "user_id")
    written, text = spell_ids(column, column.name)
    keys = pl.Series(keys_of(text)).set(text.str.contains(PLACEHOLDER_ID).fill_null(True), None).gather(written)
    return keys.fill_null(rows[PLACE].hash()) if keys.has_nulls() else keys


def _convention_rows(frames: Iterator[pl.DataFrame], inputs: Inputs) -> pl.DataFrame:
    """Rows of a random set of users, from the whole period, and the same for any number of partitions."""
    taken: list[tuple[pl.DataFrame, Array]] = []

    def users() -> Iterator[tuple[Array, Array]]:
        for rows in frames:
            keys = _user_keys(rows, inputs).to_frame("key")
            # In stretches, since the rows of one view must stay together.
            spaced = (pl.int_range(pl.len()) // 1000 % (1 + pl.len() // _CONVENTION_ROWS_A_USER) == 0).over("key")
            kept = keys.select(spaced).to_series()
            taken.append((rows.filter(kept), keys["key"].filter(kept).to_numpy()))
            yield np.unique(taken[-1][1], return_counts=True)

    last = leading_users(users(), _CONVENTION_ROWS, _CONVENTION_USERS)
    keys = np.concatenate([keys for _, keys in taken])
    return stack([rows for rows, _ in taken])[np.argsort(keys, kind="stable")[: np.count_nonzero(keys <= last)]]


def _clean(
    cleaning: partial[Cleaning], sessions: SessionConfig, shelf: StoragePath, names: list[str], part: int
) -> Account:
    rows = stack(list(gather(shelf / "raw", names, part)))
    own = cleaning(rows)
    views, profiles = own.run()
    del rows
    if len(views):
        put(shelf, f"views-{part}", with_sessions(views, sessions))
        put(shelf, f"profiles-{part}", profiles)
    return own.ledger.account
