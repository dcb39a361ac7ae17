"""The few types that every package shares."""

from collections.abc import Callable, Sequence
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


class Interval(Record):
    """An estimate with its 95% interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def clustered(cls, estimate: float, influence: Array) -> "Interval":
        """Student's interval from each of two or more clusters' contribution to the estimate's error."""
        from scipy.special import stdtrit

        clusters = len(influence)
        half = stdtrit(clusters - 1, 0.975) * ((influence**2).sum() * clusters / (clusters - 1)) ** 0.5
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


Progress: TypeAlias = Callable[[int, int], None]
"""Called with the work done so far and the total."""


def no_progress(done: int, total: int) -> None:
    """The `Progress` of a caller who is not watching."""
