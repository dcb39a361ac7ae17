"""Whether the luck of the feed is a sound instrument on the log at hand."""

from dataclasses import replace
from typing import Any, Literal

from addictsim.addiction.carryover.evidence import Evidence
from addictsim.addiction.carryover.history import InstrumentDesign
from addictsim.basics import Record
from addictsim.stats.instruments import WEAK_F, Estimate, InstrumentSums
from addictsim.stats.small_groups import MIN_USERS

SMALLEST_EFFECT = 0.05
"""The effect that a log must be able to find, and must rule out, before it may say "none detected"."""
_CHECK_LEVEL, _CHECK_TOLERANCE = 0.002, 0.02
"""A check fails if an interval at this level lies wholly beyond the tolerance, so valid logs seldom fail one."""


class InstrumentCheck(Record):
    """One test of whether the luck of the feed is a sound instrument on this log."""

    name: Literal["strength", "placebo", "duration and appeal", "randomised exposure", "size", "surfaces"]
    passed: bool | None
    """Null where the log cannot tell."""
    statement: str


class Instrumented(Record):
    """The effect on the next C of a view made longer by a more gripping random video."""

    effect: float | None = None
    low: float | None = None
    high: float | None = None
    """Anderson and Rubin's 95% interval, valid for a weak instrument too. Null where it has no ends."""
    first_stage_f: float | None = None
    weak: bool = True
    pairs: int = 0
    users: int = 0

    @classmethod
    def of(cls, sums: InstrumentSums) -> Instrumented:
        """From the sums of the randomised views."""
        if sums.users < MIN_USERS or (found := sums.fit()) is None:
            return cls(pairs=sums.rows, users=sums.users)
        ends = found.scaled()
        return cls(
            effect=found.value,
            low=ends and ends.low,
            high=ends and ends.high,
            first_stage_f=found.first_stage_f,
            weak=found.first_stage_f < WEAK_F,
            pairs=sums.rows,
            users=sums.users,
        )


def check_instrument(
    evidence: Evidence, design: InstrumentDesign, effect: Estimate | None, persistence: Estimate | None
) -> list[InstrumentCheck]:
    """Test on the log at hand whether the luck of the feed is strong, and is luck."""
    strength = effect.first_stage_f if effect else 0.0
    moves = "moves watch time clearly" if strength >= WEAK_F else "moves watch time too little"
    statement = f"The luck of the feed {moves} (F = {strength:,.0f}; {WEAK_F:.0f} is needed)."
    checks = [InstrumentCheck(name="strength", passed=strength >= WEAK_F, statement=statement)]
    if effect is None or strength < WEAK_F:
        return checks

    def strong(name: str) -> Estimate | None:
        sums = evidence.tests.get(name)
        found = sums[0].fit() if sums and sums.users >= MIN_USERS else None
        return found if found and found.first_stage_f >= WEAK_F else None

    def add(name: Any, failed: bool | None, statement: str, cause: str = "") -> None:
        passed = None if failed is None else not failed
        checks.append(
            InstrumentCheck(name=name, passed=passed, statement=f"{statement}{f', so {cause}' if failed else ''}.")
        )

    placebo, duration, appeal, random = map(strong, ("placebo", "duration", "appeal", "randomised"))
    knows = "the ranker may know something of the user that the log lacks"
    if placebo and placebo.influence.any():
        found = f"Luck's effect on the start of the next session, where none is due, reads {placebo.value:+.3f}"
        add("placebo", _is_far(placebo), found, knows)
    else:
        add("placebo", None, "Too few users have a second session for a placebo")
    if duration and appeal:
        found = f"A longer video gives an effect of {duration.value:+.3f}, and a more appealing one {appeal.value:+.3f}"
        add("duration and appeal", _is_far(_difference(duration, appeal)), found, "one of them is no luck")
    else:
        add("duration and appeal", None, "Only one of duration and appeal moves watch time, so they cannot be compared")
    if random:
        found = f"Randomised videos give an effect of {random.value:+.3f}, and all videos {effect.value:+.3f}"
        add("randomised exposure", _is_far(_difference(random, effect), 0.01, 0.01), found, knows)
    else:
        add("randomised exposure", None, "The log marks too few views as randomised to compare with them")
    if persistence:
        found = f"The effect is {effect.value:+.3f}, and persistence, which includes it, is {persistence.value:+.3f}"
        # A mood only adds to persistence, so an effect well above it must come from somewhere else.
        add("size", _difference(effect, persistence).interval(_CHECK_LEVEL)[0] > SMALLEST_EFFECT, found, knows)
    sums = evidence.tests["next by surface"]
    large = [sums[cell] for cell in range(len(sums.terms)) if 10 * sums[cell].rows > sums.rows]
    fits = (own.fit() for own in large if own.users >= MIN_USERS)
    surfaces = sorted(filter(None, fits), key=lambda fit: fit.value)
    if len(surfaces) > 1 and not design.picked.feeds:
        found = f"The main surfaces give effects from {surfaces[0].value:+.3f} to {surfaces[-1].value:+.3f}"
        add("surfaces", _is_far(_difference(surfaces[0], surfaces[-1])), found, "users may pick the video on one")
    return checks


def odd_surfaces(evidence: Evidence, design: InstrumentDesign) -> tuple[str, ...]:
    """Those whose effect is clearly above the largest surface's, as when users pick better videos in a better mood."""
    by_surface = evidence.tests["next by surface"]
    effects = {name: effect for code, name in enumerate(design.surfaces) if (effect := by_surface[code].fit())}
    feed = next(iter(effects.values()), None)
    return tuple(
        name for name, one in effects.items() if feed and one.value > feed.value and _is_far(_difference(one, feed))
    )


def _difference(first: Estimate, second: Estimate) -> Estimate:
    """The weaker instrument of the two sets the interval."""
    weaker = min(first, second, key=lambda estimate: estimate.first_stage_f)
    first_stage = weaker.first_stage if weaker is first else -weaker.first_stage
    influence = first.influence - second.influence
    return replace(weaker, value=first.value - second.value, influence=influence, first_stage=first_stage)


def _is_far(estimate: Estimate, alpha: float = _CHECK_LEVEL, tolerance: float = _CHECK_TOLERANCE) -> bool:
    low, high = estimate.interval(alpha)
    return low > tolerance or high < -tolerance
