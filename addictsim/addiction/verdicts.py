"""From the pair regression's reading to an effect, an interval and a verdict."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from addictsim.addiction.calibration import expected_readings, plant
from addictsim.addiction.pairs import LONG_TEST, MAYBE_NEXT, NEXT, SHORT_TEST, PairSums
from addictsim.addiction.timing import Timing
from addictsim.addiction.utility import LONG_MEMORY_SIGMA
from addictsim.basics import Record
from addictsim.stats.small_groups import MIN_USERS

Verdict = Literal["reinforcing", "satiating", "none detected", "inconclusive"]

SMALLEST_EFFECT = 0.05
"""The effect that a log must be able to find, and must rule out, before it may say "none detected"."""
MIN_POWER = 0.8
_MODEL_ERROR = 0.0015
"""Added to the standard error in quadrature, so that in a huge log a tiny flaw of the model is not a finding."""
_STRICTNESS = 10
"""The level is divided by this to give the all-clear, and to claim an effect where the power is low."""


class Finding(Record):
    effect: float | None = None
    """The change in the next view's C for each unit of C watched beyond what was expected."""
    low: float | None = None
    high: float | None = None
    """The 95% interval, widened for what the log cannot tell. From -1 to 1, it tells nothing."""
    verdict: Verdict = "inconclusive"
    reason: str
    rules_out: float | None = None
    """Effects larger than this, of either sign, lie outside the interval."""
    power: float | None = None
    """The chance of finding an effect of 0.05, planted on this log's own sessions, videos and ties."""
    pairs: int = 0
    """Pairs of neighbouring views used."""
    users: int = 0


@dataclass(frozen=True)
class Doubts:
    """What is known of the whole log that bears on every finding."""

    timing: Timing
    order_known: bool
    """Tied views are in their true order."""
    absorbed_share: float
    last_view_shifts: list[float]
    """How far the short and the long test's readings move if sessions' last views are kept."""
    weakness: str
    """A clause that names what most limits the log's power."""
    bar: str | None
    """A sentence on why no verdict can be given, whatever the reading."""


def order_is_known(sums: PairSums, timing: Timing) -> bool:
    """Shuffled ties cannot make the file's neighbours more alike than the other views that might be neighbours."""
    if timing.tied_share == 0:
        return True
    fit = sums.fit([NEXT, MAYBE_NEXT])
    return fit is not None and fit[0].shares.size >= MIN_USERS and abs(fit[0].value) > fit[0].margin(0.001)


def judge(sums: PairSums, doubts: Doubts, alpha: float = 0.05, *, beyond: Finding | None = None) -> Finding:
    """The carry-over from the last view, or that of the long-memory stock `beyond` such a finding."""
    counts = {"pairs": int(sums.neighbours.sum()), "users": (users := int(sums.people.sum()))}
    fit = sums.fit(LONG_TEST if beyond else SHORT_TEST)
    if fit is None:
        return Finding(reason=doubts.bar or f"The log cannot measure carry-over: {doubts.weakness}.", **counts)
    estimate, timing = fit[0], doubts.timing
    by_lag_2l, weights_2l = fit[1] * (1 - doubts.absorbed_share), sums.variance_weights_2l
    sigma, order = LONG_MEMORY_SIGMA if beyond else 1.0, 0 if doubts.order_known else 1
    best, likely, worst = (
        plant(by_lag_2l[ties], weights_2l[ties], sigma, logged_share)
        for ties, logged_share in ((0, 1.0), (order, 1.0), (order, timing.logged_share))
    )
    reading = estimate.value
    if beyond and beyond.effect:  # carry-over from one view to the next echoes over several
        reading -= expected_readings(np.array([beyond.effect]), by_lag_2l[order], weights_2l[order], 1.0)[0]

    # The reading is a range before any noise: from one with sessions' last views to one without, and wider if the
    # order of ties is suspect.
    shift = doubts.last_view_shifts[1 if beyond else 0]
    centre = reading + shift / 2
    slack = abs(shift) / 2 + timing.order_doubt
    error = math.hypot(estimate.standard_error, _MODEL_ERROR)
    margin, strict = (slack + error * estimate.critical_value(level) for level in (alpha, alpha / _STRICTNESS))
    ends = [end for curve in (best, worst) for end in curve.bounds(centre - margin, centre + margin)]
    effect = likely.effect(reading)
    low, high = min(effect, *ends), max(effect, *ends)
    planted = min(worst.reading(SMALLEST_EFFECT), -worst.reading(-SMALLEST_EFFECT))
    power, rules_out = float(special.ndtr((planted - margin) / error)), max(-low, high)

    verdict: Verdict = "inconclusive"
    if doubts.bar or users < MIN_USERS:
        reason = doubts.bar or f"A verdict needs {MIN_USERS} users with usable sessions; the log has {users}."
    elif abs(centre) > (margin if power >= MIN_POWER else strict):
        verdict, change = ("reinforcing", "longer") if centre > 0 else ("satiating", "shorter")
        cause = "over the last ten or so videos" if beyond else "on one video"
        reason = f"Watching more than expected {cause} is followed by a {change} view of the next."
    elif power >= MIN_POWER and abs(centre) + strict < planted:
        verdict, reason = "none detected", f"The log rules out an effect larger than {rules_out:.3f} either way."
    else:
        reason = f"The log cannot tell an effect of {SMALLEST_EFFECT} from none: {doubts.weakness}."
    return Finding(
        effect=effect, low=low, high=high, verdict=verdict, reason=reason, rules_out=rules_out, power=power, **counts
    )
