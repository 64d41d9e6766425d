"""The scenarios' gradients, derived as formulas and written in numpy, to show the cost with no autograd at all.

Whatever depends on the data alone is computed once, and counts as compile time. So least squares go by the normal
equations, whose cost does not grow with the examples. Threads are those of numpy's BLAS.
"""

from collections.abc import Callable

import numpy as np

from gradrace.errors import Unsupported
from gradrace.scenarios.tensor._hand import Gradient, bundle, forms, learning, likelihoods, traces
from gradrace.scenarios.tensor.description import Array, Model
from gradrace.scenarios.tensor.losses import LOSSES

VERSION = f"numpy {np.__version__}"

#: Bytes for the largest array of a batch. A call costs little here, so a batch can be small enough to stay in cache.
BUDGET = 1 << 19
LEAST_CHUNK = 4

GRADIENTS: dict[str, Callable[[Model, str], Gradient]] = {
    "mlp": learning.mlp,
    "linreg": forms.linreg,
    "quadratic": forms.quadratic,
    "trace-matmul": traces.trace_matmul,
    "trace-chain": traces.trace_chain,
    "llsq": forms.llsq,
    "lse": learning.lse,
    "ba": bundle.ba,
    "kmeans": learning.kmeans,
    "garch": likelihoods.garch,
    "hierarchical": likelihoods.hierarchical,
}
#: These make no array that grows with the data.
_NARROW = {forms.linreg, forms.llsq}


class ByHand:
    pure = True

    def __init__(self, gradient: Gradient, chunk: int) -> None:
        self.batch, self.chunk = gradient, chunk

    def __call__(self, x: Array) -> tuple[float, Array]:
        value, grad = self.batch(x)
        return float(value), grad


def compile(model: Model, *, dtype: str, threads: int) -> ByHand:
    if model.scenario not in GRADIENTS:
        raise Unsupported(f"{model.scenario} has no hand-written gradient; these do: {', '.join(GRADIENTS)}")
    prepare = GRADIENTS[model.scenario]
    widest = max(model.n_inputs, 0 if prepare in _NARROW else LOSSES[model.scenario].widest(model))
    return ByHand(prepare(model, dtype), max(LEAST_CHUNK, BUDGET // (widest * np.dtype(dtype).itemsize)))
