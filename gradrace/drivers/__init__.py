"""The entrants in the race of sparse derivatives: each library with its own sparsity patterns, colouring and sweeps.

A driver is a module with `VERSION`, `setup()` and `forms(model, *, dtype, threads)`. That is a generator, which builds
a Form each time that it is resumed, and so is timed for each. No library is imported until `load`.
"""

import importlib
from types import ModuleType

from gradrace.drivers.model import Entries, Form, Model
from gradrace.errors import unknown

DRIVERS = ("rust-tuned", "casadi", "cppad")


def load(driver: str) -> ModuleType:
    """Import a driver. A missing library is an ImportError."""
    if driver not in DRIVERS:
        raise unknown("driver", driver, DRIVERS)
    return importlib.import_module(f"{__name__}.{driver.replace('-', '_')}")


__all__ = ["DRIVERS", "Entries", "Form", "Model", "load"]
