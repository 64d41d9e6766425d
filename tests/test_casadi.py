"""The choices that `casadi` makes by the graph and the batch. test_tcc.py has its compiled code."""

import numpy as np
import pytest

import gradrace as gr
from gradrace.compiled import loader


def assert_right(graph, got, X):
    for part, expected in zip(got, gr.compile(graph, "rust").batch(X), strict=True):
        np.testing.assert_allclose(np.reshape(part, expected.shape), expected, 1e-11, 1e-13)


@pytest.mark.parametrize(("threads", "built"), [(1, [16, 512, 8, 1]), (3, [6, 128, 2, 1])])
def test_a_block_is_never_twice_as_long_as_the_batch_needs(threads, built):
    graph = gr.trace(lambda x: x[0] * gr.exp(x[1]), 2)
    kernel = loader.load("casadi").compile(graph, dtype="float64", threads=threads)
    for n in (16, 300, 16, 12, 290, 5, 1):
        X = np.random.default_rng(n).random((n, 2))
        assert_right(graph, kernel.batch(X), X)
    assert list(kernel.built) == built


@pytest.mark.parametrize(("copies", "settings"), [(1, "SX on"), (4, "SX with cse on")])
def test_cse_runs_where_much_is_repeated_and_keeps_a_stopped_gradient(copies, settings):
    def term(x):
        return gr.softmax(x)[0] * gr.stop_gradient(gr.sin(x[0] * x[1])) + gr.sin(x[1] * x[0]) * gr.stop_gradient(x[2])

    graph, x = gr.trace(lambda x: gr.sum([term(x) for _ in range(copies)]), 3), np.array([0.3, 0.8, -1.1])
    f = gr.compile(graph, "casadi")
    assert_right(graph, f(x), x[None])
    assert f.settings.startswith(settings)


@pytest.mark.parametrize(("n", "threads"), [(1, 1), (9, 1), (150, 2)])
def test_stacked_dot_products_take_any_mix_of_constants_and_inputs(monkeypatch, n, threads):
    def products(x):
        A, table = x.reshape(9, 9), np.arange(-40.0, 41).reshape(9, 9) / 50
        mixed = [*x[:7], 0.0, 2.5]
        dots = [gr.dot(mixed, A[0]), gr.dot(table[0], mixed), gr.dot(mixed, mixed), gr.dot(x[:2], x[2:4])]
        return gr.sum([*np.tanh(A @ A.T).ravel(), *(table @ A[1]), *(A[2] @ table), gr.dot([0.0] * 9, A[3]), *dots])

    monkeypatch.setattr(loader.load("casadi"), "LEAST_STACKED", 0)
    graph, X = gr.trace(products, 81), np.random.default_rng(0).uniform(-0.5, 0.5, (n, 81))
    f = gr.compile(graph, "casadi", threads=threads)
    assert_right(graph, f.batch(X), X)
    assert "stacked" in f.settings
