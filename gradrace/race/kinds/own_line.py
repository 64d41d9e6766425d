"""A user's own work in the race. Each cell times the Python that would use its engine, so the trace counts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gradrace as gr
from gradrace.function import examined
from gradrace.race import own_function
from gradrace.race.kinds.own_graph import OwnKind
from gradrace.race.options import Options
from gradrace.race.own import Own
from gradrace.race.own_arguments import flat, mapped
from gradrace.race.own_python import Script
from gradrace.race.protocol import Outcome, Task, Tell
from gradrace.race.sampling import Sampler, Timing
from gradrace.runs.results import Cell
from gradrace.runs.timing import Timer


@dataclass(frozen=True)
class LineTask(Task):
    timing: Timing
    script: Script

    @property
    def users_file(self) -> str | None:
        own = self.script.own
        return own.function.path if own.function else None

    def perform(self, engine: Any, tell: Tell, deadline: float) -> dict[str, Any]:
        script, timing, own = self.script, self.timing, self.script.own
        names: dict[str, Any] = {"gr": gr}
        if own.function:
            tell(phase="import")
            names[own.function.root] = own_function.names_in(own.function.path)[own.function.root]
        if arguments := own.arguments:
            names |= {script.later[name]: value for name, value in arguments.values().items()}
            like, later = arguments.shaped(timing.checks[0]), arguments.split()
            if timing.mode == "batch":  # a row's scalars are numpy's, which a trace may tell from Python's
                like = mapped(lambda rows: rows[0], arguments.shaped(timing.checks))
        make = compile(script.make, "<advice>", "exec")

        tell(phase="compile")
        start = perf_counter()
        exec(make, names)
        # value_and_grad would do this in its first call, but the size of a batch depends on what it compiles.
        compiled = examined(names[script.f], like, *later)[0] if arguments else names[script.f]
        make_s = perf_counter() - start

        assert compiled._recipe
        graph = compiled._recipe[0]
        if graph.digest != own.graph.digest:
            tell(graph={field.name: np.asarray(getattr(graph, field.name)).tolist() for field in fields(graph)})
        timer = LineTimer(timing, script, names)
        return Sampler(compiled, timing, self.threads, timer).run(make_s, tell, deadline)


class LineTimer(Timer):
    """Times the script's own call, among its `names`."""

    def __init__(self, timing: Timing, script: Script, names: dict[str, Any]) -> None:
        super().__init__(*timing.for_timer)
        self.arguments = script.own.arguments
        varying = ", ".join([script.point] if self.arguments else [script.point, *script.later.values()])
        loop = f"def _calls(_all):\n for {varying} in _all:\n  {script.call}\n return {script.value}, {script.grad}"
        exec(loop, names)
        self.loop = names["_calls"]

    def calls(self, f: Any, X: NDArray[Any], data: NDArray[Any] | None) -> tuple[float, Any, Any]:
        given: list[Any] = [X] if self.batched else list(X)
        if self.arguments:
            given = [*map(self.arguments.shaped, given)]
        elif data is not None:
            given = list(zip(given, data if data.ndim == 2 and not self.batched else [data] * len(given), strict=True))
        started = self.watch()
        values, grads = self.loop(given)
        seconds = started.seconds()
        if self.arguments:
            grads = flat(grads, np.shape(values))
        return (seconds, values, grads) if self.batched else (seconds, [values], [grads])


class LineKind(OwnKind):
    def __init__(self, options: Options, own: Own, specs: Mapping[str, str]) -> None:
        """`specs` has what loads each engine, by its name."""
        super().__init__(options, own)
        self.specs = specs
        self.comparison = self.posed.compared_with_function()

    def describe(self, scenario: str) -> dict[str, Any]:
        return super().describe(scenario) | {"untraced": self.comparison}

    def task(self, cell: Cell, whole_under: float = 0.0) -> Task:
        return LineTask(cell.threads, self.timing(cell, whole_under), Script(self.own, cell, self.specs[cell.engine]))

    def check(self, cell: Cell, outcomes: Sequence[Outcome]) -> None:
        """A file that draws random numbers as it loads gives each process a graph of its own to be judged by."""
        judged = []
        for outcome in outcomes:
            posed = self.posed.on(gr.Graph(**outcome.graph)) if outcome.graph else self.posed
            judged.append(one := replace(cell, graph_hash=posed.graph.digest))
            outcome.sample["proved_at"] = posed.record_accuracy(one, outcome.checks)
        worst = max(judged, key=lambda one: (one.status == "wrong", one.status != "ok", one.error or 0.0))
        vars(cell).update(vars(worst))

    def measure(self, cell: Cell) -> None:
        super().measure(cell)
        for sample in cell.samples:
            sample["python"] = Script(self.own, cell, self.specs[cell.engine], os.path.basename).text()
