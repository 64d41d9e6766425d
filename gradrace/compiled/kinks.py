"""Second derivatives where kinks cancel, as those of `abs(x)**2` do, or of `exp(z - z.max())` in a softmax.

A graph has NaN there, since it takes one op at a time. If the gradient and its slope are the same at many points a hair
away on all sides, then that slope is the second derivative.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradrace.compiled.backend import Floats

#: How many points are tried. Only half must have the slope, as a tie may outlast a step, or the domain end on one side.
PROBES = 48
#: An entry is given up if it is not finite at any of this many first points.
PATIENCE = 4
#: An input of 0 moves by a power of ten in this range, and any other input by this share of itself.
_POWERS, _SHARE = (-45, -30), 2.0**-34


def settle(
    found: Floats,
    x: Floats,
    first: Callable[[Floats], tuple[Any, Floats]],
    second: Callable[[Floats], Floats],
    inputs_of: Callable[[Any], Any],
) -> None:
    """Replace each entry of the flat array `found`, which is `second(x)`, by its limit or NaN if it is not finite.

    All is in float64. `first` gives the value and the gradient. `inputs_of` maps positions in `found` to the inputs
    that those entries are derivatives by: one array of them for a product, and two for a Hessian.
    """
    if not len(spoilt := np.flatnonzero(~np.isfinite(found))):
        return
    found[spoilt] = np.nan
    value, gradient = first(x)
    if np.isnan(value).all() or not np.isfinite(x).all():
        return
    rng, means, counts = np.random.default_rng(0), np.zeros(len(spoilt)), np.zeros(len(spoilt))
    for k in range(PROBES):
        step = np.where(x == 0, 10 ** rng.uniform(*_POWERS), _SHARE * np.abs(x)) * rng.normal(size=len(x))
        with np.errstate(all="ignore"):
            there = second(near := x + step)
            slopes, largest = there[spoilt], _largest(there)
            has = np.isfinite(slopes)
            # A smooth gradient moves by its slopes times the step.
            slack = largest * np.abs(step).sum() + 64 * _SHARE * _largest(gradient)
            holds = _agree(first(near)[1], gradient, slack)[np.array(inputs_of(spoilt))].all(axis=0)
            holds &= (counts == 0) | _agree(slopes, means, 64 * _SHARE * largest)
            counts += has
            means += np.where(has, (slopes - means) / counts, 0)
        kept = np.where(has, holds, (counts > 0) | (k + 1 < PATIENCE))
        spoilt, means, counts = spoilt[kept], means[kept], counts[kept]
        if not len(spoilt):
            return
    found[spoilt] = np.where(2 * counts >= PROBES, means, np.nan)


def _largest(numbers: Floats) -> float:
    return float(np.abs(numbers[np.isfinite(numbers)]).max(initial=0))


def _agree(found: Floats, known: Floats, slack: float) -> Any:
    return np.isfinite(known) & (np.abs(found - known) <= np.sqrt(np.finfo(found.dtype).eps) * np.abs(known) + slack)
