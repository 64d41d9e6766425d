"""The indexed tape in Rust, built ahead of time: see rust_engine/src/baselines/plain.rs.

The same loop as `numba`, with no start-up cost and no library to install.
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
