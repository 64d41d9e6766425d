"""The traced array: an ndarray of Vars and numbers, and the ways to apply an op across one."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gradrace._rust import Rule, record, sorts
from gradrace.graph.ops import OPCODE
from gradrace.tracing.notes import notes, refused
from gradrace.tracing.sorts import cast, cast_all, sort_of
from gradrace.tracing.untraced import evaluate
from gradrace.tracing.var import SCALARS, Var

Axis = int | tuple[int, ...] | None

#: The ops that make a boolean of booleans.
_LOGIC = {"add", "mul", "maximum", "minimum", "where"}


class TracedArray(np.ndarray):
    """What a traced function receives. Slicing and reshaping are numpy's own; `dispatch` makes the rest record ops."""

    def __setitem__(self, key: Any, value: Any) -> None:
        np.ndarray.__setitem__(self, key, stored(value, self))


def stored(value: Any, array: np.ndarray) -> Any:
    """A value as an array of traced values takes it in: as the array's own sort."""
    if not array.size:
        return value
    first = array.flat[0]
    if type(first) is Var and first._fixed:
        notes().sorts_matter = True
    if type(first) is float or sort_of(first) == "f" or "f" in (sort := sorts(objects(array))):
        if type(value) is Var or type(value) is float:
            return value if sort_of(value) == "f" else cast("f", value)
        return value if sorts(given := objects(value)) == "f" else cast_all("f", given)
    if not all(sort_of(v) != "f" or (type(v) is not Var and v % 1 == 0) for v in objects(value).flat):
        raise refused(
            "numpy would round this value to store it, as the array holds integers or booleans: make the array with "
            "dtype=float or .astype(float)"
        )
    return value if sort == "b" else cast_all("i", objects(value))


def apply(op: str, *operands: Any) -> Any:
    """One op on scalars: recorded if any of them is traced, else computed."""
    return RULES[op](*operands)


def _declined(op: str, *operands: Any) -> Any:
    scalars = [*map(_unboxed, operands)]
    if Var not in map(type, scalars):
        # An integer here is an element of an array of floats, and must not wrap round.
        exact = (int,) if op in _LOGIC else (int, bool, np.bool_)
        result = evaluate(op, *(float(operand) if type(operand) in exact else operand for operand in operands))
        return result != 0 if op in ("lt", "le") else result
    for operand in scalars:
        if not isinstance(operand, SCALARS):
            raise refused(f"cannot trace a {type(operand).__name__}: use traced values and real numbers")
    return record(OPCODE[op], scalars)


def _unboxed(operand: Any) -> Any:
    return _unboxed(np.ndarray.item(operand)) if isinstance(operand, np.ndarray) and operand.ndim == 0 else operand


#: `apply` for each op.
RULES = {op: Rule(opcode, partial(_declined, op)) for op, opcode in OPCODE.items()}


def elementwise(rule: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """A rule for scalars, broadcast over arrays."""
    for operand in operands:
        if isinstance(operand, np.ndarray) or not isinstance(operand, SCALARS):
            result = _ufunc(rule, len(operands))(*map(objects, operands))
            return result.view(TracedArray) if type(result) is np.ndarray else wrap(result)
    return rule(*operands)


@lru_cache(maxsize=256)
def _ufunc(rule: Callable[..., Any], n_operands: int) -> np.ufunc:
    return np.frompyfunc(rule, n_operands, 1)


def along(rule: Callable[[list[Any]], Any], array: Any, axis: Axis = None, keepdims: bool = False) -> Any:
    """Reduce `axis`, or the whole array, with a rule from a list of scalars to one."""
    array = objects(array)
    if axis is None and not keepdims:
        return wrap(rule(array.ravel().tolist()))
    axes = normalize_axis_tuple(range(array.ndim) if axis is None else axis, array.ndim)
    kept = [i for i in range(array.ndim) if i not in axes]
    shape = [array.shape[i] for i in kept]
    rows = array.transpose(*kept, *axes).reshape(math.prod(shape), math.prod(array.shape[i] for i in axes))
    result = np.fromiter(map(rule, rows.tolist()), object, len(rows)).reshape(shape)
    return wrap(np.expand_dims(result, axes) if keepdims else result)


def map_rows(rule: Rule, array: np.ndarray) -> np.ndarray:
    """`rule(*row)` for each row along the last axis, which is not empty, as a flat object array."""
    width, items = array.shape[-1], iter(array.ravel().tolist())
    return np.fromiter(map(rule, *[items] * width), object, array.size // width)


def objects(array: Any) -> np.ndarray:
    """A plain object array, on which numpy does not call us back."""
    if type(array) is TracedArray:
        return np.asarray(array, object)
    if type(array) is Var:  # numpy is slow to conclude that it is no sequence
        box = np.empty((), object)
        box[()] = array
        return box
    if type(array) is np.ndarray:
        if array.itemsize < 8 and array.dtype.kind == "f":
            notes().plain_epsilon = max(notes().plain_epsilon, float(np.finfo(array.dtype).eps))
    elif type(array) not in (float, int):
        if isinstance(array, Iterator):
            array = list(array)
        elif isinstance(array, np.ndarray) and hasattr(array, "mask"):
            raise refused("cannot trace a masked array: use its .filled(0), or select with gr.where(condition, a, b)")
    return np.asarray(array, object)


def wrap(result: Any) -> Any:
    """Undo `objects` on a result."""
    if isinstance(result, np.ndarray) and result.dtype.kind == "O":
        return result.view(TracedArray) if result.ndim else result[()]
    return type(result)(map(wrap, result)) if type(result) in (list, tuple) else result


def total(terms: Sequence[Any]) -> Any:
    return RULES["sum"](*terms) if terms else 0.0


def log_total_exp(terms: Sequence[Any]) -> Any:
    return RULES["logsumexp"](*terms) if terms else -math.inf


def inner(left: Sequence[Any], right: Sequence[Any]) -> Any:
    if len(left) != len(right):
        raise ValueError(f"a dot product needs equal lengths, not {len(left)} and {len(right)}")
    return apply("dot", *left, *right) if left else 0.0
