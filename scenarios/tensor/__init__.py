"""Scenarios written again as tensor code, to be shown beside the ranking and never in it.

A reference is a module like an engine, but its `compile` takes a Model in place of a Graph. The result is called on
the same flat inputs as the scenario's graph, so the same oracle checks it. No library is imported until `load`.
"""

import importlib
from types import ModuleType

from gradrace.errors import InputError, unknown
from gradrace.scenarios import SCENARIOS
from gradrace.scenarios.tensor.description import Model
from gradrace.scenarios.tensor.losses import LOSSES
from gradrace.scenarios.tensor.numpy_hand import GRADIENTS

REFERENCES = ("torch", "jax-jit", "numpy-dynamic", "numpy-hand")
#: What the numpy references import only for one scenario, as it would count in the memory of all the others.
_SCIPY = {"garch": "scipy.signal", "hierarchical": "scipy.special"}


def supports(reference: str, scenario: str) -> bool:
    return reference in REFERENCES and scenario in (GRADIENTS if reference == "numpy-hand" else LOSSES)


def model(scenario: str, size: int, seed: int) -> Model:
    """The shapes and the data of the scenario's graph at that size and seed."""
    if scenario not in LOSSES:
        raise InputError(f"{scenario!r} has no tensor form; these do: {', '.join(LOSSES)}")
    workload = SCENARIOS[scenario].build(size, seed)
    return Model(scenario, workload.shapes, workload.data)


def load(reference: str, scenario: str | None = None) -> ModuleType:
    """Import a reference, and what it would otherwise import for the scenario. A missing library is an ImportError."""
    if reference not in REFERENCES:
        raise unknown("tensor reference", reference, REFERENCES)
    if reference.startswith("numpy") and scenario in _SCIPY:
        importlib.import_module(_SCIPY[scenario])
    return importlib.import_module(f"{__name__}.{reference.replace('-', '_')}")


__all__ = ["REFERENCES", "Model", "load", "model", "supports"]
