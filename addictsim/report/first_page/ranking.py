"""Which policy helps most and what it costs, from a study over days or of single sessions."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from addictsim.basics import InputError
from addictsim.report.day_studies import EVERYONE, Relief, audiences, policies_of, reliefs
from addictsim.report.first_page import Finding, RankedPolicy, Ranking, certainty_of
from addictsim.report.first_page.gaps import can_simulate, days_gap, log_gaps
from addictsim.report.first_page.words import (
    duration,
    is_clear,
    more_or_less,
    percent,
    selected_users,
    sentence_case,
    with_range,
)
from addictsim.report.sharing import Shared
from addictsim.report.tables import change_of, main_of
from addictsim.stats.intervals import Interval
from addictsim.studies.days.results import DayPolicy, DayStudy
from addictsim.studies.outcomes import OutcomeEstimate
from addictsim.studies.policies import POLICIES, Policy, combined
from addictsim.studies.results import Study, warnings_of

QUESTION = "Which change would help most, and what would it cost?"
_OWN = "A policy supplied by the analyst."
_RARE_HARM = 0.01
"""Policies are not ranked by long days where those are fewer than this share of the days with any use."""
_FAR = 1.25
"""A forecast day that is this many times longer or shorter than the log's average day needs a word."""
_HARMS = {"night_minutes_per_day": "night-time use", "over_60_share": "days of over an hour"}


class _Named(NamedTuple):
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


def _named(key: str, label: str) -> _Named:
    """Of the user's own policy, only the label has been cleared for sharing."""
    if not (parts := parts_of(key, label)):
        return _Named(label, _OWN, None)
    return _Named(plain_name(parts), " ".join(part.does for part in parts), key)


def _relative(estimate: OutcomeEstimate | None) -> Interval | None:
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
        plain[label] = _named(typed, label).name
    return [plain.get(label, label) for label in study.untestable]


@dataclass(frozen=True)
class _DayRanking:
    """A study's policies by what they do to one harm."""

    harm: str
    relief: Relief
    policies: list[RankedPolicy]

    @classmethod
    def of(cls, study: DayStudy, relief: Relief) -> _DayRanking:
        policies, by_time = [], relief.outcome == "minutes_per_day"
        for key, policy in list(study.main.policies.items())[1:]:
            benefit = _relative(audiences(policy)[relief.audience][relief.outcome])
            cost = _relative(policy["retention" if by_time else "minutes_per_day"])
            if benefit and (minutes := policy.change("minutes_per_day")):
                fewer = ("fewer", "more")
                texts = {
                    "benefit_text": more_or_less(benefit, *[fewer] if relief.outcome == "over_60_share" else []),
                    "cost_text": more_or_less(cost, *[fewer] if by_time else []),
                }
                named = _named(key, policy.label)._asdict()
                of_group = (
                    policy.groups[study.group].change("minutes_per_day") if study.group in policy.groups else None
                )
                figures = {"benefit": benefit, "cost": cost, "minutes": minutes, "group_minutes": of_group}
                policies.append(RankedPolicy(**named, **texts, **figures))
        whose = "" if relief.audience == EVERYONE else f" among {selected_users(relief.audience)}"
        return cls(_HARMS.get(relief.outcome, "time spent") + whose, relief, _best_first(policies))

    @property
    def gain(self) -> float:
        """The share of the harm that the best policy clearly removes."""
        return round(-self.policies[0].benefit.mean, 2) if self.policies[0].benefit.high < 0 else 0.0


def _day_rankings(study: DayStudy) -> list[_DayRanking]:
    """First by the harm of which a policy removes the most: nights, where that is a tie."""
    baseline = audiences(study.main.policies[study.baseline])

    def is_common(relief: Relief) -> bool:
        level, active = (baseline[relief.audience][name] for name in (relief.outcome, "active_share"))
        return relief.outcome != "over_60_share" or bool(level and active and level.mean >= _RARE_HARM * active.mean)

    found = [_DayRanking.of(study, relief) for relief in reliefs(study) if is_common(relief)]
    if found := sorted((own for own in found if own.policies and own.gain), key=lambda own: -own.gain):
        return found
    whose = study.group if study.group in baseline else EVERYONE
    return [_DayRanking.of(study, Relief("minutes a day", "minutes_per_day", whose))]


def rank(study: Study | DayStudy) -> Ranking:
    """The policies of a shareable study."""
    return _rank_days(study) if isinstance(study, DayStudy) else _rank_sessions(study)


def _reminders(study: Study | DayStudy, policies: list[RankedPolicy]) -> list[str]:
    """No log without reminders can say how many are heeded, so their effect rests on this."""
    if not any(POLICIES[kind].is_prompt for own in policies if own.typed for kind in kinds_of(own)):
        return []
    measured = study.causes.take_up.get("break") if isinstance(study, DayStudy) else None
    low, high = (measured.low, measured.high) if measured else (study.config.take_up_low, study.config.take_up_high)
    return [f"Users are taken to heed {low:.0%} to {high:.0%} of break reminders."]


def _rank_days(study: DayStudy) -> Ranking:
    main, rebound = _day_rankings(study)[0], study.causes.rebound
    notes = [f"A forecast for the {f'{study.days} days' if study.days > 1 else 'day'} after the log."]
    if study.group:
        notes.append(f"The changes apply only to {selected_users(study.group)}.")
    if study.config.compliance < 1:
        notes.append(
            f"It assumes that {percent(study.config.compliance)} of users keep to a rule and none quit over it."
        )
    elif any("as in the experiment" in text for policy in policies_of(study) for text in policy.assumptions):
        notes.append("It assumes that users keep to a rule as they did in the trial, or fully if it was not tried.")
    else:
        notes.append("It assumes that nobody gets round a rule or quits over it.")
    if rebound.source == "unknown":
        notes.append("Users may make up lost time later, and the ranges allow for that.")
    elif rebound.mean >= 0.005:
        notes.append(f"It allows for users making up {percent(rebound.mean)} of lost time later.")
    notes += _reminders(study, main.policies)
    by_time = main.relief.outcome == "minutes_per_day"
    return Ranking(
        title=f"Changes ranked by how much they cut {main.harm}",
        days=study.days,
        group=study.group and selected_users(study.group),
        benefit_heading=f"Benefit: {main.harm}",
        cost_heading="Cost: " + ("weekly users" if by_time else "all time spent"),
        policies=main.policies,
        note=" ".join(notes),
        untestable=_untestable(study),
    )


def _rank_sessions(study: Study) -> Ranking:
    main, group, policies = main_of(study), study.config.group_name, []
    for key, policy in main.policies.items():
        own, everyone = policy.groups.get(group, policy), policy.minutes_per_session
        if (benefit := _relative(own.minutes_per_session)) and everyone and everyone.change:
            cost = _relative(own.mean_preference)
            texts = {
                "benefit_text": more_or_less(benefit, ("shorter", "longer")),
                "cost_text": more_or_less(cost, ("lower", "higher")),
            }
            named = _named(key, policy.label)._asdict()
            of_group = None if own is policy else change_of(own.minutes_per_session)
            figures = {"benefit": benefit, "cost": cost, "minutes": everyone.change, "group_minutes": of_group}
            policies.append(RankedPolicy(**named, **texts, **figures))
    baseline = _named(study.baseline, main.policies[study.baseline].label).name
    notes = ["A forecast for single sessions: it leaves out whether users come back sooner."]
    notes += [f"Changes are from “{baseline}”."] if study.baseline != "logged" else []
    notes += [f"The changes apply only to {selected_users(group)}."] if group else []
    notes += _reminders(study, policies)
    whose = f" among {selected_users(group)}" if group in main.policies[study.baseline].groups else ""
    return Ranking(
        title=f"Changes ranked by how much they shorten a session{whose}",
        days=None,
        group=group and selected_users(group),
        benefit_heading="Benefit: session length",
        cost_heading="Cost: liking of the videos",
        policies=_best_first(policies),
        note=" ".join(notes),
        untestable=_untestable(study),
    )


def kinds_of(policy: RankedPolicy) -> tuple[str, ...]:
    """What a policy is, whatever its strength."""
    return tuple(part.kind for part in combined(policy.typed)) if policy.typed else (policy.name,)


def policy_finding(shared: Shared) -> Finding:
    """Of the study that the first page speaks of."""
    study, audit = shared.overview, shared.audit
    if study is None or not (ranking := rank(study)).policies:
        if not can_simulate(audit) or (study and days_gap(audit)):
            answer, why = (
                "No change can be tested on this log.",
                "A forecast needs a complete record of many users over the same days.",
            )
        elif study:
            answer, why = "None of the changes that were asked for can be tested on this log.", ""
        else:
            answer, why = "Possible changes have not been compared yet.", ""
        return Finding(topic="policies", question=QUESTION, answer=answer, detail=why)
    best, gaps = ranking.policies[0], log_gaps(audit, of_time=True)
    failed = _failed_check(shared, study, best)
    if best.benefit.high >= 0:
        answer, detail = "None of the changes that were tried would clearly help.", ""
    else:
        answer = f"“{best.name}” would help most." if len(ranking.policies) > 1 else f"“{best.name}” would help."
        said = (
            _over_days(study, audit.usage.minutes_per_day)
            if isinstance(study, DayStudy)
            else _in_a_session(study, best)
        )
        detail = " ".join([*said, *_runner_up(ranking)])
    doubt = failed or gaps or ("" if best.benefit.high < 0 else "it could be chance")
    return Finding(
        topic="policies",
        question=QUESTION,
        answer=answer,
        detail=detail,
        certainty=certainty_of(best.benefit.high < 0, is_forecast=True, has_gaps=bool(gaps), failed=bool(failed)),
        basis=f"A forecast, and {doubt}" if doubt else "A forecast from simulated users",
    )


def _failed_check(shared: Shared, study: Study | DayStudy, best: RankedPolicy) -> str:
    experiment = shared.experiments.measured
    if experiment and any(not own.agrees for own in experiment.track_record if own.period == "during"):
        is_tuned = experiment.calibration and experiment.calibration.fits and isinstance(study, DayStudy)
        if not is_tuned:
            return "the simulation missed the trial's result"
    if isinstance(study, Study):
        return "the simulation failed a check" if warnings_of(study) else ""
    # A study over days keeps its sessions' warnings as notes. They bear only on a policy that changes the feed.
    changes_feed = not best.typed or any(not POLICIES[kind].sets for kind in kinds_of(best))
    is_warned = any(note.startswith(("Take care", "Sessions are truncated", "Up to", "Over ")) for note in study.notes)
    return "the simulation failed a check" if changes_feed and is_warned else ""


def _cut(change: Interval, harm: str) -> str:
    return f"end {harm}" if change.mean < -0.9999 else f"cut {harm} by {with_range(change, percent)}"


def _day_of_use(policy: DayPolicy, study: DayStudy) -> float | None:
    """The minutes for each day on which users would come with no policy. A study's own minutes count all days."""
    baseline = study.main.policies[study.baseline]
    minutes = policy.groups.get(study.group, policy)["minutes_per_day"]
    active = baseline.groups.get(study.group, baseline)["active_share"]
    return minutes.mean / active.mean if minutes and active and active.mean else None


def _over_days(study: DayStudy, logged: Interval | None) -> Iterator[str]:
    """`logged` is the minutes on a day of use over the whole log."""
    main, *others = _day_rankings(study)
    best = main.policies[0]
    outcomes = next(own for key, own in study.main.policies.items() if _named(key, own.label).name == best.name)
    yield f"It would {_cut(best.benefit, main.harm)}."
    if (lost := _relative(outcomes["minutes_per_day"])) and lost.mean < 0:
        yield f"The platform would lose {with_range(lost, percent, ' of all time spent')}."
    before, after = (_day_of_use(own, study) for own in (study.main.policies[study.baseline], outcomes))
    if before and after and duration(before) != duration(after):
        day, change = "a day of use", f"would go from {duration(before)} to {duration(after)}"
        if study.group in outcomes.groups:
            yield f"For {selected_users(study.group)}, {day} {change}."
        elif logged and not 1 / _FAR < before / logged.mean < _FAR:
            yield f"By the log's end {day} lasts {duration(before)}, and that would become {duration(after)}."
        else:
            yield f"{sentence_case(day)} {change}."
    if (kept := _relative(outcomes["retention"])) and kept.high < 0 and kept.mean <= -0.005:
        yield f"It would also lose {percent(kept.mean)} of its weekly users."
    for other in others:
        own = other.policies[0]
        if own.name != best.name and own.cost:
            cost = f"{percent(own.cost.mean)} of total time"
            yield f"“{own.name}” would {_cut(own.benefit, other.harm)}, and cost {cost}."


def _in_a_session(study: Study, best: RankedPolicy) -> Iterator[str]:
    main, group = main_of(study), study.config.group_name
    usual = main.policies[study.baseline].groups.get(group, main.policies[study.baseline]).minutes_per_session
    saved = f", which saves {duration(best.benefit.mean * usual.mean)}" if usual else ""
    yield f"The average session would be {with_range(best.benefit, percent, ' shorter')}{saved}."
    if best.cost and is_clear(best.cost) and abs(best.cost.mean) >= 0.005:
        yield f"The platform would lose that time, and users would like the videos {more_or_less(best.cost)}."
    else:
        yield "The platform would lose that time, and users would like the videos about as much as now."


def _runner_up(ranking: Ranking) -> Iterator[str]:
    best, *rest = ranking.policies
    rival = next((own for own in rest if kinds_of(own) != kinds_of(best)), None)
    if rival and rival.benefit.high < 0 and rival.benefit.low <= best.benefit.high:
        is_dearer = ranking.days and rival.minutes.mean < best.minutes.mean
        yield f"“{rival.name}” may help as much{', but would cost more time' if is_dearer else ''}."
