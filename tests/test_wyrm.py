"""What the conformance suite does not ask of wyrm's two designs, and the graphs for its claim about dispatch."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import numpy as np
import pytest

import gradrace as gr
from gradrace.conformance import oracle
from gradrace.conformance.accuracy import relative_error
from gradrace.scenarios.mixes import mix

designs = pytest.mark.parametrize("engine", ["rust-dyn", "rust-graph"])
mixes = pytest.mark.parametrize("kinds", [2, 8, 24])


def points(workload, n):
    return workload.centre + workload.radius * np.random.default_rng(0).uniform(-1, 1, (n, len(workload.centre)))


@designs
def test_float32_is_unsupported(engine):
    with pytest.raises(gr.Unsupported, match="float64"):
        gr.compile(gr.trace(gr.sum, 2), engine, "float32")


@designs
def test_a_shared_node_is_evaluated_once(engine):
    def doubled(x):
        y = x[0]
        for _ in range(200):  # a pass that followed every path would never end
            y = y + y
        return y

    value, grad = gr.compile(gr.trace(doubled, 1), engine)([3.0])
    assert (value, grad[0]) == (3 * 2.0**200, 2.0**200)


@designs
@pytest.mark.parametrize("k", range(3))
def test_any_result_of_a_softmax_can_be_the_output_twice(engine, k):
    f = gr.compile(gr.trace(lambda x: gr.softmax(x)[k], 3), engine)
    for _ in range(2):
        assert f(np.zeros(3))[1] == pytest.approx((np.eye(3)[k] - 1 / 3) / 3)


@designs
def test_calls_from_many_threads_do_not_mix(engine):
    workload = mix(24, True)(2000, 0)
    f, X = gr.compile(workload.trace(), engine), points(workload, 200)
    expected = f.batch(X)[1]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal([grad for _, grad in pool.map(f, X)], expected)


@mixes
@pytest.mark.parametrize("size", [100, 5000])
def test_the_two_orders_of_a_mix_differ_in_nothing_else(kinds, size):
    workloads = [mix(kinds, shuffled)(size, 3) for shuffled in (True, False)]
    shuffled, in_runs = (workload.trace() for workload in workloads)
    counts = Counter(op for op, _ in shuffled)
    assert counts == Counter(op for op, _ in in_runs)
    assert len(counts) == kinds and max(counts.values()) - min(counts.values()) <= 2
    assert size <= shuffled.size == in_runs.size <= size + 2

    mean_run = [len(graph) / len(list(groupby(graph.opcodes))) for graph in (shuffled, in_runs)]
    assert mean_run[0] < 3 and mean_run[1] > min(50, size / kinds / 2)

    (x,) = points(workloads[0], 1)
    answer = oracle.evaluate(in_runs, x)
    value, grad = gr.compile(shuffled, "rust")(x)
    assert value == pytest.approx(float(answer.value), rel=1e-12)
    assert relative_error(grad, answer.grad) < 1e-12


@mixes
def test_every_op_of_a_mix_reaches_the_output_and_stays_finite(kinds):
    workload = mix(kinds, True)(20_000, 1)
    graph = workload.trace()
    assert set(graph.operands.tolist()) == set(range(graph.n_values - 1))
    corners = workload.centre + workload.radius * np.sign(points(workload, 20) - workload.centre)
    _, grads = gr.compile(graph, "rust").batch(corners)
    assert np.isfinite(grads).all() and np.abs(grads).max() < 1e5 and grads.all()
