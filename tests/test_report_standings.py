"""What the report concludes from a run: rankings, extrapolations and the summary."""

from collections.abc import Sequence
from typing import Any

import pytest
from fake_results import cell, skipped, timeout
from reading import named_in, says, texts

from gradrace.report import units
from gradrace.report.analysis import failures, rankings, standings, summary
from gradrace.report.analysis.outline import outline
from gradrace.report.analysis.sections import Field, Finding
from gradrace.runs.results import STATUSES, Cell, Results

x = units.ratio
NAMES = ("ant", "bee", "cow", "doe", "elk")


def race(*cells: Cell) -> standings.Race:
    (only,) = standings.races(Results(cells=list(cells)))
    return only


def winners(*cells: Cell, **rest: Any) -> list[Finding]:
    return list(summary.winners(standings.races(Results(cells=list(cells), **rest))))


def lead(*cells: Cell) -> summary.Lead:
    (found,) = standings.contests(standings.races(Results(cells=list(cells)))).values()
    return summary.lead([ranking for ranking in found if len(ranking) > 1])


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
    assert lead(*cells) == (["ant", "bee"], 1) and named_in(winners(*cells)[0].text, *NAMES) == ["ant", "bee"]


def test_a_ranking_that_the_winner_did_not_enter_is_no_defeat() -> None:
    cells = [cell(name, total, size=size) for name, total in (("ant", 1), ("bee", 3)) for size in (10, 20)]
    (found,) = winners(*cells, cell("cow", 1), cell("doe", 2))
    assert named_in(found.text, *NAMES) == ["ant"] and says(found.text, x(3), 2, 2, 1)  # first in 2 of 2, absent from 1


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


def test_each_mode_has_its_own_winner() -> None:
    batch = [cell("ant", 2, mode="batch"), cell("bee", 1, mode="batch")]
    found = winners(*batch, cell("ant", 1), cell("bee", 4))
    assert [named_in(f"{one.lead.lower()} {one.text}", "loop", "batch", *NAMES) for one in found] == [
        ["loop", "ant"],
        ["batch", "bee"],
    ]
    assert says(found[0].text, x(4)) and says(found[1].text, x(2))
    loop, same = winners(*batch, cell("ant", 1), cell("bee", 4, estimated=True))
    assert loop != found[0] and same == found[1]  # an estimate is owned up to


def test_the_winner_is_first_most_often_against_a_rival() -> None:
    totals = {10: (1, 4), 20: (1, 8), 30: (4, 1)}
    cells = [cell(name, t, size=n) for n, pair in totals.items() for name, t in zip(NAMES, pair, strict=False)]
    alone = [cell("bee", size=40), cell("bee", size=50)]
    (found,) = winners(*cells, *alone)
    assert lead(*cells, *alone) == (["ant"], 2) and found.text.index("ant") < found.text.index("bee")
    assert says(found.text, x(2), 2, 3, 30, x(4))  # the mean of 4, 8 and 1/4; first in 2 of 3; and the defeat at 30
    assert lead(*cells[2:]) == (["ant", "bee"], 1)


def test_a_scenario_for_comparison_wins_nothing_but_its_faults_count() -> None:
    aside = [cell("bee", 1, scenario="t"), cell("ant", 9, scenario="t"), cell("cow", scenario="t", status="wrong")]
    scenarios = {"t": {"ranked": False}}
    cells = [*aside, cell("ant", 1), cell("bee", 2), cell("doe", status="crashed")]
    answer = outline(Results(cells=cells, scenarios=scenarios)).answer
    assert named_in(answer[0].text, *NAMES) == ["ant"] and says(answer[0].text, x(2))
    assert [(named_in(one.text, *NAMES), says(one.text, 1)) for one in answer if one.warning] == [
        (["cow"], True),
        (["doe"], True),
    ]
    (nobody,) = winners(*aside, scenarios=scenarios)
    assert not named_in(nobody.text, *NAMES)


def test_nobody_wins_without_a_contest() -> None:
    assert [finding.warning for finding in outline(Results()).answer] == [True]
    assert says(winners(cell("ant", 2))[0].text, "2.00 s")  # its time, and no margin
    (nobody,) = winners(cell("ant", status="unverified"), cell("bee", status="oom"))
    assert says(nobody.text) and not named_in(nobody.text, *NAMES)


@pytest.mark.parametrize("planned", [1, 0, None, True, "9", [9], 10**400])
def test_a_run_with_no_cells_to_go_has_no_warning(planned: Any) -> None:
    assert not list(summary.progress(Results(cells=[cell()], settings={"planned": planned})))


def test_an_incomplete_run_says_so_first() -> None:
    first = outline(Results(cells=[cell()], settings={"planned": 9})).answer[0]
    assert first.warning and says(first.text, 1, 9)
