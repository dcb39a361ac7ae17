"""What each policy, as it is typed, does in the loop over days, and which of them a log cannot test."""

from dataclasses import dataclass, field
from typing import NamedTuple

from addictsim.addiction.findings import Audit
from addictsim.simulators.days.forecast import SHORT_DAYS
from addictsim.simulators.days.loop import Limits
from addictsim.stats.intervals import Interval
from addictsim.stats.small_groups import FindUsers, is_plain, public_condition
from addictsim.studies import GroupCondition, StudyConfig
from addictsim.studies.days.results import BASELINE, Causes
from addictsim.studies.policies import DEFAULT_DAY_POLICIES, DEFAULT_DAY_SWEEP, POLICIES, Policy, combined
from addictsim.studies.results import Comparison, Study, shareable, warnings_of

NO_FEED = "its rows are whole sessions, with no feed to change"
_SAME = Interval(mean=1, low=1, high=1)


class DayArm(NamedTuple):
    """One policy of a study."""

    label: str
    limits: tuple[Limits, ...]
    """The central ones, and then those at the ends of what is known of its feed and its take-up."""
    compliance: Interval
    assumptions: tuple[str, ...]


@dataclass
class DayDesign:
    """The policies that a study plays, and what it has to leave out."""

    group: str
    arms: dict[str, dict[str, DayArm]] = field(default_factory=dict)
    """By simulator, and then by the policy's name."""
    untestable: dict[str, str] = field(default_factory=dict)
    withheld: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def limits_of(text: str, take_up: float = 0.0, stretch: float = 1.0) -> Limits:
    """`take_up` is that of a break prompt, and `stretch` what the policy's feed does to a session's length."""
    parts = combined(text)
    numbers: dict[str, float] = {}
    for part in parts:
        numbers.update(zip(POLICIES[part.kind].sets, (part.strength, part.until), strict=False))
    prompts = any(POLICIES[part.kind].is_prompt for part in parts)
    return Limits(stretch=stretch, take_up=take_up if prompts else 0.0, **numbers)


def feed_of(text: str) -> Policy | None:
    """The part of a policy whose effect on a session comes from the session simulators."""
    return next((part for part in combined(text) if not POLICIES[part.kind].sets), None)


def policy_names(config: StudyConfig, has_own: bool) -> list[str]:
    """The built-in policies of a study, with each strength of a sweep as one more."""
    is_default = not (config.policies or config.sweep or has_own)
    sweeps = DEFAULT_DAY_SWEEP if is_default else config.sweep
    swept = [Policy(kind, float(strength)).name for kind in sweeps for strength in POLICIES[kind].sweep]
    names = [*(DEFAULT_DAY_POLICIES if is_default else config.policies), *swept]
    return [name for name in dict.fromkeys(names) if combined(name) != combined(BASELINE)]


def session_config(config: StudyConfig, has_own: bool) -> StudyConfig | None:
    """The study of single sessions that gives the feeds' effects. None where no policy changes the feed."""
    feeds = {feed.name: None for name in policy_names(config, has_own) if (feed := feed_of(name))}
    changes = {"policies": tuple(feeds), "sweep": (), "days": None, "compliance": 1.0}
    return config.model_copy(update=changes) if feeds or has_own else None


def plan_days(
    config: StudyConfig, has_own: bool, sessions: Study | None, audit: Audit, causes: Causes, find_users: FindUsers
) -> DayDesign:
    """`sessions` is the study of `session_config`, where the log has videos."""
    design, names = DayDesign(_public_group(config, find_users)), policy_names(config, has_own)
    if no_night := audit.usage_withheld.get("night_share"):
        design.withheld["night_minutes_per_day"] = no_night
    if audit.whole_days and audit.whole_days.count < SHORT_DAYS:
        design.notes.append("With under two weeks of log, minutes and their changes can be a fifth too large.")
    shown = shareable(sessions) if sessions else None
    comparisons: dict[str, Comparison | None] = dict(sessions.simulators) if sessions else {"fast": None}
    design.arms = {simulator: {} for simulator in comparisons}
    for name in names:
        parts, feed = combined(name), feed_of(name)
        label = " + ".join(part.label for part in parts)
        if no_night and any(part.kind == "curfew" for part in parts):
            design.untestable[label] = no_night
        elif feed and (reason := sessions.untestable.get(feed.name) if sessions else NO_FEED):
            design.untestable[label] = reason
        else:
            for simulator, found in list(comparisons.items())[: None if feed else 1]:
                if stretch := _stretch(found, feed.name, config) if feed and found else _SAME:
                    design.arms[simulator][name] = _arm(name, label, stretch, config, causes)
    if sessions:
        _add_own_policies(design, sessions, shown, config, causes)
    return design


def _add_own_policies(
    design: DayDesign, sessions: Study, shown: Study | None, config: StudyConfig, causes: Causes
) -> None:
    """Those of the session study that the user brought, and its warnings."""
    public = next(iter(shown.simulators.values())).policies if shown else {}
    for simulator, found in sessions.simulators.items():
        for name in found.policies:
            is_own = name not in (found.baseline, *sessions.config.policies)
            if is_own and name in public and (stretch := _stretch(found, name, config)):
                design.arms[simulator][name] = _arm(BASELINE, public[name].label, stretch, config, causes)
    if shown:
        design.untestable = shown.untestable | design.untestable
        design.notes += warnings_of(shown) + shown.notes
        if sessions.baseline != BASELINE:
            design.notes.append(
                f"What a feed does to a session is measured against {public[sessions.baseline].label}, and then "
                "applied to the logged use."
            )


def _stretch(found: Comparison, name: str, config: StudyConfig) -> Interval | None:
    """A session's length under a policy over that under the baseline, for the users whom it applies to."""
    policy = found.policies[name]
    minutes = policy.groups.get(config.group_name, policy).minutes_per_session
    if not (minutes and minutes.change):
        return None
    usual = minutes.mean - minutes.change.mean
    # Where the group's figures are hidden, the change over everyone comes from its share of the users alone.
    if config.group and config.group_name not in policy.groups and policy.users_treated:
        usual *= policy.users_treated / policy.users
    return Interval(**{end: max(1 + value / usual, 0) for end, value in minutes.change})


def _arm(name: str, label: str, stretch: Interval, config: StudyConfig, causes: Causes) -> DayArm:
    kinds, assumptions = [part.kind for part in combined(name)], []
    low, high, compliance = config.take_up_low, config.take_up_high, config.compliance
    take_up = Interval(mean=(low + high) / 2, low=low, high=high)
    complying = Interval(mean=compliance, low=compliance, high=compliance)
    for kind in kinds:
        measured = causes.take_up.get(kind)
        if POLICIES[kind].is_prompt:
            take_up = measured or take_up
            known = "was measured in the experiment" if measured else "is assumed"
            assumptions.append(
                f"A break's take-up {known}: {take_up.low:.0%} to {take_up.high:.0%} of prompts end the session."
            )
        elif measured and "compliance" not in config.model_fields_set:
            complying = measured
    if complying.low < complying.high:
        shares = f"{complying.low:.0%} to {complying.high:.0%}"
        assumptions.append(f"For the kind of policy that was tried, {shares} keep to it, as in the experiment.")
    else:
        assumptions.append(f"{complying.mean:.0%} of users are assumed to keep to a policy.")
    ends = (take_up.mean, stretch.mean), (take_up.high, stretch.low), (take_up.low, stretch.high)
    return DayArm(label, tuple(limits_of(name, *end) for end in ends), complying, tuple(assumptions))


def _public_group(config: StudyConfig, find_users: FindUsers) -> str:
    conditions = map(GroupCondition.parse, config.group)
    return " and ".join(public_condition(*own, is_plain(own.value, find_users)) for own in conditions)
