"""`gr.gradcheck`: a gradient against numerical differentiation."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradrace.compiled import Compiled
from gradrace.compiled.arrays import numbers
from gradrace.function import ValueAndGrad, examined, sparse, trees
from gradrace.function.applying import applied, arguments, untraced
from gradrace.function.arguments import Call
from gradrace.function.making import value_and_grad
from gradrace.function.names import Param, element, refuse_two_meanings
from gradrace.function.strides import laid_out
from gradrace.tracing.advice import KEY_ADVICE

Array = NDArray[np.float64]

#: An error bar is this many times the scatter that was seen.
_SAFETY = 8.0
#: The copies of the point in a batch: enough to fill vectors, and to leave some over.
_COPIES = 67


def gradcheck(
    fn: Callable[..., Any],
    x: Any,
    /,
    *args: Any,
    rtol: float | None = None,
    atol: float | None = None,
    **kwargs: Any,
) -> None:
    """Compare the gradient of `fn(x, *args, **kwargs)` with extrapolated central differences.

    `fn` is a function that traces, what `gr.value_and_grad` or `gr.compile` returned, or any function that returns
    the tuple (value, gradient). The differences run the Python function untraced, where there is one. A function that
    traces is checked as `gr.value_and_grad` runs it, in a call and in a batch. If the value is an array, the whole
    Jacobian is checked. `x` may be a tree, and its gradient is then one of the same structure.

    Each slope must be within `atol`, plus `rtol` of its own size (1e-6, or 1e-3 in float32), plus the error bar of
    the differences. If not, or if one is not finite, an AssertionError names the worst input. `atol` is for
    a value or slope that is 0 but for the rounding of terms that cancel.
    """
    refuse_two_meanings(fn, 1 + len(args), "gr.gradcheck", rtol=rtol, atol=atol)
    first, atol = _first(fn, x, args, kwargs), atol or 0.0
    point = first.point
    if not np.isfinite(point).all():
        raise AssertionError(f"{first.name(int(np.isfinite(point).argmin()))} is not finite")
    if not (0 <= atol < math.inf and 0 <= (rtol or 0) < math.inf):
        raise ValueError(f"rtol and atol must be finite and not negative, not {rtol} and {atol}")
    with np.errstate(all="ignore"):
        claims = _claims(fn, first, args, kwargs)
        for where, value, slopes in claims.results:
            value, slopes = np.array(value, float), np.array(slopes)
            if slopes.shape != value.shape + point.shape:
                raise AssertionError(f"the gradient has shape {slopes.shape}, not {value.shape + point.shape}")
            single = slopes.dtype == np.float32
            start = point.astype(np.float32 if single else float)
            tolerances = (1e-3 if single else 1e-6) if rtol is None else rtol, atol
            check = _Check(claims.function, first.name, start, value, slopes, *tolerances)
            if isinstance(fn, ValueAndGrad):  # untraced, it runs in float64 whatever its dtype
                check.precision = np.float64
            try:
                check.values()
                check.slopes()
            except AssertionError as error:
                raise AssertionError(f"{where}{error}") from None
    if claims.mismatch:
        raise AssertionError(str(claims.mismatch))


class _Array:
    """A first argument that is an array."""

    def __init__(self, x: Any) -> None:
        if (given := np.asarray(x)).dtype.kind not in "biuf":
            raise TypeError(f"x must be real numbers, not {given.dtype.name}")
        self.point = given.astype(float)
        self.name: Callable[[int], str] = partial(element, "x", given.shape)

    def at(self, point: Array) -> Any:
        return point

    def slopes(self, value: Any, gradient: Any) -> Any:
        return gradient


class _Tree(_Array):
    """A first argument that is a tree. Its point is flat."""

    def __init__(self, call: Call) -> None:
        self._call, self.name = call, call.name
        self.point = np.concatenate([np.empty(0), *(numbers(call.given[leaf]).ravel() for leaf in call.inputs)])

    def at(self, point: Array) -> Any:
        call, arrays, start = self._call, {}, 0
        for leaf in call.inputs:
            part = point[start : (start := start + call.arrays[leaf].size)].reshape(call.shape(leaf, ()))
            arrays[leaf] = laid_out(part, call.steps(leaf, ())) if part.ndim else part[()]
        return arguments(call, arrays)[0]

    def slopes(self, value: Any, gradient: Any) -> Any:
        call, outer, found = self._call, np.shape(value), [np.empty((*np.shape(value), 0), np.float32)]
        steps = trees.flatten(call.given[0])[1].accessors()
        for leaf in call.inputs:
            try:
                part = np.asarray(steps[leaf[1]](gradient))  # type: ignore[index]
            except (AttributeError, LookupError, TypeError):
                raise AssertionError(f"the gradient has nothing for {call.label(leaf)}") from None
            if part.shape != (shape := outer + call.shape(leaf, ())):
                raise AssertionError(f"the gradient of {call.label(leaf)} has shape {part.shape}, not {shape}")
            found.append(part.reshape(*outer, -1))
        return np.concatenate(found, axis=-1)


def _first(fn: Any, x: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Array:
    if isinstance(fn, Compiled) or not trees.is_container(x):
        return _Array(x)
    f = fn if isinstance(fn, ValueAndGrad) else value_and_grad(fn, static=[*range(1, 1 + len(args)), *kwargs])
    call = f._call(x, args, kwargs)
    return _Array(x) if 0 in call.arrays else _Tree(call)


class _Claims(NamedTuple):
    #: Each value and slopes to be checked, after words on where they are from.
    results: list[tuple[str, Any, Any]]
    #: What to take differences of.
    function: Callable[[Array], Any]
    mismatch: Exception | None = None


def _claims(fn: Any, first: _Array, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Claims:
    def bound(function: Any) -> Callable[[Any], Any]:
        return lambda point: function(first.at(point), *args, **kwargs)

    x = first.point
    if isinstance(fn, Compiled):
        bound(fn.value)(x)  # which checks the shape of x
        return _Claims(_results(fn, x, *args, **kwargs), bound(fn.value))
    if isinstance(fn, ValueAndGrad):
        compiled, data, mismatch = examined(fn, first.at(x.copy("K")), args, kwargs)
        call = fn._call(first.at(x), args, kwargs)

        def function(point: Array) -> Any:
            """On copies, as it may change its data in place."""
            copies = {leaf: untraced(call, leaf) for leaf in [*call.arrays][len(call.inputs) :]}
            returned = applied(fn._fn, arguments(call, copies) | {0: first.at(point)})
            return returned[0] if fn._function.has_aux else returned

        return _Claims(_results(compiled, x, data), function, mismatch)
    result = bound(fn)(x.copy("K"))
    if isinstance(result, tuple) and len(result) == 2:
        return _Claims([("", result[0], first.slopes(*result))], lambda point: bound(fn)(point)[0])
    # Arguments that cannot be data, such as labels that index, are what `static=` would have to name.
    later: list[tuple[Param, Any]] = [*enumerate(args, 1), *kwargs.items()]
    given = {param: _kind(value) for param, value in later}
    choices = [[param for param, kind in given.items() if kind not in data] for data in ("biuf", "f", "")]
    for static in choices[:-1]:
        try:
            return _claims(value_and_grad(fn, static=static), first, args, kwargs)
        except TypeError as error:
            if KEY_ADVICE in str(error):
                raise
    return _claims(value_and_grad(fn, static=choices[-1]), first, args, kwargs)


def _kind(value: Any) -> str:
    try:
        return (value if sparse.is_sparse(value) else numbers(value)).dtype.kind
    except (TypeError, ValueError):
        return "i" if trees.is_container(value) else "O"  # a tree may hold integers that index


def _results(f: Compiled, x: Array, data: Any = None) -> list[tuple[str, Any, Any]]:
    """Those of a call, and each other one that a batch gives. A batch is another program."""
    if np.ndim(value := f.value(x.ravel(), data)):
        return [("", value, f.jacobian(x.ravel(), data).reshape(value.shape + x.shape))]
    value, grad = f(x.ravel(), data)
    one = np.insert(grad, 0, value)
    many = np.column_stack(f.batch(np.tile(x.ravel(), (_COPIES, 1)), data))
    others = [row for row in np.unique(many, axis=0) if not np.allclose(row, one, 64 * np.finfo(grad.dtype).eps, 0)]
    return [("in a batch, " * (row is not one), row[0], row[1:].reshape(x.shape)) for row in [one, *others]]


class _Check:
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
