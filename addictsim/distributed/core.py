"""The core job on Ray: tasks read and deal stretches of a file, Ray Data adds up the parts, and only sums come back."""

from itertools import pairwise
from pathlib import Path

import polars as pl
import ray

from addictsim.addiction.core import CoreFit, deal, sum_by_user
from addictsim.addiction.utility import UtilityConfig, preference
from addictsim.basics import Array, InputError
from addictsim.distributed.data import map_on_ray
from addictsim.logs.buckets import Dealt, bucket_bits
from addictsim.logs.clean import CleanCsv, CleanTable, open_clean, refusing_unreadable
from addictsim.logs.sessions import SessionConfig

_TASK_VIEWS = 2_500_000


def fit_core_on_ray(
    path: str | Path,
    sessions: SessionConfig | None = None,
    utility: UtilityConfig | None = None,
    tasks: int | None = None,
) -> CoreFit:
    """`fit_core`, to the last bit, of a file that every node can read at this path. Ray must be connected.

    `tasks` is how many tasks read, and how many add up. By default each takes at most 2.5 million views.
    """
    sessions, utility = sessions or SessionConfig(), utility or UtilityConfig()
    with refusing_unreadable():
        log = open_clean(path)
    bits, shares, id_type = bucket_bits(log.rows), tasks or -(-log.rows // _TASK_VIEWS) or 1, log.id_type
    parts = min(shares, 1 << bits)
    edges = [(part << bits) // parts for part in range(parts + 1)]
    # Ray Data's own shuffle starts actors for each job, which takes several times as long as the job.
    read = ray.remote(num_returns=parts + 1)(_read)
    mistakes, *by_part = zip(
        *(read.remote(log, utility, share, shares, bits, edges) for share in range(shares)), strict=True
    )
    for mistake in filter(None, ray.get(list(mistakes))):
        raise mistake

    def add_up(part: int) -> tuple[pl.Series, list[Array]] | None:
        dealt = [batch for batches in ray.get(list(by_part[part])) for batch in batches]
        return sum_by_user(dealt, id_type, sessions, utility, threads=1) if dealt else None

    return CoreFit.of([sums for sums in map_on_ray(add_up, range(parts)) if sums])


def _read(
    log: CleanTable | CleanCsv, utility: UtilityConfig, share: int, shares: int, bits: int, edges: list[int]
) -> list[InputError | list[Dealt] | None]:
    """Any mistake in the log, and then the batches of each part."""
    try:
        with refusing_unreadable():
            dealt = deal(log.batches(preference(utility), share, shares), bits, threads=1)
    except InputError as error:
        return [error] * len(edges)
    return [None, *([batch.only(*buckets) for batch in dealt] for buckets in pairwise(edges))]
