"""What `torch` and `torch-compile` share: torch's op for each of ours, and the way in and out of numpy."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradrace import Graph
from gradrace.compiled.backend import Floats
from gradrace.engines._chunks import chunk
from gradrace.engines._names import ELEMENTARY, as_in_numpy, namesakes

#: Up to this many operands, binary ops measure faster than a stack and a reduction.
_FEW = 4


def _sum(*terms: Tensor) -> Tensor:
    return reduce(torch.add, terms) if len(terms) <= _FEW else torch.stack(terms).sum(0)


def _dot(*args: Tensor) -> Tensor:
    left, right = args[: len(args) // 2], args[len(args) // 2 :]
    if len(args) <= _FEW:
        return _sum(*map(torch.mul, left, right))
    return torch.linalg.vecdot(torch.stack(left), torch.stack(right), dim=0)


def _gamma(a: Tensor) -> Tensor:
    return torch.where(a < 0, torch.sin(torch.pi * a.detach()).sign(), 1.0) * torch.lgamma(a).exp()


#: `torch.digamma` is left out, as its slope has only 10 digits in float64.
EXTRA_RULES: dict[str, Callable[..., Any]] = {
    **as_in_numpy(torch, f"{ELEMENTARY} hypot log2 log10 sinc remainder"),
    **as_in_numpy(torch.special, "gammaln logit log_ndtr erfinv ndtri"),
    "gamma": _gamma,
    "betaln": lambda a, b: torch.lgamma(a) + torch.lgamma(b) - torch.lgamma(a + b),
    "amax": lambda *args: torch.stack(args).amax(0),
    "amin": lambda *args: torch.stack(args).amin(0),
}

RULES: dict[str, Callable[..., Any]] = {
    **namesakes(torch),
    **EXTRA_RULES,
    "stop_gradient": Tensor.detach,
    "lt": lambda a, b: (a < b).to(a.dtype),
    "le": lambda a, b: (a <= b).to(a.dtype),
    # Above the threshold softplus returns its operand. At the default of 20, that is wrong by 2e-9.
    "softplus": lambda a: torch.nn.functional.softplus(a, threshold=40),
    "where": lambda condition, a, b: torch.where(condition != 0, a, b),
    "sum": _sum,
    "dot": _dot,
    "logsumexp": lambda *args: torch.stack(args).logsumexp(0),
    "softmax": lambda *args: torch.stack(args).softmax(0).unbind(),
}


class Kernel:
    """A graph in torch. Each value is a tensor of shape () for one point, or (n,) for a batch."""

    def __init__(self, graph: Graph, dtype: str, threads: int) -> None:
        self.graph = graph
        self.threads = threads
        self.chunk = chunk(graph, dtype)
        with np.errstate(over="ignore"):
            self.numbers: list[float] = graph.constants.astype(dtype).tolist()

    def evaluate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The value and the gradient at `x`, which is one point or a row for each."""
        raise NotImplementedError

    def value_and_grad(self, x: Tensor, constants: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """`evaluate` by autograd, given each constant as a tensor of a value's shape."""
        # torch turns x**2 into x*x, and the like, only if the exponent is a Python number.
        numbers = dict(zip(map(id, constants), self.numbers, strict=True))
        rules = RULES | {"pow": lambda a, b: RULES["pow"](a, numbers.get(id(b), b))}
        with torch.inference_mode(False), torch.enable_grad():
            # A row for each input, so that every op reads contiguous memory.
            inputs = x.t().clone(memory_format=torch.contiguous_format).requires_grad_()
            value = self.graph.interpret(rules, inputs.unbind(), constants)
            if not value.requires_grad:
                return value.clone(), torch.zeros_like(x)
            # Points are independent, so one backward pass gives each its own gradient.
            (grad,) = torch.autograd.grad(value.sum(), inputs)
        return value.detach(), grad.t().contiguous()

    def __call__(self, x: Floats) -> tuple[Floats, Floats]:
        before = torch.get_num_threads()
        if before != self.threads:
            torch.set_num_threads(self.threads)
        try:
            value, grad = self.evaluate(torch.from_numpy(x))
        finally:
            if before != self.threads:
                torch.set_num_threads(before)
        return value.numpy(), grad.numpy()

    batch = __call__
