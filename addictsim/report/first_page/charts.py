"""The charts for a reader who knows no statistics: the policies ranked, and who is most exposed."""

import math
from collections.abc import Sequence

from addictsim.addiction.findings import Audit
from addictsim.addiction.groups import FREQUENCY
from addictsim.report.audit_tables import carryover_gaps, effect_of
from addictsim.report.charts import Colour, Column, RowChart
from addictsim.report.charts.axes import Axis
from addictsim.report.figures import headings_of
from addictsim.report.first_page import FirstPage, RankedPolicy, Ranking, words
from addictsim.report.first_page.exposure import heaviest, most_exposed, say_figure
from addictsim.report.first_page.gaps import carryover_gap
from addictsim.report.first_page.ranking import kinds_of
from addictsim.stats.intervals import Interval

_SHEET_LINES, _LINE_LETTERS, _FEWEST_ROWS = 41, 80, 3
"""What a printed first page has for its headline, findings, alerts and policies, in the widest usual font."""
_NAME_LETTERS, _DOES_LETTERS = 42, 55
_MOST_GROUPS, _ROOM_BELOW = 10, 0.25
_FIGURES = {
    "minutes_per_day": "Time on a day when they come",
    "night_share": "Share of time at night",
    "over_60_share": "Days that go over an hour",
}


def leading(page: FirstPage) -> list[RankedPolicy]:
    """The policies that fit on the first page. If not all do, it has each kind at the strength that helps most."""
    policies = page.ranking.policies if page.ranking else []
    # The headline's letters are twice as wide.
    texts = [2 * page.headline, " ".join(page.alerts), *(own.answer + own.detail for own in page.findings)]
    lines = 2 * len(page.findings) + sum(math.ceil(len(text) / _LINE_LETTERS) for text in texts)
    room = max((_SHEET_LINES - lines) // 2, _FEWEST_ROWS)
    if _rows(policies) <= room:
        return policies
    best = {kinds_of(policy): policy for policy in reversed(policies)}
    kinds = [policy for policy in policies if policy in best.values()]
    return [policy for count, policy in enumerate(kinds, 1) if count == 1 or _rows(kinds[:count]) <= room]


def _rows(policies: list[RankedPolicy]) -> float:
    """A row has two lines, unless its name or its line wraps."""
    return sum(1 + (len(own.name) // _NAME_LETTERS + len(own.does) // _DOES_LETTERS) / 2 for own in policies)


def ranking_chart(ranking: Ranking, policies: Sequence[RankedPolicy]) -> RowChart:
    """A cut is a bar to the right. Benefit and cost share one scale, so that their lengths can be compared."""
    benefits, costs = [_cut(own.benefit) for own in policies], [own.cost and _cut(own.cost) for own in policies]
    # One vague policy would leave no room for the others' bars, so the range of an unclear change may be cut off.
    known = [own for own in (*benefits, *costs) if own]
    ends = [end for own in known for end in ((own.low, own.high) if words.is_clear(own) else (own.mean,))]
    reach = max(map(abs, ends)) if any(map(words.is_clear, known)) else math.inf
    low, high = min(*ends, -_ROOM_BELOW * reach), reach

    def cut_off(cuts: Sequence[Interval | None]) -> list[Interval | None]:
        return [own and Interval(mean=own.mean, low=max(own.low, low), high=min(own.high, high)) for own in cuts]

    shown = cut_off(benefits), cut_off(costs)
    ends = [end for side in shown for own in side if own for end in (own.low, own.high)]
    axis = Axis(unit="%", includes=(0, min(ends), max(ends)))

    def colours(cuts: Sequence[Interval | None], colour: Colour) -> list[Colour]:
        return [colour if own and own.low > 0 else "grey" for own in cuts]

    columns = [
        Column(ranking.benefit_heading, shown[0], axis, colours(benefits, "blue"), [p.benefit_text for p in policies]),
        Column(ranking.cost_heading, shown[1], axis, colours(costs, "orange"), [p.cost_text for p in policies]),
    ]
    return RowChart([policy.name for policy in policies], columns, [policy.does for policy in policies])


def _cut(change: Interval) -> Interval:
    return Interval(mean=-change.mean, low=-change.high, high=-change.low)


def exposure_chart(audit: Audit) -> RowChart | None:
    """Everyone, and the groups of the attribute that stands out most and, if there is room, of one more."""
    exposed, heavy = most_exposed(audit), heaviest(audit)
    marked = exposed.cohort if exposed else heavy
    wanted = [*([marked.attribute] if marked else []), *(high.attribute for high, _ in carryover_gaps(audit))]
    known = {cohort.attribute for cohort in audit.groups}
    attributes = [name for name in dict.fromkeys([*wanted, "age", FREQUENCY]) if name in known][:2]
    cohorts = [cohort for name in attributes for cohort in audit.groups if cohort.attribute == name]
    if len(cohorts) > _MOST_GROUPS:
        cohorts = [cohort for cohort in cohorts if cohort.attribute == attributes[0]]
    colours: list[Colour] = ["grey", *("orange" if cohort is marked else "blue" for cohort in cohorts)]
    figures = [name for name in _FIGURES if getattr(audit.usage, name)]
    columns = []
    for name in figures if exposed and exposed.figure == "over_60_share" else figures[:2]:
        values = [getattr(usage, name) for usage in (audit.usage, *(cohort.usage for cohort in cohorts))]
        texts = [say_figure(name, own.mean) if own else "not shown" for own in values]
        columns.append(Column(_FIGURES[name], values, colours=colours, texts=texts))
    tested = {(own.attribute, own.group): effect_of(own) for own in audit.carryover.groups}
    if not carryover_gap(audit) and len(columns) < len(_FIGURES):
        effects = [effect_of(audit.carryover), *(tested.get((own.attribute, own.group)) for own in cohorts)]
        values = [own and words.lengthening(own) for own in effects]
        texts = [words.more_or_less(own, ("shorter", "longer")) for own in values]
        columns.append(Column("Next view, after a long one", values, colours=colours, texts=texts))
    if not (cohorts and columns and (exposed or audit.usage.minutes_per_day)):
        return None
    by = [
        "how much they used the app in the whole period" if c.attribute == FREQUENCY else words.band(c.attribute)
        for c in cohorts
    ]
    headings = {row + 1: f"By {name}" for row, name in headings_of(by).items()}
    return RowChart(["All users", *(words.band(cohort.group) for cohort in cohorts)], columns, headings=headings)
