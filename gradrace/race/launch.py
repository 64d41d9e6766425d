"""Running one job in a process of its own, and learning how it went, whatever the engine did."""

import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from gradrace.race.protocol import JOB_FILE, NEWS_FILE, Job, Outcome

GB = 1e9

_THREAD_VARIABLES = [f"{library}_NUM_THREADS" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA", "RAYON")]
_DOING = {"start": "starting", "import": "importing", "setup": "setting up", "compile": "compiling"}


@dataclass(frozen=True)
class Limits:
    """For one process and its children."""

    seconds: float
    bytes: int


def default_memory() -> int:
    """The limit in bytes where none is given: three quarters of the machine's."""
    return int(0.75 * psutil.virtual_memory().total)


def launch(job: Job, limits: Limits) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="gradrace-", ignore_cleanup_errors=True) as folder:
        Path(folder, JOB_FILE).write_bytes(pickle.dumps(job))
        ending = _supervise(folder, limits, job.task.threads if job.task else 1)
        outcome = _read_news(Path(folder, NEWS_FILE))

    outcome.peak_rss_bytes = max(outcome.peak_rss_bytes, ending["peak"])
    doing = f"while {_DOING.get(outcome.phase, 'running')}"
    if outcome.peak_rss_bytes > limits.bytes:
        outcome.status, outcome.reason = "oom", f"used over {limits.bytes / GB:.3g} GB of memory {doing}"
    elif outcome.status or outcome.phase == "done":
        pass
    elif ending["ending"] == "timeout":
        outcome.status, outcome.reason = "timeout", f"passed the limit of {limits.seconds:g} s {doing}"
    else:
        outcome.status = "crashed"
        outcome.reason = f"{death(ending['code'])} {doing}{last_words(ending['output'])}"
    return outcome


def environment(folder: str, threads: int) -> dict[str, str]:
    """A worker's. A new TMPDIR leaves every compiler's temporary cache cold."""
    return os.environ | dict.fromkeys(_THREAD_VARIABLES, str(threads)) | {"TMPDIR": folder}


def _supervise(folder: str, limits: Limits, threads: int) -> dict[str, Any]:
    # -P keeps the current folder off the path.
    worker = [sys.executable, "-P", "-m", "gradrace.race.worker", folder, str(limits.seconds)]
    warden = [sys.executable, "-P", str(Path(__file__).with_name("warden.py"))]
    with subprocess.Popen(
        [*warden, folder, str(limits.seconds), str(limits.bytes), *worker],
        env=environment(folder, threads),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        assert process.stdin and process.stdout
        try:
            report = process.stdout.read()
        finally:
            process.stdin.close()  # on Ctrl-C, this has the warden end the worker
            process.wait()
    return json.loads(report) if report else {"ending": "exit", "code": process.returncode, "peak": 0, "output": ""}


def _read_news(path: Path) -> Outcome:
    fields: dict[str, Any] = {}
    lines = path.read_text().split("\n") if path.exists() else []
    for line in lines[:-1]:  # the last is empty, or was cut short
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
    lines = before.strip().splitlines()[-1:]
    lines += [line.strip() for line in dump.splitlines() if line.lstrip().startswith("File ")][:1]
    return f": {'; '.join(lines)[-300:]}" if lines else ""
