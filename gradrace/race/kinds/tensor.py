"""`tensor`: a scenario written as tensor code, timed and checked exactly as its scalar graph is."""

from dataclasses import dataclass
from typing import Any

from gradrace.compiled import Compiled, of_kernel
from gradrace.race.kinds.graph import GraphKind
from gradrace.race.protocol import Task
from gradrace.race.sampling import TimedTask
from gradrace.runs.results import Cell
from gradrace.scenarios import tensor


@dataclass(frozen=True)
class TensorTask(TimedTask):
    model: Any

    def load(self, engine: str) -> Any:
        return tensor.load(engine, self.model.scenario)

    def compile(self, engine: Any) -> Compiled:
        kernel = engine.compile(self.model, dtype=self.timing.dtype, threads=self.threads)
        return of_kernel(kernel, len(self.timing.inputs.centre), self.timing.dtype)


class TensorKind(GraphKind):
    entrants = tensor.REFERENCES
    usual = False

    @classmethod
    def takes(cls, engine: str, scenario: str) -> bool:
        return super().takes(engine, scenario) and tensor.supports(engine, scenario)

    def task(self, cell: Cell, whole_under: float = 0.0) -> Task:
        timing = self.timing(cell, whole_under)
        return TensorTask(cell.threads, timing, tensor.model(cell.scenario, cell.size, self.options.seed))
