"""The charts that any table can give, and the audit's, after the paper's Figs. 1, 3, 4, 5 and 10."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from addictsim.addiction.carryover.checks import SMALLEST_EFFECT
from addictsim.addiction.carryover.findings import Carryover
from addictsim.addiction.findings import Audit
from addictsim.addiction.groups.cohorts import Cohort
from addictsim.addiction.utility.curve import Band, Curve, Folds, SigmaPoint
from addictsim.addiction.utility.shrinkage import PerUser
from addictsim.basics import Array
from addictsim.report import Table, show
from addictsim.report.audit_tables import carryover_gaps, effect_of
from addictsim.report.charts import Colour, Column, Panel, PlotChart, RowChart, Series, as_interval, colour_of
from addictsim.report.charts.axes import Axis, axis_for
from addictsim.stats.intervals import Interval

ROWS_A_FIGURE = 36
"""As many as fit on one printed page."""
_TABLE_COLUMNS = 4
FREE = Axis(includes=())
"""An axis that need not reach zero."""
SESSION_MINUTES = Axis("minutes watched earlier in the session", spacing="log1p")
PREFERENCE = Axis("preference", includes=())


def means_of(bands: list[Band]) -> tuple[list[float], list[Interval]]:
    """Each band's middle, and its mean preference."""
    return [one.middle for one in bands], [one.preference for one in bands]


def forest(labels: Sequence[str], columns: Mapping[str, Sequence[Interval | None]]) -> RowChart:
    """Estimates with their intervals, in columns that share their rows."""
    return RowChart(labels, [Column(title, values) for title, values in columns.items()])


def headings_of(sections: Sequence[str]) -> dict[int, str]:
    """Each row's section, by the row in which it starts."""
    return {row: own for row, own in enumerate(sections) if not row or own != sections[row - 1]}


def table_forest(table: Table) -> RowChart:
    """The intervals in a table's first columns that have any, with each row named by the text before them."""
    drawn, headings = table.interval_columns[:_TABLE_COLUMNS], list(table.columns.items())
    named = [k for k in range(table.sectioned, drawn[0]) if not table.is_numeric(k)]
    columns = [
        Column(
            headings[k][0],
            [cell if isinstance(cell := row[k], Interval) else None for row in table.rows],
            axis_for(headings[k][1]),
        )
        for k in drawn
    ]
    sections = headings_of([show(row[0]) for row in table.rows]) if table.sectioned else {}
    return RowChart([": ".join(show(row[k]) for k in named) for row in table.rows], columns, headings=sections)


def _bars(edges: Sequence[float], heights: Sequence[float], colour: Colour = "blue") -> Series:
    middles = [(left + right) / 2 for left, right in pairwise(edges)]
    return Series(middles, heights, "bars", colour, width=edges[1] - edges[0])


def histogram(values: Array, title: str, counted: str) -> PlotChart:
    """How some values are spread."""
    counts, edges = np.histogram(values, bins="sturges")
    return PlotChart([Panel(title, FREE, Axis(counted, whole=True), [_bars(edges.tolist(), counts.tolist())])])


def carryover_effects(test: Carryover) -> RowChart:
    """Each estimate of carry-over, with the band that "none detected" must stay within."""
    effects = {"the last view": effect_of(test), "about the last ten views": effect_of(test.long_memory)}
    if test.instrumented:
        effects["a randomised last view"] = effect_of(test.instrumented)
    if test.persistence:
        effects["persistence, mood included"] = test.persistence
    axis = Axis("below zero is satiating, and above is reinforcing")
    column = Column("Carry-over into the next view", list(effects.values()), axis, shaded=SMALLEST_EFFECT)
    return RowChart(list(effects), [column])


def _curves(video: list[Series], session: list[Series], peaks: Sequence[float] = ()) -> PlotChart:
    seconds, utility = Axis("seconds watched", spacing="log1p"), Axis("utility, or preference")
    within = Panel("Within one video", seconds, utility, video, peaks)
    return PlotChart([within, Panel("Through a session", SESSION_MINUTES, PREFERENCE, session)])


def utility_curve(curve: Curve, peak: Interval | None) -> PlotChart:
    """Fig. 1: the fitted curve beside the log's own means."""
    seconds = [point.watch_seconds for point in curve.model]
    video = [
        Series(seconds, [point.at_zero_stock for point in curve.model], label="model, first video"),
        Series(seconds, [point.at_mean_stock for point in curve.model], colour="orange", label="model, mean stock"),
        Series(*means_of(curve.by_watch_seconds), "points", "ink", "the log's mean"),
    ]
    minutes, preference = means_of(curve.by_session_minutes)
    session = [
        Series(minutes, [point.fitted for point in curve.by_session_minutes], label="model, same views"),
        Series(minutes, preference, "points", "ink", "the log's mean"),
    ]
    return _curves(video, session, [peak.mean] if peak else [])


def compared_curves(curves: dict[str, Curve]) -> PlotChart:
    """Fig. 4: several runs' curves."""
    video, session = [], []
    for k, (name, curve) in enumerate(curves.items()):
        seconds, utility = zip(*((point.watch_seconds, point.at_mean_stock) for point in curve.model), strict=True)
        video.append(Series(seconds, utility, "dashed line" if k % 3 == 1 else "line", colour_of(k), name))
        session.append(Series(*means_of(curve.by_session_minutes), video[-1].style, colour_of(k)))
    return _curves(video, session)


def weekly_use(audit: Audit) -> PlotChart:
    """The minutes a day of the first week's users, and of the heavy users, in each later week."""
    trends = {"The first week's users": audit.trend, "The heaviest tenth of them": audit.heavy_trend}
    weeks, panels = Axis("week of the log", includes=(), whole=True), []
    for k, (title, trend) in enumerate(trends.items()):
        if trend:
            minutes = [week.minutes_per_day for week in trend.weeks]
            line = Series(range(2, len(minutes) + 2), minutes, "marked line", colour_of(k))
            panels.append(Panel(title, weeks, Axis("minutes a day"), [line]))
    return PlotChart(panels)


def fold_spread(folds: Folds) -> RowChart:
    """Fig. 3: a, b, w and the test error of each fold."""
    titles = {"a": "a", "b": "b", "w": "w", "test_rmse": "Test RMSE"}
    columns = [
        Column(own, [as_interval(getattr(fit, name)) for fit in folds.fits], FREE) for name, own in titles.items()
    ]
    return RowChart([f"Fold {number}" for number in range(1, len(folds.fits) + 1)], columns)


def sigma_sensitivity(by_sigma: list[SigmaPoint]) -> PlotChart:
    """Fig. 10: the fit at each σ."""
    lines: dict[str, list[Interval | None]] = {
        "a/b": [at.peak.consumption for at in by_sigma],
        "w": [at.w for at in by_sigma],
        "w/σ": [Interval(**{end: value / at.sigma for end, value in at.w}) for at in by_sigma],
    }
    sigmas = [at.sigma for at in by_sigma]
    return PlotChart(
        [
            Panel(title, Axis("σ"), FREE if title == "a/b" else Axis(), [Series(sigmas, values, "marked line")])
            for title, values in lines.items()
            if any(values)
        ]
    )


def user_spread(users: PerUser) -> PlotChart:
    """Histograms of the users' raw and shrunk w."""
    panels = []
    for title, spread in (("Raw w", users.raw), ("Shrunk w", users.shrunk)):
        if spread:
            shares = [count / spread.users for count in spread.w_counts]
            bars = _bars(users.w_edges, shares, "grey" if spread is users.raw else "blue")
            panels.append(Panel(f"{title}, {spread.users:,} users", Axis("w"), Axis("users", "%"), [bars], [0]))
    return PlotChart(panels)


def by_page(cohorts: list[Cohort]) -> list[list[Cohort]]:
    """Whole attributes, as many to a figure as fit on a page."""
    pages: list[list[Cohort]] = []
    for attribute in dict.fromkeys(cohort.attribute for cohort in cohorts):
        own = [cohort for cohort in cohorts if cohort.attribute == attribute]
        if not pages or len(pages[-1]) + len(own) + len({cohort.attribute for cohort in pages[-1]}) >= ROWS_A_FIGURE:
            pages.append([])
        pages[-1] += own
    return pages


def group_forest(audit: Audit, cohorts: list[Cohort]) -> RowChart:
    """Fig. 5: these groups' carry-over, w and peak."""
    tested = {(finding.attribute, finding.group): finding for finding in audit.carryover.groups}
    highest = {(finding.attribute, finding.group) for finding, _ in carryover_gaps(audit)}
    keys = [(cohort.attribute, cohort.group) for cohort in cohorts]

    def column(title: str, values: list[Interval | None], overall: Interval | None, apart: list[bool]) -> Column:
        colours: list[Colour] = ["orange" if stands_out else "blue" for stands_out in apart]
        return Column(title, values, colours=colours, reference=overall.mean if overall else None)

    effects, fits = [effect_of(tested.get(key)) for key in keys], [cohort.pooled for cohort in cohorts]
    peaks = column("Peak, a/b", [fit.peak.consumption for fit in fits], audit.pooled.peak.consumption, [])
    columns = [
        column("Carry-over", effects, effect_of(audit.carryover), [key in highest for key in keys]),
        column("Pooled w", [f.intervals["w"] for f in fits], audit.pooled.intervals["w"], [c.differs for c in cohorts]),
        replace(peaks, axis=FREE),
    ]
    shown = [own for own in columns if any(own.values)] or columns[1:2]
    return RowChart([group for _, group in keys], shown, headings=headings_of([attribute for attribute, _ in keys]))
