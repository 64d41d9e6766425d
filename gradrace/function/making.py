"""`gr.value_and_grad` and `gr.grad`."""

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import DTypeLike

from gradrace.compiled import checked_settings, loader
from gradrace.function import ValueAndGrad
from gradrace.function.names import Names, listed


@overload
def value_and_grad(
    fn: Callable[..., Any],
    *,
    static: Names = ...,
    engine: loader.EngineSpec = ...,
    dtype: DTypeLike = ...,
    threads: int = ...,
    has_aux: Literal[False] = ...,
) -> ValueAndGrad: ...
@overload
def value_and_grad(
    fn: Callable[..., Any] = ...,
    *,
    static: Names = ...,
    engine: loader.EngineSpec = ...,
    dtype: DTypeLike = ...,
    threads: int = ...,
    has_aux: bool = ...,
) -> Any: ...
def value_and_grad(
    fn: Any = ...,
    *,
    static: Names = (),
    engine: loader.EngineSpec = "rust-tuned",
    dtype: DTypeLike = "float64",
    threads: int = 1,
    has_aux: bool = False,
) -> Any:
    """A function that returns the value of `fn` and its gradient with respect to the first argument.

    `fn` is traced once for each set of shapes, and runs once more untraced to check that trace. Its later arguments
    are data: they change without a new trace, and get no gradient. Those that `static` gives by name or position are
    plain Python values, and each new value is traced. When anything that `fn` reads from outside its arguments has
    changed, the next call traces it again.

    An argument may be an array, or dicts, tuples, lists and dataclasses of arrays, and `static` may name a part, as in
    `'data["group"]'`. With `has_aux`, `fn` returns (value, aux), and a call gives ((value, aux), gradient). It is a
    decorator too, of functions and of methods, with or without these options.
    """
    if not isinstance(has_aux, bool | np.bool_):
        raise TypeError(f"has_aux must be True or False, not {has_aux!r}")
    settings = loader.choose(engine), *checked_settings(dtype, threads)
    if fn is ...:
        return partial(
            value_and_grad, static=listed(static), engine=engine, dtype=dtype, threads=threads, has_aux=has_aux
        )
    if not callable(fn) and not isinstance(fn, classmethod):
        raise TypeError(f"expected a function, not {type(fn).__name__}")
    return ValueAndGrad(fn, static, *settings, bool(has_aux))


class Grad:
    """A function's gradient with respect to its first argument. `gr.grad` makes one."""

    def __init__(self, f: Any, fn: Callable[..., Any], has_aux: bool) -> None:
        self._of, self._fn, self._has_aux = f, fn, has_aux
        update_wrapper(self, fn, updated=())

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        value, gradient = self._of(*args, **named)
        return (gradient, value[1]) if self._has_aux else gradient

    def __get__(self, instance: Any, owner: type | None = None) -> "Grad":
        f = self._of.__get__(instance, owner)
        return self if f is self._of else Grad(f, f.__wrapped__, self._has_aux)

    def __reduce__(self) -> tuple[Any, ...]:
        return _grad_of, (self._of,)


def _grad_of(f: ValueAndGrad) -> Grad:
    return Grad(f, f._fn, f._function.has_aux)


def grad(
    fn: Any = ...,
    *,
    static: Names = (),
    engine: loader.EngineSpec = "rust-tuned",
    dtype: DTypeLike = "float64",
    threads: int = 1,
    has_aux: bool = False,
) -> Any:
    """As `value_and_grad`, but a call gives the gradient alone, or with `has_aux` the pair (gradient, aux).

    It may be called inside a function that is traced, and so be differentiated again, to any depth.
    """
    make = value_and_grad(static=static, engine=engine, dtype=dtype, threads=threads, has_aux=has_aux)
    return (lambda later: _grad_of(make(later))) if fn is ... else _grad_of(make(fn))
