"""Ops over drawn arrays give what numpy gives, whatever their shapes, strides and dtypes."""

import gc
import operator
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as drawn
from scipy import special

import gradrace as gr
from gradrace.tracing.array import across, apply, array, contents, record
from gradrace.tracing.untraced import evaluate

X = np.random.default_rng(0).uniform(-2, 2, 64)
SHAPES = {"min_dims": 0, "max_dims": 3, "min_side": 0, "max_side": 4}
PLAIN = ["f8", ">f8", "f4", "i8", "i2", "?", "unaligned"]


@st.composite
def operands(draw, shape, kinds=("traced", "conditions", "mixed", "untraced", *PLAIN)):
    """A function from the inputs to an array of that shape, whose axes are in any order and direction in memory."""
    kind, order = draw(st.sampled_from(kinds)), draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, -1, 2, -2])) for _ in shape]
    whole = [shape[axis] * abs(steps[axis]) for axis in order]
    picks = np.random.default_rng(draw(st.integers(0, 99))).integers(len(X), size=whole).ravel()

    def make(x):
        if kind == "unaligned":
            flat = np.frombuffer(b"." + X[picks].tobytes(), offset=1)
        elif kind in PLAIN:
            flat = (X[picks] * 4).round().astype(kind)
        else:
            flat = x[picks] > 0 if kind == "conditions" else x[picks]
            plain = {"mixed": picks % 3 > 0, "untraced": picks >= 0}.get(kind, picks < 0)
            flat[plain] = X[picks][plain] > 0 if kind == "conditions" else X[picks][plain]
        return flat.reshape(whole).transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]

    return make


def check(fn):
    """It has numpy's shape, values and sort."""
    expected = np.asarray(fn(X))

    def traced(x):
        result = fn(x)
        assert np.shape(result) == expected.shape
        if contents(result).traced is not None:
            assert contents(result).sorts == expected.dtype.kind
        return [*array(result).flat, x[0]]

    found = gr.compile(gr.trace(traced, len(X))).value(X)
    assert found[:-1] == pytest.approx(expected.astype(float).ravel(), rel=1e-12, abs=1e-13)


TRACED = ("traced", "conditions", "mixed", "untraced")


@settings(max_examples=120)
@given(st.data(), drawn.mutually_broadcastable_shapes(num_shapes=3, **SHAPES))
def test_an_op_over_broadcast_arrays(data, shapes):
    function = data.draw(st.sampled_from([np.add, np.multiply, np.maximum, np.greater, np.not_equal, np.logical_or]))
    a, b, c = (data.draw(operands(shape)) for shape in shapes.input_shapes)
    check(lambda x: function(a(x), b(x)))
    check(lambda x: np.where(a(x), b(x), c(x)))


@settings(max_examples=60)
@given(st.data(), drawn.mutually_broadcastable_shapes(num_shapes=2, min_dims=2, max_dims=4, max_side=3))
def test_a_result_is_laid_out_in_memory_as_numpys(data, shapes):
    a, b = (data.draw(operands(shape, ["traced"])) for shape in shapes.input_shapes)
    check(lambda x: (a(x) - b(x)).ravel("K"))


@settings(max_examples=120)
@given(st.data(), drawn.array_shapes(**SHAPES), st.booleans())
def test_an_op_along_axes(data, shape, keepdims):
    a, axis = data.draw(operands(shape, TRACED)), data.draw(st.none() | drawn.valid_tuple_axes(len(shape)))
    function = data.draw(st.sampled_from([np.sum, np.prod, np.any, np.all, np.max, np.min, np.mean, np.var]))
    if all(shape):
        check(lambda x: function(a(x), axis, keepdims=keepdims))
    elif function in (np.sum, np.prod, np.any, np.all):
        check(lambda x: function(a(x) * 1.0, axis, keepdims=keepdims))
    check(lambda x: np.max(a(x) * 1.0, axis, keepdims=keepdims, initial=0.5))


@settings(max_examples=80)
@given(
    st.data(), drawn.mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=2, min_side=0, max_side=3)
)
def test_a_contraction(data, shapes):
    a, b = (data.draw(operands(shape)) for shape in shapes.input_shapes)
    check(lambda x: a(x) @ b(x))


@settings(max_examples=80)
@given(st.data(), drawn.array_shapes(**SHAPES | {"min_dims": 1}))
def test_a_running_op_and_a_softmax(data, shape):
    a, axis = data.draw(operands(shape, TRACED)), data.draw(st.integers(-len(shape), len(shape) - 1))
    function = data.draw(st.sampled_from([np.cumsum, np.cumprod, np.minimum.accumulate, np.logical_or.accumulate]))
    check(lambda x: function(a(x), axis))
    if all(shape):
        check(lambda x: special.softmax(a(x) * 1.0, axis) if x is X else gr.softmax(a(x), axis))


@pytest.mark.parametrize(
    ("name", "ufunc"),
    {"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power}.items(),
)
@pytest.mark.parametrize("other", [lambda x: x[::-1], lambda x: x[0], lambda x: x > 0, lambda x: X[:3], lambda x: 2])
def test_an_operator_records_what_its_ufunc_does(name, ufunc, other):
    plain, in_place = getattr(operator, name), getattr(operator, f"i{name}")

    def by_operators(x):
        view = x[:]
        return [plain(x, other(x)), plain(other(x), x), in_place(view, other(x)), x]

    def by_ufuncs(x):
        return [ufunc(x, other(x)), ufunc(other(x), x), ufunc(x, other(x), out=x), x]

    assert gr.trace(by_operators, 3) == gr.trace(by_ufuncs, 3)


def test_many_constants_are_each_kept_once_in_the_order_of_their_first_use():
    numbers = np.concatenate([[0.0, -0.0, np.nan], np.arange(1, 999), 1 + np.arange(1, 999) * 2.0**-52, 2.0**-X])
    graph = gr.trace(lambda x: x[:, None] * np.tile(numbers, 2), 2)
    assert graph.constants.tobytes() == numbers.tobytes()
    assert graph.constants[graph.operands[1::2] - 2].tobytes() == np.tile(numbers, 4).tobytes()


def test_a_traced_graph_is_one_that_its_constructor_would_accept():
    graph = gr.trace(lambda x, data: [*gr.softmax(x * data), 2.5, x[0], x @ X[:3]], 3, 3)
    assert gr.Graph(**graph.__getstate__()) == graph
    with pytest.raises(ValueError, match="WRITEABLE"):
        graph.operands.setflags(write=True)


def test_a_trace_frees_its_values_but_one_that_is_kept_still_has_its_tape():
    kept = []
    gc.collect()
    before = sys.getrefcount(gr.Var)  # each instance counts
    gr.trace(lambda x: kept.append(x[0]) or (np.outer(x, x) > 0).sum() + sum(x.tolist()), 9)
    after = sys.getrefcount(gr.Var)
    assert after == before + 1
    assert isinstance(kept[0] * 2, gr.Var)


@pytest.mark.parametrize("dtype", [float, np.float32, int])
def test_a_traced_array_that_has_become_one_of_numbers(dtype):
    def fn(x):
        y = np.asanyarray(np.ones_like(x), dtype)
        y[0] = 3
        return x * y + y.tolist()

    assert gr.value_and_grad(fn).value([2.0, 5.0]).tolist() == [9, 6]


def test_an_op_with_no_function_is_computed_by_its_decomposition():
    assert evaluate("safe_dot", 0.0, 2.0, np.inf, 3.0) == 6
    assert across("safe_dot", np.array([[0.0, 2.0], [1.0, 1.0]]), np.array([np.inf, 3.0])).tolist() == [6, np.inf]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: apply("exp", x, x),
        lambda x: apply("where", x[0]),
        lambda x: apply("sum"),
        lambda x: apply("hypot", x),
        lambda x: across("dot", x),
        lambda x: record("add", x),
        lambda x: x * np.array(["a", "b", "c"]),
        lambda x: x * np.array([1j, 2, 3]),
    ],
)
def test_operands_that_do_not_fit_are_refused(call):
    with pytest.raises(TypeError, match=r"operands|real numbers"):
        gr.trace(call, 3)


def stored(conditions, write):
    write(conditions)
    return conditions


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x[0] == [1, 2.0, x[1], x[0]],
        lambda x: x[0] != (1, 2, x[1]),
        lambda x: operator.eq([[2], [3]], x[1]),
        lambda x: x[0] == range(4),
        lambda x: [x[0].item() == [2], x[0] == "2", x[0] != None],  # noqa: E711
        lambda x: stored(x > 2, lambda m: m.__setitem__([0, 1], [2, 0])),
        lambda x: stored(x > 2, lambda m: m.__setitem__(slice(None), (x > 1) * 3)),
        lambda x: stored(x > 2, lambda m: m.fill(-4)),
        lambda x: np.arctan2(np.outer(x, [1, -1, 0]) // np.array([[12], [-12], [0.5]]), -1.0),
    ],
)
def test_lists_beside_a_number_stores_in_conditions_and_zeros_of_quotients_are_numpys(fn):
    x = np.array([2.0, 3.0, 1.0])
    np.testing.assert_allclose(gr.compile(gr.trace(lambda x: np.multiply(fn(x), 1.0), 3), "c").value(x), fn(x), 1e-15)
