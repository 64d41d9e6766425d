"""`gr.compile`, and the methods of what it returns."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gradrace._rust import Direct, Objective, Var
from gradrace.compiled import fitting, loader, lowering
from gradrace.compiled.arrays import floats
from gradrace.compiled.backend import Backend, Floats, Kernel, Parts
from gradrace.compiled.bounds import box
from gradrace.compiled.checking import Checking, n_rows
from gradrace.compiled.derivatives import Derivatives, check_room
from gradrace.compiled.fitting import Fitting, Method, Options
from gradrace.compiled.inlined import Inlined
from gradrace.compiled.pointer import Pointer
from gradrace.errors import Unsupported
from gradrace.graph import Graph
from gradrace.graph.ops import DTYPES
from gradrace.graph.transforms import Transform, decompose, gradient, vjp
from gradrace.tracing.nesting import TRACED, nests, never_nests, with_traced
from gradrace.tracing.notes import notes

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult
    from scipy.sparse import csr_array

    from gradrace.compiled.sparse import Sparse

MAX_THREADS = 1024


class _Shortcut(Direct):
    """The way into native code for `hvp`. It returns None for a call that native code does not recognise."""

    def _call_in_full(self, *parts: Any) -> None: ...


class Compiled(Checking):
    """A graph's values and derivatives, as one engine computes them. `gr.compile` makes one.

    A call, `f(x)` or `f(x, data)`, gives the value and the gradient at one point. `x` has shape (n_inputs,), and
    `data`, if the graph has any, shape (n_data,). Results are new arrays.
    """

    #: `compiled_by` sets it. What `of_kernel` makes has no graph, and so lacks it.
    _derivatives: Derivatives

    def __init__(
        self, backend: Backend, dtype: str, n_inputs: int, n_data: int = 0, output_shape: tuple[int, ...] = ()
    ) -> None:
        super().__init__(dtype, n_inputs, n_data, output_shape)
        self._backend, self.__signature__ = backend, _SIGNATURE
        self._product: Any = _Shortcut()
        self._sparse: dict[Transform | None, Sparse] = {}
        self._recipe: tuple[Graph, loader.Chosen, str, int] | None = None
        #: Whether the engine has a batch mode of its own. If not, `batch` is a Python loop.
        self.native_batch: bool = backend.native_batch
        #: The most points that the engine wants in one batch, or None for any number.
        self.chunk: int | None = backend.chunk
        self._go_direct()

    @property
    def settings(self) -> str | None:
        """What the engine says that it has chosen for this graph so far, such as a compiler."""
        return self._backend.settings

    @nests
    def _call_in_full(self, x: ArrayLike, data: ArrayLike | None = None) -> tuple[float, Floats]:
        """Check, convert and run a call that the native base class, `Direct`, has not recognised."""
        self._need_a_scalar()
        point, row = self._point(x, data)
        if self._backend.direct and not self._n_data:
            return self._backend.direct(point.copy())
        results = self._backend.gradient(point, row)
        if self._n_data and not self._is_direct:  # such a graph may be compiled only now
            self._go_direct()
        return results

    def _go_direct(self) -> None:
        self._is_direct = self._backend.direct is not None
        if self._is_direct:
            widths = [*self._shape, self._n_data] if self._n_data else [*self._shape]
            self._connect(self._backend.direct, widths, self._dtype == np.float32, finite_only=False)

    @nests
    def batch(self, X: ArrayLike, data: ArrayLike | None = None) -> tuple[Floats, Floats]:
        """The values, of shape (n,), and the gradients at n points. X and the data each have n rows, or one for all."""
        self._need_a_scalar()
        return self._backend.gradients(*self._batch(X, data))

    @nests
    def batch_value(self, X: ArrayLike, data: ArrayLike | None = None) -> Floats:
        """What the function returns at each of those points, with no gradient."""
        values = self._backend.many_values(*self._batch(X, data))
        return values.reshape(len(values), *self._output_shape)

    @nests
    def sum(self, x: ArrayLike, data: ArrayLike, weights: ArrayLike | None = None) -> tuple[float, Floats]:
        """The total value and gradient over the rows of the data. A row of weight 0 adds nothing, not even NaN."""
        self._need_a_scalar()
        return self._backend.total(self._row("x", x, self._shape[0]), *self._terms(data, weights))

    @never_nests("call f.sum for each row")
    def batch_sum(self, X: ArrayLike, data: ArrayLike, weights: ArrayLike | None = None) -> tuple[Floats, Floats]:
        """`sum` at each row of X."""
        self._need_a_scalar()
        points = self._starts("X", X).astype(float, copy=False)
        values, grads = self._backend.summed(*self._terms(data, weights)).evaluate(points)
        return floats(values[:, 0], self._dtype), floats(grads, self._dtype)

    @nests
    def value(self, x: ArrayLike, data: ArrayLike | None = None) -> Any:
        """What the function returns: a float, or an array."""
        return self._shaped(self._backend.values(*self._point(x, data)))

    @nests
    def vjp(self, x: ArrayLike, v: ArrayLike, data: ArrayLike | None = None) -> tuple[Any, Floats]:
        """What the function returns, and v'J. `v` has the shape of the former."""
        values, grad = self._backend.pullback(*self._point(x, data), self._for_outputs("v", v))
        return self._shaped(values), grad

    @nests
    def jvp(self, x: ArrayLike, v: ArrayLike, data: ArrayLike | None = None) -> tuple[Any, Any]:
        """What the function returns, and Jv in the same shape. `v` has the shape of `x`."""
        point, row = self._point(x, data)
        tangent = self._derivatives.tangents(point, row, self._row("v", v, len(point)))
        return self._shaped(self._backend.values(point, row)), self._shaped(tangent)

    @nests
    def jacobian(self, x: ArrayLike, data: ArrayLike | None = None) -> Floats:
        """The gradient of each output, along a last axis."""
        check_room("jacobian", shape := self._output_shape + self._shape, self._dtype, "f.sparse_jacobian")
        return self._backend.jacobian(*self._point(x, data)).reshape(shape)

    @nests
    def batch_jacobian(self, X: ArrayLike, data: ArrayLike | None = None) -> Floats:
        """A Jacobian for each point, as in `batch`."""
        n, points, parts = self._batch(X, data)
        shape = n, *self._output_shape, *self._shape
        check_room("batch_jacobian", shape, self._dtype, "fewer rows, or f.sparse_jacobian for each")
        return self._backend.jacobians(n, points, parts).reshape(shape)

    def sparse_jacobian(self, x: ArrayLike, data: ArrayLike | None = None) -> "csr_array":
        """The Jacobian of the flattened result. It stores the same entries at every point, in the same order."""
        return self._sparse_at(None, x, data)

    @nests
    def hvp(
        self,
        x: ArrayLike,
        v: ArrayLike,
        data: ArrayLike | None = None,
        *,
        weights: ArrayLike | None = None,
        rows: Any = None,
    ) -> Floats:
        """The Hessian times `v`. If the data have rows, it is that of `sum`, with its `weights`."""
        if weights is rows is None and (found := self._product(x, v) if data is None else self._product(x, data, v)):
            return found[1]
        self._need_a_scalar("f.hvp", "f.hessian")
        point, direction = self._row("x", x, self._shape[0]), self._row("v", v, self._shape[0])
        if terms := self._terms_if_any(data, weights, rows):
            return self._derivatives.summed_hvp(point, terms, direction)
        product = self._derivatives.hvp(point, row := self._data(data, many=False), direction)
        if program := self._derivatives.hvp_program:
            widths = [len(point), *[len(row)] * bool(len(row)), len(point)]
            self._product._connect(program, widths, self._dtype == np.float32, finite_only=True)
        return product

    @nests
    def hessian(
        self, x: ArrayLike, data: ArrayLike | None = None, *, weights: ArrayLike | None = None, rows: Any = None
    ) -> Floats:
        """Each output's Hessian, along two last axes. If the data have rows, it is that of `sum`, with `weights`."""
        point = self._row("x", x, self._shape[0])
        check_room("hessian", shape := self._output_shape + 2 * self._shape, self._dtype, "f.sparse_hessian or f.hvp")
        if not len(point):
            return np.empty(shape, self._dtype)
        if terms := self._terms_if_any(data, weights, rows):
            self._need_a_scalar("a sum", "f.hessian on one row")
            return self._derivatives.summed_hessian(point, terms).reshape(shape)
        return self._derivatives.hessians(point, self._data(data, many=False)).reshape(shape)

    def sparse_hessian(
        self, x: ArrayLike, data: ArrayLike | None = None, weights: ArrayLike | None = None
    ) -> "csr_array":
        """The whole Hessian, stored as in `sparse_jacobian`. `weights`, one an output, give a Lagrangian's."""
        return self._sparse_at(gradient if weights is None else vjp, x, data, weights)

    @fitting.never_traced
    def minimize(
        self,
        x0: ArrayLike,
        data: ArrayLike | None = None,
        *,
        bounds: Any = None,
        options: Options = None,
        rows: Any = None,
    ) -> "OptimizeResult":
        """A minimum near `x0`, by L-BFGS. If the data have rows, it is that of the sum over them."""
        return self._fit(fitting.MINIMIZE, x0, data, bounds, options, rows)

    @fitting.never_traced
    def batch_minimize(
        self,
        X0: ArrayLike,
        data: ArrayLike | None = None,
        *,
        bounds: Any = None,
        options: Options = None,
        rows: Any = None,
    ) -> "OptimizeResult":
        """`minimize` from each row of X0. Each field of the result has a row for each start."""
        return self._fit(fitting.BATCH_MINIMIZE, X0, data, bounds, options, rows)

    @fitting.never_traced
    def least_squares(
        self,
        x0: ArrayLike,
        data: ArrayLike | None = None,
        *,
        bounds: Any = None,
        options: Options = None,
        rows: Any = None,
    ) -> "OptimizeResult":
        """The least sum of squares of the outputs, at every row of the data, by Levenberg-Marquardt."""
        return self._fit(fitting.LEAST_SQUARES, x0, data, bounds, options, rows)

    @fitting.never_traced
    def batch_least_squares(
        self,
        X0: ArrayLike,
        data: ArrayLike | None = None,
        *,
        bounds: Any = None,
        options: Options = None,
        rows: Any = None,
    ) -> "OptimizeResult":
        """`least_squares` from each row of X0. Each field of the result has a row for each start."""
        return self._fit(fitting.BATCH_LEAST_SQUARES, X0, data, bounds, options, rows)

    @never_nests("a C function needs numbers")
    def pointer(self, x: ArrayLike, data: ArrayLike | None = None, *, rows: Any = None) -> Pointer:
        """A C function for the value and the gradient, with a copy of these data. It sums over their rows, if any."""
        self._need_a_scalar()
        point = self._row("x", x, self._shape[0])
        if not self._backend.is_native:
            raise Unsupported("f.pointer needs the engine rust-tuned, as the others are called through Python")
        objective = self._objective(self._parts(data, rows), many=False)
        objective.evaluate(point[None].astype(float))  # which compiles it
        return Pointer(objective, len(point))

    def __repr__(self) -> str:
        engine = f" by {self._recipe[1]}" if self._recipe else ""
        return f"<Compiled{engine} in {self._dtype}, for x of shape {self._shape}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """It pickles as its graph and settings, and is compiled again for the machine where it lands."""
        if self._recipe is None:
            raise TypeError("only what gr.compile returns can be pickled")
        return compile, self._recipe

    def _in_a_trace(self, plain: Callable[..., Any], inner: Callable[..., Any], args: Any, named: Any) -> Any:
        given = (arg for arg in (*args, *named.values()) if isinstance(arg, Var | np.ndarray | list | tuple))
        if self._dtype != TRACED and any(with_traced(arg) is not None for arg in given):
            notes().epsilon = max(notes().epsilon, float(np.finfo(self._dtype).eps))
            return inner(compiled_by(Inlined, self._derivatives.graph, TRACED.name), *args, **named)
        return plain(self, *args, **named)

    def _sparse_at(self, first: Transform | None, x: Any, data: Any, weights: Any = None) -> Any:
        sparse = self._sparse.get(first)
        found = sparse.direct(x, data, weights) if sparse and sparse.direct else None
        return self._sparse_in_full(first, x, data, weights) if found is None else found

    @nests
    def _sparse_in_full(self, first: Transform | None, x: Any, data: Any, weights: Any) -> Any:
        if first is gradient:
            self._need_a_scalar("f.sparse_hessian", "weights=, with one for each output")
        factors = None if weights is None else self._for_outputs("weights", weights, may_be_flat=True)
        point, row = self._point(x, data)
        if (sparse := self._sparse.get(first)) is None:
            from gradrace.compiled.sparse import Sparse  # scipy.sparse takes long to import

            sparse = self._sparse[first] = Sparse(self._derivatives, self._dtype, first)
        return sparse(point, row, factors)

    def _fit(self, method: Method, x: Any, data: Any, bounds: Any, options: Options, rows: Any) -> "OptimizeResult":
        starts = self._starts("X0", x) if method.is_batch else self._row("x0", x, self._shape[0])[None]
        limits = box(bounds, self._shape, "x", may_be_sides=method.of_residuals)
        return self._run_fit(Fitting(method, starts, limits, options, "x[{}]".format), data, rows)

    def _run_fit(self, fit: Fitting, data: Any, rows: Any = None) -> "OptimizeResult":
        parts, method = self._parts(data, rows), fit.method
        if not method.of_residuals:
            self._need_a_scalar(f"f.{method.name}", "f." + method.name.replace("minimize", "least_squares"))
            return fit.run(self._objective(parts, many=method.is_batch))
        n = n_rows(parts)
        fit.check_size((1 if n is None else n) * math.prod(self._output_shape))
        return fit.run(self._backend.residuals(n, parts))

    def _objective(self, parts: Parts, *, many: bool) -> Objective:
        if (n := n_rows(parts)) is None:
            return self._backend.objective(parts, many)
        return self._backend.summed(n, parts, np.ones(1, self._dtype))


#: The signature of a call, which `inspect` cannot find for a native `__call__`.
_SIGNATURE = inspect.signature(partial(Compiled._call_in_full, None))  # type: ignore[arg-type]


def compile(
    graph: Graph, engine: loader.EngineSpec = "rust-tuned", dtype: DTypeLike = "float64", threads: int = 1
) -> Compiled:
    """Compile a graph. `engine` is a name that `gradrace list` shows, the path of a `.py` file, or a module or
    other object that has `compile(graph, *, dtype, threads)`.

    Raises Unavailable if the engine lacks a library, and Unsupported if it cannot do what is asked.
    """
    spec = loader.choose(engine)
    f = compile_with(loader.load(spec), graph, dtype, threads)
    f._recipe = (graph, spec, f._dtype.type.__name__, threads)
    return f


def compile_with(engine: Any, graph: Graph, dtype: Any, threads: int) -> Compiled:
    """`compile`, for an engine that is loaded."""
    if not isinstance(graph, Graph):
        raise TypeError(f"expected a Graph, not {type(graph).__name__}: make one with gr.trace(fn, n_inputs)")
    dtype, threads = checked_settings(dtype, threads)
    return compiled_by(partial(_backend, engine, dtype, threads), graph, dtype)


def compiled_by(build: Callable[[Graph], Backend], graph: Graph, dtype: str, n_hidden: int = 0) -> Compiled:
    """`build` makes a backend for the graph, and for each derivative. A backend fills in the first `n_hidden` data."""
    derivatives = Derivatives(graph, build)
    f = Compiled(derivatives.backend, dtype, graph.n_inputs, graph.n_data - n_hidden, graph.output_shape)
    f._derivatives = derivatives
    return f


def _backend(engine: Any, dtype: str, threads: int, graph: Graph) -> Backend:
    try:
        guarded = loader.guard(engine)
        guarded(loader.set_up)(engine)
        if hasattr(engine, "compile_backend"):
            return guarded(engine.compile_backend)(graph, dtype=dtype, threads=threads)
        plain = lowering.plain(decompose(graph, dtype, getattr(engine, "EXTRA_OPS", ())))
        kernel = Kernel(guarded(engine.compile)(plain, dtype=dtype, threads=threads), plain.n_inputs, dtype)
        kernel.wrap(guarded)
        loader.check_libraries(engine)
        return lowering.Lowered(kernel, graph.n_inputs, len(graph.outputs) if graph.output_shape else 0)
    except ImportError as error:
        raise loader.as_unavailable(error) from error


def of_kernel(kernel: Any, n_inputs: int, dtype: str) -> Compiled:
    """Wrap a callable that keeps the engine contract but comes from no graph, as the race's tensor code does."""
    return Compiled(lowering.Lowered(Kernel(kernel, n_inputs, dtype), n_inputs), dtype, n_inputs)


def checked_settings(dtype: Any, threads: Any) -> tuple[str, int]:
    try:
        name = dtype if type(dtype) is str and dtype in DTYPES else np.dtype(dtype).name  # `name` is slow
    except (SyntaxError, TypeError, ValueError):  # numpy parses text with commas as Python
        name = ""
    if name not in DTYPES:
        raise ValueError(f"dtype must be {' or '.join(DTYPES)}, not {dtype!r}")
    if isinstance(threads, bool) or not isinstance(threads, Integral) or not 1 <= int(threads) <= MAX_THREADS:
        raise ValueError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    return name, int(threads)
