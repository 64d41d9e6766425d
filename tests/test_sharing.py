"""Arguments that share memory give what the function gives untraced, or are refused."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gradrace as gr

A, B = np.array([0.5, 2.0, 3.0]), np.array([4.0, -1.0, 1.5])
REFUSED = "in place, and it shares memory"


def scaled(x, u, v):
    u *= 2
    return np.sum(x * u * v)


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize(
    "method", ["__call__", "value", "jacobian", "graph", "explain", "batch", "sum"], ids=lambda name: name.strip("_")
)
def test_every_method_refuses_an_array_that_is_changed_and_shared(method, first):
    run = getattr(gr.value_and_grad(scaled), method)
    x, u = (np.ones((2, 3)) if method == "batch" else np.ones(3)), np.stack([A, B]) if method == "sum" else A
    if not first:
        run(x, u, u.copy())
    with pytest.raises(TypeError, match="changes u " + REFUSED):
        run(x, u, u)


def test_drawn_views_of_one_array_are_right_or_refused():
    rng, f, refusals = np.random.default_rng(0), gr.value_and_grad(scaled), 0
    for _ in range(200):
        whole = rng.normal(size=16)
        places = [np.s_[start : start + 3 * step : step] for start, step in rng.integers([0, 1], [10, 3], (3, 2))]
        x, u, v = (whole[place] for place in places)
        if any({*np.arange(16)[places[1]]} & {*np.arange(16)[other]} for other in places[::2]):
            refusals += 1
            with pytest.raises(TypeError, match=REFUSED):
                f(x, u, v)
        else:
            assert_allclose(f(x, u, v)[1], 2 * u * v)
    assert 50 < refusals < 150


@pytest.mark.parametrize("make", [list, pd.Series])
def test_what_converts_to_an_array_may_be_shared_too(make):
    def fn(x, u, v):
        u[0] = 7.0
        return x * (sum(u) + sum(v))

    f, u = gr.value_and_grad(fn), make(A.copy())
    assert f(2.0, u, make(A.copy()))[1] == 17.5
    with pytest.raises(TypeError, match=REFUSED):
        f(2.0, u, u)


def test_a_list_of_one_array_twice():
    def fn(rows):
        rows[0] *= 2
        return np.sum(rows[0] * rows[1])

    f = gr.value_and_grad(fn)
    assert_allclose(f([A, A.copy()])[1], [2 * A, 2 * A])
    with pytest.raises(TypeError, match=REFUSED):
        f([A, A])


def test_a_static_array_and_one_from_outside():
    def fn(x, other):
        x -= 1
        return np.sum((x - A) * other)

    f = gr.value_and_grad(fn, static="other")
    assert_allclose(f(A.copy(), B)[1], B)
    for x in (A, B):
        with pytest.raises(TypeError, match="changes x " + REFUSED):
            f(x, B)


def test_repeated_calls_with_trees():
    f = gr.value_and_grad(lambda p, data: scaled(p["x"], **data))
    for _ in range(3):
        assert_allclose(f({"x": B}, {"u": A, "v": B})[1]["x"], 2 * A * B)
    with pytest.raises(TypeError, match=r'changes data\["u"\] ' + REFUSED):
        f({"x": B}, {"u": A, "v": A})


@dataclass
class Layer:
    w: float


@pytest.mark.parametrize(("make", "names"), [(dict, lambda layer: layer), (Layer, vars)])
def test_a_container_that_is_changed_and_shared(make, names):
    def fn(layers):
        names(layers[0])["w"] = names(layers[0])["w"] ** 2
        return names(layers[0])["w"] + names(layers[1])["w"]

    f = gr.value_and_grad(fn)
    for _ in range(3):
        assert f([make(w=3.0), make(w=3.0)]) == (12, [make(w=6), make(w=1)])
    with pytest.raises(TypeError, match="changes layers " + REFUSED):
        f([make(w=3.0)] * 2)


def test_a_change_that_is_undone_is_seen_by_the_first_call():
    def fn(x, u, v):
        kept, u[0] = u[0], 9.0
        total = x * v.sum()
        u[0] = kept
        return total

    with pytest.raises(TypeError, match="the trace is not the function"):
        gr.value_and_grad(fn)(2.0, A, A)


def test_a_function_that_asks_if_two_arrays_are_one():
    def kernel(p, left, right):
        return p["scale"] * (left @ right) + (p["noise"] if left is right else 0)

    f, p = gr.value_and_grad(kernel), {"scale": 2.0, "noise": 0.5}
    for _ in range(3):
        assert f(p, A, B)[0] == kernel(p, A, B)
    for g in (f, gr.value_and_grad(kernel)):
        with pytest.raises(TypeError, match="an identity"):
            g(p, A, A)


def test_gradcheck_leaves_the_data_as_they_were():
    u = A.copy()
    gr.gradcheck(gr.value_and_grad(scaled), B, u, B.copy())
    assert_allclose(u, A)
