"""Charts drawn with Matplotlib, for notebooks and exports. A file has the same bytes whatever the user's style."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from unicodedata import east_asian_width

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from addictsim.report.charts import Chart, Column, Panel, PlotChart, RowChart, Series
from addictsim.report.charts.axes import Scale
from addictsim.stats.intervals import Interval

_COLOURS = {"blue": "#1f6aa5", "orange": "#c8581b", "green": "#1b8a6b", "purple": "#8a4fa3", "yellow": "#a58200"}
_COLOURS |= {"pink": "#c23b6e", "sky": "#4aa3c7", "ink": "#1f2933", "grey": "#8993a1"}
_INK, _GREY = _COLOURS["ink"], _COLOURS["grey"]
_STYLE: dict[Any, Any] = {
    # Text stays text: the browser has fonts for Chinese, and a label with two dollar signs is no formula.
    "svg.fonttype": "none",
    "svg.hashsalt": "addictsim",
    "text.parse_math": False,
    # TrueType, as publishers refuse Matplotlib's default of Type 3.
    "pdf.fonttype": 42,
    "font.size": 9,
    # Nothing is bold: embedding a font takes most of a PDF's time, and bold is a second one.
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.6,
    "lines.markersize": 4,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), _INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), _GREY),
}
_CJK_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Arial Unicode MS", "Microsoft YaHei")
"""Linux's, macOS's and Windows's, for the characters that Matplotlib's own font lacks."""
_MISSING_GLYPH = "Glyph .* missing from"
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_WIDTH_INCHES, _LABEL_INCHES, _LINE_INCHES = 8.6, 2.9, 0.15
_LABEL_LETTERS, _TITLE_LETTERS = 40, 64


def figure(chart: Chart, mark: str) -> Figure:
    """The chart, with `mark` in its corner."""
    installed = {font.name for font in fontManager.ttflist}
    # A second font doubles the time that text takes, so only a chart that needs one gets it.
    fonts = [name for name in _CJK_FONTS if name in installed] if max(repr(chart) + mark) >= "\u2e80" else []
    with _styled({"font.family": ["sans-serif", *fonts]}):
        assert isinstance(chart, RowChart | PlotChart)
        drawn = _rows(chart) if isinstance(chart, RowChart) else _plots(chart)
        drawn.text(0.005, 0.005, mark, color=_COLOURS["orange"], size=7, va="bottom")
    # Jupyter draws only pyplot's figures by itself, and pyplot would keep every one alive.
    vars(drawn)["_repr_svg_"] = partial(_svg, drawn)
    return drawn


def files(chart: Chart, mark: str) -> tuple[bytes, bytes, bool]:
    """As `Chart.files`."""
    drawn, pdf = figure(chart, mark), io.BytesIO()
    with _styled(), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", _MISSING_GLYPH)
        drawn.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return _svg(drawn).encode(), pdf.getvalue(), any(re.match(_MISSING_GLYPH, str(own.message)) for own in caught)


@contextmanager
def _styled(changes: dict[Any, Any] | None = None) -> Iterator[None]:
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE | (changes or {}))
        yield


def _svg(drawn: Figure) -> str:
    text = io.StringIO()
    with _styled(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", _MISSING_GLYPH)
        drawn.savefig(text, format="svg", metadata=_NO_METADATA)
    # A label may hold control characters, and XML may not.
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", "", text.getvalue())


def _row_of_axes(count: int, height_inches: float, left_inches: float, gap: float, titles: int) -> tuple[Figure, Any]:
    """Margins are fixed, as a layout engine would draw everything twice. `titles` is their most lines."""
    top_inches = 0.2 + _LINE_INCHES * titles
    drawn = Figure((_WIDTH_INCHES, total := height_inches + top_inches + 0.62))
    margins = {"left": left_inches / _WIDTH_INCHES, "bottom": 0.62 / total, "top": 1 - top_inches / total}
    return drawn, drawn.subplots(1, count, squeeze=False, gridspec_kw={**margins, "right": 0.98, "wspace": gap})[0]


def _wrapped(text: str, letters: int) -> str:
    """Whole, on lines of about this many Latin letters. A Chinese character is as wide as two."""
    has_wide = any(east_asian_width(letter) == "W" for letter in text)
    return textwrap.fill(text, letters // 2 if has_wide else letters)


def _lines(texts: Sequence[str]) -> int:
    return max(text.count("\n") + 1 for text in texts)


def _set_axis(axes: Axes, name: str, scale: Scale, title: str) -> None:
    if scale.spacing == "log1p":
        getattr(axes, f"set_{name}scale")("function", functions=(lambda x: np.log1p(np.maximum(x, -0.9)), np.expm1))
    elif scale.spacing == "log":
        getattr(axes, f"set_{name}scale")("log")
        axes.minorticks_off()
    getattr(axes, f"set_{name}ticks")(list(scale.ticks), list(scale.ticks.values()))
    axes.set(**{f"{name}lim": (scale.low, scale.high), f"{name}label": title})


def _ends(values: Sequence[Interval | None]) -> Any:
    return np.array([(v.mean, v.low, v.high) if v else (np.nan,) * 3 for v in values]).reshape(-1, 3).T


def _rows(chart: RowChart) -> Figure:
    labels = [_wrapped(label, _LABEL_LETTERS) for label in chart.labels]
    titles = [_wrapped(own.title, _TITLE_LETTERS // len(chart.columns)) for own in chart.columns]
    heights = np.array([0.08 + _LINE_INCHES * _lines([label]) for label in labels])
    above = np.array([0.24 * (row in chart.headings) for row in range(len(labels))])
    bottoms = np.cumsum(heights + above)
    y = bottoms - heights / 2
    drawn, row = _row_of_axes(len(titles), bottoms[-1] + 0.1, _LABEL_INCHES, 0.2, _lines(titles))
    for axes, column, scale, title in zip(row, chart.columns, chart.scales, titles, strict=True):
        _column(axes, column, scale, y)
        axes.set(title=title, ylim=(bottoms[-1] + 0.05, -0.05), yticks=[])
        axes.spines["left"].set_visible(False)
    write = partial(row[0].text, -0.03, ha="right", va="center", transform=row[0].get_yaxis_transform())
    for place, label in zip(y, labels, strict=True):
        write(place, label)
    for index, heading in chart.headings.items():
        write(bottoms[index] - heights[index] - 0.1, heading, color=_COLOURS["blue"])
    return drawn


def _column(axes: Axes, column: Column, scale: Scale, y: Any) -> None:
    mean, low, high = _ends(column.values)
    colours = [_COLOURS[column.colour(row)] for row in range(len(y))]
    _set_axis(axes, "x", scale, column.axis.title)
    if column.shaded:
        axes.axvspan(-column.shaded, column.shaded, color=_GREY, alpha=0.15, linewidth=0)
    if column.texts:
        axes.hlines(y, 0, mean, colors=colours, linewidth=9)
        axes.hlines(y, low, high, colors=_INK, linewidth=1)
        for place, end, text in zip(y, np.nan_to_num(high).clip(0), column.texts, strict=True):
            axes.text(end, place, f" {text}", va="center", size=8)
        axes.set(xticks=[], xlim=(scale.low, scale.high + 0.7 * (scale.high - scale.low)))
        axes.spines["bottom"].set_visible(False)
    else:
        axes.hlines(y, low, high, colors=colours, linewidth=1.4)
        axes.scatter(mean, y, c=colours, s=18, zorder=3)
    if scale.crosses_zero:
        axes.axvline(0, color=_GREY, linewidth=0.8)
    if column.reference is not None:
        axes.axvline(column.reference, color=_GREY, linestyle="--", linewidth=0.8)


def _plots(chart: PlotChart) -> Figure:
    count = len(chart.panels)
    titles = [_wrapped(own.title, 90 // count) for own in chart.panels]
    drawn, row = _row_of_axes(count, 2.2 if count < 4 else 1.5, 0.9, 0.15 + 0.09 * count, _lines(titles))
    for axes, panel, title in zip(row, chart.panels, titles, strict=True):
        _panel(axes, panel)
        axes.set_title(title)
    return drawn


def _panel(axes: Axes, panel: Panel) -> None:
    across, up = panel.scales
    _set_axis(axes, "x", across, panel.x.title)
    _set_axis(axes, "y", up, panel.y.title)
    if up.crosses_zero and up.low < 0:
        axes.axhline(0, color=_GREY, linewidth=0.8)
    for place in panel.marks_x:
        axes.axvline(place, color=_GREY, linestyle="--", linewidth=0.8)
    handles = {own.label: _series(axes, own) for own in panel.series if own.points}
    if labels := [own.label for own in panel.legend]:
        axes.legend([handles[label] for label in labels], labels)


def _series(axes: Axes, series: Series) -> Any:
    xs, ys, tags = zip(*series.points, strict=True)
    (x, left, right), (y, low, high), colour = _ends(xs), _ends(ys), _COLOURS[series.colour]
    if series.style == "bars":
        # One outline is drawn far sooner than a rectangle for each bar.
        edges = (x[:, None] + series.width / 2 * np.array([-1, -1, 1, 1])).ravel()
        return axes.fill_between(edges, (y[:, None] * [0, 1, 1, 0]).ravel(), color=colour, linewidth=0)
    if series.has_band:
        axes.fill_between(x, low, high, color=colour, alpha=0.16, linewidth=0)
    elif (low < high).any():
        axes.vlines(x, low, high, color=colour, linewidth=1, alpha=0.7)
    if series.has_x_ranges:
        axes.hlines(y, left, right, color=colour, linewidth=1, alpha=0.7)
    for place in np.flatnonzero(tags):
        axes.annotate(tags[place], (x[place], y[place]), (4, 5), textcoords="offset points", color=colour)
    form = {"line": "-", "marked line": "o-", "dashed line": "--", "points": "o"}[series.style]
    return axes.plot(x, y, form, color=colour)[0]
