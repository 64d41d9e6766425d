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

gradrace *traces* your function: it calls it on stand-ins for its numbers, called *traced values*, and records each
operation in a graph. This page lists the numpy and scipy functions that accept traced values. [Tracing](tracing.md)
explains how they behave, and what to write in place of a function that is not listed.

## numpy

Each name is relative to `np`. Aliases work too, such as `np.mod` for `np.remainder` and `np.asin` for `np.arcsin`.

| Kind | Functions |
| --- | --- |"""

_SCIPY = """
## scipy

The functions in the first row accept traced values as scipy provides them. For those in the other rows, import the
version in [`gradrace.scipy`](scipy.md), which has scipy's names and arguments.

| Module | Functions |
| --- | --- |"""

_DOMAINS = """
## Domains

Each function below is recorded as one operation of the graph. In float64 on gradrace's own engines, its value and its
first derivatives have a relative error of at most 1e-12 over the range shown. Near a root, the bound is an absolute
error of 1e-12. Both bounds assume that the operands and the results are normal floating-point numbers, which means that
they neither overflow nor underflow. Where two ranges are shown, they belong to the first and the second operand.

| Function | Range of each operand |
| --- | --- |"""

#: The row of the page in which each module's rules are listed.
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
    rows.append(_row("Built by numpy from those above", map(_name, THROUGH_UFUNCS)))
    rows.append(_row("Reshaping, joining and rearranging", map(_name, REARRANGING)))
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
