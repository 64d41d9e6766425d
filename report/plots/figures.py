"""What every plot shares: an engine's colour and marker, the frame, the legend, and SVG in light and dark."""

import io
import math
import warnings
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import cycle
from statistics import median
from typing import NamedTuple

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.textpath import text_to_path
from matplotlib.ticker import NullLocator

from gradrace.report.analysis.entrants import OWNERS, Entrant, Owner, anchor
from gradrace.report.analysis.standings import NOT_RACED, grouped
from gradrace.report.seal import sealed
from gradrace.report.text import plain
from gradrace.runs.results import Cell

PAPER, INK, MUTED, GRID = "#ffffff", "#1f2328", "#59636e", "#e1e5ea"
#: An engine has its owner's colour. These three and the green are Okabe and Ito's, for colour-blind readers.
OWNER_COLOURS: dict[Owner, str] = {"ours": "#0072b2", "library": "#d55e00", "yours": "#cc79a7"}
FAST = "#009e73"
_IN_THE_DARK = {PAPER: "#14171c", INK: "#e6e9ed", MUTED: "#9ba5b0", GRID: "#2c323a", "#0072b2": "#56a8ec"}

MARKERS = ("o", "s", "^", "D", "v", "P", "X", "d", "<", ">", "p", "*", "h")

# In points. The figure is narrow, so that its text can still be read when a phone shrinks it to fit.
_FONT = 10
_WIDTH, _HEIGHT = 390, 335
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 22, 40, 40
_ROW = 18
_LEGEND_ROW, _LEGEND_HANDLE, _LEGEND_LABEL = 15, 38, 155

_STYLE = {
    "font.size": _FONT,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],  # each label of an SVG repeats this list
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
    "svg.fonttype": "none",  # the viewer has fonts for scripts that matplotlib's lacks
    "svg.hashsalt": "gradrace",  # the same results give the same bytes
}


Legend = Sequence[tuple[Artist, str]]


class Look(NamedTuple):
    colour: str
    marker: str


def looks(cells: Iterable[Cell], entrants: Mapping[str, Entrant]) -> dict[str, Look]:
    """Each engine's look, fastest first. The colour tells its owner, and the marker tells that owner's apart."""
    engines = grouped((cell for cell in cells if cell.kind not in ("tensor", *NOT_RACED)), lambda cell: cell.engine)

    def pace(engine: str) -> tuple[float, str]:
        return median([cell.total_s / cell.size for cell in engines[engine] if cell.total_s] or [math.inf]), engine

    markers = {owner: cycle(MARKERS) for owner in OWNER_COLOURS}
    owners = {engine: entrants[anchor(engines[engine][0])].owner for engine in sorted(engines, key=pace)}
    return {engine: Look(OWNER_COLOURS[owner], next(markers[owner])) for engine, owner in owners.items()}


@contextmanager
def styled() -> Iterator[None]:
    """Draw and save within this. It sets aside the user's matplotlibrc, which might send names to TeX."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing|Matplotlib currently does not support")
        yield


def frame(
    title: str,
    subtitle: str,
    legends: Sequence[Legend],
    *,
    rows: int | None = None,
    left: float = _LEFT,
    right: float = _RIGHT,
) -> Axes:
    """Empty axes, with the titles above and the legends below. With `rows`, they are as tall as so many lines need."""
    legends = [[(line, fitted(label, _LEGEND_LABEL)) for line, label in legend] for legend in legends if legend]
    columns = [_columns([label for _, label in legend]) for legend in legends]
    heights = [math.ceil(len(legend) / count) * _LEGEND_ROW + 8 for legend, count in zip(legends, columns, strict=True)]
    below = sum(heights)
    inner = _HEIGHT - _TOP - _BOTTOM if rows is None else rows * _ROW
    height = _TOP + inner + _BOTTOM + below
    figure = Figure(figsize=(_WIDTH / 72, height / 72))
    axes = figure.add_axes((left / _WIDTH, (below + _BOTTOM) / height, 1 - (left + right) / _WIDTH, inner / height))
    figure.text(8 / _WIDTH, 1 - 15 / height, fitted(title, _WIDTH * 0.84), weight="bold")
    figure.text(8 / _WIDTH, 1 - 29 / height, fitted(subtitle, _WIDTH - 16), color=MUTED)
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
    return axes


def engine_legend(looks: Mapping[str, Look], engines: Container[str]) -> Legend:
    return [
        (Line2D([], [], color=look.colour, marker=look.marker), plain(engine))
        for engine, look in looks.items()
        if engine in engines
    ]


def owner_legend(colours: Container[str]) -> Legend:
    return [(Patch(color=colour), OWNERS[owner][1]) for owner, colour in OWNER_COLOURS.items() if colour in colours]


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


def _columns(labels: Sequence[str]) -> int:
    widest = max(map(width, labels))
    return max(1, min(len(labels), int((_WIDTH - 4) // (widest + _LEGEND_HANDLE))))


def fitted(label: str, room: float) -> str:
    longest = 80
    while width(plain(label, longest)) > room:
        longest -= max(1, longest // 8)
    return plain(label, longest)


@lru_cache(maxsize=1024)
def width(label: str) -> float:
    return text_to_path.get_text_width_height_descent(label, FontProperties(size=_FONT), ismath=False)[0]
