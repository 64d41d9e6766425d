"""What does not trace says so, with a remedy that exists."""

import cmath
import re
import warnings
from pkgutil import resolve_name

import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose

import gradrace as gr
import gradrace.scipy
from gradrace.tracing import advice

X = np.array([0.3, 0.9, 0.5, 0.7])
A = np.array([[2.0, 0.5], [0.5, 1.0]])
NAMES = {"np": np, "scipy": scipy, "gr": gr, "gradrace": gradrace, "cmath": cmath, "A": A, "X": X}

#: The ways in which a function may hold traced values.
HOLDERS = [lambda a: a, np.asarray, lambda a: a.tolist()]


def evaluated(code):
    return lambda x: eval(code, NAMES | {"x": x, "s": x[0], "m": x.reshape(2, 2) @ x.reshape(2, 2).T + A})


def calls():
    """The name of each function in gradrace.scipy, a way to call it, and its arguments."""

    def direct(function, *args):
        return function(*args)

    for name in gradrace.scipy.special.__all__:
        for shape in ((), (2,)):
            yield f"special.{name}", direct, [np.full(shape, 0.4)] * getattr(getattr(scipy.special, name), "nin", 1)
    yield "special.logsumexp", lambda function, a, b: function(a, b=b), [X, X]
    ways = {
        "cho_factor": lambda function, a: np.triu(function(a)[0]),
        "cho_solve": lambda function, c, b: function((c, True), b),
        "lu_factor": lambda function, a: function(a)[0],
        "lu_solve": lambda function, lu, b: function((lu, np.arange(len(b))), b),
        "solve_banded": lambda function, ab, b: function((len(b) - 1, 0), ab, b),
    }
    for name in gradrace.scipy.linalg.__all__:
        for a in (A, A[:1, :1]):
            args = [a[0], a[0]] if name == "toeplitz" else [a, a[0]] if re.search("solve|block", name) else [a]
            yield f"linalg.{name}", ways.get(name, direct), args
    for name in gradrace.scipy.stats.__all__:
        for method in dir(getattr(gradrace.scipy.stats, name)):
            if name in ("dirichlet", "multivariate_normal"):
                cases = [[[0.3, 0.7], [1.5, 2], *[A] * (name != "dirichlet")]]
            else:
                shapes = [
                    3 if shape == "n" else 0.6 for shape in re.findall(r"\w+", getattr(scipy.stats, name).shapes or "")
                ]
                point = [1, *shapes, 0] if method.endswith("pmf") else [0.4, *shapes, 0.1, 2]
                cases = [point, [[number] * 2 for number in point]]
            for args in cases:
                yield f"stats.{name}.{method}", direct, args


def traced_or_refused(fn, point, names):
    """`fn` traces rightly, or its error names one of these."""
    try:
        graph = gr.trace(fn, point.size)
    except TypeError as error:
        named = re.search(r": use (gradrace[\w.]+)", str(error))
        assert named and named[1] in names, error
    else:
        for x in (point.ravel(), point.ravel() * 1.25):
            assert_allclose(gr.compile(graph, "rust").value(x), fn(x), rtol=1e-12)


@pytest.mark.parametrize("module", gradrace.scipy.__all__)
def test_scipys_own_version_traces_rightly_or_names_ours(module):
    for name, call, args in (case for case in calls() if case[0].startswith(module)):
        theirs, ours = resolve_name(f"scipy.{name}"), resolve_name(f"gradrace.scipy.{name}")
        names = {f"gradrace.scipy.{name}", *["gradrace.scipy.special.psi"] * name.endswith("digamma")}
        for i, point in enumerate(np.array(arg, float) for arg in args):
            for held in HOLDERS:

                def given(x, args=args, i=i, shape=point.shape, held=held):
                    return [*args[:i], held(x.reshape(shape)), *args[i + 1 :]]

                traced_or_refused(lambda x, call=call, theirs=theirs: call(theirs, *given(x)), point, names)
                found = gr.compile(gr.trace(lambda x, call=call, ours=ours: call(ours, *given(x)), point.size), "rust")
                assert_allclose(found.value(point.ravel()), call(theirs, *args), rtol=1e-12, atol=1e-15)
            if module == "stats":
                family, _, method = name.rpartition(".")

                def frozen(x, family=family, method=method):
                    at, *parameters = given(x, held=HOLDERS[0])
                    return getattr(resolve_name(f"scipy.{family}")(*parameters), method)(at)

                traced_or_refused(frozen, point, {*names, f"gradrace.scipy.{family}"})


REFUSED = [
    *((f"np.linalg.{name}(m)", f"np.linalg.{name}: eigenvalues") for name in ("eig", "eigh", "eigvalsh", "svd")),
    *((f"scipy.linalg.{name}(m)", f"scipy.linalg.{name}: eigenvalues") for name in ("eig", "eigh", "eigvals", "svd")),
    ("np.linalg.eigvals(np.array([[s, 1], [1, s]]))", "np.linalg.eigvals: eigenvalues"),
    ("np.linalg.eigh([[s, 1], [1, s]])", "np.linalg.eigh: eigenvalues"),
    *(
        (f"{module}.{name}({held})", f"{module}.{name}: FFTs")
        for module in ("np.fft", "scipy.fft")
        for name in ("fft", "ifft", "rfft", "irfft", "fftn")
        for held in ("x", "[s, s]")
    ),
    ("scipy.fft.dct(x)", "scipy.fft.dct: FFTs"),
    *(
        (code, "complex numbers do not trace")
        for code in (
            *("x * 1j", "s * 1j", "1j + s", "1j**s", "s / (1 + 2j)", "np.exp(1j * x)", "np.exp(1j * s)"),
            *("x * np.complex128(1j)", "np.complex128(1j) * s", "np.complex64(1j) * x", "np.exp(1j * X) @ x"),
            *("s * np.exp(1j * X)", "np.asarray(x) * 1j", "np.sum([s, 1j])", "gr.sum([s, 1j])", "x.astype(complex)"),
            *("np.where(x > 0, x, 1j)", "np.dot(x, X * 1j)", "np.polyval([1j, 2], s)", "np.sum(np.append(x, 1j))"),
        )
    ),
    *((code, "position.*np.sort") for code in ("np.argsort(x)", "x.argmax()", "x[np.argmin(x)]", "np.argmax([s, s])")),
    *(
        (code, "scipy.integrate.(solve_ivp|odeint): .*Runge-Kutta")
        for code in (
            "scipy.integrate.solve_ivp(lambda t, y: -y, (0, 1), x)",
            "scipy.integrate.solve_ivp(lambda t, y: -s * y, (0, 1), [1.0])",
            "scipy.integrate.solve_ivp(lambda t, y: [-y[0]], (0, s), [1.0])",
            "scipy.integrate.odeint(lambda y, t: -y, x, [0, 1])",
            "scipy.integrate.odeint(lambda y, t: -s * y, 1.0, [0, 1])",
            "scipy.integrate.odeint(lambda y, t, k: [-k * y[0]], [1.0], [0, 1], (s,))",
        )
    ),
    ("scipy.integrate.quad(lambda t: s * t, 0, 1)", "scipy.integrate.quad: .*leggauss"),
    ("scipy.integrate.quad(np.sin, 0, s)", "scipy.integrate.quad: .*leggauss"),
    *(
        (f"scipy.optimize.{code}", f"scipy.optimize.{code.partition('(')[0]}: .*Newton")
        for code in (
            *("brentq(lambda t: t - s, 0, 1)", "newton(lambda t: t - s, 0.5)", "fsolve(np.sin, x)"),
            *("minimize(lambda t: (t[0] - s) ** 2, [0.5])", "minimize(np.sum, x)", "root(np.sin, x)"),
            *("least_squares(lambda t: t - x, X)", "minimize_scalar(lambda t: (t - s) ** 2)"),
        )
    ),
    *(
        (f"scipy.interpolate.{code}", "scipy.interpolate.*: use np.interp")
        for code in (
            *("CubicSpline(range(4), x)(0.5)", "CubicSpline(range(4), X)(s)", "interp1d(range(4), x)(0.5)"),
            *("interp1d(range(4), X)(x)", "make_interp_spline(range(4), x)(0.5)", "PchipInterpolator(range(4), x)"),
            "RegularGridInterpolator([range(4)], X)(x)",
        )
    ),
    *(
        (f"scipy.special.{code}", f"scipy.special.{code.partition('(')[0]}: write it with the functions of")
        for code in ("j0(x)", "iv(1, s)", "i0([s, s])", "gammainc(2, x)", "zeta(x + 2)", "spherical_jn(1, x)")
    ),
    ("scipy.special.comb(x, 2)", "scipy.special.comb: .*gammaln"),
    *(
        (f"scipy.stats.{code}", f"scipy.stats.{name}: .*Write its formula")
        for code, name in {
            "skewnorm.logpdf(x, 1)": "skewnorm.logpdf",
            "pareto(s).pdf(2)": "pareto.pdf",
            "geom.logpmf(2, s)": "geom.logpmf",
            "gamma.cdf(x, 2)": "gamma.cdf",
            "wishart.logpdf(m, 3, A)": "wishart.logpdf",
            "multivariate_t(x).logpdf(X)": "multivariate_t",
            "multivariate_normal.cdf(x, X)": "multivariate_normal.cdf",
        }.items()
    ),
    ("scipy.special.polygamma(0, x)", "scipy.special.polygamma: .*digamma"),
    ("np.vectorize(abs)(x)", "np.vectorize: .*whole array"),
    ("np.finfo(x.dtype).eps", r"np.finfo\(float\)"),
    ("s[..., None]", "np.reshape"),
    ("np.interp(0.5, [0, 1], [s, s])", "np.interp: .*np.stack"),
    ("scipy.spatial.distance.cdist(m, m)", "scipy.spatial.distance.cdist: use np.linalg.norm"),
    ("scipy.sparse.csr_array((x, (range(4), range(4))))", "scipy.sparse.csr_array: .*dense"),
    ("scipy.linalg.lstsq(m, x[:2])", "scipy.linalg.lstsq: use np.linalg.lstsq"),
    ("int(s)", "cannot become an integer"),
]


@pytest.mark.parametrize(("code", "words"), REFUSED, ids=[code for code, _ in REFUSED])
def test_what_does_not_trace_says_so(code, words):
    with pytest.raises(TypeError, match=words) as caught:
        gr.trace(evaluated(code), 4)
    assert str(caught.value).count("cannot trace this call") <= 1


@pytest.mark.parametrize(
    "code",
    [
        "s * scipy.linalg.solve(A, X)",
        "s * np.linalg.eigh(X)",
        "s * scipy.stats.dirichlet.pdf(X, X)",
        "s * scipy.optimize.brentq(np.exp, 0, 1)",
        "np.stack([x, m])",
    ],
)
def test_a_mistake_is_not_put_down_to_tracing(code):
    with pytest.raises(ValueError) as caught:
        gr.trace(evaluated(code), 4)
    assert "trace" not in str(caught.value)


MODULES = ["numpy", "numpy.linalg", "scipy.linalg", "scipy.sparse.linalg", "scipy.signal", "scipy.integrate"]
MODULES += ["scipy.spatial.distance", "scipy.special", "scipy.stats"]


@pytest.mark.parametrize("name", advice._REMEDIES)
def test_no_function_with_a_remedy_traces(name):
    functions = [getattr(module, name) for module in map(resolve_name, MODULES) if hasattr(module, name)]
    functions += [resolve_name(name)] if "." in name else []
    assert functions
    ways = ["x", "m", "x, x", "m, m", "m, x[:2]", "X, x", "x, 1", "x, x, 1", "m, m, 1", "np.sin, 0, s"]
    for function in filter(lambda f: not isinstance(f, scipy.stats.rv_discrete), functions):
        for way in ways if name not in ("where", "take") else ways[:3]:
            with pytest.raises(Exception), warnings.catch_warnings(action="ignore"):  # noqa: B017
                gr.trace(lambda x, f=function, way=way: np.sum(f(*evaluated(f"({way},)")(x))), 4)


#: Each function that some advice names, in the use that the advice has for it.
REMEDIES = [
    "np.max(x) + np.min(x) + np.sort(x) + gr.where(x == np.max(x), x, 0) + gr.softmax(x)",
    "np.sum(X < s) + np.interp(x, [0, 0.6, 2], x[:3])",
    "np.trunc(3 * x) + np.floor(3 * x) + np.round(3 * x)",
    "gr.sum(gr.exp(x)) + np.asanyarray(x) + np.stack([s] * 4) + np.zeros_like(x, shape=(4, 4))",
    "np.hypot(np.cos(x), 2 * np.sin(x)) + np.arctan2(x, s)",
    "(F := np.fft.fft(np.eye(4), axis=0)).real @ x + F.imag @ x + np.convolve(x, x, 'same')",
    "np.linalg.slogdet(m)[1] + np.linalg.cholesky(m) + gradrace.scipy.linalg.expm(m) + m @ x[:2] / np.linalg.norm(x)",
    "np.linalg.solve(m, x[:2]) + np.linalg.lstsq(m, x[:2])[0] + np.linalg.pinv(m) + np.linalg.qr(m)[1]",
    "gradrace.scipy.linalg.solve_banded((1, 0), m, x[:2])",
    "np.linalg.norm(m[:, None] - m, axis=-1)",
    "np.trapezoid(x, X) + (rule := np.polynomial.legendre.leggauss(5))[1] @ np.exp(s * rule[0])",
    "scipy.interpolate.CubicSpline(range(4), np.eye(4))([0.5, 1.5]) @ x",
    "gradrace.scipy.special.gammaln(x) + gradrace.scipy.special.xlogy(s, x) + np.log(x) + np.polyval(X, x)",
    "np.where(x > 0.4, gradrace.scipy.special.digamma(x), np.finfo(float).eps) * np.reshape(s, (1, 1))",
    "gr.value_and_grad and gradrace.scipy.stats.norm.pdf(x)",
]


@pytest.mark.parametrize("code", REMEDIES)
def test_a_remedy_traces(code):
    assert_allclose(gr.compile(gr.trace(evaluated(code), 4)).value(X), evaluated(code)(X), rtol=1e-12)


def test_every_function_that_is_advised_is_among_those_remedies():
    texts = [text for name, text in vars(advice).items() if name.endswith("_ADVICE")]
    texts += [*advice._REMEDIES.values(), *advice._BY_MODULE.values(), *advice._BY_WORDS.values()]
    dotted = re.compile(r"(?<![\w.])(?:np|gr|gradrace|scipy)(?:\.\w+)+")
    used = {name for code in REMEDIES for name in dotted.findall(code)}
    to_avoid, modules = {"np.array", "np.asarray"}, {name.rpartition(".")[0] for name in used}
    assert set(dotted.findall(" ".join(texts))) - used - modules - to_avoid <= {"gradrace.scipy.stats"}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("special.j0", "np.polyval"),
        ("linalg.eigh", "eigenvalues"),
        ("stats.pareto", "Write its formula"),
        ("special.nonsense", "has no attribute 'nonsense'$"),
    ],
)
def test_what_gradrace_scipy_lacks_has_a_remedy(name, words):
    with pytest.raises(AttributeError, match=words):
        resolve_name(f"gradrace.scipy:{name}")
