"""`batch_value` and `batch_sum`, and the work that rows share. The differential tests draw programs for that too."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from ways import tuned

import gradrace as gr
from gradrace import _rust
from gradrace.scipy import linalg

RNG = np.random.default_rng(0)
RATES, (BEFORE, AFTER) = RNG.normal(-1, 0.3, (3, 3)), np.eye(3)[RNG.integers(3, size=(2, 1100))]


def surprise(log_rates, before, time, after):
    rates = np.exp(log_rates) * (1 - np.eye(3))
    return -np.log(before @ linalg.expm(time * (rates - np.diag(rates.sum(axis=1)))) @ after)


def hoisted(call):
    """Its result, and the kinds of hoisting that it made."""
    before = Counter(_rust.census())
    result = call()
    return result, {name[7:] for name in Counter(_rust.census()) - before if name.startswith("hoist: ")}


MANY = RATES + RNG.normal(0, 0.1, (40, 3, 3))
CALLS = {
    "sum": (lambda f: f.sum(RATES, BEFORE, 0.5, AFTER), {"Summed"}),
    "weights": (lambda f: f.sum(RATES, BEFORE, 0.5, AFTER, weights=np.arange(1100) % 3 / 7), {"Summed"}),
    "batch_sum": (lambda f: f.batch_sum(MANY[:3], BEFORE, 0.5, AFTER), {"Summed"}),
    "batch": (lambda f: f.batch(RATES, BEFORE, 0.5, AFTER, rows=[1, 3]), {"OfInputs", "Linearised"}),
    "batch_value": (lambda f: [f.batch_value(RATES, BEFORE, 0.5, AFTER, rows=[1, 3])], {"OfInputs"}),
    "many x": (lambda f: f.batch(MANY, BEFORE[0], 0.5, AFTER[0]), set()),
    "a time for each row": (lambda f: f.sum(RATES, BEFORE[:50], np.linspace(0.1, 1, 50), AFTER[:50]), set()),
}
FUNCTIONS = [gr.value_and_grad(surprise, **settings) for settings in ({}, {"threads": 3}, {"engine": "c"})]


@pytest.mark.parametrize("name", CALLS)
def test_a_markov_likelihood_has_its_exponential_once(name):
    (call, kinds), (ours, on_threads, plain) = CALLS[name], FUNCTIONS
    results, made = hoisted(lambda: call(ours))
    assert made == kinds
    for result, same, wanted in zip(results, call(on_threads), call(plain), strict=True):
        assert np.array_equal(result, same) and result == pytest.approx(wanted, rel=1e-10, abs=1e-12)


def test_work_on_shared_data_alone_is_done_once():
    f, covariance = gr.value_and_grad(lambda x, k: x @ np.linalg.solve(k, x)), np.eye(9) + 0.5
    (_, grads), made = hoisted(lambda: f.batch(MANY.reshape(40, 9), covariance))
    assert made == {"OfData"} and grads == pytest.approx(2 * MANY.reshape(40, 9) @ np.linalg.inv(covariance))


#: A function of one input and one datum, the input, the rows, and the slope of each. The head ends before `d` comes in.
EDGES = {
    "a computed zero meets a pole in the head": (lambda x, d: (np.sqrt(x) * d) ** 2, 0, [2, 3], [4, 9]),
    "zero data meet it": (lambda x, d: np.sqrt(x) * d + x, 0, [0, 0], [1, 1]),
    "a branch not taken is NaN": (lambda x, d: np.where(d > 0, np.log(x), x), -1, [-1, -2], [1, 1]),
    "a NaN in the head decides a branch": (lambda x, d: np.where(np.log(x) < d, 0, x), -1, [1, 2], [1, 1]),
    "one row meets a pole": (lambda x, d: (d / np.exp(x)) ** 0.5, 0, [4, 0, 1], [-1, 0, -0.5]),
    "two links meet at a pole": (lambda x, d: np.sqrt(np.sinh(x) * d * np.expm1(x)) ** 3, 0, [1, 4], [0, 0]),
    "the head's slope underflows": (lambda x, d: x * 1e-200 * 1e-200 * d, 1e300, [1e300], [1e-100]),
    "the head's slope is steep": (lambda x, d: np.exp(x) * d, 700, [1e-300], [np.exp(700) * 1e-300]),
    "a link is -0": (lambda x, d: np.arctan2(np.sin(x), d) * (1 + x), -0.0, [-1], [-1 - np.pi]),
}


@pytest.mark.parametrize("isa", _rust.ISAS)
@pytest.mark.parametrize("name", EDGES)
def test_the_cut_changes_no_edge_case(name, isa):
    fn, x, rows, slopes = EDGES[name]
    f, rows = tuned(gr.trace(lambda x, d: fn(x[0], d[0]), 1, 1), isa, "choose,fold"), np.c_[rows]
    assert f.batch([x], rows)[1][:, 0] == pytest.approx(slopes, rel=1e-12, abs=0)
    assert f.sum([x], rows)[1] == pytest.approx([sum(slopes)], rel=1e-12, abs=0)


@pytest.mark.parametrize("weights", [[1e-300, 0], [1e-300, 1], [5e-324, 1], [-1e-300, 1e300]])
def test_a_small_weight_makes_nothing_underflow(weights):
    f = tuned(gr.trace(lambda x, d: np.exp(x[0]) * d[0], 1, 1), off="choose")
    slope = np.exp(600) * 1e-100 * weights[0]
    assert f.sum([600], [[1e-100], [0]], weights)[1] == pytest.approx([slope], rel=1e-12, abs=0)


@pytest.mark.parametrize("engine", ["rust-tuned", "c"])
def test_batch_value_gives_what_the_function_returns_for_each_row(engine):
    def fn(p, t):
        return p["a"] * np.expand_dims(np.cos(t), -1) + p["b"]

    f, a, t = gr.value_and_grad(fn, engine=engine), RNG.normal(size=(7, 2)), np.arange(3.0)
    each = [fn({"a": row, "b": row[0]}, t) for row in a]
    assert f.batch_value({"a": a, "b": a[:, 0]}, t) == pytest.approx(np.array(each))
    assert f.batch_value({"a": a[0], "b": a[0, 0]}, t, rows="t") == pytest.approx(each[0])
    assert f.batch_value({"a": a[:0], "b": a[:0, 0]}, t).shape == (0, 3, 2)
    with_aux = gr.value_and_grad(lambda x: (x @ x, {"first": x[0]}), engine=engine, has_aux=True)
    values, aux = with_aux.batch_value(a)
    assert values == pytest.approx((a * a).sum(axis=1)) and np.array_equal(aux["first"], a[:, 0])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("engine", "threads"), [("rust-tuned", 1), ("rust-tuned", 3), ("c", 1)])
@pytest.mark.parametrize("n", [0, 1, 5])
def test_batch_sum_is_the_sum_at_each_point(n, engine, threads, dtype):
    f = gr.value_and_grad(lambda p, t: np.log(t * p["w"]).sum(), engine=engine, threads=threads, dtype=dtype)
    points, t = RNG.uniform(1, 2, (n, 2, 2)), np.arange(700.0)
    values, grads = f.batch_sum({"w": points}, t, weights=t)
    assert (values.shape, grads["w"].shape, grads["w"].dtype) == ((n,), points.shape, dtype)
    for point, value, grad in zip(points, values, grads["w"], strict=True):
        wanted = f.sum({"w": point}, t, weights=t)
        assert value == np.array(wanted[0], dtype) and np.array_equal(grad, wanted[1]["w"])
        assert grad == pytest.approx(t.sum() / point, rel=1e-5)


def test_a_total_that_is_nan_at_a_late_start_is_a_result_beside_pandas_too():
    scales = pd.Series([1.0, 2.0])
    f = gr.value_and_grad(lambda p, t: np.log(p["w"]) * t + (scales * p["w"]).sum())
    values, _ = f.batch_sum({"w": np.array([1.0, 1, 1, -1])}, np.ones(2))
    np.testing.assert_array_equal(values, [6, 6, 6, np.nan])


@pytest.mark.parametrize(("method", "x"), [("sum", [2.0]), ("batch_sum", [[2.0]]), ("batch_sum", [[0.0], [2.0]])])
def test_a_nan_that_pandas_skips_is_refused_in_any_row_and_at_any_start(method, x):
    scales = pd.Series([1.0, 2.0])
    f = gr.value_and_grad(lambda x, t: (scales * np.log(t - x[0])).sum())
    with pytest.raises(TypeError, match="pandas"):
        getattr(f, method)(x, np.array([[5.0, 5], [5, 5], [5, 1]]))
