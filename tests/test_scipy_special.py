"""gradrace.scipy.special against scipy in value and mpmath in gradient."""

import subprocess
import sys

import mpmath
import numpy as np
import pytest
import scipy.special
from numpy import inf, nan
from numpy.testing import assert_allclose

import gradrace as gr
from gradrace.scipy import special

ENGINES = ["rust-tuned", "rust", "c"]
UFUNCS = [name for name in special.__all__ if isinstance(getattr(scipy.special, name), np.ufunc)]
AXES = [None, 0, 1, -1, (0, 2), (2, 0), (0, 1, 2)]


def compiled(fn, n, n_data=0):
    graph = gr.trace(fn, n, n_data)
    return [gr.compile(graph, engine) for engine in ENGINES]


@mpmath.workdps(400)
def slopes(fn, point):
    point, step = [mpmath.mpf(float(x)) for x in point], mpmath.mpf(10) ** -60
    moved = ([x + step * (i == j) for j, x in enumerate(point)] for i in range(len(point)))
    return [float((fn(there) - fn(point)) / step) for there in moved]


def test_each_module_is_imported_when_it_is_used():
    code = """if True:
        import sys, gradrace.scipy
        assert "scipy" not in sys.modules
        from gradrace.scipy import special
        assert "scipy.stats" not in sys.modules
        assert gradrace.scipy.stats.norm.cdf(0) == 0.5 and not hasattr(gradrace.scipy, "optimize")
    """
    subprocess.run([sys.executable, "-P", "-c", code], check=True)


@pytest.mark.parametrize("name", UFUNCS)
def test_a_ufunc_takes_whatever_holds_traced_values(name):
    ours, theirs, x = getattr(special, name), getattr(scipy.special, name), np.array([0.3, 0.8])
    direct = gr.trace(lambda x: theirs(*[x] * theirs.nin), 2)
    for held in (lambda x: x, list, tuple, np.asarray, lambda x: np.array([x[0], x[1]])):
        assert gr.trace(lambda x, held=held: ours(*[held(x)] * theirs.nin), 2) == direct
        assert ours(*[held(x)] * theirs.nin).tolist() == theirs(*[x] * theirs.nin).tolist()
    for f in compiled(lambda x: ours(*[[x[0], 0.8]] * theirs.nin), 1):
        assert_allclose(f.value(x[:1]), theirs(*[x] * theirs.nin), rtol=1e-12)


def test_a_ufunc_writes_to_out():
    out = np.zeros(2)
    assert special.expit([0, 0], out=out) is out and out.tolist() == [0.5, 0.5]


@pytest.mark.parametrize("axis", AXES, ids=str)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("softmax", {}),
        ("log_softmax", {}),
        ("logsumexp", {}),
        ("logsumexp", {"keepdims": True, "return_sign": True}),
        ("logsumexp", {"b": 0.5}),
        ("logsumexp", {"b": [2, 0, 1, 3], "keepdims": True}),
        ("logsumexp", {"b": [[2], [0], [-1.5]], "return_sign": True}),
    ],
    ids=str,
)
def test_axes_and_shapes_are_scipys(name, options, axis):
    x = np.random.default_rng(0).normal(size=(2, 3, 4))
    expected = np.array(getattr(scipy.special, name)(x, axis, **options))

    def fn(x):
        return getattr(special, name)(x.reshape(2, 3, 4), axis, **options)

    for found in (np.array(fn(x)), gr.compile(gr.trace(fn, x.size)).value(x.ravel())):
        assert_allclose(found, expected, rtol=1e-13, strict=True)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
@pytest.mark.parametrize("held", [lambda x: x[0], list, np.asarray, lambda x: [x[0], 2], lambda x: x[:1]])
def test_scalars_lists_and_object_arrays_are_taken(name, held):
    ours, x = getattr(special, name), np.array([0.5, -2.0])
    expected = getattr(scipy.special, name)(held(x))
    assert_allclose(ours(held(x)), expected, strict=True)
    assert_allclose(gr.value_and_grad(lambda x: ours(held(x))).value(x), expected, strict=True)


def test_an_empty_sum_is_minus_infinity():
    assert special.logsumexp([]) == special.logsumexp([], b=[]) == -inf
    assert gr.compile(gr.trace(lambda x: special.logsumexp(x[:0], b=x[:0]), 1)).value([1]) == -inf


EDGES = [
    ([1000, 1001, 999], [1, 2, 3]),
    ([-1000, -1001, -inf], [1, 0.5, 3]),
    ([0, 2000, 1], [1, 0, 2]),
    ([0, inf, nan], [3, 0, 0]),
    ([0, 1, 2], [0, 0, 0]),
    ([-inf, -inf, -inf], [1, 2, 3]),
    ([0, inf, 2], [1, 2, 3]),
    ([0, inf, 2], [1, -2, 3]),
    ([0, nan, 2], [1, 2, 3]),
    ([0, 1, 2], [1, nan, 3]),
    ([0, 1, 2], [1, inf, 3]),
    ([1, 1, 0], [1, -1, 0]),
    ([0, 1, 2], [1, 1, -3]),
    ([800, 801, 802], [-1, -1, 3]),
]


@pytest.mark.parametrize("return_sign", [False, True])
def test_logsumexp_at_the_edges(return_sign):
    def ours(a, b):
        return special.logsumexp(a, b=b, return_sign=return_sign)

    weighted, unweighted = compiled(lambda x: ours(x[:3], x[3:]), 6), compiled(lambda x: ours(x, None), 3)
    for a, b in EDGES:
        (fixed, *_) = compiled(lambda x, b=b: ours(x, b), 3)
        # scipy lets a term of weight 0 spoil its result only if that is not finite.
        expected = scipy.special.logsumexp(np.where(b, a, 0), b=b, return_sign=return_sign)
        for found in (ours(a, b), fixed.value(a), *(f.value(a + b) for f in weighted)):
            assert_allclose(found, expected, rtol=1e-14, err_msg=str((a, b)))
        for found in (ours(a, None), *(f.value(a) for f in unweighted)):
            assert_allclose(found, scipy.special.logsumexp(a, return_sign=return_sign), rtol=1e-14, err_msg=str(a))


def test_logsumexp_has_slopes_in_its_terms_and_its_weights():
    def exact(x):
        return mpmath.log(abs(mpmath.fdot(x[4:], map(mpmath.exp, x[:4]))))

    rng = np.random.default_rng(1)
    functions = compiled(lambda x: special.logsumexp(x[:4], b=x[4:], return_sign=True)[0], 8)
    for _ in range(30):
        a = rng.choice([0, 0, 3, -40, -inf], 4) + rng.choice([0, 900, -900])
        b = rng.choice([0, 0, 1, 2.5, -0.3], 4)
        a[0], b[0] = np.max(a, initial=-900) - 1.25, 0.7
        expected = slopes(exact, [*a, *b])
        for f in functions:
            assert_allclose(f([*a, *b])[1], expected, rtol=1e-12, atol=1e-300)
        fixed = gr.value_and_grad(lambda a, b=b: special.logsumexp(a, b=b, return_sign=True)[0])
        assert_allclose(fixed(a)[1], expected[:4], rtol=1e-12, atol=1e-300)


def test_a_weight_of_zero_on_a_term_that_overflows_has_an_infinite_slope():
    for f in compiled(lambda x: special.logsumexp(x[:2], b=x[2:]), 4):
        value, grad = f([0, 2000, 1, 0])
        assert value == 0 and grad.tolist() == [1, 0, 1, inf]


@pytest.mark.parametrize("x", [[40, 0, -3], [0, 25, 1], [1e15, 1e15 + 2, 1e15 - 1], [0, 0, 0], [2, -inf, 2]], ids=str)
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_the_largest_entry_and_large_offsets_keep_their_digits(name, x):
    k = np.argmax(x)

    def exact(x):
        share = 1 / mpmath.fsum(mpmath.exp(term - x[k]) for term in x)
        return share if name == "softmax" else mpmath.log(share)

    def fn(terms):
        return getattr(special, name)(terms)[k]

    with mpmath.workdps(60):
        value = float(exact([*map(mpmath.mpf, x)]))
    assert_allclose(fn(x), value, rtol=1e-14)
    for engine, f in zip(ENGINES, compiled(fn, 3), strict=True):
        is_one_plain_op = name == "softmax" and engine != "rust-tuned"  # whose slope is a difference from 1
        assert_allclose(f(x)[0], value, rtol=1e-14)
        assert_allclose(f(x)[1], slopes(exact, x), rtol=1e-13, atol=2e-16 * is_one_plain_op)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@np.errstate(all="ignore")
def test_infinite_entries_give_what_scipy_gives(name):
    functions = compiled(getattr(special, name), 3)
    for x in ([0, -inf, 1], [-inf] * 3, [0, inf, 1], [nan, 0, 1], [0, 1, nan]):
        for found in (getattr(special, name)(x), *(f.value(x) for f in functions)):
            assert_allclose(found, getattr(scipy.special, name)(x), rtol=1e-14, err_msg=str(x))


@pytest.mark.parametrize("bad", [None, "1", [1j], np.array([1j])], ids=repr)
def test_what_is_no_real_number_is_refused(bad):
    with pytest.raises(TypeError, match="real numbers"):
        special.logsumexp(bad)
