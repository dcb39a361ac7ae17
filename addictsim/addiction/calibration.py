"""What the pair regression would show if an effect were planted on this log's own sessions, videos and ties.

The regression is linear in the products of residuals, so the expected reading is a sum over lags: no draws are needed.
"""

from dataclasses import dataclass

import numpy as np

from addictsim.basics import Array


@dataclass(frozen=True)
class Response:
    """The expected reading for each planted effect, over the range around zero in which it rises."""

    effects: Array
    readings: Array

    def reading(self, effect: float) -> float:
        return float(np.interp(effect, self.effects, self.readings))

    def effect(self, reading: float) -> float:
        return float(np.interp(reading, self.readings, self.effects))

    def bounds(self, low: float, high: float) -> tuple[float, float]:
        """The effects that could give a reading in this range. Past the curve's end, nothing is ruled out."""
        return (
            float(np.interp(low, self.readings, self.effects, left=-1.0)),
            float(np.interp(high, self.readings, self.effects, right=1.0)),
        )


def expected_readings(
    effects: Array, by_lag: Array, variance_weights: Array, sigma: float, logged_share: float = 1.0
) -> Array:
    """Plant C = effect × stock + noise, with a stock that fades by `sigma` a view, and a share of the views logged."""
    effect = effects[:, None]
    persistence = 1 - sigma + effect
    stock_variance = 1 / (1 - persistence**2)
    first = effect * (1 + effect * persistence * stock_variance) / (1 + effect**2 * stock_variance)
    # Between two logged views lies a geometric number of missing ones.
    thinning = logged_share / (1 - (1 - logged_share) * persistence)
    correlation_el = first * thinning * (persistence * thinning) ** np.arange(len(by_lag) - 1)
    return correlation_el @ by_lag[1:] / (1 - correlation_el @ variance_weights[1:])


def plant(by_lag: Array, variance_weights: Array, sigma: float, logged_share: float = 1.0) -> Response:
    effects = np.arange(-180, 181) / 200 * sigma
    readings = expected_readings(effects, by_lag, variance_weights, sigma, logged_share)
    zero = len(effects) // 2
    turns = np.flatnonzero(np.diff(readings) <= 0)
    rising = slice(turns[turns < zero].max(initial=-1) + 1, turns[turns >= zero].min(initial=len(effects)) + 1)
    return Response(effects[rising], readings[rising])
