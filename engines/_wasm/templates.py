"""The translated rules and kernels for one float type, in the form in which straight-line code uses them."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from gradrace.engines import _rules as rules
from gradrace.engines._wasm import kernels
from gradrace.engines._wasm.binary import WIDTH, Function, get, put
from gradrace.engines._wasm.translate import shared

Code = list[bytes | Function]

#: An inlined rule has this many locals to itself, numbered from 0.
RULE_LOCALS = 8
#: A rule of more bytes than this is called: Cranelift would spend more on each copy than inlining saves.
MAX_INLINED = 64
#: Softmax and logsumexp get a function of their own for each number of operands up to this.
MAX_SPECIALISED = 8


class Template:
    """A rule that is inlined if it is cheap, and else called."""

    def __init__(self, function: Function, real: str) -> None:
        self.function = function
        #: The parameters that the rule reads. Cranelift keeps every load, so the others must not be loaded.
        self.reads = [i for i in range(len(function.params)) if get(i) in function.code]
        parts = [part for part in function.code if isinstance(part, bytes)]
        kinds = function.params + function.locals
        fits = len(kinds) <= RULE_LOCALS and set(kinds) == {real} and sum(map(len, parts)) <= MAX_INLINED
        self.inlined = b"".join(parts) if fits and len(parts) == len(function.code) else None
        self.puts = [(i, put(i)) for i in self.reads]

    def __call__(self, operands: Sequence[bytes]) -> Code:
        """Code that leaves the rule's results on the stack, given code that pushes each operand."""
        if self.inlined is None:
            return [*operands, self.function]
        return [b"".join([operands[i] + to_local for i, to_local in self.puts]) + self.inlined]


class Templates(NamedTuple):
    unary: dict[str, Template]
    flat: dict[str, Template]
    binary: dict[str, Template]
    #: By op and by the operands that want a share, so that `x**2` takes no logarithm.
    pullbacks: dict[tuple[str, tuple[int, ...]], Template]
    #: By kernel and number of operands. None stands for any number.
    kernels: dict[tuple[Callable, int | None], Function]


@cache
def templates(real: str) -> Templates:
    loops: dict[tuple[Callable, int | None], Function] = {}
    kernel: Callable
    for kernel in (kernels.total, kernels.total_pullback, kernels.dot, kernels.dot_pullback):
        loops[kernel, None] = shared(kernel, real)
    for kernel in (kernels.softmax, kernels.softmax_pullback, kernels.logsumexp, kernels.logsumexp_pullback):
        loops[kernel, None] = shared(kernel, real, width=WIDTH[real])
        for n in range(1, MAX_SPECIALISED + 1):
            loops[kernel, n] = shared(kernel, real, width=WIDTH[real], n=n)
    return Templates(
        {op: Template(shared(rule, real), real) for op, rule in rules.UNARY.items()},
        {op: Template(shared(rule, real), real) for op, rule in rules.FLAT.items()},
        {op: Template(shared(rule, real), real) for op, (rule, _) in rules.BINARY.items()},
        {
            (op, keep): Template(shared(pullback, real, keep), real)
            for op, (_, pullback) in rules.BINARY.items()
            for keep in [(0,), (1,), (0, 1)]
        },
        loops,
    )
