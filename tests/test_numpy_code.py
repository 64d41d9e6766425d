"""Ordinary numpy code traces to what it computes, and the rest is refused by name."""

import math
import subprocess
import sys
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest
import scipy
from scipy import special

import gradrace as gr
from gradrace.graph.ops import TABLE

A = np.array([[1.0, -2.0, 0.5, 3.0, 0.25, -1.0], [0.0, 4.0, 1.0, -1.0, 2.0, 0.5]])
X = np.array([0.5, 1.25, -0.75, 2.0, -0.3, 0.9])
T = np.arange(24.0).reshape(2, 3, 4) / 7 - 1
MASK = np.array([True, False, True, True, False, False])


def evaluated(code):
    """A line of code as a function of x, in which m is x as a 2 by 3 matrix, and s is its first element."""
    names = {
        "np": np,
        "gr": gr,
        "math": math,
        "pd": pd,
        "scipy": scipy,
        "special": special,
        "A": A,
        "T": T,
        "MASK": MASK,
    }
    *statements, result = code.split("; ")
    statements, result = compile("\n".join(statements), code, "exec"), compile(result, code, "eval")

    def fn(x):
        scope = {**names, "x": x, "m": x.reshape(2, 3), "s": x[0]}
        exec(statements, scope)
        return eval(result, scope)

    return fn


def cases(text):
    return [case for line in text.strip().splitlines() for case in line.strip().split("  ,  ")]


TRACES = cases("""
    np.exp(x) + np.expm1(x) + np.sin(x) * np.cos(x) + np.tanh(x)  ,  np.log(abs(x)) + np.log1p(x) + np.sqrt(np.abs(x))
    np.square(x) + np.reciprocal(x) + np.negative(x) + np.power(2, x) + x**-1 + x**3 + np.fabs(x) ** 0.5
    special.expit(x) + special.erf(x) * special.erfc(m.ravel())  ,  special.expit(s)  ,  scipy.optimize.rosen(x)
    A @ x  ,  x @ A.T  ,  m @ m.T  ,  m @ T  ,  T.transpose(0, 2, 1) @ m[0]  ,  x @ [1, 2, 3, 4, 5, 6]  ,  A.dot(x)
    np.dot(A, x)  ,  np.dot(m.T, m)  ,  np.dot(2, x)  ,  np.dot(s, s)  ,  np.dot(s, A)  ,  np.dot(m, T)  ,  x.dot(x)
    np.dot(T[..., :2], m)  ,  np.inner(x, x)  ,  np.inner(m, T[..., :3])  ,  np.inner(s, x)  ,  np.vdot(m, m.T)
    np.tensordot(m, T)  ,  np.tensordot(T, m, ([1, 0], [1, 0]))  ,  np.tensordot(x, x, 0)  ,  np.tensordot(x, x, 1)
    np.vecdot(m, m)  ,  np.vecdot(m, m, axis=0)  ,  np.outer(x, A[0])  ,  np.subtract.outer(m, x)  ,  np.kron(m, m)
    np.trace(m)  ,  m.trace(1)  ,  np.trace(m[..., None] * T, axis1=-1, axis2=1)  ,  np.polyval(x, A[0])
    np.sum(m, axis=0)  ,  m.sum(-1, keepdims=True)  ,  np.sum(m[..., None] * T, (0, -1))  ,  m.sum(keepdims=True)
    np.sum(x, dtype=float)  ,  np.sum(x, initial=2)  ,  np.sum(s)  ,  np.sum([s, x[1]])  ,  sum(m)  ,  np.trapezoid(x)
    np.mean(m)  ,  x.mean()  ,  m.mean(axis=-2, keepdims=True)  ,  np.mean(m, 1)  ,  np.mean([s, x[1]])
    np.prod(m, axis=1)  ,  x.prod()  ,  x.max()  ,  m.min(axis=-1)  ,  np.max(m, 0, keepdims=True)  ,  np.ndim(m) * s
    np.max(x, initial=3)  ,  np.var(x)  ,  m.var(0, ddof=1)  ,  x.std()  ,  np.std(m, axis=-1, keepdims=True)
    np.average(x)  ,  np.average(x, weights=A[0])  ,  np.average(A, 1, x)  ,  np.average(m, weights=m * m)
    np.average(m, axis=0, weights=[1, 3], keepdims=True)  ,  np.average(m, axis=-1, weights=A[:, :3])
    np.linalg.norm(x)  ,  np.linalg.norm(m)  ,  np.linalg.norm(m, axis=-1, keepdims=True)  ,  np.linalg.norm(m, "fro")
    np.linalg.norm(x, 1)  ,  np.linalg.norm(m, 2, 0)  ,  np.linalg.norm(m, np.inf, axis=1)  ,  np.linalg.norm(x, 3)
    np.cumsum(m, axis=1)  ,  x.cumsum()  ,  m.cumsum(0)  ,  x.cumprod()  ,  np.diff(m)  ,  np.maximum.accumulate(x)
    np.maximum(x, 0) + np.minimum(A, x)  ,  np.logaddexp(0, x)  ,  np.logaddexp(m, s)  ,  np.logaddexp.reduce(m)
    np.clip(x, 0, 1)  ,  np.clip(x, None, 1)  ,  np.clip(x, a_min=0, a_max=None)  ,  x.clip(0)  ,  x.clip(max=A + 0.1)
    np.clip(A, -s, s + 0.1)  ,  y = x.clip(None, None); y += 1; x  ,  np.clip(x, 0, 1, out=x); x  ,  s.clip(0, 1)
    np.where(x > 0, x, 0)  ,  np.where(x > 0, 1, -1.0) * x  ,  np.where(MASK, x, 2)  ,  np.where(A > 0, s, x)
    np.where(True, s, 0)  ,  np.where(s > 0, x, A)  ,  np.where(MASK & (x > 0), x, -x)
    np.where(x > 0, np.log(x), 0)  ,  np.mean(x > 0) * s
    np.logical_and(x > 0, x < 1) * x  ,  np.logical_or(x > 1, MASK) * x  ,  np.logical_not(x) + x
    np.any(m > 1.5, axis=1) * s  ,  (x > 0).all() + s  ,  (x > 0).astype(float) * x  ,  x.astype(bool) * x
    np.stack([x, A[0]], axis=-1)  ,  np.stack([s, 1.0, x[1]])  ,  np.concatenate([[1], x, A[0]])
    np.vstack([A, x]).max(0)  ,  np.column_stack([x, x])  ,  np.append(x, 1)  ,  np.r_[s, 1, x]
    np.split(x, 2)[1]  ,  np.hstack([s, x, 1])
    np.block([[m, m]])  ,  np.pad(x, 1)  ,  np.roll(x, 1)  ,  np.tile(x, 2)  ,  np.repeat(m, 2, 0)  ,  np.flipud(m)
    np.diag(x) @ x  ,  np.exp(np.triu(m))  ,  np.meshgrid(x, A[0])[0]  ,  np.broadcast_to(s, (2, 2))  ,  m.T.flatten()
    x[::-2]  ,  x[:, None] * x  ,  m[..., -1]  ,  x[MASK]  ,  x[[0, 0, 5]]  ,  m[[0, 1], [2, 0]]  ,  m[A[:, :3] > 0]
    x.take([1, 2])  ,  np.take_along_axis(m, np.array([[0], [2]]), 1)  ,  x.reshape(3, -1, order="F")  ,  x.real
    x += 1; x *= x; x /= 2; x **= 2; x -= A[0]; x  ,  x[1:] += x[:-1]; x  ,  x[MASK] = 0; np.exp(x)  ,  m[0] *= s; x
    np.exp(x, out=x); m  ,  y = x.copy(); y[0] = 3; x * y  ,  y = x.astype(float); y[0] = 3; x  ,  s += 1; x * s
    y = np.zeros_like(x); y[1] = s; np.exp(y)  ,  y = np.zeros_like(x, dtype=float); y += x; y  ,  np.ones_like(m) / m
    np.full_like(x, s)  ,  y = np.empty_like(x); y[:] = s; y  ,  y = np.zeros_like(x); np.add.at(y, [0, 0], x[:2]); y
    np.fill_diagonal(m, 0); x  ,  s.sum() + s.mean() + s.item() + s.T + s.max() + s.ndim  ,  s.reshape(1) + np.exp(s)
    x[:0].sum() + s  ,  np.prod(x[:0]) * s  ,  x[:0] @ x[:0] + s  ,  m[:, :0].sum(1) + s  ,  m[:, :0] @ m[:, :0].T + s
    np.linalg.norm(x[:0]) + s  ,  np.concatenate([np.exp(x[:0]), x])  ,  m[:0].mean(1).sum() + s  ,  x.sum().sum()
    np.floor(x) * x  ,  math.floor(s + 1.2) * x  ,  np.floor(np.asarray(x)) * x  ,  np.floor(x > 0) * x  ,  (+x)[0] + s
    np.arctan2(1.0, np.asarray(x))  ,  np.max([s, x[1]])  ,  (x + 0.01).round(1) * x  ,  x % 0.7  ,  2 // (s + 0.1) * x
    np.not_equal.accumulate(x > 0) * x  ,  np.logaddexp.accumulate(m, 1)  ,  np.subtract.accumulate(m)  ,  np.cumsum(s)
""")


@pytest.mark.parametrize("code", TRACES)
def test_it_traces_to_what_numpy_computes(code):
    fn = evaluated(code)
    with np.errstate(invalid="ignore"):
        expected = fn(X.copy())
    value = gr.compile(gr.trace(fn, 6)).value(X)
    assert np.shape(value) == np.shape(expected) and value == pytest.approx(expected, rel=1e-13, abs=1e-15)
    gr.gradcheck(fn, X)


@pytest.mark.parametrize(
    ("code", "ops"),
    [
        *[(code, "sum") for code in ("np.sum(x)", "m.sum()", "np.trace(m)", "m.trace()")],
        *[(code, "dot") for code in ("x @ x", "np.dot(x, A[0])", "x.dot(x)", "np.inner(x, x)", "np.vdot(m, m)")],
        *[(code, "dot dot") for code in ("A @ x", "np.dot(A, x)", "np.inner(A, x)", "np.vecdot(A, x)")],
        *[(code, "sum div") for code in ("np.mean(x)", "m.mean()", "np.average(x)")],
        ("m.sum(axis=1)", "sum sum"),
        *[(code, "amax") for code in ("np.max(x)", "np.maximum.reduce(x)", "x[:2].max(initial=0)")],
        ("m.min(axis=1)", "amin amin"),
        ("m.min(axis=0)", "minimum minimum minimum"),
        ("x[:1].max()", ""),
        ("np.linalg.norm(x[:3], np.inf)", "abs abs abs amax"),
        ("(x[:3] > 0).max()", "lt lt lt maximum maximum"),
        ("np.linalg.norm(x)", "dot where sqrt"),
        ("np.average(x, weights=A[0])", "dot div"),
        ("np.var(x[:2])", "sum div sub sub dot div"),
    ],
)
def test_sums_and_dot_products_are_single_ops(code, ops):
    assert [op for op, _ in gr.trace(evaluated(code), 6)] == ops.split()


@pytest.mark.parametrize(
    ("code", "slopes"),
    [
        ("np.max(x)", [0.25, 0.25, 0, 0.25, 0.25, 0]),
        ("-(-m).min(axis=1).sum()", [0.5, 0.5, 0, 0.5, 0.5, 0]),
        ("x.max(initial=7)", [0.2, 0.2, 0, 0.2, 0.2, 0]),
        ("np.linalg.norm(x, np.inf)", [0.2, 0.2, -0.2, 0.2, 0.2, 0]),
        ("(x * pd.Series(np.ones(6))).max()", [0.25, 0.25, 0, 0.25, 0.25, 0]),
    ],
)
def test_ties_share_the_slope_equally(code, slopes):
    assert gr.value_and_grad(evaluated(code))([7, 7, -7, 7, 7, 1])[1] == pytest.approx(slopes)


@pytest.mark.parametrize("held", ["x", "[*x]", "np.asarray(x)", "np.stack([gr.stop_gradient(v) for v in x])"])
def test_no_slope_passes_a_stop(held):
    fn = evaluated(f"np.sum(x * gr.stop_gradient({held}))")
    value, grad = gr.value_and_grad(fn)(X)
    assert value == pytest.approx(X @ X) and fn(X) == pytest.approx(X @ X) and grad.tolist() == X.tolist()


@pytest.mark.parametrize("op", [op for op in TABLE.values() if op.function and op.arity], ids=lambda op: op.name)
def test_an_op_of_the_table_traces_through_its_function(op):
    function, point = resolve_name(op.function), np.array([0.3, 0.6, 0.9])[: op.arity] + (op.name == "arccosh")
    ways = [lambda x: function(*x), lambda x: function(*x[:, None])[0]]
    if op.function.startswith("numpy.") and op.name not in ("maximum", "minimum", "lt", "le", "where", "sinc"):
        ways.append(lambda x: function(*np.asarray(x)[:, None])[0])
    for way in ways:
        assert list(gr.trace(way, op.arity)) == [(op.name, tuple(range(op.arity)))]
    untraced = gr.trace(lambda x: function(*np.full_like(x, point)[:, None])[0], op.arity)
    assert len(untraced) == 0 and untraced.constants == pytest.approx([float(function(*point))], rel=1e-14)


def test_importing_gradrace_does_not_import_scipy():
    code = "import sys, gradrace as gr; gr.erf(gr.sigmoid(1.0)); sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-P", "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("np.arctan2(1.0, [s, s])", "plain object arrays"),
        ("x.astype(int)", "astype with dtype int64.*static="),
        ("s.astype(int)", "astype with dtype int64.*static="),
        ("np.sum(x, dtype=int)", "dtype int64"),
        ("x.mean(dtype=int)", "np.mean with dtype int64"),
        ("np.clip(x, 0, 1, where=MASK)", "np.clip with where= and no out="),
        ("np.linalg.norm(m, 2)", "norm with ord=2"),
        ("x.argmax()", "argmax: .*gr.softmax"),
        ("np.where(x > 0)", "np.where: .*gr.where"),
        ("x * np.ma.array(A[0], mask=MASK)", "masked array.*filled"),
        ("np.exp(x, out=np.zeros(6))", "np.zeros_like"),
        *[
            (code, "index.*static=")
            for code in ("x[x]", "A[s]", "m[[0, 1], x[:2]]", "np.take(x, x)", "x[x > 0] = 0; x")
        ],
        ("np.take_along_axis(m, m, 1)", "take_along_axis: .*static="),
        ("[1, 2][int(s)]", "static="),
        ("np.take(A, x)", "index.*static="),
    ],
)
def test_the_rest_is_refused_with_its_name_and_the_remedy(code, words):
    with pytest.raises(TypeError, match=words):
        gr.trace(evaluated(code), 6)
