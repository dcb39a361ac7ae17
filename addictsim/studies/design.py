"""Which arms a study plays, and what its sums say about each policy."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from addictsim.basics import Array, InputError, Interval
from addictsim.simulators.basis import Basis
from addictsim.studies import tally
from addictsim.studies.config import KINDS, Policy, StudyConfig
from addictsim.studies.groups import count_users, groups_to_show
from addictsim.studies.outcomes import NAMES, Measured, span
from addictsim.studies.policies import NFM, Arm
from addictsim.studies.results import SAMPLED_FEED, Comparison, Estimate, Outcomes, PolicyResult, SweepPoint
from addictsim.studies.trial import Chunk, Trial

REORDERABLE_VIEWS, MIN_REORDERABLE_SESSIONS, MIN_REORDERABLE_SHARE = 5, 30, 0.1
"""Order effects are learned from sessions of this many views, which must be this many and this share of all."""


@dataclass
class Design:
    baseline: str
    policies: dict[str, list[Arm]] = field(default_factory=dict)
    """The baseline comes first. A break has three arms: its middle, lowest and highest take-up."""
    sweeps: dict[str, list[Arm]] = field(default_factory=dict)
    untestable: dict[str, str] = field(default_factory=dict)
    withheld: dict[str, str] = field(default_factory=dict)
    """The outcomes that the log cannot give, and why."""

    @property
    def arms(self) -> list[Arm]:
        listed = [*self.policies.values(), *self.sweeps.values()]
        return list(dict.fromkeys(arm for arms in listed for arm in arms))


def obstacles(basis: Basis, sampled_feed: bool = False) -> dict[str, str]:
    """The kinds of policy and the outcomes that this log cannot test, and why. Any order of one's own is like `nfm`."""
    reasons, lengths = {}, basis.habits.session_lengths
    enough = int((lengths >= REORDERABLE_VIEWS).sum())
    if enough < (needed := max(MIN_REORDERABLE_SESSIONS, MIN_REORDERABLE_SHARE * len(lengths))):
        counts = f"{enough:,} of {len(lengths):,} have {REORDERABLE_VIEWS} views or more, and {needed:,.0f} must"
        reordering = [name for name, kind in KINDS.items() if kind.role != "stop" and name != "logged"]
        reasons = dict.fromkeys(reordering, f"too few sessions are long enough to reorder ({counts})")
    if len(basis.catalog.categories) < 2:
        reason = "it has only one category" if basis.catalog.categories else "it has no categories"
        reasons |= {name: reason for name, kind in KINDS.items() if kind.role in ("rerank", "cap")}
    if sampled_feed:
        stops = [name for name, kind in KINDS.items() if kind.role == "stop"]
        reasons |= dict.fromkeys([*stops, "long_session_share"], SAMPLED_FEED)
    return reasons


def plan(
    config: StudyConfig,
    baseline: str,
    names: Sequence[str],
    sweeps: Sequence[str],
    given: Collection[str],
    reasons: dict[str, str],
) -> Design:
    """One of the user's own policies hides a known one of the same name."""
    design, take_up = Design(baseline), (config.take_up_low + config.take_up_high) / 2
    design.withheld = {name: reason for name, reason in reasons.items() if name in NAMES}
    for name in dict.fromkeys([baseline, *names]):
        policy = name if name in given else Policy.parse(name)
        if isinstance(policy, str) and "nfm" in reasons:
            if name == baseline:
                raise InputError(f"Your own feeds cannot be tested on this log: {reasons['nfm']}. Use a fuller log.")
            design.untestable[name] = reasons["nfm"]
        elif isinstance(policy, str):
            design.policies[name] = [Arm(policy)]
        elif name == baseline and policy.role in ("cap", "stop"):
            raise InputError(f"{name} alters the baseline, so it cannot be one: use --baseline logged or nfm.")
        elif name == baseline and policy.kind in reasons:
            raise InputError(f"{name} cannot be tested on this log, as {reasons[policy.kind]}: use --baseline logged.")
        elif policy.kind in reasons:
            design.untestable[name] = reasons[policy.kind]
        elif policy.kind == "break":
            design.policies[name] = [Arm(policy, share) for share in (take_up, config.take_up_low, config.take_up_high)]
        else:
            design.policies[name] = [Arm(policy)]
    for kind in sweeps:
        if kind in reasons:
            design.untestable.setdefault(kind, reasons[kind])
        else:
            share = take_up if kind == "break" else 1.0
            design.sweeps[kind] = [Arm(Policy(kind, float(strength)), share) for strength in KINDS[kind].ladder]
    return design


def conclude(design: Design, trial: Trial, whole: Chunk, sums_cagms: Array) -> Comparison:
    index, limit = {arm: a for a, arm in enumerate(trial.arms)}, float(trial.basis.bins.limit[0])
    measured: dict[tuple[Arm, int], Measured] = {}

    def measure(arm: Arm, group: int = 0) -> Measured:
        if (arm, group) not in measured:
            measured[arm, group] = Measured.of(sums_cagms[:, index[arm], group], limit)
        return measured[arm, group]

    def estimates(arms: list[Arm], group: int = 0) -> dict[str, Estimate | None]:
        base = None if arms is design.policies[design.baseline] else measure(trial.arms[0], group)
        each = [measure(arm, group).estimates(base) for arm in arms]
        return {name: span(*(own[name] for own in each)) for name in NAMES if name not in design.withheld}

    def played(arm: Arm) -> Array:
        source = trial.arms[0].policy if arm.role in ("cap", "stop") else arm.policy
        return (whole.slate.given[source] if isinstance(source, str) else whole.slate.candidates).lengths > 0

    def outcomes(arms: list[Arm], group: int) -> Outcomes:
        rows = whole.groups_gn[group] & played(arms[0])
        return Outcomes(users=count_users(whole.slate.person[rows]), sessions=rows.sum(), **estimates(arms, group))

    def result(name: str, arms: list[Arm]) -> PolicyResult:
        overall, total = outcomes(arms, 0), sums_cagms[:, index[arms[0]], 0].sum((0, 1))
        rows, attributes = played(arms[0]), [attribute for attribute, _ in whole.group_names]
        shown = groups_to_show(attributes, whole.groups_gn[1:, rows], whole.slate.person[rows], whole.treated[rows])
        changed, reranker = total[tally.CHANGED] / total[tally.PLAYS], arms[0].role == "rerank"
        against_nfm = reranker and Arm(NFM) in trial.arms[1:]
        outside, minutes = total[tally.OUTSIDE_BY_FEATURE], overall.minutes_per_session
        return PolicyResult(
            **dict(overall),
            label=arms[0].label,
            verdict="baseline" if name == design.baseline else _verdict(minutes and minutes.change, changed),
            sessions_changed=changed,
            sessions_reranked=total[tally.RERANKED] / total[tally.PLAYS] if reranker else None,
            minutes_against_nfm=measure(arms[0]).changes(measure(Arm(NFM)))[NAMES[0]] if against_nfm else None,
            ran_out_share=total[tally.RAN_OUT] / total[tally.PLAYS],
            outside_training_share=total[tally.OUTSIDE] / total[tally.VIEWS],
            outside_training_feature=list(tally.WATCHED_FEATURES.values())[outside.argmax()] if outside.any() else None,
            assumption=_assumption(arms),
            users_treated=count_users(whole.slate.person[rows & whole.treated]),
            groups={whole.group_names[g][1]: outcomes(arms, g + 1) for g in shown},
        )

    def point(arm: Arm) -> SweepPoint:
        own = estimates([arm])
        strength = arm.policy.strength if isinstance(arm.policy, Policy) else 0.0
        return SweepPoint(strength=strength, minutes_per_session=own[NAMES[0]], mean_preference=own["mean_preference"])

    simulated = [a for a, arm in enumerate(trial.arms) if arm.role != "stop"]
    return Comparison(
        baseline=design.baseline,
        members=trial.simulator.members,
        sessions=len(whole.slate),
        samples=trial.samples,
        simulated_views=int(sums_cagms[:, simulated, 0, :, tally.VIEWS].sum()),
        policies={name: result(name, arms) for name, arms in design.policies.items()},
        sweeps={kind: [point(arm) for arm in arms] for kind, arms in design.sweeps.items()},
        untestable=design.untestable,
        withheld=design.withheld,
    )


def _verdict(change: Interval | None, changed: float) -> Literal["shorter", "longer", "no clear change", "unchanged"]:
    if changed == 0:
        return "unchanged"
    if change is None or change.low <= 0 <= change.high:
        return "no clear change"
    return "shorter" if change.mean < 0 else "longer"


def _assumption(arms: list[Arm]) -> str | None:
    if len(arms) == 3:
        shares = np.array([arm.take_up for arm in arms[1:]]) * 100
        return (
            f"A break's take-up is assumed, not learned: {shares[0]:g}% to {shares[1]:g}% of prompts end the session."
        )
    return "A limit assumes that nobody comes back to make up the time." if arms[0].role == "stop" else None
