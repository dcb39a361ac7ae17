"""Whether an LLM and the fast simulator give the same answers, on the same sessions with the same random draws."""

from dataclasses import dataclass, replace

from addictsim.basics import Array, no_progress
from addictsim.simulators.interface import Context, Follower, Forecast, Simulator
from addictsim.studies.design import Design
from addictsim.studies.outcomes import Measured
from addictsim.studies.results import Agreement
from addictsim.studies.trial import Chunk, Trial

TOLERANCE = 0.1
"""Two changes agree when they are surely within this share of the baseline's minutes of each other."""


@dataclass(frozen=True)
class Averaged:
    """All of the fast simulator's members as one, whose draws can be paired with an LLM's view by view."""

    fast: Simulator
    members: int = 1

    def replay(self, context: Context) -> Forecast:
        return self.fast.replay(context)

    def follow(self, member: Array) -> Follower:
        return lambda rows, context: self.fast.replay(context)


def agreement(
    name: str, design: Design, trial: Trial, whole: Chunk, sums_cagms: Array, fast: Simulator
) -> list[Agreement]:
    """`trial` is the LLM's, and `sums_cagms` what it gave for `whole`."""
    both = [sums_cagms, replace(trial, simulator=Averaged(fast)).run(whole, map, no_progress)]
    base, rows = [Measured.of(sums[:, 0, 0].sum(1, keepdims=True)) for sums in both], []
    for policy, (arm, *_) in list(design.policies.items())[1:]:
        levels = [Measured.of(sums[:, trial.arms.index(arm), 0].sum(1, keepdims=True)) for sums in both]
        changes = [level - own for level, own in zip(levels, base, strict=True)]
        llm, theirs, gap = (own.intervals()["minutes_per_session"] for own in (*changes, changes[0] - changes[1]))
        if llm and theirs and gap:
            close = max(-gap.low, gap.high) <= TOLERANCE * base[1].values[0]
            verdict = "agree" if close else "too uncertain" if gap.low <= 0 <= gap.high else "disagree"
            rows.append(Agreement(simulator=name, policy=policy, llm=llm, fast=theirs, gap=gap, verdict=verdict))
    return rows
