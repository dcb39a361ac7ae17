"""Carry-over from randomised exposure, which a wandering mood cannot imitate."""

import numpy as np

from addictsim.addiction.clustered import fit_slope
from addictsim.addiction.residuals import Feed, Residuals, remove_effects
from addictsim.addiction.timing import Timing
from addictsim.basics import Array, Record
from addictsim.logs.sessions import positions

WEAK_F = 10.0
_PRIOR_VIEWS = 10
"""Shrinks a rarely seen video's appeal, and a new user's level. It affects precision, not validity."""


class Instrumented(Record):
    """The effect on the next C of a view made longer by a more appealing random video."""

    effect: float | None = None
    low: float | None = None
    high: float | None = None
    """Anderson and Rubin's 95% interval, valid for a weak instrument too. Null where it has no ends."""
    first_stage_f: float | None = None
    weak: bool = True
    pairs: int = 0
    users: int = 0


def measure_instrumented(feed: Feed, residuals: Residuals, timing: Timing, randomised: Array) -> Instrumented:
    """The instrument is the random video's appeal to other users. A tied view is left out: its neighbour is unknown."""
    untied = timing.batch_size == 1
    rows = np.flatnonzero(randomised & ~feed.is_last & untied & np.roll(untied, -1))
    if len(rows) == 0:
        return Instrumented()
    trust = residuals.witnesses[rows] / (residuals.witnesses[rows] + _PRIOR_VIEWS)
    appeal = residuals.duration_effect[rows] + trust * residuals.video_effect[rows]
    # The user's level comes from earlier views alone: their overall mean would contain the random video itself.
    unexpected = residuals.unexpected + residuals.user_effect
    earlier = positions(np.bincount(feed.user))[rows]
    running = np.append(0.0, np.cumsum(unexpected))
    level = (running[rows] - running[rows - earlier]) / (earlier + _PRIOR_VIEWS)
    columns = (appeal, feed.consumption[rows] - level, unexpected[rows + 1] - level)
    return fit_instrumented(feed.user[rows], *(remove_effects(x, [feed.surface[rows]], 1)[0] for x in columns))


def fit_instrumented(user: Array, instrument: Array, cause: Array, outcome: Array) -> Instrumented:
    """Two-stage least squares on centred columns, clustered by user."""
    counts = Instrumented(pairs=len(user), users=len(np.unique(user)))
    first, reduced = fit_slope(user, instrument, cause), fit_slope(user, instrument, outcome)
    if first is None or reduced is None or first.value == 0 or first.standard_error == 0:
        return counts
    # The effects b that leave no slope of (outcome - b × cause) on the instrument lie between a quadratic's roots.
    squared = first.critical_value(0.05) ** 2
    a = first.value**2 - squared * first.standard_error**2
    b = first.value * reduced.value - squared * float(first.errors @ reduced.errors)
    c = reduced.value**2 - squared * reduced.standard_error**2
    spread, strength = max(b * b - a * c, 0.0) ** 0.5, (first.value / first.standard_error) ** 2
    ends = {"low": (b - spread) / a, "high": (b + spread) / a} if a > 0 else {}
    return counts.model_copy(
        update={"effect": reduced.value / first.value, "first_stage_f": strength, "weak": strength < WEAK_F, **ends}
    )
