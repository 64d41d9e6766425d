"""Run a function on traced inputs, and keep what it did."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradrace._rust import AnotherTrace, Tape
from gradrace.graph import Graph, checked_count, well_formed
from gradrace.tracing.advice import advice_on
from gradrace.tracing.array import SCALARS, TracedArray
from gradrace.tracing.hooks import AFTER_A_FAILURE, always, hooking
from gradrace.tracing.notes import ACTIVE, Notes
from gradrace.tracing.sparse import hook_scipy

#: A float64 holds every integer up to this size.
_EXACT = 2.0**53 - 1


class Sort(NamedTuple):
    """What an argument's elements are untraced: the kind and the item size of a dtype, or numbers of Python's."""

    kind: str = "f"
    itemsize: int = 8
    python: bool = False


def trace(fn: Callable[..., Any], n_inputs: int, n_data: int = 0) -> Graph:
    """The Graph of `fn(x)`, or of `fn(x, data)` if there are data. Both are 1-D arrays of traced values.

    `fn` returns a scalar or an array. It runs once, and once more if that fails. The Graph is a snapshot: it keeps what
    `fn` read from outside its arguments, and any random draw. What cannot be traced, such as a branch on a traced
    value, raises a TypeError.
    """
    n_inputs, n_data = checked_count("n_inputs", n_inputs), checked_count("n_data", n_data)
    return trace_with_notes(fn, [(n_inputs, Sort()), (n_data, Sort())][: 2 if n_data else 1])[0]


def trace_with_notes(fn: Callable[..., Any], parts: Sequence[tuple[int, Sort]]) -> tuple[Graph, Notes]:
    """`fn` gets a flat array for each part, of its size and sort. The first is the inputs, and the rest are data.

    If `fn` fails, it is tried once more with the hooks of `hooks.py` in place.
    """
    had_sparse = hook_scipy()
    try:
        with hooking(always()):
            return _trace(fn, parts, Notes())
    except AnotherTrace:
        raise
    except (TypeError, ValueError) as error:
        # If the function itself imported scipy.sparse, its products may have failed for want of the hook.
        failure, notes = error, Notes(hooked=not had_sparse and hook_scipy())
        if not notes.hooked and not isinstance(error, TypeError):
            raise
    try:
        with hooking(always() + AFTER_A_FAILURE):
            traced = _trace(fn, parts, notes)
        if notes.hooked:
            return traced
    except Exception as error:
        if notes.hooked or isinstance(error, AnotherTrace):
            raise
    raise failure  # no hook had a part in the second try, so it tells nothing new


def _trace(fn: Callable[..., Any], parts: Sequence[tuple[int, Sort]], notes: Notes) -> tuple[Graph, Notes]:
    tape, given, start = Tape(sum(size for size, _ in parts)), [], 0
    inexact = []
    for k, (size, sort) in enumerate(parts):
        given.append(tape.inputs(TracedArray, (start, size), (sort.kind, sort.itemsize), k > 0, sort.python))
        if sort.kind in "iu" and sort.itemsize == 8:
            inexact.append(range(start, start + size))
        start += size
    shape, scalars = flattened(_run(fn, given, notes, tape))
    *arrays, outputs = tape.graph(scalars)
    notes.sorts_matter, python, epsilon, notes.limits = tape.types([sort[:2] for _, sort in parts], notes.sorts_matter)
    notes.epsilon = max(notes.epsilon, epsilon, notes.plain_epsilon * python)
    if notes.sorts_matter:
        notes.limits += [(number, -_EXACT, _EXACT) for numbers in inexact for number in numbers]
    return well_formed(parts[0][0], start - parts[0][0], arrays, outputs, shape), notes


def _run(fn: Callable[..., Any], given: list[TracedArray], notes: Notes, tape: Tape) -> Any:
    token, notes.tape = ACTIVE.set(notes), tape
    try:
        returned = fn(*given)
        caught = notes.caught()
    except Exception as error:
        if not isinstance(error, AnotherTrace) and (advice := advice_on(error)):
            raise TypeError(advice if str(error) in advice else f"{advice} (the error was: {error})") from error
        raise
    finally:
        ACTIVE.reset(token)
        notes.refusals.clear()
        notes.tape = None
    if caught:
        raise TypeError(
            f"{caught}. The function caught this error, which it does not meet untraced, so it still counts"
        ) from caught
    return returned


def flattened(returned: Any) -> tuple[tuple[int, ...], list[Any]]:
    """The shape and the scalars of what a function has returned."""
    if isinstance(returned, SCALARS):
        return (), [returned]
    array = np.asarray(returned, object)
    if not array.size:
        raise ValueError(f"the function must return at least one value, not shape {array.shape}")
    scalars = [item.item() if isinstance(item, np.ndarray) and not item.ndim else item for item in array.flat]
    for item in scalars:
        if isinstance(item, np.ndarray | list | tuple):
            raise ValueError("the function must return one array, not several of different shapes: join them")
        if not isinstance(item, SCALARS):
            raise TypeError(f"the function must return a traced value or a number, not {type(item).__name__}")
    return array.shape, scalars
