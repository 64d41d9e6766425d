"""What the op table says of one op."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

REALS, POSITIVE = (-inf, inf), (0.0, inf)


class Product(NamedTuple):
    """A partial derivative in two factors, which are never multiplied by each other, as that could underflow.

    An adjoint meets `outer` first, and a tangent `inner`.
    """

    outer: Any
    inner: Any


@dataclass(frozen=True)
class Op:
    """`partials` and `decomposition` are traced. They get `m`, which has every op as a function, and the operands.

    The operands come one by one, or as one list if the op takes any number. Nothing in them may branch in Python.
    """

    #: Graph files store it, so it never changes.
    code: int
    name: str
    #: The numpy or scipy function that it stands for, if there is one.
    function: str
    #: For each operand, the range in which the op is defined, but for isolated poles. Empty if it takes any number.
    domain: tuple[tuple[float, float], ...]
    #: `(m, *operands, result)` to a partial derivative for each operand. They are differentiated in turn, so they must
    #: be right all round a point and not only at it. A factor that may be 0 beside a pole goes in `m.safe_dot`.
    #: A factor of 0 that depends on no input counts as 0 all round, and so does one behind `m.stop_gradient`.
    partials: Callable[..., Sequence[Any]]
    #: `(m, *operands)` to the result, in other ops, for engines that lack this one. `m.dtype` is the engine's. Engines
    #: differentiate it, so its slopes must be accurate too. A core op has none.
    decomposition: Callable[..., Any] | None = None
    #: A decomposition that loses the digits which `function` loses, so that the check of a trace allows for them.
    roughly: Callable[..., Any] | None = None

    @property
    def arity(self) -> int | None:
        """The number of operands, or None for one or more."""
        return len(self.domain) or None
