"""`gr.grad`, and gradrace functions that are called inside a trace."""

import math
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import gradrace as gr

RNG = np.random.default_rng(0)
X, V, ROWS = RNG.uniform(0.5, 1, 3), RNG.normal(size=3), RNG.uniform(0.5, 1, (4, 3))
D = gr.grad


@gr.grad
def slope_of_cube(x):
    return x**3


@dataclass
class Spring:
    stiffness: float

    @gr.grad
    def force(self, x):
        return -self.stiffness * x**2 / 2


def test_grad_is_the_gradient_alone():
    assert D(lambda p, n: p["a"] ** n, static="n")({"a": 2.0}, 3) == {"a": 12}
    assert D(has_aux=True)(lambda x: (x * x, {"x": x + 1}))(3.0) == (6, {"x": 4})
    assert Spring(2).force(3.0) == Spring.force(Spring(2), 3.0) == -6
    assert [pickle.loads(pickle.dumps(f))(2.0) for f in (slope_of_cube, Spring(2).force)] == [12, -4]


@pytest.mark.parametrize("engine", ["rust-tuned", "c"])
def test_any_depth(engine):
    f = np.log
    for n in range(1, 7):
        f = D(f, engine=engine)
        assert f(2.0) == pytest.approx(-math.factorial(n - 1) / (-2) ** n)


@pytest.mark.parametrize(
    ("outer", "slope"),
    [
        (lambda x: x * D(lambda y: x + y)(1.0), 1),
        (lambda x: x * D(lambda y: x + y)(x), 1),
        (lambda x: x * D(lambda y: x * y)(x), 6),
        (lambda x: D(lambda y, z: y * z * z)(x, x), 6),
        (lambda x: D(lambda y: y - x)(x) * x, 1),
        (lambda x: gr.value_and_grad(lambda y: x * x)(1.0)[0], 6),
        (lambda x: D(lambda y: y * D(lambda z: x * y * z * z)(y))(x), 162),
        (lambda x: D(lambda y: y * D(lambda z: x * z * z)(2.0))(5.0), 4),
        (lambda x: D(lambda y: y * gr.stop_gradient(y * x))(x), 0),
        (lambda x: Spring(x).force(x), -6),
        (lambda x: D(lambda y: (y * y, x * y), has_aux=True)(x)[1], 6),
    ],
)
def test_inner_and_outer_derivatives_are_not_confused(outer, slope):
    assert D(outer)(3.0) == slope


def test_a_value_that_the_inner_function_leaves_behind_is_a_true_one():
    def outer(x):
        kept = []
        return D(lambda y: kept.append(y * x) or y)(x) + kept[0]

    assert gr.compile(gr.trace(lambda x: outer(x[0]), 1))([3.0]) == (10, 6)


@given(powers=st.lists(st.integers(0, 3), min_size=2, max_size=4), x=st.floats(0.5, 2))
def test_each_level_differentiates_its_own_factor(powers, x):
    """Every level is at `x`, and closes over all the outer ones."""

    def value(k, product):
        return product if k == len(powers) else D(lambda y: value(k + 1, product * y ** powers[k]))(start[0])

    def outer(x):
        start[0] = x[0]
        return value(0, 1.0)

    start, degree = [None], sum(powers) - len(powers)
    found, slope = gr.compile(gr.trace(outer, 1))([x])
    assert_allclose([found, *slope], math.prod(powers) * np.array([x**degree, degree * x ** (degree - 1)]))


def scalar(x, data):
    return np.sum(np.sin(x * data) * x[::-1])


def vector(x, data):
    return np.append(np.sin(x * data), x[0] * x[1])


METHODS = {
    "call": lambda f, g, x, d: np.append(*f(x, d)),
    "value": lambda f, g, x, d: g.value(x, d),
    "batch": lambda f, g, x, d: np.append(*f.batch(ROWS * x, d)),
    "batch_value": lambda f, g, x, d: g.batch_value(ROWS * x, d),
    "sum": lambda f, g, x, d: np.append(*f.sum(x, ROWS * d, weights=np.append(x, 0))),
    "vjp": lambda f, g, x, d: np.append(*g.vjp(x, np.append(x, 2), d)),
    "jvp": lambda f, g, x, d: g.jvp(x, x * V, d),
    "jacobian": lambda f, g, x, d: np.append(g.jacobian(x, d), f.jacobian(x, d)),
    "batch_jacobian": lambda f, g, x, d: g.batch_jacobian(ROWS * x, d),
    "hvp": lambda f, g, x, d: f.hvp(x, x * V, d),
    "hvp of a sum": lambda f, g, x, d: f.hvp(x, V, ROWS * d, rows=["data"]),
    "hessian": lambda f, g, x, d: np.append(f.hessian(x, d), g.hessian(x, d)),
    "hessian of a sum": lambda f, g, x, d: f.hessian(x, ROWS * d, rows=["data"]),
    "sparse_jacobian": lambda f, g, x, d: g.sparse_jacobian(x, d) @ x,
    "sparse_hessian": lambda f, g, x, d: g.sparse_hessian(x, d, weights=np.append(x, 1)) @ V,
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", METHODS)
def test_a_method_in_a_trace_is_the_method_outside(name, compiled):
    f, g = (gr.compile(gr.trace(fn, 3, 3)) if compiled else gr.value_and_grad(fn) for fn in (scalar, vector))

    def outer(z):
        return np.ravel(METHODS[name](f, g, z[:3], z[3:]))

    nested, z, v = gr.compile(gr.trace(outer, 6)), np.append(X, V), np.append(V, X)
    values, tangent = nested.jvp(z, v)
    assert_allclose(values, outer(z), 1e-12, 1e-14)
    assert_allclose(tangent, (outer(z + 1e-6 * v) - outer(z - 1e-6 * v)) / 2e-6, 1e-6, 1e-7)


def test_an_inner_function_reads_its_arguments_as_it_does_outside():
    def inner(p, data, matrix, n):
        data["scales"] *= 2  # a list is an array, and the caller's is never changed
        return np.sum(matrix @ (data["scales"] * p["w"] ** n)) * p["b"] + np.sum(data["on"] + data["on"])

    f = gr.value_and_grad(inner, static="n")

    def outer(x, matrix):
        data = {"scales": [x[0], 1, 2], "on": x > 0.6, "name": "text"}
        value, grad = f({"w": x, "b": x[1]}, data, matrix, 2)
        return value + grad["w"] @ x + grad["b"] + data["scales"][0]

    gr.gradcheck(gr.value_and_grad(outer), X, csr_array(np.triu(ROWS)), second_order=True)


def test_a_call_with_nothing_traced_gives_numbers():
    f = gr.compile(gr.trace(lambda x: x[0] ** 2, 1))
    assert D(lambda x: x * float(slope_of_cube(2.0)) if f([3.0])[0] > 0 else 0)(1.0) == 12


def test_a_change_that_only_the_inner_function_reads_is_seen():
    spring, settings = Spring(1.0), {"power": 2}
    inner = D(lambda x: x ** settings["power"])
    outer = D(lambda x: inner(x) + spring.force(x))
    assert outer(2.0) == 1
    settings["power"] = 3
    assert outer(2.0) == 11
    spring.stiffness = 5.0
    assert outer(2.0) == 7


def test_a_saddle_point_by_descent_within_ascent():
    """As GradBench's `saddle`: the inner minimum closes over the outer variable."""

    def best_reply(y):
        x, slope = 1.0, D(lambda x: (x - y) ** 2 + x * x - 3 * (y - 1) ** 2)
        for _ in range(40):
            x = x - 0.2 * slope(x)
        return (x - y) ** 2 + x * x - 3 * (y - 1) ** 2

    assert gr.value_and_grad(lambda y: -best_reply(y)).minimize(0.0).x == pytest.approx(1.2)


@pytest.mark.parametrize("method", ["minimize", "least_squares", "batch_sum", "pointer", "graph", "explain"])
@pytest.mark.parametrize("closes", [False, True])
def test_what_needs_numbers_refuses_traced_values(method, closes):
    def outer(x):
        f = gr.value_and_grad(lambda y, data: np.sum(y * data * (x if closes else 1)))
        return getattr(f, method)(np.ones((1, 1)) if closes else x[:, None], np.ones(1))

    with pytest.raises(TypeError, match=f"f.{method} cannot take traced values: "):
        gr.trace(outer, 1)


def test_a_value_of_a_finished_trace_is_still_refused():
    kept = []
    gr.trace(lambda x: kept.append(x[0]) or x[0], 1)
    for call in lambda: D(lambda y: y * kept[0])(1.0), lambda: D(D(lambda y: y * kept[0]))(1.0):
        with pytest.raises(TypeError, match="belongs to another trace"):
            call()
