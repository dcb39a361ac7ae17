"""Ray Data runs the same functions as the in-process engine, on partitions."""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import ray
from ray import cloudpickle

from addictsim.addiction.regression import Sums, user_sums

PARTITION_VIEWS = 1_000_000


def score_on_ray(views: pl.DataFrame, score: Callable[[pl.DataFrame], pl.DataFrame]) -> tuple[pl.DataFrame, Sums]:
    """Apply `score` to partitions of whole users. Returns all scored views in order, and every user's sums."""
    configure()
    count = max(int(ray.cluster_resources()["CPU"]), -(-len(views) // PARTITION_VIEWS))
    user = views["user"].to_numpy()
    sizes = np.bincount(user)
    # Runs of user codes with about equal numbers of views. Partitioning keeps the files' order, which breaks ties.
    part = ((np.cumsum(sizes) - sizes) * count // len(user))[user]
    blocks = [
        block.to_arrow()
        for block in views.with_columns(part=part)
        .sort("part", maintain_order=True)
        .partition_by("part", include_key=False)
    ]
    scored = _map(ray.data.from_arrow(blocks), score).materialize()
    return _collect(scored), Sums.merge(_collect(_map(scored, user_sums)))


def map_on_ray(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """Like the built-in `map`, with one Ray Data task for each item."""
    shared = ray.put(function)

    def apply(row: dict[str, bytes]) -> dict[str, bytes]:
        return _pack(ray.get(shared)(_unpack(row)))

    return objects_of(dataset_of(items).map(apply))


def dataset_of(items: Iterable[Any]) -> ray.data.Dataset:
    """Any Python objects, one to a row. They exist in this form only inside the cluster, never in a run folder."""
    configure()
    return ray.data.from_items([_pack(item) for item in items])


def objects_of(rows: Any) -> Iterator[Any]:
    return map(_unpack, rows.iter_rows())


def configure() -> None:
    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)


def _pack(item: Any) -> dict[str, bytes]:
    return {"item": cloudpickle.dumps(item)}


def _unpack(row: dict[str, bytes]) -> Any:
    return cloudpickle.loads(row["item"])


def _map(dataset: ray.data.Dataset, function: Callable[[pl.DataFrame], pl.DataFrame]) -> ray.data.Dataset:
    def on_block(block: Any) -> pa.Table:
        return function(pl.DataFrame(block)).to_arrow()

    # Any other batch size could cut a user in two.
    return dataset.map_batches(on_block, batch_size=None, batch_format="pyarrow")


def _collect(dataset: ray.data.Dataset) -> pl.DataFrame:
    return pl.concat(
        [pl.DataFrame(block) for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow")]
    ).rechunk()
