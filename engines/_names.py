"""What the adapters of outside libraries share: most ops have our name there too."""

from collections.abc import Callable
from typing import Any

from gradrace.graph.ops import ARITY, CORE_OPS


def namesakes(library: Any) -> dict[str, Callable[..., Any]]:
    """The library's function for each core op of fixed arity whose name it has. An adapter's own rules follow."""
    return {op: getattr(library, op) for op in CORE_OPS if ARITY[op] and hasattr(library, op)}
