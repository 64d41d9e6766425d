"""`f.pointer`, from ctypes and from numba."""

import ctypes
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gradrace as gr

X, DATA = np.array([0.5, -1.0, 2.0]), np.array([1.0, 2.0, 3.0])
DOUBLES = ctypes.POINTER(ctypes.c_double)


def loss(x, data):
    return np.sum(np.sin(x) * data)


def call(function, x):
    x, grad = np.array(x, float), np.empty(len(x))
    return function(x.ctypes.data_as(DOUBLES), grad.ctypes.data_as(DOUBLES)), grad.tolist()


def by_address(address):
    return ctypes.CFUNCTYPE(ctypes.c_double, DOUBLES, DOUBLES)(address)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_it_gives_what_a_call_gives(dtype):
    for f in (gr.value_and_grad(loss, dtype=dtype), gr.compile(gr.trace(loss, 3, 3), dtype=dtype)):
        native, (value, grad) = f.pointer(np.zeros(3), DATA), f(X, DATA)
        assert call(native.ctypes, X) == call(by_address(native.address), X) == (value, grad.tolist())
        assert native.size == 3 and native.ctypes(X.ctypes.data_as(DOUBLES), None) == value
        both = X.copy()
        assert native.ctypes(*[both.ctypes.data_as(DOUBLES)] * 2) == value and np.array_equal(both, grad)


def test_a_tree_is_flat_and_rows_are_summed():
    f = gr.value_and_grad(lambda p, t: p["z"] * t + p["a"] @ p["a"])
    assert call(f.pointer({"z": 0.0, "a": np.zeros(2)}, DATA, rows="t").ctypes, [1, 2, 3]) == (45, [6, 12, 18])


def test_it_takes_limits_at_poles():
    assert call(gr.value_and_grad(lambda x: np.sqrt(x[0]) ** 2).pointer([1.0]).ctypes, [0]) == (0, [1])


def test_it_outlives_the_function_and_its_data_and_no_longer_than_its_owner():
    data = DATA.copy()
    native = gr.value_and_grad(loss).pointer(X, data)
    function, late = native.ctypes, by_address(native.address)
    data[:] = 0
    del native
    gc.collect()
    assert call(function, X)[0] == call(late, X)[0] == pytest.approx(loss(X, DATA))
    del function
    gc.collect()
    assert np.isnan(call(late, X)[0])


def test_each_has_its_own_data_up_to_the_limit():
    f, alive = gr.compile(gr.trace(lambda x, d: x[0] * d[0], 1, 1)), []
    gc.collect()
    with pytest.raises(RuntimeError, match="at most 1024"):
        for k in range(1025):
            alive.append(f.pointer([0], [k]))
    assert len(alive) > 1000 and [call(native.ctypes, [1])[0] for native in alive] == [*range(len(alive))]
    alive.clear()
    assert call(f.pointer([0], [7]).ctypes, [2]) == (14, [7])


def test_numba_calls_it_on_several_threads():
    numba = pytest.importorskip("numba")
    native = gr.value_and_grad(loss).pointer(X, DATA)

    @numba.njit(nogil=True)
    def each(function, points):
        values, grads = np.empty(len(points)), np.empty_like(points)
        for k in range(len(points)):
            values[k] = function(points[k].ctypes, grads[k].ctypes)
        return values, grads

    points = np.random.default_rng(0).normal(size=(4, 20_000, 3))
    with ThreadPoolExecutor(4) as pool:
        for some, (values, grads) in zip(points, pool.map(each, [native.ctypes] * 4, points), strict=True):
            assert np.allclose(values, np.sin(some) @ DATA, 0, 1e-13) and np.allclose(
                grads, np.cos(some) * DATA, 0, 1e-13
            )


def test_what_it_cannot_be_is_refused():
    with pytest.raises(gr.Unsupported, match="rust-tuned"):
        gr.value_and_grad(loss, engine="c").pointer(X, DATA)
    with pytest.raises(ValueError, match="one scalar"):
        gr.value_and_grad(np.sin).pointer(X)
    with pytest.raises(TypeError, match="another process"):
        pickle.dumps(gr.value_and_grad(loss).pointer(X, DATA))
