"""The scenarios written as PyTorch code on whole tensors, and run in eager mode.

Each array of parameters is a leaf of its own that shares the caller's memory, so autograd records no slicing. The
ops are the fused ones: `addmm`, `addmv`, `cross_entropy`, `mse_loss`, `logsigmoid`, and the kernel under `nn.LSTM`.
Rows are read with `index_select`, whose backward pass is cheaper than that of indexing. torch has no linear
filter, so `garch`'s goes by blocks, which measures faster than by Fourier transforms.

A batch is `vmap` of the forward pass and one ordinary backward pass. There plain indexing measures faster, and the
LSTM is a loop, as the fused one cannot take a set of weights for each point.
"""

import math
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gradrace.scenarios.tensor.description import WARM_UP, Array, Model
from gradrace.scenarios.tensor.library import Library
from gradrace.scenarios.tensor.likelihoods import prune_by_depth
from gradrace.scenarios.tensor.losses import bind, chunk

VERSION = str(torch.__version__)

#: The most terms in a block of `_decayed_sums`, and in a sum that is not split into blocks.
BLOCK, LONGEST_WHOLE = 32, 48


def _fused_lstm(inputs: Tensor, w_in: Tensor, w_state: Tensor, b: Tensor, h: Tensor, c: Tensor) -> Tensor:
    weights = [w_in.T.contiguous(), w_state.T.contiguous(), b, torch.zeros_like(b)]
    options = {"has_biases": True, "num_layers": 1, "dropout": 0.0, "bidirectional": False, "batch_first": False}
    return torch.lstm(inputs[:, None], [h[None, None], c[None, None]], weights, train=True, **options)[0].squeeze(1)


def _stepped_lstm(inputs: Tensor, w_in: Tensor, w_state: Tensor, b: Tensor, h: Tensor, c: Tensor) -> Tensor:
    states = []
    for driven in torch.addmm(b, inputs, w_in).unbind():
        admit, keep, new, emit = (driven + h @ w_state).chunk(4)
        c = keep.sigmoid() * c + admit.sigmoid() * new.tanh()
        h = emit.sigmoid() * c.tanh()
        states.append(h)
    return torch.stack(states)


@cache
def _lags(n: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """How far each column of a square matrix is past each row, and 1 where it is not before it."""
    steps = torch.arange(n, dtype=dtype)
    return (steps - steps[:, None]).relu(), torch.ones(n, n, dtype=dtype).triu()


def _decayed_sums(terms: Tensor, decay: Tensor) -> Tensor:
    """In blocks, each a product with a triangle of powers. What they hand on is a shorter sum of the same kind."""

    def sums(terms: Tensor, rate: Tensor) -> Tensor:
        n = len(terms)
        lags, triangle = _lags(n if n <= LONGEST_WHOLE else min(BLOCK, math.isqrt(n) + 1), terms.dtype)
        powers, width = (lags * rate).exp() * triangle, len(lags)
        if width == n:
            return terms @ powers
        blocks = functional.pad(terms, (0, -n % width)).reshape(-1, width) @ powers
        handed = functional.pad(sums(blocks[:-1, -1], width * rate), (1, 0)) * rate.exp()
        return (blocks + handed[:, None] * powers[0]).reshape(-1)[:n]

    return sums(terms, decay.log())


LIBRARY = Library(
    constant=torch.from_numpy,
    exp=torch.exp,
    log=torch.log,
    sqrt=torch.sqrt,
    sin=torch.sin,
    cos=torch.cos,
    stop_gradient=Tensor.detach,
    tanh=torch.tanh,
    log_sigmoid=functional.logsigmoid,
    logsumexp=torch.logsumexp,
    concatenate=torch.cat,
    rows=lambda table, indices: table.index_select(0, indices),
    affine=lambda x, w, b: torch.addmm(b, x, w) if w.ndim == 2 else torch.addmv(b, x, w),
    cross_entropy=functional.cross_entropy,
    mean_squared_error=functional.mse_loss,
    gammaln=torch.lgamma,
    prune=prune_by_depth,
    decayed_sums=_decayed_sums,
    lstm=_fused_lstm,
)


class Eager:
    pure = True

    def __init__(self, model: Model, dtype: str, threads: int) -> None:
        self.parts, self.threads, self.chunk = model.parts, threads, chunk(model, dtype)
        self.loss = bind(model, LIBRARY, dtype)
        self.losses = torch.vmap(bind(model, replace(LIBRARY, rows=Tensor.__getitem__, lstm=_stepped_lstm), dtype))

    def __call__(self, x: Array) -> tuple[Any, Array]:
        before = torch.get_num_threads()
        if before != self.threads:
            torch.set_num_threads(self.threads)
        try:
            return self.at_point(x) if x.ndim == 1 else self.at_points(x)
        finally:
            if before != self.threads:
                torch.set_num_threads(before)

    batch = __call__

    def at_point(self, x: Array) -> tuple[float, Array]:
        leaves = [torch.from_numpy(x[span].reshape(shape)).requires_grad_() for span, shape in self.parts]
        value = self.loss(*leaves)
        return value.item(), np.concatenate([grad.numpy() for grad in torch.autograd.grad(value, leaves)], None)

    def at_points(self, X: Array) -> tuple[Array, Array]:
        leaves = [torch.from_numpy(X[:, span].reshape(-1, *shape)).requires_grad_() for span, shape in self.parts]
        values = self.losses(*leaves)
        grads = torch.autograd.grad(values.sum(), leaves)  # points are independent, so each gets its own gradient
        return values.detach().numpy(), np.concatenate([grad.reshape(len(X), -1).numpy() for grad in grads], 1)


def setup() -> None:
    """Start the autograd engine, and let it and `vmap` import what they need."""
    layers = {f"{name}{k}": shape for k in (1, 2, 3) for name, shape in (("w", (2, 2)), ("b", (2,)))}
    for model in (WARM_UP, Model("mlp", layers, {"features": np.eye(2), "labels": np.arange(2)})):
        kernel = Eager(model, "float64", 1)
        kernel(np.ones(model.n_inputs))
        kernel.batch(np.ones((2, model.n_inputs)))


def compile(model: Model, *, dtype: str, threads: int) -> Eager:
    return Eager(model, dtype, threads)
