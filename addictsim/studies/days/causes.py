"""From what an audit measured to the rebound and habit that a study plays, and to what it has to leave open."""

from addictsim.addiction.days.calendar import DAY_MINUTES
from addictsim.addiction.findings import Audit
from addictsim.experiments.results import Experiment, closer
from addictsim.stats.intervals import Interval
from addictsim.studies.days.results import Cause, Causes, Source

REBOUND_BOUNDS, MOST_HABIT = (0.0, 1.0), 1.0
"""Assumed where the evidence does not say otherwise."""
_OPEN_WIDTH = 0.3
_REBOUND_SPREAD = 0.5
"""The prior spread of the rebound. It pulls a vague estimate towards none, and hardly moves a clear one."""


def audited_causes(audit: Audit) -> Causes:
    """From the luck of the feed."""
    rebound, habit, usage = audit.rebound.interval, audit.habit.interval, audit.usage
    if rebound and usage.minutes_per_day:
        # The audit measures the wait from a session's end, and a shorter session also ends sooner.
        rebound = _moved(rebound, (1 - rebound.mean) * usage.minutes_per_day.mean / DAY_MINUTES)
    played = rebound_cause(rebound, "luck")
    if habit and usage.sessions_per_day:
        # The audit's habit includes the rebound that crosses midnight, which the loop plays as rebound.
        overnight = played.mean / max(usage.sessions_per_day.mean, 1)
        habit = _moved(habit, overnight / max(1 - played.mean + overnight, 0.1))
    return Causes(rebound=played, habit=habit_cause(habit, played, "luck"))


def measured_causes(audit: Audit, experiment: Experiment | None) -> Causes:
    """What an experiment measured takes the place of the assumptions. `audit` is from the log alone."""
    causes = audited_causes(audit)
    if experiment and (found := experiment.calibration) and found.fits:
        causes = causes.model_copy(update={"take_up": found.take_up})
        if not (found.rebound and found.habit):
            return causes
        # These reproduce the experiment together, so neither is shrunk.
        rebound, habit = (
            Cause(**dict(own), source="experiment", is_open=own.high - own.low > _OPEN_WIDTH)
            for own in (found.rebound, found.habit)
        )
        return causes.model_copy(update={"rebound": rebound, "habit": habit})
    if experiment and closer(audit.habit, experiment.habit) is experiment.habit:
        # Unlike the audit's, it holds next to none of the rebound that crosses midnight.
        return causes.model_copy(update={"habit": habit_cause(experiment.habit.interval, causes.rebound, "experiment")})
    return causes


def rebound_cause(measured: Interval | None, source: Source) -> Cause:
    """The rebound to play."""
    if measured is None or measured.mean < 0:
        return _cause(measured, _if_clear(measured), REBOUND_BOUNDS, source)
    error = (measured.high - measured.low) / 4
    return _cause(measured, min(measured.mean / (1 + (error / _REBOUND_SPREAD) ** 2), 1), REBOUND_BOUNDS, source)


def habit_cause(measured: Interval | None, rebound: Cause, source: Source) -> Cause:
    """The habit to play: none, unless the evidence shows one. With rebound it makes up no more time than was lost."""
    return _cause(measured, _if_clear(measured), (min(rebound.high - 1, 0), MOST_HABIT), source)


def _if_clear(measured: Interval | None) -> float:
    """Zero while the interval holds zero, and then ever nearer to the estimate (the non-negative garrote)."""
    if measured is None or measured.low <= 0 <= measured.high:
        return 0.0
    margin = measured.mean - (measured.low if measured.mean > 0 else measured.high)
    return measured.mean * (1 - (margin / measured.mean) ** 2)


def _cause(measured: Interval | None, played: float, bounds: tuple[float, float], source: Source) -> Cause:
    least, most = bounds
    if measured is None:
        return Cause(mean=played, low=least, high=most, source="unknown", is_open=True)
    low = measured.low if measured.high < least else max(measured.low, least)
    high = measured.high if measured.low > most else min(measured.high, most)
    low, high = min(low, played), max(high, played)
    return Cause(mean=played, low=low, high=high, source=source, is_open=measured.high - measured.low > _OPEN_WIDTH)


def _moved(interval: Interval, by: float) -> Interval:
    return Interval(mean=interval.mean + by, low=interval.low + by, high=interval.high + by)
