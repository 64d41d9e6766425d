"""The ways in which `rust-tuned` can come to one gradient."""

import os
from unittest import mock

import numpy as np
import pytest

import gradrace as gr
from gradrace import _rust
from gradrace.engines._tuned import FEW_SEEDS

#: What to switch off so that one point runs in vectors, as machine code, or in the interpreter.
EXECUTORS = ["choose", "wide", "wide,jit"]
every_way = pytest.mark.parametrize(("isa", "off"), [(isa, off) for isa in _rust.ISAS for off in EXECUTORS])


def tuned(graph, isa=_rust.ISAS[0], off="", dtype="float64", threads=1):
    with mock.patch.dict(os.environ, GRADRACE_ISA=isa, GRADRACE_OFF=off):
        return gr.compile(graph, "rust-tuned", dtype, threads)


def gradients(fn, x, data=(), dtype="float64"):
    """The name of each method and back end, and the gradient of `fn(x, data)` that it gives."""
    n, data = len(x), [*data, 1.0]
    scalar = gr.trace(lambda x, data: fn(x, data[:-1]), n, len(data))
    tall = gr.trace(lambda x, data: [fn(x, data[:-1]), *[x[0]] * FEW_SEEDS], n, len(data))
    for isa in _rust.ISAS:
        for off in [*EXECUTORS, "fold,fuse,merge"]:
            f, way = tuned(scalar, isa, off, dtype), f"on {isa} without {off}"
            yield f"a call {way}", f(x, data)[1]
            yield f"vjp {way}", f.vjp(x, 2.0, data)[1] / 2
        yield f"batch on {isa}", f.batch([np.full(n, 0.5), x] * 20, data)[1][-1]
        yield f"sum on {isa}", tuned(scalar, isa, "", dtype).sum(x, [data] * 4)[1] / 4
        yield f"jacobian on {isa}", tuned(tall, isa, "", dtype).jacobian(x, data)[0]
