"""Runs a command under limits on time and memory, and leaves no process behind.

    python warden.py FOLDER SECONDS BYTES COMMAND...

It prints the command's process id on a line, and later how the command ended, as JSON. It is a process of its own
so that it outlives a runner that is killed: its standard input then closes, upon which it ends the command and
removes FOLDER. It imports nothing of gradrace, so that it starts quickly.
"""

import contextlib
import ctypes
import functools
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Container
from typing import Any

import psutil

POLL_S = 0.025
TAIL_BYTES = 4000
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
#: The peak counts once the worker puts this in FOLDER, after `setup()`, whose builds run only on an empty cache.
SET_UP_FILE = "set-up"


@functools.lru_cache(maxsize=1)
def descendants(_pids: tuple[int, ...]) -> list[psutil.Process]:
    """Cached until the machine's list of processes changes, as the search takes milliseconds from a timed core."""
    return psutil.Process().children(recursive=True)


def resident(family: list[psutil.Process]) -> int:
    """The resident bytes of processes that are listed after their parents. Pages shared after a fork count for each.

    Until it starts its program, a spawned child runs in its parent's memory and reports that as its own.
    """
    total, seen = 0, {}
    for process in family:
        with contextlib.suppress(psutil.Error):
            seen[process.pid] = memory = process.memory_info()
            if len(seen) == 1 or memory != seen.get(process.ppid()):
                total += memory.rss
    return total


def watch(child: subprocess.Popen[bytes], folder: str, seconds: float, most_bytes: int) -> dict[str, Any]:
    assert child.stdout
    deadline, next_look = time.monotonic() + seconds, 0.0
    pipes, tail, peak = [sys.stdin.fileno(), child.stdout.fileno()], b"", 0
    while True:
        finished = child.poll() is not None
        ready = select.select(pipes, [], [], 0 if finished else POLL_S if len(pipes) > 1 else 0.002)[0]
        if child.stdout.fileno() in ready:
            output = os.read(child.stdout.fileno(), 1 << 16)
            tail = (tail + output)[-TAIL_BYTES:]
            if not output:
                pipes.pop()
        if time.monotonic() >= next_look:
            in_use = resident(descendants(tuple(psutil.pids())))
            if in_use > most_bytes or os.path.exists(os.path.join(folder, SET_UP_FILE)):
                peak = max(peak, in_use)
            next_look = time.monotonic() + POLL_S
        endings = {
            "abandoned": sys.stdin.fileno() in ready,
            "oom": peak > most_bytes,
            "exit": finished,
            "timeout": time.monotonic() > deadline,
        }
        if ending := next((name for name, happened in endings.items() if happened), None):
            return {"ending": ending, "code": child.returncode, "peak": peak, "output": tail.decode(errors="replace")}


def adopt_orphans(adopt: bool) -> None:
    """On Linux, have descendants whose parent dies become this process's children, where `end_all` finds them."""
    _prctl(PR_SET_CHILD_SUBREAPER, adopt)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, int(value), 0, 0, 0)


def end_all(group: int | None, spared: Container[psutil.Process] = ()) -> None:
    """Kill the command's group, then every descendant that left it, until none is left to fork another."""
    if group:
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)
    while children := [child for child in psutil.Process().children() if child not in spared]:
        for child in children:
            with contextlib.suppress(psutil.Error):
                for process in [child, *child.children(recursive=True)]:
                    with contextlib.suppress(psutil.Error):
                        process.kill()
        for child in children:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(child.pid, 0)


def main() -> None:
    folder, seconds, most_bytes, *command = sys.argv[1:]
    adopt_orphans(True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    child = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        preexec_fn=lambda: _prctl(PR_SET_PDEATHSIG, signal.SIGKILL),  # in case the runner is killed along with us
    )
    try:
        print(child.pid, flush=True)
        report = watch(child, folder, float(seconds), int(most_bytes))
    finally:
        end_all(child.pid)
    if report["ending"] == "abandoned":
        shutil.rmtree(folder, ignore_errors=True)
    else:
        print(json.dumps(report))


if __name__ == "__main__":
    main()
