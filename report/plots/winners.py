"""The map of winners, over graph size and number of evals."""

import math
from collections import Counter
from itertools import chain, repeat

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from gradrace.report import units
from gradrace.report.analysis import crossover
from gradrace.report.analysis.focus import Focus
from gradrace.report.analysis.standings import Race, clear_lead
from gradrace.report.plots import figures
from gradrace.report.plots.figures import FAST, INK, MUTED, PAPER
from gradrace.report.text import counted, plain

_MOST_SIZES = 5
#: For the engines that win most tiles, in that order. They are far apart in hue, and none is an owner's colour.
_TINTS = (FAST, "#e6b800", "#8a5cd6")
_ROOM = 362  # points across the map, in the size of font that `figures.fitted` measures


def winners_map(race: Race, focus: Focus) -> Axes | None:
    """A tile for each size and decade of evals, with its winner's margin over the runner-up."""
    nearest = sorted(crossover.sizes(race, focus), key=lambda size: abs(math.log(size / focus.size)))
    columns = {size: crossover.runners(race, size) for size in sorted(nearest[:_MOST_SIZES])}
    if not columns:
        return None
    mark = Line2D([], [], color=INK, marker="D", markersize=5, linestyle="")
    changes = {size: crossover.leads(cells)[1:] for size, cells in columns.items()}
    mode, dtype, threads = race.conditions.mode, race.conditions.dtype, race.conditions.threads
    axes = figures.frame(
        f"Who wins on {plain(race.scenario)}, and by how much",
        f"{plain(mode)} mode ({plain(dtype)}, {counted(threads, 'thread')}), from compile and eval times",
        [[(mark, "break-even: the lead changes")] * any(changes.values())],
    )
    fewest = crossover.fewest(focus.ranking(race)[0].cell)
    powers = range(math.ceil(math.log10(fewest)), crossover.DECADES + 1)
    tiles = {
        (x, power): sorted(cells, key=lambda cell: crossover.total(cell, 10**power))[:2]
        for x, cells in enumerate(columns.values())
        for power in powers
    }
    wins = Counter(first.engine for first, _ in tiles.values())
    tints = dict(zip((engine for engine, _ in wins.most_common()), chain(_TINTS, repeat(MUTED)), strict=False))
    for (x, power), (first, second) in tiles.items():
        best, next_best = (crossover.total(cell, 10**power) for cell in (first, second))
        tied = next_best <= best * clear_lead(first, second)
        lines = [plain(first.engine), f"= {plain(second.engine)}" if tied else units.ratio(next_best / best)]
        alpha = 0.12 if tied else 0.38
        axes.add_patch(Rectangle((x - 0.46, power - 0.47), 0.92, 0.94, color=tints[first.engine], alpha=alpha))
        text = "\n".join(figures.fitted(line, _ROOM / len(columns) - 9) for line in lines)
        axes.text(x, power, text, ha="center", va="center", size=8)
    for x, leads in enumerate(changes.values()):
        heights = [math.log10(lead.start) for lead in leads]
        axes.plot([x - 0.46] * len(heights), heights, "D", color=INK, markersize=6, markeredgecolor=PAPER)
    axes.set(xlim=(-0.55, len(columns) - 0.5), ylim=(powers[0] - 0.55, powers[-1] + 0.5))
    axes.set(xlabel="Graph size in ops (engines that passed)", ylabel="Evals")
    axes.set_xticks(range(len(columns)), [f"{_short(size)} ({len(cells)})" for size, cells in columns.items()])
    axes.set_yticks(powers, [_short(10**power) for power in powers])
    axes.grid(False)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return axes


def _short(count: int) -> str:
    unit, size = ("M", 10**6) if count >= 10**6 else ("k", 1000) if count >= 1000 else ("", 1)
    return f"{count / size:.3g}{unit}"
