"""numpy's and scipy's elementwise functions, traced once and then run at hard points, on each of our engines."""

import itertools
import math
from functools import partial
from math import inf, nan

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import gradrace as gr
from gradrace.conformance.oracle import mp

OURS = ["rust-tuned", "rust", "c", "python-naive", "python-indexed", "rust-dyn", "rust-graph", "numpy-dynamic", "wasm"]
SIZES = [
    0,
    1e-300,
    1e-9,
    0.1,
    0.25,
    0.49999999999999994,
    0.5,
    0.75,
    1,
    1.5,
    2,
    2.5,
    3,
    7.25,
    40,
    1e6 + 0.5,
    2.0**52 + 1,
]
HARD = np.array([*SIZES, *-np.array(SIZES), inf, -inf, nan])

EXACT = [np.ceil, np.trunc, np.fix, np.rint, np.round, np.sign, np.signbit, np.isfinite, np.isnan, np.isinf, np.fabs]
EXACT += [np.isposinf, np.isneginf, np.nan_to_num, np.real, np.imag, partial(np.round, decimals=1)]
EXACT += [partial(np.round, decimals=-1), partial(np.nan_to_num, nan=2, posinf=3, neginf=-4), lambda x: np.modf(x)[1]]
SMOOTH = [np.tan, np.arcsin, np.arccos, np.arctan, np.sinh, np.cosh, np.arcsinh, np.arccosh, np.arctanh, np.log2]
SMOOTH += [np.log10, np.exp2, np.cbrt, np.sinc, np.deg2rad, np.rad2deg, np.radians, np.degrees]
SMOOTH += [
    getattr(special, name)
    for name in ["expit", "log_expit", "logit", "erfinv", "erfcinv", "ndtr", "log_ndtr", "ndtri", "entr"]
]
SMOOTH += [special.gamma, special.gammaln, special.loggamma, special.psi]
EXACT_OF_TWO = [np.fmax, np.fmin, np.heaviside, np.copysign, np.logical_xor, np.isclose]
SMOOTH_OF_TWO = [np.hypot, np.logaddexp2, special.xlogy, special.xlog1py, special.rel_entr]


def name(function):
    return getattr(function, "func", function).__name__


def run(function, *operands, engine="rust-tuned", dtype="float64"):
    """Its values and slopes at each point."""
    return gr.compile(gr.trace(lambda x: function(*x), len(operands)), engine, dtype).batch(np.stack(operands, 1))


@np.errstate(all="ignore")
def expected(function, *operands):
    return function(*operands) * 1.0


@pytest.mark.parametrize("engine", OURS)
def test_steps_and_choices_are_numpys_to_the_bit(engine):
    pairs = np.array([*itertools.product(HARD[::2], HARD[1::2]), *zip(HARD, HARD, strict=True)]).T
    for function in EXACT + EXACT_OF_TWO:
        operands = pairs if function in EXACT_OF_TWO else [HARD]
        assert_array_equal(run(function, *operands, engine=engine)[0], expected(function, *operands), name(function))


@pytest.mark.parametrize("function", [np.ceil, np.trunc, np.rint])
def test_rounding_keeps_the_sign_of_a_zero(function):
    x = np.array([-0.3, -0.0, 0.0, 0.3])
    assert_array_equal(np.signbit(run(function, x)[0]), np.signbit(function(x)))


@pytest.mark.parametrize("engine", OURS)
def test_smooth_functions_have_numpys_values_at_poles_and_outside_their_domains(engine):
    for function in SMOOTH:
        x = (
            HARD[np.isfinite(HARD) | np.isnan(HARD)]
            if function in (special.gamma, special.psi, special.gammaln)
            else HARD
        )
        got, want = run(function, x, engine=engine)[0], expected(function, x)
        finite = np.isfinite(want)
        assert_allclose(got[finite], want[finite], 1e-12, 1e-15 * (function is np.sinc), err_msg=name(function))
        assert not np.isfinite(got[~finite]).any(), name(function)
        assert not (got[~finite] == -want[~finite]).any(), name(function)


@pytest.mark.parametrize("function", SMOOTH_OF_TWO, ids=name)
def test_functions_of_two_have_numpys_values(function):
    finite = HARD[np.isfinite(HARD)]
    a, b = np.array([*itertools.product(finite, finite)]).T
    assert_allclose(run(function, a, b)[0], expected(function, a, b), 1e-12, 1e-14)


@pytest.mark.parametrize("function", SMOOTH + SMOOTH_OF_TWO + [special.beta, np.fmod, np.fmax, np.copysign], ids=name)
def test_slopes_are_those_of_differences(function):
    n, rng = getattr(function, "nin", 1), np.random.default_rng(0)
    for x in rng.uniform(0.05, 0.95, (3, n)) + (function is np.arccosh):
        gr.gradcheck(lambda x: function(*x), x)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("engine", ["rust-tuned", "rust", "c", "wasm"])
def test_remainders_are_exact(engine, dtype):
    rng, n = np.random.default_rng(0), 3000
    y = rng.choice([-1, 1], n) * np.where(np.arange(n) % 2, rng.integers(1, 40, n) / 10, 2 ** rng.uniform(-30, 30, n))
    quotient = rng.choice([-1, 1], n) * 2 ** rng.uniform(-8, 65, n)
    x, y = (y * np.where(np.arange(n) % 3, np.round(quotient), quotient)).astype(dtype), y.astype(dtype)
    for function in (np.mod, np.fmod):
        assert_array_equal(run(function, x, y, engine=engine, dtype=dtype)[0], function(x, y))
    few = abs(quotient) < 2**20
    assert_array_equal(run(np.floor_divide, x, y, engine=engine, dtype=dtype)[0][few], (x // y)[few])
    slopes = run(np.mod, x, y, engine=engine, dtype=dtype)[1]
    assert_array_equal(slopes[few], np.stack([np.ones(n), -(x // y)], 1)[few])


@pytest.mark.parametrize("engine", ["rust-tuned", "rust"])
def test_a_quotient_too_large_to_take_off_exactly_gives_nan_and_no_slope(engine):
    values, slopes = run(np.mod, [1e30, 0.5], [7.0, 0.0], engine=engine)
    tall = gr.compile(gr.trace(lambda x: np.tile(x % 0, 40), 1), engine).jacobian([0.5])
    assert np.isnan(values).all() and np.isnan(slopes[:, 0]).all() and np.isnan(tall).all()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("engine", ["rust-tuned", "rust", "c", "wasm"])
def test_whole_logarithms_roots_and_powers_are_exact(engine, dtype):
    k, of = np.arange(-10.0, 11), partial(run, engine=engine, dtype=dtype)
    assert_array_equal(of(np.log10, 10**k)[0], k)
    assert_array_equal(of(np.log2, 2 ** (12 * k))[0], 12 * k)
    assert_array_equal(of(np.exp2, 12 * k)[0], 2 ** (12 * k))
    assert_array_equal(of(np.cbrt, (10 * k) ** 3)[0], 10 * k)


@pytest.mark.parametrize(
    ("function", "exact", "low", "high"),
    [
        (special.ndtr, mp.ncdf, -37, 8),
        (special.log_expit, lambda x: -mp.log1p(mp.exp(-x)), -700, 700),
        (np.exp2, lambda x: 2**x, -1000, 1000),
    ],
)
def test_tails_keep_their_digits(function, exact, low, high):
    x = np.linspace(low, high, 41)
    values, slopes = run(function, x)
    with mp.workdps(340):
        assert_allclose(values, [float(exact(mp.mpf(v))) for v in x], 1e-12)
        assert_allclose(slopes[:, 0], [float(mp.diff(exact, v)) for v in x], 1e-12)


def test_xlogy_has_the_slope_of_the_logarithm_where_x_is_zero():
    values, slopes = run(special.xlogy, [0, 0], [3, 0])
    assert values.tolist() == [0, 0] and slopes[0] == pytest.approx([math.log(3), 0]) and not np.isfinite(slopes[1, 0])


@pytest.mark.parametrize("engine", ["rust-tuned", "rust"])
def test_xlogy_of_zero_counts_passes_no_slope(engine):
    f = gr.value_and_grad(lambda p, counts: special.xlogy(counts, p).sum(), engine=engine)
    value, grad = f([0.0, 0.5], [0, 3])
    assert value == pytest.approx(3 * math.log(0.5)) and grad.tolist() == [0, 6]


def test_an_entropy_has_finite_slopes_where_a_share_underflows():
    f = gr.value_and_grad(lambda x: special.entr(gr.softmax(x)).sum())
    assert_allclose(f([0.0, 1.0, -900.0])[1], [*f([0.0, 1.0])[1], 0])


def test_an_unselected_nan_spoils_no_slope():
    def fn(x, y):
        return np.sum(np.nan_to_num(x * y) + np.fmax(x * y, -5) + np.select([np.isnan(y), y > 1], [x, np.log(y - 1)]))

    assert gr.value_and_grad(fn)([2.0, 3.0], [nan, 0.5])[1].tolist() == [1, 1]


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, n: x[0] * (n % 3) + x[1] * (n // -2) + divmod(7, n)[1],
        lambda x, n: x[0] * ((n % 2 == 0) + (n % 3 == 0)),
        lambda x, n: x[0] * (np.sign(n) + np.ceil(n) + np.round(n, -1) + np.fmod(n, 4) + np.nan_to_num(n)),
        lambda x, n: x[0] * (round(x[1]) + math.ceil(x[1]) + math.trunc(-x[1]) + 2 % x[1] + x[1] // 0.1) + n,
    ],
)
@pytest.mark.parametrize("kind", [int, float, np.int64, np.float64])
def test_integers_and_pythons_numbers_round_as_they_do_untraced(fn, kind):
    f, x = gr.value_and_grad(fn), np.array([0.7, 2.5])
    for n in map(kind, (5, 6, -7, 15, 25)):
        assert f(x, n)[0] == pytest.approx(fn(x, n))


@pytest.mark.parametrize(
    ("code", "later"),
    [
        ("7 % d + 7 // d + np.fmod(7, d) + d % 0", [0, 2, -3]),
        ("np.rint(d) + np.round(d)", np.float32([0.5, 1.5, 2**23 + 1])),
        *((f"np.{name}(d) + d", [True, False, True]) for name in ("fabs", "square", "conjugate", "round")),
        ("(d ^ (x > 1)) + 2 * ((x[0] > 0) ^ d[0]) + 4 * (True ^ d)", [True, False, True]),
        ("((d ^ 1) + d) * 2 + ((x > 1) ^ (x > 2))", [1, 0, 1]),
    ],
)
@np.errstate(divide="ignore")
def test_data_of_other_types_give_numpys_values(code, later):
    fn = eval(f"lambda x, d: x * ({code})")
    f, x, later = gr.value_and_grad(fn), np.array([0.5, 1.5, 2.5]), np.array(later)
    for d in (np.ones_like(later), later):
        assert_array_equal(f.value(x, d), fn(x, d))


def test_a_relative_entropy_keeps_its_digits_where_its_operands_are_near():
    rng = np.random.default_rng(0)
    y = 10 ** rng.uniform(-9, 12, 100)
    x = y * (1 + rng.choice([-1, 1], 100) * 10 ** rng.uniform(-13, -0.01, 100))
    values, slopes = run(special.rel_entr, x, y)
    logarithms = np.array([mp.log(mp.mpf(a) / b) for a, b in zip(x, y, strict=True)], float)
    assert_allclose(values, x * logarithms, 1e-13)
    assert_allclose(slopes, np.stack([logarithms + 1, -x / y], 1), 1e-12)
    assert not np.isfinite(run(special.rel_entr, [0.0], [0.0])[1][0, 0])


@pytest.mark.parametrize("data", [np.float32([0.3]), np.uint8([3]), np.int16([3])])
def test_a_remainder_of_narrow_data_is_refused(data):
    f = gr.value_and_grad(lambda x, d: np.sum(x * (d % 2)))
    assert f([2.0], [3.5])[0] == 3
    with pytest.raises(TypeError, match="astype"):
        f([2.0], data)


@pytest.mark.parametrize(
    ("fn", "x"),
    [
        (np.sinc, [3.0]),
        (np.sinc, [1e4 + 0.3]),
        (lambda x: special.betaln(*x), [1e5, 2.5]),
        (lambda x: special.beta(*x), [9e5, 2.5]),
    ],
)
def test_the_digits_that_numpy_and_scipy_lose_refuse_no_trace(fn, x):
    assert gr.value_and_grad(fn).value(x) == pytest.approx(fn(np.array(x)), 1e-8, 1e-16)
