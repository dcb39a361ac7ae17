"""The pooled utility curve (Eq. 7, Fig. 1), and how far it holds for other users, orders and σ (Figs. 3 and 10)."""

from dataclasses import dataclass
from itertools import combinations

import numba
import numpy as np
import polars as pl

from addictsim.addiction.utility import (
    PooledFit,
    Sums,
    UtilityConfig,
    fit_pooled,
    influence,
    solve,
    stock,
    to_consumption,
    to_seconds,
    utility,
)
from addictsim.basics import Array, Record
from addictsim.stats import Additive, Ratio
from addictsim.stats.intervals import Interval, around, critical_value, finite

_WATCH_EDGES_SECONDS = np.array([0, 1, 2, 4, 7, 12, 20, 35, 60, 100, 180, 300, 600])
_SESSION_EDGES_MINUTES = np.array([0, 0.25, 0.5, 1, 2, 3, 5, 7, 10, 15, 20, 30, 45, 60, 90, 120])


@dataclass(frozen=True)
class Extent:
    """Where a log's data lie, which the curve's peak is judged against."""

    mean_stock: float = 0.0
    longest_consumption: float = np.inf
    """The 99.9th percentile of C: a few stray views should not put a peak inside the data."""

    @classmethod
    def of(cls, views: pl.DataFrame) -> Extent:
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
    mean_stock: float | None
    peak_at_mean_stock: Peak

    @classmethod
    def unfitted(cls) -> Pooled:
        """With every figure null, for a log without videos."""
        nulls, peak = dict.fromkeys("abw"), Peak(reason="not applicable, as the log names no videos")
        return cls(**nulls, standard_errors=nulls, intervals=nulls, peak=peak, mean_stock=None, peak_at_mean_stock=peak)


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
    def of(cls, views: pl.DataFrame, fitted: Array, values: Array, edges: Array) -> BandSums:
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
    grid: Array = np.linspace(0, extent.longest_consumption, 40)
    for c in grid:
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


SIGMAS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
SHUFFLES = 5
SAMPLE_VIEWS, SAMPLE_USERS = 1_000_000, 500
"""A refit takes a pass over the views, so a large log gives a random set of whole users that reaches both sizes."""


class Fold(Record):
    """One fit to 80% of the users."""

    a: float
    b: float
    w: float
    test_rmse: float


class Folds(Record):
    """Ten fits, each to 80% of the users and tested on the rest. Every user is tested twice."""

    fits: list[Fold]
    test_rmse: Interval
    """In units of preference, with the weights of Eq. 8."""
    constant_rmse: Interval
    """The same for a model that answers with the mean preference."""


class ShuffledFit(Record):
    """w when the order of views within each session is random, so that no view can have acted on the next."""

    w: Interval
    excess: Interval
    """The logged order's w less the shuffled w, paired by user."""


class SigmaPoint(Record):
    """The fit under one σ."""

    sigma: float
    w: Interval
    peak: Peak


class Robustness(Record):
    """How the pooled fit moves when its users, order or σ change."""

    folds: Folds | None
    shuffled: ShuffledFit | None
    by_sigma: list[SigmaPoint]
    users_refitted: int
    """The users behind `shuffled` and `by_sigma`: all of them, or a random sample of a large log."""
    stock_follows_last_view: float | None
    """The correlation of the stock with the C of the view before."""


def check_robustness(views: pl.DataFrame, sums: Sums, config: UtilityConfig, extent: Extent, seed: int) -> Robustness:
    """Refit scored views in session order, whose `sums` are given."""
    rng = np.random.default_rng([seed, 1])
    folds = _folds(views, sums, rng)
    order = rng.permutation(len(sums))
    chosen = np.zeros(len(sums), bool)
    chosen[order[: max(int(np.searchsorted(np.cumsum(sums.views[order]), SAMPLE_VIEWS)) + 1, SAMPLE_USERS)]] = True
    sample = views.select("user", "position", "session_length", "consumption", "stock", "preference")
    sample = sample.filter(np.repeat(chosen, sums.views.astype(np.int64)))

    by_sigma = []
    for sigma in sorted({*SIGMAS, config.sigma}):
        fit = describe_fit(fit_pooled(_restock(sample, config.model_copy(update={"sigma": sigma}))), extent)
        if w := fit.intervals["w"]:
            by_sigma.append(SigmaPoint(sigma=sigma, w=w, peak=fit.peak))
    later = sample.with_columns(last=pl.col.consumption.shift()).filter(pl.col.position > 0)
    return Robustness(
        folds=folds,
        shuffled=_shuffled(sample, sums[chosen], config, rng),
        by_sigma=by_sigma,
        users_refitted=int(chosen.sum()),
        stock_follows_last_view=later.select(pl.corr("stock", "last").fill_nan(None)).item(),
    )


def _restock(views: pl.DataFrame, config: UtilityConfig) -> Sums:
    stocks = stock(views["consumption"].to_numpy(), views["position"].to_numpy(), config)
    return Sums.of(views.with_columns(stock=stocks), halves=False)


def _folds(views: pl.DataFrame, sums: Sums, rng: np.random.Generator) -> Folds | None:
    fits, squared_errors = [], np.zeros(len(sums))
    for _ in range(2):
        fifth = rng.permutation(len(sums)) % 5
        for tested in (sums[fifth == k] for k in range(5)):
            trained = sums.moments_u44.sum(0) - tested.moments_u44.sum(0)
            a, b, w = coefficients = solve(trained[:3, :3], trained[:3, 3])
            if np.isnan(a) or not len(tested):
                return None
            errors = tested.squared_error(coefficients).clip(0)
            squared_errors[np.searchsorted(sums.user, tested.user)] += errors / 2
            fits.append(Fold(a=a, b=b, w=w, test_rmse=np.sqrt(errors.sum() / tested.sessions.sum())))
    weighted = (views["preference"] / views["session_length"]).to_numpy()
    totals = np.bincount(views["user"].to_numpy(), weighted)[sums.user]
    mean = totals.sum() / sums.sessions.sum()
    constant_errors = (sums.moments_u44[:, 3, 3] - 2 * mean * totals + mean**2 * sums.sessions).clip(0)
    test, constant = (Ratio.of(errors, sums.sessions).interval(0.0) for errors in (squared_errors, constant_errors))
    return Folds(fits=fits, test_rmse=_root(test), constant_rmse=_root(constant)) if test and constant else None


def _root(mean_square: Interval) -> Interval:
    return Interval(**{end: value**0.5 for end, value in mean_square})


def _shuffled(views: pl.DataFrame, logged: Sums, config: UtilityConfig, rng: np.random.Generator) -> ShuffledFit | None:
    position, fits, influences = views["position"].to_numpy(), [], []
    for _ in range(SHUFFLES):
        order = _order_within_sessions(position, rng.random(len(position)))
        sums = _restock(views.with_columns(views["consumption"][order], views["preference"][order]), config)
        fits.append(fit_pooled(sums).coefficients)
        influences.append(influence(sums, fits[-1])[:, 2])
    w, moves, logged_fit = np.mean(fits, 0)[2], np.mean(influences, 0), fit_pooled(logged).coefficients
    paired = influence(logged, logged_fit)[:, 2] - moves
    shuffled = around(w, float(np.linalg.norm(moves)), len(logged))
    excess = around(logged_fit[2] - w, float(np.linalg.norm(paired)), len(logged))
    return ShuffledFit(w=shuffled, excess=excess) if shuffled and excess else None


@numba.njit(cache=True, nogil=True)
def _order_within_sessions(position: Array, uniform: Array) -> Array:
    """Fisher-Yates in each session."""
    order = np.arange(len(position))
    for i in range(len(order)):
        other = i - int(uniform[i] * (position[i] + 1))
        order[i], order[other] = order[other], order[i]
    return order
