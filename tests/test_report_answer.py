"""The parts of the report that choose an engine: break-even points, margins, plots and commands."""

import re
import shlex
from itertools import combinations
from typing import Any

import pytest
from fake_results import cell, reference_run, tensor, trained
from matplotlib.axes import Axes
from matplotlib.text import Text
from reading import named_in, says, texts

from gradrace.report import units
from gradrace.report.analysis import crossover, focus, margins, standings
from gradrace.report.analysis.command import reproduce
from gradrace.report.plots import accuracy, bars, figures, scaling, winners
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


def test_the_lead_changes_where_totals_cross() -> None:
    leads = crossover.leads([*three(), line("slow", 1, 1)])
    assert [lead.cell.engine for lead in leads] == ["c", "quick", "jit"]
    assert [lead.start for lead in leads] == pytest.approx([1, 200, 24_500])


def test_break_even_against_the_interpreter() -> None:
    section = crossover.section(*chosen([*three(), line("slow", 1, 1), line("twin", 1, 0.95e-3)]))
    assert section
    rows = {name.text: field for name, field in section.tables[0].rows}
    assert says(rows["quick"].text, 200) and says(rows["jit"].text, "11,000")
    assert says(rows["twin"].text) and says(rows["slow"].text) and rows["twin"] != rows["slow"]  # a tie, and never
    story = section.findings[0].text
    assert re.findall(r"\b(?:c|quick|jit|slow|twin)\b", story) == ["c", "quick", "jit"] and says(story, 200, "24,000")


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
        axes = winners.winners_map(race, found, figures.looks(cells))
    assert axes
    assert [text.get_text().split()[0] for text in axes.texts] == ["c"] * 3 + ["quick"] * 2 + ["jit"] * 3
    assert axes.texts[4].get_text() == f"quick\n{x(10 / 5.1)}"


def test_the_focus_is_the_headline_graph_or_else_the_fullest() -> None:
    cells = [cell("a", size=10), *three(size=20), cell("a", size=20, mode="batch")]
    _, found = chosen(cells)
    assert found.size == 20 and [race.conditions.mode for race in found.races] == ["loop", "batch"]
    assert chosen([*cells, cell(scenario="random", size=10_000)])[1].is_headline


def test_margins_by_scenario() -> None:
    totals = {"s": {"rust-tuned": 1, "c": 2, "torch": 9, "casadi": 3}, "t": {"rust-tuned": 1, "c": 8}}
    totals["aside"] = {"rust-tuned": 9, "c": 1}
    cells = [cell(name, total, scenario=where) for where, own in totals.items() for name, total in own.items()]
    single = {"mode": "batch", "dtype": "float32"}
    cells += [cell("rust-tuned", 1, threads=2, **single), cell("c", 20, estimated=True, **single)]
    cells += [cell("rust-tuned", 2, **single), tensor("torch", 0.1)]
    section = margins.section(standings.races(Results(cells=cells, scenarios={"aside": {"ranked": False}})))
    assert section and section.tables[0].rows[0][3].note == "casadi"
    *rows, means = texts(section.tables[0])
    assert rows == [["s", x(2), f"~{x(20)}", x(3)], ["t", x(8), units.MISSING, units.MISSING]]
    assert means[1:] == [x(4), f"~{x(20)}", x(3)]


def test_a_single_cell_has_no_lone_point_and_no_key_for_what_is_not_drawn() -> None:
    cells = [cell("c", 0.3, compile_s=1e-3, error=2e-16)]
    races, looks = standings.races(Results(cells=cells)), figures.looks(cells)
    chosen = focus.choose(races)
    assert chosen
    with figures.styled():
        assert accuracy.against_speed(races[0], chosen, races, looks) is None
        axes = bars.totals(chosen, races, looks)
    assert axes and [patch.get_alpha() for patch in axes.figure.legends[0].get_patches()] == [None]  # no pale part


def test_bars_show_compile_run_estimates_and_ties() -> None:
    cells = [line("a", 1, 1e-4), line("b", 1, 1.1e-4, estimated=True)]
    races, found = chosen(cells)
    with figures.styled():
        axes = bars.totals(found, races, figures.looks(cells))
    assert axes and axes.get_xscale() == "log"
    assert [text.get_text() for text in axes.texts] == ["a (=1)", "2.00 s", "b (=1)", "~2.10 s"]
    assert [bar.get_x() + bar.get_width() for bar in axes.patches] == pytest.approx([1, 2, 1, 2.1])
    assert [bool(bar.get_hatch()) for bar in axes.patches] == [False, False, False, True]


def labels(axes: Axes) -> list[Text]:
    figure = axes.figure
    figure.draw_without_rendering()
    found = [*figure.texts, *(text for legend in figure.legends for text in legend.get_texts())]
    for panel in figure.axes:
        found += panel.texts
        for axis in (panel.xaxis, panel.yaxis):
            low, high = sorted(axis.get_view_interval())
            found += [axis.label, *(tick.label1 for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high)]
    return [text for text in found if text.get_text()]


def test_no_labels_overlap_or_leave_the_plots_of_a_full_run() -> None:
    cells = reference_run().cells
    races, found = chosen(cells)
    looks, loop = figures.looks(cells), found.races[0]
    with figures.styled():
        drawn = [
            bars.totals(found, found.races, looks),
            bars.memory(loop, found, looks),
            bars.threads(races, looks)[0][1],
            winners.winners_map(loop, found, looks),
            scaling.time_per_op(loop, looks),
            accuracy.against_speed(loop, found, races, looks),
        ]
        for axes in drawn:
            assert axes
            boxes = [(text.get_text(), text.get_window_extent()) for text in labels(axes)]
            page = axes.figure.bbox
            assert [name for name, box in boxes if not (page.contains(*box.min) and page.contains(*box.max))] == []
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
