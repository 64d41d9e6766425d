"""The traced scalar. Its arithmetic and its tape are in Rust, where an op costs no Python frame; the rest is here."""

import sys
from collections.abc import Callable, Sequence
from dis import opmap
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from gradrace._rust import Var, listed, recast
from gradrace.tracing import rounding, selection, special  # noqa: F401  (they register their rules)
from gradrace.tracing.advice import BITS_ADVICE, INDEX_ADVICE, KEY_ADVICE, PLAIN_ARRAY_ADVICE, ROUNDING_ADVICE, refusal
from gradrace.tracing.array import SCALARS, apply, array
from gradrace.tracing.elementwise import both, either, inverted, just_one
from gradrace.tracing.notes import notes
from gradrace.tracing.registry import RULES

__all__ = ["Var", "adopt"]


def _method(rule: Callable[..., Any]) -> Callable[..., Any]:
    """A function that calls the rule. Unlike a `partial` or a builtin, it binds `self` when it is put in a class."""
    return lambda *operands: rule(*operands)


def _binary(rule: Callable[[Any, Any], Any]) -> Callable[[Var, Any], Any]:
    return lambda self, other: rule(self, other) if isinstance(other, SCALARS) else NotImplemented


def _equality(rule: Callable[[Any, Any], Any], ufunc: np.ufunc) -> Callable[[Var, Any], Any]:
    """`==` or `!=`. Like a numpy scalar, a Var compares itself with each element of a sequence."""

    def method(self: Any, other: Any) -> Any:
        if isinstance(other, SCALARS):
            return rule(self, other)
        is_sequence = isinstance(other, Sequence) and not isinstance(other, str | bytes)
        return ufunc(array(self), array(other)) if is_sequence and not self._python else NotImplemented

    return method


def _operator(rule: Callable[[Any, Any], Any]) -> tuple[Callable[[Var, Any], Any], Callable[[Var, Any], Any]]:
    """The method and its reflection. If both operands stand for Python numbers, so does the result."""

    def of(a: Any, b: Any) -> Any:
        result = rule(a, b)
        are_pythons = all(one._python if type(one) is Var else type(one) in (int, float, bool) for one in (a, b))
        return result._cast(result._sort, True) if are_pythons else result

    return _binary(of), _binary(lambda a, b: of(b, a))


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
    __and__ = __rand__ = _binary(both)
    __or__ = __ror__ = _binary(either)
    __xor__ = __rxor__ = _binary(just_one)
    __eq__ = _equality(lambda a, b: (a <= b) * (a >= b), np.equal)
    __ne__ = _equality(lambda a, b: (1.0 - (equal := a == b))._cast("b", equal._python), np.not_equal)

    def __invert__(self: Any) -> Any:
        return (1.0 - self)._cast("b") if self._sort == "b" and not self._fixed else inverted(self)

    def __hash__(self: Any) -> int:
        """By identity, which is enough for a memo. Data and conditions are refused, as their numbers matter."""
        if self._fixed or self._sort != "f":
            raise refusal(KEY_ADVICE)
        notes().hashed = True
        return object.__hash__(self)

    def _meets_a_plus_sign(self) -> bool:
        """Whether a `+` is adding two conditions. If not, a sum over a plain object array is, which counts them."""
        frame = sys._getframe(1)
        return frame.f_code.co_code[frame.f_lasti] == opmap["BINARY_OP"]

    def _cast(self: Any, letter: str, python: bool = False) -> Any:
        """The same value, as the widest dtype of a kind, or as a number of Python's."""
        return recast(self, letter, python)

    item = _method(listed)

    def __floor__(self: Any) -> Any:
        """For `math.floor`, and for `np.floor` of a plain object array. Both give integers."""
        return apply("floor", self)._cast("i")

    def __ceil__(self: Any) -> Any:
        return rounding.ceil(self)._cast("i")

    def __trunc__(self: Any) -> Any:
        return rounding.trunc(self)._cast("i")

    def __round__(self: Any, ndigits: int | None = None) -> Any:
        if ndigits and self._python:
            raise refusal("Python's round goes by the decimal digits of a float, which are not known: use np.round")
        return rounding.rint(self)._cast("i") if ndigits is None else rounding.around(self, ndigits)

    __mod__, __rmod__ = _operator(rounding.remainder)
    __floordiv__, __rfloordiv__ = _operator(rounding.floor_divide)
    __divmod__, __rdivmod__ = _binary(lambda a, b: (a // b, a % b)), _binary(lambda a, b: (b // a, b % a))

    def __pos__(self) -> Any:
        return self

    conjugate = __copy__ = __pos__

    # Untraced, an element of an array is a numpy scalar, which has these. With a dtype, numpy would cast to it.
    shape, ndim, size = (), 0, 1
    conj = copy = squeeze = __pos__
    T = real = property(__pos__)
    imag = property(lambda self: 0.0)

    __bool__ = _refusal(
        "a traced value cannot decide a branch: use gr.where(condition, a, b) for `if`, gr.maximum and "
        f"gr.minimum for max and min, and & | ~ for and, or, not. ({PLAIN_ARRAY_ADVICE})"
    )
    __float__ = __complex__ = _refusal(
        "a traced value has no number yet: use gr.exp, gr.log and so on in place of the math module, drop "
        "float(), and collect values in a list or np.zeros_like(x), not in an array of floats"
    )
    __int__ = _refusal(ROUNDING_ADVICE)
    __index__ = _refusal(INDEX_ADVICE)
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _refusal(BITS_ADVICE)

    def __deepcopy__(self, memo: Any) -> Any:
        return self


adopt(_Methods)
for _name, _rule in RULES.items():
    _is_unary = isinstance(_ufunc := vars(np).get(_name), np.ufunc) and _ufunc.nin == 1
    if (_is_unary or _name in ("arctan2", "hypot", "fmod", "logical_xor")) and not hasattr(Var, _name):
        setattr(Var, _name, _method(_rule))  # numpy calls this on the elements of a plain object array
Real.register(Var)  # so that np.isscalar knows it
Var.__name__ = "Var"  # Python's own messages would spell out the module
