"""Arguments that may be traced or plain. Plain ones stay numpy's floats, so what depends on them alone costs no ops."""

from typing import Any

import numpy as np

from gradrace.tracing.array import TracedArray, apply, array, cast, contents, moved, wrap
from gradrace.tracing.functions import where
from gradrace.tracing.var import Var


def floats(a: Any) -> Any:
    """A copy of anything like an array, as float64. Integers would wrap round, and booleans cannot be subtracted."""
    if type(a) in (float, int, np.float64):
        return np.float64(a)
    if type(a := array(a)) is TracedArray:
        if contents(a).traced is not None:
            return wrap(cast("f", a))
        a = apply("mul", a, 1.0)  # this refuses None and text, which numpy would convert
    return np.array(a, float)[()]


def is_traced(a: Any) -> bool:
    return isinstance(a, Var | TracedArray)


def is_just(a: Any, number: float) -> bool:
    """Whether it is this plain scalar."""
    return isinstance(a, float | int | np.bool_) and bool(a == number)


def select(condition: Any, then: Any, otherwise: Any) -> Any:
    """`where`, which records nothing for a plain condition."""
    if is_traced(condition):
        return where(condition, then, otherwise)
    result = moved(np.where, condition, then, otherwise)
    return result if is_traced(result) else np.asarray(result, float)[()]
