"""A claim's verdict follows from the results, by the rules of docs/claims.md."""

import re
from collections import Counter
from typing import Any

import pytest
from fake_results import cell, full_run, tensor, trained
from reading import named_in, says

from gradrace.report import units
from gradrace.report.analysis import claims
from gradrace.report.analysis.claim_rules import AGREES, DIFFERS, NOT_COMPARABLE, NOT_MEASURED, Outcome, judge
from gradrace.report.analysis.outline import outline
from gradrace.runs.results import Cell, Results

x = units.ratio
CLAIMS = [claim for source in claims.SOURCES for claim in source.claims]


def outcome(which: str, *cells: Cell, **rest: Any) -> Outcome:
    """`which` starts the engines that the claim needs, a colon, and the figure that it states."""
    names = (f"{' '.join(dict.fromkeys(need.engine for need in c.rule.needs))}: {c.rule.stated}" for c in CLAIMS)
    rule = next(claim.rule for claim, name in zip(CLAIMS, names, strict=True) if name.startswith(which))
    return judge(rule, Results(cells=list(cells), **rest))


def original(engine: str, run_s: float = 1.0, compile_s: float = 0.0, **fields: Any) -> Cell:
    usual = {"scenario": "original", "size": 10_000, "status": "unverified"}
    return cell(engine, run_s + compile_s, compile_s=compile_s, eval_s=run_s / 10_000, **usual | fields)


def test_the_articles_own_times_agree_on_a_slower_machine() -> None:
    times = {"c": 0.99, "torch": 1130, "python-naive": 312, "python-indexed": 94, "numba": 41}
    cells = [original(engine, 7 * seconds) for engine, seconds in times.items()] + [
        original("rust", 7 * 1.4, dtype="float32"),
        original("c-codegen", 7, 7 * 60),
        original("jax", 7 * 15_900, size=1000),
        original("jax-jit", 7 * 0.66, 7 * 47, size=1000),
        original("torch", 7 * 10.4, size=100),
        original("torch-compile", 7 * 4.52, 7 * 4.5, size=100),
    ]
    for name, seconds in (("numpy-dynamic", 13.4), ("numpy-hand", 8.2), ("torch", 76.8)):
        cells.append(tensor(name, seconds, scenario="trace-matmul", size=450))
    outcomes = [(claim, judge(claim.rule, Results(cells=cells))) for claim in CLAIMS if claim.rule.stated[0].isdigit()]
    decided = [(claim, found) for claim, found in outcomes if found.verdict in (AGREES, DIFFERS)]
    assert len(decided) == 17
    for claim, found in decided:
        ours, theirs = (float(re.sub(r"[^\d.]", "", text)) for text in (found.measured, claim.rule.stated))
        assert found.verdict == AGREES and ours == pytest.approx(theirs, rel=0.02), claim.says


@pytest.mark.parametrize(("total", "verdict"), [(20, DIFFERS), (21, AGREES), (82, AGREES), (84, DIFFERS)])
def test_a_ratio_agrees_within_a_factor_of_two(total: float, verdict: str) -> None:
    assert outcome("numba", original("c"), original("numba", total / 2, total / 2)).verdict == verdict


@pytest.mark.parametrize("names", [("rust", "rust-graph"), ("rust-dyn", "rust")])
def test_a_stated_gap_must_show(names: tuple[str, str]) -> None:
    def at(total: float) -> Outcome:
        cells = [cell(name, time, scenario="random", size=10_000) for name, time in zip(names, (total, 1), strict=True)]
        return outcome(" ".join(names) + ":", *cells)

    reversal, tie, gap = map(at, (0.8, 1.05, 1.15))
    assert [found[:2] for found in (reversal, tie, gap)] == [(x(0.8), DIFFERS), (x(1.05), DIFFERS), (x(1.15), AGREES)]
    assert len({reversal.why, tie.why, gap.why}) == 3


def test_totals_are_for_the_articles_passes_whatever_the_runs() -> None:
    numba = original("numba", 40, 1, evals=10, estimated=True)
    numba.total_s = 1.04
    assert outcome("numba", original("c"), numba).measured == f"~{x(41)}"


@pytest.mark.parametrize(
    "difference",
    [{"size": 1000}, {"mode": "batch"}, {"dtype": "float32"}, {"threads": 2}, {"kind": "tensor"}, {"scenario": "t"}],
)
def test_a_missing_cell_is_named(difference: dict[str, Any]) -> None:
    found = outcome("numba", original("c"), original("numba", 41, **difference))
    assert found.verdict == NOT_MEASURED and says(found.why, "10,000")
    assert named_in(found.why, "c", "numba", "original") == ["numba", "original"]


@pytest.mark.parametrize("status", ["wrong", "timeout", "oom", "crashed", "skipped", "unsupported", "unavailable"])
def test_a_failed_cell_decides_nothing(status: str) -> None:
    found = outcome("numba", original("c"), original("numba", 41, status=status, reason="the cause"))
    assert found.verdict == (NOT_MEASURED if status == "unavailable" else NOT_COMPARABLE)
    assert found.measured == units.MISSING and status in found.why and "the cause" in found.why


@pytest.mark.parametrize("time", [0, 5e-324, 1e308])
def test_an_impossible_time_decides_nothing(time: float) -> None:
    assert outcome("numba", original("c", time), original("numba")).verdict == NOT_COMPARABLE


@pytest.mark.parametrize(
    ("status", "crash", "underflow"),
    [
        ("crashed", AGREES, NOT_COMPARABLE),
        ("ok", DIFFERS, DIFFERS),
        ("unverified", DIFFERS, AGREES),
        ("timeout", NOT_COMPARABLE, NOT_COMPARABLE),
    ],
)
def test_claims_of_how_a_cell_ends(status: str, crash: str, underflow: str) -> None:
    assert outcome("torch-compile: crashed", original("torch-compile", size=1000, status=status)).verdict == crash
    assert outcome("c: unverified", original("c", status=status)).verdict == underflow


@pytest.mark.parametrize(
    ("shuffled", "shown", "verdict"),
    [
        ((11, 24, 36), "+1.00 ns, +4.00 ns, +6.00 ns", AGREES),
        ((15, 25, 36), "+5.00 ns, +5.00 ns, +6.00 ns", DIFFERS),
        ((9, 19, 29), "-1.00 ns, -1.00 ns, -1.00 ns", DIFFERS),
    ],
)
def test_dearer_ops_are_not_taken_for_dearer_dispatch(shuffled: tuple[int, ...], shown: str, verdict: str) -> None:
    cells = [
        cell("rust", scenario=f"kinds-{kinds}{order}", size=10_000, n_ops=9000, eval_s=9000 * ns * 1e-9)
        for order, costs in (("", shuffled), ("-runs", (10, 20, 30)))
        for kinds, ns in zip((2, 8, 24), costs, strict=True)
    ]
    assert outcome("rust: grows", *cells)[:2] == (shown, verdict)


def test_the_epoch_and_its_scaling() -> None:
    fast, slow = ([trained(epoch_s=0.03), trained(epoch_s=time, threads=2)] for time in (0.019, 0.021))
    limit, scaling = "rust-hogwild: under", f"rust-hogwild: {x(2)}"
    for which in (limit, scaling):
        assert (outcome(which, *fast).verdict, outcome(which, *slow).verdict) == (AGREES, DIFFERS)
    assert outcome(limit, *fast, scenarios={"bpr-training": {"own_data": True}}).verdict == NOT_COMPARABLE
    assert outcome(scaling, *slow, machine={"cores": 1}).verdict == NOT_COMPARABLE


def test_a_claim_that_is_not_comparable_still_shows_our_figure() -> None:
    where = {"scenario": "trace-matmul", "size": 450}
    cells = [tensor("numpy-dynamic", eval_s=3e-5, **where), tensor("numpy-hand", eval_s=1e-5, **where)]
    assert outcome("numpy-dynamic numpy-hand: 4", *cells)[:2] == ("+20.0 µs", NOT_COMPARABLE)
    assert outcome("wasm c: no", original("c", 2), original("wasm", 3))[:2] == (x(1.5), NOT_COMPARABLE)


def test_the_cells_that_the_claims_ask_for_are_enough() -> None:
    run = full_run()
    run.cells = [found for need in claims.needs() if (found := need.find(run.cells))]
    assert NOT_MEASURED not in [judge(claim.rule, run).verdict for claim in CLAIMS]
    counts = Counter(judge(claim.rule, run).verdict for claim in CLAIMS)
    (tally,) = claims.section(run).findings
    assert says(tally.text, counts[AGREES], counts[AGREES] + counts[DIFFERS])


def test_only_the_claims_that_the_run_has_cells_for_are_shown() -> None:
    assert outline(Results(cells=[cell(), original("c", status="timeout")])).sections[-1].title != "Claims"
    (table,) = claims.section(
        Results(cells=[cell(e, scenario="random", size=10_000) for e in ("rust", "rust-dyn")])
    ).tables
    assert [row[-1].text for row in table.rows] == [DIFFERS]
