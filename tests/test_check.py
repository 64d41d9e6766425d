"""The gradient check rejects every wrong engine that we know of."""

import re

import pytest
from racing import bench, cells, engine_file, mutant

from gradrace.conformance.oracle import Answer
from gradrace.race.gradient_check import Result, record_accuracy
from gradrace.runs.results import Cell

ARTICLE = ["skips-softmax", "divides-by-indices", "never-clears", "forward-order", "exp-of-index", "never-seeds"]
FAULTS = [*ARTICLE, "zeros", "nan", "first-answer", "slightly-scaled", "goes-wrong-late", "wrong-value"]


def test_each_fault_is_wrong_and_unranked(tmp_path):
    engines = [mutant(tmp_path, name) for name in ["sound", *FAULTS]]
    done = bench(tmp_path / "out", engines, "--scenarios", "chain,random", report=True)
    assert done.returncode == 1
    found = {(cell["scenario"], cell["engine"]): cell["status"] for cell in cells(tmp_path / "out")}
    assert found == {
        (scenario, name): "ok" if name == "sound" else "wrong"
        for scenario in ("chain", "random")
        for name in ["sound", *FAULTS]
    }
    ranked = re.findall(r"^ ?\d+ +(\S+) +~?\d", done.stdout, re.MULTILINE)
    assert ranked == ["sound", "sound"]


def test_a_batch_is_checked_in_its_own_right(tmp_path):
    body = """
    f = gr.compile(graph, "rust")
    class Kernel:
        def __call__(self, x):
            return f(x)
        def batch(self, X):
            values, grads = f.batch(X)
            grads[-1] = grads[-2]
            return values, grads
    return Kernel()
    """
    engines = [engine_file(tmp_path, "last-lane", body), mutant(tmp_path, "first-answer")]
    bench(tmp_path / "out", engines, "--modes", "loop,batch")
    found = {(cell["engine"], cell["mode"]): cell["status"] for cell in cells(tmp_path / "out")}
    assert [key for key, status in found.items() if status != "wrong"] == [("last-lane", "loop")]


def test_a_gradient_that_underflows_is_unverified(tmp_path):
    done = bench(tmp_path, ["rust"], "--scenarios", "original", "--dtype", "float64,float32", report=True)
    assert done.returncode == 0
    assert [(cell["status"], cell["eval_s"] > 0) for cell in cells(tmp_path)] == [("ok", True), ("unverified", True)]


@pytest.mark.parametrize(
    ("true", "value", "grad", "status"),
    [
        (1e-200, 1.0, 1e-200, "ok"),
        (1e-200, 1.0, 0.0, "wrong"),  # there is no absolute floor
        (0.0, 1.0, 0.0, "unverified"),
        (1e-310, 1.0, 0.0, "unverified"),
        (0.0, 1.0, 1e-20, "wrong"),
        (0.0, 1.0, float("nan"), "wrong"),
        (0.0, 1.1, 0.0, "wrong"),
    ],
)
def test_tiny_gradients(true, value, grad, status):
    cell = Cell(scenario="s", size=1, engine="e", mode="loop", dtype="float64", threads=1, status="skipped")
    record_accuracy(cell, [Result("at once", value, [grad], Answer(1.0, [true]))])
    assert cell.status == status
