"""A fit: its starts, bounds and options, checked, and what the optimiser finds as scipy's `OptimizeResult`."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gradrace._rust import Objective
from gradrace.compiled.backend import Floats
from gradrace.compiled.bounds import Box
from gradrace.tracing.nesting import never_nests

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

Options = Mapping[str, Any] | None

#: Decorates the methods that fit.
never_traced = never_nests("it takes as many steps as it needs, so write a fixed number of them with gr.grad")


class Method(NamedTuple):
    name: str
    of_residuals: bool
    is_batch: bool


MINIMIZE, BATCH_MINIMIZE = Method("minimize", False, False), Method("batch_minimize", False, True)
LEAST_SQUARES, BATCH_LEAST_SQUARES = Method("least_squares", True, False), Method("batch_least_squares", True, True)

#: The most numbers in a Jacobian, or in a square of the inputs.
MOST_ENTRIES = 100_000_000
_MOST_STEPS = 2**62
#: The options of each optimiser, with their defaults. An option whose default is an integer is a count.
_LBFGS = {"ftol": 2.220446049250313e-09, "gtol": 1e-5, "maxiter": 15_000, "maxfun": 15_000, "maxcor": 10, "maxls": 20}
_MARQUARDT = {"ftol": 1e-9, "gtol": 1e-12, "xtol": 1e-15, "maxiter": _MOST_STEPS, "max_nfev": 5_000}


class _Reason(NamedTuple):
    #: As scipy has them for `minimize`, and for `least_squares`.
    statuses: tuple[int, int]
    message: str


_REASONS = {
    "Gradient": _Reason((0, 1), "converged: the gradient is within gtol"),
    "Value": _Reason((0, 2), "converged: what is left to gain is within ftol"),
    "Step": _Reason((0, 3), "converged: the step is within xtol"),
    "Rounding": _Reason((0, 2), "converged as far as the function's rounding allows"),
    "Iterations": _Reason((1, 0), "not converged: it has reached the limit on iterations"),
    "Evaluations": _Reason((1, 0), "not converged: it has reached the limit on evaluations"),
    "Stalled": _Reason(
        (2, -1),
        "not converged: the value has stopped falling, yet this is no smooth minimum. The function may have a kink "
        "or a plateau here, or be badly scaled: try a lower ftol, or another start",
    ),
    "Blocked": _Reason(
        (2, -1),
        "not converged: the function or its slope is NaN or infinite just beyond this point. It may have no "
        "minimum, or need bounds",
    ),
    "Undefined": _Reason((3, -2), "not started: the function or its slope is NaN or infinite at the start"),
}


class Fitting:
    """`starts` has a row for each start, in the function's dtype. `name` gives an input's name, from its number."""

    def __init__(self, method: Method, starts: Floats, box: Box, options: Options, name: Callable[[int], str]) -> None:
        self.method, self._dtype, self._options = method, starts.dtype, _options(method, options)
        if not (finite := np.isfinite(starts)).all():
            row, k = np.argwhere(~finite)[0]
            where = f" in start {row}" * method.is_batch
            raise ValueError(f"a start must be finite in {starts.dtype}, and {name(k)} is {starts[row, k]}{where}")
        lower, upper = box
        if not (ordered := (lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all():
            k = int(ordered.argmin())
            how = "are crossed" if lower[k] > upper[k] else "hold no number"
            raise ValueError(f"the bounds of {name(k)} {how}: the lower is {lower[k]}, and the upper {upper[k]}")
        self._box = _in_float32(lower, upper) if starts.dtype == np.float32 else box
        self._starts = np.minimum(np.maximum(starts, self._box[0]), self._box[1])

    def check_size(self, n_residuals: int) -> None:
        n = self._starts.shape[1]
        if not n_residuals:
            raise ValueError(f"f.{self.method.name} needs some residuals, and the data have no rows")
        if max(n_residuals, n) * n > MOST_ENTRIES:
            raise ValueError(
                f"f.{self.method.name} keeps matrices of at most {MOST_ENTRIES:,} numbers, and this fit has "
                f"{n_residuals:,} residuals of {n:,} inputs: give the sum of their squares to f.minimize"
            )

    def run(self, objective: Objective) -> "OptimizeResult":
        from scipy.optimize import OptimizeResult  # which takes long to import

        method, single = self.method, self._dtype == np.float32
        x, values, slopes, nit, nfev, names = objective.fit(
            method.of_residuals, self._starts, self._box, single, self._options
        )
        reasons = [_REASONS[name] for name in names]
        told: dict[str, list[Any]] = {
            "message": [reason.message for reason in reasons],
            "success": [reason.statuses[0] == 0 for reason in reasons],
            "status": [reason.statuses[method.of_residuals] for reason in reasons],
            "nit": nit,
            "nfev": nfev,
            "njev": nfev,
        }
        found = self._of_residuals(x, values, slopes) if method.of_residuals else {"fun": values[:, 0], "jac": slopes}
        found["x"] = x
        if single:
            with np.errstate(over="ignore"):
                found |= {key: found[key].astype(self._dtype) for key in ("x", "jac")}
        if method.is_batch:
            kinds = {"message": object, "success": bool}
            return OptimizeResult({key: np.array(row, kinds.get(key, int)) for key, row in told.items()} | found)
        first = {key: rows[0] if rows.ndim > 1 else rows.item() for key, rows in found.items()}
        return OptimizeResult({key: rows[0] for key, rows in told.items()} | first)

    def _of_residuals(self, x: Floats, residuals: Floats, slopes: Floats) -> dict[str, Any]:
        columns, (lower, upper) = slopes.reshape(*x.shape, residuals.shape[1]), self._box
        with np.errstate(all="ignore"):
            grad, cost = np.einsum("kim,km->ki", columns, residuals), 0.5 * np.einsum("km,km->k", residuals, residuals)
        held = ((x <= lower) & (grad > 0)) | ((x >= upper) & (grad < 0)) | (lower == upper)
        return {
            "cost": cost,
            "fun": residuals,
            "jac": columns.swapaxes(1, 2),
            "grad": grad,
            "optimality": np.where(held, 0, np.abs(grad)).max(axis=1, initial=0),
            "active_mask": np.where(x <= lower, -1, x >= upper),
        }


def _options(method: Method, given: Options) -> dict[str, Any]:
    """The checked options, filled out with every key that the native optimisers read."""
    options: dict[str, Any] = dict(_MARQUARDT if method.of_residuals else _LBFGS)
    if not isinstance(given, Mapping | None):
        raise TypeError(f"options must be a dict, such as {{'maxiter': 100}}, not {type(given).__name__}")
    for key, value in (given or {}).items():
        if key not in options:
            raise ValueError(f"f.{method.name} has no option {key!r}: it has {', '.join(options)}")
        if value is None:
            continue
        is_count, least = type(options[key]) is int, int(key not in ("maxiter", "ftol", "gtol", "xtol"))
        number = min(float(value), _MOST_STEPS) if isinstance(value, Real) and type(value) is not bool else np.nan
        if not number >= least or (is_count and number % 1):
            raise ValueError(f"{key} must be a {'whole ' * is_count}number of at least {least}, not {value!r}")
        options[key] = int(number) if is_count else number
    return _LBFGS | {"xtol": 0.0, "maxfun": options.pop("max_nfev", None)} | options


def _in_float32(lower: Floats, upper: Floats) -> Box:
    """The bounds, rounded inwards to float32. Where no float32 lies between them, both become the nearest one."""
    most = np.finfo(np.float32).max
    low, high = (np.where(np.isinf(side), side, side.clip(-most, most)).astype(np.float32) for side in (lower, upper))
    with np.errstate(over="ignore"):
        inner_low = np.where(low < lower, np.nextafter(low, np.float32(np.inf)), low)
        inner_high = np.where(high > upper, np.nextafter(high, np.float32(-np.inf)), high)
    fits = inner_low <= inner_high
    return np.where(fits, inner_low, low).astype(float), np.where(fits, inner_high, low).astype(float)
