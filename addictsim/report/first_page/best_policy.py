"""The answer to which change would help most, and what it would cost."""

from collections.abc import Iterator

from addictsim.report.first_page import CANNOT_TELL, Finding, RankedPolicy, Ranking, certainty_of
from addictsim.report.first_page.gaps import can_simulate, days_gap, log_gaps
from addictsim.report.first_page.ranking import day_rankings, kinds_of, named, rank, relative
from addictsim.report.first_page.words import duration, is_clear, more_or_less, percent, selected_users, with_range
from addictsim.report.sharing import Shared
from addictsim.stats.intervals import Interval
from addictsim.studies.days.results import MINORS, DayPolicy, DayStudy
from addictsim.studies.policies import POLICIES
from addictsim.studies.results import Study, warnings_of

_ASKED = {"topic": "policies", "question": "Which change would help most, and what would it cost?"}
_FAR = 1.25
"""A forecast day that is this many times longer or shorter than the log's average would only confuse beside it."""


def policy_finding(shared: Shared) -> Finding:
    """Of the study that the first page speaks of."""
    study, audit = shared.overview, shared.audit
    if study is None or not (ranking := rank(study)).policies:
        if not can_simulate(audit) or (study and days_gap(audit)):
            why = "To simulate a change takes a complete record of many users over the same days."
            return Finding(**_ASKED, answer=CANNOT_TELL, detail=why)
        if study:
            return Finding(**_ASKED, answer=CANNOT_TELL, detail="It lacks what the changes that were asked for need.")
        return Finding(**_ASKED, answer="Possible changes have not been compared yet.", detail="")
    best, gaps = ranking.policies[0], log_gaps(audit, of_time=True)
    failed, helps = _failed_check(shared, study, best), best.benefit.high < 0
    certainty = certainty_of(helps, is_forecast=True, has_gaps=bool(gaps), failed=bool(failed))
    source = f"a simulation that {failed}" if failed else f"a log that {gaps}" if gaps else "a simulation"
    if not helps:
        answer, basis = "None of the simulated changes would clearly help.", "A forecast, and it could be chance"
        return Finding(**_ASKED, answer=answer, detail="", certainty=certainty, basis=basis)
    is_weak, is_alone = certainty == "Low confidence", len(ranking.policies) == 1
    verb = ("may help" if is_alone else "looks best") if is_weak else ("would help" if is_alone else "would help most")
    said = _over_days(study, audit.usage.minutes_per_day) if isinstance(study, DayStudy) else _in_a_session(study, best)
    return Finding(
        **_ASKED,
        answer=f"“{best.name}” {verb}{', but the forecast is weak' if is_weak else ''}.",
        detail=" ".join([*said, *_runner_up(ranking)]),
        certainty=certainty,
        basis=f"A forecast from {source}",
    )


def _failed_check(shared: Shared, study: Study | DayStudy, best: RankedPolicy) -> str:
    experiment = shared.experiments.measured
    if experiment and any(not own.agrees for own in experiment.track_record if own.period == "during"):
        is_tuned = experiment.calibration and experiment.calibration.fits and isinstance(study, DayStudy)
        if not is_tuned:
            return "missed the trial's result"
    if isinstance(study, Study):
        is_warned = bool(warnings_of(study))
    else:
        # A study over days keeps its sessions' warnings as notes. They bear only on a policy that changes the feed.
        changes_feed = not best.typed or any(not POLICIES[kind].sets for kind in kinds_of(best))
        openings = ("Take care", "Sessions are truncated", "Up to", "Over ")
        is_warned = changes_feed and any(note.startswith(openings) for note in study.notes)
    return "does not match real sessions well" if is_warned else ""


def _cut(change: Interval, harm: str) -> str:
    return f"remove all {harm}" if change.mean < -0.9999 else f"cut {harm} by {with_range(change, percent)}"


def _day_of_use(policy: DayPolicy, study: DayStudy, group: str) -> float | None:
    """The minutes for each day on which users would come with no policy. A study's own minutes count all days."""
    baseline = study.main.policies[study.baseline]
    minutes = policy.groups.get(group, policy)["minutes_per_day"]
    active = baseline.groups.get(group, baseline)["active_share"]
    return minutes.mean / active.mean if minutes and active and active.mean else None


def _if_kept(policy: DayPolicy, study: DayStudy) -> str:
    share = study.config.compliance
    kept = "nobody gets round it" if share == 1 else f"{percent(share)} of users keep to it"
    if any("as in the experiment" in text for text in policy.assumptions):
        kept = "users keep to it as they did in the trial"
    return f"If {kept}" if study.group else f"If it applies to everyone and {kept}"


def _over_days(study: DayStudy, logged: Interval | None) -> Iterator[str]:
    """`logged` is the minutes on a day of use over the whole log."""
    main, *others = day_rankings(study)
    best, baseline = main.policies[0], study.main.policies[study.baseline]
    outcomes = next(own for key, own in study.main.policies.items() if named(key, own.label).name == best.name)
    yield f"{_if_kept(outcomes, study)}, it would {_cut(best.benefit, main.harm)}."
    if (lost := relative(outcomes["minutes_per_day"])) and lost.mean < 0:
        net = ", after what they make up later" if study.causes.rebound.mean > 0 else ""
        yield f"The platform would lose {with_range(lost, percent, ' of the time that users spend on it')}{net}."
    group = next((own for own in (study.group, MINORS) if own in outcomes.groups), "")
    before, after = (_day_of_use(own, study, group) for own in (baseline, outcomes))
    usual = _day_of_use(baseline, study, "")
    is_usual = logged and usual and 1 / _FAR < usual / logged.mean < _FAR
    if is_usual and before and after and duration(before) != duration(after):
        whose = selected_users(group) if group else "users"
        yield f"On a day when they come, {whose} would go from {duration(before)} to {duration(after)}."
    if (kept := relative(outcomes["retention"])) and kept.high < 0 and kept.mean <= -0.005:
        yield f"{percent(kept.mean)} fewer users would come in a week."
    for other in others:
        own = other.policies[0]
        if own.name != best.name and own.cost:
            cost = f"at a loss of {percent(own.cost.mean)} of users' time"
            yield f"“{own.name}” would {_cut(own.benefit, other.harm)}, {cost}."


def _in_a_session(study: Study, best: RankedPolicy) -> Iterator[str]:
    baseline = study.main.policies[study.baseline]
    usual = baseline.groups.get(study.config.group_name, baseline).minutes_per_session
    saved = f", which saves {duration(best.benefit.mean * usual.mean)}" if usual else ""
    yield f"The average session would be {with_range(best.benefit, percent, ' shorter')}{saved}."
    is_changed = best.cost and is_clear(best.cost) and abs(best.cost.mean) >= 0.005
    liking = more_or_less(best.cost) if is_changed else "about as much as now"
    yield f"The platform would lose that time, and users would like the videos {liking}."


def _runner_up(ranking: Ranking) -> Iterator[str]:
    best, *rest = ranking.policies
    rival = next((own for own in rest if kinds_of(own) != kinds_of(best)), None)
    if rival and rival.benefit.high < 0 and rival.benefit.low <= best.benefit.high:
        is_dearer = ranking.days and rival.minutes.mean < best.minutes.mean
        yield f"“{rival.name}” may do as much{', but the platform would lose more' if is_dearer else ''}."
