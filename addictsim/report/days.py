"""The audit's findings across days, as sentences and tables."""

from addictsim.addiction.days import TRENDS, Usage
from addictsim.addiction.days.measures import MEASURES, measures_in
from addictsim.addiction.days.trends import Trend
from addictsim.addiction.findings import Audit
from addictsim.report import Cell, Table, show

_GROUP = {"Attribute": "", "Group": "", "Users": ""}
_HABIT = {
    "habit-forming": "Watching more today causes more watching in the next week: the verdict is habit-forming.",
    "displacing": "Watching more today causes less watching in the next week: the verdict is displacing.",
    "none detected": "Watching more today does not noticeably change the next week: the verdict is none detected.",
    "inconclusive": "The log cannot say whether watching builds a habit: that verdict is inconclusive.",
}
_REBOUND = {
    "sooner": "A shorter session brings the next one sooner.",
    "later": "A shorter session makes the next one come later.",
    "none detected": "A shorter session does not bring the next one noticeably sooner.",
    "inconclusive": "The log cannot say whether a shorter session brings the next one sooner.",
}


def habit_sentence(audit: Audit) -> str:
    """The verdict, with the estimate or with what would settle it."""
    habit, text = audit.habit, _HABIT[audit.habit.verdict]
    if habit.verdict == "inconclusive":
        return f"{text} {habit.reason}"
    return f"{text} An extra minute changes the next seven days by {show(habit.interval, '+z.2f')} minutes."


def rebound_sentence(audit: Audit) -> str:
    """Likewise."""
    rebound, text = audit.rebound, _REBOUND[audit.rebound.verdict]
    if rebound.verdict == "inconclusive":
        return f"{text} {rebound.reason}"
    return f"{text} Coming back sooner makes up {show(rebound.interval, 'z.0%')} of the time that was cut."


def response_sentences(audit: Audit) -> list[str]:
    """Habit and rebound. A reason that holds for both is given once."""
    if audit.habit.effect is None and audit.habit.reason == audit.rebound.reason:
        both = "whether watching builds a habit, or whether a shorter session brings the next one sooner"
        return [f"The log cannot say {both}: those verdicts are inconclusive. {audit.habit.reason}"]
    return [habit_sentence(audit), rebound_sentence(audit)]


def returns_sentence(audit: Audit) -> str:
    """Long days, the wait for the next session, and retention."""
    usage = audit.usage
    parts = [
        usage.over_60_share and f"{usage.over_60_share.mean:.1%} of active days have over an hour",
        usage.hours_to_next_session
        and f"half of the sessions are followed by another within {show(usage.hours_to_next_session.mean)} hours",
        usage.retention and f"{usage.retention.mean:.0%} of the first week's users are still active in the last",
    ]
    text = "; ".join(part for part in parts if part)
    return text and f"{text[0].upper()}{text[1:]}."


def trend_sentences(audit: Audit) -> list[str]:
    """Whether the first week's users, and the heavy users among them, are escalating."""
    sentences = []
    for who, trend in (("the first week's users", audit.trend), ("heavy users", audit.heavy_trend)):
        if trend:
            verb = "shows no clear trend" if trend.direction == "no clear trend" else f"is {trend.direction}"
            change = f"their minutes a day change by {show(trend.change_per_week, '+z.2f')} each week"
            own = f"It is clearly rising for {trend.rising_share.mean:.1%} of them"
            own += f" and clearly falling for {trend.falling_share.mean:.1%}"
            sentences.append(f"Use by {who} {verb}: {change}. {own}; chance gives {trend.chance_share:.1%} each.")
    return sentences


def withheld(audit: Audit) -> dict[str, list[str]]:
    """The headings of the figures that are withheld, by reason."""
    by_reason: dict[str, list[str]] = {}
    for name, heading in ({name: own.heading for name, own in MEASURES.items()} | {TRENDS: "Weekly trends"}).items():
        if reason := audit.usage_withheld.get(name):
            by_reason.setdefault(reason, []).append(heading)
    return by_reason


def day_tables(audit: Audit) -> dict[str, Table]:
    """Each table of `MEASURES`, the trends, and habit and rebound."""
    tables = {name: _measures(audit, name) for name in dict.fromkeys(own.table for own in MEASURES.values())}
    cohorts = [("overall", "all users", audit.trend), ("overall", "heavy users", audit.heavy_trend)]
    cohorts += [(cohort.attribute, cohort.group, cohort.trend) for cohort in audit.groups]
    trends = {(attribute, group): trend for attribute, group, trend in cohorts if trend}
    return tables | {"trends": _trends(trends), "weeks": _weeks(trends), "habit": _responses(audit)}


def measure_columns(table: str) -> dict[str, str]:
    """The headings and formats of one table of `MEASURES`."""
    return {own.heading: own.spec for own in measures_in(table).values()}


def _measures(audit: Audit, table: str) -> Table:
    def figures(usage: Usage) -> list[Cell]:
        return [getattr(usage, name) for name in measures_in(table)]

    rows: list[list[Cell]] = [["overall", "all users", audit.users, *figures(audit.usage)]]
    rows += [[cohort.attribute, cohort.group, cohort.users, *figures(cohort.usage)] for cohort in audit.groups]
    return Table(_GROUP | measure_columns(table), rows if any(figures(audit.usage)) else [], sectioned=True)


def _trends(trends: dict[tuple[str, str], Trend]) -> Table:
    rows: list[list[Cell]] = [
        [*who, own.users, own.change_per_week, own.direction, own.rising_share, own.falling_share]
        for who, own in trends.items()
    ]
    columns = {
        "Weekly change in minutes a day": "+z.2f",
        "Trend": "",
        "Clearly rising": ".1%",
        "Clearly falling": ".1%",
    }
    return Table(_GROUP | columns, rows, sectioned=True)


def _weeks(trends: dict[tuple[str, str], Trend]) -> Table:
    rows: list[list[Cell]] = [
        [*who, number, week.minutes_per_day, week.active_share]
        for who, own in trends.items()
        for number, week in enumerate(own.weeks, 2)
    ]
    return Table({"Attribute": "", "Group": "", "Week": "", "Minutes a day": ".1f", "Active users": ".1%"}, rows, True)


def _responses(audit: Audit) -> Table:
    effects = (
        ("Habit: minutes in the next seven days for each extra minute today", audit.habit),
        ("Rebound: the share of a cut that is made up by coming back sooner", audit.rebound),
    )
    rows: list[list[Cell]] = [[name, own.interval, own.verdict, own.views_needed] for name, own in effects]
    return Table(
        {"Effect": "", "Estimate": "z.2f", "Verdict": "", "Views needed": ""}, [] if audit.quality.too_thin else rows
    )
