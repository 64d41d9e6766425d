"""A fit of a first argument that may be a tree: its bounds by name, and its results in that structure."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from gradrace.compiled.bounds import Box, box
from gradrace.compiled.fitting import Method
from gradrace.function import trees
from gradrace.function.arguments import Call
from gradrace.function.names import Path, name_of, takes

_OF_SCIPY = {"args", "callback", "constraints", "hess", "jac", "loss", "method", "tol", "x_scale"}
_OPTIONS = {"ftol", "gtol", "xtol", "maxiter", "maxfun", "max_nfev"}


def refuse_scipys_keywords(fn: Callable[..., Any], method: Method, keywords: Iterable[str]) -> None:
    """Such a keyword would be handed on to the user's function, which would then get the blame for the error."""
    for keyword in keywords:
        if keyword in _OF_SCIPY | _OPTIONS and not takes(fn, keyword):
            raise TypeError(
                f"neither f.{method.name} nor the function takes {keyword}=. The function's data follow the start, and "
                "tolerances and limits go in a dict, as in options={'ftol': 1e-12}"
            )


def box_of(call: Call, bounds: Any, method: Method) -> Box:
    """The flat bounds of the call's first argument."""
    name, sizes = name_of(call.function.fn, 0), [call.arrays[leaf].size for leaf in call.inputs]
    if call.tree(0) is None:
        return box(bounds, call.arrays[0].shape, name, may_be_sides=method.of_residuals)
    if _items(bounds) is None:
        return box(bounds, (sum(sizes),), name, may_be_sides=method.of_residuals)
    (lower, upper), starts = box(None, (sum(sizes),), name, may_be_sides=False), np.cumsum([0, *sizes])
    spans = {leaf: slice(starts[k], starts[k + 1]) for k, leaf in enumerate(call.inputs)}
    for path, own in _named(bounds, ()):
        if leaves := call.under(0, path):
            span = slice(spans[leaves[0]].start, spans[leaves[-1]].stop)
            label = f"the arrays under {'.'.join(map(str, path))!r}" if leaves[1:] else call.label(leaves[0])
            shape = (int(span.stop - span.start),) if leaves[1:] else call.shape(leaves[0], ())
            lower[span], upper[span] = box(own, shape, label, may_be_sides=True)
        elif not isinstance(own, trees.NON_NUMBERS) and not np.isscalar(own):  # as a dataclass's static default is
            raise ValueError(f"bounds= names {'.'.join(map(str, path))!r}, and {name} has no such array to fit")
    return lower, upper


def _items(bounds: Any) -> Mapping[Any, Any] | None:
    if dataclasses.is_dataclass(bounds):
        return {field.name: getattr(bounds, field.name) for field in dataclasses.fields(bounds)}
    if trees.is_namedtuple(bounds) and not all(part is None or np.isscalar(part) for part in bounds):
        return bounds._asdict()
    return vars(bounds) if type(bounds) is SimpleNamespace else bounds if isinstance(bounds, Mapping) else None


def _named(bounds: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if (items := _items(bounds)) is None:
        yield path, bounds
    else:
        for key, part in items.items():
            yield from _named(part, (*path, key))


def like_x(call: Call, method: Method, result: Any) -> Any:
    """The result, with those of its fields that have a number for each input like the call's first argument."""
    result.x = call.as_x(result.x)
    for key in ("grad", "active_mask") if method.of_residuals else ("jac",):
        result[key] = call.like_x(result[key])
    return result
