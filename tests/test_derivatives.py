"""`jvp` and `vjp` against the oracle, and their compositions against mpmath's second derivatives."""

from dataclasses import replace
from functools import partial
from math import inf, nan
from random import Random

import numpy as np
import pytest
from domains import inside
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from ways import every_way, tuned

import gradrace as gr
from gradrace import _rust
from gradrace.conformance import drawn, oracle
from gradrace.graph.ops import OPS, TABLE
from gradrace.graph.transforms import jvp, vjp
from gradrace.tracing.array import apply

mp = oracle.mp
ENGINES = ["rust-tuned", "rust"]
_RULES = {op: lambda *args, op=op: oracle.real(op, [*map(mp.mpf, args)])[0] for op in oracle.RULES}
_RULES["softmax"] = lambda *args: [1 / mp.fsum(mp.exp(mp.mpf(b) - a) for b in args) for a in args]
#: mpmath's differences would see through `stop_gradient`.
DIFFERENTIABLE = [op for op in OPS if op != "stop_gradient"]


def true_hessian(graph, x):
    def value(*x):
        return graph.interpret(_RULES, x)

    eye = np.eye(len(x), dtype=int)
    return [[float(mp.diff(value, [*map(float, x)], (a + b).tolist())) for a in eye] for b in eye]


def may_tie(graph):
    """A tie in a reduction counts as a kink, even if it is of a value with itself."""
    return any(op in ("amax", "amin") and len(set(args)) < len(args) for op, args in graph)


def hessians(graph, x, engine, data=()):
    """By each method, each composition of the two transforms, and an engine's own derivatives of either."""
    eye, data = np.eye(len(x)), [*data]
    f = gr.compile(graph, engine)
    yield "f.hessian", f.hessian(x, data)
    yield "f.sparse_hessian", f.sparse_hessian(x, data).toarray()
    yield "f.hvp", [f.hvp(x, v, data) for v in eye]
    yield "nested", gr.compile(gr.trace(lambda x: f(x, data)[1], len(x)), engine).jacobian(x)
    for outer in (jvp, vjp):
        f = gr.compile(outer(vjp(graph)), engine)
        yield f"{outer.__name__} of vjp", [f.value(x, [*data, 1, *v]) for v in eye]
    f = gr.compile(jvp(jvp(graph)), engine)
    yield "jvp of jvp", [[f.value(x, [*data, *u, *v]) for u in eye] for v in eye]
    f = gr.compile(vjp(jvp(graph)), engine)
    yield "vjp of jvp", [f.value(x, [*data, *v, 1]) for v in eye]
    yield "the Jacobian of vjp", gr.compile(vjp(graph), engine).jacobian(x, [*data, 1])
    f = gr.compile(jvp(graph), engine)
    yield "the gradient of jvp", [f(x, [*data, *v])[1] for v in eye]


@settings(max_examples=60)
@given(rng=st.randoms(use_true_random=True), n_data=st.integers(0, 2), n_outputs=st.integers(1, 4))
def test_drawn_graphs_have_the_derivatives_of_the_oracle(rng, n_data, n_outputs):
    example = drawn.draw(rng, max_ops=40)
    assume(drawn.well_conditioned(example) and len(example.x) > n_data)
    whole, n = example.graph, len(example.x) - n_data
    outputs = (*whole.outputs, *(rng.randrange(whole.n_values) for _ in range(n_outputs - 1)))
    parts = [replace(whole, outputs=(output,)) for output in outputs]
    jacobian = np.array([oracle.evaluate(part, example.x).grad[:n] for part in parts])
    slack = 1e-11 * max(1, *(max(oracle.magnitudes(part, example.x)) for part in parts))
    graph = replace(whole, n_inputs=n, n_data=n_data, outputs=outputs, output_shape=(n_outputs,))
    x, data, v, w = example.x[:n], example.x[n:], np.linspace(-1, 2, n), np.linspace(2, 0, n_outputs)
    for engine in ENGINES:
        assert_allclose(gr.compile(jvp(graph), engine).value(x, [*data, *v]), jacobian @ v, 0, slack)
        assert_allclose(gr.compile(vjp(graph), engine).value(x, [*data, *w]), w @ jacobian, 0, slack)


@pytest.mark.parametrize("seed", range(25))
def test_drawn_graphs_have_the_second_derivatives_of_mpmath(seed):
    rng = Random(seed)
    examples = (drawn.draw(rng, max_ops=12, ops=DIFFERENTIABLE) for _ in range(1000))
    examples = (e for e in examples if len(e.x) <= 3 and len(e.graph) > 3 and not may_tie(e.graph))
    example = next(filter(drawn.well_conditioned, examples))
    true = true_hessian(example.graph, example.x)
    for engine in ENGINES:
        for way, hessian in hessians(example.graph, example.x, engine):
            assert_allclose(hessian, true, 0, 1e-9 * max(1, np.abs(true).max()), err_msg=f"{way}, {engine}\n{example}")


@pytest.mark.parametrize("op", [op for op in DIFFERENTIABLE if op not in ("lt", "le", "floor", "kink")])
def test_each_op_has_the_second_derivatives_of_mpmath(op):
    n = TABLE[op].arity or 4
    graph = gr.trace(lambda x: gr.sin(1 + np.ravel(apply(op, *x))[0]), n)
    points = [[0.7, -1.3, 0.4, 2.1][:n], [9.5, 0.6, -3, 1][:n]]
    if all(low < -3 for low, _ in TABLE[op].domain):
        points.append([-2.5, -1.5, 0.3, 1][:n])
    if op in ("exp", "expm1"):
        del points[1]
    elif op == "gamma":  # the sine of so large a number would have few digits
        points[1] = [4.5]
    for x in map(partial(inside, op), points):
        true = true_hessian(graph, x)
        for way, hessian in hessians(graph, x, "rust-tuned"):
            assert_allclose(hessian, true, 1e-10, 1e-12, err_msg=f"{way} at {x}")


SMOOTH_AT_ZEROS = {
    "sin(x)**2": (lambda x: gr.sin(x[0]) ** 2, [0]),
    "sin(x) * sin(y)": (lambda x: gr.sin(x[0]) * gr.sin(x[1]), [0, 0]),
    "x * y * exp(x)": (lambda x: x[0] * x[1] * gr.exp(x[0]), [0, 0]),
    "x**y": (lambda x: x[0] ** x[1], [2, 0]),
    "x**3 + x**1 + x**0": (lambda x: x[0] ** 3 + x[0] ** 1 + x[0] ** 0, [0]),
    "x / (1 + y)": (lambda x: x[0] / (1 + x[1]), [0, 0]),
    "(x - y)**2": (lambda x: gr.dot([d := x[0] - x[1]], [d]), [1, 1]),
    "softmax": (lambda x: gr.softmax(x)[0] * x[1], [0, 0, 0]),
    "logsumexp": (lambda x: gr.logsumexp(x) * x[1], [0, 0]),
    "arctan2": (lambda x: apply("arctan2", *x) * x[0], [0, 2]),
    "a branch with a pole": (lambda x: gr.where(x[0] > -1, x[0] * x[0], gr.sqrt(x[0]) * gr.log(x[0])), [0]),
    "a pole after a branch": (lambda x: gr.sqrt(gr.maximum(x[0] - 1, 0)) + x[0] * x[0], [0]),
    **{
        f"{op}(x) * (1 + {op}(x))": (lambda x, op=op: (y := apply(op, x[0])) * (1 + y), [0])
        for op in ("tanh", "erf", "expm1", "log1p", "cos", "sigmoid", "softplus", "tan", "arcsinh")
    },
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", SMOOTH_AT_ZEROS)
def test_second_derivatives_at_zeros(name, engine):
    fn, x = SMOOTH_AT_ZEROS[name]
    graph = gr.trace(fn, len(x))
    true = true_hessian(graph, x)
    for way, hessian in hessians(graph, x, engine):
        assert_allclose(hessian, true, 1e-13, 1e-15, err_msg=way)


#: A function of the inputs and of data that are 0, a point, and the gradient. Its second derivatives are all 0.
LASTING_ZEROS = {
    "zero data": (lambda x, t: (t[0] / x[0]) ** 0.6, [2], [0]),
    "a zero weight": (lambda x, t: t[0] * gr.sqrt(x[0]) + x[0], [0], [1]),
    "a zero constant": (lambda x, t: 0 * gr.sqrt(x[0]) + x[0], [0], [1]),
    "x - x": (lambda x, t: gr.sqrt(x[0] - x[0]) + x[0], [3], [1]),
    "a mask": (lambda x, t: (1.0 - (x[0] < 1)) * gr.sqrt(x[0]) + x[0], [0], [1]),
    "a term that is not the largest": (lambda x, t: apply("amax", gr.sqrt(x[0]), 1, x[1]), [0, 2], [0, 1]),
    "a NaN deep in a branch": (
        lambda x, t: gr.where(x[0] > 0, gr.tanh(gr.sin(gr.tanh(gr.sin(gr.log(x[0]))))) * x[0], x[0]),
        [-1],
        [1],
    ),
}


@every_way
@pytest.mark.parametrize("name", LASTING_ZEROS)
def test_a_zero_that_holds_all_round_passes_nothing(name, isa, off):
    fn, x, grad = LASTING_ZEROS[name]
    graph, ones = gr.trace(fn, len(x), 1), [1] * len(x)
    assert tuned(vjp(graph), isa, off).value(x, [0, 1]).tolist() == grad
    assert tuned(jvp(graph), isa, off).value(x, [0, *ones]) == sum(grad)
    assert not tuned(jvp(vjp(graph)), isa, off).value(x, [0, 1, *ones]).any()


def test_a_zero_seed_passes_nothing():
    graph = gr.trace(lambda x: [gr.sqrt(x[0]), x[0] * x[1] + gr.sqrt(x[1])], 2)
    assert gr.compile(vjp(graph)).value([0, 4], [0, 1]).tolist() == [4, 0.25]
    assert gr.compile(jvp(graph)).value([0, 4], [0, 1]).tolist() == [0, 0.25]


@pytest.mark.parametrize(
    ("fn", "x", "limit"),
    [
        (lambda x: gr.sqrt(x[0]) ** 2, [0], 1),
        (lambda x: abs(gr.sqrt(x[0])) ** 2, [0], 1),
        (lambda x: gr.maximum(gr.sqrt(x[0]), 0) ** 2, [0], 1),
        (lambda x: gr.exp(gr.sum(gr.log(x))), [0, 3], 3),
        (lambda x: gr.exp(gr.logsumexp(gr.log(x))), [0, 0], 1),
        (lambda x: 1 / (1 / x[0] + 1 / x[1]), [0, 2], 1),
        (lambda x: np.linalg.norm(gr.sqrt(x)) ** 2, [0, 0], 1),
        (lambda x: gr.sqrt(gr.maximum(x[0], -x[0])), [0], nan),
        (lambda x: gr.sqrt(x[0]), [0], inf),
    ],
)
def test_a_computed_zero_at_a_pole_gives_the_limit_or_nan(fn, x, limit):
    graph = gr.trace(fn, len(x))
    for got in (gr.compile(vjp(graph)).value(x, [1])[0], gr.compile(jvp(graph)).value(x, np.eye(len(x))[0])):
        assert got == limit or np.isnan(got)


@pytest.mark.parametrize(
    ("fn", "x", "true"),
    [
        (lambda x: abs(x[0]) ** 2, [0], 2),
        (lambda x: abs(x[0] * x[0]), [0], 2),
        (lambda x: gr.maximum(0, x[0] * x[0]), [0], 2),
        (lambda x: gr.maximum(x[0], 0) + gr.log1p(gr.exp(-abs(x[0]))), [0], 0.25),
        (lambda x: (top := np.max(x)) + np.log(np.exp(x - top).sum()), [0, 0, 0], 2 / 9),
        (lambda x: np.min(np.stack([x[0], -x[0], 1])) ** 2, [0], 2),
        (lambda x: np.linalg.norm(x) ** 2, [0, 0], 2),
    ],
)
def test_a_second_derivative_through_a_kink_is_right_or_nan(fn, x, true):
    for way, hessian in hessians(gr.trace(fn, len(x)), x, "rust-tuned"):
        assert np.isnan(hessian[0][0]) or hessian[0][0] == pytest.approx(true), way


@pytest.mark.parametrize(("power", "x", "true"), [(-2, 0, 2), (-2, 1e-120, 2), (-1, 0, -2)])
def test_a_hill_curve_has_its_second_derivative_at_the_foot(power, x, true):
    f = gr.compile(vjp(gr.trace(lambda x: 1 / (1 + x[0] ** power), 1)))
    assert_allclose(f.jacobian([x], [1]), [[true]], 1e-12)


def test_ties_of_lasting_zeros_are_no_kink():
    graph = gr.trace(lambda x: np.max(np.maximum(x, 0)) + abs(np.maximum(x[0], 0)) + x @ x, 3)
    for way, hessian in hessians(graph, [-1, -2, -3], "rust-tuned"):
        assert_allclose(hessian, 2 * np.eye(3), err_msg=way)


def test_the_least_of_a_value_and_itself_is_no_kink():
    graph = gr.trace(lambda t: np.sum(np.minimum(t[:, None], t) ** 2), 2)
    for engine in ENGINES:
        for way, hessian in hessians(graph, [1, 2], engine):
            assert_allclose(hessian, [[6, 0], [0, 2]], err_msg=way)


def test_guards_are_added_near_a_pole_and_all_others_only_after_a_nan():
    def added(fn, x):
        before = _rust.census()
        gr.compile(jvp(gr.trace(fn, 1))).value([x], [1])
        return {name for name, n in _rust.census().items() if name.startswith("zeros") and n > before[name]}

    assert added(lambda x: gr.sqrt(gr.maximum(x[0], 0)), -1) == {"zeros: LikelyZero"}
    assert added(lambda x: gr.sin(gr.maximum(x[0], 0)), -1) == added(lambda x: gr.sqrt(x[0]), 1) == set()
    assert added(lambda x: gr.sqrt(x[0]), 0) == {"zeros: LastingZero"}


@pytest.mark.parametrize("transform", [jvp, vjp])
def test_a_derivative_grows_in_line_with_its_graph(transform):
    def size(n):
        def fn(x):
            shares = gr.softmax(x)
            return gr.logsumexp(np.cumsum(shares * x)) + apply("amax", *shares)

        return len(transform(gr.trace(fn, n)).operands)

    assert size(4000) < 2.01 * size(2000)


def test_a_derivative_is_a_graph_like_any_other(tmp_path):
    graph = jvp(vjp(gr.trace(lambda x: apply("gammaln", x[0] * x[1]), 2)))
    graph.save(tmp_path / "hvp.graph")
    assert gr.load(tmp_path / "hvp.graph") == graph
    assert (graph.n_inputs, graph.n_data, graph.output_shape) == (2, 3, (2,))
    with pytest.raises(ValueError, match="no input"):
        vjp(gr.trace(lambda x: 1.0, 0))


@pytest.mark.parametrize("power", [2, 3, 0.5])
def test_the_slope_of_a_constant_power_keeps_none_of_its_rules_tests(power):
    assert {op for op, _ in vjp(gr.trace(lambda x: x[0] ** power, 1))} <= {"mul", "pow", "safe_dot"}
