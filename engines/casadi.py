"""CasADi: the gradient is derived symbolically once, and run by CasADi's virtual machine; float64 only.

The choices, each against the alternatives that CasADi offers:

- A point is an SX function, which has the least cost per scalar op. A batch is the same expression in MX, with a
  block of points in each value. That is several times faster than `map` of the SX function, as an instruction is
  dispatched once a block. Each is built on its first call, so neither mode pays for the other.
- Nodes are made by `binary` and `unary`. The operators spend several times as long in resolving overloads.
- Calls go through `Function.buffer`, which converts nothing to or from `DM`.
- `live_variables` stays on. `cse` stays off, as it takes about as long as it saves in 10,000 calls, or longer.
  So does `jit`, whose C compiler takes far longer.
- Threads share a batch's blocks by `map`.

CasADi has no softplus, softmax, sigmoid or erfc, so they are composed. What the slope does not depend on, such as a
shift against overflow, goes through `floor` or a comparison. CasADi knows their derivatives to be zero, so the
backward pass has no instructions for it. logsumexp is CasADi's own formula with such a shift, so its error is
absolute, about 1e-16, where the result is near 0.
"""

import sys
from collections.abc import Callable
from functools import cache, cached_property, partial, reduce
from threading import Lock
from typing import Any

import casadi as ca
import numpy as np

import gradrace as gr
from gradrace.compiled.backend import Floats
from gradrace.engines import _erfc
from gradrace.engines._chunks import chunk
from gradrace.engines._names import ELEMENTARY
from gradrace.graph.ops import ARITY, CORE_OPS

VERSION = ca.__version__

#: The most points in a block. More spread the cost of dispatch further, but lose as much to the cache.
BLOCK = 512

#: Its erfinv is left out, as it can have as few as 7 digits.
_EXTRA_CODES = {op: getattr(ca, f"OP_{op.replace('arc', 'a').upper()}") for op in f"{ELEMENTARY} hypot".split()}
EXTRA_OPS = tuple(_EXTRA_CODES)

#: CasADi's code for each op of one or two operands that it has.
_CODES = _EXTRA_CODES | {
    op: getattr(ca, f"OP_{op.upper()}") for op in CORE_OPS if ARITY[op] in (1, 2) and hasattr(ca, f"OP_{op.upper()}")
}


@cache
def _barrier(n: int) -> Any:
    """The identity on `n` numbers, with no derivative: what `ca.stop_diff` makes, which takes no SX."""
    a = ca.SX.sym("a", n)
    return ca.Function("stop_gradient", [a], [a], {"never_inline": True, "is_diff_in": [False], "is_diff_out": [False]})


def _rules(kind: Any) -> dict[str, Callable[..., Any]]:
    """Our ops on `ca.SX` or `ca.MX`."""

    def ops(make: Callable[..., Any], names: str) -> list[Callable[..., Any]]:
        return [partial(make, getattr(ca, f"OP_{name.upper()}")) for name in names.split()]

    add, sub, mul, div, lt, fmax, fmin, only_if = ops(kind.binary, "add sub mul div lt fmax fmin if_else_zero")
    neg, fabs, exp, log, log1p, erf, inv, floor, not_ = ops(kind.unary, "neg fabs exp log log1p erf inv floor not")
    number = cache(kind)
    zero, one, forty, least, most = map(kind, (0, 1, 40, -sys.float_info.max, sys.float_info.max))

    def where(condition: Any, a: Any, b: Any) -> Any:
        return add(only_if(condition, a), only_if(not_(condition), b))  # as ca.if_else

    def detached(a: Any) -> Any:
        """Exactly `a` if that is from 0.5 to 1e292, with no slope."""
        return mul(floor(mul(a, number(2.0**53))), number(2.0**-53))

    def erfc(a: Any) -> Any:
        """In the tail, erf gives only the slope: it is taken from its own value."""
        in_tail, rounded, x = lt(number(_erfc.START), a), erf(a), detached(fmin(a, number(_erfc.END)))
        tail = mul(exp(neg(mul(x, x))), div(*_erfc.fraction(x, lambda a, b, c: add(mul(a, b), c), number)))
        return add(sub(where(in_tail, detached(rounded), one), rounded), only_if(in_tail, tail))

    def sigmoid(a: Any) -> Any:
        negative = lt(a, zero)
        positive = not_(negative)
        small = exp(mul(a, sub(negative, positive)))  # `fabs` would have no slope at 0
        return div(add(mul(negative, small), positive), add(one, small))

    def powers(terms: tuple[Any, ...], shift: Any) -> list[Any]:
        return [exp(sub(term, shift)) for term in terms]

    def logsumexp(*terms: Any) -> Any:
        top = floor(reduce(fmax, terms))
        shift = fmin(fmax(top, least), most)  # an infinity less itself is NaN
        # The total is at least 1 unless every term is masked, and then the logarithm still needs a finite slope.
        return add(top, log(reduce(add, powers(terms, shift), number(1e-100))))

    def softmax(*terms: Any) -> list[Any]:
        each = powers(terms, floor(reduce(fmax, terms)))
        scale = inv(reduce(add, each))
        return [mul(power, scale) for power in each]

    return {
        **{op: partial(kind.unary if ARITY[op] == 1 else kind.binary, code) for op, code in _CODES.items()},
        "stop_gradient": lambda a: _barrier(a.numel())(a),
        "maximum": fmax,
        "minimum": fmin,
        "abs": fabs,
        "erfc": erfc,
        "sigmoid": sigmoid,
        "softplus": lambda a: where(lt(forty, a), a, log1p(exp(a))),  # from 40 up, it is `a` to the last digit
        "where": where,
        "sum": lambda *terms: reduce(add, terms),
        "dot": lambda *args: reduce(add, map(mul, args[: len(args) // 2], args[len(args) // 2 :])),
        "logsumexp": logsumexp,
        "softmax": softmax,
    }


def _function(graph: gr.Graph, kind: Any, n: int) -> Any:
    """From a matrix with a row for each of `n` points, to their values and a matrix of their gradients."""
    x = kind.sym("x", n, graph.n_inputs)
    inputs = ca.horzsplit(x) if graph.n_inputs else []
    value = graph.interpret(_rules(kind), inputs, map(kind, graph.constants.tolist()))
    value = ca.densify(value if value.numel() == n else ca.repmat(value, n))
    grad = ca.reverse([value], [x], [[kind.ones(n)]])[0][0] if graph.n_inputs else x
    return ca.Function("value_and_grad", [x], [value, ca.densify(grad)])


class Buffered:
    """A function that is bound to arrays of its own. CasADi's matrices are column-major."""

    def __init__(self, function: Any, shape: tuple[int, ...]) -> None:
        self.x, self.grad = np.zeros(shape), np.zeros(shape)
        self.value = np.zeros(function.numel_out(0))
        self.buffer, self.run = function.buffer()  # `run` does not keep the buffer alive
        self.buffer.set_arg(0, self.x.reshape(-1).data)
        self.buffer.set_res(0, self.value.data)
        self.buffer.set_res(1, self.grad.reshape(-1).data)


class Symbolic:
    def __init__(self, graph: gr.Graph, threads: int) -> None:
        self.graph = graph
        self.threads = threads
        self.block = max(1, min(BLOCK, chunk(graph, "float64") // threads))
        self.chunk = threads * self.block
        self.lock = Lock()  # a call fills the buffers

    @cached_property
    def point(self) -> Buffered:
        return Buffered(_function(self.graph, ca.SX, 1), (self.graph.n_inputs,))

    @cached_property
    def blocks(self) -> Buffered:
        function = _function(self.graph, ca.MX, self.block)
        if self.threads > 1:
            function = function.map(self.threads, "thread", self.threads)
        return Buffered(function, (self.threads, self.graph.n_inputs, self.block))

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        with self.lock:
            point = self.point
            point.x[:] = x
            point.run()
            return point.value[0], point.grad.copy()

    def batch(self, X: Floats) -> tuple[Floats, Floats]:
        grads, starts = np.empty(X.shape), range(0, len(X), self.block)
        with self.lock:
            blocks = self.blocks
            for x, i in zip(blocks.x, starts, strict=False):
                x.T[: len(X) - i] = X[i : i + self.block]
            blocks.run()
            for grad, i in zip(blocks.grad, starts, strict=False):
                grads[i : i + self.block] = grad.T[: len(X) - i]
            return blocks.value[: len(X)].copy(), grads


def setup() -> None:
    """Let CasADi fill its tables of types."""
    kernel = Symbolic(gr.trace(lambda x: x[0] * x[1], 2), 1)
    kernel(np.ones(2))
    kernel.batch(np.ones((1, 2)))


def compile(graph: gr.Graph, *, dtype: str, threads: int) -> Symbolic:
    if dtype != "float64":
        raise gr.Unsupported("CasADi's virtual machine computes in float64")
    return Symbolic(graph, threads)
