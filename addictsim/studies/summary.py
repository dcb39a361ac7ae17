"""What may be shared of a study, and its findings in a few plain sentences."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import compress

from addictsim.basics import InputError, Interval
from addictsim.stats.small_groups import MIN_USERS, is_round, public_labels, shown_groups
from addictsim.studies.config import Condition, Policy, StudyConfig
from addictsim.studies.results import FIRST_IS_BASELINE, SAMPLED_FEED, Comparison, Outcomes, PolicyResult, Study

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
        is_few = name in main.policies and not _has_enough(main.policies[name])
        shown[name] = name if name in study.plain_texts and not is_few else f"Own policy {number}"
    # An older study played stops and counted long sessions on a sampled feed too.
    stops = [name for name, policy in known.items() if policy and policy.role == "stop" and study.sampled_feed]
    withheld = {"long_session_share": SAMPLED_FEED} if study.sampled_feed else {}
    group = [_public_condition(Condition.parse(text), study) for text in study.config.group]

    def policy_shown(name: str, policy: PolicyResult) -> PolicyResult:
        groups = _public_groups(policy, study.config, " and ".join(group))
        groups = {label: found.model_copy(update=dict.fromkeys(withheld)) for label, found in groups.items()}
        return policy.model_copy(update={"label": shown[name], "groups": groups} | dict.fromkeys(withheld))

    def comparison_shown(found: Comparison) -> Comparison:
        policies = {n: policy_shown(n, p) for n, p in found.policies.items() if _has_enough(p) and n not in stops}
        sweeps = {k: v for k, v in found.sweeps.items() if not (study.sampled_feed and Policy.parse(k).role == "stop")}
        checks = found.checks
        if checks and withheld:
            checks = checks.model_copy(update={"totals": checks.totals[:2]})
        changes = {"policies": policies, "sweeps": sweeps, "withheld": withheld, "checks": checks}
        return found.model_copy(update=changes | {"sessions": policies[study.baseline].sessions})

    names = {name: "fast" if name == "fast" else "LLM" for name in study.simulators} | dict(simulator_names or {})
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
        config=StudyConfig(leaving=study.config.leaving, long_minutes=study.config.long_minutes, group=tuple(group)),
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


def _public_condition(condition: Condition, study: Study) -> str:
    """A value that users must equal is that of a whole group, but one that they must not equal may be one person's."""
    column, sign, value = condition
    groups = next(iter(study.simulators.values())).policies[study.baseline].groups
    is_shared = value in study.plain_texts and (sign == "=" or f"{column}: {value}" in groups)
    return f"{column}{sign}{value if is_shared or (sign != '!=' and is_round(value)) else '(withheld)'}"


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
        lines.append(
            f"The baseline, {base.label}, gives {base.minutes_per_session:.2f} minutes a session, by the {name} "
            f"simulator on {main.sessions:,} sessions."
        )
    if study.config.group:
        lines.append(
            f"The policies apply only to users with {study.config.group_name}; the changes below are over everyone."
        )
    lines += _findings([policy for policy in main.policies.values() if policy is not base])
    cap = main.policies.get("cap")
    if cap and cap.label == Policy.parse("cap").label and study.baseline == "logged" and cap.verdict in _REPEATS:
        lines.append(_REPEATS[cap.verdict])
    lines += untestable_sentences(study)
    if study.agreement:
        counts = Counter[str](row.verdict for row in study.agreement)
        found = [f"{words} {counts[verdict]}" for verdict, words in _AGREEMENT.items() if counts[verdict]]
        lines.append(f"Of the changes in minutes that both simulated, the LLM and the fast simulator {_listed(found)}.")
    return lines + study.notes + ([str(study.sample)] if study.sample else [])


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
        lines.append("The share of long sessions is withheld, as the log seems to hold only a sample of each feed.")
    return lines


def _misses(main: Comparison) -> list[str]:
    checks = main.checks
    every = [checks.leaving, *checks.totals, *checks.tails, checks.user_spread] if checks else []
    return [f"{c.label} ({c.simulated:.3g} against a real {c.real:.3g})" for c in every if c and c.off]


def _findings(policies: list[PolicyResult]) -> list[str]:
    lines = []
    for verdict, opening in _OPENINGS.items():
        if own := [_change(policy) for policy in policies if policy.verdict == verdict]:
            lines.append(f"{opening}, in minutes: {'; '.join(own)}.")
    if reranked := [f"{p.label} {_minutes(p.minutes_against_nfm)}" for p in policies if p.minutes_against_nfm]:
        lines.append(f"Against the NFM ranking that they adjust: {'; '.join(reranked)}.")
    by_share = defaultdict(list)
    for policy in sorted(policies, key=lambda policy: -policy.sessions_changed):
        share = policy.sessions_changed
        by_share[f"{share:.0%}" if share >= 0.01 else "under 1%" if share else "none"].append(policy.label)
    if shares := [f"{share} by {_listed(labels)}" for share, labels in by_share.items()]:
        lines.append(f"Sessions changed: {'; '.join(shares)}.")
    assumptions = dict.fromkeys(policy.assumption for policy in policies if policy.assumption)
    return lines + [" ".join(assumptions)] * bool(assumptions)


def _change(policy: PolicyResult) -> str:
    change = policy.minutes_per_session and policy.minutes_per_session.change
    return f"{policy.label} {_minutes(change) if change else '(too few users for an interval)'}"


def _minutes(change: Interval) -> str:
    return f"{change.mean:+z.2f} ({change.low:+z.2f} to {change.high:+z.2f})"


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
