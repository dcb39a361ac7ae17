"""A run's findings in plain words, as the report's first page, the printed summary and the served page give them.

Here are the records and the rule for certainty. `findings.first_page` makes them.
"""

from typing import Literal

from addictsim.basics import Record
from addictsim.stats.intervals import Interval

Certainty = Literal["High confidence", "Moderate confidence", "Low confidence", "Cannot tell"]
Topic = Literal["session", "days", "exposure", "survey", "experiment", "policies"]
CANNOT_TELL = "This log cannot tell."
CERTAINTY_RULE = (
    "High confidence: measured, and too clear to be chance. Moderate: as clear, but a forecast, or from a flawed log. "
    "Low: a forecast from a flawed log or simulation, or possibly chance. “Cannot tell” does not mean “no”. "
    "A “likely” range misses the truth about one time in twenty."
)


def certainty_of(is_clear: bool, is_forecast: bool = False, has_gaps: bool = False, failed: bool = False) -> Certainty:
    """`CERTAINTY_RULE`, for a question that the log can answer. A result is clear if its 95% interval settles it."""
    if failed or not is_clear or (is_forecast and has_gaps):
        return "Low confidence"
    return "Moderate confidence" if is_forecast or has_gaps else "High confidence"


def measured(is_clear: bool, gaps: str, where: str = "this log") -> dict[str, str]:
    """The `certainty` and `basis` of a measurement. `gaps` ends the words "a log that", if anything weakens it."""
    basis = f"Measured in a log that {gaps}" if gaps else f"Measured in {where}"
    basis = basis if is_clear else "Measured, but it could be chance"
    return {"certainty": certainty_of(is_clear, has_gaps=bool(gaps)), "basis": basis}


class Finding(Record):
    """One of the reader's questions, and its answer."""

    topic: Topic
    question: str
    answer: str
    """A short statement that can stand alone under the question."""
    detail: str
    """The size of what was found, or why the log cannot tell."""
    certainty: Certainty = "Cannot tell"
    basis: str = ""
    """A few words on why it is that certain."""


class RankedPolicy(Record):
    """What one policy gains and costs. Both are changes as a share of the baseline: -0.2 is a fifth less."""

    name: str
    does: str
    typed: str | None
    """As it is given to --policy. Null for one of the user's own."""
    benefit: Interval
    benefit_text: str
    cost: Interval | None
    cost_text: str
    minutes: Interval
    """The change in everyone's minutes: a day in a study over days, and else a session."""
    group_minutes: Interval | None
    """The same for the users whom it applies to, where those are a group that may be shown."""


class Ranking(Record):
    """The policies of one study, from the one that helps most."""

    title: str
    days: int | None
    """Null for a study of single sessions."""
    group: str
    """The users whom the policies apply to. Empty where that is everyone."""
    benefit_heading: str
    cost_heading: str
    policies: list[RankedPolicy]
    note: str
    """What the forecast covers and assumes."""
    untestable: list[str]
    """The policies that were asked for, and that the log cannot test."""


class FirstPage(Record):
    """All that the first page says. It names no user."""

    marks: list[str]
    """What must stand in the title: synthetic data, a filter or a sample."""
    headline: str
    scope: str
    """Whose log it is, and of when."""
    alerts: list[str]
    """What was done to the log that changes what the figures mean, without the detail that only an analyst can use."""
    findings: list[Finding]
    ranking: Ranking | None
    next_step: str
    requests: list[str]
    """What to ask the platform for. Each can be read without the report."""
    certainty_rule: str = CERTAINTY_RULE
