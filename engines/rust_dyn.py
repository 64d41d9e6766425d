"""A Rust tape in which each op is a trait object, one of the designs that were weighed for the library wyrm.

It has the buffers and rules of `rust`, with a call through a table of methods in place of a match on an enum. The
code is in rust_engine/src/baselines/trait_objects.rs.
"""

import numpy as np

from gradrace import Graph, Unsupported, trace
from gradrace._rust import VERSION, Program, trait_objects

__all__ = ["VERSION", "compile", "setup"]


def setup() -> None:
    """The first call looks up numpy's C interface."""
    trait_objects(trace(lambda x: x[0], 1), 1)(np.ones(1))


def compile(graph: Graph, *, dtype: str, threads: int) -> Program:
    if dtype != "float64":
        raise Unsupported("rust-dyn computes in float64 only")
    return trait_objects(graph, threads)
