"""Versions of the scipy functions that do not trace, with scipy's names and arguments. They run untraced too."""

from importlib import import_module
from types import ModuleType

__all__ = ["linalg", "special", "stats"]


def __getattr__(name: str) -> ModuleType:
    """As in scipy, a module is imported when it is first used."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
