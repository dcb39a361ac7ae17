"""Which groups and arms a study has, what its sums say about each policy, and whether two simulators agree on that."""

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import compress
from typing import Literal

import numpy as np
import polars as pl

from addictsim.addiction.groups import FREQUENCY, Grouping, count_levels, find_rules, is_known_age
from addictsim.basics import Array, InputError, no_progress
from addictsim.logs import Log
from addictsim.simulators.features import Features
from addictsim.simulators.interface import Context, Follower, Prediction, Simulator
from addictsim.stats.intervals import Interval
from addictsim.stats.small_groups import is_small, shown_groups
from addictsim.studies import GroupCondition, StudyConfig
from addictsim.studies.feeds import count_users
from addictsim.studies.live import LivePolicy
from addictsim.studies.outcomes import OUTCOMES, OutcomeEstimate, Outcomes, OutcomeValues, span
from addictsim.studies.policies import POLICIES, Policy
from addictsim.studies.rerankers import NFM
from addictsim.studies.results import NEED_WHOLE_FEEDS, SAMPLED_FEED, Agreement, Comparison, PolicyResult, SweepPoint
from addictsim.studies.simulate import WATCHED_FEATURES, Arm, Chunk, Simulation, diagnostics
from addictsim.suggestions import did_you_mean

TOLERANCE = 0.1
"""Two changes agree when they are surely within this share of the baseline's minutes of each other."""
REORDERABLE_VIEWS, MIN_REORDERABLE_SESSIONS, MIN_REORDERABLE_SHARE = 5, 30, 0.1
"""Order effects are learned from sessions of this many views, which must be this many and this share of all."""
UNSEEN_FACTOR = 2.0
"""That a ranker showed a video is itself a sign that it suits the user. A simulator learns only from videos that were
shown, and so thinks too well of those that nothing chose. By how much is assumed, as no log shows it."""
_ATTRIBUTES = ("age", "age_group", "gender", "residence", "income", FREQUENCY)
_ON_BASELINE = ("cap", "stop", "live", "day")
_ADJUSTING = (*_ON_BASELINE, "rerank")
"""The roles that alter the baseline's feed, and those that alter any other policy's."""
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "!=": operator.ne}


def in_group(profiles: pl.DataFrame, conditions: Sequence[str]) -> Array:
    """By user code, whether all of some conditions such as "age<18" hold. The last entry is for unknown users."""
    inside = np.ones(len(profiles) + 1, bool)
    for condition in conditions:
        inside &= np.append(_holds(profiles, GroupCondition.parse(condition)).fill_null(False).to_numpy(), False)
    return inside


def _holds(profiles: pl.DataFrame, condition: GroupCondition) -> pl.Series:
    name, sign, value = condition
    columns = [column for column in profiles.columns if column != "user_id"]
    if name not in columns:
        choices = f"choose from {', '.join(columns)}" if columns else "this log has no profile columns"
        raise InputError(
            f"The group names {name!r}, which is not a profile column: {choices}.{did_you_mean(name, columns)}"
        )
    if re.search(r"(?i)(\s(and|or)\s|[&|,])\s*\w+\s*[<>=!]", value):
        raise InputError("The group joins several conditions: give one --group for each.")
    column, compare = profiles[name], _COMPARISONS.get(sign, operator.eq)
    if not column.dtype.is_numeric():
        if sign[0] in "<>":
            raise InputError(f"The profile column {name} holds text, which has no order: use = or != in the group.")
        return compare(column.cast(pl.String), value)
    number = pl.Series([value]).cast(pl.Float64, strict=False).item()
    if number is None:
        raise InputError(f"The profile column {name} holds numbers: compare it with one, as in {name}<18.")
    holds = compare(column.cast(pl.Float64).fill_nan(None), number)
    return holds & is_known_age(column) if name == "age" else holds


def breakdown(log: Log, config: StudyConfig) -> dict[tuple[str, str], Array]:
    """The group that the policies apply to and the audit's groups, by attribute and name, each as in `in_group`."""
    views = np.bincount(log.views["user"].to_numpy())
    rules = find_rules(replace(log, profiles=log.profiles.head(len(views))), views)
    # Newcomers have profiles but no views here, so their viewing frequency counts as not stated.
    views = np.append(views, np.full(len(log.profiles) - len(views), np.nan))
    attributes = Grouping.of(rules, count_levels(rules, log.profiles, views)).assign(log.profiles, views)
    groups = {("", config.group_name): in_group(log.profiles, config.group)} if config.group else {}
    for attribute in filter(attributes.__contains__, _ATTRIBUTES):
        levels = attributes[attribute]
        for code, name in enumerate(levels.names):
            groups[attribute, f"{attribute}: {name}"] = np.append(levels.codes == code, False)
    return groups


def groups_to_show(attributes: Sequence[str], members_gn: Array, person: Array, treated: Array) -> list[int]:
    """The groups that give no small set of users away, given each group's attribute and each session's user.

    A group's change comes only from its treated users, so the treated and the untreated within it count too.
    """
    users = np.unique(person, return_index=True)[1]
    members_gu, treated = members_gn[:, users], treated[users]
    sets_ku = np.stack([np.ones_like(treated), treated, ~treated])
    # With only a few untreated users, the treated are not shown apart, and no total of the untreated is known.
    sets_ku = sets_ku[: 2 if is_small(int(sets_ku[2].sum())) else 3].astype(np.int64)
    shown: list[int] = []
    for attribute in dict.fromkeys(attributes):
        rows = [g for g, own in enumerate(attributes) if own == attribute]
        counts_gk = members_gu[rows] @ sets_ku.T
        shown += compress(rows, shown_groups(counts_gk.tolist(), (sets_ku.sum(1) - counts_gk.sum(0)).tolist()))
    return shown


@dataclass
class Design:
    """The arms that a study plays, and what it has to leave out."""

    baseline: str
    start: Policy | str
    """The ranking that the re-rankers adjust."""
    policies: dict[str, list[Arm]] = field(default_factory=dict)
    """The baseline comes first. A break has three arms: its middle, lowest and highest take-up."""
    sweeps: dict[str, list[Arm]] = field(default_factory=dict)
    untestable: dict[str, str] = field(default_factory=dict)
    withheld: dict[str, str] = field(default_factory=dict)
    """The outcomes that the log cannot give, and why."""

    @property
    def arms(self) -> list[Arm]:
        """Every arm once, the baseline first."""
        listed = [*self.policies.values(), *self.sweeps.values()]
        return list(dict.fromkeys(arm for arms in listed for arm in arms))


def untestable_reasons(
    basis: Features, sampled_feed: bool = False, has_scores: bool = False, by_creator: bool = False
) -> dict[str, str]:
    """The kinds of policy and the outcomes that this log cannot test, and why. Any order of one's own is like `nfm`."""
    reasons, lengths = {}, basis.habits.session_lengths
    if not has_scores:
        reasons["score"] = "there is no rank_score or click_score column with the platform's scores"
    enough = int((lengths >= REORDERABLE_VIEWS).sum())
    if enough < (needed := max(MIN_REORDERABLE_SESSIONS, MIN_REORDERABLE_SHARE * len(lengths))):
        counts = f"{enough:,} of {len(lengths):,} have {REORDERABLE_VIEWS} views or more, and {needed:,.0f} must"
        reordering = [name for name, kind in POLICIES.items() if kind.role not in ("stop", "day") and name != "logged"]
        reasons |= dict.fromkeys(reordering, f"too few sessions are long enough to reorder ({counts})")
    if len(basis.catalog.categories) < 2:
        reason = "it has only one category" if basis.catalog.categories else "it has no categories"
        roles = ("cap",) if by_creator else ("rerank", "cap")
        reasons |= {name: reason for name, kind in POLICIES.items() if kind.role in roles}
    if sampled_feed:
        stops = [name for name, kind in POLICIES.items() if kind.role == "stop"]
        reasons |= dict.fromkeys([*stops, *NEED_WHOLE_FEEDS], SAMPLED_FEED)
    return reasons


def plan(
    config: StudyConfig,
    baseline: str,
    names: Sequence[str],
    sweeps: Sequence[str],
    own: Mapping[str, LivePolicy | str],
    reasons: dict[str, str],
) -> Design:
    """One of the user's own policies hides a known one of the same name."""

    def parse(name: str) -> Policy | LivePolicy | str:
        return own[name] if name in own else Policy.parse(name)

    start_name = config.rerank_from or ("logged" if Arm(parse(baseline)).role in _ADJUSTING else baseline)
    start = parse(start_name)
    if isinstance(start, LivePolicy) or Arm(start).role in _ADJUSTING:
        raise InputError(f"--rerank-from {start_name} is no ranking: choose logged, score, nfm or feeds of your own.")
    design, take_up = Design(baseline, start), (config.take_up_low + config.take_up_high) / 2
    design.withheld = {name: reason for name, reason in reasons.items() if name in OUTCOMES}
    arms = [Arm(parse(name)) for name in (baseline, *names, *sweeps)]
    if any(arm.role == "rerank" for arm in arms) and Arm(start) not in arms:
        # Without it, readers would take the start's own change for the re-rankers'.
        names = [start_name, *names]
    if start == Policy.parse("score") and "score" in reasons:
        raise InputError(f"The platform's score cannot be tested on this log, as {reasons['score']}.")
    for name in dict.fromkeys([baseline, *names]):
        policy = parse(name)
        reason = reasons.get(policy.kind if isinstance(policy, Policy) else "nfm")
        if name == baseline and Arm(policy).role in _ON_BASELINE:
            raise InputError(f"{name} alters the baseline, so it cannot be one: use --baseline logged or nfm.")
        if name == baseline and reason:
            raise InputError(f"The baseline cannot be tested on this log, as {reason}: use its logged order.")
        if reason:
            design.untestable[name] = reason
        elif isinstance(policy, Policy) and POLICIES[policy.kind].is_prompt:
            design.policies[name] = [Arm(policy, share) for share in (take_up, config.take_up_low, config.take_up_high)]
        else:
            design.policies[name] = [Arm(policy)]
    for kind in sweeps:
        if kind in reasons:
            design.untestable.setdefault(kind, reasons[kind])
        else:
            share = take_up if POLICIES[kind].is_prompt else 1.0
            design.sweeps[kind] = [Arm(Policy(kind, float(strength)), share) for strength in POLICIES[kind].sweep]
    return design


def compare_policies(design: Design, simulation: Simulation, whole: Chunk, sums_cagms: Array) -> Comparison:
    """Each policy's outcomes and changes, from the sums that `simulation` gave for all sessions."""
    index, limit = {arm: a for a, arm in enumerate(simulation.arms)}, float(simulation.basis.bins.limit[0])

    @cache
    def measure(arm: Arm, group: int) -> OutcomeValues:
        return OutcomeValues.of(sums_cagms[:, index[arm], group], limit)

    def estimates(arms: list[Arm], group: int = 0) -> dict[str, OutcomeEstimate | None]:
        base = None if arms is design.policies[design.baseline] else measure(simulation.arms[0], group)
        each = [measure(arm, group).estimates(base) for arm in arms]
        if arms[0].role == "feed":
            each.append({name: _if_understated(name, own) for name, own in each[0].items()})
        return {name: span(*(own[name] for own in each)) for name in OUTCOMES if name not in design.withheld}

    def played(arm: Arm) -> Array:
        adjusted = simulation.arms[0] if arm.role in _ON_BASELINE else arm
        source = design.start if adjusted.role == "rerank" else adjusted.policy
        return (whole.sessions.given[source] if isinstance(source, str) else whole.sessions.candidates).lengths > 0

    def outcomes(arms: list[Arm], group: int) -> Outcomes:
        rows = whole.groups_gn[group] & played(arms[0])
        return Outcomes(users=count_users(whole.sessions.person[rows]), sessions=rows.sum(), **estimates(arms, group))

    def result(name: str, arms: list[Arm]) -> PolicyResult:
        overall, total = outcomes(arms, 0), diagnostics(sums_cagms[:, index[arms[0]], 0])
        rows, attributes = played(arms[0]), [attribute for attribute, _ in whole.group_names]
        shown = groups_to_show(attributes, whole.groups_gn[1:, rows], whole.sessions.person[rows], whole.treated[rows])
        changed, reranker = total["changed"] / total["plays"], arms[0].role == "rerank"
        against_start = None
        if reranker and Arm(design.start) in simulation.arms[1:]:
            against_start = measure(arms[0], 0).changes(measure(Arm(design.start), 0))["minutes_per_session"]
        outside, minutes = max(WATCHED_FEATURES, key=total.__getitem__), overall.minutes_per_session
        return PolicyResult(
            **dict(overall),
            label=arms[0].label,
            verdict="baseline" if name == design.baseline else _verdict(minutes and minutes.change, changed),
            sessions_changed=changed,
            sessions_reranked=total["reranked"] / total["plays"] if reranker else None,
            minutes_against_start=against_start,
            minutes_against_nfm=against_start if design.start == NFM else None,
            ran_out_share=total["ran_out"] / total["plays"],
            outside_training_share=total["outside"] / total["views"],
            outside_training_feature=WATCHED_FEATURES[outside] if total[outside] else None,
            assumption=_assumption(arms, simulation.config),
            users_treated=count_users(whole.sessions.person[rows & whole.treated]),
            groups={whole.group_names[g][1]: outcomes(arms, g + 1) for g in shown},
        )

    def point(arm: Arm) -> SweepPoint:
        strength = arm.policy.strength if isinstance(arm.policy, Policy) else 0.0
        return SweepPoint(strength=strength, **estimates([arm]))

    simulated = [a for a, arm in enumerate(simulation.arms) if arm.role != "stop"]
    return Comparison(
        baseline=design.baseline,
        rerank_from=next((name for name, arms in design.policies.items() if arms[0].policy == design.start), None),
        members=simulation.simulator.members,
        sessions=len(whole.sessions),
        samples=simulation.samples,
        simulated_views=int(diagnostics(sums_cagms[:, simulated, 0])["views"]),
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


def _if_understated(name: str, estimate: OutcomeEstimate | None) -> OutcomeEstimate | None:
    """A headline outcome, had the simulator found only part of its change from the baseline."""
    if not (estimate and estimate.change and OUTCOMES[name].headline):
        return None
    change = UNSEEN_FACTOR * estimate.change.mean
    level = float(np.clip(estimate.mean + change - estimate.change.mean, *OUTCOMES[name].bounds))
    return OutcomeEstimate(mean=level, low=level, high=level, change=Interval(mean=change, low=change, high=change))


def _assumption(arms: list[Arm], config: StudyConfig) -> str | None:
    if arms[0].role == "feed":
        return (
            "A log shows only part of what its ranker knows of users, so the change without personalisation is likely "
            f"understated: its interval allows for {UNSEEN_FACTOR:g} times the estimate."
        )
    if arms[0].role == "rerank" and config.providers == "creator":
        return "The re-rankers spread exposure over creators. Seeing one creator again is assumed to have no effect."
    if len(arms) == 3:
        low, high = (100 * arm.take_up for arm in arms[1:])
        return f"A break's take-up is assumed, not learned: {low:g}% to {high:g}% of prompts end the session."
    return "Ending a session assumes that nobody makes up the time later." if arms[0].role == "stop" else None


@dataclass(frozen=True)
class AveragedSimulator:
    """All of the fast simulator's members as one, whose draws can be paired with an LLM's view by view."""

    fast: Simulator
    members: int = 1

    def replay(self, context: Context) -> Prediction:
        """The members' mean forecast."""
        return self.fast.replay(context)

    def follow(self, member: Array) -> Follower:
        """The same for every member."""
        return lambda rows, context: self.fast.replay(context)


def agreement(
    name: str, design: Design, simulation: Simulation, whole: Chunk, sums_cagms: Array, fast: Simulator
) -> list[Agreement]:
    """`simulation` is the LLM's, and `sums_cagms` what it gave for `whole`."""
    both = [sums_cagms, replace(simulation, simulator=AveragedSimulator(fast)).run(whole, map, no_progress)]
    base, rows = [OutcomeValues.of(sums[:, 0, 0].sum(1, keepdims=True)) for sums in both], []
    for policy, (arm, *_) in list(design.policies.items())[1:]:
        levels = [OutcomeValues.of(sums[:, simulation.arms.index(arm), 0].sum(1, keepdims=True)) for sums in both]
        changes = [level - own for level, own in zip(levels, base, strict=True)]
        llm, theirs, gap = (own.intervals()["minutes_per_session"] for own in (*changes, changes[0] - changes[1]))
        if llm and theirs and gap:
            close = max(-gap.low, gap.high) <= TOLERANCE * base[1]["minutes_per_session"]
            verdict = "agree" if close else "too uncertain" if gap.low <= 0 <= gap.high else "disagree"
            rows.append(Agreement(simulator=name, policy=policy, llm=llm, fast=theirs, gap=gap, verdict=verdict))
    return rows
