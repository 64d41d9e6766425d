"""numpy's linear algebra as scalar ops: one graph is right at every point, or gives NaN."""

import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest
from matrices import WAYS, agrees, compiled, rng
from numpy import linalg as la
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

import gradrace as gr


def cofactors(a):
    n = len(a)
    minors = [[la.det(np.delete(np.delete(a, i, 0), j, 1)) for j in range(n)] for i in range(n)]
    return np.array(minors) * (-1.0) ** np.add.outer(range(n), range(n))


def awkward(n):
    """Regular matrices that need every order of pivots, and have zeros and ties among them."""
    draws = rng(n)
    signs = [draws.integers(-1, 2, (n, n)) * 1.0 for _ in range(30)]
    permutations = [np.eye(n)[list(order)] for order in itertools.islice(itertools.permutations(range(n)), 24)]
    return [*permutations, *(a for a in signs if abs(la.det(a)) > 0.5), *draws.normal(size=(5, n, n))]


def positive(a):
    return a @ a.mT + np.eye(a.shape[-1])


CONSTANT = rng(1).normal(size=(2, 3, 3))

CALLS = {
    "vector": ((3, 4), lambda x: la.solve(x[:, :3], x[:, 3])),
    "columns": ((3, 5), lambda x: la.solve(x[:, :3], x[:, 3:])),
    "a stack and a vector": ((2, 3, 3), lambda x: la.solve(x, [1, 0, 2])),
    "broadcast stacks": ((2, 1, 3, 3), lambda x: la.solve(x, CONSTANT[..., :2])),
    "constant": ((3,), lambda x: la.solve(CONSTANT[0], x)),
    "constant stack": ((3, 1, 3, 2), lambda x: la.solve(CONSTANT, x)),
    "constant integers": ((2,), lambda x: la.solve([[0, 2], [3, 1]], x)),
    "constant of one entry": ((1,), lambda x: la.solve([[[2.0]], [[4.0]]], x)),
    "constant first columns": (
        (3,),
        lambda x: la.inv(np.concatenate([CONSTANT[..., :2], np.stack([x, x])[..., None]], 2)),
    ),
    "lower": ((3, 3), lambda x: la.solve(np.tril(x), x[0])),
    "upper": ((3, 3), lambda x: la.inv(np.triu(x))),
    "conditions": ((3,), lambda x: la.solve(np.diag(x > -99), x)),
    "inv": ((2, 4, 4), la.inv),
    "inv of one entry": ((1, 1), la.inv),
    "det": ((2, 4, 4), la.det),
    "det of one entry": ((1, 1), la.det),
    "det of two rows": ((3, 2, 2), la.det),
    "det of a triangle": ((3, 3), lambda x: la.det(np.tril(x))),
    "slogdet": ((2, 4, 4), lambda x: np.stack([la.slogdet(x).sign, la.slogdet(x).logabsdet])),
    "cholesky": ((2, 3, 3), lambda x: la.cholesky(positive(x) + np.triu(x, 1))),
    "cholesky, upper": ((3, 3), lambda x: la.cholesky(positive(x) + np.tril(x, -1), upper=True)),
    "powers": ((2, 2, 2), lambda x: np.stack([la.matrix_power(x, n) for n in (0, 1, 2, 3, 6, -1, -3)])),
    "empty": ((1,), lambda x: x + la.det(e := x[:0].reshape(0, 0)) + la.inv(e).size + la.cholesky(e).size),
    "nothing traced": ((2,), lambda x: x * la.det(e := np.diag(np.ones_like(x))) + la.inv(e) + la.cholesky(e)),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_is_numpys_in_value_and_slope(name):
    agrees(*CALLS[name])


@pytest.mark.parametrize(("engine", "dtype", "tolerance"), WAYS)
@pytest.mark.parametrize("n", [2, 3, 4, 6])
def test_one_graph_takes_any_pivots(n, engine, dtype, tolerance):
    weights = rng(0).normal(size=(n, n))
    inverse, det, logdet, sign = (
        compiled(fn, (n, n), engine, dtype)
        for fn in (
            lambda a: np.sum(weights * la.inv(a)),
            la.det,
            lambda a: la.slogdet(a)[1],
            lambda a: la.slogdet(a)[0],
        )
    )
    for a in awkward(n):
        t, close = la.inv(a).T, {"rel": tolerance * la.cond(a), "abs": tolerance * la.cond(a)}
        for f, value, slopes in [
            (inverse, np.sum(weights * t.T), -t @ weights @ t),
            (det, la.det(a), la.det(a) * t),
            (logdet, la.slogdet(a)[1], t),
        ]:
            assert np.hstack(f(a.ravel())) == pytest.approx(np.append(value, slopes), **close)
        assert sign(a.ravel())[0] == la.slogdet(a)[0]


def test_badly_scaled_rows_keep_their_digits():
    f = compiled(lambda x: la.solve(x[:, :3], x[:, 3]), (3, 4))
    a, solution = np.array([[1e-20, 1, 2], [1, 1e-20, 1], [3, 1, 1e-20]]), np.array([1.0, 2.0, 3.0])
    for scales in itertools.permutations([1e-8, 1, 1e3]):
        system = np.c_[a, a @ solution] * np.array(scales)[:, None]
        assert f.value(system.ravel()) == pytest.approx(solution, rel=1e-13)
        assert f.jacobian(system.ravel()).reshape(3, 3, 4)[..., 3] == pytest.approx(la.inv(a) / scales, rel=1e-11)


@pytest.mark.parametrize(("engine", "dtype", "tolerance"), WAYS)
@pytest.mark.parametrize("n", [2, 3, 4, 5])
def test_the_slopes_of_a_singular_determinant_are_its_cofactors(n, engine, dtype, tolerance):
    f, draws = compiled(la.det, (n, n), engine, dtype), rng(n)
    for _ in range(40):
        rank = draws.choice([0, n - 2, n - 1, n - 1, n - 1])
        a = draws.integers(-1, 2, (n, rank)) @ draws.integers(-1, 2, (rank, n)) * 1.0
        expected = np.append(0, cofactors(a))
        assert np.hstack(f(a.ravel())) == pytest.approx(expected, abs=10 * tolerance * max(1, *abs(expected)))


@pytest.mark.parametrize("seed", range(12))
def test_any_pattern_of_plain_zeros(seed):
    draws = rng(seed)
    pattern = (draws.random((5, 5)) < 0.3) | np.eye(5, dtype=bool)[draws.permutation(5)]

    def fn(x):
        a = np.zeros_like(x, shape=(5, 5))
        a[pattern] = x
        return np.hstack([la.inv(a).ravel(), la.solve(a, [0, 1, 0, 0, 2]), la.det(a), *la.slogdet(a)])

    agrees((pattern.sum(),), fn, WAYS[:1])


@pytest.mark.parametrize(("engine", "dtype", "tolerance"), WAYS)
@pytest.mark.parametrize(
    ("fn", "a"),
    [
        (lambda a: la.solve(a, [1.0, 2.0])[0], [[1, 2], [2, 4]]),
        (lambda a: la.solve(a, [0.0, 1.0])[1], [[0, 0], [0, 1]]),
        (lambda a: la.solve(np.tril(a), [1.0, 1.0])[0], [[1, 0], [1, 0]]),
        (lambda a: 1 / la.inv(a)[1, 1], [[1, 0], [0, 0]]),
        (lambda a: la.matrix_power(a, -2)[0, 0], [[0, 0], [0, 0]]),
        (lambda a: la.cholesky(a)[0, 0], [[1, 2], [2, 1]]),
        (lambda a: la.cholesky(a)[1, 0], [[1, 1], [1, 1]]),
        (lambda a: la.cholesky(np.triu(a))[1, 1], [[-1, 0], [0, 1]]),
    ],
)
def test_what_numpy_raises_an_error_for_is_nan(fn, a, engine, dtype, tolerance):
    with pytest.raises(la.LinAlgError):
        fn(np.array(a, float))
    value, grad = compiled(fn, (2, 2), engine, dtype)(np.ravel(a))
    assert np.isnan(value) and np.isnan(grad).any()


@pytest.mark.parametrize(("engine", "dtype", "tolerance"), WAYS)
def test_determinants_at_the_ends_of_the_range(engine, dtype, tolerance):
    both = compiled(lambda a: np.stack([*la.slogdet(a), la.det(a)]), (4, 4), engine, dtype)
    huge, a = float(np.finfo(dtype).max) ** 0.7, rng(0).normal(size=(4, 4))
    for scaled in (a * huge, a / huge):
        assert both.value(scaled.ravel())[:2] == pytest.approx(tuple(la.slogdet(scaled)), rel=tolerance)
    for scales in ([huge, huge, 1 / huge, 1 / huge], [1 / huge, 1 / huge, huge, huge]):
        assert both.value((a * scales).ravel())[2] == pytest.approx(la.det(a), rel=10 * tolerance)
    assert both.value(np.ones(16)).tolist() == [0, -np.inf, 0]
    assert not np.isfinite(both.jacobian(np.ones(16))[1]).all()


def test_graphs_are_small():
    n, dense = 20, rng(0).normal(size=(200, 200))
    assert len(graph := gr.trace(lambda b: la.solve(dense, b), 200)) < 5 * 200 and len(graph.operands) < 2.1 * 200**2
    assert len(gr.trace(lambda x: la.solve(x.reshape(n, n), x[:n]), n * n)) < n**3
    assert len(gr.trace(lambda x: la.cholesky(x.reshape(n, n)), n * n)) < 2.5 * n**2
    assert len(gr.trace(lambda x: la.solve(np.tril(x.reshape(n, n)), x[:n]), n * n)) < 7 * n
    assert len(gr.trace(lambda x: la.cholesky(np.diag(x) + np.diag(x[1:], -1) * 1.0)[0, 0], n)) < 16 * n
    one, many = (len(gr.trace(lambda x, k=k: la.solve(x.reshape(n, n), np.ones((k, n, 1))), n * n)) for k in (1, 5))
    assert many < 1.5 * one


def test_a_matrix_may_be_data_of_any_type():
    f = gr.value_and_grad(lambda x, a: la.solve(a, x).sum() + la.det(a))
    for a in (np.array([[0, 2, 1], [1, 1, 0], [3, 0, 1]]), np.eye(3, dtype=bool)[::-1], CONSTANT[0]):
        value, grad = f([1.0, 2.0, 3.0], a)
        assert value == pytest.approx(la.solve(a, [1, 2, 3]).sum() + la.det(a))
        assert grad == pytest.approx(la.inv(a).sum(0))


@pytest.mark.parametrize(
    ("fn", "error"),
    [
        (lambda x: la.inv(x), la.LinAlgError),
        (lambda x: la.det(x.reshape(1, 4)), la.LinAlgError),
        (lambda x: la.solve(np.ones((4, 4)), x), la.LinAlgError),
        (lambda x: la.solve(np.eye(3), x), ValueError),
        (lambda x: la.solve(x.reshape(2, 2), 1.0), ValueError),
        (lambda x: la.matrix_power(x.reshape(2, 2), 0.5), TypeError),
    ],
)
def test_mistakes_raise_what_numpy_raises(fn, error):
    for run in (lambda: fn(np.arange(4.0)), lambda: gr.trace(fn, 4)):
        with pytest.raises(error):
            run()


def test_the_gaussian_process_example_finds_the_most_likely_process(capsys):
    example = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "gaussian_process.py"))
    example["main"]()
    t = np.linspace(0, 10, 60)
    y = np.sin(t) + rng(0).normal(0, 0.1, t.shape)

    def unlikeliness(logs):
        amplitude, length, noise = np.exp(logs)
        kernel = np.exp(-((t[:, None] - t) ** 2) / (2 * length**2))
        return -multivariate_normal(cov=amplitude**2 * kernel + noise**2 * np.eye(60)).logpdf(y)

    best = np.exp(minimize(unlikeliness, [0, 0, -2]).x)
    assert capsys.readouterr().out == "amplitude {:.1f}, length scale {:.1f}, noise {:.1f}\n".format(*best)
    assert example["negative_log_likelihood"](np.zeros(3), t, y) == pytest.approx(unlikeliness(np.zeros(3)))


@pytest.mark.parametrize("a", [1j * np.eye(2), [[np.complex128(1j), 0], [0, 1]]])
def test_a_complex_matrix_is_refused(a):
    with pytest.raises(TypeError, match="complex numbers"):
        gr.trace(lambda x: la.solve(a, x), 2)
