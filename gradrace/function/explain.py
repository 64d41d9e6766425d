"""`f.explain`: where the first NaN or infinity of a call arises, in the terms of the user's code.

`blame.py` finds the op, `places.py` its line, and `wording.py` the words for both.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from math import isfinite
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gradrace._rust import Var
from gradrace.compiled import Compiled, compile
from gradrace.compiled.backend import Floats
from gradrace.compiled.loader import Chosen
from gradrace.function import trees
from gradrace.function.applying import traced
from gradrace.function.blame import Edge, Run
from gradrace.function.places import Place, places
from gradrace.function.wording import Wording, index, listed
from gradrace.graph import Graph

if TYPE_CHECKING:
    from gradrace.function import ValueAndGrad

#: The largest Jacobian that is looked at whole, by its entries and the operands that its passes read.
_MOST_WORK = 2**24
#: A message lists up to `_FURTHER` more causes, from among the first `_SOUGHT` and the first of each kind of op.
_FURTHER, _SOUGHT = 3, 100

Mask = NDArray[np.bool_]


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `f.explain` found. It prints as its message, and a field that does not apply is None or empty."""

    message: str
    #: "finite", or what is to blame: an "argument", a "constant", an op's "value" or "slope", a "product" of slopes,
    #: or the "engine".
    cause: str
    #: The op, its operands and its result. For an argument or a constant, it is the first op that hands that on.
    op: str | None = None
    operands: tuple[float, ...] = ()
    value: float | None = None
    slope: float | None = None
    #: The entry of an argument that is not finite, such as "y[3]".
    argument: str | None = None
    #: The entries of the first argument whose slopes it spoils, if the result is finite.
    inputs: tuple[str, ...] = ()
    #: Where the op is in the user's code, and the text of that line.
    file: str | None = None
    line: int | None = None
    function: str | None = None
    source: str | None = None
    #: The function that is called there, as it is written, and the element of the array that the op leads to.
    inside: str | None = None
    element: tuple[int, ...] | None = None

    def __repr__(self) -> str:
        return self.message


def explained(f: "ValueAndGrad", x: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Explanation:
    call = f._call(x, args, named)
    point, data = call.flat(())
    trace, compiled = f._compiled(call, (), data)
    graph = trace.graph
    assert graph is not None

    def again(start: Callable[[Var], None]) -> Graph:
        def started(*args: Any, **named: Any) -> Any:
            leaves = (leaf for given in (*args, *named.values()) for leaf in trees.flatten_all(given)[0])
            held = (np.asarray(leaf).flat for leaf in leaves if isinstance(leaf, Var) or hasattr(leaf, "__array__"))
            start(next(item for items in held for item in items if isinstance(item, Var)))
            return f._fn(*args, **named)

        return traced(call, started, ()).graph

    def locate(ops: set[int]) -> dict[int, Place]:
        with trace.watch.running(), np.errstate(all="ignore"):
            return places(again, graph, ops) if ops else {}

    return _Inquiry(graph, compiled, f._settings, point, data, call.name, locate).explanation()


@dataclass
class _Inquiry:
    graph: Graph
    compiled: Compiled
    settings: tuple[Chosen, str, int]
    x: Floats
    data: Floats
    #: The name of an input or a datum, by its number.
    name: Callable[[int], str]
    locate: Callable[[set[int]], dict[int, Place]]

    @cached_property
    def run(self) -> Run:
        return Run(self.graph, self.x, self.data)

    @cached_property
    def seeds(self) -> Floats:
        """Weights for the outputs, at which their slopes do not cancel."""
        return (1 - np.arange(len(self.graph.outputs)) * 0.6180339887498949 % 1 / 2).astype(self.x.dtype)

    def outcome(self, compiled: Compiled, data: Floats) -> tuple[Any, Mask]:
        """The result, and the inputs in which it has no finite slope. A large Jacobian's rows are added up."""
        m, n, shape = len(self.graph.outputs), len(self.x), self.graph.output_shape
        if shape and min(m, n) * len(self.graph.operands) + m * n <= _MOST_WORK:
            jacobian = compiled.jacobian(self.x, data).reshape(m, n)
            return compiled.value(self.x, data), np.isfinite(jacobian).sum(0) < m
        result, grad = compiled.vjp(self.x, self.seeds.reshape(shape), data) if shape else compiled(self.x, data)
        return result, ~np.isfinite(grad)

    def explanation(self) -> Explanation:
        result, spoilt = self.outcome(self.compiled, self.data)
        result, shape = np.ravel(result), self.graph.output_shape
        if (bad := np.flatnonzero(~np.isfinite(result))).size:
            entry = f"Entry {index(np.unravel_index(bad[0], shape))} of the" if shape else "The"
            count = f", and {bad.size:,} of its {result.size:,} entries are not finite" * (bad.size > 1)
            ends = [end for k in bad if not isfinite(self.run.values[end := self.graph.outputs[k]])]
            found = self.of_values(ends) if ends else self.of_engine()
            return replace(found, message=f"{entry} result is {result[bad[0]]}{count}.\n{found}")
        noun = "Jacobian" if shape else "gradient"
        if not spoilt.any():
            return Explanation(f"The result and its {noun} are finite.", "finite")
        found, reached = self.of_slopes(spoilt)
        inputs, others = (tuple(map(self.name, np.flatnonzero(some).tolist())) for some in (reached, spoilt & ~reached))
        lines = [f"The result is finite, but its {noun} is not.", found.message]
        lines.append(f"That spoils the slope in {listed(inputs)}.")
        if others:
            lines.append(f"Later causes spoil the slope in {listed(others)}.")
        if self.settings[0] != "rust-tuned":
            tuned = compile(self.graph, "rust-tuned", self.x.dtype)
            if not self.outcome(tuned, self.data)[1].any():
                lines.append(f"The engine rust-tuned has a finite {noun} here.")
        return replace(found, message="\n".join(lines), inputs=inputs)

    def of_slopes(self, spoilt: Mask) -> tuple[Explanation, Mask]:
        """Why these inputs have no finite slope, and those of them for which that is the reason."""

        def judge(gated: Graph) -> Callable[[Mask], Mask]:
            compiled = compile(gated, *self.settings)
            return lambda gates: spoilt & self.outcome(compiled, np.append(self.data, gates))[1]

        run = self.run
        if pole := run.pole(judge):
            edge, last, reached = pole
            if ends := run.causes(edge.op):
                return self.of_values(ends, edge), reached
            words = self.wording([edge.op, last.op, run.maker(zero := run.source_of_zero(edge.op))])
            lines = [f"The first cause is {words.slope(edge)}.", *words.traceback(edge.op), *words.zero(zero, edge.op)]
            lines += [f"Its path goes on through {words.slope(last)}{words.at(last.op)}."] * (last.op != edge.op)
            return self.answer(words, lines, "slope", edge.op, slope=run.slope(edge)), reached
        if overflow := run.overflow(self.seeds, spoilt):
            edge, adjoint, reached = overflow
            words = self.wording([edge.op])
            lines = [
                f"The first cause is that finite slopes overflow {self.x.dtype} as they are multiplied and added up.",
                f"From the result back, they have come to {adjoint:.6g} when they meet {words.slope(edge)}.",
                *words.traceback(edge.op),
            ]
            return self.answer(words, lines, "product", edge.op, slope=run.slope(edge)), reached
        return self.of_engine(), spoilt

    def of_engine(self) -> Explanation:
        reason = f"No one op is to blame: it comes of how the engine {self.settings[0]} computes or orders them."
        return Explanation(reason, "engine")

    def of_values(self, ends: list[int], edge: Edge | None = None) -> Explanation:
        """Why the `ends` are not finite. They are outputs, or operands of the op at `edge`, whose slope they spoil."""
        run, last = self.run, edge.op if edge else None
        origins, paths = run.origins(ends, last)
        (origin, op), *others = origins.items()
        reached, turn = run.spread(origin, paths)
        firsts = {run.steps[at][0]: (value, at) for value, at in reversed(others) if at is not None}
        others = [*others[:_SOUGHT], *reversed(firsts.values())]
        is_leaf, is_given = run.maker(origin) is None, origin < len(self.x) + len(self.data)
        zero = None if is_leaf or op is None else run.source_of_zero(op)
        words = self.wording([op, turn, last, run.maker(zero), *(at for _, at in others)])

        lines = [f"The first cause is {words.origin(origin, op, paths)}."]
        if op is not None:
            lines[0] += f" It goes into {words.op(op)}." * (is_leaf and run.test(op) is None)
            lines += [*words.traceback(op, reached), *words.zero(zero, op)]
        if turn is not None:
            lines.append(f"It turns into NaN in {words.op(turn)}{words.at(turn) * (turn != op)}.")
        if edge:
            lines.append(f"It leaves the result finite, but gives {words.slope(edge)}{words.at(edge.op)}.")
        seen = {words.at(op)}
        for value, at in others:
            if words.at(at) not in seen and len(seen) <= _FURTHER:
                seen.add(words.at(at))
                lines.append(f"Another cause is {words.origin(value, at, paths)}{words.at(at)}.")
        if len(origins) > len(seen):
            lines.append(f"There are {len(origins):,} causes in all.")
        cause = "argument" if is_given else "constant" if is_leaf else "value"
        return self.answer(words, lines, cause, op, reached, argument=self.name(origin) if is_given else None)

    def wording(self, ops: Iterable[int | None]) -> Wording:
        return Wording(self.run, self.name, self.locate({op for op in ops if op is not None}))

    def answer(
        self, words: Wording, lines: list[str], cause: str, op: int | None, reached: Iterable[int] = (), **more: Any
    ) -> Explanation:
        if op is not None:
            run = self.run
            more |= {"op": run.steps[op][0], "operands": run.operands(op), "value": run.values[run.results[op]]}
            if site := words.site(op):
                more |= {"file": site.file, "line": site.line, "function": site.function, "inside": site.callee}
                more |= {"source": site.text.strip() or None, "element": words.element(op, reached)}
        return Explanation("\n".join(lines), cause, **more)
