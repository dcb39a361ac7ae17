"""Outcomes and their intervals, from a study's sums by cluster of users and by member of the simulator."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from addictsim.addiction.curve import find_peak
from addictsim.addiction.regression import PooledFit, solve
from addictsim.addiction.utility import to_seconds
from addictsim.basics import Array, Interval
from addictsim.studies import tally
from addictsim.studies.results import Estimate

SIZE_ERROR = 0.1
"""Half of a 95% interval for what all refits get wrong alike, as a share of a change. Shrunk habits understate an
effect by several percent, however many users there are."""

_RATIOS = {
    "minutes_per_session": (tally.MINUTES, tally.PLAYS, 0, np.inf),
    "views_per_session": (tally.VIEWS, tally.PLAYS, 0, np.inf),
    "long_session_share": (tally.LONG, tally.PLAYS, 0, 1),
    "mean_preference": (tally.PREFERENCE, tally.VIEWS, 0, np.inf),
    "category_diversity": (tally.VARIETY, tally.PAIRED, 0, 1),
    "repeat_share": (tally.REPEATS, tally.NEIGHBOURS, 0, 1),
    "carryover": (tally.ECHO, tally.ECHO_SCALE, -np.inf, np.inf),
}
"""Numerator, denominator, and the least and most that the ratio can be."""
NAMES = [*_RATIOS, "a", "b", "w", "peak_ratio", "peak_consumption", "peak_seconds"]
_ABW, _LONG = slice(len(_RATIOS), -3), NAMES.index("long_session_share")
_TOP, _BOTTOM, _LEAST, _MOST = (np.array(column) for column in zip(*_RATIOS.values(), strict=True))
_LEAST, _MOST = np.append(_LEAST, [-np.inf] * 3 + [0] * 3), np.append(_MOST, [np.inf] * 6)


@dataclass(frozen=True)
class Measured:
    """Each outcome in NAMES, and how far each cluster under each member moves it. NaN where it is not determined."""

    values: Array
    influence_cmo: Array
    present: Array
    """Which clusters hold any session."""
    plays: float = np.inf
    """By each member."""

    @classmethod
    def of(cls, sums_cms: Array, longest_consumption: float = np.inf) -> "Measured":
        total, present = sums_cms.sum((0, 1)), sums_cms[..., tally.PLAYS].sum(1) > 0
        values = _evaluate(total)
        influence = values - _evaluate(total - sums_cms)
        by_cluster = influence[..., _ABW].sum(1)
        fit = PooledFit(values[_ABW], by_cluster.T @ by_cluster, int(present.sum()))
        for peaks, longest in ((slice(-3, None), np.inf), (slice(-2, None), longest_consumption)):
            if find_peak(fit, 0.0, longest).consumption is None:
                values[peaks] = np.nan
        return cls(values, influence, present, total[tally.PLAYS] / sums_cms.shape[1])

    def __sub__(self, other: "Measured") -> "Measured":
        return Measured(
            self.values - other.values, self.influence_cmo - other.influence_cmo, self.present | other.present
        )

    def intervals(self, bounded: bool = False, size_error: float = 0.0) -> dict[str, Interval | None]:
        margin = np.hypot(_margin(self.influence_cmo[self.present]), size_error * self.values)
        low, high = self.values - margin, self.values + margin
        if bounded:
            high[_LONG] = max(high[_LONG], 3 / max(self.plays, 1))  # seeing none does not rule them out
            low, high = np.maximum(low, _LEAST), np.minimum(high, _MOST)
        return {
            name: Interval(mean=self.values[k], low=low[k], high=high[k]) if np.isfinite(low[k] + high[k]) else None
            for k, name in enumerate(NAMES)
        }

    def changes(self, baseline: "Measured") -> dict[str, Interval | None]:
        return (self - baseline).intervals(size_error=SIZE_ERROR)

    def estimates(self, baseline: "Measured | None") -> dict[str, Estimate | None]:
        changes = self.changes(baseline) if baseline else {}
        levels = self.intervals(bounded=True)
        return {name: Estimate(**dict(own), change=changes.get(name)) if own else None for name, own in levels.items()}


def span(middle: Estimate | None, *ends: Estimate | None) -> Estimate | None:
    """Widen an estimate to cover those made under other assumptions."""

    def widened(own: Interval, others: list[Interval]) -> dict[str, float]:
        return {"mean": own.mean, "low": min(o.low for o in others), "high": max(o.high for o in others)}

    if middle is None:
        return None
    known = [estimate for estimate in (middle, *ends) if estimate]
    change = middle.change and Interval(**widened(middle.change, [e.change for e in known if e.change]))
    return Estimate(**widened(middle, list(known)), change=change)


def _evaluate(sums: Array) -> Array:
    moments = sums[..., tally.MOMENTS].reshape(*sums.shape[:-1], 3, 4)
    with np.errstate(all="ignore"):
        coefficients = solve(moments[..., :3], moments[..., 3])
        peak = coefficients[..., :1] / coefficients[..., 1:2]
        ratios = sums[..., _TOP] / np.where(sums[..., _BOTTOM] > 1e-9, sums[..., _BOTTOM], np.nan)
    return np.concatenate([ratios, coefficients, peak, peak, to_seconds(peak.clip(0, 10))], axis=-1)


def _margin(influence_cmo: Array) -> Array:
    """Half of each 95% interval: users and sampling from the clusters, the model from the members."""
    clusters, members = influence_cmo.shape[:2]
    if clusters < 2:
        # One user says nothing of others. What is left is how the plays by different members differ.
        spread = (members - 1) * influence_cmo.sum(0).std(0, ddof=1) if clusters and members > 1 else np.nan
        return stdtrit(members - 1, 0.975) * spread * np.ones(influence_cmo.shape[-1])
    users = clusters * influence_cmo.sum(1).var(0, ddof=1)
    if members == 1:
        return stdtrit(clusters - 1, 0.975) * np.sqrt(users)
    # Members also differ through their random draws, which the clusters have already counted. Two-way ANOVA parts them.
    between = members**2 * influence_cmo.sum(0).var(0, ddof=1)
    within = influence_cmo - influence_cmo.mean(1, keepdims=True)
    draws = members**2 * clusters * within.var(0, ddof=1).sum(0) / (members - 1)
    model = np.maximum(between - draws, 0) * (1 + 1 / members)
    total = users + model + 1e-100
    freedom = total**2 / (users**2 / (clusters - 1) + model**2 / (members - 1) + 1e-200)  # Satterthwaite
    return stdtrit(freedom, 0.975) * np.sqrt(users + model)
