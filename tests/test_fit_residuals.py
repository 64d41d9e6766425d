"""`least_squares` and its batch form. test_minimize.py has the tests that they share with `minimize`."""

import numpy as np
import pytest
from scipy.optimize import curve_fit

import gradrace as gr

T = np.linspace(0, 1, 60)
Y = 2 * np.exp(-3 * T) + 0.5 + np.random.default_rng(0).normal(0, 0.01, T.shape)


def model(t, height, rate, level):
    return height * np.exp(-rate * t) + level


def residuals(p, t, y):
    return model(t, *p) - y


def exact(t, y):
    return curve_fit(model, t, y, [2, 3, 0.5], xtol=1e-14, ftol=1e-14)


#: The data and `rows=` that reach each way to a Jacobian.
FORMS = {
    "forward": ((T, Y), None),
    "backward": ((T[::3], Y[::3]), None),
    "a residual a row": ((T, Y), ["t", "y"]),
    "three a row": ((T.reshape(20, 3), Y.reshape(20, 3)), ["t", "y"]),
    "one row": ((T[None], Y[None]), ["t", "y"]),
}


@pytest.mark.parametrize("engine", ["rust-tuned", "c"])
@pytest.mark.parametrize("form", FORMS)
def test_the_fit_and_its_standard_errors_are_scipys(form, engine):
    (data, rows), f = FORMS[form], gr.value_and_grad(residuals, engine=engine)
    t, y = map(np.ravel, data)
    fit, (best, covariance) = f.least_squares([1.0, 1.0, 0.0], *data, rows=rows), exact(t, y)
    assert fit.success and fit.status > 0 and fit.x == pytest.approx(best, rel=1e-7)
    assert fit.fun == pytest.approx(residuals(fit.x, t, y), abs=1e-14)
    assert fit.jac == pytest.approx(f.jacobian(fit.x, t, y), abs=1e-14)
    assert fit.cost == pytest.approx(fit.fun @ fit.fun / 2) and fit.optimality == abs(fit.grad).max() < 1e-9
    assert 2 * fit.cost / (len(t) - 3) * np.linalg.inv(fit.jac.T @ fit.jac) == pytest.approx(covariance, rel=1e-4)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("form", FORMS)
def test_each_start_of_a_batch_is_the_fit_alone(form, dtype):
    (data, rows), f = FORMS[form], gr.value_and_grad(residuals, dtype=dtype, threads=2)
    starts = np.random.default_rng(0).uniform(0.5, 4, (30, 3))
    starts[4, 1] = -1e4  # which overflows
    fits = f.batch_least_squares(starts, *data, rows=rows)
    assert fits.jac.shape == (30, data[0].size, 3) and np.flatnonzero(~fits.success).tolist() == [4]
    assert np.delete(fits.x, 4, 0) == pytest.approx(np.tile(exact(*map(np.ravel, data))[0], (29, 1)), rel=1e-3)
    for k in (0, 5, 29):
        alone = f.least_squares(starts[k], *data, rows=rows)
        assert all(np.array_equal(alone[key], fits[key][k]) for key in alone)


def test_a_bound_that_holds_is_marked():
    fit = gr.value_and_grad(residuals).least_squares([1.0, 1.0, 0.0], T, Y, bounds=([0, 0, 0.8], [1.5, 9, 9]))
    assert (fit.x[0], fit.x[2], fit.active_mask.tolist()) == (1.5, 0.8, [1, 0, -1])
    assert fit.success and fit.optimality < 1e-7 < min(abs(fit.grad[[0, 2]]))


def decay(x):
    return x[0] * np.exp(-x[1] * T) - 2 * np.exp(-3 * T)


AWKWARD = {
    "a start of zeros": (decay, [0, 0], None, [2, 3]),
    "a tiny start": (decay, [1e-20, 1e-20], None, [2, 3]),
    "tiny residuals": (lambda x: 1e-100 * decay(x), [1, 1], None, [2, 3]),
    "huge residuals": (lambda x: 1e100 * decay(x), [1, 1], None, [2, 3]),
    "noisy residuals": (lambda x: (1e9 + x[0] * np.exp(-x[1] * T)) - (1e9 + 2 * np.exp(-3 * T)), [1, 1], None, [2, 3]),
    "a tiny input": (lambda x: (1e34 * x - 6.6) * T, [1], None, [6.6e-34]),
    "inputs that do one job": (lambda x: decay([x[0] * x[2], x[1]]), [1, 1, 1], None, [2**0.5, 3, 2**0.5]),
    "an input that does none": (decay, [1, 1, 7], None, [2, 3, 7]),
    "fewer residuals than inputs": (lambda x: x.sum() - 3, [0, 0, 0], None, [1, 1, 1]),
    "a column that vanishes": (lambda x: (x - 2) ** 2 + 1, [3.3], None, [2]),
    "a hinge": (lambda x: [np.maximum(9 - x[0], 0), x[1] - 1, x[1] - 3], [0.1, 0], None, [9, 2]),
    "a step lands on NaN": (lambda x: np.log(x) + 5, [9], None, [np.exp(-5)]),
    "an infinite slope at a bound": (lambda x: [np.sqrt(x[0] - 1) + 1, x[1] - 4], [2, 1], (1, None), [1, 4]),
    "an infinite slope of a fixed input": (lambda x: np.sqrt(x[0]) + x[1] - 4, [0, 0], [(0, 0), (0, None)], [0, 4]),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_fit_converges(name):
    fn, start, bounds, answer = AWKWARD[name]
    fit = gr.value_and_grad(fn).least_squares(np.array(start, float), bounds=bounds)
    assert fit.success and fit.x == pytest.approx(answer, rel=1e-4, abs=0)


def test_a_badly_conditioned_fit_keeps_its_digits():
    """The normal equations would keep none."""
    powers = np.vander(T, 12)
    fit = gr.value_and_grad(lambda x: powers @ (x - 1)).least_squares(np.zeros(12))
    assert np.linalg.cond(powers) > 1e8 and fit.success and fit.x == pytest.approx(np.ones(12), abs=1e-6)


HOPELESS = {
    "a plateau": (lambda x: x[0] * (1 - np.exp(-x[1] * (1 + 9 * T))) - (100 + 120 * T), [1, 60]),
    "an asymptote": (lambda x: np.exp(x) + 1, [1]),
    "a wall": (lambda x: np.where(x > 2, np.nan, x - 5), [0]),
    "NaN at the start": (np.log, [-1]),
}


@pytest.mark.parametrize("name", HOPELESS)
def test_where_it_cannot_converge_it_says_so(name):
    fn, start = HOPELESS[name]
    fit = gr.value_and_grad(fn).least_squares(np.array(start, float))
    assert not fit.success and fit.status < 0 and fit.message.startswith("not ")


def test_the_options_take_effect():
    def fit(**options):
        return gr.value_and_grad(residuals).least_squares([1.0, 1.0, 0.0], T, Y, options=options)

    assert (fit(max_nfev=3).nfev, fit(max_nfev=3).status, fit(maxiter=2).nit) == (3, 0, 2)
    loose = [fit(gtol=1e-3), fit(ftol=1e-3), fit(xtol=1e-3)]
    assert [one.status for one in loose] == [1, 2, 3] and all(one.nfev < fit().nfev for one in loose)


def test_a_jacobian_past_the_limit_is_refused():
    with pytest.raises(ValueError, match=r"at most 100,000,000 numbers.*f\.minimize"):
        gr.value_and_grad(lambda x: x[:2]).least_squares(np.zeros(10_001))
    with pytest.raises(ValueError, match="no rows"):
        gr.value_and_grad(residuals).least_squares(np.ones(3), [], [], rows=[1, 2])
