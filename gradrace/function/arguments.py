"""How a call's arguments divide into the input, data, and static values."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable
from itertools import groupby
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradrace.compiled.arrays import Columns, floats, numbers, strangers
from gradrace.compiled.backend import Floats
from gradrace.function import sparse_data, trees
from gradrace.function.names import Param, Path, element, name_of
from gradrace.function.statics import Statics
from gradrace.function.strides import Steps, steps_of
from gradrace.tracing.foreign import is_pandas
from gradrace.tracing.nesting import TRACED, with_traced
from gradrace.tracing.sparse import TracedSparse
from gradrace.tracing.tracer import Sort

#: Names an argument that is no tree, or one leaf of a tree, by its argument and its number.
Leaf = Param | tuple[Param, int]
Shape = tuple[int, ...]
#: The arrays that have a row for each point or term. The function sees one row at a time.
Rows = Collection[Leaf]
#: The key of a trace: a call's structures, shapes, strides, keywords and static values.
Layout = Hashable

_DOUBLE = np.dtype(float)
PYTHON = {float: Sort("f", 8, True), int: Sort("i", 8, True), bool: Sort("b", 1, True)}
_MOST_AXES = 64


class Function(NamedTuple):
    """A function, and how its calls are read."""

    fn: Callable[..., Any]
    dtype: np.dtype[Any]
    statics: Statics
    has_aux: bool
    #: The classes of namedtuple that it takes as trees, although they convert to arrays.
    records: set[type]


def param_of(leaf: Leaf) -> Param:
    return leaf[0] if isinstance(leaf, tuple) else leaf


class Call:
    """The arguments of one call, taken apart into leaves. Each leaf is an input, data, or a static value."""

    def __init__(self, function: Function, x: Any, args: tuple[Any, ...], named: dict[str, Any]) -> None:
        self.function, self.dtype = function, function.dtype
        #: Each argument, and each leaf of those that are trees.
        self.given: dict[Leaf, Any] = {}
        self.trees: dict[trees.Tree, tuple[Param, Any]] = {}
        #: The inputs and then the data, in the dtype.
        self.arrays: dict[Leaf, Floats] = {}
        #: A key for each static value.
        self.keys: dict[Leaf, Hashable] = {}
        #: The sorts of the arrays that were not given as numpy's float64.
        self.sorts: dict[Leaf, Sort] = {}
        #: The types in each leaf that is no plain array, such as pandas's. A 0-D array and a list in a tree have none.
        self.foreign: dict[Leaf, frozenset[type]] = {}
        #: The arrays that were not given in C order, as they were.
        self.strided: dict[Leaf, NDArray[Any]] = {}
        #: The patterns of the sparse matrices. Their arrays are their stored numbers.
        self.patterns: dict[Leaf, Hashable] = {}
        #: The classes of the namedtuples that were taken as arrays.
        self.namedtuples: tuple[type, ...] = ()
        #: The keywords in the caller's order, which a function can see. Their data are in alphabetical order.
        self.keywords = (*named,)
        self._take([(0, x)], (), is_data=False)
        #: The arrays of the first argument.
        self.inputs = [*self.arrays]
        if args:
            self._take(enumerate(args, 1), function.statics.params, is_data=True)
        if named:
            self._take(sorted(named.items()), function.statics.params, is_data=True)
        for param, paths in function.statics.paths.items():
            if strays := found[0].strays if (found := self.tree(param)) else [*paths] * (param in self.arrays):
                raise ValueError(f"static= names {paths[strays[0]]!r}, and the argument has no such part")

    def _take(self, values: Iterable[tuple[Any, Any]], static: Collection[Leaf], *, is_data: bool) -> None:
        dtype, given, arrays = self.dtype, self.given, self.arrays
        for leaf, value in values:
            given[leaf] = value
            kind = type(value)
            if static and leaf in static:
                self._keep(leaf)
            elif kind is np.ndarray and value.dtype == _DOUBLE and value.ndim:
                array = arrays[leaf] = value if value.dtype is dtype and value.flags.carray else floats(value, dtype)
                if array is not value and not value.flags.c_contiguous:
                    self.strided[leaf] = value
            elif kind is np.float64 or (kind in PYTHON and (is_data or kind is not bool or leaf == 0)):
                arrays[leaf] = np.array(value, float) if dtype is _DOUBLE else floats(np.array(value, float), dtype)
                if kind is not np.float64:
                    self.sorts[leaf] = PYTHON[kind if is_data else float]
            elif kind is TracedSparse and is_data:
                self._keep(leaf)
            elif kind is not np.ndarray and sparse_data.is_sparse(value):
                self._take_sparse(leaf, value, is_data)
            elif type(leaf) is tuple:
                self._take_leaf(leaf, value, is_data)
            else:
                self._take_argument(leaf, value, is_data)

    def _keep(self, leaf: Leaf) -> None:
        """Take a leaf as static. A function inside a trace is traced at each call, so it needs no real key."""
        self.keys[leaf] = self.dtype is TRACED or self.function.statics.key(leaf, self.given[leaf])

    def _take_argument(self, param: Param, value: Any, is_data: bool) -> None:
        """Take it as an array if it converts to one, and otherwise as a tree."""
        if value is None and is_data:
            return self._keep(param)
        inner = value
        for _ in range(_MOST_AXES):
            if type(inner) not in (list, tuple) or not inner:
                break
            inner = inner[0]
        is_tree = type(inner) in self.function.records or trees.is_never_an_array(inner)
        if is_tree or (param in self.function.statics.paths and trees.is_container(value)):
            return self._open(param, value, is_data)
        try:
            self._convert(param, value, is_data)
        except (TypeError, ValueError) as error:
            if trees.is_container(value):
                return self._open(param, value, is_data)
            if not is_data:
                raise
            advice = f"if it is no array of numbers, name it in static=, as in static=[{param!r}]"
            raise TypeError(f"argument {param!r} cannot be data ({error}): {advice}") from None
        if trees.is_namedtuple(inner):
            self.namedtuples += (type(inner),)

    def _open(self, param: Param, value: Any, is_data: bool) -> None:
        leaves, spec = trees.flatten(value)
        paths = self.function.statics.paths.get(param)
        tree = trees.tree_of(param, spec, tuple(paths) if paths else ())
        self.trees[tree] = param, spec
        if tree.odd_keys:
            self.given[param, -1] = spec.paths()
            self._keep((param, -1))
        for leaf in sorted(tree.derived) if tree.derived else ():
            if _has_a_slope(leaves[leaf[1]]):
                name = self.label(leaf)
                raise TypeError(
                    f"{name} is not a field that its dataclass was given, so no gradient would reach the fields that "
                    f"it was computed from: make it a property, or hold it fixed with static=[{name!r}]"
                )
        static = tree.static | tree.derived if tree.derived else tree.static
        self._take(zip(tree.leaves, leaves, strict=True), static, is_data=is_data)

    def _take_leaf(self, leaf: Leaf, value: Any, is_data: bool) -> None:
        """A leaf that is no number is static in data. In `x` it is refused, as it is likely a slip such as "1e-3"."""
        is_plain = isinstance(value, trees.NON_NUMBERS) or (type(value) is np.ndarray and value.dtype.kind in "USMm")
        if value is None or (is_plain and is_data):
            return self._keep(leaf)
        try:
            if is_plain or type(value) is bool:
                raise TypeError(f"it is of type {type(value).__name__}")
            self._convert(leaf, value, is_data)
        except (TypeError, ValueError) as error:
            if is_data and not isinstance(value, Number) and not hasattr(type(value), "__array__"):
                return self._keep(leaf)
            name, role = self.label(leaf), "data" if is_data else "differentiated"
            advice = f"if it is no array of numbers, name it in static=, as in static=[{name!r}]"
            raise TypeError(f"{name} cannot be {role} ({error}): {advice}") from None

    def _take_sparse(self, leaf: Leaf, matrix: Any, is_data: bool) -> None:
        if not is_data:
            raise TypeError(f"{self.label(leaf)} cannot be differentiated, as it is sparse: pass its .toarray()")
        if matrix.dtype.kind not in "biuf":
            raise TypeError(f"{self.label(leaf)} cannot be data: it must be real numbers, not {matrix.dtype.name}")
        values, self.patterns[leaf] = sparse_data.split(matrix)
        self._convert(leaf, np.ascontiguousarray(values), is_data)

    def _convert(self, leaf: Leaf, value: Any, is_data: bool) -> None:
        array = with_traced(value) if self.dtype is TRACED else None
        array = numbers(value) if array is None else array
        self.arrays[leaf] = floats(array, self.dtype)
        if not array.flags.c_contiguous:
            self.strided[leaf] = array
        if is_data and (array.dtype.kind != "f" or array.itemsize < 8):
            self.sorts[leaf] = Sort(array.dtype.kind, array.itemsize)
        kinds = frozenset(type(part) for part in strangers(value) if hasattr(part, "__array_ufunc__"))
        if kinds or (type(value) is np.ndarray and not value.ndim) or self.is_a_list(leaf):
            self.foreign[leaf] = kinds

    def is_a_list(self, leaf: Leaf) -> bool:
        """Whether it is a list or a tuple of numbers inside a tree."""
        return type(leaf) is tuple and type(self.given[leaf]) in (list, tuple)

    def tree(self, param: Param) -> tuple[trees.Tree, Any] | None:
        for tree, (its, spec) in self.trees.items():
            if its == param:
                return tree, spec
        return None

    def under(self, param: Param, path: Path) -> list[Leaf]:
        """The arrays in a part of an argument."""
        leaves: list[Any] = found[0].under(path) if (found := self.tree(param)) else [] if path else [param]
        return [leaf for leaf in leaves if leaf in self.arrays]

    def label(self, leaf: Leaf) -> str:
        """A leaf's name as the function's own code would write it, such as `params["w"]`."""
        name = name_of(self.function.fn, param_of(leaf))
        if isinstance(leaf, tuple) and (found := self.tree(leaf[0])):
            return name + trees.codes(found[1])[leaf[1]]
        return name

    def name(self, position: int) -> str:
        """The name of an input or a datum, such as `params["w"][2]`, from its number in a graph without rows."""
        for leaf, array in self.arrays.items():
            if position < array.size:
                if leaf in self.patterns:
                    return sparse_data.entry(self.label(leaf), self.given[leaf], position)
                return element(self.label(leaf), array.shape, position)
            position -= array.size
        raise IndexError("the call has no such input or datum")

    def objects(self) -> list[Any]:
        """What the function may read from its arguments that can change without changing the layout."""
        found = [maker for _, spec in self.trees.values() for maker in trees.makers(spec)]
        for leaf in self.keys:
            self.function.statics.key(leaf, self.given[leaf], found)
        return found

    def shape(self, leaf: Leaf, rows: Rows) -> Shape:
        return self.arrays[leaf].shape[leaf in rows :]

    def steps(self, leaf: Leaf, rows: Rows) -> Steps:
        return steps_of(self.strided[leaf], leaf in rows) if leaf in self.strided else ()

    def layout(self, rows: Rows) -> Layout:
        shapes = [self.shape(leaf, rows) for leaf in self.arrays] if rows else [a.shape for a in self.arrays.values()]
        steps = tuple((p, found) for p in self.strided if (found := self.steps(p, rows))) if self.strided else ()
        foreign = self._foreign(rows) if self.foreign else ()
        structures = *self.trees, *self.patterns.items()
        return (*self.arrays,), (*shapes,), (*self.keys.items(),), structures, self.keywords, foreign, steps

    def _foreign(self, rows: Rows) -> tuple[Hashable, ...]:
        """pandas skips NaNs, and aligns its operands, so this tells which have a NaN and which labels are equal."""
        whole = [(leaf, kinds) for leaf, kinds in self.foreign.items() if leaf not in rows]
        labels = self.labels(rows)
        equal = [next(k for k, other in enumerate(labels) if other.equals(axis)) for axis in labels]
        return *whole, *equal, *(bool(np.isnan(self.arrays[leaf]).any()) for leaf, kinds in whole if kinds)

    def labels(self, rows: Rows) -> list[Any]:
        """The axes of the arguments that the function gets from pandas."""
        parts = [part for leaf in self.foreign if leaf not in rows for part in strangers(self.given[leaf])]
        return [axis for part in parts if is_pandas(part) for axis in part.axes]

    def lengths(self, rows: Rows) -> set[int | None]:
        return {array.shape[0] if array.ndim else None for leaf, array in self.arrays.items() if leaf in rows}

    def flat(self, rows: Rows) -> tuple[Floats, Any]:
        """The input and the data, as `Compiled` takes them. Data with rows may be `Columns`."""
        n = len(self.inputs)
        if not rows:
            parts = [*self.arrays.values()]
            return self._joined(parts[:n]), self._joined(parts[n:])
        for leaf in self.patterns.keys() & rows:
            raise ValueError(
                f"{self.label(leaf)} is sparse, so it cannot have a row for each point: pass its .toarray(), or name "
                "only the other arrays in rows="
            )
        if len(lengths := self.lengths(rows)) > 1 or None in lengths:
            shapes = ", ".join(f"{a.shape} in {self.label(leaf)}" for leaf, a in self.arrays.items() if leaf in rows)
            raise ValueError(f"arguments with a row for each point need first axes of one length, not shapes {shapes}")
        parts = [
            array.reshape(len(array), math.prod(array.shape[1:])) if leaf in rows else array.reshape(-1)
            for leaf, array in self.arrays.items()
        ]
        return np.asarray(self._by_row(parts[:n])), self._by_row(parts[n:])

    def _joined(self, parts: list[Floats]) -> Floats:
        if len(parts) == 1:
            return parts[0].ravel()
        return np.concatenate(parts, axis=None) if parts else np.empty(0, self.dtype)

    def _by_row(self, parts: list[Floats]) -> Floats | Columns:
        """Join the parts. Those without rows stay apart from the others, so that the work on them can be done once."""
        runs = [(ndim, [*run]) for ndim, run in groupby(parts, np.ndim)] or [(1, [])]
        kept = tuple(part for ndim, run in runs for part in (run if ndim == 2 else [self._joined(run)]))
        return Columns(kept) if kept[1:] else kept[0]

    def like_x(self, flat: Floats, rows: Rows = ()) -> Any:
        """The first argument's structure, from the last axis of an array. Its other axes come first in each leaf."""
        if 0 in self.arrays:
            return flat.reshape(flat.shape[:-1] + self.arrays[0].shape[0 in rows :])
        return self.structure(rows).filled(flat)

    def flattened(self, like_x: Any, name: str, outer: Shape = (), *, as_it_is: bool = False) -> Floats:
        """The reverse of `like_x`, for what has these `outer` axes. The order of a dict's keys does not matter."""
        steps, parts = tree[1].accessors() if (tree := self.tree(0)) else [], []
        if tree and not as_it_is and (strays := trees.stray_keys(like_x, self.given[0])):
            raise ValueError(f"{name} has the key {strays[0]!r}, which the first argument lacks")
        for leaf in self.inputs:
            try:
                part = steps[leaf[1]](like_x) if isinstance(leaf, tuple) else like_x
            except (AttributeError, LookupError, TypeError):
                raise ValueError(f"{name} has nothing for {self.label(leaf)}") from None
            try:
                part = np.asarray(part) if as_it_is else floats(part, self.dtype)
            except TypeError as error:
                raise TypeError(f"{name} for {self.label(leaf)} is no array of numbers: {error}") from None
            if part.shape != (shape := outer + self.shape(leaf, ())):
                raise ValueError(f"{name} for {self.label(leaf)} has shape {part.shape}, not {shape}")
            parts.append(part.reshape(*outer, self.arrays[leaf].size))
        return np.concatenate(parts, axis=-1) if parts else np.empty((*outer, 0), self.dtype)

    def as_x(self, flat: Floats, rows: Rows = ()) -> Any:
        """As `like_x`, but with the static leaves put back, so that the function can take it."""
        if found := self.tree(0):
            return self.structure(rows).filled(flat, [self.given[leaf] for leaf in found[0].leaves])
        return self.like_x(flat, rows)

    def structure(self, rows: Rows) -> trees.Structure:
        """The structure of the first argument."""
        if found := self.tree(0):
            shapes = {leaf[1]: self.shape(leaf, rows) for leaf in found[0].leaves if leaf in self.arrays}
            return trees.Structure(found[1], shapes)
        return trees.Structure(trees.flatten(None)[1], {0: self.shape(0, rows)})


def _has_a_slope(value: Any) -> bool:
    try:
        return numbers(value).dtype.kind == "f"
    except (TypeError, ValueError):
        return False
