"""The manual's page of what traces, from the tracer's own tables: `python -m gradrace.tracing.catalogue`."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

import gradrace.scipy
from gradrace.graph.further import FURTHER
from gradrace.tracing.dispatch import REARRANGING, THROUGH_UFUNCS
from gradrace.tracing.registry import HOMES, NUMPY_OPS, RULES

_HEAD = """\
# What traces

<!-- Written by `python -m gradrace.tracing.catalogue > docs/what-traces.md`. -->

These functions take traced values, as do their other names, such as `np.mod` and `np.asin`. [Tracing](tracing.md) has
the rules, and what to write in place of the rest.

## numpy

| Kind | Functions |
| --- | --- |"""

_SCIPY = """
## scipy

[`gradrace.scipy`](scipy.md) has what scipy does not hand over.

| Module | Functions |
| --- | --- |"""

_DOMAINS = """
## Domains

Each of these is one op of the graph. On gradrace's own engines, its value and its slopes are within 1e-12 relative in
float64 over the range below, or 1e-12 absolute near a root, as long as they and the operands are normal numbers.

| Function | Range of each operand |
| --- | --- |"""

#: By the module that registers them.
_KINDS = {
    "registry": "Elementwise",
    "elementwise": "Elementwise",
    "rounding": "Rounding",
    "selection": "Signs, NaNs and choices",
    "composites": "Sums, products and norms",
    "einsum": "Sums, products and norms",
    "statistics": "Statistics",
    "ordering": "Sorting and quantiles",
    "sequences": "Along an array",
    "interpolation": "Along an array",
    "polynomials": "Polynomials",
    "linalg": "Linear algebra",
    "least_squares": "Linear algebra",
    "indexing": "Choosing and writing elements",
}


def _name(function: Any) -> str:
    return function if isinstance(function, str) else f"{function.__module__}.{function.__name__}".partition(".")[2]


def _row(title: str, names: Iterable[str]) -> str:
    return f"| {title} | {' '.join(f'`{name}`' for name in sorted(set(names)))} |"


def page() -> str:
    kinds: dict[str, list[str]] = defaultdict(list, Elementwise=[*map(_name, NUMPY_OPS)])
    scipys = []
    for key in RULES:
        if isinstance(key, str) and not hasattr(np, key.partition(".")[0]):
            scipys.append(key)
        else:
            kinds[_KINDS[HOMES.get(key, "registry")]].append(_name(key))
    rows = [_row(kind, kinds[kind]) for kind in dict.fromkeys(_KINDS.values())]
    rows += [_row("Built on those", map(_name, THROUGH_UFUNCS)), _row("Arranging", map(_name, REARRANGING))]
    ours = [_row(f"`gradrace.scipy.{name}`", getattr(gradrace.scipy, name).__all__) for name in gradrace.scipy.__all__]
    domains: dict[str, list[str]] = defaultdict(list)
    for op in FURTHER:
        if op.function and op.arity:
            ranges = dict.fromkeys(f"{low:g} to {high:g}" for low, high in op.domain)
            domains[", then ".join(ranges)].append(f"`{op.name}`")
    ranged = [f"| {' '.join(names)} | {domain} |" for domain, names in domains.items()]
    return "\n".join([_HEAD, *rows, _SCIPY, _row("`scipy.special` itself", scipys), *ours, _DOMAINS, *ranged])


if __name__ == "__main__":
    print(page())
