"""Who is most exposed: the group that stands out in time spent or in carry-over."""

from collections.abc import Iterator
from typing import NamedTuple

from addictsim.addiction.findings import Audit
from addictsim.addiction.groups import FIXED, FREQUENCY, MINORS
from addictsim.addiction.groups.cohorts import Cohort
from addictsim.logs.read.whole_sessions import LONGEST_SESSION_HOURS
from addictsim.report.audit_tables import carryover_gaps, effect_of, is_minors, usage_gaps
from addictsim.report.first_page import CANNOT_TELL, Finding, certainty_of, measured, words
from addictsim.report.first_page.gaps import carryover_gap, is_overstated, log_gaps
from addictsim.report.first_page.words import duration, lengthening, percent, sentence_case
from addictsim.report.sharing import is_few

_EXPOSURES = {
    "night_share": "spend {} of their time on the app at night (22:00 to 06:00)",
    "minutes_per_day": "spend {} on a day when they come",
    "over_60_share": "stay over an hour on {} of the days when they come",
}
"""The figures by which a group can be the most exposed."""
_NO_TOTALS = "It does not show how much anyone watches in all."
_HOURS_FROM = 120
_MARKED = 0.25
"""A group other than minors must be above other users by this share. In a large log, tiny gaps are clear too."""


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


def exposure_finding(audit: Audit) -> Finding:
    """With the use of all users beside it."""
    asked = {"topic": "exposure", "question": "Who is most exposed to long or night-time use?"}
    answer, said = _standing_out(audit)
    certainty = measured(True, log_gaps(audit, of_time=True))
    tested = [gap for cohort in audit.groups for name, gap in cohort.usage_gaps.items() if name in _EXPOSURES]
    if not answer and not (tested and audit.usage.minutes_per_day):
        why = "It has no groups that can be compared." if audit.usage.minutes_per_day else _NO_TOTALS
        detail = "" if is_few(audit) else " ".join([why, *_everyone(audit)])
        return Finding(**asked, answer=CANNOT_TELL, detail=detail)
    if not answer:
        answer = "none of the groups in the log stands out much"
        if any(gap.difference.high > _MARKED * gap.others for gap in tested):
            certainty = {"certainty": certainty_of(False), "basis": "Measured, but chance could hide a difference"}
    detail = " ".join([*said, *_everyone(audit)])
    return Finding(**asked, answer=f"{sentence_case(answer)}.", detail=detail, **certainty)


def _standing_out(audit: Audit) -> tuple[str, list[str]]:
    """The group, if any, and the sentences that say how it stands out."""
    answer, said = "", []
    if exposed := most_exposed(audit):
        cohort, figure = exposed
        own, others = getattr(cohort.usage, figure).mean, cohort.usage_gaps[figure].others
        answer, what = words.group(cohort.attribute, cohort.group), _EXPOSURES[figure].format(say_figure(figure, own))
        said.append(f"They {what}, against {say_figure(figure, others)} for other users.")
    pulled = [] if carryover_gap(audit) else [high for high, _ in carryover_gaps(audit) if (high.effect or 0) > 0]
    high = min(pulled, key=lambda own: own.group != MINORS, default=None)
    if high and (effect := effect_of(high)) and effect.low > 0:
        who = words.group(high.attribute, high.group)
        answer = answer or who
        whom = "them" if who == answer else who
        said.append(
            f"A long view draws {whom} in more than others: the next is {percent(lengthening(effect).mean)} longer."
        )
    if not answer and (heavy := heaviest(audit)) and (minutes := heavy.usage.minutes_per_day):
        answer = f"the {percent(heavy.users / audit.users)} of users who come most often"
        light = next(own for own in audit.groups if own.attribute == FREQUENCY).usage.minutes_per_day
        against = f", against {duration(light.mean)} for those who come least" if light else ""
        said.append(f"They also stay longest: {duration(minutes.mean)} on a day when they come{against}.")
    return answer, said


def _everyone(audit: Audit) -> Iterator[str]:
    usage = audit.usage
    if minutes := usage.minutes_per_day:
        hours = f" (about {minutes.mean / 60:.0f} hours)" if minutes.mean >= _HOURS_FROM else ""
        yield f"The average for all users is {duration(minutes.mean)}{hours} on a day when they come."
        if is_overstated(audit):
            yield f"These times may be too high: a session left running counts as up to {LONGEST_SESSION_HOURS} hours."
        elif usage.over_60_share and usage.over_60_share.mean >= 0.01:
            yield f"{percent(usage.over_60_share.mean)} of those days go over an hour."
    elif usage.night_share:
        night = f"{percent(usage.night_share.mean)} is at night (22:00 to 06:00)"
        yield f"Of the watching that it does hold, {night}, which may not be true of the rest."
    known = {"users under 18": audit.minors.assessed, "night-time use": usage.night_share}
    if unknown := [topic for topic, is_known in known.items() if not is_known]:
        yield f"The log cannot single out {' or '.join(unknown)}."
