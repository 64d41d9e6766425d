"""The traced scalar. Its arithmetic and its tape are in Rust, where an op costs no Python frame; the rest is here."""

from collections.abc import Callable
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from gradrace._rust import Var, record
from gradrace.ops import ARITY, OPCODE
from gradrace.tracing.advice import INDEX_ADVICE, PLAIN_ARRAY_ADVICE, ROUNDING_ADVICE, refusal

__all__ = ["SCALARS", "Var", "adopt"]

SCALARS = (Var, float, int, Real, np.bool_)


def _unary(op: str) -> Callable[[Var], Any]:
    opcode = OPCODE[op]
    return lambda self: record(opcode, (self,))


def _binary(op: str) -> Callable[[Var, Any], Any]:
    opcode = OPCODE[op]

    def method(self: Var, other: Any) -> Any:
        result = record(opcode, (self, other))
        return NotImplemented if result is None else result

    return method


def _refusal(message: str) -> Callable[..., NoReturn]:
    def method(self: Var, *args: Any) -> NoReturn:
        raise refusal(message)

    return method


def adopt(methods: type, heir: type = Var) -> None:
    """Give `heir` the members of a class. Rust makes the instances of Var, so a subclass cannot add them."""
    for name, member in vars(methods).items():
        if callable(member) or not name.startswith("_"):
            setattr(heir, name, member)


class _Methods:
    # Conditions are 0 or 1, so logic on them is arithmetic.
    __and__ = __rand__ = _binary("mul")
    __or__ = __ror__ = _binary("maximum")

    def __invert__(self: Any) -> Any:
        return 1.0 - self

    def __eq__(self: Any, other: Any) -> Any:
        if not isinstance(other, SCALARS):
            return NotImplemented
        return (self <= other) & (self >= other)

    def __ne__(self, other: Any) -> Any:
        return ~(self == other) if isinstance(other, SCALARS) else NotImplemented

    def __pos__(self) -> Any:
        return self

    conjugate = __copy__ = __pos__

    # Untraced, an element of an array is a numpy scalar, which has these. With a dtype, numpy would cast to it.
    shape, ndim, size = (), 0, 1
    conj = copy = item = squeeze = __pos__
    T = real = property(__pos__)

    __bool__ = _refusal(
        "a traced value cannot decide a branch: use gr.where(condition, a, b) for `if`, gr.maximum and "
        f"gr.minimum for max and min, and & | ~ for and, or, not. ({PLAIN_ARRAY_ADVICE})"
    )
    __float__ = __complex__ = _refusal(
        "a traced value has no number yet: use gr.exp, gr.log and so on in place of the math module, drop "
        "float() and dtype=float, and collect values in a list or np.zeros_like(x), not in an array of floats"
    )
    __int__ = __round__ = __floor__ = __ceil__ = __trunc__ = _refusal(ROUNDING_ADVICE)
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __divmod__ = __rdivmod__ = _refusal(ROUNDING_ADVICE)
    __index__ = _refusal(INDEX_ADVICE)
    __hash__ = object.__hash__

    def __deepcopy__(self, memo: Any) -> Any:
        return self


adopt(_Methods)
for _op in OPCODE:
    if ARITY[_op] == 1 and getattr(getattr(np, _op, None), "__name__", "") == _op:
        setattr(Var, _op, _unary(_op))  # numpy's ufunc calls this on the elements of a plain object array
Var.__name__ = "Var"  # Python's own messages would spell out the module
