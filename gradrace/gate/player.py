"""One side of a pair: `python player.py`, which answers each line of JSON on its input with one on its output.

It runs in the environment under test, whose gradrace may be another release. So it uses only public names of that,
and runs the modules of its own release from their files.
"""

import ctypes
import faulthandler
import json
import os
import pkgutil
import resource
import runpy
import signal
import sys
from pathlib import Path
from time import perf_counter, process_time
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import gradrace as gr
import gradrace.engines

if TYPE_CHECKING:
    from gradrace.runs import neighbours, process, timing
else:
    neighbours, process, timing = (
        SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "runs" / file)))
        for file in ("neighbours.py", "process.py", "timing.py")
    )

PR_SET_PDEATHSIG = 1
#: Rows in the batch that ends a compile. Few, so that their noise is small beside the compile's time.
FIRST_ROWS = 4


class Missing(Exception):
    """This side has no engine of that name."""


class Stopwatch(timing.Stopwatch):
    """Wall time, less what the system gave to other processes. That is known only of work that never waited."""

    def __init__(self) -> None:
        self.usage, self.cpu, self.start = resource.getrusage(resource.RUSAGE_SELF), process_time(), perf_counter()

    def seconds(self) -> float:
        wall, cpu = perf_counter() - self.start, process_time() - self.cpu
        usage = resource.getrusage(resource.RUSAGE_SELF)
        preempted, waited = usage.ru_nivcsw > self.usage.ru_nivcsw, usage.ru_nvcsw > self.usage.ru_nvcsw
        return cpu if preempted and not waited and 0 < cpu < wall else wall


class Player:
    """Each public method is a request. The first is `warm_up`."""

    f: gr.Compiled

    def __init__(self, work: str, engine: str, mode: str, dtype: str, threads: int) -> None:
        self.engine, self.dtype, self.threads = engine, dtype, threads
        self.rows, checks = np.load(Path(work, "rows.npy")), np.load(Path(work, "checks.npy"))
        try:
            self.graph = gr.load(Path(work, "cell.graph"))
        except ValueError as error:
            raise gr.Unsupported(f"its gradrace cannot load the graph, which may hold a newer op: {error}") from None
        self.timer = timing.Timer(self.graph.n_inputs, checks, mode == "batch", watch=Stopwatch)
        self.dealt = self.compiles = 0
        neighbours.put_first(engine)

    def warm_up(self) -> str | None:
        """Pays for imports and `setup()` on a graph of one op. Returns the `NAME` of an engine that is a file.

        It makes no call: what an engine does on its first is in its score.
        """
        try:
            gr.compile(gr.trace(lambda x: x[0] * x[1], 2), self.engine, self.dtype, self.threads)
        except Exception as error:  # it may still take the cell's graph, and else will fail again there
            if not _exists(self.engine):
                raise Missing(error) from None
        modules = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
        return next((str(m["NAME"]) for m in modules if m.get("__file__") == self.engine and "NAME" in m), None)

    def pin(self, cores: list[int]) -> None:
        for thread in os.listdir("/proc/self/task"):
            if os.path.exists(f"/proc/self/task/{thread}"):
                os.sched_setaffinity(int(thread), cores)

    def compile(self) -> tuple[float, float]:
        """Seconds to compile, and for the first call. The very first call is at a check point."""
        if self.compiles:
            del self.f
            self._renumber()
        self.compiles += 1
        watch = Stopwatch()
        self.f = gr.compile(self.graph, self.engine, self.dtype, self.threads)
        call_s = watch.seconds()

        rows = self._first_rows().copy()
        rows[0] = self.rows[-1]  # so that `again` is no repeat
        return call_s, self.timer.time(self.f, rows, check=0 if self.compiles == 1 else None)

    def again(self) -> tuple[int, float]:
        """The points and seconds of a second call like the first. It is asked apart, as it may never end."""
        rows = self._first_rows()
        return len(rows), self.timer.time(self.f, rows)

    def run(self, n: int) -> float:
        """Seconds for the next `n` points, which are the same as the other side's."""
        self.dealt += n
        return self.timer.time(self.f, self.rows.take(range(self.dealt - n, self.dealt), axis=0, mode="wrap"))

    def check(self, n: int) -> None:
        """Finds the first compile's results at each check point."""
        for k in range(len(self.timer.check_points)):
            self.timer.time(self.f, self.rows.take(range(n if self.timer.batched else 1), axis=0, mode="wrap"), k)

    def peak(self) -> int:
        return process.peak_rss_bytes(children=True)

    def _first_rows(self) -> NDArray[Any]:
        """A batch that is a Python loop gets one, as its result would be lost if the next row hung."""
        return self.rows[: FIRST_ROWS if self.timer.batched and self.f.native_batch else 1]

    def _renumber(self) -> None:
        """Rotates the graph's inputs and the points alike, so that the work is the same and no cache has seen it."""
        graph, n = self.graph, self.graph.n_inputs
        self.rows[:, :n] = np.roll(self.rows[:, :n], 1, axis=1)
        kept = {name: getattr(graph, name) for name in ("n_data", "constants", "opcodes", "offsets", "outputs")}
        operands = np.where(graph.operands < n, (graph.operands + 1) % n, graph.operands)
        self.graph = gr.Graph(n_inputs=n, operands=operands, **kept)


def _exists(engine: str) -> bool:
    """Whether this side has the engine: as a file, as a module of `gradrace.engines` or as an entry point."""
    from importlib import metadata  # slow to import

    if os.path.isabs(engine):
        return os.path.isfile(engine)
    names = [module.name for module in pkgutil.iter_modules(gradrace.engines.__path__)]
    names += metadata.entry_points(group="gradrace.engines").names
    return engine in (name.lower().replace("_", "-") for name in names)


def failure(error: BaseException) -> dict[str, str]:
    for kind, status in ((Missing, "missing"), (ImportError, "unavailable"), (gr.Unsupported, "unsupported")):
        if isinstance(error, kind):
            return {"status": status, "reason": str(error)}
    return process.crash(error)


def main() -> None:
    if sys.platform == "linux":  # even a gate that is killed leaves no player behind
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what an engine prints must not pass for an answer
    faulthandler.enable()
    # Once it has freed a large block, glibc keeps smaller ones for reuse. Till then the layout of the heap decides
    # whether each batch faults its results in afresh, which can favour one side by 10%.
    np.empty(30 << 20, np.uint8)
    player = None
    for line in requests:
        name, *arguments = json.loads(line)
        try:
            if player is None:
                player, arguments = Player(*arguments), []
            answer: dict[str, Any] = {"result": getattr(player, name)(*arguments)}
        except BaseException as error:
            answer = failure(error)
        if player:
            answer["checks"], player.timer.checks = player.timer.checks, []
        print(json.dumps(answer), file=answers, flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
