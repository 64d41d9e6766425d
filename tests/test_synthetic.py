"""The synthetic scenarios have the properties on which the check relies."""

import numpy as np
import pytest
from racing import mutant

import gradrace as gr
from gradrace.conformance import oracle
from gradrace.conformance.accuracy import TOLERANCE, relative_error
from gradrace.engines import python_indexed
from gradrace.scenarios import SCENARIOS


@pytest.mark.parametrize(("size", "largest"), [(100, 2.73e-46), (1000, 9.79e-77), (4000, 6.32e-178)])
def test_original_is_the_articles_graph(size, largest):
    graph = SCENARIOS["original"].build(size, 0).trace()
    answer = oracle.evaluate(graph, range(100))
    assert len(graph) == size
    assert max(map(abs, answer.grad)) == pytest.approx(largest, rel=2e-3, abs=0)
    assert size < 1000 or answer.value == pytest.approx(0.12589713828547422, rel=1e-15)


@pytest.mark.parametrize(("name", "digest"), [("chain", "c3c0261eeb87"), ("random", "a201e7963c8a")])
def test_a_seed_fixes_the_graph(name, digest):
    graphs = [SCENARIOS[name].build(1000, seed).trace() for seed in (0, 1)]
    assert graphs[0].digest.startswith(digest) and graphs[0] != graphs[1]


PROBLEMS = [(name, size) for name in ("chain", "random") for size in (100, 137, 1000, 10_000, 100_000, 1_000_000)]


@pytest.fixture(scope="module", params=PROBLEMS, ids=str)
def problem(request):
    name, size = request.param
    workload = SCENARIOS[name].build(size, 0)
    x = workload.centre + workload.radius * np.random.default_rng(0).uniform(-1, 1, 100)
    return workload.trace(), x.astype("float32").astype(float), size


def test_the_size_and_the_ops_are_as_asked(problem):
    graph, _, size = problem
    assert size <= graph.size <= 1.05 * size
    assert {gr.OPS[code] for code in np.unique(graph.opcodes)} == {"softplus", "sum", "mul", "softmax"}


def test_every_value_has_a_path_to_the_output(problem):
    graph, _, _ = problem
    read = np.zeros(graph.n_values, bool)
    read[graph.operands] = True  # by a later op, so all paths end at the one value that nothing reads
    assert np.flatnonzero(~read).tolist() == list(graph.outputs)


def test_nothing_is_subnormal_and_the_gradient_is_alive(problem):
    graph, x, _ = problem
    tape = python_indexed.Tape(graph)
    values, slopes = tape.forward(x.tolist())
    adjoints = np.abs(tape.backward(values, slopes))
    margin = 1e3 * np.finfo("float32").tiny
    assert min(values) > margin
    assert np.mean(adjoints[:100] > 1e-6 * adjoints[:100].max()) >= 0.9
    # An adjoint that cancels is left with rounding noise, which is 2^29 times larger in float32.
    assert adjoints[adjoints > 0].min() > margin
    single = gr.compile(graph, "c", "float32")(x)[1]
    assert relative_error(single, gr.compile(graph, "c")(x)[1]) < TOLERANCE["float32"] / 10


# The mutants are plain Python, and would take minutes on a million ops.
@pytest.mark.parametrize("problem", [each for each in PROBLEMS if each[1] < 1_000_000], indirect=True, ids=str)
def test_a_slightly_wrong_derivative_of_any_op_shows(problem, tmp_path):
    graph, x, size = problem
    grad = gr.compile(graph, "c")(x)[1]
    for op in ("softplus", "sum", "mul", "softmax"):
        scaled = gr.compile(graph, mutant(tmp_path, f"scales-{op}"))(x)[1]
        assert relative_error(scaled, grad) > 10 * TOLERANCE["float64"], (op, size)
