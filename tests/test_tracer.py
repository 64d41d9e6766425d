"""What the tracer records, and what it refuses."""

import copy
import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import special

import gradrace as gr
from gradrace.conformance import oracle

A = np.array([[1.0, -2.0, 0.5, 3.0], [0.0, 4.0, 1.0, -1.0]])
X = np.array([0.5, 1.25, -0.75, 2.0])


def test_values_are_numbered_inputs_constants_results():
    graph = gr.trace(lambda x: gr.where(x[0] > 2, gr.dot(gr.softmax(x), [3, x[1]]), -x[1]), 2)
    assert (graph.n_inputs, graph.n_data, graph.constants.tolist(), graph.outputs) == (2, 0, [2.0, 3.0], (9,))
    assert list(graph) == [
        ("lt", (2, 0)),
        ("softmax", (0, 1)),
        ("dot", (5, 6, 3, 1)),
        ("neg", (1,)),
        ("where", (4, 7, 8)),
    ]
    assert [gr.OPS[code] for code in graph.opcodes] == [op for op, _ in graph]
    assert graph.offsets.tolist() == [0, 2, 4, 8, 9, 12]


def test_nothing_is_optimised_away():
    graph = gr.trace(lambda x: [gr.exp(x[0]), x[0] * 1 + 0.0 + -0.0][1], 1)
    assert [op for op, _ in graph] == ["exp", "mul", "add", "add"]
    assert [repr(c) for c in graph.constants.tolist()] == ["1.0", "0.0", "-0.0"]


def test_equal_constants_share_a_number_whatever_their_type():
    graph = gr.trace(lambda x: gr.sum([x[0] * 1, 1.0, True, np.True_, np.float32(1), Fraction(1), np.array(1.0)]), 1)
    assert graph.constants.tolist() == [1.0] and list(graph) == [("mul", (0, 1)), ("sum", (2, *[1] * 6))]


@pytest.mark.parametrize("op", [gr.sum, gr.logsumexp, lambda terms: gr.softmax(terms)[1], lambda t: gr.dot(t, X)])
def test_every_kind_of_sequence_gives_one_graph(op):
    kinds = [list, tuple, iter, np.asarray, lambda x: x, lambda x: [np.array(v) for v in x]]
    assert len({gr.trace(lambda x, kind=kind: op(kind(x[::-1])), 4) for kind in kinds}) == 1


def test_a_row_with_nothing_traced_is_computed():
    def fn(x):
        rows = np.stack([x[:2], [1.0, 1.0]])
        return gr.sum([*(rows @ [2.0, 3.0]), *gr.softmax(rows, axis=1)[:, 0]])

    graph = gr.trace(fn, 2)
    assert [op for op, _ in graph] == ["dot", "softmax", "sum"] and graph.constants.tolist() == [2, 3, 5, 0.5]


def test_a_traced_value_can_be_copied_and_be_a_key():
    graph = gr.trace(lambda x: {x[0]: copy.copy(x[1]), x[1]: x[0]}[x[0]] - copy.deepcopy(x)[0], 2)
    assert list(graph) == [("sub", (1, 0))]


def test_a_long_sum_is_one_op_but_counts_by_its_operands():
    graph = gr.trace(lambda x: gr.sum(v for v in x), 1001)
    assert (len(graph), graph.size) == (1, 251)


def assigns(x):
    y = np.zeros_like(x)
    y[1:] = x[:-1] ** 2
    y += x
    return y.sum()


FUNCTIONS = [
    lambda x: gr.softplus(x[0] * x[1]) + gr.sum(gr.softmax(x[:2]) * x[2:]),
    lambda x: 2 ** x[0] - 1 / x[1] + abs(x[2]) + np.float32(2) * (3 - x[3]) + np.int64(2) * +x[0] + True * x[1],
    lambda x: gr.sum([gr.erf(x), gr.erfc(x), gr.sigmoid(x), gr.tanh(x), gr.expm1(x), gr.cos(x)]),
    lambda x: gr.logsumexp([1.0, x[0], 2]) + gr.dot((1, x[1]), x[2:]) + gr.sum([]) + gr.sum(gr.softmax([x[0], 1])),
    lambda x: gr.sum(gr.maximum(x, 0) * gr.minimum([1, 1, 1, 1], x) + gr.where(x >= 1.25, x, 7)),
    lambda x: gr.sum(gr.logsumexp(x * A, axis=1) * gr.softmax(x * A, axis=0)[:, 1]) + gr.softmax(x * A)[1, 2],
    lambda x: np.sum(np.where(x > 0, np.exp(x), np.maximum(x, -1)) * (x <= 1)),
    lambda x: np.sum((A @ x) ** 2) + x @ A.T @ A @ x + np.dot(A, x).dot(x[:2]) + np.trace(x.reshape(2, 2) @ A[:, :2]),
    lambda x: (
        np.mean(x * A, axis=0) @ x + np.prod(x) + x.mean() + np.linalg.norm(x) + (x * A).sum(1, keepdims=True)[1, 0]
    ),
    lambda x: np.clip(x, 0, 1).sum() + x.clip(max=1).sum() + np.logaddexp(x[0], x).max() + np.square(x).min(),
    lambda x: np.stack([x[0], x[1] * 2]) @ np.concatenate([x[:1], [1.5]]) + np.cumsum(x)[2] + np.diff(x)[1],
    lambda x: np.sum(special.expit(x) + special.erf(x)) + np.outer(x, x)[1, 2] + (x[0] * A).sum() + (A * x[1]).sum(),
    lambda x: np.sum(np.where((x > 0) & ~(x == 2) | (x < -9), x, 0) + (x != 0.5)) + (x[3] == 2) + (x[0] != x[1]),
    lambda x: np.exp(np.asarray(x)).sum() + A.dot(x)[0] + np.sqrt(np.array([x[0], x[1]]))[1] + sum(x),
    assigns,
]


@pytest.mark.parametrize("fn", FUNCTIONS)
def test_a_function_gives_the_same_traced_and_untraced(fn):
    assert oracle.evaluate(gr.trace(fn, 4), X).value == pytest.approx(fn(X.copy()), rel=1e-13)


def test_untraced_functions_give_floats_and_ieee_results():
    assert gr.softmax([-1e30, -1e30]).tolist() == [0.5, 0.5] and gr.softmax(X).dtype == float
    assert (gr.softplus(1000), gr.exp(1000), gr.log(0), gr.sigmoid(-1000.0)) == (1000, math.inf, -math.inf, 0)
    assert (gr.logsumexp([]), gr.logsumexp([-math.inf] * 2), gr.dot([], [])) == (-math.inf, -math.inf, 0)
    assert {type(gr.sum([1, 2])), type(gr.dot([1, 2], np.arange(2))), type(gr.stop_gradient(1.0))} == {np.float64}
    assert math.isnan(gr.sqrt(-1)) and math.isnan(gr.maximum(1, math.nan)) and math.isnan(gr.logsumexp([1, math.nan]))


def fills_floats(x):
    y = np.zeros(4)
    y += x


@pytest.mark.parametrize(
    ("fn", "remedy"),
    [
        (lambda x: x[0] if x[0] > 0 else x[1], "gr.where"),
        (lambda x: x[0] if x[0] == x[1] else x[1], "gr.where"),
        (lambda x: x[0] if x[0] != 0 else x[1], "gr.where"),
        (lambda x: x[0] if x[:1] > 0 else x[1], "gr.where"),
        (lambda x: max(x[0], x[1]), "gr.maximum"),
        (lambda x: float(x[0]), "gr.exp"),
        (lambda x: math.exp(x[0]), "gr.exp"),
        (lambda x: int(x[0]), "np.floor"),
        (lambda x: [1, 2][x[0]], "gr.where"),
        (lambda x: x[x[0]], "gr.where"),
        (lambda x: X[x[0]], "gr.where"),
        (lambda x: x[x > 0].sum(), "gr.where"),
        (lambda x: np.exp([1.0, x[0]]).sum(), "np.stack"),
        (lambda x: x[np.argmax(x)], "argmax"),
        (lambda x: gr.sum([x[0], "1"]), "str"),
        (lambda x: gr.exp(x[0]) * 1j, "complex"),
        (fills_floats, "zeros_like"),
        (lambda x: None, "return"),
    ],
)
def test_what_cannot_be_traced_names_the_remedy(fn, remedy):
    with pytest.raises(TypeError, match=remedy):
        gr.trace(fn, 4)


@pytest.mark.parametrize(
    "use",
    [
        lambda x, v: x[0] + v,
        lambda x, v: v * x[0],
        lambda x, v: v,
        lambda x, v: gr.sum([x[0], v]),
        lambda x, v: gr.dot(x, [v]),
        lambda x, v: (x * v)[0],
    ],
)
def test_a_value_from_another_trace_is_refused(use):
    leaked = []
    gr.trace(lambda x: leaked.append(x[0]) or x[0], 1)
    with pytest.raises(TypeError, match="another trace"):
        gr.trace(lambda x: use(x, leaked[0]), 1)


@pytest.mark.parametrize(
    "fn", [lambda x: x[:0], lambda x: gr.dot(x, x[1:]), lambda x: A.T @ x, lambda x: (x + A.T).sum()]
)
def test_a_wrong_shape_is_a_value_error(fn):
    with pytest.raises(ValueError, match=r"shape|length"):
        gr.trace(fn, 4)


@pytest.mark.parametrize("n", [-1, 10**12])
def test_a_count_of_inputs_past_the_limits_is_refused(n):
    with pytest.raises(ValueError, match="n_inputs"):
        gr.trace(gr.sum, n)
