"""A call gives what the function gives untraced, or it is refused."""

import collections
import contextlib
import itertools
import math
import random
import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from tracing import traces

import gradrace as gr

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")

X = np.array([2.5, 1.25, 0.0, -0.75])
GIVEN = {
    "k": np.array([3, 0, 2, 1]),
    "flags": np.array([1, 0, 1, 1]),
    "small": np.array([3, 200, 7, 100], np.uint8),
    "stamps": 1_800_000_000_000_000_000 + np.array([0, 100, 300, 700]),
    "a": np.array([True, True, False, False]),
    "b": np.array([True, False, True, False]),
    "n": 3,
    "yes": True,
    "single": np.array([0.1, 0.7, 1.3, 2.9], np.float32),
    "s": pd.Series([1.0, 3, 2, 7]),
    "turned": pd.Series([1.0, 3, 2, 7])[::-1],
    "gappy": pd.Series([1.0, np.nan, 2, 7]),
    "frame": pd.DataFrame(np.arange(16.0).reshape(4, 4) ** 1.5),
    "M": np.matrix(np.arange(16.0).reshape(4, 4)),
}
NAMES = {"np": np, "math": math, "gr": gr, "special": special, "Pair": collections.namedtuple("Pair", "a b")}


def both_ways(code):
    """The code as a function that takes what it uses as data, and as one that closes over it."""
    *statements, result = code.split("; ")
    used = [name for name in GIVEN if name in compile("\n".join([*statements, result]), "", "exec").co_names]
    for parameters in {tuple(used), ()}:
        names = NAMES | GIVEN
        exec(f"def fn(x, {', '.join(parameters)}):\n " + "\n ".join([*statements, f"return {result}"]), names)
        yield names["fn"], [GIVEN[name] for name in parameters]


def cases(text):
    return [case for line in text.strip().splitlines() for case in line.strip().split("  ,  ")]


RIGHT = cases("""
    x * ((x > 0) + (x > 2))  ,  x[0] * ((x[0] > 0) + (x[0] > 2))  ,  x * (a + b)  ,  x * (a + (x > 2))
    x * ((x > 0) * 1 + (x > 2))  ,  x * ((x > 0).astype(int) + (x > 2))  ,  x * (a.astype(float) + b)
    x * (a * b + b)  ,  x * (yes + yes)  ,  x[1:] * np.diff(a)  ,  x * np.logical_or.accumulate(x)
    x * sum(x > 0)  ,  x * np.sum(x > 0)  ,  x * np.sum([x[0] > 0, x[1] > 0])  ,  x * np.asarray(x > 0).sum()
    x * np.cumsum(x > 0)  ,  x * (x > 0).cumsum()  ,  x * np.add(x > 0, x > 2, dtype=float)  ,  x * (a @ a)
    x * (np.prod(x > -1) + np.prod(x > -2))  ,  x * ((x > 0) @ (x > 1))  ,  x[1:] * np.diff(x > 1)
    y = np.zeros_like(x); y[:] = x > 0; y + y  ,  y = np.zeros_like(x); y[0] = x[0] > 0; y[0] + y[0]
    y = np.zeros_like(a); y += a; y += b; x * y  ,  y = np.stack([x > 0, x]); y[0] + y[0]
    y = np.concatenate([[1.0], x]) > 0; (y + y) * x[0]  ,  x * (np.triu(np.outer(x, x) > 0) & a)
    sum(v * ((v > 0) + (v > 2)) for v in x.tolist())  ,  v = x[0].item(); v * ((v > 0) + (v > 2))
    x * ~a  ,  x * ~k  ,  x * ~small  ,  x * (flags & a)  ,  x * (flags | b)  ,  x * ((1 - (x > 2)) & (x > 0))
    x * (1 - flags)  ,  x * (2 * k - n) ** 2  ,  x * (small.astype(float) - 100)  ,  x * np.log(small)
    x * np.floor(k) + np.floor(x)  ,  x * (k.max() - k.min(initial=-2))  ,  x * (flags.max() & a)  ,  x * (a.max() + b)
    x * (gr.stop_gradient(a) + b)  ,  x * (gr.stop_gradient(single) == 0.7)  ,  x * ~np.cumsum(np.pad(k, (2, 0)))[2:]
    x * ~np.pad(small, 1)[:4]  ,  x * ~np.stack([small, k])  ,  x * np.stack(x.reshape(2, 2).tolist()).ravel()
    x * stamps * 1e-18  ,  x * (k != 2) + (k == 1)  ,  x * np.logical_and.accumulate(x)
    y = np.ones_like(x); y = y * 10**12 * 10**12; x * y  ,  y = np.pad(x, 1) + 2**62; y * y * y
    np.full_like(x, 2) ** -1 * x  ,  x[0] * np.isscalar(x[0]) + x[1] * np.isscalar(x)
    x * (single == 0.7) + (single <= 0.1)  ,  x * (single[1] >= 0.7)  ,  x * (single.astype(float) >= 0.7)
    x * single  ,  x[0].item() * single  ,  np.exp(x.astype(np.float32))  ,  np.sum(x * x / 3, dtype=np.float32)
    x.real * 2  ,  np.stack(Pair(x, x * x))  ,  np.concatenate(Pair(x[:1], x))
    special.expit(x) + special.log1p(abs(x))
    frame @ x - s  ,  np.sum((frame @ x - s) ** 2)  ,  x[0] * s.var()  ,  (x - s).std()  ,  np.var(x - s)
    (x * frame).sum()  ,  (x * frame).mean().max()  ,  (x * s).values.var()  ,  (np.eye(4) @ (x * s)).var()
    x[0] * (s.sum() + turned.mean())  ,  x[0] * s[1]  ,  np.sum(np.square(M @ x))  ,  2 * x[0] * M  ,  np.multiply(x, M)
""")


@pytest.mark.parametrize("code", RIGHT)
def test_it_gives_what_the_function_does(code):
    for fn, args in both_ways(code):
        f = gr.value_and_grad(fn)
        for x in (np.zeros(4), X, -X):
            rounds = any(word in code for word in ("32", "single", "log(small"))
            assert np.ravel(f.value(x, *args)) == pytest.approx(np.ravel(fn(x, *args)), rel=1e-3 if rounds else 1e-13)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("x / len(set(k))", "keys of a dict.*static="),
        ("x * {3: 10.0}.get(k[0], 1.0)", "keys of a dict"),
        ("x * {True: 2.0}.get(x[0] > 0, 1.0)", "keys of a dict"),
        ("x * (k & 2)", "bits"),
        ("x * (k & 1)", "Integer data"),
        ("x * (np.sum(x > 0) & 1)", "bits"),
        ("x * (n >> 1)", "bits"),
        ("x * (small - 100)", "Integer data"),
        ("x * (small.min() - small)", "Integer data"),
        ("x * (small.max() + small.max(initial=1))", "Integer data"),
        ("x * (gr.stop_gradient(small) - 100)", "Integer data"),
        ("x[0] * (math.floor(x[0]) & 1)", "bits"),
        ("x * k**40", "Integer data"),
        ("x[1:] * np.diff(stamps)", r"2\*\*53"),
        ("y = np.zeros_like(k); y[:] = x * k; y", "round this value"),
        ("y = k.copy(); y[0] = 0.5; y * x", "round this value"),
        ("x[0] * ((s - turned) ** 2).sum()", "pandas"),
        ("x[0] * turned[0]", "pandas"),
        ("(x * gappy).sum()", "pandas"),
        ("x * frame['a']", r"labels.*\['a'\]"),
        ("x[None] * M", "np.matrix"),
        ("(x[0] * M) ** 2", "np.matrix"),
        ("x * isinstance(x[0], float)", "test of a type"),
        ("x[:2] if x.dtype == object else x", "2 values traced, and 4 untraced"),
        ("x * (1 + 1e-10 * isinstance(x[0], float))", "not the function"),
    ],
)
@pytest.mark.parametrize("x", [X, np.zeros(4)], ids=["anywhere", "at zero"])
def test_it_is_refused_with_the_cause(code, words, x):
    fn, args = max(both_ways(code), key=lambda way: len(way[1]))
    f = gr.value_and_grad(fn)
    for _ in range(2):
        with pytest.raises(TypeError, match=words):
            f.value(x, *args)


@pytest.mark.parametrize(
    ("fn", "fine", "later"),
    [
        (lambda x, a, b: x * (a - b), np.uint8([[5], [3]]), np.uint8([[3], [5]])),
        (lambda x, a, b: x * (a * b), np.int32([[5], [3]]), np.int32([[2**20], [2**20]])),
        (lambda x, a, b: x * (a & b), np.array([[1], [1]]), np.array([[3], [2]])),
        (lambda x, a, b: x * (a - b), np.array([[5.0], [3]]), 2**60 + np.array([[5], [3]])),
        (lambda x, a, b: x * (a + b), np.array([[1.0], [1]]), np.array([[True], [True]])),
        (lambda x, a, b: x * a * (2 if isinstance(b, int) else 1), (2.0, 1.0), (2.0, 1)),
        (lambda x, a, b: x * (a - b).var(), (X, X[::-1]), (pd.Series(X), pd.Series(X[::-1]))),
        (lambda x, a, b: x * (a * b).sum(), (pd.Series(X),) * 2, (pd.Series(X), pd.Series(X)[::-1])),
        (lambda x, a, b: x * (a * b).sum(), (pd.Series(X),) * 2, (pd.Series(X), GIVEN["gappy"])),
        (lambda x, a, b: x * a[0], (pd.Series(X),) * 2, (pd.Series(X)[::-1],) * 2),
        (lambda x, a, b: x * (a * b).sum(), (np.eye(2), np.ones((2, 2))), (np.matrix(np.eye(2)), np.ones((2, 2)))),
        (lambda x, a, b: x * (a == 0.1), (np.array([0.1]), 0), (np.float32([0.1]), 0)),
        (lambda x, a, b: x * (2 if a is True else 1), (False, 0), (True, 0)),
        (lambda x, a, b: (x * a * np.log(a)).sum(), (pd.Series([1.0, 2]), 0), (pd.Series([0.0, 2]), 0)),
        (lambda x, a, b: x * a[0].sum(), ([X], 0), ([np.ma.array(X, mask=[1, 0, 0, 0])], 0)),
    ],
)
def test_a_later_call_is_not_taken_for_an_earlier_one(fn, fine, later):
    f = gr.value_and_grad(fn)
    assert f.value(1.5, *fine) == pytest.approx(fn(1.5, *fine))
    with contextlib.suppress(TypeError):
        assert f.value(1.5, *later) == pytest.approx(fn(1.5, *later))
    assert f.value(1.5, *fine) == pytest.approx(fn(1.5, *fine))


def generated(last_line):
    """A function that is too long for its bytecode to be read in detail."""
    exec("def fn(x, a, b):\n" + "    x = x + 0.0\n" * 3000 + f"    return {last_line}", names := {"np": np})
    return names["fn"]


@pytest.mark.parametrize(
    ("last_line", "fine", "later"),
    [("x * (2 if a is True else 1)", (False, 0), (True, 0)), ("x * (2 if a is b else 1)", (X, X + 1), (X, X))],
)
def test_a_long_function_may_test_identity(last_line, fine, later):
    f = gr.value_and_grad(generated(last_line))
    assert f.value(1.5, *fine) == f.value(1.5, *fine) == 1.5
    with contextlib.suppress(TypeError):
        assert f.value(1.5, *later) == 3


def test_a_long_function_may_not_draw_from_a_new_generator():
    for _ in range(8):  # the one comparison with the function would let half of these through
        with pytest.raises(TypeError):
            gr.value_and_grad(generated("x * np.random.default_rng().integers(2)"))(1.5, 0, 0)


@settings(max_examples=150)
@given(st.data())
def test_drawn_arithmetic_on_integers_and_booleans(data):
    leaves = st.sampled_from(["a", "b", "(x > 0)", "2", "True"])
    operators = st.sampled_from(["+", "+", "-", "*", "&", "|", "<", "=="])
    code = data.draw(
        st.recursive(
            leaves,
            lambda inner: (
                st.builds("({} {} {})".format, inner, operators, inner) | st.builds("(~({} * a))".format, inner)
            ),
            max_leaves=5,
        )
    )
    fn, dtypes = eval(f"lambda x, a, b: x * {code}"), st.sampled_from([bool, np.uint8, np.int8, np.int64, float])
    f = gr.value_and_grad(fn)
    for _ in range(3):
        numbers = st.lists(st.sampled_from([0, 1, 1, 2, 100]), min_size=4, max_size=4)
        args = [np.array(data.draw(numbers), data.draw(dtypes)) for _ in "ab"]
        try:
            expected, found = fn(X, *args), f.value(X, *args)
        except (TypeError, OverflowError):
            continue
        assert found.tolist() == expected.tolist()


def test_one_row_of_many_that_wraps_round_is_found():
    f, a = gr.value_and_grad(lambda x, a, b: x * (a - b)), np.full(1000, 9, np.uint8)
    assert f.sum(1.0, a, a // 2)[0] == 5000
    with pytest.raises(TypeError, match="wrap round"):
        f.sum(1.0, a, np.where(np.arange(1000) == 777, 10, a // 2))


def test_minibatches_of_a_table_share_a_trace():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=["a", "b", "y"])
    f = gr.value_and_grad(loss := lambda w, features, y: ((features @ w - y) ** 2).mean())
    with traces() as made:
        for part in (table.sample(8, random_state=seed) for seed in range(5)):
            assert f(X[:2], part[["a", "b"]], part.y)[0] == pytest.approx(loss(X[:2], part[["a", "b"]], part.y))
    assert len(made) == 1


def test_a_number_in_an_array_is_not_a_number():
    def doubled(x):
        alias = x
        alias *= 2
        return x * x

    f = gr.value_and_grad(doubled)
    assert f(3.0)[0] == 9
    with pytest.raises(TypeError, match="in place"):
        f(np.array(3.0))


def test_a_first_call_at_a_nan_does_not_settle_it():
    f = gr.value_and_grad(lambda x: np.sqrt(x) * (1 + isinstance(x, float)))
    assert math.isnan(f(-2.0)[0])
    with pytest.raises(TypeError, match="not the function"):
        f(2.0)


def test_a_zero_among_the_arguments_hides_nothing():
    f = gr.value_and_grad(lambda p, weight, t, y: weight * ((y - p[0] * t - p[1]) ** 2).sum())
    for p, weight in ([0.0, 4.0], 2.0), ([3.0, 4.0], 0.0):
        with pytest.raises(TypeError, match="near these arguments"):
            f(p, weight, GIVEN["s"], GIVEN["turned"])


def test_a_function_that_keeps_its_argument_has_the_real_one():
    kept = {}
    gr.value_and_grad(lambda w: kept.update(w=w) or w @ w)(np.zeros(3))
    assert kept["w"].tolist() == [0, 0, 0]


@pytest.mark.parametrize("fn", [lambda x: np.sum(x + 0 * RNG.normal(size=4)), lambda x: x[RNG.permutation(4)].sum()])
def test_a_draw_that_changes_no_result_is_no_fault(fn):
    assert gr.value_and_grad(fn)(X)[0] == X.sum()


def logistic(x):
    for _ in range(300):
        x = 3.9 * x * (1 - x) + 1e-3 * np.sum(np.tanh(x) * np.exp(-x)) / len(x)
    return x.sum()


def only_traced(x):
    assert isinstance(x[0], gr.Var)
    return x @ x


def seeded(x):
    np.random.seed(0)
    return x.sum() * np.random.default_rng(1).normal() + np.random.normal()


def memoised(x):
    memo = {}
    return sum(memo.setdefault(v, np.exp(v)) for v in [*x, *x])


HARMLESS = {
    "a chaotic map": logistic,
    "a sum that cancels": lambda x: np.sum(np.concatenate([x * 1e16, x, x * -1e16])),
    "a difference of roundings": lambda x: np.sum(np.exp(x) * np.exp(-x) - 1) + (x @ x - np.sum(x * x)),
    "a branch on a rounding": lambda x: (
        np.where(np.sum(x / np.sum(x)) < 1, 0.0, 5.0) + np.where(np.mean(x - x.mean()) > 0, 1, 9)
    ),
    "a pole of a rounding": lambda x: np.log(np.sum(x - x.mean())),
    "an overflow in float32": lambda x: np.exp(200 * x.astype(np.float32)).sum(),
    "a function that only runs traced": only_traced,
    "a seeded draw": seeded,
    "a draw that is not used": lambda x: (random.random(), x @ x)[1],
    "a clock that is not used": lambda x: (time.time(), np.sum(np.exp(x)))[1],
    "a memo": memoised,
    "a change of its argument": lambda x: np.multiply(x, 2, out=x).sum(),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_rounding_and_harmless_habits_cause_no_refusal(name):
    for seed in range(8):
        x = np.random.default_rng(seed).uniform(0.2, 0.8, 10 + 3 * seed)
        kept, snapshot = x.copy(), gr.trace(HARMLESS[name], len(x))
        assert gr.value_and_grad(HARMLESS[name]).graph(x) == snapshot and (x == kept).all()


RNG, STEPS = np.random.default_rng(0), itertools.count()


@pytest.mark.parametrize(
    "draw",
    [
        lambda: RNG.normal(),
        lambda: 1 + 1e-15 * RNG.normal(),
        lambda: RNG.integers(2),
        lambda: np.random.default_rng().integers(4),
        lambda: np.random.randint(4),
        lambda: random.choice([1, 2, 3, 4]),
        lambda: stats.norm.rvs(),
        lambda: RNG.permutation([2.0, 3, 4])[0],
        lambda: time.time(),
        lambda: time.perf_counter(),
        lambda: next(STEPS),
    ],
)
@pytest.mark.parametrize("x", [0.0, 0.7])
def test_a_draw_or_a_clock_is_refused(draw, x):
    with pytest.raises(TypeError, match=r"random draw, a clock.*pass it in"):
        gr.value_and_grad(lambda x: x * draw())(x)


@pytest.mark.parametrize(
    "attempt", [lambda x: math.exp(x[0]), lambda x: max(x), lambda x: np.argsort(x)[0], lambda x: np.fft.fft(x)]
)
def test_a_refusal_that_the_function_catches_still_counts(attempt):
    def guarded(x):
        try:
            return attempt(x)
        except Exception:
            return 1e10

    for run in (lambda: gr.trace(guarded, 2), lambda: gr.value_and_grad(guarded)([1000.0, 2.0])):
        with pytest.raises(TypeError, match="The function caught this error"):
            run()


def test_an_error_of_numpys_that_the_function_catches_is_found_by_its_effect():
    def guarded(x):
        with contextlib.suppress(IndexError):
            return x[x > 0].sum()
        return 1e10

    with pytest.raises(TypeError, match="10000000000 traced"):
        gr.value_and_grad(guarded)(X)


def test_a_ufunc_is_not_known_by_its_name():
    @pytest.importorskip("numba").vectorize(["float64(float64)"])
    def exp(x):
        return 2**x

    with pytest.raises(TypeError, match="'exp', which is neither numpy's nor scipy's"):
        gr.trace(lambda x: exp(x).sum(), 2)


def test_another_array_type_gets_its_turn():
    class Other:
        def __array_ufunc__(self, ufunc, method, *inputs, **options):
            return inputs[0] * 7

        def __array_function__(self, function, types, args, options):
            return args[0] * 5

    f = gr.value_and_grad(lambda x: np.sum(x + Other()) + np.add(x[0], Other()) + np.sum(np.dot(x, Other())))
    assert f([2.0, 3.0])[1].tolist() == [19, 12]


def test_the_floor_of_what_float32_would_round_is_refused():
    f, edges = gr.value_and_grad(lambda x, s: x * np.floor(s * 10).sum()), np.array([0.7, 0.9])
    assert f(2.0, edges) == (32, 16)
    with pytest.raises(TypeError, match=r"float32.*astype"):
        f(2.0, np.float32(edges))
    for fn in (lambda x, s: x * np.floor(s.astype(float) * 10).sum(), lambda x, s: x * np.floor(s).sum()):
        assert gr.value_and_grad(fn)(2.0, np.float32(edges))[0] == fn(2.0, np.float32(edges))


@pytest.mark.parametrize("running", [np.cumsum, np.cumprod])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_running_op_lays_its_result_out_as_numpy_does(running, axis):
    def fn(x):
        y = running(x.reshape(2, 3).T, axis=axis)
        y.ravel()[0] = 0
        return y.ravel("K") @ np.arange(1, 7)

    x = np.arange(2.0, 8)
    assert gr.compile(gr.trace(fn, 6))(x)[0] == fn(x)


@pytest.mark.parametrize("n", [3_000, 14_000, 100_000])
@pytest.mark.parametrize("total", [np.sum, np.mean, lambda terms: terms @ terms], ids=["sum", "mean", "dot"])
def test_a_long_sum_of_like_terms_is_no_mismatch(total, n):
    f = gr.value_and_grad(lambda w, X: total(w[0] + X))
    assert f([0.7], np.ones(n))[0] == pytest.approx(total(0.7 + np.ones(n)), 1e-10)
