"""Matplotlib figures as inline SVG, in one style."""

import io
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator

from addictsim.addiction.curve import Band
from addictsim.basics import Interval

INK, GREY, BLUE, ORANGE = "#1f2933", "#8993a1", "#1f6aa5", "#c8581b"
_COLOURS = (BLUE, ORANGE, "#1b8a6b", "#8a4fa3", "#a58200", "#c23b6e", "#4aa3c7", INK)
WIDTH_INCHES, LABEL_INCHES = 8.6, 2.3

_STYLE: Any = {
    # Text stays text: the browser has fonts for Chinese, and a label with two dollar signs is no formula.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.02,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "lines.linewidth": 1.6,
    "lines.markersize": 4,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), GREY),
}
_Arguments = ParamSpec("_Arguments")


def as_svg(draw: Callable[_Arguments, Figure]) -> Callable[_Arguments, Markup]:
    """Make a function that draws a figure return its SVG, the same bytes each time and whatever the user's style."""

    @wraps(draw)
    def svg(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Markup:
        text = io.StringIO()
        with matplotlib.rc_context(), warnings.catch_warnings():
            matplotlib.rcdefaults()
            matplotlib.rcParams.update({**_STYLE, "svg.hashsalt": draw.__name__})
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            draw(*args, **kwargs).savefig(text, format="svg", metadata=metadata, transparent=True)
        view_box, body = re.findall(r'<svg [^>]*(viewBox="[^"]*")[^>]*>(.*)', text.getvalue(), re.DOTALL)[0]
        # Matplotlib numbers its groups from 1 in every figure, and a page may hold an id only once.
        return Markup(f'<svg role="img" {view_box}>' + re.sub(r'<g id="[^"]*"', "<g", body))

    return svg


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
    return _COLOURS[index % len(_COLOURS)]


def means_of(bands: list[Band]) -> tuple[list[float], list[Interval]]:
    return [one.middle for one in bands], [one.preference for one in bands]


def band(axes: Axes, x: Any, values: Sequence[Interval | None], colour: str, **line: Any) -> None:
    mean, low, high = _ends(values)
    axes.fill_between(x, low, high, color=colour, alpha=0.16, linewidth=0)
    axes.plot(x, mean, color=colour, **line)


def points(axes: Axes, x: Any, values: Sequence[Interval | None], colour: str, **marker: Any) -> None:
    mean, low, high = _ends(values)
    axes.vlines(x, low, high, color=colour, linewidth=1.1)
    axes.plot(x, mean, "o", color=colour, **marker)


def forest(axes: Axes, title: str, y: Any, values: Sequence[Interval | None], colours: Sequence[str]) -> None:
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
