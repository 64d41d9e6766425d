"""Judging an engine's results against the oracle's, at the *check points*: a few points hidden among the timed ones."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gradrace.conformance.accuracy import TOLERANCE, relative_error
from gradrace.runs.results import Cell

if TYPE_CHECKING:
    from gradrace.conformance.oracle import Answer

WHEN = ("on the first call", "in a timed call", "after the timing")


class Result(NamedTuple):
    """What an engine gave at a check point, and what the oracle did."""

    when: str
    value: float
    grad: Sequence[float]
    answer: "Answer"


def record_accuracy(cell: Cell, results: Sequence[Result]) -> None:
    """Sets the status to ok, wrong or unverified."""
    cell.tolerance = tolerance = TOLERANCE[cell.dtype]
    # Under this size a gradient's error may be all underflow, which some libraries flush to zero.
    smallest = float(np.finfo(cell.dtype).tiny) / tolerance
    underflows = [max(map(abs, result.answer.grad), default=0.0) < smallest for result in results]

    value_errors, grad_errors, faults = [], [], []
    for (when, value, grad, answer), underflow in zip(results, underflows, strict=True):
        value_errors.append(relative_error(value, answer.value))
        if underflow:
            error = relative_error(grad, answer.grad, scale=smallest / tolerance)
        else:
            grad_errors.append(error := relative_error(grad, answer.grad))
        for what, size in (("gradient", error), ("value", value_errors[-1])):
            if size > tolerance:
                faults.append(fault(what, size, when, tolerance))

    cell.error, cell.value_error = worst(grad_errors), worst(value_errors)
    if faults:
        cell.status, cell.reason = "wrong", faults[0]
    elif any(underflows):
        cell.status, cell.reason = "unverified", f"the true gradient underflows {cell.dtype}; the value is right"
    else:
        cell.status = "ok"


def fault(what: str, error: float, when: str, tolerance: float) -> str:
    how = f"has a relative error of {error:.2g}" if math.isfinite(error) else "is not finite, or far off"
    return f"the {what} {how} {when}; the tolerance is {tolerance:g}"


def worst(errors: list[float]) -> float | None:
    return max(errors) if errors and math.isfinite(max(errors)) else None
