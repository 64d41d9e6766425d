"""Running generated code that keeps its values on the stack, and does not check that they fit.

A *frame* is the bytes of stack that such code takes.
"""

import ctypes
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from gradrace.engines._locked import Locked

#: Every thread is taken to have room for a SMALL frame, and no caller's thread for more than a LARGE one.
SMALL, LARGE = 16 << 10, 2 << 20

Job = Callable[[], object]


def _size() -> int:
    """The bytes of this thread's stack, or 0 if the system does not say."""
    libc = ctypes.CDLL(None)
    libc.pthread_self.restype = ctypes.c_void_p
    thread, size = ctypes.c_void_p(libc.pthread_self()), ctypes.c_size_t()
    if sys.platform == "darwin":
        libc.pthread_get_stacksize_np.restype = ctypes.c_size_t
        size.value = libc.pthread_get_stacksize_np(thread)
    elif sys.platform == "linux":
        attributes = (ctypes.c_void_p * 32)()  # more than any pthread_attr_t
        if not libc.pthread_getattr_np(thread, attributes):
            libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
            libc.pthread_attr_destroy(attributes)
    return size.value


class _Caller(threading.local):
    def __init__(self) -> None:
        self.room = min(LARGE, max(SMALL, _size() // 2))  # the other half is for the calls that led here


_caller = _Caller()
_setting = Locked()  # Python has one stack size for all new threads


def run(jobs: Sequence[Job], frame: int) -> None:
    """Run each job on a thread that has room for the frame. A lone job stays on the caller's if it fits there."""
    if len(jobs) == 1 and frame <= _caller.room:
        jobs[0]()
        return
    with ThreadPoolExecutor(len(jobs)) as pool:
        with _setting.lock:
            before = threading.stack_size(((frame >> 20) + 2) << 20)
            try:
                futures = [pool.submit(job) for job in jobs]
            finally:
                threading.stack_size(before)
        for future in futures:
            future.result()


def with_room(job: Job, frame: int) -> Job:
    """The job, made safe to call from any thread."""
    return job if frame <= SMALL else lambda: job() if frame <= _caller.room else run([job], frame)
