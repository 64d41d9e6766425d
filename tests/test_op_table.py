"""Each entry of the op table: its partials and its decomposition against each other, the oracle and its function."""

import itertools
import math
from pkgutil import resolve_name

import numpy as np
import pytest

import gradrace as gr
from gradrace.conformance import edge_cases, oracle
from gradrace.graph.ops import CORE_OPS, DTYPES, OPS, TABLE
from gradrace.graph.transforms import decompose, jvp, vjp
from gradrace.tracing.array import apply

FURTHER = [op for op in OPS if op not in CORE_OPS]
#: Zeros, the points at which decompositions change their formula, and tails.
SIZES = [
    0,
    1e-300,
    1e-20,
    1e-8,
    1e-3,
    0.1,
    0.25,
    0.5,
    0.75,
    0.999,
    1,
    1.5,
    2,
    2.5,
    3.999,
    4,
    4.5,
    7.999,
    8,
    8.001,
    20,
    30.25,
]
SIZES += [10, 10.001, 37.5, 170.5, 333.3, 710.25, 1e4 + 0.5, 1e8, 1.1e8, 1e17, 1.1e17, 1e30, 1e200]
TOLERANCE = {"float64": 1e-12, "float32": 2e-5}


def lone(op):
    n = TABLE[op].arity or 4
    return gr.trace(lambda x: np.ravel(apply(op, *x))[0], n)


def points(op, dtype):
    """The sizes with both signs, within the op's domain. Several operands tie too."""
    rng, entry = np.random.default_rng(0), TABLE[op]
    sizes = np.array([s for s in SIZES if not s or dtype == "float64" or 1e-37 < s < 1e38], dtype)
    values = np.concatenate([sizes, -sizes, rng.normal(0, 3, 20).astype(dtype)]).astype(float)
    if not entry.arity:
        return rng.choice([-2.5, 0, 0.5, 1, 40], (60, 4))
    axes = [values[(low <= values) & (values <= high)] for low, high in entry.domain]
    every = np.array([*itertools.product(*axes)]) if entry.arity < 3 else rng.choice([0, 1.5, -2], (20, 3))
    return every[rng.permutation(len(every))[:400]]


def exact(op, dtype):
    """Each point with the oracle's value and gradient, where those are in the dtype's normal range."""
    graph, limits = lone(op), np.finfo(dtype)
    for x in points(op, dtype):
        if op in ("exp", "expm1", "pow", "tanh", "erf", "erfc", "sigmoid", "softplus") and abs(x[-1]) > 400:
            continue  # mpmath would take minutes
        answer = oracle.evaluate(graph, x)
        numbers = np.abs([answer.value, *answer.grad])
        if ((numbers == 0) | ((1e3 * float(limits.tiny) < numbers) & (numbers < float(limits.max)))).all():
            yield x, answer


def assert_close(got, want, dtype, x, near_a_root=False):
    slack = TOLERANCE[dtype] if near_a_root else float(np.finfo(dtype).tiny)
    np.testing.assert_allclose(got, want, rtol=TOLERANCE[dtype], atol=slack, err_msg=f"at {x}")


def has_roots_near(op, x):
    """Relative accuracy is not asked for where the value or the slope changes sign between two points close by."""
    ends = [oracle.evaluate(lone(op), np.multiply(x, factor)) for factor in (0.9, 1, 1.1)]
    signs = np.sign([[end.value, *end.grad] for end in ends])
    return (signs != signs[0]).any()


def test_codes_are_consecutive_and_the_core_comes_first():
    assert [op.code for op in TABLE.values()] == list(range(len(OPS))) and len(OPS) <= 256
    assert OPS[: len(CORE_OPS)] == CORE_OPS
    assert [op for op in OPS if TABLE[op].decomposition] == FURTHER


@pytest.mark.parametrize("op", FURTHER)
def test_a_further_op_has_edge_cases(op):
    assert any(case.formula.startswith(f"{op}(") for case in edge_cases.CASES)


@pytest.mark.parametrize("op", [op for op in OPS if TABLE[op].function and TABLE[op].arity])
def test_the_oracle_agrees_with_the_function_that_an_op_stands_for(op):
    function = resolve_name(TABLE[op].function)
    for x, answer in exact(op, "float64"):
        if op in ("sinc", "betaln"):  # numpy and scipy lose digits to a large operand
            assert max(abs(x)) > 40 or function(*x) == pytest.approx(answer.value, 1e-12, 1e-14), x
        elif op != "arctan2" or not np.signbit(x[0]) or x[0]:  # mpmath has no -0
            assert_close(function(*x), answer.value, "float64", x)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", OPS)
def test_partials_and_decomposition_have_the_slopes_of_the_oracle(op, dtype):
    graph = lone(op)
    whole, plain = (gr.compile(graph, engine, dtype) for engine in ("rust-tuned", "rust"))
    forward, backward = (gr.compile(transform(graph), "rust", dtype) for transform in (jvp, vjp))
    pieces = gr.compile(decompose(graph, dtype), "rust", dtype)
    assert set(dict(decompose(graph, dtype))) <= set(CORE_OPS)
    count = 0
    for x, answer in exact(op, dtype):
        count, loosely = count + 1, op in FURTHER and has_roots_near(op, x)
        tangents = [forward.value(x, seed) for seed in np.eye(len(x))]
        for grad in (tangents, backward.value(x, [1])):
            assert_close(grad, answer.grad, dtype, x, loosely)
        for value, grad in (whole(x), plain(x), pieces(x)) if op in FURTHER else ():
            assert_close(abs(value) if op == "arctan2" and x[0] == 0 else value, answer.value, dtype, x, loosely)
            assert_close(grad, answer.grad, dtype, x, loosely)
    assert count >= 10


def test_an_engine_gets_the_decomposition_of_just_the_ops_that_it_does_not_name(tmp_path):
    (engine := tmp_path / "spy.py").write_text(
        "EXTRA_OPS = ['tan']\ndef compile(graph, **_):\n    raise LookupError({op for op, _ in graph})"
    )
    with pytest.raises(LookupError) as seen:
        gr.compile(gr.trace(lambda x: apply("arcsinh", apply("tan", x[0])), 1), engine)
    assert seen.value.args[0] - set(CORE_OPS) == {"tan"}


def test_a_graph_of_core_ops_is_left_as_it_is():
    graph = gr.trace(lambda x: [gr.exp(x[0]), x[0] + 1][1], 1)
    assert decompose(graph, "float64") is graph


@pytest.mark.parametrize("op", ["amax", "amin", "tan", "arcsinh", "arctan2"])
def test_a_decomposition_needs_only_the_first_28_ops(op):
    assert decompose(lone(op), "float64").opcodes.max() < 28


@pytest.mark.parametrize("dtype", DTYPES)
def test_gammaln_keeps_its_digits_at_its_roots(dtype):
    f = gr.compile(lone("gammaln"), dtype=dtype)
    for x in np.add.outer([1, 2], np.outer([1, -1], [0, 1e-12, 1e-6, 0.0156, 0.0157, 0.24, 0.26])).astype(dtype).flat:
        assert f([x])[0] == pytest.approx(oracle.evaluate(lone("gammaln"), [x]).value, 2 * TOLERANCE[dtype], 0), x


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("engine", ["c", "rust", "rust-tuned"])
def test_gammaln_is_infinite_just_at_its_poles_and_has_no_slope_there(engine, dtype):
    f = gr.compile(lone("gammaln"), engine, dtype)
    values, grads = f.batch([[0], [-1], [-3], [-20], [-1e30]])
    assert (values == np.inf).all() and not np.isfinite(grads).any()
    tiny = 2 * float(np.finfo(dtype).tiny)
    assert f([-tiny])[0] == pytest.approx(-math.log(tiny), TOLERANCE[dtype])


@pytest.mark.parametrize("engine", ["rust", "rust-tuned"])
def test_a_tiny_hypot_keeps_the_slope_of_its_shorter_leg(engine):
    assert gr.compile(lone("hypot"), engine)([-2e-302, 5e-147])[1] == pytest.approx([-4e-156, 1], 1e-12, 0)


@pytest.mark.parametrize("engine", ["rust", "rust-tuned"])
def test_an_angle_has_no_slope_at_the_origin(engine):
    value, grad = gr.compile(lone("arctan2"), engine)([0, 0])
    assert value == 0 and not any(map(math.isfinite, grad))


@pytest.mark.parametrize("engine", ["rust", "rust-tuned"])
@pytest.mark.parametrize("op", [op for op in FURTHER if TABLE[op].function and TABLE[op].arity])
def test_a_zero_has_the_sign_that_its_function_gives(op, engine):
    """It decides the side of an angle or of a pole that reads it."""
    x = np.array([*itertools.product([0.0, -0.0, 1.0, -1.0, 0.5], repeat=TABLE[op].arity)])
    with np.errstate(all="ignore"):
        want = resolve_name(TABLE[op].function)(*x.T)
    got = gr.compile(lone(op), engine).batch(x)[0]
    assert x[(want == 0) & (got == 0) & (np.signbit(got) != np.signbit(want))].tolist() == []
