"""Ray Data as an engine: it reads, shuffles and maps rows as Arrow blocks, with the in-process engine's functions."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import ray
from ray import cloudpickle
from ray.data import Dataset, Datasource, ReadTask
from ray.data.block import BlockMetadata
from ray.exceptions import RayTaskError

from addictsim.basics import Array, InputError
from addictsim.distributed.local import ONE_CORE
from addictsim.logs.engine import PART, PLACE, Reader, Shuffled
from addictsim.logs.read.formats import InputTable, Piece, frame_table, stack
from addictsim.logs.read.values import as_text

_SHUFFLE_TASK_BYTES = 256 << 20
"""Ray's default of 1 GiB a task needs twice that in memory."""


class RayEngine:
    """An `Engine` on the Ray that is connected. Ray runs a task again if its node dies."""

    def map[Result](
        self, function: Callable[[int, pl.DataFrame], Result], tables: dict[int, Reader]
    ) -> Iterator[Result]:
        """See `Engine`."""
        dataset = _read([partial(_numbered_block, part, read) for part, read in tables.items()])
        dataset.context.target_max_block_size = None  # a table stays one block
        return (result for _, result in _map_parts(dataset, function))

    def shuffle(self, readers: Sequence[Reader], count: int) -> Shuffled:
        """The shuffled rows stay in Ray's object store, which spills to disk what it cannot hold."""
        dataset = _read([partial(_blocks_to_shuffle, read) for read in readers])
        dataset.context.shuffle_input_batch_bytes = _SHUFFLE_TASK_BYTES
        try:
            dataset = dataset.repartition(count, keys=[PART]).materialize()
        except RayTaskError as error:
            raise _own_error(error) from None
        dataset.context.target_max_block_size = None
        return _ShuffledDataset(dataset, count)


@dataclass(frozen=True)
class _ShuffledDataset:
    dataset: Dataset
    count: int

    @cached_property
    def _counts(self) -> list[tuple[Any, Array]]:
        """Each block, with its rows of each partition. Ray chooses blocks by a hash, so one can hold several."""
        filled = [ref for own in self.dataset.iter_internal_ref_bundles() for ref, rows in _blocks_of(own) if rows]
        return list(zip(filled, _map_blocks(self.dataset, partial(_count_parts, self.count)), strict=True))

    @property
    def sizes(self) -> Array:
        return sum((counts for _, counts in self._counts), np.zeros(self.count, np.int64))

    def take(self, part: int) -> pl.DataFrame:
        block = next(block for block, counts in self._counts if counts[part])
        return next(rows for own, rows in _parts_of(ray.get(block)) if own == part)

    def map[Result](self, function: Callable[[int, pl.DataFrame], Result]) -> Iterator[Result]:
        results = dict(_map_parts(self.dataset, function))
        return (results[part] for part in sorted(results))


def dataset_table(dataset: Dataset) -> InputTable:
    """A Ray Dataset as a log. It is computed once, and its blocks are read in their order."""
    options = dataset.context.execution_options
    ordered, options.preserve_order = options.preserve_order, True
    try:
        bundles = dataset.materialize().iter_internal_ref_bundles()
    finally:
        options.preserve_order = ordered
    blocks = [(ref, rows) for bundle in bundles for ref, rows in _blocks_of(bundle) if rows]
    if not blocks:
        raise InputError("The Dataset has no rows. Check its source and filters.")
    pieces = [Piece(rows, partial(_block_chunks, ref)) for ref, rows in blocks]
    return replace(frame_table(ray.get(blocks[0][0])), name="the Dataset", pieces=pieces)


def map_on_ray(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """A `Mapper` with one Ray Data task for each item."""
    return _map_blocks(dataset_of(items), lambda block: [function(cloudpickle.loads(block["item"][0].as_py()))])


def dataset_of(items: Iterable[Any]) -> Dataset:
    """Any Python objects, one to a block. They exist in this form only inside the cluster, never in a run folder."""
    rows = [{"item": cloudpickle.dumps(item)} for item in items]
    return quiet(ray.data.from_items(rows, override_num_blocks=max(len(rows), 1)))


def objects_of(rows: Any) -> Iterator[Any]:
    """Those of a `dataset_of`, or of a shard of it."""
    return (cloudpickle.loads(row["item"]) for row in rows.iter_rows())


def quiet(dataset: Dataset) -> Dataset:
    """Keep a dataset's order, and keep Ray from printing about it: a reader's error can quote a user's row."""
    context = dataset.context
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    return dataset


class _Readers(Datasource):
    def __init__(self, readers: Sequence[Callable[[], Iterable[pa.Table]]]) -> None:
        super().__init__()
        self._readers = readers

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_more: Any, **_named: Any) -> list[ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, exec_stats=None, input_files=None)
        return [ReadTask(read, unknown) for read in self._readers]


def _read(readers: Sequence[Callable[[], Iterable[pa.Table]]]) -> Dataset:
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    return quiet(ray.data.read_datasource(_Readers(readers), override_num_blocks=len(readers), runtime_env=ONE_CORE))


def _blocks_to_shuffle(read: Reader) -> Iterator[pa.Table]:
    """A column's type goes into its name, since files may differ in it and Ray can only join blocks that agree."""
    for rows in read():
        named = rows.rename({name: f"{name}\t{dtype}" for name, dtype in rows.schema.items() if name != PART})
        yield named.to_arrow(compat_level=pl.CompatLevel.oldest())


def _numbered_block(part: int, read: Reader) -> list[pa.Table]:
    """It keeps Polars' own layout of text, which Arrow could not shuffle, and so is not copied."""
    rows = stack(list(read())).with_columns(pl.lit(part, pl.Int16).alias(PART))
    return [rows.to_arrow(compat_level=pl.CompatLevel.newest())]


def _parts_of(block: pa.Table) -> Iterator[tuple[int, pl.DataFrame]]:
    """The partitions in a block, as `Shuffled` promises them."""
    table, forms = pl.DataFrame(block), defaultdict(list)
    for column in table:
        forms[column.name.partition("\t")[0]].append(column)
    columns = {
        name: own[0] if len(own) == 1 else pl.coalesce(*map(as_text, own), eager=True) for name, own in forms.items()
    }
    table = pl.DataFrame(columns)
    parts = table[PART].unique().sort().to_list()
    for part in parts:
        rows = (table.filter(pl.col(PART) == part) if len(parts) > 1 else table).drop(PART).rechunk()
        if PLACE in rows.columns and not rows[PLACE].abs().is_sorted():
            rows = rows[np.argsort(rows[PLACE].abs().to_numpy(), kind="stable")]  # which merges sorted runs quickly
        yield part, rows


def _count_parts(count: int, block: pa.Table) -> list[Array]:
    return [np.bincount(block[PART].to_numpy(), minlength=count)]


def _map_parts[Result](
    dataset: Dataset, function: Callable[[int, pl.DataFrame], Result]
) -> Iterator[tuple[int, Result]]:
    return _map_blocks(dataset, lambda block: [(part, function(part, rows)) for part, rows in _parts_of(block)])


def _map_blocks[Result](dataset: Dataset, function: Callable[[pa.Table], list[Result]]) -> Iterator[Result]:
    """The results of all blocks that have rows, in order."""
    shared = ray.put(function)

    def apply(block: pa.Table) -> pa.Table:
        results: list[Any]
        try:
            results = ray.get(shared)(block) if block.num_rows else []
        except (InputError, OSError) as error:
            results = [error]
        return pa.table({"item": pa.array(map(cloudpickle.dumps, results), pa.large_binary())})

    # The other tasks are waited for after a failure, or they would go on writing while the caller tidies up.
    failure = None
    for result in objects_of(dataset.map_batches(apply, batch_size=None, batch_format="pyarrow", runtime_env=ONE_CORE)):
        failure = failure or (result if isinstance(result, InputError | OSError) else None)
        if not failure:
            yield result
    if failure:
        raise failure


def _blocks_of(bundle: Any) -> Iterator[tuple[Any, int]]:
    return zip(bundle.block_refs, (metadata.num_rows for metadata in bundle.metadata), strict=True)


def _block_chunks(block: Any, wanted: Any) -> Iterator[tuple[pl.DataFrame, int]]:
    return (chunk for piece in frame_table(ray.get(block)).pieces for chunk in piece.chunks(wanted))


def _own_error(error: RayTaskError) -> BaseException:
    """The user is to see a mistake in their input as it is, not inside Ray's own errors."""
    cause: BaseException | None = error.cause
    while cause is not None and not isinstance(cause, InputError | OSError):
        cause = getattr(cause, "cause", None) or cause.__cause__
    return cause or error
