"""A function that can tell how its arrays lie in memory still gives what it gives untraced."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import gradrace as gr
from gradrace.function.trace import Mismatch


def written(a):
    """The write reaches `a` if the reshape is a view."""
    a.reshape(-1)[0] = 7.0
    return a.ravel()


def written_flat(a):
    a.ravel()[0] = 7.0
    return a.ravel()


READS = [lambda a: a.ravel("K"), lambda a: a.ravel("A"), lambda a: a.reshape(-1, order="A"), written, written_flat]
BEFORE = [
    lambda a: a,
    lambda a: a.T,
    lambda a: a * 2,
    lambda a: np.dot(a, 2.0),
    lambda a: a.astype(float),
    lambda a: (a > 2.5).astype(float),
    lambda a: np.cumsum(a, 0),
    lambda a: np.atleast_1d(a.sum((0, -1)[: a.ndim])),
    *(
        lambda a, reduce=reduce, axis=axis, keep=keep: np.atleast_1d(reduce(a, axis=axis, keepdims=keep))
        for reduce in (np.sum, np.prod, np.max, np.mean, np.std, np.linalg.norm)
        for axis in (0, -1)
        for keep in (False, True)
    ),
]


@st.composite
def forms(draw, shape):
    """A maker of arrays of the shape, whose axes lie in any order and direction, with or without gaps."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, -1, 3])) for _ in shape]
    sizes = [shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    index = tuple(slice(None, None, step) for step in steps)
    return lambda: np.random.default_rng(0).uniform(2, 3, sizes)[index].transpose(np.argsort(order))


@given(st.lists(st.integers(1, 3), min_size=1, max_size=4), st.sampled_from(BEFORE), st.sampled_from(READS), st.data())
def test_one_function_is_right_for_each_order_in_turn(shape, before, read, data):
    def model(x, d):
        return np.concatenate([read(before(x)), read(before(d))])

    f = gr.value_and_grad(model)
    for _ in range(3):
        x, d = data.draw(forms(shape)), data.draw(forms(shape))
        np.testing.assert_allclose(f.value(x(), d()), model(x(), d()), rtol=1e-10)


@pytest.mark.parametrize("dtype", [float, int])
def test_a_trace_in_c_order_does_not_serve_fortran_order(dtype):
    f, x = gr.value_and_grad(lambda x: x.ravel("K")[1]), np.arange(6, dtype=dtype).reshape(2, 3)
    assert f(x)[1].tolist() == [[0, 1, 0], [0, 0, 0]]
    assert f(np.asfortranarray(x))[1].tolist() == [[0, 0, 0], [1, 0, 0]]
    assert f.batch(np.stack([x, x]))[0].tolist() == [1, 1]
    assert f.batch(np.asfortranarray([x, x]), rows=0)[0].tolist() == [3, 3]
    assert f(np.broadcast_to(x[0], (2, 3)))[0] == 1


def test_columns_of_any_matrix_share_a_trace():
    traced = []
    f = gr.value_and_grad(lambda x: (traced.append(x.dtype == object), x @ x)[1])
    assert [f(np.full((3, width), 2.0)[:, 0])[0] for width in (2, 5, 9)] == [12, 12, 12]
    assert sum(traced) == 1


def test_gradcheck_keeps_the_order():
    gr.gradcheck(lambda x: x.ravel("K")[1] ** 2, np.asfortranarray([[2.0, 3, 4], [5, 6, 7]]))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_times_a_number_is_in_c_order():
    f = gr.value_and_grad(lambda x: np.ravel(x * 2, "K")[1] + np.ravel(3 * x, "K")[1] + np.ravel(x, "K")[1])
    assert f(np.asmatrix(np.zeros((2, 3), order="F")))[1].tolist() == [[0, 5, 0], [1, 0, 0]]


@pytest.mark.parametrize(
    "shared",
    [
        np.broadcast_to([2.0, 3, 4], (2, 3)),
        np.broadcast_to([[2.0], [3]], (2, 3)),
        sliding_window_view(np.arange(2.0, 6), 3),
        sliding_window_view(np.arange(2.0, 26).reshape(4, 6), (2, 3)),
        sliding_window_view(np.arange(2.0, 12), 4)[::2],
    ],
)
def test_elements_that_share_memory_are_right_or_refused(shared):
    value, grad = gr.value_and_grad(lambda x, d: np.sum(x * d))(shared, shared)
    assert value == np.sum(shared**2) and np.array_equal(grad, shared)
    for before in (np.array, np.transpose, lambda a: a * np.full(a.shape, 2.0, order="F")):
        f = gr.value_and_grad(lambda x, d, before=before: x * before(d).ravel("K"))
        f.value(2.0, shared.copy())
        with suppress(Mismatch):
            assert np.array_equal(f.value(2.0, shared), 2 * before(shared).ravel("K"))
