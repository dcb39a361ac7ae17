"""Statistics that every layer shares. Here are sums that add up, so that any set of whole users can be taken alone."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Self

import numpy as np

from addictsim.basics import Array
from addictsim.stats.intervals import Interval, around, clustered_error
from addictsim.stats.small_groups import MIN_USERS


class Additive:
    """Base of a dataclass of sums. Those of separate sets of users add up to the sums of all."""

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(add, vars(self).values(), vars(other).values(), strict=True))


def add(first: Any, second: Any) -> Any:
    """Add numbers, arrays or sums, or dicts or lists of them, item by item. None is nothing."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, dict):
        return {key: add(first.get(key), second.get(key)) for key in first | second}
    return [add(*pair) for pair in zip_longest(first, second)] if isinstance(first, list) else first + second


@dataclass(frozen=True)
class Ratio(Additive):
    """Σ totals / Σ counts over users, and what its user-clustered interval needs."""

    users: int
    """Those who count towards it."""
    sums: Array
    products: Array

    @classmethod
    def of(cls, totals: Array, counts: Array) -> Ratio:
        """From each user's numerator and denominator."""
        pairs = ((totals, totals), (totals, counts), (counts, counts))
        products = np.array([np.multiply(first, second, dtype=float).sum() for first, second in pairs])
        return cls(int(np.count_nonzero(counts)), np.array([totals.sum(), counts.sum()], float), products)

    def interval(self, least: float = -np.inf, most: float = np.inf) -> Interval | None:
        """None where too few users count towards it."""
        if self.users < MIN_USERS:
            return None
        return around(self.mean, self.standard_error, self.users, least, most)

    @property
    def mean(self) -> float:
        """The ratio itself."""
        return self.sums[0] / self.sums[1]

    @property
    def standard_error(self) -> float:
        """Clustered by user."""
        squares = max(float(self.products @ [1, -2 * self.mean, self.mean**2]), 0.0)
        return clustered_error(squares, self.users) / self.sums[1]
