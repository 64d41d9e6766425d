"""What the report concludes from a run: rankings, extrapolations and the summary."""

from collections.abc import Sequence
from typing import Any

import pytest
from fake_results import cell, skipped, timeout
from reading import named_in, says, texts

from gradrace.report import units
from gradrace.report.analysis import failures, rankings, standings, summary
from gradrace.report.analysis.outline import outline
from gradrace.report.analysis.sections import Field
from gradrace.runs.results import STATUSES, Cell, Results

NAMES = ("ant", "bee", "cow", "doe", "elk")


def race(*cells: Cell) -> standings.Race:
    (only,) = standings.races(Results(cells=list(cells)))
    return only


def failed(*cells: Cell) -> Sequence[Sequence[Field]]:
    """The rows of Failures."""
    results = Results(cells=list(cells))
    section = failures.section(results, standings.races(results))
    return section.tables[0].rows if section else []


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
    cells = [cell(name, total) for name, total in zip(NAMES, (1, 1.11, 1.2, 1.3, 2), strict=True)]
    found = race(*cells)
    assert [row[0] for row in texts(rankings.tables(found, 100)[0])] == ["=1", "=1", "=3", "=3", "5"]
    assert [line[0] for line in rankings.key([found])] == ["="]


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
    row = texts(rankings.tables(race(cell("a", 2), slow), 100)[0])[1]
    assert row[:2] == ["2", "b"] and tuple(row[2:]) == (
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


def test_failures_with_one_story_share_a_row_and_faults_come_first() -> None:
    where = [{"size": n, "scenario": name} for n in (1000, 100) for name in ("mlp", "gmm")]
    cells = [cell(name, None, status="oom", reason="full", **each) for name in NAMES[:2] for each in where]
    rows = failed(cell(), *cells, cell("cow", None, status="crashed", reason="boom"), cell("doe", None))
    assert [(status.text, named_in(who.text, *NAMES)) for status, who, _, _ in rows] == [
        ("crashed", ["cow"]),
        ("ok", ["doe"]),  # it has no time
        ("oom", ["ant", "bee"]),
    ]
    _, _, graphs, why = rows[2]
    assert says(graphs.text, 100, "1,000") and named_in(graphs.text, "mlp", "gmm") == ["mlp", "gmm"]
    assert (rows[0][3].text, why.text) == ("boom", "full") and not failed(cell())


@pytest.mark.parametrize("difference", [{"mode": "batch"}, {"threads": 2}, {"scenario": "t"}, {"engine": "b"}])
def test_a_row_of_failures_names_no_cell_that_did_not_fail(difference: dict[str, Any]) -> None:
    assert len(failed(timeout(10), timeout(20, **difference))) == 2


def test_a_ranking_names_who_is_missing_from_it() -> None:
    (remark,) = rankings.remarks(race(cell("ant"), timeout(100, engine="bee")))
    assert named_in(remark, *NAMES, "timeout") == ["bee", "timeout"]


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
    cells = [*smaller, timeout(1000, limit), skipped(10_000)]
    found = race(*cells)
    assert found.extrapolations["a"].total(10_000) == pytest.approx(expected)
    assert not found.extrapolations["a"].lower_bound and units.seconds(expected) in failed(*cells)[-1][3].note
    assert 10_000 not in found.rankings


@pytest.mark.parametrize("smaller", [[], [measured(100, 50, status="wrong")], [cell("b", 50)]])
def test_with_nothing_measured_the_extrapolation_is_a_lower_bound(smaller: list[Cell]) -> None:
    cells = [*smaller, timeout(1000), skipped(10_000)]
    bound, guess = (failed(*some)[-1][3].note for some in (cells, [measured(100, 0.1), *cells[-2:]]))
    assert race(*cells).extrapolations["a"].lower_bound
    assert says(bound, "600 s") and says(guess, "600 s") and bound != guess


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
    assert not any(reason.note for *_, reason in failed(*cells))


@pytest.mark.parametrize("planned", [1, 0, None, True, "9", [9], 10**400])
def test_a_run_with_no_cells_to_go_has_no_warning(planned: Any) -> None:
    assert not list(summary.progress(Results(cells=[cell()], settings={"planned": planned})))


def test_an_incomplete_run_says_so_first() -> None:
    first = outline(Results(cells=[cell()], settings={"planned": 9})).answer[0]
    assert first.warning and says(first.text, 1, 9)
