"""What the adapters of outside libraries share: most ops have our name there too."""

from collections.abc import Callable
from typing import Any

from gradrace.graph.ops import ARITY, CORE_OPS

#: The ops beyond the core ones that nearly every library has, by numpy's names.
ELEMENTARY = "tan arcsin arccos arctan arctan2 sinh cosh arcsinh arccosh arctanh"


def as_in_c(library: Any, ops: str) -> dict[str, Callable[..., Any]]:
    """The library's function for each of these ops, where it writes `asin` for `arcsin`."""
    return {op: getattr(library, op.replace("arc", "a")) for op in ops.split()}


def as_in_numpy(library: Any, ops: str) -> dict[str, Callable[..., Any]]:
    return {op: getattr(library, op) for op in ops.split()}


def namesakes(library: Any) -> dict[str, Callable[..., Any]]:
    """The library's function for each core op of fixed arity whose name it has. An adapter's own rules follow."""
    return {op: getattr(library, op) for op in CORE_OPS if ARITY[op] and hasattr(library, op)}
