"""The audit's figures, after the paper's Figs. 1, 3, 4, 5 and 10."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from addictsim.addiction.carryover.findings import SMALLEST_EFFECT, Carryover
from addictsim.addiction.cohorts import Cohort
from addictsim.addiction.curve import Curve
from addictsim.addiction.findings import Audit
from addictsim.addiction.prevalence import PerUser
from addictsim.addiction.robustness import Folds, SigmaPoint
from addictsim.basics import Interval
from addictsim.report.audit_tables import carryover_gaps, effect_of
from addictsim.report.drawing import (
    BLUE,
    GREY,
    INK,
    LABEL_INCHES,
    ORANGE,
    as_svg,
    band,
    colour_of,
    forest,
    forest_row,
    means_of,
    name_rows,
    panels,
    points,
    shorten,
    time_axis,
)

ROWS_A_FIGURE = 40
"""As many as fit on one printed page."""


@as_svg
def carryover_effects(test: Carryover) -> Figure:
    effects = {"the last view": effect_of(test), "about the last ten views": effect_of(test.long_memory)}
    if test.instrumented:
        effects["a randomised last view"] = effect_of(test.instrumented)
    figure = forest_row(list(effects), {"Carry-over into the next view": list(effects.values())})
    figure.axes[0].axvspan(-SMALLEST_EFFECT, SMALLEST_EFFECT, color=GREY, alpha=0.15, linewidth=0)
    figure.axes[0].set_xlabel("← satiating · reinforcing →")
    reach = max(map(abs, figure.axes[0].get_xlim()))
    figure.axes[0].set_xlim(-1.2 * reach, 1.2 * reach)
    return figure


@as_svg
def utility_curve(curve: Curve, peak: Interval | None) -> Figure:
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
def fold_spread(folds: Folds) -> Figure:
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
    columns = {
        "Carry-over": [effect_of(audit.carryover) for audit in audits.values()],
        "Pooled w": [audit.pooled.intervals["w"] for audit in audits.values()],
        "Peak, a/b": [audit.pooled.peak.consumption for audit in audits.values()],
    }
    return forest_row(list(audits), columns, [colour_of(k) for k in range(len(audits))])
