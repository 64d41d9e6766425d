"""A Rust graph of reference-counted nodes, the design that the library wyrm chose.

It has the rules of `rust`, with no tape to index: a node owns its buffers and points to its operands. The code is in
rust_engine/src/baselines/counted_nodes.rs.
"""

import numpy as np

from gradrace import Graph, Unsupported, trace
from gradrace._rust import VERSION, Program, counted_nodes

__all__ = ["VERSION", "compile", "setup"]


def setup() -> None:
    """The first call looks up numpy's C interface."""
    counted_nodes(trace(lambda x: x[0], 1), 1)(np.ones(1))


def compile(graph: Graph, *, dtype: str, threads: int) -> Program:
    if dtype != "float64":
        raise Unsupported("rust-graph computes in float64 only")
    return counted_nodes(graph, threads)
