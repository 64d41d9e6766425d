"""`gradrace check`, on right engines and on engines with a known fault."""

import re
import shutil
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np
import pytest
from racing import engine_file, refusal

import gradrace as gr
from gradrace.cli import main
from gradrace.compiled import loader
from gradrace.conformance import edge_cases, programs, trial
from gradrace.conformance.packing import later_ops
from gradrace.race.conformance import ConformanceTask

EXAMPLE = Path(__file__).parent.parent / "examples" / "plugin_engine.py"
OF_28_OPS = Path(__file__).parent / "data" / "engine_of_28_ops.py"
FIRST_CASES = {case.name for case in edge_cases.CASES if not later_ops(case.graph, "float64")}
BRIEF = ["--timeout", "20"]  # which spares a slow engine the largest graph


def check(capsys, engine, *flags):
    return main(["check", str(engine), "--dtype", "float64", *flags]), capsys.readouterr().out


def tried(compile):
    return trial.Trial(compile, "float64", lambda found: None, 170).run()


def wrong_if(condition):
    def compile(graph):
        f = gr.compile(graph, "rust")
        engine = lambda x: (f(x)[0], f(x)[1] + 1e-6)  # noqa: E731
        return (
            type("Faulty", (), {"__call__": staticmethod(engine), "native_batch": False})() if condition(graph) else f
        )

    return compile


def test_the_example_passes_with_its_conventions_listed(capsys):
    code, out = check(capsys, EXAMPLE, *BRIEF)
    assert code == 0 and "0 * sqrt(x) at 0: gradient [nan]" in out and "my-autograd passes" in out


def test_the_example_as_an_entry_point_fails_only_for_strict(tmp_path, monkeypatch, capsys):
    shutil.copy(EXAMPLE, tmp_path)
    (info := tmp_path / "plug-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plug\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[gradrace.engines]\nplug = plugin_engine\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    code, out = check(capsys, "plug", "--strict", "--dtype", "float32", *BRIEF)
    assert code == 1 and "right on" in out and "my-autograd fails under --strict" in out


def test_what_an_engine_declines_is_listed(tmp_path, capsys):
    body = """
        if dtype == "float32" or {"erf", "dot"} & {op for op, _ in graph}:
            raise gr.Unsupported("not yet")
    """
    code, out = check(capsys, engine_file(tmp_path, "partial", body), "--strict", "--dtype", "float64,float32")
    assert code == 0 and "unsupported: erf, dot, hypot, erfinv, ndtri (not yet)" in out  # three are made of the two
    assert "float32: unsupported: not yet" in out


def test_an_engine_of_the_first_28_ops_passes_with_the_later_ones_listed(capsys):
    code, out = check(capsys, OF_28_OPS, *BRIEF)
    assert code == 0 and "unsupported: stop_gradient, floor (the engine has no rule for the op)" in out
    assert re.search(r"gammaln, .* \(the engine has no rule for the op 'floor'\)", out) and "some graphs" not in out


def test_an_engine_of_the_first_28_ops_runs_what_decomposes_into_them():
    f = gr.compile(gr.trace(lambda x: np.max(x[:3]) + np.tan(x[3]), 4), OF_28_OPS)
    value, grad = f([2.0, 1.0, 2.0, 0.5])
    np.testing.assert_allclose([value, *grad], [2 + np.tan(0.5), 0.5, 0, 0.5, np.cos(0.5) ** -2], rtol=1e-15)


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Output seems independent")
def test_an_engine_of_the_first_28_ops_gets_its_edge_cases_in_a_race():
    cases = ConformanceTask(1, "float64", "loop").perform(loader.load(OF_28_OPS), lambda **news: None, 0)["cases"]
    assert cases.keys() == FIRST_CASES and cases["0 * sqrt(x) at 0"] and cases["tan(x) at 0"] is None


@pytest.mark.parametrize("slow_s", [np.inf, 0.0], ids=["one by one", "packed"])
def test_an_engine_that_raises_at_a_later_op_is_checked_on_the_rest(monkeypatch, slow_s):
    def compile(graph):
        compiled.append(graph)
        if later := later_ops(graph, "float64"):
            raise KeyError(min(later))
        return gr.compile(graph, "rust")

    monkeypatch.setattr(trial, "SLOW_S", slow_s)
    monkeypatch.setattr(trial, "LARGE_OPS", [250])
    compiled = []
    found = tried(compile)
    assert found.failure is None and found.cases.keys() == FIRST_CASES
    assert "KeyError: 'floor'" in found.unsupported["floor"] and set(found.unsupported) < set(gr.OPS)
    assert found.passed > 220 if slow_s else found.passed > 40 and len(compiled) - len(found.unsupported) <= 12


@pytest.mark.parametrize(
    ("fault", "words"),
    [("os.abort()", "SIGABRT"), ("time.sleep(60)", "--timeout of 2 s"), ("{}['sub']", "KeyError: 'sub' (bad.py, line")],
)
def test_a_crash_or_a_hang_is_reported_with_its_graph(tmp_path, capsys, fault, words):
    engine = engine_file(tmp_path, "bad", f"if any(op == 'sub' for op, _ in graph): {fault}")
    code, out = check(capsys, engine, "--timeout", "2" if "sleep" in fault else "60")
    assert code == 1 and words in out and "v2 = sub(v0, v1)" in out


def test_a_fault_that_needs_two_ops_is_shrunk_to_them():
    found = tried(wrong_if(lambda graph: {"tanh", "cos"} <= {op for op, _ in graph}))
    assert found.failure.startswith("the gradient is")
    assert sum("(v" in line for line in found.failure.splitlines()) <= 3


def test_a_slow_compiler_gets_few_graphs_and_its_fault_is_still_found(monkeypatch):
    monkeypatch.setattr(trial, "SLOW_S", 0.0)
    graphs = []
    found = tried(wrong_if(graphs.append))
    assert (found.packed, found.failure, len(found.cases)) == (True, None, len(edge_cases.CASES))
    assert len(graphs) <= 10 + len(trial.LARGE_OPS)
    found = tried(wrong_if(lambda graph: any(op == "erfc" for op, _ in graph)))
    assert found.failure.splitlines()[2:] == ["v1 = erfc(v0)", "return v1"]


def test_sixteen_bit_indices_are_found(tmp_path, capsys):
    body = "graph = gr.Graph(**graph.__getstate__() | {'operands': graph.operands.astype('uint16')})"
    code, out = check(capsys, engine_file(tmp_path, "short", body))
    assert code == 1 and "a graph of 71,999 ops and 87,997 values" in out and len(out) < 500


def test_an_engine_too_slow_for_large_graphs_is_told_so(monkeypatch):
    monkeypatch.setattr(trial, "PROGRAMS", 0)
    found = trial.Trial(wrong_if(lambda graph: len(graph) > 1000), "float64", lambda found: None, 1e-9).run()
    assert (found.too_slow, found.failure) == (True, None) and 0 < found.largest < 1000


def test_a_large_graph_that_passes_the_timeout_is_no_fault(tmp_path, capsys):
    code, out = check(capsys, engine_file(tmp_path, "slow", "if len(graph) > 1100: time.sleep(60)"), "--timeout", "3")
    assert code == 0 and "Larger graphs were not checked" in out and f"{len(edge_cases.CASES)} edge cases" in out


def test_a_program_can_be_drawn_with_fewer_terms_than_an_axis_may_have():
    sizes = [programs.draw(Random(seed), tame=True, most_terms=10).sizes for seed in range(30)]
    assert max(size["n"] * size["m"] for size in sizes) <= 10


def test_a_fault_in_a_matrix_product_is_shown_as_a_small_program():
    def shares_factors(graph):
        dots = Counter(args[len(args) // 2 :] for op, args in graph if op == "dot" and len(args) >= 8)
        return max(dots.values(), default=0) >= 4

    found = tried(wrong_if(shares_factors))
    source = found.failure[found.failure.index("def program") :]
    assert " @ " in source and len(source.splitlines()) <= 4


def test_a_kink_in_a_smooth_function_is_no_convention():
    def compile(graph):
        f = gr.compile(graph, "rust")
        kinked = lambda self, x: (f(x)[0], f(x)[1] * np.not_equal(x, 0))  # noqa: E731
        softplus = [op for op, _ in graph] == ["softplus"]
        return type("Kinked", (), {"__call__": kinked, "native_batch": False})() if softplus else f

    assert "v0 = 0\nv1 = softplus(v0)" in tried(compile).failure
    assert {case.name for case in edge_cases.CASES} >= trial.SMOOTH


@pytest.mark.parametrize(("source", "words"), [("", "not an engine"), ("import absent_library", "pip install")])
def test_what_cannot_be_checked_is_refused(tmp_path, capsys, source, words):
    (tmp_path / "mine.py").write_text(source)
    assert words in refusal(capsys, "check", tmp_path / "mine.py")
