"""Where a user's own graph is timed and checked.

Their points are not chosen as ours are: float32 may not hold them, and they may lie at an optimum or on a kink.
"""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import gradrace as gr
from gradrace.compiled import lowering
from gradrace.conformance.accuracy import TOLERANCE, relative_error
from gradrace.errors import InputError
from gradrace.race import problem
from gradrace.race.gradient_check import WHEN, fault, worst
from gradrace.race.own import Own
from gradrace.race.protocol import N_CHECKS, Inputs
from gradrace.runs.privacy import anonymous
from gradrace.runs.results import Cell
from gradrace.runs.timing import Check
from gradrace.tables.npz import not_finite
from gradrace.tracing.untraced import evaluate

if TYPE_CHECKING:
    from gradrace.conformance.oracle import Answer

CENTRE, RADIUS = 1.0, 0.5  # of the default points
NUDGE = 2**-6  # from a lone point to the neighbour at which it is also checked
MARGIN = 100  # how many times the oracle's own rounding an engine's may be
SCREENED_OPS = 2**26  # the work spent in looking for a point at which the function is not finite

_DIGITS = {"float64": 15, "float32": 6}
_RULES = {op: partial(evaluate, op) for op in gr.OPS}


@dataclass(frozen=True)
class Rows(Inputs):
    """Hands out the user's rows in turn. A row holds a point, then its data if each point has its own."""

    points: NDArray[np.float64] | None  # None draws them
    data: NDArray[np.float64] | None
    dealt: list[int] = field(default_factory=lambda: [0])  # how many so far, in a list as the class is frozen

    @property
    def width(self) -> int:
        return len(self.centre) + (0 if self.data is None else self.data.shape[1])

    @property
    def count(self) -> int:
        return max((len(table) for table in (self.points, self.data) if table is not None), default=0)

    def draw(self, rng: np.random.Generator, n: int, dtype: str) -> NDArray[Any]:
        self.dealt[0] += n
        return self.at(rng, np.arange(self.dealt[0] - n, self.dealt[0])).astype(dtype, copy=False)

    def at(self, rng: np.random.Generator, rows: NDArray[Any]) -> NDArray[np.float64]:
        given = [table[rows % len(table)] for table in (self.points, self.data) if table is not None]
        return np.hstack([super().draw(rng, len(rows), "float64")] * (self.points is None) + given)


class OwnProblem:
    """Making one raises an InputError if the function is not finite at its points."""

    def __init__(self, own: Own, seed: int) -> None:
        self.own, self.graph, self.trace_s, self.plain = own, own.graph, own.trace_s, lowering.plain(own.graph)
        #: The data, if one row serves all points.
        self.shared = own.data[0] if own.data is not None and len(own.data) == 1 else None
        each = own.data if self.shared is None else None
        self.inputs = Rows(np.full(own.graph.n_inputs, CENTRE), RADIUS, own.points, each)
        self._answers: dict[str, list[Answer]] = {}
        self._noise: dict[tuple[str, int], tuple[float, float]] = {}

        rng, count = np.random.default_rng(seed), self.inputs.count
        rows = np.resize(rng.permutation(max(1, count)), N_CHECKS)
        self.checks = self.inputs.at(rng, rows)
        if own.points is not None:
            self._screen(rng)
        for row, point in zip(rows.tolist(), self.checks, strict=True):
            self._require_finite(point, row)
        if (self.checks == self.checks[0]).all():  # so an engine that repeats one answer would pass
            near, n = self.checks[-1].copy(), own.graph.n_inputs
            near[:n] += NUDGE * rng.uniform(0.5, 1, n) * np.where(near[:n], near[:n], 1)
            if not self._not_finite(near):
                self.checks[-1] = near

    def on(self, graph: gr.Graph) -> "OwnProblem":
        """The same points, on another trace of the function."""
        other = copy.copy(self)
        other.graph, other.plain, other._answers, other._noise = graph, lowering.plain(graph), {}, {}
        return other

    def _distinct(self, checks: Iterable[int]) -> list[int]:
        return list({self.checks[k].tobytes(): k for k in checks}.values())

    def compared_with_function(self) -> dict[str, Any] | None:
        """The oracle's values of the graph against the function's untraced, as docs/results.md has it."""
        if self.own.untraced is None:
            return None
        status, errors = "same", []
        for k in self._distinct(range(N_CHECKS)):
            want = self.answers("float64")[k].value
            try:
                got = self.own.untraced(*np.split(self._whole(self.checks)[k].copy(), [self.graph.n_inputs]))
            except InputError as error:
                return {"status": "raised", "reason": anonymous(str(error))}
            errors.append(relative_error(got, want))
            if errors[-1] > TOLERANCE["float64"]:
                status = "close"
                # The function may round to float32 on the way, which a trace does not.
                if not any(abs(got - want) <= MARGIN * self.noise(dtype, k)[0] for dtype in _DIGITS):
                    return {"status": "differs", "reason": f"{want:.15g} traced, and {got:.15g} untraced"}
        return {"status": status, "points": len(errors), "error": worst(errors), "graph_hash": self.graph.digest}

    def _whole(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        """Rows as the plain graph takes them."""
        return rows if self.shared is None else np.hstack([rows, np.tile(self.shared, (len(rows), 1))])

    def _screen(self, rng: np.random.Generator) -> None:
        """Refuses a point where the function is not finite. A fast engine looks for one, and the oracle confirms it."""
        most = max(1, SCREENED_OPS // (self.own.size + 8 * self.plain.n_inputs))
        points = self.inputs.at(rng, np.arange(min(self.inputs.count, most)))
        values, grads = gr.compile(self.plain).batch(self._whole(points))
        finite = np.isfinite(values) & np.isfinite(grads[:, : self.graph.n_inputs]).all(axis=1)
        if not finite.all():
            self._require_finite(points[finite.argmin()], int(finite.argmin()))

    def _not_finite(self, point: NDArray[np.float64]) -> str | None:
        """What is not finite there, if anything. Floats go first, as the oracle misses an overflow or is slow on it."""
        whole = self._whole(point[None])
        with np.errstate(all="ignore"):
            value = float(self.plain.interpret(_RULES, whole[0].tolist()))
        if not math.isfinite(value):
            return f"its value is {value}"
        (answer,) = problem.answers(self.plain, whole)
        bad = [k for k, slope in enumerate(answer.grad[: self.graph.n_inputs]) if not math.isfinite(slope)]
        return f"its derivative by x[{bad[0]}] is {answer.grad[bad[0]]}" if bad else None

    def _require_finite(self, point: NDArray[np.float64], row: int) -> None:
        if how := self._not_finite(point):
            if holes := not_finite(self.own.arguments.arrays if self.own.arguments else {}):
                how += f"; in its --data, {holes[0]}"
            if self.own.points is None:
                raise InputError(
                    f"{self.own.name} is not finite at the default points, from {CENTRE - RADIUS} to "
                    f"{CENTRE + RADIUS} ({how}): give points of its domain with --points FILE"
                )
            if not self.own.points_file:
                raise InputError(f"{self.own.name} is not finite at the start that its --data has: {how}")
            raise InputError(f"{self.own.name} is not finite at row {row + 1} of its --points: {how}")

    def _rounded(self, dtype: str) -> NDArray[np.float64]:
        """The check points as an engine gets them."""
        with np.errstate(over="ignore"):
            return self._whole(self.checks).astype(dtype).astype(float)

    def answers(self, dtype: str) -> list["Answer"]:
        if dtype not in self._answers:
            self._answers[dtype] = [problem.answers(self.plain, point[None])[0] for point in self._rounded(dtype)]
        return self._answers[dtype]

    def noise(self, dtype: str, k: int) -> tuple[float, float]:
        """How far rounding alone moves the value and the gradient at a check point.

        The oracle runs at the dtype's precision, one ulp to either side of the point. Data that are whole numbers stay,
        and equal data move alike: a test such as `y == 1` would flip otherwise, and the jump would excuse any error.
        """
        from gradrace.conformance import oracle

        if (dtype, k) not in self._noise:
            point, exact = self._rounded(dtype)[k], self.answers(dtype)[k]
            n, limits = self.graph.n_inputs, np.finfo(dtype)
            step = np.where(point, float(limits.eps) * point, float(limits.tiny))
            step *= np.random.default_rng(0).choice((-1, 1), len(point))
            data, first, which = np.unique(point[n:], return_index=True, return_inverse=True)
            step[n:] = np.where(data == np.floor(data), 0, step[n:][first])[which]
            value, grad = [0.0], [float(limits.eps) * max(oracle.magnitudes(self.plain, point.tolist())[:n])]
            for near in (point + step, point - step):
                rough = oracle.evaluate(self.plain, near.tolist(), _DIGITS[dtype])
                value.append(relative_error(rough.value, exact.value, scale=1.0))
                grad.append(relative_error(rough.grad[:n], exact.grad[:n], scale=1.0))
            self._noise[dtype, k] = max(filter(math.isfinite, value)), max(filter(math.isfinite, grad), default=0.0)
        return self._noise[dtype, k]

    def record_accuracy(self, cell: Cell, checks: Sequence[Check]) -> int:
        """Sets the status, and returns the number of points at which the gradient is proved.

        A zero gradient, or an error that rounding explains, is neither a fault nor a proof.
        """
        cell.tolerance = tolerance = TOLERANCE[cell.dtype]
        limits = np.finfo(cell.dtype)
        smallest = float(limits.tiny) / tolerance
        errors: dict[str, list[float]] = {"gradient": [], "value": []}
        faults, doubt, proved = [], "", []
        for k, value, grad in checks:
            answer = self.answers(cell.dtype)[k]
            true_grad = answer.grad[: self.graph.n_inputs]
            if not np.all(np.abs([answer.value, *true_grad]) <= float(limits.max)):
                doubt = f"the true result is not finite in {cell.dtype}"
                continue
            pairs: list[tuple[str, Any, Any]] = [("gradient", grad, true_grad), ("value", value, answer.value)]
            for what, got, want in pairs:
                error, difference = relative_error(got, want), relative_error(got, want, scale=1.0)
                flat = what == "gradient" and max(map(abs, want)) < smallest
                if error <= tolerance and not flat:
                    proved += [k] * (what == "gradient")
                    errors[what].append(error)
                elif difference <= smallest or difference <= MARGIN * self.noise(cell.dtype, k)[what == "gradient"]:
                    doubt = f"the true {what} is zero, on a kink or lost to rounding in {cell.dtype}"
                else:
                    errors[what].append(error)
                    faults.append(fault(what, error, WHEN[k], tolerance))
        cell.error, cell.value_error = worst(errors["gradient"]), worst(errors["value"])
        if faults:
            cell.status, cell.reason = "wrong", faults[0]
        elif all(errors.values()):
            cell.status = "ok"
        else:
            cell.status, cell.reason = "unverified", f"at the check points {doubt}; try other --points"
        return len(self._distinct(proved))
