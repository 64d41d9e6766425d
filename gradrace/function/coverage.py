"""Which instructions a run executes. A location that only the others read cannot have changed its graph."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from gradrace.libraries import is_library

#: For the id of each code object that ran, the offsets that it reached. It tells nothing of other code.
Coverage = dict[int, set[int]]


@contextmanager
def covering(wanted: bool) -> Iterator[Coverage]:
    """Record what runs in the block, several times as slowly. Nothing is recorded unless wanted, or in a debugger."""
    coverage: Coverage = {}
    kept = []  # so that no other code object takes one of these ids

    def enter(frame: FrameType, event: str, arg: Any) -> Any:
        if is_library(frame.f_globals):
            return None
        if id(frame.f_code) not in coverage:
            kept.append(frame.f_code)
        reached = coverage.setdefault(id(frame.f_code), set())

        def step(frame: FrameType, event: str, arg: Any) -> Any:
            if event == "opcode":
                reached.add(frame.f_lasti)
            return step

        frame.f_trace, frame.f_trace_lines, frame.f_trace_opcodes = step, False, True
        return step

    if not wanted or sys.gettrace():
        yield coverage
        return
    sys.settrace(enter)
    try:
        yield coverage
    finally:
        if sys.gettrace() is not enter:  # an error in it, such as a RecursionError, has ended it early
            coverage.clear()
        sys.settrace(None)
