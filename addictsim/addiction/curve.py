"""The pooled utility curve (Eq. 7): a, b and w, its peak, and the curve beside the log's own means (Fig. 1)."""

from dataclasses import dataclass
from itertools import combinations

import numba
import numpy as np
import polars as pl

from addictsim.addiction.regression import PooledFit
from addictsim.addiction.utility import to_consumption, to_seconds, utility
from addictsim.basics import Array, Record
from addictsim.stats.intervals import Interval, around, critical_value, finite
from addictsim.stats.sums import Additive, Ratio

_WATCH_EDGES_SECONDS = np.array([0, 1, 2, 4, 7, 12, 20, 35, 60, 100, 180, 300, 600])
_SESSION_EDGES_MINUTES = np.array([0, 0.25, 0.5, 1, 2, 3, 5, 7, 10, 15, 20, 30, 45, 60, 90, 120])


@dataclass(frozen=True)
class Extent:
    """Where a log's data lie, which the curve's peak is judged against."""

    mean_stock: float = 0.0
    longest_consumption: float = np.inf
    """The 99.9th percentile of C: a few stray views should not put a peak inside the data."""

    @classmethod
    def of(cls, views: pl.DataFrame) -> "Extent":
        """Of scored views."""
        return cls(views["stock"].to_numpy().mean(), np.quantile(views["consumption"].to_numpy(), 0.999))


class Peak(Record):
    """The watch time of one video at which utility is highest. It is no session length and no measure of harm."""

    ratio: float | None = None
    """(a + wT)/b in units of C, wherever it falls. The paper calls this number minutes."""
    consumption: Interval | None = None
    """The same with Fieller's interval; null where the curve has no peak."""
    seconds: Interval | None = None
    reason: str | None = None
    """Why there is no peak."""


class Pooled(Record):
    """One fit of Eq. 8 to a set of users. Errors are clustered by user."""

    a: float | None
    b: float | None
    w: float | None
    standard_errors: dict[str, float | None]
    intervals: dict[str, Interval | None]
    peak: Peak
    """At the start of a session, where the stock is zero."""
    mean_stock: float
    peak_at_mean_stock: Peak


class CurvePoint(Record):
    """The fitted utility at one watch time."""

    watch_seconds: float
    at_zero_stock: Interval
    at_mean_stock: Interval


class Band(Record):
    """The views in one range of watch time, or of time into the session."""

    start: float
    middle: float
    """The mean of the views in the band."""
    preference: Interval
    fitted: float | None
    """The mean utility that the pooled fit gives to the same views."""


class Curve(Record):
    """The fit beside the log's own means (Fig. 1)."""

    model: list[CurvePoint]
    by_watch_seconds: list[Band]
    by_session_minutes: list[Band]
    """By minutes watched earlier in the session. Only the sessions that last so long count towards a late band."""

    def falls_after(self, seconds: float) -> bool:
        """Whether the log's own mean is ever clearly lower, beyond this watch time, than it was earlier."""
        bands = self.by_watch_seconds
        return any(
            late.middle > seconds and late.preference.high < early.preference.low
            for early, late in combinations(bands, 2)
        )


def describe_fit(fit: PooledFit, extent: Extent) -> Pooled:
    """A pooled fit with its intervals and peaks."""
    errors = np.sqrt(np.diag(fit.covariance))
    a, b, w = (finite(value) for value in fit.coefficients)
    return Pooled(
        a=a,
        b=b,
        w=w,
        standard_errors={name: finite(error) for name, error in zip("abw", errors, strict=True)},
        intervals={name: around(fit.coefficients[k], errors[k], fit.users) for k, name in enumerate("abw")},
        peak=find_peak(fit, 0.0, extent.longest_consumption),
        mean_stock=extent.mean_stock,
        peak_at_mean_stock=find_peak(fit, extent.mean_stock, extent.longest_consumption),
    )


def find_peak(fit: PooledFit, stock: float = 0.0, longest_consumption: float = np.inf) -> Peak:
    """The top of Eq. 7 at one stock: C = (a + wT)/b."""
    if not fit.identified:
        return Peak(reason="the log does not identify a, b and w")
    contrasts = np.array([[1.0, 0.0, stock], [0.0, 1.0, 0.0]])
    slope, b = contrasts @ fit.coefficients
    if b <= 0:
        return Peak(reason="b is not positive, so utility never turns down")
    peak = slope / b
    # Fieller: the ratios r at which slope - r·b does not differ from zero. They are unbounded if b itself does not.
    allowed = critical_value(fit.users) ** 2 * contrasts @ fit.covariance @ contrasts.T
    square, linear, constant = b * b - allowed[1, 1], slope * b - allowed[0, 1], slope * slope - allowed[0, 0]
    if not 0 < peak <= longest_consumption:
        return Peak(ratio=peak, reason="the curve's top lies outside the watch times in the log")
    if not square > 0:
        return Peak(ratio=peak, reason="b cannot be told from zero")
    low, high = (linear + np.array([-1, 1]) * np.sqrt(max(linear**2 - square * constant, 0.0))) / square
    # The cap, three centuries, only keeps a barely bounded interval from overflowing.
    seconds = to_seconds(np.clip([peak, low, high], 0.0, 10.0))
    return Peak(
        ratio=peak,
        consumption=Interval(mean=peak, low=low, high=high),
        seconds=Interval(mean=seconds[0], low=seconds[1], high=seconds[2]),
    )


@dataclass(frozen=True)
class BandSums(Additive):
    """For each band of one measure: the preference, and the totals of the measure and of the fitted utility."""

    preference: list[Ratio]
    totals_2b: Array

    @classmethod
    def of(cls, views: pl.DataFrame, fitted: Array, values: Array, edges: Array) -> "BandSums":
        """`values` is each view's measure, and `edges` are where the bands start."""
        user = views["user"].to_numpy()
        counts_bu, preference_bu, totals = _by_band(user, values, edges, views["preference"].to_numpy(), fitted)
        return cls([Ratio.of(*pair) for pair in zip(preference_bu, counts_bu, strict=True)], totals)

    def bands(self, edges: Array) -> list[Band]:
        """Those with enough users."""
        return [
            Band(start=start, middle=value / sums.sums[1], preference=mean, fitted=finite(fitted / sums.sums[1]))
            for start, sums, value, fitted in zip(edges, self.preference, *self.totals_2b, strict=True)
            if (mean := sums.interval())
        ]


def sum_bands(views: pl.DataFrame, fit: PooledFit) -> list[BandSums]:
    """By watch time, and by time into the session."""
    consumption, stock, watch_seconds = (views[name].to_numpy() for name in ("consumption", "stock", "watch_seconds"))
    fitted = utility(fit.coefficients, consumption, stock)
    minutes = _seconds_before(watch_seconds, views["position"].to_numpy()) / 60
    return [
        BandSums.of(views, fitted, consumption, to_consumption(_WATCH_EDGES_SECONDS)),
        BandSums.of(views, fitted, minutes, _SESSION_EDGES_MINUTES),
    ]


def trace_curve(views: pl.DataFrame, fit: PooledFit, extent: Extent) -> Curve:
    """The curve of views that are all at hand."""
    return draw_curve(sum_bands(views, fit), fit, extent)


def draw_curve(sums: list[BandSums], fit: PooledFit, extent: Extent) -> Curve:
    """From the sums of `sum_bands`."""
    model = []
    for c in np.linspace(0, extent.longest_consumption, 40):
        at_zero, at_mean = (_utility_at(fit, c, stock) for stock in (0.0, extent.mean_stock))
        if at_zero and at_mean:
            model.append(CurvePoint(watch_seconds=to_seconds(c), at_zero_stock=at_zero, at_mean_stock=at_mean))
    return Curve(
        model=model,
        by_watch_seconds=[
            band.model_copy(update={"start": round(10**band.start - 1, 6), "middle": 10**band.middle - 1})
            for band in sums[0].bands(to_consumption(_WATCH_EDGES_SECONDS))
        ],
        by_session_minutes=sums[1].bands(_SESSION_EDGES_MINUTES),
    )


def _utility_at(fit: PooledFit, consumption: Array, stock: float) -> Interval | None:
    terms = utility(np.eye(3), consumption, np.asarray(stock))
    return around(float(terms @ fit.coefficients), np.sqrt(np.abs(terms @ fit.covariance @ terms)), fit.users)


@numba.njit(cache=True, nogil=True)
def _seconds_before(watch_seconds: Array, position: Array) -> Array:
    before = np.zeros(len(position))
    for i in range(1, len(before)):
        before[i] = before[i - 1] + watch_seconds[i - 1] if position[i] else 0.0
    return before


@numba.njit(cache=True, nogil=True)
def _by_band(user: Array, values: Array, edges: Array, preference: Array, fitted: Array) -> tuple[Array, Array, Array]:
    counts_bu, preference_bu = np.zeros((2, len(edges), user[-1] + 1))
    totals_2b = np.zeros((2, len(edges)))
    for i in range(len(user)):
        band = 0
        for edge in range(1, len(edges)):
            band += values[i] >= edges[edge]
        counts_bu[band, user[i]] += 1
        preference_bu[band, user[i]] += preference[i]
        totals_2b[0, band] += values[i]
        totals_2b[1, band] += fitted[i]
    return counts_bu, preference_bu, totals_2b
