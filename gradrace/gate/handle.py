"""The gate's handle on a `player`: a process that runs only while it is asked something, and under limits."""

import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
from pathlib import Path
from time import monotonic
from typing import Any

import psutil

from gradrace.race.launch import GB, Limits, death, environment, last_words
from gradrace.race.warden import TAIL_BYTES, resident
from gradrace.runs.timing import Check

POLL_S = 0.1


class Failure(Exception):
    """A side that did not get through its pair. `status` is a cell's, or `missing`."""

    def __init__(self, handle: "Handle", status: str, reason: str) -> None:
        super().__init__(handle.side, status, reason)
        self.side, self.checks, self.status, self.reason = handle.side, handle.checks, status, reason


class Handle:
    """A context manager, which leaves no process of its group behind. `limits.seconds` is for each request."""

    def __init__(self, side: str, python: str, threads: int, limits: Limits) -> None:
        self.side, self.limits, self.longest_s, self._asked = side, limits, 0.0, monotonic()
        #: Its results at the check points so far.
        self.checks: list[Check] = []
        self._folder = tempfile.TemporaryDirectory(prefix="gradrace-", ignore_cleanup_errors=True)
        self._log = Path(self._folder.name, "log")
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [python, "-P", str(Path(__file__).with_name("player.py"))],
                env=environment(self._folder.name, threads),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                start_new_session=True,
            )

    def __enter__(self) -> "Handle":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._family():
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._signal(signal.SIGKILL)
        self._process.__exit__(None, None, None)
        self._folder.cleanup()

    def ask(self, *request: Any) -> Any:
        self.send(*request)
        return self.receive()

    def send(self, *request: Any) -> None:
        assert self._process.stdin
        self._asked = monotonic()
        with contextlib.suppress(BrokenPipeError):  # `receive` tells how it died
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
        self._signal(signal.SIGCONT)

    def receive(self) -> Any:
        """The process is then stopped, so that no thread of its own takes from the other side's turn."""
        assert self._process.stdout
        line = b""
        while not line.endswith(b"\n"):
            if not select.select([self._process.stdout], [], [], POLL_S)[0]:
                self._keep_to_limits()
            elif part := self._process.stdout.read(1 << 20):
                line += part
            else:
                raise self._crash()
        self._signal(signal.SIGSTOP)
        self.longest_s = max(self.longest_s, monotonic() - self._asked)
        answer = json.loads(line)
        self.checks += answer.get("checks", [])
        if "status" in answer:
            raise Failure(self, answer["status"], answer["reason"])
        return answer["result"]

    def _keep_to_limits(self) -> None:
        if self._process.poll() is not None:  # a child that it forked holds the pipe open
            raise self._crash()
        if monotonic() - self._asked > self.limits.seconds:
            raise Failure(self, "timeout", f"one step passed the limit of {self.limits.seconds:.3g} s")
        if resident(self._family()) > self.limits.bytes:
            raise Failure(self, "oom", f"used over {self.limits.bytes / GB:.3g} GB of memory")

    def _crash(self) -> Failure:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=5)
        self._signal(signal.SIGKILL)
        with self._log.open("rb") as log:
            log.seek(max(0, self._log.stat().st_size - TAIL_BYTES))
            output = log.read(TAIL_BYTES).decode(errors="replace")
        return Failure(self, "crashed", death(self._process.wait()) + last_words(output))

    def _family(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            if self._process.poll() is None:
                process = psutil.Process(self._process.pid)
                return [process, *process.children(recursive=True)]
        return []

    def _signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self._process.pid, number)
