"""What the engine `cppad` promises beyond conformance."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from math import inf, nan

import numpy as np
import pytest

import gradrace as gr
from gradrace.compiled import loader
from gradrace.engines import _compiler, _cppad
from gradrace.scenarios import SCENARIOS

PRODUCT = gr.trace(lambda x: x[0] * x[1], 2)
STRICT = ["-Wall", "-Wextra", "-Werror"]


def branching(x):
    a, b = x
    parts = [gr.where(a < b, gr.sqrt(b - a), gr.log(a - b + 1)), gr.where(np.floor(a), gr.erf(b), gr.exp(b)), abs(a)]
    return gr.sum([*parts, gr.maximum(a, 0.25) * gr.stop_gradient(b), (a <= 0) * b, gr.logsumexp(x), gr.sigmoid(b)])


def assert_as_c(graph, X, threads=1):
    f, expected = gr.compile(graph, "cppad", threads=threads), gr.compile(graph, "c").batch(X)
    for results in (f.batch(X), zip(*map(f, X), strict=True)):
        for got, want in zip(results, expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-11, atol=1e-13 * np.abs(want[np.isfinite(want)]).max())


@pytest.mark.parametrize(("n", "threads"), [(1, 1), (9, 1), (9, 4), (203, 3), (500, 60)])
def test_each_lane_takes_its_own_branch(n, threads):
    assert_as_c(gr.trace(branching, 2), np.random.default_rng(n).uniform(-2, 2, (n, 2)), threads)


@pytest.mark.parametrize("lane", range(8))
def test_one_lane_with_an_adjoint_is_neither_skipped_nor_spoilt(lane):
    X = np.tile([-1.0, 1e300], (8, 1))
    X[lane] = 1.0, 0.5
    assert_as_c(gr.trace(lambda x: gr.where(x[0] > 0, gr.erf(gr.exp(gr.expm1(x[1]))), 0), 2), X)


@pytest.mark.parametrize("exponent", [2, 3, 2.5, 11])
def test_a_power_of_zero_keeps_the_other_uses_of_its_base(exponent):
    assert_as_c(gr.trace(lambda x: x[0] ** exponent * gr.exp(x[0]) + gr.sin(x[0]), 1), [[0.0], [1.5]])


@pytest.mark.parametrize(
    ("fn", "points"),
    [(lambda x: 0.0**x, [0, 2, -1]), (lambda x: 0.0 / (x - 1) + x, [0, 2]), (lambda x: x**-2, [-3, 0.5])],
)
def test_nothing_is_kept_from_the_recorded_point(fn, points):
    graph, X = gr.trace(lambda x: fn(x[0]), 1), np.array(points, float)[:, None]
    np.testing.assert_allclose(gr.compile(graph, "cppad").batch(X)[0], gr.compile(graph, "c").batch(X)[0], rtol=1e-15)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: gr.where(0 * x[0] < 1, x[0], x[1]),
        lambda x: gr.where(0 * x[0], x[0], x[1]),
        lambda x: np.arctan2(-2.0, x[0]) + np.arctan2(x[1], 3.0),
    ],
)
def test_a_constant_condition_keeps_its_branches_variable(fn):
    assert_as_c(gr.trace(fn, 2), [[0.3, -2.0], [-1.5, 0.7]])


@pytest.mark.parametrize("fn", [lambda x: gr.maximum(0, x[0]), lambda x: gr.minimum(x[0], inf)])
def test_a_bound_keeps_a_nan(fn):
    assert np.isnan(gr.compile(gr.trace(fn, 1), "cppad")([nan])[0])


def test_a_graph_of_100k_ops():
    workload = SCENARIOS["random"].build(100_000, 0)
    steps = np.random.default_rng(0).uniform(-1, 1, (2, len(workload.centre)))
    assert_as_c(workload.trace(), workload.centre + workload.radius * steps)


def test_python_threads_compile_call_and_free_at_once():
    graph, X = gr.trace(branching, 2), np.random.default_rng(0).uniform(-2, 2, (50, 2))
    shared = gr.compile(graph, "cppad", threads=2)
    expected = shared.batch(X)[1].tolist(), shared(X[0])[1].tolist()

    def work(k):
        f = shared if k % 2 else gr.compile(graph, "cppad", threads=3)
        return f.batch(X)[1].tolist(), f(X[0])[1].tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(100))) == [expected] * 100


def test_the_kernel_outlives_its_graph_and_refuses_other_arrays():
    kernel = loader.load("cppad").compile(gr.trace(lambda x: x[0] * x[1] + 2.5, 2), dtype="float64", threads=1)
    gc.collect()
    assert kernel(np.array([2.0, 3.0]))[0] == 8.5
    for x in (np.ones(1), np.ones(2, "float32")):
        for call in (kernel, lambda x: kernel.batch(x[None])):
            with pytest.raises(ValueError, match="2 inputs in float64"):
                call(x)


def test_an_op_that_it_lacks_is_refused():
    with pytest.raises(ValueError, match="hypot must be decomposed"):
        loader.load("cppad").compile(gr.trace(lambda x: np.hypot(*x), 2), dtype="float64", threads=1)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_a_lack_of_memory_or_threads_is_an_exception_and_the_next_call_works():
    gr.compile(PRODUCT, "cppad")
    code = """
import resource, psutil, numpy as np, gradrace as gr
graph, X = gr.trace(lambda x: np.sum(np.sin(x[0] + np.arange(30_000.0))), 1), np.ones((16, 1))
expected, seen = gr.compile(graph, "c").batch(X)[1], set()
unlimited = resource.getrlimit(resource.RLIMIT_AS)
f = gr.compile(graph, "cppad", threads=2)
for megabytes in range(2, 400, 2):
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (megabytes << 20), unlimited[1]))
    try:
        grads = f.batch(X)[1]
        break
    except (MemoryError, RuntimeError) as error:
        seen.add(str(error))
    finally:
        resource.setrlimit(resource.RLIMIT_AS, unlimited)
np.testing.assert_allclose(grads, expected, rtol=1e-9)
assert "CppAD ran out of memory" in seen, seen
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def load_afresh(monkeypatch):
    monkeypatch.delitem(sys.modules, "gradrace.engines.cppad", raising=False)
    return loader.load("cppad")


@pytest.mark.parametrize("emptied", [False, True])
def test_it_says_how_to_install_the_headers(monkeypatch, tmp_path, emptied):
    def distribution(name):
        if emptied:
            return metadata.PathDistribution(tmp_path / "cmeel_cppad.dist-info")
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "distribution", distribution)
    with pytest.raises(gr.Unavailable, match=r"install them with: pip install cmeel-cppad$"):
        load_afresh(monkeypatch)


@pytest.mark.parametrize(
    ("compiler", "reason"),
    [("absent-c++", r"no C\+\+ compiler \(absent-c\+\+\); install one with: "), ("'c++", "CXX is not a command")],
)
def test_it_says_how_to_install_a_compiler(monkeypatch, compiler, reason):
    loader.load("cppad")
    monkeypatch.setenv("CXX", compiler)
    with pytest.raises(gr.Unavailable, match=reason):
        load_afresh(monkeypatch)


def test_a_build_for_other_instructions_is_never_reused(monkeypatch, tmp_path):
    """One command, as `-march=native` is, that means another thing on another machine."""
    program, keys = _cppad.command()[0], set()
    wrapper = tmp_path / "c++"
    monkeypatch.setenv("CXX", str(wrapper))
    for flag in ("", "-D__SOME_EXTENSION__"):
        wrapper.write_text(f'#!/bin/sh\nexec {program} "$@" {flag}\n')
        wrapper.chmod(0o755)
        _compiler.identity.cache_clear()
        keys.add(_cppad.cache_key())
    assert len(keys) == 2


def test_the_library_is_built_once(monkeypatch):
    path = _cppad.cached_build()
    monkeypatch.delattr(_cppad, "run")
    assert _cppad.cached_build() == path


@pytest.mark.parametrize("name", ["library", "sparse"])
def test_the_library_compiles_without_a_warning(name):
    arguments = [argument for argument in _cppad.arguments(name) if not argument.startswith(("-l", "-Wl", "-shared"))]
    assert _cppad.run([*STRICT, "-fsyntax-only", *arguments]) == ""


LANES = """
#include "lanes.hpp"
#define CHECK(condition) if (!(condition)) return __LINE__
int main() {
    using namespace CppAD;
    CHECK(IdenticalCon(Lanes(2)) && IdenticalZero(Lanes(0)) && IdenticalOne(Lanes(1)));
    CHECK(std::signbit(Lanes(-0.0).get(7)) && !IdenticalEqualCon(Lanes(-0.0), Lanes(0.0)));
    for (size_t k = 0; k < Lanes::COUNT; k++) {
        auto but = [k](double most, double one) { Lanes a(most); a.set(k, one); return a; };
        Lanes a = but(0, 4);
        CHECK(!IdenticalCon(a) && !IdenticalZero(a) && !IdenticalOne(but(1, 4)) && !EqualOpSeq(a, 0) && a != 0);
        CHECK(!GreaterThanZero(a) && GreaterThanOrZero(a) && !LessThanOrZero(a) && !LessThanZero(but(-1, 0)));
        CHECK(azmul(a, but(NAN, 2)) == but(0, 8) && sign(but(-3, 0)) == but(-1, 0) && sign(a) == but(0, 1));
        CHECK(CondExpLt(0, a, 1, 2) == but(2, 1) && CondExpLe(a, 0, 1, 2) == but(1, 2));
        CHECK(CondExpGt(a, 0, 1, 2) == but(2, 1) && CondExpGe(0, a, 1, 2) == but(1, 2));
        CHECK(CondExpEq(a, 0, 1, 2) == but(1, 2) && floor(a / 3) == but(0, 1) && fabs(-a) == a);
        CHECK(sqrt(a) == but(0, 2) && exp(a) == but(1, std::exp(4)) && pow(a, 2) == but(0, 16));
    }
}
"""


def test_the_lane_type_on_the_oldest_instructions_and_scalar_maths(monkeypatch, tmp_path):
    (tmp_path / "main.cpp").write_text(LANES)
    monkeypatch.setattr(_cppad, "_X86", False)
    folders = ["-isystem", _cppad.headers()[1], "-I", _cppad.SOURCES]
    _cppad.run([*STRICT, "-O0", *folders, tmp_path / "main.cpp", "-o", tmp_path / "main"])
    line = subprocess.run([tmp_path / "main"]).returncode
    assert not line, LANES.splitlines()[line - 1]
