"""A process that goes through the timing loop: how many points each timed call gets, and when it has enough samples."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradrace.compiled import Compiled
from gradrace.drivers import Form
from gradrace.race.protocol import Inputs, Task, Tell
from gradrace.runs import score
from gradrace.runs.timing import Timer

SAMPLES = 30  # about how many a process takes, where calls are short enough
FEWEST_SAMPLES = 3
CHUNK_OPS = 2**24  # the work in one batch, unless the engine states a size: about 0.1 s for an interpreter
LEAST_CHUNK = 128
MOST_BYTES = 2**26  # of points drawn at once


@dataclass(frozen=True)
class Timing:
    size: int  # of the scalar graph
    inputs: Inputs
    checks: NDArray[np.float64]
    shared: NDArray[np.float64] | None  # the graph's data, if one row serves all points
    mode: str
    dtype: str
    evals: int
    seconds: float
    whole_under: float = 0.0  # evals that take fewer seconds than this are all run

    @property
    def for_timer(self) -> tuple[int, NDArray[np.float64], bool, NDArray[Any] | None]:
        shared = None if self.shared is None else self.shared.astype(self.dtype)
        return len(self.inputs.centre), self.checks, self.mode == "batch", shared


@dataclass(frozen=True)
class TimedTask(Task):
    """Compile once, and evaluate many times."""

    timing: Timing

    @abstractmethod
    def compile(self, engine: Any) -> Compiled: ...

    def perform(self, engine: Any, tell: Tell, deadline: float) -> dict[str, Any]:
        tell(phase="compile")
        start = perf_counter()
        f = self.compile(engine)
        call_s = perf_counter() - start
        return Sampler(f, self.timing, self.threads, Timer(*self.timing.for_timer)).run(call_s, tell, deadline)


class Sampler:
    """Draws fresh points for each sample, and keeps its time."""

    def __init__(self, f: Compiled | Form, timing: Timing, threads: int, timer: Timer) -> None:
        self.f, self.timing, self.threads, self.timer = f, timing, threads, timer
        self.rng = np.random.default_rng()
        self.most_points = max(1, MOST_BYTES // (8 * max(1, timing.inputs.width)))
        self.chunk: int | None = None
        #: The points of the first call. A Python loop gets one, as its result would be lost if the next one hung.
        self.n_first = 1
        if timer.batched:
            assert not isinstance(f, Form)
            self.chunk = self._chunk(f)
            self.n_first = self.chunk if f.native_batch else 1
        #: Of each sample after the first call: how many points it had, and the seconds for one.
        self.points: list[int] = []
        self.eval_s: list[float] = []

    @property
    def evals(self) -> int:
        return self.n_first + sum(self.points)

    def run(self, call_s: float, tell: Tell, deadline: float) -> dict[str, Any]:
        """The process's entry for `Cell.samples`. `call_s` is how long `f` took to make."""
        first_s = self.time(self.n_first, check=0)  # a lazy compiler does its work here

        # Each result is told before the next call, so that a wrong one is known even if that call never ends.
        tell(phase="run", chunk=self.chunk, settings=self.f.settings, checks=self.timer.checks)
        self.take(self.chunk or 1, check=1)
        tell(checks=self.timer.checks)
        self.sample(first_s, deadline - perf_counter())
        self.take(self.chunk or 1, check=2)
        tell(checks=self.timer.checks)

        return {
            "compile_s": call_s + max(0.0, first_s - self.n_first * score.steady(self.eval_s)),
            "first_s": first_s,
            "evals": self.evals,
            "points": self.points,
            "eval_s": self.eval_s,
        }

    def _chunk(self, f: Compiled) -> int:
        """The points in one batch. It follows from the graph and the evals alone, never from a time."""
        work = CHUNK_OPS // max(1, self.timing.size)
        if f.native_batch:
            most = f.chunk or min(max(LEAST_CHUNK * self.threads, work), self.most_points)
        else:
            most = min(max(1, work >> 10), self.most_points)  # a Python loop gains nothing from length
        return math.ceil(self.timing.evals / math.ceil(self.timing.evals / most))

    def time(self, n: int, check: int | None = None) -> float:
        return self.timer.time(self.f, self.timing.inputs.draw(self.rng, n, self.timing.dtype), check)

    def take(self, n: int, check: int | None = None) -> None:
        """One more sample."""
        self.eval_s.append(self.time(n, check) / n)
        self.points.append(n)

    def sample(self, first_s: float, time_left: float) -> None:
        """Time all the evals but those of the last check, or as many as fit the seconds given."""
        timing, start = self.timing, perf_counter()
        n = chunk = self.chunk or 1
        wanted, second_s = timing.evals - chunk, chunk * self.eval_s[0]
        while self.evals < wanted or len(self.eval_s) < FEWEST_SAMPLES:
            elapsed, few = perf_counter() - start, len(self.eval_s) < FEWEST_SAMPLES
            # The pace is the time of one eval. While samples are few they may all have stalled, so the quickest counts.
            pace = min(first_s / self.n_first, *self.eval_s) if few else score.steady(self.eval_s)
            # A lone stall uses up none of the seconds: only by going on can one tell whether it comes again.
            spent = second_s + elapsed - (second_s - chunk * pace if few else score.stall(self.points, self.eval_s))
            seconds = time_left if timing.evals * pace < timing.whole_under else min(timing.seconds, time_left / 4)
            # One more call must still fit after this one, for the last check.
            if spent > (3 * seconds if few else seconds) or elapsed + 4 * n * pace > time_left:
                break
            if not self.chunk:
                share = math.ceil(min(seconds / pace, timing.evals) / SAMPLES)
                n = max(1, min(share, wanted - self.evals, self.most_points))
            self.take(n)
