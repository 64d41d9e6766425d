"""Each op's value and derivative in Python, side by side.

`python-naive` and `python-indexed` call these rules, `numba` jits them and `wasm` translates them, so the
unary and binary ones keep to floats, conditionals and calls. `math` is called directly where it cannot raise.

A unary rule returns its value and slope. A binary op has a value and a pullback, which takes the operands,
the value `y` and its adjoint `g`, and returns what to add to each operand's adjoint. Engines skip an op whose
adjoint is 0, so a NaN or infinite slope in a branch not taken does no harm. A flat op, such as `floor`, has a
value alone. The backward pass skips it, as a slope of 0 would make NaN of an infinite adjoint.
"""

import builtins
import math
from collections.abc import Callable, Sequence

from gradrace.engines import _libm as libm
from gradrace.graph.ops import ARITY, CORE_OPS

Pair = tuple[float, float]


def neg(a: float) -> Pair:
    return -a, -1.0


def abs_(a: float) -> Pair:
    return abs(a), 1.0 if a > 0.0 else -1.0 if a < 0.0 else 0.0


def exp(a: float) -> Pair:
    y = libm.exp(a)
    return y, y


def log(a: float) -> Pair:
    return libm.log(a), libm.divide(1.0, a)


def log1p(a: float) -> Pair:
    return libm.log1p(a), libm.divide(1.0, 1.0 + a)


def expm1(a: float) -> Pair:
    y = libm.expm1(a)
    return y, y + 1.0 if a > -0.5 else libm.exp(a)


def sqrt(a: float) -> Pair:
    y = libm.sqrt(a)
    return y, libm.divide(0.5, y)


def sin(a: float) -> Pair:
    return libm.sin(a), libm.cos(a)


def cos(a: float) -> Pair:
    return libm.cos(a), -libm.sin(a)


def tanh(a: float) -> Pair:
    if abs(a) < 0.25:
        y = math.tanh(a)
        return y, 1.0 - y * y
    e = math.exp(-2.0 * abs(a))  # out here 1 - y * y cancels
    r = 1.0 / (1.0 + e)
    return math.copysign((1.0 - e) * r, a), 4.0 * e * r * r


def erf(a: float) -> Pair:
    return math.erf(a), libm.bell(a)


def erfc(a: float) -> Pair:
    return math.erfc(a), -libm.bell(a)


def sigmoid(a: float) -> Pair:
    e = math.exp(-abs(a))
    r = 1.0 / (1.0 + e)
    return r if a > 0.0 else e * r, e * r * r


def softplus(a: float) -> Pair:
    e = math.exp(-abs(a))
    u = 1.0 + e  # libm's log is faster than its log1p, and as good once what this lost is put back
    return (a if a > 0.0 else 0.0) + (math.log(u) + (e - (u - 1.0)) / u), (1.0 if a > 0.0 else e) / u


def stop_gradient(a: float) -> float:
    return a


def floor(a: float) -> float:
    return libm.floor(a)


def add(a: float, b: float) -> float:
    return a + b


def add_pullback(a: float, b: float, y: float, g: float) -> Pair:
    return g, g


def sub(a: float, b: float) -> float:
    return a - b


def sub_pullback(a: float, b: float, y: float, g: float) -> Pair:
    return g, -g


def mul(a: float, b: float) -> float:
    return a * b


def mul_pullback(a: float, b: float, y: float, g: float) -> Pair:
    return g * b, g * a


def div(a: float, b: float) -> float:
    return libm.divide(a, b)


def div_pullback(a: float, b: float, y: float, g: float) -> Pair:
    share = libm.divide(g, b)
    return share, -share * y


def pow_(a: float, b: float) -> float:
    return libm.power(a, b)


def pow_pullback(a: float, b: float, y: float, g: float) -> Pair:
    return (
        0.0 if b == 0.0 else g * (b * libm.power(a, b - 1.0)),
        0.0 if a == 0.0 and b >= 0.0 else g * (y * libm.log(a)),
    )


def maximum(a: float, b: float) -> float:
    return a if a > b or a != a else b


def maximum_pullback(a: float, b: float, y: float, g: float) -> Pair:
    share = 0.5 * g if a == b else g
    return 0.0 if a < b else share, 0.0 if b < a else share


def minimum(a: float, b: float) -> float:
    return a if a < b or a != a else b


def minimum_pullback(a: float, b: float, y: float, g: float) -> Pair:
    share = 0.5 * g if a == b else g
    return 0.0 if a > b else share, 0.0 if b > a else share


def lt(a: float, b: float) -> float:
    return 1.0 if a < b else 0.0


def lt_pullback(a: float, b: float, y: float, g: float) -> Pair:
    return 0.0, 0.0


def le(a: float, b: float) -> float:
    return 1.0 if a <= b else 0.0


le_pullback = lt_pullback


def logsumexp(terms: Sequence[float]) -> tuple[float, list[float]]:
    """The value and the slopes. The largest term stays out of the sum, so that log1p keeps the tail."""
    top = max(terms)
    powers = [1.0 if term == top else math.exp(term - top) for term in terms]
    rest = math.fsum([-1.0, *powers])
    scale = 0.0 if top == -math.inf else 1.0 / (1.0 + rest)
    return top + math.log1p(rest), [power * scale for power in powers]


def softmax(terms: Sequence[float]) -> list[float]:
    top = max(terms)
    powers = [math.exp(term - top) for term in terms]
    scale = 1.0 / sum(powers)
    return [power * scale for power in powers]


def softmax_pullback(ys: Sequence[float], gs: Sequence[float]) -> list[float]:
    mean = sum([y * g for y, g in zip(ys, gs, strict=False)])
    return [y * (g - mean) for y, g in zip(ys, gs, strict=False)]


def _rule(op: str) -> Callable:
    """Ops that are named like a Python builtin have a trailing underscore here."""
    return globals()[f"{op}_" if hasattr(builtins, op) else op]


FLAT: dict[str, Callable[[float], float]] = {"stop_gradient": stop_gradient, "floor": floor}
UNARY: dict[str, Callable[[float], Pair]] = {op: _rule(op) for op in CORE_OPS if ARITY[op] == 1 and op not in FLAT}
BINARY: dict[str, tuple[Callable[[float, float], float], Callable[[float, float, float, float], Pair]]] = {
    op: (_rule(op), _rule(f"{op}_pullback")) for op in CORE_OPS if ARITY[op] == 2
}
