"""An op that an adapter composes, as its library lacks it, keeps its tails and its range."""

from math import inf

import numpy as np
import pytest

import gradrace as gr

SIZES = [1e-30, 1e-8, 0.3, 0.99, 1.01, 2.5, 4, 5.8, 9, 19, 26, 39.9, 40.1, 80, 400, 700, 720, 1e7, 1e10, 1e18, 1e30]
POINTS = [0, *SIZES, *(-size for size in SIZES)]

FORMULAS = {
    "erfc": gr.erfc,
    "log of erfc": lambda x: gr.log(gr.erfc(gr.minimum(abs(x) + 0.1, 8.5))),
    "sigmoid": gr.sigmoid,
    "log of sigmoid": lambda x: gr.log(gr.sigmoid(gr.minimum(gr.maximum(x, -81), -1))),
    "softplus": gr.softplus,
    "expm1": gr.expm1,
    "log1p": lambda x: gr.log1p(abs(x) + 1e-9),
    "logaddexp": lambda x: gr.logsumexp([0, x]),
    "a tie": lambda x: gr.logsumexp([x, x, x - 1]),
    "all masked": lambda x: gr.logsumexp([x, gr.logsumexp([x - inf, x - inf])]) + 2,
}
# The other formulas of these three are the library's own op, or lose a small term of logsumexp just as that does.
COMPOSED = {
    "drjit": list(FORMULAS),
    "casadi": ["erfc", "log of erfc", "sigmoid", "log of sigmoid", "softplus", "a tie", "all masked"],
    "cppad": ["sigmoid", "log of sigmoid", "softplus", "a tie", "all masked"],
    "symjit": list(FORMULAS),
    "autograd": ["softplus", "logaddexp", "a tie", "all masked"],
    "jax-scan": ["a tie", "all masked"],
}
WAYS = [*((engine, "float64") for engine in COMPOSED), ("drjit", "float32"), ("autograd", "float32")]


@pytest.mark.parametrize(
    ("engine", "dtype", "formula"), [(engine, dtype, name) for engine, dtype in WAYS for name in COMPOSED[engine]]
)
def test_value_and_slope_keep_their_relative_accuracy(engine, dtype, formula):
    graph, X = gr.trace(lambda x: FORMULAS[formula](x[0]), 1), np.array(POINTS, dtype)[:, None]
    f, limits = gr.compile(graph, engine, dtype), np.finfo(dtype)
    with np.errstate(over="ignore"):
        expected = [part.astype(dtype) for part in gr.compile(graph, "rust").batch(X)]
    modes = [f.batch(X)] if engine == "jax-scan" else [f.batch(X), zip(*map(f, X), strict=True)]  # slow to compile
    for results in modes:
        for got, want in zip(results, expected, strict=True):
            # exp(-x * x) magnifies the rounding of the square by up to 700.
            np.testing.assert_allclose(got, want, rtol=500 * limits.eps, atol=limits.tiny)


@pytest.mark.parametrize("engine", COMPOSED)
@pytest.mark.parametrize(
    ("fn", "values"),
    [
        (gr.erfc, [2, 0]),
        (gr.sigmoid, [0, 1]),
        (gr.softplus, [0, inf]),
        (lambda x: gr.logsumexp([x, 0]), [0, inf]),
        (lambda x: gr.logsumexp([x, x]), [-inf, inf]),
    ],
)
def test_infinities_give_the_limits_and_a_nan_stays(engine, fn, values):
    got, _ = gr.compile(gr.trace(lambda x: fn(x[0]), 1), engine).batch([[-inf], [inf], [np.nan]])
    np.testing.assert_array_equal(got, [*values, np.nan])
