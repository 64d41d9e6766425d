"""What a process that runs an engine reports of itself. Like `timing`, it imports nothing of gradrace."""

import re
import resource
import sys
import traceback
from pathlib import Path


def peak_rss_bytes(children: bool = False) -> int:
    """This process's peak resident memory, or with `children` that of its largest child if that is more."""
    own, child = (resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    if sys.platform == "linux" and (mark := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())):
        own, child = 1024 * int(mark[1]), 1024 * child  # there, `ru_maxrss` starts at the parent's peak
    return max(own, child) if children else own


def crash(error: BaseException) -> dict[str, str]:
    """The status and the reason for an error that an engine raised."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    reason = f"{type(error).__name__}: {error}".removesuffix(": ")
    where = "" if isinstance(error, SyntaxError) else f" ({Path(frame.filename).name}, line {frame.lineno})"
    return {"status": "oom" if isinstance(error, MemoryError) else "crashed", "reason": reason[:400] + where}
