"""The speed goals of `rust-tuned`, beside what it measures: `python benchmarks/targets.py [--rows ROW ...]`.

It needs a quiet machine: about five minutes for the rows `ranked` and `shapes`, and fifteen for all. A total is a
cold compile and 10,000 gradients, in float64 on one thread, as in the race. Means are geometric. Some goals are lower
without AVX-512, which GRADRACE_ISA=avx2 shows. The exit code is 1 if a cell failed, and 0 if a goal was only missed.
"""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import by_hand
import numpy as np
from cases import RANKED, Case, Sets, chosen, figure, mean, parser, print_table
from cold import Cells
from warm import MODES, Variants, check, fastest

import gradrace as gr
from gradrace.engines.rust_tuned import chosen_isa
from gradrace.race.options import Options
from gradrace.report.analysis.rivals import BASELINE, STRONGEST, TUNED
from gradrace.runs import results
from gradrace.runs.timing import time_calls

SIZE, LARGE = SIZES = 10_000, 100_000
RANGE = (1_000, *SIZES, 1_000_000)
#: For each mode and size, the goals for `c`'s total over ours: with AVX-512, and without.
RANKED_GOALS = {"loop": {SIZE: (7, 5.5), LARGE: (7, 5.5)}, "batch": {SIZE: (15, 10), LARGE: (12, 8)}}
SHAPE_GOALS = {"loop": {SIZE: (5, 4), LARGE: (5, 4)}, "batch": {SIZE: (18, 12), LARGE: (13, 9)}}
#: Each stream's size in the full suite, and the engines that come near ours on it.
STREAMS = {"churn": (SIZE, ("c", "rust", "numba")), "search": (LARGE, ("c", "rust", "cppad"))}
#: These trace one number at a time. The other scenarios are array code.
SCALAR_CODE = ("chain", "random", "garch")


class Row(NamedTuple):
    what: str
    measured: float
    goal: float
    note: str = ""
    at_most: bool = False  # whether the goal is a ceiling

    def texts(self) -> list[str]:
        met = self.measured <= self.goal if self.at_most else self.measured >= self.goal
        goal = f"{'≤' if self.at_most else '≥'} {self.goal:g}"
        return [self.what, goal, figure(self.measured), "yes" if met else "no", self.note]


def least(ratios: dict[str, float]) -> tuple[float, str]:
    """The least ratio and its name. A NaN comes before any number."""
    name = list(ratios)[np.argmin(list(ratios.values()))]
    return ratios[name], name


def mean_row(what: str, ratios: dict[str, float], goal: float, at_most: bool = False) -> Row:
    """Its note has the case that is furthest from the goal."""
    _, worst = least({name: -ratio if at_most else ratio for name, ratio in ratios.items()})
    note = f"the worst of {len(ratios)}: `{worst}`, {figure(ratios[worst])}"
    return Row(what, mean(ratios.values()), goal, note, at_most)


def speedups(cells: Cells, cases: list[Case], size: int, mode: str, rivals: Sequence[str]) -> dict[str, float]:
    """For each case, the best rival's total over ours."""
    return {case.name: lead(*cells.graph(case, size, mode, [TUNED, *rivals])) for case in cases}


def lead(ours: results.Cell, *rivals: results.Cell) -> float:
    """A rival that failed does not count, and is named below the table."""
    return min((rival.total_s for rival in rivals if rival.status == "ok"), default=math.nan) / ours.total_s


def over_c(cells: Cells, title: str, cases: list[Case]) -> Iterator[Row]:
    for mode, size in product(MODES, SIZES):
        goal = (RANKED_GOALS if title == RANKED else SHAPE_GOALS)[mode][size][chosen_isa() != "avx512"]
        ratios = speedups(cells, cases, size, mode, [BASELINE])
        yield mean_row(f"Times `c`: {mode}, {title}, {size:,} ops", ratios, goal)
        if title != RANKED and mode == "loop":
            worst, name = least(ratios)
            yield Row("The worst of those", worst, 2, f"`{name}`")


def ranked(cells: Cells, sets: Sets) -> Iterator[Row]:
    if RANKED in sets:
        yield from over_c(cells, RANKED, sets[RANKED])


def shapes(cells: Cells, sets: Sets) -> Iterator[Row]:
    for title, cases in sets.items():
        if title != RANKED:
            yield from over_c(cells, title, cases)


def worst_cell(cells: Cells, sets: Sets) -> Iterator[Row]:
    ratios = {
        f"`{case.name}`, {mode}, {size:,} ops": lead(*cells.graph(case, size, mode, [TUNED, BASELINE]))
        for case, size, mode in product(sets.get(RANKED, []), RANGE, MODES)
    }
    if ratios:
        worst, name = least(ratios)
        yield Row(f"Times `c`: the worst ranked cell from {RANGE[0]:,} to {RANGE[-1]:,} ops", worst, 1.5, name)


def libraries(cells: Cells, sets: Sets) -> Iterator[Row]:
    for mode in MODES if RANKED in sets else ():
        ratios = speedups(cells, sets[RANKED], SIZE, mode, STRONGEST)
        yield mean_row(f"Times the best outside library: {mode}, {SIZE:,} ops", ratios, 15)


def hand_written(cells: Cells, sets: Sets) -> Iterator[Row]:
    names = [case.name for case in sets.get(RANKED, []) if case.name in by_hand.ARGUMENTS]
    for name, size in product(names, SIZES):
        ours, theirs = by_hand.eval_s(name, size).values()
        note = f"{figure(1e6 * ours)} and {figure(1e6 * theirs)} µs"
        yield Row(f"A gradient over hand-written C: `{name}`, {size:,} ops", ours / theirs, 1.5, note, at_most=True)


def repay(cells: Cells, sets: Sets) -> Iterator[Row]:
    """The calls after which our total is under `c`'s."""
    calls = {}
    for case in sets.get(RANKED, []):
        ours, c = cells.graph(case, SIZE, "loop", [TUNED, BASELINE])
        saved = c.eval_s - ours.eval_s
        calls[case.name] = math.inf if saved <= 0 else max((ours.compile_s - c.compile_s) / saved, 1)
    if calls:
        yield mean_row(f"Calls that repay a compile: loop, {SIZE:,} ops", calls, 25, at_most=True)


def streams(cells: Cells, sets: Sets) -> Iterator[Row]:
    for name, (size, rivals) in STREAMS.items():
        entrants = cells.stream(name, size, [TUNED, *rivals])
        rates = ", ".join(f"`{cell.engine}` {figure(cell.graphs_per_s)}" for cell in entrants if cell.status == "ok")
        yield Row(f"Times the best other engine on `{name}`", lead(*entrants), 1, f"graphs a second: {rates}")


def tracing(cells: Cells, sets: Sets) -> Iterator[Row]:
    """Both in a warm process, as they are for all but the first graph of a stream."""
    cases = [case for case in sets.get(RANKED, []) if case.name not in SCALAR_CODE]
    for size in SIZES if cases else ():
        ratios = {}
        for case in cases:
            workload = case.build(size, 0)
            compile_s = Variants(case.name, workload, "loop", [""]).compile_s()[""]
            ratios[case.name] = fastest({"": workload.trace})[""] / compile_s
        yield mean_row(f"Tracing array code over compiling it: {size:,} ops", ratios, 0.5, at_most=True)


def rosenbrock(x: Any) -> Any:
    return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2


def tiny(cells: Cells, sets: Sets) -> Iterator[Row]:
    graph, points = gr.trace(rosenbrock, 2), np.random.default_rng(0).uniform(size=(1000, 2))
    functions = gr.value_and_grad(rosenbrock), gr.compile(graph)
    for f in functions:
        check("Rosenbrock's function", f(points[0]), gr.compile(graph, BASELINE)(points[0]))
    ours, compiled = np.min([[time_calls(f, points)[0] / len(points) for f in functions] for _ in range(30)], axis=0)
    note = f"{figure(1e6 * ours)} and {figure(1e6 * compiled)} µs"
    yield Row("A call of `value_and_grad` over a compiled one: 2 inputs", ours / compiled, 2.5, note, at_most=True)


ROWS: dict[str, Callable[[Cells, Sets], Iterator[Row]]] = {
    "ranked": ranked,
    "shapes": shapes,
    "worst": worst_cell,
    "libraries": libraries,
    "by-hand": hand_written,
    "repay": repay,
    "streams": streams,
    "tracing": tracing,
    "tiny": tiny,
}


def each(cells: Cells) -> Iterator[list[str]]:
    """A row for each of our cells on one graph."""
    for key, ours in sorted(cells.used.items(), key=lambda item: (item[0].size, item[0].mode == "batch")):
        if key.kind == "graph" and key.engine == TUNED:
            row = [f"`{key.scenario}`", f"{key.size:,}", key.mode, figure(1e3 * ours.compile_s)]
            row.append(figure(1e6 * ours.eval_s))
            for rivals in ([BASELINE], STRONGEST):
                raced = [cell for name in rivals if (cell := cells.used.get(key._replace(engine=name)))]
                row.append(figure(lead(ours, *raced)) if raced else "")
            yield row


def finished(run: Path) -> list[results.Cell]:
    """The cells of a run of `gradrace bench` that these rows can use."""
    cells = [cell for cell in results.load(run).cells if cell.status == "ok"]
    if any(cell.engine == TUNED and not (cell.engine_version or "").endswith(f" {chosen_isa()}") for cell in cells):
        raise SystemExit(f"{run} is not a run on {chosen_isa()} with every technique on")
    if any(cell.kind == "graph" and cell.evals != Options.evals for cell in cells):
        raise SystemExit(f"{run} is not a run of {Options.evals:,} evals")
    return cells


def main(argv: list[str] | None = None) -> int:
    flags = parser(__doc__)
    flags.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help=f"of {', '.join(ROWS)}")
    flags.add_argument("--each", action="store_true", help="add a table of each graph's times")
    flags.add_argument("--results", type=Path, metavar="RUN", help="take the cells that this run of the race has")
    flags.add_argument("--seconds", type=float, default=0.15, help="how long a process is sampled (default: 0.15)")
    flags.add_argument("--repeats", type=int, default=3, help="processes for a stream or a short cell (default: 3)")
    args = flags.parse_args(argv)
    if args.seconds <= 0 or args.repeats <= 0:
        flags.error("--seconds and --repeats must be positive")
    sets, cells = chosen(args), Cells(args.seconds, args.repeats, finished(args.results) if args.results else [])

    rows = (row.texts() for name in args.rows for row in ROWS[name](cells, sets))
    print_table([f"On {chosen_isa()}", "Goal", "Measured", "Met", "Note"], rows)
    if args.each:
        print_table(["Graph", "Ops", "Mode", "Compile, ms", "Eval, µs", "Times `c`", "Times a library"], each(cells))
    failed = [cell for cell in cells.used.values() if cell.status != "ok"]
    for cell in failed:
        print(f"- `{cell.engine}` on `{cell.scenario}`, {cell.mode}, {cell.size:,} ops: {cell.status}: {cell.reason}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
