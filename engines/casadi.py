"""The CasADi library, which derives the gradient symbolically once, and runs it on its virtual machine or as C.

It computes in float64 only. The choices, each against the alternatives that CasADi offers:

- A point is an SX function, which has the least cost per scalar op. A batch is the same expression in MX, with a
  block of points in each value. That is several times faster than `map` of the SX function, as an instruction is
  dispatched once a block. Each is built on its first call, so neither mode pays for the other.
- A block is as long as the batch that it is built for, up to 512 points. It also serves batches of over half that.
- Nodes are made by `binary` and `unary`. The operators spend several times as long in resolving overloads.
- Calls go through `Function.buffer`, which converts nothing to or from `DM`. `live_variables` stays on.
- Threads share a batch's blocks by `map`.

Three choices depend on the graph, and the kernel's `settings` tell them:

- Where tcc is installed, it compiles the C that CasADi generates for the SX function: see `_pays_to_compile`. That
  about halves the time of a call. gcc would take longer than 10,000 calls. These are the steps of CasADi's option
  `jit`, which is not used itself as it hands unquoted paths to a shell.
- `cse` runs on the SX expression if a sixth of the graph's operands are in repeated ops. It costs about an eighth of
  the total. On MX it costs a quarter or more, and stays off.
- If three quarters of the operands are in long dot products, MX stacks their terms as matrices, in blocks of 64 points.
  That makes far fewer nodes, which saves up to a third of the total, on all but small graphs.

CasADi has no softplus, softmax, sigmoid or erfc, so they are composed. What the slope does not depend on, such as a
shift against overflow, goes through `floor` or a comparison. CasADi knows their derivatives to be zero, so the
backward pass has no instructions for it. logsumexp is CasADi's own formula with such a shift, so its error is
absolute, about 1e-16, where the result is near 0.
"""

import sys
import tempfile
import zlib
from collections.abc import Callable
from functools import cache, cached_property, partial, reduce
from pathlib import Path
from typing import Any

import casadi as ca
import numpy as np

import gradrace as gr
from gradrace.compiled.backend import Floats
from gradrace.engines import _erfc, _stack, _tcc
from gradrace.engines._cc import load_error
from gradrace.engines._chunks import chunk
from gradrace.engines._locked import Locked
from gradrace.engines._names import ELEMENTARY
from gradrace.graph.ops import ARITY, CORE_OPS, OPCODE

VERSION = ca.__version__

#: The most points in a block. More spread the cost of dispatch further, but lose as much to the cache.
BLOCK = 512
#: The same where dot products are stacked, as an instruction then covers many terms.
STACKED_BLOCK = 64
#: The fewest terms of a dot product that is stacked, and the fewest operands of a graph in which any is.
LONG_DOT, LEAST_STACKED = 8, 10_000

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
        """In the tail the value is a fitted fraction, and erf gives only the slope: its own value is taken off."""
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


def _stacking(dot: Callable[..., Any], n: int) -> Callable[..., Any]:
    """The rule `dot` on MX, with each side of a long one as a matrix. The rows of a matrix product share theirs."""
    stacks: dict[tuple[int, ...], tuple[Any, tuple[Any, ...]]] = {}  # the terms are kept, so that their ids stay theirs

    def stack(terms: tuple[Any, ...]) -> Any:
        """A column for each term. If all are numbers, they are one column of a DM."""
        if (key := tuple(map(id, terms))) not in stacks:
            if all(term.is_constant() and term.is_scalar() for term in terms):
                stacks[key] = ca.DM([float(term) for term in terms]), terms
            else:
                stacks[key] = ca.hcat([term if term.numel() == n else ca.repmat(term, n) for term in terms]), terms
        return stacks[key][0]

    def rule(*args: Any) -> Any:
        if (length := len(args) // 2) < LONG_DOT:
            return dot(*args)
        left, right = sorted([stack(args[:length]), stack(args[length:])], key=lambda side: isinstance(side, ca.DM))
        if isinstance(left, ca.DM):
            return dot(*args)
        return ca.mtimes(left, right) if isinstance(right, ca.DM) else ca.repsum(left * right, 1, length)

    return rule


def _function(graph: gr.Graph, kind: Any, n: int, *, cse: bool = False, stacked: bool = False) -> Any:
    """From a matrix with a row for each of `n` points, to their values and a matrix of their gradients."""
    x, rules = kind.sym("x", n, graph.n_inputs), _rules(kind)
    if stacked:
        rules["dot"] = _stacking(rules["dot"], n)
    inputs = ca.horzsplit(x) if graph.n_inputs else []
    value = graph.interpret(rules, inputs, map(kind, graph.constants.tolist()))
    if cse:
        value = ca.cse(value)
    value = ca.densify(value if value.numel() == n else ca.repmat(value, n))
    grad = ca.reverse([value], [x], [[kind.ones(n)]])[0][0] if graph.n_inputs else x
    return ca.Function("value_and_grad", [x], [value, ca.densify(grad)])


def _repeats_much(graph: gr.Graph) -> bool:
    """Whether a sixth of the operands are in ops that compute again what an earlier op has."""
    starts = graph.results.tolist()
    same_as, repeated = list(range(starts[0])), 0
    first: dict[tuple[Any, ...], int] = {}
    for (op, args), start, end in zip(graph, starts, [*starts[1:], graph.n_values], strict=False):
        earliest = first.setdefault((op, *[same_as[arg] for arg in args]), start)
        same_as += range(earliest, earliest + end - start)
        repeated += len(args) * (earliest != start)
    return 6 * repeated > len(graph.operands)


def _mostly_long_dots(graph: gr.Graph) -> bool:
    counts = np.diff(graph.offsets)[graph.opcodes == OPCODE["dot"]]
    in_long_dots = int(counts[counts >= 2 * LONG_DOT].sum())
    return len(graph.operands) >= LEAST_STACKED and in_long_dots >= 0.75 * len(graph.operands)


def _pays_to_compile(function: Any, graph: gr.Graph) -> bool:
    """Whether tcc pays: from 800 instructions, below which its start is not won back, to 400,000.

    Longer code runs no faster than the virtual machine, as both wait for memory. It still wins where the ops come in
    an order that the processor cannot predict, which shows in how little they compress.
    """
    if function.n_instructions() < 800 or 8 * function.sz_w() > _stack.LARGE:  # the C has its work on the stack
        return False
    ops = graph.opcodes.astype(np.uint8).tobytes()
    return function.n_instructions() <= 400_000 or len(zlib.compress(ops, 1)) > 0.15 * len(ops)


def compiled(function: Any) -> Any:
    """The function as C, built by tcc."""
    generator = ca.CodeGenerator("graph")
    generator.add(function)
    with tempfile.TemporaryDirectory(prefix="gradrace-") as scratch:
        source, library = Path(scratch, "graph.c"), Path(scratch, "graph.so")
        source.write_text(generator.dump())
        _tcc.build([source], library)
        try:
            return ca.external(function.name(), str(library))
        except RuntimeError as error:
            raise load_error(library, str(error), "TMPDIR") from None


class Buffered:
    """A function that is bound to arrays of its own. CasADi's matrices are column-major."""

    def __init__(self, function: Any, shape: tuple[int, ...], frame: int = 0) -> None:
        self.x, self.grad = np.zeros(shape), np.zeros(shape)
        self.value = np.zeros(function.numel_out(0))
        self.buffer, run = function.buffer()  # `run` does not keep the buffer alive
        self.run = _stack.with_room(run, frame)
        self.buffer.set_arg(0, self.x.reshape(-1).data)
        self.buffer.set_res(0, self.value.data)
        self.buffer.set_res(1, self.grad.reshape(-1).data)


class Symbolic(Locked):
    """The kernel, which builds a function for a point or for a batch when it is first called on one."""

    def __init__(self, graph: gr.Graph, threads: int) -> None:
        self.graph = graph
        self.threads = threads
        self.stacked = _mostly_long_dots(graph)
        # CasADi uses the space of a dead value again, and so needs about half of what a tensor library does.
        longest = min(STACKED_BLOCK if self.stacked else BLOCK, 2 * chunk(graph, "float64") // threads)
        self.longest = max(1, longest)
        self.chunk = threads * self.longest
        self.built: dict[int, Buffered] = {}  # by the points in a block
        self.settings: str | None = None
        super().__init__()  # the lock, as every call fills the same buffers

    @cached_property
    def point(self) -> Buffered:
        cse, runner, frame = _repeats_much(self.graph), "its virtual machine", 0
        function = _function(self.graph, ca.SX, 1, cse=cse)
        if _pays_to_compile(function, self.graph) and (tcc := _tcc.version()):
            function, runner, frame = compiled(function), tcc, 8 * function.sz_w()
        self.settings = f"SX{' with cse' * cse} on {runner}"
        return Buffered(function, (self.graph.n_inputs,), frame)

    def blocks(self, n: int) -> Buffered:
        """A function of a block for each thread, which holds `n` points and is over half full."""
        needed = -(-n // self.threads)
        block = min((length for length in self.built if needed <= length < 2 * needed), default=0)
        if not block:
            # After the first they are powers of two, so that batches of ever new lengths need few of them.
            block = min(self.longest, 1 << (needed - 1).bit_length()) if self.built else needed
            function = _function(self.graph, ca.MX, block, stacked=self.stacked)
            if self.threads > 1:
                function = function.map(self.threads, "thread", self.threads)
            self.built[block] = Buffered(function, (self.threads, self.graph.n_inputs, block))
            self.settings = f"MX{' with stacked dot products' * self.stacked} on its virtual machine"
        return self.built[block]

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        with self.lock:
            point = self.point
            point.x[:] = x
            point.run()
            return point.value[0], point.grad.copy()

    def batch(self, X: Floats) -> tuple[Floats, Floats]:
        with self.lock:
            blocks = self.blocks(len(X))
            block = blocks.x.shape[-1]
            grads, starts = np.empty(X.shape), range(0, len(X), block)
            for x, i in zip(blocks.x, starts, strict=False):
                x.T[: len(X) - i] = X[i : i + block]
            blocks.run()
            for grad, i in zip(blocks.grad, starts, strict=False):
                grads[i : i + block] = grad.T[: len(X) - i]
            return blocks.value[: len(X)].copy(), grads


def setup() -> None:
    """Let CasADi fill its tables of types, and look for tcc."""
    kernel = Symbolic(gr.trace(lambda x: x[0] * x[1], 2), 1)
    kernel(np.ones(2))
    kernel.batch(np.ones((1, 2)))
    _tcc.version()


def compile(graph: gr.Graph, *, dtype: str, threads: int) -> Symbolic:
    if dtype != "float64":
        raise gr.Unsupported("CasADi's virtual machine computes in float64")
    return Symbolic(graph, threads)
