"""Hooks: wrappers that replace numpy's functions during a trace, for the calls that numpy does not pass to the tracer.

numpy makes a plain object array of `np.asarray(x)` or `np.array([a, b])`, and can do no more than arithmetic on it. It
also asks each element of `np.logical_and.reduce((a, b))` for its truth, which is how sympy writes `a & b`. Some
libraries know numpy's functions by their identity, so most are wrapped only for a function that failed without that.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from threading import Lock
from traceback import walk_stack
from typing import Any

import numpy as np

from gradrace._rust import Var
from gradrace.libraries import is_library
from gradrace.tracing.array import TracedArray, array, contents, promote, wrap
from gradrace.tracing.elementwise import astype
from gradrace.tracing.foreign import is_pandas
from gradrace.tracing.notes import ACTIVE, notes

#: An object, the name of its attribute, and what makes the wrapper of that.
Hook = tuple[Any, str, Callable[[Any], Any]]


def _traced(a: np.ndarray) -> TracedArray | None:
    if a.dtype != object or contents(a).traced is None:
        return None
    notes().hooked = True
    return a if isinstance(a, TracedArray) else promote(a.view(TracedArray))


def _constructor(position: int, original: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap np.array or its like, whose dtype is at `position`. A library's calls are left alone."""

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
        return wrap(result if dtype is None else astype(result, dtype, copy=False))

    return construct


def _handed_over(arg: Any) -> Any:
    """A traced array, if it is a list or a plain object array that holds traced values."""
    traced = _traced(np.asarray(arg)) if type(arg) in (list, tuple, np.ndarray) else None
    return arg if traced is None else traced


def _of_arrays(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def call(*args: Any, **options: Any) -> Any:
        if ACTIVE.get() is None:
            return original(*args, **options)
        return original(*map(_handed_over, args), **{name: _handed_over(arg) for name, arg in options.items()})

    return call


def _finding_nans(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For the function behind pandas' `isna` and `notna`, which a module may have imported by name.

    pandas' own calls and objects are left to it. `value_and_grad` then checks each call that has a NaN.
    """

    @wraps(original)
    def find(obj: Any) -> Any:
        is_plain = type(obj) in (Var, TracedArray, np.ndarray, list)
        if ACTIVE.get() and (is_plain or is_pandas(obj)) and _holds_traced(obj if is_plain else np.asarray(obj)):
            callers = (frame.f_globals for frame, _ in walk_stack(sys._getframe(1)))
            if is_plain and not is_library(next(names for names in callers if names is not original.__globals__)):
                return np.isnan(array(obj))
            notes().asks_for_nans = True
        return original(obj)

    return find


def _holds_traced(obj: Any) -> bool:
    return np.asarray(obj, object if type(obj) is list else None).dtype == object and contents(obj).traced is not None


def always() -> list[Hook]:
    """The hooks of every trace. These functions do not fail on an object array, but overlook its NaNs."""
    hooks: list[Hook] = [(np, "nan_to_num", _of_arrays)]
    if missing := sys.modules.get("pandas.core.dtypes.missing"):
        hooks.append((missing, "_isna", _finding_nans))
    return hooks


_LINALG = "cholesky det inv lstsq matrix_power pinv qr slogdet solve"

AFTER_A_FAILURE: list[Hook] = [
    *((np, name, partial(_constructor, 1)) for name in ("array", "asarray", "asanyarray", "ascontiguousarray")),
    (np, "full", partial(_constructor, 2)),
    *((ufunc, "reduce", _of_arrays) for ufunc in (np.logical_and, np.logical_or, np.maximum, np.minimum)),
    *((np.linalg, name, _of_arrays) for name in _LINALG.split()),
]

_LOCK = Lock()
#: How many traces need each hook now, and what its owner had in its place.
_USERS: Counter[Hook] = Counter()
_REPLACED: dict[Hook, Any] = {}


@contextmanager
def hooking(hooks: list[Hook]) -> Iterator[None]:
    """Install the hooks for a while. Threads that are not tracing see them too, and get numpy's own behaviour."""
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
