"""`jacobian` and `hessian`: a library builds a sparse derivative once, and evaluates it at point after point.

A *form* is one way in which a library can build it. Each form is timed and checked, and the fastest counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from gradrace import drivers
from gradrace.race import sparse_problem
from gradrace.race.kinds.graph import GraphKind
from gradrace.race.kinds.kind import Kind
from gradrace.race.protocol import Outcome, Task, Tell
from gradrace.race.sampling import Sampler, Timing
from gradrace.runs import score
from gradrace.runs.results import Cell, Key
from gradrace.runs.timing import Check, Timer
from gradrace.scenarios import HESSIANS, JACOBIANS


@dataclass(kw_only=True)
class MatrixTimer(Timer):
    """Times one form. The matrix takes the place of the gradient, and what is kept is the probe's product with it."""

    form: drivers.Form
    probe: NDArray[np.float64]

    def calls(self, f: Any, X: NDArray[Any], data: NDArray[Any] | None) -> tuple[float, Any, Any]:
        call = self.form.call
        return super().calls(lambda x: (0.0, call(x)), X, data)

    def kept(self, derivative: Any) -> list[float]:
        rows, columns, values = self.form.entries(derivative)
        np.add.at(product := np.zeros(self.n_inputs), columns, self.probe[rows] * values)
        return super().kept(product)


@dataclass(frozen=True)
class SparseTask(Task):
    timing: Timing
    model: drivers.Model
    probe: NDArray[np.float64]

    def load(self, engine: str) -> Any:
        return drivers.load(engine)

    def perform(self, engine: Any, tell: Tell, deadline: float) -> dict[str, Any]:
        """The sample of the form with the best total. If there are several, it holds each one's under `forms`."""
        forms = engine.forms(self.model, dtype=self.timing.dtype, threads=self.threads)
        samples: dict[str | None, dict[str, Any]] = {}
        checks: list[Check] = []
        while True:
            tell(phase="compile")
            start = perf_counter()
            if (form := next(forms, None)) is None:
                break
            call_s = perf_counter() - start
            tell(forms=[*samples, form.settings])
            timer = MatrixTimer(*self.timing.for_timer, checks=checks, form=form, probe=self.probe)
            samples[form.settings] = Sampler(form, self.timing, self.threads, timer).run(call_s, tell, deadline)
            del form, timer  # or the next form would pay for freeing this one
        best = min(samples.values(), key=lambda sample: score.of_process(sample).total(self.timing.evals))
        return best | ({"forms": samples} if len(samples) > 1 else {})


class JacobianKind(GraphKind):
    scenarios: ClassVar = {name: scenario.about for name, scenario in JACOBIANS.items()}
    entrants = drivers.DRIVERS
    hessian: ClassVar = False

    def settled(self, key: Key) -> Key:
        return key._replace(mode="loop")

    def describe(self, scenario: str) -> dict[str, Any]:
        return Kind.describe(self, scenario)

    def problem(self, cell: Cell) -> sparse_problem.SparseProblem:
        return sparse_problem.of(cell.scenario, cell.size, self.options.seed, self.hessian)

    def task(self, cell: Cell, whole_under: float = 0.0) -> Task:
        posed = self.problem(cell)
        return SparseTask(cell.threads, self.timing(cell, whole_under), posed.model, posed.probe)

    def check(self, cell: Cell, outcomes: Sequence[Outcome]) -> None:
        self.problem(cell).judge(cell, outcomes)

    def measure(self, cell: Cell) -> None:
        """The figures are those of the form that is best over all the processes, though it may not be in each."""

        def total(form: str) -> float:
            scores = [score.of_process(sample["forms"][form]) for sample in cell.samples]
            return score.of_processes(scores, cell.evals).total(cell.evals)

        if forms := cell.samples[0].get("forms"):
            cell.engine_settings = best = min(forms, key=total)
            cell.samples = [sample | sample["forms"][best] for sample in cell.samples]
        super().measure(cell)


class HessianKind(JacobianKind):
    scenarios: ClassVar = {name: scenario.about for name, scenario in HESSIANS.items()}
    hessian: ClassVar = True
