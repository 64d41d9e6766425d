"""What passes between the runner and a worker: a pickled Job one way, and lines of JSON the other."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradrace.compiled import loader
from gradrace.runs.timing import Check

JOB_FILE, NEWS_FILE = "job.pickle", "news.jsonl"

#: One check point goes in the first call, one in a timed call, and one in a call after the timing.
N_CHECKS = 3

#: Sends fields of an Outcome to the runner.
Tell = Callable[..., None]


@dataclass(frozen=True)
class Inputs:
    """Where points are drawn: uniformly within `radius` of `centre`."""

    centre: NDArray[np.float64]
    radius: float

    @property
    def width(self) -> int:
        """The numbers in each row that `draw` gives."""
        return len(self.centre)

    def draw(self, rng: np.random.Generator, n: int, dtype: str) -> NDArray[Any]:
        points = rng.uniform(-self.radius, self.radius, (n, len(self.centre)))
        points += self.centre
        return points.astype(dtype, copy=False)


@dataclass(frozen=True)
class Task(ABC):
    """What a worker does. It may hold check points but not their answers, which no engine's process ever sees."""

    threads: int

    @property
    def users_file(self) -> str | None:
        """A file of the user's that it runs, other than the engine."""
        return None

    def load(self, engine: str) -> Any:
        return loader.load(engine)

    @abstractmethod
    def perform(self, engine: Any, tell: Tell, deadline: float) -> dict[str, Any]:
        """Return the process's entry for `Cell.samples`. The engine is set up, and `deadline` is by `perf_counter`."""


@dataclass(frozen=True)
class Job:
    engine: str
    task: Task | None  # None only asks for the engine's name and files


@dataclass
class Outcome:
    """All that a worker has told. Each line that it writes updates some of these fields."""

    phase: str = "start"  # then import, setup, compile, run and done
    status: str | None = None  # set if it did not finish
    reason: str | None = None
    not_an_engine: bool = False
    name: str | None = None
    version: str | None = None
    settings: str | None = None
    #: As `sources.loaded` gives them, for a Job with no task.
    files: list[str] = field(default_factory=list)
    import_path: list[str] = field(default_factory=list)
    chunk: int | None = None
    peak_rss_bytes: int = 0
    #: As in `Cell.samples`.
    sample: dict[str, Any] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    #: The settings of each form of a sparse derivative so far. Each owns `N_CHECKS` of `checks`, in this order.
    forms: list[str | None] = field(default_factory=list)
    #: The fields of the graph that it traced from a user's function, if that is not the runner's.
    graph: dict[str, Any] | None = None
