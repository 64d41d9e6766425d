"""What a report opens with: the two sentences, where the winner loses, its margins, the grid and the entrants."""

from pathlib import Path
from typing import Any

import pytest
from fake_results import cell, sparse, tensor, timeout, trained
from reading import named_in, says, texts

from gradrace.compiled import loader
from gradrace.race import kinds
from gradrace.report import units
from gradrace.report.analysis import entrants, grid, margins
from gradrace.report.analysis.outline import Outline, outline
from gradrace.report.plots.gallery import Gallery
from gradrace.report.render import markdown
from gradrace.runs.results import Cell, Results

x = units.ratio
NAMES = ("ant", "bee", "cow", "doe")
ROOT = Path(__file__).parent.parent


def said(*cells: Cell, **rest: Any) -> Outline:
    return outline(Results(cells=list(cells), **rest))


def outcome(*cells: Cell, **rest: Any) -> str:
    return said(*cells, **rest).headline.outcome


def race(totals: dict[str, float], **where: Any) -> list[Cell]:
    return [cell(name, total, **where) for name, total in totals.items()]


def test_what_was_measured_leaves_out_scenarios_that_decide_nothing() -> None:
    cells = [cell(scenario="p", size=10), cell(scenario="q", size=2000), cell(scenario="aside", size=5)]
    assert says(said(*cells, scenarios={"aside": {"ranked": False}}).headline.measured, 2, 10, "2,000", "10,000")
    assert said(sparse()).headline is None


def test_the_winner_is_first_most_often_against_a_rival() -> None:
    totals = {10: (1, 4), 20: (1, 8), 30: (4, 1)}
    cells = [cell(name, t, size=n) for n, pair in totals.items() for name, t in zip(NAMES, pair, strict=False)]
    parts = said(*cells, cell("bee", size=40), cell("bee", size=50), *race({"cow": 1, "doe": 2}, size=60))
    assert named_in(parts.headline.outcome, *NAMES) == ["ant"]
    assert says(parts.headline.outcome, 2, 3, x(2))  # the mean of 4, 8 and 1/4
    assert named_in(parts.answer[0].text, *NAMES) == ["bee"] and says(parts.answer[0].text, 30, x(4))
    assert named_in(outcome(*cells[2:]), *NAMES, "tie") == ["ant", "bee", "tie"]


def test_both_modes_count_unless_they_have_different_winners() -> None:
    loop = race({"ant": 1, "bee": 2})
    assert says(outcome(*loop, *race({"ant": 1, "bee": 8}, mode="batch", estimated=True)), 2, 2, f"~{x(4)}")
    first, second = outcome(*loop, *race({"ant": 8, "bee": 1}, mode="batch")).split(";")
    assert "one point" in first and "ant wins" in first and says(first, x(2))
    assert "all points" in second and "bee wins" in second and says(second, x(8))


def test_the_setting_with_most_contests_decides() -> None:
    single = [one for size in (10, 20) for one in race({"ant": 3, "bee": 1}, size=size, dtype="float32")]
    assert outcome(*race({"ant": 1, "bee": 2}), *single).startswith("bee")
    assert outcome(*race({"ant": 1, "bee": 2}), *single[:2]).startswith("ant")


def test_a_margin_over_libraries_counts_only_where_the_strongest_all_passed() -> None:
    whole = race({"rust-tuned": 1, "c": 2, "casadi": 13, "cppad": 7, "symjit": 11, "torch": 5})
    partial = [*race({"rust-tuned": 1, "c": 2, "casadi": 90, "cppad": 90}, size=10), timeout(10, engine="symjit")]
    assert says(outcome(*whole, *partial), 2, 2, x(2), x(5), 1)
    assert "library" not in outcome(*partial)


def test_a_scenario_for_comparison_wins_nothing_but_its_faults_count() -> None:
    aside = [*race({"bee": 1, "ant": 9}, scenario="t"), cell("cow", scenario="t", status="wrong")]
    scenarios = {"t": {"ranked": False}}
    parts = said(*aside, *race({"ant": 1, "bee": 2}), cell("doe", status="crashed"), scenarios=scenarios)
    assert parts.headline.outcome.startswith("ant wins") and says(parts.headline.outcome, x(2))
    assert [named_in(one.text, *NAMES) for one in parts.answer if one.warning] == [["cow"], ["doe"]]
    assert not named_in(outcome(*aside, scenarios=scenarios), *NAMES)


def test_nobody_wins_without_a_contest() -> None:
    assert [finding.warning for finding in said().answer] == [True]
    assert says(outcome(cell("ant", 2)), "2.00 s")  # its time, and no margin
    assert not named_in(outcome(cell("ant", status="unverified"), cell("bee", status="oom")), *NAMES)


def test_the_winner_is_said_to_lose_with_few_gradients() -> None:
    cells = [cell("c", 10, size=size, compile_s=0, eval_s=1e-3) for size in (1, 2, 9)]
    cells += [cell("jit", 5.1, size=size, compile_s=size / 100, eval_s=5e-4) for size in (1, 2, 9)]
    (few,) = said(*cells).answer
    assert says(few.text, 40, 3)


def test_the_margins_add_up_to_the_headline() -> None:
    libraries = dict.fromkeys(["casadi", "cppad", "symjit"], 3)
    cells = [*race({"rust-tuned": 1, "c": 8, **libraries}), *race({"rust-tuned": 1, "c": 2}, scenario="t")]
    cells += race({"rust-tuned": 6, "c": 1}, scenario="t", size=10, mode="batch")
    parts = said(*cells)
    (table,) = margins.section(parts.races).tables
    assert texts(table) == [
        ["loop, 100 ops", "2 of 2", x(6**0.5), x(4), x(3)],
        ["batch, 10 ops", "0 of 1", x(1 / 6), x(1 / 6), units.MISSING],
        ["All", "2 of 3", x(1), x((16 / 6) ** (1 / 3)), x(3)],
    ]
    assert [field.note for field in table.rows[-1][2:]] == ["(3)", "(3)", "(1)"]
    assert margins.section(said(*cells[:5]).races) is None  # it would repeat the headline


def test_the_grid_hides_no_failure_and_counts_no_walkover() -> None:
    cells = [one for size in (10, 20, 30) for one in race({"ant": 1, "bee": size / 10, "cow": 5}, size=size)]
    cells[-1].status, cells[-2].status = "wrong", "timeout"
    cells += [cell("bee", size=99), cell("doe", 1.5, size=10), tensor(total=0.25, size=10)]
    parts = said(*cells)
    (found,) = grid.grids(parts.races)
    assert [(parts.entrants[row.entrant].name, row.group, row.graphs, row.spots[0].text) for row in found.rows] == [
        ("ant", "engines", 3, "1.0"),
        ("bee", "engines", 2, "1.4*"),
        ("cow", "engines", 2, "wrong"),
        ("torch as tensors", "tensors", 1, "0.25"),
        ("doe", "occasional", 1, "1.5"),
    ]


@pytest.mark.parametrize(
    ("ratio", "text"), [(0.04, "0.04"), (0.96, "1.0"), (9.96, "10"), (999.6, "1.0k"), (2e6, "2e6")]
)
def test_a_brief_ratio(ratio: float, text: str) -> None:
    assert units.brief(ratio) == text


def test_every_built_in_entrant_has_an_adapter_and_a_line() -> None:
    cells = [cell(name) for name in loader.builtin_names()]
    cells += [cell(name, kind=kind) for kind, own in kinds.KINDS.items() for name in own.entrants]
    found = entrants.of_run(Results(cells=cells)).values()
    assert len({one.adapter for one in found if one.adapter}) == len(found) > len(loader.builtin_names())
    assert [one.name for one in found if not one.about.endswith(".") or len(one.about) > 160] == []


def test_a_users_engine_is_never_taken_for_a_built_in_one() -> None:
    brought = {"c": {"spec": "fast.py", "from": "file"}}
    found = said(cell("c"), cell("../report/text"), trained("torch"), engines=brought).entrants.values()
    assert [(one.owner, one.adapter_name) for one in found] == [
        ("library", ""),
        ("library", "gradrace/training/torch.py"),
        ("yours", ""),
    ]


def test_markdown_links_to_the_adapters_file_only_inside_a_clone(tmp_path: Path) -> None:
    parts = said(cell("c"))
    assert "(../../engines/c.py)" in markdown.page(parts, Gallery(), ROOT / "results" / "reference")
    assert f"(report.html#{entrants.anchor(cell('c'))})" in markdown.page(parts, Gallery(), tmp_path)


def test_markdown_names_the_engines_that_a_ranking_lacks() -> None:
    page = markdown.page(said(*race({"ant": 1, "bee": 2}), cell("ant", size=10)), Gallery(), Path())
    assert page.count("Not tried: bee.") == 1 and "that is because" in page
