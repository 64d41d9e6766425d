"""A generator that writes each graph as a WebAssembly module, which wasmtime compiles to machine code.

As in `c-codegen` the passes are straight-line code, so nothing is dispatched and addresses are constants. But
Cranelift compiles in the process, and far sooner than a C compiler. The module holds its own maths and batch
loop and imports nothing. It pays for that portability: the code is scalar, has no fused multiply-add, and
grows with the graph until it streams from memory.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import metadata
from typing import Any

import numpy as np
import wasmtime
from numpy.typing import NDArray

import gradrace as gr
from gradrace.engines import _native
from gradrace.engines._locked import Locked
from gradrace.engines._wasm import codegen, runtime

VERSION = metadata.version("wasmtime")


class Kernel(Locked):
    def __init__(self, graph: gr.Graph, dtype: str, threads: int) -> None:
        program, engine = codegen.generate(graph, dtype), runtime.engine(threads > 1)
        self.module = wasmtime.Module(engine, program.wasm)
        layout = program._replace(wasm=b"")
        self.instantiate = partial(runtime.Instance, engine, self.module, layout, graph.n_inputs, dtype)
        self.instances = [self.instantiate()]
        self.point = self.instances[0].points[0]
        self.threads = threads
        super().__init__()  # the lock, as a call releases the GIL while it uses an instance's memory

    def __call__(self, x: NDArray[Any]) -> tuple[float, NDArray[Any]]:
        instance = self.instances[0]
        with self.lock:
            self.point[...] = x
            instance.run(1)
            return instance.results.item(0), self.point.copy()

    def batch(self, X: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each thread takes a share of the points to an instance of its own."""
        values, grads = np.empty(len(X), X.dtype), np.empty(X.shape, X.dtype)
        threads = min(self.threads, len(X))
        with self.lock:
            if threads <= 1:
                self.instances[0].batch(X, values, grads)
                return values, grads
            self.instances += [self.instantiate() for _ in range(len(self.instances), threads)]
            shares = [np.array_split(array, threads) for array in (X, values, grads)]
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(runtime.Instance.batch, self.instances, *shares))
        return values, grads


def setup() -> None:
    """Translate the rules and the maths, and take wasmtime through its first compile and call."""
    graph = gr.trace(lambda x: gr.softplus(x[0]) * x[0], 1)
    for dtype in codegen.REAL:
        Kernel(graph, dtype, 1)(np.zeros(1, dtype))


def compile(graph: gr.Graph, *, dtype: str, threads: int) -> Kernel:
    return Kernel(_native.validated(graph), dtype, threads)
