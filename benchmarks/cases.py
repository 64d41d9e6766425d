"""What the speed benchmarks share: the graphs that they run on, the flags that pick those, and their tables."""

import argparse
import runpy
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gradrace.scenarios import SCENARIOS, Workload

RANKED = "ranked scenarios"


class Case(NamedTuple):
    name: str
    build: Callable[[int, int], Workload]  # takes a size and a seed


#: The ranked scenarios under `RANKED`, and then the shapes of each file under its name.
Sets = dict[str, list[Case]]


def parser(description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("--only", nargs="+", metavar="NAME", help="run just these scenarios and shapes")
    flags.add_argument(
        "--shapes",
        nargs="*",
        type=Path,
        default=sorted(Path(__file__).parent.glob("shapes*.py")),
        metavar="FILE",
        help="files with a dict SHAPES, each of which is summed up apart (default: benchmarks/shapes*.py)",
    )
    return flags


def chosen(args: argparse.Namespace) -> Sets:
    """The sets that have a case left. A shape's name starts with its file's, as two files may use one name."""
    sets = {RANKED: [Case(name, scenario.build) for name, scenario in SCENARIOS.items() if scenario.ranked]}
    for file in args.shapes:
        shapes = runpy.run_path(str(file))["SHAPES"]
        sets[f"`{file.name}`"] = [Case(f"{file.stem}/{name}", build) for name, build in shapes.items()]
    if not args.only:
        return sets

    def names(case: Case) -> set[str]:
        return {case.name, case.name.rpartition("/")[2]}

    if unknown := set(args.only).difference(*(names(case) for cases in sets.values() for case in cases)):
        raise SystemExit(f"no ranked scenario or shape is called {min(unknown)!r}")
    kept = {title: [case for case in cases if names(case) & set(args.only)] for title, cases in sets.items()}
    return {title: cases for title, cases in kept.items() if cases}


def mean(ratios: Iterable[float]) -> float:
    """The geometric mean, as is every mean of ratios here. A NaN or an infinity among them shows in it."""
    return float(np.exp(np.mean(np.log(list(ratios)))))


def figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 99.95 else f"{number:#.3g}"


def print_table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """In Markdown, each row as soon as it is known."""
    print(f"| {' | '.join(heads)} |\n|" + " --- |" * len(heads), flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()
