"""gradrace.scipy.stats against scipy in value, and mpmath or differences in gradient."""

import itertools
import pickle
from collections import Counter
from functools import cache

import mpmath
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from mpmath import binomial, exp, gamma, mpf, pi, sqrt
from numpy import inf, nan
from numpy.testing import assert_allclose

import gradrace as gr
from gradrace.scipy import special, stats

ENGINES = ["rust-tuned", "rust", "c"]

#: Densities of the standard forms, and masses, with scipy's names for the shapes.
DENSITIES = {
    "norm": lambda z: mpmath.npdf(z),
    "t": lambda z, df: gamma((df + 1) / 2) / gamma(df / 2) / sqrt(pi * df) * (1 + z * z / df) ** (-(df + 1) / 2),
    "cauchy": lambda z: 1 / (pi * (1 + z * z)),
    "laplace": lambda z: exp(-abs(z)) / 2,
    "logistic": lambda z: exp(-z) / (1 + exp(-z)) ** 2,
    "expon": lambda z: exp(-z),
    "halfnorm": lambda z: 2 * mpmath.npdf(z),
    "halfcauchy": lambda z: 2 / (pi * (1 + z * z)),
    "gamma": lambda z, a: z ** (a - 1) * exp(-z) / gamma(a),
    "chi2": lambda z, df: z ** (df / 2 - 1) * exp(-z / 2) / gamma(df / 2) / 2 ** (df / 2),
    "invgamma": lambda z, a: z ** (-a - 1) * exp(-1 / z) / gamma(a),
    "lognorm": lambda z, s: mpmath.npdf(mpmath.log(z), 0, s) / z,
    "weibull_min": lambda z, c: c * z ** (c - 1) * exp(-(z**c)),
    "beta": lambda z, a, b: z ** (a - 1) * (1 - z) ** (b - 1) / mpmath.beta(a, b),
    "uniform": lambda z: mpf(1),
}
MASSES = {
    "poisson": lambda k, mu: mu**k * exp(-mu) / gamma(k + 1),
    "bernoulli": lambda k, p: p if k else 1 - p,
    "binom": lambda k, n, p: binomial(n, k) * p**k * (1 - p) ** (n - k),
    "nbinom": lambda k, n, p: binomial(n + k - 1, k) * p**n * (1 - p) ** k,
}
SCALARS = DENSITIES | MASSES
TAILS = ["cdf", "logcdf", "sf", "logsf", "ppf", "isf"]


def arguments(name):
    point, last = ("x", ["loc", "scale"]) if name in DENSITIES else ("k", ["loc"])
    return [point, *(getattr(scipy.stats, name).shapes or "").replace(",", " ").split(), *last]


def methods(name):
    return ["logpdf", "pdf"] if name in DENSITIES else ["logpmf", "pmf"]


def compiled(fn, n):
    graph = gr.trace(fn, n)
    return [gr.compile(graph, engine) for engine in ENGINES]


@cache
def of_all_arguments(name, method):
    return compiled(lambda x: getattr(getattr(stats, name), method)(*x), len(arguments(name)))


@mpmath.workdps(120)
def exactly(fn, point, held=()):
    """The value and the gradient. The arguments at `held` are whole numbers."""
    point, step = [mpf(float(x)) for x in point], mpf(10) ** -50
    moved = ([x + step * (i == j and i not in held) for j, x in enumerate(point)] for i in range(len(point)))
    return float(fn(*point)), [float((fn(*there) - fn(*point)) / step) for there in moved]


def exact_log(name):
    if name in MASSES:
        return lambda k, *rest: mpmath.log(MASSES[name](k - rest[-1], *rest[:-1]))
    return lambda x, *rest: mpmath.log(DENSITIES[name]((x - rest[-2]) / rest[-1], *rest[:-2]) / rest[-1])


def counts(name):
    return [
        i for i, key in enumerate(arguments(name)) if name in MASSES and key in ("k", "loc", "n" * (name == "binom"))
    ]


def drawn(name, rng):
    """Arguments with a point inside the support. Shapes of 1 are a usual start, and make a power vanish."""
    draws = {"p": rng.uniform(), "loc": rng.normal() if name in DENSITIES else rng.integers(-2, 3)}
    draws |= {"n": rng.integers(1, 40)} if name == "binom" else {}
    rest = [draws.get(key, rng.choice([1, *np.exp(rng.uniform(-0.7, 4, 3))])) for key in arguments(name)[1:]]
    return np.array([getattr(scipy.stats, name).ppf(rng.uniform(0.05, 0.95), *rest), *rest], float)


def test_every_distribution_is_tested():
    assert {*SCALARS, "dirichlet", "multivariate_normal"} == set(stats.__all__)


@pytest.mark.parametrize("name", SCALARS)
def test_values_are_scipys_and_gradients_mpmaths(name):
    rng, logarithm = np.random.default_rng(0), exact_log(name)
    for _ in range(12):
        point = drawn(name, rng)
        for method, exact in zip(methods(name), (logarithm, lambda *x: exp(logarithm(*x))), strict=True):
            expected = getattr(getattr(scipy.stats, name), method)(*point)
            gradient = exactly(exact, point, counts(name))[1]
            assert_allclose(getattr(getattr(stats, name), method)(*point), expected, rtol=1e-12, atol=1e-13)
            for f in of_all_arguments(name, method):
                assert_allclose(f(point)[0], expected, rtol=1e-12, atol=1e-13)
                assert_allclose(f(point)[1], gradient, rtol=1e-12, atol=1e-13 * max(1, *np.abs(gradient)))


@pytest.mark.parametrize("name", SCALARS)
def test_second_derivatives_are_mpmaths(name):
    rng, logarithm = np.random.default_rng(0), exact_log(name)
    free = [k for k in range(len(arguments(name))) if k not in counts(name)]
    for point in (drawn(name, rng) for _ in range(6)):
        with mpmath.workdps(40):
            orders = np.eye(len(point), dtype=int)[free]
            true = [[float(mpmath.diff(logarithm, point.tolist(), (a + b).tolist())) for a in orders] for b in orders]
        found = of_all_arguments(name, methods(name)[0])[0].hessian(point)[np.ix_(free, free)]
        assert_allclose(found, true, 1e-9, 1e-10 * max(1, np.abs(true).max()), equal_nan=False, err_msg=str(point))


EDGES = {
    "x": [-inf, -1, 0, 0.25, 1, 3, inf, nan],
    "k": [-1, -0.5, 0, 1, 2.5, 3, 4, nan],
    "p": [-0.1, 0, 0.3, 1, 1.1, nan],
    "n": [-1, 0, 2.5, 3, nan],
    "loc": [0, 1, nan],
    "scale": [-1, 0, 1, 2, nan],
}


def edges(name):
    shapes = [-1, 0, 0.5, 1, 2, 3, nan, *[inf] * (name == "t")]
    return np.array([*itertools.product(*(EDGES.get(key, shapes) for key in arguments(name)))])


@pytest.mark.parametrize(
    ("name", "method"),
    [*((name, method) for name in SCALARS for method in methods(name)), *(("norm", m) for m in TAILS)],
)
@np.errstate(all="ignore")
def test_edges_are_scipys(name, method):
    points, ours, theirs = edges(name), getattr(getattr(stats, name), method), getattr(scipy.stats, name)
    # At the ends of the support, some of scipy's densities are not the exponentials of their logarithms.
    expected = np.exp(theirs.logpdf(*points.T)) if method == "pdf" else getattr(theirs, method)(*points.T)
    assert_allclose(ours(*points.T), expected, rtol=1e-13, atol=1e-14)
    for f in of_all_arguments(name, method):
        values, gradients = f.batch(points)
        assert_allclose(values, expected, rtol=1e-13, atol=1e-14)
        if method in methods(name):
            low, high = theirs.support(*points.T[1:])
            x = points[:, 0]
            outside = ((x < low) | (x > high) | ((name in MASSES) & (x % 1 > 0))) & ~np.isnan(expected)
            assert not gradients[outside].any()


@pytest.mark.parametrize("name", SCALARS)
@np.errstate(all="ignore")
def test_edges_are_the_same_whichever_argument_is_traced(name):
    points, logarithm = edges(name), getattr(getattr(stats, name), methods(name)[0])
    points = np.random.default_rng(1).permutation(points)[:150]
    for i, column in enumerate(points.T):
        graph = gr.trace(lambda x, i=i: logarithm(*points.T[:i], x, *points.T[i + 1 :]), len(points))
        assert_allclose(gr.compile(graph, "rust").value(column), logarithm(*points.T), rtol=1e-13, atol=1e-14)


@pytest.mark.parametrize(
    ("code", "point", "gradient"),
    [
        ("stats.poisson.logpmf(0, a)", 0, -1),
        ("stats.binom.logpmf(0, 5, a)", 0, -5),
        ("stats.binom.logpmf(5, 5, a)", 1, 5),
        ("stats.bernoulli.logpmf(0, a)", 0, -1),
        ("stats.bernoulli.logpmf(1, a)", 1, 1),
        ("stats.nbinom.logpmf(0, 2.5, a)", 1, 2.5),
        ("stats.expon.logpdf(0, scale=a)", 2, -0.5),
        ("stats.gamma.logpdf(0, 1, scale=a)", 2, -0.5),
        ("stats.weibull_min.logpdf(0, 1, scale=a)", 2, -0.5),
        ("stats.gamma.logpdf(0, a)", 1, -inf),
        ("stats.beta.logpdf(0, 1, a)", 2, 0.5),
        ("stats.beta.logpdf(a, 1, 3)", 0, -2),
        ("stats.t.logpdf(1.5, a)", inf, 0),
        ("stats.t.logpdf(a, inf)", 1.5, -1.5),
        ("stats.dirichlet.logpdf([0, 1], [1, a])", 2, 0.5),
        ("stats.gamma.pdf([-1, 1], 1, scale=a).sum()", 2, -np.exp(-0.5) / 8),
        ("special.logsumexp([stats.gamma.logpdf(-1, a), stats.norm.logpdf(-1, a)])", 2, -3),
        ("special.logsumexp([stats.lognorm.logpdf(0, a), stats.binom.logpmf(7, 3, a), -a])", 0.5, -1),
    ],
)
def test_a_slope_at_the_end_of_a_range_is_the_one_from_inside(code, point, gradient):
    for f in compiled(lambda x: eval(code, globals(), {"a": x[0]}), 1):
        assert_allclose(f([point])[1], [gradient], rtol=1e-13)


@pytest.mark.parametrize(
    ("name", "point"),
    [
        *(("t", (1.7, df, 0, 1)) for df in (1e-3, 29.9, 30.1, 1e3, 1e6, 1e15)),
        ("binom", (3, 1e12, 2e-12, 0)),
        ("binom", (3, 9e5, 2e-6, 0)),
        ("beta", (3e-5, 2.5, 1e5, 0, 1)),
        ("binom", (0, 10, 1e-30, 0)),
        ("nbinom", (4, 1e10, 1 - 2.0**-31, 0)),
        ("nbinom", (1e9, 1.5, 1e-9, 0)),
        ("poisson", (0, 1e-30, 0)),
        ("bernoulli", (0, 1e-30, 0)),
        ("beta", (3e-9, 2, 1e9, 0, 1)),
        ("logistic", (-900, 0, 1)),
        ("laplace", (900, 0, 1)),
    ],
    ids=str,
)
def test_large_and_small_parameters_do_not_cancel(name, point):
    value, gradient = exactly(exact_log(name), point, counts(name))
    assert_allclose(getattr(getattr(stats, name), methods(name)[0])(*point), value, rtol=1e-13)
    for f in of_all_arguments(name, methods(name)[0]):
        assert_allclose(f(point)[0], value, rtol=1e-13)
        # A slope that is near 0 is accurate as the change that a relative step makes.
        steps = np.where(np.equal(point, 0), 1, point)
        assert_allclose(f(point)[1] * steps, np.multiply(gradient, steps), rtol=1e-12, atol=1e-13 * abs(value))


@pytest.mark.parametrize("method", TAILS)
def test_the_normal_tails_have_mpmaths_gradients(method):
    sign = -1 if "sf" in method else 1

    def exact(x, loc, scale):
        if method in ("ppf", "isf"):
            return loc + sign * scale * sqrt(2) * mpmath.erfinv(2 * x - 1)
        return (mpmath.log if "log" in method else mpf)(mpmath.ncdf(sign * (x - loc) / scale))

    for x in (1e-9, 0.3, 0.5, 0.99) if method in ("ppf", "isf") else (-30, -2, 0.5, 3, 30):
        value, gradient = exactly(exact, (x, 0.5, 2))
        for f in of_all_arguments("norm", method):
            assert_allclose(np.hstack(f([x, 0.5, 2])), [value, *gradient], rtol=1e-12, atol=1e-49)


@pytest.mark.parametrize("name", SCALARS)
def test_keywords_defaults_frozen_forms_and_broadcasting_are_scipys(name):
    rng, (key, *keys), method = np.random.default_rng(2), arguments(name), methods(name)[0]
    x = np.array([drawn(name, rng) for _ in range(3)]).T

    def calls(library, x):
        distribution, named = getattr(library, name), dict(zip(keys, x[1:], strict=True))
        shapes = [list(named[key]) for key in keys if key not in ("loc", "scale")]
        return [
            getattr(distribution, method)(**{key: x[0][:, None]}, **named),
            getattr(distribution(**named), method)(**{key: [[x[0, 0]], [1]]}),
            getattr(distribution(*x[1:, 0]), method)(x[0, 0]),
            getattr(distribution, method)(np.asarray(x[0]), *shapes),
            getattr(distribution(*x[1:, 0]), method)(np.zeros((2, 0))),
        ]

    expected = calls(scipy.stats, x)
    for found, wanted in zip(calls(stats, x), expected, strict=True):
        assert type(found) is type(wanted)
        assert_allclose(found, wanted, rtol=1e-12, strict=True)
    graph = gr.trace(lambda flat: np.hstack([*map(np.ravel, calls(stats, flat.reshape(x.shape)))]), x.size)
    assert_allclose(gr.compile(graph).value(x.ravel()), np.hstack([*map(np.ravel, expected)]), rtol=1e-12)


@pytest.mark.parametrize("kind", [np.uint8, np.int64, np.float32, bool, pd.Series, list])
def test_counts_may_be_data_of_any_type(kind):
    def loss(w, k, n, library=stats):
        return np.sum(library.binom.logpmf(k, n, w[0]) + library.poisson(w[1], loc=-255).logpmf(k))

    f, w = gr.value_and_grad(loss), np.array([0.3, 250.0])
    for counts in ([1, 0, 1], [0, 0, 1]):
        k, n = (kind(a) if kind in (pd.Series, list) else np.array(a, kind) for a in (counts, [1, 3, 255]))
        assert_allclose(f(w, k, n)[0], loss(w, np.array(k, float), np.array(n, float), scipy.stats), rtol=1e-12)


@pytest.mark.parametrize(
    ("code", "each"),
    [
        ("stats.norm.logpdf(y, a, b)", {"sub": 2, "div": 1, "mul": 1}),
        ("stats.norm.logpdf(x)", {"div": 1, "mul": 1, "sub": 1}),
        ("stats.t.logpdf(y, 4, a, b)", {"sub": 2, "div": 2, "mul": 2, "log1p": 1}),
        ("stats.t.logpdf(y, a)", {"div": 1, "log1p": 1, "mul": 1, "where": 1, "sub": 1}),
        ("stats.poisson.logpmf(y, a)", {"mul": 1, "sub": 2}),
        ("stats.gamma.logpdf(y, a)", {"mul": 1, "sub": 2}),
        ("stats.gamma.logpdf(x, a)", {"lt": 1, "log": 1, "abs": 1, "le": 1, "mul": 1, "where": 2, "sub": 2}),
        ("stats.binom.logpmf(y, 200, a)", {"mul": 2, "add": 1, "sub": 2}),
        ("a * np.sum(stats.nbinom.logpmf(y, 2, 0.3) + stats.beta(2, 3).pdf(y))", {}),
    ],
)
def test_an_observation_costs_only_what_depends_on_it(code, each):
    def ops(n):
        names = {"y": np.arange(1, n + 1)}
        graph = gr.trace(lambda x: eval(code, globals(), names | {"a": x[0], "b": x[1], "x": x[2:]}), n + 2)
        return Counter(op for op, _ in graph)

    assert ops(6) - ops(5) == each


def agrees(fn, x, *others):
    """`fn(library, x)` is traced once. It is scipy's at each point, and so is its gradient at the first."""
    weights = np.cos(np.arange(np.size(expected := fn(scipy.stats, x)))).reshape(np.shape(expected))

    def total(x):
        return np.sum(weights * fn(scipy.stats, x))

    steps = 1e-4 * np.eye(len(x))
    gradient = [(8 * (total(x + h) - total(x - h)) - total(x + 2 * h) + total(x - 2 * h)) / 12e-4 for h in steps]
    assert_allclose(fn(stats, x), expected, rtol=1e-12, strict=True)
    for f in compiled(lambda x: fn(stats, x), len(x)):
        for point in (x, *others):
            assert_allclose(f.value(point), fn(scipy.stats, point), rtol=1e-12, atol=1e-13, strict=True)
        assert_allclose(f.vjp(x, weights)[1], gradient, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize(
    "code",
    [
        "dirichlet.logpdf(special.softmax(x[:3]), x[3:6])",
        "dirichlet.pdf(x=x[:2] / 5, alpha=[x[3], 1, x[4]])",
        "dirichlet(x[:3]).logpdf(special.softmax(x.reshape(3, 4), 0))",
        "dirichlet(x[:3]).pdf(x.reshape(2, 6) / 5)",
        "dirichlet.logpdf([[0.2], [0.8]], x[:2])",
        "dirichlet.logpdf(x[:1] / 3, [2, 0.5])",
        "multivariate_normal.logpdf(x[:3], x[3:6], x[3:].reshape(3, 3) / 3 + 2 * np.eye(3))",
        "multivariate_normal.pdf(x.reshape(4, 3), cov=np.outer(x[:3], x[:3]) + np.eye(3))",
        "multivariate_normal(x[:2], [[2, 1], [1, 3]]).logpdf(x.reshape(3, 1, 2, 2))",
        "multivariate_normal(cov=[[x[0] + 2, x[1]], [x[1], 3]]).logpdf(np.ones((5, 2)))",
        "multivariate_normal.logpdf(x.reshape(4, 3), mean=x[:3], cov=x[3:6])",
        "multivariate_normal.logpdf(x[None, :3], [1, 2, x[0]], x[6])",
        "multivariate_normal.logpdf(x[:3], [1, 2, 3], None, False)",
        "multivariate_normal.logpdf(x[0], x[1:4])",
        "multivariate_normal.logpdf(x[:4], x[4], x[5])",
        "multivariate_normal.logpdf(x[:4, None], x[4:5], [[x[5]]])",
        "multivariate_normal().pdf(x[0])",
    ],
)
def test_distributions_of_vectors_are_scipys(code):
    points = np.random.default_rng(3).uniform(0.5, 2, (3, 12))
    agrees(lambda library, x: eval(f"library.{code}", globals(), {"library": library, "x": x}), *points)


@pytest.mark.parametrize(
    ("name", "split", "points"),
    [
        (
            "dirichlet",
            lambda x: (x[:2], x[2:]),
            [
                *([0, 1, alpha, 3] for alpha in (-1, 0, 0.5, 1, 2)),
                *([0.5, rest, 2, 3] for rest in (0.5 + 1e-10, 0.5 + 1e-8, 0.4, nan)),
                [-0.5, 1.5, 1, 1],
                [0.5, 0.5, -0.5, 1],
            ],
        ),
        ("dirichlet", lambda x: (x[:1], x[1:]), [[1, 2, 1], [1, 1, 2], [1, 2, 0.5], [1.5, 1, 1]]),
        (
            "multivariate_normal",
            lambda x: ([1, x[0]], [0, 0], [[x[1], 7], [x[2], x[3]]]),
            [[1, 2, 1, 2], [1, 1, 1, 1], [1, 1, 2, 1], [1, 0, 0, 1], [1, -1, 0, -1], [nan, 2, 1, 2], [1, nan, 0, 1]],
        ),
        ("multivariate_normal", lambda x: ([1, 0], [0, 0], x), [[1, 0], [0, 1], [-1, -1]]),
    ],
)
def test_where_scipy_raises_the_value_is_nan(name, split, points):
    functions = compiled(lambda x: getattr(stats, name).logpdf(*split(x)), len(points[0]))
    for point in points:
        try:
            expected = getattr(scipy.stats, name).logpdf(*split(point))
        except ValueError:
            expected = nan
        for found in (getattr(stats, name).logpdf(*split(point)), *(f.value(point) for f in functions)):
            assert_allclose(found, expected, rtol=1e-13, atol=1e-14, err_msg=str(point))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_point_that_float32_rounds_stays_on_the_simplex(engine):
    f = gr.compile(gr.trace(lambda x: stats.dirichlet.logpdf(special.softmax(x), [2] * 5), 5), engine, "float32")
    points = np.random.default_rng(4).normal(size=(50, 5))
    assert_allclose(f.batch(points)[0], scipy.stats.dirichlet([2] * 5).logpdf(special.softmax(points, 1).T), atol=1e-4)


@pytest.mark.parametrize(
    ("code", "error", "words"),
    [
        ("gamma.logpdf(1)", TypeError, "gamma.* missing .*'a'"),
        ("poisson.logpmf(1, 2, scale=3)", TypeError, "scale"),
        ("norm.logpdf(loc=1)", TypeError, "norm.logpdf takes one array of points, x"),
        ("norm(0, 1).logpdf(1, 2)", TypeError, "one array of points"),
        ("poisson(1).pmf(x=1)", TypeError, "points, k"),
        ("norm.pdf(1j)", TypeError, "complex"),
        ("gamma.cdf", AttributeError, "has logpdf, pdf, and not 'cdf'"),
        ("norm().rvs", AttributeError, "use scipy.stats.norm"),
        ("dirichlet([[1, 2]])", ValueError, "alpha must be a vector"),
        ("dirichlet.logpdf([0.2] * 5, [1, 2])", ValueError, "first axis of x"),
        ("multivariate_normal([0, 0], np.eye(3))", ValueError, r"cov must .*\(2, 2\)"),
        ("multivariate_normal(np.eye(2))", ValueError, "mean must be a vector"),
        ("multivariate_normal.pdf([1, 2, 3], [0, 0])", ValueError, "last axis of x"),
        ("multivariate_normal(allow_singular=True)", TypeError, "allow_singular"),
    ],
)
def test_bad_calls_name_their_fault(code, error, words):
    with pytest.raises(error, match=words):
        eval(f"stats.{code}")


def test_a_frozen_distribution_outside_the_function_is_watched():
    means = np.array([1.0, 2.0])
    prior = stats.norm(means)

    def loss(w):
        return prior.logpdf(w).sum()

    f = gr.value_and_grad(loss)
    assert_allclose(f(np.zeros(2))[1], [1, 2])
    means += 5
    assert_allclose(f(np.zeros(2))[0], loss(np.zeros(2)))
    prior = stats.norm(means)
    assert_allclose(f(np.zeros(2))[1], [6, 7])


def test_distributions_pickle():
    assert pickle.loads(pickle.dumps(stats.gamma)) is stats.gamma
    frozen = stats.gamma(2, scale=3)
    assert pickle.loads(pickle.dumps(frozen)).pdf(1) == frozen.pdf(1)
    assert pickle.loads(pickle.dumps(frozen.pdf))(1) == frozen.pdf(1)
    assert pickle.loads(pickle.dumps(stats.gamma.pdf))(1, 2, scale=3) == frozen.pdf(1)
