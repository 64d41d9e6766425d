"""Which op of a graph is to blame for a NaN or an infinity in its outputs, or in their gradient."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from math import copysign, inf, isfinite, isnan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradrace._rust import Rerun
from gradrace.compiled import compile
from gradrace.compiled.backend import Floats
from gradrace.function.interpreted import rerun
from gradrace.graph import Graph
from gradrace.graph.ops import ARITY, OPCODE
from gradrace.graph.transforms import partials_of
from gradrace.tracing.untraced import evaluate

#: Takes a graph from `_gated`, and then which of its gates are open. It gives the inputs whose slopes are not finite.
Judge = Callable[[Graph], Callable[[NDArray[np.bool_]], NDArray[np.bool_]]]

_COMPARISONS = ("lt", "le")


class Edge(NamedTuple):
    """An op, by its index in the graph, and one of its operands, by its index among those."""

    op: int
    operand: int


class Run:
    """A graph with all its values at one point, in that point's dtype. Ops and values go by their numbers."""

    def __init__(self, graph: Graph, x: Floats, data: Floats) -> None:
        self.graph, self.dtype = graph, x.dtype
        self.steps, self.results = list(graph), graph.results.tolist()
        whole = replace(graph, outputs=tuple(range(graph.n_values)), output_shape=(graph.n_values,))
        self.values: list[float] = compile(whole, dtype=self.dtype).value(x, data).tolist()
        self.constants = range(graph.n_inputs + graph.n_data, self.results[0])
        self._carriers = cache(_carriers)
        self._rule: Callable[[str, int], Rerun] = cache(lambda name, n: rerun(partials_of(OPCODE[name], n)))

    def maker(self, value: int | None) -> int | None:
        """The op that computes a value, or None for an input, a datum or a constant."""
        return None if value is None or value < self.results[0] else bisect_left(self.results, value + 1) - 1

    def operands(self, op: int) -> tuple[float, ...]:
        return tuple([self.values[arg] for arg in self.steps[op][1]])

    def causes(self, op: int) -> list[int]:
        """The operands from which an op has its NaN or infinity. There are none if the op is where it begins."""
        name, args = self.steps[op]
        if (decider := self._decider(op)) is not None:
            tested = [decider] if (test := self.test(op)) is None else self.steps[test][1]
            if found := [value for value in tested if not isfinite(self.values[value]) and value not in self.constants]:
                return found
        found = [arg for arg in args if not isfinite(self.values[arg])]
        if len(set(found)) < 2 or isfinite(self.values[self.results[op]]):
            return found
        return [args[k] for k in self._carriers(name, tuple(map(_kind, self.operands(op))))]

    def _chosen(self, op: int) -> int:
        """The operand that a `where` gives."""
        condition, then, otherwise = self.steps[op][1]
        return then if self.values[condition] else otherwise

    def _is_constant(self, value: int) -> bool:
        """Whether a value is a constant, or a choice between two constants."""
        if (op := self.maker(value)) is None:
            return value in self.constants
        return self.steps[op][0] == "where" and all(arg in self.constants for arg in self.steps[op][1][1:])

    def _decider(self, op: int) -> int | None:
        """If an op is a `where` that chooses a constant, the comparison or the number behind its condition.

        Functions such as `np.sign` hand on a NaN in that way, and densities refuse their parameters.
        """
        if self.steps[op][0] != "where" or not self._is_constant(self._chosen(op)):
            return None
        value = self.steps[op][1][0]
        while (at := self.maker(value)) is not None and self.values[value] in (0, 1):
            name, args = self.steps[at]
            if name in _COMPARISONS:
                break
            args = (self._chosen(at), args[0]) if name == "where" else args
            moving = [arg for arg in args if arg not in self.constants]
            value = next((arg for arg in moving if self.values[arg] == self.values[value]), (moving or args)[0])
        return value

    def test(self, op: int) -> int | None:
        """The comparison for which an op chooses a constant, if it does."""
        at = self.maker(self._decider(op))
        return at if at is not None and self.steps[at][0] in _COMPARISONS else None

    def tests(self, op: int, paths: dict[int, list[int]]) -> list[int]:
        """The op's `test`. If it has only constants to choose from, that of the next op on the paths comes first."""
        if (own := self.test(op)) is None:
            return []
        result = self.results[op]
        following = next((k for k in paths if result in paths[k]), None) if self._is_constant(result) else None
        return [own] if following is None or (outer := self.test(following)) is None else [outer, own]

    def origins(self, ends: Sequence[int], reader: int | None) -> tuple[dict[int, int | None], dict[int, list[int]]]:
        """The values with which the NaNs and infinities of the `ends` begin, and the `causes` of each op on the way.

        Each value comes with the op that makes it or first hands it on. Arguments are first, then others by that op.
        """
        wanted, paths = set(ends), {}
        found = {end: reader for end in ends if end < self.results[0]}
        for op in range(len(self.steps) - 1, -1, -1):
            if mine := wanted.intersection(range(self.results[op], self.results[op + 1])):
                paths[op] = self.causes(op)
                wanted.update(paths[op])
                found |= {value: op for value in paths[op] if value < self.results[0]} if paths[op] else {min(mine): op}

        def order(value: int) -> tuple[bool, float, int]:
            op = found[value]
            return value >= self.constants.start, inf if op is None else op, value

        return {value: found[value] for value in sorted(found, key=order)}, dict(reversed(paths.items()))

    def spread(self, origin: int, paths: dict[int, list[int]]) -> tuple[set[int], int | None]:
        """The values that a NaN or an infinity reaches along the paths, and the op at which an infinity turns NaN."""
        maker, turn = self.maker(origin), None
        values = {origin} if maker is None else set(range(self.results[maker], self.results[maker + 1]))
        for op, causes in paths.items():
            if not values.isdisjoint(causes):
                values.update(results := range(self.results[op], self.results[op + 1]))
                if turn is None and isnan(self.values[results[0]]) and not any(isnan(self.values[c]) for c in causes):
                    turn = op
        return values, turn

    def source_of_zero(self, op: int) -> int | None:
        """The value with which the 0 among an op's operands begins, if that is no constant."""
        source, at = None, op
        while True:
            name, args = self.steps[at]
            args = (self._chosen(at),) if name == "where" else args
            zeros = [arg for arg in args if self.values[arg] == 0 and arg not in self.constants]
            if not zeros or (not ARITY[name] and len(zeros) < len(args)):
                return source
            if (maker := self.maker(source := zeros[-1])) is None:
                return source
            at = maker

    @cached_property
    def slopes(self) -> dict[Edge, tuple[float, float]]:
        """In order, the two factors of the slope in each operand that depends on an input."""
        moves = [True] * self.graph.n_inputs + [False] * (self.graph.n_values - self.graph.n_inputs)
        edges, factors = [], []
        for op, (name, args) in enumerate(self.steps):
            if not (moving := [k for k, arg in enumerate(args) if moves[arg]]):
                continue
            first, end = self.results[op : op + 2]
            moves[first:end] = [True] * (end - first)
            if name == "softmax":  # the table has no list of its slopes, which are finite if its results are
                pairs = [factor for y in self.values[first:end] for factor in (y, 1 - y)]
            else:
                pairs = self._rule(name, len(args))(np.array([*self.operands(op), self.values[first]])).tolist()
            for k in moving:
                edges.append(Edge(op, k))
                factors += pairs[2 * k : 2 * k + 2]
        with np.errstate(over="ignore"):
            rounded = np.array(factors, self.dtype).tolist()
        return dict(zip(edges, zip(rounded[::2], rounded[1::2], strict=True), strict=True))

    def slope(self, edge: Edge) -> float:
        outer, inner = self.slopes[edge]
        return self._in_range(outer * inner)

    def _in_range(self, number: float) -> float:
        return copysign(inf, number) if abs(number) > self._largest else number

    @cached_property
    def _largest(self) -> float:
        return float(np.finfo(self.dtype).max)

    def pole(self, judge: Judge) -> tuple[Edge, Edge, NDArray[np.bool_]] | None:
        """The first and the last slope that is not finite on a path that spoils the gradient, and the inputs spoilt.

        Most such slopes do no harm, and which do depends on the engine. So each gets a gate, and the engine is asked.
        """
        if not (suspects := [edge for edge in self.slopes if not isfinite(self.slope(edge))]):
            return None
        spoilt, order = judge(_gated(self.graph, suspects)), np.arange(len(suspects))
        end = bisect_left(range(len(suspects) + 1), True, key=lambda n: bool(spoilt(order < n).any()))
        if not 0 < end <= len(suspects):
            return None
        start = bisect_left(range(1, end), True, key=lambda n: not spoilt((n <= order) & (order < end)).any())
        return suspects[start], suspects[end - 1], spoilt((start <= order) & (order < end))

    def overflow(self, seeds: Floats, inputs: NDArray[np.bool_]) -> tuple[Edge, float, NDArray[np.bool_]] | None:
        """Where finite slopes multiply or add up to an infinity on the way back to some of these inputs.

        It comes with the adjoint of that op, and the inputs that it reaches.
        """
        adjoints = [0.0] * self.graph.n_values
        for output, seed in zip(self.graph.outputs, seeds.tolist(), strict=True):
            adjoints[output] += seed
        #: For each adjoint that is not finite, whether a slope of 0 has met it, and where it overflowed.
        began: dict[int, tuple[bool, Edge]] = {}
        for edge, (outer, inner) in reversed(self.slopes.items()):
            arg, result = self.steps[edge.op][1][edge.operand], self._result(edge)
            if result in began:
                zeroed, where = began[result]
                found = (zeroed or not (outer and inner), where)
            elif adjoints[result] and isfinite(outer * inner):
                adjoints[arg] += self._in_range(adjoints[result] * outer) * inner
                if abs(adjoints[arg]) <= self._largest:
                    continue
                found = (False, edge)
            else:
                continue
            if arg not in began or found[0] < began[arg][0]:
                began[arg] = found
        if not (reached := {k: began[k] for k in np.flatnonzero(inputs).tolist() if k in began}):
            return None
        edge = min(reached.values())[1]
        own = [k in reached and reached[k][1] == edge for k in range(len(inputs))]
        return edge, adjoints[self._result(edge)], np.array(own)

    def _result(self, edge: Edge) -> int:
        """The value that an edge leads to. A softmax has one for each operand."""
        return min(self.results[edge.op] + edge.operand, self.results[edge.op + 1] - 1)


def _kind(number: float) -> str:
    """A finite number's sign, or else the number. It is text so as to serve as a key, which NaN cannot."""
    return str(copysign(number != 0, number) if isfinite(number) else number)


def _carriers(name: str, kinds: tuple[str, ...]) -> list[int]:
    """The operands that are not finite, and either suffice to spoil the op's result or change how it is spoilt.

    The op is run with 1 or -1 in their stead. If it takes any number of operands, all of a kind are swapped at once.
    """
    operands = np.array(kinds, float)
    tame = np.nan_to_num(operands, nan=1, posinf=1, neginf=-1)
    wild = np.flatnonzero(operands != tame).tolist()
    groups = [[k] for k in wild] if ARITY[name] else [[k for k in wild if kinds[k] == s] for s in {*kinds}]

    def result(base: Floats, other: Floats, group: list[int]) -> str:
        mixed = base.copy()
        mixed[group] = other[group]
        return next((str(y) for y in np.ravel(evaluate(name, *mixed)).tolist() if not isfinite(y)), "")

    whole = result(operands, tame, [])
    carrying = [g for g in groups if g and (result(tame, operands, g) or result(operands, tame, g) != whole)]
    return [k for group in carrying for k in group] or wild


def _gated(graph: Graph, edges: Sequence[Edge]) -> Graph:
    """The graph with one more datum for each edge, its *gate*. Where that is 0, no slope passes along the edge."""
    n_given, gates = graph.n_inputs + graph.n_data, {edge: k for k, edge in enumerate(edges)}
    results = graph.results.tolist()
    numbers = [number + len(edges) * (number >= n_given) for number in range(results[0])]
    count = results[0] + len(edges)
    opcodes, offsets, operands = [], [0], list[int]()

    def append(name: str, args: Sequence[int], width: int = 1) -> int:
        nonlocal count
        opcodes.append(OPCODE[name])
        operands.extend(args)
        offsets.append(len(operands))
        count += width
        return count - width

    for op, (name, old) in enumerate(graph):
        args = [numbers[arg] for arg in old]
        for k, arg in enumerate(args):
            if (gate := gates.get(Edge(op, k))) is not None:
                args[k] = append("where", (n_given + gate, arg, append("stop_gradient", (arg,))))
        numbers.extend(range(append(name, args, results[op + 1] - results[op]), count))
    return replace(
        graph,
        n_data=graph.n_data + len(edges),
        opcodes=np.array(opcodes),
        offsets=np.array(offsets),
        operands=np.array(operands),
        outputs=tuple(numbers[output] for output in graph.outputs),
    )
