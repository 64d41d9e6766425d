"""What the adapters of outside libraries promise beyond conformance."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from functools import partial
from importlib import metadata

import numpy as np
import pytest
from domains import inside

import gradrace as gr
from gradrace.compiled import loader
from gradrace.engines._chunks import BUDGET, chunk
from gradrace.graph.ops import ARITY, CORE_OPS
from gradrace.race.launch import environment
from gradrace.scenarios import SCENARIOS

CHUNKED = ["torch", "torch-compile", "jax", "jax-jit", "drjit", "autograd", "tensorflow", "numpy-dynamic"]
BOTH_DTYPES = [*CHUNKED, "jax-scan"]
ADAPTERS = [*BOTH_DTYPES, "casadi", "cppad", "symjit"]
PRODUCT = gr.trace(lambda x: x[0] * x[1], 2)
COMPILE = "import gradrace as gr; gr.compile(gr.trace(gr.sum, 2), 'torch-compile')([1, 2])"


def run_python(code, **environment):
    return subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)


def graph_of(n_inputs, constants, steps):
    """The sum of the steps' results. Unlike the tracer, it can apply an op to constants alone."""
    first = n_inputs + len(constants)
    last = first + sum(len(args) if op == "softmax" else 1 for op, args in steps)
    steps = [*steps, ("sum", range(first, last))]
    return gr.Graph(
        n_inputs=n_inputs,
        constants=constants,
        opcodes=[gr.OPS.index(op) for op, _ in steps],
        offsets=np.cumsum([0, *(len(args) for _, args in steps)]),
        operands=[arg for _, args in steps for arg in args],
        outputs=(last,),
    )


@pytest.mark.parametrize("engine", ADAPTERS)
def test_constants_stand_in_any_position(engine):
    """The ops that it gets whole, and those of which derivatives are made."""
    steps = []
    for op in (*CORE_OPS, "safe_dot", "kink", *getattr(loader.load(loader.resolve(engine)), "EXTRA_OPS", ())):
        count = ARITY[op] or 6
        steps.append((op, [3] if inside(op, [2.0]) != [2.0] else [2 + k % 2 for k in range(count)]))
        if count > 1:
            steps += [
                (op, [(0, 2)[k % 2] for k in range(count)]),
                (op, [(3, 1)[k % 2] for k in range(count)]),
            ]
    graph, X = graph_of(2, [2.0, 0.3], steps), [[0.7, 1.3], [2.5, 0.1]]
    expected = gr.compile(graph, "python-indexed").batch(X)
    for got, want in zip(gr.compile(graph, engine).batch(X), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-12, equal_nan=False)


@pytest.mark.parametrize("engine", BOTH_DTYPES)
@pytest.mark.parametrize(("dtype", "lost"), [("float32", True), ("float64", False)])
def test_arithmetic_is_in_the_dtype(engine, dtype, lost):
    graph = gr.trace(lambda x: (x[0] * 0.1 + x[1]) - x[2] + gr.minimum(x[1] - x[2], 1e300), 3)
    value, grad = loader.load(engine).compile(graph, dtype=dtype, threads=1)(np.array([1, 1e8, 1e8], dtype))
    assert value.dtype == grad.dtype == dtype
    assert (value == 0) == lost
    assert grad[0] == np.dtype(dtype).type(0.1)


def test_torch_softplus_is_accurate_past_its_default_threshold():
    value, grad = gr.compile(gr.trace(lambda x: gr.softplus(x[0]), 1), "torch")([21.0])
    np.testing.assert_allclose([value, *grad], [21 + np.exp(-21), 1 - np.exp(-21)], rtol=1e-15)


@pytest.mark.parametrize("engine", CHUNKED)
def test_an_adapter_asks_for_its_chunk(engine):
    assert gr.compile(PRODUCT, engine, "float32").chunk == chunk(PRODUCT, "float32")


def test_a_chunk_fits_the_budget():
    graph = SCENARIOS["random"].build(10_000, 0).trace()
    assert 2_000 < chunk(graph, "float64") < 3_500
    assert chunk(graph, "float32") // 2 == chunk(graph, "float64")
    assert chunk(graph_of(BUDGET // 16, [], [("neg", [0])]), "float64") == 1


@pytest.mark.parametrize("engine", ["torch", "torch-compile"])
def test_torch_works_under_the_users_settings_and_keeps_them(engine):
    import torch

    def settings():
        return torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled(), dict(os.environ)

    f = gr.compile(gr.trace(lambda x: 2 * x[0] * x[1], 2), engine, threads=torch.get_num_threads() + 1)
    for mode in (torch.inference_mode, torch.no_grad):
        with mode():
            before = settings()
            assert f([2.0, 3.0])[1].tolist() == [6.0, 4.0]
            assert settings() == before


@pytest.mark.parametrize("engine", ["jax", "jax-jit", "jax-scan"])
@pytest.mark.parametrize(("dtype", "x64"), [("float64", False), ("float32", True)])
def test_jax_works_under_the_users_settings_and_keeps_them(engine, dtype, x64):
    import jax

    with jax.enable_x64(x64):
        assert gr.compile(PRODUCT, engine, dtype)([0.1, 1.0])[0] == np.dtype(dtype).type(0.1)
        assert jax.config.jax_enable_x64 == x64


def test_torch_compile_takes_more_graphs_and_shapes_than_dynamo_allows_a_function():
    import torch._dynamo

    with torch._dynamo.config.patch(recompile_limit=1, accumulated_recompile_limit=1):
        assert gr.compile(gr.trace(lambda x: 2 * x[0], 1), "torch-compile")([1.0])[0] == 2
        f = gr.compile(PRODUCT, "torch-compile")
        assert f([2.0, 3.0])[0] == 6
        assert f.batch([[2.0, 3.0]] * 2)[0].tolist() == [6, 6]


def test_torch_compile_builds_anew_each_time_and_leaves_the_users_cache_empty(monkeypatch, tmp_path):
    from torch._inductor.cpp_builder import CppBuilder

    compile = partial(gr.compile, PRODUCT, "torch-compile")
    compile()
    builds, build = [], CppBuilder.build
    monkeypatch.setattr(CppBuilder, "build", lambda self: builds.append(build(self)))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    for _ in range(2):
        builds.clear()
        f = compile()
        assert not builds
        f([2.0, 3.0])
        assert builds
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_torch_compile_is_never_eager():
    import torch

    f = gr.compile(PRODUCT, "torch-compile")
    with torch.compiler.set_stance("force_eager"), pytest.raises(gr.Unavailable, match="switched off"):
        f([2.0, 3.0])


def test_torch_compile_says_how_to_install_a_compiler(tmp_path):
    loader.load("torch-compile")
    error = run_python(COMPILE, CXX=str(tmp_path / "absent")).stderr.splitlines()[-1]
    assert "Unavailable: torch.compile needs a C++ compiler; install one with: " in error


@pytest.mark.parametrize("missing", ["openssl", "headers"])
def test_torch_compile_says_how_to_install_its_other_tools(monkeypatch, tmp_path, missing):
    engine, which = loader.load("torch-compile"), shutil.which
    loader.set_up(engine)
    if missing == "openssl":
        monkeypatch.setattr(shutil, "which", lambda name, **more: None if name == missing else which(name, **more))
    else:
        monkeypatch.setattr(sys, "platform", "linux")
        monkeypatch.setattr(sysconfig, "get_path", lambda *args: str(tmp_path))
    with pytest.raises(gr.Unavailable, match=f"{missing}; install .* with: "):
        engine.setup()


def test_jax_leaves_the_users_cache_alone_and_working(tmp_path):
    loader.load("jax")
    code = """
import os, jax, gradrace as gr
def entries(): return set(os.listdir(jax.config.jax_compilation_cache_dir))
jax.jit(lambda x: x + 1)(1.0)
before = entries()
for engine in ("jax", "jax-jit"):
    gr.compile(gr.trace(gr.logsumexp, 2), engine)([1, 2])
assert before and entries() == before
jax.jit(lambda x: x + 2)(1.0)
assert entries() > before
"""
    done = run_python(code, JAX_COMPILATION_CACHE_DIR=str(tmp_path), JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("engine", "threads", "n"), [("casadi", 3, 2200), ("drjit", 2, 40_000), ("jax-scan", 1, 37)])
def test_a_batch_of_several_blocks_keeps_its_order(engine, threads, n):
    X = np.arange(2.0 * n).reshape(n, 2)
    values, grads = gr.compile(PRODUCT, engine, threads=threads).batch(X)
    assert (values.tolist(), grads.tolist()) == (X.prod(1).tolist(), X[:, ::-1].tolist())


def test_jax_scan_compiles_nothing_for_a_new_graph_of_the_same_padded_size(monkeypatch):
    import jax

    first = gr.compile(PRODUCT, "jax-scan")
    first([2.0, 3.0])
    monkeypatch.delattr(jax.stages.Lowered, "compile")
    value, grad = gr.compile(gr.trace(lambda x: gr.dot(x, [4, 5, 6]) - gr.exp(x[0]), 3), "jax-scan")([0.0, 1.0, 2.0])
    assert (value, grad.tolist(), first([2.0, 3.0])[0]) == (16, [3, 5, 6], 6)


def test_drjit_traces_once_and_keeps_the_users_settings():
    kernel = loader.load("drjit").compile(PRODUCT, dtype="float64", threads=7)
    import drjit as dr

    before = dr.thread_count(), dr.flag(dr.JitFlag.FastMath)
    assert [kernel(np.array([a, 3.0]))[0] for a in (1.0, 2.0, 5.0)] == [3, 6, 15]
    assert kernel.frozen.n_recordings == 1
    assert (dr.thread_count(), dr.flag(dr.JitFlag.FastMath)) == before


def test_drjit_sizes_its_pool_once_for_batches_and_never_for_a_point(monkeypatch):
    dr = loader.load("drjit").dr
    before, sizes, resize = dr.thread_count(), [], dr.set_thread_count
    monkeypatch.setattr(dr, "set_thread_count", lambda n: (sizes.append(n), resize(n)))
    f = gr.compile(PRODUCT, "drjit", threads=before + 1)
    try:
        assert f([2.0, 3.0])[0] == 6 and sizes == []
        for _ in range(3):
            assert f.batch([[2.0, 3.0]] * 64)[0].tolist() == [6] * 64
        assert sizes == [before + 1]
    finally:
        resize(before)


def test_jax_starts_synchronous_on_a_workers_threads_and_keeps_the_users_switch():
    loader.load("jax")
    code = """
import glob, jax, gradrace as gr
from jax._src.lib import xla_client
make, asked = xla_client.make_cpu_client, []
xla_client.make_cpu_client = lambda **given: (asked.append(given["asynchronous"]), make(**given))[1]
f = gr.compile(gr.trace(gr.sum, 2), "jax-scan")
assert asked == [False] and jax.config.read("jax_cpu_enable_async_dispatch")
assert f.settings.startswith("synchronous dispatch, xla_cpu_"), f.settings
names = [open(path).read() for path in glob.glob("/proc/self/task/*/comm")]
assert not names or sum("XLAEigen" in name for name in names) == 5, names
"""
    done = run_python(code, **environment(tempfile.gettempdir(), 5))
    assert done.returncode == 0, done.stderr


def test_jax_takes_the_first_options_that_xla_knows_and_hides_no_failure(monkeypatch):
    loader.load("jax")
    import jax

    from gradrace.engines import _jax

    def chosen(*candidates):
        monkeypatch.setattr(_jax, "_QUICK_COMPILES", candidates)
        return _jax.options.__wrapped__()

    gone, newest = {"xla_cpu_retired": False}, _jax._QUICK_COMPILES[-1]
    assert chosen(gone, newest) == newest
    with pytest.warns(UserWarning, match="knows none of gradrace's options"):
        assert chosen(gone) == {}
    with pytest.raises(jax.errors.JaxRuntimeError, match="xla_cpu_opt_preset"):
        chosen({"xla_cpu_opt_preset": "no such value"}, newest)


def test_drjit_leaves_the_users_cache_empty(tmp_path):
    loader.load("drjit")
    done = run_python(COMPILE.replace("torch-compile", "drjit"), DRJIT_CACHE_DIR=str(tmp_path))
    assert (done.returncode, done.stderr, list(tmp_path.iterdir())) == (0, "", [])


def test_drjit_says_how_to_install_llvm(tmp_path):
    metadata.version("drjit")  # skips if it has no wheel. Importing it here would choose this process's LLVM.
    done = run_python(COMPILE.replace("torch-compile", "drjit"), DRJIT_LIBLLVM_PATH=str(tmp_path / "absent"))
    assert "Unavailable: Dr.Jit needs LLVM 19 or later, and loaded none" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: gr.logsumexp([x[1]] * 3),
        lambda x: gr.logsumexp([x[1], x[1] * 1.0, x[1] + 0.0]),
        lambda x: gr.dot([x[1]] * 3, x),
        lambda x: gr.logsumexp([0.3, gr.sum(x)]),
        lambda x: gr.logsumexp([gr.softmax(x)[2]] * 2),
        lambda x: np.max(np.stack([x[1], x[1], gr.stop_gradient(x[1])])),
    ],
    ids=range(6),
)
def test_tensorflow_stacks_a_value_with_itself(fn):
    graph, X = gr.trace(fn, 3), np.array([[0.2, -1.6, 0.7], [0.1, 0.3, 0.9]])
    for got, want in zip(gr.compile(graph, "tensorflow").batch(X), gr.compile(graph, "c").batch(X), strict=True):
        np.testing.assert_allclose(got, want, 1e-12)
