"""What the report concludes of tensor references, engines overall, streams, training and edge cases."""

from typing import Any

import pytest
from fake_results import cell, skipped, stream, tensor, timeout, trained, trial
from reading import named_in, says, texts

from gradrace.report import units
from gradrace.report.analysis import churn, conformance, failures, headline, rankings, standings, summary, training
from gradrace.report.analysis.sections import Finding, Section
from gradrace.runs.results import Cell, Results

NONE = units.MISSING
x = units.ratio


def tensors(*cells: Cell) -> list[Finding]:
    return list(summary.tensors(standings.races(Results(cells=list(cells)))))


def finding(section: Section | None) -> str:
    assert section
    (only,) = section.findings
    return only.text


def test_a_tensor_reference_changes_no_ranking_or_summary_of_engines() -> None:
    engines = [cell(name, total, size=size) for name, total in (("c", 2), ("torch", 8)) for size in (10, 20)]
    cells = [*engines, tensor("torch", 1, size=10), tensor("numpy-hand", 0.5, size=10)]
    (plain,), (race,) = (standings.races(Results(cells=some)) for some in (engines, cells))
    assert race.rankings == plain.rankings
    assert [(entry.cell.engine, entry.rank, entry.ratio) for entry in race.references[10]] == [
        ("numpy-hand", None, 0.25),
        ("torch", None, 0.5),
    ]
    assert headline.headline([race]) == headline.headline([plain])


def test_the_summary_says_where_tensors_win() -> None:
    cells = [cell("a", 4, scenario=name, size=size) for name in ("mlp", "gmm") for size in (10, 20)]
    losses = [tensor(total=5, scenario="gmm", size=10), tensor(total=4, scenario="gmm", size=20)]
    wins = [tensor(total=2, scenario="mlp", size=10), tensor(total=1, scenario="mlp", size=20)]
    (some,), (none,) = tensors(*cells, *losses, *wins), tensors(*cells, *losses)
    assert says(some.text, 2, 4, 20, 1, 2, x(4), 2) and named_in(some.text, "mlp", "gmm", "torch") == ["mlp", "torch"]
    assert says(none.text, 0, 2) and not named_in(none.text, "mlp", "gmm")


@pytest.mark.parametrize(
    ("total", "order", "margin"), [(1, "torch ant", [x(4)]), (5, "ant torch", [x(1.25)]), (4.2, "torch ant", [])]
)
def test_a_ranking_names_the_faster_of_tensors_and_engines_first(total: float, order: str, margin: list[str]) -> None:
    (race,) = standings.races(Results(cells=[cell("ant", 4), tensor(total=total)]))
    (remark,) = rankings.tables(race, 100)[1].remarks
    assert sorted(["ant", "torch"], key=remark.index) == order.split() and says(remark, *margin)


@pytest.mark.parametrize(
    "difference",
    [{"size": 7}, {"mode": "batch"}, {"dtype": "float32"}, {"threads": 2}, {"evals": 5}, {"status": "unverified"}],
)
def test_tensors_win_only_with_the_same_work_and_a_proven_gradient(difference: dict[str, Any]) -> None:
    assert not tensors(cell("a", 4), tensor(**difference))
    assert not tensors(cell("a", 4, **difference), tensor())


def test_a_failed_reference_is_not_taken_for_the_engine_of_its_name() -> None:
    cells = [cell("a"), timeout(200), tensor("a", status="wrong"), skipped(400, kind="tensor")]
    results = Results(cells=cells)
    section = failures.section(results, standings.races(results))
    reference = standings.label(cells[2])
    assert section and reference != "a"
    assert [(who.text, why.note) for _, who, _, why in section.tables[0].rows] == [
        (reference, ""),
        ("a", ""),
        (reference, ""),
    ]
    assert [reference in fault.text for fault in summary.faults(results)] == [True]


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
    assert steady[:5] == ["steady", "20.0", "25.0 ms", "10.0 ms", "15.0 ms"]
    assert [field.note for field in section.tables[0].rows[0][2:5]] == ["(50%)", "(20%)", "(30%)"]
    assert (steady[-1], leaky[-1], slow[-1], slow[1]) == ("+4.9%", "+5.0%", NONE, "~0.50")
    assert [row[-1].tone for row in section.tables[0].rows] == ["", "bad", ""]
    assert named_in(section.tables[0].remarks[-1], "slow", "liar", "wrong") == ["liar", "wrong"]
    assert says(finding(section), "20.0", "10.0", "+5.0%") and named_in(
        finding(section), "steady", "leaky", "slow"
    ) == [
        "steady",
        "leaky",
    ]
    assert says(finding(churn.section(Results(cells=cells[1:]))), "20.0", "~0.50", 1)  # in how many memory is steady
    assert says(finding(churn.section(Results(cells=cells[2:]))), "~0.50")  # too short to tell


def test_training() -> None:
    cells = [trained("torch", 0.5, auc=0.9), trained(epoch_s=0.02, threads=2, auc=0.87), trained(auc=0.91)]
    section = training.section(Results(cells=cells, scenarios={"bpr-training": {"own_data": True}}))
    assert section and [row[:6] for row in texts(section.tables[0])] == [
        ["rust-hogwild", "1", "30.0 ms", NONE, "0.910", "+0.010"],
        ["rust-hogwild", "2", "20.0 ms", x(1.5), "0.870", "-0.030"],
        ["torch", "1", "500 ms", NONE, "0.900", NONE],
    ]
    generated = training.section(Results(cells=cells))
    assert generated and generated.tables[0].remarks != section.tables[0].remarks
    assert says(finding(section), "20.0 ms", 2, x(1.5), "0.870", "0.900")
    lone = training.section(Results(cells=[cells[1], trained("torch", status="crashed")]))
    assert lone and says(finding(lone), "20.0 ms", 2, "0.870") and "torch" in lone.tables[0].remarks[-1]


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
    scores, departures = section.tables
    engines = ("c", "rust", "other", "lib", "slow")
    expected = [(["c", "rust"], 3, 3), (["other"], 1, 2), (["lib"], 1, 3)]
    for (who, score, _), (names, followed, tried) in zip(texts(scores), expected, strict=True):
        assert named_in(who, *engines) == names and says(score, followed, tried)
    assert [named_in(remark, *engines, "timeout", "too long") for remark in scores.remarks] == [
        ["slow", "timeout", "too long"]
    ]
    assert [(case, named_in(who, *engines, "float32"), gave) for case, who, gave in texts(departures)] == [
        ("p", ["other", "lib"], "nan"),
        ("q", ["lib", "float32"], "0"),
    ]
    assert says(finding(section), 2, 4, 1, 2) and named_in(finding(section), *engines) == ["other", "lib", "slow"]


@pytest.mark.parametrize(
    "bad",
    [
        None,
        3,
        "c",
        [],
        {},
        {"\ud800": 1},
        trial("c", {"p": False}),
        trial("c", {}, reason=[]),
        trial("c", {}, dtype=None),
    ]
    + [{**trial("c", {}), name: [1]} for name in ("engine", "cases", "status")],
)
def test_a_malformed_conformance_record_is_counted_and_left_out(bad: Any) -> None:
    usual, section = (conformance.section(Results(conformance=TRIALS + more)) for more in ([], [bad]))
    assert usual and section and section.tables[1:] == usual.tables[1:]
    assert says(section.tables[0].remarks[-1], 1, 7)
