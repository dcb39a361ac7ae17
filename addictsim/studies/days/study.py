"""Run a study over days: turn each policy into the cases to play, and their sums into estimates."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from threadpoolctl import threadpool_limits

from addictsim.addiction.days.outcomes import DAY_OUTCOMES
from addictsim.basics import Array, Mapper, Progress, no_progress
from addictsim.simulators.days.forecast import MEMBERS, DaySimulator
from addictsim.simulators.days.loop import Response
from addictsim.stats import add
from addictsim.stats.intervals import Interval, margin_with_refits
from addictsim.stats.small_groups import MIN_USERS, SmallGroup, shown_groups
from addictsim.studies import StudyConfig
from addictsim.studies.days.policies import DayArm, DayDesign
from addictsim.studies.days.results import (
    BASELINE,
    MINORS,
    Causes,
    DayComparison,
    DayOutcomes,
    DayPolicy,
    DayStudy,
    Parts,
)
from addictsim.studies.days.simulate import EVERYONE, GROUP, NO_POLICY, UNDER_18, Case, DaySimulation, DaySums, Users
from addictsim.studies.outcomes import OutcomeEstimate

PLAYED_DAYS, MOST_PLAYS = 400_000, 256
"""By default each user is played as often as makes this many days in all."""
MODEL_SHARE = 0.05
"""Of each change, this much joins its margin, for what all members of the forecast get wrong alike."""
_MINUTES = list(DAY_OUTCOMES).index("minutes_per_day")


@dataclass(frozen=True)
class _Cases:
    """A policy's central case, the steps that lead to it, and the ends of each thing that is in doubt."""

    central: Case
    cut: Case
    with_rebound: Case
    doubts: dict[str, list[Case]]

    @classmethod
    def of(cls, arm: DayArm, causes: Causes) -> _Cases:
        rebound, habit = causes.rebound, causes.habit

        def case(made_up: float, formed: float) -> Case:
            return Case(arm.limits[0], Response(made_up, formed, causes.habit_kept), arm.compliance.mean)

        central = case(rebound.mean, habit.mean)
        doubts = {
            "rebound": [case(end, habit.mean) for end in (rebound.low, rebound.high)],
            "habit": [case(rebound.mean, end) for end in (habit.low, habit.high)],
            "cut": [central._replace(limits=own) for own in arm.limits[1:]],
            "compliance": [central._replace(compliance=end) for end in (arm.compliance.low, arm.compliance.high)],
        }
        return cls(central, case(0, 0), case(rebound.mean, 0), doubts)


def run_day_study(
    simulator: DaySimulator,
    chunks: Sequence[Callable[[], Users]],
    users: int,
    design: DayDesign,
    causes: Causes,
    config: StudyConfig,
    seed: int,
    mapper: Mapper = map,
    progress: Progress = no_progress,
) -> DayStudy:
    """Each of `chunks` loads some of the log's `users`."""
    days = config.days or 1
    plays = MEMBERS * config.samples if config.samples else min(math.ceil(PLAYED_DAYS / (users * days)), MOST_PLAYS)
    plays = plays if plays < MEMBERS else MEMBERS * round(plays / MEMBERS)
    planned = {arm: _Cases.of(arm, causes) for arms in design.arms.values() for arm in arms.values()}
    cases = {case: False for own in planned.values() for ends in own.doubts.values() for case in ends}
    cases |= {own.with_rebound: False for own in planned.values()}
    cases |= {case: True for own in planned.values() for case in (own.central, own.cut)} | {NO_POLICY: True}
    simulation = DaySimulation(simulator, cases, days, plays, config.group, seed)

    def counted(done: int, sums: DaySums) -> DaySums:
        progress(done + 1, len(chunks))
        return sums

    with threadpool_limits(1, "blas"):  # the chunks already take every core
        sums = reduce(add, map(counted, range(len(chunks)), mapper(simulation, list(enumerate(chunks))), strict=True))
    groups = _groups_to_show(sums.users_g2, design.group)

    def policy(label: str, assumptions: Sequence[str], own: _Cases | None) -> DayPolicy:
        everyone, *others = (_Estimates(sums, g, own).outcomes(design) for g in (EVERYONE, *groups.values()))
        by_group = dict(zip(groups, others, strict=True))
        return DayPolicy(**dict(everyone), label=label, assumptions=list(assumptions), groups=by_group)

    baseline = {BASELINE: policy("No change", (), None)}
    simulators = {
        name: DayComparison(
            policies=baseline | {typed: policy(arm.label, arm.assumptions, planned[arm]) for typed, arm in arms.items()}
        )
        for name, arms in design.arms.items()
    }
    return DayStudy(
        config=config,
        seed=seed,
        days=days,
        users=sums.users_g2[EVERYONE].sum(),
        plays=plays,
        group=design.group,
        causes=causes,
        simulators=simulators,
        untestable=design.untestable,
        withheld=design.withheld,
        notes=design.notes,
    )


def _groups_to_show(users_g2: Array, group: str) -> dict[str, int]:
    """A group's change comes only from its treated users, so the treated and the untreated within it count too."""
    counts_g3 = np.column_stack([users_g2.sum(1), users_g2])
    if not shown_groups([[counts_g3[GROUP, 0]]], [0])[0]:
        raise SmallGroup(f"Fewer than {MIN_USERS} of the log's users are in the group: widen the group.")
    named = ({group: GROUP} if group else {}) | {MINORS: UNDER_18}
    if group and (counts_g3[GROUP] == counts_g3[UNDER_18]).all():
        del named[MINORS]
    rest_g3 = counts_g3[EVERYONE] - counts_g3
    return {name: g for name, g in named.items() if shown_groups([counts_g3[g].tolist()], rest_g3[g].tolist())[0]}


@dataclass(frozen=True)
class _Estimates:
    """One policy's figures for one group. Every array is outcome × day, with the whole period last."""

    sums: DaySums
    group: int
    cases: _Cases | None

    def outcomes(self, design: DayDesign) -> DayOutcomes:
        central = self.cases.central if self.cases else NO_POLICY
        level, spans = self._mean(central), self._spans()
        below, above = np.sum([np.zeros((2, *level.shape)), *spans.values()], axis=0)
        level_ends = _ends(level, self._margin(central), below, above)
        change = level - self._mean(NO_POLICY)
        change_ends = _ends(change, np.hypot(self._margin(central, NO_POLICY), MODEL_SHARE * change), below, above)
        by_day = {}
        for o, (name, outcome) in enumerate(DAY_OUTCOMES.items()):
            if name not in design.withheld:
                changes = [_interval(own) if self.cases else None for own in change_ends[:, o].T]
                levels = map(_interval, level_ends[:, o].T.clip(*outcome.bounds))
                by_day[name] = [OutcomeEstimate(**dict(own), change=c) for own, c in zip(levels, changes, strict=True)]
        totals = dict.fromkeys(DAY_OUTCOMES) | {name: own.pop() for name, own in by_day.items()}
        return DayOutcomes(
            users=self.sums.users_g2[self.group].sum(), parts=self._parts(spans), by_day=by_day, **totals
        )

    def _parts(self, spans: dict[str, Array]) -> Parts | None:
        if not (cases := self.cases):
            return None
        steps = np.diff(
            [self._mean(case) for case in (NO_POLICY, cases.cut, cases.with_rebound, cases.central)], axis=0
        )
        margin = np.hypot(self._margin(cases.cut, NO_POLICY), MODEL_SHARE * steps[0])
        share = margin / np.abs(steps[0]).clip(1e-12)
        spans = spans | {"cut": spans["cut"] + spans["compliance"]}
        return Parts(
            **{
                name: _interval(_ends(step, share * step, *spans[name])[:, _MINUTES, -1])
                for name, step in zip(("cut", "rebound", "habit"), steps, strict=True)
            }
        )

    def _spans(self) -> dict[str, Array]:
        """How far each doubt can take the figures below and above the central case."""
        if not (cases := self.cases):
            return {}
        central, spans = self._mean(cases.central), {}
        for name, ends in cases.doubts.items():
            moves = np.array([self._mean(case) - central for case in (cases.central, *ends)])
            spans[name] = np.stack([-moves.min(0), moves.max(0)])
        return spans

    def _mean(self, case: Case) -> Array:
        total = self.sums.outcomes_cmgod[case][:, :, self.group].sum((0, 1))
        return total / self.sums.plays_cmg[..., self.group].sum()

    def _margin(self, case: Case, less: Case | None = None) -> Array:
        """From leaving out each cluster of users, and from the differences between the members."""
        sums_cmod, plays_cm = self.sums.outcomes_cmgod[case][:, :, self.group], self.sums.plays_cmg[..., self.group]
        if less:
            sums_cmod = sums_cmod - self.sums.outcomes_cmgod[less][:, :, self.group]
        mean = sums_cmod.sum((0, 1)) / plays_cm.sum()
        influence = (sums_cmod - plays_cm[..., None, None] * mean)[plays_cm.any(1)] / plays_cm.sum()
        return margin_with_refits(influence.reshape(*influence.shape[:2], -1)).reshape(mean.shape)


def _ends(mean: Array, margin: Array, below: Array, above: Array) -> Array:
    """The mean, the low end and the high end. The doubts are not all random, so they were added and not pooled."""
    return np.stack([mean, mean - np.hypot(margin, below), mean + np.hypot(margin, above)])


def _interval(ends: Array) -> Interval:
    return Interval(mean=ends[0], low=ends[1], high=ends[2])
