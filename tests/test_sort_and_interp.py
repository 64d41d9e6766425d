"""What numpy does by branching on its numbers, one graph does for all of them."""

import itertools
import math

import numpy as np
import pytest

import gradrace as gr

SPECIAL = [np.nan, np.inf, -np.inf]


@pytest.mark.parametrize("n", [*range(1, 12), 31, 64, 100])
def test_the_network_sorts(n):
    """One that sorts every row of zeros and ones sorts anything."""
    rng, weights = np.random.default_rng(n), np.sqrt(np.arange(n) + 2)
    points = np.array([*itertools.product([0.0, 1.0], repeat=n)]) if n < 12 else rng.normal(size=(200, n))
    f = gr.compile(gr.trace(lambda x: np.sort(x) @ weights, n))
    np.testing.assert_allclose(f.batch(points)[0], np.sort(points) @ weights, rtol=1e-12)
    f = gr.compile(gr.trace(np.sort, n))
    for x in rng.choice([*SPECIAL, -1, 0, 2], (20, n)):
        np.testing.assert_array_equal(f.value(x), np.sort(x))


def test_sorting_takes_n_log_squared_ops():
    assert len(gr.trace(np.sort, 1024)) < 0.55 * 1024 * math.log2(1024) ** 2


@pytest.mark.parametrize("engine", ["rust-tuned", "python-indexed"])
def test_ties_share_the_slopes_of_their_places(engine):
    f, rng = gr.compile(gr.trace(np.sort, 9), engine), np.random.default_rng(0)
    for x in rng.choice([-1, 0, 2, np.nan], (20, 9)):
        slopes, ordered = f.jacobian(x), np.sort(x)
        is_same = np.isclose(ordered[:, None], x, equal_nan=True)
        assert (slopes >= 0).all() and not slopes[~is_same].any()
        assert slopes.sum(0) == pytest.approx(np.ones(9)) and slopes.sum(1) == pytest.approx(np.ones(9))


@pytest.mark.parametrize("n", [1, 2, 3, 4, 7, 12])
@pytest.mark.parametrize("ends", [(), (-7.0, 9.0)])
def test_interp_at_knots_jumps_and_infinities(n, ends):
    rng, x = np.random.default_rng(n), np.r_[np.arange(-1, 5, 0.5), SPECIAL]
    f = gr.compile(gr.trace(lambda a: np.interp(a[2 * n :], a[:n], a[n : 2 * n], *ends), 2 * n + len(x)))
    for k in range(60):
        xp = np.sort(rng.choice([0, 1, 2, 3, *[-np.inf] * (k % 5 == 0)], n)).astype(float)
        fp = rng.choice([-1, 0.5, 2, 3, *SPECIAL * (k % 2)], n)
        expected = np.interp(x, xp, fp, *ends)
        np.testing.assert_allclose(f.value(np.r_[xp, fp, x]), expected, atol=1e-15)
        if k < 10 and np.isfinite(xp).all():
            plain = gr.trace(lambda fp, xp=xp: np.interp(x, xp, fp, *ends), n)
            np.testing.assert_allclose(gr.compile(plain).value(fp), expected, atol=1e-15)


@pytest.mark.parametrize("n", [2, 4, 9])
def test_interp_among_knots_that_are_out_of_order_is_numpys_or_nan(n):
    rng, x = np.random.default_rng(n), np.arange(-1, n + 1, 0.5)
    f = gr.value_and_grad(lambda fp, xp: np.interp(x, xp, fp))
    for _ in range(50):
        xp, fp, k = np.arange(float(n)), rng.normal(size=n), rng.integers(n - 1)
        assert f.value(fp, xp) == pytest.approx(np.interp(x, xp, fp))
        xp[k : k + 3] = xp[k : k + 3][::-1]
        among = (k <= x) & (x < xp[k])
        np.testing.assert_allclose(f.value(fp, xp), np.where(among, np.nan, np.interp(x, xp, fp)), atol=1e-15)


def test_a_knot_takes_the_middle_of_its_slopes_and_a_jump_the_side_that_it_belongs_to():
    def slopes(xp, fp, *ends):
        return gr.value_and_grad(lambda x: np.interp(x, xp, fp, *ends).sum())(np.unique(xp))[1].tolist()

    assert slopes([0, 1, 2], [0, 2, 8]) == [1, 4, 3]
    assert slopes([0, 1, 2], [0, 2, 8], -5, -5) == [2, 4, 6]
    assert slopes([0, 1, 1, 2], [0, 2, 4, 10]) == [1, 6, 3]


def test_a_value_that_is_not_finite_spoils_only_its_own_segments():
    f = gr.value_and_grad(lambda x, fp: np.interp(x, [0, 1, 2, 3], fp))
    for bad in SPECIAL:
        assert f(1.5, [bad, 1, 3, bad]) == (2, 2)


def test_interp_takes_two_ops_for_each_point_and_knot():
    def ops(n_points):
        return len(gr.trace(lambda a: np.interp(a[1000:], a[:500], a[500:1000]), 1000 + n_points))

    assert ops(2) - ops(1) < 2 * 500 + 120 and ops(1) < 5 * 500 + 120  # the check of their order serves all points
