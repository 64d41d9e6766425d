"""`gr.compile`, and what the core does for every engine."""

import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest

import gradrace as gr
from gradrace.compiled import loader
from gradrace.engines import _cc, c_codegen
from gradrace.graph.ops import DTYPES
from gradrace.scenarios import SCENARIOS

GRAPH = gr.trace(lambda x: x[0] * x[1], 2)
NATIVE = ["c", "c-codegen", "numba", "rust", "rust-tuned", "wasm"]

REUSES_BUFFERS = """
import numpy as np
setups = []
def setup():
    setups.append(1)
class Kernel:
    chunk = 3
    def __init__(self):
        self.grad, self.values, self.grads = np.zeros(2), np.zeros(3), np.zeros((3, 2))
    def __call__(self, x):
        self.grad[:] = x[::-1]
        x *= 0
        return len(setups), self.grad
    def batch(self, X):
        assert X.flags.c_contiguous and len(X) <= 3
        self.grads[: len(X)] = X[:, ::-1]
        return self.values[: len(X)], self.grads if len(X) == 3 else self.grads[: len(X)]
def compile(graph, *, dtype, threads):
    return Kernel()
"""


def test_an_engine_file_cannot_change_earlier_results_or_the_callers_point(tmp_path):
    (path := tmp_path / "numpy.py").write_text(REUSES_BUFFERS, "utf-8-sig", newline="\r\n")
    gr.compile(GRAPH, path)
    f, x = gr.compile(GRAPH, str(path)), np.array([1.0, 2.0])
    n_setups, grad = f(x)
    f([3.0, 4.0])
    assert (n_setups, grad.tolist(), x.tolist()) == (1, [2, 1], [1, 2])
    batches = [np.random.default_rng(n).random((n, 2)) for n in (3, 2, 8, 3)]
    grads = [f.batch(X)[1] for X in batches]
    assert all((got == X[:, ::-1]).all() for got, X in zip(grads, batches, strict=True))


def test_an_entry_point_is_an_engine(tmp_path, monkeypatch):
    (tmp_path / "plug.py").write_text("def compile(graph, *, dtype, threads):\n    return lambda x: (7, x)\n")
    (info := tmp_path / "plug-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plug\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[gradrace.engines]\nMy_Plug = plug\n")
    monkeypatch.syspath_prepend(tmp_path)
    values, grads = gr.compile(GRAPH, "my-plug").batch([[1, 2]])
    assert (values.tolist(), grads.tolist()) == ([7], [[1, 2]])


def test_a_missing_library_is_unavailable(monkeypatch):
    monkeypatch.setitem(sys.modules, "wasmtime", None)
    for name in [name for name in sys.modules if "wasm" in name and name.startswith("gradrace")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(gr.Unavailable, match="pip install wasmtime"):
        gr.compile(GRAPH, "wasm")


@pytest.mark.parametrize(
    ("options", "words"),
    [({"engine": "rusty"}, "did you mean 'rust'"), ({"dtype": "int8"}, "dtype"), ({"threads": 0}, "threads")],
)
def test_bad_options_are_value_errors(options, words):
    with pytest.raises(ValueError, match=words):
        gr.compile(GRAPH, **options)


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_real_array_is_an_input(dtype):
    f, X = gr.compile(GRAPH, dtype=dtype), np.array([[2.0, 3.0], [4.0, 5.0]])
    frozen = np.frombuffer(X.tobytes()).reshape(2, 2)
    strided = np.repeat(X, 2, axis=1)[:, ::2]
    for points in (X.tolist(), X.astype(int), X.astype(">f8"), np.asfortranarray(X), frozen, strided):
        assert f(points[0])[1].tolist() == [3, 2]
        values, grads = f.batch(points)
        assert (values.tolist(), grads.tolist(), grads.dtype) == ([6, 20], [[3, 2], [5, 4]], dtype)
    assert f([Fraction(1, 2), 4])[0] == 2
    for bad in ([1j, 2], ["1", "2"], [None, 1]):
        with pytest.raises(TypeError, match="real numbers"):
            f(bad)


@pytest.mark.parametrize("engine", NATIVE)
def test_threads_change_no_result(engine):
    graph, X = SCENARIOS["random"].build(300, 0).trace(), np.random.default_rng(0).uniform(0.5, 1.5, (333, 100))
    alone, f = gr.compile(graph, engine).batch(X)[1], gr.compile(graph, engine, threads=3)
    with ThreadPoolExecutor(4) as pool:
        assert all((grads == alone).all() for _, grads in pool.map(f.batch, [X] * 8))


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_c_compiles_without_a_warning(dtype, tmp_path):
    def every_op(x):
        parts = [getattr(gr, op)(x) for op in ("sum", "logsumexp")] + [gr.dot(x, x), gr.dot(x[:2], x[:2])]
        return gr.sum([*parts, gr.softmax(x)[0] ** x[0], gr.where(x[0] < 1, gr.exp(x[1]), x[2] * x[3] - x[4])])

    [text] = c_codegen.Writer(gr.trace(every_op, 20)).files(_cc.C_TYPES[dtype])
    (tmp_path / "graph.c").write_text(text)
    strict = ["-std=c11", "-Wall", "-Wextra", "-Wdouble-promotion", "-Werror", *_cc.FLAGS, "-c"]
    for source in _cc.SOURCES.glob("*.c"):
        assert _cc.run([*strict, *_cc.definitions(dtype), source, "-o", tmp_path / "out.o"]) == ""
    assert _cc.run([*strict, tmp_path / "graph.c", "-o", tmp_path / "out.o"]) == ""


@pytest.mark.parametrize("name", loader.builtin_names())
def test_every_built_in_engine_has_a_version_and_a_description(name):
    assert loader.about(name) and loader.load(name).VERSION
