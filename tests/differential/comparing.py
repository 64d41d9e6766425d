"""One drawn program through every method, on every instruction set, with some techniques off."""

from dataclasses import dataclass
from functools import partial
from random import Random

import numpy as np

from differential.judging import (
    Judge,
    is_infinite,
    jumps,
    may_overflow_by_order,
    picks_among_turned_sines,
    shows_a_zero_by_order,
)
from gradrace import _rust
from gradrace.compiled import compiled_by
from gradrace.compiled.arrays import Columns, floats
from gradrace.conformance import programs
from gradrace.engines._tuned import Tuned

#: What to switch off so that one point runs in vectors with and without machine code, in that alone, or in neither.
EXECUTORS = [["choose"], ["choose", "jit"], ["wide"], ["wide", "jit"]]
#: Rows on each side of the sizes of blocks.
ROWS = [1, 2, 3, 5, 9, 17, 31, 33, 65]
POINTS = 3
#: A Jacobian with more rows takes the plain engine too long.
MOST_OUTPUTS = 130


@dataclass
class Tally:
    programs: int = 0
    numbers: int = 0  # that were compared
    excused: int = 0  # of those, the ones that differ where rounding, or the plain engine's own fault, explains it

    def __add__(self, other):
        return Tally(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))


def draw(seed):
    rng = Random(seed)
    return programs.draw(rng, most_terms=rng.choice([300] * 12 + [1200] * 3 + [5000]))


def settings(seed):
    """An instruction set, the techniques that are off, and threads. The first is what users get."""
    rng = Random(seed)
    yield _rust.ISAS[0], [], 1
    for k, isa in enumerate(_rust.ISAS):
        others = rng.sample(_rust.TECHNIQUES, rng.choice([0, 0, 1, 1, 2, 5]))
        yield isa, sorted({*EXECUTORS[(seed + k) % len(EXECUTORS)], *others}), rng.choice([1] * 7 + [2])


def methods(program, seed):
    """Functions from a compiled program, and the factors that shake it, to all the numbers that a method returns."""
    rng, graph = np.random.default_rng(seed), program.graph
    X, D = (np.array([program.flat(kind, point) for point in range(POINTS)]) for kind in ("input", "data"))
    rows = rng.integers(POINTS, size=rng.choice(ROWS))
    weights = rng.choice([0, 1, 0.5, -2], len(rows))
    v = rng.choice([0, 1, 0.5, -2], graph.output_shape)
    shared = rng.integers(2)
    # The first so many data serve all the rows. A leaf is seldom cut, so some work depends on those alone.
    edges = np.cumsum([0, *(program.numbers(leaf).size for leaf in program.leaves if leaf.kind == "data")])
    n_common, extra = rng.choice(edges), rng.choice(["batch_value", "batch of data"])

    def columns(more):
        return Columns(
            tuple(floats(part, np.dtype(program.dtype)) for part in (D[0, :n_common], wider(D[rows, n_common:], more)))
        )

    def wider(data, more):
        more = more[: len(graph.operands)]
        return np.concatenate([data, np.broadcast_to(more, (*data.shape[:-1], len(more)))], axis=-1)

    def shaken(seeds, more):
        return seeds * np.resize(more[::-1], np.shape(seeds)) if len(more) else seeds

    calls = {
        "value": lambda f, more: [f.value(X[0], wider(D[0], more))],
        "vjp": lambda f, more: f.vjp(X[0], shaken(v, more), wider(D[0], more)),
    }
    if len(graph.outputs) <= MOST_OUTPUTS:
        calls["jacobian"] = lambda f, more: [f.jacobian(X[0], wider(D[0], more))]
    if program.scalar:
        calls["call"] = lambda f, more: f(X[0], wider(D[0], more))
        calls["batch"] = lambda f, more: f.batch(X[rows], wider(D[0] if shared else D[rows], more))
        calls["sum"] = lambda f, more: f.sum(X[0], columns(more), shaken(weights, more))
        if extra == "batch of data":
            calls[extra] = lambda f, more: f.batch(X[0], columns(more))
    if extra == "batch_value" and len(graph.outputs) <= MOST_OUTPUTS:
        calls[extra] = lambda f, more: [f.batch_value(X[0] if shared else X[rows], columns(more))]

    def flat(call):
        return lambda f, more=(): np.concatenate([np.ravel(part) for part in call(f, more)], dtype=float)

    return {name: flat(call) for name, call in calls.items()}


def disagreement(program, seed, tally=None):
    """How `rust-tuned` is wrong on the program, or None. The seed picks the settings, rows, weights and seeds."""
    try:
        graph, tally = program.graph, tally or Tally()
    except ArithmeticError:  # Python's own, on constants alone
        return None
    judges = {
        name: Judge(graph, program.dtype, method, "value" not in name)
        for name, method in methods(program, seed).items()
    }
    if "jacobian" in judges:
        judges["jacobian"].undefined |= np.isnan(judges["value"].plain).any()
    tally.programs += 1
    for isa, off, threads in settings(seed):
        f = compiled_by(partial(Tuned, dtype=program.dtype, threads=threads, isa=isa, off=off), graph, program.dtype)
        for name, judge in judges.items():
            try:
                how = judge.fault(judge.method(f), tally)
                if how and "value" not in name and jumps(program, POINTS):
                    judge.undefined, judge.infinite = True, is_infinite(program, POINTS)
                    how = judge.fault(judge.method(f), Tally())
                if how and (may_overflow_by_order(program, POINTS) or shows_a_zero_by_order(program, POINTS)):
                    how = None
                if how and "value" not in name and picks_among_turned_sines(program, POINTS):
                    how = None
            except KeyboardInterrupt:
                raise
            except BaseException as error:  # a panic, as of the verifier, is no Exception
                how = f"{type(error).__name__}: {error}"
            if how:
                return f"{name} in {program.dtype} on {isa}, without [{', '.join(off)}]: {how}"
    return None
