"""A whole engine, on HIPS autograd. Try `gradrace check examples/plugin_engine.py`."""

import operator

import autograd
import autograd.numpy as np
from autograd.scipy import special

NAME = "my-autograd"
EXTRA_OPS = ["tan"]  # the other further ops come decomposed

RULES = {op: getattr(operator, op) for op in ("add", "sub", "mul", "pow", "neg", "abs")}
RULES |= {op: getattr(np, op) for op in ("exp", "log", "log1p", "expm1", "sqrt", "sin", "cos", "tanh", "floor")}
RULES |= {"div": np.divide, "maximum": np.maximum, "minimum": np.minimum, "tan": np.tan}
RULES |= {"erf": special.erf, "erfc": special.erfc, "sigmoid": special.expit}
RULES |= {
    "stop_gradient": autograd.tracer.getval,
    "lt": lambda a, b: np.float64(a < b),
    "le": lambda a, b: np.float64(a <= b),
    "where": lambda condition, a, b: a if condition != 0 else b,
    "softplus": lambda a: np.logaddexp(a, 0.0),
    "sum": lambda *terms: sum(terms),
    "dot": lambda *terms: sum(map(operator.mul, terms, terms[len(terms) // 2 :])),
    "logsumexp": lambda *terms: special.logsumexp(np.array(terms)),
    "softmax": lambda *terms: (powers := np.exp(np.array(terms) - max(terms))) / np.sum(powers),
}


def compile(graph, *, dtype, threads):
    return autograd.value_and_grad(lambda x: graph.interpret(RULES, x, graph.constants.astype(dtype)))
