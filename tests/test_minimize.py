"""`minimize` and `batch_minimize` find minima, and say so only when they have."""

import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import Bounds, OptimizeResult, lsq_linear
from ways import tuned

import gradrace as gr
from gradrace import _rust

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(100, 20)), RNG.normal(size=100)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def minimize(fn, x, **keywords):
    return gr.value_and_grad(fn).minimize(np.array(x, float), **keywords)


@pytest.mark.parametrize("engine", ["rust-tuned", "c", "rust", "python-naive"])
def test_every_engine_finds_the_minimum(engine):
    f = gr.value_and_grad(rosenbrock, engine=engine)
    fit = f.minimize([-1.2, 1])
    assert type(fit) is OptimizeResult and (fit.success, fit.status) == (True, 0) and "converged" in fit.message
    assert fit.x == pytest.approx([1, 1], abs=1e-4) and 0 < fit.nit < fit.nfev == fit.njev < 60
    assert (fit.fun, fit.jac.tolist()) == (f(fit.x)[0], f(fit.x)[1].tolist())
    assert f.batch_minimize([[-1.2, 1], [3, 0]]).x == pytest.approx(np.ones((2, 2)), abs=1e-4)


@pytest.mark.parametrize("isa", _rust.ISAS)
@pytest.mark.parametrize("method", ["minimize", "least_squares"])
@settings(max_examples=40)
@given(seed=st.integers(0, 2**32), n=st.sampled_from([1, 2, 3, 4, 7, 8, 9, 17, 33]))
def test_a_drawn_bounded_linear_problem_has_its_exact_answer(isa, method, seed, n):
    rng = np.random.default_rng(seed)
    scales = 10 ** rng.uniform(-2, 2, n)
    a, b = rng.normal(size=(2 * n + 3, n)) * scales, rng.normal(size=2 * n + 3)
    lower = rng.choice([-np.inf, -0.2, 0, 0.1], n) / scales
    upper = np.maximum(lower, -0.3 / scales) + rng.choice([np.inf, 0.01, 0.3], n) / scales
    graph = gr.trace(lambda x: np.sum((a @ x - b) ** 2) if method == "minimize" else a @ x - b, n)
    fit = getattr(tuned(graph, isa), method)(rng.normal(size=n) / scales, bounds=Bounds(lower, upper))
    exact = lsq_linear(a, b, (lower, upper), "bvls", tol=1e-14)
    assert fit.success and (lower <= fit.x).all() and (fit.x <= upper).all()
    assert np.sum((a @ fit.x - b) ** 2) == pytest.approx(2 * exact.cost, rel=1e-6 if method == "minimize" else 1e-12)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("method", ["minimize", "least_squares"])
def test_no_point_outside_the_bounds_is_tried(method, dtype):
    tried, inner = [], {}

    class Spy:
        @staticmethod
        def compile(graph, *, dtype, threads):
            f = inner.setdefault(graph, gr.compile(graph, dtype=dtype))
            return lambda x: (tried.append(x[:3].astype(float)), f(x))[1]

    bounds = np.array([(-0.3, 0.7), (0.1, 0.3), (-0.1, 9)])
    fit = getattr(gr.value_and_grad(rosenbrock, engine=Spy, dtype=dtype), method)([5.0, -5, 5], bounds=bounds)
    assert fit.x.dtype == dtype and len(tried) >= fit.nfev > 3
    assert (bounds[:, 0] <= tried).all() and (tried <= bounds[:, 1]).all()


AWKWARD = {
    "a step lands on NaN": (lambda x: np.sum(x * np.log(x)), [5, 0.9], None, [1 / np.e] * 2),
    "a barrier": (lambda x: np.sum(100 * x - np.log(x)), [0.5, 3], None, [0.01, 0.01]),
    "a step overflows": (lambda x: np.exp(1000 * x[0]) - x[0], [-0.001], None, [-np.log(1000) / 1000]),
    "an infinite slope at a bound": (lambda x: np.sqrt(x[0]) + (x[1] - 3) ** 2, [1, 0], (0, None), [0, 3]),
    "a start on one that leads away": (lambda x: x[0] - 4 * np.sqrt(x[0]), [-1], (0, None), [4]),
    "equal bounds": (rosenbrock, [-1.2, 1], [(0.5, 0.5), (None, None)], [0.5, 0.25]),
    "tiny values": (lambda x: 1e-200 * rosenbrock(x), [-1.2, 1], None, [1, 1]),
    "huge values": (lambda x: 1e200 * rosenbrock(x), [-1.2, 1], None, [1, 1]),
    "an offset": (lambda x: 1e9 + rosenbrock(x), [-1.2, 1], None, [1, 1]),
    "huge inputs": (lambda x: rosenbrock(x / 1e8), [-1.2e8, 1e8], None, [1e8, 1e8]),
    "tiny inputs": (lambda x: rosenbrock(x * 1e8), [-1.2e-8, 1e-8], None, [1e-8, 1e-8]),
    "one huge input": (lambda x: (x[0] - 1) ** 2 + (x[1] / 1e8 - 3) ** 2, [0, 1e8], None, [1, 3e8]),
    "one that starts at 0": (lambda x: (x[0] - 1) ** 2 + (x[1] / 1e8 - 3) ** 2, [0, 0], None, [1, 3e8]),
    "a mean of 1e5, and its spread": (
        lambda x: np.sum((1e5 + np.array([-3, 3]) - x[0]) ** 2 * np.exp(-2 * x[1]) / 2 + x[1]),
        [0, 0],
        None,
        [1e5, np.log(3)],
    ),
    "a narrow well far out": (lambda x: 1e6 * (x[0] - 1e9 - 0.3) ** 2 + np.cosh(x[1] - 2), [1e9, 0], None, [1e9, 2]),
    "a flat start": (lambda x: -np.exp(-((x[0] - 1) ** 2)), [6], None, [1]),
    "a start at the minimum": (rosenbrock, [1, 1], None, [1, 1]),
    "a start beside it": (rosenbrock, [1 + 1e-9, 1], None, [1, 1]),
    "no inputs": (lambda x: 3.0, [], None, []),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_minimum_is_found(name):
    fn, start, bounds, answer = AWKWARD[name]
    fit = minimize(fn, start, bounds=bounds)
    assert fit.success and fit.x == pytest.approx(answer, rel=2e-3, abs=0)


HOPELESS = {
    "a line": (lambda x: -x[0], [1]),
    "a trough that falls": (lambda x: x[0] + x[1] ** 2, [1, 1]),
    "a cap": (lambda x: -x @ x, [1, 2]),
    "a slope that flattens": (lambda x: -np.log(x[0]), [1]),
    "a pole": (lambda x: np.log(x[0]), [1]),
    "an overflow": (lambda x: -np.exp(x[0]), [1]),
    "a wall of NaN": (lambda x: np.where(x[0] > 2, np.nan, (x[0] - 5) ** 2), [0]),
    "a wall of infinity": (lambda x: np.where(x[0] > 2, np.inf, (x[0] - 5) ** 2 + x[1] ** 2), [0, 1]),
    "scales that are too far apart": (lambda x: rosenbrock(x * [1e7, 1e-7]), [-1.2e-7, 1e7]),
    "kinks": (lambda x: np.max(abs(A @ x - B)), [0] * 20),
}


@pytest.mark.parametrize("name", HOPELESS)
def test_where_it_cannot_converge_it_says_so_and_keeps_its_best_point(name):
    fn, start = HOPELESS[name]
    fit = minimize(fn, start)
    assert not fit.success and fit.status > 0 and fit.message.startswith("not converged")
    assert -np.inf < fit.fun < fn(np.array(start, float)) and fit.fun == pytest.approx(fn(fit.x))


def test_a_function_that_is_nan_at_its_start_gives_a_result():
    fit = minimize(lambda x: np.log(x[0]), [-1])
    assert (fit.success, fit.status, fit.nfev, fit.x) == (False, 3, 1, [-1]) and "at the start" in fit.message


def test_features_of_any_scale_take_few_steps():
    """L-BFGS-B takes over a thousand."""
    features = A * np.logspace(-2, 2, 20)
    fit = minimize(lambda w: np.sum(np.logaddexp(0, np.sign(B) * (features @ w))), [0] * 20)
    plain = minimize(lambda w: np.sum(np.logaddexp(0, np.sign(B) * (A @ w))), [0] * 20)
    assert fit.success and fit.nfev < 200 and fit.fun == pytest.approx(plain.fun, rel=1e-7)


@pytest.mark.parametrize("seed", range(10))
def test_a_trend_over_years_is_not_left_at_the_mouth_of_its_valley(seed):
    """The first steps fit the slope alone, and gain less than ftol while the intercept is still 0."""
    years = np.arange(1990.0, 2021)
    counts = np.random.default_rng(seed).poisson(np.exp(3 + 0.05 * (years - 2005)))
    f = gr.value_and_grad(lambda b, t: np.sum(np.exp(b[0] + b[1] * t) - counts * (b[0] + b[1] * t)))
    fit = f.minimize([0.0, 0.0], years)
    assert fit.success and fit.fun == pytest.approx(f.minimize([0.0, 0.0], years - 2005).fun, rel=1e-7)


@pytest.mark.parametrize("seed", range(20))
def test_a_minimum_that_rounding_blurs_is_one(seed):
    rng = np.random.default_rng(seed)
    a = rng.normal(size=(200, 4))
    b = a @ [3000, 5000, -4000, 2000] + rng.normal(size=200)
    f, best = gr.value_and_grad(lambda x: np.sum((a @ x - b) ** 2)), np.linalg.lstsq(a, b)[0]
    for start in (np.zeros(4), best, f.minimize(np.zeros(4)).x):
        assert (fit := f.minimize(start)).success and fit.x == pytest.approx(best, abs=1e-3)


def test_the_options_take_effect():
    def fit(**options):
        return minimize(rosenbrock, [-1.2, 1] * 3, options=options)

    assert [(one.nit, one.status) for one in (fit(maxiter=0), fit(maxiter=7))] == [(0, 1), (7, 1)]
    assert [(one.nfev, one.success) for one in (fit(maxfun=1), fit(maxfun=1e1))] == [(1, False), (10, False)]
    assert abs(fit(gtol=1e-11, ftol=0).jac).max() <= 1e-11 < abs(fit().jac).max()
    assert fit(gtol=0.1).nfev < fit().nfev < fit(maxcor=1).nfev


def wells(x, depths):
    return np.sum(np.sin(3 * x) * depths + 0.1 * x**2) + 0.1 * np.log(x[0] + 4)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("isa", _rust.ISAS)
@pytest.mark.parametrize("off", ["", "packed"])
def test_a_start_depends_neither_on_its_neighbours_nor_on_threads(isa, off, dtype):
    graph, starts = gr.trace(wells, 5, 5), np.random.default_rng(1).uniform(-5, 5, (150, 5))
    f, depths = tuned(graph, isa, off, dtype), np.linspace(1, 2, 5)

    def bits(fits, rows):
        return [np.nan_to_num(fits[key][rows]).tolist() for key in ("x", "fun", "jac", "nit", "nfev", "status")]

    fits = f.batch_minimize(starts, depths)
    assert len(set(fits.nfev)) > 10 and {0, 3} <= set(fits.status)
    assert bits(tuned(graph, isa, off, dtype, 3).batch_minimize(starts[::-1], depths), slice(None, None, -1)) == bits(
        fits, ...
    )
    for k in (0, 77, 149):
        assert bits(f.batch_minimize(starts[k : k + 1], depths), 0) == bits(fits, k)
    assert abs(fits.jac[fits.success]).max() < 0.05
    assert np.array_equal(fits.fun.astype(dtype), f.batch(fits.x, depths)[0], equal_nan=True)


def test_no_starts_give_no_rows():
    fits = gr.value_and_grad(rosenbrock).batch_minimize(np.empty((0, 2, 3)))
    assert (fits.x.shape, fits.jac.shape, fits.fun.shape, fits.success.shape) == ((0, 2, 3), (0, 2, 3), (0,), (0,))


@pytest.mark.parametrize(("engine", "threads"), [("rust-tuned", 1), ("rust-tuned", 2), ("c", 1)])
def test_rows_fit_their_sum(engine, threads):
    f = gr.value_and_grad(lambda w, a, ridge, b: (a @ w - b) ** 2 + ridge * w @ w, engine=engine, threads=threads)
    fit = f.minimize(np.zeros(20), A, np.full(20, 0.01), B, rows=["a", "b"])
    assert fit.success and fit.x == pytest.approx(np.linalg.solve(A.T @ A + np.eye(20), A.T @ B), abs=1e-4)
    fits = f.batch_minimize(np.eye(3, 20, 18), A, np.full(20, 0.01), B, rows=[1, 3])
    assert np.array_equal(fits.x[2], fit.x) and fits.success.all()


def test_an_engines_error_ends_the_fit():
    class Breaks:
        @staticmethod
        def compile(graph, *, dtype, threads):
            return lambda x: (x @ x, 2 * x) if x[0] > 2.5 else 1 / 0

    with pytest.raises(ZeroDivisionError):
        gr.value_and_grad(lambda x: x @ x, engine=Breaks).minimize([3.0])


ENDLESS = """
import os, signal, threading, numpy as np, gradrace as gr, scipy.optimize
f = gr.value_and_grad(lambda x, t: -np.log(x[0]) + 1e-9 * np.sum(np.sin(t * x[1])), threads={threads})
t, options = np.linspace(0, 1, 2000), dict(maxiter=10**9, maxfun=10**9, ftol=0, gtol=0)
f.batch_minimize(np.ones((1, 2)), t, options=dict(maxiter=1))
threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()  # which needs the GIL
f.batch_minimize(np.ones((100_000, 2)), t, options=options)
"""


@pytest.mark.parametrize("threads", [1, 2])
def test_a_fit_releases_the_gil_and_stops_on_ctrl_c(threads):
    code = ENDLESS.format(threads=threads)
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.returncode == -signal.SIGINT and "KeyboardInterrupt" in done.stderr


def test_threads_may_fit_one_function_at_once():
    f, starts, found = gr.value_and_grad(rosenbrock), np.random.default_rng(0).normal(size=(4, 30)), {}
    threads = [threading.Thread(target=lambda k=k: found.update({k: f.minimize(starts[k])})) for k in range(4)]
    for act in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            act(thread)
    assert all(np.array_equal(found[k].x, f.minimize(starts[k]).x) for k in range(4))
