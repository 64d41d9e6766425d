"""Claimed slopes against extrapolated central differences, with error bars."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradrace.function.names import element

Array = NDArray[np.float64]

#: An error bar is this many times the scatter that was seen.
_SAFETY = 8.0


class Check:
    """One comparison. Arrays of values have an entry for each output."""

    def __init__(
        self,
        function: Callable[[Array], Any],
        name: Callable[[int], str],
        x: NDArray[Any],
        value: Array,
        slopes: Array,
        rtol: float,
        atol: float,
    ) -> None:
        self.function, self.name, self.rtol, self.atol = function, name, rtol, atol
        self.precision, self.eps = x.dtype.type, float(np.finfo(x.dtype).eps)
        self.x, self.shape = x.astype(float), value.shape
        self.value, self.claimed = value.ravel(), slopes.astype(float).reshape(value.size, x.size)
        self.centre = np.array(function(self.x.copy("K")), float).ravel()
        #: What rounding is relative to: the value, and a share of what each input adds to it, in case they cancel.
        self.scale = np.abs(self.centre) + np.nansum(np.abs(self.claimed * self.x.ravel()), axis=1) / _SAFETY

    def values(self) -> None:
        if not np.isfinite(self.claimed).all():
            k, i = divmod(int(np.isfinite(self.claimed).argmin()), self.x.size)
            self.scale = np.abs(self.centre)
            estimate, _ = self._climb(self._sampler(i), i, self._finest(i))
            raise AssertionError(self._report(k, i, estimate[k]))
        allowed = self.atol + self.rtol * self.scale + 100 * self.eps * np.abs(self.x).sum()
        right = np.isfinite(self.centre) & (np.abs(self.value - self.centre) <= allowed)
        if not right.all():
            k = int(right.argmin())
            raise AssertionError(
                f"{element('value', self.shape, k)} is {self.value[k]:.12g} with the gradient, and "
                f"{self.centre[k]:.12g} from the function alone: it must be finite, and the same on each call, "
                "traced or not"
            )

    def slopes(self) -> None:
        estimates, wrong = self.claimed.copy(), np.zeros(self.claimed.shape, bool)
        for i in range(self.x.size):
            estimates[:, i], wrong[:, i] = self._judge(i)
        if wrong.any():
            gap = np.abs(self.claimed - estimates)
            relative = np.nan_to_num(gap / np.maximum(np.abs(self.claimed), np.abs(estimates)), nan=np.inf)
            # Errors that are relatively alike, as from a wrong factor, rank by their size.
            order = np.lexsort((gap.ravel(), np.float16(np.where(wrong, relative, -1)).ravel()))
            k, i = divmod(int(order[-1]), self.x.size)
            tally = f"{wrong.any(axis=0).sum():,} of {self.x.size:,} inputs fail, and this is the worst"
            raise AssertionError(f"{self._report(k, i, estimates[k, i])}; {tally}")

    def _report(self, k: int, i: int, estimate: float) -> str:
        output = f" of {element('value', self.shape, k)}" if self.shape else ""
        text = (
            f"at {self.name(i)} = {self.x.flat[i]:.12g} the gradient{output} is "
            f"{self.claimed[k, i]:.9g}, and numerical differentiation gives {estimate:.9g}"
        )
        return text if np.isfinite(estimate) else f"{text} (the function must be finite on both sides)"

    def _judge(self, i: int) -> tuple[Array, NDArray[np.bool_]]:
        """The numerical slopes along input i, and which of the claimed ones they refute."""
        sample, claimed, size = self._sampler(i), self.claimed[:, i], abs(self.x.flat[i])
        allowed = self.atol + self.rtol * np.abs(claimed)

        # Most slopes are settled by one difference at the textbook step, or are of an input that is not used.
        step, slope, rounding = sample(round(math.log(self.eps ** (1 / 3) * (size or 1))))
        right = np.abs(slope - claimed) + rounding / step <= allowed
        if (unused := (slope == 0) & (claimed == 0)).any():
            right |= unused & (sample(round(math.log(max(size, 1))) - 2)[1] == 0)
        if right.all():
            return slope, ~right

        slope, error = self._climb(sample, i, self._finest(i))
        right |= np.abs(slope - claimed) <= allowed + error
        if size:  # where the function is constant, terms cancel, and leave their rounding in the gradient
            right |= (np.abs(slope) <= error) & (np.abs(claimed) * size <= _SAFETY * self.eps * self.scale)
        if not right.all():
            # Under small steps, a term that is added to a much larger one does not move at all.
            coarse, error = self._climb(sample, i, self.eps ** (1 / 3) * max(size, 1))
            right |= np.abs(coarse - claimed) + error / _SAFETY <= allowed
        return slope, ~right

    def _finest(self, i: int) -> float:
        limits = np.finfo(self.precision)
        return max(64 * float(limits.eps) * abs(self.x.flat[i]) or 1e-15, float(limits.tiny))

    def _sampler(self, i: int) -> Callable[[int], tuple[float, Array, Array]]:
        """From n to a step near e**n, the central difference, and the rounding error of the values in it.

        Steps in an irrational ratio cannot all be multiples of a function's period.
        """
        centre = self.x.flat[i]

        def at(coordinate: float) -> Array:
            point = self.x.copy("K")
            point.flat[i] = coordinate
            try:
                return np.array(self.function(point), float).ravel()
            except (ArithmeticError, ValueError):  # the math module's way to say NaN
                return np.full(self.value.shape, np.nan)

        @cache
        def sample(n: int) -> tuple[float, Array, Array]:
            step = np.float64(self.precision(abs(centre) + np.exp(n))) - abs(centre)  # one that x can take exactly
            above, below = at(centre + step), at(centre - step)
            bend = np.abs(above + below - 2 * self.centre) * (abs(centre) / step)
            rounding = self.eps * (np.maximum(np.abs(above), np.abs(below)) + self.scale + bend)
            return step, (above - below) / (2 * step), rounding

        return sample

    def _climb(self, sample: Callable[[int], Any], i: int, start: float) -> tuple[Array, Array]:
        """The best slopes and their error bars, from ever larger steps.

        Small steps suffer from rounding, and large ones can jump over a feature and look precise. So a larger step
        wins only if it agrees with all earlier winners, and scatter once seen counts against all larger ones.
        """
        reach = max(abs(self.x.flat[i]), 1)
        steps = range(round(math.log(start)), round(math.log(reach)) + 5)
        best, bar = np.full(self.value.shape, np.nan), np.full(self.value.shape, np.inf)
        noise, low, high = np.zeros(self.value.shape), -bar, bar
        for step, slope, scatter in _extrapolated(map(sample, steps)):
            noise = np.maximum(noise, scatter)
            error = _SAFETY * noise / min(step, reach)
            better = (error < bar) & (slope + error >= low) & (slope - error <= high)
            low, high = np.where(better, [np.maximum(low, slope - error), np.minimum(high, slope + error)], [low, high])
            best, bar = np.where(better, slope, best), np.where(better, error, bar)
            hopeless = np.isnan(error) | ((error > 1e3 * bar) & (step > 1e-3 * reach))
            if (hopeless | (bar < 0.1 * self.rtol * np.abs(best))).all():
                break
        return best, bar


def _extrapolated(samples: Iterator[tuple[float, Array, Array]]) -> Iterator[tuple[float, Array, Array]]:
    """Richardson's extrapolation over each three steps: the least step, the slope, and its error times the step."""
    steps: list[float] = []
    row: list[Array] = []
    found: list[tuple[float, Array, Array]] = []
    roundings: list[Array] = []
    for step, slope, rounding in samples:
        last, row = row, [slope]
        for order, finer in enumerate(last[:2], 1):
            row.append(finer + (finer - row[-1]) / ((step / steps[-order]) ** 2 - 1))
        steps.append(step)
        roundings.append(rounding)
        if len(row) == 3:
            found.append((steps[-3], row[2], roundings[-3]))
        if len(found) >= 3:
            (_, finer, _), (least, middle, floor), (_, coarser, _) = found[-3:]
            # The coarser neighbour has e**6 times the truncation error.
            scatter = np.maximum(np.abs(middle - finer), np.abs(middle - coarser) / 10)
            yield least, middle, np.maximum(scatter * least, floor)
