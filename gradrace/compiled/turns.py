"""A process has one `sys.modules` and one `sys.path`, so the folders of engine files take turns with them."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, Protocol

PATIENCE_S = 600.0


class Tenant(Protocol):
    def move_in(self) -> None: ...
    def move_out(self) -> None: ...


class _Turns:
    """A *tenant* is a folder. Threads may share its turn, and one that calls into another tenant gives up the first."""

    def __init__(self) -> None:
        self.tenant: Tenant | None = None
        self.threads: set[int] = set()
        self.waiting = 0
        self.lock = threading.RLock()
        self.vacated = threading.Condition(self.lock)

    def go(self, tenant: Tenant | None) -> None:
        thread = threading.get_ident()
        with self.lock:
            if thread in self.threads and self.tenant is tenant:
                return
            self.threads.discard(thread)
            if self.tenant is not None and not self.threads:
                leaving, self.tenant = self.tenant, None
                leaving.move_out()
                if self.waiting:
                    self.vacated.notify_all()
            if tenant is not None:
                if self.tenant not in (None, tenant):
                    self._wait(tenant)
                self.threads.add(thread)
                if self.tenant is None:
                    self.tenant = tenant
                    tenant.move_in()

    def _wait(self, tenant: Tenant) -> None:
        self.waiting += 1
        try:
            if not self.vacated.wait_for(lambda: self.tenant in (None, tenant), PATIENCE_S):
                raise RuntimeError(
                    f"engine files of different folders cannot run at once, and the one in {self.tenant} has not "
                    f"returned in {PATIENCE_S:g} s: call both from one thread, or each in a process of its own"
                )
        finally:
            self.waiting -= 1

    def forget_other_threads(self) -> None:
        self.threads &= {threading.get_ident()}
        self.lock = threading.RLock()
        self.vacated = threading.Condition(self.lock)
        if not self.threads:
            self.go(None)


_turns = _Turns()
os.register_at_fork(after_in_child=_turns.forget_other_threads)


def during(tenant: Tenant, function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, run in the tenant's turn."""

    def run(*args: Any, **named: Any) -> Any:
        before = _turns.tenant if threading.get_ident() in _turns.threads else None
        try:
            _turns.go(tenant)
            return function(*args, **named)
        finally:
            _turns.go(before)

    return run


@contextlib.contextmanager
def within(tenant: Tenant) -> Iterator[None]:
    """Run a block in the tenant's turn. `during` does not use this, as a generator would slow each call."""
    before = _turns.tenant if threading.get_ident() in _turns.threads else None
    try:
        _turns.go(tenant)
        yield
    finally:
        _turns.go(before)


def exclusively(function: Callable[[], Any]) -> Any:
    """Run it while no folder has a turn, and no other thread can begin one."""
    return during(_Nobody(), function)()


class _Nobody:
    def move_in(self) -> None: ...
    def move_out(self) -> None: ...
