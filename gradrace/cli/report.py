"""Print a run's tables, and write its report.md and report.html."""

import argparse
from pathlib import Path

from rich.console import Console

from gradrace import report
from gradrace.cli.printing import say, to_stdout
from gradrace.runs import results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="DIR", type=Path, help="a run's folder, or its results.json")
    parser.add_argument("--out", metavar="DIR", type=Path, help="where the report goes (default: beside the results)")


def run(args: argparse.Namespace) -> int:
    publish(results.load(args.run), args.out or (args.run if args.run.is_dir() else args.run.parent))
    return 0


def publish(record: results.Results, folder: Path, shown: results.Results | None = None) -> None:
    """The terminal gets `shown`, if that is given."""
    report.write(record, folder)
    with to_stdout():
        report.show(shown or record, Console())
    say(f"\nReport: {folder / 'report.html'} and report.md")
