"""The traced array, and the primitives in which every function on it is written.

The array holds an object for each element: a Var, which is *traced*, or an ordinary number, which is *plain*. The rest
of the package takes views of `array(a)`, and records with `apply` (an op for each element), `across` (an op for each
row) and `running` (a scan along each row). Each is one native call. An op of plain operands is computed instead.

A graph holds only floats, so each element knows its *sort*: the kind of dtype, "b", "i" or "f", that it has when the
function runs untraced. An element of sort "b" is called a *condition*.
"""

import math
from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gradrace import _rust
from gradrace._rust import Recorder, Var, first, listed
from gradrace.graph.ops import ARITY, OPCODE, OPS
from gradrace.tracing.notes import notes, refused
from gradrace.tracing.untraced import evaluate_rows

Axis = int | tuple[int, ...] | None

SCALARS = (Var, float, int, Real, np.bool_)

#: What each op makes of an empty row.
_IDENTITIES = {"sum": 0.0, "dot": 0.0, "logsumexp": -math.inf}


class TracedArray(np.ndarray):
    """What a traced function receives. Slicing and reshaping are numpy's own; `dispatch` makes the rest record ops."""

    def __setitem__(self, key: Any, value: Any) -> None:
        np.ndarray.__setitem__(self, key, _stored(value, self))

    def fill(self, value: Any) -> None:
        self[...] = _unboxed(value)

    def item(self, *args: Any) -> Any:
        return listed(_objects(self).item(*args))

    def tolist(self) -> Any:
        return listed(self)


def _unboxed(element: Any) -> Any:
    """The scalar inside an array that has no axes. Anything that is not a real number is refused."""
    while isinstance(element, np.ndarray) and not element.ndim:
        element = np.ndarray.item(element)
    if not isinstance(element, SCALARS):
        raise refused(f"cannot trace a {type(element).__name__}: use traced values and real numbers")
    return element


_TRACED, _OBJECT = (TracedArray, Var), np.dtype(object)

#: Native code takes these as they are.
_NATIVE = {TracedArray, Var, float, int, bool, np.float64}


def array(a: Any) -> np.ndarray:
    """Anything like an array, as a TracedArray. A plain array of real numbers stays one."""
    if type(a) is TracedArray:
        return a
    if type(a) is np.ndarray and a.dtype.kind in "fiub":
        if a.itemsize < 8 and a.dtype.kind == "f":
            notes().plain_epsilon = max(notes().plain_epsilon, float(np.finfo(a.dtype).eps))
        return a
    if type(a) is Var:  # numpy is slow to conclude that it is no sequence
        box = np.empty((), object)
        box[()] = a
        return box.view(TracedArray)
    if isinstance(a, np.ndarray) and hasattr(a, "mask"):
        raise refused("cannot trace a masked array: use its .filled(0), or select with gr.where(condition, a, b)")
    return np.asarray(list(a) if isinstance(a, Iterator) else a, object).view(TracedArray)


def _computed(opcode: int, terms: np.ndarray) -> Any:
    return evaluate_rows(OPS[opcode], terms)


_RECORDER = Recorder(dict(OPCODE), [ARITY[op] for op in OPS], TracedArray, array, _unboxed, _computed)

apply, running, record, record_dot = _RECORDER.apply, _RECORDER.running, _RECORDER.record, _RECORDER.record_dot


def across(op: str, *arrays: np.ndarray) -> Any:
    """An op for each row along the last axis. Several arrays join their rows, and broadcast their other axes."""
    if not arrays[0].shape[-1]:
        arrays = tuple(prefixed(_IDENTITIES[op], a) for a in arrays)
    return _RECORDER.across(op, arrays)


def product(a: np.ndarray, b: np.ndarray) -> Any:
    """The dot products of `a @ b`, whose shapes fit."""
    if not a.shape[-1]:
        a, b = prefixed(0.0, a), prefixed(0.0, b.mT).mT if b.ndim > 1 else prefixed(0.0, b)
    return _RECORDER.product(a, b)


def rows(a: np.ndarray, axis: Axis) -> np.ndarray:
    """The array with `axis`, or all its axes, merged into a last one."""
    if axis is None:
        return a.ravel()
    if type(axis) is int:
        axis = normalize_axis_index(axis, ndim := a.ndim)
        return a if axis == ndim - 1 else a.T if ndim == 2 else a.transpose(*range(axis), *range(axis + 1, ndim), axis)
    if len(axes := normalize_axis_tuple(axis, a.ndim)) == 1:
        return rows(a, axes[0])
    kept = [i for i in range(a.ndim) if i not in axes]
    return a.transpose((*kept, *axes)).reshape(*(a.shape[i] for i in kept), math.prod(a.shape[i] for i in axes))


def reduced(rule: Callable[[np.ndarray], Any], a: Any, axis: Axis = None, keepdims: bool = False) -> Any:
    """Reduce `axis` with a rule that reduces the last axis."""
    a = array(a)
    result = rule(rows(a, axis))
    if axis is not None and type(result) is TracedArray and result.ndim > 1 and a.size and not a.flags.c_contiguous:
        gone = axes_of(axis, a.ndim)
        result = _in_order_of(a[tuple(0 if i in gone else slice(None) for i in range(a.ndim))], result)
    if keepdims and (shape := [*a.shape]):
        for i in axes_of(axis, len(shape)):
            shape[i] = 1
        return array(result).reshape(shape)
    return result


def axes_of(axis: Axis, ndim: int) -> tuple[int, ...]:
    if type(axis) is int:
        return (normalize_axis_index(axis, ndim),)
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def _in_order_of(a: np.ndarray, result: Any) -> Any:
    """The result, laid out in memory like `a`. As in numpy, the layout decides whether `ravel` gives a view."""
    laid_out = np.empty_like(np.asarray(a), result.dtype)
    laid_out[...] = result
    return wrap(laid_out)


def along(rule: Callable[[np.ndarray], Any], a: Any, axis: int) -> Any:
    """Change `axis` with a rule that changes the last axis."""
    result = rule(lines := rows(a := array(a), axis))
    return result if lines is a and a.flags.c_contiguous else _in_order_of(a, np.moveaxis(result, -1, axis))


def prefixed(head: Any, a: np.ndarray) -> np.ndarray:
    """The array with a scalar before each row."""
    result = np.empty((*a.shape[:-1], a.shape[-1] + 1), object)
    result[..., :1], result[..., 1:] = _objects(head), a
    return result.view(TracedArray)


def copied(a: Any) -> Any:
    """A copy that can hold traced values. An array with no axes gives its element."""
    return wrap(_objects(a).copy("K"))


def contents(a: Any) -> _rust.Contents:
    """What an array holds: its sorts, its first traced element, whether it has data, and its integers' range."""
    return _rust.contents(a if type(a) in _NATIVE else _objects(a))


def noted_contents(a: Any) -> _rust.Contents:
    """`contents`, for a rule that goes by the sorts. If those come from data, the trace notes that they matter."""
    found = contents(a)
    notes().sorts_matter |= found.data
    return found


def is_single(found: _rust.Contents) -> bool:
    """Whether these are float32 data, or are computed from such data alone."""
    return found.traced is not None and found.traced._single


def plain(a: Any) -> np.ndarray | None:
    """Its numbers as an ordinary array, if none of them is traced."""
    if type(a := array(a)) is np.ndarray:
        return a
    return np.array(_objects(a).tolist()).reshape(a.shape) if contents(a).traced is None else None


def stand_in(a: Any) -> Any:
    """Plain numbers in place of an argument, on which numpy can check a call and find the shape of the result."""
    if a is None:
        return None
    return np.broadcast_to(1.0, array(a).shape) if (numbers := plain(a)) is None else numbers


def chosen(condition: Any, then: Any, otherwise: Any) -> Any:
    """`np.where`, which records nothing for a plain condition."""
    if (mask := plain(condition)) is None:
        return apply("where", condition, then, otherwise)
    return promote(wrap(np.where(mask, _objects(then), _objects(otherwise))))


def are_floats(a: Any) -> bool:
    return "f" in noted_contents(a).sorts


def are_conditions(a: np.ndarray) -> bool:
    return first(a)[0] == "b" and noted_contents(a).sorts == "b"


def are_bits(a: Any) -> bool:
    """Whether its integers can be taken for conditions. Each call then checks that the data's integers are 0 or 1."""
    return _rust.expect_bits(a if type(a) in _NATIVE else _objects(a))


def cast(sort: str, a: Any) -> Any:
    """The same numbers, as another sort."""
    result = _RECORDER.cast(sort, a if type(a) in _NATIVE else _objects(a))
    return _in_order_of(a, result) if isinstance(a, np.ndarray) and not a.flags.c_contiguous else result


def store(value: Any, out: Any) -> Any:
    """`out[...] = value`, where `out` may be a plain object array."""
    holder(out)[...] = _stored(value, out)
    return out


def holder(out: Any) -> np.ndarray:
    """A plain view of the object array `out`, so that writing to it converts nothing."""
    if not isinstance(out, np.ndarray) or out.dtype.kind != "O":
        raise refused(
            "an array of floats cannot hold traced values: write `a = a + x` for `a += x`, "
            "or start from np.zeros_like(x)"
        )
    return _objects(out)


def _stored(value: Any, out: np.ndarray) -> Any:
    """The value converted to the sort of `out`, as numpy converts what is assigned to an array."""
    if not out.size:
        return value
    sort, is_data = first(out)
    if is_data:
        notes().sorts_matter = True
    if sort == "f" and type(value) is Var and value._sort == "f":
        return value
    given = contents(value)
    if sort == "f" or "f" in (sort := contents(out).sorts):
        return value if given.sorts == "f" else cast("f", value)
    if "f" in given.sorts and (given.traced is not None or np.any(_objects(value) % 1)):
        raise refused(
            "numpy would round this value to store it, as the array holds integers or booleans: make the array with "
            "dtype=float or .astype(float)"
        )
    if sort == "b":
        return value if given.sorts == "b" else array(value) != 0
    return cast("i", value)


def moved(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """Call a numpy function that only moves elements about. numpy can do that itself, on plain object arrays."""
    if options:
        options = {key: _unwrapped(arg) for key, arg in options.items()}
    return wrap(function(*map(_unwrapped, args), **options))


def promote(a: Any, sort: str = "") -> Any:
    """Give the elements of a TracedArray one sort. By default it is the widest, as when numpy joins arrays."""
    if type(a) is TracedArray and len((found := contents(a)).sorts) > 1 and a.flags.writeable:
        notes().sorts_matter |= found.data
        _objects(a)[...] = cast(sort or found.sorts[-1], a)
    return a


def wrap(result: Any) -> Any:
    """A result with its object arrays as TracedArrays, or as scalars if they have no axes."""
    if isinstance(result, np.ndarray) and result.dtype.kind == "O":
        return result.view(TracedArray) if result.ndim else result[()]
    return type(result)(map(wrap, result)) if type(result) in (list, tuple) else result


def _unwrapped(arg: Any) -> Any:
    if isinstance(arg, _TRACED):
        return _objects(arg)
    if isinstance(arg, (list, tuple)):
        return [*map(_unwrapped, arg)] if isinstance(arg, list) else (*map(_unwrapped, arg),)
    return arg


def _objects(a: Any) -> np.ndarray:
    """A plain object array, on which numpy does not call us back."""
    return np.asarray(a if type(a) is TracedArray else array(a), _OBJECT)
