"""The few types that every package shares."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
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


def critical_value(clusters: float) -> float:
    """Student's t for a two-sided 95% interval from this many clusters; NaN for fewer than two."""
    from scipy.special import stdtrit

    return float(stdtrit(clusters - 1, 0.975))


class Interval(Record):
    """An estimate with its 95% interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def clustered(cls, estimate: float, influence: Array) -> "Interval":
        """Student's interval from each of two or more clusters' contribution to the estimate's error."""
        clusters = len(influence)
        half = critical_value(clusters) * ((influence**2).sum() * clusters / (clusters - 1)) ** 0.5
        return cls(mean=estimate, low=estimate - half, high=estimate + half)

    def __format__(self, spec: str) -> str:
        spec = spec or ".3g"
        return f"{self.mean:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


class Rows:
    """Base of a dataclass whose fields are arrays with one row per item. Indexing selects rows of them all."""

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        import numpy as np

        fields = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(field[0].join(field) if isinstance(field[0], Rows) else np.concatenate(field) for field in fields))


class Additive:
    """Base of a dataclass of sums. Those of separate sets of users add up to the sums of all."""

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(add, vars(self).values(), vars(other).values()))


def add(first: Any, second: Any) -> Any:
    """Add numbers, arrays or sums, or dicts or lists of them, item by item. None is nothing."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, dict):
        return {key: add(first.get(key), second.get(key)) for key in first | second}
    return [add(*pair) for pair in zip_longest(first, second)] if isinstance(first, list) else first + second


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
