"""What the report concludes from a run: rankings, extrapolations and the summary."""

from typing import Any

import pytest
from fake_results import cell, skipped, timeout

from gradrace.report import standings, tables, units
from gradrace.report.summary import summarise
from gradrace.runs.results import STATUSES, Cell, Results


def race(*cells: Cell) -> standings.Race:
    (only,) = standings.races(Results(cells=list(cells)))
    return only


def summary(*cells: Cell, **rest: Any) -> str:
    results = Results(cells=list(cells), **rest)
    return "\n".join(f"{found.lead}: {found.text}" for found in summarise(results, standings.races(results)))


def measured(size: int, compile_s: float, run_s: float = 0.0, **fields: Any) -> Cell:
    return cell("a", compile_s + run_s, size=size, compile_s=compile_s, **fields)


def test_only_ok_cells_are_ranked_and_equal_totals_share_a_rank() -> None:
    others = [cell(status, 0.5, status=status) for status in STATUSES if status != "ok"]
    found = race(cell("slow", 6), *others, cell("fast", 2), cell("twin", 2))
    assert [(entry.cell.engine, entry.rank, entry.ratio) for entry in found.rankings[100]] == [
        ("fast", 1, 1),
        ("twin", 1, 1),
        ("slow", 3, 3),
        ("unverified", None, None),
    ]
    assert found.unranked == others


def test_totals_within_noise_of_their_fastest_are_tied() -> None:
    cells = [cell(name, total) for name, total in zip("abcde", (1, 1.11, 1.2, 1.3, 2), strict=True)]
    found = race(*cells)
    assert [row.rank for row in tables.rows(found.rankings[100])] == ["=1", "=1", "=3", "=3", "5"]
    assert "marks a tie" in tables.key([found])[0]
    assert "a and b tie" in summary(*cells)


def test_a_ranking_that_the_winner_did_not_enter_is_no_defeat() -> None:
    cells = [cell(name, total, size=size) for name, total in (("a", 1), ("b", 2)) for size in (10, 20)]
    text = summary(*cells, cell("c", 1), cell("d", 2))
    assert "first in 2 of 2" in text and "no ranked time in 1 other" in text and "loses" not in text


@pytest.mark.parametrize(
    "difference",
    [
        {"scenario": "s\0t"},
        {"size": 101},
        {"mode": "batch"},
        {"dtype": "float32"},
        {"threads": 2},
        {"evals": 5},
        {"kind": "future"},
    ],
)
def test_different_work_is_never_in_one_ranking(difference: dict[str, Any]) -> None:
    races = standings.races(Results(cells=[cell("a", 1), cell("b", 2, **difference)]))
    assert [len(entries) for race in races for entries in race.rankings.values()] == [1, 1]


def test_a_row_has_every_figure() -> None:
    slow = cell("b", 5, estimated=True, spread=0.042, error=3.2e-15, peak_rss_bytes=123_456_789)
    row = tables.rows(race(cell("a", 2), slow).rankings[100])[1]
    assert row.figures == (
        "~5.00 s",
        units.ratio(2.5),
        "500 ms",
        "~4.50 s",
        "450 µs",
        "4.2%",
        "3e-15",
        "123 MB",
    )


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0, "0 s"),
        (0.99996, "1.00 s"),
        (9.996, "10.0 s"),
        (1200, "20.0 min"),
        (7200, "2.00 h"),
        (1e99, "1e99 s"),
    ],
)
def test_times_round_into_the_right_unit(value: float, text: str) -> None:
    assert units.seconds(value) == text


def test_cells_with_one_story_share_a_note_and_faults_come_first() -> None:
    cells = [cell(name, None, size=n, status="oom", reason="full") for name in "ab" for n in (1000, 100)]
    notes = tables.notes(race(*cells, cell("c", None, status="crashed"), cell("d", None)))
    assert [note[:4] for note in notes] == [
        ("crashed", "c", "100", "no reason was recorded"),
        ("ok", "d", "100", "no time was recorded"),
        ("oom", "a, b", "100 and 1,000", "full"),
    ]


@pytest.mark.parametrize(
    ("smaller", "limit", "expected"),
    [
        pytest.param([measured(10, 0.01), measured(100, 1)], 60, 1e4, id="quadratic"),
        pytest.param([measured(10, 9), measured(100, 10)], 60, 1000, id="at least linear"),
        pytest.param([measured(100, 10)], 60, 1000, id="one size"),
        pytest.param([measured(100, 10, status="unverified")], None, 1000, id="unverified and no limit"),
        pytest.param([measured(100, 0.1)], 60, 600, id="raised to the limit"),
        pytest.param([measured(10, 0.01, 50), measured(100, 1, 500)], 60, 6e4, id="parts apart"),
        pytest.param([measured(99, 1), measured(100, 10)], 60, 1000, id="sizes too close to fit"),
        pytest.param([measured(10, 1e-9), measured(100, 1)], 60, 1e6, id="at most cubic"),
        pytest.param([measured(100, 0, 1)], 60, 700, id="no time compiling"),
    ],
)
def test_extrapolation(smaller: list[Cell], limit: float | None, expected: float) -> None:
    found = race(*smaller, timeout(1000, limit), skipped(10_000))
    assert found.extrapolations["a"].total(10_000) == pytest.approx(expected)
    assert tables.notes(found)[-1].extrapolation.startswith("Extrapolated total: about")
    assert 10_000 not in found.rankings


@pytest.mark.parametrize("smaller", [[], [measured(100, 50, status="wrong")], [cell("b", 50)]])
def test_with_nothing_measured_the_extrapolation_is_a_lower_bound(smaller: list[Cell]) -> None:
    found = race(*smaller, timeout(1000), skipped(10_000))
    assert tables.notes(found)[-1].extrapolation == "Extrapolated total: at least 600 s"


@pytest.mark.parametrize(
    "cells",
    [
        [measured(100, 1), timeout(1000, phase="run"), skipped(10_000)],
        [measured(100, 1), timeout(1000, engine="b"), skipped(10_000)],
        [timeout(1000, None), skipped(10_000)],
        [timeout(1000), skipped(100)],
    ],
)
def test_nothing_else_is_extrapolated(cells: list[Cell]) -> None:
    assert not any(note.extrapolation for note in tables.notes(race(*cells)))


def test_each_mode_has_its_own_winner() -> None:
    loop, batch = summary(
        cell("a", 2, mode="batch"), cell("b", 1, mode="batch"), cell("a", 1), cell("b", 4, estimated=True)
    ).splitlines()
    assert loop.startswith("Loop") and "a wins" in loop and "4.00" in loop and "estimated" in loop
    assert batch.startswith("Batch") and "b wins" in batch and "estimated" not in batch


def test_the_winner_is_first_most_often_against_a_rival() -> None:
    totals = {10: (1, 2), 20: (1, 8), 30: (2, 1)}
    cells = [cell(name, t, size=n) for n, pair in totals.items() for name, t in zip("ab", pair, strict=True)]
    text = summary(*cells, cell("b", size=40), cell("b", size=50))
    assert f"a wins, {units.ratio(2)} as fast" in text and "2 of 3" in text  # the mean of 2, 8 and 1/2
    assert f"It loses to b on s at 30 ops (by {units.ratio(2)})." in text
    assert "a and b tie" in summary(*cells[2:])


def test_a_scenario_for_comparison_wins_nothing_but_its_faults_count() -> None:
    aside = [cell("b", 1, scenario="t"), cell("a", 9, scenario="t"), cell("c", scenario="t", status="wrong")]
    scenarios = {"t": {"ranked": False}}
    text = summary(*aside, cell("a", 1), cell("b", 2), cell("d", status="crashed"), scenarios=scenarios)
    assert "a wins" in text and "loses" not in text
    assert "Wrong answers: c in 1 cell" in text and "Crashed: d in 1 cell" in text
    assert "No winner" in summary(*aside, scenarios=scenarios)


def test_nobody_wins_without_a_contest() -> None:
    assert "no cells" in summary()
    assert "a took 2.00 s, with no rival" in summary(cell("a", 2))
    assert "no winner" in summary(cell(status="unverified"), cell("b", status="oom"))


@pytest.mark.parametrize("planned", [1, 0, None, True, "9", [9], 10**400])
def test_only_a_run_with_cells_to_go_is_incomplete(planned: Any) -> None:
    assert "Incomplete" not in summary(cell(), settings={"planned": planned})
    assert summary(cell(), settings={"planned": 9}).startswith("Incomplete run: it has 1 of 9 planned cells")
