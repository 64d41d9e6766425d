"""Timing in one warm process, for differences that are smaller than those between processes.

The rivals take turns, so that a slow spell of the machine falls on all of them, and each one's fastest turn counts.
"""

import os
import timeit
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gradrace as gr
from gradrace.conformance.accuracy import TOLERANCE, relative_error
from gradrace.race.protocol import Inputs
from gradrace.runs.timing import time_calls
from gradrace.scenarios import Workload

MODES = ("loop", "batch")
TURNS = 7
#: The points of one turn. A batch has enough to fill several blocks of any back end.
POINTS = {"loop": 40, "batch": 512}


def fastest(jobs: Mapping[str, Callable[[], Any]], turns: int = TURNS) -> dict[str, float]:
    """The seconds of each job."""
    times = [[timeit.timeit(job, number=1) for job in jobs.values()] for _ in range(turns)]
    return dict(zip(jobs, np.min(times, axis=0).tolist(), strict=True))


def draw(workload: Workload, n: int) -> NDArray[np.float64]:
    return Inputs(workload.centre, workload.radius).draw(np.random.default_rng(0), n, "float64")


def check(what: str, got: tuple[Any, Any], wanted: tuple[Any, Any]) -> None:
    """Exits unless the two pairs of a value and a gradient agree within the race's tolerance."""
    if (error := max(map(relative_error, got, wanted))) > TOLERANCE["float64"]:
        raise SystemExit(f"{what} is wrong, by {error:.2g} relative")


class Variants:
    """One graph in one mode, on `rust-tuned` under several settings of GRADRACE_OFF. Times are by the setting."""

    def __init__(self, name: str, workload: Workload, mode: str, settings: list[str]) -> None:
        self.graph, self.mode, self.points = workload.trace(), mode, draw(workload, POINTS[mode])
        self.compiled = {off: self._compile(off) for off in settings}
        wanted = gr.compile(self.graph, "c")(self.points[-1])
        for off, f in self.compiled.items():
            check(f"{name} in {mode} mode with GRADRACE_OFF={off}", self._run(f, self.points), wanted)

    def compile_s(self) -> dict[str, float]:
        """Up to the first gradient, since a back end is compiled when it is first called for."""
        return fastest({off: partial(self._compile, off) for off in self.compiled})

    def eval_s(self) -> dict[str, float]:
        times = fastest({off: partial(self._run, f, self.points) for off, f in self.compiled.items()})
        return {off: seconds / len(self.points) for off, seconds in times.items()}

    def _compile(self, off: str) -> gr.Compiled:
        before = os.environ.get("GRADRACE_OFF", "")
        os.environ["GRADRACE_OFF"] = f"{before},{off}"
        try:
            f = gr.compile(self.graph)
        finally:
            os.environ["GRADRACE_OFF"] = before
        self._run(f, self.points[:1])
        return f

    def _run(self, f: gr.Compiled, points: NDArray[np.float64]) -> tuple[Any, Any]:
        """The last point's value and gradient."""
        _, values, grads = time_calls(f, points, batched=self.mode == "batch")
        return values[-1], grads[-1]
