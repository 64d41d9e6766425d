"""Which of numpy's ufuncs, functions and methods trace, and as what. Importing this hooks them up."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np

from gradrace._rust import record
from gradrace.ops import OPCODE
from gradrace.tracing import composites
from gradrace.tracing.advice import INDEX_ADVICE, refuse_if_hopeless, untraceable
from gradrace.tracing.array import RULES, TracedArray, along, apply, elementwise, log_total_exp, objects, total, wrap
from gradrace.tracing.var import Var, adopt


def _fold(op: str, empty: float | None = None) -> Callable[[Sequence[Any]], Any]:
    def rule(terms: Sequence[Any]) -> Any:
        if not terms and empty is None:
            raise ValueError(f"an empty array has no {op}")
        return reduce(RULES[op], terms) if terms else empty

    return rule


def _equal(a: Any, b: Any) -> Any:
    return apply("mul", apply("le", a, b), apply("le", b, a))


def _truth(a: Any) -> Any:
    return apply("where", a, 1.0, 0.0)


#: By name, which lets scipy's ufuncs in without importing scipy.
_UFUNCS: dict[str, Callable[..., Any]] = {
    **RULES,
    "subtract": RULES["sub"],
    "multiply": RULES["mul"],
    "divide": RULES["div"],
    "power": RULES["pow"],
    "float_power": RULES["pow"],
    "negative": RULES["neg"],
    "absolute": RULES["abs"],
    "fabs": RULES["abs"],
    "expit": RULES["sigmoid"],
    "logaddexp": RULES["logsumexp"],
    "less": RULES["lt"],
    "less_equal": RULES["le"],
    "greater": lambda a, b: apply("lt", b, a),
    "greater_equal": lambda a, b: apply("le", b, a),
    "equal": _equal,
    "not_equal": lambda a, b: 1.0 - _equal(a, b),
    "bitwise_and": RULES["mul"],
    "bitwise_or": RULES["maximum"],
    "invert": lambda a: 1.0 - a,
    "logical_and": lambda a, b: apply("where", a, _truth(b), 0.0),
    "logical_or": lambda a, b: apply("where", a, 1.0, _truth(b)),
    "logical_not": lambda a: apply("where", a, 0.0, 1.0),
    "square": lambda a: a * a,
    "reciprocal": partial(apply, "div", 1.0),
    "positive": lambda a: a,
    "conjugate": lambda a: a,
    "clip": composites.clip,
}

_REDUCTIONS: dict[str, Callable[[Sequence[Any]], Any]] = {
    "add": total,
    "logaddexp": log_total_exp,
    "multiply": _fold("mul", 1.0),
    "maximum": _fold("maximum"),
    "minimum": _fold("minimum"),
    "logical_and": lambda terms: _fold("minimum", 1.0)([*map(_truth, terms)]),
    "logical_or": lambda terms: _fold("maximum", 0.0)([*map(_truth, terms)]),
}

_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.dot: composites.dot,
    np.inner: composites.inner_product,
    np.linalg.norm: composites.norm,
    **{
        getattr(np, name): getattr(composites, name)
        for name in ("astype", "average", "clip", "mean", "std", "tensordot", "trace", "var", "vdot")
    },
}


def _numpy(*lines: str) -> set[Any]:
    return {getattr(np, name) for line in lines for name in line.split()}


#: numpy writes these with ufuncs, which come back to us.
_THROUGH_UFUNCS = _numpy("all amax amin any diff max min outer polyval prod sum trapezoid")

#: These only move elements, or combine them one by one, which numpy can do on plain object arrays.
_REARRANGING = _numpy(
    "append array_split atleast_1d atleast_2d atleast_3d block broadcast_arrays broadcast_to column_stack concatenate",
    "copy cumprod cumsum delete diag diag_indices_from diagflat diagonal dstack expand_dims fill_diagonal flip fliplr",
    "flipud hsplit hstack insert iscomplexobj isrealobj kron matrix_transpose meshgrid moveaxis ndim pad ravel real",
    "repeat reshape result_type roll rot90 shape size split squeeze stack swapaxes take take_along_axis tile",
    "transpose tril tril_indices_from triu triu_indices_from vsplit vstack",
)

_LIKE = _numpy("empty_like full_like ones_like zeros_like")


def _trace_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    name = ufunc.__name__
    (out,) = options.pop("out", (None,))[:1]
    dtype = options.pop("dtype", None)
    if not name.startswith("logical_"):  # np.any and np.all ask for bool
        composites.check_dtype(f"np.{name}", dtype)
    for option in ("casting", "subok", "order"):
        options.pop(option, None)
    if options.get("where") is True:
        del options["where"]
    axis = options.pop("axis", -1 if method == "__call__" else 0)
    keepdims, initial = False, []
    if method == "reduce":
        keepdims, initial = options.pop("keepdims", False), [options.pop("initial")] if "initial" in options else []
    if options:
        raise TypeError(f"cannot trace np.{name} with {', '.join(options)}=: leave it out, or use np.where")

    if method == "__call__" and name == "matmul":
        result = composites.matmul(*inputs)
    elif method == "__call__" and name == "vecdot":
        result = composites.vecdot(inputs[0], inputs[1], axis)
    elif method == "__call__" and name in _UFUNCS:
        result = elementwise(_UFUNCS[name], inputs)
    elif method == "reduce" and name in _REDUCTIONS:
        rule = _REDUCTIONS[name]
        result = along((lambda row: rule(initial + row)) if initial else rule, inputs[0], axis, keepdims)
    elif method == "outer" and name in _UFUNCS:
        left, right = map(objects, inputs)
        result = elementwise(_UFUNCS[name], (left.reshape(left.shape + (1,) * right.ndim), right))
    elif method == "accumulate" and name in _UFUNCS:
        result = wrap(np.frompyfunc(_UFUNCS[name], 2, 1).accumulate(objects(inputs[0]), axis))
    elif method == "at" and name in ("add", "subtract", "multiply"):
        return ufunc.at(_holder(inputs[0]), _unwrap(inputs[1]), objects(inputs[2]))
    else:
        raise untraceable(name if method == "__call__" else f"{name}.{method}")
    return result if out is None else _store(result, out)


def _holder(out: Any) -> np.ndarray:
    if not isinstance(out, np.ndarray) or out.dtype != object:
        raise TypeError(
            "an array of floats cannot hold traced values: write `a = a + x` for `a += x`, "
            "or start from np.zeros_like(x)"
        )
    return objects(out)


def _store(result: Any, out: Any) -> Any:
    _holder(out)[...] = result
    return out


def _trace_function(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if function is np.where and len(args) == 3:
        return elementwise(RULES["where"], args)
    if function in _THROUGH_UFUNCS:
        return wrap(function._implementation(*args, **options))
    if function in _FUNCTIONS:
        return _composite(function, *args, **options)
    if function in _LIKE:
        return _like(function, *args, **options)
    if function is np.result_type:  # most of scipy's functions start with it
        refuse_if_hopeless()
    if function in _REARRANGING:
        return _rearranged(function, *args, **options)
    raise untraceable(_dotted(function))


def _composite(function: Any, /, *args: Any, out: Any = None, **options: Any) -> Any:
    rule = _FUNCTIONS[function]
    try:
        result = rule(*args, **options)
    except TypeError:
        try:
            inspect.signature(rule).bind(*args, **options)
        except TypeError as error:
            known = ", ".join(inspect.signature(rule).parameters)
            raise TypeError(f"cannot trace this call of {_dotted(function)} ({error}): use only {known}") from None
        raise
    return result if out is None else _store(result, out)


def _like(function: Any, /, *args: Any, dtype: Any = None, **options: Any) -> Any:
    """An array that is asked to hold floats must hold traced ones too."""
    if dtype is not None and np.dtype(dtype).kind != "f":
        options["dtype"] = dtype
    return _rearranged(function, *args, **options)


def _rearranged(function: Any, /, *args: Any, **options: Any) -> Any:
    try:
        return wrap(function(*map(_unwrap, args), **{key: _unwrap(arg) for key, arg in options.items()}))
    except (IndexError, TypeError) as error:
        if "dtype('O') to dtype('int" in str(error) or "must be an integer array" in str(error):
            raise TypeError(f"cannot trace this call of {_dotted(function)}: {INDEX_ADVICE}") from error
        raise


def _unwrap(arg: Any) -> Any:
    if isinstance(arg, list | tuple):
        return type(arg)(map(_unwrap, arg))
    return objects(arg) if isinstance(arg, Var | TracedArray) else arg


def _dotted(function: Any) -> str:
    return f"{function.__module__}.{function.__name__}".replace("numpy.", "np.", 1)


def _method(function: Any) -> Callable[..., Any]:
    """A method that does what numpy's function of the same name does, or is refused as that is."""
    return lambda self, *args, **options: _trace_function(function, (self, *args), options)


def _refused(name: str) -> Callable[..., NoReturn]:
    def method(self: Any, *args: Any, **options: Any) -> NoReturn:
        raise untraceable(f"x.{name}")

    return method


class _Shared:
    """How numpy hands over a call in which a Var or a TracedArray takes part, and the methods of both."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options and (rule := _UFUNCS.get(ufunc.__name__)):
            return elementwise(rule, inputs)
        return _trace_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _trace_function(func, args, kwargs)

    astype, clip, mean, std, var = map(_method, (np.astype, np.clip, np.mean, np.std, np.var))
    round = _refused("round")


class _OfArrays:
    """ndarray's own versions would add term by term, or fail without naming themselves."""

    dot, take, trace = map(_method, (np.dot, np.take, np.trace))
    argmax, argmin, argpartition, argsort = map(_refused, ("argmax", "argmin", "argpartition", "argsort"))
    nonzero, partition, searchsorted, sort = map(_refused, ("nonzero", "partition", "searchsorted", "sort"))

    def sum(self: Any, *args: Any, **options: Any) -> Any:
        result = None if args or options else record(OPCODE["sum"], self)
        return np.ndarray.sum(self, *args, **options) if result is None else result


def _as_array(name: str) -> Callable[..., Any]:
    return lambda self, *args, **options: wrap(getattr(objects(self).view(TracedArray), name)(*args, **options))


class _OfScalars:
    sum, prod, max, min, any, all = map(_as_array, ("sum", "prod", "max", "min", "any", "all"))
    flatten, ravel, reshape = map(_as_array, ("flatten", "ravel", "reshape"))


adopt(_Shared, Var)
adopt(_OfScalars, Var)
adopt(_Shared, TracedArray)
adopt(_OfArrays, TracedArray)
