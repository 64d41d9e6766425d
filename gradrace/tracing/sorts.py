"""Booleans and integers. A graph holds only floats, so each traced value knows the sort that it would have untraced.

A sort is the kind of a numpy dtype: "b", "i", "u" or "f". The tape works out that of each result.
"""

from collections.abc import Callable
from functools import cache, partial
from numbers import Integral
from typing import Any

import numpy as np

from gradrace._rust import Var, record, sorts
from gradrace.graph.ops import OPCODE
from gradrace.tracing.advice import refusal
from gradrace.tracing.notes import notes

BITS_ADVICE = (
    "the bits of an integer cannot be traced, and & | ^ ~ are for conditions: work on the integers before the call, "
    "or name their argument in static= of gr.value_and_grad"
)
_PLAIN = {"b": bool, "i": int, "f": float}


def cast(sort: str, scalar: Any) -> Any:
    """The same number, as another sort."""
    if type(scalar) is Var:
        return scalar._cast(sort)
    return _PLAIN[sort](scalar) if isinstance(scalar, Integral | np.bool_) else scalar


def cast_all(sort: str, array: np.ndarray) -> Any:
    """`cast`, over a plain object array."""
    return _caster(sort)(array)


@cache
def _caster(sort: str) -> np.ufunc:
    return np.frompyfunc(partial(cast, sort), 1, 1)


def counts(array: np.ndarray) -> np.ndarray:
    """An object array for a sum or a product, in which numpy takes booleans as integers."""
    return np.asarray(cast_all("i", array), object) if sorts(array) == "b" else array


def promote(array: np.ndarray, sort: str = "") -> None:
    """Give the elements of an object array one sort. By default it is the widest, as when numpy joins arrays."""
    if len(found := sorts(array)) > 1 and array.flags.writeable:
        array[...] = cast_all(sort or found[-1], array)


def sort_of(scalar: Any) -> str:
    if type(scalar) is Var:
        return scalar._sort
    return "b" if isinstance(scalar, bool | np.bool_) else "i" if isinstance(scalar, Integral) else "f"


def _logic(op: str, plain: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def rule(a: Any, b: Any) -> Any:
        if Var not in (type(a), type(b)):
            return plain(a, b)
        for operand in (a, b):
            if sort_of(operand) not in "iu" or getattr(operand, "_binary", False):
                continue
            if type(operand) is Var and operand._fixed:
                operand._expect(0, 1)
            elif type(operand) is Var or operand not in (0, 1):
                raise refusal(BITS_ADVICE)
        return record(OPCODE[op], (a, b))

    return rule


# On 0 and 1, logic is arithmetic.
both = _logic("mul", lambda a, b: a * b if "f" in sort_of(a) + sort_of(b) else a & b)
either = _logic("maximum", lambda a, b: max(a, b) if "f" in sort_of(a) + sort_of(b) else a | b)


def inverted(a: Any) -> Any:
    """`~a`. A float counts as a condition."""
    if type(a) is not Var:
        return 1.0 - a if sort_of(a) == "f" else np.invert(a)
    notes().sorts_matter |= a._fixed
    if a._range:
        return int(sum(a._range)) - a if a._sort == "u" else -1 - a
    return (1.0 - a)._cast(a._sort)
