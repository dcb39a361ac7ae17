"""For each session, what follows it and what was known before it: the rows of the rebound and habit estimates.

Everything that scales, weights or predicts is known before the session starts. The luck of its views is then
unrelated to all of it, however long the session turns out to be.
"""

from dataclasses import dataclass

import numba
import numpy as np

from addictsim.addiction.days.calendar import DAY_MINUTES
from addictsim.addiction.days.outcomes import WEEK
from addictsim.addiction.days.whole_days import WholeDays
from addictsim.basics import Array

_LONGEST_WAIT, _LONGEST_LAST_WAIT = 25.0, 5.0
"""In the user's usual waits. A longer one counts as cut short there, or a holiday and leaving would drown the rest."""
_KEPT_A_SESSION, _PRIOR_SESSIONS = 0.95, 2.0
_KEPT_A_DAY, _PRIOR_DAYS = (0.7, 0.9), 1.5
_VARIANCE_POWER = 1.5
"""The variance of a week's minutes grows with about this power of the user's level. It affects only precision."""


@dataclass(frozen=True)
class LocalViews:
    """Whole users' views in session order."""

    user: Array
    opens: Array
    start_minute: Array
    """Local minutes since 1970."""
    minutes: Array
    traits_kn: Array
    """From the user's earlier views: their usual C, their chance of leaving, and the mean grip of their videos."""


@dataclass(frozen=True)
class Periods:
    """Runs of views that share a cause x and an outcome y."""

    first: Array
    """Each one's first view."""
    before_kp: Array
    """What predicts x and y. The first row is constant."""
    outcomes_2p: Array
    weight: Array
    """0 for one that cannot be used."""
    unit_minutes: Array
    """The watch time that makes one unit of x."""


@dataclass(frozen=True)
class Sessions:
    """Each session's minutes, and the wait after it on a clock that runs with the population's activity."""

    first: Array
    user: Array
    minutes: Array
    wait: Array
    ended: Array
    usable: Array

    @classmethod
    def of(cls, views: LocalViews, whole: WholeDays, activity_h: Array) -> Sessions:
        """`activity_h` is each hour's share of all sessions. A night without use is then no long wait."""
        first = np.flatnonzero(views.opens)
        user, start = views.user[first], views.start_minute[first]
        end = np.maximum.reduceat(views.start_minute + views.minutes, first)
        following = np.where(np.diff(user, append=-1) == 0, np.roll(start, -1), np.inf)
        wait = _on_clock(following.clip(max=whole.end_minute), activity_h) - _on_clock(end, activity_h)
        minutes, usable = np.add.reduceat(views.minutes, first), whole.covers(start // DAY_MINUTES)
        return cls(first, user, minutes, wait.clip(0), following < whole.end_minute, usable)

    def usual(self) -> Array:
        """The mean minutes and the mean wait."""
        ended = self.usable & self.ended
        totals = np.array([self.minutes @ self.usable, self.wait @ ended])
        return totals / np.maximum([self.usable.sum(), ended.sum()], 1)

    def relative(self, usual_2: Array) -> tuple[Array, Array, Array]:
        """Minutes and wait in units of the user's earlier ones, and whether the wait ended. Also those units, and how
        many sessions they rest on. A user with none has the `usual` ones."""
        units_2s, seen = _earlier_means(np.array([self.minutes, self.wait]), self.user, self.usable, usual_2.clip(1e-6))
        wait = self.wait / units_2s[1]
        longest = np.where(self.ended, _LONGEST_WAIT, _LONGEST_LAST_WAIT)
        relative_3s = np.array([self.minutes / units_2s[0], np.minimum(wait, longest), self.ended & (wait < longest)])
        return relative_3s, units_2s, seen

    def periods(self, usual_2: Array, means_3: Array) -> Periods:
        """x is the change in the log of the mean minutes, and y that in the log of the time waited for each return.

        `means_3` are the means of `relative`. Counting returns keeps the waits that were cut short from diluting y.
        """
        relative_3s, units_2s, seen = self.relative(usual_2)
        minutes, wait, ended = relative_3s / means_3[:, None]
        earlier = np.roll([minutes, wait], 1, axis=1) * (seen > 0)
        before_kp = np.array([np.ones(len(seen)), 1 / (1 + seen), *np.log(units_2s), *np.log1p(earlier)])
        outcomes_2p = np.array([minutes, wait - ended])
        return Periods(self.first, before_kp, outcomes_2p, self.usable.astype(float), units_2s[0] * means_3[0])


def _on_clock(minute: Array, activity_h: Array) -> Array:
    """In days of average activity."""
    day, of_day = np.divmod(minute, DAY_MINUTES)
    return day + np.interp(of_day / 60, np.arange(25), np.append(0, activity_h.cumsum()))


@numba.njit(cache=True, nogil=True)
def _earlier_means(values_2s: Array, user: Array, usable: Array, usual_2: Array) -> tuple[Array, Array]:
    """Fading means over the user's earlier sessions, shrunk towards the usual values, and their faded number."""
    means_2s, seen, totals_2, count = np.empty_like(values_2s), np.empty(len(user)), np.zeros(2), 0.0
    for session in range(len(user)):
        if session and user[session] != user[session - 1]:
            totals_2[:], count = 0.0, 0.0
        for k in range(2):
            means_2s[k, session] = (totals_2[k] + _PRIOR_SESSIONS * usual_2[k]) / (count + _PRIOR_SESSIONS)
            totals_2[k] = _KEPT_A_SESSION * totals_2[k] + usable[session] * values_2s[k, session]
        seen[session], count = count, _KEPT_A_SESSION * count + usable[session]
    return means_2s, seen


def day_periods(views: LocalViews, whole: WholeDays, usual_minutes: float) -> Periods:
    """Each session's part of each day. x is that day's minutes, and y is those of the next seven days.

    `usual_minutes` is the mean of an active day. Light users weigh more, as their weeks vary less.
    """
    day = (views.start_minute // DAY_MINUTES).astype(np.int64) - whole.first_day
    first = np.flatnonzero(views.opens | (np.diff(day, prepend=0) != 0))
    day, minutes = day[first], np.add.reduceat(views.minutes, first)
    around = _around_days(views.user[first], day, minutes, whole.count, WEEK, usual_minutes)
    today, next_week, earlier_today, times_today, level, *recent = around
    novelty, time_left = 1 / (1 + day.clip(0)), 1 - views.start_minute[first] % DAY_MINUTES / DAY_MINUTES
    known = [level, earlier_today, times_today * level, time_left * level]
    known += list(views.traits_kn[:, first] * level)
    before_kp = np.array([np.ones(len(day)), novelty, *recent, *known, *(novelty * own for own in known)])
    precision = (0.3 + level / usual_minutes) ** -_VARIANCE_POWER / (1 + 2 * novelty)
    usable = (day >= 0) & (day + WEEK < whole.count)
    return Periods(first, before_kp, np.array([today, next_week]), usable * precision, np.ones(len(day)))


@numba.njit(cache=True, nogil=True)
def _around_days(user: Array, day: Array, minutes: Array, days: int, week: int, usual_minutes: float) -> Array:
    """For each period: its day's minutes and the next week's; the day's minutes and periods before it; and the mean
    and two fading means of the user's earlier days."""
    out_7p, start = np.zeros((7, len(user))), 0
    daily, times, earlier_3d = np.zeros(days + week), np.zeros(days), np.empty((3, days))
    for end in range(1, len(user) + 1):
        if end < len(user) and user[end] == user[start]:
            continue
        daily[:], times[:] = 0.0, 0.0
        for period in range(start, end):
            own = day[period]
            if 0 <= own < days:
                out_7p[2, period], out_7p[3, period] = daily[own], times[own]
                daily[own] += minutes[period]
                times[own] += 1
        level = fast = slow = usual_minutes
        for own in range(days):
            earlier_3d[0, own], earlier_3d[1, own], earlier_3d[2, own] = level, fast, slow
            step = 1 / (own + 1 + _PRIOR_DAYS)
            level += step * (daily[own] - level)
            fast += max(step, 1 - _KEPT_A_DAY[0]) * (daily[own] - fast)
            slow += max(step, 1 - _KEPT_A_DAY[1]) * (daily[own] - slow)
        for period in range(start, end):
            own = day[period]
            if 0 <= own < days:
                out_7p[0, period], out_7p[1, period] = daily[own], daily[own + 1 : own + 1 + week].sum()
                for k in range(3):
                    out_7p[4 + k, period] = earlier_3d[k, own]
        start = end
    return out_7p
