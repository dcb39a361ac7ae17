"""A chart as data. The page writes it in HTML (templates/charts.html), and `drawing` draws it with Matplotlib."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Literal

from addictsim.report.charts.axes import Axis, Scale
from addictsim.stats.intervals import Interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Colour = Literal["blue", "orange", "green", "purple", "yellow", "pink", "sky", "ink", "grey"]
type Value = Interval | float | None
_SERIES: tuple[Colour, ...] = ("blue", "orange", "green", "purple", "yellow", "pink", "sky", "ink")
_DRAWING = "addictsim.report.charts.drawing"
"""Loaded on first use: it is built on these classes, and Matplotlib takes half a second to import."""
_BOX = 1000
"""The side of the square in which the page draws a panel's lines, before the browser stretches it."""


def colour_of(index: int) -> Colour:
    """The colour of a chart's nth series."""
    return _SERIES[index % len(_SERIES)]


def as_interval(value: Interval | float) -> Interval:
    """A number is an interval of no width."""
    return value if isinstance(value, Interval) else Interval(mean=value, low=value, high=value)


def _ends(values: Sequence[Value]) -> list[float]:
    known = [as_interval(value) for value in values if value is not None]
    return [end for own in known for end in (own.low, own.mean, own.high)]


class Chart:
    """What every chart can do outside the page."""

    def figure(self, mark: str = "") -> Figure:
        """With `mark` in its corner: away from the report, a figure must say if its data is synthetic."""
        return import_module(_DRAWING).figure(self, mark)

    def files(self, mark: str = "") -> tuple[bytes, bytes, bool]:
        """As SVG and as PDF, and whether the PDF lacks a character that no installed font has."""
        return import_module(_DRAWING).files(self, mark)


@dataclass(frozen=True)
class Column:
    """One estimate for each row of a chart."""

    title: str
    values: Sequence[Interval | None]
    axis: Axis = field(default_factory=Axis)
    colours: Sequence[Colour] = ()
    """For each row. By default all are blue."""
    texts: Sequence[str] = ()
    """Each value in words, for a chart of bars, which then needs no axis."""
    reference: float | None = None
    """Where a dashed line goes."""
    shaded: float | None = None
    """A band runs this far to either side of zero."""

    def scale(self, most_ticks: int) -> Scale:
        """Wide enough for all that the column shows."""
        shown = [*self.values, self.reference, self.shaded, self.shaded and -self.shaded]
        return self.axis.fit(_ends(shown), most_ticks)

    def colour(self, row: int) -> Colour:
        """Of one row's value."""
        return self.colours[row] if self.colours else "blue"


@dataclass(frozen=True)
class RowChart(Chart):
    """Named rows, with a point or a bar and its interval in each column."""

    labels: Sequence[str]
    columns: Sequence[Column]
    notes: Sequence[str] = ()
    """A line under each label."""
    headings: dict[int, str] = field(default_factory=dict)
    """By the row above which each stands."""

    @property
    def scales(self) -> list[Scale]:
        """Of each column. The more there are, the less room each has for ticks."""
        return [column.scale(4 if len(self.columns) > 2 else 5) for column in self.columns]

    @property
    def has_bars(self) -> bool:
        """Whether its values are bars with words, and not points on an axis."""
        return bool(self.columns and self.columns[0].texts)


@dataclass(frozen=True)
class Series:
    """Values to join or to mark. A line's intervals are a band, and those of points are whiskers."""

    x: Sequence[Interval | float]
    y: Sequence[Value]
    style: Literal["line", "marked line", "dashed line", "points", "bars"] = "line"
    colour: Colour = "blue"
    label: str = ""
    tags: Sequence[str] = ()
    """A few letters to write beside each point."""
    width: float = 0.8
    """Of a bar, in the units of x."""

    @property
    def points(self) -> list[tuple[Interval, Interval, str]]:
        """Each x, y and tag, where there is a y."""
        every = zip(self.x, self.y, self.tags or [""] * len(self.x), strict=True)
        return [(as_interval(x), as_interval(y), tag) for x, y, tag in every if y is not None]

    @property
    def has_band(self) -> bool:
        """Whether it is a line whose y alone is uncertain."""
        points = self.points
        return "line" in self.style and any(y.low < y.high for _, y, _ in points) and not self.has_x_ranges

    @property
    def has_x_ranges(self) -> bool:
        """Whether x is an estimate too."""
        return any(x.low < x.high for x, _, _ in self.points)

    def path(self, across: Scale, up: Scale, band: bool = False) -> str:
        """The line, the bars or the band, as an SVG path in a square of `_BOX`."""
        points = [(x.mean, y) for x, y, _ in self.points]
        if band:
            corners = [(x, y.low) for x, y in points] + [(x, y.high) for x, y in reversed(points)]
        elif self.style == "bars":
            sides = [(x - self.width / 2, x + self.width / 2, y.mean) for x, y in points]
            corners = [own for left, right, y in sides for own in ((left, 0), (left, y), (right, y), (right, 0))]
        else:
            corners = [(x, y.mean) for x, y in points]
        return "M" + " ".join(f"{_BOX * across.place(x):.1f},{_BOX * (1 - up.place(y)):.1f}" for x, y in corners)


@dataclass(frozen=True)
class Panel:
    """Series on one pair of axes."""

    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    marks_x: Sequence[float] = ()
    """Where dashed vertical lines go."""

    @property
    def scales(self) -> tuple[Scale, Scale]:
        """Across and up."""
        across, up = list(self.marks_x), []
        for own in self.series:
            reach = own.width / 2 if own.style == "bars" else 0
            across += [end for x, _, _ in own.points for end in (x.low - reach, x.high + reach)]
            up += _ends(own.y)
        return self.x.fit(across, 5), self.y.fit(up, 5)

    @property
    def legend(self) -> list[Series]:
        """One series for each label."""
        return list({own.label: own for own in self.series if own.label and own.points}.values())


@dataclass(frozen=True)
class PlotChart(Chart):
    """Panels side by side, or one above another where there is no room."""

    panels: Sequence[Panel]
