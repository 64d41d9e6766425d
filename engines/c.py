"""A plain C loop over a tape of ops, which is the yardstick for every other engine.

This is the last of five engines that tell one idea, and its passes are in c_engine/tape.c. They are those of `rust`,
but they read the Graph's own arrays, so compiling a graph only checks it. The cost is a C compiler, which builds them
on first use, at full optimisation and with the system's libm.

Each op still pays for a dispatch and for loading its operands' indices, and is computed for one point at a time.
`c-codegen` and `wasm` remove the first two costs, and `rust-tuned` goes after all three.
"""

from functools import cache
from typing import Any

import cffi

from gradrace import Graph
from gradrace.engines import _cc, _native
from gradrace.graph.ops import DTYPES

VERSION = _cc.version(_cc.FLAGS)
#: Decomposed, these would take four ops a term, which would flatter whatever is measured against this engine.
EXTRA_OPS = ("amax", "amin")

ffi: Any = cffi.FFI()
ffi.cdef("""
    typedef struct {
        int n_inputs, n_leaves, n_values, n_ops, n_operands, output;
        const void *opcodes, *offsets, *operands;
    } tape;
    int tape_check(const tape *t);
    void tape_run(const tape *t, void *work, long long n_points, const void *x, void *ys, void *grads);
""")


@cache
def _library(dtype: str) -> Any:
    path = _cc.cached_build("tape.c", dtype, shared=True)
    try:
        return ffi.dlopen(str(path))
    except OSError as error:
        raise _cc.load_error(path, str(error), "GRADRACE_CACHE_DIR") from None


def setup() -> None:
    for dtype in DTYPES:
        _library(dtype)
    ffi.new("tape *")  # cffi parses a type's name on first use


def compile(graph: Graph, *, dtype: str, threads: int) -> _native.Kernel:
    graph = _native.validated(graph, EXTRA_OPS)
    library, buffer = _library(dtype), ffi.from_buffer
    arrays = [buffer(array) for array in (graph.opcodes, graph.offsets, graph.operands)]
    counts = [graph.n_inputs, int(graph.results[0]), graph.n_values, len(graph), len(graph.operands)]
    tape = ffi.new("tape *", [*counts, graph.outputs[0], *arrays])
    n_slopes = library.tape_check(tape)
    if n_slopes < 0:
        raise ValueError("bad graph: the C interpreter refused it")

    def run(work: Any, n_points: int, x: Any, ys: Any, grads: Any, _keep_alive: Any = arrays) -> None:
        library.tape_run(tape, buffer(work), n_points, buffer(x), buffer(ys), buffer(grads))

    return _native.Kernel(run, graph, 2 * graph.n_values + n_slopes, dtype, threads)
