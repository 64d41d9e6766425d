"""Wrappers for the calls that numpy does not hand over, which stand in its place for the length of a trace.

numpy makes a plain object array of `np.asarray(x)` or `np.array([a, b])`, and can do no more than arithmetic on it. It
also asks each element of `np.logical_and.reduce((a, b))` for its truth, which is how sympy writes `a & b`. Some
libraries know numpy's functions by their identity, so these are wrapped only for a function that failed without that.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from threading import Lock
from typing import Any

import numpy as np

from gradrace.libraries import is_library
from gradrace.tracing.array import TracedArray, contents, promote, wrap
from gradrace.tracing.elementwise import astype
from gradrace.tracing.notes import ACTIVE, notes

#: An object, the name of its attribute, and what makes the wrapper of that.
Hook = tuple[Any, str, Callable[[Any], Any]]


def _traced(a: np.ndarray) -> TracedArray | None:
    if a.dtype != object or contents(a).traced is None:
        return None
    notes().hooked = True
    return a if isinstance(a, TracedArray) else promote(a.view(TracedArray))


def _constructor(position: int, original: Callable[..., Any]) -> Callable[..., Any]:
    """`position` is that of its dtype. Only the user's calls change, as a library's expect what they ask for."""

    @wraps(original)
    def construct(*args: Any, **options: Any) -> Any:
        if ACTIVE.get() is None or is_library(sys._getframe(1).f_globals):
            return original(*args, **options)
        dtype = args[position] if len(args) > position else options.get("dtype")
        untyped = {name: option for name, option in options.items() if name != "dtype"}
        try:
            result = _traced(original(*args[:position], **untyped))
        except ValueError:  # ragged, which only a dtype of objects or records allows
            result = None
        if result is None:
            return original(*args, **options)
        return wrap(result if dtype is None else astype(result, dtype, copy=np.dtype(dtype).char not in "dO"))

    return construct


def _of_an_array(original: Callable[..., Any]) -> Callable[..., Any]:
    """Its first argument becomes a traced array, if it holds traced values."""

    @wraps(original)
    def call(*args: Any, **options: Any) -> Any:
        if args and ACTIVE.get() and type(args[0]) in (list, tuple, np.ndarray):
            traced = _traced(np.asarray(args[0]))
            args = args if traced is None else (traced, *args[1:])
        return original(*args, **options)

    return call


#: This one would not fail on a plain object array, but leave its NaNs in it.
ALWAYS: list[Hook] = [(np, "nan_to_num", _of_an_array)]

AFTER_A_FAILURE: list[Hook] = [
    *ALWAYS,
    *((np, name, partial(_constructor, 1)) for name in ("array", "asarray", "asanyarray", "ascontiguousarray")),
    (np, "full", partial(_constructor, 2)),
    *((ufunc, "reduce", _of_an_array) for ufunc in (np.logical_and, np.logical_or, np.maximum, np.minimum)),
]

_LOCK = Lock()
#: How many traces need each hook now, and what its owner had in its place.
_USERS: Counter[Hook] = Counter()
_REPLACED: dict[Hook, Any] = {}


@contextmanager
def hooking(hooks: list[Hook]) -> Iterator[None]:
    """Other threads meet the wrappers meanwhile, which for them only call numpy's own."""
    with _LOCK:
        for hook in hooks:
            owner, name, wrapped = hook
            if not _USERS[hook]:
                _REPLACED[hook] = vars(owner).get(name)
                setattr(owner, name, wrapped(getattr(owner, name)))
            _USERS[hook] += 1
    try:
        yield
    finally:
        with _LOCK:
            for hook in hooks:
                owner, name, _ = hook
                _USERS[hook] -= 1
                if not _USERS[hook]:
                    setattr(owner, name, own) if (own := _REPLACED.pop(hook)) else delattr(owner, name)
