"""Each tensor reference computes what its scenario's scalar graph does."""

import pickle
import subprocess
import sys
from functools import cache

import numpy as np
import pytest

import gradrace as gr
from gradrace.compiled import of_kernel
from gradrace.conformance.accuracy import TOLERANCE, relative_error
from gradrace.errors import InputError
from gradrace.scenarios import SCENARIOS, tensor

YAAD = ["quadratic", "trace-matmul", "trace-chain"]
BY_HAND = ["mlp", "linreg", *YAAD, "llsq", "lse", "ba", "kmeans", "garch", "hierarchical"]
NAMES = ["lstm", "gmm", "bpr", "phylogeny", *BY_HAND]
PAIRS = [(reference, name) for reference in tensor.REFERENCES for name in NAMES if tensor.supports(reference, name)]


def load(reference):
    if library := {"torch": "torch", "jax-jit": "jax"}.get(reference):
        pytest.importorskip(library)
    return tensor.load(reference)


@cache
def scalar(name, size):
    workload = SCENARIOS[name].build(size, 3)
    offsets = np.random.default_rng(0).uniform(-1, 1, (3, len(workload.centre)))
    X = (workload.centre + workload.radius * offsets).astype("float32")
    return X, *gr.compile(workload.trace(), "c").batch(X)


def check(reference, name, size, dtype, *, batch):
    X, values, grads = scalar(name, size)
    X = X.astype(dtype)
    model = pickle.loads(pickle.dumps(tensor.model(name, size, 3)))
    kernel = load(reference).compile(model, dtype=dtype, threads=1)
    results = [(i, *kernel(X[i])) for i in range(len(X))]  # all kept, so a reused buffer would show
    if getattr(kernel, "pure", False):
        assert all(type(value) is float and not np.shares_memory(grad, X) for _, value, grad in results)
    if batch and hasattr(kernel, "batch"):
        results += zip(range(len(X)), *kernel.batch(X), strict=True)
    for i, value, grad in results:
        assert (grad.shape, grad.dtype) == (X[i].shape, dtype)
        assert max(relative_error(value, values[i]), relative_error(grad, grads[i])) < TOLERANCE[dtype] / 10
    assert np.array_equal(X, scalar(name, size)[0])


@pytest.mark.parametrize(("reference", "name"), PAIRS)
def test_float64_in_both_modes(reference, name):
    check(reference, name, 10_000, "float64", batch=True)


@pytest.mark.parametrize(("reference", "name"), PAIRS)
def test_float32_and_the_small_forms(reference, name):
    """At this size `quadratic` and `trace-matmul` have no data, and `llsq` has too few for its normal equations."""
    check(reference, name, 450, "float32", batch=reference != "jax-jit" or name in YAAD)


@pytest.mark.parametrize(("reference", "name"), [pair for pair in PAIRS if pair[0] != "jax-jit"])
def test_arrays_of_one_entry(reference, name):
    check(reference, name, 1, "float64", batch=True)


@pytest.mark.parametrize(("reference", "name"), [("torch", "garch"), ("jax-jit", "phylogeny")])
def test_the_forms_for_large_sizes(reference, name):
    check(reference, name, 30_000, "float64", batch=False)


def test_garch_by_hand_steps_through_a_wide_batch():
    X, values, grads = scalar("garch", 450)
    kernel = tensor.load("numpy-hand").compile(tensor.model("garch", 450, 3), dtype="float64", threads=1)
    wide = kernel.batch(np.tile(X.astype(float), (40, 1)))
    assert max(relative_error(wide[0][-3:], values), relative_error(wide[1][-3:], grads)) < 1e-13


def test_scipy_is_imported_ahead_of_the_compile_and_only_where_it_is_needed():
    code = (
        "import sys; from gradrace.scenarios import tensor\n"
        "for name in ('lse', 'hierarchical', 'garch'):\n"
        "    references = [tensor.load(reference, name) for reference in ('numpy-hand', 'numpy-dynamic')]\n"
        "    print('scipy.special' in sys.modules, 'scipy.signal' in sys.modules)\n"
    )
    run = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, check=True)
    assert run.stdout.splitlines() == ["False False", "True False", "True True"]


def test_what_is_supported():
    supported = {ref: {name for name in SCENARIOS if tensor.supports(ref, name)} for ref in (*tensor.REFERENCES, "c")}
    everything = {reference: set(NAMES) for reference in ("torch", "jax-jit", "numpy-dynamic")}
    assert supported == everything | {"numpy-hand": set(BY_HAND), "c": set()}


def test_what_is_not_is_named():
    with pytest.raises(InputError, match="'ode' has no tensor form"):
        tensor.model("ode", 100, 0)
    with pytest.raises(InputError, match="did you mean 'jax-jit'"):
        tensor.load("jax")
    with pytest.raises(gr.Unsupported, match="lstm has no hand-written gradient"):
        tensor.load("numpy-hand").compile(tensor.model("lstm", 100, 0), dtype="float64", threads=1)


def test_centroids_that_tie_share_their_points_as_in_the_graph():
    workload = SCENARIOS["kmeans"].build(1000, 0)
    x = np.zeros(len(workload.centre))
    kernel = tensor.load("numpy-hand").compile(tensor.model("kmeans", 1000, 0), dtype="float64", threads=1)
    assert max(map(relative_error, kernel(x), gr.compile(workload.trace(), "c")(x))) < 1e-13


def test_a_batch_longer_than_a_chunk():
    model = tensor.model("trace-matmul", 450, 0)
    f = of_kernel(tensor.load("numpy-hand").compile(model, dtype="float64", threads=1), model.n_inputs, "float64")
    X = np.random.default_rng(0).uniform(size=(f.chunk + 1, model.n_inputs))
    a, b = X.reshape(-1, 2, 30, 30).swapaxes(0, 1)
    assert f.batch(X)[0] == pytest.approx(np.einsum("nij,nji->n", a, b))


def test_no_global_setting_is_left_changed():
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    before = torch.get_num_threads(), jax.config.jax_enable_x64
    model = tensor.model("linreg", 100, 0)
    for reference in map(tensor.load, ["torch", "jax-jit"]):
        reference.setup()
        reference.compile(model, dtype="float64", threads=before[0] + 1)(np.ones(model.n_inputs))
    assert (torch.get_num_threads(), jax.config.jax_enable_x64) == before


def test_a_missing_library_fails_only_its_own_reference():
    code = (
        "import sys; sys.modules['torch'] = sys.modules['jax'] = None\n"
        "from gradrace.scenarios import tensor\n"
        "for reference in tensor.REFERENCES:\n"
        "    try: tensor.load(reference)\n"
        "    except ImportError: print(reference)\n"
    )
    run = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, check=True)
    assert run.stdout.split() == ["torch", "jax-jit"]
