"""Products with scipy's sparse matrices, closed over or with traced entries, at the cost of their nonzeros."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from matrices import WAYS, agrees, rng
from tracing import traces

import gradrace as gr
from gradrace.tracing.sparse import traced_sparse

#: It has an entry twice, an explicit zero, an empty row and an empty column.
ENTRIES = ([1.5, -2.0, 0.5, 0.0, 3.0, 4.0], ([3, 0, 0, 2, 3, 3], [1, 2, 2, 0, 0, 2]))
KINDS = [f"{form}_{kind}" for form in ("coo", "csr", "csc", "bsr", "dia", "dok", "lil") for kind in ("array", "matrix")]


def made(kind):
    return getattr(sp, kind)(sp.coo_array(ENTRIES, shape=(4, 5)))


def everything(a, x, kind):
    """Each result, after its shape."""
    v, w, dense = x[0], x[:, 0], np.arange(20.0).reshape(4, 5)
    results = [a @ v, w @ a, a.dot(v), a.T @ w, a @ x.T, x.T @ a, a @ v[:, None], a @ list(v), a @ np.array(list(v))]
    results += [(a * v[0]) @ v, (v[0] * a).T @ w, (a / v[1]) @ v, (a - v[0] * a) @ v, -(v[0] * a + a) @ v]
    results += [
        a.multiply(x).toarray(),
        a.multiply(v).sum(axis=1),
        a + x,
        x - a,
        (a * v[0]) @ dense.T,
        dense - a * v[0],
    ]
    scaled, other = a * v[2], sp.eye_array(4, 5)
    results += [(scaled - other) @ v, (other - scaled) @ v, (0 - scaled) @ v, scaled - x, scaled.todense() @ v]
    results += [w @ scaled.todense(), a.todense() @ v]
    results += [scaled.sum(), scaled.sum(0), scaled.todense(), *(scaled.tocsr().diagonal(k) for k in (0, 2, -2, 7))]
    results += [a * v, w * a, a * x.T] if "matrix" in kind else [(a * v).toarray(), (x * a).toarray()]
    return np.hstack([part for result in results for part in (np.shape(result), np.asarray(result).ravel())])


@pytest.mark.parametrize("kind", KINDS)
def test_a_closed_over_matrix_of_any_format(kind):
    a = made(kind)
    agrees((4, 5), lambda x: everything(a, x, kind), WAYS if kind == "csr_array" else WAYS[:1])


@pytest.mark.parametrize("kind", ["coo_array", "csr_matrix", "csc_array"])
def test_a_matrix_whose_entries_are_traced(kind):
    like = made(kind)
    coo = like.tocoo()

    def fn(x):
        values = x[20:]
        a = traced_sparse(like, values) if x.dtype == object else type(like)((values, coo.coords), shape=like.shape)
        return everything(a, x[:20].reshape(4, 5), kind)

    agrees((20 + coo.nnz,), fn, WAYS[:1])


def test_one_axis_no_entries_and_booleans():
    line, empty, mask = sp.coo_array([0, 2.0, 0, -1]), sp.csr_array((3, 4)), sp.csr_array(np.tri(4, dtype=bool))
    agrees((4, 2), lambda x: np.hstack([line @ x, line @ x[:, 0], x.T @ line, empty @ x[:, 0], mask @ x[:, 0]]))
    agrees((4,), lambda x: x * (mask @ (x > 0)) + mask @ ((x > 0) * 1))


def test_a_product_costs_its_nonzeros():
    a = sp.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(5000, 5000))
    graph = gr.trace(lambda x: a @ x, 5000)
    assert len(graph) == 5000 and len(graph.operands) == 2 * a.nnz


@pytest.mark.parametrize("kind", KINDS)
def test_a_change_to_a_closed_over_matrix_is_noticed(kind):
    a, x = made(kind), rng(0).normal(size=5)
    f = gr.value_and_grad(lambda x: np.sum(a @ x))
    with traces() as counted:
        f(x), f(x), f(x)
    assert len(counted) == 1
    if kind[:3] in ("dok", "lil"):
        a[0, 2] = 7.0
    else:
        a.data *= 2
    assert f(x)[1] == pytest.approx(a.toarray().sum(0))
    a = getattr(sp, kind)(np.eye(4, 5))
    assert f(x)[1] == pytest.approx([1, 1, 1, 1, 0])


@pytest.mark.parametrize(
    "use",
    [
        lambda a: a[0],
        lambda a: a @ a.T,
        lambda a: made("csr_array").T @ a,
        lambda a: a.multiply(a),
        lambda a: a + 1,
        lambda a: a**2,
        lambda a: a.data,
        lambda a: (a - a).nnz,
        lambda a: a.max(),
        lambda a: a == 0,
        np.asarray,
    ],
)
def test_anything_else_is_refused_with_a_remedy(use):
    with pytest.raises(TypeError, match=r"sparse matrix .*toarray"):
        gr.trace(lambda x: use(made("csr_array") * x[0]), 1)


def test_a_wrong_shape_is_a_value_error():
    with pytest.raises(ValueError, match=r"\(4, 5\) by shape \(4,\)"):
        gr.trace(lambda x: made("csr_array") @ x, 4)


def test_threads_trace_and_multiply_at_once():
    a, x = made("csr_array"), np.arange(5.0)

    def job(k):
        return gr.compile(gr.trace(lambda x: a @ x, 5)).value(x) if k % 2 else a @ x

    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(job, range(40)):
            assert type(result) is np.ndarray and result.tolist() == (a.toarray() @ x).tolist()


def test_only_the_user_imports_scipy_sparse_and_may_do_so_inside_the_function():
    code = """
import sys, gradrace as gr
gr.trace(lambda x: x @ x, 2)
assert "scipy.sparse" not in sys.modules
def fn(x):
    from scipy.sparse import csr_array
    return (csr_array([[1.0, 2.0]]) @ x)[0]
assert gr.value_and_grad(fn)([3.0, 4.0])[1].tolist() == [1, 2]
"""
    subprocess.run([sys.executable, "-c", code], check=True)
