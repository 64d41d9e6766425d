"""What is the wasm engine's own: its maths library, its translator, its long ops and its buffers."""

import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from math import inf, nan

import mpmath
import numpy as np
import pytest

import gradrace as gr

wasmtime = pytest.importorskip("wasmtime")

from gradrace.engines._wasm import binary, codegen, translate  # noqa: E402

ULP = 3
POINTS = 300
LARGEST = np.finfo(float).max
SPECIAL = [0.0, 5e-324, 2.0**-1022, 0.5, 1.0, 2.0, 3.0, 2.5, 2.0**53 - 1, 2.0**53, 2.0**63, LARGEST, inf]
SPECIAL = [nan, *SPECIAL, *(-x for x in SPECIAL)]

mp = mpmath.mp.clone()
mp.prec = 120


def compiled(fn, n_inputs, dtype="float64", threads=1):
    return gr.compile(gr.trace(fn, n_inputs), "wasm", dtype, threads)


def ulps(got, want, dtype="float64"):
    with np.errstate(over="ignore"):
        rounded = np.dtype(dtype).type(float(want))
    if np.isinf(rounded):
        return 0.0 if got == rounded else inf
    error = abs(mp.mpf(float(got)) - want) / float(abs(rounded) - np.nextafter(abs(rounded), -1))
    return inf if np.isnan(got) else float(error)


def sample(low, high, dtype):
    """Points at every scale from `low` to `high`, and more of them where the methods change."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    scales = np.exp2(rng.uniform(info.minexp - info.nmant, info.maxexp - 0.001, POINTS))
    near_one = 1 + rng.uniform(-1, 1, POINTS) * np.exp2(rng.uniform(-50, 0, POINTS))
    x = np.concatenate([scales, near_one, *(rng.uniform(0, end, POINTS) for end in (1.5, 30, 750))])
    x = np.concatenate([x, -x]).astype(dtype)
    return x[(low < x) & (x < high)]


#: The reference for each function, and the range in which its result is more than a limit.
FUNCTIONS = {
    "exp": (mp.exp, -800, 800),
    "expm1": (mp.expm1, -800, 800),
    "log": (mp.log, 0, inf),
    "log1p": (mp.log1p, -1, inf),
    "sin": (mp.sin, -inf, inf),
    "cos": (mp.cos, -inf, inf),
    "tanh": (mp.tanh, -800, 800),
    "erf": (mp.erf, -30, 30),
    "erfc": (mp.erfc, -30, 30),
}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("op", FUNCTIONS)
def test_functions_are_within_a_few_ulp(op, dtype):
    reference, low, high = FUNCTIONS[op]
    x = sample(low, high, dtype)
    values, _ = compiled(lambda x: getattr(gr, op)(x[0]), 1, dtype).batch(x[:, None])
    error, at = max((ulps(y, reference(float(a)), dtype), a) for a, y in zip(x, values, strict=True))
    assert error <= ULP, at


def test_angles_next_to_a_quarter_turn_keep_their_accuracy():
    turns = [1, 2, 3, 29, 204551, 2**19 + 1, 2**20 + 3, 10**9 + 7, 10**15]
    nearest_of_all = math.ldexp(6381956970095103, 797)
    x = [nearest_of_all, LARGEST, 2.0**20, *(float(n * mp.pi / 2) for n in turns)]
    x = np.array([*x, *np.negative(x)])
    sines, cosines = compiled(lambda x: gr.sin(x[0]), 1).batch(x[:, None])
    for a, sine, (cosine,) in zip(x, sines, cosines, strict=True):
        assert max(ulps(sine, mp.sin(a)), ulps(cosine, mp.cos(a))) <= ULP, a


def test_powers_are_within_a_few_ulp_from_underflow_to_overflow():
    rng = np.random.default_rng(1)
    x = sample(0, inf, "float64")
    x = x[x != 1]
    y = rng.uniform(-750, 715, len(x)) / np.log(x)
    whole = [rng.uniform(-9, 0, POINTS), rng.integers(-40, 40, POINTS)]
    points = np.concatenate([[x, y], whole], axis=1).T
    values, _ = compiled(lambda x: x[0] ** x[1], 2).batch(points)
    error, at = max((ulps(v, mp.power(*p)), p) for p, v in zip(points.tolist(), values, strict=True))
    assert error <= ULP, at


def assert_like_libm(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-15)
    signed = ~np.isnan(want)
    np.testing.assert_array_equal(np.signbit(got[signed]), np.signbit(want[signed]))


@pytest.mark.parametrize("op", FUNCTIONS)
def test_special_values_follow_c99(op):
    values, _ = compiled(lambda x: getattr(gr, op)(x[0]), 1).batch(np.array(SPECIAL)[:, None])
    reference = getattr(np, op, None) or np.vectorize(getattr(math, op))
    with np.errstate(all="ignore"):
        assert_like_libm(values, reference(SPECIAL))


def test_special_powers_follow_c99():
    points = np.array([(x, y) for x in SPECIAL for y in SPECIAL])
    values, _ = compiled(lambda x: x[0] ** x[1], 2).batch(points)
    with np.errstate(all="ignore"):
        assert_like_libm(values, np.power(*points.T))


def test_the_module_imports_nothing():
    def every_op(x):
        unary = [getattr(gr, op)(x[0]) for op in [*FUNCTIONS, "sqrt", "sigmoid", "softplus"]]
        return gr.logsumexp(unary) + gr.dot(gr.softmax(x), x) ** x[1]

    program = codegen.generate(gr.trace(every_op, 20), "float64")
    assert wasmtime.Module(wasmtime.Engine(), program.wasm).imports == []


def _cube_or_tanh(a: float) -> tuple[float, float]:
    if 0.0 < a <= 2.0:
        return a * a * a, 3.0 * a * a
    return math.tanh(a), 0.0


def _uses_while(a: float) -> float:
    while a > 1.0:
        a = a / 2.0
    return a


def test_a_new_rule_needs_no_change_to_the_engine():
    tables = {0: np.array(codegen.Table.contents).tobytes()}
    wasm = binary.module(translate.translate(_cube_or_tanh, "f64"), len(tables[0]), tables)
    store = wasmtime.Store()
    run = wasmtime.Instance(store, wasmtime.Module(store.engine, wasm), []).exports(store)["run"]
    assert run(store, 2.0) == [8.0, 12.0]
    for a in [-0.1, -0.55, -0.6, -1.0, 3.0, 19.0, 1e300]:
        assert ulps(run(store, a)[0], mp.tanh(a)) <= ULP


def test_a_rule_outside_the_subset_is_named():
    with pytest.raises(NotImplementedError, match="in _uses_while"):
        translate.translate(_uses_while, "f64")


@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-10), ("float32", 1e-3)])
@pytest.mark.parametrize("n", [1, 4, 5, 8, 9, 5000])
def test_n_ary_ops_inlined_unrolled_and_looped(n, dtype, rtol):
    rng = np.random.default_rng(n)
    weights, x = rng.uniform(1, 2, n), rng.uniform(1, 2, n)

    def fn(x):
        return gr.sum(x) + gr.dot(x, x) + gr.dot(weights, gr.softmax(x)) + gr.logsumexp(x)

    p = np.exp(x) / np.exp(x).sum()
    value, grad = compiled(fn, n, dtype)(x)
    assert value == pytest.approx(fn(x), rel=rtol)
    np.testing.assert_allclose(grad, 1 + 2 * x + p * (weights - weights @ p) + p, rtol=rtol)


@pytest.mark.parametrize("op", [gr.logsumexp, lambda v: gr.dot(v, v), lambda v: gr.softmax(v)[0]])
def test_a_long_op_in_a_branch_not_taken_adds_nothing(op):
    f = compiled(lambda x: gr.where(x[0] > 0, op([gr.log(x[0]), *x]), x[0]), 20)
    value, grad = f(-np.ones(20))
    assert (value, grad.tolist()) == (-1.0, [1.0] + [0.0] * 19)


def test_a_graph_with_chunks_of_chunks(monkeypatch):
    def fn(x):
        y = x[0]
        for _ in range(100):
            y = y + x[1]
        return y

    monkeypatch.setattr(codegen, "CHUNK", 3)
    value, grad = compiled(fn, 2)([1.0, 2.0])
    assert (value, grad.tolist()) == (201.0, [1.0, 100.0])


@pytest.mark.parametrize("threads", [1, 3])
def test_a_batch_larger_than_the_buffer(threads):
    X = np.random.default_rng(0).uniform(size=(codegen.BUFFER // 4 + 1, 2))
    values, grads = compiled(lambda x: x[0] * x[1], 2, threads=threads).batch(X)
    np.testing.assert_array_equal(values, X[:, 0] * X[:, 1])
    np.testing.assert_array_equal(grads, X[:, ::-1])


def test_threads_can_share_a_compiled_function():
    f = compiled(lambda x: gr.dot(x, x), 2000)

    def right(k):
        x = np.full(2000, float(k))
        return (f(x)[1] == 2 * k).all() and (f.batch([x, x])[1] == 2 * k).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(right, range(400)))


IN_A_PROCESS = """
import multiprocessing, resource, gradrace as gr, psutil
def slopes():
    f = gr.compile(gr.trace(lambda x: gr.erfc(x[0]) + x[0] * x[1], 2), "wasm", threads=2)
    return f, f.batch([[0, 2], [0, 3]])[1][:, 1].tolist() + [f([3, 0])[1][1]]
slopes()
"""


@pytest.mark.parametrize(
    "code",
    [
        "limit = psutil.Process().memory_info().vms + 2**30\n"
        "resource.setrlimit(resource.RLIMIT_AS, (limit, limit))\n"
        "assert [got for _, got in [slopes() for _ in range(20)]] == [[0, 0, 3]] * 20",
        "def in_child(): return slopes()[1]\n"
        "with multiprocessing.get_context('fork').Pool(1) as pool:\n"
        "    assert pool.apply_async(in_child).get(60) == [0, 0, 3]",
    ],
    ids=["under ulimit -v", "forked after a parallel compile"],
)
def test_two_threads_work_in_a_confined_process(code):
    done = subprocess.run([sys.executable, "-c", IN_A_PROCESS + code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
