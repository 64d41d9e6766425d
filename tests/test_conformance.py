"""One suite for every engine: the edge cases, and drawn graphs against the oracle."""

import math
from functools import cache, partial
from itertools import count, product
from random import Random

import numpy as np
import pytest
from departures import DEPARTURES, ON_SOME_CPUS, TAILS
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import gradrace as gr
from gradrace.compiled import loader
from gradrace.conformance import drawn, edge_cases
from gradrace.conformance.accuracy import TOLERANCE
from gradrace.conformance.packing import Pack
from gradrace.graph.ops import CORE_OPS

ENGINES = loader.builtin_names()
#: These take seconds for any graph, so they get one packed graph where the others get many small ones.
SLOW_COMPILERS = ["torch-compile", "jax", "jax-jit", "c-codegen", "drjit", "tensorflow"]
QUICK_COMPILERS = [engine for engine in ENGINES if engine not in SLOW_COMPILERS]
FLOAT64_ONLY = ["python-naive", "python-indexed", "rust-dyn", "rust-graph", "casadi", "cppad", "symjit"]
MODES = ["loop", "batch"]


def dtypes(engine):
    return ["float64"] if engine in FLOAT64_ONLY else ["float64", "float32"]


def with_dtypes(engines):
    return pytest.mark.parametrize(("engine", "dtype"), [(name, dtype) for name in engines for dtype in dtypes(name)])


def packed_failures(examples, engine, dtype, mode):
    """Run the graphs as one, and describe each on which the engine is out of tolerance."""
    pack = Pack([example.graph for example in examples])
    f = gr.compile(pack.graph, engine, dtype)
    points = [pack.point(k, example.x) for k, example in enumerate(examples)]
    results = zip(*f.batch(points), strict=True) if mode == "batch" else map(f, points)
    errors = [drawn.error(examples[k], value, grad[pack.inputs(k)]) for k, (value, grad) in enumerate(results)]
    return [f"error {e:.2g} on\n{one}" for one, e in zip(examples, errors, strict=True) if e > TOLERANCE[dtype]]


@pytest.mark.parametrize("engine", ENGINES)
def test_edge_cases_depart_just_where_it_is_listed(engine):
    listed, departures = set(DEPARTURES.get(engine, ())), {}
    for dtype, mode in product(dtypes(engine), MODES):
        outcome = edge_cases.check(partial(gr.compile, engine=engine, dtype=dtype), dtype, mode)
        assert outcome.keys() == {case.name for case in edge_cases.CASES}
        departures |= {name: f"{how}, in a {mode} of {dtype}" for name, how in outcome.items() if how}
    allowed = listed.union(ON_SOME_CPUS.get(engine, ()))
    unlisted = {name: how for name, how in departures.items() if name not in allowed}
    gone = sorted(listed - departures.keys())
    assert not unlisted and not gone, f"tests/departures.py lacks {unlisted}, and these no longer occur: {gone}"


@with_dtypes([engine for engine in QUICK_COMPILERS if engine not in DEPARTURES])
def test_edge_cases_each_in_its_own_graph(engine, dtype):
    for case in edge_cases.CASES:
        f = gr.compile(case.graph, engine, dtype)
        assert edge_cases.difference(case, *f(case.x), dtype) is None, case.name


def in_a_lost_tail(example, engine, dtype):
    """Whether a result is so near its limit that a slope taken from it, as this engine's is, lacks the digits."""
    lost = {op for op, case in TAILS.items() if case in DEPARTURES.get(engine, ())}
    values, margin = drawn.all_values(example), 10 * np.finfo(dtype).eps / TOLERANCE[dtype]
    steps = zip(example.graph, example.graph.results, strict=False)
    return any(op in lost and abs(1 - abs(values[result])) < margin for (op, _), result in steps)


@with_dtypes(QUICK_COMPILERS)
@settings(max_examples=60)
@given(rng=st.randoms(use_true_random=False))
def test_drawn_graphs(engine, dtype, rng):
    # jax-scan compiles for a second for each new set of further ops.
    example = drawn.draw(rng, max_ops=30, ops=gr.OPS[:38] if engine == "jax-scan" else gr.OPS)
    assume(drawn.well_conditioned(example) and not in_a_lost_tail(example, engine, dtype))
    f = gr.compile(example.graph, engine, dtype)
    assert drawn.error(example, *f(example.x)) <= TOLERANCE[dtype], str(example)
    values, grads = f.batch([np.ones(len(example.x)), example.x])
    assert drawn.error(example, values[1], grads[1]) <= TOLERANCE[dtype], str(example)


@cache
def example_of(op):
    draws = (drawn.draw(Random(seed), max_ops=2, ops=[op]) for seed in count(1000 * gr.OPS.index(op)))
    return next(one for one in draws if len(one.graph) and drawn.well_conditioned(one))


@pytest.mark.parametrize("mode", MODES)
@with_dtypes(ENGINES)
def test_every_op_in_packed_graphs(engine, dtype, mode):
    """The time for one pack grows with the square of its size.

    `torch-compile` and `jax` take half a minute for the further ops, and share their rules with `torch` and `jax-jit`.
    They meet them in every dtype and mode among the edge cases.
    """
    is_spared = engine in ("torch-compile", "jax") and (dtype, mode) != ("float64", "loop")
    for ops in [CORE_OPS] if is_spared else [CORE_OPS, gr.OPS[len(CORE_OPS) :]]:
        assert packed_failures([example_of(op) for op in ops], engine, dtype, mode) == []


@with_dtypes(SLOW_COMPILERS)
@settings(max_examples=2)
@given(rng=st.randoms(use_true_random=True))
def test_drawn_graphs_packed(engine, dtype, rng):
    examples = list(filter(drawn.well_conditioned, (drawn.draw(rng, max_ops=12) for _ in range(4))))
    assume(examples)
    assert packed_failures(examples, engine, dtype, "loop") == []


@pytest.fixture(scope="module", params=ENGINES)
def f(request):
    return gr.compile(gr.trace(lambda x: gr.log(x[0]) * x[1], 3), request.param)


def test_a_later_call_changes_no_earlier_result(f):
    value, grad = f([1.0, 2.0, 0.0])
    assert math.isnan(f([-1.0, 5.0, 0.0])[0])
    again = f([1.0, 2.0, 0.0])
    assert (value, grad.tolist()) == (again[0], again[1].tolist()) == (0.0, [2.0, 0.0, 0.0])


@pytest.mark.parametrize("n", [0, 1, 67])
def test_a_batch_has_any_length_and_keeps_a_nan_to_its_point(f, n):
    X = np.linspace(1.0, 2.0, 3 * n).reshape(n, 3)
    X[1::5, 0] = np.nan
    values, grads = f.batch(X)
    clean = ~np.isnan(X[:, 0])
    assert np.isnan(values[~clean]).all()
    np.testing.assert_allclose(values[clean], (np.log(X[:, 0]) * X[:, 1])[clean], rtol=1e-13)
    expected = np.stack([X[:, 1] / X[:, 0], np.log(X[:, 0]), np.zeros(n)], axis=1)
    np.testing.assert_allclose(grads[clean], expected[clean], rtol=1e-13)


@pytest.mark.parametrize("shape", [(), (2,), (4,), (1, 3), (3, 1)])
def test_a_point_of_the_wrong_shape_is_a_value_error(f, shape):
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        f(np.ones(shape))


@pytest.mark.parametrize("shape", [(), (3,), (2, 4), (2, 3, 1)])
def test_a_batch_of_the_wrong_shape_is_a_value_error(f, shape):
    with pytest.raises(ValueError, match=r"shape \(n, 3\)"):
        f.batch(np.ones(shape))


def test_the_floating_point_mode_is_left_alone(f):
    f([1.0, 2.0, 3.0])
    smallest = float.fromhex("0x1p-1074")
    assert (smallest * 4).hex() == "0x0.0000000000004p-1022"


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("fn", "n_inputs", "value", "grad"),
    [(lambda x: 2.5, 1, 2.5, [0.0]), (lambda x: x[1], 2, 3.0, [0.0, 1.0]), (lambda x: 2.5, 0, 2.5, [])],
    ids=["constant", "input", "no inputs"],
)
def test_graphs_without_ops(engine, fn, n_inputs, value, grad):
    f = gr.compile(gr.trace(fn, n_inputs), engine)
    got = f(np.full(n_inputs, 3.0))
    assert (got[0], got[1].tolist()) == (value, grad)
    values, grads = f.batch(np.full((2, n_inputs), 3.0))
    assert (values.tolist(), grads.tolist()) == ([value] * 2, [grad] * 2)


@pytest.mark.parametrize("engine", FLOAT64_ONLY)
def test_float64_only_engines_say_so(engine):
    with pytest.raises(gr.Unsupported, match="float64"):
        gr.compile(gr.trace(gr.sum, 2), engine, "float32")
