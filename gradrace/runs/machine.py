"""What a results file says of the machine: enough to compare runs, and nothing of whose it is."""

import contextlib
import json
import os
import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import proclimits
import psutil

import gradrace


def describe() -> dict[str, Any]:
    return {
        "cpu": _cpu(),
        "cores": cores(),
        "memory_bytes": memory_bytes(),
        "os": f"{platform.system()} {' '.join(platform.libc_ver())}".strip(),
        "arch": platform.machine(),
        "python": platform.python_version(),
        "numpy": np.__version__,
        "gradrace": gradrace.__version__,
        "commit": _commit(),
    }


def cores() -> int:
    """How many threads of this process can run at full speed, given its affinity and any container's quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min(allowed, proclimits.get_cpu_limit() or allowed)))


def memory_bytes() -> int:
    """The container's limit, or else the machine's memory."""
    budget = proclimits.get_memory_budget()
    return budget.limit if budget else psutil.virtual_memory().total


def _cpu() -> str:
    with contextlib.suppress(OSError):
        info = Path("/proc/cpuinfo").read_text()
        found = dict(re.findall(r"^(model name|cpu family|model|CPU part)\s*: (.+)$", info, re.MULTILINE))
        name = found.pop("model name", platform.machine())
        return f"{name} ({', '.join(f'{key} {value}' for key, value in found.items())})" if found else name
    return _output("sysctl", "-n", "machdep.cpu.brand_string") or platform.machine()


def _commit() -> str | None:
    """gradrace's own commit, if it runs from its checkout or was installed from git."""
    root = Path(gradrace.__file__).parent.parent
    if (root / ".git").exists() and (root / "rust_engine").is_dir():
        return _output("git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*")
    with contextlib.suppress(metadata.PackageNotFoundError, ValueError):
        origin = json.loads(metadata.distribution("gradrace").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    return None


def _output(*command: str) -> str | None:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    return None
