"""The table of rules: for each function of arrays, how its result's adjoint goes back to its operands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

#: `(g, y, *operands, **options)` gives a share: what an operand's adjoint gains from `g`, that of the result `y`.
Pullback = Callable[..., Any]


class MissingRule(TypeError):
    """A function was applied to a Variable, and the table cannot differentiate it."""


@dataclass(frozen=True, slots=True)
class Rule:
    #: One for each operand, so that a constant operand costs nothing. None passes no gradient.
    pullbacks: Sequence[Pullback | None]
    #: The same, but an adjoint of zero gives zero even where the slope is infinite or NaN.
    careful: Sequence[Pullback | None]
    #: Whether there is one pullback for any number of operands, which returns a share for each.
    variadic: bool = False


@dataclass(slots=True)
class Patch:
    """A share that is zero but at `index`. Reading many parts of an array then costs one array of zeros in all."""

    index: Any
    share: Any

    def add_to(self, total: np.ndarray) -> None:
        parts = self.index if type(self.index) is tuple else (self.index,)
        if all(part is None or part is ... or isinstance(part, int | slice) for part in parts):
            total[self.index] += self.share
        else:
            # An integer array may name an entry twice. `add.at` is fast only in one dimension.
            offsets = np.arange(total.size).reshape(total.shape)[self.index]
            np.add.at(total.reshape(-1), np.ravel(offsets), np.ravel(self.share))


RULES: dict[Callable[..., Any], Rule] = {}


def masked(pullback: Pullback | None) -> Pullback | None:
    """The careful form of an elementwise function's pullback."""
    if pullback is None:
        return None
    return lambda g, *rest, **options: np.where(g == 0, 0, pullback(g, *rest, **options))


def name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", repr(function))


def missing(function: Callable[..., Any], operand: int | None = None) -> MissingRule:
    what = name(function) if operand is None else f"operand {operand} of {name(function)}"
    return MissingRule(
        f"there is no rule for {what}; add one with "
        f"gradrace.engines.numpy_dynamic.register({name(function)}, *pullbacks)"
    )
