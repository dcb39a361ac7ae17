"""Ray Data runs the same functions as the in-process engine, on partitions."""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import ray
from ray import cloudpickle

from addictsim.basics import InputError


def map_on_ray(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """A `Mapper` with one Ray Data task for each item. Ray runs a task again if its node dies."""
    shared = ray.put(function)

    def apply(row: dict[str, bytes]) -> dict[str, bytes]:
        try:
            return _pack(ray.get(shared)(_unpack(row)))
        except (InputError, OSError) as error:  # the user is to see these as they are, not inside Ray's own
            return _pack(error)

    # The other tasks are waited for after a failure, or they would go on writing while the caller tidies up.
    failure = None
    for result in objects_of(dataset_of(items).map(apply)):
        failure = failure or (result if isinstance(result, InputError | OSError) else None)
        if not failure:
            yield result
    if failure:
        raise failure


def dataset_of(items: Iterable[Any]) -> ray.data.Dataset:
    """Any Python objects, one to a block. They exist in this form only inside the cluster, never in a run folder."""
    configure()
    rows = [_pack(item) for item in items]
    return ray.data.from_items(rows, override_num_blocks=max(len(rows), 1))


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
