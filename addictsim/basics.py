"""The few types that every package shares."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict

from addictsim.arguments import InputError as InputError
from addictsim.arguments import checked

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    import polars as pl
    from matplotlib.figure import Figure

    type Array = np.ndarray[Any, Any]
else:
    Array = Any  # NumPy is not imported here, so that the command line starts at once.


_LONGEST_PART = 120
"""In characters of a record's repr."""


class Settings(BaseModel):
    """A config that is checked when built. A field's docstring is its description."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class Result:
    """Shows as a short table, converts to a DataFrame, and plots. report/notebook.py says with what."""

    @property
    def table_names(self) -> list[str]:
        """What `to_polars` and `to_pandas` take. The first is their default."""
        return list(self._whole().tables)

    @property
    def figure_names(self) -> list[str]:
        """What `plot` takes. The first is its default."""
        return list(self._whole().drawings)

    @checked
    def to_polars(self, table: str | None = None) -> pl.DataFrame:
        """The main table, or the one of this name, unrounded and with an interval as three columns."""
        return self._whole().frame(table)

    @checked
    def to_pandas(self, table: str | None = None) -> pd.DataFrame:
        """`to_polars` for pandas."""
        return self.to_polars(table).to_pandas()

    @checked
    def plot(self, figure: str | None = None) -> Figure:
        """The main figure, or the one of this name, as a Matplotlib figure."""
        return self._whole().plot(figure)

    def shown_by(self, presenter: Callable[[], Any]) -> Self:
        """A copy that shows what this function returns: a `report.presentation.Presentation`."""
        own = copy(self)
        # Not a private attribute of pydantic's, which would count when two records are compared.
        vars(own)["_presenter"] = presenter
        return own

    def __repr__(self) -> str:
        return shown.text() if (shown := self._presentation()) else super().__repr__()

    def __str__(self) -> str:
        return shown.text() if (shown := self._presentation()) else super().__str__()

    def _repr_html_(self) -> str | None:
        return shown.html() if (shown := self._presentation()) else None

    def _presentation(self) -> Any:
        return presenter() if (presenter := vars(self).get("_presenter")) else None

    def _whole(self) -> Any:
        if shown := self._presentation():
            return shown
        raise InputError(
            f"This {type(self).__name__} has no tables or figures of its own: ask the result that holds it, such as "
            "run.audit or run.study."
        )


class Record(Result, BaseModel):
    """A result that is stored as JSON. A figure that could not be computed is stored as null."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        """A large part is only named, as a study's parts would fill a hundred screens."""
        for name, value in super().__repr_args__():
            is_large = isinstance(value, BaseModel | dict | list) and len(repr(value)) > _LONGEST_PART
            yield name, _Omitted(value) if is_large else value


class _Omitted:
    def __init__(self, value: Any) -> None:
        self._text = f"<{type(value).__name__}>"
        if isinstance(value, dict | list):
            self._text = f"<{type(value).__name__} of {len(value):,}>"
        elif type(value).__format__ is not object.__format__:  # an estimate with its interval
            self._text = f"<{value}>"

    def __repr__(self) -> str:
        return self._text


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


type Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
"""Like the built-in `map`. It is all that tells the engines apart."""


def in_threads(function: Callable[[Any], Any], items: Sequence[Any], threads: int | None = None) -> Iterator[Any]:
    """The in-process `Mapper`. The work is in Arrow, Polars and Numba, which release the interpreter's lock."""
    with ThreadPoolExecutor(threads or cores()) as pool:
        yield from pool.map(function, items)


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


type Progress = Callable[[int, int], None]
"""Called with the work done so far and the total."""


def no_progress(done: int, total: int) -> None:
    """The `Progress` of a caller who is not watching."""
