"""The Dr.Jit library on the CPU, which compiles the ops to vector kernels with LLVM, and replays them.

Each lane of a vector holds one point. The choices, each against the alternatives that Dr.Jit offers:

- Left alone, Dr.Jit makes both passes one kernel. That runs fastest, but LLVM's time grows faster than the graph,
  and even at a few hundred ops it is not won back in 10,000 calls. `dr.func` makes it no shorter. So `dr.eval`
  cuts after each op, and Dr.Jit differentiates op by op. Ops of one kind then share their kernels, for which
  constants are opaque.
- `dr.freeze` spares later calls the tracing. Each length of batch is recorded on its first call.
- A single point is a batch of one, as Dr.Jit's scalar types have no gradients.
- Points go in and out as one array, and packet gathers and scatters turn its rows into columns. An array for each
  input costs more in Python, and a gather for each costs more in LLVM.
- Fast-math is off for the length of a call.
- A batch sets the size of Dr.Jit's thread pool, which serves the whole process, and leaves it so. To put it back would
  start and end threads in every call. A single point runs on the calling thread, whatever the pool's size.

The kernel cache on disk starts empty in each process. Graphs in one process share kernels, as they would for any
user. Dr.Jit has no log1p, expm1, erfc, sigmoid, softplus, logsumexp or softmax, so they are composed.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

import gradrace as gr
from gradrace.compiled.backend import Floats
from gradrace.engines import _erfc
from gradrace.engines._chunks import chunk
from gradrace.engines._llvm import import_drjit
from gradrace.engines._names import ELEMENTARY, as_in_c, namesakes
from gradrace.errors import no_rule

dr = import_drjit()

VERSION = f"{dr.__version__} (LLVM {dr.detail.llvm_version()[0]})"

#: Inputs that one kernel unpacks from the rows of points, or gradients that it packs.
PACKET = 8


def _sum(*terms: Any) -> Any:
    return reduce(operator.add, terms)


def _dot(*args: Any) -> Any:
    total = args[0] * args[len(args) // 2]
    for a, b in zip(args[1 : len(args) // 2], args[len(args) // 2 + 1 :], strict=True):
        total = dr.fma(a, b, total)
    return total


def _log1p(a: Any) -> Any:
    """log of the rounded sum, plus what the rounding lost. That is a constant to the gradient."""
    u, flat = 1 + a, dr.detach(a)
    rounded = dr.detach(u)
    lost = (flat - (rounded - 1)) / rounded
    return dr.log(u) + dr.select(dr.isfinite(lost), lost, 0)


def _expm1(a: Any) -> Any:
    e, flat = dr.exp(a), dr.detach(a)
    return dr.replace_grad(dr.select(abs(flat) < 1, dr.sinh(flat / 2) * 2 * dr.sqrt(dr.detach(e)), dr.detach(e) - 1), e)


def _erfc_with_tail(a: Any) -> Any:
    rounded, x = 1 - dr.erf(a), dr.select(a > _erfc.END, _erfc.END, dr.detach(a))
    above, below = _erfc.fraction(x, dr.fma, type(x))
    return dr.replace_grad(dr.select(a <= _erfc.START, dr.detach(rounded), dr.exp(-x * x) * (above / below)), rounded)


def _sigmoid(a: Any) -> Any:
    negative = a < 0
    small = dr.exp(dr.select(negative, a, -a))
    return dr.select(negative, small, 1) / (1 + small)


def _softplus(a: Any) -> Any:
    large = a > 40  # from there up, softplus is its operand to the last digit
    return dr.select(large, a, _log1p(dr.exp(dr.select(large, 0, a))))


def _logsumexp(*terms: Any) -> Any:
    """The largest term plus log1p of the rest. Terms that tie with it are exactly 0 below it, even if infinite."""
    top, real = reduce(dr.maximum, map(dr.detach, terms)), type(terms[0])
    rest, ties = real(0), real(-1)
    for term in terms:
        below = dr.replace_grad(dr.select(term == top, 0, dr.detach(term) - top), term)
        tie = dr.select(term == top, real(1), 0)
        rest, ties = rest + (dr.exp(below) - tie), ties + tie
    return top + _log1p(rest + ties)


def _softmax(*terms: Any) -> list[Any]:
    top = reduce(dr.maximum, map(dr.detach, terms))
    each = [dr.exp(term - top) for term in terms]
    scale = 1 / _sum(*each)
    return [power * scale for power in each]


def _pow(a: Any, b: Any) -> Any:
    """Dr.Jit multiplies, and so allows a negative base, only if the exponent is a Python number."""
    return dr.power(a, b[0] if b.state == dr.VarState.Literal and not dr.grad_enabled(b) else b)


#: `dr.lgamma` is left out, as it has only 11 digits in float64.
_EXTRA_RULES: dict[str, Callable[..., Any]] = as_in_c(dr, f"{ELEMENTARY} hypot log2 cbrt")
EXTRA_OPS = tuple(_EXTRA_RULES)

_RULES: dict[str, Callable[..., Any]] = {
    **namesakes(dr),
    **_EXTRA_RULES,
    "stop_gradient": dr.detach,
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg")},
    "div": operator.truediv,
    "pow": _pow,
    "lt": lambda a, b: dr.select(a < b, type(a)(1), 0),
    "le": lambda a, b: dr.select(a <= b, type(a)(1), 0),
    "log1p": _log1p,
    "expm1": _expm1,
    "erfc": _erfc_with_tail,
    "sigmoid": _sigmoid,
    "softplus": _softplus,
    "where": lambda condition, a, b: dr.select(condition != 0, a, b),
    "sum": _sum,
    "dot": _dot,
    "logsumexp": _logsumexp,
    "softmax": _softmax,
}


class Frozen:
    def __init__(self, graph: gr.Graph, dtype: str, threads: int) -> None:
        self.graph, self.threads = graph, threads
        self.packets = graph.n_inputs // PACKET + 1  # in each row, with room for the value after the gradient
        self.chunk = chunk(graph, dtype)
        name, vector = ("Float64", "ArrayXf64") if dtype == "float64" else ("Float32", "ArrayXf")
        self.Plain, self.Tracked = getattr(dr.llvm, name), getattr(dr.llvm.ad, name)
        self.Packet = getattr(dr.llvm, vector)
        self.frozen = dr.freeze(lambda rows, n: self.both_passes(rows, n), warn_after=2**31 - 1)

    def both_passes(self, rows: Any, n: int) -> Any:
        """From `n` padded rows of inputs, to rows of the gradient and then the value."""

        def offsets(k: int) -> Any:
            return dr.arange(dr.llvm.UInt32, n) * self.packets + dr.opaque(dr.llvm.UInt32, k)

        columns = []
        for k in range(self.packets):
            packet = dr.gather(self.Packet, rows, offsets(k), shape=(PACKET, n))
            dr.eval(packet)
            columns.extend(packet)

        value, grad = self.op_by_op(columns[: self.graph.n_inputs])
        columns[: len(grad) + 1] = *grad, value
        dr.eval(columns)

        results = dr.empty(self.Plain, n * self.packets * PACKET)
        for k in range(self.packets):
            dr.scatter(results, self.Packet(columns[k * PACKET : (k + 1) * PACKET]), offsets(k))
            dr.eval(results)
        return results

    def op_by_op(self, columns: list[Any]) -> tuple[Any, list[Any]]:
        """The value and the gradient, as a kernel for each op in each pass."""
        literals = dict(enumerate(self.graph.constants.tolist(), len(columns)))
        values = [*columns, *(dr.opaque(self.Plain, number) for number in literals.values())]
        active = [True] * len(columns) + [False] * len(literals)
        tape = []
        for op, args in self.graph:
            operands = [self.Tracked(values[k]) for k in args]
            dr.enable_grad([leaf for leaf, k in zip(operands, args, strict=True) if active[k]])
            if op == "pow" and args[1] in literals:
                operands[1] = self.Tracked(literals[args[1]])
            results = _RULES[op](*operands) if op == "softmax" else [_RULES[op](*operands)]
            tape.append((args, operands, enumerate(results, len(values))))
            values.extend(map(self.Plain, results))
            active.extend(map(dr.grad_enabled, results))
            dr.eval(values[-len(results) :])

        adjoints = {self.graph.outputs[0]: self.Plain(1)}
        while tape:
            args, operands, numbered = tape.pop()
            seeds = [(result, adjoints.pop(k)) for k, result in numbered if k in adjoints and active[k]]
            if not seeds:
                continue
            for result, adjoint in seeds:
                dr.set_grad(result, self.Tracked(adjoint))
                dr.enqueue(dr.ADMode.Backward, result)
            dr.traverse(dr.ADMode.Backward, dr.ADFlag.ClearEdges)
            shares = [(k, self.Plain(dr.grad(leaf))) for k, leaf in zip(args, operands, strict=True) if active[k]]
            dr.eval([share for _, share in shares])
            # Adding in a kernel apart keeps the op's own the same, whichever operands have an adjoint so far.
            for k, share in shares:
                adjoints[k] = adjoints[k] + share if k in adjoints else share
            dr.eval([adjoints[k] for k, _ in shares])
        return values[self.graph.outputs[0]], [adjoints.get(k, self.Plain(0)) for k in range(len(columns))]

    def batch(self, X: Floats) -> tuple[Floats, Floats]:
        n, n_inputs = X.shape
        rows = np.zeros((n, self.packets * PACKET), X.dtype)
        rows[:, :n_inputs] = X
        if n > 1 and dr.thread_count() != self.threads:
            dr.set_thread_count(self.threads)
        with dr.scoped_set_flag(dr.JitFlag.FastMath, False):
            results = self.frozen(self.Plain(rows.reshape(-1)), n).numpy().reshape(rows.shape)
        return results[:, n_inputs], results[:, :n_inputs]

    def __call__(self, x: Floats) -> tuple[Any, Floats]:
        values, grads = self.batch(x[None])
        return values[0], grads[0]


def setup() -> None:
    """Start LLVM."""
    Frozen(gr.trace(lambda x: x[0] * x[1], 2), "float64", 1)(np.ones(2))


def compile(graph: gr.Graph, *, dtype: str, threads: int) -> Frozen:
    for code, op in enumerate(gr.OPS):  # here, as `freeze` would hide the error in one of its own
        if op not in _RULES and code in graph.opcodes:
            raise no_rule(op)
    return Frozen(graph, dtype, threads)
