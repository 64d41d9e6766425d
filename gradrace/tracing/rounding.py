"""Rounding and remainders, which land on the same step as numpy's."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from gradrace.tracing.array import (
    apply,
    are_floats,
    array,
    cast,
    chosen,
    contents,
    copied,
    is_single,
    noted_contents,
    wrap,
)
from gradrace.tracing.elementwise import is_narrow
from gradrace.tracing.notes import notes, refused
from gradrace.tracing.registry import traces


def _of_floats(rule: Callable[..., Any]) -> Callable[..., Any]:
    """Apply a rounding rule only to floats, as integers are whole already."""

    @wraps(rule)
    def rounded(a: Any) -> Any:
        return rule(a) if are_floats(a) else copied(a)

    return rounded


def _up_if(condition: Any, whole: Any) -> Any:
    """`whole + 1` where the condition holds. It is written so that -1 goes up to -0.0, as in numpy."""
    return apply("where", condition, -(-1 - whole), whole)


@traces("ceil")
@_of_floats
def ceil(a: Any) -> Any:
    whole = apply("floor", a)
    return _up_if(apply("lt", whole, a), whole)


@traces("trunc", np.fix)
@_of_floats
def trunc(a: Any) -> Any:
    whole = apply("floor", a)
    return _up_if(apply("lt", whole, apply("minimum", a, 0.0)), whole)


@traces("rint")
def rint(a: Any) -> Any:
    """A half goes to the even side."""
    whole = apply("floor", a) * 1.0
    wide = cast("f", whole)  # half of it is exact in float32 too, so there is no need to refuse its floor
    rest, is_odd = apply("sub", a, whole), wide - 2 * apply("floor", 0.5 * wide)
    return _up_if(apply("where", is_odd, rest >= 0.5, rest > 0.5), whole)


@traces(np.round, np.around)
def around(a: Any, decimals: int = 0) -> Any:
    found, scale = noted_contents(a), 10.0 ** abs(decimals)
    if decimals < 0:
        return cast("f" if "f" in found.sorts else "i", rint(apply("div", a, scale)) * scale)
    if found.sorts == "i":
        return copied(a)
    return rint(apply("mul", a, scale)) / scale if decimals else rint(a)


def _dividing(rule: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Make a rule of division give integers for integers, with 0 for a divisor of 0, and refuse narrow data."""

    @wraps(rule)
    def divided(a: Any, b: Any) -> Any:
        found = [contents(a), contents(b)]
        traced = [one for one in found if one.traced is not None]
        are_data, are_whole = all(one.data for one in traced), all("f" not in one.sorts for one in found)
        notes().sorts_matter |= are_data
        if are_data and any(is_single(one) or (are_whole and is_narrow(one.range)) for one in traced):
            raise refused(
                "cannot trace a remainder or // of data that are float32, unsigned or narrow integers, as a trace does "
                "not round or wrap as they do: compute it before the call, or convert with .astype(float) or (int)"
            )
        result = rule(wrap(array(a)), wrap(array(b)))
        return cast("i", chosen(b, result, 0)) if are_whole else result

    return divided


@traces("remainder")
@_dividing
def remainder(a: Any, b: Any) -> Any:
    return apply("remainder", a, b)


@traces("fmod")
@_dividing
def fmod(a: Any, b: Any) -> Any:
    """Its sign is that of `a`."""
    return apply("remainder", a, apply("mul", apply("where", apply("lt", a, 0), -1.0, 1.0), apply("abs", b)))


@traces("floor_divide")
@_dividing
def floor_divide(a: Any, b: Any) -> Any:
    """Not `floor(a / b)`, whose quotient may round up to the next step."""
    quotient = apply("div", apply("sub", a, apply("where", b, apply("remainder", a, b), 0.0)), b)
    whole = apply("floor", quotient)
    whole = _up_if(quotient - whole > 0.5, whole)
    return apply("where", whole, whole, apply("floor", apply("mul", apply("div", a, b), 0.0)))  # a zero has their sign


traces("divmod")(lambda a, b: (floor_divide(a, b), remainder(a, b)))
traces("modf")(lambda a: (apply("sub", a, whole := trunc(a) * 1.0), whole))
