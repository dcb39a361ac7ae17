"""Score forecasts of the log's last seven days. Each is made at the cut, for the users who were seen before it."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from addictsim.addiction.days.outcomes import WEEK
from addictsim.basics import Array
from addictsim.evaluation import DayScores
from addictsim.evaluation.scoring import crps, difference
from addictsim.simulators.days.forecast import TooFewDays
from addictsim.simulators.days.history import Past
from addictsim.simulators.days.predictions import WAIT_HOURS, WeekForecast, wait_hours
from addictsim.stats import Ratio
from addictsim.stats.intervals import ClusteredEstimate
from addictsim.stats.small_groups import MIN_USERS

_CENTRAL = (0.1, 0.9)


@dataclass(frozen=True)
class HeldOutWeek:
    """A log cut in two. A forecast gets only `past`."""

    past: Past
    week: Past

    @classmethod
    def of(cls, sessions: pl.DataFrame, users: int, first_day: int, last_day: int) -> HeldOutWeek:
        """From a session table, and the log's first and last whole days."""
        cut = last_day + 1 - WEEK
        seen = np.flatnonzero(Past.of(sessions, users, first_day, cut).use.minutes_ud.any(1))
        if len(seen) < MIN_USERS:
            raise TooFewDays(f"Days cannot be scored, as fewer than {MIN_USERS} users came before the last week.")
        own = sessions.filter(pl.col.user.is_in(seen)).with_columns(pl.col.user.rank("dense").cast(pl.Int32) - 1)
        return cls(Past.of(own, len(seen), first_day, cut), Past.of(own, len(seen), cut, cut + WEEK))


def central_coverage(values_q: Array, real: Array) -> Array:
    """How far each real value lies in the central 80%. A tie, such as a day without use, counts in proportion."""
    below, upto = (compare(values_q, real[..., None]).sum(-1) for compare in (np.less, np.less_equal))
    # Among n values, a new one from the same distribution is equally likely to take each of n + 1 places.
    low, high = below / (values_q.shape[-1] + 1), (upto + 1) / (values_q.shape[-1] + 1)
    return (high.clip(*_CENTRAL) - low.clip(*_CENTRAL)) / (high - low)


def score_week(held_out: HeldOutWeek, forecasts: dict[str, WeekForecast]) -> dict[str, DayScores]:
    """Every forecast's scores, and its paired differences from the others."""
    real_ud, user = held_out.week.use.minutes_ud, np.arange(len(held_out.week))
    back_ut = wait_hours(held_out.week)[:, :1] < WAIT_HOURS

    def errors_of(forecast: WeekForecast) -> dict[str, ClusteredEstimate]:
        squares_ut = (forecast.back_ut - back_ut) ** 2
        by_user = {
            "crps": crps(forecast.minutes_udq, real_ud).mean(1),
            "return_crps_hours": squares_ut @ np.diff(WAIT_HOURS, prepend=0),
            "active_brier": squares_ut[:, -1],
        }
        return {name: ClusteredEstimate.mean(values, user) for name, values in by_user.items()}

    errors = {name: errors_of(forecast) for name, forecast in forecasts.items()}

    def scores_of(name: str, forecast: WeekForecast) -> DayScores:
        return DayScores(
            **{error: own.value for error, own in errors[name].items()},
            intervals={error: found for error, own in errors[name].items() if (found := own.interval())},
            users=len(user),
            coverage_80=central_coverage(forecast.minutes_udq, real_ud).mean(),
            total_ratio=Ratio.of(forecast.mean_minutes_ud.sum(1), real_ud.sum(1)).interval(0),
            active_share=forecast.back_ut[:, -1].mean(),
            real_active_share=back_ut[:, -1].mean(),
            versus={
                other: {e: gap for e, own in errors[name].items() if (gap := difference(own, errors[other][e]))}
                for other in forecasts
                if other != name
            },
        )

    return {name: scores_of(name, forecast) for name, forecast in forecasts.items()}
