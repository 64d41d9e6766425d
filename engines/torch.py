"""PyTorch in eager mode, which runs each op as a tensor op and records a new tape in every call.

A value is a tensor of no dimensions, or in a batch a contiguous one with an entry for each point. That is
torch's natural batch, and spares every op the cost of `vmap`. The inputs are unbound from one tensor, as
indexing would make a full-size gradient for each. Constants are tensors too, which torch would otherwise make
of them in every op. The thread count is set for the length of a call, and no other global state is touched.
"""

import numpy as np
import torch
from torch import Tensor

import gradrace as gr
from gradrace.engines import _torch

VERSION = str(torch.__version__)
EXTRA_OPS = tuple(_torch.EXTRA_RULES)


class Eager(_torch.Kernel):
    def evaluate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        with torch.inference_mode(False):  # autograd cannot save a tensor that is made in inference mode
            constants = x.new_tensor(self.numbers).expand(*x.shape[:-1], -1).unbind(-1)
        return self.value_and_grad(x, constants)


def setup() -> None:
    """Start the autograd engine, and let it import what it needs."""
    Eager(gr.trace(lambda x: gr.softmax(x)[0], 2), "float64", 1)(np.ones(2))


def compile(graph: gr.Graph, *, dtype: str, threads: int) -> Eager:
    return Eager(graph, dtype, threads)
