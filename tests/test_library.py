"""Data, sums, values, several outputs and `value_and_grad`, on our own back end and through the basic contract."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import gradrace as gr
from gradrace import _rust, compiled
from gradrace.compiled import loader
from gradrace.conformance import drawn, edge_cases
from gradrace.engines._tuned import FEW_SEEDS
from gradrace.function import trace_cache

both = pytest.mark.parametrize("engine", ["rust-tuned", "c"])
RNG = np.random.default_rng(0)
W, FEATURES, LABELS = RNG.normal(size=3), RNG.normal(size=(1237, 3)), RNG.normal(size=1237)
ROWS = np.column_stack([FEATURES, LABELS])


def squared_error(w, features, labels):
    return np.sum((features @ w - labels) ** 2)


def expected(w, features, labels):
    """A value and a gradient for each row."""
    residuals = np.sum(features * w, axis=-1) - labels
    return residuals**2, 2 * residuals[..., None] * features


def of_one_row(engine, **options):
    return gr.compile(gr.trace(lambda w, row: squared_error(w, row[:3], row[3]), 3, n_data=4), engine, **options)


def assert_close(got, want, rtol=1e-11):
    for a, b in zip(got, want, strict=True):
        assert np.shape(a) == np.shape(b)
        assert_allclose(a, b, rtol=rtol, atol=rtol)


@pytest.mark.parametrize("engine", [name for name in loader.builtin_names() if name != "torch-compile"])
def test_every_engine_takes_data_and_several_outputs(engine):
    f = gr.compile(gr.trace(lambda x, d: [x[0] * d[0], gr.exp(x[1]) + x[0], 2.0], 2, n_data=1), engine)
    assert_close(f.vjp([3.0, 0.0], [1.0, 2.0, 3.0], [5.0]), ([15.0, 4.0, 2.0], [7.0, 2.0]))
    assert_close([f.jacobian([3.0, 0.0], [5.0])], [[[5.0, 0.0], [1.0, 1.0], [0.0, 0.0]]])


@both
@pytest.mark.parametrize("n", [0, 1, 2, 17, 1237])
def test_either_inputs_or_data_may_be_one_row_for_all(engine, n):
    f, X = of_one_row(engine), FEATURES[::-1][:n]
    assert_close(f(W, ROWS[5]), expected(W, FEATURES[5], LABELS[5]))
    assert_close(f.batch(X, ROWS[:n]), expected(X, FEATURES[:n], LABELS[:n]))
    for w, row in [(W, ROWS[5]), (W[None], ROWS[5:6])]:
        assert_close(f.batch(w, ROWS[:n]), expected(W, FEATURES[:n], LABELS[:n]))
        assert_close(f.batch(X, row), expected(X, FEATURES[5], LABELS[5]))


@both
@pytest.mark.parametrize("n", [0, 1, 17, 1237])
@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-11), ("float32", 1e-4)])
def test_a_sum_is_the_total_of_the_rows(engine, n, dtype, rtol):
    f, weights = of_one_row(engine, dtype=dtype), RNG.uniform(size=n)
    values, grads = expected(W, FEATURES[:n], LABELS[:n])
    assert_close(f.sum(W, ROWS[:n]), (values.sum(), grads.sum(0)), rtol)
    assert_close(f.sum(W, ROWS[:n], weights), (weights @ values, weights @ grads), rtol)
    assert f.sum(W, ROWS[:n])[1].dtype == dtype


@both
def test_a_row_of_no_weight_adds_nothing(engine):
    rows = np.array([ROWS[0], [np.nan, np.inf, 0, 0], ROWS[1]])
    assert_close(of_one_row(engine).sum(W, rows, [1, 0, 1]), of_one_row(engine).sum(W, ROWS[:2]))
    assert np.isnan(of_one_row(engine).sum(W, rows)[0])


def test_a_sum_is_the_same_on_any_number_of_threads():
    rows = np.tile(ROWS, (90, 1))
    results = [of_one_row("rust-tuned", threads=threads).sum(W, rows) for threads in (1, 2, 5)]
    assert len({(value, grad.tobytes()) for value, grad in results}) == 1


@pytest.mark.parametrize("isa", _rust.ISAS)
@settings(max_examples=60)
@given(rng=st.randoms(use_true_random=True), n_outputs=st.integers(1, 40), off=st.sampled_from(["choose", "wide"]))
def test_jacobians_of_drawn_graphs_are_the_gradients_of_their_outputs(isa, rng, n_outputs, off):
    example = drawn.draw(rng, max_ops=40)
    assume(drawn.well_conditioned(example))
    n_data = rng.randrange(len(example.x))
    x, data = np.split(np.array(example.x), [len(example.x) - n_data])
    outputs = [rng.randrange(example.graph.n_values) for _ in range(n_outputs)]
    state = example.graph.__getstate__()
    values, grads = zip(
        *[gr.compile(gr.Graph(**state | {"outputs": (k,)}), "rust")(example.x) for k in outputs], strict=True
    )
    jacobian, v = np.array(grads)[:, : len(x)], np.linspace(-1, 2, n_outputs)
    changes = {"n_inputs": len(x), "n_data": n_data, "outputs": outputs, "output_shape": (n_outputs,)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRADRACE_ISA", isa)
        patch.setenv("GRADRACE_OFF", off)
        for engine in ("rust-tuned", "rust"):
            f = gr.compile(gr.Graph(**state | changes), engine)
            got = [f.value(x, data), f.jacobian(x, data), *f.vjp(x, v, data)]
            assert_close(got, [values, jacobian, values, v @ jacobian], 1e-9 * max(1, np.abs(jacobian).max()))


@both
@pytest.mark.parametrize("copies", [1, FEW_SEEDS], ids=["backward", "forward"])
def test_a_jacobian_follows_the_edge_cases(engine, copies):
    for case in edge_cases.CASES:
        f = gr.compile(gr.trace(lambda x, case=case: [case.fn(x[:-1])] * copies + [x[-1]], len(case.x) + 1), engine)
        x = [*case.x, 1.0]
        assert edge_cases.difference(case, f.value(x)[0], f.jacobian(x)[0, :-1], "float64") is None, case.name
        assert f.jacobian(x)[-1].tolist() == [0] * len(case.x) + [1], case.name


@both
def test_results_keep_the_shape_that_the_function_gave(engine):
    f = gr.value_and_grad(lambda a: a.T * 2, engine=engine)
    a = np.arange(6.0).reshape(2, 3)
    assert_array_equal(f.value(a), a.T * 2)
    assert_array_equal(f.vjp(a, a.T)[1], a * 2)
    assert_array_equal(f.jacobian(a), 2 * np.eye(6).reshape(2, 3, 2, 3).swapaxes(0, 1))
    square = gr.value_and_grad(lambda a: a * a, engine=engine)
    assert (square(3), square.value(3), square.jacobian(3), square.vjp(3, 2)) == ((9, 6), 9, 6, (9, 12))
    assert square.value([3]).shape == (1,) and square.jacobian([3]).shape == (1, 1)
    with pytest.raises(ValueError, match=r"shape \(3, 2\).*f\.jacobian"):
        f(a)


@both
@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda f: f(W), r"takes data of shape \(4,\)"),
        (lambda f: f(W, W), r"data must have shape \(4,\)"),
        (lambda f: f.batch(FEATURES[:3], ROWS[:4]), "X has 3 rows and data has 4 rows"),
        (lambda f: f.batch(W, ROWS[0]), r"shape \(n, 3\)"),
        (lambda f: f.sum(W, ROWS[:4], [1, 2]), r"weights must have shape \(4,\)"),
        (lambda f: f.sum(FEATURES[:4], ROWS[:4]), r"x must have shape \(3,\)"),
        (lambda f: f.vjp(W, [1.0, 2.0], ROWS[0]), r"v must have shape \(\)"),
    ],
)
def test_wrong_shapes(engine, call, words):
    with pytest.raises(ValueError, match=words):
        call(of_one_row(engine))


def frozen(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), float, offset=1).reshape(array.shape)


@pytest.mark.parametrize("engine", ["rust-tuned", "c", "numba", "rust", "python-naive"])
@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        frozen,
        unaligned,
        lambda a: a.astype(int),
        lambda a: a.astype(">f8"),
        lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    ],
)
def test_any_form_of_array_works_and_is_left_alone(engine, form):
    X, rows = np.arange(12.0).reshape(4, 3), np.arange(16.0).reshape(4, 4)
    f, plain = of_one_row(engine), gr.compile(gr.trace(lambda x: x @ x, 3), engine)
    given = [form(array.copy()) for array in (X, rows, X[0], rows[0])]
    values, grads = expected(X, rows[:, :3], rows[:, 3])
    assert_close(f.batch(*given[:2]), (values, grads))
    assert_close(f(*given[2:]), (values[0], grads[0]))
    assert_close(f.sum(given[2], given[1], given[3]), f.sum(X[0], rows, rows[0]))
    assert_close([plain(given[2])[1], plain.batch(given[0])[1]], [2 * X[0], 2 * X])
    assert_close(gr.value_and_grad(lambda a, b: np.sum(a * b[:, :3]), engine=engine)(*given[:2])[1:], [rows[:, :3]])
    assert_close(given, (X, rows, X[0], rows[0]), 0)


def test_a_masked_array_that_masks_nothing_is_its_numbers():
    assert gr.value_and_grad(gr.sum)(np.ma.masked_invalid([1.0, 2.0]))[0] == 3


def test_rosenbrock_in_plain_numpy():
    f = gr.value_and_grad(lambda x: np.sum(100.0 * (x[1:] - x[:-1] ** 2.0) ** 2.0 + (1 - x[:-1]) ** 2.0))
    x = RNG.uniform(-2, 2, 1000)
    value, grad = f(x)
    assert value == pytest.approx(optimize.rosen(x), rel=1e-12)
    assert np.abs(grad - optimize.rosen_der(x)).max() <= 1e-12 * np.abs(grad).max()


def test_scipy_minimises_and_fits():
    best = np.linalg.lstsq(FEATURES[:50], LABELS[:50])[0]
    data, f = (FEATURES[:50], LABELS[:50]), gr.value_and_grad(lambda w, features, labels: features @ w - labels)
    assert_allclose(optimize.minimize(gr.value_and_grad(squared_error), W, args=data, jac=True).x, best, atol=1e-6)
    assert_allclose(optimize.least_squares(f.value, W, jac=f.jacobian, args=data).x, best, atol=1e-9)


def counting(fn):
    def counted(w, scale, power=2, *, pick=None):
        counted.traces += w.dtype == object
        return fn(w, scale, power, pick)

    counted.traces = 0
    return counted


def test_it_traces_once_for_each_set_of_shapes_and_static_values():
    fn = counting(lambda w, scale, power, pick: np.sum(scale * (w if pick is None else w[pick]) ** power))
    f = gr.value_and_grad(fn, static=["power", "pick"])
    assert [f([3.0], scale)[0] for scale in (1, 2.5, True)] == [9, 22.5, 9] and fn.traces == 1
    assert f([3.0, 1.0], 2)[0] == f([3.0, 1.0], [2, 2])[0] == 20 and fn.traces == 3
    assert [f([3.0], 1, power)[0] for power in (3, 1, 3)] == [27, 3, 27] and fn.traces == 5
    pick = np.array([0, 0])
    assert f([3.0, 1.0], scale=1, pick=pick)[1].tolist() == [12, 0]
    pick[0] = 1
    assert f([3.0, 1.0], scale=1, pick=pick)[1].tolist() == [6, 2]


def test_many_shapes_in_turn_are_each_traced_once():
    fn = counting(lambda w, scale, *_: np.sum(w) * scale)
    f = gr.value_and_grad(fn)
    assert [f(np.ones(1 + k % 100), 1)[0] for k in range(300)] == [1 + k % 100 for k in range(300)]
    assert fn.traces == 100


def test_the_cache_drops_what_was_used_longest_ago(monkeypatch):
    monkeypatch.setattr(trace_cache, "CAPACITY", 5 * trace_cache.LEAST)
    fn = counting(lambda w, scale, *_: np.sum(w) * scale)
    f = gr.value_and_grad(fn)
    for n in range(2, 10):
        f(np.ones(1), 1), f(np.ones(n), 1)
    f(np.ones(6), 1)
    assert fn.traces == 9
    f(np.ones(5), 1)
    assert fn.traces == 10
    f(np.ones(3 * trace_cache.LEAST), 1), f(np.ones(3 * trace_cache.LEAST), 1), f(np.ones(5), 1)
    assert fn.traces == 12


def test_an_array_that_came_through_pickle_is_not_copied():
    array = pickle.loads(pickle.dumps(FEATURES))
    assert compiled.floats(array, np.dtype(float)) is array


def test_threads_share_a_function():
    f = gr.value_and_grad(lambda x: x @ x)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: f(np.ones(n % 50 + 1))[0], range(400))) == [n % 50 + 1 for n in range(400)]


@both
def test_sums_and_batches_take_the_functions_own_arguments(engine):
    f = gr.value_and_grad(lambda w, row, label, scale=1.0: scale * (row @ w - label) ** 2, engine=engine)
    X, data = FEATURES[-9:], (FEATURES[:9], LABELS[:9])
    values, grads = expected(W, *data)
    assert_close(f.sum(W, *data, scale=2), (2 * values.sum(), 2 * grads.sum(0)))
    assert_close(f.sum(W, *data, weights=data[1]), (data[1] @ values, data[1] @ grads))
    assert_close(f.sum(W, data[0][0], data[1], rows="label"), [a.sum(0) for a in expected(W, data[0][0], data[1])])
    assert_close(f.batch(X, *data), expected(X, *data))
    assert_close(f.batch(W, *data), (values, grads))
    assert_close(f.batch(X, FEATURES[0], LABELS[0]), expected(X, FEATURES[0], LABELS[0]))


def test_a_batch_that_reads_two_ways_must_say_which():
    f, X, data = gr.value_and_grad(squared_error), FEATURES[-9:], (FEATURES[:9], LABELS[:9])
    for _ in range(2):
        with pytest.raises(ValueError, match=r"rows=\[0, 1, 2\] or rows=\[0\]"):
            f.batch(X, *data)
    assert_close(f.batch(X, *data, rows=["w", "features", 2]), expected(X, *data))
    assert_allclose(f.batch(X, *data, rows=0)[0], [squared_error(w, *data) for w in X])
    assert_allclose(f.batch(X[:5], *data)[0], [squared_error(w, *data) for w in X[:5]])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: gr.value_and_grad(squared_error, static="lables"), ValueError, "'lables'.* w, features, labels"),
        (lambda: gr.value_and_grad(squared_error, static="w"), ValueError, "cannot be static"),
        (lambda: gr.value_and_grad(squared_error, engine="rust-tunde"), ValueError, "rust-tuned"),
        (lambda: gr.value_and_grad(squared_error)(W, "l2", 1), TypeError, r"static=\[1\]"),
        (lambda: gr.value_and_grad(squared_error).sum(W, FEATURES, LABELS[:3]), ValueError, "one length"),
        (lambda: gr.value_and_grad(squared_error)(W, FEATURES, np.ma.array(LABELS, mask=True)), TypeError, "masked"),
        (lambda: gr.compile(gr.trace(gr.sum, 2)).batch(np.ma.masked_equal([[1, 2]], 2)), TypeError, "masked"),
        (lambda: gr.compile(gr.trace(gr.sum, 2))({"w": W}), TypeError, "not a dict.*one array"),
        (lambda: gr.trace(gr.sum, W), TypeError, "n_inputs must be a whole number"),
        (lambda: gr.value_and_grad(lambda w, i: w[i])(W, 1), TypeError, "index"),
        (lambda: gr.value_and_grad(lambda w: (w, w[0]))(W), ValueError, "different shapes"),
    ],
)
def test_mistakes_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


@gr.value_and_grad
def decorated(x, scale):
    """Its own words."""
    return scale * (x @ x)


def test_everything_pickles():
    graph = gr.trace(lambda x, d: x * d, 2, n_data=2)
    copies = pickle.loads(pickle.dumps([graph, gr.compile(graph, "c", "float32"), decorated, decorated.value]))
    assert copies[0] == graph and copies[0].output_shape == (2,)
    assert copies[1].value([1, 2], [3, 4]).tolist() == [3, 8] and copies[1].value([1, 2], [3, 4]).dtype == "float32"
    assert copies[2]([1, 2], 3)[0] == copies[3]([1, 2], 3) == 15 and decorated.__doc__ == "Its own words."
    static = pickle.loads(pickle.dumps(gr.value_and_grad(squared_error, static="labels")))
    assert static.graph(W, FEATURES[:2], LABELS[:2]).n_data == 6


@pytest.mark.parametrize("engine", [name for name in loader.builtin_names() if name != "torch-compile"])
def test_every_engine_has_second_and_sparse_derivatives(engine):
    f, x, data = gr.compile(gr.trace(lambda x, d: gr.sin(x[0]) ** 2 + d[0] * x[1] ** 3, 2, 1), engine), [0, 2], [5]
    assert_close(f.jvp(x, [1, 1], data), (40, 60))
    assert_close([f.hvp(x, [1, 2], data), f.batch_jacobian([x], data)], [[2, 120], [[0, 60]]])
    assert_close([f.hessian(x, data), f.sparse_hessian(x, data).toarray()], [[[2, 0], [0, 60]]] * 2)


def test_the_manual_runs():
    page = (Path(__file__).parent.parent / "docs" / "library.md").read_text()
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(snippet, names)
    assert names["best"].success
    assert names["total"] == pytest.approx(np.sum(names["residuals"]([1.0, 1.0], *names["data"]) ** 2))
