"""Carry-over from randomised exposure, which a wandering mood cannot imitate."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from addictsim.addiction.clustered import slope_of
from addictsim.addiction.residuals import Feed, Residuals
from addictsim.addiction.timing import Ties
from addictsim.basics import Array, Record
from addictsim.logs.sessions import positions

WEAK_F = 10.0
_PRIOR_VIEWS = 10
"""Shrinks a rarely seen video's appeal, and a new user's level. It affects precision, not validity."""


class Instrumented(Record):
    """The effect on the next C of a view made longer by a more appealing random video."""

    effect: float | None = None
    low: float | None = None
    high: float | None = None
    """Anderson and Rubin's 95% interval, valid for a weak instrument too. Null where it has no ends."""
    first_stage_f: float | None = None
    weak: bool = True
    pairs: int = 0
    users: int = 0


@dataclass(frozen=True)
class InstrumentSums:
    users: int
    cells: pl.DataFrame
    """By cluster and surface: the pairs, and sums of the instrument z, the cause x, the outcome y, and z times each."""

    @classmethod
    def of(cls, users: int, cluster: Array, surface: Array, z: Array, x: Array, y: Array) -> "InstrumentSums":
        terms = {"pairs": np.ones(len(z)), "z": z, "x": x, "y": y, "zz": z * z, "zx": z * x, "zy": z * y}
        return cls(users, _by_cell(pl.DataFrame({"cluster": cluster, "surface": surface, **terms})))

    def __add__(self, other: "InstrumentSums") -> "InstrumentSums":
        return InstrumentSums(self.users + other.users, _by_cell(pl.concat([self.cells, other.cells])))


def _by_cell(rows: pl.DataFrame) -> pl.DataFrame:
    """In NumPy, as the order of Polars' additions depends on its threads."""
    keys = ("cluster", "surface")
    rows = rows.sort(keys, maintain_order=True)
    starts = rows.select(pl.struct(keys).is_first_distinct()).to_series().arg_true().to_numpy()
    sums = {name: np.add.reduceat(rows[name].to_numpy(), starts) for name in rows.columns if name not in keys}
    return rows[starts].with_columns(**sums)


def sum_instrument(feed: Feed, residuals: Residuals, ties: Ties, randomised: Array, cluster: Array) -> InstrumentSums:
    """The instrument is the random video's appeal to other users. A tied view is left out: its neighbour is unknown."""
    untied = ties.batch_size == 1
    rows = np.flatnonzero(randomised & ~feed.is_last & untied & np.roll(untied, -1))
    trust = residuals.witnesses[rows] / (residuals.witnesses[rows] + _PRIOR_VIEWS)
    appeal = residuals.duration_effect[rows] + trust * residuals.video_effect[rows]
    # The user's level comes from earlier views alone: their overall mean would contain the random video itself.
    unexpected = residuals.unexpected + residuals.user_effect
    earlier = positions(np.bincount(feed.user))[rows]
    running = np.append(0.0, np.cumsum(unexpected))
    level = (running[rows] - running[rows - earlier]) / (earlier + _PRIOR_VIEWS)
    columns = (appeal, feed.consumption[rows] - level, unexpected[rows + 1] - level)
    user = feed.user[rows]
    return InstrumentSums.of(len(np.unique(user)), cluster[user], feed.surface[rows], *columns)


def fit_instrumented(sums: InstrumentSums) -> Instrumented:
    """Two-stage least squares within surface, clustered by user."""
    cells, surface = sums.cells, sums.cells["surface"].to_numpy()
    pairs, z, cluster = (cells[name].to_numpy() for name in ("pairs", "z", "cluster"))
    counts = Instrumented(pairs=round(pairs.sum()), users=sums.users)
    if not counts.pairs:
        return counts

    def mean(values: Array) -> Array:
        return np.bincount(surface, values)[surface] / np.bincount(surface, pairs)[surface]

    def times_instrument(name: str) -> Array:
        own = cells[name].to_numpy()
        centred = cells[f"z{name}"].to_numpy() - mean(z) * own - mean(own) * (z - pairs * mean(z))
        return np.bincount(cluster, centred)

    zz, zx, zy = map(times_instrument, "zxy")
    first, reduced = slope_of(zz, zx), slope_of(zz, zy)
    if first is None or reduced is None or first.value == 0 or first.standard_error == 0:
        return counts
    # The effects b that leave no slope of (outcome - b × cause) on the instrument lie between a quadratic's roots.
    squared = first.critical_value(0.05) ** 2
    a = first.value**2 - squared * first.standard_error**2
    b = first.value * reduced.value - squared * float(first.errors @ reduced.errors)
    c = reduced.value**2 - squared * reduced.standard_error**2
    spread, strength = max(b * b - a * c, 0.0) ** 0.5, (first.value / first.standard_error) ** 2
    ends = {"low": (b - spread) / a, "high": (b + spread) / a} if a > 0 else {}
    return counts.model_copy(
        update={"effect": reduced.value / first.value, "first_stage_f": strength, "weak": strength < WEAK_F, **ends}
    )
