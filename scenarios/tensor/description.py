"""What a tensor reference is given in place of a graph."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradrace.scenarios.scenario import Shapes

Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Model:
    scenario: str
    shapes: Shapes  # the named arrays that the flat inputs make up, in order
    data: Mapping[str, Array]

    @cached_property
    def parts(self) -> list[tuple[slice, tuple[int, ...]]]:
        """Where each array lies in the flat inputs, and its shape."""
        ends = accumulate(map(math.prod, self.shapes.values()), initial=0)
        return [(slice(*span), shape) for span, shape in zip(pairwise(ends), self.shapes.values(), strict=True)]

    @property
    def n_inputs(self) -> int:
        return sum(map(math.prod, self.shapes.values()))


def typed(array: Array, dtype: str) -> Array:
    """A contiguous copy, of `dtype` unless it holds indices."""
    return np.array(array, dtype if array.dtype.kind == "f" else np.int64, order="C")


#: What a reference runs in its `setup`, so that its library's start is not billed to a model.
WARM_UP = Model("linreg", {"slopes": (2,), "intercept": ()}, {"features": np.eye(2), "targets": np.ones(2)})
