"""Compare two stored runs, and fail on a regression. Prefer `regress`, which is far more sensitive."""

import argparse
from pathlib import Path

from gradrace.cli import gating
from gradrace.gate import stored
from gradrace.runs import results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for side in ("base", "head"):
        parser.add_argument(side, metavar=side.upper(), type=Path, help="a run's folder, or its results.json")
    gating.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    cells = stored.evidence(results.load(args.base), results.load(args.head))
    return gating.judge(lambda: cells, args)
