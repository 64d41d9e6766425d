"""What symjit gets wrong if it is used naively: constants, long chains, large frames, and zeros beside poles."""

import subprocess
import sys
import threading
from math import inf, nan

import numpy as np
import pytest

import gradrace as gr
from gradrace.compiled import loader
from gradrace.conformance import drawn
from gradrace.engines import _stack, _symjit_text
from gradrace.engines._symjit_steps import Steps
from gradrace.scenarios import SCENARIOS

HARD = [1e-30, -1e-300, 5e-324, 2.2250738585072014e-308, 1.7976931348623157e308, -1e39, 0.1, 1 / 3, 0.0, -0.0]
HARD += [sign * 2.0**power for sign in (1, -1) for power in (126, 127, 128, -126, -127, -128)] + [inf, -inf, nan]


def kernel(graph, threads=1):
    return loader.load("symjit").compile(graph, dtype="float64", threads=threads)


def assert_as_c(graph, X, modes=("loop", "batch")):
    f, expected = gr.compile(graph, "symjit"), gr.compile(graph, "c").batch(X)
    for mode in modes:
        results = f.batch(X) if mode == "batch" else zip(*map(f, X), strict=True)
        for got, want in zip(results, expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12 * np.abs(want).max(), equal_nan=False)


@pytest.mark.parametrize("n_others", [0, _symjit_text.MANY_CONSTANTS], ids=["trees", "direct"])
def test_every_constant_is_exact(n_others):
    constants = np.append(HARD, np.random.default_rng(0).normal(size=n_others))
    n = len(constants)
    graph = gr.Graph(
        n_inputs=n, constants=constants, opcodes=[gr.OPS.index("dot")], offsets=[0, 2 * n], operands=range(2 * n),
        outputs=(2 * n,),
    )  # fmt: skip
    program = kernel(graph).plain
    assert _symjit_text.write(program.steps, vectors=True).direct == bool(n_others)
    program.point.run()
    for grad in (program.point.grad, *program.batch(np.ones((9, n)))[1]):
        np.testing.assert_array_equal(grad, constants)  # a slope of -0.0 is 0
    for constant in HARD:
        f = gr.compile(gr.trace(lambda x, c=constant: x[0] * c, 1), "symjit")
        assert {repr(float(value)) for value in (f([1.0])[0], *f.batch(np.ones((9, 1)))[0])} == {repr(constant)}


def test_only_a_fraction_that_fits_goes_in_the_text():
    written = {value: _symjit_text._fraction(value) for value in HARD if value}
    assert written[0.1] and written[2.0**126] and written[-(2.0**-126)] and _symjit_text._fraction(-0.0) is None
    for value, fraction in written.items():
        if fraction:
            above, below = map(int, fraction.split("/"))
            assert max(abs(above), below) < 2**127 and above / below == value


@pytest.mark.parametrize("name", ["random", "lstm", "heston", "gmm"])
def test_scenarios_in_the_direct_mode_too(name, monkeypatch):
    workload = SCENARIOS[name].build(1000, 0)
    X = workload.centre + workload.radius * np.random.default_rng(0).uniform(-1, 1, (11, len(workload.centre)))
    assert_as_c(workload.trace(), X)
    write = _symjit_text.write
    monkeypatch.setattr(loader.load("symjit"), "write", lambda *a, **k: write(*a, **k)._replace(direct=True))
    assert_as_c(workload.trace(), X, ["batch"])


def test_100_000_ops_whose_live_values_outgrow_the_callers_stack():
    example = drawn.large(100_000)
    f, found = kernel(example.graph), []
    before = threading.stack_size(1 << 20)
    try:
        thread = threading.Thread(target=lambda: found.extend(f.batch(np.array([example.x] * 9))))
        thread.start()
    finally:
        threading.stack_size(before)
    thread.join()
    assert f.plain.batch.frame > 2 << 20 and f.plain.batch.compiler.measure("ker-simd-size")
    value, grad = gr.compile(example.graph, "c")(example.x)
    np.testing.assert_allclose(found[0], [value] * 9, rtol=1e-12)
    np.testing.assert_allclose(found[1], [grad] * 9, rtol=1e-12)


def test_a_point_with_a_large_frame_runs_on_a_thread_of_its_own(monkeypatch):
    monkeypatch.setattr(_stack, "SMALL", -1)
    monkeypatch.setattr(_stack._caller, "room", -1)
    before = threading.stack_size()
    value, grad = kernel(gr.trace(lambda x: x[0] * x[1], 2))(np.array([2.0, 3.0]))
    assert (value, grad.tolist(), threading.stack_size()) == (6, [3, 2], before)


def test_a_long_chain_is_no_deep_tree():
    def chain(x):
        total = x[0]
        for _ in range(30_000):
            total = total + x[1]
        return total

    assert_as_c(gr.trace(chain, 2), np.array([[0.5, 0.25]]), ["loop"])


def test_a_sum_that_needs_more_registers_than_there_are():
    weights = np.random.default_rng(0).uniform(1, 2, 40_000)
    graph = gr.trace(lambda x: gr.dot(np.resize(x.tolist(), 40_000), weights), 8)
    assert_as_c(graph, np.linspace(1, 2, 8)[None], ["loop"])


def test_the_careful_code_is_compiled_for_a_nan_alone():
    f = kernel(gr.trace(lambda x: gr.where(x[0] > 0, gr.sqrt(x[0]), 0) + x[1], 2))
    X = np.array([[4.0, 1.0]] * 20)
    assert f(X[0])[1].tolist() == f.batch(X)[1][0].tolist() == [0.25, 1] and "careful" not in vars(f)
    X[[3, 17], 0] = -1
    values, grads = f.batch(X)
    assert values.tolist() == np.where(X[:, 0] > 0, 3, 1).tolist()
    assert grads.tolist() == [[0.25 * (x > 0), 1] for x in X[:, 0]]
    assert f(X[3])[1].tolist() == [0, 1]


def test_a_computed_zero_slope_beside_a_pole_gives_no_finite_number():
    assert np.isnan(gr.compile(gr.trace(lambda x: np.cbrt(x[0] * x[0] * x[0]), 1), "symjit")([0.0])[1][0])


@pytest.mark.parametrize("scale", [0.0, 1e-200])
def test_a_norm_keeps_its_guard(scale):
    assert gr.compile(gr.trace(np.linalg.norm, 3), "symjit")(np.full(3, scale))[1].tolist() == [0, 0, 0]


def test_a_safe_dot_of_the_graph_hides_no_nan_in_a_comparison():
    safe = gr.trace(lambda x: gr.where(drawn.apply("safe_dot", x[0], x[1]) < 1, 5.0, 7.0), 2)
    assert gr.compile(safe, "symjit")([0.0, inf])[0] == 5


def test_the_inverse_hyperbolic_functions_keep_their_digits_and_range():
    for function, x in [(np.arctanh, -1 + 2.0**-53), (np.arccosh, 1 + 3e-12), (np.arcsinh, 1.5e308)]:
        f = gr.compile(gr.trace(lambda x, function=function: function(x[0]), 1), "symjit")
        assert f([x])[0] == pytest.approx(function(x), rel=1e-14, abs=0)


def test_a_function_and_its_slope_share_their_exponentials():
    steps = Steps(gr.trace(lambda x: gr.logsumexp([gr.softplus(x[0]), gr.sigmoid(x[1])]), 2), careful=False)
    assert sum(step[0] == "exp" for step in steps.steps if step) == 4


@pytest.mark.parametrize("x", [[0.5, -1.0, 2.0], [-np.inf, 1.0, -np.inf], [-1e300, -1e300, -2e300], [-np.inf] * 3])
def test_masked_terms_get_no_share_of_a_slope(x):
    graph = gr.trace(gr.logsumexp, 3)
    for got, want in zip(gr.compile(graph, "symjit")(x), gr.compile(graph, "python-naive")(x), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-14, equal_nan=False)


def test_a_softmax_over_one_term_more_is_not_taken_for_a_slope():
    graph = gr.trace(lambda x: gr.logsumexp(x[:2]) + gr.softmax(x)[0], 3)
    x = [0.5, -1.0, 2.0]
    np.testing.assert_allclose(gr.compile(graph, "symjit")(x)[1], gr.compile(graph, "python-naive")(x)[1], rtol=1e-14)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_batch_of_several_blocks_keeps_its_order_on_so_many_threads(threads, monkeypatch):
    engine, used = loader.load("symjit"), []
    fill = engine.Batch._fill
    monkeypatch.setattr(engine.Batch, "_fill", lambda *args: (used.append(threading.get_ident()), fill(*args)))
    X = np.arange(60_006.0).reshape(-1, 2)
    values, grads = gr.compile(gr.trace(lambda x: x[0] * x[1], 2), "symjit", threads=threads).batch(X)
    assert (values.tolist(), grads.tolist()) == (X.prod(1).tolist(), X[:, ::-1].tolist())
    assert len(used) == threads and (threading.get_ident() in used) == (threads == 1)


@pytest.mark.parametrize("missing", ["symjit", "sympy"])
def test_it_says_how_to_install_what_is_missing(missing):
    code = f"import sys, gradrace as gr; sys.modules[{missing!r}] = None; gr.compile(gr.trace(gr.sum, 2), 'symjit')"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.splitlines()[-1]
    assert "Unavailable" in error and "install it with: pip install symjit sympy" in error
