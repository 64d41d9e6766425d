"""A Python loop over a tape of ops, which Numba compiles to machine code once for all graphs.

This is the third of five engines that tell one idea. It has the two passes of `python-indexed` and the very same
rules, but under `njit`, and its tape is the Graph's own flat arrays. That saves Python's interpreter, which was nearly
all of the time. It costs a large library to import, and a first compile, which is cached on disk. `rust.py` is next.

The arrays are viewed as unsigned, which spares numba a test for a negative index at each access. In float32 the tape
and libm calls are float32, while arithmetic with a literal is float64, as numba types it.
"""

import inspect
import math
import sys
from collections.abc import Callable
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.extending import overload, register_jitable

from gradrace import Graph, trace
from gradrace import cache as user_cache
from gradrace.engines import _libm, _native
from gradrace.engines import _rules as rules
from gradrace.graph.ops import DTYPES, OPCODE

VERSION = numba.__version__
EXTRA_OPS = ("amax", "amin")

IEEE = {"error_model": "numpy"}  # division by zero gives infinity and does not raise
WHERE, SUM, DOT, LOGSUMEXP, SOFTMAX = (OPCODE[op] for op in ("where", "sum", "dot", "logsumexp", "softmax"))
AMAX, AMIN = (OPCODE[op] for op in EXTRA_OPS)
ONE = np.uint64(1)  # a plain 1 would make a sum with an unsigned index signed


def _use_natively(function: Callable[..., float], native: Callable[..., float]) -> None:
    """Compiled `math` never raises, so `_libm`'s wrappers are replaced by what they wrap."""
    if function.__code__.co_argcount == 1:
        overload(function, jit_options=IEEE)(lambda a: lambda a: native(a))
    else:
        overload(function, jit_options=IEEE)(lambda a, b: lambda a, b: native(a, b))


for _name in ("exp", "expm1", "log", "log1p", "sin", "cos", "sqrt"):
    _use_natively(getattr(_libm, _name), getattr(math, _name))
_use_natively(_libm.floor, np.floor)
_use_natively(_libm.divide, np.divide)
_use_natively(_libm.power, math.pow)
for _rule in {_libm.bell, *rules.UNARY.values(), *rules.FLAT.values(), *chain(*rules.BINARY.values())}:
    register_jitable(**IEEE)(_rule)


@register_jitable
def _widened(pair: Any) -> Any:
    """The rules mix float32 and float64 in their pairs, and one function needs one type."""
    return np.float64(pair[0]), np.float64(pair[1])


def _switch(table: dict[str, Any], parameters: str, convert: Any) -> Any:
    """A function of an opcode and `parameters` that calls the op's rule. LLVM makes a jump table of it."""
    *cases, last = [f"if op == {OPCODE[op]}: return convert({op}_({parameters}))" for op in table]
    names = {f"{op}_": rule for op, rule in table.items()} | {"__name__": __name__, "convert": convert}
    exec("\n    ".join([f"def switch(op, {parameters}):", *cases, last.partition(": ")[2]]), names)
    return numba.njit(inline="always", **IEEE)(names["switch"])


unary = _switch(rules.UNARY, "a", _widened)
flat = _switch(rules.FLAT, "a", np.float64)
binary = _switch({op: rule for op, (rule, _) in rules.BINARY.items()}, "a, b", np.float64)
pullback = _switch({op: rule for op, (_, rule) in rules.BINARY.items()}, "a, b, y, g", _widened)


def _among(table: dict[str, Any]) -> Any:
    """A function that says whether an opcode is in the table. LLVM reduces it to a test of a range or a bit."""
    test = eval("lambda op: " + " or ".join(f"op == {OPCODE[op]}" for op in table), {"__name__": __name__})
    return register_jitable(test)


is_unary, is_binary, is_flat = _among(rules.UNARY), _among(rules.BINARY), _among(rules.FLAT)


@numba.njit(inline="always", **IEEE)
def forward(opcodes: Any, offsets: Any, operands: Any, results: Any, values: Any, slopes: Any) -> None:
    """Fill `values` after the leaves. Op `i` reads the values at `operands[offsets[i] : offsets[i + 1]]`.

    `slopes` is no stack here: a slope has the index that its operand has in `operands`.
    """
    for i in range(np.uint64(len(opcodes))):
        op, start, end, result = opcodes[i], offsets[i], offsets[i + ONE], np.uint64(results[i])
        a = values[operands[start]]
        if is_binary(op):
            values[result] = binary(op, a, values[operands[start + ONE]])
        elif is_unary(op):
            values[result], slopes[start] = unary(op, a)
        elif op == SUM:
            y = a
            for k in range(start + ONE, end):
                y += values[operands[k]]
            values[result] = y
        elif op == DOT:
            half = (end - start) >> ONE
            y = a * values[operands[start + half]]
            for k in range(start + ONE, start + half):
                y += values[operands[k]] * values[operands[k + half]]
            values[result] = y
        elif op == WHERE:
            values[result] = values[operands[start + ONE if a != 0 else end - ONE]]
        elif is_flat(op):
            values[result] = flat(op, a)
        elif op in (AMAX, AMIN):
            for k in range(start + ONE, end):
                b = values[operands[k]]
                a = a if (a > b if op == AMAX else a < b) or a != a else b
            values[result] = a
        else:  # softmax and logsumexp, which both start from their largest term
            top, total, ties = a, 0.0, -1
            for k in range(start + ONE, end):
                top = values[operands[k]] if values[operands[k]] > top else top
            if op == SOFTMAX:
                for k in range(np.uint64(end - start)):
                    values[result + k] = power = math.exp(values[operands[start + k]] - top)
                    total += power
                scale = 1.0 / total
                for k in range(np.uint64(end - start)):
                    values[result + k] *= scale
            else:  # that term stays out of the sum, so that log1p keeps the tail
                for k in range(start, end):
                    if values[operands[k]] == top:
                        slopes[k] = 1.0
                        ties += 1
                    else:
                        slopes[k] = power = math.exp(values[operands[k]] - top)
                        total += power
                scale = 0.0 if top == -math.inf else 1.0 / (1.0 + (total + ties))
                for k in range(start, end):
                    slopes[k] *= scale
                values[result] = top + math.log1p(total + ties)


@numba.njit(inline="always", **IEEE)
def backward(opcodes: Any, offsets: Any, operands: Any, results: Any, values: Any, slopes: Any, adjoints: Any) -> None:
    """An op whose adjoint is 0 is skipped, so a NaN or infinite slope in a branch not taken does no harm."""
    i = np.uint64(len(opcodes))
    while i:
        i -= ONE
        op, start, end, result = opcodes[i], offsets[i], offsets[i + ONE], np.uint64(results[i])
        g = adjoints[result]
        if op == SOFTMAX:
            mean, reached = 0.0, False
            for k in range(np.uint64(end - start)):
                mean += values[result + k] * adjoints[result + k]
                reached |= adjoints[result + k] != 0
            if reached:
                for k in range(np.uint64(end - start)):
                    adjoints[operands[start + k]] += values[result + k] * (adjoints[result + k] - mean)
        elif g == 0:
            continue
        elif is_binary(op):
            a, b = operands[start], operands[start + ONE]
            to_a, to_b = pullback(op, values[a], values[b], values[result], g)
            adjoints[a] += to_a
            adjoints[b] += to_b
        elif is_unary(op):
            adjoints[operands[start]] += g * slopes[start]
        elif op == SUM:
            for k in range(start, end):
                adjoints[operands[k]] += g
        elif op == DOT:
            half = (end - start) >> ONE
            for k in range(np.uint64(start), start + half):
                a, b = operands[k], operands[k + half]
                adjoints[a] += g * values[b]
                adjoints[b] += g * values[a]
        elif op == WHERE:
            adjoints[operands[start + ONE if values[operands[start]] != 0 else end - ONE]] += g
        elif op == LOGSUMEXP:
            for k in range(start, end):
                adjoints[operands[k]] += g * slopes[k]
        elif op in (AMAX, AMIN):
            ties = 0
            for k in range(start, end):
                ties += values[operands[k]] == values[result]
            for k in range(start, end):
                if values[operands[k]] == values[result]:
                    adjoints[operands[k]] += g / ties


def run(tape: Any, n_inputs: int, output: int, work: Any, n_points: int, x: Any, ys: Any, grads: Any) -> None:
    """`work` holds the values (with the constants in place), then the adjoints, then the slopes."""
    opcodes, offsets, operands, results = tape
    n_values = np.int64(results[-1])
    values, adjoints, slopes = work[:n_values], work[n_values : 2 * n_values], work[2 * n_values :]
    for i in range(n_points):
        for k in range(n_inputs):
            values[k] = x[i * n_inputs + k]
        forward(opcodes, offsets, operands, results, values, slopes)
        adjoints[:] = 0.0
        adjoints[output] = 1.0
        backward(opcodes, offsets, operands, results, values, slopes, adjoints)
        ys[i] = values[output]
        for k in range(n_inputs):
            grads[i * n_inputs + k] = adjoints[k]


@cache
def _cache_folder() -> Path:
    """numba keys its cache on this file alone, so the folder's name covers the rules too."""
    sources = [inspect.getsource(module) for module in (sys.modules[__name__], rules, _libm)]
    return user_cache.folder(f"numba/{user_cache.key(*sources, *OPCODE)}")


@cache
def _jitted() -> Any:
    previous = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_cache_folder())
    try:
        return numba.njit(cache=True, nogil=True, **IEEE)(run)
    finally:
        numba.config.CACHE_DIR = previous


def setup() -> None:
    with user_cache.checked(_cache_folder()):
        for dtype in DTYPES:
            compile(trace(lambda x: x[0], 1), dtype=dtype, threads=1)(np.ones(1, dtype))


def compile(graph: Graph, *, dtype: str, threads: int) -> _native.Kernel:
    graph = _native.validated(graph, EXTRA_OPS)
    tape = (
        graph.opcodes,
        *(array.view(np.uint32) for array in (graph.offsets, graph.operands, graph.results)),
    )
    bound = partial(_jitted(), tape, graph.n_inputs, graph.outputs[0])
    return _native.Kernel(bound, graph, 2 * graph.n_values + len(graph.operands), dtype, threads)
