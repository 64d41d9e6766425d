"""`has_aux=`: what comes back beside the value."""

import itertools
import pickle
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from tracing import traces

import gradrace as gr

POINTS = np.random.default_rng(0).normal(size=(4, 3))
W, Y = POINTS[:2]
TABLE = np.arange(4, dtype=np.int32)


@dataclass
class Report:
    worst: Any
    note: str


def loss(w, y):
    r = w - y
    aux = {"r": r, "above": r > 0, "count": np.sum(r > 0), "first": r[0] > 0, "y": y, "table": TABLE, "n": len(y)}
    return r @ r, aux | {"report": Report(np.max(r), "text"), "each": [*r], "none": None, "empty": r[:0]}


def assert_same(found, expected):
    assert list(found) == list(expected) and found["report"].note == "text" and found["none"] is None
    assert type(found["each"]) is list
    for key in ("r", "above", "count", "first", "y", "table", "n", "each", "empty"):
        assert np.asarray(found[key]).dtype == np.asarray(expected[key]).dtype, key
        assert_allclose(np.array(found[key], float), np.array(expected[key], float), strict=True)
    assert found["report"].worst == pytest.approx(expected["report"].worst)


@pytest.mark.parametrize("engine", ["rust-tuned", "rust", "python-naive"])
def test_aux_is_what_the_function_gives(engine):
    f = pickle.loads(pickle.dumps(gr.value_and_grad(loss, has_aux=True, engine=engine)))
    for w, y in itertools.product(POINTS, [Y, np.array([1, 0, -1]), Y > 0]):
        (value, aux), grad = f(w, y)
        assert_same(aux, loss(w, y)[1])
        assert value == pytest.approx(loss(w, y)[0]) and grad == pytest.approx(2 * (w - y))
        aux["table"][:] = 9


def test_every_method():
    f = gr.value_and_grad(loss, has_aux=True)
    with traces() as made:
        for value, aux in (f.value(W, Y), f.vjp(W, 2.0, Y)[0]):
            assert_same(aux, loss(W, Y)[1])
            assert value == pytest.approx(loss(W, Y)[0])
        assert f.jacobian(W, Y) == pytest.approx(2 * (W - Y)) and f.graph(W, Y).output_shape == ()
    assert len(made) == 1
    for n in (0, 1, 4):
        for (values, aux), _ in (f.batch(POINTS[:n], Y, rows=0), f.batch(-Y, -POINTS[:n], rows=1)):
            assert_allclose(aux["r"], POINTS[:n] - Y, strict=True)
            assert values.shape == aux["n"].shape == aux["first"].shape == (n,) and aux["table"].shape == (n, 4)
            assert np.array_equal(aux["count"], np.sum(POINTS[:n] > Y, axis=1)) and aux["report"].note == "text"
    with pytest.raises(TypeError, match=r"f\.batch"):
        f.sum(W, POINTS)
    gr.gradcheck(f, W, Y)


@pytest.mark.parametrize("engine", ["rust-tuned", "rust", "c", "python-naive", "python-indexed"])
def test_a_pole_in_aux_does_not_reach_the_gradient(engine):
    f = gr.value_and_grad(lambda w: (w @ w, [np.sqrt(w), 1 / w, np.log(w)]), has_aux=True, engine=engine)
    (_, aux), grad = f([0.0, -1.0, 1.0])
    assert_allclose(aux, [[0, np.nan, 1], [np.inf, -1, 1], [-np.inf, np.nan, 0]])
    assert grad.tolist() == f.batch([[0.0, -1.0, 1.0]] * 9)[1][-1].tolist() == [0, -2, 2]


def test_an_array_value_and_plain_aux():
    f = gr.value_and_grad(has_aux=True)(lambda p: (p["w"] ** 2, "text"))
    (values, aux), grad = f.vjp({"w": W}, Y)
    assert aux == "text" and values == pytest.approx(W**2) and grad["w"] == pytest.approx(2 * W * Y)
    assert gr.value_and_grad(lambda w: (w * w, ()), has_aux=True)(3.0) == ((9, ()), 6)


def test_the_decorator_takes_options():
    @gr.value_and_grad(static="n", has_aux=True)
    def power(x, n):
        return np.prod(np.repeat(x, n)), n

    assert power(2.0, 3) == ((8, 3), 12) and power.__name__ == "power"


COUNTER = itertools.count()


@pytest.mark.parametrize(
    ("aux", "words"),
    [
        (lambda w: {"k": [w * isinstance(w[0], float)]}, r'aux\["k"\]\[0\]\[0\] is -?0 traced'),
        (lambda w: f"{w[0]}", "aux is .* traced, and .* untraced"),
        (lambda w: w[: 1 + (w.dtype == float)], r"shape \(1,\) traced"),
        (lambda w: [] if w.dtype == float else {}, "structure"),
        (lambda w: next(COUNTER), "something else on each call"),
        (lambda w: {"later": lambda: w}, r'aux\["later"\] cannot be returned.*function'),
        (lambda w: {*w}, "cannot be returned.*set"),
        (lambda w: {w[0]: 1}, "key"),
    ],
)
def test_aux_that_is_not_the_functions_is_refused(aux, words):
    with pytest.raises(TypeError, match=words):
        gr.value_and_grad(lambda w: (w @ w, aux(w)), has_aux=True)(W)


def test_a_nan_that_pandas_skips_in_aux_is_refused():
    f = gr.value_and_grad(lambda w, y: (w, np.log(w * y).sum()), has_aux=True)
    assert f(2.0, pd.Series([1.0, 2.0]))[0][1] == pytest.approx(np.log(8))
    with pytest.raises(TypeError, match="aux is nan traced"):
        f(2.0, pd.Series([-1.0, 2.0]))


def test_an_integer_that_float32_cannot_hold_is_refused():
    f = gr.value_and_grad(lambda w, ids: (w, ids), has_aux=True, dtype="float32")
    assert f(1.0, [5, 2**24 - 1])[0][1].tolist() == [5, 2**24 - 1]
    with pytest.raises(ValueError, match="exactly"):
        f(1.0, [5, 2**24 + 1])


@pytest.mark.parametrize("aux", [lambda w: w, lambda w: w[0], lambda w: {"w": w}, lambda w: None, lambda w: (w, 1)])
def test_forgetting_has_aux_is_named(aux):
    with pytest.raises((TypeError, ValueError), match="has_aux=True"):
        gr.value_and_grad(lambda w: (w @ w, aux(w)))(W)


@pytest.mark.parametrize(
    ("fn", "has_aux", "words"),
    [
        (lambda w: w @ w, True, "pair .* one value"),
        (lambda w: w[:2], True, "pair .* array"),
        (lambda w: (*w,), True, "tuple of 3"),
        (lambda w: ({"w": w}, w @ w), True, "comes first"),
        (lambda w: (w @ w, w), "yes", "True or False"),
    ],
)
def test_a_wrong_has_aux_is_named(fn, has_aux, words):
    with pytest.raises(TypeError, match=words):
        gr.value_and_grad(fn, has_aux=has_aux)(W)


@pytest.mark.parametrize("has_aux", [False, True])
def test_only_the_second_run_of_a_function_counts(has_aux):
    def fn(x):
        try:
            x = np.asarray(x, dtype=float)
        except TypeError:
            return (x[0], "failed") if has_aux else x[0]
        return (x @ x, {"twice": 2 * x}) if has_aux else x @ x

    value, grad = gr.value_and_grad(fn, has_aux=has_aux)([2.0, 3.0])
    assert grad.tolist() == [4, 6]
    assert (value[0], value[1]["twice"].tolist()) == (13, [4, 6]) if has_aux else value == 13
