"""Einstein summation. Operands are contracted two at a time, and each element of a contraction is one dot op."""

import operator
import sys
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

import numpy as np

from gradrace.tracing.array import across, apply, are_conditions, array, moved, reduced, rows, wrap
from gradrace.tracing.composites import as_dtype, total
from gradrace.tracing.elementwise import truth
from gradrace.tracing.registry import traces

#: An axis is labelled by an index into these letters, as in the form of `np.einsum` that takes lists of integers.
_LETTERS = ascii_uppercase + ascii_lowercase


class _Term(NamedTuple):
    values: np.ndarray
    labels: list[int]


def _sublist(subscripts: str) -> list[Any]:
    if set(subscripts.replace("...", "")) - set(_LETTERS):
        raise ValueError(f"einsum's subscripts must be letters or '...', not {subscripts!r}")
    return [... if letter == "." else _LETTERS.index(letter) for letter in subscripts.replace("...", ".")]


def _as_sublists(operands: tuple[Any, ...]) -> tuple[tuple[Any, ...], list[Any], Any]:
    """The arrays, the labels of each, and those of the result or None."""
    if not isinstance(operands[0], str):
        return operands[:-1:2], list(operands[1::2]), operands[-1] if len(operands) % 2 else None
    inputs, arrow, output = operands[0].replace(" ", "").partition("->")
    return operands[1:], [*map(_sublist, inputs.split(","))], _sublist(output) if arrow else None


def _parsed(operands: tuple[Any, ...]) -> tuple[list[_Term], list[int]]:
    """The terms and the labels of the result. Labels that are not in use take the place of each ellipsis."""
    arrays, sublists, output = _as_sublists(operands)
    if len(arrays) != len(sublists):
        raise ValueError(f"einsum has subscripts for {len(sublists)} operands, and was given {len(arrays)}")
    counts = Counter(operator.index(label) for labels in sublists for label in labels if label is not ...)
    spare = [label for label in range(len(_LETTERS)) if label not in counts]

    def spelled(labels: Any, ndim: int) -> list[int]:
        unnamed = spare[: max(ndim - len(labels) + 1, 0)][::-1]
        return [each for label in labels for each in (unnamed if label is ... else [label])]

    terms = [_Term(a, spelled(labels, a.ndim)) for a, labels in zip(map(array, arrays), sublists, strict=True)]
    n_unnamed = len({label for term in terms for label in term.labels}) - len(counts)
    if output is None:
        output = [..., *sorted(label for label, count in counts.items() if count == 1)]
    elif n_unnamed and ... not in output:
        raise ValueError("einsum's output needs '...' for the axes that an operand's '...' stands for")
    return terms, spelled(output, len(output) - 1 + n_unnamed)


def _viewed(term: _Term, labels: list[int]) -> _Term:
    """A view of the term with its axes in this order. Axes that share a label give their diagonal."""
    if len(labels) < len(term.labels):
        return _Term(array(moved(np.einsum, *term, labels)), labels)
    return _Term(term.values.transpose([*map(term.labels.index, labels)]), labels)


def _summed(term: _Term, needed: set[int]) -> _Term:
    """The term, summed over the labels that are not needed."""
    if not (axes := tuple(axis for axis, label in enumerate(term.labels) if label not in needed)):
        return term
    return _Term(array(reduced(total, term.values, axes)), [label for label in term.labels if label in needed])


def _product(a: _Term, b: _Term, needed: set[int]) -> _Term:
    a, b = _summed(a, needed | {*b.labels}), _summed(b, needed | {*a.labels})
    kept = [label for label in dict.fromkeys(a.labels + b.labels) if label in needed]
    labels = kept + [label for label in a.labels if label not in needed]

    def aligned(term: _Term) -> np.ndarray:
        own = _viewed(term, [label for label in labels if label in term.labels])
        return own.values[(*(slice(None) if label in own.labels else None for label in labels), ...)]

    left, right = aligned(a), aligned(b)
    if not (axes := tuple(range(len(kept), len(labels)))):
        return _Term(array(apply("mul", left, right)), kept)
    if left.shape[len(kept) :] != right.shape[len(kept) :]:
        shared = np.broadcast_shapes(left.shape[len(kept) :], right.shape[len(kept) :])
        left, right = (array(np.broadcast_to(side, side.shape[: len(kept)] + shared)) for side in (left, right))
    return _Term(array(across("dot", rows(left, axes), rows(right, axes))), kept)


def _path(terms: Sequence[tuple[Sequence[int], Sequence[int]]], output: Sequence[int], optimize: Any) -> Sequence[Any]:
    """Which terms each step contracts, given their shapes and labels. It also checks those against each other."""
    operands = [part for shape, labels in terms for part in (np.broadcast_to(0.0, shape), list(labels))]
    if not optimize or optimize is True:
        optimize = "optimal" if len(terms) < 5 else "greedy"
    if isinstance(optimize, str):
        optimize = optimize, sys.maxsize  # with numpy's limit on memory, a step may take many operands at once
    return np.einsum_path(*operands, list(output), optimize=optimize)[0][1:]


#: A loop asks for the same path many times, and finding it takes far longer than a small contraction.
_named_path = lru_cache(maxsize=256)(_path)


@traces(np.einsum)
def einsum(*operands: Any, optimize: Any = False, dtype: Any = None, order: Any = "K", casting: Any = "safe") -> Any:
    """The contractions are ordered even without `optimize`, as the graph would otherwise grow with each label."""
    terms, output = _parsed(operands)
    terms = [_Term(array(as_dtype("np.einsum", term.values, dtype)), term.labels) for term in terms]
    shapes = tuple((term.values.shape, tuple(term.labels)) for term in terms)
    is_named = not optimize or type(optimize) in (bool, str)
    path = _named_path(shapes, tuple(output), optimize or False) if is_named else _path(shapes, output, optimize)
    conditions = all(are_conditions(term.values) for term in terms)
    terms = [_viewed(term, list(dict.fromkeys(term.labels))) for term in terms]
    for step in path:
        group = [terms.pop(k) for k in sorted(step, reverse=True)]
        while len(group) > 1:
            a, b = group.pop(), group.pop()
            group.append(_product(a, b, set(output).union(*(term.labels for term in terms + group))))
        terms += group
    result = _viewed(_summed(terms[0], {*output}), output).values
    if conditions and not are_conditions(result):
        result = array(truth(result))
    return wrap(np.asarray(result, order=order if len(shapes) > 1 else "K"))  # one operand may give a view
