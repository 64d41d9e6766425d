"""The methods that run a graph of a derivative, against the plain engine's dense Jacobian of the graph or its `vjp`."""

from contextlib import nullcontext
from functools import partial
from unittest import mock

import numpy as np

import gradrace as gr
from differential.judging import Judge, every_value
from gradrace.compiled import kinks, sparse
from gradrace.graph.transforms import nonzeros, vjp

#: The plain engine takes a pass for each row, and the oracle is slow.
MOST_WORK = 20_000
#: That of a second derivative at a kink, beside the largest entry.
LIMIT_ERROR = 1e-9


def seeds_alone():
    """Meanwhile a sparse derivative has no graph of its nonzeros, as if that were too long."""
    return mock.patch.object(sparse, "nonzeros", lambda *args: (*nonzeros(*args)[:2], None))


def products_stay_in_range(program):
    """Whether no two values have a product that underflows. A second derivative needs that, as the manual says."""
    sizes = np.abs(every_value(program.graph, program.dtype, [*program.flat("input"), *program.flat("data")]))
    bound = np.sqrt(np.finfo(program.dtype).tiny)
    return bool(((sizes == 0) | (sizes > bound) & (sizes < 1 / bound)).all())


@np.errstate(all="ignore")
def steady_inputs(program):
    """Which have the same slopes on both sides of the inputs that are 0."""
    x, data, f = program.flat("input"), program.flat("data"), gr.compile(program.graph, "rust")
    step = (x == 0) * np.linspace(1e-30, 2e-30, len(x))
    above, below = (f.jacobian(x + side * step, data).reshape(-1, len(x)) for side in (1, -1))
    return np.isclose(above, below, 1e-9, 1e-9).all(axis=0)


def checks(program, seed, first):
    """By name, each judge and a function from `rust-tuned` to the numbers for it. `first` judges the Jacobian."""
    graph, rng = program.graph, np.random.default_rng(seed)
    n, m, x, data = graph.n_inputs, len(graph.outputs), program.flat("input"), program.flat("data")
    if not n or max(n, m) * len(graph.operands) > MOST_WORK:
        return {}
    k, n_rows, way = rng.integers(n), rng.choice([1, 2, 33]), rng.choice([seeds_alone, nullcontext, nullcontext])
    weights, unit = rng.choice([1] if program.scalar else [1, 1, 0.5, -2, 0], m), np.eye(n)[k]

    def with_column(judge, column):
        whole = judge.plain.reshape(-1, n).copy()
        whole[:, k] = np.ravel(column)
        return whole.ravel()

    def dense(method, **more):
        with way():
            return method(x, data, **more).toarray().ravel().astype(float)

    def claimed(method, f):
        """A second derivative may be NaN, and there is none where the first jumps. One triangle stands for both."""
        with mock.patch.object(kinks, "_agree", wraps=kinks._agree) as probed:
            got, steady = method(f), steady_inputs(program)
        # A limit from points nearby is only so near, and a product of two small values may underflow.
        slack = LIMIT_ERROR * max(1, kinks._largest(got)) * probed.called
        slack += np.sqrt(np.finfo(program.dtype).tiny) * (not in_range)
        with np.errstate(invalid="ignore"):
            differs = np.isfinite(got) & ~(np.abs(got - second.plain) <= slack)
        return np.where(differs & np.tril(np.outer(steady, steady)).ravel(), got, second.plain)

    def of_vjp(f, more=()):
        return f.jacobian(x, [*data, *weights, *more[: len(back.operands)]]).ravel().astype(float)

    second, in_range = Judge(back := vjp(graph), program.dtype, of_vjp, True), products_stay_in_range(program)
    firsts = {
        "sparse_jacobian": lambda f: dense(f.sparse_jacobian),
        "batch_jacobian": lambda f: f.batch_jacobian(np.tile(x, (n_rows, 1)), data)[-1].ravel().astype(float),
        "jvp": lambda f: with_column(first, f.jvp(x, unit, data)[1]),
    }
    seconds = {"sparse_hessian": lambda f: dense(f.sparse_hessian, weights=None if program.scalar else weights)}
    if program.scalar:
        seconds["hessian"] = lambda f: f.hessian(x, data).ravel()
    if program.scalar and in_range:
        seconds["hvp"] = lambda f: with_column(second, f.hvp(x, unit, data))
    found = {name: (first, method) for name, method in firsts.items()}
    return found | {name: (second, partial(claimed, method)) for name, method in seconds.items()}
