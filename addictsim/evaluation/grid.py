"""reproduction.json: which simulator is which cell of the paper's grid, and M2A against GRPO over seeds."""

from typing import Literal

import numpy as np
import polars as pl

from addictsim.addiction.utility import to_consumption
from addictsim.basics import Interval, Record
from addictsim.evaluation.errors import Estimate, Misses
from addictsim.evaluation.results import ERRORS


class GridCell(Record):
    simulator: str
    part: Literal["strategy", "seed", "ablation", "backbone", "setting"]
    label: str
    strategy: str
    model: str
    seed: int


class Reproduction(Record):
    cells: list[GridCell]
    seeds: int
    m2a_minus_grpo: dict[str, Interval]
    """By error, on logged history: the mean over seeds, with the uncertainty of both users and seeds."""
    grpo: dict[str, float]
    """GRPO's own errors, likewise averaged."""

    def sentences(self) -> list[str]:
        if not (gap := self.m2a_minus_grpo.get("session_mae")):
            return []
        outcome = "lower than" if gap.high < 0 else "higher than" if gap.low > 0 else "not clearly different from"
        seeds = f"{self.seeds} seeds" if self.seeds > 1 else "one seed"
        return [
            f"Over {seeds}, M2A's session MAE is {outcome} GRPO's {self.grpo['session_mae']:.3f}: the difference is "
            f"{gap:+z.3f}. The paper reports 13% less on THU."
        ]


def compare_over_seeds(cells: list[GridCell], predictions: pl.DataFrame) -> Reproduction:
    repeated = [cell for cell in cells if cell.part in ("strategy", "seed")]
    m2a, grpo = (
        [_misses(predictions, cell.simulator).estimates() for cell in repeated if cell.strategy == strategy]
        for strategy in ("m2a", "grpo")
    )
    paired = bool(m2a and grpo) and predictions["user_id"].n_unique() > 1
    errors = ERRORS if paired else ()
    return Reproduction(
        cells=cells,
        seeds=len(m2a),
        m2a_minus_grpo={name: _mean_gap([e[name] for e in m2a], [e[name] for e in grpo]) for name in errors},
        grpo={name: float(np.mean([e[name].value for e in grpo])) for name in errors},
    )


def _misses(predictions: pl.DataFrame, simulator: str) -> Misses:
    rows = predictions.filter(pl.col.simulator == simulator)
    user, session = (
        rows.select(pl.struct(keys).rle_id()).to_series().to_numpy() for keys in (["user_id"], ["user_id", "session"])
    )
    predicted, logged = (to_consumption(rows[name].to_numpy()) for name in ("predicted_seconds", "watch_seconds"))
    return Misses(user, session, predicted - logged, rows["crps"].to_numpy())


def _mean_gap(first: list[Estimate], second: list[Estimate]) -> Interval:
    pairs = list(zip(first, second, strict=True))
    gaps = np.array([one.value - other.value for one, other in pairs])
    mean = float(gaps.mean())
    over_users = Interval.clustered(mean, np.mean([one.influence - other.influence for one, other in pairs], axis=0))
    over_seeds = Interval.clustered(mean, (gaps - mean) / len(gaps)).high if len(gaps) > 1 else mean
    half = np.hypot(over_users.high - mean, over_seeds - mean)
    return Interval(mean=mean, low=mean - half, high=mean + half)
