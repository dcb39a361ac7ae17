"""The core job on Ray Data: tasks read and deal stretches of a file, one shuffle follows, and only sums come back."""

import pickle
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import ray

from addictsim.addiction.core import CoreFit, deal, sum_by_user
from addictsim.addiction.utility import UtilityConfig, preference
from addictsim.basics import InputError
from addictsim.distributed.data import configure
from addictsim.logs.buckets import bucket_bits
from addictsim.logs.clean import open_clean, refusing_unreadable
from addictsim.logs.sessions import SessionConfig

_TASK_VIEWS = 2_500_000
_PARTS_PER_TASK = 8
"""Ray assigns parts to tasks by a hash, which evens out only if each task gets several."""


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
    bits, shares = bucket_bits(log.rows), tasks or -(-log.rows // _TASK_VIEWS) or 1
    parts = min(shares * _PARTS_PER_TASK, 1 << bits)
    edges = [(part << bits) // parts for part in range(parts + 1)]

    def read(block: pa.Table) -> Iterator[pa.Table]:
        for share in block["id"].to_pylist():
            try:
                with refusing_unreadable():
                    dealt = deal(log.batches(preference(utility), share, shares), bits, threads=1)
                items: list = [[batch.only(*buckets) for batch in dealt] for buckets in pairwise(edges)]
            except InputError as error:  # the user is to see it as it is, not inside Ray's own
                items = [error]
            yield pa.table({"part": range(len(items)), "share": [share] * len(items), "item": _packed(items)})

    def add_up(part: pa.Table) -> pa.Table:
        items = [item for _, item in sorted(zip(part["share"].to_pylist(), _unpacked(part), strict=True))]
        results: list = [item for item in items if isinstance(item, InputError)]
        if not results and (dealt := [batch for item in items for batch in item]):
            results = [sum_by_user(dealt, log.id_type, sessions, utility, threads=1)]
        return pa.table({"item": _packed(results)})

    configure()
    stretches = ray.data.range(shares, override_num_blocks=shares)
    stretches.context.shuffle_compression = "none"  # measures in binary hardly compress
    shuffled = stretches.map_batches(read, batch_size=None, batch_format="pyarrow").groupby("part", shares)
    blocks = shuffled.map_groups(add_up, batch_format="pyarrow").iter_batches(batch_size=None, batch_format="pyarrow")
    results = [item for block in blocks for item in _unpacked(block)]
    for result in results:
        if isinstance(result, InputError):
            raise result
    return CoreFit.of(results)


def _packed(items: list) -> pa.Array:
    return pa.array((pickle.dumps(item, protocol=5) for item in items), pa.large_binary())


def _unpacked(block: pa.Table) -> list:
    return [pickle.loads(item.as_buffer()) for item in block["item"]]
