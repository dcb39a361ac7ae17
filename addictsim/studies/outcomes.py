"""The outcomes of a study. One field of `Outcomes` adds an outcome to the JSON, the report, the API and its page.

Each is a function of sums over sessions. So any set of sessions can be summed alone, and an interval comes from leaving
out each cluster of users in turn. The HTTP client imports this file, so whatever needs Numba is imported where used.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Annotated, Literal

import numpy as np
import polars as pl

from addictsim.basics import Array, Record
from addictsim.stats.intervals import Interval, margin_with_refits


@dataclass(frozen=True)
class Views:
    """The views of whole sessions, in order. `views["watch_seconds"]` is an array with a value for each view."""

    table: pl.DataFrame
    """`position`, `watch_seconds`, `duration_seconds`, `click_score`, `consumption`, `stock`, `preference`,
    `category` (a code, -1 if unknown) and `surprise` (consumption less its expectation)."""
    counts: Array
    """The views of each session."""
    long_minutes: float

    def __getitem__(self, column: str) -> Array:
        return self.table[column].to_numpy()

    def total(self, values: Array) -> Array:
        """Each session's sum of a value of its views."""
        return np.add.reduceat(values, np.cumsum(self.counts) - self.counts, dtype=float)

    @cached_property
    def session(self) -> Array:
        """The number of each view's session."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def minutes(self) -> Array:
        """Each session's watch time."""
        return self.total(self["watch_seconds"]) / 60


def _ratio(sums: Array) -> Array:
    return sums[..., 0] / np.where(sums[..., 1] > 1e-9, sums[..., 1], np.nan)


@dataclass(frozen=True)
class Outcome:
    """How an outcome is computed and shown."""

    heading: str
    spec: str
    """The format of its numbers, such as ".1%"."""
    sums: Callable[[Views], Sequence[Array | int]]
    """What each session adds to the numerator and to the denominator. A denominator of 1 gives a mean per session."""
    bounds: tuple[float, float] = (0, np.inf)
    table: Literal["time", "curve"] | None = "time"
    """Where the report shows it. The service's page offers those under "time"."""
    headline: bool = False
    """The report also draws its change, and gives it by group."""
    check: str | None = None
    """What to call it if it is checked against the real sessions. Then `sums` may use only watch times and counts."""
    is_long: bool = False
    """It is a share of unusually long sessions: a sampled feed cannot give it, and a study may see none by chance."""
    value: Callable[[Array], Array] = _ratio
    width: int = 2
    """An outcome that is no ratio has this many sums, and its own `value` of their totals on the last axis."""


class OutcomeEstimate(Interval):
    """An outcome's level under one policy."""

    change: Interval | None = None
    """The level minus the baseline's; null for the baseline itself."""


def _long(views: Views) -> tuple[Array, int]:
    return views.minutes > views.long_minutes + 1e-6, 1  # a session cut at just this length is not long


def _repeats(views: Views) -> tuple[Array, Array]:
    category, before = views["category"], np.roll(views["category"], 1)
    neighbours = (views["position"] > 0) & (category >= 0) & (before >= 0)
    return views.total(neighbours & (category == before)), views.total(neighbours)


def _diversity(views: Views) -> tuple[Array, Array]:
    category = views["category"]
    known, size = views.total(category >= 0), int(category.max()) + 2
    keys, same = np.unique((views.session * size + category)[category >= 0], return_counts=True)
    alike = np.bincount(keys // size, same * (same - 1), len(known))
    return (known > 1) - alike / np.maximum(known * (known - 1), 1), known > 1


def _carryover(views: Views) -> tuple[Array, Array]:
    """As in the audit's test: the last view is dropped, since leaving depends on it, and the rest are centred."""
    used = views["position"] < np.where(views.counts > 3, views.counts - 1, 0)[views.session]
    n = np.maximum(views.counts - 1, 3)
    centred = used * (views["surprise"] - (views.total(used * views["surprise"]) / n)[views.session])
    # A session's last view is zero here, so no product spans two sessions.
    squares, products = views.total(centred**2), views.total(centred * np.roll(centred, 1))
    # The denominator is what the numerator would be, to first order, for each unit of carry-over.
    return products + squares / n, squares / (n - 1) * (n - 1 - (4 * n - 6) / n + 2 * (n - 1) * (n - 2) / n**2)


def _moments(views: Views) -> list[Array]:
    from addictsim.addiction.utility import Sums

    return list(Sums.of(views.table).moments_u44[:, :3].reshape(-1, 12).T)


def _peak_seconds(a: Array, b: Array, _w: Array) -> Array:
    from addictsim.addiction.utility import to_seconds

    return to_seconds(np.clip(a / b, 0, 10))


def _of_curve(
    heading: str, spec: str, value: Callable[..., Array], least: float = -np.inf, shown: bool = True
) -> Outcome:
    """An outcome that is a function of the utility curve's a, b and w. Its sums are X'W(X, y), 3 × 4."""

    def fitted(sums: Array) -> Array:
        from addictsim.addiction.utility import solve

        moments = sums.reshape(*sums.shape[:-1], 3, 4)
        return value(*np.moveaxis(solve(moments[..., :3], moments[..., 3]), -1, 0))

    return Outcome(heading, spec, _moments, (least, np.inf), "curve" if shown else None, value=fitted, width=12)


_Figure = OutcomeEstimate | None
_MINUTES = Outcome("Minutes", ".2f", lambda v: (v.minutes, 1), headline=True, check="minutes per session")
_VIEWS = Outcome("Views", ".1f", lambda v: (v.counts, 1), check="views per session")
_LONG = Outcome("Long sessions", ".1%", _long, (0, 1), headline=True, check="the share of long sessions", is_long=True)
_PREFERENCE = Outcome("Preference", ".3f", lambda v: (v.total(v["preference"]), v.counts), headline=True)


class Outcomes(Record):
    """Each is null where the simulated sessions do not determine it."""

    users: int
    sessions: int
    minutes_per_session: Annotated[_Figure, _MINUTES] = None
    views_per_session: Annotated[_Figure, _VIEWS] = None
    long_session_share: Annotated[_Figure, _LONG] = None
    mean_preference: Annotated[_Figure, _PREFERENCE] = None
    """Click score plus the share completed (Eq. 5), per view."""
    category_diversity: Annotated[_Figure, Outcome("Diversity", ".1%", _diversity, (0, 1))] = None
    """The chance that two views of one session differ in category, averaged over sessions."""
    repeat_share: Annotated[_Figure, Outcome("Repeats", ".1%", _repeats, (0, 1))] = None
    """The share of views, after a session's first, that have the category of the one before."""
    a: Annotated[_Figure, _of_curve("a", ".2f", lambda a, b, w: a)] = None
    b: Annotated[_Figure, _of_curve("b", ".2f", lambda a, b, w: b)] = None
    w: Annotated[_Figure, _of_curve("w", ".3f", lambda a, b, w: w)] = None
    peak_ratio: Annotated[_Figure, _of_curve("a/b", ".2f", lambda a, b, w: a / b, 0)] = None
    """a/b in units of C, wherever it falls. The paper calls this number minutes. Null unless b is clearly positive."""
    peak_consumption: Annotated[_Figure, _of_curve("Peak", ".2f", lambda a, b, w: a / b, 0, shown=False)] = None
    """The same, but null where the curve has no peak inside the data."""
    peak_seconds: Annotated[_Figure, _of_curve("Peak, seconds", ".1f", _peak_seconds, 0)] = None
    """The same peak as a watch time for one video."""
    carryover: Annotated[_Figure, Outcome("Carry-over", ".3f", _carryover, (-np.inf, np.inf), "curve")] = None
    """How much of one view's unexpected C shows in the next."""


OUTCOMES: dict[str, Outcome] = {name: own.metadata[0] for name, own in Outcomes.model_fields.items() if own.metadata}
_WIDTHS = {outcome.sums: outcome.width for outcome in OUTCOMES.values()}
_STARTS = dict(zip(_WIDTHS, accumulate(_WIDTHS.values(), initial=1), strict=False))
COLUMNS = {name: slice(_STARTS[own.sums], _STARTS[own.sums] + own.width) for name, own in OUTCOMES.items()}
"""Where each outcome's sums are in a row of `session_sums`. The first column counts the sessions."""
WIDTH = 1 + sum(_WIDTHS.values())
_INDEX = {name: k for k, name in enumerate(OUTCOMES)}


def session_sums(views: Views, names: Sequence[str] = tuple(OUTCOMES)) -> Array:
    """Session × sum, for all outcomes or for those named."""
    sums = np.zeros((len(views.counts), WIDTH))
    sums[:, 0] = 1
    for function, columns in {OUTCOMES[name].sums: COLUMNS[name] for name in names}.items():
        for column, values in zip(range(WIDTH)[columns], function(views), strict=True):
            sums[:, column] = values
    return sums


@dataclass(frozen=True)
class OutcomeValues:
    """Each outcome, and how far each cluster under each member moves it. NaN where it is not determined."""

    values: Array
    influence_cmo: Array
    present: Array
    """Which clusters hold any session."""
    plays: float = np.inf
    """By each member."""

    @classmethod
    def of(cls, sums_cms: Array, longest_consumption: float = np.inf) -> OutcomeValues:
        """From `session_sums` added up by cluster of users and by member of the simulator."""
        from addictsim.addiction.utility import PooledFit
        from addictsim.addiction.utility.curve import find_peak

        total, present = sums_cms.sum((0, 1)), sums_cms[..., 0].sum(1) > 0
        values, abw = _evaluate(total), [_INDEX[name] for name in "abw"]
        influence = values - _evaluate(total - sums_cms)
        by_cluster = influence[..., abw].sum(1)
        fit = PooledFit(values[abw], by_cluster.T @ by_cluster, int(present.sum()))
        for peaks, longest in ((["peak_ratio"], np.inf), (["peak_consumption", "peak_seconds"], longest_consumption)):
            if find_peak(fit, 0.0, longest).consumption is None:
                values[[_INDEX[name] for name in peaks]] = np.nan
        return cls(values, influence, present, total[0] / sums_cms.shape[1])

    def __getitem__(self, name: str) -> float:
        return self.values[_INDEX[name]]

    def __sub__(self, other: OutcomeValues) -> OutcomeValues:
        influence = self.influence_cmo - other.influence_cmo
        return OutcomeValues(self.values - other.values, influence, self.present | other.present)

    def intervals(self, bounded: bool = False) -> dict[str, Interval | None]:
        """By outcome. Levels are `bounded`, and differences are not."""
        margins = margin_with_refits(self.influence_cmo[self.present])
        found: dict[str, Interval | None] = {}
        for (name, outcome), value, margin in zip(OUTCOMES.items(), self.values, margins, strict=True):
            low, high = value - margin, value + margin
            if bounded:
                unseen = 3 / max(self.plays, 1) if outcome.is_long else high  # seeing none does not rule them out
                low, high = max(low, outcome.bounds[0]), min(max(high, unseen), outcome.bounds[1])
            found[name] = Interval(mean=value, low=low, high=high) if np.isfinite(low + high) else None
        return found

    def changes(self, baseline: OutcomeValues) -> dict[str, Interval | None]:
        """Paired differences from a baseline."""
        return (self - baseline).intervals()

    def estimates(self, baseline: OutcomeValues | None) -> dict[str, OutcomeEstimate | None]:
        """The levels, each with its change from a baseline."""
        changes, levels = self.changes(baseline) if baseline else {}, self.intervals(bounded=True)
        return {n: OutcomeEstimate(**dict(own), change=changes.get(n)) if own else None for n, own in levels.items()}


def span(middle: OutcomeEstimate | None, *ends: OutcomeEstimate | None) -> OutcomeEstimate | None:
    """Widen an estimate to cover those made under other assumptions."""

    def widened(own: Interval, others: list[Interval]) -> dict[str, float]:
        return {"mean": own.mean, "low": min(o.low for o in others), "high": max(o.high for o in others)}

    if middle is None:
        return None
    known = [estimate for estimate in (middle, *ends) if estimate]
    change = middle.change and Interval(**widened(middle.change, [e.change for e in known if e.change]))
    return OutcomeEstimate(**widened(middle, list(known)), change=change)


def _evaluate(sums: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.stack([own.value(sums[..., COLUMNS[name]]) for name, own in OUTCOMES.items()], axis=-1)
