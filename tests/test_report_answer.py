"""The parts of the report that choose an engine: break-even points, plots and commands."""

import re
import shlex
from itertools import combinations
from typing import Any

import pytest
from fake_results import cell, reference_run, tensor, trained
from matplotlib.axes import Axes
from matplotlib.text import Text
from reading import named_in, says

from gradrace.report import units
from gradrace.report.analysis import crossover, entrants, focus, grid, standings
from gradrace.report.analysis.command import reproduce
from gradrace.report.plots import figures, rows, scaling, winners
from gradrace.report.plots.grid import picture
from gradrace.runs.results import Cell, Results

x = units.ratio


def line(engine: str, compile_s: float, eval_s: float, **fields: Any) -> Cell:
    return cell(engine, compile_s + 10_000 * eval_s, compile_s=compile_s, eval_s=eval_s, **fields)


def three(**fields: Any) -> list[Cell]:
    """quick overtakes c after 200 evals, and jit overtakes quick after 24,500."""
    return [line("c", 0, 1e-3, **fields), line("quick", 0.1, 5e-4, **fields), line("jit", 9.9, 1e-4, **fields)]


def chosen(cells: list[Cell]) -> tuple[list[standings.Race], focus.Focus]:
    races = standings.races(Results(cells=cells))
    found = focus.choose(races)
    assert found
    return races, found


def looks_of(cells: list[Cell], **rest: Any) -> dict[str, figures.Look]:
    return figures.looks(cells, entrants.of_run(Results(cells=cells, **rest)))


def test_the_lead_changes_where_totals_cross() -> None:
    leads = crossover.leads([*three(), line("slow", 1, 1)])
    assert [lead.cell.engine for lead in leads] == ["c", "quick", "jit"]
    assert [lead.start for lead in leads] == pytest.approx([1, 200, 24_500])


def test_break_even_against_the_interpreter() -> None:
    section = crossover.section(*chosen([*three(), line("slow", 1, 1), line("twin", 1, 0.95e-3)]))
    assert section
    overtakes = {name.text: field.text for name, field in section.tables[0].rows}
    assert overtakes == {"quick": "200 evals", "jit": "11,000 evals"}
    assert named_in(section.tables[0].remarks[0], "quick", "jit", "slow", "twin") == ["slow", "twin"]
    story = section.findings[0].text
    assert re.findall(r"\b(?:c|quick|jit|slow|twin)\b", story) == ["c", "quick", "jit"] and says(story, 200, "24,000")


def test_no_break_even_past_the_limit_is_given() -> None:
    cells = [line("c", 0, 1e-6, size=n) for n in (10, 20)] + [line("jit", n / 4, 6e-7, size=n) for n in (10, 20)]
    ((_, within, past),) = crossover.section(*chosen(cells)).tables[0].rows
    assert says(within.text, "6,200,000") and says(past.text) and past.text != "never"


def test_nothing_is_said_of_small_batches() -> None:
    section = crossover.section(*chosen(three(mode="batch")))
    assert section
    name, overtakes = section.tables[0].rows[0]
    assert name.text == "quick" and says(overtakes.text, "1,000") and overtakes.note
    assert named_in(section.findings[0].text, "c", "quick", "jit") == ["quick", "jit"]


def test_the_map_names_each_winner_and_leaves_out_sizes_that_the_leader_did_not_try() -> None:
    cells = [*three(), line("c", 0, 1, size=10), line("jit", 1, 1, size=10)]
    (race,), found = chosen(cells)
    with figures.styled():
        axes = winners.winners_map(race, found)
    assert axes
    assert [text.get_text().split()[0] for text in axes.texts] == ["c"] * 3 + ["quick"] * 2 + ["jit"] * 3
    assert axes.texts[4].get_text() == f"quick\n{x(10 / 5.1)}"
    assert len({patch.get_facecolor()[:3] for patch in axes.patches}) == 3


def test_the_focus_is_the_usual_graph_or_else_the_fullest() -> None:
    cells = [cell("a", size=10), *three(size=20), cell("a", size=20, mode="batch")]
    _, found = chosen(cells)
    assert found.size == 20 and [race.conditions.mode for race in found.races] == ["loop", "batch"]
    assert chosen([*cells, cell(scenario="random", size=10_000)])[1].is_usual


def test_an_engine_has_a_mark_at_its_compile_time_and_one_at_its_total() -> None:
    cells = [line("c", 0.1, 1.9e-4), line("torch", 1, 1.1e-4, estimated=True), line("rust", 0, 1e-3)]
    (race,), found = chosen(cells)
    with figures.styled():
        axes = rows.totals(race, found, looks_of(cells))
    assert axes and axes.get_xscale() == "log" and not axes.patches
    assert [text.get_text() for text in axes.texts] == ["c (=1)", "2.00 s", "torch (=1)", "~2.10 s", "rust", "10.0 s"]
    assert [mark.get_xdata()[0] for mark in axes.lines] == pytest.approx([2, 0.1, 2.1, 1, 10])
    assert [mark.get_markerfacecolor() == figures.PAPER for mark in axes.lines] == [False, False, True, False, False]


def test_a_colour_tells_the_owner_and_a_marker_the_engine() -> None:
    cells = [cell(name) for name in ("c", "rust", "torch", "jax", "c-mine")]
    looks = looks_of(cells, engines={"c-mine": {"spec": "mine.py"}})
    assert looks["c"].colour == looks["rust"].colour != looks["torch"].colour == looks["jax"].colour
    assert len({look.colour for look in looks.values()}) == 3 and len(set(looks.values())) == 5


def labels(axes: Axes) -> list[Text]:
    figure = axes.figure
    figure.draw_without_rendering()
    found = [*figure.texts, *(text for legend in figure.legends for text in legend.get_texts())]
    for panel in figure.axes:
        found += panel.texts
        for axis in (panel.xaxis, panel.yaxis) * panel.axison:
            low, high = sorted(axis.get_view_interval())
            found += [axis.label, *(tick.label1 for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high)]
    return [text for text in found if text.get_text()]


def test_no_labels_overlap_or_leave_the_plots_of_a_full_run() -> None:
    cells = reference_run().cells
    races, found = chosen(cells)
    looks, loop = looks_of(cells), found.races[0]
    with figures.styled():
        drawn = [
            rows.totals(loop, found, looks),
            rows.threads(races, looks)[0][1],
            winners.winners_map(loop, found),
            scaling.total_against_size(loop, looks),
            picture(grid.grids(races), entrants.of_run(Results(cells=cells))),
        ]
        for axes in drawn:
            assert axes
            boxes = [(text.get_text(), text.get_window_extent()) for text in labels(axes)]
            page = axes.figure.bbox
            assert [name for name, box in boxes if not (page.contains(*box.min) and page.contains(*box.max))] == []
            boxes = [(text.get_text(), text.get_window_extent()) for text in labels(axes) if text.get_rotation() != 45]
            assert [(a, b) for (a, one), (b, other) in combinations(boxes, 2) if one.overlaps(other)] == []


def flags(one: Cell, **rest: Any) -> dict[str, str]:
    words = shlex.split(reproduce(one, Results(cells=[one], **rest)))
    assert words[:2] == ["gradrace", "bench"]
    return dict(zip(words[2::2], words[3::2], strict=True))


def test_a_command_names_the_whole_cell() -> None:
    assert reproduce(tensor(threads=2, evals=5), Results(settings={"seed": 7})) == (
        "gradrace bench --kinds tensor --engines torch --scenarios s --sizes 100 --modes loop --dtype float64 "
        "--threads 2 --evals 5 --seed 7"
    )
    assert flags(trained(evals=800_000), settings={"evals": 10})["--evals"] == "10"


def test_a_command_uses_the_users_own_files() -> None:
    settings = {"engines": ["c", "mine.py"], "inputs": 40, "points": "my points.csv", "data": None}
    found = flags(cell("mine", scenario="m.py:f"), settings=settings, scenarios={"m.py:f": {"own": True}})
    assert (found["--engines"], found["--inputs"], found["--points"]) == ("mine.py", "40", "my points.csv")
    assert not {"--sizes", "--data"} & set(found)


def test_names_stay_single_words_in_a_command() -> None:
    name = "it's $HOME; `a` b"
    assert flags(cell(name, scenario=name))["--scenarios"] == name
    assert " --engines=-x " in reproduce(cell("-x"), Results())
