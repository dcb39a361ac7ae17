"""A study as the analyst's page shows it and lets it be downloaded: only what the small-group rule lets out."""

from typing import Literal

from addictsim.basics import Record
from addictsim.report.day_studies import day_study_notes
from addictsim.service.description import DAY_OUTCOMES_OFFERED, SESSION_OUTCOMES_OFFERED
from addictsim.stats.intervals import Interval
from addictsim.stats.small_groups import MIN_USERS
from addictsim.studies.days.results import DayOutcomes, DayStudy, Parts
from addictsim.studies.outcomes import OutcomeEstimate, Outcomes
from addictsim.studies.policies import combined
from addictsim.studies.results import PolicyResult, Study, untestable_sentences, warnings_of

_GROUP_HIDDEN = (
    f"Only the effect on everyone is shown. Beside it, the group's own would describe the fewer than {MIN_USERS} "
    "users outside the group."
)
_FEW_ACTIVE_DAYS = 0.25
_NO_QUITTING = "No verdict: the simulation cannot show whether users would quit in protest."


class Figure(Record):
    """One outcome under one policy. What was not measured is null."""

    before: Interval | None
    """With no policy."""
    level: Interval | None = None
    change: Interval | None = None
    verdict: Literal["lower", "higher", "no clear change", "unchanged"] | None = None
    no_verdict: str | None = None
    """Why there is none."""


class Effect(Record):
    """What one policy does to one set of users."""

    policy: str
    """As it was typed."""
    name: str
    """In plain words."""
    group: str | None
    """Null for everyone."""
    users: int
    outcomes: dict[str, Figure]
    sessions_changed: float | None = None
    """In a study of sessions, the share of these users' own that the policy altered, where that is known."""
    parts: Parts | None = None
    """In a study over days, the causes of the change in minutes."""


class ScenarioAnswer(Record):
    """A scenario's figures. None describes fewer than 20 users, alone or by subtraction from another."""

    run: str
    seed: int
    group: str | None
    """Whom the policies apply to, with any value that could be one person's withheld. Null for everyone."""
    effects: list[Effect]
    warnings: list[str]
    """Why these figures may not hold, and what is missing."""
    assumptions: list[str]


def of_sessions(shown: Study, run: str) -> ScenarioAnswer:
    """From a `shareable` study of single sessions."""
    found, group = next(iter(shown.simulators.values())), shown.config.group_name or None
    (_, baseline), *policies = found.policies.items()

    def effect(typed: str, policy: PolicyResult, name: str | None) -> Effect:
        own, before = (policy.groups[name], baseline.groups[name]) if name else (policy, baseline)
        # Only the sessions of the chosen group can change, so its share follows from everyone's.
        changed = min(policy.sessions_changed * policy.sessions / own.sessions, 1) if name in (None, group) else None
        return _effect(typed, name, own, before, found.withheld, sessions_changed=changed)

    assumptions = [
        "Each policy was played on sessions that the simulator did not learn from, and is compared with the feed as "
        "it was logged. A re-ranker adjusts that feed, so its change is all its own.",
        *dict.fromkeys(policy.assumption for _, policy in policies if policy.assumption),
    ]
    warnings = warnings_of(shown) + untestable_sentences(shown) + shown.notes
    if group and group not in baseline.groups:
        warnings.append(_GROUP_HIDDEN if "fast" in shown.simulators else "An LLM gives the effect only on everyone.")
    if found.members == 1:
        warnings.append("These ranges leave out the simulator's own uncertainty.")
    return ScenarioAnswer(
        run=run,
        seed=shown.seed,
        group=group,
        effects=[effect(typed, policy, name) for typed, policy in policies for name in (None, *policy.groups)],
        warnings=warnings,
        assumptions=assumptions + ([str(shown.sample)] if shown.sample else []),
    )


def of_days(study: DayStudy, run: str) -> ScenarioAnswer:
    """From a study over days, which applied the small-group rule as it was made."""
    (_, baseline), *policies = study.main.policies.items()
    effects = [
        _effect(typed, name, own, baseline.groups[name] if name else baseline, study.withheld, parts=own.parts)
        for typed, policy in policies
        for name, own in [(None, policy), *policy.groups.items()]
    ]
    warnings = [f"{label} cannot be tested on this log: {reason}." for label, reason in study.untestable.items()]
    if study.group and study.group not in baseline.groups:
        warnings.append(_GROUP_HIDDEN)
    if (active := baseline["active_share"]) and active.mean < _FEW_ACTIVE_DAYS:
        warnings.append(
            f"Only {active.mean:.1%} of these users' days have any use. The others count as zero, so figures for a "
            "day are far below those for a day of use."
        )
    return ScenarioAnswer(
        run=run,
        seed=study.seed,
        group=study.group or None,
        effects=effects,
        warnings=warnings + study.notes,
        assumptions=day_study_notes(study.model_copy(update={"untestable": {}, "notes": []})),
    )


def _effect(
    typed: str,
    group: str | None,
    own: Outcomes | DayOutcomes,
    before: Outcomes | DayOutcomes,
    withheld: dict[str, str],
    sessions_changed: float | None = None,
    parts: Parts | None = None,
) -> Effect:
    outcomes = DAY_OUTCOMES_OFFERED if isinstance(own, DayOutcomes) else SESSION_OUTCOMES_OFFERED
    return Effect(
        policy=typed,
        name=" + ".join(part.plain_name for part in combined(typed)),
        group=group,
        users=own.users,
        outcomes={name: _figure(name, getattr(own, name), getattr(before, name), withheld) for name in outcomes},
        sessions_changed=sessions_changed,
        parts=parts,
    )


def _figure(name: str, own: OutcomeEstimate | None, before: OutcomeEstimate | None, withheld: dict[str, str]) -> Figure:
    if not (own and before and own.change):
        reason = withheld.get(name, "the simulated sessions do not determine it")
        return Figure(before=before, no_verdict=f"Left out, as {reason}.")
    if own.mean == before.mean == 0:  # a change of exactly 0 would claim too much
        return Figure(before=before, no_verdict="It is too rare: it never happened in the simulation.")
    change = own.change
    if name == "retention":
        return Figure(before=before, level=own, change=change, no_verdict=_NO_QUITTING)
    if change.low == change.high == 0:
        return Figure(before=before, level=own, change=change, verdict="unchanged")
    verdict = "lower" if change.high < 0 else "higher" if change.low > 0 else "no clear change"
    return Figure(before=before, level=own, change=change, verdict=verdict)
