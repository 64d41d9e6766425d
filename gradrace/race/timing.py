"""The one timing loop, which every engine goes through."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradrace.compiled import Compiled
from gradrace.race.protocol import Inputs, Task, Tell
from gradrace.runs import score

SAMPLES = 30  # about how many a process takes, where calls are short enough
FEWEST_SAMPLES = 3
CHUNK_OPS = 2**24  # the work in a batch whose engine has no wish: about a tenth of a second for an interpreter
LEAST_CHUNK = 128
MOST_BYTES = 2**26  # of points drawn at once


@dataclass(frozen=True)
class Timing:
    size: int  # of the scalar graph
    inputs: Inputs
    checks: NDArray[np.float64]
    mode: str
    dtype: str
    evals: int
    seconds: float
    whole_under: float = 0.0  # evals that take fewer seconds than this are all run


@dataclass(frozen=True)
class TimedTask(Task):
    """Compile once, and evaluate many times."""

    timing: Timing

    @abstractmethod
    def compile(self, engine: Any) -> Compiled: ...

    def timer(self, f: Compiled) -> "Timer":
        return Timer(f, self.timing, self.threads)

    def perform(self, engine: Any, tell: Tell, deadline: float) -> dict[str, Any]:
        tell(phase="compile")
        start = perf_counter()
        f = self.compile(engine)
        call_s = perf_counter() - start
        timer = self.timer(f)
        first_s = timer.first()  # a lazy compiler does its work here

        # Each result is told before the next call, so that a wrong one is known even if that call never ends.
        tell(phase="run", chunk=timer.chunk, checks=timer.checks)
        timer.take(timer.chunk or 1, check=1)
        tell(checks=timer.checks)
        timer.sample(first_s, deadline - perf_counter())
        timer.take(timer.chunk or 1, check=2)
        tell(checks=timer.checks)

        return {
            "compile_s": call_s + max(0.0, first_s - timer.n_first * score.steady(timer.eval_s)),
            "first_s": first_s,
            "evals": timer.evals,
            "points": timer.points,
            "eval_s": timer.eval_s,
        }


class Timer:
    """Times calls on fresh points, some of which are check points, and keeps the results at those."""

    def __init__(self, f: Compiled, timing: Timing, threads: int) -> None:
        self.f, self.timing, self.threads = f, timing, threads
        self.rng = np.random.default_rng()
        self.most_points = max(1, MOST_BYTES // (8 * max(1, timing.inputs.width)))
        self.chunk = self._chunk() if timing.mode == "batch" else None
        #: The points of the first call. A Python loop gets one, as its result would be lost if the next one hung.
        self.n_first = self.chunk if self.chunk and f.native_batch else 1
        self.checks: list[tuple[int, float, list[float]]] = []
        #: Of each sample after the first call: how many points it had, and the seconds for one.
        self.points: list[int] = []
        self.eval_s: list[float] = []

    @property
    def evals(self) -> int:
        return self.n_first + sum(self.points)

    def _chunk(self) -> int:
        """The points in one batch. It follows from the graph and the evals alone, never from a time."""
        work = CHUNK_OPS // max(1, self.timing.size)
        if self.f.native_batch:
            most = self.f.chunk or min(max(LEAST_CHUNK * self.threads, work), self.most_points)
        else:
            most = min(max(1, work >> 10), self.most_points)  # a Python loop gains nothing from length
        return math.ceil(self.timing.evals / math.ceil(self.timing.evals / most))

    def time(self, n: int, check: int | None = None) -> float:
        """Seconds for `n` new points. A check point goes last, and in a large batch in other lanes too."""
        points = self.timing.inputs.draw(self.rng, n, self.timing.dtype)
        places = [0, n // 2 | 1, n - 1] if self.chunk and n >= 64 else [n - 1]
        if check is not None:
            points[places] = self.timing.checks[check]
        seconds, value, grad = self.run(points)
        if check is not None and self.chunk:
            self.checks += [(check, float(value[i]), grad[i].tolist()) for i in places]
        elif check is not None:
            self.checks.append((check, value, grad.tolist()))
        return seconds

    def run(self, points: NDArray[Any]) -> tuple[float, Any, Any]:
        """The timed region. Returns its seconds, and what the last call gave."""
        f, rows = self.f, list(points) if self.chunk is None else []

        start = perf_counter()
        if self.chunk:
            values, grads = f.batch(points)
            return perf_counter() - start, values, grads
        for row in rows:
            value, grad = f(row)
        return perf_counter() - start, value, grad

    def first(self) -> float:
        return self.time(self.n_first, check=0)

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
            # While samples are few, the first call is one more witness to the pace, in case they have stalled.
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


class DataTimer(Timer):
    """For a graph that takes data: `shared` for all points, or else what follows the point in each row."""

    def __init__(self, f: Compiled, timing: Timing, threads: int, shared: NDArray[np.float64] | None) -> None:
        super().__init__(f, timing, threads)
        self.shared = None if shared is None else shared.astype(timing.dtype)

    def run(self, points: NDArray[Any]) -> tuple[float, Any, Any]:
        X, data = map(np.ascontiguousarray, np.hsplit(points, [len(self.timing.inputs.centre)]))
        f, rows = self.f, []
        if self.chunk is None:
            rows = [(x, own if self.shared is None else self.shared) for x, own in zip(X, data, strict=True)]
        elif self.shared is not None:
            data = self.shared

        start = perf_counter()
        if self.chunk:
            values, grads = f.batch(X, data)
            return perf_counter() - start, values, grads
        for x, row in rows:
            value, grad = f(x, row)
        return perf_counter() - start, value, grad
