"""The few types that every package shares."""

from typing import TYPE_CHECKING, Any, TypeAlias

from pydantic import BaseModel, ConfigDict

if TYPE_CHECKING:
    import numpy as np

Array: TypeAlias = "np.ndarray[Any, Any]"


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

    def __format__(self, spec: str) -> str:
        spec = spec or ".3g"
        return f"{self.mean:{spec}} ({self.low:{spec}} to {self.high:{spec}})"
