"""Print a run as CSV, a row a cell."""

import argparse
import csv
import io
import sys
import unicodedata
from dataclasses import fields
from pathlib import Path

from gradrace.cli.printing import to_stdout
from gradrace.runs import results

COLUMNS = [field.name for field in fields(results.Cell) if field.name != "samples"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="DIR", type=Path, help="a run's folder, or its results.json")


def run(args: argparse.Namespace) -> int:
    cells = results.load(args.run).cells
    if isinstance(sys.stdout, io.TextIOWrapper):  # the same bytes in every locale
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    writer = csv.writer(sys.stdout)
    with to_stdout():
        writer.writerow(COLUMNS)
        writer.writerows([_inert(getattr(cell, name)) for name in COLUMNS] for cell in cells)
    return 0


def _inert(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, which marks it as text."""
    if not isinstance(value, str):
        return value
    start = unicodedata.normalize("NFKC", value.lstrip()[:1])  # the full-width signs count too
    return f"'{value}" if start in ("=", "+", "-", "@") or not value[:1].isprintable() else value
