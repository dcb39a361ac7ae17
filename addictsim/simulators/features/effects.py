"""What a policy can move, as the audit's carry-over test measures it on the training rows.

A view's *grip* is what the feed adds to its C: the video, its fit to the user and to the videos before it, and the
carry-over of earlier grip. The rest of C is the user's own, mood included. Forecasts use that, and no policy moves it.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import softmax

from addictsim.addiction.carryover import Measured
from addictsim.addiction.carryover.history import STOCK_KEPT
from addictsim.basics import Array

_PLAUSIBLE = np.array([0.1, 0.01, 0.1])
"""The prior spread of each of `Effects.amounts_32`. All that a log with no instrument can say is 0 ± twice this."""
_SCALES, _SHARES = np.array([0.0, 1.0, 3.0]), np.array([0.7, 0.2, 0.1])
"""Most effects are absent and a few are large, so noise is set to nearly zero and a clear effect is left whole."""


@dataclass(frozen=True)
class Effects:
    """The audit's findings in the form that simulators use."""

    amounts_32: Array
    """For each unit of grip: C from the last view's, C from the stock of those before it, and the log odds of leaving
    from the stock. Each has its estimate and how far the log leaves it open."""
    foreseen: Array
    """For each training view, what the user and their history put into its C. The video gets no credit for that."""
    luck: Array
    """For each training view, the instrument. It is 0 where there is none."""

    @classmethod
    def unmeasured(cls) -> Effects:
        """Of a stored basis that has none."""
        return cls(np.column_stack([np.zeros(3), _PLAUSIBLE]), *np.zeros((2, 1), np.float32))

    @classmethod
    def measure(cls, train: pl.DataFrame, sampled_feed: bool, feed_surfaces: tuple[str, ...]) -> Effects:
        """From whole training sessions, in order."""
        measured = Measured.of(train, sampled_feed=sampled_feed, feed_surfaces=feed_surfaces)
        found, luck = measured.carryover, measured.outcomes.luck
        history, (short, long) = luck.history, luck.instruments_2n
        watched, duration, _ = history.series_3n
        foreseen = history.user_6n[0] + watched - duration - luck.unforeseen

        ends_33 = np.full((3, 3), np.nan)
        ends_33[:2] = [(own.effect, own.low, own.high) for own in (found, found.long_memory)]
        if change := found.leaving.long_memory.change:
            # The audit gives a change in the chance for each standard deviation of the stock.
            chance = np.average(history.feed.is_last, weights=long**2)
            stock = history.feed.before(watched, STOCK_KEPT)[history.used]
            unit = np.sqrt(np.mean(stock**2)) * max(chance * (1 - chance), 1e-9)
            ends_33[2] = np.array([change.mean, change.low, change.high]) / unit
        amounts_32 = np.array(list(map(_judged, *ends_33.T, _PLAUSIBLE, strict=True)))
        if any(check.passed is False for check in found.checks):
            amounts_32[:, 1], short = np.maximum(amounts_32[:, 1], _PLAUSIBLE), np.zeros_like(short)
        return cls(amounts_32, (foreseen - foreseen.mean()).astype(np.float32), short.astype(np.float32))


def on_history(amounts_3m: Array) -> tuple[Array, Array, Array]:
    """The amounts as slopes: of C on `last_grip` and on `grip_stock`, which holds it, and of leaving on the stock."""
    last, earlier, leaving = amounts_3m
    return last - earlier, earlier, STOCK_KEPT * leaving


def _judged(value: float, low: float, high: float, prior: float) -> tuple[float, float]:
    """An effect's posterior mean, and a spread that is not narrowed by the belief that most effects are absent."""
    if np.isnan(value):
        return 0.0, prior
    noise, signal = max((high - low) / 3.92, 1e-9) ** 2, (prior * _SCALES) ** 2
    shares = softmax(np.log(_SHARES) - (value**2 / (signal + noise) + np.log(signal + noise)) / 2)
    kept = signal / (signal + noise)
    mean = shares @ kept * value
    variance = shares @ (kept * noise + (kept * value - mean) ** 2)
    return mean, np.sqrt(max(variance, kept[1] * noise))
