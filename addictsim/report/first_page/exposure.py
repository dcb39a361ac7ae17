"""Who is most exposed: the group that stands out in time spent or in carry-over."""

from collections.abc import Iterator
from typing import NamedTuple

from addictsim.addiction.findings import Audit
from addictsim.addiction.groups import FIXED, FREQUENCY, MINORS
from addictsim.addiction.groups.cohorts import Cohort
from addictsim.report.audit_tables import carryover_gaps, effect_of, is_minors, usage_gaps
from addictsim.report.first_page import CANNOT_TELL, Finding, certainty_of, measured, words
from addictsim.report.first_page.gaps import carryover_gap, log_gaps
from addictsim.report.first_page.words import duration, lengthening, percent, sentence_case
from addictsim.report.sharing import is_few

_EXPOSURES = {
    "night_share": "spend {} of their time at night (22:00 to 06:00)",
    "minutes_per_day": "spend {} on a day of use",
    "over_60_share": "go over an hour on {} of their days of use",
}
"""The figures by which a group can be the most exposed."""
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
        against = f"with no clear effect on {other}" if not low.endswith("er") else f"against {low} for {other}"
        said.append(f"After a gripping video, {whose} is {high}, {against}.")
    if not answer and (heavy := heaviest(audit)) and (minutes := heavy.usage.minutes_per_day):
        answer, spent = "the users who come most often", _EXPOSURES["minutes_per_day"].format(duration(minutes.mean))
        light = next(own for own in audit.groups if own.attribute == FREQUENCY).usage.minutes_per_day
        against = f", against {duration(light.mean)} for those who come least" if light else ""
        said.append(f"They are {percent(heavy.users / audit.users)} of users, and {spent}{against}.")
    certainty = measured(True, gaps)
    if not answer:
        tested = [gap for cohort in audit.groups for name, gap in cohort.usage_gaps.items() if name in _EXPOSURES]
        if not tested:
            why = "" if is_few(audit) else "It has no groups of users that can be compared."
            return Finding(**asked, answer=CANNOT_TELL, detail=" ".join(filter(None, [why, *_everyone(audit)])))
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
