"""`rust-tuned` on each instruction set that this CPU has: its inline maths against mpmath, and every lane."""

from functools import cache, partial

import numpy as np
import pytest
from mpmath import mp

import gradrace as gr
from gradrace import _rust
from gradrace.conformance import edge_cases, oracle
from gradrace.graph.ops import ARITY, DTYPES
from gradrace.tracing.array import apply

UNARY = [op for op in _rust.OPS if ARITY[op] == 1 and op not in ("neg", "abs")]
N = 600
#: mpmath is slow at these, and they have roots and poles, so they have tests of their own.
GAMMAS = ["gammaln", "digamma"]


@pytest.fixture(params=_rust.ISAS)
def tuned(request, monkeypatch):
    monkeypatch.setenv("GRADRACE_ISA", request.param)
    return lambda fn, n, dtype: gr.compile(gr.trace(fn, n), "rust-tuned", dtype)


def sample(dtype, rng):
    """Every exponent, the ranges where the functions bend, and the edges of overflow and underflow."""
    info = np.finfo(dtype)
    everywhere = np.ldexp(rng.uniform(1, 2, N), rng.integers(info.minexp - info.nmant, info.maxexp - 1, N))
    reach = -np.log(float(info.smallest_subnormal)) + 2
    ranges = [rng.uniform(0, top, N) for top in (1.5, 6, 28, reach)]
    sizes = np.concatenate([everywhere, *ranges, 10 ** rng.uniform(-9, 7, N), np.arange(1, 200) * 31 * np.pi / 2])
    return (sizes * rng.choice([-1, 1], len(sizes))).astype(dtype)


def ulps(got, exact, dtype):
    """`exact` is an mpmath number."""
    with np.errstate(over="ignore"):
        rounded = np.dtype(dtype).type(float(exact))
    if not np.isfinite(rounded) or not np.isfinite(got):
        return 0.0 if got == rounded else np.inf
    return float(abs(mp.mpf(float(got)) - exact) / float(np.spacing(abs(rounded) * rounded.dtype.type(0.999999))))


def exactly(op, *point):
    """The value and the slopes. Past 1e4 these functions are flat to any precision, and mpmath is slow."""
    flat = op in ("exp", "expm1", "tanh", "erf", "erfc", "sigmoid", "sinh", "cosh")
    if flat or (op == "softplus" and point[0] < 0) or (op == "log_ndtr" and point[0] > 0):
        point = [max(-1e4, min(1e4, float(point[0])))]
    value, slopes = oracle.RULES[op](*(oracle.mp.mpf(float(a)) for a in point))
    return [value, *slopes]


@pytest.fixture(scope="module", params=[(op, dtype) for op in UNARY if op not in GAMMAS for dtype in DTYPES], ids=str)
def reference(request):
    op, dtype = request.param
    x = sample(dtype, np.random.default_rng(0))
    x = x[x > {"log": 0, "sqrt": 0, "log1p": -1, "log_ndtr": -1e6}.get(op, -np.inf)][:: 8 if op == "log_ndtr" else 1]
    return op, dtype, x, in_two_parts([exactly(op, a) for a in x], dtype)


def in_each_back_end(tuned, monkeypatch, fn, X, dtype):
    """The values and gradients of a batch, of one point at a time in vectors, and of one at a time as scalars."""
    for off in ("", "choose", "wide"):
        monkeypatch.setenv("GRADRACE_OFF", off)
        f = tuned(fn, X.shape[1], dtype)
        yield tuple(map(np.array, zip(*map(f, X), strict=True))) if off else f.batch(X)


def in_two_parts(exact, dtype):
    """Rows of mpmath numbers, as the nearest floats and what those lack in ulp. Arrays of them compare quickly."""
    with np.errstate(over="ignore", invalid="ignore"), mp.workdps(30):
        rounded = np.array(exact, float).astype(dtype)
        ulp = np.spacing(abs(rounded) * rounded.dtype.type(0.999999)).astype(float)
        return rounded, ulp, ((np.array(exact) - rounded.astype(object)) / ulp).astype(float)


def errors(values, grads, exact):
    """In ulp, with a column for the value and for each slope."""
    got, (rounded, ulp, lack) = np.column_stack([values, grads]), exact
    with np.errstate(invalid="ignore"):
        return np.where(np.isinf(rounded) & (got == rounded), 0, abs((got - rounded) / ulp - lack))


def test_values_are_within_4_ulp_and_slopes_within_8(reference, tuned, monkeypatch):
    op, dtype, x, exact = reference
    for results in in_each_back_end(tuned, monkeypatch, lambda v: apply(op, v[0]), x[:, None], dtype):
        error = errors(*results, exact)
        assert (error <= [4, 8]).all(), (error.max(axis=0), x[error.argmax(axis=0)])


@cache
def gamma_reference(op, dtype):
    rng = np.random.default_rng(0)
    ends = np.arange(0.5, 8, 0.5)[:, None] + np.array([-1, 0, 1]) * 8 * np.finfo(dtype).eps
    x = np.concatenate([rng.uniform(-9, 9, 100), 10 ** rng.uniform(-15, 30, 30), ends.ravel(), [-1e-9, -1000.3]])
    return x.astype(dtype), in_two_parts([exactly(op, a) for a in x.astype(dtype)], dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", GAMMAS)
def test_the_gammas_are_within_12_ulp_but_for_roots_that_are_no_floats(tuned, op, dtype, monkeypatch):
    x, exact = gamma_reference(op, dtype)
    # The error beside such a root is that of terms which cancel: up to 1 in size for digamma's, and 8 below 0.
    terms = np.where(x < 0, 8.0, 0.0)[:, None] + np.eye(2)[int(op == "gammaln")] * (abs(x - 1.5) < 0.5)[:, None]
    for results in in_each_back_end(tuned, monkeypatch, lambda v: apply(op, v[0]), x[:, None], dtype):
        error = errors(*results, exact) / np.maximum(1, terms * np.finfo(dtype).eps / exact[1])
        assert (error <= 12).all(), (error.max(axis=0), x[error.argmax(axis=0)])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [2, 3, 4, 5, 43])
def test_logsumexp_keeps_the_tail_and_softmax_the_small_shares(tuned, n, dtype, monkeypatch):
    rng = np.random.default_rng(n)
    X = -np.round(rng.exponential(1, (60, n)) * rng.choice([0.1, 3, 20, 400], (60, 1)) * 16) / 16  # some tie
    X[::7, 0], X[np.arange(60), rng.integers(1, n, 60)] = -np.inf, 0
    powers = np.exp(X)
    shares, rest = powers / powers.sum(axis=1, keepdims=True), np.sort(powers, axis=1)[:, :-1].sum(axis=1)
    close = partial(np.testing.assert_allclose, rtol=8 * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny)
    for values, grads in in_each_back_end(tuned, monkeypatch, gr.logsumexp, X, dtype):
        close(values, np.log1p(rest))
        close(grads, shares)
    for values, _ in in_each_back_end(tuned, monkeypatch, lambda v: gr.softmax(v)[-1], X, dtype):
        close(values, shares[:, -1])


@cache
def pow_reference(dtype):
    rng = np.random.default_rng(0)
    x = np.abs(sample(dtype, rng)[::3])
    x = x[(x > 0) & (x != 1)]
    y = (rng.uniform(-0.9, 0.9, len(x)) * np.log(np.finfo(dtype).max) / np.log(x)).astype(dtype)
    y[::2] = np.clip(y[::2], -7.7, 7.7)
    return np.stack([x, y], 1), in_two_parts([exactly("pow", a, b) for a, b in zip(x, y, strict=True)], dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_pow(tuned, dtype, monkeypatch):
    X, exact = pow_reference(dtype)
    for results in in_each_back_end(tuned, monkeypatch, lambda v: v[0] ** v[1], X, dtype):
        error = errors(*results, exact)
        assert (error <= [4, 8, 8]).all(), (error.max(axis=0), X[error.argmax(axis=0)])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("power", [0.5, 1.5, -0.5, -1, -1.5, -2])
def test_a_common_power_keeps_the_range_and_the_special_values(tuned, power, dtype):
    info, x = np.finfo(dtype), np.concatenate([abs(sample(dtype, np.random.default_rng(0))[::9]), SPECIAL])[:, None]
    values, grads = tuned(lambda v: v[0] ** power, 1, dtype).batch(x)
    want, slopes = gr.compile(gr.trace(lambda v: v[0] ** power, 1), "c", dtype).batch(x)
    np.testing.assert_allclose(values, want, 4 * info.eps, info.tiny)
    assert (np.signbit(values) == np.signbit(want))[~np.isnan(want)].all()
    np.testing.assert_allclose(grads[np.isfinite(slopes)], slopes[np.isfinite(slopes)], 8 * info.eps, info.tiny)
    # The adjoint of the power is huge or tiny here.
    x = np.geomspace(float(info.max) ** -0.45, float(info.max) ** 0.45, 50).astype(dtype)[:, None]
    np.testing.assert_allclose(tuned(lambda v: np.log(v[0] ** power), 1, dtype).batch(x)[1], power / x, 8 * info.eps)


@pytest.mark.parametrize("mode", ["batch", "loop"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_arctan2(tuned, dtype, mode):
    rng = np.random.default_rng(0)
    y = sample(dtype, rng)[::3]
    y = y[np.abs(np.log(np.abs(y))) < 0.8 * np.log(np.finfo(dtype).max)]
    X = np.stack([y, y * rng.standard_cauchy(len(y)) ** rng.choice([1, 1, 2], len(y))], 1).astype(dtype)
    f = tuned(lambda v: np.arctan2(*v), 2, dtype)
    with mp.workdps(30):
        for x, (value, grad) in zip(X, zip(*f.batch(X), strict=True) if mode == "batch" else map(f, X), strict=True):
            errors = [ulps(got, want, dtype) for got, want in zip([value, *grad], exactly("arctan2", *x), strict=True)]
            assert errors[0] <= 4 and max(errors) <= 8, (x, errors)


SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0, 3.0, -3.0, 1e30, -1e30, 1e-42, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", [*UNARY, "pow", "logsumexp"])
def test_special_values_are_as_libm_has_them(tuned, op, dtype):
    fn = {"pow": lambda v: v[0] ** v[1], "logsumexp": gr.logsumexp}.get(op, lambda v: apply(op, v[0]))
    X = np.array([(a, b) for a in SPECIAL for b in SPECIAL])
    expected = gr.compile(gr.trace(fn, 2), "c", dtype).batch(X)
    info, f = np.finfo(dtype), tuned(fn, 2, dtype)
    ulp = 256 if op in GAMMAS else 16  # `c` has their decompositions, which lose more
    for results in (f.batch(X), zip(*map(f, X), strict=True)):
        values, grads = map(np.array, results)
        assert op not in UNARY or (np.signbit(values) == np.signbit(expected[0]))[values == 0].all()
        # Where `c` has no finite slope, only a power has a finite limit: one that is 0 all round, or `a ** a` near 0.
        known = np.isfinite(expected[1])
        limits = ((values == 0)[:, None] & (grads == 0)) | ((X == 1e-42).all(axis=1)[:, None] & np.isclose(grads, 1))
        assert not (np.isfinite(grads) & ~known & ~(limits & (op == "pow"))).any()
        for got, want in ((values, expected[0]), (grads[known], expected[1][known])):
            np.testing.assert_allclose(got, want, rtol=ulp * info.eps, atol=4 * info.smallest_subnormal)


@pytest.mark.parametrize("dtype", DTYPES)
def test_special_angles_are_as_numpy_has_them(tuned, dtype):
    X = np.array([(a, b) for a in SPECIAL for b in SPECIAL], dtype)
    f, expected = tuned(lambda v: np.arctan2(*v), 2, dtype), np.arctan2(*X.T)
    for values in (f.batch(X)[0], np.array([f(x)[0] for x in X])):
        np.testing.assert_allclose(values, expected, rtol=4 * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny)
        assert (np.signbit(values) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_edge_cases_hold_in_every_lane(tuned, dtype):
    for case in edge_cases.CASES:
        f, usual = tuned(case.fn, len(case.x), dtype), 1.75 if case.formula == "arccosh(x)" else 0.75
        assert edge_cases.difference(case, *f(case.x), dtype) is None, case.name
        ordinary = f.batch(np.full((1, len(case.x)), usual))
        for phase in range(3):
            X = np.full((131, len(case.x)), usual)
            X[phase::3] = case.x
            values, grads = f.batch(X)
            assert not any(edge_cases.difference(case, values[i], grads[i], dtype) for i in range(phase, 131, 3))
            assert (values[X[:, 0] == usual] == ordinary[0]).all() and (grads[X[:, 0] == usual] == ordinary[1]).all()


def test_an_instruction_set_that_the_cpu_lacks_is_refused(monkeypatch):
    monkeypatch.setenv("GRADRACE_ISA", "mmx")
    with pytest.raises(gr.Unsupported, match="portable"):
        gr.compile(gr.trace(gr.sum, 1))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", UNARY)
def test_an_extreme_neighbour_changes_no_bit(tuned, op, dtype):
    f, x = tuned(lambda v: apply(op, v[0]), 1, dtype), sample(dtype, np.random.default_rng(1))
    x = x[np.argsort(abs(x))][:, None]
    beside_extremes = f.batch(np.hstack([x, np.full_like(x, -1e30)]).reshape(-1, 1))
    for alone, beside in zip(f.batch(x), beside_extremes, strict=True):
        np.testing.assert_array_equal(alone, beside[::2])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("off", ["choose", "wide", "wide,jit"])
@pytest.mark.parametrize(("rows", "n"), [(1, 3), (1, 4), (1, 7), (1, 16), (1, 37), (19, 3), (19, 9)])
def test_the_terms_that_tie_for_an_extreme_share_its_slope(tuned, rows, n, off, dtype, monkeypatch):
    monkeypatch.setenv("GRADRACE_OFF", off)
    rng = np.random.default_rng(n)
    for extreme, worst in ((np.max, -np.inf), (np.min, np.inf)):
        f = tuned(lambda x, extreme=extreme: extreme(x.reshape(rows, n), axis=1).sum(), rows * n, dtype)
        X = rng.choice([worst, -2, -1, 0, 0.5, 3], (30, rows, n))
        X[0], X[1], X[2, 0, -1], X[3, 0, 0] = worst, rng.normal(size=(rows, n)).astype(dtype), np.nan, np.nan
        tied = extreme(X, axis=2, keepdims=True) == X
        want, X = extreme(X, axis=2).sum(axis=1), X.reshape(30, -1)
        shares = (tied / np.maximum(tied.sum(axis=2, keepdims=True), 1)).reshape(30, -1)
        for values, grads in (f.batch(X), map(np.array, zip(*map(f, X), strict=True))):
            np.testing.assert_allclose(values, want, 1e-5)
            np.testing.assert_allclose(grads[np.isfinite(want)], shares[np.isfinite(want)], 1e-6)
