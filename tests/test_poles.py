"""In `rust-tuned` a finite derivative is a right one, also where a zero meets a pole."""

import math
from itertools import product
from random import Random

import numpy as np
import pytest
from departures import PLAIN_AT_POLES
from mpmath.ctx_mp import MPContext
from ways import every_way, gradients, tuned

import gradrace as gr
from gradrace.engines._tuned import FEW_SEEDS
from gradrace.graph.ops import DTYPES, TABLE
from gradrace.tracing.array import apply

norm, inf, nan = np.linalg.norm, math.inf, math.nan

#: A function of the inputs and the data, those two, and the gradient.
CASES = {
    # A zero that holds all round the point passes nothing.
    "zero data over a parameter": (lambda p, t: (t[0] / p[0]) ** p[1], [2, 0.6], [0], [0, 0]),
    "the same in logarithms": (lambda p, t: np.exp(p[1] * (np.log(t[0]) - p[0])), [2, 0.6], [0], [0, 0]),
    "zero data under a root": (lambda x, t: np.sqrt(t[0] * x[0]) + x[0], [3], [0], [1]),
    "zero data before a root": (lambda x, t: t[0] * np.sqrt(x[0]) + x[0], [0], [0], [1]),
    "zero data in a dot product": (lambda x, t: np.sqrt(t @ x) + x[0], [3, 4], [0, 0], [1, 0]),
    "a zero constant": (lambda x, t: np.log(0 * x[0] + x[1]) ** -1 + x[0], [3, 0], [], [1, -inf]),
    "x - x": (lambda x, t: np.sqrt(np.sin(x[0]) - np.sin(x[0])) + x[0], [3], [], [1]),
    "x / x": (lambda x, t: np.exp(-1 / np.log(x[0] / x[0]) ** 2) + x[0], [3], [], [1]),
    "x + -x": (lambda x, t: np.sqrt(x[0] + -x[0]) + x[0], [3], [], [1]),
    "a root less itself": (lambda x, t: np.sqrt(x[0]) - np.sqrt(x[0]) + x[0], [0], [], [1]),
    "a parameter over zero data": (lambda p, t: 1 / (1 + (p[0] / t[0]) ** p[1]), [1.5, 0.3], [0], [0, 0]),
    "zero data to a power": (lambda p, t: np.exp(-(t[0] ** -p[0])), [1.5], [0], [0]),
    "zero data beside a pole": (lambda x, t: 1 / (1 / x[0] + 2 / t[0]), [0], [0], [0]),
    "an infinite bound": (lambda p, t: gr.erf((t[0] - p[0]) / p[1]) + p[0], [1, 2], [inf], [1, 0]),
    "a row that is all masked": (lambda x, t: x[0] + 1 / np.log(np.sum(np.exp(x + t))), [1, 2], [-inf, -inf], [1, 0]),
    "a dose of zero": (lambda p, t: p[0] / (1 + np.exp(p[1] * (np.log(p[2]) - np.log(t[0])))), [2, 1, 1], [0], [0] * 3),
    "a step with no width": (lambda p, t: 1 / (np.exp((t[0] - p[0]) / p[1]) + 1), [1, 0], [2], [0, 0]),
    "a Richards curve at its end": (lambda p, t: p[0] / (1 + np.exp(p[1] * t[0])) ** p[2], [1, 1, 0.5], [inf], [0] * 3),
    # Norms take the middle of their kink.
    "a norm": (lambda x, t: norm(x) + x[0], [0, 0], [], [1, 0]),
    "a 3-norm": (lambda x, t: norm(x, 3) + x[0], [0, 0], [], [1, 0]),
    "a norm by hand": (lambda x, t: np.sqrt(np.sum(x**2)) + x[0], [0, 0], [], [1, 0]),
    "a power of a norm": (lambda x, t: norm(x) ** 1.5, [0, 0], [], [0, 0]),
    "a standard deviation": (lambda x, t: x.std() + x[0], [2, 2, 2], [], [1, 0, 0]),
    "a distance to data": (lambda x, t: norm(x - t) + x[1], [1, 2], [1, 2], [0, 1]),
    "the norm of a root": (lambda x, t: norm(np.sqrt(x)) ** 2, [0], [], [1]),
    # A computed zero gives the limit.
    "a root, squared": (lambda x, t: np.sqrt(x[0]) ** 2, [0], [], [1]),
    "the same in a branch": (lambda x, t: np.where(x[0] >= 0, np.sqrt(x[0]) ** 2, 0), [0], [], [1]),
    "the same under a maximum": (lambda x, t: np.maximum(np.sqrt(x[0]) ** 2, -1), [0], [], [1]),
    "the same from above": (lambda x, t: np.sqrt(1 - x[0]) ** 2, [1], [], [-1]),
    "the cosine of a root": (lambda x, t: np.cos(np.sqrt(x[0])), [0], [], [-0.5]),
    "slopes that cancel": (lambda x, t: np.exp(np.sqrt(x[0])) - np.sqrt(x[0]), [0], [], [0.5]),
    "a root of a power": (lambda x, t: ((x[0] ** 3) ** (1 / 6)) ** 2, [0], [], [1]),
    "terms that cancel outside the domain": (lambda x, t: x[0] + np.exp(np.log(x[0])), [0], [], [2]),
    "a product through logarithms": (lambda p, t: np.exp(np.sum(np.log(p))), [0, 3, 2], [], [6, 0, 0]),
    "the same with two zeros": (lambda p, t: np.exp(np.sum(np.log(p))), [0, 3, 0], [], [0, 0, 0]),
    "parallel resistors": (lambda r, t: 1 / (1 / r[0] + 1 / r[1]), [0, 2], [], [1, 0]),
    "a weight of zero": (lambda w, t: gr.logsumexp(np.log(w) + t), [0, 1], [1, 0], [math.e, 1]),
    "the same in a softmax": (lambda w, t: gr.softmax(np.log(w))[0], [0, 2], [], [0.5, 0]),
    "odds": (lambda p, t: gr.sigmoid(np.log(p[0]) - np.log1p(-p[0])), [1], [], [1]),
    "a state that cannot be reached": (
        lambda p, t: np.logaddexp(np.logaddexp(np.log(t[0] * p[0]), np.log(1 - p[0])), p[1]),
        [1, 0],
        [0],
        [-1, 1],
    ),
    "a kink after a pole": (lambda x, t: abs(np.logaddexp(1.5 * x[0], np.log(x[0]))), [0], [], [2.5]),
    "two shorted resistors": (lambda r, t: 1 / (1 / r[0] + 1 / r[1]), [0, 0], [], [0, 0]),
    "terms of two orders": (lambda x, t: (x[0] ** 3 + x[1]) ** (1 / 3), [0, 0], [], [1, inf]),
    "a tie under a root": (lambda x, t: np.sqrt(np.minimum(x[0], x[1] ** 2)), [0, 0], [], [0, 0]),
    "a Hill curve": (lambda p, t: 1 / (1 + (t[0] / p[0]) ** p[1]), [0, 1], [4], [0.25, 0]),
    "x sqrt(x)": (lambda x, t: x[0] * np.sqrt(x[0]), [0], [], [0]),
    "a smooth term beside a pole": (lambda x, t: np.sqrt(x[0]) ** 2 + np.exp(2 * x[0]), [0], [], [3]),
    "a clipped root, cubed": (lambda x, t: np.sqrt(np.maximum(x[0], 0)) ** 3, [0], [], [0]),
    "a flat function": (lambda x, t: np.exp(-1 / x[0] ** 2), [0], [], [0]),
    "the same through its logarithm": (lambda x, t: np.exp(np.log(np.exp(-1 / x[0] ** 2))) + x[0], [0], [], [1]),
    "a power of infinite data": (lambda x, t: (t[0] ** x[0]) ** 2, [-1], [inf], [0]),
    "a log-normal tail": (lambda x, t: np.exp(-(np.log(x[0]) ** 2)), [0], [], [0]),
    "x over its logarithm": (lambda x, t: x[0] / np.log(x[0]), [0], [], [0]),
    # So does a zero that only underflowed.
    "a Gompertz curve far out": (lambda x, t: np.exp(-np.exp(x[0])), [1000], [], [0]),
    "a tie with itself": (lambda x, t: np.minimum(*[np.exp(-np.exp(x[0])) + np.exp(x[0] - 1000)] * 2), [1000], [], [1]),
    "the same in a reduction": (lambda x, t: np.min((np.exp(-np.exp(x)) + x)[[0, 0, 1]]), [1000, 2000], [], [1, 0]),
    "the same by two branches": (
        lambda x, t: np.minimum(*np.where(x > 0, (y := np.exp(-np.exp(x)) + x)[0], y)),
        *([1000, 2000], [], [1, 0]),
    ),
    "further out": (lambda x, t: np.exp(-np.exp(np.exp(x[0]))), [1000], [], [0]),
    "a sigmoid by hand": (lambda x, t: x[1] / (1 + np.exp(-x[0])), [-800, 2], [], [0, 0]),
    "a softplus by hand": (lambda x, t: np.log(1 + np.exp(x[0])), [800], [], [1]),
    "the logarithm of a tail": (lambda x, t: np.log(gr.erfc(x[0])), [30], [], [-60.033296398756235]),
    "an overflow beside a pole": (
        lambda x, t: np.log(np.exp(x[0]) + np.exp(x[1])) + np.sqrt(x[2]) ** 2,
        *([800, 801, 0], [], [1 / (1 + math.e), 1 / (1 + 1 / math.e), 1]),
    ),
    "a log-sum-exp far out": (lambda x, t: np.log(np.sum(np.exp(x))), [2e15, 4e15], [], [0, 1]),
    "the same below": (lambda x, t: np.log(np.sum(np.exp(x))), [-2e15, -4e15], [], [1, 0]),
    "an overflow in a divisor": (
        lambda x, t: x[0] / np.log(1 + np.exp(x.sum())),
        [200, 600],
        [],
        [3 / 3200, -1 / 3200],
    ),
    "logarithms over zero data": (lambda x, t: np.sum(np.log(x / t)), [1, 2], [0, 0], [1, 0.5]),
    "an angle of two underflows": (lambda x, t: np.arctan2(*np.exp(x)), [-800, -800], [], [0.5, -0.5]),
    "an angle of two overflows": (lambda x, t: np.arctan2(*np.exp(x)), [800, 800], [], [0.5, -0.5]),
    "a phase that has died away, beside a pole": (
        lambda p, t: np.arctan2(*np.exp(-p[0] * t[0]) * np.stack([p[1], 3 - p[1]])) + np.sqrt(p[2]) ** 2,
        *([1, 1, 0], [800], [0, 0.6, 1]),
    ),
    "a quadrupole at its centre": (lambda x, t: x @ x * np.cos(2 * np.arctan2(*x)) + x[0], [0, 0], [], [1, 0]),
    "an angle of zero data": (lambda x, t: np.arctan2(*x * t) + x[0], [1, 2], [0, 0], [1, 0]),
    "a flat pole where tanh rounds to 1": (lambda x, t: np.exp(-(np.log(np.tanh(x[0])) ** -2)), [59], [], [0]),
    # The side of a tie need not be known, if either gives the same.
    "a tie that parts late": (lambda x, t: np.exp(np.log(np.minimum(x[0], np.sin(x[0])))), [0], [], [1]),
    "the same among three": (lambda x, t: np.sqrt(np.max([x[0], np.sin(x[0]), np.tanh(x[0])])) ** 2, [0], [], [1]),
    "the same under a kink": (
        lambda x, t: np.exp(np.sum(np.log(abs(np.min([x, x, np.sin(x)], axis=0))))),
        *([0, 0, 0.5], [], [0, 0, 0]),
    ),
    # With no limit there is no finite number.
    "a late kink that a root lays open": (lambda x, t: abs(x[0] - np.sin(x[0])) ** (1 / 3) + x[0], [0], [], [nan]),
    "the ratio of two infinities": (lambda x, t: norm(x + t), [1, 2], [inf, inf], [nan, nan]),
    "the same in a log-sum-exp": (lambda x, t: np.log(np.sum(np.exp(x + t))), [1, 2], [inf, inf], [nan, nan]),
    "the same with weights": (lambda x, t: np.log(x @ np.exp(t)), [1, 2], [inf, inf], [nan, nan]),
    "the same from zero data": (lambda x, t: norm(x + np.array([3, 4]) / t[0]), [1, 2], [0], [nan, nan]),
    "an infinite slope": (lambda x, t: np.sqrt(np.sqrt(x[0])) * np.sqrt(x[0]), [0], [], [inf]),
    "an angle that jumps": (lambda x, t: np.cos(np.arctan2(*x**4)), [0, 0], [], [nan, 0]),
    "a cusp": (lambda x, t: np.sqrt(norm(x)), [0, 0], [], [nan, nan]),
    "too little is known": (lambda x, t: 1 / np.log(1 + np.exp(3 / x[0])), [0], [], [nan]),
    "too much cancels": (lambda x, t: (x[0] - np.sin(x[0])) ** (1 / 3), [0], [], [nan]),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CASES)
def test_cases_by_every_method(name, dtype):
    fn, x, data, true = CASES[name]
    for way, found in gradients(fn, x, data, dtype):
        np.testing.assert_allclose(found, true, rtol=1e-5 if dtype == "float32" else 1e-12, err_msg=way)


@pytest.mark.parametrize("name", CASES)
def test_cases_side_by_side(name):
    """With so many inputs at poles, limits are first taken along all of them at once."""
    fn, x, data, true = CASES[name]
    graph = gr.trace(lambda v, t: gr.sum([fn(x, t[:-1]) for x in v.reshape(11, -1)]), 11 * len(x), len(data) + 1)
    np.testing.assert_allclose(tuned(graph)(np.tile(x, 11), [*data, 1])[1], np.tile(true, 11), rtol=1e-12)


@pytest.mark.parametrize("engine", ["c", "rust", "python-indexed"])
def test_plain_engines_depart_just_where_it_is_listed(engine):
    def departs(fn, x, data, true):
        f = gr.compile(gr.trace(lambda x, data: fn(x, data[:-1]), len(x), len(data) + 1), engine)
        return not np.allclose(f(x, [*data, 1])[1], true, equal_nan=True)

    assert {name for name, case in CASES.items() if departs(*case)} == set(PLAIN_AT_POLES)


@every_way
def test_a_zero_seed_or_weight_passes_nothing(isa, off):
    roots = tuned(gr.trace(lambda x: np.sqrt(x) * x[::-1], 3), isa, off)
    assert roots.vjp([0, 4, -1], [0, 2, 0])[1].tolist() == [0, 6, 0]
    assert roots.jacobian([0, 4, -1])[1].tolist() == [0, 3, 0]
    term = tuned(gr.trace(lambda x, t: np.log(t[0] * x[0]) * np.sqrt(x[0] - t[0]), 1, 1), isa, off)
    value, grad = term.sum([1], [[0], [0.75], [nan], [2], [1]], [0, 2, 0, 0, 0])
    assert (value, grad[0]) == pytest.approx((math.log(0.75), 1 + 2 * math.log(0.75)))


@every_way
def test_a_tall_jacobian_with_clipped_rows(isa, off):
    t = np.linspace(0, 4, 41)  # one row is at the edge itself
    f = tuned(gr.trace(lambda p, t: np.maximum(p[0] * t - p[1], 0) ** 0.5 * (t * p[0]) ** 0.5, 2, len(t)), isa, off)
    z = np.maximum(t - 2, 0)
    with np.errstate(all="ignore"):
        true = np.where(t >= 2, [(t * t + z * t) / (2 * np.sqrt(z * t)), -t / (2 * np.sqrt(z * t))], 0).T
    np.testing.assert_allclose(f.jacobian([1, 2], t), true, rtol=1e-13)


#: Functions that fall to 0 at minus infinity, and those that grow as an exponential does.
FALLING = [np.exp, gr.sigmoid, gr.softplus, lambda a: 2.0**a, lambda a: 1 + np.expm1(a), lambda a: 1 + np.tanh(a)]
FALLING += [lambda a: 1 - np.tanh(-a), lambda a: 1 - gr.sigmoid(-a), lambda a: gr.erfc(-a), lambda a: 1 + gr.erf(a)]
RISING = [np.exp, np.expm1, lambda a: 2.0**a]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", FALLING)
def test_a_mask_of_minus_infinity_passes_nothing(op, dtype):
    for way, found in gradients(lambda x, t: np.log(np.sum(op(x + t))) + x[0], [1, 2], [-inf, -inf], dtype):
        assert list(found) == [1, 0], way


@pytest.mark.parametrize("op", RISING)
def test_exponentials_of_two_infinities_have_no_ratio(op):
    for fn in (lambda x, t: np.log(np.sum(op(x + t))), lambda x, t: np.log(x @ op(x[0] * t))):
        for way, found in gradients(fn, [1, 2], [inf, inf], "float64"):
            assert not np.isfinite(found).any(), way


#: Sums of terms, each from the inputs and one number of data, and a number that makes its term vanish.
MASKED = [
    (lambda p, t: np.sum((1 + np.exp(p[0] + t)) ** -p[1]), inf),
    (lambda p, t: gr.logsumexp(np.log(p[0] / np.exp(p[1] * t))), inf),
    (lambda p, t: gr.logsumexp(np.log(np.exp(-np.exp(p[0] * t)))), 1300),
    (lambda p, t: gr.softmax(np.log(gr.softmax(p[0] * np.arange(len(t)) + t)) * p[1])[0], -inf),
    (lambda p, t: gr.logsumexp(np.log(gr.softmax(p[0] * np.arange(len(t)) + t)) * 0.8 + p[1]), -inf),
    (lambda p, t: np.sum(np.sqrt(gr.softmax(-np.exp(p[0] * t)))) * p[1], inf),
    (lambda p, t: np.sum(np.sqrt(gr.softmax(-((1 + np.exp(p[0] + t)) ** 1.3)))) * p[1], inf),
]


@pytest.mark.parametrize(("fn", "mask"), MASKED)
def test_a_term_that_vanishes_behind_a_logarithm_leaves_the_others_their_slopes(fn, mask):
    true = gr.compile(gr.trace(fn, 2, 2), "rust")([0.7, 2], [1, 0.5])[1]
    for way, found in gradients(fn, [0.7, 2], [1, 0.5, mask], "float64"):
        np.testing.assert_allclose(found, true, rtol=1e-12, err_msg=way)


@pytest.mark.parametrize(("dtype", "far"), [("float32", 55), ("float64", 400)])
@pytest.mark.parametrize("pole", [0, 1])
def test_a_small_angle_keeps_the_slope_of_its_long_side(dtype, far, pole):
    def fn(x, t):
        return np.log(np.arctan2(x[0], np.exp(x[1]))) + np.sqrt(x[2]) ** 2

    for way, found in gradients(fn, [1, far, 1 - pole], [], dtype):
        np.testing.assert_allclose(found, [1, -1, 1], rtol=1e-5 if dtype == "float32" else 1e-12, err_msg=way)


@pytest.mark.parametrize(
    ("fn", "x", "true"),
    [
        (lambda x, t: np.arctan2(t[0], 1 / x[0]), [0], [3]),
        (lambda x, t: np.arctan2(1 / (t[0] * x[0]), 1), [0], [-3]),
        (lambda x, t: np.log(np.exp(x[0]) ** x[1]), [-800, 2], [2, -800]),
    ],
)
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_slope_that_is_zero_only_at_the_point_does_not_last(fn, x, true, dtype):
    for way, found in gradients(fn, x, [3], dtype):
        np.testing.assert_allclose(found, true, rtol=1e-5 if dtype == "float32" else 1e-12, err_msg=way)


@pytest.mark.parametrize("op", [op for op in TABLE if op not in ("softmax", "kink")])
def test_the_tables_rules_give_the_slopes_of_a_call_at_poles(op):
    """A tall Jacobian comes from the table's rules, and a call from the kernels."""
    n = TABLE[op].arity or 2
    inner = [lambda a: 1 / a, np.log, np.sqrt, lambda a: np.exp(a + 800), lambda a: np.exp(a - 800)]
    for before, after, position, c, moves in product(inner, [np.square, np.log], range(n), [2, -2, 0], [True, False]):

        def fn(x, t, before=before, after=after, position=position, moves=moves):
            return after(apply(op, *[before(x[0]) if k == position else x[1] if moves else t[0] for k in range(n)]))

        value, true = tuned(gr.trace(fn, 2, 1))([0, c], [c])
        tall = tuned(gr.trace(lambda x, t, fn=fn: [fn(x, t), *[x[0]] * FEW_SEEDS], 2, 1))
        found = tall.jacobian([0, c], [c])[0]
        known = ~np.isnan([found, true, [value] * 2]).any(axis=0)
        np.testing.assert_allclose(found[known], true[known], 1e-12, err_msg=str((position, c, moves)))


def test_a_tangent_that_underflows_may_join_a_pole():
    graph = gr.trace(lambda x, t: [(x[0] * t[0] * t[0] + x[0] * np.sqrt(x[0])) * t[1]] * (FEW_SEEDS + 1), 1, 2)
    np.testing.assert_allclose(tuned(graph).jacobian([0], [1e-170, 1e190])[0], [1e-150], 1e-12)


@pytest.mark.parametrize("factor", [1, 1e-8, 1e-16, 1e-267])
def test_the_logarithm_of_a_masked_share_stays_infinite_under_a_small_factor(factor):
    def fn(x, t):
        return gr.softmax([x[0], x[1], np.log(gr.softmax([t[0] + x[1], x[0], x[1]])[0]) * t[1]])[0]

    slope = math.e / (1 + math.e) ** 2
    for way, found in gradients(fn, [0, 1], [-inf, factor]):
        np.testing.assert_allclose(found, [slope, -slope], 1e-12, err_msg=way)


def test_a_maximum_that_is_nan_has_no_slope():
    assert np.isnan(tuned(gr.trace(np.max, 3))([1, nan, 2])[1]).all()


def test_a_pole_that_ties_among_many_has_the_slope_of_its_own_axis():
    assert not tuned(gr.trace(lambda x: np.min(1 / np.log(abs(x)) ** 2), 12))(np.zeros(12))[1].any()


#: Ways to the square of a number that stands still, from that number in `x` and in `t`, and from its inverse `r`.
SQUARES = [
    lambda x, t, r: t * t,
    lambda x, t, r: gr.stop_gradient(x * x),
    lambda x, t, r: np.floor(x**2),
    lambda x, t, r: 1 / (r * r),
    lambda x, t, r: np.exp(2 * np.log(t)),
    lambda x, t, r: np.where(t > 0, t**2, 0),
]
#: Functions that are infinite if an operand is, and their gradients.
GROWING = [
    (norm, lambda v: v / mp.norm(v)),
    (lambda v: np.sum(v * v) ** 0.5, lambda v: v / mp.norm(v)),
    (lambda v: np.sqrt(np.sum(v)) ** 2, lambda v: [1] * len(v)),
    (lambda v: np.log1p(np.sum(v)) * np.sum(v), lambda v: [1 + mp.ln(sum(v))] * len(v)),
]


@pytest.mark.parametrize("dtype", DTYPES)
def test_drawn_values_that_overflow_keep_their_size(dtype):
    rng, n_overflows, edge = Random(0), set(), math.sqrt(np.finfo(dtype).max)
    for _ in range(150):
        (fn, true), squares = rng.choice(GROWING), rng.choices(SQUARES, k=3)
        x = np.array([edge * rng.choice([0.7, 1.5, 4]) * rng.uniform(1, 1.2) for _ in squares], dtype)
        n_overflows.add(int(np.sum(x > edge)))

        def model(x, data, fn=fn, squares=squares):
            return fn(x + np.stack([square(x[k], data[k], data[3 + k]) for k, square in enumerate(squares)]))

        found = tuned(gr.trace(model, 3, 6), dtype=dtype)(x, [*x, *1 / x])[1]
        expected = np.array(list(true(mp.matrix([mp.mpf(float(a)) ** 2 for a in x]))), float)
        np.testing.assert_allclose(found, expected, rtol=1e-4 if dtype == "float32" else 1e-12)
    assert n_overflows == {0, 1, 2, 3}


UNARY = ["sqrt({})"] * 4 + ["log({})", "exp({})", "(1 / {})", "({} ** 2)"] * 2 + ["({} ** 3)", "({} ** 0.25)", "(-{})"]
UNARY += [f"{op}({{}})" for op in ("sin", "cos", "tanh", "erf", "erfc", "sigmoid", "softplus", "expm1", "log1p")]
BINARY = ["({} * {})", "({} + {})"] * 2 + ["({} - {})", "({} / {})", "logsumexp([{}, {}])", "softmax([{}, {}])[0]"]

mp = MPContext()
mp.dps = 400
STEP = 1 + mp.mpf(1e-30)


def real(function, largest=1e200):
    def checked(a):
        if abs(a) > largest:
            raise OverflowError
        return function(a)

    return checked


exp = real(mp.exp)
PRECISE = {name: real(getattr(mp, name)) for name in ("exp", "sin", "cos", "tanh", "erf", "expm1")}
PRECISE |= {"sqrt": mp.sqrt, "log": mp.ln, "log1p": mp.log1p, "erfc": real(mp.erfc, 1e100)}
PRECISE |= {"sigmoid": lambda a: 1 / (1 + exp(-a)), "softplus": lambda a: mp.log1p(exp(a))}
PRECISE |= {"logsumexp": lambda a: mp.ln(exp(a[0]) + exp(a[1])), "softmax": lambda a: [1 / (1 + exp(a[1] - a[0]))]}


def formula(rng, depth):
    if not depth:
        return rng.choice(["x", "x", "x", "y", "y", "(1 + x)", "(1 - y)", "(2 * x)"])
    template = rng.choice(UNARY if rng.random() < 0.6 else BINARY)
    return template.format(*(formula(rng, rng.choice([depth - 1, rng.randrange(depth)])) for _ in range(2)))


def slopes_nearby(source, point, value, k):
    """By differences, at two distances on each side where the function is real and tends to its value."""

    def f(x, y):
        made = []

        def noted(function):
            return lambda a: made.append(function(a)) or made[-1]

        result = eval(source, {name: noted(function) for name, function in PRECISE.items()} | {"x": x, "y": y})
        if any(isinstance(number, mp.mpc) for number in [result, *made]):
            raise ValueError
        return result

    def slope(distance):
        here, there = (
            f(*(mp.mpf(at) + (i == k) * d for i, at in enumerate(point))) for d in (distance, distance * STEP)
        )
        if abs(here - value) > 0.02 * (1 + abs(value)):
            raise ValueError
        return float((there - here) / (distance * (STEP - 1)))

    for side in (1, -1):
        try:
            yield slope(side * mp.mpf(1e-40)), slope(side * mp.mpf(1e-80))
        except (ArithmeticError, ValueError, TypeError):
            continue


def verdicts(seed):
    """For each slope of a drawn formula at a pole: its limit if there is one, and what two engines give."""
    rng = Random(seed)
    source, point = formula(rng, rng.randint(2, 4)), rng.choice([(0, 0), (0, 1), (0, 2), (0, 2)])
    graph = gr.trace(lambda v: eval(source, {**vars(gr), "x": v[0], "y": v[1]}), 2)
    (value, found), plain = tuned(graph)(point), gr.compile(graph, "rust")(point)[1]
    for k in range(2 if math.isfinite(value) else 0):
        if not (sides := list(slopes_nearby(source, point, value, k))):
            continue
        far, near = np.transpose(sides)
        yield f"slope {k} of {source} at {point}", far, near, found[k], plain[k]


@np.errstate(all="ignore")
def test_drawn_formulas_give_their_limit_or_no_finite_number():
    mended = 0
    for seed in range(600):
        for what, far, near, found, plain in verdicts(seed):
            if np.allclose(far, near, rtol=1e-7, atol=1e-7):
                inside = near.min() - 1e-6 * (1 + abs(found)) <= found <= near.max() + 1e-6 * (1 + abs(found))
                assert inside or not math.isfinite(found), f"{what} is {found}, not {near}"
                assert inside or not np.allclose(plain, near), f"{what} is {found}, and {plain} on a plain engine"
                mended += inside and not np.allclose(plain, near)
            elif np.all(np.abs(near) > 1e3 * np.maximum(np.abs(far), 1)):
                assert not math.isfinite(found), f"{what} is {found}, and grows without bound"
    assert mended > 20
