"""Slopes at the ends of the range of floats: of powers, ties, softmaxes and tall Jacobians."""

import math

import numpy as np
import pytest
from ways import gradients, tuned

import gradrace as gr
from gradrace import _rust
from gradrace.engines._tuned import FEW_SEEDS
from gradrace.graph.ops import DTYPES

norm, inf, nan = np.linalg.norm, math.inf, math.nan


@pytest.mark.parametrize(("dtype", "far"), [("float32", 50), ("float64", 400)])
@pytest.mark.parametrize("pole", [0, 1])
@pytest.mark.parametrize("power", ["constant", "data", "input"])
def test_a_negative_power_keeps_the_slope_of_a_large_base(dtype, far, pole, power):
    def fn(x, t):
        return np.log((1 + np.exp(x[0])) ** {"constant": -1.5, "data": t[0], "input": x[1]}[power]) + np.sqrt(x[2]) ** 2

    true = [-1.5, far * (power == "input"), 1]
    for way, found in gradients(fn, [far, -1.5, 1 - pole], [-1.5], dtype):
        np.testing.assert_allclose(found, true, rtol=1e-5 if dtype == "float32" else 1e-12, err_msg=way)


@pytest.mark.parametrize(
    ("fn", "x", "true"),
    [
        (lambda x, t: 1.327e20 * x[0] * (x @ x) ** -1.5, [4.5e12], [-2 * 1.327e20 / 4.5e12**3]),
        (lambda x, t: np.log((4e7 / x[0]) ** -5), [1], [5]),
        (lambda x, t: 1 / (1 + x[0] ** -1), [1e-23], [1]),
        (lambda x, t: (x[0] ** -4 + 1) ** -0.25, [1e-9], [1]),
    ],
)
def test_negative_powers_at_the_edges_of_float32(fn, x, true):
    for way, found in gradients(fn, x, [], "float32"):
        np.testing.assert_allclose(found, true, rtol=1e-5, err_msg=way)


@pytest.mark.parametrize("x", [-100, -254.41328375763305, -600])
def test_a_tie_by_rounding_keeps_its_slope_where_large_seeds_overflow(x):
    for way, found in gradients(lambda x, t: np.minimum(x[0], np.log(1 / (1 + np.exp(-x[0])))), [x]):
        np.testing.assert_allclose(found, [1], rtol=1e-12, err_msg=way)


@pytest.mark.parametrize(("dtype", "most"), [("float64", 700), ("float32", 85)])
@pytest.mark.parametrize("beside", ["nothing", "a steep term", "a guard", "a pole"])
def test_a_tall_jacobian_keeps_a_slope_that_underflows_on_its_way(dtype, most, beside):
    """The tangent of a softmax's small result is the product of two such, and the logarithm makes it large again."""
    other = {
        "nothing": lambda x, t: x[0],
        "a steep term": lambda x, t: x[0] * (1e25 if dtype == "float64" else 1e8),
        "a guard": lambda x, t: np.sqrt(x[0] * t[0]),
        "a pole": lambda x, t: np.sqrt(x[0] * x[0] - t[1] ** 2),
    }[beside]
    limits = np.finfo(dtype)
    graph = gr.trace(lambda x, t: [np.log(gr.softmax(x)[1]), other(x, t), *[x[0]] * FEW_SEEDS], 3, 2)
    for isa in _rust.ISAS:
        for drop in np.arange(0.7 * most // 1, most, 3):
            found = tuned(graph, isa, dtype=dtype).jacobian([-drop, -most, 0], [0, drop])
            np.testing.assert_allclose(found[0], [-np.exp(-drop), 1, -1], 50 * limits.eps, limits.smallest_normal)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_tall_jacobian_has_slopes_of_every_size(dtype):
    sizes = 2.0 ** np.arange(np.finfo(dtype).minexp, np.finfo(dtype).maxexp, 5)
    f = tuned(gr.trace(lambda x, t: [(x[0] * t[0] + x[1]) / t[0], x[0] * t[0], *[x[0]] * FEW_SEEDS], 2, 1), dtype=dtype)
    for size in sizes:
        np.testing.assert_allclose(f.jacobian([1, 0], [size])[:2], [[1, 1 / size], [size, 0]], 1e-6)


#: A function of the inputs and the data, those two, and the gradient.
FAR_APART = {
    "ties under a steep slope": (lambda x, t: np.clip(x[0] * t[0], 0, 0), [0], [1e17], [2.5e16]),
    "the same, steeper": (lambda x, t: np.clip(x[0] * t[0], 0, 0), [0], [1e200], [2.5e199]),
    "down and up again": (lambda x, t: x[0] * t[0] * t[0] * t[1] * t[1], [1e200], [1e-170, 1e190], [1e40]),
    "over a negative power": (lambda x, t: t[0] / x[0] ** -2, [1e124], [1], [2e124]),
    "a slope that underflows": (lambda x, t: np.tanh(np.log(x[0] * t[0])), [1e-267], [1], [4e-267]),
    "a quotient that underflows": (lambda x, t: x[0] / (t[0] / x[0]), [1e-263], [0.5], [4e-263]),
    "a huge input": (lambda x, t: np.log(t[0] / x[0]) * t[1], [1e307], [1, 1e15], [-1e-292]),
    "a softmax of one value": (lambda x, t: gr.softmax([x[0] * t[0]] * 7)[0], [1e-40], [1e40], [0]),
}


@pytest.mark.parametrize("name", FAR_APART)
@pytest.mark.parametrize("beside", [lambda x: x, lambda x: x * np.sqrt(x)], ids=["alone", "beside a pole"])
def test_a_tall_jacobian_whose_slopes_lie_far_apart(name, beside):
    fn, x, data, true = FAR_APART[name]
    graph = gr.trace(lambda p, t: [fn(p, t), *[beside(p[0] - x[0])] * FEW_SEEDS], 1, len(data))
    np.testing.assert_allclose(tuned(graph).jacobian(x, data)[0], true, 1e-12)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_softmax_that_runs_again_keeps_the_small_slope_of_a_repeated_operand(dtype):
    def fn(x, t):
        return gr.softmax([x[0]] * 3 + [-40.0])[0] + x[0] * np.sqrt(x[0])

    for way, found in gradients(fn, [0], dtype=dtype):
        np.testing.assert_allclose(found, [math.exp(-40) / 9], 100 * np.finfo(dtype).eps, err_msg=way)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("kink", "true"),
    [
        (np.min, [1 / 3] * 3),
        (np.max, [1 / 3] * 3),
        (lambda x: np.maximum(np.maximum(x[0], x[1]), x[2]), [0.25, 0.25, 0.5]),
        (lambda x: 1 + abs(np.maximum(x[0], x[1]) - x[2]), [0, 0, 0]),
    ],
)
def test_an_overflow_after_a_tie_leaves_its_shares_as_they_are(kink, true, dtype):
    for way, found in gradients(lambda x, t: np.exp(-np.exp(1000 * (y := kink(x)))) + y, [1, 1, 1], dtype=dtype):
        np.testing.assert_allclose(found, true, 1e-6, err_msg=way)


@pytest.mark.parametrize("x", [1e-3, 1e-9])
def test_logarithms_of_what_underflowed_keep_their_order(x):
    for way, found in gradients(lambda x, t: gr.logsumexp(np.log(np.exp(-1 / x**2))), [x, 2 * x]):
        np.testing.assert_allclose(found, [0, 0.25 / x**3], 1e-12, err_msg=way)


def test_no_operand_of_a_softmax_gathers_the_rounding_of_the_others():
    """The overflow has the point run again."""
    for n in (61, 333, 1000):
        for way, found in gradients(lambda x, t: np.sum(gr.softmax(x) ** 2) + t[0] * t[0], np.zeros(n), [1e200]):
            assert np.abs(found).max() <= 4 * np.finfo(float).eps / n**2, way
