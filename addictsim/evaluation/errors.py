"""The errors of a forecast, with intervals and paired tests that treat the user as the unit of sampling."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from addictsim.basics import Array, Interval, Rows
from addictsim.evaluation.results import Difference, Errors
from addictsim.simulators.baselines import LEVELS

XAUC_PAIRS = 500_000


@dataclass(frozen=True)
class Misses(Rows):
    """For each view of whole sessions."""

    user: Array
    session: Array
    """Unique across users."""
    error: Array
    crps: Array

    def estimates(self) -> dict[str, "Estimate"]:
        _, user = np.unique(self.user, return_inverse=True)
        _, first, session = np.unique(self.session, return_index=True, return_inverse=True)
        found = {"crps": _mean(self.crps, user)}
        for level, error, owner in (
            ("video", self.error, user),
            ("session", np.bincount(session, self.error), user[first]),
        ):
            square = _mean(error**2, owner)
            root = square.value**0.5
            found[f"{level}_mae"] = _mean(np.abs(error), owner)
            found[f"{level}_rmse"] = Estimate(root, square.influence / (2 * root or 1))
        return found

    def errors(self) -> Errors:
        found = self.estimates()
        intervals = {
            name: Interval.clustered(e.value, e.influence) for name, e in found.items() if len(e.influence) > 1
        }
        return Errors(
            views=len(self), intervals=intervals, **{name: estimate.value for name, estimate in found.items()}
        )


@dataclass(frozen=True)
class Estimate:
    value: float
    influence: Array
    """What each user adds to the estimate's error."""

    def minus(self, other: "Estimate") -> Difference | None:
        """Paired: both are of the same views. None with a single user."""
        gap, influence, users = self.value - other.value, self.influence - other.influence, len(self.influence)
        if users < 2:
            return None
        error = np.sqrt((influence**2).sum() * users / (users - 1))
        p_value = 2 * stdtr(users - 1, -abs(gap) / error) if error else float(gap == 0)
        return Difference(**Interval.clustered(gap, influence).model_dump(), p_value=p_value)


def crps(quantiles_nq: Array, truth: Array) -> Array:
    """Twice the mean pinball loss over LEVELS, the same approximation for every simulator."""
    miss = truth[:, None] - quantiles_nq
    return 2 * np.maximum(LEVELS * miss, (LEVELS - 1) * miss).mean(1)


def coverage(quantiles_nq: Array, truth: Array) -> Array:
    """A view that ties with several quantiles, as a zero does, is spread evenly over their levels."""
    below, tied = (quantiles_nq < truth[:, None]).mean(1), (quantiles_nq == truth[:, None]).mean(1)
    return ((LEVELS - below[:, None]) / tied.clip(1e-9)[:, None]).clip(0, 1).mean(0)


def xauc(predicted: Array, truth: Array, rng: np.random.Generator) -> float | None:
    """Over random pairs whose watch times differ. A tied prediction earns a half."""
    first, second = rng.integers(0, len(truth), (2, XAUC_PAIRS))
    order = np.sign(truth[first] - truth[second])
    agreement = (order * np.sign(predicted[first] - predicted[second]))[order != 0]
    return (1 + agreement.mean()) / 2 if len(agreement) else None


def _mean(values: Array, user: Array) -> Estimate:
    mean = float(values.mean())
    return Estimate(mean, np.bincount(user, values - mean) / len(values))
