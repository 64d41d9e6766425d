"""The gradients of `numpy-hand`. Each function precomputes what depends on the data alone, and returns a Gradient."""

from collections.abc import Callable
from typing import Any

from gradrace.scenarios.tensor.description import Array

#: From one point, or a row for each point, to the value and the gradient. The gradient is a new array. A view of one
#: would be copied by the caller.
Gradient = Callable[[Array], tuple[Any, Array]]
