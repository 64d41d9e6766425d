"""From a graph to a module: a forward and a backward pass of straight-line code over fixed addresses."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gradrace import Graph, Unsupported
from gradrace.engines._wasm import binary, kernels
from gradrace.engines._wasm.binary import OP, VOID, WIDTH, Function, const, get, put, signed, unsigned
from gradrace.engines._wasm.intrinsics import Table
from gradrace.engines._wasm.templates import MAX_SPECIALISED, RULE_LOCALS, Code, templates
from gradrace.engines._wasm.translate import translate

REAL = {"float64": "f64", "float32": "f32"}

#: Ops to a function. Cranelift's time per op is level around here, and grows in much larger functions.
CHUNK = 128
#: A sum or a dot of more operands than this is a loop over a table, which takes no time to compile.
MAX_INLINED = 8
#: A batch passes through a buffer of about this many bytes.
BUFFER = 1 << 18

# The locals of a chunk, after those of the inlined rules: an adjoint, and the results of a rule.
_GET_G, _PUT_G = get(RULE_LOCALS), put(RULE_LOCALS)
_GET = [get(RULE_LOCALS + 1), get(RULE_LOCALS + 2)]
_PUT = [put(RULE_LOCALS + 1), put(RULE_LOCALS + 2)]
_N_LOCALS = RULE_LOCALS + 3
_BASE, _CONST = const("i32", 0), OP["i64.const"]


class Program(NamedTuple):
    """`run(n)` turns n rows at the address `points` into gradients, and puts the values at `results`."""

    wasm: bytes
    points: int
    results: int
    rows: int


def generate(graph: Graph, dtype: str) -> Program:
    real = REAL[dtype]
    width, stored = WIDTH[real], np.dtype(dtype).newbyteorder("<")
    row = width * graph.n_inputs
    rows = max(1, BUFFER // (row + width))
    passes = _Passes(graph, real)
    code = passes.generate()
    results = passes.allocate(width * rows)
    points = passes.allocate(row * rows)
    if passes.end >= 2**31:
        raise Unsupported("the graph needs more than 2 GiB of WebAssembly memory")
    run = translate(
        kernels.run,
        real,
        passes=code,
        points=points,
        results=results,
        values=passes.values,
        shift=passes.shift,
        output=passes.address(graph.outputs[0]),
        row=row,
        width=width,
    )
    with np.errstate(over="ignore"):
        constants = graph.constants.astype(stored)
    data = {
        0: np.array(Table.contents, "<f8").tobytes(),
        passes.address(graph.n_inputs): constants.tobytes(),
        passes.table: (passes.values + width * np.array(passes.listed, np.int64)).astype("<u4").tobytes(),
    }
    return Program(binary.module(run, passes.end, data), points, results, rows)


class _Passes:
    """Memory holds the maths' tables, the values, their adjoints, operand tables, and then saved slopes."""

    def __init__(self, graph: Graph, real: str) -> None:
        self.graph, self.real, self.width = graph, real, WIDTH[real]
        self.rules = templates(real)
        self.end = 8 * len(Table.contents)
        #: The bytes from a value to its adjoint.
        self.shift = self.width * graph.n_values
        self.values = self.allocate(2 * self.shift)
        self.table = self.allocate(4 * len(graph.operands) + 4 * (len(graph.operands) % 2))
        #: The operands of the ops that are loops.
        self.listed: list[int] = []
        #: Whether a value depends on an input. Others need no adjoint.
        self.active = [True] * graph.n_inputs + [False] * (graph.n_values - graph.n_inputs)
        #: Whether any code so far adds to a value's adjoint. If none does, it is still 0.
        self.touched = [False] * graph.n_values

        addresses = self.values + self.width * np.arange(graph.n_values)
        self.value_at = binary.offsets(addresses)
        self.adjoint_at = binary.offsets(addresses + self.shift)
        self.add, self.mul = OP[f"{real}.add"], OP[f"{real}.mul"]
        self.zero = const(real, 0.0)
        self.nonzero = self.zero + OP[f"{real}.ne"]
        self.loads, self.stores = _BASE + OP[f"{real}.load"] + b"\x00", OP[f"{real}.store"] + b"\x00"

    def allocate(self, size: int) -> int:
        self.end += size
        return self.end - size

    def address(self, value: int) -> int:
        return self.values + self.width * value

    def load(self, address: int) -> bytes:
        return self.loads + unsigned(address)

    def store(self, address: int, number: bytes) -> bytes:
        return _BASE + number + self.stores + unsigned(address)

    def value(self, value: int) -> bytes:
        return self.loads + self.value_at[value]

    def accumulate(self, value: int, share: bytes) -> bytes:
        if not self.active[value]:
            return b""
        offset = self.adjoint_at[value]
        if self.touched[value]:
            share += self.loads + offset + self.add
        self.touched[value] = True
        return _BASE + share + self.stores + offset

    def guarded(self, share: bytes) -> bytes:
        """0 if the op's adjoint is 0. A select compiles faster than a block."""
        return share + self.zero + _GET_G + self.nonzero + OP["select"]

    def loop(self, kernel: Callable, n: int, *addresses: int, g: bytes = b"") -> Code:
        operands = b"".join([_CONST + signed(address) for address in addresses]) + g
        if n <= MAX_SPECIALISED and (kernel, n) in self.rules.kernels:
            return [operands, self.rules.kernels[kernel, n]]
        return [operands + const("i64", n), self.rules.kernels[kernel, None]]

    def generate(self) -> Function:
        """One function that runs both passes."""
        steps, forward, backward = [], _Chunks(self.real), _Chunks(self.real)
        active, touched, flat = self.active, self.touched, self.rules.flat
        for (op, args), y in zip(self.graph, self.graph.results.tolist(), strict=False):
            table = slopes = 0
            if op in ("softmax", "logsumexp") or len(args) > MAX_INLINED:
                table = self.table + 4 * len(self.listed)
                self.listed += args
            if op in self.rules.unary or op == "logsumexp":
                slopes = self.allocate(self.width * len(args))
            forward.append(self.forward(op, args, y, table, slopes))
            if op not in flat and any(map(active.__getitem__, args)):
                end = y + (len(args) if op == "softmax" else 1)
                active[y:end] = [True] * (end - y)
                steps.append((op, args, y, end, table, slopes))
        touched[self.graph.outputs[0]] = True
        for op, args, y, end, table, slopes in reversed(steps):
            if any(touched[y:end]):
                backward.append(self.backward(op, args, y, table, slopes))
        calls = forward.finish() + backward.finish()
        while len(calls) > CHUNK:
            calls = [Function(calls[i : i + CHUNK]) for i in range(0, len(calls), CHUNK)]
        return Function(calls)

    def forward(self, op: str, args: Sequence[int], y: int, table: int, slopes: int) -> Code:
        n = len(args)
        if op == "softmax":
            return self.loop(kernels.softmax, n, table, self.address(y))
        operands = [] if table else [self.value(arg) for arg in args]
        if op in self.rules.unary:
            code = [*self.rules.unary[op](operands), _PUT[0] + self.store(slopes, _GET[0])]
        elif op in self.rules.binary:
            code = self.rules.binary[op](operands)
        elif op == "where":
            code = [operands[1] + operands[2] + operands[0] + self.nonzero + OP["select"]]
        elif op == "logsumexp":
            code = self.loop(kernels.logsumexp, n, table, slopes)
        elif op == "sum":
            code = self.loop(kernels.total, n, table) if table else [self.total(operands)]
        elif op == "dot" and table:
            code = self.loop(kernels.dot, n // 2, table, table + 4 * (n // 2))
        elif op == "dot":
            code = [self.total([a + b + self.mul for a, b in zip(operands, operands[n // 2 :], strict=False)])]
        else:
            code = self.rules.flat[op](operands)
        return [_BASE, *code, self.stores + self.value_at[y]]

    def total(self, terms: Sequence[bytes]) -> bytes:
        return terms[0] + b"".join([term + self.add for term in terms[1:]])

    def backward(self, op: str, args: Sequence[int], y: int, table: int, slopes: int) -> Code:
        g = self.loads + self.adjoint_at[y]
        if table:
            return self.backward_loop(op, args, y, table, slopes, g)
        if op in self.rules.binary:
            return self.pullback(op, args, y, g)
        if op in self.rules.unary:
            shares = [self.guarded(_GET_G + self.load(slopes) + self.mul)]
        elif op == "sum":
            shares = [_GET_G] * len(args)
        elif op == "dot":
            others = [*args[len(args) // 2 :], *args[: len(args) // 2]]
            shares = [self.guarded(_GET_G + self.value(other) + self.mul) for other in others]
        else:
            choose = self.value(args[0]) + self.nonzero + OP["select"]
            args, shares = args[1:], [_GET_G + self.zero + choose, self.zero + _GET_G + choose]
        return [g + _PUT_G + b"".join(map(self.accumulate, args, shares))]

    def pullback(self, op: str, args: Sequence[int], y: int, g: bytes) -> Code:
        keep = tuple(i for i in (0, 1) if self.active[args[i]])
        rule = self.rules.pullbacks[op, keep]
        if not rule.reads:  # a comparison
            return []
        code = rule([self.value(args[0]), self.value(args[1]), self.value(y), _GET_G])
        code += [_PUT[i] for i in reversed(keep)]
        code += [self.accumulate(args[i], _GET[i]) for i in keep]
        if rule.reads == [3]:  # only `g`: the slopes are constants, so an adjoint of 0 adds 0 by itself
            return [g + _PUT_G, *code]
        return [g + _PUT_G + _GET_G + self.nonzero + OP["if"] + VOID, *code, OP["end"]]

    def backward_loop(self, op: str, args: Sequence[int], y: int, table: int, slopes: int, g: bytes) -> Code:
        for arg in args:
            self.touched[arg] = True
        n, half = len(args), len(args) // 2
        if op == "softmax":
            return self.loop(kernels.softmax_pullback, n, table, self.address(y), self.shift)
        if op == "logsumexp":
            return self.loop(kernels.logsumexp_pullback, n, table, slopes, self.shift, g=g)
        if op == "sum":
            return self.loop(kernels.total_pullback, n, table, self.shift, g=g)
        code: Code = []
        for side, other in [(0, half), (half, 0)]:
            if any(self.active[arg] for arg in args[side : side + half]):
                code += self.loop(kernels.dot_pullback, half, table + 4 * side, table + 4 * other, self.shift, g=g)
        return code


class _Chunks:
    """Gathers the code of ops into functions of CHUNK ops."""

    def __init__(self, real: str) -> None:
        self.locals = (real,) * _N_LOCALS
        self.functions: list[Function] = []
        self.code: Code = []
        self.count = 0

    def append(self, code: Code) -> None:
        self.code += code
        self.count += 1
        if self.count == CHUNK:
            self.finish()

    def finish(self) -> list[Function]:
        if self.code:
            self.functions.append(Function(self.code, locals=self.locals))
        self.code, self.count = [], 0
        return self.functions
