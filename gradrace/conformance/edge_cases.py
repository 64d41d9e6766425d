"""The semantics of the ops where libraries disagree, as literal values. docs/library.md gives the rules."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import inf, isnan, nan
from typing import Any

import numpy as np

import gradrace as gr
from gradrace.conformance.further_cases import FURTHER_CASES, Row
from gradrace.conformance.packing import Pack, later_ops
from gradrace.graph.ops import ARITY, further_ops
from gradrace.tracing.array import apply

ULP = 8


@dataclass(frozen=True)
class Case:
    formula: str
    fn: Callable[[Any], Any]
    x: tuple[float, ...]
    value: float
    grad: tuple[float, ...] | None  # None where any gradient will do

    @property
    def name(self) -> str:
        return f"{self.formula} at {', '.join(f'{v:.7g}' if 0 < abs(v - 1) < 1e-5 else f'{v:g}' for v in self.x)}"

    @cached_property
    def graph(self) -> gr.Graph:
        return gr.trace(self.fn, len(self.x))


def _doubled_twice(x: Any) -> Any:
    b = x[0] + x[0]
    return b + b


def _with_unused_log(x: Any) -> Any:
    gr.log(x[0])
    return 2 * x[0]


def _guarded_softmax(x: Any) -> Any:
    return gr.where(x[0] > 0, gr.softmax([gr.log(x[0]), x[0]])[0], x[0])


def _nested_logsumexp(x: Any) -> Any:
    return gr.logsumexp([x[0], gr.logsumexp(x[1:])])


_FORMULAS: dict[str, Callable[[Any], Any]] = {
    **{f"{op}({'x, y' if n == 2 else 'x'})": lambda x, op=op: apply(op, *x) for op, n in ARITY.items()},
    **{f"x**{p}": lambda x, p=p: x[0] ** p for p in (0, 0.5, 1, 2, -3)},
    "x**y": lambda x: x[0] ** x[1],
    "1/x": lambda x: 1 / x[0],
    "x*x": lambda x: x[0] * x[0],
    "x*y": lambda x: x[0] * x[1],
    "b = x + x; b + b": _doubled_twice,
    "(x > 1) * x": lambda x: (x[0] > 1) * x[0],
    "sqrt(x > 1)": lambda x: gr.sqrt(x[0] > 1),
    "where(x > 0, sqrt(x), 0)": lambda x: gr.where(x[0] > 0, gr.sqrt(x[0]), 0),
    "sqrt(where(x > 0, x, 0))": lambda x: gr.sqrt(gr.where(x[0] > 0, x[0], 0)),
    "sqrt(maximum(x, 0))": lambda x: gr.sqrt(gr.maximum(x[0], 0)),
    "sqrt(floor(x))": lambda x: gr.sqrt(apply("floor", x[0])),
    "stop_gradient(sqrt(x)) + x": lambda x: apply("stop_gradient", gr.sqrt(x[0])) + x[0],
    "sqrt(stop_gradient(x))": lambda x: gr.sqrt(apply("stop_gradient", x[0])),
    "floor(sqrt(x) + 0.5)": lambda x: apply("floor", gr.sqrt(x[0]) + 0.5),
    "amax(sqrt(x), 1, 2)": lambda x: apply("amax", gr.sqrt(x[0]), 1, 2),
    "safe_dot(x > 1, 2; y, 3)": lambda x: apply("safe_dot", x[0] > 1, 2, x[1], 3),
    "0 * sqrt(x)": lambda x: 0 * gr.sqrt(x[0]),
    "log(x); 2 * x": _with_unused_log,
    "softmax(x)[0]": lambda x: gr.softmax(x)[0],
    "where(x > 0, softmax(log(x), x)[0], x)": _guarded_softmax,
    "logsumexp(x[0], logsumexp(x[1:]))": _nested_logsumexp,
    "a constant": lambda x: 2.5,
    "x": lambda x: x[0],
}

_TABLE: list[Row] = [
    # IEEE results, never an exception.
    ("log(x)", (-1,), nan, None),
    ("log(x)", (0,), -inf, (inf,)),
    ("log1p(x)", (-1,), -inf, (inf,)),
    ("sqrt(x)", (-1,), nan, None),
    ("sin(x)", (inf,), nan, None),
    ("1/x", (0,), inf, (-inf,)),
    ("exp(x)", (1000,), inf, (inf,)),
    ("x**0.5", (-1,), nan, None),
    # No op overflows where its result is finite.
    ("softplus(x)", (1000,), 1000, (1,)),
    ("sigmoid(x)", (-1000,), 0, (0,)),
    ("tanh(x)", (1000,), 1, (0,)),
    ("softmax(x)[0]", (-1e30, -1e30), 0.5, (0.25, -0.25)),
    ("logsumexp(x)", (1024, 0), 1024, (1, 0)),
    # A large angle is reduced exactly.
    ("sin(x)", (1e10,), -0.4875060250875107, (0.873119622676856,)),
    ("cos(x)", (1e10,), 0.873119622676856, (0.4875060250875107,)),
    # Smooth functions have no kink.
    ("softplus(x)", (0,), 0.6931471805599453, (0.5,)),
    ("sigmoid(x)", (0,), 0.5, (0.25,)),
    # Tails keep their relative accuracy.
    ("sigmoid(x)", (40,), 1, (4.248354255291589e-18,)),
    ("sigmoid(x)", (-100,), 3.720075976020836e-44, (3.720075976020836e-44,)),
    ("softplus(x)", (-40,), 4.248354255291589e-18, (4.248354255291589e-18,)),
    ("expm1(x)", (-40,), -1, (4.248354255291589e-18,)),
    ("tanh(x)", (20,), 1, (1.6993417021166355e-17,)),
    ("erf(x)", (8,), 1, (1.8097067968559843e-28,)),
    ("erfc(x)", (8,), 1.1224297172982926e-29, (-1.8097067968559843e-28,)),
    ("logsumexp(x)", (0, -40), 4.248354255291589e-18, (1, 4.248354255291589e-18)),
    # Subnormals are kept.
    ("x*y", (5e-324, 4), 2e-323, (4, 5e-324)),
    ("exp(x)", (-740,), 4.2e-322, (4.2e-322,)),
    # Kinks take the middle.
    ("abs(x)", (0,), 0, (0,)),
    ("maximum(x, y)", (2, 2), 2, (0.5, 0.5)),
    ("minimum(x, y)", (2, 2), 2, (0.5, 0.5)),
    # A branch not taken adds nothing, nor does a node that the output does not use.
    ("where(x > 0, sqrt(x), 0)", (-1,), 0, (0,)),
    ("where(x > 0, softmax(log(x), x)[0], x)", (-1,), -1, (1,)),
    ("sqrt(where(x > 0, x, 0))", (-1,), 0, (0,)),
    ("sqrt(maximum(x, 0))", (-1,), 0, (0,)),
    ("0 * sqrt(x)", (0,), 0, (0,)),
    ("log(x); 2 * x", (0,), 0, (2,)),
    # x**y has no x term when y is 0, and no y term when x is 0 and y >= 0.
    ("x**0", (0,), 1, (0,)),
    ("x**0.5", (0,), 0, (inf,)),
    ("x**1", (0,), 0, (1,)),
    ("x**2", (0,), 0, (0,)),
    ("x**-3", (-2,), -0.125, (-0.1875,)),
    ("x**y", (-2, 3), -8, None),
    ("x**y", (0, 1), 0, (1, 0)),
    ("x**y", (0, 0), 1, (0, 0)),
    # A masked entry gets a zero.
    ("logsumexp(x)", (0, -inf), 0, (1, 0)),
    ("logsumexp(x[0], logsumexp(x[1:]))", (0, -inf, -inf), 0, (1, 0, 0)),
    ("softmax(x)[0]", (0, -inf), 1, (0, 0)),
    # A comparison is 0 or 1, with no gradient.
    ("(x > 1) * x", (3,), 3, (1,)),
    ("sqrt(x > 1)", (0,), 0, (0,)),
    # A NaN is kept.
    ("maximum(x, y)", (nan, 1), nan, None),
    ("maximum(x, y)", (1, nan), nan, None),
    ("minimum(x, y)", (nan, 1), nan, None),
    ("minimum(x, y)", (1, nan), nan, None),
    ("logsumexp(x)", (1, nan), nan, None),
    ("erf(x)", (nan,), nan, None),
    ("softplus(x)", (nan,), nan, None),
    # A repeated operand counts each time, and zeros are no special case.
    ("x*x", (3,), 9, (6,)),
    ("b = x + x; b + b", (1,), 4, (4,)),
    ("x*y", (0, 1), 0, (1, 0)),
    # Degenerate graphs work.
    ("a constant", (1,), 2.5, (0,)),
    ("x", (3, 4), 3, (1, 0)),
    # Neither of these passes a slope, whatever is before or after it. `floor` is exact.
    ("stop_gradient(sqrt(x)) + x", (0,), 0, (1,)),
    ("sqrt(stop_gradient(x))", (0,), 0, (0,)),
    ("floor(sqrt(x) + 0.5)", (0,), 0, (0,)),
    ("sqrt(floor(x))", (0.5,), 0, (0,)),
    ("floor(x)", (-1e-30,), -1, (0,)),
    ("floor(x)", (8388607.5,), 8388607, (0,)),
    ("floor(x)", (-3,), -3, (0,)),
    ("floor(x)", (1e30,), 1e30, (0,)),
    ("floor(x)", (-inf,), -inf, (0,)),
    ("floor(x)", (nan,), nan, None),
    *FURTHER_CASES,
]

CASES = [Case(formula, _FORMULAS[formula], x, value, grad) for formula, x, value, grad in _TABLE]


def check(compile: Callable[[gr.Graph], gr.Compiled], dtype: str, mode: str) -> dict[str, str | None]:
    """For each case's name, what the engine gave instead, or None if it is right.

    The cases are compiled together, as a `Pack`. Those that need `later_ops` are left out if the engine fails on their
    pack. The others go in two packs, as the time for one grows with the square of its size.
    """
    late = [case for case in CASES if later_ops(case.graph, dtype)]
    early = [case for case in CASES if case not in late]
    departures = _packed([case for case in early if not further_ops(case.graph.opcodes)], compile, dtype, mode)
    departures |= _packed([case for case in early if further_ops(case.graph.opcodes)], compile, dtype, mode)
    with suppress(Exception):
        departures |= _packed(late, compile, dtype, mode)
    return {case.name: departures[case.name] for case in CASES if case.name in departures}


def _packed(
    cases: list[Case], compile: Callable[[gr.Graph], gr.Compiled], dtype: str, mode: str
) -> dict[str, str | None]:
    graphs = [case.graph for case in cases]
    parts = list(dict.fromkeys(graphs))
    pack = Pack(parts)
    f = compile(pack.graph)
    points = [pack.point(parts.index(graph), case.x) for graph, case in zip(graphs, cases, strict=True)]
    batch = list(zip(*f.batch(points), strict=True)) if mode == "batch" else None
    departures: dict[str, str | None] = {}
    for k, (case, graph) in enumerate(zip(cases, graphs, strict=True)):
        try:
            value, grad = batch[k] if batch else f(points[k])
        except (ArithmeticError, ValueError) as error:  # as Python's own maths does, where IEEE has a result
            departures[case.name] = f"raised {type(error).__name__}: {error}"[:100]
        else:
            departures[case.name] = difference(case, value, grad[pack.inputs(parts.index(graph))], dtype)
    return departures


def difference(case: Case, value: float, grad: Iterable[float], dtype: str) -> str | None:
    """How a result departs from a case, if it does."""
    if not _close(value, case.value, dtype):
        return f"value {value:.17g}, not {case.value:.17g}"
    if case.grad and not all(_close(got, want, dtype) for got, want in zip(grad, case.grad, strict=True)):
        return f"gradient {[float(g) for g in grad]}, not {[float(g) for g in case.grad]}"
    return None


def _close(got: float, want: float, dtype: str) -> bool:
    rounded = np.dtype(dtype).type(want)
    if rounded == 0 or not np.isfinite(rounded):
        return bool(got == rounded) or (isnan(got) and isnan(want))
    return got != 0 and abs(float(got) - float(rounded)) <= ULP * float(np.spacing(abs(rounded)))
