"""`stream`: one process traces, compiles, runs and drops graph after graph."""

import ctypes
import gc
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from time import perf_counter
from typing import Any, ClassVar

import numpy as np
import psutil
from numpy.typing import NDArray

from gradrace.compiled import compile_with
from gradrace.race.gradient_check import Result, record_accuracy
from gradrace.race.kinds.kind import Kind, mean, note_graph, spread
from gradrace.race.problem import Problem
from gradrace.race.protocol import Inputs, Outcome, Task, Tell
from gradrace.runs.results import Cell, Key
from gradrace.runs.timing import Check, time_calls
from gradrace.scenarios import STREAMS, Stream

EARLY = 100  # graphs, by when caches and allocators have had time to fill
BUDGET = 0.8  # of the time limit: no graph starts that would end after it
CALLS = ("first", "last")  # the calls of each graph that are at check points


@dataclass(frozen=True)
class StreamTask(Task):
    stream: Stream
    size: int
    seed: int
    dtype: str
    evals: int
    inputs: Inputs
    checks: NDArray[np.float64]
    seconds: float

    def perform(self, engine: Any, tell: Tell, deadline: float) -> dict[str, Any]:
        # Filled from the start, so that keeping records adds nothing to the memory that they are about.
        times = np.full((self.stream.graphs, 4), np.nan)
        kept = np.full((self.stream.graphs, len(CALLS), 1 + len(self.inputs.centre)), np.nan)
        end, rss_early = min(perf_counter() + self.seconds, deadline), None

        def results(index: int, calls: int = len(CALLS)) -> list[Check]:
            return [(index * len(CALLS) + k, kept[index, k, 0], kept[index, k, 1:].tolist()) for k in range(calls)]

        # The first results are told at once, so that a wrong one is known even if the engine then hangs.
        def after_first_call(index: int, settings: str | None) -> None:
            if index == 0:
                tell(phase="run", settings=settings, checks=results(0, calls=1))

        tell(phase="compile")
        for index in range(self.stream.graphs):
            times[index] = self._one_graph(engine, index, kept[index], after_first_call)
            done = index + 1
            if done == 1:
                tell(checks=results(0))
            if done == EARLY:
                rss_early = _resident_bytes()
            if perf_counter() + times[index, 0] > end:
                break
        rss_late = _resident_bytes()

        tell(checks=[result for index in sorted({0, done // 2, done - 1}) for result in results(index)])
        whole_s, trace_s, compile_s, eval_s = times[:done].T.tolist()
        return {
            "graphs": done,
            "graphs_per_s": done / sum(whole_s),
            "trace_s": statistics.fmean(trace_s),
            "compile_s": statistics.fmean(compile_s),
            "eval_s": eval_s,
            "rss_early_bytes": rss_early,
            "rss_late_bytes": rss_late,
        }

    def _one_graph(
        self, engine: Any, index: int, kept: NDArray[np.float64], after_first_call: Callable[[int, str | None], None]
    ) -> tuple[float, ...]:
        """The seconds in all, to trace, to compile, and for one eval. The checked calls' results go to `kept`."""
        workload = self.stream.build(self.size, self.seed, index)
        points = self.inputs.draw(np.random.default_rng(), self.evals, self.dtype)
        points[[0, -1]] = self.checks[: len(CALLS)]

        start = perf_counter()
        graph = workload.trace()
        traced = perf_counter()
        f = compile_with(engine, graph, self.dtype, self.threads)
        compiled = perf_counter()
        first_s, *result = time_calls(f, points[:1])
        kept[0] = np.append(*result)
        after_first_call(index, f.settings)
        others_s, *result = time_calls(f, points[1:])
        ran = perf_counter()
        del f, graph
        drop_s = perf_counter() - ran

        kept[1] = np.append(*result)
        whole_s, eval_s = compiled - start + first_s + others_s + drop_s, others_s / (self.evals - 1)
        return whole_s, traced - start, compiled - traced + max(0.0, first_s - eval_s), eval_s


def _resident_bytes() -> int:
    gc.collect()  # garbage that awaits the collector is no leak
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))  # nor is freed memory, which glibc keeps after one graph and gives back after another
    return psutil.Process().memory_info().rss


class StreamKind(Kind):
    scenarios: ClassVar = {name: stream.about for name, stream in STREAMS.items()}
    problem_class: ClassVar = Problem  # which gives the true answers

    def settled(self, key: Key) -> Key:
        return key._replace(mode="loop")

    def task(self, cell: Cell, whole_under: float = 0.0) -> Task:
        stream, seed, limit = STREAMS[cell.scenario], self.options.seed, self.options.timeout
        first = _problem(self.problem_class, stream, cell.size, seed, 0)
        cell.evals_per_graph = evals = max(len(CALLS), min(stream.evals, self.options.evals))
        cell.evals = stream.graphs * evals
        note_graph(cell, first.graph)
        assert limit
        return StreamTask(
            cell.threads, stream, cell.size, seed, cell.dtype, evals, first.inputs, first.checks, BUDGET * limit
        )

    def check(self, cell: Cell, outcomes: Sequence[Outcome]) -> None:
        results = []
        for number, value, grad in (check for outcome in outcomes for check in outcome.checks):
            index, call = divmod(number, len(CALLS))
            posed = _problem(self.problem_class, STREAMS[cell.scenario], cell.size, self.options.seed, index)
            results.append(Result(f"on the {CALLS[call]} call of graph {index + 1}", value, grad, posed.answers[call]))
        record_accuracy(cell, results)

    def measure(self, cell: Cell) -> None:
        whole = STREAMS[cell.scenario].graphs
        cell.graphs = graphs = min(sample["graphs"] for sample in cell.samples)
        cell.estimated = graphs < whole
        cell.graphs_per_s = rate = statistics.harmonic_mean([sample["graphs_per_s"] for sample in cell.samples])
        cell.total_s = whole / rate
        cell.trace_s, cell.compile_s = mean(cell, "trace_s"), mean(cell, "compile_s")
        cell.eval_s = statistics.fmean(statistics.fmean(sample["eval_s"]) for sample in cell.samples)
        cell.spread = spread(cell, "eval_s")
        cell.rss_early_bytes = round(mean(cell, "rss_early_bytes")) if graphs >= EARLY else None
        cell.rss_late_bytes = round(mean(cell, "rss_late_bytes"))


@lru_cache(maxsize=3)
def _problem(cls: type[Problem], stream: Stream, size: int, seed: int, index: int) -> Problem:
    """All graphs of a stream have the same inputs, and so the same check points."""
    return cls(stream.build(size, seed, index), seed)
