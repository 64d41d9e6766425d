"""How a call's arguments divide into the input, data, and static values."""

import inspect
import math
from collections.abc import Callable, Collection, Hashable, Iterable
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gradrace.compiled import floats, numbers, strangers
from gradrace.compiled.backend import Floats
from gradrace.function.statics import Statics
from gradrace.function.strides import Steps, laid_out, overlap, steps_of
from gradrace.graph import Graph
from gradrace.tracing.foreign import dressed, is_pandas
from gradrace.tracing.notes import Notes
from gradrace.tracing.tracer import Sort, trace_with_notes

#: An argument's position, or its name if it was given by keyword.
Param = int | str
Shape = tuple[int, ...]
Names = Param | Iterable[Param]
#: The arguments that have a first axis which the function does not see.
Rows = Collection[Param]

_DOUBLE = np.dtype(float)
_PYTHON = {float: Sort("f", 8, True), int: Sort("i", 8, True), bool: Sort("b", 1, True)}


def params(fn: Callable[..., Any], names: Names, what: str) -> frozenset[Param]:
    """Every position and keyword by which the arguments of these names or positions can be given."""
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    named = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    kinds = {p.kind for p in parameters}
    any_name = not parameters or inspect.Parameter.VAR_KEYWORD in kinds
    any_position = not parameters or inspect.Parameter.VAR_POSITIONAL in kinds
    found: set[Param] = set()
    for name in [names] if isinstance(names, int | str) else names:
        if name in positional or name in range(len(positional)):
            position = positional.index(name) if isinstance(name, str) else name
            found |= {position, positional[position]}
        elif (any_name or name in named) if isinstance(name, str) else (any_position and name >= 0):
            found.add(name)
        else:
            raise ValueError(f"{what}= names {name!r}, and the function's arguments are {', '.join(named)}")
    return frozenset(found)


def refuse_two_meanings(fn: Callable[..., Any], n_positional: int, method: str, **keywords: Any) -> None:
    """Refuse a keyword that was given to a method of ours, if the function would take it too."""
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):
        return
    for position, p in enumerate(parameters):
        is_open = p.kind is p.KEYWORD_ONLY or (p.kind is p.POSITIONAL_OR_KEYWORD and position >= n_positional)
        if is_open and keywords.get(p.name) is not None:
            raise TypeError(
                f"{p.name}= has two meanings here, as both {method} and the function take it: give the function its "
                f"own {p.name} by position, or wrap it in a function that has no such argument"
            )


class Layout(NamedTuple):
    """What a trace of any function depends on."""

    shape: Shape
    #: For each later argument in order: its position or keyword, and its shape if it is data, else None and its key.
    later: tuple[tuple[Param, Shape | None, Hashable], ...]
    #: What tells arguments that are no plain arrays from those that are.
    foreign: tuple[Hashable, ...]
    #: The arguments that the function does not see in C order.
    steps: tuple[tuple[Param, Steps], ...]


class Call:
    """The arguments of one call."""

    def __init__(
        self, dtype: np.dtype[Any], statics: Statics, x: ArrayLike, args: tuple[Any, ...], named: dict[str, Any]
    ) -> None:
        self.dtype = dtype
        self.given: dict[Param, Any] = {0: x}
        self.given.update(enumerate(args, 1))
        self.given.update(sorted(named.items()))
        #: The first argument and the data, in the dtype.
        self.arrays: dict[Param, Floats] = {}
        #: The keys of the others.
        self.keys: dict[Param, Hashable] = {}
        #: The sorts of the arrays that were not given as numpy's float64.
        self.sorts: dict[Param, Sort] = {}
        #: The types in those that have ways of their own.
        self.foreign: dict[Param, frozenset[type]] = {}
        #: The arrays that were not given in C order, as they were.
        self.strided: dict[Param, NDArray[Any]] = {}
        for param, value in self.given.items():
            if param and (value is None or param in statics.params):
                self.keys[param] = statics.key(param, value)
            elif type(value) is np.ndarray and value.dtype == _DOUBLE and value.ndim:
                array = self.arrays[param] = floats(value, dtype)
                if array is not value and not value.flags.c_contiguous:
                    self.strided[param] = value
            elif type(value) in _PYTHON:
                self.arrays[param] = floats(np.array(value, float), dtype)
                self.sorts[param] = _PYTHON[type(value) if param else float]
            else:
                self._convert(param, value)

    def _convert(self, param: Param, value: Any) -> None:
        try:
            array = numbers(value)
        except (TypeError, ValueError) as error:
            if not param:
                raise
            advice = f"if it is no array of numbers, name it in static=, as in static=[{param!r}]"
            raise TypeError(f"argument {param!r} cannot be data ({error}): {advice}") from None
        self.arrays[param] = floats(array, self.dtype)
        if not array.flags.c_contiguous:
            self.strided[param] = array
        if param and (array.dtype.kind != "f" or array.itemsize < 8):
            self.sorts[param] = Sort(array.dtype.kind, array.itemsize)
        kinds = frozenset(type(part) for part in strangers(value) if hasattr(part, "__array_ufunc__"))
        if kinds or (type(value) is np.ndarray and not value.ndim):
            self.foreign[param] = kinds

    def types(self) -> tuple[dict[Param, Sort], list[bool]]:
        """What `isinstance` and `is True` can tell of the arrays."""
        return self.sorts, [self.given[param] for param in self.sorts if type(self.given[param]) is bool]

    def shape(self, param: Param, rows: Rows) -> Shape:
        return self.arrays[param].shape[param in rows :]

    def steps(self, param: Param, rows: Rows) -> Steps:
        return steps_of(self.strided[param], param in rows) if param in self.strided else ()

    def layout(self, rows: Rows) -> Layout:
        later = [
            (param, None, self.keys[param]) if param in self.keys else (param, self.shape(param, rows), None)
            for param in self.given
            if param
        ]
        steps = tuple((p, found) for p in self.strided if (found := self.steps(p, rows))) if self.strided else ()
        return Layout(self.shape(0, rows), tuple(later), self._foreign(rows) if self.foreign else (), steps)

    def _foreign(self, rows: Rows) -> tuple[Hashable, ...]:
        """pandas skips NaNs, and aligns its operands, so this tells which have a NaN and which labels are equal."""
        whole = [(param, kinds) for param, kinds in self.foreign.items() if param not in rows]
        labels = self.labels(rows)
        equal = [next(k for k, other in enumerate(labels) if other.equals(axis)) for axis in labels]
        return *whole, *equal, *(bool(np.isnan(self.arrays[param]).any()) for param, kinds in whole if kinds)

    def labels(self, rows: Rows) -> list[Any]:
        """The axes of the arguments that the function gets from pandas."""
        parts = [part for param in self.foreign if param not in rows for part in strangers(self.given[param])]
        return [axis for part in parts if is_pandas(part) for axis in part.axes]

    def lengths(self, rows: Rows) -> set[int | None]:
        return {array.shape[0] if array.ndim else None for param, array in self.arrays.items() if param in rows}

    def flat(self, rows: Rows) -> tuple[Floats, Floats]:
        """The input and the data, as `Compiled` takes them."""
        lengths = self.lengths(rows) if rows else set()
        if len(lengths) > 1 or None in lengths:
            shapes = ", ".join(str(array.shape) for param, array in self.arrays.items() if param in rows)
            raise ValueError(f"arguments with a row for each point need first axes of one length, not shapes {shapes}")
        x, *data = (
            array.reshape(len(array), math.prod(array.shape[1:])) if param in rows else array.reshape(-1)
            for param, array in self.arrays.items()
        )
        if len(data) < 2:
            return x, data[0] if data else np.empty(0, self.dtype)
        if any(part.ndim == 2 for part in data):
            data = [np.broadcast_to(part, (*lengths, part.shape[-1])) for part in data]  # type: ignore[arg-type]
        return x, np.concatenate(data, axis=-1)

    def trace(self, fn: Callable[..., Any], rows: Rows) -> tuple[Graph, Notes]:
        shapes = {param: self.shape(param, rows) for param in self.arrays}

        def as_given(param: Param, part: Any) -> Any:
            if not shapes[param]:
                return part[0]
            array, steps = part.reshape(shapes[param]), self.steps(param, rows)
            # Each element needs a place of its own, and pandas lays out as it likes. The comparison judges those two.
            if not overlap(array.shape, steps) and not is_pandas(self.given[param]):
                array = laid_out(array, steps)
            return dressed(array, [] if param in rows else [self.given[param]])

        def of_flat(*parts: Any) -> Any:
            return self.apply(fn, {param: as_given(param, part) for param, part in zip(shapes, parts, strict=True)})

        return trace_with_notes(
            of_flat, [(math.prod(shapes[param]), self.sorts.get(param, Sort())) for param in shapes]
        )

    def apply(self, fn: Callable[..., Any], arrays: dict[Param, Any]) -> Any:
        """Call the function with these in place of the first argument and the data."""
        given = self.given | arrays
        by_name = {param: value for param, value in given.items() if isinstance(param, str)}
        return fn(*[given[param] for param in given if param not in by_name], **by_name)

    def untraced(self, param: Param, rows: Rows, row: int) -> Any:
        """A copy of an array, or of its row, for the function to run on. The first argument is float64."""
        value = self.given[param]
        if param not in rows and (type(value) in _PYTHON or self.foreign.get(param)):
            return deepcopy(value) if param or isinstance(value, list | tuple) else value * 1.0
        array: NDArray[Any] = numbers(value)[(row, ...) if param in rows else ...]
        array = laid_out(array.astype(array.dtype if param in self.sorts else float, "C"), self.steps(param, rows))
        return array if array.ndim or (param in self.foreign and param not in rows) else array[()]
