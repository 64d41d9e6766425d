"""Drawn numpy programs, as users write them: a few lines of whole-array steps that share their operands.

They hold what a graph of drawn scalar ops lacks, and what an optimiser looks for: rows of like ops, matrix products,
and constants beside data beside inputs. A program is its own source text, so a failing one can be pasted and run.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from random import Random
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

import gradrace as gr
from gradrace.conformance.steps import EDGY, KINKED, SMOOTH
from gradrace.tracing.array import apply

#: Lengths on each side of those at which `rust-tuned` changes its code: a vector, a tile of a product, a long sum.
SIZES = [1, 2, 2, 3, 3, 4, 4, 4, 5, 5, 6, 7, 8, 8, 9, 10, 12, 15, 16, 17, 31, 32, 33, 63, 64, 65]
AXES = "nmk"

Numbers = NDArray[np.float64]
#: From a generator, a shape and the dtype's largest exponent to the numbers of an array.
STYLES: dict[str, Callable[[np.random.Generator, tuple[int, ...], int], Any]] = {
    "ordinary": lambda rng, shape, top: rng.uniform(-1, 1, shape),
    "positive": lambda rng, shape, top: rng.uniform(0.5, 1.5, shape),
    "whole": lambda rng, shape, top: rng.integers(-2, 3, shape),
    "sparse": lambda rng, shape, top: rng.uniform(-1, 1, shape) * rng.integers(0, 2, shape),
    "equal": lambda rng, shape, top: np.full(shape, rng.uniform(-1, 1)),
    "exponents": lambda rng, shape, top: rng.uniform(-0.75, 0.75, shape) * top,
    "huge": lambda rng, shape, top: rng.uniform(-1, 1, shape) * 2.0 ** (top * rng.choice([0.3, 0.5, 0.7, 0.99])),
    "tiny": lambda rng, shape, top: rng.uniform(-1, 1, shape) / 2.0 ** (top * rng.choice([0.3, 0.5, 0.7, 0.99])),
}
_MILD = ["ordinary"] * 6 + ["positive"] * 2
_EXACT = ["whole", "sparse", "equal"]
_EXTREME = ["exponents", "huge", "tiny"]


@dataclass(frozen=True)
class Leaf:
    """An argument of a program. Its numbers are drawn from `seed` in one of the `STYLES`."""

    name: str
    axes: str
    kind: str  # input, data or constant
    style: str
    seed: int


@dataclass(frozen=True)
class Line:
    name: str
    axes: str
    template: str
    operands: tuple[str, ...]  # names, each of which may end in `.T`


@dataclass(frozen=True)
class Program:
    """It returns the sum of its results, or all their entries if it is not `scalar`."""

    sizes: Mapping[str, int]
    leaves: tuple[Leaf, ...]
    lines: tuple[Line, ...]
    results: tuple[str, ...]
    scalar: bool
    dtype: str

    def shape(self, leaf: Leaf) -> tuple[int, ...]:
        return tuple(self.sizes[axis] for axis in leaf.axes)

    def numbers(self, leaf: Leaf, point: int = 0) -> Numbers:
        """What a leaf holds at the point of that number. The dtype holds them exactly."""
        rng = np.random.default_rng([leaf.seed, point])
        drawn = STYLES[leaf.style](rng, self.shape(leaf), np.finfo(self.dtype).maxexp)
        return np.asarray(drawn, self.dtype).astype(float)

    def flat(self, kind: str, point: int = 0) -> Numbers:
        """The inputs, or the data, of a point."""
        return np.concatenate([[], *(self.numbers(leaf, point).ravel() for leaf in self.leaves if leaf.kind == kind)])

    @cached_property
    def source(self) -> str:
        lines = [f"{line.name} = {line.template.format(*line.operands)}" for line in self.lines]
        if self.scalar:
            lines.append("return " + " + ".join(f"np.sum({name})" for name in self.results))
        else:
            lines.append(f"return np.concatenate([{', '.join(f'np.ravel({name})' for name in self.results)}])")
        return "\n    ".join([f"def program({', '.join(leaf.name for leaf in self.leaves)}):", *lines])

    @cached_property
    def graph(self) -> gr.Graph:
        names: dict[str, Any] = {"np": np, "scipy": scipy, "gr": gr, "reduce": reduce, "apply": apply}
        exec(self.source, names)

        def fn(x: Any, data: Any = None) -> Any:
            left, arguments = {"input": x, "data": data}, []
            for leaf in self.leaves:
                if leaf.kind == "constant":
                    arguments.append(self.numbers(leaf)[()])
                else:
                    n = math.prod(self.shape(leaf))
                    arguments.append(left[leaf.kind][:n].reshape(self.shape(leaf))[()])
                    left[leaf.kind] = left[leaf.kind][n:]
            return names["program"](*arguments)

        with np.errstate(all="ignore"):
            return gr.trace(fn, len(self.flat("input")), len(self.flat("data")))

    def __str__(self) -> str:
        lines = []
        for leaf in self.leaves:
            numbers = self.numbers(leaf)
            shown = f"np.array({numbers.tolist()})" if numbers.size <= 40 else f"...  # {numbers.shape}, {leaf.style}"
            lines.append(f"{leaf.name} = {shown}  # {leaf.kind}")
        return "\n".join([*lines, self.source])

    def simpler(self) -> Iterator["Program"]:
        """Programs that have one result, line or element less, or plainer leaves."""
        for name in self.results if len(self.results) > 1 else ():
            yield replace(self, results=tuple(other for other in self.results if other != name)).pruned()
        for line in self.lines:
            if line.name not in self.results:
                yield replace(self, results=(line.name,)).pruned()
                leaf = Leaf(line.name, line.axes, "input", "ordinary", 0)
                others = tuple(other for other in self.lines if other != line)
                yield replace(self, leaves=(*self.leaves, leaf), lines=others).pruned()
        for axis, size in self.sizes.items():
            for smaller in sorted({1, size // 2, size - 1} - {0, size}):
                yield replace(self, sizes={**self.sizes, axis: smaller})
        for leaf in self.leaves:
            if leaf.style != "ordinary":
                plain = replace(leaf, style="ordinary")
                yield replace(self, leaves=tuple(plain if other == leaf else other for other in self.leaves))

    def pruned(self) -> "Program":
        """The program without the lines and leaves that no result needs."""
        needed = set(self.results)
        for line in reversed(self.lines):
            if line.name in needed:
                needed.update(operand.removesuffix(".T") for operand in line.operands)
        leaves = tuple(leaf for leaf in self.leaves if leaf.name in needed)
        return replace(self, leaves=leaves, lines=tuple(line for line in self.lines if line.name in needed))


def draw(rng: Random, *, tame: bool = False, most_terms: int = 1200) -> Program:
    """A program none of whose lines has over `most_terms` terms, such as the products in a matrix product.

    A `tame` one is smooth, has ordinary numbers and no data, and returns a scalar: any engine should get it right.
    """
    steps, styles, kinds = SMOOTH, _MILD, ["input", "constant"]
    if not tame:
        steps = rng.choice([SMOOTH, SMOOTH + KINKED, SMOOTH + KINKED + EDGY, SMOOTH[::4] + EDGY])
        styles = rng.choice([_MILD, _MILD, _MILD + _EXACT, _MILD + _EXACT, _MILD[::2] + _EXTREME])
        kinds = [*kinds, "data"]
    draft = _Draft(rng, {axis: rng.choice(SIZES) for axis in AXES}, styles, kinds)
    while draft.sizes["n"] * draft.sizes["m"] > most_terms:
        draft.sizes["n" if draft.sizes["n"] > most_terms else "m"] = rng.choice(SIZES)
    length = rng.randint(1, 7)
    while len(draft.lines) < length:
        draft.add(*rng.choice(steps), most_terms)
    read = {operand.removesuffix(".T") for line in draft.lines for operand in line.operands}
    results = [line.name for line in draft.lines if line.name not in read or rng.random() < 0.2]
    if not tame and len(results) > 1 and rng.random() < 0.1:
        del results[0]  # which leaves dead code
    scalar, dtype = tame or rng.random() < 0.6, "float32" if tame else rng.choice(["float64", "float32"])
    return Program(draft.sizes, tuple(draft.leaves), tuple(draft.lines), tuple(results), scalar, dtype)


class _Draft:
    def __init__(self, rng: Random, sizes: dict[str, int], styles: Sequence[str], kinds: Sequence[str]) -> None:
        self.rng, self.sizes, self.styles, self.kinds = rng, sizes, styles, kinds
        self.leaves: list[Leaf] = []
        self.lines: list[Line] = []

    def add(self, signature: str, template: str, most_terms: int) -> None:
        """Appends a step, unless it would be too large. Most steps use the same two axes, and so share operands."""
        letters = sorted(set(signature) - set(",->"))
        axes = {letter: self.rng.choice("nnnmmk") for letter in letters}
        if math.prod(self.sizes[axis] for axis in axes.values()) <= most_terms:
            wanted, made = signature.translate(str.maketrans(axes)).split("->")
            operands = tuple(map(self.operand, wanted.split(",")))
            self.lines.append(Line(f"t{len(self.lines)}", made, template, operands))

    def operand(self, axes: str) -> str:
        known: list[Leaf | Line] = [*self.leaves, *self.lines, *self.lines]
        fitting = [one.name for one in known if one.axes == axes] * 2
        fitting += [f"{one.name}.T" for one in known if len(axes) == 2 and one.axes == axes[::-1]]
        if fitting and self.rng.random() < 0.75:
            return self.rng.choice(fitting)
        # The first vector is an input, so that there is nearly always something to differentiate.
        first = len(axes) < 2 and all(leaf.kind != "input" for leaf in self.leaves)
        kind = "input" if first else self.rng.choice(self.kinds)
        name = f"{'svA'[len(axes)]}{len(self.leaves)}"
        self.leaves.append(Leaf(name, axes, kind, self.rng.choice(self.styles), self.rng.getrandbits(32)))
        return name
