"""No optimisation of `rust-tuned` changes an answer beyond rounding, or shrinks its range."""

import math
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ways import every_way, gradients, tuned

import gradrace as gr
from gradrace.graph.ops import DTYPES


@every_way
@pytest.mark.parametrize("shape", [(3, 5), (4, 4), (400, 50)])
def test_ridge_regression(isa, off, shape):
    rng = np.random.default_rng(0)
    A, X = rng.normal(size=shape), rng.normal(size=(5, shape[1]))
    f = tuned(gr.trace(lambda x: np.sum((A @ x) ** 2) + x @ x, shape[1]), isa, off)
    for values, grads in (f.batch(X), zip(*map(f, X), strict=True)):
        np.testing.assert_allclose(values, np.sum((X @ A.T) ** 2, axis=1) + np.sum(X * X, axis=1))
        np.testing.assert_allclose(grads, 2 * X @ A.T @ A + 2 * X)


def values(fn, x, isa, off, dtype="float64"):
    f = tuned(gr.trace(fn, len(x)), isa, off, dtype)
    return [f(x)[0], f.value(x), f.batch([x, x])[0][1]]


@every_way
def test_kahans_sum(isa, off):
    def compensated(x):
        total, lost = 0.0, 0.0
        for term in x:
            step = term - lost
            before, total = total, total + step
            lost = (total - before) - step
        return total

    assert values(compensated, [1.0] + [2.0**-54] * 20, isa, off) == [1 + 20 * 2.0**-54] * 3


@every_way
@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=15)
@given(seed=st.integers(0, 2**32))
def test_additions_keep_their_order_and_grouping(isa, off, dtype, seed):
    rng = Random(seed)
    x = np.array([rng.uniform(-1, 1) * 10 ** rng.choice([0, 0, 8, 17]) for _ in range(6)], dtype)

    def tree(n):
        if n == 1:
            return rng.choice([f"x[{rng.randrange(6)}]"] * 3 + ["3.0", f"2 * x[{rng.randrange(6)}]"])
        left = rng.choice([n - 1, n - 1, 1, rng.randrange(1, n)])
        return f"({tree(left)} {rng.choice('+++-')} {tree(n - left)})"

    fn = eval(f"lambda x: x[0] + {tree(rng.randint(2, 60))}")
    assert values(fn, x, isa, off, dtype) == [fn(x)] * 3


@every_way
def test_what_is_added_to_a_dot_product_or_a_sum_is_none_of_its_terms(isa, off):
    x = [1e20, -1e20, 1.0, 1.0, 1.0]
    assert values(lambda x: x[4] + x[:2] @ x[2:4], x, isa, off) == [1] * 3
    assert values(lambda x: gr.sum([x[:2] @ x[2:4], x[4]]), x, isa, off) == [1] * 3
    assert values(lambda x: x[4] + np.sum(x[:2] * x[2:4]), x, isa, off) == [1] * 3


@every_way
def test_near_misses_of_fusing_and_folding(isa, off):
    assert values(lambda x: x[0] * x[0] - x[1] * x[1], [0.1, 0.1], isa, off) == [0] * 3
    assert values(lambda x: x[0] / 10, [3.0], isa, off) == [3 / 10] * 3
    assert tuned(gr.trace(lambda x: np.sqrt(np.where(x[0], x[0], 0)), 1), isa, off)([0.0])[1] == [0]
    assert values(lambda x: np.where(x @ x, x @ x, 1.0), [0.0, 0.0], isa, off) == [1] * 3


@every_way
def test_a_fused_product_makes_no_nan_and_decides_no_branch(isa, off):
    def distance(v):
        x, y = v[:2], v[2:]
        return np.sqrt(x @ x - 2 * (x @ y) + y @ y + 1e-30)

    for point in np.random.default_rng(0).normal(size=(30, 2)):
        assert np.less(values(distance, np.tile(point, 2), isa, off), 1e-7).all()
        assert values(lambda v: np.where(distance(v) < 1, 3, v[0]), np.tile(point, 2), isa, off) == [3] * 3


@every_way
def test_a_sum_that_overflows_only_in_another_order(isa, off):
    assert values(np.sum, [1e308, -1e308] * 32, isa, off) == [0] * 3


def test_a_weighted_sum_that_overflows_only_on_the_way():
    f = tuned(gr.trace(lambda x, t: x[0] * t[0], 1, 1))
    value, grad = f.sum([1], [[1e308]] * 3, [-2, 1, 0.5])
    assert (value, grad[0]) == pytest.approx((-0.5e308, -0.5e308))


def test_a_small_weight_makes_nothing_underflow():
    f = tuned(gr.trace(lambda x, t: x[0] * 1e30 * t[0], 1, 1), dtype="float32")
    assert f.sum([1], [[1e-30]], [1e-20])[1][0] == pytest.approx(1e-20, rel=1e-6, abs=0)


def sigmoid_by_hand(x):
    return 1 / (1 + np.exp(-x))


TAIL = math.exp(-40)
#: A function, the point, and its gradient, given the size of an exponent that is over half of the dtype's range.
SLOPES = {
    "log(sigmoid(x))": lambda e: (lambda x, _: np.log(sigmoid_by_hand(x[0])), [-e], [1]),
    "a quotient of large numbers": lambda e: (
        lambda x, _: math.exp(e) * (x[0] / x[1]),
        [1, math.exp(e)],
        [1, -math.exp(-e)],
    ),
    "a large input": lambda e: (lambda x, _: np.log(x[0]) * math.exp(-e) * math.exp(e), [math.exp(e)], [math.exp(-e)]),
    "a tiny norm": lambda e: (lambda x, _: np.linalg.norm(x * math.exp(-e)) * math.exp(e), [3, 4], [0.6, 0.8]),
    "a large slope": lambda e: (lambda x, _: x[0] * math.exp(e) + x[1], [1, 1], [math.exp(e), 1]),
    "softmax, nearly 1": lambda e: (lambda x, _: gr.softmax(x)[0], [40, 0], [TAIL, -TAIL]),
    "softmax, nearly 0": lambda e: (lambda x, _: gr.softmax(x)[1], [40, 0], [-TAIL, TAIL]),
    "its logarithm": lambda e: (lambda x, _: np.log(gr.softmax(x)[1]), [0, 40, 0], [-TAIL, 2 * TAIL, -TAIL]),
    "a long softmax": lambda e: (lambda x, _: gr.softmax(x)[20], [0] * 20 + [40], [-TAIL] * 20 + [20 * TAIL]),
    "a weighted softmax": lambda e: (lambda x, _: gr.softmax(x) @ [3.0, 5.0], [40, 0], [-2 * TAIL, 2 * TAIL]),
    "softmax, halfway": lambda e: (lambda x, _: gr.softmax(x)[0], [12, 0], np.array([1, -1]) / (2 * math.cosh(6)) ** 2),
    "softmax at a pole": lambda e: (
        lambda x, _: gr.softmax(x[:2])[0] + x[2] * x[2] ** 0.5,
        [40, 0, 0],
        [TAIL, -TAIL, 0],
    ),
    "erf far out": lambda e: (lambda x, _: gr.erf(x[0]) + gr.erfc(x[1]), [1000, -30], [0, 0]),
}


@pytest.mark.parametrize(("dtype", "exponent", "tolerance"), [("float64", 400, 1e-13), ("float32", 60, 1e-5)])
@pytest.mark.parametrize("name", SLOPES)
def test_slopes_keep_their_range_and_their_digits(name, dtype, exponent, tolerance):
    fn, x, true = SLOPES[name](exponent)
    for way, found in gradients(fn, x, dtype=dtype):
        np.testing.assert_allclose(found, true, rtol=tolerance, err_msg=way)
