"""What numpy does not hand over: its constructors, reductions of lists, and what sympy.lambdify writes."""

import re
import threading
from math import nan

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import special

import gradrace as gr

X = np.array([0.5, 1.25, -0.75, 2.0])
POINTS = np.random.default_rng(0).normal(0, 2, (12, 4))


def numpys_own():
    ufuncs = dict(vars(np.maximum)), dict(vars(np.logical_and))
    return np.array, np.asarray, np.full, np.nan_to_num, np.linalg.solve, pd.core.dtypes.missing._isna, ufuncs


def writes_through(x):
    np.asarray(x, dtype=float)[0] = 3
    np.array(x, float)[1] = 4
    return x @ x


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: np.asarray(x, dtype=float) @ x,
        lambda x: np.asarray(x > 0, float) @ x + np.sum(np.asarray(x > 1, dtype=int) * x),
        lambda x: np.array([x[0], 1, x[1] > 0], dtype=np.float64, ndmin=2).std(),
        lambda x: np.linalg.det(np.array([[x[0], 1], [x[1], x[2]]])),
        lambda x: np.linalg.solve(np.array([[x[0], 1], [x[1], 9]]), np.array([1, 2], dtype=float))[0],
        lambda x: np.exp(np.array([1.0, x[0]])).sum() + special.erf(np.array([x[1], x[2]])).sum(),
        lambda x: np.maximum(np.asarray(x), 0).sum() + np.where(np.array([x[0], x[1]]) > 0, 1, x[2]).sum(),
        lambda x: np.sort(np.array([v * v for v in x]))[1] * np.array(x[0], float),
        lambda x: np.full(3, x[0], float).sum() * np.ascontiguousarray(x[::2], dtype=float).max(),
        lambda x: np.max([x[0], x[1], 0.1]) - np.min([x, -x]) + np.any([x[0] > 1, x[1] > 1]),
        lambda x: np.logical_and.reduce([x > 0, x < 2]) @ x + np.all((x[0] > 0, x[1] > 0)),
        lambda x: np.asarray(x, float)[np.array([0, 2])].sum() + len(np.array([[1], [1, 2]], dtype=object)),
        lambda x: np.linalg.solve([[x[0], 1], [x[1], 9]], [1, 2])[0] + np.linalg.solve(np.eye(2), b=[x[2], 1])[0],
        lambda x: np.linalg.cholesky([[1 + x[0] ** 2, x[0]], [x[0], 2]]).sum(),
        writes_through,
    ],
)
def test_it_traces_and_numpy_is_left_as_it_was(fn):
    before, f = numpys_own(), gr.value_and_grad(fn)
    assert_allclose([f(x)[0] for x in POINTS], [fn(x.copy()) for x in POINTS], 1e-13, 1e-14)
    gr.gradcheck(fn, X)
    assert numpys_own() == before


def test_a_nan_is_replaced_in_a_plain_object_array():
    f = gr.value_and_grad(lambda x, y: np.nan_to_num(np.array([x[0] * y, x[1]])).sum())
    assert f([1.0, 2.0], 3.0)[0] == 5
    value, grad = f([1.0, 2.0], nan)
    assert (value, grad.tolist()) == (2, [0, 1])


@pytest.mark.parametrize(
    "code",
    [
        "np.nan_to_num(x=np.asarray(y)) @ x",
        "np.where(pd.isna(y), 7, x).sum() + np.where(pd.isnull(np.asarray(y)), 0, y) @ x",
        "x.sum() / np.sum(pd.notna(y)) + pd.notnull(y[1]) * x[0] + pd.isna([y[1], 1])[0] * x[1]",
        "np.where(isnull(y), 5, 1) @ x + notna(y[1]) * x[0] + np.where(notna(np.asarray(y)), y, 0) @ x",
        "x[0] * pd.isna(np.array([None, 'a', nan], object)).sum() + pd.isna([1, nan, None]).sum() + pd.isna('a')",
    ],
)
def test_a_nan_that_comes_in_a_later_call_is_found(code):
    fn = eval(f"lambda x, y: {code}", globals() | {"isnull": pd.isnull, "notna": pd.notna})
    f = gr.value_and_grad(fn)
    for y in (X + 1, np.array([1, nan, 2, nan])):
        assert_allclose(f(X, y)[0], fn(X, y), 1e-14)


@pytest.mark.parametrize("asked", [float, np.float32, int, bool])
@pytest.mark.parametrize("given", [float, np.float32, int, np.int32, bool])
def test_asarray_shares_memory_where_numpy_does(given, asked):
    def fn(x, y):
        np.asarray(y, asked)[0] = 0
        return np.asarray(x, float) @ y

    f = gr.value_and_grad(fn)
    if asked is int and np.dtype(given).kind == "f":
        with pytest.raises(TypeError, match="dtype int64"):
            f(X, np.ones(4, given))
        return
    for y in ([0, 1, 1, 0], [1, 1, 0, 1]):
        assert f(X, np.array(y, given))[0] == fn(X, np.array(y, given))


def test_a_function_that_traces_without_them_runs_once_and_meets_no_wrapper():
    seen = []
    gr.trace(lambda x: seen.append(np.array) or np.array([x[0], x[1]]).sum(), 2)
    assert seen == [np.array]


def test_the_error_is_that_of_the_line_which_still_fails():
    before = numpys_own()
    with pytest.raises(TypeError, match="cannot decide a branch"):
        gr.trace(lambda x: 1 if np.asarray(x, float)[0] > 0 else 0, 2)
    assert numpys_own() == before


def test_a_second_try_counts_only_if_a_wrapper_had_a_part_in_it():
    tries = []
    with pytest.raises(TypeError, match="no number yet"):
        gr.trace(lambda x: tries.append(1) or (float(x[0]) if len(tries) == 1 else x[0]), 1)


def test_threads_may_trace_and_compute_meanwhile():
    before, inside, done, results = numpys_own(), threading.Event(), threading.Event(), []

    def waiting(x):
        y = np.asarray(x, float)
        inside.set()
        done.wait(30)
        return np.asarray(y, float).sum()

    thread = threading.Thread(target=lambda: results.append(len(gr.trace(waiting, 2))))
    thread.start()
    assert inside.wait(30)
    plain, graph = np.array([1, 2], float), gr.trace(lambda x: np.array([*x], float).max(), 3)
    done.set()
    thread.join()
    assert type(plain) is np.ndarray and plain.dtype == float and len(graph) == 1 and results == [1]
    assert numpys_own() == before


a, b = sp.symbols("a b", real=True)


@pytest.mark.parametrize(
    "expression",
    [
        sp.Piecewise((a * b, a > 0), (sp.sin(a), True)),
        sp.Piecewise((a, (a > 0) & (b < 1)), (b**2, (a < -1) | (b > 2)), (sp.sqrt(a - b), ~(a <= b)), (1, True)),
        sp.Piecewise((a, sp.ITE(a > 0, b > 0, b < 1)), (b, sp.Xor(a > 1, b > 1)), (3, sp.Ne(a, b))),
        sp.Max(a, b, 1) + sp.Min(a, b) + sp.Heaviside(a) * b + sp.sign(a) * sp.Abs(b),
        sp.Mod(a, b) + sp.floor(a) * b + sp.ceiling(b) * a + sp.frac(a),
        sp.sinc(a) + sp.cot(a) + sp.sec(b) + sp.acot(b) + sp.coth(a) + sp.atan2(a, b) + sp.log(a * a, 10),
        sp.asin(sp.tanh(a)) + sp.acos(sp.sin(b)) + sp.acosh(2 + a * a) + sp.asinh(b) + sp.atanh(sp.cos(a)),
        sp.gamma(a) + sp.loggamma(1 + b * b) + sp.erf(a) + sp.erfinv(sp.tanh(b)) + sp.beta(a * a, b * b),
        sp.Matrix([[a, 1], [b, sp.sinh(a * b)]]).det(),
    ],
    ids=range(9),
)
@pytest.mark.parametrize("on_arrays", [False, True])
def test_the_output_of_lambdify_traces(expression, on_arrays):
    written = sp.lambdify((a, b), expression)

    def fn(x):
        with np.errstate(invalid="ignore"):
            return np.sum(written(x[:2], x[2:])) if on_arrays else written(x[0], x[1]) * 1.0

    f = gr.value_and_grad(fn)
    assert_allclose([f(x)[0] for x in POINTS], [fn(x) for x in POINTS], 1e-12)
    gr.gradcheck(fn, POINTS[0])


def test_lambdified_matrices_can_be_solved():
    mass, force = (sp.lambdify((a, b), sp.Matrix(rows)) for rows in ([[3, sp.cos(b)], [sp.cos(b), 1]], [a * b, 1]))

    def fn(x):
        return np.linalg.solve(mass(*x), force(*x)).sum() + np.linalg.det(mass(*x))

    f = gr.value_and_grad(fn)
    assert_allclose([f(x)[0] for x in POINTS[:, :2]], [fn(x) for x in POINTS[:, :2]], 1e-12)
    gr.gradcheck(fn, X[:2])


ORDER_0 = [{"polygamma": lambda n, x: {0: special.digamma}[n](x)}, "scipy"]


@pytest.mark.parametrize(
    ("expression", "modules", "words", "rewritten", "advised"),
    [
        (sp.gamma(a * b).diff(a), None, "{0: scipy.special.digamma}", [], ORDER_0),
        (sp.factorial(a) * b, None, "rewrite(sympy.gamma)", [sp.gamma], None),
        (sp.rf(a, b), None, "rewrite(sympy.gamma)", [sp.gamma], None),
        (sp.erf(a) * sp.binomial(a, b), "numpy", "modules='scipy'", [], "scipy"),
        (sp.Piecewise((a, a > 0), (b, True)), "math", "modules='scipy'", [], "scipy"),
        (sp.KroneckerDelta(a, b) + a, None, "rewrite(sympy.Piecewise)", [sp.Piecewise], None),
    ],
    ids=range(6),
)
def test_what_sympy_writes_and_does_not_trace_has_a_remedy_in_sympy(expression, modules, words, rewritten, advised):
    written, mended = sp.lambdify([[a, b]], expression, modules), expression.rewrite(*rewritten)
    with pytest.raises(TypeError, match=re.escape(words)):
        gr.trace(written, 2)
    value, _ = gr.value_and_grad(sp.lambdify([[a, b]], mended, advised))(X[:2])
    assert_allclose(value, written(X[:2]), 1e-12)
