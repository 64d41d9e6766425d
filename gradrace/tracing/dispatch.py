"""How numpy's calls reach their rules, and the methods of Var and TracedArray. Importing this hooks them up."""

import inspect
import math
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any, NoReturn

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial import polynomial

from gradrace._rust import comparand
from gradrace.tracing import einsum, indexing, interpolation, ordering, polynomials, sequences, statistics  # noqa: F401
from gradrace.tracing.advice import INDEX_ADVICE, refuse_if_hopeless, untraceable
from gradrace.tracing.array import (
    TracedArray,
    along,
    apply,
    are_conditions,
    are_floats,
    array,
    chosen,
    contents,
    holder,
    moved,
    prefixed,
    promote,
    record,
    reduced,
    rows,
    running,
    store,
    wrap,
)
from gradrace.tracing.composites import as_dtype, total
from gradrace.tracing.elementwise import truth
from gradrace.tracing.foreign import TracedMatrix, check_product, dressed, has_its_own
from gradrace.tracing.notes import refused
from gradrace.tracing.registry import NUMPY_OPS, OP_OF, RULES, name_of
from gradrace.tracing.var import Var, adopt

#: The common types of operand. None of them is another library's array, so they skip the checks of `foreign.py`.
_USUAL = {TracedArray, Var, np.ndarray, float, int, np.float64}


def _numpy(*lines: str, home: Any = np) -> set[Any]:
    return {getattr(home, name) for name in " ".join(lines).split()}


#: numpy writes these with ufuncs, which come back to us.
THROUGH_UFUNCS = _numpy(
    "all amax amin any apply_along_axis cumulative_prod cumulative_sum max min outer poly polyadd polyder polyint",
    "polysub polyval prod ptp put_along_axis sum trapezoid",
)
THROUGH_UFUNCS |= _numpy(
    "cross diagonal matmul matrix_norm matrix_transpose multi_dot outer tensordot trace vecdot vector_norm",
    home=np.linalg,
)
THROUGH_UFUNCS |= _numpy("polygrid2d polyval2d", home=polynomial)

#: These only move elements, or combine them one by one, which numpy can do on plain object arrays.
REARRANGING = _numpy(
    "append array_split atleast_1d atleast_2d atleast_3d block broadcast_arrays broadcast_to choose column_stack",
    "compress concatenate copy cross delete diag diag_indices_from diagflat diagonal dsplit dstack expand_dims extract",
    "fill_diagonal flip fliplr flipud hsplit hstack insert iscomplex iscomplexobj isreal isrealobj kron",
    "matrix_transpose meshgrid moveaxis ndim pad ravel real repeat reshape resize result_type roll rollaxis rot90",
    "shape size split squeeze stack swapaxes take take_along_axis tile transpose tril tril_indices_from triu",
    "triu_indices_from unstack vsplit vstack",
) | {sliding_window_view}

#: The commonest of those that return a view. They skip `promote`, which would take time for each element.
_VIEWS = _numpy("atleast_1d atleast_2d broadcast_to expand_dims moveaxis ravel reshape squeeze swapaxes transpose")

#: Given an array in place of a list, these dispatch on each of its elements, and so would hand the call back to us.
_STACKING = _numpy("column_stack dstack hstack stack vstack")

#: Given a list of scalars, these make a vector of it.
_LINING_UP = _numpy("hstack stack")

#: These put the integer 0 in an object array, whatever else it holds.
_PADDING = _numpy("diag diagflat pad tril triu")

_COMPARISONS = _numpy("equal greater greater_equal less less_equal not_equal")


def _trace_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    name = name_of(ufunc)
    outs = options.pop("out", (None,) * ufunc.nout)
    dtype, where = options.pop("dtype", None), options.pop("where", True)
    if method == "reduceat":
        inputs, starts = inputs[:1], inputs[1]
    if name.startswith("logical_"):  # np.any and np.all ask for bool
        inputs = (truth(*inputs),) if method == "accumulate" else inputs
    elif dtype is not None:
        inputs = tuple(as_dtype(f"np.{name}", operand, dtype) for operand in inputs)
    for option in ("casting", "subok", "order"):
        options.pop(option, None)
    if unknown := options.keys() - ({"axis", "keepdims", "initial"} if method == "reduce" else {"axis"}):
        raise refused(f"cannot trace np.{name} with {', '.join(sorted(unknown))}=: leave it out")

    rule, axis = RULES.get(f"{name}.{method}"), options.get("axis", 0)
    elementwise = None if ufunc.signature else RULES.get(name)
    if method == "__call__" and name in RULES:
        if where is not True:  # a masked element is often at a pole, and its NaN would make the engine run twice
            inputs = tuple(one if isinstance(one, int | float) else chosen(where, one, True) for one in inputs)
        result = RULES[name](*inputs, **options)
    elif method == "reduce" and rule:
        a, initial = inputs[0], options.get("initial")
        if isinstance(initial, float) and np.size(a) and not are_floats(a):  # numpy converts it to their type
            initial = ufunc.reduce(np.zeros(0, bool if are_conditions(array(a)) else int), initial=initial).item()
        if where is not True:
            a = chosen(indexing.mask_of(where, np.shape(a)), a, _neutral(ufunc, a, initial))
        rule = rule if initial is None else partial(_started, rule, initial)
        result, where = reduced(rule, a, axis, options.get("keepdims", False)), True
    elif method == "reduceat" and (rule := RULES.get(f"{name}.reduce")):
        result = np.moveaxis(indexing.in_segments(rule, rows(array(inputs[0]), axis), starts), -1, axis)
    elif method == "accumulate" and elementwise:
        rule = rule or (partial(running, OP_OF[name]) if name in OP_OF else partial(_stepwise, elementwise))
        result = along(rule, inputs[0], axis)
    elif method == "outer" and elementwise:
        left, right = map(array, inputs)
        result = elementwise(left.reshape(left.shape + (1,) * right.ndim), right)
    elif method == "at" and name in ("add", "subtract", "multiply"):
        return moved(ufunc.at, holder(inputs[0]), inputs[1], array(inputs[2]))
    else:
        raise untraceable(name if method == "__call__" else f"{name}.{method}")
    if ufunc.nout > 1:
        return tuple(_delivered(f"np.{name}", part, out, where) for part, out in zip(result, outs, strict=True))
    return _delivered(f"np.{name}", result, outs[0], where)


def _delivered(name: str, result: Any, out: Any, where: Any) -> Any:
    """Apply the `out=` and `where=` of a call to its result."""
    if where is True:
        return result if out is None else store(result, out)
    if out is None:
        raise refused(
            f"cannot trace {name} with where= and no out=, as numpy leaves the other elements unset: add "
            "out=np.zeros_like(x), or use np.where"
        )
    return store(chosen(indexing.mask_of(where, out.shape), result, out), out)


def _neutral(ufunc: np.ufunc, a: Any, initial: Any) -> Any:
    """What stands in a reduction for the elements that `where=` leaves out."""
    if ufunc.identity is not None:
        return ufunc.identity
    if initial is None:
        raise ValueError(f"np.{ufunc.__name__} has no identity, so a reduction with where= needs initial= too")
    # Copies of `initial` would take shares of a tie with it.
    beaten = {"maximum": -math.inf, "minimum": math.inf, "fmax": math.nan, "fmin": math.nan}
    return beaten.get(name_of(ufunc), initial) if are_floats(a) else initial


def _started(rule: Callable[[np.ndarray], Any], initial: Any, a: np.ndarray) -> Any:
    return rule(prefixed(initial, a))


def _stepwise(rule: Callable[[Any, Any], Any], a: np.ndarray) -> Any:
    return np.stack([*map(array, accumulate(np.moveaxis(a, -1, 0), rule))], -1) if a.size else a.copy()


def _as_compared(*operands: Any) -> tuple[Any, ...]:
    """As numpy does, round a Python float that is compared with float32 data, so that `y == 0.1` can be true."""
    if float not in map(type, operands):
        return operands
    traced = [contents(one).traced for one in operands if type(one) is not float]
    if not traced or traced[0] is None:
        return operands
    return tuple([comparand(traced[0], one) if type(one) is float else one for one in operands])


@lru_cache(maxsize=256)
def _plain_call(ufunc: np.ufunc) -> Callable[..., Any] | None:
    """The rule for a call with one or two operands and no options."""
    rule = RULES.get(name_of(ufunc)) if ufunc.nin <= 2 else None
    return (lambda a, b: rule(*_as_compared(a, b))) if rule and ufunc in _COMPARISONS else rule


def _trace_function(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if (op := NUMPY_OPS.get(function)) and len(args) == op.arity and not options:
        return apply(op.name, *args)
    if function in RULES:
        return _composite(function, *args, **options)
    if function in THROUGH_UFUNCS:
        return wrap(function._implementation(*args, **options))
    if function is np.result_type:  # most of scipy's functions start with it
        refuse_if_hopeless()
    if function in REARRANGING:
        return _rearranged(function, *args, **options)
    raise untraceable(_dotted(function))


def _composite(function: Any, /, *args: Any, out: Any = None, **options: Any) -> Any:
    rule, where = RULES[function], options.pop("where", True) if function is np.clip else True
    try:
        result = rule(*args, **options)
    except TypeError:
        try:
            inspect.signature(rule).bind(*args, **options)
        except TypeError as error:
            known = ", ".join(inspect.signature(rule).parameters)
            raise refused(f"cannot trace this call of {_dotted(function)} ({error}): use only {known}") from None
        raise
    return result if out is None and where is True else _delivered(_dotted(function), result, out, where)


def _rearranged(function: Any, /, *args: Any, **options: Any) -> Any:
    if (dtype := options.pop("dtype", None)) is not None:
        return as_dtype(_dotted(function), _rearranged(function, *args, **options), dtype)
    if function in _STACKING and args and isinstance(args[0], np.ndarray):
        args = (list(args[0]), *args[1:])
    if function in _LINING_UP and len(args) == 1 and not options and _are_scalars(args[0]):
        return promote(array(args[0]))  # numpy would first make an array of each
    try:
        result = moved(function, *args, **options)
    except (IndexError, TypeError) as error:
        if "dtype('O') to dtype('int" in str(error) or "must be an integer array" in str(error):
            raise refused(f"cannot trace this call of {_dotted(function)}: {INDEX_ADVICE}") from error
        raise
    conditions = function in _PADDING and args and are_conditions(array(args[0]))
    return result if function in _VIEWS else promote(result, "b" if conditions else "")


def _are_scalars(items: Any) -> bool:
    return type(items) in (list, tuple) and {Var, float}.issuperset(map(type, items))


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
        is_plain = method == "__call__" and not options and type(inputs[0]) in _USUAL and type(inputs[-1]) in _USUAL
        if is_plain and (rule := _plain_call(ufunc)):
            return rule(*inputs)
        if ufunc in _COMPARISONS:
            inputs = _as_compared(*inputs)
        kinds = {*map(type, (*inputs, *options.get("out", ())))}
        if not kinds <= _USUAL and has_its_own("__array_ufunc__", kinds):
            return NotImplemented
        if kinds <= _USUAL or "out" in options:
            return _trace_ufunc(ufunc, method, inputs, options)
        # The product of an array and a Series is an array.
        sources = [source for source in inputs if ufunc is not np.matmul or np.ndim(source) == 2]
        result = dressed(_trace_ufunc(ufunc, method, inputs, options), sources)
        # That of an np.matrix and a vector is a row.
        return result[None] if ufunc is np.matmul and type(result) is TracedMatrix and result.ndim == 1 else result

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if not _USUAL.issuperset(types) and has_its_own("__array_function__", types):
            return NotImplemented
        return _trace_function(func, args, kwargs)

    astype, clip, mean, round, std, var = map(_method, (np.astype, np.clip, np.mean, np.round, np.std, np.var))


def _operators(name: str, rule: Callable[[Any, Any], Any]) -> tuple[Callable[[Any, Any], Any], ...]:
    """An operator, its reflection and its in-place form. They skip numpy's dispatch, which costs more than they do."""
    of_numpy = [getattr(np.ndarray, f"__{prefix}{name}__") for prefix in ("", "r", "i")]

    def forward(self: Any, other: Any, modulus: None = None) -> Any:
        if type(self) is TracedArray and type(other) in _USUAL and modulus is None:
            return rule(self, other)
        if name == "mul":
            check_product(self, other)
        return of_numpy[0](self, other) if modulus is None else NotImplemented

    def reflected(self: Any, other: Any) -> Any:
        if type(self) is TracedArray and type(other) in _USUAL:
            return rule(other, self)
        if name == "mul" and type(self) is not TracedArray:
            check_product(other, self)
        return of_numpy[1](self, other)

    def in_place(self: Any, other: Any) -> Any:
        if type(self) is TracedArray and type(other) in _USUAL:
            return store(rule(self, other), self)
        return of_numpy[2](self, other)

    return forward, reflected, in_place


def _extreme(ufunc: np.ufunc, of_numpy: Callable[..., Any]) -> Callable[..., Any]:
    rule = RULES[f"{ufunc.__name__}.reduce"]

    def method(self: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *rest: Any, **more: Any) -> Any:
        if rest or more or out is not None or type(self) is not TracedArray:
            return of_numpy(self, axis, out, keepdims, *rest, **more)
        return reduced(rule, self, axis, keepdims)

    return method


class _OfArrays:
    """The methods of TracedArray. ndarray's own would add term by term, or fail without naming themselves."""

    dot, put, take, trace = map(_method, (np.dot, np.put, np.take, np.trace))
    argmax, argmin, argpartition, argsort = map(_refused, ("argmax", "argmin", "argpartition", "argsort"))
    nonzero, partition, searchsorted = map(_refused, ("nonzero", "partition", "searchsorted"))

    real = property(lambda self: self)

    __add__, __radd__, __iadd__ = _operators("add", RULES["add"])
    __sub__, __rsub__, __isub__ = _operators("sub", RULES["subtract"])
    __mul__, __rmul__, __imul__ = _operators("mul", RULES["multiply"])
    __truediv__, __rtruediv__, __itruediv__ = _operators("truediv", RULES["divide"])
    __pow__ = _operators("pow", RULES["power"])[0]
    __matmul__, __rmatmul__ = _operators("matmul", RULES["matmul"])[:2]

    max, min = _extreme(np.maximum, np.ndarray.max), _extreme(np.minimum, np.ndarray.min)

    def sort(self: Any, *args: Any, **options: Any) -> None:
        self[...] = np.sort(self, *args, **options)

    def sum(self: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, **more: Any) -> Any:
        if more or dtype is not None or out is not None or type(self) is not TracedArray:
            return np.add.reduce(self, axis, dtype, out, keepdims=keepdims, **more)
        result = record("sum", self) if axis is None and not keepdims else None
        return reduced(total, self, axis, keepdims) if result is None else result


def _as_array(name: str) -> Callable[..., Any]:
    return lambda self, *args, **options: wrap(getattr(array(self), name)(*args, **options))


class _OfScalars:
    sum, prod, max, min, any, all = map(_as_array, ("sum", "prod", "max", "min", "any", "all"))
    flatten, ravel, reshape = map(_as_array, ("flatten", "ravel", "reshape"))


adopt(_Shared, Var)
adopt(_OfScalars, Var)
adopt(_Shared, TracedArray)
adopt(_OfArrays, TracedArray)
