"""`gr.gradcheck`: a gradient against numerical differentiation."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gradrace.compiled import Compiled
from gradrace.compiled.arrays import numbers, unit
from gradrace.function import ValueAndGrad, examined, sparse_data, trees
from gradrace.function.applying import applied, arguments, untraced
from gradrace.function.arguments import Call
from gradrace.function.differences import Array, Check
from gradrace.function.making import value_and_grad
from gradrace.function.names import Param, element, refuse_two_meanings
from gradrace.function.strides import laid_out
from gradrace.tracing.advice import KEY_ADVICE

#: A value and slopes to be checked, after words on where they are from.
_Result = tuple[str, Any, Any]

#: The copies of the point in a batch: enough to fill vectors, and to leave some over.
_COPIES = 67


def gradcheck(
    fn: Callable[..., Any],
    x: Any,
    /,
    *args: Any,
    rtol: float | None = None,
    atol: float | None = None,
    second_order: bool | None = None,
    **kwargs: Any,
) -> None:
    """Compare the gradient of `fn(x, *args, **kwargs)` with extrapolated central differences.

    `fn` is a function that traces, what `gr.value_and_grad` or `gr.compile` returned, or any function that returns
    the tuple (value, gradient). The differences run the Python function untraced, where there is one. A function that
    traces is checked as `gr.value_and_grad` runs it: in a call and in a batch, and on `rust-tuned` by `jvp`,
    `batch_jacobian` and `sparse_jacobian` too. If the value is an array, the whole Jacobian is checked. `x` may be a
    tree, and its gradient is then one of the same structure.

    With `second_order`, every method is checked on any engine. `hessian`, `sparse_hessian` and `hvp` are then compared
    with differences of the gradient.

    Each slope must be within `atol`, plus `rtol` of its own size (1e-6, or 1e-3 in float32), plus the error bar of
    the differences. If not, or if one is not finite, an AssertionError names the worst input. `atol` is for
    a value or slope that is 0 but for the rounding of terms that cancel.
    """
    refuse_two_meanings(fn, 1 + len(args), "gr.gradcheck", rtol=rtol, atol=atol, second_order=second_order)
    first, atol = _first(fn, x, args, kwargs), atol or 0.0
    point = first.point
    if not np.isfinite(point).all():
        raise AssertionError(f"{first.name(int(np.isfinite(point).argmin()))} is not finite")
    if not (0 <= atol < math.inf and 0 <= (rtol or 0) < math.inf):
        raise ValueError(f"rtol and atol must be finite and not negative, not {rtol} and {atol}")
    with np.errstate(all="ignore"):
        claims = _claims(fn, first, args, kwargs)
        checks = [(claims.function, result) for result in claims.results]
        if claims.compiled:
            checks += _of_other_methods(claims, point, bool(second_order))
        elif second_order:
            raise TypeError("second_order=True needs a function that traces, and not one that returns its own gradient")
        for function, (where, value, slopes) in checks:
            value, slopes = np.array(value, float), np.array(slopes)
            if slopes.shape != value.shape + point.shape:
                raise AssertionError(f"the gradient has shape {slopes.shape}, not {value.shape + point.shape}")
            single = slopes.dtype == np.float32
            start = point.astype(np.float32 if single else float)
            tolerances = (1e-3 if single else 1e-6) if rtol is None else rtol, atol
            check = Check(function, first.name, start, value, slopes, *tolerances)
            if isinstance(fn, ValueAndGrad) and function is claims.function:  # untraced, it runs in float64
                check.precision = np.float64
            try:
                check.values()
                check.slopes()
            except AssertionError as error:
                raise AssertionError(f"{where}{error}") from None
    if claims.mismatch:
        raise AssertionError(str(claims.mismatch))


class _Array:
    """A first argument that is an array."""

    def __init__(self, x: Any) -> None:
        if (given := np.asarray(x)).dtype.kind not in "biuf":
            raise TypeError(f"x must be real numbers, not {given.dtype.name}")
        self.point = given.astype(float)
        self.name: Callable[[int], str] = partial(element, "x", given.shape)

    def at(self, point: Array) -> Any:
        return point

    def slopes(self, value: Any, gradient: Any) -> Any:
        return gradient


class _Tree(_Array):
    """A first argument that is a tree. Its point is flat."""

    def __init__(self, call: Call) -> None:
        self._call, self.name = call, call.name
        self.point = np.concatenate([np.empty(0), *(numbers(call.given[leaf]).ravel() for leaf in call.inputs)])

    def at(self, point: Array) -> Any:
        call, arrays, start = self._call, {}, 0
        for leaf in call.inputs:
            part = point[start : (start := start + call.arrays[leaf].size)].reshape(call.shape(leaf, ()))
            arrays[leaf] = laid_out(part, call.steps(leaf, ())) if part.ndim else part[()]
        return arguments(call, arrays)[0]

    def slopes(self, value: Any, gradient: Any) -> Any:
        try:
            return self._call.flattened(gradient, "the gradient", np.shape(value), as_it_is=True)
        except ValueError as error:
            raise AssertionError(str(error)) from None


def _first(fn: Any, x: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Array:
    if isinstance(fn, Compiled) or not trees.is_container(x):
        return _Array(x)
    f = fn if isinstance(fn, ValueAndGrad) else value_and_grad(fn, static=[*range(1, 1 + len(args)), *kwargs])
    call = f._call(x, args, kwargs)
    return _Array(x) if 0 in call.arrays else _Tree(call)


class _Claims(NamedTuple):
    results: list[_Result]
    #: What to take differences of.
    function: Callable[[Array], Any]
    #: What runs a function that traces, and its data.
    compiled: tuple[Compiled, Any] | None = None
    mismatch: Exception | None = None


def _claims(fn: Any, first: _Array, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Claims:
    def bound(function: Any) -> Callable[[Any], Any]:
        return lambda point: function(first.at(point), *args, **kwargs)

    x = first.point
    if isinstance(fn, Compiled):
        bound(fn.value)(x)  # which checks the shape of x
        data = next(iter([*args, *kwargs.values()]), None)
        return _Claims(_results(fn, x, data), bound(fn.value), (fn, data))
    if isinstance(fn, ValueAndGrad):
        compiled, data, mismatch = examined(fn, first.at(x.copy("K")), args, kwargs)
        call = fn._call(first.at(x), args, kwargs)

        def function(point: Array) -> Any:
            """On copies, as it may change its data in place."""
            copies = {leaf: untraced(call, leaf) for leaf in [*call.arrays][len(call.inputs) :]}
            returned = applied(fn._fn, arguments(call, copies) | {0: first.at(point)})
            return returned[0] if fn._function.has_aux else returned

        return _Claims(_results(compiled, x, data), function, (compiled, data), mismatch)
    result = bound(fn)(x.copy("K"))
    if isinstance(result, tuple) and len(result) == 2:
        return _Claims([("", result[0], first.slopes(*result))], lambda point: bound(fn)(point)[0])
    # Arguments that cannot be data, such as labels that index, are what `static=` would have to name.
    later: list[tuple[Param, Any]] = [*enumerate(args, 1), *kwargs.items()]
    given = {param: _kind(value) for param, value in later}
    choices = [[param for param, kind in given.items() if kind not in data] for data in ("biuf", "f", "")]
    for static in choices[:-1]:
        try:
            return _claims(value_and_grad(fn, static=static), first, args, kwargs)
        except TypeError as error:
            if KEY_ADVICE in str(error):
                raise
    return _claims(value_and_grad(fn, static=choices[-1]), first, args, kwargs)


def _kind(value: Any) -> str:
    try:
        return (value if sparse_data.is_sparse(value) else numbers(value)).dtype.kind
    except (TypeError, ValueError):
        return "i" if trees.is_container(value) else "O"  # a tree may hold integers that index


def _results(f: Compiled, x: Array, data: Any) -> list[_Result]:
    """Those of a call, and each other one that a batch gives. A batch is another program."""
    if np.ndim(value := f.value(x.ravel(), data)):
        return [("", value, f.jacobian(x.ravel(), data).reshape(value.shape + x.shape))]
    value, grad = f(x.ravel(), data)
    one = np.insert(grad, 0, value)
    many = np.column_stack(f.batch(np.tile(x.ravel(), (_COPIES, 1)), data))
    others = [row for row in np.unique(many, axis=0) if not np.allclose(row, one, 64 * np.finfo(grad.dtype).eps, 0)]
    return [("in a batch, " * (row is not one), row[0], row[1:].reshape(x.shape)) for row in [one, *others]]


def _of_other_methods(claims: _Claims, x: Array, second_order: bool) -> Iterator[tuple[Any, _Result]]:
    """Each result that differs from one already checked, with the function to take differences of."""
    assert claims.compiled
    (f, data), (_, value, slopes), flat = claims.compiled, claims.results[0], x.ravel()
    if not x.size or not (second_order or f._backend.is_native):
        return

    def by_columns(product: Callable[[Any], Any]) -> Any:
        return np.stack([np.asarray(product(unit(x.size, k, float)), slopes.dtype) for k in range(x.size)], axis=-1)

    first = {
        "jvp": by_columns(lambda v: f.jvp(flat, v, data)[1]),
        "batch_jacobian": f.batch_jacobian([flat], data),
        "sparse_jacobian": f.sparse_jacobian(flat, data).toarray(),
    }
    for name, found in first.items():
        if not _agree(found := found.reshape(slopes.shape), slopes):
            yield claims.function, (f"in f.{name}, ", value, found)
    if second_order:
        weights = np.linspace(1, 2, np.size(value)).reshape(np.shape(value))

        def gradient(point: Array) -> Any:
            return f.vjp(point.ravel(), weights, data)[1]

        second = {"sparse_hessian": f.sparse_hessian(flat, data, weights).toarray()}
        if not weights.ndim:
            second |= {"hessian": f.hessian(flat, data), "hvp": by_columns(lambda v: f.hvp(flat, v, data))}
        for k, (name, found) in enumerate(second.items()):
            if not k or not _agree(found, second["sparse_hessian"]):
                where = f"in f.{name}, whose value is the first derivative, "
                yield gradient, (where, gradient(x), found.reshape(-1, *x.shape))


def _agree(found: Array, checked: Array) -> bool:
    """To rounding, which goes by the largest slope where terms cancel."""
    eps = np.finfo(found.dtype).eps
    return np.allclose(found, checked, 64 * eps, 64 * eps * np.abs(checked).max())
