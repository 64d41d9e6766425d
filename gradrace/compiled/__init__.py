"""`gr.compile`, and the checks and conversions that every engine would otherwise repeat."""

import inspect
from collections.abc import Iterator, Mapping
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from gradrace._rust import Direct
from gradrace.compiled import loader, lowering
from gradrace.compiled.backend import Backend, Floats, Kernel
from gradrace.graph import Graph
from gradrace.graph.ops import DTYPES
from gradrace.graph.transforms import decompose

MAX_THREADS = 1024

_PLAIN = {bool, int, float, np.float64, np.ndarray}


class Compiled(Direct):
    """A graph's values and derivatives, as one engine computes them. `gr.compile` makes one.

    A call, `f(x)` or `f(x, data)`, gives the value and the gradient at one point. `x` has shape (n_inputs,), and
    `data`, if the graph has any, shape (n_data,). Results are new arrays.
    """

    def __init__(
        self, backend: Backend, dtype: str, n_inputs: int, n_data: int = 0, output_shape: tuple[int, ...] = ()
    ) -> None:
        self._backend, self._dtype = backend, np.dtype(dtype)
        self._shape, self._n_data, self._output_shape = (n_inputs,), n_data, output_shape
        self._nothing, self.__signature__ = np.empty(0, dtype), _SIGNATURE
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

    def _call_in_full(self, x: ArrayLike, data: ArrayLike | None = None) -> tuple[float, Floats]:
        """A call that `Direct` has not taken."""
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
            self._connect(self._backend.direct, widths, self._dtype == np.float32)

    def batch(self, X: ArrayLike, data: ArrayLike | None = None) -> tuple[Floats, Floats]:
        """The values, of shape (n,), and the gradients at n points. X and the data each have n rows, or one for all."""
        self._need_a_scalar()
        points, rows = self._rows("X", X, self._shape[0]), self._data(data, many=True)
        if points.ndim == rows.ndim == 1:
            raise ValueError(f"X must have shape (n, {self._shape[0]}), not {points.shape}")
        n, (points, rows) = _counted(X=points, data=rows)
        return self._backend.gradients(n, points, rows)

    def sum(self, x: ArrayLike, data: ArrayLike, weights: ArrayLike | None = None) -> tuple[float, Floats]:
        """The total value and gradient over the rows of the data. A row of weight 0 adds nothing, not even NaN."""
        self._need_a_scalar()
        point, rows = self._row("x", x, self._shape[0]), self._data(data, many=True)
        factors = np.ones(1, self._dtype) if weights is None else floats(weights, self._dtype)
        if weights is not None and factors.shape != (n := len(rows) if rows.ndim == 2 else factors.size,):
            raise ValueError(f"weights must have shape ({n},), not {factors.shape}")
        n, (rows, factors) = _counted(data=rows, weights=factors if weights is None else factors[:, None])
        return self._backend.total(n, point, rows, factors)

    def value(self, x: ArrayLike, data: ArrayLike | None = None) -> Any:
        """What the function returns: a float, or an array."""
        return self._shaped(self._backend.values(*self._point(x, data)))

    def vjp(self, x: ArrayLike, v: ArrayLike, data: ArrayLike | None = None) -> tuple[Any, Floats]:
        """What the function returns, and v'J. `v` has the shape of the former."""
        seeds = floats(v, self._dtype)
        if seeds.shape != self._output_shape:
            raise ValueError(f"v must have shape {self._output_shape}, not {seeds.shape}")
        values, grad = self._backend.pullback(*self._point(x, data), seeds.ravel())
        return self._shaped(values), grad

    def jacobian(self, x: ArrayLike, data: ArrayLike | None = None) -> Floats:
        """The gradient of each output, along a last axis."""
        return self._backend.jacobian(*self._point(x, data)).reshape(self._output_shape + self._shape)

    def __repr__(self) -> str:
        engine = f" by {self._recipe[1]}" if self._recipe else ""
        return f"<Compiled{engine} in {self._dtype}, for x of shape {self._shape}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """It pickles as its graph and settings, and is compiled again for the machine where it lands."""
        if self._recipe is None:
            raise TypeError("only what gr.compile returns can be pickled")
        return compile, self._recipe

    def _need_a_scalar(self) -> None:
        if self._output_shape:
            aux = ". If that is (value, aux), give gr.value_and_grad has_aux=True" * (self._output_shape == (2,))
            raise ValueError(
                f"the function returns shape {self._output_shape}, and a gradient needs one scalar: "
                f"reduce it with gr.sum, or use f.value, f.vjp or f.jacobian{aux}"
            )

    def _shaped(self, values: Floats) -> Any:
        return values.reshape(self._output_shape) if self._output_shape else float(values[0])

    def _point(self, x: ArrayLike, data: ArrayLike | None) -> tuple[Floats, Floats]:
        return self._row("x", x, self._shape[0]), self._data(data, many=False)

    def _data(self, data: ArrayLike | None, *, many: bool) -> Floats:
        if data is not None:
            return (self._rows if many else self._row)("data", data, self._n_data)
        if self._n_data:
            raise ValueError(f"the graph takes data of shape ({self._n_data},), and got none")
        return self._nothing

    def _row(self, name: str, given: ArrayLike, width: int) -> Floats:
        if (row := floats(given, self._dtype)).shape != (width,):
            raise ValueError(f"{name} must have shape ({width},), not {row.shape}")
        return row

    def _rows(self, name: str, given: ArrayLike, width: int) -> Floats:
        if (rows := floats(given, self._dtype)).shape[-1:] != (width,) or rows.ndim > 2:
            raise ValueError(f"{name} must have shape (n, {width}), not {rows.shape}")
        return rows


#: `inspect` finds none for a native `__call__`.
_SIGNATURE = inspect.signature(partial(Compiled._call_in_full, None))  # type: ignore[arg-type]


def floats(given: ArrayLike, dtype: np.dtype[Any]) -> Floats:
    """An aligned array of the dtype in C order, which is `given` itself if that is one."""
    array = given if type(given) is np.ndarray and given.dtype == dtype else numbers(given)
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    with np.errstate(over="ignore"):
        return array.astype(dtype, order="C")


def numbers(given: ArrayLike) -> NDArray[Any]:
    """A plain array of booleans, integers or floats."""
    if any(isinstance(part, np.ndarray) and np.any(getattr(part, "mask", False)) for part in strangers(given)):
        raise TypeError("a masked array would lose its mask: use its .filled(0) or .compressed()")
    if type(given) is not np.ndarray and isinstance(given, Mapping) and not hasattr(type(given), "__array__"):
        raise TypeError(
            f"inputs must be real numbers, not a {type(given).__name__}: gr.value_and_grad takes a plain dict of "
            "arrays, and gr.compile one array"
        )
    array = np.asarray(given)
    if array.dtype.kind == "O" and not any(item is None for item in array.flat):
        array = array.astype(float)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"inputs must be real numbers, not {array.dtype.name}")
    return array


def strangers(given: Any) -> Iterator[Any]:
    """What it is or lists, at any depth, that is neither a number nor a plain array."""
    if isinstance(given, list | tuple):
        if not _PLAIN.issuperset(map(type, given)):
            for part in given:
                yield from strangers(part)
    elif type(given) not in _PLAIN and not isinstance(given, np.generic):
        yield given


def _counted(**arrays: Floats) -> tuple[int, list[Floats]]:
    """How many rows the arrays have. One that has a single row loses that axis, and serves all."""
    counts = {name: len(array) for name, array in arrays.items() if array.ndim == 2 and len(array) != 1}
    if len(set(counts.values())) > 1:
        raise ValueError(" and ".join(f"{name} has {n} rows" for name, n in counts.items()) + ": give as many, or one")
    return next(iter(counts.values()), 1), [a[0] if a.ndim == 2 and len(a) == 1 else a for a in arrays.values()]


def compile(
    graph: Graph,
    engine: loader.EngineSpec = "rust-tuned",
    dtype: DTypeLike = "float64",
    threads: int = 1,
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
    try:
        guarded = loader.guard(engine)
        guarded(loader.set_up)(engine)
        if hasattr(engine, "compile_backend"):
            backend = guarded(engine.compile_backend)(graph, dtype=dtype, threads=threads)
        else:
            plain = lowering.plain(decompose(graph, dtype, getattr(engine, "EXTRA_OPS", ())))
            kernel = Kernel(guarded(engine.compile)(plain, dtype=dtype, threads=threads), plain.n_inputs, dtype)
            kernel.wrap(guarded)
            loader.check_libraries(engine)
            backend = lowering.Lowered(kernel, graph.n_inputs, len(graph.outputs) if graph.output_shape else 0)
    except ImportError as error:
        raise loader.as_unavailable(error) from error
    return Compiled(backend, dtype, graph.n_inputs, graph.n_data, graph.output_shape)


def of_kernel(kernel: Any, n_inputs: int, dtype: str) -> Compiled:
    """A callable as the engine contract has it, but of no graph."""
    return Compiled(lowering.Lowered(Kernel(kernel, n_inputs, dtype), n_inputs), dtype, n_inputs)


def checked_settings(dtype: Any, threads: Any) -> tuple[str, int]:
    try:
        name = dtype if type(dtype) is str and dtype in DTYPES else np.dtype(dtype).name  # `name` is slow
    except TypeError:
        name = ""
    if name not in DTYPES:
        raise ValueError(f"dtype must be {' or '.join(DTYPES)}, not {dtype!r}")
    if isinstance(threads, bool) or not isinstance(threads, Integral) or not 1 <= int(threads) <= MAX_THREADS:
        raise ValueError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    return name, int(threads)
