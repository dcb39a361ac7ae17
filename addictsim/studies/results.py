"""What a study found: as stored in whatif.json, as it may be shared, and in a few plain sentences."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import compress
from typing import Literal

from pydantic import Field

from addictsim.basics import InputError, Record
from addictsim.simulators.config import Sample
from addictsim.stats.intervals import Interval
from addictsim.stats.small_groups import MIN_USERS, FindUsers, is_plain, public_condition, public_labels, shown_groups
from addictsim.studies import GroupCondition, StudyConfig
from addictsim.studies.outcomes import OUTCOMES, OutcomeEstimate, Outcomes
from addictsim.studies.policies import Policy

SAMPLED_FEED = "it seems to hold only a sample of each feed, so its sessions are far shorter than real ones"
NEED_WHOLE_FEEDS = [name for name, outcome in OUTCOMES.items() if outcome.is_long]
RAN_OUT_WARNING = 0.05
OUTSIDE_WARNING = 0.25
_OPENINGS = {"shorter": "Sessions get shorter", "longer": "Sessions get longer", "no clear change": "No clear change"}
_AGREEMENT = {"agree": "agree on", "disagree": "disagree on", "too uncertain": "are too uncertain to compare on"}
_REPEATS = {
    "shorter": "The same videos hold users for less time once runs of one category are broken up.",
    "longer": "The same videos hold users for longer once runs of one category are broken up.",
    "no clear change": "Breaking up runs of one category, with the same videos, has no clear effect on time spent.",
}
_COUNTING_NOTE = re.compile(r"[\d,]+ of the [\d,]+ rows of the feeds name a \w+ .*|The policies in the feeds do not .*")
_PUBLIC_SETTINGS = {"leaving", "long_minutes", "take_up_low", "take_up_high"}
FIRST_IS_BASELINE = "The feeds are not exported sessions, so their first policy is the baseline."


class PolicyResult(Outcomes):
    """One policy's outcomes, overall and by group."""

    label: str
    verdict: Literal["baseline", "shorter", "longer", "no clear change", "unchanged"]
    """What happens to minutes per session, going by the change's interval."""
    sessions_changed: float
    """The share of sessions that were shown something other than under the baseline, or were stopped."""
    sessions_reranked: float | None = None
    """For a re-ranker, the share that were shown something other than under the ranking that it adjusts."""
    minutes_against_nfm: Interval | None = None
    """`minutes_against_start`, where the start is the NFM ranking."""
    minutes_against_start: Interval | None = Field(default_factory=lambda fields: fields.get("minutes_against_nfm"))
    """For a re-ranker, the change in minutes from the ranking that it adjusts, unless that is the baseline."""
    ran_out_share: float
    """The share of sessions whose feed ended before the user left. Their totals are too low."""
    outside_training_share: float | None
    """The share of views with a feature outside the middle 99% of the training views."""
    outside_training_feature: str | None = None
    """The feature that is outside most often."""
    assumption: str | None = None
    users_treated: int | None = None
    """Those of `users` whom the policy applies to. Null in an older study, whose groups were not held against them."""
    groups: dict[str, Outcomes] = Field(default_factory=dict)


class SweepPoint(Record):
    """Time spent and preference at one strength of a policy."""

    strength: float
    minutes_per_session: OutcomeEstimate | None
    mean_preference: OutcomeEstimate | None


class Check(Record):
    """One figure of the real held-out sessions beside the simulator's."""

    label: str
    real: float
    simulated: float
    gap: Interval | None
    """Simulated minus real, clustered by user."""

    @property
    def off(self) -> bool:
        """The simulator is clearly wrong here, by more than a tenth of the real figure and more than 0.001."""
        if self.gap is None:
            return False
        return (self.gap.low > 0 or self.gap.high < 0) and abs(self.gap.mean) > max(0.1 * abs(self.real), 0.001)


class Checks(Record):
    """A simulator against the real held-out sessions."""

    views: int
    leaving: Check
    """The chance of leaving after a view, given the logged history."""
    leaving_by_forecast: list[Check]
    leaving_by_position: list[Check]
    tails: list[Check]
    """Shares of very short and very long views, when the simulator runs free over the logged videos."""
    user_spread: Check | None
    """The standard deviation between users of their mean C, in that same run."""
    totals: list[Check] = Field(default_factory=list)
    """Minutes, views and long sessions under the logged order, when the simulator also decides when users leave."""

    @property
    def overall(self) -> list[Check]:
        """The checks that are not split into bands."""
        return [check for check in (self.leaving, *self.totals, *self.tails, self.user_spread) if check]


class Comparison(Record):
    """Policies played on the same sessions with the same random draws."""

    baseline: str
    rerank_from: str | None = "nfm"
    """The policy whose ranking the re-rankers adjust. Null where it was not played."""
    members: int
    """With one, the intervals leave out the model's own uncertainty."""
    sessions: int
    samples: int
    simulated_views: int
    policies: dict[str, PolicyResult]
    sweeps: dict[str, list[SweepPoint]] = Field(default_factory=dict)
    untestable: dict[str, str] = Field(default_factory=dict)
    """Why each policy that was asked for and is missing cannot be tested."""
    withheld: dict[str, str] = Field(default_factory=dict)
    """Why each outcome that the log cannot give is null."""
    checks: Checks | None = None

    @property
    def start_label(self) -> str:
        """What readers call the ranking that the re-rankers adjust."""
        start = self.policies.get(self.rerank_from or "")
        return start.label if start else "another ranking"


class Agreement(Record):
    """One policy's change in minutes by an LLM and by the fast simulator, both on the LLM's sample of sessions."""

    simulator: str
    policy: str
    llm: Interval
    fast: Interval
    gap: Interval
    verdict: Literal["agree", "disagree", "too uncertain"]


class Study(Record):
    """whatif.json."""

    config: StudyConfig
    seed: int
    baseline: str
    horizon: int | None
    """Null where feeds were not extended."""
    truncated: bool
    """Feeds end where the logged session did, so totals are too low and no policy can lengthen a session."""
    sampled_feed: bool = False
    """The log holds only some of each user's views, so a simulated session is only as long as a logged one."""
    sample: Sample | None = None
    """Null where the simulators were built on the whole log."""
    simulators: dict[str, Comparison]
    untestable: dict[str, str] = Field(default_factory=dict)
    agreement: list[Agreement] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    own_users: dict[str, int] = Field(default_factory=dict)
    """How many users each of the user's own policies has feeds for, whether or not it could be tested."""
    plain_texts: list[str] = Field(default_factory=list)
    """The names of the user's own policies, and the values in the group's conditions, that name nobody."""

    @property
    def main(self) -> Comparison:
        """That of the first simulator."""
        return next(iter(self.simulators.values()))

    def checked(self, find_users: FindUsers) -> Study:
        """With `plain_texts` filled in, given a way to look up the log's user ids."""
        own = [name for found in self.simulators.values() for name, p in found.policies.items() if name == p.label]
        texts = dict.fromkeys(
            [*own, *self.untestable, *(GroupCondition.parse(text).value for text in self.config.group)]
        )
        return self.model_copy(update={"plain_texts": [text for text in texts if is_plain(text, find_users)]})

    def sentences(self) -> list[str]:
        """The findings in plain words, warnings first."""
        return summarise(shareable(self))

    def __str__(self) -> str:
        return "\n".join(self.sentences())


def shareable(study: Study, simulator_names: Mapping[str, str] | None = None) -> Study | None:
    """The study with only the names and figures that may leave the run. None where it has too few users for any."""
    main = next(iter(study.simulators.values()))
    if not _has_enough(main.policies[study.baseline]):
        return None
    labels = {name: policy.label for name, policy in main.policies.items()}
    known = {name: _known_policy(name, labels.get(name)) for name in [*labels, *study.untestable]}
    own = [name for name, policy in known.items() if policy is None]
    # Names are keys here, and labels are what is shown.
    shown = {name: policy.label for name, policy in known.items() if policy}
    for number, name in enumerate(own, 1):
        is_few = not _has_enough(main.policies[name]) if name in labels else study.own_users.get(name, 0) < MIN_USERS
        shown[name] = name if name in study.plain_texts and not is_few else f"Own policy {number}"
    # An older study played stops and counted long sessions on a sampled feed too.
    stops = [name for name, policy in known.items() if policy and policy.role == "stop" and study.sampled_feed]
    withheld = dict.fromkeys(NEED_WHOLE_FEEDS if study.sampled_feed else (), SAMPLED_FEED)
    group = [_public_condition(GroupCondition.parse(text), study) for text in study.config.group]

    def policy_shown(name: str, policy: PolicyResult) -> PolicyResult:
        groups = _public_groups(policy, study.config, " and ".join(group))
        groups = {label: found.model_copy(update=dict.fromkeys(withheld)) for label, found in groups.items()}
        return policy.model_copy(update={"label": shown[name], "groups": groups} | dict.fromkeys(withheld))

    def comparison_shown(found: Comparison) -> Comparison:
        policies = {n: policy_shown(n, p) for n, p in found.policies.items() if _has_enough(p) and n not in stops}
        sweeps = {k: v for k, v in found.sweeps.items() if not (study.sampled_feed and Policy.parse(k).role == "stop")}
        checks = found.checks
        if checks and withheld:
            totals = [check for check in checks.totals if check.label not in {OUTCOMES[n].check for n in withheld}]
            checks = checks.model_copy(update={"totals": totals})
        changes = {"policies": policies, "sweeps": sweeps, "withheld": withheld, "checks": checks}
        return found.model_copy(update=changes | {"sessions": policies[study.baseline].sessions})

    names = {name: "LLM" if name.startswith("llm") else name for name in study.simulators} | dict(simulator_names or {})
    simulators = {
        names[name]: comparison_shown(found)
        for name, found in study.simulators.items()
        if _has_enough(found.policies[study.baseline])
    }
    if few := [shown[name] for name, policy in main.policies.items() if not _has_enough(policy)]:
        notes = [f"No figures are shown for {_listed(few)}, played for fewer than {MIN_USERS} users."]
    else:
        notes = [note for note in study.notes if _COUNTING_NOTE.fullmatch(note)]
    if any(note.startswith("The feeds are not exported") for note in study.notes):
        notes.append(FIRST_IS_BASELINE)
    if len(simulators) < len(study.simulators):
        notes.append(f"The LLM played fewer than {MIN_USERS} users, so its figures are not shown: raise --llm-views.")
    return Study(
        config=StudyConfig(**study.config.model_dump(include=_PUBLIC_SETTINGS), group=tuple(group)),
        seed=study.seed,
        baseline=study.baseline,
        horizon=study.horizon,
        truncated=study.truncated,
        sampled_feed=study.sampled_feed,
        sample=study.sample,
        simulators=simulators,
        untestable={shown[name]: why for name, why in (study.untestable | dict.fromkeys(stops, SAMPLED_FEED)).items()},
        agreement=[
            row.model_copy(update={"simulator": names[row.simulator]})
            for row in study.agreement
            if names[row.simulator] in simulators and row.policy in simulators[names[row.simulator]].policies
        ],
        notes=notes,
    )


def _has_enough(policy: PolicyResult) -> bool:
    return (policy.users if policy.users_treated is None else policy.users_treated) >= MIN_USERS


def _known_policy(name: str, label: str | None) -> Policy | None:
    """None for one of the user's own, which is labelled with its name."""
    try:
        policy = Policy.parse(name)
    except InputError:
        return None
    return None if name == label != policy.label else policy


def _public_condition(condition: GroupCondition, study: Study) -> str:
    column, sign, value = condition
    groups = next(iter(study.simulators.values())).policies[study.baseline].groups
    return public_condition(column, sign, value, value in study.plain_texts, f"{column}: {value}" in groups)


def _public_groups(policy: PolicyResult, config: StudyConfig, treated_name: str) -> dict[str, Outcomes]:
    by_attribute: dict[str, dict[str, Outcomes]] = defaultdict(dict)
    for name, outcomes in policy.groups.items():
        if name == config.group_name:
            by_attribute[""][name] = outcomes
        elif policy.users_treated is not None or not config.group:
            attribute, _, label = name.partition(": ")
            by_attribute[attribute][label] = outcomes
    groups = {}
    for attribute, members in by_attribute.items():
        users, labels = [outcomes.users for outcomes in members.values()], public_labels(list(members))
        for label in compress(members, shown_groups([[count] for count in users], [policy.users - sum(users)])):
            groups[f"{attribute}: {labels[label]}" if attribute else treated_name] = members[label]
    return groups


def summarise(study: Study | None) -> list[str]:
    """The findings of a `shareable` study, warnings first."""
    if study is None:
        return [f"The study has fewer than {MIN_USERS} users, so its figures are not shown. They are in whatif.json."]
    name, main = next(iter(study.simulators.items()))
    base = main.policies[study.baseline]
    lines = warnings_of(study)
    if base.minutes_per_session:
        source = f"by the {name} simulator on {main.sessions:,} sessions"
        lines.append(f"The baseline, {base.label}, gives {base.minutes_per_session:.2f} minutes a session, {source}.")
    if group := study.config.group_name:
        lines.append(f"The policies apply only to users with {group}; the changes below are over everyone.")
    lines += _findings([policy for policy in main.policies.values() if policy is not base], main.start_label)
    cap = main.policies.get("cap")
    if cap and cap.label == Policy.parse("cap").label and study.baseline == "logged" and cap.verdict in _REPEATS:
        lines.append(_REPEATS[cap.verdict])
    lines += _beside_own(study) + untestable_sentences(study)
    if study.agreement:
        counts = Counter[str](row.verdict for row in study.agreement)
        found = [f"{words} {counts[verdict]}" for verdict, words in _AGREEMENT.items() if counts[verdict]]
        lines.append(f"Of the changes in minutes that both simulated, the LLM and the fast simulator {_listed(found)}.")
    return lines + study.notes + ([str(study.sample)] if study.sample else [])


def _beside_own(study: Study) -> list[str]:
    """Where the first simulator is the user's own, its limit and what each of the others finds."""
    (name, _), *others = study.simulators.items()
    if name == "fast" or name.lower().startswith("llm"):
        return []
    lines = [f"The intervals leave out the {name} simulator's own uncertainty."]
    for other, found in others:
        changes = [_change(policy) for key, policy in found.policies.items() if key != study.baseline]
        if changes and not other.lower().startswith("llm"):
            lines.append(f"By the {other} simulator, the changes in minutes are: {'; '.join(changes)}.")
    return lines


def warnings_of(study: Study) -> list[str]:
    """Why the first simulator's answers may not hold."""
    (name, main), lines = next(iter(study.simulators.items())), []
    if off := _misses(main):
        lines.append(f"Take care: on held-out sessions the {name} simulator misses {_listed(off)}.")
    if study.sampled_feed:
        lines.append("The log seems to hold only part of each feed, so real sessions are longer than these.")
    ran_out = max(policy.ran_out_share for policy in main.policies.values())
    if study.truncated or not study.config.leaving:
        lines.append("Sessions are truncated at the end of their feeds, so these are not real session totals.")
    elif ran_out > RAN_OUT_WARNING:
        lines.append(f"Up to {ran_out:.0%} of a policy's feeds ran out before the user left, so totals are too low.")
    if far := [p.label for p in main.policies.values() if (p.outside_training_share or 0) > OUTSIDE_WARNING]:
        lines.append(f"Over {OUTSIDE_WARNING:.0%} of the views under {_listed(far)} are unlike the training data.")
    return lines


def untestable_sentences(study: Study) -> list[str]:
    """What a `shareable` study leaves out because the log cannot give it."""
    by_reason = defaultdict(list)
    for label, reason in study.untestable.items():
        by_reason[reason].append(label)
    lines = [f"{_listed(labels)} cannot be tested on this log: {reason}." for reason, labels in by_reason.items()]
    if study.sampled_feed:
        headings = _listed([OUTCOMES[name].heading.lower() for name in NEED_WHOLE_FEEDS])
        lines.append(f"Figures on {headings} are withheld, as the log seems to hold only a sample of each feed.")
    return lines


def _misses(main: Comparison) -> list[str]:
    checks = main.checks.overall if main.checks else []
    return [f"{c.label} ({c.simulated:.3g} against a real {c.real:.3g})" for c in checks if c.off]


def _findings(policies: list[PolicyResult], start: str) -> list[str]:
    lines = []
    for verdict, opening in _OPENINGS.items():
        if own := [_change(policy) for policy in policies if policy.verdict == verdict]:
            lines.append(f"{opening}, in minutes: {'; '.join(own)}.")
    if reranked := [f"{p.label} {p.minutes_against_start:+z.2f}" for p in policies if p.minutes_against_start]:
        lines.append(f"The re-rankers' changes include that of their start, {start}. Their own: {'; '.join(reranked)}.")
    by_share = defaultdict(list)
    for policy in sorted(policies, key=lambda policy: -policy.sessions_changed):
        share = policy.sessions_changed
        by_share[f"{share:.0%}" if share >= 0.01 else "under 1%" if share else "none"].append(policy.label)
    if shares := [f"{share} by {_listed(labels)}" for share, labels in by_share.items()]:
        lines.append(f"Sessions changed: {'; '.join(shares)}.")
    if assumptions := dict.fromkeys(policy.assumption for policy in policies if policy.assumption):
        lines.append(" ".join(assumptions))
    return lines


def _change(policy: PolicyResult) -> str:
    change = policy.minutes_per_session and policy.minutes_per_session.change
    return f"{policy.label} {format(change, '+z.2f') if change else '(too few users for an interval)'}"


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
