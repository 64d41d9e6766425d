"""The quick run of the differential tests, and proof that they can fail."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
from differential import comparing
from differential.comparing import Tally, disagreement, draw
from differential.judging import Judge, is_infinite, jumps, picks_among_turned_sines, shows_a_zero_by_order
from scipy import special

import gradrace as gr
from gradrace import _rust
from gradrace.compiled import Compiled
from gradrace.conformance import oracle
from gradrace.conformance.programs import Leaf, Line, Program
from gradrace.conformance.shrinking import smallest
from gradrace.engines._tuned import Tuned

PROGRAMS = 1500


@pytest.fixture(scope="module")
def run():
    tally, before = Tally(), Counter(_rust.census())
    faults = ((seed, how) for seed in range(PROGRAMS) if (how := disagreement(draw(seed), seed, tally)))
    return dict(islice(faults, 3)), tally, Counter(_rust.census()) - before


def test_no_program_disagrees(run):
    assert run[0] == {}, "nox -s differential -- --programs 1 --seed SEED shrinks one"


def test_few_numbers_are_excused(run):
    assert run[1].excused < run[1].numbers / 50


def test_every_rewrite_and_instruction_occurs(run):
    stages = [
        "simplify",
        "flow",
        "strips",
        "batch",
        "wide",
        "hoist",
        "sparse",
        "again",
        *["narrow", "packed"] * ("avx2" in _rust.ISAS),
        *_rust.ISAS,
    ]
    assert [name for name in _rust.census() if name.split(":")[0] in stages and not run[2][name]] == []


@pytest.mark.parametrize("isa", _rust.ISAS)
def test_a_points_bits_depend_neither_on_earlier_calls_nor_on_its_neighbours(isa, monkeypatch):
    """Spare lanes hold what earlier calls left, and a kernel takes its slow way for all lanes if one needs it."""
    monkeypatch.setenv("GRADRACE_ISA", isa)
    for seed, program in ((seed, program) for seed in range(200) if (program := draw(seed)).scalar):
        f, x, data = gr.compile(program.graph, dtype=program.dtype), program.flat("input"), program.flat("data")

        def bits(value, grad):
            results = np.append(grad, value)
            return np.where(np.isnan(results), np.nan, results).tobytes()

        first, alone = bits(*f(x, data)), bits(*f.batch([x], data))
        with np.errstate(over="ignore"):
            others = (np.array([[1e3], [0], [np.nan], [-1e-30]]) * np.resize(x[::-1], len(x))).astype(program.dtype)
        for other in others:
            f(other, data)
            assert bits(*f(x, data)) == first, seed
        values, grads = f.batch(np.vstack([others, x, others]), data)
        assert bits(values[4], grads[4]) == alone, seed


def one_line(template, size, dtype, *leaves):
    """Each leaf is a kind, a style and a seed."""
    leaves = tuple(Leaf(f"v{k}", "n", *leaf) for k, leaf in enumerate(leaves))
    line = Line("t", "n", template, tuple(leaf.name for leaf in leaves))
    return Program({"n": size}, leaves, (line,), ("t",), True, dtype)


ROUNDED = {
    "a softmax cancels on a kink": (
        one_line("np.maximum(np.log(gr.softmax({0})), 0)", 3, "float64", ("input", "exponents", 1142671062)),
        742452645,
    ),
    "weights cancel, under a power of a negative base": (
        one_line(
            "np.where((t := np.exp(-1 / {0} ** 2)) > 0, np.sqrt(t) * 0.8405615109085507, 1)",
            *(8, "float64", ("input", "ordinary", 1536385723)),
        ),
        742557181,
    ),
    "an adjoint is subnormal": (
        one_line(
            "1 / (1 + (abs({0}) / abs({1})) ** 1.5)",
            *(96, "float32", ("input", "exponents", 1708453346), ("constant", "tiny", 3859712993)),
        ),
        742538903,
    ),
}


@pytest.mark.parametrize("name", ROUNDED)
def test_a_difference_that_rounding_explains_is_no_fault(name):
    assert disagreement(*ROUNDED[name]) is None


@pytest.mark.parametrize(
    ("line", "expected"), [("np.max(np.sin(1e9 * {0}))", True), ("np.max(np.sin(9 * {0}))", False)]
)
def test_only_sines_of_angles_that_rounding_turns_leave_their_largest_open(line, expected):
    assert (
        picks_among_turned_sines(one_line(line + " + 0 * {0}", 8, "float32", ("input", "ordinary", 0)), 1) == expected
    )


def test_each_of_a_long_tie_may_win_it():
    graph = gr.trace(lambda x: np.max(np.log(x)), 65)
    judge = Judge(graph, "float64", lambda f, more=(): f(np.full(65, 2.0), more[: len(graph.operands)])[1], True)
    assert not any(judge.fault(slopes / 2, Tally()) for slopes in np.eye(65))
    assert judge.fault(10 * np.eye(65)[0], Tally())


@pytest.mark.parametrize(("at", "passing"), [(1.0, [np.inf]), (0.5, [])])
def test_only_an_infinite_value_excuses_an_infinite_slope(at, passing):
    line = f"np.where((t := np.arctanh({at} + ({{0}} - gr.stop_gradient({{0}})))) > 0, np.sqrt(t), 0)"
    program = one_line(line, 1, "float64", ("input", "whole", 0))
    judge = Judge(program.graph, "float64", comparing.methods(program, 0)["jacobian"], has_slopes=True)
    judge.infinite = is_infinite(program, 1)
    assert [slope for slope in (np.inf, 1e300) if not judge.fault(np.array([slope]), Tally())] == passing


def test_a_negative_base_does_not_excuse_an_error():
    program = one_line("{0} ** 2", 8, "float64", ("input", "ordinary", 0))
    judge = Judge(program.graph, "float64", comparing.methods(program, 0)["call"], has_slopes=True)
    assert judge.fault(judge.plain * (1 + 1e-9), Tally()).startswith("number 0 of 9")


def test_a_pole_on_one_side_excuses_only_its_own_infinity():
    graph = gr.trace(lambda x: (t := np.sqrt(np.maximum(-x[0], 0))) * np.sqrt(t), 1)
    judge = Judge(graph, "float64", lambda f, more=(): f(np.zeros(1), np.array(more[: len(graph.operands)]))[1], True)
    assert gr.compile(graph)([0.0])[1] == [-np.inf]
    excused = [slope for slope in (-np.inf, np.inf, -1.0) if not judge.fault(np.array([slope]), Tally())]
    assert excused == [-np.inf]


def excused(fn, x, slopes, dtype="float64"):
    """Those that the judge lets pass for the slope of `fn` at `x`."""
    graph = gr.trace(lambda x: np.sum(fn(x)), 1)
    judge = Judge(graph, dtype, lambda f, more=(): f([x], more[: len(graph.operands)])[1].astype(float), True)
    return [slope for slope in slopes if not judge.fault(np.array([slope]), Tally())]


@pytest.mark.parametrize(("power", "passing"), [(0.125, [np.nan]), (0.75, [])])
def test_a_cusp_beside_a_stopped_value_excuses_nan(power, passing):
    assert excused(lambda x: (abs(x - gr.stop_gradient(x)) ** power) ** 2, 0.3, [np.nan]) == passing


@pytest.mark.parametrize(("term", "jumping"), [("np.arctan2({0}, {0})", True), ("abs({0}) ** 0.5", False)])
def test_a_small_jump_in_a_large_sum_is_seen(term, jumping):
    program = one_line(f"1000 + {term}", 8, "float64", ("input", "whole", 0))
    assert any((program.flat("input", point) == 0).any() for point in range(3))
    assert jumps(program, 3) == jumping


@pytest.mark.parametrize(
    ("template", "shows"),
    [
        ("np.arctan2(np.max(0 * {0}), -1) + {0}", True),
        ("np.arctan2(np.max(0 * abs({0})), -1) + {0}", False),
        ("np.max(0 * {0}) / {0}", False),
    ],
)
def test_only_a_choice_between_both_zeros_goes_by_order(template, shows):
    assert shows_a_zero_by_order(one_line(template, 8, "float64", ("input", "ordinary", 0)), 3) == shows


def test_a_large_slope_is_no_pole():
    assert excused(lambda x: x * x, 1e100, [2e100, np.inf, np.nan]) == [2e100]


def test_the_floats_branch_excuses_only_its_own_slope():
    slopes = [3.0, 3.000001, 1.5, -3.0, np.inf, np.nan]
    assert excused(lambda x: 3 * np.minimum(np.linalg.norm(x), 2e-306), 6e-306, slopes) == [3.0]


def test_the_floats_sine_of_a_huge_number_excuses_only_its_own_slope():
    x, mp = 1.5e154, oracle.mp
    power = np.sin(165.0**53)
    true = float(2 * x * power * (1 + mp.mpf(x) ** 2) ** (mp.mpf(power) - 1))
    slopes = [true, true * (1 + 1e-9), -true, np.nan]
    assert excused(lambda x: (1 + x * x) ** np.sin((0 * gr.stop_gradient(x) + 165) ** 53), x, slopes) == [true]


def test_a_pole_that_rounding_meets_excuses_no_finite_slope():
    def fn(x):
        return np.log(1 / (1 + np.exp(-np.where((t := special.gammaln(x * 1e19 + 0.3)) < 0, 80, t))))

    assert excused(fn, -0.5, [1.0, 1e30, np.nan], "float32") == [np.nan]


def test_rows_that_cancel_excuse_only_their_rounding():
    graph = gr.trace(lambda x, t: np.sqrt(x[0] * x[0] + t[0]), 1, 1)

    def total(f, more=()):
        return f.sum([1e200], [[1, *more[: len(graph.operands)]]] * 2, [0.5, -0.5])[1]

    judge = Judge(graph, "float64", total, has_slopes=True)
    assert [slope for slope in (1e-16, 1e-14) if not judge.fault(np.array([slope]), Tally())] == [1e-16]


@pytest.mark.parametrize(("angle", "passing"), [(0.5, []), (4e25, [0.5])])
def test_rows_that_cancel_may_each_round_a_huge_angle_their_own_way(angle, passing):
    graph = gr.trace(lambda x, t: np.sin(x[0] * t[0]) / t[0], 1, 1)

    def total(f, more=()):
        return f.sum([1], [[angle, *more[: len(graph.operands)]]] * 2, [0.5, -0.5])[1]

    judge = Judge(graph, "float32", total, has_slopes=True)
    assert [slope for slope in (0.5, 3) if not judge.fault(np.array([slope]), Tally())] == passing


def test_the_oracle_takes_erfc_far_out():
    answer = oracle.evaluate(gr.trace(lambda x: gr.erfc(x[0]) + gr.erfc(-x[0]), 1), [1e300])
    assert (answer.value, answer.grad) == (2, [0])


def test_zero_data_at_a_pole_excuse_only_the_limit():
    graph = gr.trace(lambda x, t: np.where(x[0] / t[0] > 0, np.log(x[0] / t[0]), 0), 1, 1)
    judge = Judge(graph, "float64", lambda f, more=(): f([4.0], [0, *more[: len(graph.operands)]])[1], True)
    assert judge.fault(np.array([0.25]), Tally())
    judge.undefined = True
    assert [slope for slope in (0.25, 0.2500001, -0.25, 1.0) if not judge.fault(np.array([slope]), Tally())] == [0.25]


@pytest.mark.parametrize("method", ["jvp", "sparse_jacobian", "hvp", "hessian", "sparse_hessian"])
def test_a_small_error_in_a_derivatives_graph_is_found(monkeypatch, method):
    def faulty(self, *args, **named):
        results = right(self, *args, **named)
        return (results[0], results[1] * 1.01) if method == "jvp" else results * 1.01

    right = getattr(Compiled, method)
    monkeypatch.setattr(Compiled, method, faulty)
    assert next(filter(None, (disagreement(draw(seed), seed) for seed in range(40)))).startswith(f"{method} in ")


@pytest.mark.parametrize("method", ["gradient", "gradients", "total", "values", "pullback", "jacobian", "jacobians"])
def test_a_small_error_in_any_method_is_found_and_shrunk(monkeypatch, method):
    def faulty(self, *args):
        results = getattr(Tuned, method)(self, *args)
        last = results[-1] if isinstance(results, tuple) else results
        last.flat[np.abs(last).argsort(axis=None)[:1]] *= 1 + 1e5 * np.finfo(last.dtype).eps
        return results

    never = property(lambda self: None, lambda self, program: None)  # a direct call would miss the faulty method
    monkeypatch.setattr(comparing, "Tuned", type("Faulty", (Tuned,), {method: faulty, "direct": never}))
    seed = next(seed for seed in range(40) if len(draw(seed).lines) > 2 and disagreement(draw(seed), seed))
    shrunk = smallest(draw(seed), lambda program: program.simpler(), lambda program: disagreement(program, seed), 60)
    assert len(shrunk.lines) == 1
