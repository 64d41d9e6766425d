"""One workload: its graph, the points at which engines are checked, and the oracle's answers."""

import inspect
import json
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property, lru_cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gradrace import cache
from gradrace.files import write_atomically
from gradrace.graph import Graph
from gradrace.race.gradient_check import WHEN, Result, record_accuracy
from gradrace.race.protocol import N_CHECKS, Inputs
from gradrace.runs.results import Cell
from gradrace.runs.timing import Check
from gradrace.scenarios import SCENARIOS, Workload

if TYPE_CHECKING:
    from gradrace.conformance.oracle import Answer


class Problem:
    shared = None  # a built-in scenario takes no data

    def __init__(self, workload: Workload, seed: int) -> None:
        start = time.perf_counter()
        self.graph = workload.trace()
        self.trace_s = time.perf_counter() - start
        self.inputs = Inputs(workload.centre, workload.radius)
        #: float32 holds these exactly, so one set of answers serves both dtypes.
        self.checks = self.inputs.draw(np.random.default_rng(seed), N_CHECKS, "float32").astype(float)

    @cached_property
    def answers(self) -> list["Answer"]:
        return answers(self.graph, self.checks)

    def record_accuracy(self, cell: Cell, checks: Sequence[Check]) -> None:
        record_accuracy(cell, [Result(WHEN[k], value, grad, self.answers[k]) for k, value, grad in checks])


def answers(graph: Graph, checks: NDArray[np.float64]) -> list["Answer"]:
    """The oracle at each check point."""
    from gradrace.conformance import oracle  # workers import this module, and mpmath would count in their memory

    records = remembered(oracle, lambda point: asdict(oracle.evaluate(graph, point)), graph, checks)
    return [oracle.Answer(**record) for record in records]


def remembered(
    oracle: ModuleType, ask: Callable[[list[float]], Any], graph: Graph, checks: NDArray[np.float64], *more: bytes | str
) -> list[Any]:
    """`ask` at each check point, cached on disk as the oracle is slow. `more` is whatever else `ask` depends on."""
    key = cache.key(graph.digest, checks.tobytes(), inspect.getsource(oracle), *more)
    try:
        stored = json.loads((cache.folder("oracle") / f"{key}.json").read_text())
        if stored["checksum"] == cache.key(key, json.dumps(stored["answers"])):
            return list(stored["answers"])
    except (OSError, ValueError, KeyError, TypeError):
        pass  # absent or damaged
    records = [ask(point.tolist()) for point in checks]
    text = json.dumps({"checksum": cache.key(key, json.dumps(records)), "answers": records})
    try:
        write_atomically(cache.folder("oracle") / f"{key}.json", text)
    except OSError as error:
        print(f"The oracle's answers are not kept for a later run: {error}", file=sys.stderr)
    return records


@lru_cache(maxsize=1)
def of(scenario: str, size: int, seed: int) -> Problem:
    """Cells come graph by graph, so only the last is kept."""
    return Problem(SCENARIOS[scenario].build(size, seed), seed)
