"""From the pair regression's reading to an effect, an interval and a verdict."""

import math
from dataclasses import dataclass
from typing import Literal

from scipy import special

from addictsim.addiction.calibration import plant
from addictsim.addiction.pairs import MAYBE_NEXT, MEMORY, NEXT, SECOND, PairSums
from addictsim.addiction.timing import Timing
from addictsim.addiction.utility import LONG_MEMORY_SIGMA
from addictsim.basics import Record

Verdict = Literal["reinforcing", "satiating", "none detected", "inconclusive"]

SMALLEST_EFFECT = 0.05
"""The effect that a log must be able to find, and must rule out, before it may say "none detected"."""
MIN_POWER = 0.8
MIN_USERS = 10
_MODEL_ERROR = 0.0015
"""Added to the standard error in quadrature, so that in a huge log a tiny flaw of the model is not a finding."""
_WEAK_LOG_STRICTNESS = 50
"""Where power is low a bare 5% result is too often chance, so the level is divided by this."""
_SUSPECT_ORDER_BIAS = 0.6
"""What a wrong order may add to the reading if every view is tied."""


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


def judge(sums: PairSums, doubts: Doubts, *, long_memory: bool = False, alpha: float = 0.05) -> Finding:
    counts = {"pairs": int(sums.neighbours.sum()), "users": len(sums.user)}
    fit = sums.fit([MEMORY, NEXT, SECOND, MAYBE_NEXT] if long_memory else [NEXT])
    if fit is None:
        return Finding(reason=doubts.bar or f"The log cannot measure carry-over: {doubts.weakness}.", **counts)
    (estimate, by_lag_2l), timing = fit, doubts.timing
    sigma, order = LONG_MEMORY_SIGMA if long_memory else 1.0, 0 if doubts.order_known else 1
    weights_2l = sums.variance_weights_2l
    best, likely, worst = (
        plant(by_lag_2l[ties], weights_2l[ties], sigma, logged_share)
        for ties, logged_share in ((0, 1.0), (order, 1.0), (order, timing.logged_share))
    )
    error = math.hypot(estimate.standard_error, _MODEL_ERROR)
    allowance = _SUSPECT_ORDER_BIAS * timing.tied_share * timing.order_suspect
    margin = estimate.critical_value(alpha) * error + allowance
    ends = [end for curve in (best, worst) for end in curve.bounds(estimate.value - margin, estimate.value + margin)]
    effect, low, high = likely.effect(estimate.value), min(ends), max(ends)
    planted = min(worst.reading(SMALLEST_EFFECT), -worst.reading(-SMALLEST_EFFECT))
    power, rules_out = float(special.ndtr((planted - margin) / error)), max(-low, high)
    if power < MIN_POWER:
        margin = estimate.critical_value(alpha / _WEAK_LOG_STRICTNESS) * error + allowance

    cause = "over the last ten or so views" if long_memory else "on one video"
    verdict: Verdict = "inconclusive"
    if doubts.bar or len(sums.user) < MIN_USERS:
        reason = doubts.bar or f"A verdict needs {MIN_USERS} users with usable sessions, and {len(sums.user)} have any."
    elif abs(estimate.value) > margin:
        verdict, change = ("reinforcing", "longer") if estimate.value > 0 else ("satiating", "shorter")
        reason = f"Watching more than expected {cause} is followed by a {change} view of the next."
    elif power >= MIN_POWER and rules_out < SMALLEST_EFFECT:
        verdict, reason = "none detected", f"The log rules out an effect larger than {rules_out:.3f} either way."
    else:
        reason = f"The log cannot tell an effect of {SMALLEST_EFFECT} from none: {doubts.weakness}."
    return Finding(
        effect=effect, low=low, high=high, verdict=verdict, reason=reason, rules_out=rules_out, power=power, **counts
    )
