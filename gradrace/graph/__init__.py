"""The Graph: a validated, immutable list of scalar ops, which is all that an engine sees."""

import hashlib
import math
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradrace._rust import MAX_VALUES, Signatures
from gradrace.errors import no_rule
from gradrace.graph import file, summary
from gradrace.graph.file import MAX_AXES
from gradrace.graph.ops import ARITY, OPCODE, OPS

#: Validates and transforms graphs of the table's ops.
SIGNATURES = Signatures(list(ARITY.items()))

_DTYPES = {"constants": np.float64, "opcodes": np.uint8, "offsets": np.int32, "operands": np.int32}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Graph:
    """Scalar ops in the order in which they run. `gr.trace` makes one.

    Values are numbered: inputs, data, constants, then results in order. Op `i` is `OPS[opcodes[i]]` of the
    values `operands[offsets[i]:offsets[i + 1]]`. It appends one value, or one per operand if it is a softmax.
    Building a Graph checks all of that and raises a ValueError, so engines may rely on it.
    """

    n_inputs: int
    n_data: int = 0
    constants: NDArray[np.float64]
    opcodes: NDArray[np.uint8]
    offsets: NDArray[np.int32]
    operands: NDArray[np.int32]
    outputs: tuple[int, ...]
    #: The shape in which the function returned the outputs. Several outputs are a flat array unless it is given.
    output_shape: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        clean = {
            "n_inputs": checked_count("n_inputs", self.n_inputs),
            "n_data": checked_count("n_data", self.n_data),
            "constants": _frozen("constants", self.constants, np.float64),
            "opcodes": _frozen("opcodes", self.opcodes, np.uint8, limit=len(OPS) - 1),
            "offsets": _frozen("offsets", self.offsets, np.int32, limit=MAX_VALUES),
            "operands": _frozen("operands", self.operands, np.int32, limit=MAX_VALUES),
            "outputs": tuple(_frozen("outputs", self.outputs, np.int32, limit=MAX_VALUES).tolist()),
        }
        shape = _frozen("output_shape", self.output_shape, np.int32, limit=MAX_VALUES).tolist()
        clean["output_shape"] = tuple(shape) or ((n,) if (n := len(self.outputs)) > 1 else ())
        for name, value in clean.items():
            object.__setattr__(self, name, value)
        SIGNATURES.check(self)
        self._check_shape()

    def _check_shape(self) -> None:
        if len(self.output_shape) > MAX_AXES:
            raise ValueError(f"bad graph: its output has {len(self.output_shape):,} axes, and the limit is {MAX_AXES}")
        if math.prod(self.output_shape) != len(self.outputs):
            raise ValueError(f"bad graph: {len(self.outputs):,} outputs cannot have shape {self.output_shape}")

    @cached_property
    def results(self) -> NDArray[np.int32]:
        """The number of each op's first result, then the count of all values."""
        widths = np.where(self.opcodes == OPCODE["softmax"], np.diff(self.offsets), 1)
        n_leaves = self.n_inputs + self.n_data + len(self.constants)
        return _frozen("results", np.cumsum(np.append([n_leaves], widths)), np.int32)

    @property
    def n_values(self) -> int:
        return int(self.results[-1])

    @cached_property
    def size(self) -> int:
        """The op count by which scenarios are sized: an op of k operands counts as ceil(k / 4)."""
        return int(((np.diff(self.offsets) + 3) // 4).sum())

    @cached_property
    def digest(self) -> str:
        """A SHA-256 of the contents, the same on every machine."""
        counts = [self.n_inputs, self.n_data, len(self.constants), len(self), *self.outputs]
        counts += [-1, *self.output_shape] if self.output_shape else []
        sha = hashlib.sha256(repr(counts).encode())
        for array in (self.constants, self.opcodes, self.offsets, self.operands):
            sha.update(array.astype(array.dtype.newbyteorder("<")).tobytes())
        return sha.hexdigest()

    def interpret(
        self,
        rules: Mapping[str, Callable[..., Any]],
        x: Iterable[Any],
        constants: Iterable[Any] | None = None,
    ) -> Any:
        """Call `rules[op](*operands)` for each op in order, and return the output, or a list of several.

        `x` is the inputs, then any data. Constants are floats, unless `constants` gives a stand-in for each.
        Softmax's rule returns an iterable. An op without a rule raises Unsupported.
        """
        values = list(x)
        if len(values) != self.n_inputs + self.n_data:
            raise ValueError(f"the graph takes {self.n_inputs + self.n_data} inputs, not {len(values)}")
        values.extend(self.constants.tolist() if constants is None else constants)
        for op, args in self._steps:
            try:
                rule = rules[op]
            except KeyError:
                raise no_rule(op) from None
            result = rule(*[values[arg] for arg in args])
            if op == "softmax":
                values.extend(result)
            else:
                values.append(result)
        return [values[output] for output in self.outputs] if self.output_shape else values[self.outputs[0]]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `gr.load` reads."""
        file.write(path, self.__getstate__())

    @cached_property
    def _steps(self) -> tuple[tuple[str, tuple[int, ...]], ...]:
        return tuple(self)

    def __iter__(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        operands, offsets = tuple(self.operands.tolist()), self.offsets.tolist()
        for i, opcode in enumerate(self.opcodes.tolist()):
            yield OPS[opcode], operands[offsets[i] : offsets[i + 1]]

    def __len__(self) -> int:
        return len(self.opcodes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"<Graph of {len(self):,} ops, {self.n_inputs:,} inputs and {len(self.constants):,} constants>"

    def __str__(self) -> str:
        return summary.describe(self)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.__post_init__()


def well_formed(
    n_inputs: int, n_data: int, arrays: Iterable[bytes], outputs: tuple[int, ...], shape: tuple[int, ...]
) -> Graph:
    """The Graph of the bytes of four arrays that native code has made. Its ops are not copied or checked again."""
    graph = object.__new__(Graph)
    vars(graph).update(n_inputs=n_inputs, n_data=n_data, outputs=outputs, output_shape=shape)
    vars(graph).update(zip(_DTYPES, map(np.frombuffer, arrays, _DTYPES.values()), strict=True))
    graph._check_shape()
    return graph


def load(path: str | os.PathLike[str]) -> Graph:
    """Read what `graph.save` wrote. Loading runs no code from the file, and checks all of it.

    A file that is missing, damaged, too large or no graph raises a ValueError that names the file and the fault.
    """
    return file.read(path, Graph)


def checked_count(name: str, count: Any) -> int:
    """`count` as an int within the limits of a graph."""
    if isinstance(count, bool) or not hasattr(count, "__index__") or getattr(count, "ndim", 0) > 0:
        raise TypeError(f"{name} must be a whole number, not {count!r}")
    if not 0 <= operator.index(count) <= MAX_VALUES:
        raise ValueError(f"{name} must be from 0 to {MAX_VALUES:,}, not {count}")
    return operator.index(count)


def _frozen(name: str, given: Any, dtype: type[np.generic], limit: int | None = None) -> NDArray[Any]:
    """A copy that is backed by `bytes`, so that not even `setflags` can make it writable."""
    array = np.asarray(given)
    kinds, noun = ("iuf", "numbers") if dtype is np.float64 else ("iu", "whole numbers")
    if array.ndim != 1 or (array.size and array.dtype.kind not in kinds):
        raise ValueError(f"bad graph: {name} must be a flat sequence of {noun}")
    if limit is not None and array.size and not 0 <= array.min() <= array.max() <= limit:
        raise ValueError(f"bad graph: {name} must be from 0 to {limit:,}")
    return np.frombuffer(array.astype(dtype).tobytes(), dtype)
