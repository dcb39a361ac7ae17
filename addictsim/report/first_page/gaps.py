"""What keeps a log from answering, and what to ask the platform for so that it could."""

import re
from typing import NamedTuple

from addictsim.addiction.days.outcomes import WEEK
from addictsim.addiction.findings import Audit
from addictsim.experiments.results import MeasuredHabit
from addictsim.report.first_page.words import count
from addictsim.report.sharing import Shared, is_few
from addictsim.stats.small_groups import MIN_USERS


class Gap(NamedTuple):
    """Why a question is open."""

    why: str
    request: str = ""
    """Empty where the platform cannot help."""


# Sizes are in words, as the report of a log of few users holds no figure.
FULL_LOG = (
    "A complete viewing log for a random sample of at least a thousand users, over four weeks in a row. It needs one "
    "row for every video shown, with a code for the user, a code for the video, the exact start time, the seconds "
    "watched and the video's length. Leave out users if you must, but none of a chosen user's views."
)
_TRIAL = (
    "A new trial, which would restrict some real users. Choose some {}, and give a random half of them {} for two "
    "weeks. Send who was in which half, including those who stopped coming, and their log from two weeks before the "
    "trial until a week after."
)
_ORDER = "The exact start time of every view, to the second or better, so that the order of the videos is known."
_RANDOM = (
    "A log in which some videos were picked at random and are marked as such, with the part of the app in which each "
    "view took place, such as the feed or search."
)
_SHARED_VIDEOS = "A log of more users from the same region and period, so that several of them see the same videos."
_AGES = "Each user's age, with enough users under 18 for them to be reported as a group."
_ZONES = "Each user's time zone, so that night-time use and a curfew can be assessed."
_ACTIVE = "For each session, the time in which the user was active, as some sessions seem to have been left running."
_TOPICS = "Each video's topic or category, so that changes to the mix of videos can be tested."
EARLIER_VERSION = Gap("This report comes from an earlier version of the software, which did not measure it.")
_FEW = Gap(f"The log has fewer than {MIN_USERS} users, so any figure could expose a person.", FULL_LOG)
_SAMPLED = Gap("It holds only a few of the videos that each user watched, so what came next is not known.", FULL_LOG)
_DONATED = Gap("Donated histories show when videos were opened, but not what caused it.", FULL_LOG)
_MANY = 0.2
"""A fault that touches this share of the views is named as the cause."""


def _of_whole_log(audit: Audit) -> Gap | None:
    if is_few(audit):
        return _FEW
    if audit.source.donated:
        return _DONATED
    return _SAMPLED if audit.quality.sampled_feed else None


def carryover_gap(audit: Audit) -> Gap | None:
    """Why the log cannot say whether one view lengthens the next, if it cannot."""
    test, quality = audit.carryover, audit.quality
    if test.verdict != "inconclusive" and not quality.too_thin:
        return None
    if gap := _of_whole_log(audit):
        return gap
    if not audit.source.has_videos:
        return Gap("It records only when each session started and ended.", FULL_LOG)
    if quality.too_thin or (quality.one_view_session_share > 0.5 and not test.views_needed):
        return Gap("Too few of the log's sessions have more than one video.", FULL_LOG)
    if test.reason.endswith("Run it again."):
        return EARLIER_VERSION
    if any(check.passed is False and check.name != "strength" for check in test.checks):
        return Gap("The log cannot separate what the videos do from users' moods and choices.", _RANDOM)
    if quality.tied_share > _MANY:
        return Gap("The log does not show in which order the videos were watched.", _ORDER)
    if test.views_needed:
        needed = count(test.views_needed)
        return Gap(
            f"The log is too small: it would take about {needed} views.",
            f"The same log for more users, with about {needed} views in all and none of a chosen user's left out.",
        )
    if quality.seen_once_share > _MANY:
        return Gap("Too few of the videos were seen by more than one user.", _SHARED_VIDEOS)
    return Gap("The log has too few usable views.", FULL_LOG)


def habit_gap(shared: Shared) -> Gap | None:
    """Why the log cannot say whether use today causes use next week, if it cannot."""
    audit, habit, experiment = shared.audit, shared.audit.habit, shared.experiments.measured
    if habit.verdict != "inconclusive":
        return None
    if gap := _of_whole_log(audit):
        return Gap(
            "A habit can be measured only from each user's complete days." if gap is _SAMPLED else gap.why, _TRIAL
        )
    if experiment and isinstance(habit, MeasuredHabit):
        return Gap(
            "The trial described below shows what a change does at the time, but is too small to show what lasts.",
            _TRIAL,
        )
    if not audit.source.has_videos:
        return Gap("Session times alone cannot separate a habit from changes in people's lives.", _TRIAL)
    if habit.reason.endswith("Run it again.") and not audit.quality.too_thin:
        return EARLIER_VERSION
    if not audit.whole_days or audit.whole_days.count <= WEEK:
        return Gap("The log is too short to follow users for a week.", _TRIAL)
    if habit.views_needed:
        trial = "a larger or longer trial" if experiment else "a trial"
        return Gap(f"It would take {trial}, or a log of about {count(habit.views_needed)} views.", _TRIAL)
    return Gap("The log cannot separate a habit from changes in people's lives. A trial could.", _TRIAL)


def days_gap(audit: Audit) -> Gap | None:
    """Why no policy can be tried on whole days, if none can."""
    if gap := _of_whole_log(audit):
        return gap
    if "minutes_per_day" in audit.usage_withheld:
        return Gap("The log does not give each user's whole day.", FULL_LOG)
    if audit.habit.reason.endswith("Run it again.") and not audit.quality.too_thin:
        return EARLIER_VERSION
    if not audit.whole_days or audit.whole_days.count < WEEK:
        return Gap("The log covers less than a week.", FULL_LOG)
    return None


def can_simulate(audit: Audit) -> bool:
    """Whether a study of sessions or over days would be worth making."""
    return not days_gap(audit) or (audit.source.has_videos and not (audit.quality.too_thin or _of_whole_log(audit)))


def is_overstated(audit: Audit) -> bool:
    """Whether sessions that were left running count for longer than they can have been used."""
    return any("may be overstated" in alert for alert in audit.source.alerts)


def plain_alerts(audit: Audit) -> list[str]:
    """The log's alerts without their lists of reasons, and without those that change no figure of the first page."""
    elsewhere = ("were merged with it", " changes within ", "may be overstated")
    kept = [alert for alert in audit.source.alerts if not any(words in alert for words in elsewhere)]
    return [re.sub(r"(?s)(were dropped) \(.*\)\.$", r"\1. The appendix says why.", alert) for alert in kept]


def log_gaps(audit: Audit, of_time: bool = False) -> str:
    """What weakens a result, to end the words "a log that". Some gaps bear only on results `of_time` spent."""
    kinds = {caution.kind for caution in audit.quality.cautions}
    faults = {
        "only estimates watch times": audit.source.donated or "watch from gaps" in kinds,
        "is only a sample": of_time and audit.quality.sampled_feed,
        "may overstate time": of_time and is_overstated(audit),
        "has few users": "few users" in kinds,
    }
    return next((words for words, applies in faults.items() if applies), "")


def requests(shared: Shared, to_try: str = "", whom: str = "") -> list[str]:
    """What would close the log's gaps, the most useful first. `to_try` names a policy to try on `whom`."""
    audit = shared.audit
    gaps = [carryover_gap(audit), days_gap(audit), habit_gap(shared)]
    reasons = [why for study in (shared.study, shared.day_study) if study for why in study.untestable.values()]
    asked = ([_TRIAL] if to_try else []) + [gap.request for gap in gaps if gap]
    asked += [_ACTIVE] if is_overstated(audit) else []
    asked += [_AGES] if not audit.minors.assessed else []
    has_hours = audit.source.timezone or audit.source.own_zones
    asked += [_ZONES] if not (has_hours or is_few(audit)) or audit.source.relative_clock else []
    asked += [_TOPICS] if any("categories" in why for why in reasons) else []
    tried = f"the change “{to_try}”" if to_try else "a daily time limit"
    filled = {_TRIAL: _TRIAL.format(whom or "users", tried)}
    if not (audit.source.has_videos or audit.source.donated):
        filled[FULL_LOG] = f"If your service shows a feed of videos: a{FULL_LOG[1:]}"
    return [filled.get(own, own) for own in dict.fromkeys(asked) if own]
