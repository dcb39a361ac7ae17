"""The parts that all figures share, and the audit's figures, after the paper's Figs. 1, 3, 4, 5 and 10."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator, PercentFormatter

from addictsim.addiction.carryover.checks import SMALLEST_EFFECT
from addictsim.addiction.carryover.findings import Carryover
from addictsim.addiction.findings import Audit
from addictsim.addiction.groups.cohorts import Cohort
from addictsim.addiction.utility.curve import Band, Curve, Folds, SigmaPoint
from addictsim.addiction.utility.shrinkage import PerUser
from addictsim.basics import Array
from addictsim.report import Table, show
from addictsim.report.audit_tables import carryover_gaps, effect_of
from addictsim.report.rendering import BLUE, GREY, INK, ORANGE, as_svg
from addictsim.stats.intervals import Interval

_COLOURS = (BLUE, ORANGE, "#1b8a6b", "#8a4fa3", "#a58200", "#c23b6e", "#4aa3c7", INK)
WIDTH_INCHES, LABEL_INCHES = 8.6, 2.3

ROWS_A_FIGURE = 40
"""As many as fit on one printed page."""
_TABLE_PANELS = 4


def panels(count: int, height_inches: float = 2.9, left_inches: float = 0.7, gap: float = 0.3) -> tuple[Figure, Any]:
    """A row of axes. Margins are fixed, as a layout engine would draw everything twice."""
    figure = Figure((WIDTH_INCHES, height_inches))
    margins = {"left": left_inches / WIDTH_INCHES, "bottom": 0.5 / height_inches, "top": 1 - 0.32 / height_inches}
    row = figure.subplots(1, count, squeeze=False, gridspec_kw={**margins, "right": 0.98, "wspace": gap})[0]
    for axes in row:
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return figure, row


def colour_of(index: int) -> str:
    """The colour of a figure's nth series."""
    return _COLOURS[index % len(_COLOURS)]


def means_of(bands: list[Band]) -> tuple[list[float], list[Interval]]:
    """Each band's middle, and its mean preference."""
    return [one.middle for one in bands], [one.preference for one in bands]


def band(axes: Axes, x: Any, values: Sequence[Interval | None], colour: str, **line: Any) -> None:
    """A line with its interval shaded."""
    mean, low, high = _ends(values)
    axes.fill_between(x, low, high, color=colour, alpha=0.16, linewidth=0)
    axes.plot(x, mean, color=colour, **line)


def points(axes: Axes, x: Any, values: Sequence[Interval | None], colour: str, **marker: Any) -> None:
    """Points with vertical intervals."""
    mean, low, high = _ends(values)
    axes.vlines(x, low, high, color=colour, linewidth=1.1)
    axes.plot(x, mean, "o", color=colour, **marker)


def forest(axes: Axes, title: str, y: Any, values: Sequence[Interval | None], colours: Sequence[str]) -> None:
    """Points with horizontal intervals, one in each row."""
    mean, low, high = _ends(values)
    axes.hlines(y, low, high, colors=colours, linewidth=1.4)
    axes.scatter(mean, y, c=colours, s=18, zorder=3)
    axes.set_title(title)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))


def forest_row(
    labels: Sequence[str], columns: Mapping[str, Sequence[Interval | None]], colours: Sequence[str] | None = None
) -> Figure:
    """Forest plots side by side that share their rows, each with a line at zero."""
    figure, row = panels(len(columns), 0.9 + 0.26 * len(labels), LABEL_INCHES, gap=0.24)
    y = range(len(labels))
    for axes, (title, values) in zip(row, columns.items(), strict=True):
        forest(axes, title, y, values, colours or [BLUE] * len(y))
        axes.axvline(0, color=GREY, linewidth=0.8)
    name_rows(row, y, labels)
    return figure


def name_rows(row: Sequence[Axes], y: Any, labels: Sequence[str]) -> None:
    """Label the rows of forest plots that stand side by side, from the top down."""
    for axes in row:
        axes.set(ylim=(max(y) + 0.7, min(y) - 0.7), yticks=[])
        axes.spines["left"].set_visible(False)
    for place, label in zip(y, labels, strict=True):
        row[0].text(-0.03, place, shorten(label), ha="right", va="center", transform=row[0].get_yaxis_transform())


def shorten(label: str, width: int = 30) -> str:
    """To about this many Latin letters, where a Chinese character counts as two."""
    label = " ".join(label.split())
    fits = int((np.cumsum([1 + (letter >= "\u2e80") for letter in label]) <= width).sum())
    return label if fits == len(label) else label[: fits - 1] + "…"


def time_axis(axes: Axes, label: str) -> None:
    """A horizontal axis in log(1 + time), labelled in the time itself."""
    axes.set_xscale("function", functions=(lambda x: np.log1p(np.maximum(x, -0.9)), np.expm1))
    axes.xaxis.set_major_locator(FixedLocator([0, 1, 3, 10, 30, 100, 300, 1000, 3000]))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}"))
    axes.set(xlabel=label, xlim=(-0.08, None))


def _ends(values: Sequence[Interval | None]) -> Any:
    return np.array([(v.mean, v.low, v.high) if v else (np.nan,) * 3 for v in values]).reshape(-1, 3).T


@as_svg
def table_forest(table: Table) -> Figure:
    """The intervals in a table's first columns that have any, with each row named by the text before them."""
    drawn, headings = table.interval_columns[:_TABLE_PANELS], list(table.columns)
    named = [k for k in range(drawn[0]) if not table.is_numeric(k)]
    parts = [[show(row[k]) for k in named] for row in table.rows]
    # A section's name goes where it would leave no room for the row's own, unless that alone is ambiguous.
    ends = [": ".join(own[table.sectioned :]) for own in parts]
    wholes = [": ".join(own) for own in parts]
    labels = [
        end if shorten(own) != own and ends.count(end) == 1 else own for own, end in zip(wholes, ends, strict=True)
    ]
    columns = {headings[k]: [row[k] if isinstance(row[k], Interval) else None for row in table.rows] for k in drawn}
    figure = forest_row(labels, columns)  # type: ignore[arg-type]
    for axes, heading in zip(figure.axes, columns, strict=True):
        axes.set_title(textwrap.fill(heading, 72 // len(drawn), max_lines=2, placeholder="…"), y=1, pad=2, size=8.5)
        if table.columns[heading].endswith("%"):
            axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{show(100 * x, 'zg')}%"))
    return figure


@as_svg
def histogram(values: Array, title: str, counted: str) -> Figure:
    """How some values are spread."""
    figure, (axes,) = panels(1)
    axes.hist(values, bins="sturges", color=BLUE)
    axes.set(title=title, ylabel=counted)
    return figure


@as_svg
def carryover_effects(test: Carryover) -> Figure:
    """Each estimate of carry-over, with the band that "none detected" must stay within."""
    effects = {"the last view": effect_of(test), "about the last ten views": effect_of(test.long_memory)}
    if test.instrumented:
        effects["a randomised last view"] = effect_of(test.instrumented)
    if test.persistence:
        effects["persistence, mood included"] = test.persistence
    figure = forest_row(list(effects), {"Carry-over into the next view": list(effects.values())})
    figure.axes[0].axvspan(-SMALLEST_EFFECT, SMALLEST_EFFECT, color=GREY, alpha=0.15, linewidth=0)
    figure.axes[0].set_xlabel("← satiating · reinforcing →")
    reach = max(map(abs, figure.axes[0].get_xlim()))
    figure.axes[0].set_xlim(-1.2 * reach, 1.2 * reach)
    return figure


@as_svg
def utility_curve(curve: Curve, peak: Interval | None) -> Figure:
    """Fig. 1: the fitted curve beside the log's own means."""
    figure, (video, session) = panels(2, 3.1, gap=0.22)
    seconds = [point.watch_seconds for point in curve.model]
    band(video, seconds, [point.at_zero_stock for point in curve.model], BLUE, label="model, first video")
    band(video, seconds, [point.at_mean_stock for point in curve.model], ORANGE, label="model, mean stock")
    points(video, *means_of(curve.by_watch_seconds), INK, label="the log's mean")
    if peak:
        video.axvline(peak.mean, 0.4, 1, color=BLUE, linestyle=":", linewidth=1, label="peak")
    minutes, preference = means_of(curve.by_session_minutes)
    session.plot(minutes, [point.fitted for point in curve.by_session_minutes], color=BLUE, label="model, same views")
    points(session, minutes, preference, INK, label="the log's mean")
    _label_curves(video, session)
    session.margins(y=0.35)
    video.legend(loc="lower right")
    session.legend(loc="lower left", ncols=2)
    return figure


@as_svg
def compared_curves(curves: dict[str, Curve]) -> Figure:
    """Fig. 4: several runs' curves."""
    figure, (video, session) = panels(2, 3.5, gap=0.22)
    lines = []
    for k, curve in enumerate(curves.values()):
        colour, style = colour_of(k), ("-", "--", ":")[k % 3]
        seconds = [point.watch_seconds for point in curve.model]
        band(video, seconds, [point.at_mean_stock for point in curve.model], colour, linestyle=style)
        band(session, *means_of(curve.by_session_minutes), colour, linestyle=style, marker="o", markersize=3)
        lines.append(video.lines[-1])
    video.legend(lines, [shorten(name) for name in curves], loc="lower right")
    _label_curves(video, session)
    return figure


def _label_curves(video: Axes, session: Axes) -> None:
    video.set(title="Within one video", ylabel="utility, or preference")
    session.set(title="Through a session", ylabel="preference")
    time_axis(video, "seconds watched")
    time_axis(session, "minutes watched earlier in the session")


@as_svg
def weekly_use(audit: Audit) -> Figure:
    """The minutes a day of the first week's users, and of the heavy users, in each later week."""
    trends = {"The first week's users": audit.trend, "Heavy users": audit.heavy_trend}
    figure, row = panels(2)
    for axes, (title, trend), colour in zip(row, trends.items(), (BLUE, ORANGE), strict=True):
        if trend is None:
            axes.set_visible(False)
            continue
        minutes = [week.minutes_per_day for week in trend.weeks]
        band(axes, list(range(2, len(minutes) + 2)), minutes, colour, marker="o", markersize=3)
        axes.set(title=title, xlabel="week of the log", ylabel="minutes a day")
        axes.set_ylim(0, 1.1 * max(own.high for own in minutes) or 1)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


@as_svg
def fold_spread(folds: Folds) -> Figure:
    """Fig. 3: a, b, w and the test error over the folds."""
    figure, row = panels(4, 2.1, gap=0.6)
    for axes, (name, title) in zip(row, {"a": "a", "b": "b", "w": "w", "test_rmse": "test RMSE"}.items(), strict=True):
        values = [getattr(fit, name) for fit in folds.fits]
        lines = {"color": GREY}
        axes.boxplot(values, widths=0.6, whis=(0, 100), boxprops=lines, whiskerprops=lines, capprops=lines)
        axes.plot(np.linspace(0.8, 1.2, len(values)), values, "o", color=BLUE, markersize=3)
        axes.set(title=title, xticks=[])
    figure.subplots_adjust(bottom=0.05)
    return figure


@as_svg
def sigma_sensitivity(by_sigma: list[SigmaPoint]) -> Figure:
    """Fig. 10: the fit at each σ."""
    figure, (peak, plain, scaled) = panels(3, 2.4, gap=0.38)
    sigmas = [at.sigma for at in by_sigma]
    band(peak, sigmas, [at.peak.consumption for at in by_sigma], BLUE, marker="o", markersize=3)
    if not any(at.peak.consumption for at in by_sigma):
        peak.set(yticks=[], xlim=(0, 1))
        peak.text(0.5, 0.5, "no peak", ha="center", transform=peak.transAxes)
    band(plain, sigmas, [at.w for at in by_sigma], BLUE, marker="o", markersize=3)
    over_sigma = [Interval(**{end: value / at.sigma for end, value in at.w}) for at in by_sigma]
    band(scaled, sigmas, over_sigma, BLUE, marker="o", markersize=3)
    for axes, title in ((peak, "a/b"), (plain, "w"), (scaled, "w/σ")):
        axes.set(title=title, xlabel="σ")
    for axes in (plain, scaled):
        axes.axhline(0, color=GREY, linewidth=0.8)
    return figure


@as_svg
def user_spread(users: PerUser) -> Figure:
    """Histograms of the users' raw and shrunk w."""
    spreads = [one for one in (("Raw w", users.raw, GREY), ("Shrunk w", users.shrunk, BLUE)) if one[1]]
    figure, row = panels(len(spreads), 2.4, gap=0.22)
    for axes, (title, spread, colour) in zip(row, spreads, strict=True):
        assert spread
        axes.stairs(np.array(spread.w_counts) / spread.users, users.w_edges, fill=True, color=colour)
        axes.axvline(0, color=INK, linewidth=0.8)
        axes.set(title=f"{title}, {spread.users:,} users", xlabel="w")
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    return figure


def by_page(cohorts: list[Cohort]) -> list[list[Cohort]]:
    """Whole attributes, as many to a figure as fit on a page."""
    pages: list[list[Cohort]] = []
    for attribute in dict.fromkeys(cohort.attribute for cohort in cohorts):
        own = [cohort for cohort in cohorts if cohort.attribute == attribute]
        if not pages or len(pages[-1]) + len(own) + len({cohort.attribute for cohort in pages[-1]}) >= ROWS_A_FIGURE:
            pages.append([])
        pages[-1] += own
    return pages


@as_svg
def group_forest(audit: Audit, cohorts: list[Cohort]) -> Figure:
    """Fig. 5: these groups' carry-over, w and peak."""
    attributes = list(dict.fromkeys(cohort.attribute for cohort in cohorts))
    y = [k + attributes.index(cohort.attribute) + 1 for k, cohort in enumerate(cohorts)]
    tested = {(finding.attribute, finding.group): finding for finding in audit.carryover.groups}
    effects = [effect_of(tested.get((cohort.attribute, cohort.group))) for cohort in cohorts]
    highest = {(finding.attribute, finding.group) for finding, _ in carryover_gaps(audit)}
    apart = [ORANGE if (cohort.attribute, cohort.group) in highest else BLUE for cohort in cohorts]
    blue, marked = [BLUE] * len(y), [ORANGE if cohort.differs else BLUE for cohort in cohorts]
    columns = [
        ("Carry-over", effects, effect_of(audit.carryover), apart),
        ("Pooled w", [cohort.pooled.intervals["w"] for cohort in cohorts], audit.pooled.intervals["w"], marked),
        ("Peak, a/b", [cohort.pooled.peak.consumption for cohort in cohorts], audit.pooled.peak.consumption, blue),
    ]
    columns = [column for column in columns if any(column[1])] or columns[1:2]
    figure, row = panels(len(columns), 0.9 + 0.19 * y[-1], LABEL_INCHES, gap=0.14)
    for axes, (title, values, overall, colours) in zip(row, columns, strict=True):
        forest(axes, title, y, values, colours)
        if overall:
            axes.axvline(overall.mean, color=GREY, linestyle="--", linewidth=0.8)
        if not title.startswith("Peak"):
            axes.axvline(0, color=GREY, linewidth=0.8)
    heads = [y[[cohort.attribute for cohort in cohorts].index(attribute)] - 1 for attribute in attributes]
    name_rows(row, heads + y, attributes + [cohort.group for cohort in cohorts])
    for heading in row[0].texts[: len(heads)]:
        heading.set_fontweight("bold")
    return figure


@as_svg
def compared_findings(audits: dict[str, Audit]) -> Figure:
    """Several runs' carry-over, w and peak."""
    columns = {
        "Carry-over": [effect_of(audit.carryover) for audit in audits.values()],
        "Pooled w": [audit.pooled.intervals["w"] for audit in audits.values()],
        "Peak, a/b": [audit.pooled.peak.consumption for audit in audits.values()],
    }
    return forest_row(list(audits), columns, [colour_of(k) for k in range(len(audits))])
