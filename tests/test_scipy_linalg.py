"""gradrace.scipy.linalg is scipy's in value, traced or not, and has the right slopes."""

import inspect

import mpmath
import numpy as np
import pytest
import scipy.linalg
from matrices import WAYS, agrees, compiled, rng

import gradrace as gr
from gradrace.scipy import linalg as sl

CONSTANT = rng(1).normal(size=(4, 4))
POSITIVE = CONSTANT @ CONSTANT.T + np.eye(4)


def positive(x):
    """Either triangle of it makes a positive definite matrix, and they differ."""
    return x + 8 * np.eye(len(x))


CALLS = {
    **{
        f"solve_triangular {trans} {lower} {unit}": (
            (3, 5),
            lambda x, options=(trans, lower, unit): sl.solve_triangular(x[:, :3], x[:, 3:], *options),
        )
        for trans, lower, unit in [(0, False, False), ("N", True, True), ("T", True, False), (2, False, True)]
    },
    "solve_triangular, constant": ((4,), lambda x: sl.solve_triangular(POSITIVE, b=x, lower=True)),
    "cholesky": ((3, 3), lambda x: np.stack([sl.cholesky(positive(x)), sl.cholesky(positive(x), lower=True)])),
    "cho_solve, upper": ((3, 3), lambda x: sl.cho_solve(sl.cho_factor(positive(x)), x[0])),
    "cho_solve, lower": ((3, 3), lambda x: sl.cho_solve(sl.cho_factor(positive(x), lower=True), np.eye(3))),
    "cho_solve, constant": ((4, 2), lambda x: sl.cho_solve(sl.cho_factor(POSITIVE), x)),
    "lu_factor": ((4, 4), lambda x: np.vstack(sl.lu_factor(x))),
    "lu_solve": ((4, 4), lambda x: np.stack([sl.lu_solve(sl.lu_factor(x), x[0] ** 2, trans) for trans in (0, 1)])),
    "lu_solve, constant": ((4,), lambda x: np.stack([sl.lu_solve(sl.lu_factor(CONSTANT), x, k) for k in (0, 1)])),
    **{
        f"solve {kind} {lower}": (
            (3, 3),
            lambda x, kind=kind, lower=lower: sl.solve(positive(x), x[0], lower, assume_a=kind, transposed=lower),
        )
        for kind in ("gen", "sym", "pos")
        for lower in (False, True)
    },
    "solve_banded": ((4, 6), lambda x: sl.solve_banded((2, 1), x, np.eye(6)[:, 2:4])),
    "solve_banded, tridiagonal": ((4, 6), lambda x: sl.solve_banded((1, 1), x[:3], x[3])),
    "solve_banded, constant": ((4,), lambda x: sl.solve_banded((1, 2), CONSTANT, x)),
    "inv and det": ((3, 3), lambda x: sl.inv(x) * sl.det(x)),
    "block_diag": ((2, 3), lambda x: sl.block_diag(x, 2, x[0], [[1], [x[1, 1]]], x[0, 0], np.empty((1, 0)))),
    "toeplitz": ((2, 3), lambda x: np.hstack([sl.toeplitz(x[0]), sl.toeplitz([1, 2, 3], x[1, :2])])),
    "expm": ((2, 3, 3), sl.expm),
    "expm of one entry": ((1,), lambda x: sl.expm([[x[0]]])),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_is_scipys_in_value_and_slope(name):
    agrees(*CALLS[name])


@pytest.mark.parametrize(
    ("kind", "band"),
    [("diagonal", (0, 0)), ("tridiagonal", (1, 1)), ("upper triangular", (0, 3)), ("lower triangular", (3, 0))],
)
def test_solve_reads_only_the_band_that_it_assumes(kind, band):
    f = compiled(lambda x: sl.solve(x, np.ones(4), assume_a=kind, transposed=True), (4, 4))
    expected = np.linalg.solve(np.tril(np.triu(CONSTANT, -band[0]), band[1]).T, np.ones(4))
    assert f.value(CONSTANT.ravel()) == pytest.approx(expected)


@pytest.mark.parametrize("name", sl.__all__)
def test_the_arguments_are_scipys(name):
    ours, theirs = (list(inspect.signature(getattr(module, name)).parameters) for module in (sl, scipy.linalg))
    assert ours[: len(theirs)] == theirs


def test_a_banded_system_costs_in_proportion_to_its_rows():
    small, large = (gr.trace(lambda x: sl.solve_banded((1, 1), x.reshape(3, -1), x[::3]), 3 * n) for n in (20, 80))
    assert len(large.operands) < 4.5 * len(small.operands)


def test_a_constant_singular_triangle_raises_as_in_scipy():
    with pytest.raises(np.linalg.LinAlgError):
        gr.trace(lambda x: sl.solve_triangular(np.zeros((2, 2)), x), 2)


def exact_expm(a, weights):
    """The exponential, and the slopes of its weighted sum, which are a block of a larger exponential."""
    with mpmath.workdps(40):
        whole = mpmath.expm(mpmath.matrix(np.block([[a.T, weights], [0 * a, a.T]]).tolist()))
    whole = np.array(whole.tolist(), float)
    return whole[:3, :3].T, whole[:3, 3:]


DRAWN = rng(2).normal(size=(3, 3))
EXPONENTS = {
    "zero": np.zeros((3, 3)),
    "tiny": 1e-12 * DRAWN,
    "small": 0.01 * DRAWN,
    "plain": DRAWN,
    "large": 15 * DRAWN,
    "decaying": DRAWN - 40 * np.eye(3),
    "rotating": 20 * (DRAWN - DRAWN.T),
    "half a turn": np.pi * np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 0.0]]),
    "nilpotent": 1e3 * np.triu(DRAWN, 1),
    "defective": np.eye(3, k=1) - 3 * np.eye(3),
    "rates": 30 * (abs(DRAWN) - np.diag(abs(DRAWN).sum(1))),
    "a stiff chain of decays": np.array([[-3e4, 3e4, 0], [0, -1, 1], [0, 0, -1e-3]]),
    "a very stiff one": np.array([[-5e8, 5e8, 0], [0, -1, 1], [0, 0, -1e-3]]),
    "far from normal": np.array([[1, 1e8, 0], [0, -1, 0], [0, 0, 0.5]]),
}


@pytest.fixture(scope="module")
def exponentials():
    return [(compiled(sl.expm, (3, 3), engine, dtype), dtype) for engine, dtype, _ in WAYS]


@pytest.mark.parametrize("name", EXPONENTS)
def test_one_graph_of_expm_serves_every_norm(name, exponentials):
    a, weights = EXPONENTS[name], rng(3).normal(size=(3, 3))
    expected = exact_expm(a, weights)
    for f, dtype in exponentials:
        for found, exact in zip(f.vjp(a.ravel(), weights), expected, strict=True):
            if dtype == "float32" and abs(a).max() > 2e5:
                assert np.isnan(found).all()
            else:
                tolerance = 1e-12 if dtype == "float64" else 1e-4
                assert found.ravel() == pytest.approx(exact.ravel(), abs=tolerance * abs(exact).max())


@pytest.mark.parametrize("entry", [-2e9, -1e300, -np.inf, np.nan])
def test_expm_is_nan_beyond_its_range(entry, exponentials):
    for f, dtype in exponentials:
        a = np.diag([max(entry, float(np.finfo(dtype).min)) if np.isfinite(entry) else entry, 1, 2])
        assert all(np.isnan(part).all() for part in f.vjp(a.ravel(), np.ones((3, 3))))
