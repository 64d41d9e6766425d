"""The grid of engines by scenarios as a picture, for Markdown and for a page that runs no script."""

import math
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from gradrace.report.analysis.entrants import OWNERS, Entrant
from gradrace.report.analysis.grid import PARTIAL, Grid, Row, Spot
from gradrace.report.analysis.headline import MODES
from gradrace.report.plots import figures
from gradrace.report.plots.figures import FAST, INK, MUTED, OWNER_COLOURS
from gradrace.report.text import counted, plain

_MOST_ROWS, _MOST_SCENARIOS = 30, 24
# In points.
_NAMES, _COLUMN, _ROW, _HEADS, _MARGIN, _NARROWEST = 160, 32, 13, 70, 8, 470
_FONT = 8
_LONGEST_STATUS = 7  # letters that fit a column


def picture(grids: Sequence[Grid], entrants: Mapping[str, Entrant]) -> Axes | None:
    """A block for each mode, under one row of scenarios. Engines that ran on few graphs are only counted."""
    blocks = [(grid, [row for row in grid.rows if row.group != "occasional"] or grid.rows) for grid in grids]
    if not (blocks := [(grid, rows[:_MOST_ROWS]) for grid, rows in blocks]):
        return None
    every = list(dict.fromkeys(scenario for grid in grids for scenario in grid.scenarios))
    scenarios, shown = every[:_MOST_SCENARIOS], [row for _, rows in blocks for row in rows]
    heads = ["mean", "graphs", *(figures.fitted(name, _HEADS * 1.25) for name in scenarios)]
    notes = _notes(grids, shown, len(every) - len(scenarios))

    width = max(_NAMES + len(heads) * _COLUMN + 4 * _MARGIN, _NARROWEST)
    top = 26 + 0.6 * max(map(figures.width, heads))
    height = top + (len(shown) + 1.3 * len(blocks) + len(notes) + 1.5) * _ROW + _MARGIN
    axes = Figure(figsize=(width / 72, height / 72)).add_axes((0, 0, 1, 1))
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    axes.text(_MARGIN, 15, "Total time over the fastest engine's: lower is better", weight="bold")
    for i, head in enumerate(heads):
        weight = "bold" if i == 0 else "normal"
        axes.text(_middle(i) - 4, top + _ROW, head, size=_FONT, weight=weight, rotation=45, rotation_mode="anchor")

    y = top - 0.3 * _ROW
    for grid, rows in blocks:
        y += 1.3 * _ROW
        meaning = f": {MODES[grid.mode]}" if grid.mode in MODES else ""
        axes.text(_MARGIN, y, f"{plain(grid.mode, 12)}{meaning}", size=_FONT, weight="bold", va="center")
        for row in rows:
            y += _ROW
            spots = dict(zip(grid.scenarios, row.spots, strict=True))
            _row(axes, y, entrants[row.entrant], row, [spots.get(name, Spot("")) for name in scenarios])
    _key(axes, y + 1.5 * _ROW, [entrants[row.entrant] for row in shown], notes)
    return axes


def _shade(ratio: float) -> float:
    """How strongly a cell is tinted: most at the fastest, and not at all from 100 times as slow, as in grid.js."""
    return 0.6 * min(max(1 - math.log10(max(ratio, 1)) / 2, 0), 1) ** 2


def _middle(column: int) -> float:
    return _NAMES + (column + 0.5) * _COLUMN


def _row(axes: Axes, y: float, entrant: Entrant, row: Row, spots: Sequence[Spot]) -> None:
    name = f"{entrant.sign} {figures.fitted(entrant.name, _NAMES * 1.05)}"
    axes.text(_MARGIN, y, name, size=_FONT, color=OWNER_COLOURS[entrant.owner], va="center")
    for i, spot in enumerate([row.mean, Spot(f"{row.graphs:,}"), *spots]):
        if spot.ratio is not None:
            corner = (_middle(i) - _COLUMN / 2 + 0.5, y - _ROW / 2 + 0.5)
            axes.add_patch(Rectangle(corner, _COLUMN - 1, _ROW - 1, color=FAST, alpha=_shade(spot.ratio), linewidth=0))
        axes.text(
            _middle(i),
            y,
            "no time" if len(spot.text) > _LONGEST_STATUS else spot.text or "\N{MIDDLE DOT}",
            size=_FONT - 0.5,
            color=MUTED if spot.ratio is None else INK,
            weight="bold" if spot.ratio is not None and spot.ratio <= 1 else "normal",
            style="italic" if spot.estimated else "normal",
            ha="center",
            va="center_baseline",
        )


def _notes(grids: Sequence[Grid], shown: Sequence[Row], more_scenarios: int) -> list[str]:
    texts = [spot.text for row in shown for spot in row.spots]
    marks = ["A cell is the geometric mean over the sizes run."]
    marks += ["Italics are estimated."] * any(row.mean.estimated for row in shown)
    marks += [f"{PARTIAL} failed at some size."] * any(text.endswith(PARTIAL) for text in texts)
    marks += ["A dot was not tried."] * ("" in texts)
    more = len({row.entrant for grid in grids for row in grid.rows} - {row.entrant for row in shown})
    others = ["Tensor code is the model rewritten by hand."] * any(row.group == "tensors" for row in shown)
    others += [f"The report has {counted(more, 'more engine')}."] * bool(more)
    others += [f"It has {counted(more_scenarios, 'more scenario')}."] * bool(more_scenarios)
    return [" ".join(line) for line in (marks, others) if line]


def _key(axes: Axes, y: float, entrants: Sequence[Entrant], notes: Sequence[str]) -> None:
    x: float = _MARGIN
    for owner, (sign, meaning) in OWNERS.items():
        if any(entrant.owner == owner for entrant in entrants):
            axes.text(x, y, f"{sign} {meaning}", size=_FONT, color=OWNER_COLOURS[owner], va="center")
            x += figures.width(meaning) * _FONT / 10 + 26
    for i, note in enumerate(notes, 1):
        axes.text(_MARGIN, y + i * _ROW, note, size=_FONT, color=MUTED, va="center")
