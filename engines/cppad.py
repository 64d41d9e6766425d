"""The C++ library CppAD, which records and optimises a tape once, and then sweeps it forward and back.

The C++ is in c_engine/cppad. It is built once for all graphs and for this CPU, with NDEBUG and for float64 only.
The choices:

- A point runs on `AD<double>`. A batch runs on a base type of 8 lanes, which is CppAD's documented route to vector
  instructions, and about four times faster. **The lane type is ours**, not CppAD's. Its `exp`, `log` and so on are
  glibc's vector functions on x86-64, from glibc 2.35, and elsewhere a call for each lane. With AVX-512, 4 lanes are
  slower and 16 no faster. Each mode is recorded on its first call, so neither pays for the other.
- `optimize` saves a quarter of the total, nearly all by its cumulative sums, which may regroup additions. Conditional
  skipping gains nothing on the scenarios, and is off.
- The reverse sweep of a point is inlined whole, which saves a fifth. CppAD's allocator holds its memory between
  calls, and its blocks are aligned for the vectors.
- Threads share a batch, each with its own copy of the tape. CppAD's state is global, so separate calls take turns.
- CppAD can compute in float32, but two more base types would double the time of the first build.

Every branch is a `CondExp`, so one recording serves all points. What has no slope goes through a discrete function.
CppAD has no maximum, sigmoid, softplus, softmax or logsumexp, so they are composed. The error of logsumexp is absolute,
about 1e-16, where the result is near 0. A small whole power is CppAD's `pow` of an int, which multiplies.
"""

from functools import cache
from typing import Any

import cffi
import numpy as np

import gradrace as gr
from gradrace.compiled.backend import Floats
from gradrace.engines import _cc, _cppad, _native
from gradrace.engines._names import ELEMENTARY

VERSION = _cppad.version()

#: CppAD has no amax or amin, but a chain of CondExp is several times shorter than their decomposition.
EXTRA_OPS = (*ELEMENTARY.split(), "log10", "amax", "amin")

_NO_MEMORY = 1

ffi: Any = cffi.FFI()
ffi.cdef("""
    typedef struct {
        int n_inputs, n_constants, n_values, n_ops, output;
        const void *constants, *opcodes, *offsets, *operands;
    } tape;
    int cppad_start(void);
    const char *cppad_message(void);
    void *cppad_new(const tape *t);
    void cppad_free(void *f);
    int cppad_point(void *f, const void *x, void *y, void *grad);
    int cppad_batch(void *f, size_t threads, size_t n_points, const void *x, void *ys, void *grads);
""")


@cache
def _library() -> Any:
    return load("library")


def load(name: str) -> Any:
    """The library that is built from this source of c_engine/cppad."""
    path = _cppad.cached_build(name)
    try:
        library = ffi.dlopen(str(path), ffi.RTLD_NOW | ffi.RTLD_NODELETE)
    except OSError as refusal:
        raise _cc.load_error(path, str(refusal), "GRADRACE_CACHE_DIR") from None
    if failure := library.cppad_start():
        raise error(library, failure)
    return library


def error(library: Any, failure: int) -> Exception:
    if failure == _NO_MEMORY:
        return MemoryError("CppAD ran out of memory")
    return RuntimeError(f"CppAD failed: {ffi.string(library.cppad_message()).decode(errors='replace')}")


def tape(graph: gr.Graph) -> tuple[Any, list[Any]]:
    """The graph for C++, and the arrays that it points to, which must be kept for as long as it is read."""
    arrays = [ffi.from_buffer(array) for array in (graph.constants, graph.opcodes, graph.offsets, graph.operands)]
    counts = [graph.n_inputs, len(graph.constants), graph.n_values, len(graph), graph.outputs[0]]
    return ffi.new("tape *", [*counts, *arrays]), arrays


class Recorded:
    pure = True

    def __init__(self, graph: gr.Graph, threads: int) -> None:
        self.library, self.n_inputs, self.threads = _library(), graph.n_inputs, threads
        described, self.arrays = tape(graph)  # the library reads them on a mode's first call
        if not (function := self.library.cppad_new(described)):
            raise error(self.library, _NO_MEMORY)
        self.function = ffi.gc(function, self.library.cppad_free)

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        y, grad, buffer = np.empty(1), np.empty(self.n_inputs), ffi.from_buffer
        if x.dtype != grad.dtype or x.size != grad.size:
            raise ValueError(f"expected a point of {self.n_inputs} inputs in float64")
        if failure := self.library.cppad_point(self.function, buffer(x), buffer(y), buffer(grad)):
            raise error(self.library, failure)
        return y.item(), grad

    def batch(self, X: Floats) -> tuple[Floats, Floats]:
        ys, grads = np.empty(len(X)), np.empty((len(X), self.n_inputs))
        if X.dtype != grads.dtype or X.shape != grads.shape:
            raise ValueError(f"expected {len(X)} points of {self.n_inputs} inputs in float64")
        buffers = [ffi.from_buffer(array.ravel()) for array in (X, ys, grads)]
        if failure := self.library.cppad_batch(self.function, self.threads, len(X), *buffers):
            raise error(self.library, failure)
        return ys, grads


def setup() -> None:
    """Build the library, and let CppAD fill its tables."""
    kernel = Recorded(gr.trace(lambda x: x[0] * x[1], 2), 1)
    kernel(np.ones(2))
    kernel.batch(np.ones((1, 2)))


def compile(graph: gr.Graph, *, dtype: str, threads: int) -> Recorded:
    if dtype != "float64":
        raise gr.Unsupported("gradrace builds CppAD for float64 alone")
    return Recorded(_native.validated(graph, EXTRA_OPS), threads)
