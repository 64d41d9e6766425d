"""What `rust-tuned`'s backward pass does without, and where it must not."""

import numpy as np
import pytest

import gradrace as gr
from gradrace.engines.rust_tuned import stages


def flow(function, n_inputs):
    return stages(gr.trace(function, n_inputs))["flow"]


def test_divisions_by_one_value_share_a_reciprocal():
    assert flow(lambda x: np.sum(np.sin(x[1:] / x[0])), 5).count("div(") == 4 + 1
    assert flow(lambda x: np.sum(np.sin(x[1:] / x[0])) + np.log(x[0]), 5).count("div(") == 4


def test_signs_that_cancel_take_no_node():
    assert flow(lambda x: np.sin(-np.sin(-np.sin(x[0]))), 1).count("-1.0") == 2  # those of the forward pass


@pytest.mark.parametrize(("n", "is_one"), [(2, True), (3, True), (4, True), (5, False)])
def test_the_pullback_of_a_small_softmax_is_one_instruction(n, is_one):
    assert ("softmax_pullback" in flow(lambda x: gr.softmax(x) @ x, n)) == is_one


@pytest.mark.parametrize("n", [2, 63, 64, 65, 200])
@pytest.mark.parametrize("extreme", [np.max, np.min])
def test_an_extreme_under_stop_gradient_has_no_slopes(extreme, n):
    def function(x):
        return gr.stop_gradient(extreme(x)) + x[0]

    assert f"a{extreme.__name__}(" not in flow(function, n)
    f, x = gr.compile(gr.trace(function, n)), np.linspace(-1, 2, n)
    for k in range(n):
        value, grad = f(point := np.roll(x, k))
        assert (value, grad.tolist()) == (extreme(x) + point[0], [1] + [0] * (n - 1))
    assert np.isnan(f(np.append(x[1:], np.nan))[0])


@pytest.mark.parametrize(("dtype", "tiny"), [("float64", 1e-170), ("float32", 1e-25)])
def test_weights_whose_product_underflows_are_applied_in_turn(dtype, tiny):
    f = gr.compile(gr.trace(lambda x: (tiny * (tiny * x[0]) + 1) * x[1], 2), dtype=dtype)
    assert f([1, 1 / tiny])[1][0] == pytest.approx(tiny, rel=1e-6, abs=0)


@pytest.mark.parametrize(("dtype", "small"), [("float64", 1e-17), ("float32", 1e-8)])
def test_the_share_of_a_group_of_one_absorbs_no_other_slope(dtype, small):
    f = gr.compile(gr.trace(lambda x: (x[0] + x[1]) * np.sum(x[1:] / x[1:].sum()), 2), dtype=dtype)
    assert f([1.79, small])[1].tolist() == f.batch([[1.79, small]])[1][0].tolist() == [1, 1]
