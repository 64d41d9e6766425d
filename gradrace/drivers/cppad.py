"""CppAD's sparse Jacobians and Hessians, recorded once so that a call is one sweep of a tape of the nonzeros.

The C++ is c_engine/cppad/sparse.cpp, a library apart from the engine's, for float64 only. The choices:

- A driver runs once, on `base2ad` of the function, and what it does is recorded and optimised. The zeros of its seeds
  leave nothing on that tape, which is 1.3 to 2.6 times as fast as the best driver with its work kept.
- A Jacobian is recorded both from `sparse_jac_for` and from `subgraph_jac_rev`, and the shorter tape stays. The
  settings tell which. `sparse_jac_rev` was never better.
- A Hessian is `sparse_jac_for` of the recorded gradient, for the lower triangle. `sparse_hes` gives a tape that is as
  fast at best, and its patterns take far longer to find.

A call returns the nonzeros in an array that it fills again each time.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

import gradrace as gr
from gradrace.drivers.model import Entries, Form, Model, warm_up
from gradrace.engines import cppad
from gradrace.graph.transforms import decompose

VERSION = cppad.VERSION

ffi = cppad.ffi
ffi.cdef("""
    typedef struct { size_t count; const size_t *rows, *columns; const char *driver; } pattern;
    int cppad_sparse_new(const tape *t, int n_outputs, const int *outputs, const double *weights, const void *start,
                         void **f, pattern *p);
    void cppad_sparse_free(void *f);
    int cppad_sparse_point(void *f, const void *x, void *nonzeros);
""")


@cache
def _library() -> Any:
    return cppad.load("sparse")


def setup() -> None:
    """Build the library, and let CppAD fill its tables."""
    warm_up(forms)


def forms(model: Model, *, dtype: str, threads: int) -> Iterator[Form]:
    if dtype != "float64":
        raise gr.Unsupported("gradrace builds CppAD for float64 alone")
    library, graph = _library(), decompose(model.graph, dtype, keep=cppad.EXTRA_OPS)
    tape, _arrays = cppad.tape(graph)
    weights = ffi.NULL if not model.hessian else [1.0] if model.weights is None else model.weights.tolist()
    made, pattern = ffi.new("void **"), ffi.new("pattern *")
    outputs, start = list(graph.outputs), ffi.from_buffer(model.start)
    if failure := library.cppad_sparse_new(tape, len(outputs), outputs, weights, start, made, pattern):
        raise cppad.error(library, failure)
    function = ffi.gc(made[0], library.cppad_sparse_free)
    point, nonzeros = np.zeros(graph.n_inputs), np.zeros(pattern.count)
    run, arguments = library.cppad_sparse_point, (function, ffi.from_buffer(point), ffi.from_buffer(nonzeros))

    def call(x: Any) -> Any:
        point[:] = x
        if failure := run(*arguments):
            raise cppad.error(library, failure)
        return nonzeros

    def entries(values: Any, _: Any = function) -> Entries:  # the pattern's arrays are the function's
        rows, columns = (np.array(ffi.unpack(part, pattern.count), int) for part in (pattern.rows, pattern.columns))
        listed = Entries(rows, columns, values)
        return listed.mirrored() if model.hessian else listed

    yield Form(call, entries, f"a tape of {ffi.string(pattern.driver).decode()}")
