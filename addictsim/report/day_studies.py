"""The sentences and tables of a study over days, and of the forecast of the log's last week."""

from collections.abc import Iterator
from dataclasses import dataclass

from addictsim.addiction.days.outcomes import DAY_OUTCOMES
from addictsim.evaluation import Evaluation
from addictsim.report import Cell, Table, change_spec
from addictsim.stats.intervals import Interval
from addictsim.studies.days.results import MINORS, Cause, DayOutcomes, DayPolicy, DayStudy

EVERYONE = "everyone"
_FORECASTS = {"recent": "The user's last two weeks", "boosted": "LightGBM", "fast": "The simulator"}
_LISTED_POLICIES = 4
_WORTH_NAMING = 0.1
"""A policy must remove this share of a harm to be named for its relief. The mildest ones cost little and do little."""


def policies_of(study: DayStudy) -> list[DayPolicy]:
    """The first simulator's, without the baseline."""
    return list(study.main.policies.values())[1:]


def audiences(policy: DayPolicy) -> dict[str, DayOutcomes]:
    """A policy's outcomes for everyone and for each group."""
    return {EVERYONE: policy, **policy.groups}


@dataclass(frozen=True)
class Relief:
    """A harm that policies are meant to reduce."""

    words: str
    outcome: str
    audience: str

    def of(self, policy: DayPolicy) -> Interval | None:
        """The policy's change in it."""
        return audiences(policy)[self.audience].change(self.outcome)


def reliefs(study: DayStudy) -> list[Relief]:
    """Night minutes and long days: the latter of minors where the log shows them, and both of the study's group."""
    baseline = study.main.policies[study.baseline]
    treated = study.group if study.group in baseline.groups else EVERYONE
    found = []
    for outcome, audience in ("night_minutes_per_day", treated), ("over_60_share", MINORS):
        whose = audience if audience in baseline.groups else treated
        level, words = audiences(baseline)[whose][outcome], DAY_OUTCOMES[outcome].heading.lower()
        if level and level.mean > 0:
            found.append(Relief(words if whose == EVERYONE else f"{words} ({whose})", outcome, whose))
    return found


def day_study_sentences(study: DayStudy) -> list[str]:
    """The findings in plain words."""
    baseline, policies = study.main.policies[study.baseline], policies_of(study)
    period = f"Over the {study.days} days" if study.days > 1 else "On the day"
    lines = [
        f"{period} after the log, with no change, its {study.users:,} users would watch "
        f"{baseline['minutes_per_day']:.1f} minutes a day."
    ]
    if study.group:
        lines.append(f"The policies apply only to users with {study.group}.")
    if len(policies) > _LISTED_POLICIES:
        lines.append(f"Of {len(policies)} policies, these {_LISTED_POLICIES} cut the most time.")
    largest = sorted(policies, key=_time_saved, reverse=True)[:_LISTED_POLICIES]
    lines += [_policy_sentence(policy, study.group) for policy in policies if policy in largest]
    if len(policies) > 1:
        lines += [_best_sentence(study, relief) for relief in reliefs(study)]
    return lines + day_study_notes(study)


def day_study_notes(study: DayStudy) -> list[str]:
    """What the figures rest on, and what is missing."""
    policies, causes = policies_of(study), study.causes
    lines = [_rebound_sentence(causes.rebound), _habit_sentence(causes.habit)] if policies else []
    if policies:
        assumed = dict.fromkeys(text for policy in policies for text in policy.assumptions)
        lines.append(" ".join([*assumed, "Nobody is assumed to quit in protest: only an experiment can show that."]))
    by_reason: dict[str, list[str]] = {}
    for label, reason in study.untestable.items():
        by_reason.setdefault(reason, []).append(label)
    lines += [f"This log cannot test {'; '.join(labels)}, as {reason}." for reason, labels in by_reason.items()]
    lines += [f"{DAY_OUTCOMES[name].heading} are left out, as {reason}." for name, reason in study.withheld.items()]
    return lines + study.notes


def _time_saved(policy: DayPolicy) -> float:
    change = policy.change("minutes_per_day")
    return -change.mean if change else 0.0


def _policy_sentence(policy: DayPolicy, group: str) -> str:
    own = policy.groups.get(group, policy)
    change, parts = own.change("minutes_per_day"), own.parts
    if not (change and parts) or change.low == change.high == 0:
        return f"{policy.label} changes nothing."
    whom = "" if own is policy else f" for the group, and {policy.change('minutes_per_day'):+z.2f} over everyone"
    return (
        f"{policy.label}: {change:+z.2f} minutes a day{whom}. The policy itself makes {parts.cut.mean:+z.2f} of that, "
        f"rebound {parts.rebound.mean:+z.2f} and habit {parts.habit.mean:+z.2f}."
    )


def _best_sentence(study: DayStudy, relief: Relief) -> str:
    level = audiences(study.main.policies[study.baseline])[relief.audience][relief.outcome]
    gains = {
        policy.label: (-change.mean / level.mean, _time_saved(policy))
        for policy in policies_of(study)
        if level and (change := relief.of(policy)) and change.high < 0 and -change.mean >= _WORTH_NAMING * level.mean
    }
    if not gains:
        return f"No policy clearly lowers {relief.words} by a tenth or more."

    def described(label: str) -> str:
        share, minutes = gains[label]
        return f"{label}, which removes {share:.0%} and changes everyone's time by {-minutes:+z.2f} minutes a day"

    cheapest = min(gains, key=lambda label: gains[label][1] / gains[label][0])
    most = min(gains, key=lambda label: (-round(gains[label][0], 2), gains[label][1]))
    also = "" if most == cheapest else f" The most relief comes from {described(most)}."
    return f"For {relief.words}, the most relief for each minute lost comes from {described(cheapest)}.{also}"


def _rebound_sentence(rebound: Cause) -> str:
    if rebound.source == "unknown":
        return (
            "This log cannot show how much time users make up by coming back sooner. The figures assume none, and "
            "their ranges run to all of it."
        )
    source = "the experiment" if rebound.source == "experiment" else "the luck of the feed"
    vague = " That is little more than a guess, and the ranges span it." if rebound.is_open else ""
    return f"Users make up {rebound:z.0%} of lost time by coming back sooner, going by {source}.{vague}"


def _habit_sentence(habit: Cause) -> str:
    span = f"{habit.low:+z.2f} to {habit.high:+z.2f} minutes in the next week for each minute today"
    if habit.mean == 0 and habit.is_open:
        return f"This log cannot show whether use forms a habit. The figures assume none, and their ranges span {span}."
    source = "the experiment" if habit.source == "experiment" else "the luck of the feed"
    return f"Habit counts for {habit.mean:+z.2f}, going by {source}, and the ranges span {span}."


def day_study_tables(study: DayStudy) -> dict[str, Table]:
    """The main table first."""
    shown = {name: own for name, own in DAY_OUTCOMES.items() if name not in study.withheld}
    levels = {own.heading: own.spec for own in shown.values()}
    changes = {f"Change in {own.heading.lower()}": change_spec(own.spec) for own in shown.values()}
    keys = {"For": "", "Policy": ""}
    rows = list(_by_audience(study))
    changed = [(start, own) for start, own in rows if own.parts]
    causes = dict.fromkeys(("The policy itself", "Rebound", "Habit", "Change in minutes a day"), "+z.2f")
    found = reliefs(study)
    trade_off = {f"Change in {own.words}": change_spec(DAY_OUTCOMES[own.outcome].spec) for own in found}
    trade_off |= {"Change in everyone's minutes a day": "+z.2f", "Change in retention": "+z.1pt"}
    return {
        "days_changes": Table(keys | changes, [[*start, *map(own.change, shown)] for start, own in changed], True),
        "days_causes": Table(
            keys | causes,
            [[*start, *dict(own.parts or {}).values(), own.change("minutes_per_day")] for start, own in changed],
            True,
        ),
        "days_trade_off": Table(
            {"Policy": ""} | trade_off,
            [
                [p.label, *(own.of(p) for own in found), p.change("minutes_per_day"), p.change("retention")]
                for p in sorted(policies_of(study), key=_time_saved)
            ],
        ),
        "days_levels": Table(
            keys | {"Users": ""} | levels,
            [[*start, own.users, *(own[name] for name in shown)] for start, own in rows],
            True,
        ),
        "days_by_day": Table(
            keys | {"Outcome": "", "Day": "", "Level": "", "Change": ""},
            [
                [*start, DAY_OUTCOMES[name].heading, day, estimate, estimate.change]
                for start, own in rows
                for name, estimates in own.by_day.items()
                for day, estimate in enumerate(estimates, 1)
            ],
        ),
    }


def day_study_short(study: DayStudy) -> Table:
    """Each policy's change in minutes, by its cause."""
    return day_study_tables(study)["days_causes"]


def _by_audience(study: DayStudy) -> Iterator[tuple[list[Cell], DayOutcomes]]:
    """Other simulators differ only in what a feed does, so they add only those policies."""
    for audience in audiences(study.main.policies[study.baseline]):
        for policy in study.main.policies.values():
            yield [audience, policy.label], audiences(policy)[audience]
        for simulator, found in list(study.simulators.items())[1:]:
            for policy in list(found.policies.values())[1:]:
                yield [audience, f"{policy.label}, by {simulator}"], audiences(policy)[audience]


def week_sentences(evaluation: Evaluation) -> list[str]:
    """How well the log's last week was forecast."""
    if not (own := evaluation.days.get("fast")):
        return []

    def against(name: str) -> str:
        gap, theirs = own.versus[name].get("crps"), evaluation.days[name].crps
        if gap is None or gap.low <= 0 <= gap.high:
            return "not clearly different from"
        return f"{abs(gap.mean) / theirs:.1%} {'lower' if gap.mean < 0 else 'higher'} than"

    lines = [
        f"Forecasting each user's minutes in the log's last week, the simulator's error is {against('recent')} that of "
        f"the user's own last two weeks, and {against('boosted')} LightGBM's."
    ]
    if total := own.total_ratio:
        lines.append(f"It forecast {total:.0%} of the week's real total.")
    return [" ".join(lines)]


def week_tables(evaluation: Evaluation) -> dict[str, Table]:
    """The scores of each forecast."""
    columns = {"Forecast": "", "Error in minutes a day (CRPS)": ".3f", "Days inside the 80% range": ".1%"}
    columns |= {"Week's total, of the real one": ".1%", "Error in hours to return (CRPS)": ".2f"}
    columns |= {"Error in who stays (Brier)": ".4f", "Users forecast to come": ".1%", "Users who came": ".1%"}
    rows: list[list[Cell]] = []
    for name, own in evaluation.days.items():
        crps, returns, staying = (own.intervals.get(error) for error in ("crps", "return_crps_hours", "active_brier"))
        shares = own.active_share, own.real_active_share
        rows.append([_FORECASTS[name], crps, own.coverage_80, own.total_ratio, returns, staying, *shares])
    return {"week_errors": Table(columns, rows)}
