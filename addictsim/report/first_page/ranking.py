"""Which policy helps most and what it costs, from a study over days or of single sessions."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from addictsim.basics import InputError
from addictsim.report.day_studies import EVERYONE, Relief, audiences, reliefs
from addictsim.report.first_page import RankedPolicy, Ranking
from addictsim.report.first_page.words import (
    is_clear,
    loss,
    more_or_less,
    selected_users,
)
from addictsim.report.tables import change_of
from addictsim.stats.intervals import Interval
from addictsim.studies.days.results import DayStudy
from addictsim.studies.outcomes import OutcomeEstimate
from addictsim.studies.policies import POLICIES, Policy, combined
from addictsim.studies.results import Study

_OWN = "A policy supplied by the analyst."
_RARE_HARM = 0.01
"""Policies are not ranked by long days where those are fewer than this share of the days with any use."""
_HARMS = {"night_minutes_per_day": "night-time use", "over_60_share": "days of over an hour"}


class Named(NamedTuple):
    """The fields of `RankedPolicy` that say which policy it is."""

    name: str
    does: str
    typed: str | None


def parts_of(key: str, label: str | None = None) -> list[Policy]:
    """The built-in policies that a study's key stands for. There are none for one of the user's own."""
    with suppress(InputError):
        parts = combined(key)
        if label in (None, " + ".join(part.label for part in parts)):
            return parts
    return []


def plain_name(parts: list[Policy]) -> str:
    """Of policies that hold together."""
    names = [part.plain_name for part in parts]
    return " with ".join([*names[:1], *(name[0].lower() + name[1:] for name in names[1:])])


def named(key: str, label: str) -> Named:
    """A study's policy in plain words. Of the user's own policy, only the label has been cleared for sharing."""
    if not (parts := parts_of(key, label)):
        return Named(label, _OWN, None)
    return Named(plain_name(parts), " ".join(part.does for part in parts), key)


def relative(estimate: OutcomeEstimate | None) -> Interval | None:
    """A change as a share of the baseline's level.

    Where the level is r times the baseline's, the error of that ratio is at most |1 - r| times the level's plus r times
    the change's. The change's alone would leave a curfew's 100% as uncertain as the baseline is.
    """
    if estimate is None or (change := estimate.change) is None or (usual := estimate.mean - change.mean) <= 0:
        return None
    ratio, ends = estimate.mean / usual, {"mean": change.mean}
    for end in ("low", "high"):
        own = getattr(change, end)
        bound = change.mean + abs(1 - ratio) * (getattr(estimate, end) - estimate.mean) + ratio * (own - change.mean)
        # Whether a change is clear is for its own interval to say.
        ends[end] = bound if is_clear(change) and bound * own > 0 else own
    return Interval(**{end: max(value / usual, -1.0) for end, value in ends.items()})


def _best_first(policies: list[RankedPolicy]) -> list[RankedPolicy]:
    """Clear gains come first. Of gains that are equal to a whole percent, the cheaper comes first."""
    return sorted(policies, key=lambda p: (p.benefit.high >= 0, round(p.benefit.mean, 2), -p.minutes.mean))


def _untestable(study: Study | DayStudy) -> list[str]:
    """A study keeps only their labels."""
    plain = {Policy.parse(kind).label: Policy.parse(kind).plain_name for kind in POLICIES}
    for typed in study.config.policies:
        label = " + ".join(part.label for part in combined(typed))
        plain[label] = named(typed, label).name
    return [plain.get(label, label) for label in study.untestable]


@dataclass(frozen=True)
class DayRanking:
    """A study's policies by what they do to one harm."""

    harm: str
    relief: Relief
    policies: list[RankedPolicy]

    @classmethod
    def of(cls, study: DayStudy, relief: Relief) -> DayRanking:
        """The study's policies, from the one that does most for this relief."""
        policies, by_time = [], relief.outcome == "minutes_per_day"
        for key, policy in list(study.main.policies.items())[1:]:
            benefit = relative(audiences(policy)[relief.audience][relief.outcome])
            cost = relative(policy["retention" if by_time else "minutes_per_day"])
            if benefit and (minutes := policy.change("minutes_per_day")):
                less = "fewer" if relief.outcome == "over_60_share" else "less"
                texts = {
                    "benefit_text": more_or_less(benefit, (less, "more")),
                    "cost_text": loss(cost),
                }
                words = named(key, policy.label)._asdict()
                of_group = (
                    policy.groups[study.group].change("minutes_per_day") if study.group in policy.groups else None
                )
                figures = {"benefit": benefit, "cost": cost, "minutes": minutes, "group_minutes": of_group}
                policies.append(RankedPolicy(**words, **texts, **figures))
        whose = "" if relief.audience == EVERYONE else f" among {selected_users(relief.audience)}"
        return cls(_HARMS.get(relief.outcome, "time spent") + whose, relief, _best_first(policies))

    @property
    def gain(self) -> float:
        """The share of the harm that the best policy clearly removes."""
        return round(-self.policies[0].benefit.mean, 2) if self.policies[0].benefit.high < 0 else 0.0


def day_rankings(study: DayStudy) -> list[DayRanking]:
    """First by the harm of which a policy removes the most: nights, where that is a tie."""
    baseline = audiences(study.main.policies[study.baseline])

    def is_common(relief: Relief) -> bool:
        level, active = (baseline[relief.audience][name] for name in (relief.outcome, "active_share"))
        return relief.outcome != "over_60_share" or bool(level and active and level.mean >= _RARE_HARM * active.mean)

    found = [DayRanking.of(study, relief) for relief in reliefs(study) if is_common(relief)]
    if found := sorted((own for own in found if own.policies and own.gain), key=lambda own: -own.gain):
        return found
    whose = study.group if study.group in baseline else EVERYONE
    return [DayRanking.of(study, Relief("minutes a day", "minutes_per_day", whose))]


def rank(study: Study | DayStudy) -> Ranking:
    """The policies of a shareable study."""
    return _rank_days(study) if isinstance(study, DayStudy) else _rank_sessions(study)


def _with_caveats(policies: list[RankedPolicy], study: Study | DayStudy) -> list[RankedPolicy]:
    """Two policies' figures rest on more than the log, and their lines say so."""
    measured = study.causes.take_up.get("break") if isinstance(study, DayStudy) else None
    low, high = (measured.low, measured.high) if measured else (study.config.take_up_low, study.config.take_up_high)
    caveats = {
        "break": f" {'In the trial' if measured else 'As a guess'}, {low:.0%} to {high:.0%} of them end the sitting.",
        "unpersonalised": " A log may understate its effect.",
    }
    ends = ["".join(caveats.get(kind, "") for kind in kinds_of(own) if own.typed) for own in policies]
    return [own.model_copy(update={"does": own.does + end}) for own, end in zip(policies, ends, strict=True)]


def _rank_days(study: DayStudy) -> Ranking:
    main = day_rankings(study)[0]
    by_time = main.relief.outcome == "minutes_per_day"
    notes = [f"These are simulations of the {f'{study.days} days' if study.days > 1 else 'day'} after the log."]
    notes += [f"The changes apply only to {selected_users(study.group)}."] if study.group else []
    harm = _HARMS.get(main.relief.outcome, "time spent")
    notes.append(f"No log measures harm, so {harm} must stand in for it, which favours rules aimed at that.")
    if "night_minutes_per_day" in study.withheld:
        notes.append("A curfew cannot be simulated without users' local time.")
    is_open = study.causes.rebound.source == "unknown"
    notes.append(f"Nobody is assumed to quit in protest{', or to make up lost time later' if is_open else ''}.")
    return Ranking(
        title=f"Changes ranked by how much they cut {main.harm}",
        days=study.days,
        group=study.group and selected_users(study.group),
        benefit_heading=f"Benefit: {main.harm}",
        cost_heading=f"Cost: {'weekly users' if by_time else 'time'} the platform loses",
        policies=_with_caveats(main.policies, study),
        note=" ".join(notes),
        untestable=_untestable(study),
    )


def _rank_sessions(study: Study) -> Ranking:
    main, group, policies = study.main, study.config.group_name, []
    for key, policy in main.policies.items():
        own, everyone = policy.groups.get(group, policy), policy.minutes_per_session
        if (benefit := relative(own.minutes_per_session)) and everyone and everyone.change:
            cost = relative(own.mean_preference)
            texts = {
                "benefit_text": more_or_less(benefit, ("shorter", "longer")),
                "cost_text": more_or_less(cost, ("lower", "higher")),
            }
            words = named(key, policy.label)._asdict()
            of_group = None if own is policy else change_of(own.minutes_per_session)
            figures = {"benefit": benefit, "cost": cost, "minutes": everyone.change, "group_minutes": of_group}
            policies.append(RankedPolicy(**words, **texts, **figures))
    baseline = named(study.baseline, main.policies[study.baseline].label).name
    notes = ["These are simulations of single sessions: they leave out whether users come back sooner."]
    notes += [f"Changes are from “{baseline}”."] if study.baseline != "logged" else []
    notes += [f"The changes apply only to {selected_users(group)}."] if group else []
    whose = f" among {selected_users(group)}" if group in main.policies[study.baseline].groups else ""
    return Ranking(
        title=f"Changes ranked by how much they shorten a session{whose}",
        days=None,
        group=group and selected_users(group),
        benefit_heading="Benefit: session length",
        cost_heading="Cost: liking of the videos",
        policies=_with_caveats(_best_first(policies), study),
        note=" ".join(notes),
        untestable=_untestable(study),
    )


def kinds_of(policy: RankedPolicy) -> tuple[str, ...]:
    """What a policy is, whatever its strength."""
    return tuple(part.kind for part in combined(policy.typed)) if policy.typed else (policy.name,)
