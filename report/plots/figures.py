"""What every plot shares: an engine's colour and marker, the frame, the legend, and SVG in light and dark."""

import io
import math
import warnings
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from statistics import median
from typing import NamedTuple

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import NullLocator

from gradrace.report.analysis.standings import NOT_RACED, grouped
from gradrace.report.seal import sealed
from gradrace.report.text import plain
from gradrace.runs.results import Cell

PAPER, INK, MUTED, GRID = "#ffffff", "#1f2328", "#59636e", "#e1e5ea"
_IN_THE_DARK = {PAPER: "#14171c", INK: "#e6e9ed", MUTED: "#9ba5b0", GRID: "#2c323a", "#0072b2": "#2f86d6"}

# Okabe and Ito's palette, less the yellow that vanishes on white, then tones that show on both papers.
# The two lengths share no factor, so 21 engines get a colour each, and 210 a pair each.
COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#d55e00", "#56b4e9", "#cc79a7", INK),
    *("#8a5cd6", "#8f9e00", "#e0245e", "#00b8b8", "#a0683c", "#8c8c8c", "#d92fd9"),
    *("#3fbf2f", "#5a63ff", "#ff8577", "#2f7f7f", "#c2ab72", "#a8406f", "#b39ddb"),
)
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "d", "<", ">")

# In points. The figure is narrow, so that its text can still be read when a phone shrinks it to fit.
_FONT = 10
_WIDTH, _HEIGHT = 390, 335
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 22, 40, 40
_ROW = 18
_LEGEND_ROW, _LEGEND_HANDLE, _LEGEND_LABEL = 15, 38, 154

_STYLE = {
    "font.size": _FONT,
    "text.parse_math": False,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": GRID,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "lines.linewidth": 1.3,
    "lines.markeredgewidth": 1.1,
    "hatch.linewidth": 1.2,
    "svg.fonttype": "none",  # the viewer has fonts for scripts that matplotlib's lacks
    "svg.hashsalt": "gradrace",  # the same results give the same bytes
}


Legend = Sequence[tuple[Artist, str]]


class Look(NamedTuple):
    colour: str
    marker: str


def looks(cells: Iterable[Cell]) -> dict[str, Look]:
    """Each engine's look, fastest first: dealt in that order, lines that run close differ in colour."""
    raced = (cell for cell in cells if cell.kind not in ("tensor", *NOT_RACED))
    pace = {
        engine: median([cell.total_s / cell.size for cell in own if cell.total_s] or [math.inf])
        for engine, own in grouped(raced, lambda cell: cell.engine).items()
    }
    return {
        engine: Look(COLOURS[i % len(COLOURS)], MARKERS[i % len(MARKERS)])
        for i, engine in enumerate(sorted(pace, key=lambda engine: (pace[engine], engine)))
    }


@contextmanager
def styled() -> Iterator[None]:
    """Draw and save within this. It sets aside the user's matplotlibrc, which might send names to TeX."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing|Matplotlib currently does not support")
        yield


def frame(title: str, subtitle: str, legends: Sequence[Legend]) -> Axes:
    """Empty axes, on a figure that is tall enough to have the legends below them."""
    return panels([(title, subtitle)], legends)[0]


def panels(
    titles: Sequence[tuple[str, str]],
    legends: Sequence[Legend],
    *,
    rows: int | None = None,
    left: float = _LEFT,
    right: float = _RIGHT,
) -> list[Axes]:
    """Axes side by side, each under its title and subtitle. With `rows`, they are as tall as so many lines need."""
    legends = [[(line, fitted(label, _LEGEND_LABEL)) for line, label in legend] for legend in legends if legend]
    across = _WIDTH * len(titles)
    columns = [_columns([label for _, label in legend], across) for legend in legends]
    heights = [math.ceil(len(legend) / count) * _LEGEND_ROW + 8 for legend, count in zip(legends, columns, strict=True)]
    below = sum(heights)
    inner = _HEIGHT - _TOP - _BOTTOM if rows is None else rows * _ROW
    height = _TOP + inner + _BOTTOM + below
    figure = Figure(figsize=(across / 72, height / 72))
    found = []
    for i, (title, subtitle) in enumerate(titles):
        edge = i * _WIDTH
        box = ((edge + left) / across, (below + _BOTTOM) / height, (_WIDTH - left - right) / across, inner / height)
        found.append(figure.add_axes(box))
        figure.text((edge + 8) / across, 1 - 15 / height, fitted(title, _WIDTH * 0.84), weight="bold")
        figure.text((edge + 8) / across, 1 - 29 / height, fitted(subtitle, _WIDTH - 16), color=MUTED)
    for legend, count, tall in zip(legends, columns, heights, strict=True):
        figure.legend(
            [line for line, _ in legend],
            [label for _, label in legend],
            loc="upper left",
            bbox_to_anchor=(0, below / height),
            ncols=count,
            frameon=False,
            borderpad=0.3,
            labelspacing=0.4,
            columnspacing=1.2,
            handletextpad=0.5,
        )
        below -= tall
    return found


def engine_legend(looks: Mapping[str, Look], engines: Container[str]) -> Legend:
    return [
        (Line2D([], [], color=look.colour, marker=look.marker), plain(engine))
        for engine, look in looks.items()
        if engine in engines
    ]


def drawable(value: float | None) -> bool:
    """Figures outside these bounds are no real measurement, and would overflow a log axis."""
    return value is not None and 1e-12 < value < 1e30


def span(values: Sequence[float]) -> tuple[int, int]:
    """The powers of ten at which a log axis of these values starts and ends."""
    low, high = math.log10(min(values)), math.log10(max(values))
    return math.floor(low - 0.02 * (high - low) - 0.05), math.ceil(high + 0.03 * (high - low) + 0.05)


def log_axis(axis: Axis, values: Sequence[float], name: Callable[[int], str], most: int = 12) -> None:
    """Span the values in whole decades, with at most about `most` ticks, each named by its power of ten."""
    first, last = span(values)
    letter = "x" if isinstance(axis, XAxis) else "y"
    axis.axes.set(**{f"{letter}scale": "log"})
    axis.axes.set(**{f"{letter}lim": (10.0**first, 10.0**last)})
    powers = range(first, last + 1, math.ceil((last - first) / most))
    axis.set_ticks([10.0**power for power in powers], [name(power) for power in powers])
    axis.set_minor_locator(NullLocator())


def decade(power: int) -> str:
    """A power of ten of seconds."""
    if not -12 <= power < 4:
        return f"1e{power} s"
    thousands = min(power // 3, 0)
    return f"{10 ** (power - 3 * thousands)} {('s', 'ms', 'µs', 'ns', 'ps')[-thousands]}"


def svg(drawing: Axes | Figure) -> str:
    """The figure, with a style sheet that follows the viewer into dark mode."""
    file = io.StringIO()
    figure = drawing.get_figure(root=True)
    assert figure
    figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    rules = "".join(
        f'[style*="{paint}: {light}"]{{{paint}:{dark}!important}}'
        for light, dark in _IN_THE_DARK.items()
        for paint in ("fill", "stroke")
    )
    return sealed(file.getvalue().replace("</style>", f"@media (prefers-color-scheme:dark){{{rules}}}</style>", 1))


def _columns(labels: Sequence[str], across: float) -> int:
    widest = max(map(width, labels))
    return max(1, min(len(labels), int((across - 4) // (widest + _LEGEND_HANDLE))))


def fitted(label: str, room: float) -> str:
    longest = 80
    while width(plain(label, longest)) > room:
        longest -= max(1, longest // 8)
    return plain(label, longest)


@lru_cache(maxsize=1024)
def width(label: str) -> float:
    return text_to_path.get_text_width_height_descent(label, FontProperties(size=_FONT), ismath=False)[0]
