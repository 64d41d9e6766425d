"""`rust-tuned` with each technique on and off, on each instruction set, and among threads, signals and forks."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from racing import bench
from ways import EXECUTORS, every_way, tuned

import gradrace as gr
from gradrace import _rust
from gradrace.conformance import drawn, edge_cases, oracle
from gradrace.conformance.accuracy import TOLERANCE, relative_error
from gradrace.graph.ops import DTYPES
from gradrace.scenarios import SCENARIOS

SWITCHES = {"", *EXECUTORS, *(f"{name},{executor}" for name in _rust.TECHNIQUES for executor in EXECUTORS[:2])}
SWITCHES = sorted({*SWITCHES, ",".join(_rust.TECHNIQUES)})


def assert_every_way_agrees_with_the_oracle(example):
    exact, terms = oracle.evaluate(example.graph, example.x), oracle.magnitudes(example.graph, example.x)
    for isa in _rust.ISAS:
        for off in SWITCHES:
            for dtype in DTYPES:
                f = tuned(example.graph, isa, off, dtype)
                values, grads = f.batch([np.ones(len(example.x)), example.x])
                for value, grad in (f(example.x), (values[1], grads[1])):
                    error = max(relative_error(value, exact.value), relative_error(grad, exact.grad, terms))
                    assert error <= TOLERANCE[dtype], f"{isa}, {dtype}, without {off}:\n{example}"


@settings(max_examples=80)
@given(rng=st.randoms(use_true_random=True), ops=st.sampled_from([gr.OPS, ["add", "add", "sub", "mul", "neg", "pow"]]))
def test_drawn_graphs(rng, ops):
    example = drawn.draw(rng, max_ops=80, ops=ops)
    assume(drawn.well_conditioned(example))
    assert_every_way_agrees_with_the_oracle(example)


def array_program(rng, x):
    """Whole-array steps on ragged shapes, which give the roles, rows and tiles that a drawn graph lacks."""
    numbers = np.random.RandomState(rng.getrandbits(32))

    def fresh(*shape):
        if rng.random() < 0.3:
            return numbers.uniform(-1, 1, shape).round(rng.choice([0, 2]))
        places = np.arange(np.prod(shape)) + rng.randrange(len(x)) if rng.random() < 0.7 else numbers.permutation(999)
        return x[places[: np.prod(shape)] % len(x)].reshape(shape)

    steps = [
        lambda a: gr.tanh(a @ fresh(a.shape[1], rng.randint(1, 19))),
        lambda a: gr.sin(fresh(rng.randint(1, 19), len(a)) @ a),
        lambda a: a * fresh(*a.shape) + fresh(a.shape[1]),
        lambda a: a / (2 + fresh(len(a), 1) ** 2) - 0.5 * a,
        lambda a: gr.softmax(a, axis=rng.randrange(2)) * 3,
        lambda a: a - gr.logsumexp(a, axis=1)[:, None],
        lambda a: a * gr.softmax(a) + gr.logsumexp(a) / 4,
        lambda a: gr.where(a < 0.1234, gr.softplus(a), gr.sqrt(abs(a) + 1)),
        lambda a: gr.maximum(a, -0.2345) ** rng.choice([1, 2, 3, 4]) / 2,
        lambda a: np.concatenate([a, gr.sigmoid(a)], axis=1)[:, rng.randint(0, 1) :][:, :19],
        lambda a: a[numbers.randint(len(a), size=len(a))] + a[::-1],
        lambda a: gr.erf(a - sum(a.ravel().tolist()) / a.size),
        lambda a: a.T,
    ]
    a = x[np.arange(rng.randint(1, 9) * 7) % len(x)].reshape(-1, 7)
    for _ in range(rng.randint(1, 5)):
        a = rng.choice(steps)(a)
    return gr.dot(a.ravel(), numbers.uniform(0.5, 1.5, a.size)) + 20


@settings(max_examples=40)
@given(seed=st.integers(0, 2**32), n_inputs=st.integers(1, 150))
def test_array_programs(seed, n_inputs):
    rng = Random(seed)
    graph = gr.trace(partial(array_program, rng), n_inputs)
    example = drawn.Drawn(graph, tuple(rng.randint(-96, 96) / 64 for _ in range(n_inputs)))
    assume(drawn.well_conditioned(example))
    assert_every_way_agrees_with_the_oracle(example)


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenarios_agree_with_the_plain_interpreter(name):
    workload = SCENARIOS[name].build(600 if name == "original" else 6000, 1)
    graph = workload.trace()
    X = workload.centre + np.random.default_rng(0).uniform(-workload.radius, workload.radius, (3, graph.n_inputs))
    expected = gr.compile(graph, "rust").batch(X)
    for isa in _rust.ISAS:
        for off in EXECUTORS:
            f = tuned(graph, isa, off)
            for results in (f.batch(X), zip(*map(f, X), strict=True)):
                assert max(map(relative_error, map(np.ravel, results), map(np.ravel, expected))) < 1e-11


@pytest.mark.parametrize("dtype", DTYPES)
@every_way
def test_edge_cases(isa, off, dtype):
    compile = partial(tuned, isa=isa, off=off, dtype=dtype)
    assert not any(edge_cases.check(compile, dtype, "loop").values())
    for case in edge_cases.CASES:
        n, copies = len(case.x), 19  # side by side, so that they share vectors
        f = compile(gr.trace(case.fn, n))
        assert edge_cases.difference(case, *f(case.x), dtype) is None, case.name
        many = compile(gr.trace(lambda x, case=case: gr.sum([case.fn(r) for r in x.reshape(19, -1)]), n * copies))
        grads = many(np.tile(case.x, copies))[1].reshape(copies, n)
        assert not any(edge_cases.difference(case, f(case.x)[0], grad, dtype) for grad in grads), case.name


@every_way
def test_an_adjoint_of_zero_adds_nothing_however_far_the_infinity_has_come(isa, off):
    def fn(x):
        far = gr.log(x[0])
        for _ in range(6):
            far = far * x[1] + gr.sum(gr.softmax([far, x[1]]) * x[1:])
        return gr.where(x[0] > 0, far, x[1] * x[2])

    f = tuned(gr.trace(fn, 3), isa, off)
    before = f([2.0, 0.5, 3.0]), f.batch([[2.0, 0.5, 3.0]])
    value, grad = f([-1.0, 2.0, 3.0])
    assert (value, grad.tolist()) == (6.0, [0.0, 3.0, 2.0])
    assert f([2.0, 0.5, 3.0])[1].tolist() == before[0][1].tolist()
    grads = f.batch([[2.0, 0.5, 3.0], [-1.0, 2.0, 3.0]] * 40)[1]
    assert grads.tolist() == [before[1][1][0].tolist(), [0.0, 3.0, 2.0]] * 40


@pytest.fixture(scope="module")
def problem():
    workload = SCENARIOS["mlp"].build(2000, 0)
    return workload.trace(), workload.centre + np.random.default_rng(0).uniform(-1, 1, (333, len(workload.centre)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("isa", _rust.ISAS)
def test_results_depend_on_neither_the_threads_nor_the_place_in_the_batch(problem, isa, dtype):
    graph, X = problem
    values, grads = tuned(graph, isa, dtype=dtype).batch(X)
    for threads, rows in [(2, slice(None)), (5, slice(None, None, -1)), (1, slice(7, 8)), (3, slice(5, 200, 3))]:
        again = tuned(graph, isa, dtype=dtype, threads=threads).batch(X[rows])
        assert np.array_equal(again[0], values[rows]) and np.array_equal(again[1], grads[rows])


@pytest.mark.parametrize("scattered", [False, True])
def test_a_few_array_ops_on_many_inputs_run_row_by_row(scattered):
    rng = np.random.default_rng(0)
    X, order = rng.uniform(1, 2, (70, 4000)), rng.permutation(4000) if scattered else slice(None)
    X[5, 7] = 0  # this row runs again
    graph = gr.trace(lambda x: np.sum(x[order] * np.sqrt(x) * x), 4000)
    before = dict(_rust.census())["batch: ByRows"]
    values, grads = gr.compile(graph, threads=2).batch(X)
    assert (dict(_rust.census())["batch: ByRows"] == before) == scattered
    for got, expected in zip((values, grads), gr.compile(graph, "rust").batch(X), strict=True):
        np.testing.assert_allclose(np.delete(got, 5, axis=0), np.delete(expected, 5, axis=0), rtol=1e-12)
    assert np.isfinite(grads).all()
    assert np.array_equal(gr.compile(graph).batch(X[3:8])[1], grads[3:8])


@pytest.mark.parametrize("off", EXECUTORS)
def test_python_threads_share_one_function(problem, off):
    graph, X = problem

    def work(f, k):
        return np.array([[f(x)[1] for x in X[k : k + 300]], f.batch(X[k : k + 300])[1]])

    expected = [work(tuned(graph, off=off), k) for k in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(partial(work, tuned(graph, off=off)), range(4))), expected)


SETUP = """
import os, signal, threading, numpy as np, gradrace as gr
def deep(x):
    y = x[0]
    for _ in range(100_000):
        y = gr.sin(y) + 0.5
    return y
f = gr.compile(gr.trace(deep, 1), threads=2)
"""


def test_a_long_batch_stops_on_ctrl_c():
    code = SETUP + "X = np.ones((10**7, 1))\n"
    code += "threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()\nf.batch(X)"  # hours of work
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.returncode == -signal.SIGINT and "KeyboardInterrupt" in done.stderr


def test_it_works_in_a_child_forked_while_another_thread_runs_it():
    code = """
X = np.linspace(0, 1, 100)[:, None]
expected = f.batch(X)[1], gr.compile(gr.trace(deep, 1))(X[5])[0]
threading.Thread(target=lambda: [(f(X[0]), f.batch(X)) for _ in range(1000)], daemon=True).start()
for _ in range(3):
    if os.fork() == 0:
        os._exit(0 if np.array_equal(f.batch(X)[1], expected[0]) and f(X[5])[0] == expected[1] else 1)
    print(os.wait()[1], flush=True)
os._exit(0)
"""
    done = subprocess.run([sys.executable, "-c", SETUP + code], capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["0"] * 3, done.stderr


@pytest.mark.parametrize("isa", _rust.ISAS)
def test_results_name_the_instruction_set(tmp_path, monkeypatch, isa):
    monkeypatch.setenv("GRADRACE_ISA", f" {isa.upper()} ")
    bench(tmp_path, ["rust-tuned"])
    [cell] = json.loads((tmp_path / "results.json").read_text())["cells"]
    assert cell["status"] == "ok" and cell["engine_version"].endswith(f" {isa}")


def test_an_unknown_technique_is_refused():
    with pytest.raises(gr.Unsupported, match=r"'magic'.* fuse"):
        tuned(gr.trace(gr.sum, 1), off="fold, magic")
