"""The first page: each of the reader's questions with its answer, a headline above them and the next step below."""

from collections.abc import Iterator
from typing import NamedTuple

from addictsim.addiction.donations import DONATION_MEASURES
from addictsim.addiction.findings import Audit
from addictsim.addiction.groups import FIXED, FREQUENCY, MINORS
from addictsim.addiction.groups.cohorts import Cohort
from addictsim.experiments.results import Arm, Experiment, MeasuredHabit
from addictsim.report.audit_tables import carryover_gaps, effect_of, is_minors, usage_gaps
from addictsim.report.first_page import Finding, FirstPage, Ranking, certainty_of, words
from addictsim.report.first_page.gaps import EARLIER_VERSION, FULL_LOG, carryover_gap, habit_gap, log_gaps, requests
from addictsim.report.first_page.ranking import parts_of, policy_finding, rank
from addictsim.report.first_page.words import duration, percent, sentence_case, with_range
from addictsim.report.sharing import Shared, is_few
from addictsim.stats.intervals import Interval

_IN_A_SESSION = {
    "reinforcing": (
        "Yes: one long view makes the next view longer.",
        "Watching leads to more watching within a session",
    ),
    "satiating": ("No: one long view makes the next view shorter.", "Watching leads to less watching within a session"),
    "none detected": ("No: one long view barely changes the next.", "Watching does not lead to more within a session"),
}
_ACROSS_DAYS = {
    "habit-forming": ("Yes: more use today leads to more use next week.", "use today builds a habit"),
    "displacing": ("No: more use today leads to less use next week.", "use today lowers use next week"),
    "none detected": ("No: more use today barely changes next week.", "there is no sign of a habit across days"),
}
_CANNOT = "This log cannot tell."
_EXPOSURES = {
    "night_share": "spend {} of their time at night (22:00 to 06:00)",
    "minutes_per_day": "spend {} on a day of use",
    "over_60_share": "go over an hour on {} of their days of use",
}
"""The figures by which a group can be the most exposed."""
_MARKED = 0.25
"""A group other than minors must be above other users by this share. In a large log, tiny gaps are clear too."""


def first_page(shared: Shared) -> FirstPage:
    """A run's findings for a reader who knows no statistics."""
    audit, experiment = shared.audit, shared.experiments.measured
    ranking = rank(shared.overview) if shared.overview else None
    ranking = ranking if ranking and ranking.policies else None
    findings = [_within_a_session(audit), _across_days(shared), _exposure(audit), *_survey(audit)]
    findings += [_trial(experiment)] if experiment else []
    best, was_tried = _worth_trying(ranking, experiment)
    asked = requests(shared, "" if was_tried else best)
    return FirstPage(
        marks=marks(shared),
        headline=_headline(audit),
        scope=_scope(audit),
        alerts=audit.source.alerts,
        findings=[*findings, policy_finding(shared)],
        ranking=ranking,
        next_step=_next_step(shared, best, was_tried, asked),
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
    """What a title must say of the log, and of the users on whom policies were tried."""
    is_sample = getattr(shared.overview, "sample", None)
    return log_marks(shared.audit) + (["Changes simulated on a sample of users"] if is_sample else [])


def _headline(audit: Audit) -> str:
    if audit.quality.too_thin:
        return "This log is too thin to show whether watching leads to more watching"
    session, days = _IN_A_SESSION.get(audit.carryover.verdict), _ACROSS_DAYS.get(audit.habit.verdict)
    if session:
        return f"{session[1]}; {days[1] if days else 'whether it builds a habit is not known'}"
    if days:
        return sentence_case(days[1])
    if minutes := audit.usage.minutes_per_day:
        spent = f"Users spend {duration(minutes.mean)} on a day of use"
        return f"{spent}, but this log cannot show whether use leads to more use"
    if audit.quality.sampled_feed:
        return "This log is too incomplete to show whether watching leads to more watching"
    return "This log cannot show whether watching leads to more watching"


def _scope(audit: Audit) -> str:
    if is_few(audit):
        return "A log of too few users to describe"
    source = audit.source
    rows = f"{audit.views:,} video views" if source.has_videos else f"{audit.sessions:,} sessions"
    what = "Donated histories" if source.donated else f"A log of {rows}"
    named = f"{source.dataset}: {what[0].lower()}{what[1:]}" if source.dataset and not source.donated else what
    return f"{named} from {audit.users:,} users, {words.period(audit)}"


def _measured(is_clear: bool, gaps: str, where: str = "this log") -> dict[str, str]:
    doubt = gaps if is_clear else "it could be chance"
    basis = f"Measured, but {doubt}" if doubt else f"Measured in {where}"
    return {"certainty": certainty_of(is_clear, has_gaps=bool(gaps)), "basis": basis}


def lengthening(effect: Interval) -> Interval:
    """A carry-over as the share by which the next view grows after a view twice as long as expected."""
    # C is a logarithm, so doubling one watch time multiplies the next by two to the power of the effect.
    return Interval(**{end: 2**value - 1 for end, value in effect})


def _within_a_session(audit: Audit) -> Finding:
    asked = {"topic": "session", "question": "Within a session (one sitting), does watching lead to more watching?"}
    if gap := carryover_gap(audit):
        return Finding(**asked, answer=_CANNOT, detail=gap.why)
    test, detail = audit.carryover, ""
    if effect := effect_of(test):
        change, cause = lengthening(effect), "When a video holds someone twice as long as usual,"
        if test.verdict == "none detected":
            detail = f"{cause} the next view changes by {percent(max(-change.low, change.high))} at most."
        else:
            direction = " longer" if effect.mean > 0 else " shorter"
            detail = f"{cause} their next view is {with_range(change, percent, direction)}."
    if (rest := test.rest_of_session_seconds) and words.is_clear(rest):
        detail += f" The rest of the session is {duration(rest.mean / 60)} {'longer' if rest.mean > 0 else 'shorter'}."
    answer = _IN_A_SESSION[test.verdict][0]
    return Finding(**asked, answer=answer, detail=detail.strip(), **_measured(True, log_gaps(audit)))


def _across_days(shared: Shared) -> Finding:
    audit, asked = shared.audit, {"topic": "days", "question": "Across days, does use build a habit?"}
    # An experiment's own start and end would pass for a trend.
    trend = "" if shared.experiments.measured else _trend(audit)
    if gap := habit_gap(shared):
        return Finding(**asked, answer=_CANNOT, detail=f"{gap.why} {trend}".strip())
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
    return Finding(
        **asked, answer=answer, detail=f"{detail} {trend}".strip(), **_measured(True, log_gaps(audit), where)
    )


def _trend(audit: Audit) -> str:
    if not (trend := audit.heavy_trend or audit.trend):
        return ""
    who = "Over the log, the heaviest users'" if audit.heavy_trend else "Over the log, users'"
    if trend.direction == "no clear trend":
        return f"{who} time is neither clearly rising nor falling from week to week."
    kept = audit.usage.retention
    left = (
        f", and {percent(1 - kept.mean)} of the first week's users had left by the last"
        if kept and kept.mean < 0.5
        else ""
    )
    return f"{who} time is {trend.direction} from week to week{left}."


class Exposed(NamedTuple):
    """A group that stands out, and the figure of time spent by which it does."""

    cohort: Cohort
    figure: str


def most_exposed(audit: Audit) -> Exposed | None:
    """Of the groups that are clearly and markedly above other users: minors, or else the one furthest above."""

    def order(own: Exposed) -> tuple[bool, bool, float]:
        gap = own.cohort.usage_gaps[own.figure]
        # By the interval's lower end, so that a small group does not lead by chance. Long days can be rare, and then
        # any gap in them is a large ratio.
        excess = gap.difference.low / max(gap.others, 1e-9) if own.figure != "over_60_share" else 0.0
        return is_minors(own.cohort), own.cohort.attribute in FIXED, excess

    def is_marked(own: Exposed) -> bool:
        gap = own.cohort.usage_gaps[own.figure]
        return gap.difference.mean > (0 if is_minors(own.cohort) else _MARKED * gap.others)

    above = (Exposed(*own) for own in usage_gaps(audit) if own[1] in _EXPOSURES)
    return max(filter(is_marked, above), key=order, default=None)


def heaviest(audit: Audit) -> Cohort | None:
    """The band of users who come most, if they also stay clearly longer on a day of use."""
    bands, usual = [own for own in audit.groups if own.attribute == FREQUENCY], audit.usage.minutes_per_day
    minutes = bands[-1].usage.minutes_per_day if bands else None
    return bands[-1] if minutes and usual and minutes.low > usual.mean else None


def say_figure(figure: str, value: float) -> str:
    """A figure of time spent."""
    return duration(value) if figure == "minutes_per_day" else percent(value)


def _exposure(audit: Audit) -> Finding:
    asked = {"topic": "exposure", "question": "Who is most exposed to long or night-time use?"}
    answer, said, gaps = "", [], log_gaps(audit, of_time=True)
    if exposed := most_exposed(audit):
        cohort, figure = exposed
        own, others = getattr(cohort.usage, figure).mean, cohort.usage_gaps[figure].others
        answer, what = words.group(cohort.attribute, cohort.group), _EXPOSURES[figure].format(say_figure(figure, own))
        said.append(f"They {what}, against {say_figure(figure, others)} for other users.")
    pulled = [] if carryover_gap(audit) else [pair for pair in carryover_gaps(audit) if (pair[0].effect or 0) > 0]
    if pair := min(pulled, key=lambda pair: pair[0].group != MINORS, default=None):
        who, other = (words.group(own.attribute, own.group) for own in pair)
        answer = answer or who
        high, low = (
            words.more_or_less(own and lengthening(own), ("shorter", "longer")) for own in map(effect_of, pair)
        )
        whose = "their next view" if who == answer else f"the next view of {who}"
        against = (
            f"with no clear effect on {other}" if low in ("unclear", "no change") else f"against {low} for {other}"
        )
        said.append(f"After a gripping video, {whose} is {high}, {against}.")
    if not answer and (heavy := heaviest(audit)) and (minutes := heavy.usage.minutes_per_day):
        answer = "the users who come most often"
        size = f"They are {percent(heavy.users / audit.users)} of users"
        said.append(f"{size}, and {_EXPOSURES['minutes_per_day'].format(duration(minutes.mean))}.")
    certainty = _measured(True, gaps)
    if not answer:
        tested = [gap for cohort in audit.groups for name, gap in cohort.usage_gaps.items() if name in _EXPOSURES]
        if not tested:
            why = "" if is_few(audit) else "It has no groups of users that can be compared."
            return Finding(**asked, answer=_CANNOT, detail=" ".join(filter(None, [why, *_everyone(audit)])))
        answer = "no group stands out much"
        if any(gap.difference.high > _MARKED * gap.others for gap in tested):
            certainty = {"certainty": certainty_of(False), "basis": "Measured, but chance could hide a gap"}
    detail = " ".join([*said, *_everyone(audit)])
    return Finding(**asked, answer=f"{sentence_case(answer)}.", detail=detail, **certainty)


def _everyone(audit: Audit) -> Iterator[str]:
    usage = audit.usage
    if usage.minutes_per_day:
        long = usage.over_60_share and f", and over an hour on {percent(usage.over_60_share.mean)} of such days"
        yield f"Users as a whole spend {duration(usage.minutes_per_day.mean)} on a day of use{long or ''}."
    elif usage.night_share:
        yield f"Users as a whole {_EXPOSURES['night_share'].format(percent(usage.night_share.mean))}."
    if not audit.minors.assessed:
        yield "The log cannot say how users under 18 fare."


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
    yield Finding(**asked, answer=answer, detail=detail, **_measured(bool(clear), log_gaps(audit)))


def arm_name(label: str, arm: Arm) -> str:
    """The policy that an arm ran, or else its own name."""
    return " with ".join(part.plain_name for part in parts_of(arm.policy or "")) or label


def _trial(experiment: Experiment) -> Finding:
    asked = {"topic": "experiment", "question": "What did the trial on users show?"}
    if experiment.broken:
        why = "Its groups cannot be compared fairly, so its results are not used."
        return Finding(**asked, answer="The trial is broken, and gets no verdict.", detail=why)
    label, arm = min(experiment.arms.items(), key=lambda own: own[1].during["minutes_per_day"].change.mean)
    during, is_clear = arm.during["minutes_per_day"], arm.verdict != "no clear change"
    name = arm_name(label, arm)
    if is_clear:
        share = f" by {percent(during.relative.mean)}" if during.relative else ""
        answer = f"“{name}” {'cut' if during.change.mean < 0 else 'raised'} daily use{share}."
        said = [f"That is {with_range(during.change, duration, ' a day for each user')}."]
    else:
        answer, said = f"“{name}” made no clear difference to daily use.", []
    if (kept := (arm.after or arm.during).get("retention")) and kept.change.high < 0 and kept.relative:
        said.append(f"It drove away {percent(kept.relative.mean)} of users.")
    if len(experiment.arms) > 1:
        said.append(f"Of the {len(experiment.arms)} changes that were tested, it left use lowest.")
    for own in experiment.track_record:
        if (own.arm, own.period) == (label, "during"):
            said.append(f"The simulation {'had' if own.agrees else 'had not'} forecast this.")
    said += ["The trial is still running."] if experiment.running else []
    return Finding(**asked, answer=answer, detail=" ".join(said), **_measured(is_clear, "", "a trial"))


def _worth_trying(ranking: Ranking | None, experiment: Experiment | None) -> tuple[str, bool]:
    """The name of the policy that helps most, if any clearly helps, and whether the experiment ran it."""
    if not ranking or (best := ranking.policies[0]).benefit.high >= 0:
        return "", False
    arms = experiment.arms.values() if experiment and not experiment.broken else ()
    return best.name, any(best.typed and parts_of(arm.policy or "") == parts_of(best.typed) for arm in arms)


def _next_step(shared: Shared, best: str, was_tried: bool, asked: list[str]) -> str:
    audit, experiment = shared.audit, shared.experiments.measured
    ready = " The report has the request, ready to send." if asked else ""
    if EARLIER_VERSION in (carryover_gap(audit), habit_gap(shared)):
        return "Have the analyst repeat the audit with the current version, before you decide anything."
    if experiment and experiment.broken:
        return "Ask the platform to find the fault in the trial, which the report describes, and then to repeat it."
    if was_tried:
        return f"Decide on “{best}” by the trial's result, which outweighs the forecast."
    if best:
        trial = f"Before making it a rule, ask the platform to try “{best}” on randomly chosen users for two weeks."
        settles = ", and a large trial would show whether use builds a habit" if habit_gap(shared) else ""
        return f"{trial} That would measure its real effect{settles}.{ready}"
    can_simulate = not (audit.quality.too_thin or audit.source.donated or audit.quality.sampled_feed)
    if can_simulate and not shared.overview:
        rest = f" Meanwhile, ask the platform for what the log lacks.{ready}" if asked else ""
        return f"Have the analyst simulate possible changes, such as a daily limit, on this log.{rest}"
    if FULL_LOG in asked:
        log = "a complete log: every video shown to a random sample of users over four weeks"
        return f"Ask the platform for {log}. This one is evidence neither of harm nor of safety.{ready}"
    rest = f" Also ask the platform for what the log lacks.{ready}" if asked else ""
    return f"Have the analyst simulate stricter or other changes.{rest}"
