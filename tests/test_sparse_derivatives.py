"""`sparse_jacobian` and `sparse_hessian`: their patterns, both ways to their numbers, and how their work grows."""

from contextlib import nullcontext
from functools import reduce

import numpy as np
import pytest
from differential.derived import seeds_alone
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize
from scipy.sparse import csr_array

import gradrace as gr
from gradrace.compiled import sparse
from gradrace.graph.transforms import gradient, nonzeros

both = pytest.mark.parametrize("engine", ["rust-tuned", "c"])
either_way = pytest.mark.parametrize("way", [nullcontext, seeds_alone])


def arrowhead(x):
    return np.append(np.sum(x**2), np.sin(x[1:]) * x[0])


def arrowhead_of_chains(x):
    return np.append(sum(x**2), np.sin(x[1:]) * reduce(lambda s, _: np.cos(s), x, x[0]))


def random_effects(x):
    return sum(np.logaddexp(0, x[2:]) + ((x[2:] - x[0]) * np.exp(-x[1])) ** 2)


def n_seeds(matrix):
    rows, columns = csr_array(matrix).tocoo().coords
    return [sweeps.count for sweeps in sparse.Seeds(rows, columns, np.arange(len(rows)))._sweeps]


@both
@either_way
@given(mask=arrays(bool, st.tuples(st.integers(1, 9), st.integers(1, 9))))
def test_any_pattern_is_found_exactly(engine, way, mask):
    A, x = mask * np.arange(1.0, mask.size + 1).reshape(mask.shape) / 20, np.linspace(0.1, 0.9, mask.shape[1])
    f, weights = gr.compile(gr.trace(lambda x: np.sin(A @ x), len(x)), engine), np.linspace(1, 2, len(A))
    with way():
        J, H = f.sparse_jacobian(x), f.sparse_hessian(x, weights=weights)
    for found, true in (J, np.cos(A @ x)[:, None] * A), (H, -A.T * (weights * np.sin(A @ x)) @ A):
        found.check_format()
        assert type(found) is csr_array and found.nnz == np.count_nonzero(true)
        assert_array_equal(found.indices, csr_array(true).indices)
        assert_allclose(found.toarray(), true, 1e-12)
    assert (H != H.T).nnz == 0


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_rosenbrocks_hessian(dtype):
    f, x = gr.value_and_grad(optimize.rosen, dtype=dtype), np.linspace(0.5, 2, 200)
    H = f.sparse_hessian(x)
    assert (H.nnz, H.dtype) == (598, dtype)
    assert_allclose(H.toarray(), optimize.rosen_hess(x), 1e-12 if dtype == "float64" else 1e-4)
    assert_allclose(f.sparse_hessian(x, weights=2).data, 2 * H.data, 1e-5)


@both
def test_the_pattern_holds_both_branches_and_zero_data(engine):
    f = gr.value_and_grad(lambda x, a: np.where(x[:2] > 0, a * x[2], np.sqrt(-x[:2])), engine=engine)
    above, below = f.sparse_jacobian([1, 1, 1], np.zeros(2)), f.sparse_jacobian([1, -4, 1], np.ones(2))
    assert above.indices.tolist() == below.indices.tolist() == [0, 2, 1, 2]
    assert above.data.tolist() == [0, 0, 0, 0] and below.data.tolist() == [0, 1, -0.25, 0]


def test_the_columns_of_a_tree_are_its_arrays_in_turn():
    f = gr.value_and_grad(lambda p: p["m"] * p["s"])
    J = f.sparse_jacobian({"s": 2.0, "m": np.asfortranarray([[1.0, 2], [3, 4]])})
    assert_array_equal(J.toarray(), np.column_stack([[1, 2, 3, 4], 2 * np.eye(4)]))


def test_a_result_is_the_callers_own(monkeypatch):
    f, x = gr.compile(gr.trace(arrowhead, 4)), np.array([0.0, 1, 2, 3])
    first = f.sparse_jacobian(x)
    whole = first.toarray()
    monkeypatch.delattr(sparse.Sparse, "__call__")  # the later calls are native
    for spoilt in first, f.sparse_jacobian(x):
        spoilt.eliminate_zeros()
        spoilt.data[:] = 7
        again = f.sparse_jacobian(x)
        assert again.nnz == 10 and np.array_equal(again.toarray(), whole)


def test_an_output_of_weight_0_adds_nothing():
    f = gr.compile(gr.trace(lambda x: [np.sqrt(x[0]), x[0] ** 3], 1))
    for _ in range(2):
        assert f.sparse_hessian(np.array([-1.0]), weights=np.array([0.0, 2])).data.tolist() == [-12]


@pytest.mark.parametrize("fn", [lambda x: 1.0, lambda x: np.floor(x).sum(), lambda x: x[0] - x[0]])
def test_a_function_with_no_slope_stores_nothing(fn):
    f = gr.value_and_grad(fn)
    J, H = f.sparse_jacobian([1.5, 2]), f.sparse_hessian([1.5, 2])
    assert (J.shape, J.nnz, H.shape, H.nnz) == ((1, 2), 0, (2, 2), 0)


def test_only_the_entries_at_a_pole_are_mended():
    f = gr.compile(gr.trace(lambda x: np.append(np.linalg.norm(x[1:3]), np.sqrt(x) ** 2 * x[0]), 50))
    x = np.where(np.arange(50) % 5 < 3, 0.0, 4)
    x[0] = 3
    for _ in range(2):
        assert_allclose(f.sparse_jacobian(x).toarray(), f.jacobian(x), equal_nan=False)


@pytest.mark.parametrize(("dtype", "logit"), [("float64", 400), ("float64", 600), ("float32", 50), ("float32", 80)])
def test_a_large_divisor_loses_no_term(dtype, logit):
    f = gr.compile(gr.trace(lambda x: np.log(np.exp(x[2] * x[0]) / np.sum(np.exp(x * x[0]))), 3), dtype=dtype)
    for x in np.array([[1, 1, 1], [1, logit, 0.5]], dtype):
        assert_allclose(f.sparse_hessian(x).toarray(), f.hessian(x), atol=logit**2 * 8 * np.finfo(dtype).eps)


def test_a_softmax_keeps_its_small_slopes():
    J = gr.value_and_grad(gr.softmax).sparse_jacobian([0, 40, 0])
    assert_allclose(J.toarray()[1], np.exp(-40) * np.array([-1, 2, -1]))


@pytest.mark.parametrize(
    "graph_of",
    [
        lambda n: gr.trace(arrowhead, n),
        lambda n: gr.trace(arrowhead_of_chains, n),
        lambda n: gr.trace(lambda x: gr.softmax(x) @ x, n),
        lambda n: gradient(gr.trace(random_effects, n)),
    ],
)
def test_a_dense_row_and_a_dense_column_cost_in_line_with_the_graph(graph_of):
    small, large = (nonzeros(graph_of(n), 1e60)[2] for n in (2000, 8000))
    assert len(large.operands) < 4.1 * len(small.operands)


def test_they_take_few_seeds_too():
    assert sum(n_seeds(gr.value_and_grad(arrowhead).sparse_jacobian(np.ones(500)))) <= 4
    assert sorted(n_seeds(np.tri(300, k=2) - np.tri(300, k=-3))) == [0, 5]
    assert n_seeds(np.ones((300, 70))) == [70, 0] and n_seeds(np.ones((70, 300))) == [0, 70]


def test_a_graph_of_nonzeros_that_would_be_too_long_gives_way_to_seeds(monkeypatch):
    def diffused(u):
        for _ in range(40):
            u = u + 0.2 * np.tanh(np.roll(u, 1) - 2 * u + np.roll(u, -1))
        return u

    monkeypatch.setattr(sparse, "MOST_NUMBERS", 5000)  # so that they come in several tables
    f, x = gr.compile(graph := gr.trace(diffused, 300)), np.sin(np.arange(300))
    assert nonzeros(graph, 1e60)[2] is None
    J = f.sparse_jacobian(x)
    assert J.nnz == 300 * 81
    assert_allclose(J.toarray(), f.jacobian(x), atol=1e-14)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda f: f.sparse_hessian([1, 2]), "needs one scalar.*weights=, with one for each output"),
        (lambda f: f.sparse_hessian([1, 2], weights=[1]), r"weights must have shape \(2,\), not \(1,\)"),
        (lambda f: f.sparse_jacobian(np.ones(100_000)), "over 100 million nonzeros"),
    ],
)
def test_a_bad_call_names_its_cause(call, words):
    with pytest.raises(ValueError, match=words):
        call(gr.value_and_grad(lambda x: x / x.sum()))
