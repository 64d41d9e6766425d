"""A base class with a lock, for kernels whose calls all use the same buffers. A forked child finds the lock free."""

import os
import threading
import weakref


class Locked:
    """A fork renews `lock`, since a thread that held it is not in the child and would never release it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        _owners.add(self)


_owners: weakref.WeakSet[Locked] = weakref.WeakSet()


def _renew() -> None:
    for owner in _owners:
        owner.lock = threading.Lock()


os.register_at_fork(after_in_child=_renew)
