"""Cells of the race on any workload: its new processes, its timing loop and its scores, with a cold first compile.

Three things make them quicker than those of `gradrace bench`. Results are held to `c`'s and not to the oracle's, a
process is sampled for less time, and a stream stops early.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

from cases import Case

import gradrace as gr
from gradrace.conformance.oracle import Answer
from gradrace.race.kinds.graph import GraphKind
from gradrace.race.kinds.kind import Kind
from gradrace.race.kinds.stream import StreamKind, StreamTask
from gradrace.race.launch import Limits, default_memory, launch
from gradrace.race.options import Options
from gradrace.race.problem import Problem
from gradrace.race.protocol import Job, Outcome, Task
from gradrace.runs.results import Cell, Key

TIMEOUT = 170
#: A process of a stream runs this share of its graphs.
STREAM_SHARE = 0.1


class ProblemOfC(Problem):
    @cached_property
    def answers(self) -> list[Answer]:
        values, grads = gr.compile(self.graph, "c").batch(self.checks)
        return [Answer(value, grad) for value, grad in zip(values.tolist(), grads.tolist(), strict=True)]


@lru_cache(maxsize=1)
def _problem(case: Case, size: int, seed: int) -> Problem:
    return ProblemOfC(case.build(size, seed), seed)


class CaseKind(GraphKind):
    def __init__(self, options: Options, case: Case) -> None:
        super().__init__(options)
        self.case = case

    def problem(self, cell: Cell) -> Problem:
        return _problem(self.case, cell.size, cell.seed)


class ShortStreamKind(StreamKind):
    problem_class = ProblemOfC

    def task(self, cell: Cell, whole_under: float = 0.0) -> Task:
        task = super().task(cell)
        assert isinstance(task, StreamTask)
        return replace(task, stream=replace(task.stream, graphs=math.ceil(STREAM_SHARE * task.stream.graphs)))

    def is_short(self, sample: dict[str, object]) -> bool:
        return True


class Cells:
    """Runs each cell when it is first asked for, unless it is among those `known`. One that fails has NaN for times."""

    def __init__(self, seconds: float, repeats: int, known: Iterable[Cell] = ()) -> None:
        self.options = Options(seconds=seconds, timeout=TIMEOUT)
        self.repeats, self.limits = repeats, Limits(TIMEOUT, default_memory())
        self.known = {cell.key: cell for cell in known}
        #: Those that were asked for, in order.
        self.used: dict[Key, Cell] = {}

    def graph(self, case: Case, size: int, mode: str, engines: Sequence[str]) -> list[Cell]:
        keys = [Key("graph", case.name, size, engine, mode, "float64", 1) for engine in engines]
        return self._cells(CaseKind(self.options, case), keys)

    def stream(self, name: str, size: int, engines: Sequence[str]) -> list[Cell]:
        keys = [Key("stream", name, size, engine, "loop", "float64", 1) for engine in engines]
        return self._cells(ShortStreamKind(self.options), keys)

    def _cells(self, kind: Kind, keys: list[Key]) -> list[Cell]:
        """Engines take turns, a process at a time. As in the race, only a short cell gets more than one."""
        new: dict[Key, list[Outcome]] = {key: [] for key in keys if key not in self.known}
        for key in new:
            self.known[key] = Cell(**key._asdict(), status="skipped", evals=self.options.evals, seed=self.options.seed)
        for _ in range(self.repeats):
            for key, outcomes in new.items():
                if not outcomes or (not outcomes[-1].status and kind.is_short(outcomes[0].sample)):
                    outcomes.append(launch(Job(key.engine, kind.task(self.known[key])), self.limits))
        for key, outcomes in new.items():
            _score(kind, self.known[key], outcomes)
        self.used |= {key: self.known[key] for key in keys}
        return [self.known[key] for key in keys]


def _score(kind: Kind, cell: Cell, outcomes: list[Outcome]) -> None:
    if status := outcomes[-1].status:
        cell.status, cell.reason = status, outcomes[-1].reason
    else:
        kind.check(cell, outcomes)
    if cell.status == "ok":
        cell.samples = [outcome.sample for outcome in outcomes]
        kind.measure(cell)
    else:
        cell.compile_s = cell.eval_s = cell.total_s = math.nan
