"""`gr.value_and_grad`: from a Python function to its gradient, with the tracing and compiling left to us."""

import inspect
from collections.abc import Callable
from functools import update_wrapper
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gradrace.compiled import Compiled, checked_settings, compile, loader
from gradrace.compiled.backend import Floats
from gradrace.function.arguments import Call, Layout, Names, Param, Rows, params, refuse_two_meanings
from gradrace.function.cache import Cache
from gradrace.function.statics import Statics
from gradrace.function.trace import Mismatch, Trace
from gradrace.graph import Graph

Result = TypeVar("Result")


class ValueAndGrad:
    """A function's value and derivatives with respect to its first argument. `gr.value_and_grad` makes one.

    Each method takes the function's own later arguments, by position or by name.
    """

    def __init__(self, fn: Callable[..., Any], static: Names, engine: str, dtype: str, threads: int) -> None:
        update_wrapper(self, fn, updated=())
        self._fn, self._statics, self._dtype = fn, Statics(params(fn, static, "static")), np.dtype(dtype)
        if 0 in self._statics.params:
            raise ValueError("the first argument is the one that is differentiated, so it cannot be static")
        self._settings = (engine, dtype, threads)
        self._cache = Cache()

    def __call__(self, x: ArrayLike, /, *args: Any, **named: Any) -> tuple[float, Floats]:
        """The value, and the gradient in the shape of `x`."""
        call = self._call(x, args, named)
        value, grad = self._run(call, (), Compiled.__call__)
        return value, grad.reshape(call.arrays[0].shape)

    def batch(self, X: ArrayLike, /, *args: Any, rows: Names | None = None, **named: Any) -> tuple[Floats, Floats]:
        """The values and the gradients at many points. `rows` names the arguments that have a row for each.

        Without it, those are `X`, or the data, or both, whichever makes the function return a scalar.
        """
        if rows is not None:
            refuse_two_meanings(self._fn, 1 + len(args), "f.batch", rows=rows)
        call = self._call(X, args, named)
        by_row = self._reading(call) if rows is None else self._rows(call, rows)
        values, grads = self._run(call, by_row, Compiled.batch)
        return values, grads.reshape(len(grads), *call.shape(0, by_row))

    def sum(
        self, x: ArrayLike, /, *args: Any, weights: ArrayLike | None = None, rows: Names | None = None, **named: Any
    ) -> tuple[float, Floats]:
        """The total value and gradient over examples. The data arrays, or those in `rows`, have a row for each."""
        if weights is not None or rows is not None:
            refuse_two_meanings(self._fn, 1 + len(args), "f.sum", weights=weights, rows=rows)
        call = self._call(x, args, named)
        by_row = {p for p, array in call.arrays.items() if p and array.ndim} if rows is None else self._rows(call, rows)
        if 0 in by_row or not by_row:
            raise ValueError("a sum needs data with a row for each example, and one first argument for all")
        value, grad = self._run(call, by_row, lambda compiled, point, data: compiled.sum(point, data, weights))
        return value, grad.reshape(call.arrays[0].shape)

    def value(self, x: ArrayLike, /, *args: Any, **named: Any) -> Any:
        """What the function returns: a float, or an array."""
        return self._run(self._call(x, args, named), (), Compiled.value)

    def vjp(self, x: ArrayLike, v: ArrayLike, /, *args: Any, **named: Any) -> tuple[Any, Floats]:
        """What the function returns, and v'J in the shape of `x`."""
        call = self._call(x, args, named)
        values, grad = self._run(call, (), lambda compiled, point, data: compiled.vjp(point, v, data))
        return values, grad.reshape(call.arrays[0].shape)

    def jacobian(self, x: ArrayLike, /, *args: Any, **named: Any) -> Floats:
        """The Jacobian, with the axes of the result and then those of `x`."""
        call = self._call(x, args, named)
        jacobian = self._run(call, (), Compiled.jacobian)
        return jacobian.reshape(jacobian.shape[:-1] + call.arrays[0].shape)

    def graph(self, x: ArrayLike, /, *args: Any, **named: Any) -> Graph:
        """The graph for arguments like these. Its data are the data arguments, flat and in order."""
        call = self._call(x, args, named)
        return self._checked(call, (), call.flat(())[1])[1]

    def __reduce__(self) -> tuple[Any, ...]:
        """It pickles as the function and its settings, and traces again where it lands."""
        fn = self._fn
        if inspect.isfunction(fn) and getattr(fn.__globals__.get(fn.__qualname__), "_fn", None) is fn:
            # pickle finds a function by its qualified name, and as a decorator such an object has taken that.
            fn.__qualname__ += ".__wrapped__"
        return ValueAndGrad, (fn, tuple(self._statics.params), *self._settings)

    def _call(self, x: ArrayLike, args: tuple[Any, ...], named: dict[str, Any]) -> Call:
        return Call(self._dtype, self._statics, x, args, named)

    def _run(self, call: Call, rows: Rows, method: Callable[[Compiled, Floats, Floats], Result]) -> Result:
        point, data = call.flat(rows)
        trace, compiled = self._compiled(call, rows, data)
        result = method(compiled, point, data)
        if trace.foreign:
            trace.check_nans(call, rows, result[0] if isinstance(result, tuple) else result)
        return result

    def _compiled(self, call: Call, rows: Rows, data: Floats) -> tuple[Trace, Compiled]:
        trace, graph = self._checked(call, rows, data)
        if trace.compiled is None:
            trace.compiled = self._cache.compiled(call.layout(rows), graph) or compile(graph, *self._settings)
        return trace, trace.compiled

    def _checked(self, call: Call, rows: Rows, data: Floats) -> tuple[Trace, Graph]:
        layout, trace = self._traced(call, rows)
        assert trace.graph is not None
        try:
            trace.check(call, rows, data)
        except Mismatch:
            if not trace.checked:
                self._cache.drop(layout, trace)
            raise
        return trace, trace.graph

    def _traced(self, call: Call, rows: Rows, may_fail: bool = False) -> tuple[Layout, Trace]:
        layout = call.layout(rows)
        if (trace := self._cache.find(layout, call, rows)) and (may_fail or trace.graph is not None):
            return layout, trace
        objects: list[Any] = []
        for param in call.keys:
            self._statics.key(param, call.given[param], objects)
        trace = Trace(self._fn, objects, call, rows, may_fail=may_fail, thorough=self._cache.traces_in_vain(layout))
        if changed := {param for param, key in call.keys.items() if self._statics.key(param, call.given[param]) != key}:
            self._statics.changing |= changed
            call.keys.update({param: self._statics.key(param, call.given[param]) for param in changed})
            return self._traced(call, rows, may_fail)
        self._cache.add(layout, trace)
        return layout, trace

    def _rows(self, call: Call, rows: Names) -> set[Param]:
        if not (by_row := {param for param in params(self._fn, rows, "rows") if param in call.arrays}):
            raise ValueError("rows= must name the first argument or some data")
        return by_row

    def _reading(self, call: Call) -> set[Param]:
        """Which arguments of a batch have a row for each point. Earlier calls have no say in it."""
        data = {param for param, array in call.arrays.items() if param and array.ndim}
        readings: list[set[Param]] = [{0}, {0, *data}, data] if data else [{0}]
        possible = [rows for rows in readings if len(lengths := call.lengths(rows)) == 1 and None not in lengths]
        if len(possible) < 2:
            return possible[0] if possible else {0}
        # Broadcasting lets many functions take all of X for one point. That counts only if X looks like a row of data.
        like_a_row = any(call.shape(param, data) == call.arrays[0].shape for param in data)
        scalar: list[set[Param]] = []
        for rows in possible:
            if rows != data or like_a_row or not scalar:
                graph = self._traced(call, rows, may_fail=True)[1].graph
                scalar += [rows] if graph is not None and not graph.output_shape else []
        if len(scalar) > 1:
            choices = " or ".join(f"rows={sorted(rows, key=str)}" for rows in reversed(scalar))
            raise ValueError(
                f"an argument could have a row for each point, or be the same for all: say which with {choices}"
            )
        return (scalar or possible)[0]


def examined(
    f: ValueAndGrad, x: Floats, args: tuple[Any, ...], named: dict[str, Any]
) -> tuple[Compiled, Floats, Mismatch | None]:
    """For `gradcheck`: what runs a call, its flat data, and why `f` would refuse to, if it would."""
    call = f._call(x, args, named)
    data = call.flat(())[1]
    try:
        return f._compiled(call, (), data)[1], data, None
    except Mismatch as mismatch:
        return compile(call.trace(f._fn, ())[0], *f._settings), data, mismatch


def value_and_grad(
    fn: Callable[..., Any],
    *,
    static: Names = (),
    engine: loader.EngineSpec = "rust-tuned",
    dtype: DTypeLike = "float64",
    threads: int = 1,
) -> ValueAndGrad:
    """A function that returns the value of `fn` and its gradient with respect to the first argument.

    `fn` is traced once for each set of shapes, and runs once more untraced to check that trace. Its later arguments
    are data: they change without a new trace, and get no gradient. Those that `static` gives by name or position are
    plain Python values, and each new value is traced. When anything that `fn` reads from outside its arguments has
    changed, the next call traces it again.
    """
    if not callable(fn):
        raise TypeError(f"expected a function, not {type(fn).__name__}")
    return ValueAndGrad(fn, static, loader.resolve(engine), *checked_settings(dtype, threads))
