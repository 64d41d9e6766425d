"""The tape of `jax-scan`: steps of three operands and one result, padded so that many graphs have one shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from gradrace import Graph

_LEAST_INPUTS = 128
_LEAST_LENGTH = 1024
_NO_GRADIENT = ("stop_gradient", "floor", "lt", "le")


@dataclass(frozen=True)
class Program:
    """Values are numbered: padded inputs, a zero, constants, then results from `first` up to `end`."""

    n_inputs: int
    #: For each value, the index of its kind and three operands. The zero stands for an operand that is not needed.
    steps: NDArray[np.int32]
    #: Where each step's three shares of its adjoint go: to the operands, or to the zero if it passes no gradient.
    targets: NDArray[np.int32]
    #: The values before `first`, with zeros for the inputs.
    leaves: NDArray[np.float64]
    first: int
    end: int
    output: int


def _padded(n: int, least: int) -> int:
    return max(least, 1 << (n - 1).bit_length())


def lower(graph: Graph, kinds: Sequence[str]) -> Program:
    """`kinds` are the ops that a step may be: those of fixed arity, and the six that n-ary ops are made of here."""
    codes = {op: code for code, op in enumerate(kinds)}
    zero = _padded(graph.n_inputs, _LEAST_INPUTS)
    first = zero + 1 + len(graph.constants)
    flat = [0] * (4 * first)

    def step(op: str, a: int, b: int = zero, c: int = zero) -> int:
        flat.extend((codes[op], a, b, c))
        return len(flat) // 4 - 1

    def fold(op: str, terms: Sequence[int], filler: int) -> int:
        result = terms[0]
        for k in range(1, len(terms), 2):
            result = step(op, result, terms[k], terms[k + 1] if k + 1 < len(terms) else filler)
        return result

    def dot(*args: int) -> int:
        result = zero
        for a, b in zip(args[: len(args) // 2], args[len(args) // 2 :], strict=True):
            result = step("multiply_add", a, b, result)
        return result

    def powers(op: str, terms: Sequence[int]) -> tuple[int, list[int], int]:
        shift = fold("shift", terms if len(terms) > 1 else [*terms, *terms], terms[0])  # a step, even of one term
        each = [step(op, term, shift) for term in terms]
        return shift, each, fold("add3", each, zero)

    def logsumexp(*terms: int) -> int:
        shift, _, total = powers("exp_below_top", terms)
        return step("log_plus", total, shift)

    def softmax(*terms: int) -> list[int]:
        _, each, total = powers("exp_of_difference", terms)
        return [step("div", power, total) for power in each]

    rules = {op: partial(step, op) for op in kinds}
    composed = {"sum": lambda *terms: fold("add3", terms, zero), "dot": dot, "logsumexp": logsumexp, "softmax": softmax}
    output = graph.interpret({**rules, **composed}, range(graph.n_inputs), range(zero + 1, first))

    end = len(flat) // 4
    length = _padded(end, _LEAST_LENGTH)
    steps = np.zeros((length, 4), np.int32)
    steps.reshape(-1)[: len(flat)] = flat
    stops = np.array([kind in _NO_GRADIENT for kind in kinds])[steps[:, :1]]
    targets = np.where(stops, zero, steps[:, 1:])
    return Program(zero, steps, targets, np.append(np.zeros(zero + 1), graph.constants), first, end, output)
