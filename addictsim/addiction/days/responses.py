"""Rebound and habit, from the luck of the feed.

A video that is more gripping than the user's history foretold stretches the session by chance. Each view is a row,
with that luck as the instrument. The cause and the outcome are those of its session or its day, less what was
foreseeable before the view. That cuts the noise, and keeps small errors in the luck from mattering.

The luck rests on the past alone: the carry-over test also uses the user's later sessions, but here those are the
outcome. A ranker that knows users from before the log then leaves some of their keenness in the luck, which would pass
for habit. Luck that is measured against the videos that the user gets over a week later errs the other way. Where the
log shows such a ranker, the interval spans both.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numba
import numpy as np

from addictsim.addiction.carryover import Carryover
from addictsim.addiction.carryover.evidence import CLUSTERS, user_clusters
from addictsim.addiction.carryover.feed import Timing
from addictsim.addiction.carryover.findings import rounded_views
from addictsim.addiction.carryover.history import History
from addictsim.addiction.carryover.luck import Luck
from addictsim.addiction.days.calendar import DAY_MINUTES, local_microseconds
from addictsim.addiction.days.outcomes import WEEK
from addictsim.addiction.days.periods import LocalViews, Periods, Sessions, day_periods
from addictsim.addiction.days.verdicts import (
    SMALLEST_HABIT,
    SMALLEST_REBOUND,
    USUALLY_NEEDED,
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

_FITTED_VIEWS, _PRIOR_VIEWS = 100_000, 5
_MODEL_ERRORS = {"rebound": 0.01, "habit": 0.025}
"""Allowances for bias, so that a huge log makes no finding of one."""
_ERRORS_TO_SETTLE = 2.8
"""An effect of this many standard errors is found, or ruled out, 80% of the time."""
_STRICT_LEVEL = 0.01
"""A log too small to find an effect that matters must pass this level, as most of its findings would be false."""
_FOREKNOWLEDGE_LEVEL, _FOREKNOWLEDGE_TOLERANCE = 0.002, 0.01
"""A ranker knows users if an interval at this level lies wholly above the tolerance."""


@dataclass(frozen=True)
class ResponseSums(Additive):
    """What a partition adds."""

    tests: dict[str, list[InstrumentSums]]
    """By effect: with luck as the instrument; with luck against later videos; and with the view's own minutes as x."""
    foreknowledge: InstrumentSums
    """Of how far the user's later videos foretell their luck."""


@dataclass(frozen=True)
class ResponseRules:
    """The scales and the predictions, which come from a sample."""

    whole: WholeDays
    activity_h: Array
    usual_2: Array
    means_3: Array
    day_minutes: float
    grip_kept: float
    """The slope of the mean grip of a user's later videos on that of their earlier ones."""
    weights_k2: dict[str, Array]

    @classmethod
    def fit(cls, sample: Log, history: History, openings: Openings, whole: WholeDays) -> ResponseRules:
        """From those of the sample's users whom `history` has. `openings` are those of the whole log."""
        views, by_hour = _local(sample, history), openings.between(whole.first_day, whole.last_day).sum(0) + 1
        sessions = Sessions.of(views, whole, by_hour / by_hour.sum())
        means_3 = sessions.relative(sessions.usual())[0] @ sessions.usable / max(sessions.usable.sum(), 1)
        days = 1 + np.count_nonzero(np.diff(views.start_minute[sessions.first] // DAY_MINUTES))
        day_minutes = max(views.minutes.sum() / days, 1e-6)
        later, earlier = _later_and_earlier_grip(views, history)
        grip_kept = later @ earlier / max(earlier @ earlier, 1e-9)
        rules = cls(whole, by_hour / by_hour.sum(), sessions.usual(), means_3.clip(1e-6), day_minutes, grip_kept, {})
        return replace(rules, weights_k2={name: _predictor(own, views) for name, own in rules._periods(views).items()})

    def sums(self, log: Log, luck: Luck) -> ResponseSums:
        """Of one partition."""
        views, history, tests = _local(log, luck.history), luck.history, {}
        from_past, clusters = luck.given_the_past(), user_clusters(history.feed)
        later = np.array([1, -self.grip_kept]) @ _later_and_earlier_grip(views, history)

        def sums(z: Array, x: Array, y: Array, used: Array) -> InstrumentSums:
            return InstrumentSums.of(z, x, y, history.feed.user, clusters, used - 1, 1, CLUSTERS)[0]

        for name, periods in self._periods(views).items():
            weights_k2, count = self.weights_k2[name], len(periods.before_kp)
            left_2p = periods.outcomes_2p - weights_k2[:count].T @ periods.before_kp
            by_period = periods.first, periods.weight, periods.unit_minutes, left_2p
            weight, x, y, own = _by_view(*by_period, weights_k2[count:], views.minutes)
            z, used = weight * from_past, history.used & (weight > 0)
            tests[name] = [sums(z, x, y, used), sums(z - weight * later, x, y, used), sums(z, own, y, used)]
        return ResponseSums(tests, sums(later, later, from_past, history.used & (later != 0)))

    def _periods(self, views: LocalViews) -> dict[str, Periods]:
        return {
            "rebound": Sessions.of(views, self.whole, self.activity_h).periods(self.usual_2, self.means_3),
            "habit": day_periods(views, self.whole, self.day_minutes),
        }


def _local(log: Log, history: History) -> LocalViews:
    feed, start_minute = history.feed, local_microseconds(log.views, log.facts) / 60e6
    if len(feed.user) < len(start_minute):
        start_minute = start_minute[np.isin(log.views["user"].to_numpy(), feed.user)]
    traits_kn = np.array([*history.user_6n[:2], _earlier_mean(history.series_3n[1:].sum(0), feed.user)])
    return LocalViews(feed.user, feed.position == 0, start_minute, feed.watch_seconds / 60, traits_kn)


@numba.njit(cache=True, nogil=True)
def _earlier_mean(values: Array, user: Array) -> Array:
    """Over the user's earlier views, shrunk towards zero."""
    means, total, count = np.empty(len(values)), 0.0, 0
    for view in range(len(values)):
        if view and user[view] != user[view - 1]:
            total, count = 0.0, 0
        means[view], total, count = total / (count + _PRIOR_VIEWS), total + values[view], count + 1
    return means


def _later_and_earlier_grip(views: LocalViews, history: History) -> Array:
    """The mean grip of the user's videos after the next seven days, and before this view. Both are shrunk alike."""
    later, kept = _later_mean(history.series_3n[1:].sum(0), views.user, views.start_minute // DAY_MINUTES, WEEK)
    return np.array([later, kept * views.traits_kn[-1]])


@numba.njit(cache=True, nogil=True)
def _later_mean(values: Array, user: Array, day: Array, week: int) -> Array:
    """Over the user's views more than a week later, shrunk towards zero, and the share that shrinking keeps."""
    out_2n, total, end, first = np.empty((2, len(values))), 0.0, len(values), len(values)
    for view in range(len(values) - 1, -1, -1):
        if view + 1 < len(values) and user[view] != user[view + 1]:
            total, end, first = 0.0, view + 1, view + 1
        while day[first - 1] > day[view] + week:
            first -= 1
            total += values[first]
        count = end - first
        out_2n[0, view], out_2n[1, view] = total / (count + _PRIOR_VIEWS), count / (count + _PRIOR_VIEWS)
    return out_2n


def _predictor(periods: Periods, views: LocalViews) -> Array:
    """Least-squares weights for x and y: on what was known before the period, and on its x and its views so far."""
    rows = np.arange(0, len(views.minutes), 1 + len(views.minutes) // _FITTED_VIEWS)
    period, elapsed = np.searchsorted(periods.first, rows, "right") - 1, views.minutes.cumsum() - views.minutes
    so_far = (elapsed[rows] - elapsed[periods.first[period]]) / periods.unit_minutes[period]
    known_kn = np.vstack([periods.before_kp[:, period], so_far, rows - periods.first[period]])
    weighted_kn = known_kn * periods.weight[period]
    return solve(weighted_kn @ known_kn.T, weighted_kn @ periods.outcomes_2p[:, period].T)


@numba.njit(cache=True, nogil=True)
def _by_view(first: Array, weight: Array, unit: Array, left_2p: Array, slopes_22: Array, minutes: Array) -> Array:
    """Each view's weight, its x and y less their predictions, and its own part of x."""
    out_4n = np.empty((4, len(minutes)))
    for period in range(len(first)):
        so_far = 0.0
        for view in range(first[period], first[period + 1] if period + 1 < len(first) else len(minutes)):
            out_4n[0, view], out_4n[3, view] = weight[period], minutes[view] / unit[period]
            for k in range(2):
                foreseen = so_far * slopes_22[0, k] + (view - first[period]) * slopes_22[1, k]
                out_4n[1 + k, view] = left_2p[k, period] - foreseen
            so_far += out_4n[3, view]
    return out_4n


def conclude_responses(
    sums: ResponseSums | None, whole: WholeDays | None, bar: str | None, views: int
) -> tuple[Habit, Rebound]:
    """The findings of a log with this many views. `bar` is from `luck_bar`."""
    if bar or sums is None or whole is None:
        reason = f"{bar or 'The log covers no whole day.'} {USUALLY_NEEDED}"
        return Habit.unknown(reason), Rebound.unknown(reason)
    habit = Habit(**_finding(sums, "habit", views, SMALLEST_HABIT, habit_verdict))
    if whole.count <= WEEK:
        habit = Habit.unknown(f"It has no day with seven whole days after it. {USUALLY_NEEDED}")
    return habit, Rebound(**_finding(sums, "rebound", views, SMALLEST_REBOUND, rebound_verdict))


def luck_bar(carryover: Carryover, timing: Timing, withheld: dict[str, str]) -> str | None:
    """Why the luck of the feed tells nothing of later days in this log, however large it is."""
    if why := withheld.get("minutes_per_day") or withheld.get("sessions_per_day"):
        return f"Both need all of each user's watching, and {why}."
    if timing.sampled or timing.order == "by watch time":
        return "Both need each feed's views in their true order, which the log does not give."
    failed = [check for check in carryover.checks if check.passed is False and check.name != "strength"]
    return f"The luck of the feed failed a check ({failed[0].name})." if failed else None


def _finding(
    sums: ResponseSums, name: str, views: int, smallest: float, judge: Callable[[float, float], str]
) -> dict[str, Any]:
    """The fields of a `DayEffect`. `judge` gives the verdict of an interval."""
    users, model_error = sums.tests[name][0].users, _MODEL_ERRORS[name]
    plain, against_later, of_view = (own.fit() if users >= MIN_USERS else None for own in sums.tests[name])
    if not (plain and against_later and of_view and of_view.scaled()):
        return {"reason": f"The videos differ too little in their grip, or too few users saw them. {USUALLY_NEEDED}"}
    foretold = sums.foreknowledge.fit()
    is_foreknown = foretold and foretold.interval(_FOREKNOWLEDGE_LEVEL)[0] > _FOREKNOWLEDGE_TOLERANCE
    estimates = [replace(own, model_error=model_error) for own in ([plain, against_later] if is_foreknown else [plain])]

    def interval(alpha: float) -> tuple[float, float]:
        lows, highs = zip(*(own.interval(alpha) for own in estimates), strict=True)
        return min(lows), max(highs)

    low, high = interval(0.05)
    effect = np.average([own.value for own in estimates], weights=[own.standard_error**-2 for own in estimates]).item()
    found: dict[str, Any] = {"first_stage_f": plain.first_stage_f, "users": users}
    # A weak first stage says nothing of the error, so the luck's effect on the view itself stands in for it.
    chance_error = of_view.standard_error
    if math.isfinite(high - low):
        found, chance_error = found | {"effect": effect, "low": low, "high": high}, plain.standard_error
        level = _STRICT_LEVEL if _ERRORS_TO_SETTLE * estimates[0].standard_error > smallest else 0.05
        if (verdict := judge(*interval(level))) != "inconclusive":
            reason = f"The luck of the feed gives an effect of {effect:+.2f} ({low:+.2f} to {high:+.2f})."
            return found | {"verdict": verdict, "reason": reason}
    if is_foreknown and abs(plain.value - against_later.value) > 2 * smallest:
        reason = "The ranker knows users from before the log, so more views like these may never settle it."
        return found | {"reason": f"{reason} An experiment would."}
    needed = rounded_views(views * max(chance_error**2 / ((smallest / _ERRORS_TO_SETTLE) ** 2 - model_error**2), 2))
    reason = f"About {needed:,} views like these would tell an effect of {smallest} from none. So would an experiment."
    return found | {"reason": reason, "views_needed": needed}
