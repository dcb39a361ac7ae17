"""The report's short body: what the first page has no room for, in words as plain."""

from collections.abc import Iterator

from addictsim.addiction.findings import Audit
from addictsim.experiments.results import Experiment
from addictsim.report import Cell, Table
from addictsim.report.first_page.gaps import carryover_gap
from addictsim.report.first_page.next_step import arm_name
from addictsim.report.first_page.ranking import parts_of
from addictsim.report.first_page.words import duration, is_clear, percent, with_range
from addictsim.report.sharing import Shared
from addictsim.report.summary import content_findings
from addictsim.studies.policies import POLICIES


def in_a_session(audit: Audit) -> list[str]:
    """Why the finding is one of cause, what it does to leaving, and which content does it."""
    if carryover_gap(audit):
        return []
    said = [
        "Long views also follow long views when a user is simply in the mood. To rule that out, the audit uses luck: "
        "users do not pick the next video, so some get a more gripping one than their past would predict."
    ]
    leaving = {"stays longer": "less", "leaves sooner": "more"}.get(audit.carryover.leaving.short_memory.verdict)
    said += [f"After a longer view, users are {leaving} likely to end the session."] if leaving else []
    return [*filter(None, [*said, content_findings(audit, with_carryover=False)])]


def across_days(audit: Audit) -> Iterator[str]:
    """Rebound, and how users come back."""
    rebound, usage = audit.rebound, audit.usage
    if rebound.verdict == "sooner" and rebound.interval:
        share = with_range(rebound.interval, percent, " of the lost time")
        yield f"When a session is cut short, users come back sooner and make up {share}."
    elif rebound.verdict != "inconclusive":
        yield "When a session is cut short, users do not make up the time by coming back sooner."
    else:
        yield "This log cannot tell whether users make up for a short session by coming back sooner."
    if usage.sessions_per_day:
        yield f"On a day of use, people open the app {usage.sessions_per_day.mean:.1f} times."
    if usage.retention:
        yield f"Of the users of the log's first week, {percent(usage.retention.mean)} still came in its last."
    if trend := audit.trend:
        rising, falling = percent(trend.rising_share.mean), percent(trend.falling_share.mean)
        yield f"Use is clearly rising for {rising} of them and falling for {falling}."
        yield f"Chance alone would give {trend.chance_share:.1%} each."


def trial(experiment: Experiment) -> Iterator[str]:
    """Each arm's change during the trial and after it."""
    if experiment.broken:
        yield from (guard.text for guard in experiment.guards if guard.passed is False)
        return
    yield f"Users were split at random, and {experiment.control_users:,} of them were left as they were."
    for label, arm in experiment.arms.items():
        text = f"For the {arm.users:,} with “{arm_name(label, arm)}”"
        for period, when in ((arm.during, "during the trial"), (arm.after, "after it")):
            if effect := period.get("minutes_per_day"):
                size = with_range(effect.change, duration, " lower" if effect.change.mean < 0 else " higher")
                change = size if is_clear(effect.change) else "not clearly different"
                text += f", daily use was {change} {when}" if period is arm.during else f", and {change} {when}"
        yield f"{text}."


def policy_key(shared: Shared) -> Table:
    """The first page's name for each kind of built-in policy in the report, beside the appendix's and the command's."""
    studies = [own for own in (shared.day_study, shared.study) if own]
    labels = [(key, policy.label) for own in studies for key, policy in own.main.policies.items() if key != "logged"]
    kinds = {part.kind: part for key, label in labels for part in parts_of(key, label)}
    rows: list[list[Cell]] = [
        [part.plain_name, part.label, part.name, POLICIES[kind].strength_means or None] for kind, part in kinds.items()
    ]
    return Table(dict.fromkeys(("On the first page", "In this appendix", "As --policy", "Its strength"), ""), rows)
