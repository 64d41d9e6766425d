"""`rust-tuned` for the whole library: data, sums over rows, values alone, and Jacobians.

A *goal* is what a program computes: "gradient", "weighted", "values", "pullback" or "tangents", which `Goal` in the
crate's runtime/program.rs defines. Each is compiled when it is first called for. A *seed* is the vector by which a
Jacobian is multiplied, so one with a single 1 gives a row of it backwards, or a column forwards.
"""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from threading import Thread
from typing import Any

import numpy as np

import gradrace._rust as native
from gradrace import Graph
from gradrace.compiled.arrays import unit
from gradrace.compiled.backend import Floats, Parts
from gradrace.graph.transforms import decompose, decompositions, jvp

#: The most numbers in one table of seeds.
MOST_SEEDS = 2**21
#: This many seeds run side by side for about the price of one.
FEW_SEEDS = 32
#: A graph with more operands takes about a second to compile, or longer.
LARGE = 2**21


def program(graph: Graph, dtype: str, threads: int, isa: str, off: list[str], goal: str) -> native.Program:
    """The crate gets the graph that it runs, and what it needs to run a point again with care after a NaN."""
    fast = decompose(jvp(graph) if goal == "tangents" else graph, dtype, native.OPS)
    original = decompose(graph, dtype, native.OPS) if goal == "tangents" else fast
    rules = decompositions(original, dtype, native.CAREFUL_OPS)
    return native.tuned(fast, None if original is fast else original, rules, dtype, threads, isa, off, goal)


def interruptibly(work: Callable[..., Any], *args: Any) -> Any:
    """Native work on a thread of its own, so that Ctrl-C ends the wait for it. The thread then finishes unheeded."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(work(*args))
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=run, daemon=True).start()
    return outcome.result()


class LargeProgram:
    """A `native.Program` that Ctrl-C can interrupt while it compiles, as it does on the first call of each kind."""

    def __init__(self, *args: Any) -> None:
        self.program: native.Program = interruptibly(program, *args)
        self.has_run = False

    def one(self, *parts: Floats) -> Any:
        results = self.program.one(*parts) if self.has_run else interruptibly(self.program.one, *parts)
        self.has_run = True
        return results

    def many(self, n: int, *parts: Floats) -> Any:
        interruptibly(self.program.prepare, n, *parts)
        return self.program.many(n, *parts)

    def total(self, n: int, *parts: Floats) -> Any:
        interruptibly(self.program.prepare, n, *parts)
        return self.program.total(n, *parts)


class Tuned:
    """A `gradrace.compiled.backend.Native`, which describes the methods."""

    native_batch, chunk, settings, is_native = True, None, None, True

    def __init__(self, graph: Graph, dtype: str, threads: int, isa: str, off: list[str]) -> None:
        self.n_inputs, self.n_outputs, self._isa = graph.n_inputs, len(graph.outputs), isa
        large = len(graph.operands) > LARGE
        self._compile = partial(LargeProgram if large else program, graph, dtype, threads, isa, off)
        self.in_float64 = partial(Tuned, dtype="float64", threads=threads, isa=isa, off=off)
        self._programs: dict[str, Any] = {}
        plain = None if graph.n_data or graph.output_shape else self.goal("gradient")
        self.direct = None if large else plain

    def goal(self, name: str) -> Any:
        if name not in self._programs:
            self._programs[name] = self._compile(name)
        return self._programs[name]

    def values_program(self) -> native.Program | None:
        return found if isinstance(found := self.goal("values"), native.Program) else None

    def gradient(self, x: Floats, *data: Floats) -> tuple[float, Floats]:
        values, grad = (compiled := self.goal("gradient")).one(x, *data)
        self.direct = None if isinstance(compiled, LargeProgram) else compiled
        return values.item(), grad

    def gradients(self, n: int, x: Floats, data: Parts) -> tuple[Floats, Floats]:
        if self.direct and x.ndim == 2 and not any(part.shape[-1] for part in data):
            return self.direct.batch(x)
        values, grads = self.goal("gradient").many(n, x, *data)
        return values.reshape(n), grads

    def many_values(self, n: int, x: Floats, data: Parts) -> Floats:
        return self.goal("values").many(n, x, *data)[0]

    def total(self, x: Floats, n: int, data: Parts, weights: Floats) -> tuple[float, Floats]:
        sums = self.goal("weighted").total(n, x, *data, weights)
        with np.errstate(over="ignore"):
            return float(sums[0]), sums[1:].astype(x.dtype)

    def values(self, x: Floats, *data: Floats) -> Floats:
        return self.goal("values").one(x, *data)[0]

    def pullback(self, x: Floats, data: Floats, seeds: Floats) -> tuple[Floats, Floats]:
        return self.goal("pullback").one(x, data, seeds)

    def pullbacks(self, n: int, x: Floats, data: Parts, seeds: Floats) -> Floats:
        return self.goal("pullback").many(n, x, *data, seeds)[1]

    def columns(self, n: int, x: Floats, data: Parts, seeds: Floats) -> Floats:
        return self.goal("tangents").many(n, x, *data, seeds)[0]

    def jacobian(self, x: Floats, data: Floats) -> Floats:
        """The seeds run as a batch, one in each lane of a vector."""
        m, n = self.n_outputs, len(x)
        if m == 1 or n == 0:
            return self.pullback(x, data, np.ones(m, x.dtype))[1].reshape(1, n).repeat(m, axis=0)
        if not self._is_tall() and m * m <= MOST_SEEDS:  # one batch, whose result is the Jacobian with no copy
            return self.pullbacks(m, x, (data,), np.eye(m, dtype=x.dtype))
        lines, sweeps = self._lines(jacobian := np.empty((m, n), x.dtype))
        step = max(64, MOST_SEEDS // len(lines) // 64 * 64)
        for start in range(0, len(lines), step):
            seeds = np.eye(min(step, len(lines) - start), len(lines), start, x.dtype)
            lines[start : start + step] = sweeps(len(seeds), x, (data,), seeds)
        return jacobian

    def jacobians(self, n: int, x: Floats, data: Parts) -> Floats:
        """Each lane takes a point, unless the points are too few to fill the lanes and the seeds are more."""
        lines, sweeps = self._lines(jacobians := np.empty((n, self.n_outputs, self.n_inputs), x.dtype))
        if n < min(FEW_SEEDS, lines.shape[1]):
            for i in range(n):
                point, *row = (part[i] if part.ndim == 2 else part for part in (x, *data))
                jacobians[i] = self.jacobian(point, np.concatenate(row))
        elif jacobians.size:
            for k in range(n_seeds := lines.shape[1]):
                lines[:, k] = sweeps(n, x, data, unit(n_seeds, k, x.dtype))
        return jacobians

    def objective(self, data: Parts, many: bool) -> native.Objective:
        return self._objective("in lanes" if many else "alone", ["gradient"], 1, data)

    def summed(self, n: int, data: Parts, weights: Floats) -> native.Objective:
        return self._objective("sum", ["weighted"], n, (*data, weights))

    def residuals(self, n: int | None, data: Parts) -> native.Objective:
        if n is not None:
            return self._objective("each row", ["gradient" if self.n_outputs == 1 else "pullback"], n, data)
        if self._is_tall() and self.n_inputs:
            return self._objective("forward", ["values", "tangents"], 1, data)
        return self._objective("backward", ["pullback"], 1, data)

    def _objective(self, form: str, goals: list[str], n: int, data: Parts) -> native.Objective:
        programs = [found.program if isinstance(found, LargeProgram) else found for found in map(self.goal, goals)]
        return native.Objective.of_programs(form, programs, self._isa, self.n_inputs, n, *data)

    def _is_tall(self) -> bool:
        """Whether the Jacobian goes forward, as the outputs are many and more than the inputs."""
        return self.n_outputs > max(self.n_inputs, FEW_SEEDS)

    def _lines(self, jacobians: Floats) -> tuple[Floats, Callable[[int, Floats, Parts, Floats], Floats]]:
        """A view of the Jacobians in which each seed has a row, and the method that computes such rows."""
        return (jacobians.mT, self.columns) if self._is_tall() else (jacobians, self.pullbacks)
