"""A scipy.sparse matrix as data of `value_and_grad`, and as something that the function reads."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from tracing import traces

import gradrace as gr

DENSE = np.array([[1.0, 0, 0], [2, 3, 0], [0, 0, 0], [0, -5, 4]])
W, Y = np.array([0.5, -1.5, 2.0]), np.arange(4.0)
FORMATS = ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"]
KINDS = pytest.mark.parametrize(
    "kind", [getattr(scipy.sparse, f"{name}_{kind}") for name in FORMATS for kind in ("array", "matrix")]
)


def loss(w, A, y):
    return np.sum((A @ w - y) ** 2)


def assert_right(results, dense):
    assert results[0] == pytest.approx(loss(W, dense, Y))
    assert_allclose(results[1], 2 * dense.T @ (dense @ W - Y))


@KINDS
def test_new_numbers_need_no_trace_and_a_new_pattern_does(kind):
    for f in (gr.value_and_grad(loss), gr.value_and_grad(lambda w, d, y: loss(w, d["A"], y))):
        given = (lambda A: A) if f.__name__ == "loss" else lambda A: {"A": A}
        with traces() as made:
            for dense in (DENSE, DENSE**3, DENSE[::-1], DENSE[:, ::-1], 2 * DENSE[::-1]):
                assert_right(f(W, given(kind(dense)), Y), dense)
        assert len(made) == 3 and f.graph(W, given(kind(DENSE)), Y).n_data == 5 + 4


def test_sorts_duplicates_and_unsorted_entries():
    f, csr = gr.value_and_grad(loss), scipy.sparse.csr_array
    untidy = csr(([1.0, 2, 3, 0], [2, 0, 2, 1], [0, 3, 3, 4, 4]), shape=(4, 3))
    others = [csr(DENSE.astype(dtype)) for dtype in (bool, np.int8, np.float32)]
    for A in (untidy, untidy.tocoo(), untidy.T.copy().T, csr((4, 3)), *others):
        assert_right(f(W, A, Y), A.toarray() * 1.0)
    assert untidy.indices.tolist() == [2, 0, 2, 1]


@pytest.mark.parametrize("use", ["A.toarray() @ w", "A.diagonal() * w", "(A + np.eye(4, 3)) @ w", "A @ (w > 0) * w[0]"])
def test_a_trace_of_booleans_serves_no_other_numbers(use):
    fn = eval(f"lambda w, A: {use}")
    for dtypes in ((bool, float, int), (float, bool)):
        f = gr.value_and_grad(fn)
        for A in (scipy.sparse.csr_array(DENSE.astype(dtype)) for dtype in dtypes):
            assert_allclose(f.value(W, A), fn(W, A))


def test_sums_keep_the_type_of_their_entries():
    def lower(dtype, *entries):
        return scipy.sparse.csr_array((np.array(entries, dtype), ([0, 1, 2], [0, 0, 1])), shape=(3, 3))

    plus = gr.value_and_grad(lambda w, A: (A + A.T) @ w * A.nnz)
    for A in (lower(bool, 1, 1, 1), lower(bool, 0, 1, 0), lower(np.int8, 1, 2, 3), lower(np.int8, 60, 120, -7)):
        assert_allclose(plus.jacobian(W, A), 3.0 * (A + A.T).toarray())
    with pytest.raises(TypeError, match="Integer data"):
        plus.value(W, lower(np.int8, 100, 2, 3))
    minus = gr.value_and_grad(lambda w, A: (A - A.T) @ w)
    A = lower(bool, 1, 1, 0)
    assert minus.value(W, A).tolist() == ((A - A.T) @ W).tolist()
    assert not minus.value(W, lower(np.uint8, 1, 0, 0)).any()
    with pytest.raises(TypeError, match="Integer data"):
        minus.value(W, lower(np.uint8, 1, 2, 3))


def test_a_matrix_and_an_array_multiply_differently():
    f = gr.value_and_grad(lambda w, A: (A * w).sum(axis=0).sum() * (A * w).ndim)
    assert 2 * f(W, scipy.sparse.csr_matrix(DENSE))[0] == f(W, scipy.sparse.csr_array(DENSE))[0] == 2 * sum(DENSE @ W)


def test_the_methods():
    f, A = gr.value_and_grad(loss), scipy.sparse.csr_array(DENSE)
    assert_right([results[1] for results in f.batch([2 * W, W, W, W, W], A, Y)], DENSE)
    assert_right(f.sum(W, A, [Y, Y], weights=[0.5, 0.5], rows="y"), DENSE)
    assert_allclose(gr.value_and_grad(lambda w, pair: pair[0] @ w).jacobian(W, (A, A)), DENSE)
    gr.gradcheck(loss, W, A, Y)
    A[3, 1] = np.nan
    assert f.explain(W, A, Y).argument == "A[3, 1]"


def test_what_is_refused():
    f, A = gr.value_and_grad(loss), scipy.sparse.csr_array(DENSE)
    for call, error, words in [
        (lambda: f.sum(W, A, Y), ValueError, "A is sparse.*toarray"),
        (lambda: f.batch(W, A, Y, rows="A"), ValueError, "A is sparse"),
        (lambda: f.batch(1.0, A, Y), ValueError, "first axes"),
        (lambda: f({"A": A}, A, Y), TypeError, r'w\["A"\] cannot be differentiated'),
        (lambda: f(W, 1j * A, Y), TypeError, "A cannot be data.*complex"),
    ]:
        with pytest.raises(error, match=words):
            call()


def scale_the_data(A):
    if A.format == "lil":
        A.data[0][0] *= 2
    else:
        A.data *= 2


CHANGES = {
    "data": (scale_the_data, {"dok"}),
    "entry": (lambda A: A.__setitem__((0, 0), 7), {"coo", "dia", "bsr"}),
    "new entry": (lambda A: A.__setitem__((2, 2), 7), {"coo", "dia", "bsr"}),
    "scale": (lambda A: A.__imul__(2), set()),
    "diagonal": (lambda A: A.setdiag(6), {"bsr"}),
}


@KINDS
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_a_change_in_place_is_noticed(kind):
    A = kind(DENSE)
    closed, given = gr.value_and_grad(lambda w: loss(w, A, Y)), gr.value_and_grad(loss)
    static = gr.value_and_grad(loss, static="A")
    for change, lacking in [(lambda A: None, ()), *CHANGES.values()]:
        if A.format not in lacking:
            change(A)
            for results in (closed(W), given(W, A, Y), static(W, A, Y)):
                assert_right(results, A.toarray())
            with traces() as made:
                closed(W), given(W, A, Y), static(W, A, Y)
            assert not made


def test_a_trace_for_floats_does_not_serve_booleans():
    f, A = gr.value_and_grad(lambda w, A, y: loss(w, A + A, y)), scipy.sparse.csr_array(DENSE)
    assert_right(f(W, A, Y), 2 * DENSE)
    assert_right(f(W, A.astype(bool), Y), 1.0 * (DENSE != 0))
