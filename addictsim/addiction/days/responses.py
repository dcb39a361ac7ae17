"""Rebound and habit, from the luck of the feed.

A video that is more gripping than the user's history foretold stretches the session by chance. Each view is a row,
with that luck as the instrument. The cause and the outcome are those of its session or its day, less what was
foreseeable before the view. That cuts the noise, and keeps small errors in the luck from mattering.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numba
import numpy as np

from addictsim.addiction.carryover import Carryover
from addictsim.addiction.carryover.evidence import CLUSTERS, user_clusters
from addictsim.addiction.carryover.feed import Timing
from addictsim.addiction.carryover.findings import rounded_views
from addictsim.addiction.carryover.luck import Luck
from addictsim.addiction.days.calendar import DAY_MINUTES, local_microseconds
from addictsim.addiction.days.outcomes import WEEK
from addictsim.addiction.days.periods import LocalViews, Periods, Sessions, day_periods
from addictsim.addiction.days.verdicts import (
    SMALLEST_HABIT,
    SMALLEST_REBOUND,
    Habit,
    Rebound,
    habit_verdict,
    rebound_verdict,
)
from addictsim.addiction.days.whole_days import Openings, WholeDays
from addictsim.basics import Array
from addictsim.logs import Log
from addictsim.stats import Additive
from addictsim.stats.instruments import InstrumentSums, solve
from addictsim.stats.small_groups import MIN_USERS

_FITTED_VIEWS = 100_000
_MODEL_ERRORS = {"rebound": 0.01, "habit": 0.02}
"""Allowances for bias, so that a huge log makes no finding of one."""
_ERRORS_TO_SETTLE = 2.8
"""An effect of this many standard errors is found, or ruled out, 80% of the time."""
_STRICT_LEVEL = 0.01
"""A log too small to find an effect that matters must pass this level, as most of its findings would be false."""
_EXPERIMENT = "An experiment would settle it."


@dataclass(frozen=True)
class ResponseSums(Additive):
    """By effect: with the session's or the day's minutes as the cause, and with those of the view alone."""

    tests: dict[str, list[InstrumentSums]]


@dataclass(frozen=True)
class ResponseRules:
    """The scales and the predictions, which come from a sample."""

    whole: WholeDays
    activity_h: Array
    usual_2: Array
    means_3: Array
    day_minutes: float
    weights_k2: dict[str, Array]

    @classmethod
    def fit(cls, sample: Log, openings: Openings, whole: WholeDays) -> "ResponseRules":
        """`openings` are those of the whole log."""
        views, by_hour = _local(sample), openings.between(whole.first_day, whole.last_day).sum(0) + 1
        sessions = Sessions.of(views, whole, by_hour / by_hour.sum())
        means_3 = sessions.relative(sessions.usual())[0] @ sessions.usable / max(sessions.usable.sum(), 1)
        days = 1 + np.count_nonzero(np.diff(views.start_minute[sessions.first] // DAY_MINUTES))
        day_minutes = max(views.minutes.sum() / days, 1e-6)
        rules = cls(whole, by_hour / by_hour.sum(), sessions.usual(), means_3.clip(1e-6), day_minutes, {})
        return replace(rules, weights_k2={name: _predictor(own, views) for name, own in rules._periods(views).items()})

    def sums(self, log: Log, luck: Luck) -> ResponseSums:
        """Of one partition."""
        views, history, tests = _local(log), luck.history, {}
        clusters = user_clusters(history.feed)
        for name, periods in self._periods(views).items():
            weights_k2, count = self.weights_k2[name], len(periods.before_kp)
            left_2p = periods.outcomes_2p - weights_k2[:count].T @ periods.before_kp
            slopes_2p = weights_k2[count:].T @ periods.before_kp[:2]
            by_period = periods.first, periods.weight, periods.unit_minutes, left_2p, slopes_2p
            (z, x, y, own), cell = _by_view(*by_period, views.minutes, luck.instruments_2n[0], history.used)
            tests[name] = [
                InstrumentSums.of(z, cause, y, history.feed.user, clusters, cell, 1, CLUSTERS)[0] for cause in (x, own)
            ]
        return ResponseSums(tests)

    def _periods(self, views: LocalViews) -> dict[str, Periods]:
        return {
            "rebound": Sessions.of(views, self.whole, self.activity_h).periods(self.usual_2, self.means_3),
            "habit": day_periods(views, self.whole, self.day_minutes),
        }


def _local(log: Log) -> LocalViews:
    user, position, seconds = (log.views[name].to_numpy() for name in ("user", "position", "watch_seconds"))
    return LocalViews(user, position == 0, local_microseconds(log.views, log.facts) / 60e6, seconds / 60)


def _predictor(periods: Periods, views: LocalViews) -> Array:
    """Least-squares weights for x and y: on what was known before the period, and on the part of x watched so far."""
    rows = np.arange(0, len(views.minutes), 1 + len(views.minutes) // _FITTED_VIEWS)
    period, elapsed = np.searchsorted(periods.first, rows, "right") - 1, views.minutes.cumsum() - views.minutes
    so_far, before_kn = (
        (elapsed[rows] - elapsed[periods.first[period]]) / periods.unit_minutes[period],
        periods.before_kp[:, period],
    )
    known_kn = np.vstack([before_kn, so_far * before_kn[:2]])
    weighted_kn = known_kn * periods.weight[period]
    return solve(weighted_kn @ known_kn.T, weighted_kn @ periods.outcomes_2p[:, period].T)


@numba.njit(cache=True, nogil=True)
def _by_view(
    first: Array, weight: Array, unit: Array, left_2p: Array, slopes_2p: Array, minutes: Array, luck: Array, used: Array
) -> tuple[Array, Array]:
    """The weighted luck, x and y less their predictions, and the view's own part of x. The cell is -1 if unused."""
    out_4n, cell = np.empty((4, len(minutes))), np.empty(len(minutes), np.int64)
    for period in range(len(first)):
        so_far = 0.0
        for view in range(first[period], first[period + 1] if period + 1 < len(first) else len(minutes)):
            out_4n[0, view], out_4n[3, view] = weight[period] * luck[view], minutes[view] / unit[period]
            out_4n[1, view] = left_2p[0, period] - so_far * slopes_2p[0, period]
            out_4n[2, view] = left_2p[1, period] - so_far * slopes_2p[1, period]
            cell[view] = 0 if used[view] and weight[period] > 0 else -1
            so_far += out_4n[3, view]
    return out_4n, cell


def conclude_responses(
    sums: ResponseSums | None, whole: WholeDays | None, bar: str | None, views: int
) -> tuple[Habit, Rebound]:
    """The findings of a log with this many views. `bar` is from `luck_bar`."""
    if bar or sums is None or whole is None:
        reason = bar or "The log covers no whole day. Four weeks of whole feeds would do better."
        return Habit.unknown(reason), Rebound.unknown(reason)
    habit = Habit(**_finding(sums, "habit", views, SMALLEST_HABIT, habit_verdict))
    if whole.count <= WEEK:
        needed = "It has no day with seven whole days after it. Four weeks and about 100,000,000 views usually do."
        habit = Habit(reason=needed, views_needed=100_000_000)
    return habit, Rebound(**_finding(sums, "rebound", views, SMALLEST_REBOUND, rebound_verdict))


def luck_bar(carryover: Carryover, timing: Timing, withheld: dict[str, str]) -> str | None:
    """Why the luck of the feed tells nothing of later days in this log, however large it is."""
    if why := withheld.get("minutes_per_day") or withheld.get("sessions_per_day"):
        return f"Both need all of each user's watching, and {why}."
    if timing.sampled or timing.order == "by watch time":
        return f"Both need each feed's views in their true order, which the log does not give. {_EXPERIMENT}"
    failed = [check for check in carryover.checks if check.passed is False and check.name != "strength"]
    return f"The luck of the feed failed a check ({failed[0].name}). {_EXPERIMENT}" if failed else None


def _finding(sums: ResponseSums, name: str, views: int, smallest: float, judge: Any) -> dict[str, Any]:
    """The fields of a `DayEffect`. `judge` gives the verdict of an interval."""
    users, model_error = sums.tests[name][0].users, _MODEL_ERRORS[name]
    estimate, of_view = (own.fit() if users >= MIN_USERS else None for own in sums.tests[name])
    if estimate is None or of_view is None or not math.isfinite(of_view.interval()[0]):
        return {"reason": f"The videos differ too little in their grip, or too few users saw them. {_EXPERIMENT}"}
    estimate = replace(estimate, model_error=model_error)
    found = {"first_stage_f": estimate.first_stage_f, "users": users}
    if interval := estimate.scaled():
        found |= {"effect": interval.mean, "low": interval.low, "high": interval.high}
        is_small = _ERRORS_TO_SETTLE * estimate.standard_error > smallest
        verdict = judge(*estimate.interval(_STRICT_LEVEL if is_small else 0.05))
        if verdict != "inconclusive":
            return found | {"verdict": verdict, "reason": f"The luck of the feed gives an effect of {interval:+.2f}."}
    # A weak first stage says nothing of the error, so the luck's effect on the view itself stands in for it.
    chance_variance = estimate.standard_error**2 - model_error**2 if interval else of_view.standard_error**2
    needed = rounded_views(views * max(chance_variance / ((smallest / _ERRORS_TO_SETTLE) ** 2 - model_error**2), 2))
    reason = f"About {needed:,} views like these would tell an effect of {smallest} from none. So would an experiment."
    return found | {"reason": reason, "views_needed": needed}
