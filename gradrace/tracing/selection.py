"""Signs, tests for NaN and infinity, and functions that choose among their operands."""

from collections.abc import Sequence
from math import inf, nan
from typing import Any

import numpy as np

from gradrace.tracing.array import apply, array, cast, copied, is_single, noted_contents, promote, store
from gradrace.tracing.elementwise import equal, truth
from gradrace.tracing.registry import traces


def is_number(a: Any) -> Any:
    """Whether it is not NaN. The usual `a <= a` will not do, as CasADi simplifies that to 1."""
    return apply("le", a, inf)


isfinite = traces("isfinite")(lambda a: apply("lt", apply("abs", a), inf))
traces("isnan")(lambda a: apply("where", is_number(a), False, True))
traces("isinf")(lambda a: apply("le", inf, apply("abs", a)))
traces(np.isposinf)(lambda x: apply("le", inf, x))
traces(np.isneginf)(lambda x: apply("le", x, -inf))
traces("logical_xor")(lambda a, b: apply("where", a, apply("where", b, False, True), truth(b)))


@traces("heaviside")
def heaviside(a: Any, at_zero: Any) -> Any:
    return _by_sign(a, 0.0, at_zero, 1.0)


@traces("sign")
def sign(a: Any) -> Any:
    found = noted_contents(a)
    return _by_sign(a, -1.0, 0.0, 1.0) if "f" in found.sorts else np.clip(a, -1 if (found.range or [-1])[0] else 0, 1)


def _by_sign(a: Any, below: float, at_zero: Any, above: float) -> Any:
    neither = apply("where", a, nan, at_zero)
    return apply("where", apply("lt", a, 0), below, apply("where", apply("lt", 0, a), above, neither))


@traces("signbit")
def signbit(a: Any) -> Any:
    return apply("lt", apply("where", a, a, apply("div", 1.0, a)), 0)


@traces("copysign")
def copysign(a: Any, b: Any) -> Any:
    return apply("mul", apply("abs", a), apply("where", signbit(b), -1.0, 1.0))


def _skipping_nan(op: str, a: Any, b: Any) -> Any:
    return apply("where", is_number(b), apply("where", is_number(a), apply(op, a, b), b), a)


traces("fmax")(lambda a, b: _skipping_nan("maximum", a, b))
traces("fmin")(lambda a, b: _skipping_nan("minimum", a, b))


@traces(np.nan_to_num)
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    found = noted_contents(x)
    if "f" not in found.sorts:
        return copied(x) if copy else x
    most = float(np.finfo(np.float32 if is_single(found) else float).max)
    result = apply("where", apply("lt", -inf, x), x, -most if neginf is None else neginf)
    result = apply("where", apply("lt", x, inf), result, most if posinf is None else posinf)
    result = apply("where", is_number(x), result, nan)
    return result if copy or not isinstance(x, np.ndarray) else store(result, x)


@traces(np.select)
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(f"np.select needs a choice for each condition, not {len(choicelist)} for {len(condlist)}")
    for condition, choice in [*zip(condlist, choicelist, strict=True)][::-1]:
        default = apply("where", condition, choice, default)
    return promote(default)


@traces(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = cast("f", a), cast("f", b)
    near = apply("le", apply("abs", apply("sub", a, b)), atol + rtol * apply("abs", b))
    close = apply("where", isfinite(b), near, equal(a, b))
    return apply("where", is_number(a), close, apply("where", is_number(b), False, True)) if equal_nan else close


traces(np.allclose)(lambda *args, **options: array(isclose(*args, **options)).all())
