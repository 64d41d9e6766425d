"""`graph`: an engine compiles one scalar graph and evaluates it many times. These cells make the ranking."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gradrace.compiled import Compiled, compile_with
from gradrace.graph import Graph
from gradrace.race import own, problem
from gradrace.race.kinds.kind import Kind, note_graph, spread
from gradrace.race.own_problem import OwnProblem
from gradrace.race.protocol import Outcome, Task
from gradrace.race.sampling import TimedTask, Timing
from gradrace.runs import score
from gradrace.runs.results import Cell
from gradrace.scenarios import SCENARIOS


@dataclass(frozen=True)
class GraphTask(TimedTask):
    graph: Graph

    def compile(self, engine: Any) -> Compiled:
        return compile_with(engine, self.graph, self.timing.dtype, self.threads)


class GraphKind(Kind):
    scenarios: ClassVar = {name: scenario.about for name, scenario in SCENARIOS.items()}

    @classmethod
    def has(cls, scenario: str) -> bool:
        return super().has(scenario) or (own.is_own(scenario) and not cls.entrants)  # only engines run a user's own

    def describe(self, scenario: str) -> dict[str, Any]:
        return super().describe(scenario) | {"ranked": SCENARIOS[scenario].ranked}

    def task(self, cell: Cell, whole_under: float = 0.0) -> Task:
        return GraphTask(cell.threads, self.timing(cell, whole_under), self.problem(cell).graph)

    def timing(self, cell: Cell, whole_under: float) -> Timing:
        posed, seconds = self.problem(cell), self.options.seconds
        note_graph(cell, posed.graph, posed.trace_s)
        assert seconds
        # Data that all points share is part of each one's work, and an engine may be given a copy for each.
        size = max(posed.graph.size, posed.graph.n_data)
        return Timing(
            size, posed.inputs, posed.checks, posed.shared, cell.mode, cell.dtype, cell.evals, seconds, whole_under
        )

    def problem(self, cell: Cell) -> problem.Problem | OwnProblem:
        return problem.of(cell.scenario, cell.size, self.options.seed)

    def check(self, cell: Cell, outcomes: Sequence[Outcome]) -> None:
        self.problem(cell).record_accuracy(cell, [check for outcome in outcomes for check in outcome.checks])

    def is_short(self, sample: dict[str, Any]) -> bool:
        return score.of_process(sample).is_short(self.options.evals)

    def measure(self, cell: Cell) -> None:
        scores = [score.of_process(sample) for sample in cell.samples]
        joint = score.of_processes(scores, cell.evals)
        cell.compile_s, cell.eval_s, cell.total_s = joint.compile_s, joint.eval_s, joint.total(cell.evals)
        if len(scores) > 1:
            low, high = np.percentile([one.total(cell.evals) for one in scores], [25, 75]).tolist()
            cell.total_low_s, cell.total_high_s = min(low, cell.total_s), max(high, cell.total_s)
        cell.spread = spread(cell, "eval_s")
        cell.estimated = any(sample["evals"] < cell.evals for sample in cell.samples)
