"""A sampler makes one kind of call over and over. With trees, to recognise it is quicker than to build a `Call`."""

import weakref
from collections import deque
from typing import Any

import numpy as np

from gradrace.compiled.backend import Floats
from gradrace.function import trees
from gradrace.function.arguments import Call
from gradrace.function.sharing import twins
from gradrace.function.statics import Statics
from gradrace.function.trace import Trace

_SIMPLE = {np.ndarray, float, np.float64, int}
_NOTHING = np.empty(0)


def _seen(x: Any, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[list[Any], list[Any]]:
    """The leaves of all arguments, and all else that decides how a `Call` reads them, but for the static values."""
    leaves, spec = trees.flatten_known((x, *args, *map(named.get, sorted(named))) if named else (x, *args))
    looks = [(leaf.shape, leaf.strides, leaf.dtype) if type(leaf) is np.ndarray else type(leaf) for leaf in leaves]
    return leaves, [spec, looks, *named]


def _joined(parts: list[Any]) -> Floats:
    return np.concatenate(parts, axis=None, dtype=float) if parts else _NOTHING


class _Repeat:
    """The calls that look like one which has run. It keeps neither that call's arrays nor its trace alive."""

    def __init__(self, call: Call, leaves: list[Any], looks: list[Any], trace: Trace) -> None:
        self.looks, self.trace = looks, weakref.ref(trace)
        self.keys = [(k, leaf, call.keys[leaf]) for k, leaf in enumerate(leaves) if leaf in call.keys]
        arrays = [k for k, leaf in enumerate(leaves) if leaf in call.arrays]
        self.inputs, self.data = arrays[: len(call.inputs)], arrays[len(call.inputs) :]
        self.like_x = call.structure(()).filled
        self.twins = twins(dict(enumerate(call.given[leaf] for leaf in leaves))) if trace.compares_objects else None


class Repeats:
    """The last few kinds of call that had trees of plain arrays and numbers, in float64."""

    def __init__(self, statics: Statics) -> None:
        self._statics = statics
        self.known: deque[_Repeat] = deque(maxlen=4)

    def note(self, call: Call, trace: Trace, x: Any, args: tuple[Any, ...], named: dict[str, Any]) -> None:
        if call.dtype != float or trace.aux or trace.foreign or trace.changed or not trace.settled or not call.inputs:
            return
        given = [call.given[leaf] for leaf in call.arrays]
        if call.foreign or not all(type(value) in _SIMPLE and np.asarray(value).dtype != object for value in given):
            return
        opened = {param for param, _ in call.trees.values()}
        leaves = [leaf for leaf in call.given if leaf not in opened]
        values, looks = _seen(x, args, named)
        if [*map(id, values)] == [id(call.given[leaf]) for leaf in leaves]:  # unless a list or the like is static
            self.known.appendleft(_Repeat(call, leaves, looks, trace))

    def run(self, x: Any, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[float, Any] | None:
        """The value and the gradient, if the call is of a known kind and needs no check."""
        leaves, looks = _seen(x, args, named)
        for repeat in (*self.known,):
            if repeat.looks != looks or not (trace := repeat.trace()):
                continue
            if repeat.keys and any(self._statics.key(leaf, leaves[k]) != key for k, leaf, key in repeat.keys):
                continue
            if repeat.twins is not None and repeat.twins != twins(dict(enumerate(leaves))):
                continue
            if trace.serves_again(data := _joined([leaves[k] for k in repeat.data])):
                value, grad = trace.compiled(_joined([leaves[k] for k in repeat.inputs]), data)  # type: ignore[misc]
                return value, repeat.like_x(grad)
        return None
