"""From a Graph to a Graph, in linear time: derivatives, and the decomposition of ops that an engine lacks.

The op table's rules are traced to tiny graphs here, and the crate's `transform` module inlines them.
"""

from collections.abc import Callable, Collection
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradrace.graph import SIGNATURES, Graph
from gradrace.graph.entry import Product
from gradrace.graph.ops import OPS, TABLE, further_ops
from gradrace.tracing.array import across, record
from gradrace.tracing.nesting import inline
from gradrace.tracing.tracer import trace

Transform = Callable[[Graph], Graph]


def jvp(graph: Graph) -> Graph:
    """The graph of the outputs' tangents, in their shape. A tangent for each input follows its data."""
    return Graph(**SIGNATURES.jvp(graph, partials_of), output_shape=graph.output_shape)


def vjp(graph: Graph) -> Graph:
    """The graph of the inputs' adjoints, as a flat array. An adjoint for each output follows its data."""
    return Graph(**SIGNATURES.vjp(graph, partials_of), output_shape=(graph.n_inputs,))


def gradient(graph: Graph) -> Graph:
    """As `vjp`, for a scalar, whose adjoint is the constant 1."""
    return Graph(**SIGNATURES.gradient(graph, partials_of), output_shape=(graph.n_inputs,))


def nonzeros(graph: Graph, far: float) -> tuple[NDArray[np.int32], NDArray[np.int32], Graph | None]:
    """The Jacobian's pattern, as where each row starts and the columns, and the graph of those entries.

    There is no graph if there is no entry, or if it would be many times as long as this one. Its last output is 0
    unless some divisor is over `far` or under its reciprocal, where an entry may be lost to underflow.
    """
    starts, columns, fields = SIGNATURES.nonzeros(graph, partials_of, far)
    return starts.view(np.int32), columns.view(np.int32), None if fields is None else Graph(**fields)


def along(graph: Graph) -> Graph:
    """The graph at `x + t * v`, as a function of `t` alone. Its data are `x`, the graph's own, and `v`."""
    n, end = graph.n_inputs, graph.n_inputs + graph.n_data
    return trace(lambda t, data: inline(graph, data[:n] + t * data[end:], data[n:end])[0], 1, end + n)


def along_gradient(graph: Graph) -> Graph:
    """The tangent of a scalar as `jvp` has it, but by way of its `gradient`."""
    slopes, n_data = gradient(graph), graph.n_data

    def tangent(x: Any, data: Any) -> Any:
        return across("safe_dot", inline(slopes, x, data[:n_data])[0], data[n_data:])

    return trace(tangent, graph.n_inputs, n_data + graph.n_inputs)


def decompose(graph: Graph, dtype: str, keep: Collection[str] = (), *, roughly: bool = False) -> Graph:
    """The graph with only core ops and those to `keep`. It is the same object if it has no other.

    Done `roughly`, it loses the digits that numpy and scipy lose.
    """
    if not further_ops(graph.opcodes, but=keep):
        return graph
    rules = partial(_decomposition, dtype, frozenset(keep), roughly)
    return Graph(**SIGNATURES.inline(graph, rules), output_shape=graph.output_shape)


def decompositions(graph: Graph, dtype: str, keep: Collection[str]) -> list[tuple[int, Graph]]:
    """The opcodes that `decompose` would replace, each with its rule. All must have a fixed number of operands."""
    ops = (TABLE[name] for name in further_ops(graph.opcodes, but=keep))
    rules = ((op.code, _decomposition(dtype, frozenset(keep), False, op.code, op.arity)) for op in ops)
    return [(code, rule) for code, rule in rules if rule is not None]


class _Ops:
    """The `m` of the table's rules."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype

    def __getattr__(self, op: str) -> Callable[..., Any]:
        return lambda *operands: record(op, operands)


@lru_cache(maxsize=512)
def partials_of(opcode: int, n: int) -> Graph:
    """From an op's `n` operands and its result to the two factors of each partial derivative."""
    op = TABLE[OPS[opcode]]

    def factors(x: Any) -> list[Any]:
        *operands, y = x
        partials = op.partials(m, *operands, y) if op.arity else op.partials(m, operands, y)
        return [factor for p in partials for factor in (p if isinstance(p, Product) else (p, 1))]

    m = _Ops("float64")  # a derivative's graph serves both dtypes
    if op.name == "softmax":
        return trace(lambda x: op.partials(m, [*x[:n]], [*x[n:]]), 2 * n)
    return trace(factors, n + 1)


@lru_cache(maxsize=512)
def _decomposition(dtype: str, keep: frozenset[str], roughly: bool, opcode: int, n: int) -> Graph | None:
    op = TABLE[OPS[opcode]]
    if (rule := (roughly and op.roughly) or op.decomposition) is None or op.name in keep:
        return None
    graph = trace(lambda x: rule(_Ops(dtype), *x) if op.arity else rule(_Ops(dtype), [*x]), n)
    return decompose(graph, dtype, keep)
