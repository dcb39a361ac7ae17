"""The core job: a clean log with click scores → sessions → stock → the pooled and per-user fits.

It runs the audit's own kernels. Its speed comes from dealing users into buckets that fit in a processor's cache.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numba
import numpy as np
import polars as pl

from addictsim.addiction.regression import COEFFICIENTS, LIGHT_SUMS, PooledFit, Sums, accumulate, fit_pooled, fit_users
from addictsim.addiction.utility import UtilityConfig, preference, stock, to_consumption
from addictsim.basics import Array, cores, in_threads
from addictsim.logs.buckets import Buckets, Dealt, bucket_bits
from addictsim.logs.clean import Batches, CleanSource, open_clean, refusing_unreadable
from addictsim.logs.ordering import by_user_and_time
from addictsim.logs.sessions import SessionConfig, session_openings, session_places


@dataclass(frozen=True)
class CoreFit:
    pooled: PooledFit
    users: pl.DataFrame
    """`user_id` in order, with the raw `a`, `b` and `w`: null where the user's views cannot tell them apart."""

    @classmethod
    def of(cls, parts: Sequence[tuple[pl.Series, list[Array]]]) -> "CoreFit":
        """From `sum_by_user`, for all users in any order."""
        ids = pl.concat([ids for ids, _ in parts], rechunk=True)
        # One order of addition, so that the pooled fit is the same to the last bit however the work was divided.
        order, rows, start = ids.arg_sort(), np.empty((len(ids), LIGHT_SUMS)), 0
        place = np.empty(len(ids), np.int64)
        place[order.to_numpy()] = np.arange(len(ids))
        for block in (block for _, blocks in parts for block in blocks):
            rows[place[start : start + len(block)]] = block
            start += len(block)
        sums = Sums.of_rows(np.arange(len(ids)), rows)
        fits = (
            pl.Series(name, fit, nan_to_null=True) for name, fit in zip(COEFFICIENTS, fit_users(sums).T, strict=True)
        )
        return cls(fit_pooled(sums), pl.DataFrame([ids.gather(order).alias("user_id"), *fits]))


def fit_core(
    log: CleanSource,
    sessions: SessionConfig | None = None,
    utility: UtilityConfig | None = None,
    threads: int | None = None,
) -> CoreFit:
    """Fit a, b and w (Eqs. 7 to 9) to a log in any order: pooled, with errors clustered by user, and for each user.

    `log` is a Parquet or CSV file, or an Arrow or Polars table, with `user_id` (integers or text), `timestamp` (a date
    and time), `watch_seconds`, `duration_seconds` and `click_score`. Every row counts, repeated ones too. A blank or
    an impossible value raises `InputError`: `addictsim.audit` is what cleans a log. The result does not depend on
    `threads`, which is by default the number of cores.
    """
    sessions, utility = sessions or SessionConfig(), utility or UtilityConfig()
    with refusing_unreadable():
        clean = open_clean(log)
        dealt = deal(clean.batches(preference(utility)), bucket_bits(clean.rows), threads)
    return CoreFit.of([sum_by_user(dealt, clean.id_type, sessions, utility, threads)])


def deal(batches: Batches, bits: int, threads: int | None = None) -> list[Dealt]:
    """Deal the times, consumptions and preferences of views into buckets of users."""
    numbered, lock, dealt, threads = enumerate(batches), threading.Lock(), {}, threads or cores()

    def work(_: int) -> None:
        # Each thread fetches for itself, so that only a few batches are ever held undealt.
        while True:
            with lock:
                place, read = next(numbered, (0, None))
            if read is None:
                return
            if len(views := read()):
                consumption, liking = to_consumption(views["watch_seconds"].to_numpy()), views["preference"].to_numpy()
                dealt[place] = Dealt.of(views["user_id"], views["timestamp"].to_numpy(), consumption, liking, bits)

    list(in_threads(work, range(threads), threads))
    return [dealt[place] for place in sorted(dealt)]


def sum_by_user(
    dealt: Sequence[Dealt],
    id_type: pl.DataType,
    sessions: SessionConfig,
    utility: UtilityConfig,
    threads: int | None = None,
) -> tuple[pl.Series, list[Array]]:
    """All users' ids in some buckets, and their sums in blocks. `dealt` is in the log's order, which breaks ties."""
    buckets = Buckets(dealt, id_type)

    def work(bucket: int) -> tuple[Array, Array]:
        ids, user, time_us, consumption, liking = buckets.open(bucket)
        order, time_us = by_user_and_time(user, time_us)
        user, consumption, liking = _take(order, user, consumption, liking)
        position, session_length = session_places(session_openings(user, time_us, sessions.gap_minutes))
        stocks = stock(consumption, position, utility)
        return ids, accumulate(user, consumption, stocks, liking, session_length, False)[1]

    parts = list(in_threads(work, buckets.largest_first(), threads))
    return buckets.ids([ids for ids, _ in parts]), [rows for _, rows in parts]


@numba.njit(cache=True, nogil=True)
def _take(order: Array, user: Array, consumption: Array, liking: Array) -> tuple[Array, Array, Array]:
    users, consumptions, likings = np.empty_like(user), np.empty_like(consumption), np.empty_like(liking)
    for i in range(len(order)):
        row = np.uint64(order[i])
        users[i], consumptions[i], likings[i] = user[row], consumption[row], liking[row]
    return users, consumptions, likings
