"""numpy's elementwise functions that are not one op of the table: comparisons, logic and changes of type."""

from collections.abc import Callable
from functools import partial
from math import log, pi
from typing import Any

import numpy as np

from gradrace.tracing.advice import BITS_ADVICE, refusal
from gradrace.tracing.array import (
    apply,
    are_bits,
    are_floats,
    array,
    cast,
    contents,
    copied,
    is_single,
    moved,
    noted_contents,
    store,
    wrap,
)
from gradrace.tracing.notes import notes, refused
from gradrace.tracing.registry import traces

traces("float_power")(partial(apply, "pow"))
traces("fabs")(lambda a: apply("abs", a if are_floats(a) else cast("f", a)))
traces("logaddexp")(partial(apply, "logsumexp"))
traces("positive")(copied)
traces("conjugate")(lambda a: copied(_counted(a)))
traces("square")(lambda a: apply("mul", number := _counted(a), number))
traces("exp2")(partial(apply, "pow", 2.0))
traces("logaddexp2")(lambda a, b: apply("logsumexp", apply("mul", a, log(2)), apply("mul", b, log(2))) / log(2))
traces("deg2rad", "radians")(partial(apply, "mul", pi / 180))
traces("rad2deg", "degrees")(partial(apply, "mul", 180 / pi))
traces(np.real_if_close)(lambda a, tol=100: a)
traces("greater")(lambda a, b: apply("lt", b, a))
traces("greater_equal")(lambda a, b: apply("le", b, a))
traces("logical_and")(lambda a, b: apply("where", a, truth(b), False))
traces("logical_or")(lambda a, b: apply("where", a, True, truth(b)))
traces("logical_not")(lambda a: apply("where", a, False, True))


def _counted(a: Any) -> Any:
    """Conditions as integers, for a function that numpy does not define on booleans."""
    return cast("i", a) if contents(a).sorts == "b" else a


def truth(a: Any) -> Any:
    return apply("where", a, True, False)


@traces("equal")
def equal(a: Any, b: Any) -> Any:
    return apply("mul", apply("le", a, b), apply("le", b, a))


@traces("not_equal")
def not_equal(a: Any, b: Any) -> Any:
    return cast("b", 1.0 - equal(a, b))


@traces("reciprocal")
def reciprocal(a: Any) -> Any:
    noted_contents(a)  # numpy's reciprocal of an integer is an integer
    return apply("div", 1.0, a)


def _logic(rule: Callable[[Any, Any], Any], bitwise: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """A bitwise operator. It traces only on 0 and 1, where it can be written as arithmetic."""
    if are_bits(a) and are_bits(b):
        return rule(a, b)
    if contents(a).traced is None and contents(b).traced is None:
        return moved(bitwise, a, b)
    raise refusal(BITS_ADVICE)


def _just_one(a: Any, b: Any) -> Any:
    return apply("where", apply("mul", a, b), False, apply("maximum", a, b))


both = traces("bitwise_and")(partial(_logic, partial(apply, "mul"), np.bitwise_and))
either = traces("bitwise_or")(partial(_logic, partial(apply, "maximum"), np.bitwise_or))
just_one = traces("bitwise_xor")(partial(_logic, _just_one, np.bitwise_xor))


@traces("invert")
def inverted(a: Any) -> Any:
    """`~a`. A float counts as a condition."""
    found = noted_contents(a)
    if (sort := found.sorts[-1:] or "f") != "i":
        return cast(sort, 1.0 - a)
    least, most = found.range or (-1, 0)
    return (-1 if least else int(most)) - a


@traces(np.clip, "clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    result = a
    for op, bound in (("maximum", a_min), ("maximum", min), ("minimum", a_max), ("minimum", max)):
        if bound is not None:
            result = apply(op, result, bound)
    return copied(a) if result is a else result


def check_dtype(name: str, dtype: Any) -> None:
    """Refuse a dtype that is not a float. A float changes nothing, as the precision is chosen when compiling."""
    if dtype is not None and np.dtype(dtype).char not in "fdgO":
        raise refused(
            f"cannot trace {name} with dtype {np.dtype(dtype)}, as traced values are floats: leave it out, or round "
            "with np.floor. For integer labels, name their argument in static= of gr.value_and_grad"
        )
    _note_rounding(dtype)


def _note_rounding(dtype: Any) -> None:
    if dtype is not None and np.dtype(dtype).kind == "f":
        notes().epsilon = max(notes().epsilon, float(np.finfo(dtype).eps))


@traces(np.astype)
def astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    found = contents(x) if copy else noted_contents(x)
    if not copy and np.dtype(dtype) == _own_dtype(found):
        return x
    if np.dtype(dtype) == bool:
        return truth(x)
    if np.dtype(dtype) == np.int64 and "f" not in found.sorts:
        notes().sorts_matter = True
        return cast("i", x)
    check_dtype("astype", dtype)
    widens = np.dtype(dtype) == np.float64 and is_single(found)
    if (widens or found.sorts != "f") and np.dtype(dtype).kind == "f":
        return cast("f", x)
    return copied(x) if copy or np.dtype(dtype).kind == "f" else x


def is_narrow(limits: tuple[float, float] | None) -> bool:
    """Whether integers of this range are of another type than int64."""
    return limits is not None and limits[0] > -(2.0**63)


def _own_dtype(found: Any) -> np.dtype:
    """The dtype that an array has untraced, given its contents, if it is one that `astype` takes."""
    if found.sorts == "i":
        return np.dtype(object if is_narrow(found.range) else np.int64)
    return np.dtype({"b": bool, "f": np.float32 if is_single(found) else float}.get(found.sorts, object))


@traces(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, *args: Any, **options: Any) -> Any:
    """Even with a dtype of floats, the result is an object array, so that traced values can be stored in it."""
    if dtype is not None and np.dtype(dtype).kind not in "fO":
        return moved(np.full_like, a, fill_value, dtype, *args, **options)
    _note_rounding(dtype)
    sort = noted_contents(a if dtype is None else 0.0).sorts[-1:] or "f"
    result = array(moved(np.full_like, a, cast(sort, 0), object, *args, **options))
    return wrap(store(truth(fill_value) if sort == "b" else array(fill_value), result))


traces(np.zeros_like, np.empty_like)(lambda a, *args, **options: full_like(a, 0, *args, **options))
traces(np.ones_like)(lambda a, *args, **options: full_like(a, 1, *args, **options))
traces(np.imag)(lambda val: full_like(val, 0))
