"""Gradients of large scalar graphs: trace a function, compile it with an engine, call it.

>>> import gradrace as gr
>>> f = gr.value_and_grad(lambda x: x[0] * x[1])
>>> f([2.0, 3.0])
(6.0, array([3., 2.]))
"""

from gradrace import _built  # noqa: F401
from gradrace.compiled import Compiled, compile
from gradrace.errors import Unavailable, Unsupported
from gradrace.function import ValueAndGrad
from gradrace.function.gradcheck import gradcheck
from gradrace.function.making import grad, value_and_grad
from gradrace.graph import Graph, load
from gradrace.graph.ops import OPS
from gradrace.tracing.functions import (
    cos,
    dot,
    erf,
    erfc,
    exp,
    expm1,
    log,
    log1p,
    logsumexp,
    maximum,
    minimum,
    sigmoid,
    sin,
    softmax,
    softplus,
    sqrt,
    stop_gradient,
    sum,
    tanh,
    where,
)
from gradrace.tracing.tracer import trace
from gradrace.tracing.var import Var

__version__ = "0.1.0"

__all__ = [
    "OPS",
    "Compiled",
    "Graph",
    "Unavailable",
    "Unsupported",
    "ValueAndGrad",
    "Var",
    "compile",
    "cos",
    "dot",
    "erf",
    "erfc",
    "exp",
    "expm1",
    "grad",
    "gradcheck",
    "load",
    "log",
    "log1p",
    "logsumexp",
    "maximum",
    "minimum",
    "sigmoid",
    "sin",
    "softmax",
    "softplus",
    "sqrt",
    "stop_gradient",
    "sum",
    "tanh",
    "trace",
    "value_and_grad",
    "where",
]
