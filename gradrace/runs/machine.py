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
import psutil

import gradrace


def describe() -> dict[str, Any]:
    return {
        "cpu": _cpu(),
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "memory_bytes": psutil.virtual_memory().total,
        "os": f"{platform.system()} {' '.join(platform.libc_ver())}".strip(),
        "arch": platform.machine(),
        "python": platform.python_version(),
        "numpy": np.__version__,
        "gradrace": gradrace.__version__,
        "commit": _commit(),
    }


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
