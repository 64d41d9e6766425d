"""Running the edge cases on an engine, for the conformance table. This is not a cell, and decides no exit code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gradrace.compiled import Compiled, compile_with
from gradrace.conformance import edge_cases
from gradrace.graph import Graph
from gradrace.race.protocol import Outcome, Task, Tell
from gradrace.runs.privacy import anonymous
from gradrace.runs.results import Cell


@dataclass(frozen=True)
class ConformanceTask(Task):
    dtype: str
    mode: str

    def perform(self, engine: Any, tell: Tell, deadline: float) -> dict[str, Any]:
        def compile(graph: Graph) -> Compiled:
            tell(phase="compile")
            f = compile_with(engine, graph, self.dtype, self.threads)
            tell(phase="run")
            return f

        return {"cases": edge_cases.check(compile, self.dtype, self.mode)}


def task(engine: str, cells: Sequence[Cell]) -> ConformanceTask | None:
    """A task in a dtype and mode in which the engine got a graph right, if any. float64 and loop are preferred."""
    right = [cell for cell in cells if (cell.kind, cell.engine, cell.status) == ("graph", engine, "ok")]
    best = min(right, key=lambda cell: (cell.dtype != "float64", cell.mode != "loop"), default=None)
    return ConformanceTask(1, best.dtype, best.mode) if best else None


def entry(engine: str, task: ConformanceTask, outcome: Outcome) -> dict[str, Any]:
    cases = {} if outcome.status else outcome.sample["cases"]
    return {
        "engine": engine,
        "dtype": task.dtype,
        "mode": task.mode,
        "status": outcome.status or "ok",
        "reason": outcome.reason and anonymous(outcome.reason),
        "n_cases": len(edge_cases.CASES),
        "cases": {name: departure and anonymous(departure) for name, departure in cases.items()},
    }
