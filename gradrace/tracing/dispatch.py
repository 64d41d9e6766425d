"""Which of numpy's ufuncs, functions and methods trace, and as what. Importing this hooks them up."""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from typing import Any, NoReturn

import numpy as np

from gradrace._rust import record, sorts
from gradrace.graph.ops import OPCODE
from gradrace.tracing import composites
from gradrace.tracing.advice import INDEX_ADVICE, refuse_if_hopeless, untraceable
from gradrace.tracing.array import (
    RULES,
    TracedArray,
    along,
    apply,
    elementwise,
    log_total_exp,
    objects,
    stored,
    total,
    wrap,
)
from gradrace.tracing.composites import truth
from gradrace.tracing.foreign import check_product, dressed, has_its_own
from gradrace.tracing.notes import notes, refused
from gradrace.tracing.sorts import both, cast, counts, either, inverted, promote
from gradrace.tracing.var import Var, adopt

#: Operands of these types need no look at what they are.
_USUAL = {TracedArray, Var, np.ndarray, float, int, np.float64}


def _fold(op: str, empty: float | None = None) -> Callable[[Sequence[Any]], Any]:
    def rule(terms: Sequence[Any]) -> Any:
        if not terms and empty is None:
            raise ValueError(f"an empty array has no {op}")
        return reduce(RULES[op], terms) if terms else empty

    return rule


def _equal(a: Any, b: Any) -> Any:
    return apply("mul", apply("le", a, b), apply("le", b, a))


def _unequal(a: Any, b: Any) -> Any:
    return cast("b", 1.0 - equal) if type(equal := _equal(a, b)) is Var else not equal


def _reciprocal(a: Any) -> Any:
    notes().sorts_matter |= getattr(a, "_fixed", False)  # that of an integer is an integer
    return apply("div", 1.0, a)


#: numpy's and scipy's ufuncs, by name, which lets the latter in without importing scipy.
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
    "not_equal": _unequal,
    "bitwise_and": both,
    "bitwise_or": either,
    "invert": inverted,
    "logical_and": lambda a, b: apply("where", a, truth(b), False),
    "logical_or": lambda a, b: apply("where", a, True, truth(b)),
    "logical_not": lambda a: apply("where", a, False, True),
    "square": lambda a: a * a,
    "reciprocal": _reciprocal,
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
    "logical_and": lambda terms: _fold("minimum", True)([*map(truth, terms)]),
    "logical_or": lambda terms: _fold("maximum", False)([*map(truth, terms)]),
}

_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.dot: composites.dot,
    np.inner: composites.inner_product,
    np.linalg.norm: composites.norm,
    np.cumsum: partial(composites.running, np.cumsum),
    np.cumprod: partial(composites.running, np.cumprod),
    **{
        getattr(np, name): getattr(composites, name)
        for name in ("astype", "average", "clip", "diff", "mean", "std", "tensordot", "trace", "var", "vdot")
    },
}


def _numpy(*lines: str) -> set[Any]:
    return {getattr(np, name) for line in lines for name in line.split()}


#: numpy writes these with ufuncs, which come back to us.
_THROUGH_UFUNCS = _numpy("all amax amin any max min outer polyval prod sum trapezoid")

#: These only move elements, or combine them one by one, which numpy can do on plain object arrays.
_REARRANGING = _numpy(
    "append array_split atleast_1d atleast_2d atleast_3d block broadcast_arrays broadcast_to column_stack concatenate",
    "copy delete diag diag_indices_from diagflat diagonal dstack expand_dims fill_diagonal flip fliplr",
    "flipud hsplit hstack insert iscomplexobj isrealobj kron matrix_transpose meshgrid moveaxis ndim pad ravel real",
    "repeat reshape result_type roll rot90 shape size split squeeze stack swapaxes take take_along_axis tile",
    "transpose tril tril_indices_from triu triu_indices_from vsplit vstack",
)

#: The commonest of them that copy nothing, and so must not take time for each element.
_VIEWS = _numpy("atleast_1d atleast_2d broadcast_to expand_dims moveaxis ravel reshape squeeze swapaxes transpose")

#: These put the integer 0 in an object array, whatever else it holds.
_PADDING = _numpy("diag diagflat pad tril triu")

_COMPARISONS = _numpy("equal greater greater_equal less less_equal not_equal")

#: What each fills its array with.
_LIKE = {np.empty_like: 0, np.zeros_like: 0, np.ones_like: 1, np.full_like: None}


@lru_cache(maxsize=256)
def _name(ufunc: np.ufunc) -> str:
    """Anyone can make a ufunc that is called `exp`, so only numpy's and scipy's own go by their names."""
    name, homes = ufunc.__name__, ("numpy", "numpy._core.umath", "scipy.special", "scipy.special._ufuncs")
    known = any(getattr(sys.modules.get(home), name, None) is ufunc for home in homes)
    return name if known else f"the ufunc {name!r}, which is neither numpy's nor scipy's"


def _trace_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    name = _name(ufunc)
    (out,) = options.pop("out", (None,))[:1]
    dtype = options.pop("dtype", None)
    if not name.startswith("logical_"):  # np.any and np.all ask for bool
        composites.check_dtype(f"np.{name}", dtype)
        if dtype is not None:
            inputs = tuple(composites.astype(operand, dtype, copy=False) for operand in inputs)
        if method in ("reduce", "accumulate") and name in ("add", "multiply"):
            inputs = (counts(objects(inputs[0])),)
    elif method == "accumulate":
        inputs = (elementwise(truth, inputs),)
    for option in ("casting", "subok", "order"):
        options.pop(option, None)
    if options.get("where") is True:
        del options["where"]
    axis = options.pop("axis", -1 if method == "__call__" else 0)
    keepdims, initial = False, []
    if method == "reduce":
        keepdims, initial = options.pop("keepdims", False), [options.pop("initial")] if "initial" in options else []
    if options:
        raise refused(f"cannot trace np.{name} with {', '.join(options)}=: leave it out, or use np.where")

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


def _as_compared(*operands: Any) -> tuple[Any, ...]:
    """A float of Python's is rounded to be compared with data of float32, so that `y == 0.1` finds its 0.1."""
    data = [first for operand in operands for first in objects(operand).flat[:1] if type(first) is Var]
    return tuple(data[0]._comparand(one) if data and type(one) is float else one for one in operands)


def _holder(out: Any) -> np.ndarray:
    if not isinstance(out, np.ndarray) or out.dtype != object:
        raise refused(
            "an array of floats cannot hold traced values: write `a = a + x` for `a += x`, "
            "or start from np.zeros_like(x)"
        )
    return objects(out)


def _store(result: Any, out: Any) -> Any:
    holder = _holder(out)
    holder[...] = stored(result, holder)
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
            raise refused(f"cannot trace this call of {_dotted(function)} ({error}): use only {known}") from None
        raise
    return result if out is None else _store(result, out)


def _like(function: Any, a: Any, /, *args: Any, **options: Any) -> Any:
    """An array that is asked to hold floats must hold traced ones too."""
    if (fill := _LIKE[function]) is None:
        fill, args = (args[0], args[1:]) if args else (options.pop("fill_value"), ())
    dtype, args = (args[0], args[1:]) if args else (options.pop("dtype", None), ())
    if dtype is not None and np.dtype(dtype).kind not in "fO":
        return np.full_like(objects(a), fill, dtype, *args, **options)
    composites.note_rounding(dtype)
    like, sort = objects(a), "f"
    if dtype is None and like.size:
        notes().sorts_matter |= getattr(like.flat[0], "_fixed", False)
        sort = sorts(like)[-1:] or "f"
    result = np.full_like(like, cast(sort, 0), None, *args, **options)
    result[...] = truth(fill) if sort == "b" else stored(objects(fill), result)
    return wrap(result)


def _rearranged(function: Any, /, *args: Any, **options: Any) -> Any:
    try:
        result = function(*map(_unwrap, args), **{key: _unwrap(arg) for key, arg in options.items()})
        if function not in _VIEWS and isinstance(result, np.ndarray) and result.dtype.kind == "O":
            conditions = function in _PADDING and args and sorts(objects(args[0])) == "b"
            promote(objects(result), "b" if conditions else "")
        return wrap(result)
    except (IndexError, TypeError) as error:
        if "dtype('O') to dtype('int" in str(error) or "must be an integer array" in str(error):
            raise refused(f"cannot trace this call of {_dotted(function)}: {INDEX_ADVICE}") from error
        raise


def _unwrap(arg: Any) -> Any:
    if isinstance(arg, list | tuple):
        return (list if isinstance(arg, list) else tuple)(map(_unwrap, arg))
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
        usual = _USUAL.issuperset(map(type, inputs))
        if ufunc in _COMPARISONS and float in map(type, inputs):
            inputs = _as_compared(*inputs)
        if usual and method == "__call__" and not options and (rule := _UFUNCS.get(_name(ufunc))):
            return elementwise(rule, inputs)
        if has_its_own("__array_ufunc__", map(type, (*inputs, *options.get("out", ())))):
            return NotImplemented
        if usual or "out" in options:
            return _trace_ufunc(ufunc, method, inputs, options)
        # The product of an array and a Series is an array.
        sources = [source for source in inputs if ufunc is not np.matmul or np.ndim(source) == 2]
        return dressed(_trace_ufunc(ufunc, method, inputs, options), sources)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if not _USUAL.issuperset(types) and has_its_own("__array_function__", types):
            return NotImplemented
        return _trace_function(func, args, kwargs)

    astype, clip, mean, std, var = map(_method, (np.astype, np.clip, np.mean, np.std, np.var))
    round = _refused("round")


class _OfArrays:
    """ndarray's own versions would add term by term, or fail without naming themselves."""

    dot, take, trace = map(_method, (np.dot, np.take, np.trace))
    argmax, argmin, argpartition, argsort = map(_refused, ("argmax", "argmin", "argpartition", "argsort"))
    nonzero, partition, searchsorted, sort = map(_refused, ("nonzero", "partition", "searchsorted", "sort"))

    real = property(lambda self: self)

    def __mul__(self: Any, other: Any) -> Any:
        if type(self) is not TracedArray or type(other) not in _USUAL:
            check_product(self, other)
        return np.ndarray.__mul__(self, other)

    def __rmul__(self: Any, other: Any) -> Any:
        if type(self) is not TracedArray:
            check_product(other, self)
        return np.ndarray.__rmul__(self, other)

    def item(self: Any, *args: Any) -> Any:
        element = objects(self).item(*args)
        return element.item() if type(element) is Var else element

    def tolist(self: Any) -> Any:
        return [*map(_OfArrays.tolist, self)] if isinstance(self, np.ndarray) and self.ndim else _OfArrays.item(self)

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
