"""From a graph on which an engine fails to a small one on which it still does."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from time import perf_counter
from typing import TypeVar

import numpy as np

import gradrace as gr
from gradrace.conformance.drawn import PAIRED, Drawn, all_values, is_smooth
from gradrace.graph.ops import ARITY, OPCODE

T = TypeVar("T")

#: An op, its operands and its results, by value number.
Node = tuple[str, tuple[int, ...], range]


def smallest(start: T, simpler: Callable[[T], Iterable[T]], fails: Callable[[T], object], seconds: float) -> T:
    """Takes the first simpler one that fails, until none does or the time is up."""
    deadline = perf_counter() + seconds
    while failing := next(filter(fails, takewhile(lambda _: perf_counter() < deadline, simpler(start))), None):
        start = failing
    return start


def shrink(drawn: Drawn, fails: Callable[[Drawn], bool], seconds: float) -> Drawn:
    return smallest(drawn, lambda one: (less for less in _candidates(one) if _size(less) < _size(one)), fails, seconds)


def up_to(drawn: Drawn, output: int) -> Drawn:
    """The part of the graph that computes one of its values."""
    return _rebuilt(drawn, all_values(drawn), _nodes(drawn.graph), output)


def _size(drawn: Drawn) -> tuple[int, int, int]:
    return len(drawn.graph), len(drawn.graph.operands), drawn.graph.n_inputs


def _candidates(drawn: Drawn) -> Iterator[Drawn]:
    """Simpler graphs, whose points stay far from any kink: each op keeps its operands' values, or is checked again."""
    nodes, values, output = _nodes(drawn.graph), all_values(drawn), drawn.graph.outputs[0]
    rebuilt = partial(_rebuilt, drawn, values)
    for node in nodes:  # an op alone
        yield from (rebuilt([node], result) for result in node[2])
    for _, _, results in nodes:  # an earlier output
        yield from (rebuilt(nodes, result) for result in results)
    yield rebuilt(nodes, output)
    read = {arg for _, args, _ in nodes[:-1] for arg in args}
    if unread := tuple(v for _, _, results in nodes[:-1] for v in results if v not in read):  # dead code, made live
        yield rebuilt([*nodes[:-1], ("sum", unread, nodes[-1][2][:1])], nodes[-1][2][0])
    for k in reversed(range(len(nodes))):  # an input in place of an op
        yield rebuilt(nodes[:k] + nodes[k + 1 :], output)
    for k, (_, args, results) in enumerate(nodes):  # an operand in place of its op
        for operand in dict.fromkeys(args):
            later = [(op, tuple(operand if v in results else v for v in old), made) for op, old, made in nodes[k + 1 :]]
            if is_smooth(bypassed := rebuilt(nodes[:k] + later, operand if output in results else output)):
                yield bypassed
    for k, (op, args, results) in enumerate(nodes):  # fewer operands for the last op
        if output in results and not ARITY[op]:
            terms = len(args) // 2 if op in PAIRED else len(args)
            for dropped in range(terms if terms > 1 else 0):
                kept = tuple(arg for i, arg in enumerate(args) if i % terms != dropped)
                fewer = results[: len(kept)]
                yield rebuilt([*nodes[:k], (op, kept, fewer)], min(output, fewer[-1]))


def _nodes(graph: gr.Graph) -> list[Node]:
    results = graph.results.tolist()
    return [(op, args, range(results[i], results[i + 1])) for i, (op, args) in enumerate(graph)]


def _rebuilt(drawn: Drawn, values: Sequence[float], nodes: Sequence[Node], output: int) -> Drawn:
    """The nodes that the output needs. What they read and none computes is an input, unless it was a constant."""
    needed, live = {output}, list[Node]()
    for node in reversed(nodes):
        if needed.intersection(node[2]):
            needed.update(node[1])
            live.insert(0, node)
    computed = [result for _, _, results in live for result in results]
    constants = [v for v in range(len(drawn.x), int(drawn.graph.results[0])) if v in needed]
    inputs = sorted(needed.difference(computed, constants)) or [0]
    number = {old: new for new, old in enumerate([*inputs, *constants, *computed])}
    graph = gr.Graph(
        n_inputs=len(inputs),
        constants=np.array([values[v] for v in constants]),
        opcodes=np.array([OPCODE[op] for op, _, _ in live], np.uint8),
        offsets=np.cumsum([0, *(len(args) for _, args, _ in live)]).astype(np.int32),
        operands=np.array([number[arg] for _, args, _ in live for arg in args], np.int32),
        outputs=(number[output],),
    )
    return Drawn(graph, tuple(float(np.float32(values[v])) for v in inputs))
