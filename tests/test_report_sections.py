"""What the report concludes of tensor references, engines overall, streams, training and edge cases."""

from typing import Any

import pytest
from fake_results import cell, skipped, stream, tensor, timeout, trained, trial

from gradrace.report import churn, conformance, figures, overview, standings, tables, training, units
from gradrace.report.outline import outline
from gradrace.report.sections import Section, Table
from gradrace.runs.results import Cell, Results

NONE = units.MISSING
x = units.ratio


def texts(table: Table) -> list[list[str]]:
    return [[f"{field.text} {field.note}".strip() for field in row] for row in table.rows]


def summary(*cells: Cell, **rest: Any) -> str:
    return "\n".join(f"{found.lead}: {found.text}" for found in outline(Results(cells=list(cells), **rest)).findings)


def means(*cells: Cell, **rest: Any) -> Section | None:
    return overview.section(standings.races(Results(cells=list(cells), **rest)))


def test_a_tensor_reference_changes_no_ranking_or_summary_of_engines() -> None:
    engines = [cell(name, total, size=size) for name, total in (("c", 2), ("torch", 8)) for size in (10, 20)]
    cells = [*engines, tensor("torch", 1, size=10), tensor("numpy-hand", 0.5, size=10)]
    (plain,), (race,) = (standings.races(Results(cells=some)) for some in (engines, cells))
    assert race.rankings == plain.rankings
    assert [(entry.cell.engine, entry.rank, entry.ratio) for entry in race.references[10]] == [
        ("numpy-hand", None, 0.25),
        ("torch", None, 0.5),
    ]
    assert means(*cells) == means(*engines) is not None
    assert figures.looks(cells) == figures.looks(engines)
    assert summary(*cells).splitlines()[0] == summary(*engines).splitlines()[0]


def test_the_summary_says_where_tensors_win() -> None:
    cells = [cell("a", 4, scenario=name, size=size) for name in ("mlp", "gmm") for size in (10, 20)]
    losses = [tensor(total=5, scenario="gmm", size=10), tensor(total=4, scenario="gmm", size=20)]
    wins = [tensor(total=2, scenario="mlp", size=10), tensor(total=1, scenario="mlp", size=20)]
    text = summary(*cells, *losses, *wins)
    assert "tensors win 2 of 4" in text and f"mlp (up to {x(4)})" in text and "gmm" not in text
    assert "never beaten by tensor code, in 2 comparisons" in summary(*cells, *losses)
    _, gmm = standings.races(Results(cells=cells + losses))
    assert tables.tensor_verdict(gmm, 10) == f"Tensors do not win: a is {x(1.25)} as fast as torch as tensors."


@pytest.mark.parametrize(
    "difference",
    [{"size": 7}, {"mode": "batch"}, {"dtype": "float32"}, {"threads": 2}, {"evals": 5}, {"status": "unverified"}],
)
def test_tensors_win_only_with_the_same_work_and_a_proven_gradient(difference: dict[str, Any]) -> None:
    assert "Tensor code" not in summary(cell("a", 4), tensor(**difference))
    assert "Tensor code" not in summary(cell("a", 4, **difference), tensor())


def test_a_failed_reference_is_not_taken_for_the_engine_of_its_name() -> None:
    cells = [cell("a"), timeout(200), tensor("a", status="wrong"), skipped(400, kind="tensor")]
    (race,) = standings.races(Results(cells=cells))
    assert [(note.engines, note.extrapolation) for note in tables.notes(race) if note.status != "timeout"] == [
        ("a as tensors", "")
    ] * 2
    assert "Wrong answers: a as tensors in 1 cell" in summary(*cells)


def test_the_overview_takes_geometric_means_where_both_sides_passed() -> None:
    totals = {"s": {"rust": 1, "c": 2, "torch": 9, "casadi": 3}, "t": {"rust": 1, "c": 8, "torch": 12}}
    totals["aside"] = {"rust": 50, "c": 1}
    cells = [cell(name, total, scenario=where) for where, own in totals.items() for name, total in own.items()]
    cells.append(cell("casadi", 0.1, scenario="t", status="unverified"))
    section = means(*cells, scenarios={"aside": {"ranked": False}})
    assert section and texts(section.tables[0]) == [
        ["rust", "2 of 2", f"{x(4)} (2)", f"{x(6)} (2)"],
        ["c", "0 of 2", f"{x(1)} (2)", f"{x(1.5)} (2)"],
        ["casadi", "0 of 1", f"{x(2 / 3)} (1)", f"{x(1)} (1)"],
        ["torch", "0 of 2", f"{x(0.3849)} (2)", f"{x(0.577)} (2)"],
    ]
    assert means(*cells[:4]) is None  # it would repeat the only ranking


def test_any_engine_that_is_not_ours_is_an_outside_library() -> None:
    totals = {"rust-new": 1, "c": 2, "numba": 3, "c-codegen": 4, "cool-grad": 6, "torch": 9}
    section = means(*(cell(name, total, size=size) for name, total in totals.items() for size in (10, 20)))
    assert section and texts(section.tables[0])[0] == ["rust-new", "2 of 2", f"{x(2)} (2)", f"{x(6)} (2)"]
    assert "This run has cool-grad and torch." in section.introduction[-1]


def test_churn() -> None:
    cells = [
        stream("leaky", 10, 0.05),
        stream("steady", 20, 0.049),
        stream("slow", 0.5, graphs=100, estimated=True),
        stream("liar", 99, status="wrong", reason="off"),
    ]
    section = churn.section(Results(cells=cells))
    assert section and not standings.races(Results(cells=cells))
    steady, leaky, slow = texts(section.tables[0])
    assert steady[:5] == ["steady", "20.0", "25.0 ms (50%)", "10.0 ms (20%)", "15.0 ms (30%)"]
    assert (steady[-1], leaky[-1], slow[-1], slow[1]) == ("+4.9%", "+5.0% grows", NONE, "~0.50")
    assert "No figures for liar: wrong, off" in section.tables[0].remarks
    assert "steady gets through 20.0" in summary(*cells) and "grows in leaky (+5.0%)." in summary(*cells)
    assert "Memory is steady in the 1 engine" in summary(*cells[1:])
    assert "No stream was long enough" in summary(cells[2])


def test_training() -> None:
    cells = [trained("torch", 0.5, auc=0.9), trained(epoch_s=0.02, threads=2, auc=0.87), trained(auc=0.91)]
    section = training.section(Results(cells=cells, scenarios={"bpr-training": {"own_data": True}}))
    assert section and [row[:6] for row in texts(section.tables[0])] == [
        ["rust-hogwild", "1", "30.0 ms", NONE, "0.910", "+0.010"],
        ["rust-hogwild", "2", "20.0 ms", x(1.5), "0.870", "-0.030"],
        ["torch", "1", "500 ms", NONE, "0.900", NONE],
    ]
    assert "user's own" in section.tables[0].remarks[0]
    assert f"{x(1.5)} as fast as on one. Its held-out AUC is 0.870, and torch's is 0.900" in summary(*cells)
    lone = summary(cells[1], trained("torch", status="crashed"))
    assert "as on one" not in lone and "torch's" not in lone and "Crashed: torch as a trainer" in lone


TRIALS = [
    trial("lib", {"p": "nan", "q": None, "r": None}),
    trial("lib", {"p": "nan", "q": "0", "r": None}, dtype="float32"),
    *(trial(name, dict.fromkeys("pqr")) for name in ("c", "rust")),
    trial("other", {"p": "nan", "q": None}),
    trial("slow", {}, status="timeout", reason="too long"),
]


def test_conformance() -> None:
    section = conformance.section(Results(conformance=TRIALS))
    assert section
    scores, marks, departures = section.tables
    assert [row[:2] for row in texts(scores)] == [["c, rust", "3 of 3"], ["other", "1 of 2"], ["lib", "1 of 3"]]
    assert scores.remarks == ["No cases from slow (float64 loop): timeout, too long"]
    assert marks.heads == ["Case", "c", "rust", "other", "lib"]
    assert ["".join(row) for row in texts(marks)] == ["p✓✓✗✗", "q✓✓✓◐", f"r✓✓{NONE}✓"]
    assert texts(departures) == [["p", "other, lib", "nan"], ["q", "in float32 loop: lib", "0"]]
    assert "2 of 4 engines. Cases that depart: other in 1 and lib in 2. No cases from slow" in section.findings[0].text
    merged = conformance.section(Results(conformance=TRIALS), merged=True)
    assert merged and merged.tables[1].heads == ["Case", "c, rust", "other", "lib"]


@pytest.mark.parametrize(
    "bad",
    [None, 3, "c", [], {}, trial("c", {"p": False}), trial("c", {}, reason=[]), trial("c", {}, dtype=None)]
    + [{**trial("c", {}), name: [1]} for name in ("engine", "cases", "status")],
)
def test_a_malformed_conformance_record_is_counted_and_left_out(bad: Any) -> None:
    usual, section = (conformance.section(Results(conformance=TRIALS + more)) for more in ([], [bad]))
    assert usual and section and section.tables[1:] == usual.tables[1:]
    assert section.tables[0].remarks[-1] == "Left out as malformed: 1 of 7 records."
