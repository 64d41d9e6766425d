"""What the runner needs of a kind of cell."""

import statistics
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from gradrace.compiled import loader
from gradrace.errors import InputError
from gradrace.graph import Graph
from gradrace.race.options import Options
from gradrace.race.protocol import Outcome, Task
from gradrace.runs.results import Cell, Key


class Kind(ABC):
    #: A line about each scenario that it runs.
    scenarios: ClassVar[Mapping[str, str]]
    #: What races in place of engines, if anything does.
    entrants: ClassVar[Sequence[str]] = ()
    #: Whether naming one of its scenarios asks for it.
    usual: ClassVar[bool] = True
    #: A line for the user on each table of theirs that it has read.
    files_read: Sequence[str] = ()

    def __init__(self, options: Options) -> None:
        """`options` has its limits filled in. Bad input raises an InputError here, before any cell runs."""
        self.options = options

    @classmethod
    def has(cls, scenario: str) -> bool:
        return scenario in cls.scenarios

    @classmethod
    def takes(cls, engine: str, scenario: str) -> bool:
        """Whether the pair makes a cell."""
        return cls.has(scenario) and (engine in cls.entrants if cls.entrants else _is_engine(engine))

    def settled(self, key: Key) -> Key:
        """The key, with the axes that this kind does not leave to the flags."""
        return key

    def describe(self, scenario: str) -> dict[str, Any]:
        """The scenario's entry in the results."""
        return {"about": self.scenarios[scenario], "ranked": False}

    @abstractmethod
    def task(self, cell: Cell, whole_under: float = 0.0) -> Task:
        """The work for each of the cell's processes. It also notes in the cell what is known beforehand.

        `whole_under` is as in `Timing`, for the kinds that go through the timing loop.
        """

    @abstractmethod
    def check(self, cell: Cell, outcomes: Sequence[Outcome]) -> None:
        """Set the status, from the processes that finished or that told a result before they failed."""

    def is_short(self, sample: dict[str, Any]) -> bool:
        """Whether the process that gave this sample timed so little that others should follow it."""
        return False

    @abstractmethod
    def measure(self, cell: Cell) -> None:
        """Set the figures, from `cell.samples`."""


def note_graph(cell: Cell, graph: Graph, trace_s: float | None = None) -> None:
    cell.graph_hash, cell.n_ops, cell.n_inputs, cell.trace_s = graph.digest, len(graph), graph.n_inputs, trace_s


def mean(cell: Cell, name: str) -> float:
    """The mean of a figure over the cell's processes."""
    return statistics.fmean(sample[name] for sample in cell.samples)


def spread(cell: Cell, name: str) -> float | None:
    """The interquartile range over the median, of the times that the cell's processes list under `name`."""
    times = [time for sample in cell.samples for time in sample[name]]
    low, median, high = np.percentile(times, [25, 50, 75]).tolist()
    return (high - low) / median if len(times) > 1 else None


def _is_engine(spec: str) -> bool:
    try:
        loader.resolve(spec)
    except InputError:
        return False
    return True
