"""How far a result is from the oracle's, and how far it may be."""

import math

import numpy as np
from numpy.typing import ArrayLike

TOLERANCE = {"float64": 1e-10, "float32": 1e-3}


def relative_error(got: ArrayLike, want: ArrayLike, scale: ArrayLike | None = None) -> float:
    """The largest difference over the largest entry of `scale`, by default of `want`. A NaN gives infinity."""
    with np.errstate(all="ignore"):
        difference = float(np.max(np.abs(np.asarray(got, float) - np.asarray(want, float)), initial=0.0))
        size = float(np.max(np.abs(want if scale is None else scale), initial=0.0))
    if difference == 0.0:
        return 0.0
    return difference / size if size and math.isfinite(difference) else math.inf
