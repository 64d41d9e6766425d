"""Running one job in a process of its own, and learning how it went, whatever the engine did."""

import contextlib
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from gradrace.race import machine_faults, warden
from gradrace.race.protocol import JOB_FILE, NEWS_FILE, Job, Outcome
from gradrace.runs import machine

GB = 1e9

#: What sizes each library's thread pool. On macOS, where a process cannot be pinned to cores, they are the only limit.
_THREAD_VARIABLES = [
    *(f"{library}_NUM_THREADS" for library in ("OMP", "MKL", "OPENBLAS", "BLIS", "NUMBA", "RAYON")),
    "VECLIB_MAXIMUM_THREADS",  # Apple's Accelerate
    "PJRT_NPROC",  # XLA
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
    "TORCHINDUCTOR_COMPILE_THREADS",
]
_DOING = {"start": "starting", "import": "importing", "setup": "setting up", "compile": "compiling"}


@dataclass(frozen=True)
class Limits:
    """For one process and its children."""

    seconds: float
    bytes: int


def default_memory() -> int:
    """The limit in bytes where none is given: three quarters of the machine's, or of the container's."""
    return int(0.75 * machine.memory_bytes())


def launch(job: Job, limits: Limits) -> Outcome:
    try:
        with tempfile.TemporaryDirectory(prefix="gradrace-", ignore_cleanup_errors=True) as folder:
            Path(folder, JOB_FILE).write_bytes(pickle.dumps(job))
            ending = _supervise(folder, limits, job.task.threads if job.task else 1)
            outcome = _read_news(Path(folder, NEWS_FILE))
            space = shutil.disk_usage(folder) if os.path.isdir(folder) else None
    except OSError as error:
        fault = machine_faults.cause(str(error)) or "no process could be started"
        reason = machine_faults.reason(fault, f"{error.strerror}, while preparing {JOB_FILE} in TMPDIR")
        return Outcome(status=machine_faults.STATUS, reason=reason)

    outcome.peak_rss_bytes = max(outcome.peak_rss_bytes, ending["peak"])
    doing, cause = f"while {_DOING.get(outcome.phase, 'running')}", None
    if outcome.peak_rss_bytes > limits.bytes:
        outcome.status, outcome.reason = "oom", f"used over {limits.bytes / GB:.3g} GB of memory {doing}"
    elif outcome.status or outcome.phase == "done":
        pass
    elif ending["ending"] == "timeout":
        outcome.status, outcome.reason = "timeout", f"passed the limit of {limits.seconds:g} s {doing}"
    elif ending["ending"] == "unwatched":
        outcome.reason, cause = f"it {death(ending['code'])} {doing}", "the worker's warden was ended"
    else:
        outcome.status = "crashed"
        outcome.reason = f"{death(ending['code'])} {doing}{last_words(ending['output'])}"
        cause = machine_faults.cause(outcome.reason)
    if not cause and outcome.status == "crashed" and space and space.total and not space.free:
        cause = "the disk of TMPDIR is full"  # a library may die of that without saying so
    if cause:
        outcome.status, outcome.reason = machine_faults.STATUS, machine_faults.reason(cause, outcome.reason or "")
    return outcome


def environment(folder: str, threads: int) -> dict[str, str]:
    """A worker's variables. A new TMPDIR leaves every compiler's temporary cache cold.

    Under a user's RUST_BACKTRACE=1, a library in Rust walks the stack for each error that it builds, even one that it
    drops, and symjit then compiles several times as slowly. RUST_LIB_BACKTRACE=0 stops that, and leaves panics alone.
    """
    return os.environ | dict.fromkeys(_THREAD_VARIABLES, str(threads)) | {"TMPDIR": folder, "RUST_LIB_BACKTRACE": "0"}


def _supervise(folder: str, limits: Limits, threads: int) -> dict[str, Any]:
    # -P keeps the current folder off the path.
    worker = [sys.executable, "-P", "-m", "gradrace.race.worker", folder, str(limits.seconds)]
    command = [sys.executable, "-P", warden.__file__, folder, str(limits.seconds), str(limits.bytes), *worker]
    others = psutil.Process().children()
    with subprocess.Popen(
        command,
        env=environment(folder, threads),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        assert process.stdin and process.stdout
        warden.adopt_orphans(True)
        group = b""
        try:
            group = process.stdout.readline()
            report = process.stdout.read()
        finally:
            process.stdin.close()  # on Ctrl-C, this has the warden end the worker
            process.wait()
            if process.returncode:  # the warden was killed, so we end the worker's processes
                warden.end_all(int(group) if group else None, spared=others)
            warden.adopt_orphans(False)
    return {"ending": "unwatched", "code": process.returncode, "peak": 0} if process.returncode else json.loads(report)


def _read_news(path: Path) -> Outcome:
    fields: dict[str, Any] = {}
    lines = path.read_text().split("\n") if path.exists() else []
    for line in lines[:-1]:  # the last is empty, or was cut short
        with contextlib.suppress(ValueError):  # a full disk may cut any
            fields |= json.loads(line)
    return Outcome(**fields)


def death(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-code, 'a signal')} ({signal.strsignal(-code)})"


def last_words(output: str) -> str:
    """The last line that the process printed before Python's dump of its stack, and where that dump starts."""
    before, _, dump = output.partition("Fatal Python error")
    lines = [line[:300] for line in before.strip().splitlines()[-1:]]
    lines += [line.strip() for line in dump.splitlines() if line.lstrip().startswith("File ")][:1]
    return f": {'; '.join(lines)}" if lines else ""
