"""A figure that is drawn when it is wanted, in one style: into the page, as a Matplotlib figure, or as files."""

import io
import pickle
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial, wraps
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

INK, GREY, BLUE, ORANGE = "#1f2933", "#8993a1", "#1f6aa5", "#c8581b"
_STYLE: Any = {
    # Text stays text: the browser has fonts for Chinese, and a label with two dollar signs is no formula.
    "svg.fonttype": "none",
    "text.parse_math": False,
    # TrueType, as publishers refuse Matplotlib's default of Type 3.
    "pdf.fonttype": 42,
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
_CJK_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Arial Unicode MS", "Microsoft YaHei")
"""Linux's, macOS's and Windows's, for the characters that Matplotlib's own font lacks."""
_MISSING_GLYPH = "Glyph .* missing from"
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


@dataclass(frozen=True)
class Drawing:
    """A figure that is yet to be drawn. Its files have the same bytes each time, whatever the user's style."""

    name: str
    draw: Callable[[], Figure] = field(compare=False)
    data: bytes = field(repr=False)
    """What it is drawn from, so that two drawings of the same are equal."""

    def __html__(self) -> Markup:
        return _inline(self)

    def figure(self, mark: str = "") -> Figure:
        """The figure, with `mark` in its corner: away from the report, it must say if its data is synthetic."""
        installed = {font.name for font in fontManager.ttflist}
        with _styled(self.name, {"font.family": ["sans-serif", *(name for name in _CJK_FONTS if name in installed)]}):
            figure = self.draw()
            figure.text(0.005, 0.005, mark, color=ORANGE, size=7, va="bottom")
        # Jupyter draws only pyplot's figures by itself, and pyplot would keep every one alive.
        vars(figure)["_repr_svg_"] = partial(_shown, figure)
        return figure

    def files(self, mark: str = "") -> tuple[bytes, bytes, bool]:
        """As SVG and as PDF, and whether the PDF lacks a character that no installed font has."""
        figure, pdf = self.figure(mark), io.BytesIO()
        with _styled(self.name):
            svg = _svg(figure)
            with warnings.catch_warnings(record=True) as caught:
                warnings.filterwarnings("always", _MISSING_GLYPH)
                figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        return svg.encode(), pdf.getvalue(), any(re.match(_MISSING_GLYPH, str(own.message)) for own in caught)


def as_svg[**Arguments](draw: Callable[Arguments, Figure]) -> Callable[Arguments, Drawing]:
    """Make a function that draws a figure return a `Drawing`, which a template writes as inline SVG."""

    @wraps(draw)
    def later(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Drawing:
        return Drawing(draw.__name__, partial(draw, *args, **kwargs), pickle.dumps((draw.__module__, args, kwargs)))

    return later


@lru_cache(maxsize=64)
def _inline(drawing: Drawing) -> Markup:
    """Remembered, as every verb writes the report again, and changes few of its figures."""
    with _styled(drawing.name):
        text = _svg(drawing.draw(), transparent=True)
    view_box, body = re.findall(r'<svg [^>]*(viewBox="[^"]*")[^>]*>(.*)', text, re.DOTALL)[0]
    # Matplotlib numbers its groups from 1 in every figure, and a page may hold an id only once.
    return Markup(f'<svg role="img" {view_box}>' + re.sub(r'<g id="[^"]*"', "<g", body))


@contextmanager
def _styled(name: str, changes: dict[str, Any] | None = None) -> Iterator[None]:
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE | {"svg.hashsalt": name} | (changes or {}))
        yield


def _shown(figure: Figure) -> str:
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        return _svg(figure)


def _svg(figure: Figure, **options: Any) -> str:
    text = io.StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", _MISSING_GLYPH)
        figure.savefig(text, format="svg", metadata=_NO_METADATA, **options)
    # A label may hold control characters, and XML may not.
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", "", text.getvalue())
