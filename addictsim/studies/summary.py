"""A study's findings in a few plain sentences."""

from collections import defaultdict

from addictsim.studies.config import Policy
from addictsim.studies.results import Comparison, PolicyResult, Study

RAN_OUT_WARNING = 0.05
OUTSIDE_WARNING = 0.25


def summarise(study: Study) -> list[str]:
    name, main = next(iter(study.simulators.items()))
    base = main.policies[study.baseline]
    lines = _warnings(name, main, study)
    if base.minutes_per_session:
        lines.append(
            f"{base.label}, the baseline: {base.minutes_per_session:.3g} minutes a session, by the {name} simulator on "
            f"{main.sessions:,} sessions."
        )
    if study.config.group:
        lines.append(f"The policies apply only to users with {study.config.group}; these changes are over everyone.")
    lines += [_finding(policy, base) for policy in main.policies.values() if policy is not base]
    by_reason = defaultdict(list)
    for policy, reason in study.untestable.items():
        by_reason[reason].append(Policy.parse(policy).label)
    lines += [f"{_listed(labels)} cannot be tested on this log: {reason}." for reason, labels in by_reason.items()]
    if study.agreement:
        verdicts = [row.verdict for row in study.agreement]
        lines.append(
            f"Of {len(verdicts)} changes in minutes, the simulators agree on {verdicts.count('agree')} and disagree on "
            f"{verdicts.count('disagree')}; {verdicts.count('too uncertain')} are too uncertain to compare."
        )
    return lines + study.notes


def _warnings(name: str, main: Comparison, study: Study) -> list[str]:
    lines = []
    if checks := main.checks:
        every = [checks.leaving, *checks.totals, *checks.tails, checks.user_spread]
        off = [f"{c.label} ({c.simulated:.3g} against a real {c.real:.3g})" for c in every if c and c.off]
        if off:
            lines.append(f"Take care: on held-out sessions the {name} simulator misses {_listed(off)}.")
    ran_out = max(policy.ran_out_share for policy in main.policies.values())
    if study.truncated or not study.config.leaving:
        lines.append("Sessions are truncated at the end of their feeds, so these are not real session totals.")
    elif ran_out > RAN_OUT_WARNING:
        lines.append(
            f"Up to {ran_out:.0%} of a policy's feeds ran out before the user left, so its totals are too low."
        )
    if far := [p.label for p in main.policies.values() if (p.outside_training_share or 0) > OUTSIDE_WARNING]:
        lines.append(f"Over a quarter of the views under {_listed(far)} are unlike the training data.")
    return lines


def _finding(policy: PolicyResult, base: PolicyResult) -> str:
    minutes, preference = policy.minutes_per_session, policy.mean_preference
    if policy.verdict == "unchanged":
        return f"{policy.label} changed no session."
    if minutes is None or minutes.change is None or base.minutes_per_session is None:
        return f"{policy.label} has too few users for an interval."
    share = abs(minutes.change.mean) / max(base.minutes_per_session.mean, 1e-9)
    effect = "no clear change" if policy.verdict == "no clear change" else f"sessions {share:.1%} {policy.verdict}"
    parts = [f"{policy.label}: {effect}, {minutes.change:+.2f} minutes"]
    if policy.minutes_against_nfm:
        parts.append(f"against the NFM ranking {policy.minutes_against_nfm:+.2f}")
    if preference and preference.change:
        parts.append(f"preference {preference.change.mean:+.3f}")
    if policy.sessions_changed is not None:
        parts.append(f"{policy.sessions_changed:.0%} of sessions changed")
    return "; ".join(parts) + "." + (f" {policy.assumption}" if policy.assumption else "")


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
