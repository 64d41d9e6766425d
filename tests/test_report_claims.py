"""A claim's verdict follows from the results, by the rules of docs/claims.md."""

from typing import Any

import pytest
from fake_results import cell, full_run, tensor, trained

from gradrace.report import claims, units
from gradrace.report.outline import outline
from gradrace.report.verdicts import AGREES, DIFFERS, NOT_COMPARABLE, NOT_MEASURED, Outcome, judge
from gradrace.runs.results import Cell, Results

CLAIMS = [claim for source in claims.SOURCES for claim in source.claims]


def outcome(words: str, *cells: Cell, **rest: Any) -> Outcome:
    (claim,) = (claim for claim in CLAIMS if words in claim.says)
    return judge(claim.rule, Results(cells=list(cells), **rest))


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
    outcomes = {claim: judge(claim.rule, Results(cells=cells)) for claim in CLAIMS if hasattr(claim.rule, "claimed")}
    decided = {claim: found for claim, found in outcomes.items() if found.verdict != NOT_MEASURED}
    assert len(decided) == 17
    for claim, found in decided.items():
        ratio = float(found.measured.strip("~\N{MULTIPLICATION SIGN}").replace(",", ""))
        assert found.verdict == AGREES and ratio == pytest.approx(claim.rule.claimed, rel=0.02), claim.says


@pytest.mark.parametrize(("total", "verdict"), [(20, DIFFERS), (21, AGREES), (82, AGREES), (84, DIFFERS)])
def test_a_ratio_agrees_within_a_factor_of_two(total: float, verdict: str) -> None:
    assert outcome("numba", original("c"), original("numba", total / 2, total / 2)).verdict == verdict


@pytest.mark.parametrize(
    ("total", "verdict", "why"),
    [(0.8, DIFFERS, "the order is reversed"), (1.05, DIFFERS, "no gap here"), (1.15, AGREES, "")],
)
@pytest.mark.parametrize("words", ["vector of enums", "defeat inlining"])
def test_a_stated_gap_must_show(words: str, total: float, verdict: str, why: str) -> None:
    names = ("rust", "rust-graph") if "enums" in words else ("rust-dyn", "rust")
    cells = [cell(name, time, scenario="random", size=10_000) for name, time in zip(names, (total, 1), strict=True)]
    assert outcome(words, *cells) == (units.ratio(total), verdict, why)


def test_totals_are_for_the_articles_passes_whatever_the_runs() -> None:
    numba = original("numba", 40, 1, evals=10, estimated=True)
    numba.total_s = 1.04
    assert outcome("numba", original("c"), numba).measured == "~" + units.ratio(41)


@pytest.mark.parametrize(
    "difference",
    [{"size": 1000}, {"mode": "batch"}, {"dtype": "float32"}, {"threads": 2}, {"kind": "tensor"}, {"scenario": "t"}],
)
def test_a_missing_cell_is_named(difference: dict[str, Any]) -> None:
    found = outcome("numba", original("c"), original("numba", 41, **difference))
    assert found[1:] == (NOT_MEASURED, "the run lacks numba on original at 10,000")


@pytest.mark.parametrize("status", ["wrong", "timeout", "oom", "crashed", "skipped", "unsupported", "unavailable"])
def test_a_failed_cell_decides_nothing(status: str) -> None:
    found = outcome("numba", original("c"), original("numba", 41, status=status, reason="the cause"))
    assert found.verdict == (NOT_MEASURED if status == "unavailable" else NOT_COMPARABLE)
    assert found.measured == units.MISSING and f"{status} (the cause)" in found.why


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
    assert outcome("crashes", original("torch-compile", size=1000, status=status)).verdict == crash
    assert outcome("underflows", original("c", status=status)).verdict == underflow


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
    assert outcome("op (10,000 ops)", *cells)[:2] == (shown, verdict)


def test_the_epoch_and_its_scaling() -> None:
    fast, slow = ([trained(epoch_s=0.03), trained(epoch_s=time, threads=2)] for time in (0.019, 0.021))
    for words in ("under 20 ms", "scale linearly"):
        assert (outcome(words, *fast).verdict, outcome(words, *slow).verdict) == (AGREES, DIFFERS)
    assert outcome("under 20 ms", *fast, scenarios={"bpr-training": {"own_data": True}}).verdict == NOT_COMPARABLE
    assert outcome("scale linearly", *slow, machine={"cores": 1}).verdict == NOT_COMPARABLE


def test_a_claim_that_is_not_comparable_still_shows_our_figure() -> None:
    where = {"scenario": "trace-matmul", "size": 450}
    cells = [tensor("numpy-dynamic", eval_s=3e-5, **where), tensor("numpy-hand", eval_s=1e-5, **where)]
    assert outcome("4 to 5", *cells)[:2] == ("+20.0 µs", NOT_COMPARABLE)
    assert outcome("never completed", original("c", 2), original("wasm", 3))[:2] == (units.ratio(1.5), NOT_COMPARABLE)


def test_the_cells_that_the_claims_ask_for_are_enough() -> None:
    run = full_run()
    run.cells = [found for need in claims.needs() if (found := need.find(run.cells))]
    assert NOT_MEASURED not in [judge(claim.rule, run).verdict for claim in CLAIMS]
    assert "Claims" in [finding.lead for finding in outline(run).findings]


def test_a_run_that_decides_nothing_has_the_table_and_no_tally() -> None:
    found = outline(Results(cells=[cell()]))
    assert [section.slug for section in found.sections] == ["claims"]
    assert "Claims" not in [finding.lead for finding in found.findings]
