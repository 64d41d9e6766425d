"""gradrace's optimising compiler, in Rust, which simplifies a graph and runs it as vector or machine code.

It is our own entry in the race, and the library's default engine. Its code is in rust_engine/src, and docs/speed.md
tells how it works. Two environment variables, read when compiling, are there for tests and measurements: GRADRACE_ISA
names an instruction set, and GRADRACE_OFF lists techniques to do without.
"""

import os

import numpy as np

import gradrace._rust as native
from gradrace import OPS, Graph, Unsupported, trace
from gradrace.engines._native import validated
from gradrace.engines._tuned import Tuned, program


def chosen_isa() -> str:
    return os.environ.get("GRADRACE_ISA", "").strip().lower() or native.ISAS[0]


def _off() -> list[str]:
    return os.environ.get("GRADRACE_OFF", "").lower().replace(",", " ").split()


VERSION = f"{native.VERSION} {chosen_isa()}" + (f" without {', '.join(_off())}" if _off() else "")


def setup() -> None:
    """The first compile and call of a process load their code."""
    compile(trace(lambda x: x[0], 1), dtype="float64", threads=1)(np.ones(1))


def compile(graph: Graph, *, dtype: str, threads: int) -> native.Program:
    return program(validated(graph, OPS), dtype, threads, *_settings(), "gradient")


def compile_backend(graph: Graph, *, dtype: str, threads: int) -> Tuned:
    """`gr.compile` takes this in place of `compile`, so nothing is lowered."""
    return Tuned(graph, dtype, threads, *_settings())


def stages(graph: Graph, dtype: str = "float64") -> dict[str, str]:
    """The text of each stage of a compile: "tape", "simplified", "flow", and the code for a "batch" and a "loop"."""
    if not isinstance(graph, Graph):
        raise TypeError(f"expected a Graph, not {type(graph).__name__}: make one with gr.trace(fn, n_inputs)")
    return dict(program(graph, dtype, 1, *_settings(), "pullback" if graph.output_shape else "gradient").stages())


def _settings() -> tuple[str, list[str]]:
    isa, off = chosen_isa(), _off()
    if isa not in native.ISAS:
        raise Unsupported(f"GRADRACE_ISA is {isa!r}, and this CPU has {', '.join(native.ISAS)}")
    if unknown := [name for name in off if name not in native.TECHNIQUES]:
        raise Unsupported(f"GRADRACE_OFF has {unknown[0]!r}, and the techniques are {', '.join(native.TECHNIQUES)}")
    return isa, off
