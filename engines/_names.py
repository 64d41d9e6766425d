"""What the adapters of outside libraries share: most ops have our name there too."""

from collections.abc import Callable
from typing import Any

from gradrace.graph.ops import ARITY


def namesakes(library: Any) -> dict[str, Callable[..., Any]]:
    """The library's function for each op of fixed arity whose name it has. An adapter's own rules go after these."""
    return {op: getattr(library, op) for op, arity in ARITY.items() if arity and hasattr(library, op)}
