"""One side of a pair: `python player.py`, which answers each line of JSON on its input with one on its output.

It runs in the environment under test, whose gradrace may be another release. So it uses public names only.
"""

import ctypes
import faulthandler
import json
import os
import re
import resource
import runpy
import signal
import sys
import traceback
from pathlib import Path
from time import perf_counter, process_time
from typing import Any

PR_SET_PDEATHSIG = 1
#: Rows in the batch that ends a compile. Few, so that their noise is small beside the compile's time.
FIRST_ROWS = 4


class Stopwatch:
    """Wall time, less what the system gave to other processes. That is known only of work that never waited."""

    def __init__(self) -> None:
        self.usage, self.cpu, self.wall = resource.getrusage(resource.RUSAGE_SELF), process_time(), perf_counter()

    def seconds(self) -> float:
        wall, cpu = perf_counter() - self.wall, process_time() - self.cpu
        usage = resource.getrusage(resource.RUSAGE_SELF)
        preempted, waited = usage.ru_nivcsw > self.usage.ru_nivcsw, usage.ru_nvcsw > self.usage.ru_nvcsw
        return cpu if preempted and not waited and 0 < cpu < wall else wall


class Player:
    """Each public method is a request."""

    def __init__(self, work: str, engine: str, mode: str, dtype: str, threads: int) -> None:
        import numpy as np

        import gradrace as gr

        self.np, self.gr, self.engine, self.batched = np, gr, engine, mode == "batch"
        self.settings: dict[str, Any] = {"engine": engine, "dtype": dtype, "threads": threads}
        self.work = dict(np.load(work))
        self.dealt = self.compiles = 0
        #: Results that the next answer takes along: a check point's number, the value and the gradient.
        self.found: list[tuple[int, float, list[float]]] = []
        runpy.run_path(str(Path(__file__).parents[1] / "runs" / "neighbours.py"))["put_first"](engine)

    def warm_up(self) -> str | None:
        """Pays for imports and `setup()` on a graph of one op. Returns the `NAME` of an engine that is a file.

        It makes no call: what an engine does on its first is in its score.
        """
        try:
            self.gr.compile(self.gr.trace(lambda x: x[0] * x[1], 2), **self.settings)
        except Exception as error:  # it may still take the cell's graph, and else will fail again there
            if str(error).startswith("unknown engine"):
                raise LookupError(error) from None
        modules = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
        return next((str(m["NAME"]) for m in modules if m.get("__file__") == self.engine and "NAME" in m), None)

    def pin(self, cores: list[int]) -> None:
        for thread in os.listdir("/proc/self/task"):
            if os.path.exists(f"/proc/self/task/{thread}"):
                os.sched_setaffinity(int(thread), cores)

    def compile(self) -> tuple[float, float]:
        """Seconds to compile, and for the first call. After the first compile, that is at a check point."""
        self.f = None
        graph = self._graph()
        watch = Stopwatch()
        self.f = self.gr.compile(graph, **self.settings)
        call_s = watch.seconds()

        rows = self._first_rows().copy()
        rows[0] = self.work["checks"][0] if self.compiles == 1 else self.work["rows"][-1]
        first_s, values, grads = self._evaluate(rows)
        if self.compiles == 1:
            self.found.append((0, float(values[0]), grads[0].tolist()))
        return call_s, first_s

    def again(self) -> tuple[int, float]:
        """The points and seconds of a second call like the first. It is asked apart, as it may never end."""
        rows = self._first_rows()
        return len(rows), self._evaluate(rows)[0]

    def run(self, n: int) -> float:
        """Seconds for the next `n` points, which are the same as the other side's."""
        self.dealt += n
        return self._evaluate(self.work["rows"].take(range(self.dealt - n, self.dealt), axis=0, mode="wrap"))[0]

    def check(self, n: int) -> None:
        """Finds the first compile's results at each check point: in a batch, in the first, a middle and last row."""
        for k, point in enumerate(self.work["checks"]):
            rows = self.work["rows"].take(range(n if self.batched else 1), axis=0, mode="wrap")
            places = [0, n // 2 | 1, n - 1] if self.batched else [0]
            rows[places] = point
            _, values, grads = self._evaluate(rows)
            self.found += [(k, float(values[i]), grads[i].tolist()) for i in places]

    def peak(self) -> int:
        """Resident bytes of this process or of its largest child. On Linux `ru_maxrss` starts at the parent's."""
        own, child = (resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        if sys.platform == "linux" and (mark := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())):
            return 1024 * max(int(mark[1]), child)
        return max(own, child)

    def _first_rows(self) -> Any:
        """A batch that is a Python loop gets one, as its result would be lost if the next row hung."""
        return self.work["rows"][: FIRST_ROWS if self.batched and getattr(self.f, "native_batch", True) else 1]

    def _graph(self) -> Any:
        """The cell's graph. After the first, its inputs are numbered anew each time, so that no cache has seen it."""
        np, work = self.np, self.work
        n_inputs, n_data, output = work["counts"].tolist()
        if self.compiles:
            work["rows"][:, :n_inputs] = np.roll(work["rows"][:, :n_inputs], 1, axis=1)
            work["operands"] = np.where(
                work["operands"] < n_inputs, (work["operands"] + 1) % n_inputs, work["operands"]
            )
        self.compiles += 1
        return self.gr.Graph(
            n_inputs=n_inputs,
            n_data=n_data,
            constants=work["constants"],
            opcodes=np.array([self.gr.OPS.index(op) for op in work["ops"]], np.uint8)[work["opcodes"]],
            offsets=work["offsets"],
            operands=work["operands"],
            outputs=(output,),
        )

    def _evaluate(self, rows: Any) -> tuple[float, Any, Any]:
        """Seconds, and the values and gradients: in loop mode, those of the last row. A row is a point and its data."""
        n_inputs, n_data, _ = self.work["counts"].tolist()
        parts = [self.np.ascontiguousarray(part) for part in self.np.hsplit(rows, [n_inputs])[: 2 if n_data else 1]]
        f: Any = self.f
        calls = [] if self.batched else list(zip(*parts, strict=True))

        watch = Stopwatch()
        if self.batched:
            values, grads = f.batch(*parts)
            return watch.seconds(), values, grads
        for arguments in calls:
            value, grad = f(*arguments)
        return watch.seconds(), [value], [grad]


def failure(error: BaseException, player: Player | None) -> dict[str, str]:
    if player is None:
        return {"status": "unusable", "reason": f"{type(error).__name__}: {error}"}
    if isinstance(error, player.gr.Unsupported | ImportError):
        return {"status": "unavailable" if isinstance(error, ImportError) else "unsupported", "reason": str(error)}
    if type(error) is LookupError:
        return {"status": "missing", "reason": str(error)}
    frame = traceback.extract_tb(error.__traceback__)[-1]
    reason = f"{type(error).__name__}: {error}"[:400] + f" ({Path(frame.filename).name}, line {frame.lineno})"
    return {"status": "oom" if isinstance(error, MemoryError) else "crashed", "reason": reason}


def main() -> None:
    if sys.platform == "linux":  # even a gate that is killed leaves no player behind
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what an engine prints must not pass for an answer
    faulthandler.enable()
    player = None
    for line in requests:
        name, *arguments = json.loads(line)
        try:
            if player is None:
                player, arguments = Player(*arguments), []
            answer: dict[str, Any] = {"result": getattr(player, name)(*arguments)}
        except BaseException as error:
            answer = failure(error, player)
        if player and player.found:
            answer["checks"], player.found = player.found, []
        print(json.dumps(answer), file=answers, flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
