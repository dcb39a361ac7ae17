"""The first page: each of the reader's questions with its answer, a headline above them and the next step below."""

from collections.abc import Iterator

from addictsim.addiction.donations import DONATION_MEASURES
from addictsim.addiction.findings import Audit
from addictsim.experiments.results import Experiment, MeasuredHabit
from addictsim.report.audit_tables import effect_of
from addictsim.report.first_page import CANNOT_TELL, Finding, FirstPage, measured, words
from addictsim.report.first_page.best_policy import policy_finding
from addictsim.report.first_page.exposure import exposure_finding
from addictsim.report.first_page.gaps import EARLIER_VERSION, carryover_gap, habit_gap, log_gaps, plain_alerts
from addictsim.report.first_page.next_step import arm_name, next_step
from addictsim.report.first_page.ranking import rank
from addictsim.report.first_page.words import duration, lengthening, percent, sentence_case, with_range
from addictsim.report.sharing import Shared, is_few
from addictsim.stats.intervals import Interval

_SLIGHT = 0.02
_IN_A_SESSION = {
    "reinforcing": (
        "Yes: one long view makes the next {}longer.",
        "watching leads to {}more watching within a session",
    ),
    "satiating": ("No: one long view makes the next {}shorter.", "watching leads to {}less watching within a session"),
    "none detected": ("No: one long view barely changes the next.", "watching does not lead to more within a session"),
}
"""The answer and the headline for each verdict. {} is where "slightly" may go."""
_ACROSS_DAYS = {
    "habit-forming": ("Yes: more use today leads to more use next week.", "use today builds a habit"),
    "displacing": ("No: more use today leads to less use next week.", "use today lowers use next week"),
    "none detected": ("No: more use today barely changes next week.", "there is no sign of a habit across days"),
}


def first_page(shared: Shared) -> FirstPage:
    """A run's findings for a reader who knows no statistics."""
    audit, experiment = shared.audit, shared.experiments.measured
    ranking = rank(shared.overview) if shared.overview else None
    ranking = ranking if ranking and ranking.policies else None
    findings = [_within_a_session(audit), _across_days(shared), exposure_finding(audit), *_survey(audit)]
    findings += [_trial(experiment)] if experiment else []
    step, asked = next_step(shared, ranking)
    return FirstPage(
        marks=marks(shared),
        headline=_headline(audit),
        scope=_scope(audit),
        alerts=plain_alerts(audit),
        findings=[*findings, policy_finding(shared)],
        ranking=ranking,
        next_step=step,
        requests=asked,
    )


def log_marks(audit: Audit) -> list[str]:
    """Whether a log is synthetic, filtered or a sample."""
    filters = " and ".join(map(words.condition, audit.source.filters))
    is_described = any(words.condition(text) != text for text in audit.source.filters)
    found = {
        "Synthetic data, not real users": audit.source.synthetic,
        f"Part of the log: only rows {'where' if is_described else 'that meet'} {filters}": bool(filters),
        "Only a sample of each user's views": audit.quality.sampled_feed and not is_few(audit),
    }
    return [mark for mark, applies in found.items() if applies]


def marks(shared: Shared) -> list[str]:
    """What a title must say of the log, and of the part of it on which policies were simulated."""
    is_sample = getattr(shared.overview, "sample", None)
    return log_marks(shared.audit) + (["Changes simulated on a sample of the log"] if is_sample else [])


def _headline(audit: Audit) -> str:
    finding = _main_finding(audit)
    return (
        f"In this made-up log, {finding}" if audit.source.synthetic and "log" not in finding else sentence_case(finding)
    )


def _main_finding(audit: Audit) -> str:
    more = "watching leads to more watching" if audit.source.has_videos else "use leads to more use"
    if audit.quality.too_thin:
        return f"this log is too thin to show that {more}, or to rule it out"
    if carryover_gap(audit) == EARLIER_VERSION:
        return f"this audit of the log is out of date, and does not show whether {more}"
    session, days = _IN_A_SESSION.get(audit.carryover.verdict), _ACROSS_DAYS.get(audit.habit.verdict)
    if session:
        within = session[1].format("slightly " if _is_slight(audit) else "")
        return f"{within}; {days[1] if days else 'whether it builds a habit is not known'}"
    if days:
        return days[1]
    if audit.usage.minutes_per_day:
        return f"this log shows how long people use the app, but not whether {more}"
    return f"this log is too incomplete to show that {more}, or to rule it out"


def _scope(audit: Audit) -> str:
    if is_few(audit):
        return "Based on a log of too few users to describe"
    source = audit.source
    rows = f"{audit.views:,} video views" if source.has_videos else f"{audit.sessions:,} sessions"
    what = "the donated viewing histories of" if source.donated else f"a log that records {rows} by"
    named = f", from the public data set {source.dataset}" if source.dataset and not source.donated else ""
    return f"Based on {what} {audit.users:,} users, {words.period(audit)}{named}"


def _session_minutes(audit: Audit) -> float | None:
    minutes, sessions = audit.usage.minutes_per_day, audit.usage.sessions_per_day
    return minutes.mean / sessions.mean if minutes and sessions and sessions.mean else None


def _is_slight(audit: Audit) -> bool:
    """Whether one gripping video surely changes a session by less than `_SLIGHT` of its length."""
    rest, minutes = audit.carryover.rest_of_session_seconds, _session_minutes(audit)
    return bool(rest and minutes and max(-rest.low, rest.high) < _SLIGHT * 60 * minutes)


def _within_a_session(audit: Audit) -> Finding:
    use = "watching" if audit.source.has_videos or audit.source.donated else "use"
    asked = {"topic": "session", "question": f"Within a session (one sitting), does {use} lead to more {use}?"}
    if gap := carryover_gap(audit):
        return Finding(**asked, answer=CANNOT_TELL, detail=gap.why)
    test, said = audit.carryover, []
    if effect := effect_of(test):
        change, cause = lengthening(effect), "When a video holds a user twice as long as they would usually watch,"
        if test.verdict == "none detected":
            said.append(f"{cause} their next view changes by {percent(max(-change.low, change.high))} at most.")
        else:
            direction = " longer" if effect.mean > 0 else " shorter"
            said.append(f"{cause} their next view is {with_range(change, percent, direction)}.")
    if (rest := test.rest_of_session_seconds) and words.is_clear(rest):
        usual = f", and a session averages {duration(minutes)}" if (minutes := _session_minutes(audit)) else ""
        size = f"adds {duration(rest.mean / 60)} to" if rest.mean > 0 else f"takes {duration(rest.mean / 60)} off"
        said.append(f"Each such video {size} the rest of the session{usual}.")
    answer = _IN_A_SESSION[test.verdict][0].format("slightly " if _is_slight(audit) else "")
    return Finding(**asked, answer=answer, detail=" ".join(said), **measured(True, log_gaps(audit)))


def _across_days(shared: Shared) -> Finding:
    audit, asked = shared.audit, {"topic": "days", "question": "Across days, does use build a habit?"}
    # An experiment's own start and end would pass for a trend.
    trend = "" if shared.experiments.measured else _trend(audit)
    if gap := habit_gap(shared):
        return Finding(**asked, answer=CANNOT_TELL, detail=f"{gap.why} {trend}".strip())
    habit, detail = audit.habit, ""
    if effect := habit.interval:
        ten = Interval(**{end: 10 * value for end, value in effect})
        if habit.verdict == "none detected":
            detail = f"Ten more minutes today change the next week by {duration(max(-ten.low, ten.high))} at most."
        else:
            direction = " more" if ten.mean > 0 else " less"
            detail = f"Ten more minutes today cause {with_range(ten, duration, direction)} over the next week."
    where = "a trial" if isinstance(habit, MeasuredHabit) else "this log"
    answer = _ACROSS_DAYS[habit.verdict][0]
    return Finding(**asked, answer=answer, detail=f"{detail} {trend}".strip(), **measured(True, log_gaps(audit), where))


def _trend(audit: Audit) -> str:
    if (kept := audit.usage.retention) and kept.mean < 0.5:
        left = f"{percent(1 - kept.mean)} of those who came in the log's first week no longer came in its final week"
        return f"Most users stopped: {left}. That does not rule out a habit in the rest."
    if not (trend := audit.heavy_trend or audit.trend):
        return ""
    course = "neither clearly rising nor falling" if trend.direction == "no clear trend" else trend.direction
    return f"Over the log, {'the heaviest ' if audit.heavy_trend else ''}users' time is {course} from week to week."


def _survey(audit: Audit) -> Iterator[Finding]:
    if not (audit.donation and audit.donation.associations):
        return
    asked = {"topic": "survey", "question": "Does use go with the survey's answers?"}
    clear = [own for own in audit.donation.associations if words.is_clear(own.estimate)]
    answer, detail = "No link is clear.", ""
    if strongest := max(clear, key=lambda own: abs(own.estimate.mean), default=None):
        column, measure = strongest.column.replace("_", " "), DONATION_MEASURES[strongest.measure].words
        answer = f"Yes: most clearly for “{column}”."
        detail = f"People with a higher score on it tend to be {'higher' if strongest.estimate.mean > 0 else 'lower'}"
        detail += f" in {measure}. That does not show which causes which."
    yield Finding(**asked, answer=answer, detail=detail, **measured(bool(clear), log_gaps(audit)))


def _trial(experiment: Experiment) -> Finding:
    asked = {"topic": "experiment", "question": "The platform ran a trial on randomly chosen users. What happened?"}
    if experiment.broken:
        why = "Its groups cannot be compared fairly, so its results are not used."
        return Finding(**asked, answer="The trial is broken, and gets no verdict.", detail=why)
    label, arm = min(experiment.arms.items(), key=lambda own: own[1].during["minutes_per_day"].change.mean)
    during, is_clear = arm.during["minutes_per_day"], arm.verdict != "no clear change"
    name = arm_name(label, arm)
    if is_clear:
        share = f" by {percent(during.relative.mean)}" if during.relative else ""
        answer = f"“{name}” {'cut' if during.change.mean < 0 else 'raised'} daily use{share}."
        said = [f"For the {arm.users:,} users who had it, that is {with_range(during.change, duration, ' a day')}."]
    else:
        answer, said = f"“{name}” made no clear difference to daily use.", []
    if (kept := (arm.after or arm.during).get("retention")) and kept.change.high < 0 and kept.relative:
        said.append(f"It drove away {percent(kept.relative.mean)} of users.")
    if len(experiment.arms) > 1:
        said.append(f"Of the {len(experiment.arms)} changes that were tested, it left use lowest.")
    for own in experiment.track_record:
        if (own.arm, own.period) == (label, "during"):
            said.append(f"A simulation made without the trial's results {'agrees' if own.agrees else 'missed this'}.")
    said += ["The trial is still running."] if experiment.running else []
    return Finding(**asked, answer=answer, detail=" ".join(said), **measured(is_clear, "", "a trial"))
