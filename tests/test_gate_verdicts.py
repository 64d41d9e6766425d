"""The gate's judgement, on recorded and on simulated samples."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from racing import refusal

from gradrace.cli import main
from gradrace.files import locked
from gradrace.gate import output
from gradrace.gate.evidence import Evidence, Sample, Side
from gradrace.gate.judging import LOOKS, judge, needs_total
from gradrace.runs import results
from gradrace.runs.results import Cell, Key, Results

KEY = Key("graph", "random", 10_000, "c", "loop", "float64", 1)
RECORDED = Path(__file__).parent / "data" / "gates"


def recorded(name):
    """Judges again the samples of a real `gradrace regress --out`."""
    document = json.loads((RECORDED / f"{name}.json").read_text())
    cells = []
    for cell in document["cells"]:
        sides = [cell[side] | {"samples": [Sample(**s) for s in cell[side]["samples"]]} for side in ("base", "head")]
        cells.append(Evidence(Key(*map(cell.get, Key._fields)), cell["evals"], *(Side(**side) for side in sides)))
    return output.Judged.of(cells, document["threshold"], strict=True)


def test_recorded_identical_code_passes():
    gate = recorded("identical")
    assert gate.passes
    assert [verdict.verdict for _, verdict in gate.cells] == ["same"] * 4


@pytest.mark.parametrize(
    ("name", "words"),
    [("8-percent", "run time"), ("3-percent", "run time"), ("compile", "compile time"), ("memory", "peak memory")],
)
def test_a_recorded_regression_fails_in_its_cell_alone(name, words):
    gate = recorded(name)
    assert not gate.passes
    assert [cell.key.scenario for cell, verdict in gate.cells if verdict.verdict == "slower"] == ["random"]
    assert f"- rust-tuned on random, 10,000 ops, loop: {words} rose from" in output.markdown(gate)


def simulated(rng, n, run=1.0, compile=1.0, memory=1.0, noise=0.01, compile_s=0.005):
    """The machine's speed swings by 12% from pair to pair, and one slice in ten is interrupted."""
    cell = Evidence(KEY, 10_000)
    for speed in rng.lognormal(0, 0.12, n):
        for side, factors in ((cell.base, (1, 1, 1)), (cell.head, (run, compile, memory))):
            slices = rng.lognormal(rng.normal(0, noise), 0.02, 40) * np.where(rng.random(40) < 0.1, 2, 1)
            compiles = compile_s * speed * factors[1] * rng.lognormal(0, 0.3, 7)
            side.samples.append(Sample([*compiles], [*(3e-5 * speed * factors[0] * slices)], int(5e7 * factors[2])))
    return cell


def sequential(cell, threshold):
    for n in LOOKS:
        sides = [Side(samples=side.samples[:n]) for side in (cell.base, cell.head)]
        if (verdict := judge(Evidence(KEY, cell.evals, *sides), threshold, 4)).settled:
            break
    return verdict.verdict


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "same"),
        ({"run": 1.02}, "same"),
        ({"run": 1.1}, "slower"),
        ({"run": 0.9}, "faster"),
        ({"compile": 3}, "slower"),
        ({"memory": 2}, "slower"),
        ({"memory": 1.06}, "same"),  # 3 MB
        ({"run": 0.5, "compile": 3}, "slower"),
        ({"compile": 2, "compile_s": 1e-5}, "same"),
        ({"run": 2, "compile_s": 1000}, "inconclusive"),  # all of the time is a noisy compile
        ({"noise": 0.3}, "inconclusive"),
    ],
)
def test_verdicts(changes, expected):
    assert sequential(simulated(np.random.default_rng(0), 60, **changes), 0.05) == expected


def test_noise_alone_is_rarely_slower_even_where_the_threshold_is_no_help():
    rng = np.random.default_rng(0)
    verdicts = [sequential(simulated(rng, 18, noise=0.05), 1e-6) for _ in range(80)]
    assert verdicts.count("slower") <= 1
    assert "same" not in verdicts


def test_more_cells_widen_the_interval():
    cell = simulated(np.random.default_rng(0), 8)
    few, many = (judge(cell, 0.05, n).changes["run"].interval for n in (1, 100))
    assert many[0] < few[0] < few[1] < many[1]


@given(st.integers(0, 2**32), st.integers(1, 12), st.floats(0.5, 2), st.floats(0.001, 0.5))
def test_a_verdict_follows_from_its_interval_and_swapping_sides_inverts_the_ratio(seed, n, run, threshold):
    cell = simulated(np.random.default_rng(seed), n, run=run)
    change = judge(cell, threshold, 1).changes["run"]
    low, high = change.interval or (0, np.inf)
    assert (change.verdict == "slower") == (low > 1 and change.ratio > 1 + threshold)
    assert (change.verdict == "faster") == (high < 1 and change.ratio < 1 - threshold)
    assert (change.verdict == "same") == (1 - threshold <= low and high <= 1 + threshold)
    swapped = judge(Evidence(KEY, cell.evals, cell.head, cell.base), threshold, 1).changes["run"]
    assert swapped.ratio * change.ratio == pytest.approx(1)


def with_totals(cell, ratios):
    """As a live gate would take its pairs, of which only some measure the total."""
    taken = Evidence(KEY, cell.evals)
    for base, head, ratio in zip(cell.base.samples, cell.head.samples, ratios, strict=True):
        total_s = 0.3 if needs_total(taken, 0.05) else None
        taken.base.samples.append(replace(base, total_s=total_s))
        taken.head.samples.append(replace(head, total_s=total_s and total_s * ratio))
    return taken


@pytest.mark.parametrize(
    ("ratios", "measured", "verdict"),
    [
        ([1.01] * 5, 1, "same"),
        ([1.09, 1, 1, 1, 1], 4, "same"),
        ([3, 1, 1, 1, 1], 5, "inconclusive"),
        ([1.08, 1.081, 1.079, 1.08, 1.082], 5, "slower"),
        ([0.5, 0.51, 0.5, 0.49, 0.5], 5, "faster"),
    ],
)
def test_the_total_is_measured_for_as_long_as_it_is_in_doubt(ratios, measured, verdict):
    steady = [Sample([0.01], [3e-5] * 40, 5 * 10**7)] * 5
    cell = with_totals(Evidence(KEY, 10_000, Side(samples=steady), Side(samples=steady)), ratios)
    assert (sum(bool(sample.total_s) for sample in cell.head.samples), judge(cell, 0.05, 1).verdict) == (
        measured,
        verdict,
    )


def test_a_stall_among_the_slices_has_the_total_measured_again():
    steady = Sample([0.01], [3e-5] * 40, 5 * 10**7, total_s=0.31)
    stalled = replace(steady, eval_s=[3e-5] * 39 + [1e-3], total_s=None)
    cell = Evidence(KEY, 10_000, Side(samples=[steady, replace(steady, total_s=None)]), Side(samples=[steady, stalled]))
    assert needs_total(cell, 0.05)


def stored(folder, *cells, cpu="one"):
    folder.mkdir()
    results.save(Results(machine={"cpu": cpu, "commit": folder.name}, cells=list(cells)), folder)
    return str(folder)


def cell(run=1.0, processes=6, **fields):
    samples = [{"compile_s": 0.01, "eval_s": [run * 1e-4 * (1 + 0.002 * k)] * 3} for k in range(processes)]
    usual = {"status": "ok", "graph_hash": "a", "peak_rss_bytes": 5 * 10**7, "samples": samples}
    return Cell(**KEY._asdict() | usual | fields, compile_s=0.01, eval_s=run * 1e-4, total_s=run)


@pytest.mark.parametrize(
    ("head", "cpu", "code", "words"),
    [
        ([cell()], "one", 0, "1 same"),
        ([cell(1.2)], "one", 1, "c on random, 10,000 ops, loop: run time rose"),
        ([cell(0.8)], "one", 0, "1 faster"),
        ([cell(9)], "two", 0, "different machines"),
        ([cell(9, graph_hash="b")], "one", 0, "different graphs"),
        ([cell(evals=20_000)], "one", 0, "different numbers of evals"),
        ([cell(1.2, evals=1000)], "one", 0, "1 correct"),
        ([cell(9, processes=4)], "one", 0, "fewer than 5 processes"),
        ([cell(9, samples=[1, {"eval_s": "x"}, {"compile_s": -1, "eval_s": [1]}] * 3)], "one", 0, "fewer than 5"),
        ([cell(peak_rss_bytes=10**8)], "two", 1, "peak memory rose from 50.0 MB to 100 MB"),
        ([cell(status="wrong", reason="<b>")], "two", 1, "head is wrong (\\<b\\>)"),
        ([cell(status="unverified")], "one", 1, "head is unverified"),
        ([cell(), cell(engine="rust")], "one", 0, "1 new"),
    ],
)
def test_compare(tmp_path, capsys, head, cpu, code, words):
    assert main(["compare", stored(tmp_path / "a", cell()), stored(tmp_path / "b", *head, cpu=cpu)]) == code
    assert words in capsys.readouterr().out


def test_compare_fails_on_a_missing_cell_and_refuses_what_it_cannot_read(tmp_path, capsys):
    both, one = stored(tmp_path / "a", cell(), cell(engine="rust")), stored(tmp_path / "b", cell())
    assert main(["compare", both, f"{one}/results.json"]) == 1
    assert "rust on random, 10,000 ops, loop: base is ok, and head is missing" in capsys.readouterr().out
    assert "no cell in common" in refusal(capsys, "compare", one, stored(tmp_path / "c", cell(size=7)))
    (tmp_path / "newer.json").write_text('{"format": 2, "cells": []}')
    assert "format 2" in refusal(capsys, "compare", one, tmp_path / "newer.json")


def test_compare_names_what_it_did_not_judge_and_fails_on_that_if_strict(tmp_path, capsys):
    runs = [
        stored(tmp_path / name, cell(), cell(run, processes=1, engine="rust")) for name, run in (("a", 1), ("b", 21))
    ]
    assert main(["compare", *runs]) == 0
    printed = capsys.readouterr().out
    assert "the gate is undecided on 1 of 2 cells" in printed
    assert "- rust on random, 10,000 ops, loop: undecided" in printed
    assert main(["compare", *runs, "--strict"]) == 1
    assert "the gate fails" in capsys.readouterr().out


@pytest.mark.parametrize(("status", "code"), [("timeout", 2), ("unavailable", 2), ("wrong", 1), ("crashed", 1)])
def test_compare_fails_where_nothing_works(tmp_path, capsys, status, code):
    runs = stored(tmp_path / "a", cell(status="timeout")), stored(tmp_path / "b", cell(status=status))
    assert main(["compare", *runs]) == code
    assert "the gate fails" in capsys.readouterr().out


@pytest.mark.parametrize("points", [{}, {"points": [1] + [333] * 30}], ids=["without points", "with points"])
@pytest.mark.parametrize("delays", [{0: 0.5}, {7: 0.2, 17: 0.2, 27: 0.2}], ids=["stall", "pauses"])
def test_compare_counts_what_a_median_would_hide(tmp_path, capsys, points, delays):
    def run(name, delays):
        times = [1e-4 + delays.get(k, 0) / (333 if k else 1) for k in range(31)]
        return stored(tmp_path / name, cell(samples=[{"compile_s": 0.01, "evals": 9991, "eval_s": times} | points] * 5))

    assert main(["compare", run("a", {}), run("b", delays)]) == 1
    assert f"total time rose from 1.01 s to {1.01 + sum(delays.values()):.2f} s" in capsys.readouterr().out


def test_compare_counts_each_compile_of_a_stream(tmp_path):
    def run(name, compile_s):
        sample = {"compile_s": compile_s, "eval_s": [1e-4] * 9, "graphs_per_s": 1 / (compile_s + 20 * 1e-4)}
        return stored(tmp_path / name, cell(kind="stream", evals=20_000, evals_per_graph=20, samples=[sample] * 5))

    assert main(["compare", run("a", 0.001), run("b", 0.002)]) == 1


@pytest.mark.parametrize("name", ["gate.md", "gate.json"])
def test_only_what_a_gate_wrote_is_replaced(tmp_path, capsys, name):
    run, out = stored(tmp_path / "a", cell()), tmp_path / "out"
    command = ["compare", run, run, "--out", str(out), "--overwrite"]
    assert main(command) == main(command) == 0
    with locked(out, wait=False):
        assert "another run" in refusal(capsys, *command)
    for mine in ((out / name).read_text() + "My notes.", '{"format": 1}'):
        (out / name).write_text(mine)
        assert f"{name} would be replaced" in refusal(capsys, *command)
        assert (out / name).read_text() == mine
