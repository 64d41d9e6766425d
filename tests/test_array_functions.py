"""numpy's array functions, traced once, against numpy itself at other points and against differences."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scipy import integrate
from scipy.optimize import approx_fprime
from test_numpy_code import cases

import gradrace as gr

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Arrays of 2-dimensional")

NAMES = {
    "np": np,
    "P": np.polynomial,
    "la": np.linalg,
    "integrate": integrate,
    "windows": sliding_window_view,
    "A": np.arange(12.0).reshape(3, 4) % 5 - 1.5,
    "K": np.array([-1.0, -0.25, 0.5, 2.0]),
    "MASK": np.arange(12).reshape(3, 4) % 5 < 3,
}


def function(code):
    """Of 12 numbers `x`. They are also the 3 by 4 matrix `m`, its rows `u v w`, and the 2 by 2 by 3 array `t`."""
    *statements, result = code.split("; ")
    statements, result = compile("\n".join(statements), code, "exec"), compile(result, code, "eval")

    def fn(x):
        x = x.copy()
        m = x.reshape(3, 4)
        scope = NAMES | dict(zip("uvw", m, strict=True)) | {"x": x, "m": m, "t": x.reshape(2, 2, 3)}
        scope |= dict(zip("abc", x, strict=False))
        exec(statements, scope)
        return eval(result, scope)

    return fn


#: These match numpy at ties, zeros and NaNs too.
EVERYWHERE = cases("""
    np.einsum("ij,kj->ik", m, m)  ,  np.einsum("ij,j", m, u)  ,  np.einsum("ba", m)  ,  np.einsum("aB", m)
    np.einsum("ii", m[:, 1:])  ,  np.einsum("iij->ji", t)  ,  np.einsum("...i,...i", t, t[0])  ,  np.einsum(",i", a, u)
    np.einsum("i...j,j...->...i", t, m[:, :2])  ,  np.einsum(m, [0, 1], u, [1])  ,  np.einsum(t, [..., 3], [3, ...])
    np.einsum(m, [30, 2], A, [30, 1], [2, 1])  ,  np.einsum("i,j,k", u, v, w)  ,  np.einsum("ij,ij", m[:1], m[:, :1])
    np.einsum("i,ji,jk,k", u, m, A, v, optimize="optimal")  ,  np.einsum("ij -> ", m, dtype=float, optimize=True)
    np.einsum("ij,kj,k", m, m, x[:3], optimize=["einsum_path", (1, 2), (0, 1)])  ,  np.einsum("i,i", u > 0, v > 0) * a
    np.einsum("i,i,", u > 0, v > 0, a)  ,  np.einsum("i->", u > 0, dtype=float) * a  ,  np.einsum("i->", u > 0) * a
    np.einsum("ii->i", m[:, 1:])[:] = 0; x  ,  np.einsum("i,i->i", u, v, out=w); x
    np.einsum("i,i", u[:0], v[:0]) + a  ,  np.einsum("ij,kj", m, A, order="F").ravel("K")
    np.einsum("i,i", [a, 2], u[:2])  ,  np.einsum("", a)  ,  np.cross(u[:3], v[1:])  ,  np.cross(m, A, axis=0)
    np.cross(t, [0, 0, 1])  ,  la.cross(t, u[:3])  ,  la.multi_dot([u, m.T, A, v])
    la.matmul(m, u)  ,  la.outer(u, v)  ,  la.trace(t)  ,  la.diagonal(t, offset=1)  ,  la.vecdot(m, A, axis=0)
    la.tensordot(m, A.T, axes=1)  ,  la.matrix_transpose(t)  ,  np.matvec(t, u[:3])  ,  np.vecmat(u[:2], t)
    np.trace(m > 0, dtype=float) * a  ,  la.vector_norm(t, axis=(0, 2))  ,  la.norm(m, 1)  ,  la.norm(m, -1)
    la.norm(m, np.inf, keepdims=True)  ,  la.norm(t, -np.inf, (2, 0))  ,  la.norm(x, 0) * a  ,  la.matrix_norm(t)
    la.matrix_norm(t, ord=1)  ,  la.vector_norm(m, ord=1, keepdims=True)  ,  np.interp(x, K, [3, 1, 4, 1])
    np.interp(A, K, u)  ,  np.interp(K, K, u)  ,  np.interp(m, K, u, a, b)  ,  np.interp(a, K, v, right=0)
    np.interp(0.1, K, v)  ,  np.interp(u, [0], [b], -1, 1)  ,  np.interp(u, [-1, 0, 0, 1, 1], x[4:9])
    np.interp([np.nan, 0, 1, 0.5], [0, 0, 1, 1], u)  ,  np.interp(u, K, v, period=2.75)
    np.interp(A, K[::-1], v, period=-2)  ,  np.interp(u[:0], K, v).sum() + a  ,  np.linspace(a, b, 5)
    np.linspace(0, u, 3, False, axis=1)  ,  np.linspace(a, 1, 4, retstep=True, dtype=float)[1]  ,  np.linspace(a, 2, 2)
    np.append(np.linspace(a, b, 0), c)  ,  np.linspace(K, m, 3)  ,  np.linspace(a, b, 1)  ,  np.logspace(a, b, 4)
    np.logspace(1, u, 3, base=2, axis=-1)  ,  np.logspace(0, 1, 3, base=np.exp(u), axis=1)  ,  np.vander(u)
    np.vander(u, 3, increasing=True)  ,  y = np.vander(u, 1); y[0] = a; y  ,  np.vander(u > 0) * a  ,  np.convolve(x, u)
    np.convolve(u, x, "same")  ,  np.convolve(x, [1, 2, 3], "valid")  ,  np.convolve(a, u)  ,  np.convolve(u, v, "same")
    np.correlate(x, u)  ,  np.correlate(u, x, "same")  ,  np.correlate(K, x[:5], "full")
    np.convolve(x > 0, [True, True]) * a  ,  np.ediff1d(m)  ,  np.ediff1d(u, a, [1, 2])  ,  np.ediff1d(K, to_begin=a)
    np.gradient(x)  ,  np.gradient(m, 0.5)  ,  np.gradient(m, K, axis=1, edge_order=2)  ,  np.gradient(m, 2, K)
    np.gradient(u, np.exp(b))  ,  np.gradient(K, np.exp(b), edge_order=2)  ,  np.gradient(u, K + np.tanh(v) / 4)
    np.gradient(m, K + np.tanh(v) / 4, axis=-1, edge_order=2)  ,  np.gradient(u, np.arange(4) + (w > 9))
    np.gradient(u[:2], K[:2] + np.tanh(c))  ,  np.unwrap(3 * x)  ,  np.unwrap(m, axis=0, period=2)
    np.unwrap(3 * x, 5, period=4)  ,  np.cumulative_sum(m, axis=1, include_initial=True)  ,  np.cumulative_prod(u)
    np.cov(m)  ,  np.cov(x)  ,  np.cov(u, v, bias=True)  ,  np.cov(m, A, rowvar=False, ddof=2, dtype=float)
    np.cov(u, K, False)  ,  np.cov(m, fweights=[1, 2, 3, 1])  ,  np.cov(A, fweights=[1, 2, 3, 1], aweights=np.exp(u))
    np.cov(m, aweights=K + 2, ddof=0)  ,  np.corrcoef(m + A / 7)  ,  np.corrcoef(u + K, K)[0, 1]  ,  np.corrcoef(u + K)
    np.sort(x)  ,  np.sort(m, 0)  ,  np.sort(t, None, kind="stable")  ,  np.sort(m.T)  ,  m.sort(axis=0); x
    x[2:9].sort(); x  ,  np.sort(np.append(u, [0, np.nan, 1]))[:-1]  ,  ~np.sort(x > 0) * a  ,  np.sort(x[:1])
    np.median(x)  ,  np.median(m, 0)  ,  np.median(t, (0, 2), keepdims=True)  ,  np.median(x > 0) * a  ,  np.median(a)
    np.nanmedian(x)  ,  np.nanmedian(m, 0)  ,  np.nanmedian(m[:1], 0)  ,  np.ptp(x)  ,  np.ptp(m, 1, keepdims=True)
    np.quantile(x, 0.3)  ,  np.percentile(m, [0, 25, 50, 100], 0)
    np.quantile(t, [[0.2, 0.9]], (0, 2), keepdims=True)  ,  np.quantile(x, [0.1, 0.5], method="nearest")
    np.quantile(x, [0.01, 0.4, 1], method="hazen")  ,  np.percentile(x, 40, method="midpoint")
    np.nanquantile(m, [0, 0.4, 1], 1)  ,  np.nanpercentile(m[:1], 30, 0)  ,  np.nansum(x)
    np.nansum(m, 0, keepdims=True, where=MASK)  ,  np.nanprod(m, 1)  ,  np.nancumsum(m, 1)  ,  np.nancumprod(u)
    np.nanmean(x)  ,  np.nanmean(m, 0, where=MASK)  ,  np.nanvar(m, 0, ddof=1)  ,  np.nanstd(x)
    np.nanstd(m, 1, keepdims=True, where=MASK)  ,  np.nanmax(m, 0)  ,  np.nanmin(x)  ,  np.nanmin(m, 0, initial=0.3)
    np.nanmax(m, 1, where=MASK, initial=-1.1)  ,  np.nansum(x > 0) * a  ,  np.nansum(a)  ,  np.nanmean(x > 0) * a
    np.count_nonzero(x > 0) * a  ,  np.count_nonzero(m, 0) * u  ,  np.average(m, 0, returned=True)[1] * u
    np.stack(np.average(m, 1, np.exp(u), True))  ,  np.stack(np.average(m, 0, np.exp(m), True, keepdims=True))
    np.sum(m, where=MASK)  ,  m.sum(0, where=m > 0)  ,  np.sum(A, 1, where=u > 0) * a  ,  np.sum(x, where=False) + a
    np.prod(m, 1, where=m < 1, initial=2)  ,  np.mean(m, where=MASK[0])  ,  m.mean(0, where=m > -1, keepdims=True)
    np.mean(A, where=m > -9) * a  ,  np.var(m, 1, where=MASK, ddof=1)  ,  m.std(where=m < 1)  ,  np.var(x, correction=1)
    np.std(m, 1, mean=m[:, :1])  ,  np.max(m, 0, where=m < 1, initial=-1.1)  ,  m.min(where=MASK, initial=a + 0.1)
    np.any(m > 0, 0, where=MASK) * u  ,  (m > 0).all(1, where=m < 1) * a
    np.max(m > 0, where=MASK, initial=False) * a  ,  np.logaddexp.reduce(m, 1, where=MASK)
    np.divide(u, v, out=np.zeros_like(u, float), where=v != 0)  ,  np.log(m, out=m, where=m > 0); x
    np.add(u, 1, out=m, where=MASK); x  ,  np.sqrt(K, out=u, where=K > 0); x  ,  np.clip(m, 0, 1, out=m, where=MASK); x
    np.multiply.outer(x[:3], u, out=np.ones_like(m), where=MASK)
    y = u > 0; np.less(v, 0, out=y, where=w > 0); ~y * a  ,  np.stack([u > 0, v > 0], dtype=float) / 2 * a
    np.concatenate([u, [1]], dtype=float)  ,  np.hstack([a, u], dtype="d")
    np.vstack([u, K], dtype=float, casting="safe")  ,  np.sum(x > 0, dtype=int) * a  ,  np.nansum(x, dtype=float)
    np.cumsum(x > 0, dtype=float) * a  ,  np.add(u > 0, v > 0, dtype=float) * a  ,  np.full_like(u, a, dtype=float)
    np.polyder(u)  ,  np.polyint(u, 2, a)  ,  np.polyadd(u, [1, 2])  ,  np.polysub(K, x)  ,  np.poly(u)
    np.polymul([0, 1, 2], np.exp(u))  ,  P.polynomial.polyval(u, v)  ,  P.chebyshev.chebval(K, u)
    P.legendre.legval(u, K)  ,  P.hermite.hermval(a, v)  ,  P.polynomial.polyval2d(u, v, m)
    P.polynomial.polygrid2d(u, K, A)  ,  np.rollaxis(t, 2)  ,  np.resize(u, (2, 5))  ,  np.unstack(m, axis=1)[2]
    np.permute_dims(t, (1, 2, 0))  ,  np.concat([u, v])  ,  np.dsplit(t, 3)[1]  ,  np.exp(windows(x, 3)).max(1)
    np.apply_along_axis(np.sort, 0, m)  ,  np.apply_along_axis(lambda r, k: k * r @ r, 1, t, 2).max(0)  ,  np.full(3, a)
    np.piecewise(x, [x < 0, x > 1], [np.sin, 2, lambda y: a * y])
    np.piecewise(m, MASK[None], [lambda y: y - y.mean()])  ,  np.piecewise(a, [a < 0, a >= 0], [-1, np.exp])
    np.piecewise(u, u > 0, [np.multiply], 3)  ,  np.bincount([2, 0, 2, 4], u)
    np.bincount([1, 1, 1, 0], u > 0, 3) * a  ,  np.add.reduceat(x, [0, 4, 2, 9])  ,  np.maximum.reduceat(m, [0, 2])
    np.multiply.reduceat(m, [1, 3], 1)  ,  np.compress([1, 0, 1], m, 0)  ,  np.extract(MASK, m)
    np.choose([0, 2, 1, 0], [u, K, w])  ,  np.copyto(u, v); x  ,  np.copyto(m, 2, where=m > 0); x
    np.putmask(m, m > 0, [a, 1, 2]); x  ,  np.put(x, [1, 13], [7, c], "wrap"); x  ,  m.put(0, b); x
    np.place(m, MASK, [c, 0]); x
    np.put_along_axis(m, np.array([[0], [2], [1]]), b, 1); x  ,  integrate.trapezoid(u, K)  ,  integrate.trapezoid(m, v)
    integrate.cumulative_trapezoid(u, K, initial=0)  ,  integrate.simpson(x, dx=0.1)  ,  integrate.simpson(u, x=K)
    np.stack(u)  ,  (np.hstack(np.array([a, b])) > 0) * c  ,  np.vstack(m)  ,  np.column_stack(u)  ,  np.dstack(u)
    np.histogram(A, 3, weights=m)[0]  ,  np.isreal(u) * v
    np.apply_over_axes(np.max, t, [0, -1])  ,  np.apply_over_axes(np.cumsum, m, 1)  ,  np.iscomplex(u) + v
    np.nanmax(m / 2, 0, initial=np.nan, where=MASK)  ,  np.divmod(u, 0.75, out=(v, w), where=K > 0); x
    np.power(u, 2, out=v, where=w > 0); x  ,  np.sum(x > 0, initial=1.5) * a  ,  np.max(x > 9, initial=0.5) * a
    np.hypot.reduce(m, 1)  ,  np.hypot.reduce(u[:1])  ,  np.hypot.reduce(m, where=MASK)  ,  np.hypot.reduce(u[:0]) + a
    np.fmax.reduce(m)  ,  np.fmin.reduce(t, (0, 2), keepdims=True)  ,  np.fmax.reduce(m, 1, where=MASK, initial=-0.3)
    np.fmin.reduce(x > 0) * a  ,  np.isnan(np.nanquantile(u[:0], 0.5)) * a
    np.histogram(np.zeros_like(u) + K, 3)[0] * a  ,  np.histogram(np.zeros_like(u) + K, 3, density=True)[0] * a
    np.geomspace(np.exp(a), 9, 4)  ,  np.geomspace(-np.exp(u), -1, 3, False, axis=1)
""")

#: numpy raises an error for a NaN in these, or gives what has no meaning.
AT_NUMBERS = cases("""
    np.interp(w, np.sort(u), v)  ,  np.interp(A, np.cumsum(np.exp(u)) - 2, K, left=a)  ,  np.interp(w, K + a, v, 0, 0)
    np.interp(w, K + np.tanh(u) / 9, v, period=2.6)  ,  np.interp(K, K, v, period=2.4 + np.tanh(a) / 9)
    np.quantile(m, 1 / (1 + np.exp(u)), 1)  ,  np.nanpercentile(x, 100 / (1 + np.exp(a)))
    np.histogram(A, K, density=True, weights=np.exp(m))[0]
""")


@pytest.mark.parametrize("code", ["la.norm(u[:0], np.inf)", "la.norm(m[:0], np.inf)", "la.norm(m[:, :0], 1)"])
def test_the_norm_of_an_empty_array_is_zero_if_numpy_takes_it(code):
    fn, x = function(f"{code} + a"), np.ones(12)
    try:
        fn(x)
    except ValueError:  # as older releases of numpy do
        with pytest.raises(ValueError):
            gr.trace(fn, 12)
    else:
        assert gr.compile(gr.trace(fn, 12)).value(x) == 1


@pytest.mark.parametrize("code", EVERYWHERE + AT_NUMBERS)
def test_one_graph_is_right_at_every_point(code):
    fn, rng = function(code), np.random.default_rng(0)
    f = gr.compile(gr.trace(fn, 12))
    points = [*rng.normal(size=(4, 12)), *rng.integers(-2, 3, (6, 12)) / 2]
    if code in EVERYWHERE:
        points += [np.where(rng.random(12) < share, np.nan, x) for x in points[2:7] for share in (0.1, 0.6)]
    for x in points:
        value, expected = f.value(x), np.asarray(fn(x), float)
        assert np.shape(value) == expected.shape
        np.testing.assert_allclose(value, expected, rtol=1e-12, atol=1e-13, err_msg=str(x))
    for x in points[:2]:
        slopes = np.stack([np.subtract(fn(x + h), fn(x - h)) / 2e-6 for h in 1e-6 * np.eye(12)], -1)
        np.testing.assert_allclose(f.jacobian(x), np.nan_to_num(slopes), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("code", [code for code in EVERYWHERE if ";" not in code and "piecewise" not in code])
def test_data_may_change_their_type(code):
    fn, rng = function(code), np.random.default_rng(1)
    f = gr.value_and_grad(lambda scale, x: scale * np.stack([fn(x)]))
    for x in (rng.integers(-3, 4, 12), np.where(np.arange(12) == 5, np.nan, rng.normal(size=12))):
        np.testing.assert_allclose(f.value(2.0, x)[0], 2.0 * np.array(fn(x)), rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("code", ["np.tril(m) + m", "np.pad(u, 1) + a", "np.diag(u) + v", "np.einsum('i->', u)"])
@pytest.mark.parametrize("dtypes", [(float, bool, int), (bool, float)])
def test_a_trace_serves_only_the_types_for_which_it_is_right(code, dtypes):
    fn = function(code)
    f = gr.value_and_grad(lambda scale, x: scale * fn(x))
    for x in map(np.linspace(1, 3, 12).astype, dtypes):
        np.testing.assert_allclose(f.value(2.0, x), 2.0 * fn(x), rtol=1e-12)


def ops(code):
    return Counter(op for op, _ in gr.trace(function(code), 12))


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ('np.einsum("ij,ij", m, A)', {"dot": 1}),
        ('np.einsum("ij,kj,kl,l", m, m, m, u)', {"dot": 3 + 4 + 3}),
        ('np.einsum("ij,k->", m, u)', {"sum": 2, "mul": 1}),
        ("np.interp([-5, -1, 0, 0.1, 2, 7], K, u)", {"dot": 2}),
        ("np.convolve(x, u)", {"dot": 15}),
        ("np.sum(m, where=MASK)", {"sum": 1}),
        ("np.mean(m, where=MASK)", {"sum": 1, "div": 1}),
        ("np.bincount([0, 1, 0, 1], u)", {"sum": 2}),
        ("np.median(x[:3])", {"minimum": 3, "maximum": 3}),
    ],
)
def test_the_ops_are_few(code, expected):
    assert ops(code) == expected


@st.composite
def contractions(draw):
    """Subscripts, with the shape of each operand. Some axes have a length of 1, and broadcast."""
    sizes = {label: draw(st.integers(1, 3)) for label in "abcZ"} | {".": 0}
    terms, shapes = draw(st.lists(st.text("abcZ", max_size=3), min_size=1, max_size=4)), []
    for k, term in enumerate(terms):
        own = sizes | {draw(st.sampled_from("abcZ...")): 1}
        shape, at = [own[label] for label in term], draw(st.integers(0, len(term)))
        if (unnamed := draw(st.sampled_from([None, None, [], [2], [1], [3, 2]]))) is not None:
            terms[k], shape[at:at] = f"{term[:at]}...{term[at:]}", unnamed
        shapes.append(shape)
    output = draw(st.permutations([*sorted(set("".join(terms)) - {"."}), "..."]))
    output = "".join(label for label in output if label == "..." or draw(st.booleans()))
    return ",".join(terms) + draw(st.sampled_from(["", f"->{output}"])), shapes


@given(contractions())
def test_any_contraction_is_numpys(contraction):
    subscripts, shapes = contraction
    ends = np.cumsum([math.prod(shape) for shape in shapes])

    def fn(x):
        return np.einsum(subscripts, *map(np.reshape, np.split(x, ends[:-1]), shapes))

    x = np.random.default_rng(0).normal(size=ends[-1])
    value = gr.compile(gr.trace(fn, len(x))).value(x)
    assert np.shape(value) == np.shape(fn(x))
    np.testing.assert_allclose(value, fn(x), atol=1e-11)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("slide", [np.convolve, np.correlate])
def test_sliding_products_of_any_lengths(slide, mode):
    def fn(x):
        return np.concatenate([slide(x[:n], x[5 : 5 + m], mode) for n in range(1, 6) for m in range(1, 6)])

    x = np.random.default_rng(0).normal(size=10)
    np.testing.assert_allclose(gr.compile(gr.trace(fn, 10)).value(x), fn(x), atol=1e-14)


@pytest.mark.parametrize(
    "skipping", [np.nansum, np.nanmean, np.nanprod, np.nanvar, np.nanstd, np.nanmax, np.nanmin, np.nanmedian]
)
@pytest.mark.parametrize("engine", ["rust-tuned", "python-indexed"])
def test_missing_data_put_no_nan_in_the_gradient(skipping, engine):
    def loss(p, t, y):
        return skipping((p[0] * np.exp(-p[1] * t) - y) ** 2)

    t, y, p = np.arange(6.0), np.array([2, np.nan, 0.7, 0.1, np.nan, 0.3]), np.array([1.5, 0.4])
    expected = approx_fprime(p, loss, 1e-8, t[y > 0], y[y > 0])
    assert gr.value_and_grad(loss, engine=engine)(p, t, y)[1] == pytest.approx(expected, rel=1e-5)
    assert gr.value_and_grad(lambda p: loss(p, t, y), engine=engine)(p)[1] == pytest.approx(expected, rel=1e-5)


def test_what_a_mask_leaves_out_takes_no_share_of_a_tie():
    f = gr.value_and_grad(lambda x: np.max(x, where=x < 5, initial=1))
    assert f([1, 7, 8, 0])[1].tolist() == [0.5, 0, 0, 0]


@pytest.mark.parametrize(
    ("code", "error", "words"),
    [
        ("np.exp(m, where=MASK, out=None)", TypeError, "np.exp with where= and no out="),
        ("np.exp(m, where=MASK, out=np.zeros((3, 4)))", TypeError, "np.zeros_like"),
        ("np.max(m, where=MASK)", ValueError, "initial"),
        ("np.sum(m, where=A)", TypeError, "booleans"),
        ("np.sum(u, where=MASK)", ValueError, "dimensions|broadcast"),
        ("np.stack([u, v], dtype=int, casting='unsafe')", TypeError, "np.stack with dtype int64"),
        ("np.linspace(a, b, dtype=int)", TypeError, "np.linspace with dtype int64"),
        ("np.einsum('i,i', u, x)", ValueError, "[Ss]ize|broadcast"),
        ("np.einsum('ij', u)", ValueError, "subscript"),
        ("np.einsum('i,i', u)", ValueError, "2 operands"),
        ("np.einsum('i->j', u)", ValueError, "did not appear"),
        ("np.einsum('...i->i', m)", ValueError, r"'\.\.\.'"),
        ("np.einsum('i1', m)", ValueError, "letters"),
        ("np.interp(a, K[::-1], u)", TypeError, "unless xp increases"),
        ("np.interp(a, K, x)", ValueError, "same length"),
        ("np.gradient(x, u)", ValueError, "must match"),
        ("np.convolve(x, u, 'most')", ValueError, "mode"),
        ("np.quantile(x, 1.5)", ValueError, "range"),
        ("np.quantile(u, 0.5, method='inverted_cdf', weights=K + 2)", TypeError, "np.quantile .*weights"),
        ("np.nanquantile(x, 0.5, method='lower')", TypeError, "method='lower'"),
        ("np.partition(x, 2)", TypeError, "np.partition"),
        ("np.bincount(u, v)", TypeError, "np.bincount.*static="),
        ("np.histogram(u)", TypeError, "np.histogram.*static="),
        ("la.norm(m, 'nuc')", TypeError, "singular values"),
        ("la.norm(m, 3)", ValueError, "order"),
    ],
)
def test_a_bad_call_names_its_cause(code, error, words):
    with pytest.raises(error, match=words):
        gr.trace(function(code), 12)
