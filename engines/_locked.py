"""A lock for buffers that each call fills afresh, which a forked child finds free."""

import os
import threading
import weakref


class Locked:
    """A thread that held the lock at a fork is not in the child, and would never release it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        _owners.add(self)


_owners: weakref.WeakSet[Locked] = weakref.WeakSet()


def _renew() -> None:
    for owner in _owners:
        owner.lock = threading.Lock()


os.register_at_fork(after_in_child=_renew)
