"""`jvp`, `hvp`, `hessian` and `batch_jacobian`: their numbers, their shapes, and their sums over rows."""

from dataclasses import dataclass, replace
from math import nan
from random import Random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from scipy.special import ndtr
from test_array_functions import EVERYWHERE, function

import gradrace as gr
from gradrace.compiled import Compiled, derivatives
from gradrace.conformance import oracle, programs
from gradrace.function.serving import Serving

both = pytest.mark.parametrize("engine", ["rust-tuned", "c"])
RNG = np.random.default_rng(0)
FEATURES, LABELS, WEIGHTS = RNG.normal(size=(50, 3)), RNG.choice([-1, 1], 50), RNG.uniform(size=50)
P = {"w": RNG.normal(size=3), "b": 0.3}


def logistic(p, features, labels):
    return np.sum(np.logaddexp(0, -labels * (features @ p["w"] + p["b"])))


def logistic_hessian(weights=1):
    """By `w` and then `b`."""
    design = np.column_stack([FEATURES, np.ones(50)])
    return design.T * weights / (2 + 2 * np.cosh(design @ [*P["w"], P["b"]])) @ design


def joined(H):
    return np.block([[H["w"]["w"], H["w"]["b"][:, None]], [H["b"]["w"], np.array([H["b"]["b"]])]])


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("seed", range(60))
def test_drawn_programs_have_the_second_derivatives_of_mpmath(seed, zeros):
    rng = Random(seed)
    drawn = (programs.draw(rng, tame=True, most_terms=40) for _ in range(1000))
    drawn = (one for one in drawn if "stop_gradient" not in one.source)  # differences would see through it
    program = next(one for one in drawn if 0 < one.graph.n_inputs <= 12 and len(one.graph.operands) < 600)
    if zeros:
        leaves = [replace(leaf, style="sparse") if leaf.kind == "input" else leaf for leaf in program.leaves]
        program = replace(program, leaves=tuple(leaves))
    graph, x = program.graph, program.flat("input")
    true = np.array([oracle.curvature(graph, x.tolist(), [1], v) for v in np.eye(len(x)).tolist()])
    f = gr.compile(graph)
    for found in f.hessian(x), f.sparse_hessian(x).toarray(), [f.hvp(x, v) for v in np.eye(len(x))]:
        assert_allclose(found, true, 0, 1e-9 * max(1, np.abs(true).max()), equal_nan=False, err_msg=str(program))


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Arrays of 2-dimensional")
@pytest.mark.parametrize("code", EVERYWHERE)
def test_numpys_functions_have_second_derivatives(code):
    x, v = np.random.default_rng(1).uniform(-1, 1, (2, 12))
    f = gr.compile(gr.trace(lambda x: gr.sum(gr.sin(np.ravel(function(code)(x)) * 0.5)), 12))
    if np.isfinite(f.value(x)):
        differences = (f(x + 1e-7 * v)[1] - f(x - 1e-7 * v)[1]) / 2e-7
        for found in f.hvp(x, v), f.sparse_hessian(x) @ v:
            assert_allclose(found, differences, 0, 1e-5 * max(1, np.abs(differences).max()), equal_nan=False)


def every_hessian(f, x, *data):
    n, shape = np.size(x), np.shape(x)
    yield f.hessian(x, *data).reshape(n, n)
    for _ in range(2):  # native code takes the second call, and must hand it back
        yield f.sparse_hessian(x, *data).toarray()
        yield np.array([f.hvp(x, v.reshape(shape), *data).ravel() for v in np.eye(n)])


@pytest.mark.parametrize("a", [np.diag([1.0, 2, 3]), np.diag([1.0, 0, 3]), np.diag([0.0, 2, 0]), np.ones((3, 3))])
def test_a_determinant_has_its_curvature_at_any_rank(a):
    f = gr.value_and_grad(np.linalg.det)
    true = np.array([f(a + e)[1] - f(a)[1] for e in np.eye(9).reshape(9, 3, 3)]).reshape(9, 9)  # as it is linear
    assert_allclose(f.hessian(a).reshape(9, 9), true, atol=1e-9)
    for found in every_hessian(f, a):
        assert_allclose(found, np.where(np.isnan(found), np.nan, true), atol=1e-9)


@pytest.mark.parametrize(("dtype", "start"), [("float64", 0), ("float64", 1), ("float32", 0)])
def test_a_softmax_by_hand_has_its_hessian_at_equal_logits(dtype, start):
    def loss(w, features):
        powers = np.exp((z := features @ w) - z.max(axis=1, keepdims=True))
        return -np.sum(np.log(powers[:, 0] / powers.sum(axis=1)))

    true = np.kron(FEATURES.T @ FEATURES, np.eye(3) / 3 - 1 / 9)
    for found in every_hessian(gr.value_and_grad(loss, dtype=dtype), np.full((3, 3), start, dtype), FEATURES):
        assert_allclose(found, true, atol=1e-9 if dtype == "float64" else 1e-4)


@pytest.mark.parametrize(
    ("fn", "x", "true"),
    [
        (lambda x: abs(x[0]) ** 2, [0], [2]),
        (lambda x: np.linalg.norm(x - 1) ** 2, [1, 1], [2, 0, 0, 2]),
        (lambda x: np.maximum(*x) ** 2 + np.minimum(*x) ** 2, [3, 3], [2, 0, 0, 2]),
        (lambda x: np.interp(x[0], [-1, 0, 1], [-2, 0, 2]) ** 2, [0], [8]),
        (lambda x: abs(x[0]) + x[1] ** 2, [0, 0], [nan, 0, 0, 2]),
        (lambda x: np.maximum(x[0], 0) ** 2, [0], [nan]),
        (lambda x: 1e-20 * abs(x[0]), [0], [nan]),
        (lambda x: np.linalg.norm(x) + x @ x, [0, 0], [nan] * 4),
        (lambda x: np.interp(x[0], [-1, 0, 1], [1, 0, 2]) ** 2, [0], [nan]),
        (lambda x: abs(x[0] * x[1]), [0, 0], [0, nan, nan, 0]),
        (lambda x: x[0] ** x[1], [0, 1], [0, nan, nan, 0]),
    ],
)
def test_a_kink_has_a_second_derivative_only_if_all_sides_agree(fn, x, true):
    for found in every_hessian(gr.value_and_grad(fn), np.array(x, float)):
        assert_allclose(found.ravel(), true, atol=1e-9)


#: Each is `x` from 0 up, by way of a pole or a kink there.
DETOURS = [
    lambda x, y: x,
    lambda x, y: np.exp(np.log(x)),
    lambda x, y: np.sqrt(x) ** 2,
    lambda x, y: 1 / (1 / x),
    lambda x, y: np.cbrt(x) ** 3,
    lambda x, y: np.exp(np.logaddexp(np.log(x), np.log(y))) - y,
    lambda x, y: np.maximum(x, y) + np.minimum(x, y) - y,
    lambda x, y: x + np.linalg.norm(np.stack([x, y])) ** 2 - x * x - y * y,
    lambda x, y: gr.softmax(np.log(np.stack([x, 1 + y])))[0] * (1 + x + y),
]


@pytest.mark.parametrize("seed", range(80))
def test_a_detour_through_a_pole_gives_the_same_or_nan(seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([2, 3, 3, 10])
    A, x = rng.normal(size=(3, n)), rng.uniform(0.5, 1, n) * rng.integers(2, size=n)
    detours = rng.choice(DETOURS, n)

    def plain(x):
        return np.sum(np.sin(A @ x + 1)) * (1 + x[0])

    def roundabout(x):
        return plain(np.stack([detour(x[k], x[k - 1]) for k, detour in enumerate(detours)]))

    true = gr.value_and_grad(plain).hessian(x)
    nested = gr.compile(gr.trace(gr.grad(roundabout), n))
    inner = nested.jacobian(x), nested.sparse_jacobian(x).toarray(), [nested.jvp(x, v)[1] for v in np.eye(n)]
    for found in *every_hessian(gr.compile(gr.trace(roundabout, n)), x), *inner:
        assert_allclose(found, np.where(np.isfinite(found), true, found), atol=1e-8)


def test_a_mixture_with_a_weight_of_0_has_its_mixed_derivatives():
    f = gr.value_and_grad(lambda x: np.logaddexp(np.log(x[0]) - x[2] ** 2, np.log(x[1]) + x[2]))
    for x in np.array([[0, 3, 0.7], [3, 0, 0.7]]):
        true, mixed = f.hessian(x + 1e-7), ~np.eye(3, dtype=bool)
        for found in every_hessian(f, x):
            assert_allclose(found[mixed], true[mixed], atol=1e-6)


def test_masked_terms_of_a_logsumexp_have_no_curvature():
    f = gr.value_and_grad(lambda x, mask: np.logaddexp(x[2] ** 2, gr.logsumexp(x[:2] + mask)))
    for found in every_hessian(f, np.array([1.0, 2, 0]), np.full(2, -np.inf)):
        assert_allclose(found, np.diag([0, 0, 2]))


def test_a_product_is_finite_beside_infinite_data():
    f = gr.value_and_grad(lambda p, high: np.log(ndtr((high - p[0]) / p[1]) - ndtr((1 - p[0]) / p[1])))
    p, true = np.array([1.3, 0.7]), f.hessian([1.3, 0.7], 1e3)
    for found in *every_hessian(f, p, np.inf), f.hessian(p, [np.inf, 1e3], rows="high") / 2:
        assert_allclose(found, true)


@both
def test_a_tree_with_data(engine):
    f, true = gr.value_and_grad(logistic, engine=engine), logistic_hessian()
    H = f.hessian(P, FEATURES, LABELS)
    assert_allclose(joined(H), true)
    assert_array_equal(joined(H), joined(H).T)
    assert type(H["b"]["b"]) is float
    v = {"b": 2.0, "w": [1, 0, -1]}
    product = f.hvp(P, v, FEATURES, labels=LABELS)
    assert_allclose([*product["w"], product["b"]], true @ [1, 0, -1, 2])
    value, grad = f(P, FEATURES, LABELS)
    assert_allclose(f.jvp(P, v, FEATURES, LABELS), (value, grad["w"] @ v["w"] + 2 * grad["b"]))


@both
@pytest.mark.parametrize("options", [{"rows": [1, 2]}, {"weights": WEIGHTS}])
def test_a_sum_over_rows(engine, options):
    f, true = gr.value_and_grad(logistic, engine=engine), logistic_hessian(options.get("weights", 1))
    assert_allclose(joined(f.hessian(P, FEATURES, LABELS, **options)), true)
    product = f.hvp(P, {"w": np.ones(3), "b": 1}, FEATURES, LABELS, **options)
    assert_allclose([*product["w"], product["b"]], true.sum(axis=1))


@both
def test_a_compiled_function_sums_data_that_have_rows_and_skips_a_weight_of_0(engine):
    f, data = gr.compile(gr.trace(lambda x, d: d[0] * x[0] ** 3, 1, 1), engine), [[1], [np.nan], [2]]
    assert f.hvp([2], [1], data, weights=[1, 0, 3]).tolist() == [84]
    assert f.hessian([2], data[::2]).tolist() == [[36]]
    assert f.hessian([2], np.empty((0, 1))).tolist() == [[0]]


@both
def test_the_axes_of_an_array_come_first(engine):
    f, x = gr.value_and_grad(lambda a: a.T**3, engine=engine), np.arange(6.0).reshape(2, 3)
    H = f.hessian(x)
    assert H.shape == (3, 2, 2, 3, 2, 3) and H[2, 1, 1, 2, 1, 2] == 30 and H.sum() == 6 * x.sum()
    assert_allclose(f.jvp(x, np.ones((2, 3))), (x.T**3, 3 * x.T**2))
    assert gr.value_and_grad(np.sin, engine=engine).hessian(0.5) == pytest.approx(-np.sin(0.5))


@both
@pytest.mark.parametrize("n_rows", [0, 1, 3, 70])
@pytest.mark.parametrize("n_outputs", [1, 4, 40])
def test_a_batch_has_each_rows_jacobian(engine, n_rows, n_outputs):
    f = gr.value_and_grad(lambda p, t: p[0] * np.exp(p[1] * t), engine=engine)
    X, T = RNG.normal(size=(n_rows, 2)), RNG.normal(size=(n_rows, n_outputs))
    true = np.stack([growth := np.exp(X[:, 1:] * T), X[:, :1] * T * growth], axis=-1)
    assert_allclose(f.batch_jacobian(X, T, rows=[0, 1]), true, strict=True)
    if n_rows:
        assert_allclose(f.batch_jacobian(X[0], T, rows="t")[0], true[0])
        assert_allclose(f.batch_jacobian(X, T[0], rows="p")[0], true[0])


def test_aux_comes_with_the_value_of_jvp():
    f = gr.value_and_grad(lambda x: (x @ x, {"twice": 2 * x}), has_aux=True)
    (value, aux), tangent = f.jvp([1, 2], [1, 0])
    assert (value, aux["twice"].tolist(), tangent) == (5, [2, 4], 2)
    assert f.hvp([1, 2], [1, 0]).tolist() == [2, 0]


@pytest.mark.parametrize(
    ("fn", "x", "slope"),
    [
        (lambda x: np.sqrt(x[0]) ** 2, 0, 1),
        (lambda x: x[0] * np.sqrt(x[0]), 0, 0),
        (np.linalg.norm, 0, 0),
        (lambda x: 1e300 * np.exp(-1 / x[0] ** 2), 1e150, 2e-150),
        (lambda x: np.exp(x[0]), 700, np.exp(700)),
    ],
)
def test_a_tangent_has_the_limits_and_the_range_of_a_gradient(fn, x, slope):
    f = gr.compile(gr.trace(fn, 1))
    assert_allclose([f.jvp([x], [1])[1], f.sparse_jacobian([x])[0, 0], *f.batch_jacobian([[x]])[0]], slope)


@pytest.mark.parametrize(("dtype", "small", "large"), [("float32", 1e-33, 1e33), ("float64", 1e-280, 1e280)])
def test_a_tangent_that_is_tiny_on_the_way_is_kept_beside_a_steep_one(dtype, small, large):
    f = gr.compile(gr.trace(lambda x, t: [np.log(t[0] * (1 + t[0] * x[0])), np.exp(x[0])], 1, 1), dtype=dtype)
    for x in (0, np.log(large)):
        assert_allclose(f.jvp([x], [1], [small])[1], [small, np.exp(x)], rtol=2e-3)


@pytest.mark.parametrize(
    ("fn", "dtype", "x", "v", "tangent"),
    [
        (lambda x: x / (1 + np.exp(x)), "float32", 60, 1, -59 * np.exp(-60)),
        (lambda x: x / (1 + np.exp(x)), "float64", 400, 1, -399 * np.exp(-400)),
        (lambda x: 1e-30 * np.log(1e20 * x), "float32", 1, 1, 1e-30),
        (lambda x: 1 / x, "float64", 1e200, 1e200, -1e-200),
    ],
)
def test_a_tangent_that_is_huge_on_the_way_is_kept(fn, dtype, x, v, tangent):
    assert_allclose(gr.value_and_grad(fn, dtype=dtype).jvp(float(x), float(v))[1], tangent, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("half", [2, 1e-3, 1e4])
def test_a_removable_pole_has_its_curvature_or_nan(dtype, half):
    for fn in (lambda x: 1 / (1 + (half / x) ** 2), lambda x: 1 / np.maximum(half**2 / (x * x), 1)):
        f = gr.value_and_grad(fn, dtype=dtype)
        for found in (f.hessian(0.0), f.sparse_hessian(0.0)[0, 0], f.hvp(0.0, 1.0)):
            assert found.dtype == dtype and (np.isnan(found) or found == pytest.approx(2 / half**2, rel=1e-6))


def test_a_limit_in_float32_is_at_the_kink_of_its_own_constants():
    f = gr.value_and_grad(lambda x: abs(x[0] - 0.1) ** 2 + np.maximum(x[1] - 0.1, 0) ** 2, dtype="float32")
    x = np.float32([0.1, 0.1])
    for found in (np.diag(f.hessian(x)), f.sparse_hessian(x).diagonal(), f.hvp(x, np.ones(2))):
        assert_allclose(found, [2, np.nan])


@pytest.mark.parametrize("x", [[2e-94, 0.1], [0.1, 2e-94], [1e-14, 3], [1e20, 1e-9], [1e-30, 1e-20], [2, 3]])
def test_the_mixed_curvature_of_betaln_keeps_its_digits_beside_a_small_argument(x):
    f, x = gr.value_and_grad(lambda x: special.betaln(*x)), np.array(x, float)
    found = f.hessian(x)[0, 1], f.hvp(x, np.eye(2)[0])[1], f.hvp(x, np.eye(2)[1])[0]
    assert_allclose(found, -special.polygamma(1, x.sum()), rtol=1e-12)


def test_a_repeated_product_runs_in_native_code_and_sees_every_change(monkeypatch):
    @dataclass
    class Settings:
        power: float

    settings, in_full, call = Settings(3), [], Serving._call
    f = gr.value_and_grad(lambda x, a, *, b: np.sum(a * x**settings.power + b * x**2))
    monkeypatch.setattr(Serving, "_call", lambda *args: in_full.append(None) or call(*args))
    for power, n_in_full in (3, 1), (4, 2):
        settings.power = power
        for x, v, a, b in RNG.uniform(1, 2, (3, 4, 5)):
            assert_allclose(f.hvp(x, v, a, b=b), (a * power * (power - 1) * x ** (power - 2) + 2 * b) * v)
        assert len(in_full) == n_in_full
    assert_allclose(f.hvp(x, v[::-1], a, b=b), f.hvp(x, v[::-1].tolist(), a, b=b))
    with pytest.raises(ValueError, match=r"v for x has shape \(4,\), not \(5,\)"):
        f.hvp(x, v[1:], a, b=b)


@pytest.mark.parametrize("n_data", [0, 2])
def test_a_compiled_function_repeats_products_too(n_data, monkeypatch):
    f = gr.compile(gr.trace(lambda x, d=(1, 2): x[0] ** 3 * d[0] + x[1] ** 2 * d[1], 2, n_data))
    x, v, data = np.array([1.0, 5.0]), np.array([1.0, 3.0]), np.array([1.0, 2.0]) if n_data else None
    assert f.hvp(x, v, data).tolist() == [6, 12]
    monkeypatch.delattr(derivatives.Derivatives, "hvp")
    assert f.hvp(v, x, data).tolist() == [6, 20]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda f: f.hessian(np.ones(10**6)), r"f.hessian would have shape \(1000000, 1000000\).*f.sparse_hessian"),
        (lambda f: gr.value_and_grad(np.sin).jacobian(np.ones(10**6)), "8,000.0 GB.*use f.sparse_jacobian"),
        (lambda f: gr.value_and_grad(np.sin).hvp([1, 2], [1, 2]), "f.hvp needs one scalar"),
        (lambda f: f.jvp([1, 2], [1]), r"v for x has shape \(1,\), not \(2,\)"),
        (lambda f: gr.value_and_grad(lambda p: p["a"]).hvp({"a": 1.0}, {}), r'v has nothing for p\["a"\]'),
        (lambda f: gr.value_and_grad(lambda p: p["a"]).hvp({"a": 1.0}, {"a": 1, "b": 1}), "v has the key 'b'"),
        (lambda f: f.hessian([1, 2], weights=[1, 2]), "For one an output, use f.sparse_hessian"),
        (lambda f: gr.compile(f.graph([1.0])).hvp([1], [1], weights=[1]), "no data have rows"),
    ],
)
def test_a_bad_call_names_its_cause(call, words):
    with pytest.raises(ValueError, match=words):
        call(gr.value_and_grad(lambda x: x @ x))


@pytest.mark.parametrize("method", ["jvp", "batch_jacobian", "sparse_jacobian", "hvp", "hessian", "sparse_hessian"])
def test_gradcheck_finds_an_error_in_each_method(method, monkeypatch):
    gr.gradcheck(logistic, P, FEATURES, LABELS, second_order=True)
    right = getattr(Compiled, method)

    def wrong(*args):
        found = right(*args)
        return (found[0], 1.001 * found[1]) if method == "jvp" else 1.001 * found

    monkeypatch.setattr(Compiled, method, wrong)
    with pytest.raises(AssertionError, match=rf"in f.{method}, .*at p\["):
        gr.gradcheck(logistic, P, FEATURES, LABELS, second_order=True)


def test_gradcheck_looks_at_second_derivatives_only_if_asked():
    gr.gradcheck(lambda x: np.sin(x) * x[0], [0.0, 2.0], second_order=True)
    gr.gradcheck(lambda x: abs(x[0]) * x[0], [0.0])
    with pytest.raises(AssertionError, match=r"in f.sparse_hessian, .* is nan"):
        gr.gradcheck(lambda x: abs(x[0]) * x[0], [0.0], second_order=True)
    with pytest.raises(TypeError, match="needs a function that traces"):
        gr.gradcheck(lambda x: (x[0], np.ones(1)), [0.0], second_order=True)


@pytest.mark.parametrize(("dtype", "small"), [("float64", 3e-200), ("float32", 3e-30)])
def test_a_steep_tangent_of_a_total_that_is_nan_does_not_overflow(dtype, small):
    f = gr.compile(gr.trace(lambda x: np.log(x).sum(), 2), dtype=dtype)
    value, tangent = f.jvp([-1, small], [0, 1])
    assert np.isnan(value) and tangent == pytest.approx(1 / small, rel=1e-6)
