"""QR, the pseudo-inverse and least squares: numpy's at full rank, and never a wrong finite number without it."""

import numpy as np
import pytest
from matrices import WAYS, agrees, compiled, rng
from numpy import linalg as la

import gradrace as gr

TALL = rng(1).normal(size=(5, 3))
DEFICIENT = TALL[:, [0, 1, 0]]
T = np.linspace(-1, 2, 6)


def joined(results):
    """Each after its shape."""
    return np.hstack([part for result in results for part in (np.shape(result), np.ravel(result))])


SHAPES = [(5, 3), (3, 3), (2, 4), (3, 1), (1, 3), (1, 1)]
CALLS = {
    **{f"qr {shape}": (shape, lambda x: joined([*la.qr(x), *la.qr(x, "complete"), la.qr(x, "r")])) for shape in SHAPES},
    **{f"pinv {shape}": (shape, la.pinv) for shape in SHAPES},
    **{f"lstsq {shape}": (shape, lambda x: joined(la.lstsq(x, np.cos(x[:, 0]))[:3])) for shape in SHAPES},
    "stacks": ((2, 3, 2), lambda x: joined([la.qr(x).Q, la.qr(x).R, la.pinv(x), la.pinv(x.mT, rtol=[1e-9, 1e-8])])),
    "qr of a triangle": ((3, 3), lambda x: joined(la.qr(np.triu(x)))),
    "lstsq of columns": ((5, 4), lambda x: joined(la.lstsq(x[:, :2], x[:, 2:], rcond=-1)[:3])),
    "constant": ((5, 2), lambda x: joined(la.lstsq(TALL, x, rcond=None))),
    "constant and wide": ((3,), lambda x: joined(la.lstsq(TALL.T, x))),
    "constant and deficient": ((5,), lambda x: joined(la.lstsq(DEFICIENT, x))),
    "constant and truncated": ((5,), lambda x: joined(la.lstsq(TALL * [1, 1, 0.01], x, 0.1))),
    "polyfit": ((6, 2), lambda x: joined([np.polyfit(T, x, 2), np.polyfit(T, x[:, 0], 0)])),
    "polyfit in everything": ((3, 6), lambda x: np.polyfit(T + x[0] / 9, x[1], 2, w=x[2])),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_is_numpys_in_value_and_slope(name):
    agrees(*CALLS[name])


def test_qr_has_lapacks_signs_at_zeros_and_any_scale():
    f = compiled(lambda x: np.stack(la.qr(x)), (3, 3))
    for a in (np.eye(3), -np.eye(3), np.eye(3)[::-1], -np.eye(3)[[1, 0, 2]], 1e200 * TALL[:3], 1e-200 * TALL[:3]):
        for found, expected in zip(f.value(a.ravel()), la.qr(a), strict=True):
            assert found == pytest.approx(expected, abs=1e-14 * abs(expected).max())


@pytest.mark.parametrize(("engine", "dtype", "tolerance"), WAYS)
def test_a_traced_matrix_without_full_rank_gives_nan(engine, dtype, tolerance):
    f = compiled(lambda x: joined([la.lstsq(x, T[:5])[0], la.pinv(x), la.pinv(x.T)]) * 1.0, (5, 3), engine, dtype)
    truncated = compiled(lambda x: la.pinv(x, 0.1), (5, 3), engine, dtype)
    draws = rng(0)
    for a in [0 * TALL, DEFICIENT, *(draws.normal(size=(5, 2)) @ draws.normal(size=(2, 3)) for _ in range(200))]:
        assert np.isnan(f.value(a.ravel())).sum() == 3 + 15 + 15
    assert np.isnan(truncated.value((TALL * [1, 1, 0.01]).ravel())).all()


def test_an_ill_conditioned_fit_loses_no_more_digits_than_it_must():
    a, solution = np.vander(np.linspace(0, 1, 20), 10), np.arange(10.0)
    f = compiled(lambda x: la.lstsq(x, a @ solution)[0], a.shape)
    assert f.value(a.ravel()) == pytest.approx(solution, abs=1e-14 * la.cond(a))


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (lambda x: la.lstsq(x, x[0])[3][0], "singular values"),
        (lambda x: la.lstsq(x, x[0])[3].max(), "singular values"),
        (lambda x: la.qr(x, "raw"), "mode='raw'"),
        (lambda x: la.pinv(x, hermitian=True), "hermitian"),
        (lambda x: np.polyfit(x[0], x[1], 1, cov=True), "cov"),
    ],
)
def test_what_needs_more_is_refused_by_name(fn, words):
    with pytest.raises(TypeError, match=words):
        gr.trace(lambda x: fn(x.reshape(2, 2)), 4)
