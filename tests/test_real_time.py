"""Every call counts, in the score and in the gate, and a wrong result is not lost to what follows it."""

import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
from racing import bench, cells, engine_file, gradrace

from gradrace.race import sampling
from gradrace.race.kinds.graph import GraphKind
from gradrace.race.kinds.stream import StreamKind
from gradrace.race.kinds.training import TrainingKind
from gradrace.race.options import Options
from gradrace.race.protocol import Inputs
from gradrace.runs import timing
from gradrace.runs.results import Cell

EVAL_S = 5e-5


def new_cell(**fields):
    usual = {"scenario": "s", "size": 100, "engine": "e", "mode": "loop", "dtype": "float64", "threads": 1}
    return Cell(**usual | fields, status="ok")


def scored(monkeypatch, delay, mode="loop", chunk=None, evals=10_000, seconds=60.0):
    """The real timing loop on a clock that only the engine moves, by `delay(k)` more for its k-th point."""
    clock = SimpleNamespace(now=0.0, points=0)
    for module in (sampling, timing):
        monkeypatch.setattr(module, "perf_counter", lambda: clock.now)

    def f(x):
        clock.points += 1
        clock.now += EVAL_S + delay(clock.points)
        return 0.0, x

    f.batch, f.native_batch, f.chunk = lambda X: (np.array([f(x)[0] for x in X]), X), bool(chunk), chunk
    f.settings = None

    class Task(sampling.TimedTask):
        def compile(self, engine):
            return f

    plan = sampling.Timing(100, Inputs(np.zeros(1), 1.0), np.zeros((3, 1)), None, mode, "float64", evals, seconds)
    cell = new_cell(evals=evals, samples=[Task(1, plan).perform(None, lambda **_: None, math.inf)])
    GraphKind(Options()).measure(cell)
    assert cell.total_s == cell.compile_s + evals * cell.eval_s
    return cell, clock


@pytest.mark.parametrize(("mode", "chunk"), [("loop", None), ("batch", None), ("batch", 1000)])
@pytest.mark.parametrize("stalls", [[1], [2], [2, 3], [1, 2, 3], [1500], [7000], [10_000]], ids=str)
def test_a_stall_counts_once_and_as_compiling(monkeypatch, mode, chunk, stalls):
    cell, clock = scored(monkeypatch, lambda k: 3.0 * (k in stalls), mode, chunk)
    assert not cell.estimated
    assert cell.total_s == pytest.approx(clock.now, rel=0.002)
    assert (cell.compile_s, cell.eval_s) == pytest.approx((3.0 * len(stalls), EVAL_S))


@pytest.mark.parametrize(("mode", "chunk"), [("loop", None), ("batch", None), ("batch", 1000), ("batch", 10_000)])
def test_pauses_that_recur_count_as_running(monkeypatch, mode, chunk):
    cell, _ = scored(monkeypatch, lambda k: 0.6 * (k % 2000 == 0), mode, chunk)
    assert cell.total_s == pytest.approx(3.5, rel=0.02)
    assert cell.compile_s == pytest.approx(0, abs=1e-9)


def test_a_stall_counts_in_full_where_more_batches_are_run_than_the_evals_need(monkeypatch):
    cell, _ = scored(monkeypatch, lambda k: 3.0 * (k == 10_001), "batch", 10_000)
    assert cell.total_s == pytest.approx(3.5)


@pytest.mark.parametrize(
    ("delay", "total_s"),
    [(lambda k: 3.0 * (k == 2), 53), (lambda k: 3.0 * (k == 500), 53), (lambda k: 0.6 * (k % 2000 == 0), 350)],
    ids=["second call", "later", "recurring"],
)
def test_an_estimate_scales_up_only_the_stalls_that_recur(monkeypatch, delay, total_s):
    cell, _ = scored(monkeypatch, delay, evals=10**6, seconds=1.0)
    assert cell.estimated
    assert cell.total_s == pytest.approx(total_s, rel=0.15)


def test_a_lone_stall_does_not_cut_a_run_short(monkeypatch):
    cell, _ = scored(monkeypatch, lambda k: 3.0 * (k == 2), seconds=0.6)
    assert (cell.estimated, cell.total_s) == (False, pytest.approx(3.5))


def test_a_stall_in_one_process_of_three_counts_in_every_kind():
    def measured(kind, samples, **fields):
        kind.measure(None, cell := new_cell(evals=4, samples=samples, **fields))
        return cell

    usual = {
        "compile_s": 1.0,
        "first_s": 1.0,
        "evals": 4,
        "points": [1, 1, 1],
        "eval_s": [1.0] * 3,
        "epoch_s": [1.0] * 4,
    }
    usual |= {"graphs": 1000, "graphs_per_s": 100, "trace_s": 1.0, "rss_early_bytes": 1, "rss_late_bytes": 1}
    samples = [usual, usual, usual | {"eval_s": [1.0, 10.0, 1.0], "epoch_s": [1.0, 10.0, 1.0, 1.0], "graphs_per_s": 10}]
    assert measured(GraphKind, samples).total_s == measured(TrainingKind, samples).total_s == pytest.approx(8)
    stream = measured(StreamKind, samples, scenario="churn")
    assert (stream.total_s, stream.eval_s) == pytest.approx((40, 2))


def counting(folder, name, step):
    """An engine that runs `step` in each call. `k` counts the calls since its compile."""
    body = f"""
    f, calls = gr.compile(graph, 'rust'), itertools.count(1)
    def call(x):
        k, (value, grad) = next(calls), f(x)
        {step}
        return value, grad
    return call
    """
    return engine_file(folder, name, body, top="import itertools")


def test_a_real_stall_is_in_the_total(tmp_path):
    bench(tmp_path / "out", [counting(tmp_path, "lazy", "if k == 2: time.sleep(0.5)")], "--modes", "loop,batch")
    assert [(cell["total_s"] > 0.499, cell["estimated"]) for cell in cells(tmp_path / "out")] == [(True, False)] * 2


def gate(folder, engines, *flags):
    quick = ["--scenarios", "random", "--sizes", 100, "--modes", "loop", "--out", folder / "gate"]
    done = gradrace("regress", *quick, "--engines", engines, *flags)
    return done, json.loads((folder / "gate" / "gate.json").read_text())["cells"]


def test_the_gate_fails_on_a_stall_that_comes_long_after_its_slices(tmp_path):
    step = "time.sleep(2e-5)"  # so that the slices end well before it
    base, head = counting(tmp_path, "base", step), counting(tmp_path, "head", "time.sleep(1 if k == 900 else 2e-5)")
    done, (cell,) = gate(tmp_path, f"{base}:{head}", "--evals", 1000)
    assert (done.returncode, cell["changes"]["total"]["verdict"]) == (1, "slower"), done.stdout
    assert "total time rose" in done.stdout


@pytest.mark.parametrize(
    ("mode", "step"), [("loop", "if k == 2: time.sleep(0.3)"), ("batch", "if k % 100 == 0: time.sleep(0.06)")]
)
def test_the_gates_total_holds_every_call(tmp_path, mode, step):
    flags = ["--evals", 500, "--modes", mode, "--budget", 0.1]
    _, (cell,) = gate(tmp_path, f"rust:{counting(tmp_path, 'head', step)}", *flags)
    assert cell["head"]["samples"][0]["total_s"] > 0.25


WRONG_THEN = {
    "hangs": "time.sleep(600)",
    "dies": "os.kill(os.getpid(), 11)",
    "eats": "raise MemoryError",
}


def wrong_then(folder, name):
    return counting(folder, name, f"grad = -grad\n        if k > 1: {WRONG_THEN[name]}")


def test_a_wrong_first_gradient_is_wrong_whatever_follows(tmp_path):
    engines = [wrong_then(tmp_path, "dies"), wrong_then(tmp_path, "eats")]
    engines.append(counting(tmp_path, "right", f"if k > 1: {WRONG_THEN['dies']}"))
    done = bench(tmp_path / "out", engines, "--scenarios", "random,churn", "--modes", "batch")
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert [cell["status"] for cell in cells(tmp_path / "out")] == ["wrong", "wrong", "crashed"] * 2


def test_so_it_is_if_the_engine_hangs(tmp_path):
    assert bench(tmp_path / "out", [wrong_then(tmp_path, "hangs")], "--timeout", 5).returncode == 1
    (cell,) = cells(tmp_path / "out")
    assert (cell["status"], "on the first call" in cell["reason"]) == ("wrong", True)


def test_so_it_is_in_the_gate(tmp_path):
    dies = wrong_then(tmp_path, "dies")
    done, found = gate(tmp_path, f"rust:{dies},gone:{dies}", "--modes", "loop,batch")
    assert (done.returncode, [(c["head"]["status"], c["verdict"]) for c in found]) == (1, [("wrong", "broken")] * 4)
