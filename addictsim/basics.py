"""The few types that every package shares."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from pydantic import BaseModel, ConfigDict

if TYPE_CHECKING:
    import numpy as np

    Array: TypeAlias = np.ndarray[Any, Any]
else:
    Array = Any  # NumPy is not imported here, so that the command line starts at once.


class InputError(Exception):
    """A mistake that the user can put right. The message is one line with the cause and the fix, and names no user."""


class Settings(BaseModel):
    """A config that is checked when built. A field's docstring is its description."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class Record(BaseModel):
    """A result that is stored as JSON. A figure that could not be computed is stored as null."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class Rows:
    """Base of a dataclass whose fields are arrays with one row per item. Indexing selects rows of them all."""

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The rows of several, end to end."""
        import numpy as np

        fields = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(field[0].join(field) if isinstance(field[0], Rows) else np.concatenate(field) for field in fields))


Mapper: TypeAlias = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
"""Like the built-in `map`. It is all that tells the engines apart."""


def in_threads(function: Callable[[Any], Any], items: Sequence[Any], threads: int | None = None) -> Iterator[Any]:
    """The in-process `Mapper`. The work is in Arrow, Polars and Numba, which release the interpreter's lock."""
    with ThreadPoolExecutor(threads or cores()) as pool:
        yield from pool.map(function, items)


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


Progress: TypeAlias = Callable[[int, int], None]
"""Called with the work done so far and the total."""


def no_progress(done: int, total: int) -> None:
    """The `Progress` of a caller who is not watching."""
