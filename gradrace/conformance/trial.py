"""The whole conformance suite on one engine in one dtype, from the smallest graphs to the largest."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice, pairwise
from pathlib import Path
from random import Random
from time import perf_counter
from typing import Any

import numpy as np

import gradrace as gr
from gradrace.conformance import drawn, edge_cases, oracle, programs, shrinking
from gradrace.conformance.accuracy import TOLERANCE, relative_error
from gradrace.conformance.drawn import Drawn
from gradrace.conformance.packing import Pack, later_ops
from gradrace.graph.transforms import decompose

SLOW_S = 0.1  # an engine that takes longer over a graph of one op gets its graphs packed
DRAWING_S = SHRINKING_S = 20.0  # after which no more graphs are drawn, or tried in shrinking
LONE_POINTS = 6
DRAWN_OPS = [4] * 30 + [30] * 60 + [300] * 3  # the most ops in each drawn graph
PACKED_OPS = [8] * 4
PROGRAMS, PROGRAM_TERMS = 150, 100  # drawn numpy programs, and the most terms in a line of one
LARGE_OPS = [250, 1_000, 8_000, 64_000]  # the last has about 88,000 values, which 16 bits cannot count
NEAR = 1 + 2**-10  # a point times this is a second point nearby
CALLS, BATCH_ROWS = 5, 19  # at the least; an odd batch ends in a vector that is part full
MOST_SLOPES = 12  # a longer gradient is not printed whole
#: The least scale of an error. Accuracy far out in a tail is a matter for the edge cases.
FLOOR = 0.1

#: The edge cases at which the function is smooth and nothing is extreme, so that no other convention exists.
SMOOTH = {
    *("softplus(x) at 0", "sigmoid(x) at 0", "x**1 at 0", "x**2 at 0", "x**-3 at -2", "(x > 1) * x at 3"),
    *("x*x at 3", "b = x + x; b + b at 1", "x*y at 0, 1", "a constant at 1", "x at 3, 4"),
}


@dataclass
class Findings:
    doing: str = ""  # the graph at hand, which is all that is known if the process dies
    passed: int = 0  # graphs that are right at smooth points
    packed: bool = False  # whether the engine is so slow to compile that it gets many graphs as one `Pack`
    largest: int = 0  # the most values in a graph that passed
    too_slow: bool = False  # whether a large graph was left out for its time, or is the one at hand
    failure: str | None = None  # what went wrong, and the smallest graph on which it does
    unsupported: dict[str, str] = field(default_factory=dict)  # what the engine declines, and its reason
    cases: dict[str, str | None] = field(default_factory=dict)  # as `edge_cases.check` gives them


class Trial:
    def __init__(
        self, compile: Callable[[gr.Graph], gr.Compiled], dtype: str, tell: Callable[[Findings], None], patience: float
    ) -> None:
        """`tell` is called before each graph, and `patience` is how many seconds one graph may take."""
        self._compile, self.dtype, self.tell, self.patience = compile, dtype, tell, patience
        self.found, self.rng = Findings(), Random(0)
        self._seconds = 0.0  # how long the engine took over the last graph
        self._right: set[str] = set()  # the ops of the graphs that it got right

    def run(self) -> Findings:
        lone = {op: drawn.lone(self.rng, op, LONE_POINTS) for op in gr.OPS}
        times: list[float] = []
        late = [op for op in gr.OPS if later_ops(lone[op][0].graph, self.dtype)]
        for group in ([op for op in gr.OPS if op not in late], late):
            tried_together = False
            for k, op in enumerate(group):
                if self.found.failure:
                    return self.found
                self.found.packed = len(times) >= 3 and min(times[1:3]) > SLOW_S  # the first may include warming up
                if self.found.packed and not tried_together:
                    tried_together = True
                    if self._together([one for other in group[k:] for one in lone[other]]):
                        break
                start = perf_counter()
                if self._alone(lone[op], op):
                    times.append(perf_counter() - start)
        ops = [op for op in gr.OPS if op not in self.found.unsupported]
        for stage in (partial(self._composed, ops), self._programs, self._edges, self._large):
            if ops and not self.found.failure:
                stage()
        return self.found

    def _composed(self, ops: Sequence[str]) -> None:
        cases = [Drawn(case.graph, case.x) for case in edge_cases.CASES if case.name in SMOOTH]
        sizes = PACKED_OPS if self.found.packed else DRAWN_OPS
        if self.found.packed and self._together(cases + [self._draw(size, ops) for size in sizes]):
            return
        deadline = perf_counter() + DRAWING_S
        for one in cases:
            if not self.found.failure:
                self._alone([one], "some graphs")
        for size in sizes:
            if not self.found.failure and perf_counter() < deadline:
                self._alone([self._draw(size, ops)], "some graphs")

    def _programs(self) -> None:
        deadline = perf_counter() + DRAWING_S
        count, most_terms = (1, PROGRAM_TERMS // 10) if self.found.packed else (PROGRAMS, PROGRAM_TERMS)
        draws = (programs.draw(self.rng, tame=True, most_terms=most_terms) for _ in range(2 * PROGRAMS))
        for program in islice((one for one in draws if self._takes_the_ops(one.graph)), count):
            if fault := self._program_fault(program):
                program = shrinking.smallest(program, programs.Program.simpler, self._program_fault, SHRINKING_S)
                self.found.failure = f"{self._program_fault(program) or fault}\n{program}"
            if fault or perf_counter() > deadline:
                return

    def _program_fault(self, program: programs.Program) -> str | None:
        one = Drawn(program.graph, tuple(program.flat("input").tolist()))
        if not one.x or len(decompose(one.graph, self.dtype)) > 10 * PROGRAM_TERMS or not drawn.well_conditioned(one):
            return None
        try:
            fault = self._fault([one], str(program))
        except gr.Unsupported as error:
            self._declined(one, "some graphs", error)
            return None
        self.found.passed += not fault
        return fault and fault[1]

    def _large(self) -> None:
        """Ever larger graphs, for as long as the engine is likely to take under half the time that it may."""
        for ops_before, n_ops in pairwise([LARGE_OPS[0], *LARGE_OPS]):
            self.found.too_slow = True
            if self._seconds * n_ops / ops_before > self.patience / 2:
                return
            one = drawn.large(n_ops)
            try:
                fault = self._fault([one], uncancelled=True)
            except gr.Unsupported as error:
                return self._declined(one, "large graphs", error)
            finally:
                self.found.too_slow = False
            if fault:
                self.found.failure = f"{fault[1]}\n{one} (it is right on one of {self.found.largest:,} values)"
                return
            self.found.passed += 1

    def _takes_the_ops(self, graph: gr.Graph) -> bool:
        return {op for op, _ in graph}.isdisjoint(self.found.unsupported)

    def _declined(self, one: Drawn, label: str, error: gr.Unsupported) -> None:
        if self._takes_the_ops(one.graph):
            self.found.unsupported[label] = str(error).removesuffix(f" {label!r}")  # so like reasons are one

    def _draw(self, size: int, ops: Sequence[str]) -> Drawn:
        while True:
            one = drawn.draw(self.rng, size, ops)
            if "dot" not in ops and any(op == "dot" for op, _ in one.graph):  # the dot that gathers the values
                one = shrinking.up_to(one, one.graph.outputs[0] - 1)
            if drawn.well_conditioned(one):
                return one

    def _alone(self, many: Sequence[Drawn], label: str) -> bool:
        """Tries points of one graph. Returns whether the engine takes it."""
        try:
            fault = self._fault(many)
        except gr.Unsupported as error:
            self._declined(many[0], label, error)
            return False
        if fault:
            self._fail(*fault)
        self.found.passed += not fault
        return True

    def _together(self, many: Sequence[Drawn]) -> bool:
        """Tries them as one graph. Returns False if that settles nothing, and they must be tried one by one."""
        parts = list(dict.fromkeys(one.graph for one in many))
        pack = Pack(parts)
        # The parts that are switched off keep smooth points too: in some libraries a NaN there would get out.
        resting = {one.graph: one.x for one in many}
        packed = []
        for one in many:
            point = pack.point(parts.index(one.graph), one.x)
            point[len(parts) :] = [v for x in (resting | {one.graph: one.x}).values() for v in x]
            packed.append(Drawn(pack.graph, tuple(point.tolist())))
        try:
            fault = self._fault(packed, f"{len(parts)} small graphs packed into one")
            if fault:
                culprit = many[packed.index(fault[0])]
                self._fail(*(self._fault([culprit]) or fault))
        except gr.Unsupported:
            return False
        self.found.passed += 0 if fault else len(parts)
        return True

    def _fail(self, one: Drawn, how: str) -> None:
        def fails(smaller: Drawn) -> bool:
            try:
                fault = drawn.well_conditioned(smaller) and self._fault([smaller])
            except gr.Unsupported:
                return False
            if fault:
                self.found.failure = f"{fault[1]}\n{fault[0]}"
            return bool(fault)

        self.found.failure = f"{how}\n{one}"
        shrinking.shrink(one, fails, SHRINKING_S)

    def _fault(self, many: Sequence[Drawn], doing: str = "", uncancelled: bool = False) -> tuple[Drawn, str] | None:
        """The first of these points of one graph at which the engine is wrong, and how.

        `uncancelled` promises that no terms cancel in the graph, which spares the oracle most of its work.
        """
        graph = many[0].graph
        if len(many) == 1:  # a second point shows up an engine that keeps anything from the call before
            near = Drawn(graph, tuple(float(np.float32(v * NEAR)) for v in many[0].x))
            many = [*many, near] if uncancelled or drawn.well_conditioned(near) else many
        judges = [_Judge(one, self.dtype, uncancelled) for one in many]
        self._begin(doing or str(many[0]))
        start = perf_counter()
        turns = [judges[k % len(judges)] for k in range(max(CALLS, len(judges)))]
        judge = turns[0]
        try:
            f = self._compile(graph)
            for k, judge in enumerate(turns):
                if how := judge(*f(judge.drawn.x)):
                    return judge.drawn, f"{how} (call {k + 1})"
            turns = [judges[k % len(judges)] for k in range(max(BATCH_ROWS, len(judges)))]
            for k, result in enumerate(self._batch(f, [judge.drawn.x for judge in turns])):
                if how := turns[k](*result):
                    return turns[k].drawn, f"{how} (row {k + 1} of a batch)"
        except (gr.Unsupported, ImportError):
            raise
        except Exception as error:
            if later_ops(graph, self.dtype) - self._right:
                raise gr.Unsupported(_raised(error)) from error
            return judge.drawn, _raised(error)
        self._right.update(op for op, _ in graph)
        self._seconds = perf_counter() - start
        self.found.largest = max(self.found.largest, graph.n_values)
        return None

    def _batch(self, f: gr.Compiled, points: Sequence[Sequence[float]]) -> list[tuple[Any, Any]]:
        try:
            return list(zip(*f.batch(points), strict=True)) if f.native_batch else []
        except gr.Unsupported as error:
            self.found.unsupported["batch mode"] = str(error)
            return []

    def _edges(self) -> None:
        compile = cache(self._compile)
        if self.found.packed:
            self._begin("the edge cases, packed into one graph")
            try:
                loop = edge_cases.check(compile, self.dtype, "loop")
                batch = edge_cases.check(compile, self.dtype, "batch")
                self.found.cases = {name: loop[name] or (how and f"{how}, in a batch") for name, how in batch.items()}
                return
            except Exception:
                pass  # one at a time, the case to blame is found
        for case in edge_cases.CASES:
            one = Drawn(case.graph, case.x)
            if not self._takes_the_ops(one.graph):
                continue
            self._begin(str(one))
            try:
                f = compile(one.graph)
                how = edge_cases.difference(case, *f(case.x), self.dtype)
                for result in [] if how else self._batch(f, [case.x] * BATCH_ROWS)[-1:]:
                    how = edge_cases.difference(case, *result, self.dtype)
                    how = how and f"{how}, in a batch"
                self.found.cases[case.name] = how
            except gr.Unsupported:
                continue
            except (ArithmeticError, ValueError) as error:  # as Python's own maths does, where IEEE has a result
                self.found.cases[case.name] = _raised(error)
            except Exception as error:
                self.found.failure = f"{_raised(error)}\n{one}"
                return

    def _begin(self, doing: str) -> None:
        self.found.doing = doing
        self.tell(self.found)


class _Judge:
    """The oracle at one point. Terms cancel in drawn graphs, so an error is relative to the size of the terms."""

    def __init__(self, one: Drawn, dtype: str, uncancelled: bool) -> None:
        self.drawn, self.tolerance = one, TOLERANCE[dtype]
        self.exact = oracle.evaluate(one.graph, one.x)
        self.scale = [FLOOR, *(self.exact.grad if uncancelled else oracle.magnitudes(one.graph, one.x))]

    def __call__(self, value: float, grad: Any) -> str | None:
        if relative_error(value, self.exact.value, [FLOOR, self.exact.value]) > self.tolerance:
            return f"the value is {float(value)!r}, not {self.exact.value!r}"
        if relative_error(grad, self.exact.grad, self.scale) > self.tolerance:
            if len(grad) > MOST_SLOPES:
                k = int(np.argmax(np.abs(grad - self.exact.grad)))
                return f"slope {k} of the gradient is {float(grad[k])!r}, not {self.exact.grad[k]!r}"
            return f"the gradient is {grad.tolist()}, not {self.exact.grad}"
        return None


def _raised(error: Exception) -> str:
    """Describe an error, with the last line outside gradrace that ran, which is the engine's or its library's."""
    frames = traceback.extract_tb(error.__traceback__)
    outside = [frame for frame in frames if not Path(frame.filename).is_relative_to(Path(gr.__file__).parent)]
    where = "".join(f" ({Path(frame.filename).name}, line {frame.lineno})" for frame in outside[-1:])
    return f"it raised {type(error).__name__}: {' '.join(str(error).split())[:300]}{where}"
