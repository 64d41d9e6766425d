"""Telling a fault of the machine from one of the engine. Such a cell is `aborted`, and `--resume` runs it again."""

import errno
import os
import re

STATUS = "aborted"

_FULL = "|".join(os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT))
_KILLED = "a process was killed from outside, as the kernel does when memory runs out"
#: From a pattern in what the system, a compiler or `launch.death` says. An engine's own faults raise other signals.
_CAUSES = {
    f"{_FULL}|No usable temporary directory": "a disk is full, such as that of TMPDIR or the cache",
    "File too large|File size limit exceeded|CPU time limit exceeded": "a limit that `ulimit` sets was reached",
    "noexec mount|failed to map segment from shared object": "a library may not be loaded, as on a noexec mount",
    r"(killed by |died with <Signals\.)SIG(KILL|TERM|HUP|INT)": _KILLED,
    r"(Killed|Terminated)(: \d+)? signal terminated program|unable to execute command: Killed": _KILLED,
}


def cause(text: str) -> str | None:
    """What is wrong with the machine, if an error's text shows that anything is."""
    return next((cause for words, cause in _CAUSES.items() if re.search(words, text)), None)


def reason(cause: str, detail: str) -> str:
    return f"a fault of the machine: {cause} ({detail})"


def is_to_retry(status: object, reason: object) -> bool:
    """Whether the machine was at fault. A file of release 0.1.0 has the status `crashed` for that."""
    return status == STATUS or (status == "crashed" and isinstance(reason, str) and bool(cause(reason)))
