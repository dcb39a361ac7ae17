"""A study's findings in a few plain sentences."""

from collections import Counter, defaultdict

from addictsim.basics import Interval
from addictsim.studies.config import Policy
from addictsim.studies.results import Comparison, PolicyResult, Study

RAN_OUT_WARNING = 0.05
OUTSIDE_WARNING = 0.25
_OPENINGS = {"shorter": "Sessions get shorter", "longer": "Sessions get longer", "no clear change": "No clear change"}
_AGREEMENT = {"agree": "agree on", "disagree": "disagree on", "too uncertain": "are too uncertain to compare on"}
_REPEATS = {
    "shorter": "The same videos hold users for less time once runs of one category are broken up.",
    "longer": "The same videos hold users for longer once runs of one category are broken up.",
    "no clear change": "Breaking up runs of one category, with the same videos, has no clear effect on time spent.",
}


def summarise(study: Study) -> list[str]:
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
            f"The policies apply only to users with {study.config.group}; the changes below are over everyone."
        )
    lines += _findings([policy for policy in main.policies.values() if policy is not base])
    cap = main.policies.get("cap")
    if cap and cap.label != "cap" and study.baseline == "logged" and cap.verdict in _REPEATS:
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
    by_reason = defaultdict(list)
    for policy, reason in study.untestable.items():
        by_reason[reason].append(Policy.parse(policy).label)
    return [f"{_listed(labels)} cannot be tested on this log: {reason}." for reason, labels in by_reason.items()]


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
