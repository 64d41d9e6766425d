"""What `print(graph)` shows."""

from collections import Counter
from itertools import pairwise
from typing import Any

import numpy as np

from gradrace.graph.ops import OPS


def describe(graph: Any) -> str:
    """A Graph's counts, depth, width and ops by kind. Time and memory are linear in the operands."""
    per_level = Counter(_levels(graph))
    counts = np.bincount(graph.opcodes, minlength=len(OPS)).tolist()
    kinds = sorted(((op, n) for op, n in zip(OPS, counts, strict=True) if n), key=lambda kind: -kind[1])
    rows = [
        ("inputs", graph.n_inputs, ""),
        ("data", graph.n_data, ""),
        ("constants", len(graph.constants), ""),
        ("outputs", len(graph.outputs), f"shape {graph.output_shape}" if graph.output_shape else "a scalar"),
        ("depth", len(per_level), "ops in the longest chain"),
        ("width", max(per_level.values(), default=0), "ops at the fullest level"),
    ]
    by_kind = [(op, n, f"{n / len(graph):6.1%}") for op, n in kinds]
    digits = max(len(f"{n:,}") for _, n, _ in rows + by_kind)
    width = max(10, *(len(name) for name, _, _ in rows + by_kind))
    lines = [f"  {name:<{width}} {n:>{digits},}  {note}".rstrip() for name, n, note in rows + by_kind]
    if by_kind:
        lines.insert(len(rows), "Ops by kind")
    return "\n".join([f"Graph of {len(graph):,} op{'' if len(graph) == 1 else 's'}", *lines])


def _levels(graph: Any) -> list[int]:
    """For each op, the length of the longest chain of ops that ends in it."""
    # The op behind each operand, counting from 1. All leaves are 0, so their number costs nothing.
    by_result = np.append([0], np.repeat(np.arange(1, len(graph) + 1), np.diff(graph.results)))
    makers = by_result[np.maximum(graph.operands - graph.results[0] + 1, 0)].tolist()
    levels = [0]
    for start, end in pairwise(graph.offsets.tolist()):
        levels.append(1 + max(map(levels.__getitem__, makers[start:end])))
    return levels[1:]
