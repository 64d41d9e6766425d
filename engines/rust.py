"""A plain Rust loop over a tape of ops, with no optimisation of the graph.

This is the fourth of five engines that tell one idea, and its passes are in rust_engine/src/baselines/plain.rs. They
are those of `numba`, but built ahead of time, so there is no library to import and nothing to compile at the start.
A batch's threads are native too. The cost is that the rules are written again, in Rust. `c.py` is next.
"""

import numpy as np

from gradrace import Graph, trace
from gradrace._rust import VERSION, Program, plain

__all__ = ["EXTRA_OPS", "VERSION", "compile", "setup"]

EXTRA_OPS = ("amax", "amin")


def setup() -> None:
    """The first call looks up numpy's C interface."""
    plain(trace(lambda x: x[0], 1), "float64", 1)(np.ones(1))


def compile(graph: Graph, *, dtype: str, threads: int) -> Program:
    return plain(graph, dtype, threads)
