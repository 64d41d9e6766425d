"""From a Python function to its derivatives, with the tracing and compiling left to us."""

import inspect
from functools import cached_property, partial
from types import MethodType
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gradrace.compiled import Compiled, compile, fitting
from gradrace.compiled.backend import Floats
from gradrace.compiled.fitting import Fitting, Options
from gradrace.compiled.pointer import Pointer
from gradrace.function.applying import traced
from gradrace.function.arguments import Call, Rows
from gradrace.function.explain import Explanation, explained
from gradrace.function.fits import box_of, like_x, refuse_scipys_keywords
from gradrace.function.inner import tried
from gradrace.function.methods import Method, is_method, recipe
from gradrace.function.names import Names, refuse_two_meanings, takes
from gradrace.function.repeats import Products
from gradrace.function.rows import of_batch, of_sum
from gradrace.function.serving import Serving
from gradrace.function.trace import Mismatch
from gradrace.graph import Graph
from gradrace.tracing.nesting import TRACED, nests, never_nests

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult
    from scipy.sparse import csr_array


class ValueAndGrad(Serving):
    """A function's value and derivatives with respect to its first argument. `gr.value_and_grad` makes one.

    A call gives the value, and the gradient like `x`.

    Each method takes the function's own later arguments, by position or by name. A derivative is *like `x`*: an array
    of its shape, or a tree of its structure. With `has_aux`, the pair (value, aux) stands in place of each value.
    """

    #: For a bound method, the class's attribute from which it was made, and the instance.
    _origin: "tuple[ValueAndGrad, Any] | None" = None

    @nests
    def batch(self, X: Any, /, *args: Any, rows: Names | None = None, **named: Any) -> tuple[Floats, Any]:
        """The values and the gradients at many points. `rows` names the arguments that have a row for each.

        Without it, those are `X`, or the data, or both, whichever makes the function return a scalar.
        """
        call, by_row = self._batch("f.batch", X, args, named, rows)
        values, grads, _ = self._run(call, by_row, Compiled.batch)
        return values, call.like_x(grads, by_row)

    @nests
    def batch_value(self, X: Any, /, *args: Any, rows: Names | None = None, **named: Any) -> Any:
        """What the function returns at each of those points, with no gradient."""
        call, by_row = self._batch("f.batch_value", X, args, named, rows)
        return self._run(call, by_row, lambda compiled, points, data: (compiled.batch_value(points, data), None))[0]

    @nests
    def sum(
        self, x: Any, /, *args: Any, weights: ArrayLike | None = None, rows: Names | None = None, **named: Any
    ) -> tuple[float, Any]:
        """The total value and gradient over examples. The data arrays, or those in `rows`, have a row for each."""
        self._may_sum("f.sum", args, weights, rows)
        call = self._call(x, args, named)
        point, data = call.flat(by_row := of_sum(call, rows))
        trace, compiled = self._compiled(call, by_row, data)
        value, grad = compiled.sum(point, data, weights)
        if trace.foreign and np.isnan(value):
            trace.check_nans(call, by_row, compiled.batch_value(point, data))
        return value, call.like_x(grad)

    @never_nests("call f.sum for each row")
    def batch_sum(
        self, X: Any, /, *args: Any, weights: ArrayLike | None = None, rows: Names | None = None, **named: Any
    ) -> tuple[Floats, Any]:
        """`sum` at each row of X, over the same examples."""
        self._may_sum("f.batch_sum", args, weights, rows)
        points, call = self._starts(X, args, named)
        data = call.flat(by_row := of_sum(call, rows))[1]
        trace, compiled = self._compiled(call, by_row, data)
        values, grads = compiled.batch_sum(points, data, weights)
        if trace.foreign and (nans := np.isnan(values)).any():  # `sum` refuses one that the function would skip
            self.sum(call.as_x(points[nans.argmax()]), *args, weights=weights, rows=rows, **named)
        return values, call.like_x(grads)

    @nests
    def value(self, x: Any, /, *args: Any, **named: Any) -> Any:
        """What the function returns: a float, or an array."""
        return self._run(self._call(x, args, named), (), lambda f, point, data: (f.value(point, data), None))[0]

    @nests
    def vjp(self, x: Any, v: ArrayLike, /, *args: Any, **named: Any) -> tuple[Any, Any]:
        """What the function returns, and v'J like `x`."""
        call = self._call(x, args, named)
        values, grad, _ = self._run(call, (), lambda compiled, point, data: compiled.vjp(point, v, data))
        return values, call.like_x(grad)

    @nests
    def jacobian(self, x: Any, /, *args: Any, **named: Any) -> Any:
        """The Jacobian like `x`, with the axes of the result before those of each array."""
        call = self._call(x, args, named)
        return call.like_x(self._slopes(call, (), Compiled.jacobian))

    @nests
    def batch_jacobian(self, X: Any, /, *args: Any, rows: Names | None = None, **named: Any) -> Any:
        """A Jacobian for each point, along a first axis. `rows` is as in `batch`."""
        call, by_row = self._batch("f.batch_jacobian", X, args, named, rows)
        return call.like_x(self._slopes(call, by_row, Compiled.batch_jacobian), by_row)

    @nests
    def sparse_jacobian(self, x: Any, /, *args: Any, **named: Any) -> "csr_array":
        """The Jacobian of the flattened result and `x`. It stores the same entries at every point, in one order."""
        return self._slopes(self._call(x, args, named), (), Compiled.sparse_jacobian)

    @nests
    def jvp(self, x: Any, v: Any, /, *args: Any, **named: Any) -> tuple[Any, Any]:
        """What the function returns, and Jv in the same shape. `v` is like `x`."""
        call = self._call(x, args, named)
        return self._run(call, (), lambda compiled, point, data: compiled.jvp(point, call.flattened(v, "v"), data))[:2]

    @nests
    def hvp(
        self, x: Any, v: Any, /, *args: Any, weights: ArrayLike | None = None, rows: Names | None = None, **named: Any
    ) -> Any:
        """The Hessian times `v`. Both are like `x`. With `rows`, it is that of `sum`, with its `weights`."""
        if weights is rows is None and (found := self._products(x, *args, **named, **{Products.V: v})):
            return found[1]
        call, by_row = self._terms("f.hvp", x, args, named, weights, rows)
        (point, data), direction = call.flat(by_row), call.flattened(v, "v")
        trace, compiled = self._trusted(call, by_row, point, data)
        product = compiled.hvp(point, direction, data, weights=weights)
        if not by_row and self._is_due(trace, "hvp"):
            self._products.learn(call, trace)
        return call.like_x(product)

    @nests
    def hessian(
        self, x: Any, /, *args: Any, weights: ArrayLike | None = None, rows: Names | None = None, **named: Any
    ) -> Any:
        """The Hessian, with the axes of the result and then those of `x` twice. `rows` and `weights` are as in `hvp`.

        A tree's Hessian is a tree of trees, so that `H["w"]["b"]` has the axes of `w` and then those of `b`.
        """
        call, by_row = self._terms("f.hessian", x, args, named, weights, rows)
        flat = self._slopes(call, by_row, partial(Compiled.hessian, weights=weights))
        if call.tree(0):
            return call.structure(()).squared(flat)
        return flat.reshape(flat.shape[:-2] + 2 * call.shape(0, ()))

    @nests
    def sparse_hessian(self, x: Any, /, *args: Any, weights: ArrayLike | None = None, **named: Any) -> "csr_array":
        """The whole Hessian, stored as in `sparse_jacobian`. `weights`, one an output, give a Lagrangian's."""
        refuse_two_meanings(self._fn, 1 + len(args), "f.sparse_hessian", weights=weights)
        if "rows" in named and not takes(self._fn, "rows"):
            raise TypeError("f.sparse_hessian takes no rows=: write the sum in the function, or use f.hvp or f.hessian")
        return self._slopes(self._call(x, args, named), (), partial(Compiled.sparse_hessian, weights=weights))

    @fitting.never_traced
    def minimize(
        self,
        x0: Any,
        /,
        *args: Any,
        bounds: Any = None,
        options: Options = None,
        rows: Names | None = None,
        **named: Any,
    ) -> "OptimizeResult":
        """A minimum near `x0`, by L-BFGS. With `rows`, it is that of the sum over the rows of those arguments."""
        return self._fit(fitting.MINIMIZE, x0, args, named, bounds, options, rows)

    @fitting.never_traced
    def batch_minimize(
        self,
        X0: Any,
        /,
        *args: Any,
        bounds: Any = None,
        options: Options = None,
        rows: Names | None = None,
        **named: Any,
    ) -> "OptimizeResult":
        """`minimize` from each row of X0. Each field of the result has a row for each start."""
        return self._fit(fitting.BATCH_MINIMIZE, X0, args, named, bounds, options, rows)

    @fitting.never_traced
    def least_squares(
        self,
        x0: Any,
        /,
        *args: Any,
        bounds: Any = None,
        options: Options = None,
        rows: Names | None = None,
        **named: Any,
    ) -> "OptimizeResult":
        """The least sum of squares of what the function returns, at all `rows`, by Levenberg-Marquardt."""
        return self._fit(fitting.LEAST_SQUARES, x0, args, named, bounds, options, rows)

    @fitting.never_traced
    def batch_least_squares(
        self,
        X0: Any,
        /,
        *args: Any,
        bounds: Any = None,
        options: Options = None,
        rows: Names | None = None,
        **named: Any,
    ) -> "OptimizeResult":
        """`least_squares` from each row of X0. Each field of the result has a row for each start."""
        return self._fit(fitting.BATCH_LEAST_SQUARES, X0, args, named, bounds, options, rows)

    @never_nests("a C function needs numbers")
    def pointer(self, x: Any, /, *args: Any, rows: Names | None = None, **named: Any) -> Pointer:
        """A C function for the value and the gradient, of inputs like `x`, flat. It is a snapshot, with these data."""
        return self._slopes(*self._terms("f.pointer", x, args, named, None, rows), Compiled.pointer)

    @never_nests("a graph stands alone")
    def graph(self, x: Any, /, *args: Any, **named: Any) -> Graph:
        """The graph of the value, for arguments like these. Its inputs and data are their arrays, flat and in order."""
        call = self._call(x, args, named)
        return self._checked(call, (), call.flat(())[1])[1]

    @never_nests("explain the outer function")
    def explain(self, x: Any, /, *args: Any, **named: Any) -> Explanation:
        """Where the first NaN or infinity of a call arises: the op, its operands, and the file and line. Print it."""
        return explained(self, x, args, named)

    def __get__(self, instance: Any, owner: type | None = None) -> Self:
        """On a method, it differentiates the argument after `self`."""
        return self._method.get(instance, owner) if self._method else self

    @cached_property
    def _method(self) -> Method | None:
        def make(bound: MethodType) -> ValueAndGrad:
            f = ValueAndGrad(bound, self._static, *self._settings, self._function.has_aux)
            f._origin = self, bound.__self__
            return f

        of_class = isinstance(self._given, classmethod)
        return Method(self._fn, make, of_class=of_class) if of_class or is_method(self._fn) else None

    def __reduce__(self) -> tuple[Any, ...]:
        """It pickles as the function and its settings, and traces again where it lands."""
        if self._origin:
            return recipe(*self._origin)
        fn = self._fn
        if inspect.isfunction(fn) and getattr(fn.__globals__.get(fn.__qualname__), "_fn", None) is fn:
            # pickle finds a function by its qualified name, and as a decorator such an object has taken that.
            fn.__qualname__ += ".__wrapped__"
        return ValueAndGrad, (self._given, self._static, *self._settings, self._function.has_aux)

    def _fit(
        self,
        method: fitting.Method,
        x: Any,
        args: tuple[Any, ...],
        named: dict[str, Any],
        bounds: Any,
        options: Options,
        rows: Names | None,
    ) -> "OptimizeResult":
        refuse_two_meanings(self._fn, 1 + len(args), f"f.{method.name}", bounds=bounds, options=options, rows=rows)
        refuse_scipys_keywords(self._fn, method, named)
        starts, call = self._starts(x, args, named) if method.is_batch else (None, self._call(x, args, named))
        by_row = () if rows is None else of_sum(call, rows)
        point, data = call.flat(by_row)
        starts = point[None] if starts is None else starts
        fit = Fitting(method, starts, box_of(call, bounds, method), options, call.name)
        return like_x(call, method, self._trusted(call, by_row, point, data)[1]._run_fit(fit, data))

    def _batch(
        self, method: str, X: Any, args: tuple[Any, ...], named: dict[str, Any], rows: Names | None
    ) -> tuple[Call, Rows]:
        """The call, and which of its arrays have a row for each point."""
        refuse_two_meanings(self._fn, 1 + len(args), method, rows=rows)
        call = self._call(X, args, named)
        if call.dtype is TRACED:
            return call, of_batch(call, rows, partial(tried, call))
        return call, of_batch(call, rows, lambda by_row: self._traced(call, by_row, may_fail=True)[1].graph)

    def _terms(
        self, method: str, x: Any, args: tuple[Any, ...], named: dict[str, Any], weights: Any, rows: Names | None
    ) -> tuple[Call, Rows]:
        """The call, and which of its arrays have a row for each term, if it is of a sum."""
        refuse_two_meanings(self._fn, 1 + len(args), method, weights=weights, rows=rows)
        call = self._call(x, args, named)
        if weights is not None and len(call.arrays) == len(call.inputs):
            raise ValueError(f"{method} takes weights= for rows of data. For one an output, use f.sparse_hessian")
        return call, () if rows is None and weights is None else of_sum(call, rows)

    def _starts(self, X: Any, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Floats, Call]:
        """The rows of X, flat, and the call with the first of them."""
        call = self._call(X, args, named)
        if not call.inputs:
            raise ValueError("a batch needs an array with a row for each point")
        points = call.flat(call.inputs)[0]
        first = points[0] if len(points) else np.ones(points.shape[1], points.dtype)
        return points, self._call(call.as_x(first, call.inputs), args, named)

    def _may_sum(self, method: str, args: tuple[Any, ...], weights: Any, rows: Names | None) -> None:
        if self._function.has_aux:
            raise TypeError(f"{method} does not add up aux: use f.batch, which gives a row of it for each example")
        refuse_two_meanings(self._fn, 1 + len(args), method, weights=weights, rows=rows)


def examined(
    f: ValueAndGrad, x: Any, args: tuple[Any, ...], named: dict[str, Any]
) -> tuple[Compiled, Floats, Mismatch | None]:
    """For `gradcheck`: what runs a call, its flat data, and why `f` would refuse to, if it would."""
    call = f._call(x, args, named)
    data = call.flat(())[1]
    try:
        return f._compiled(call, (), data)[1], data, None
    except Mismatch as mismatch:
        return compile(traced(call, f._fn, ()).graph, *f._settings), data, mismatch
