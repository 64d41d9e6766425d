"""The symjit library, which compiles a gradient that gradrace derives to straight-line machine code.

symjit has no reverse mode, so the derivative is our `vjp` graph, and building it counts as compile time. It computes in
float64 only. The choices:

- Instructions go in as text, by `compile_evaluator`. sympy's expressions and the `Composer` would add Python objects.
- symjit makes expression trees of them, and gets the constants as parameters, as it would search a list for each one
  in the text. Its direct mode compiles no faster, and a point's code then runs up to twice as long.
- But a batch pays for each parameter at each point. So it takes the direct mode, which has no such search, if there
  are over 5,000 constants and they are over a tenth of all operands. A constant in the text is a fraction of 128-bit
  integers, and one that has no such fraction, as 1e-30, stays a parameter.
- Adjoints meet slopes in plain products. A point whose result has a NaN runs again on code in which an adjoint of 0
  contributes nothing, which is compiled when it is first needed.
- A point's code is scalar. A batch's has AVX-512 if the CPU does, else AVX or NEON, though it calls `exp` and the like
  for each lane. Each is compiled on its first call, so neither mode pays for the other.
- `cse` is off, as repeats are gone already. So is `fastmath`, which gains nothing measurable.
- symjit's own threads are off, as they are one pool for the process. Python's threads share a batch.

symjit has no sigmoid, softplus, softmax or logsumexp, and no maximum that keeps a NaN, so they are composed.
"""

import ctypes
from collections.abc import Callable
from functools import cached_property, partial
from importlib import metadata

import numpy as np
from numpy.typing import NDArray

import gradrace as gr
from gradrace.compiled.backend import Floats
from gradrace.engines import _stack
from gradrace.engines._locked import Locked
from gradrace.engines._symjit_steps import Steps
from gradrace.engines._symjit_text import Text, write
from gradrace.graph.ops import CORE_OPS

try:
    import symjit
except ModuleNotFoundError as error:  # it imports sympy, and does not ask for it
    raise gr.Unavailable(f"{error}; install it with: pip install symjit sympy (building it needs Rust)") from error

VERSION = metadata.version("symjit")

#: `vjp` takes their partials from the table, and only values are decomposed. A `safe_dot` in the graph itself must be
#: right at once, as a comparison could hide its NaN.
EXTRA_OPS = tuple(op for op in gr.OPS if op not in (*CORE_OPS, "safe_dot"))

#: The most points in a vector.
LANES = 8
#: The bytes of parameters and results in a block of a batch, which should stay in the cache.
BLOCK = 1 << 18
#: The bytes of stack for symjit's compiler, which recurses on each tree.
COMPILERS_FRAME = 1 << 19

Flags = NDArray[np.bool_]


class Code:
    """One compiled text. Its outputs are the gradient and then the value."""

    def __init__(self, text: Text, vectors: bool) -> None:
        self.n_inputs, self.n_outputs = text.n_inputs, text.n_outputs
        self.parameters = np.concatenate([np.zeros(text.n_inputs), text.constants or [0.0]])  # symjit needs one
        _stack.run([partial(self._compile, text, vectors)], COMPILERS_FRAME)
        live = self.compiler.measure("stack-size")
        self.frame = 8 * LANES * (live + len(self.parameters) + self.n_outputs) if vectors else 8 * live

    def _compile(self, text: Text, vectors: bool) -> None:
        self.compiler = symjit.compile_evaluator(
            text.instructions,
            num_params=len(self.parameters),
            ty=f"native;stack_limit={1 << 30}",  # past its default, symjit quietly gives up vectors
            use_simd=vectors,
            enable_simd512=True,
            use_threads=False,
            direct=text.direct,
            cse=False,
            fastmath=False,
        ).compiler

    def bound(self, parameters: Floats, results: Floats) -> Callable[[], object]:
        """A call on these rows. `compiler.evaluate_matrix` would make the pointers again each time."""
        given, made = (array.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for array in (parameters, results))
        return partial(self.compiler.lib.evaluate_matrix, self.compiler.p, given, parameters.size, made, results.size)


class Point(Code):
    def __init__(self, text: Text) -> None:
        super().__init__(text, vectors=False)
        self.results = np.empty(self.n_outputs)
        self.x, self.grad = self.parameters[: self.n_inputs], self.results[:-1]
        self.run = _stack.with_room(self.bound(self.parameters, self.results), self.frame)


class Batch(Code):
    def __init__(self, text: Text, threads: int) -> None:
        super().__init__(text, vectors=True)
        self.threads = threads
        self.block = LANES * max(1, BLOCK // (8 * LANES * (len(self.parameters) + self.n_outputs)))

    def __call__(self, X: Floats) -> tuple[Floats, Floats, Flags]:
        """The values, the gradients, and which rows have a NaN."""
        values, grads, has_nan = np.empty(len(X)), np.empty(X.shape), np.zeros(len(X), bool)
        share = LANES * -(-len(X) // (LANES * self.threads))
        shares = (slice(start, start + share) for start in range(0, len(X), share))
        jobs = [partial(self._fill, X[rows], values[rows], grads[rows], has_nan[rows]) for rows in shares]
        _stack.run(jobs, self.frame)
        return values, grads, has_nan

    def _fill(self, X: Floats, values: Floats, grads: Floats, has_nan: Flags) -> None:
        block = min(self.block, LANES * -(-len(X) // LANES))
        parameters, results = np.tile(self.parameters, (block, 1)), np.empty((block, self.n_outputs))
        run = self.bound(parameters, results)
        for start in range(0, len(X), block):
            n, rows = min(block, len(X) - start), slice(start, start + block)
            if n < block:
                run = self.bound(parameters[:n], results[:n])
            parameters[:n, : self.n_inputs] = X[rows]
            run()
            values[rows], grads[rows] = results[:n, -1], results[:n, :-1]
            if np.isnan(results[:n].max()):
                has_nan[rows] = np.isnan(results[:n]).any(axis=1)


class Program:
    """The plain or the careful version of a graph, with the code for each mode compiled on its first call."""

    def __init__(self, graph: gr.Graph, threads: int, careful: bool) -> None:
        self.steps, self.threads = Steps(graph, careful), threads

    @cached_property
    def point(self) -> Point:
        return Point(write(self.steps, vectors=False))

    @cached_property
    def batch(self) -> Batch:
        return Batch(write(self.steps, vectors=True), self.threads)


class Gradient(Locked):
    pure = True

    def __init__(self, graph: gr.Graph, threads: int) -> None:
        self.graph, self.threads = graph, threads
        self.plain = Program(graph, threads, careful=False)
        super().__init__()  # the lock, as every call on a point fills the same arrays

    @cached_property
    def careful(self) -> Program:
        return Program(self.graph, self.threads, careful=True)

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        with self.lock:
            point = self.plain.point
            point.x[:] = x
            point.run()
            largest = point.results.item(point.results.argmax())
            if largest != largest:  # argmax finds a NaN if there is one
                point = self.careful.point
                point.x[:] = x
                point.run()
            return point.results.item(-1), point.grad.copy()

    def batch(self, X: Floats) -> tuple[Floats, Floats]:
        values, grads, has_nan = self.plain.batch(X)
        if has_nan.any():
            values[has_nan], grads[has_nan], _ = self.careful.batch(X[has_nan])
        return values, grads


def setup() -> None:
    if not symjit.engine.lib.is_valid:
        raise gr.Unavailable("symjit has no compiler for this platform: use x86-64, ARM64 or RISC-V")


def compile(graph: gr.Graph, *, dtype: str, threads: int) -> Gradient:
    if dtype != "float64":
        raise gr.Unsupported("symjit computes in float64")
    return Gradient(graph, threads)
