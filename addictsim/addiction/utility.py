"""The paper's quantities for one view: consumption C, stock T, preference p and utility U."""

from typing import Any, Literal

import numba
import numpy as np
import polars as pl
from pydantic import Field, field_validator

from addictsim.basics import Array, Settings
from addictsim.logs import DURATION_SECONDS

LONG_MEMORY_SIGMA = 0.1
"""At the paper's 0.9 the stock is little more than the last video. This one remembers about ten."""


class UtilityConfig(Settings):
    """The form of the paper's model."""

    sigma: float = Field(0.9, gt=0, le=1)
    """The share of the stock that fades with each view."""
    stock: Literal["recursive", "positional"] = "recursive"
    """Eq. 3, or Eq. 4, which discounts by position in the session and so freezes after a few views."""
    cap_completion: bool = True
    """Count a looped video as complete once. Uncapped, a few loops decide the whole fit."""
    shrink: bool = True
    """Use each user's fit shrunk towards the pooled one, not the raw fit, for rewards and prevalence."""
    feed_surfaces: tuple[str, ...] = ()
    """A surface on which the feed picks the video; repeat for each. The carry-over test then uses no other."""

    @field_validator("feed_surfaces", mode="before")
    @classmethod
    def _as_names(cls, given: Any) -> Any:
        return tuple(map(str, [given] if isinstance(given, str | int) else given or ()))


def to_consumption(watch_seconds: Array) -> Array:
    """C = log10(1 + seconds)."""
    return np.log10(1.0 + watch_seconds)


def to_seconds(consumption: Array) -> Array:
    """The inverse of `to_consumption`."""
    return 10.0**consumption - 1.0


def stock(consumption: Array, position: Array, config: UtilityConfig) -> Array:
    """T before each view of consecutive sessions, zero at each session's start (Eq. 3 or Eq. 4)."""
    return _stock(consumption, position, 1.0 - config.sigma, config.stock == "positional")


@numba.njit(cache=True, nogil=True)
def _stock(consumption: Array, position: Array, keep: float, positional: bool) -> Array:
    out = np.zeros(len(consumption))
    for i in range(1, len(out)):
        if position[i] > 0 and positional:
            out[i] = out[i - 1] + keep ** position[i] * consumption[i - 1]
        elif position[i] > 0:
            out[i] = keep * out[i - 1] + consumption[i - 1]
    return out


def utility(coefficients: Array, consumption: Array, stock: Array) -> Array:
    """U = aC - bC²/2 + wCT (Eq. 7), with a, b and w along the last axis of `coefficients`."""
    a, b, w = np.moveaxis(coefficients, -1, 0)
    return consumption * (a - b * consumption / 2 + w * stock)


def preference(config: UtilityConfig) -> pl.Expr:
    """p = click score + completion (Eq. 5)."""
    completion = pl.col.watch_seconds / DURATION_SECONDS
    counted = completion.clip(upper_bound=1.0) if config.cap_completion else completion
    return (pl.col.click_score + counted).alias("preference")


def with_utility_terms(views: pl.DataFrame, config: UtilityConfig) -> pl.DataFrame:
    """Add `consumption`, `stock` and `preference` to views in session order that have a `click_score`."""
    consumption = to_consumption(views["watch_seconds"].to_numpy())
    return views.with_columns(
        consumption=consumption,
        stock=stock(consumption, views["position"].to_numpy(), config),
        preference=preference(config),
    )
