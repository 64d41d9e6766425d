"""Cells of kind tensor, stream and training, and the edge cases in a race."""

import gc
import json
import math
import tracemalloc
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from racing import assert_refused, bench, cells, engine_file, gradrace, mutant

import gradrace as gr
from gradrace import training
from gradrace.conformance.accuracy import TOLERANCE, relative_error
from gradrace.conformance.edge_cases import CASES
from gradrace.race.kinds import KINDS
from gradrace.race.options import Options
from gradrace.race.protocol import Outcome
from gradrace.race.runner import Race
from gradrace.runs.results import Cell
from gradrace.scenarios import tensor
from gradrace.scenarios.churn import churn
from gradrace.training.model import Fit, first_rows


def document(folder):
    return json.loads((folder / "results.json").read_text())


def race(**flags):
    run = Race(Options(**{"repeats": 1} | flags))
    return [run.run(key, []) for key in run.keys]


def in_this_process(kind, scenario, engine, **flags):
    """A cell with a stand-in for its engine, which no worker could load."""
    cell = Cell(scenario=scenario, size=100, engine="e", mode="loop", dtype="float64", threads=1, status="skipped")
    runs, told = KINDS[kind](Options(seconds=0.01, **flags)), {}
    sample = runs.task(cell).perform(engine, told.update, math.inf)
    runs.check(cell, [Outcome(sample=sample, **told)])
    return cell


def test_a_tensor_cell_follows_its_graph_and_has_the_same_check(tmp_path):
    done = bench(
        tmp_path, ["numpy-hand", "rust"], "--kinds", "graph,tensor", "--scenarios", "quadratic,ode", report=True
    )
    assert done.returncode == 0, done.stderr
    scalar, as_tensors, ode = cells(tmp_path)
    assert (scalar["kind"], scalar["engine"], ode["scenario"]) == ("graph", "rust", "ode")
    assert (as_tensors["kind"], as_tensors["engine"], as_tensors["status"]) == ("tensor", "numpy-hand", "ok")
    assert as_tensors["graph_hash"] == scalar["graph_hash"] and as_tensors["error"] < 1e-13


@pytest.mark.parametrize(("factor", "status"), [(1, "ok"), (1 + 1e-8, "wrong")])
def test_a_wrong_tensor_reference_shows(factor, status):
    def compile(model, **options):
        f = tensor.load("numpy-hand").compile(model, **options)
        return lambda x: (f(x)[0], factor * f(x)[1])

    assert in_this_process("tensor", "quadratic", SimpleNamespace(compile=compile)).status == status


@pytest.mark.parametrize("size", [100, 1000, 10_000])
def test_churn_graphs_differ_and_are_alive(size, tmp_path):
    graphs = [churn(size, seed, index).trace() for seed, index in [(0, 0), (0, 1), (0, 999), (1, 0)]]
    assert len(set(graphs)) == 4 and graphs[0] == churn(size, 0).trace()
    x = np.random.default_rng(0).uniform(0.5, 1.5, 100)
    for graph in graphs:
        assert 0.75 * size <= graph.size <= 1.3 * size
        assert np.setdiff1d(range(graph.n_values), graph.operands).tolist() == list(graph.outputs)
        grad = gr.compile(graph, "c")(x)[1]
        assert np.mean(abs(grad) > 1e-6 * abs(grad).max()) >= 0.9
        assert relative_error(gr.compile(graph, "c", "float32")(x)[1], grad) < TOLERANCE["float32"] / 10
    for op in ("softplus", "sum", "mul", "softmax"):
        scaled = gr.compile(graph, mutant(tmp_path, f"scales-{op}"))(x)[1]
        assert relative_error(scaled, grad) > 10 * TOLERANCE["float64"], op


def test_a_stream_shows_a_leak_and_a_fault_in_any_checked_graph(tmp_path):
    leaks = "seen.append(b'x' * 20_000)\nif len(seen) == 501: return lambda x: (0.0, x)"
    tires = "seen.append(None)\nif len(seen) == 1000: return lambda x: (0.0, x)"
    files = [str(engine_file(tmp_path, *made, top="seen = []")) for made in (("leaks", leaks), ("tires", tires))]
    sound, middle, last = race(engines=["rust-tuned", *files], scenarios=["churn"], sizes=[5], evals=3)

    assert (sound.kind, sound.status, sound.estimated) == ("stream", "ok", False)
    assert (sound.graphs, sound.evals_per_graph, sound.total_s) == (1000, 3, 1000 / sound.graphs_per_s)
    assert sound.rss_late_bytes < 1.05 * sound.rss_early_bytes
    assert middle.rss_late_bytes - middle.rss_early_bytes > 15e6
    assert (middle.status, last.status) == ("wrong", "wrong")
    assert "graph 501" in middle.reason and "graph 1000" in last.reason


def test_a_slow_stream_stops_early(tmp_path):
    slow = engine_file(tmp_path, "slow", "time.sleep(4)")
    [cell] = race(engines=[str(slow)], scenarios=["churn"], sizes=[100], timeout=9.0)
    assert (cell.status, cell.graphs, cell.estimated, cell.rss_early_bytes) == ("ok", 1, True, None)


def test_generated_c_is_unloaded_and_forgotten():
    def compile_and_drop(index):
        gr.compile(churn(1, 0, index).trace(), "c-codegen")(np.ones(100))
        gc.collect()

    compile_and_drop(0)
    tracemalloc.start()
    try:
        compile_and_drop(1)
        assert not tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/cffi/*")]).traces
    finally:
        tracemalloc.stop()
    assert not Path("/proc/self/maps").exists() or "graph.so" not in Path("/proc/self/maps").read_text()


def test_training_on_generated_data():
    [cell] = race(scenarios=["bpr-training"], engines=["rust-hogwild"], threads=[2])
    assert (cell.kind, cell.status, cell.size, cell.mode) == ("training", "ok", training.generated(0).n_train, "batch")
    assert cell.auc > 0.8 and cell.epochs == len(cell.samples[0]["epoch_s"])
    assert cell.total_s == pytest.approx(cell.compile_s + cell.evals * cell.eval_s)


@pytest.mark.parametrize(("factor", "words"), [(1, "no better than chance"), (math.nan, "not finite")])
def test_a_failed_fit_is_wrong(factor, words):
    def train(ratings, *, threads, seed):
        untrained = Fit(*first_rows(ratings, seed), 1.0, [1.0])
        return replace(untrained, items=factor * untrained.items)

    cell = in_this_process("training", "bpr-training", SimpleNamespace(train=train))
    assert cell.status == "wrong" and words in cell.reason


def test_own_ratings_leave_no_name_and_are_not_mixed_with_others(tmp_path):
    pairs = np.random.default_rng(0).integers(0, 30, (300, 2))
    np.savetxt(path := tmp_path / "private.csv", pairs, "%d", ",")
    out = tmp_path / "out"
    flags = ["bench", "--scenarios", "bpr-training", "--engines", "rust-hogwild", "--out", out]
    assert_refused(gradrace(*flags, "--ratings", tmp_path / "absent.csv"), "absent.csv")
    assert_refused(bench(out, ["rust"], "--ratings", path), "--scenarios bpr-training")
    assert not out.exists()

    assert gradrace(*flags, "--ratings", path, "--threads", "1", report=False).returncode == 0
    assert document(out)["scenarios"]["bpr-training"]["own_data"] is True
    assert "private" not in (out / "results.json").read_text()
    assert_refused(gradrace("bench", "--resume", "--out", out, "--threads", "2"), "other data")
    assert gradrace("bench", "--resume", "--out", out, "--threads", "2", "--ratings", path).returncode == 0
    assert [(cell["threads"], cell["status"]) for cell in cells(out)] == [(1, "ok"), (2, "ok")]


def test_the_edge_cases_run_once_for_each_engine_that_got_a_graph_right(tmp_path):
    departs = """
    f = gr.compile(graph, "rust")
    def kernel(x):
        if (x == 1024).any():
            raise OverflowError("too much")
        return f(x)[0], f(x)[1] * (2 if (x == 20).any() else 1)
    return kernel
    """
    engines = [engine_file(tmp_path, "departs", departs), engine_file(tmp_path, "declines", "raise gr.Unsupported")]
    engines += [mutant(tmp_path, "sound"), "rust"]  # the mutant knows only four ops
    out = tmp_path / "out"
    assert bench(out, ["rust"], "--conformance").returncode == 0
    done = bench(out, engines, "--resume", "--conformance", report=True)
    assert done.returncode == 0 and "[8/8]" in done.stderr

    ours, theirs, partial = document(out)["conformance"]
    clean = dict.fromkeys(case.name for case in CASES)
    assert ours == {
        "engine": "rust",
        "dtype": "float64",
        "mode": "loop",
        "status": "ok",
        "reason": None,
        "n_cases": len(CASES),
        "cases": clean,
    }
    assert {name: how.split()[0] for name, how in theirs["cases"].items() if how} == {
        "logsumexp(x) at 1024, 0": "raised",
        "tanh(x) at 20": "gradient",
    }
    assert (partial["status"], partial["cases"]) == ("crashed", {})


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"suite": "smoke"}, []),
        ({"suite": "smoke", "conformance": True}, ["c", "jax-jit"]),
        ({"suite": "default"}, ["c"]),
        ({"suite": "full"}, ["c", "jax-jit"]),
        ({"suite": "full", "conformance": False}, []),
    ],
)
def test_who_runs_the_edge_cases(flags, expected):
    assert sorted(Race(Options(engines=["c", "jax-jit"], scenarios=["random"], **flags)).conforming) == expected
