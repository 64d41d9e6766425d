"""What a fit takes and gives: trees, bounds and options, and the errors for bad ones."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import Bounds

import gradrace as gr

METHODS = ["minimize", "least_squares", "batch_minimize", "batch_least_squares"]


def fitted(method, fn, x, *args, **keywords):
    """`fn` gives residuals, and a batch has `x` as its one row."""
    f = gr.value_and_grad(fn if "squares" in method else lambda *args: np.sum(fn(*args) ** 2))
    if "batch" in method:
        x = {key: np.array([part]) for key, part in x.items()} if type(x) is dict else np.array([x])
    return getattr(f, method)(x, *args, **keywords)


def from_five(x):
    return np.hstack([np.ravel(part) for part in (x.values() if type(x) is dict else [x])]) - 5


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("shape", "bounds", "answer"),
    [
        (3, None, [5, 5, 5]),
        (3, (None, 2), [2, 2, 2]),
        (3, [(6, None)], [6, 6, 6]),
        (3, [(0, 1), (None, None), (7, np.inf)], [1, 5, 7]),
        (3, np.array([[0, 1], [2, 3], [4, 4]]), [1, 3, 4]),
        (3, zip([0, 0, 0], [1, 2, 3], strict=True), [1, 2, 3]),
        (2, [(0, 1), (2, 3)], [1, 3]),
        (2, ((0, 1), (0, 3)), [1, 3]),
        (3, Bounds(0, [1, 2, np.inf]), [1, 2, 5]),
        ((2, 2), Bounds(0, [1, 2]), [1, 2, 1, 2]),
        ((2, 2), Bounds(0, [1, 2, 3, 4]), [1, 2, 3, 4]),
        ((2, 2), [[(0, 1), (0, 2)], [(0, 3), (0, 4)]], [1, 2, 3, 4]),
        ((), (0, 1), [1]),
    ],
)
def test_the_forms_of_bounds(method, shape, bounds, answer):
    bounds = zip([0, 0, 0], answer, strict=True) if type(bounds) is zip else bounds  # an iterator serves once
    fit = fitted(method, from_five, np.zeros(shape), bounds=bounds)
    assert np.all(fit.success) and fit.x.shape["batch" in method :] == np.zeros(shape).shape
    assert fit.x.ravel() == pytest.approx(answer)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("bounds", "answer"),
    [
        ({"b": (None, 1)}, [5, 5, 1]),
        ({"b": None, "w": [(0, 1), (0, 2)]}, [1, 2, 5]),
        ({"w": (0, [1, 2])}, [1, 2, 5]),
        ({"w": Bounds([0, 0], [1, 2]), "b": (6, 7)}, [1, 2, 6]),
        ([(0, 1), (0, 2), (0, 3)], [1, 2, 3]),
        ((0, 4), [4, 4, 4]),
    ],
)
def test_a_dict_is_bounded_by_name_and_comes_back_as_a_dict(method, bounds, answer):
    fit = fitted(method, from_five, {"w": np.zeros(2), "b": 0.0}, bounds=bounds)
    assert [*fit.x] == [*fit["grad" if "squares" in method else "jac"]] == ["w", "b"]
    assert from_five(fit.x) + 5 == pytest.approx(answer)


@dataclass
class Layer:
    w: np.ndarray
    power: int


def test_the_result_keeps_its_static_parts_and_the_aux_is_one_call_away():
    def loss(p):
        return np.sum((p["layer"].w ** p["layer"].power - 8) ** 2), {"mean": p["layer"].w.mean()}

    f = gr.value_and_grad(loss, static='p["layer"].power', has_aux=True)
    fit = f.minimize({"layer": Layer(np.ones(2), 3)}, bounds={"layer": Layer([(0, 9), (0, 1.5)], None)})
    assert fit.x["layer"].power == 3 and f.value(fit.x) == (fit.fun, {"mean": pytest.approx(1.75)})
    fits = f.batch_minimize({"layer": Layer(np.ones((4, 2)), 3)})
    assert fits.x["layer"].power == 3 and fits.x["layer"].w == pytest.approx(np.full((4, 2), 2))


class Pair(NamedTuple):
    a: float
    b: float


@pytest.mark.parametrize("bounds", [{"b": (0, 2)}, {1: (0, 2)}, Pair(None, (0, 2))])
def test_a_namedtuple_is_bounded_by_field(bounds):
    fit = gr.value_and_grad(lambda p: (p.a - 3) ** 2 + (p.b - 3) ** 2).minimize(Pair(0.0, 0.0), bounds=bounds)
    assert type(fit.x) is Pair and fit.x == pytest.approx((3, 2))


def test_bounds_on_several_arrays_are_flat():
    f, x = gr.value_and_grad(lambda p: np.sum(from_five(np.array(p["l"])) ** 2)), {"l": [np.zeros(2), np.zeros(2)]}
    assert np.ravel(f.minimize(x, bounds={"l": (0, [1, 2, 3, 4])}).x["l"]).tolist() == [1, 2, 3, 4]
    assert np.ravel(f.minimize(x, bounds={"l": {1: (0, 1)}}).x["l"]) == pytest.approx([5, 5, 1, 1])
    with pytest.raises(ValueError, match="each of its 4 inputs"):
        f.minimize(x, bounds={"l": [(0, 1), (0, 2)]})


def test_minimize_does_not_take_two_sides_for_pairs():
    with pytest.raises(ValueError, match="could be a pair"):
        fitted("minimize", from_five, np.zeros(2), bounds=(-np.ones(2), np.ones(2)))


@pytest.mark.parametrize("keyword", ["method", "tol", "max_nfev"])
def test_scipys_keywords_are_not_blamed_on_the_function(keyword):
    with pytest.raises(TypeError, match=f"nor the function takes {keyword}=.*options="):
        gr.value_and_grad(from_five).least_squares([0.0], **{keyword: "lm"})


def test_least_squares_takes_scipys_two_sides_unless_they_could_be_pairs():
    assert fitted("least_squares", from_five, np.zeros(3), bounds=(0, [1, 2, 3])).x == pytest.approx([1, 2, 3])
    for bounds in (([0, 0], [1, 1]), ((0, 1), (2, 3)), [(0, 0), (1, 1)], ([0, -np.inf], [np.inf, 3]), ([0, 2], [1, 2])):
        with pytest.raises(ValueError, match=r"could be a pair for each input.*Bounds"):
            fitted("least_squares", from_five, np.zeros(2), bounds=bounds)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("x", "keywords", "message"),
    [
        ([0, np.nan], {}, r"a start must be finite in float64, and (x|args\[0\])\[1\] is nan"),
        ({"w": [0.0, -np.inf]}, {}, r'\["w"\]\[1\] is -inf'),
        ([0, 0], {"bounds": [(0, 1), (3, 2)]}, r"\[1\] are crossed: the lower is 3.0, and the upper 2.0"),
        ({"a": 0.0, "b": 0.0}, {"bounds": {"b": (1, 0)}}, r'\["b"\] are crossed'),
        ([0, 0], {"bounds": (0, np.nan)}, "hold no number"),
        ([0, 0], {"bounds": (np.inf, None)}, "hold no number"),
        ([0, 0], {"bounds": [(0, 1)] * 3}, r"of shape \(2,\), must be"),
        ([0, 0], {"bounds": [(0, 1), (0, "1")]}, "must be scipy"),
        ([0, 0], {"bounds": Bounds([0, 0, 0], 1)}, "must be scipy"),
        ([0, 0], {"bounds": 1}, "must be scipy"),
        ([0, 0], {"bounds": {"w": (0, 1)}}, "must be scipy"),
        ({"a": 0.0}, {"bounds": {"b": (0, 1)}}, "names 'b'"),
        ([0, 0], {"options": {"tol": 1}}, "has no option 'tol': it has ftol, gtol"),
        ([0, 0], {"options": {"maxiter": 2.5}}, "maxiter must be a whole number of at least 0, not 2.5"),
        ([0, 0], {"options": {"ftol": -1}}, "ftol must be a number of at least 0"),
        ([0, 0], {"options": {"gtol": "1e-3"}}, "gtol must be a number"),
        ([0, 0], {"options": {"gtol": np.nan}}, "gtol must be a number"),
        ([0, 0], {"rows": [0]}, "a sum needs data"),
    ],
)
def test_bad_input_is_named(method, x, keywords, message):
    with pytest.raises(ValueError, match=message):
        fitted(method, from_five, x, **keywords)


@pytest.mark.parametrize("f", [gr.value_and_grad(from_five), gr.compile(gr.trace(from_five, 3))])
def test_minimize_sends_an_array_result_to_least_squares(f):
    with pytest.raises(ValueError, match=r"shape \(3,\), and f.minimize needs one scalar.*f.least_squares"):
        f.minimize(np.zeros(3))
    with pytest.raises(ValueError, match=r"f\.batch_least_squares"):
        f.batch_minimize(np.zeros((4, 3)))


def test_a_compiled_function_takes_data_of_two_axes_by_rows():
    f, data = gr.compile(gr.trace(lambda x, d: (x[0] - d[0]) ** 2, 1, 1)), [[1.0], [2.0], [6.0]]
    assert f.minimize([0], data).x == f.minimize([0], data, rows=[1]).x == pytest.approx([3])
    assert f.minimize([0], data[2]).x == pytest.approx([6])
    with pytest.raises(ValueError, match="rows= can only name"):
        f.minimize([0], data[2], rows=[1])
    with pytest.raises(ValueError, match=r"X0 must have shape \(n, 1\)"):
        f.batch_minimize([0], data)


def test_a_keyword_of_both_the_fit_and_the_function_is_refused():
    f = gr.value_and_grad(lambda x, bounds=1.0: np.sum((x - bounds) ** 2))
    assert f.minimize([0.0], 7.0, bounds=(0, 4)).x == [4]
    with pytest.raises(TypeError, match="two meanings"):
        f.minimize([0.0], bounds=(0, 4))


def test_a_fit_sees_what_has_changed_and_leaves_its_start_alone():
    target, start = np.array([1.0]), np.array([9.0])
    f = gr.value_and_grad(lambda x: np.sum((x - target) ** 2))
    assert f.minimize(start, bounds=(0, 5)).x == pytest.approx([1])
    target[0] = 2
    assert f.minimize(start).x == pytest.approx([2]) and start == [9]


def test_a_nan_that_pandas_skips_is_refused():
    with pytest.raises(TypeError, match="pandas"):
        gr.value_and_grad(lambda x, y: ((y - x[0]) ** 2).sum()).minimize([0.0], pd.Series([1, np.nan, 3]))
