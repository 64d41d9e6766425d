"""Show the engines, scenarios, kinds of cell, suites and ops."""

import argparse

from rich.console import Console
from rich.table import Table

from gradrace.compiled import loader
from gradrace.graph.ops import TABLE
from gradrace.race import kinds, plan, suites
from gradrace.race.options import Options
from gradrace.scenarios import suite


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(args: argparse.Namespace) -> int:
    planned = {name: plan.cells(suites.load(name), Options()) for name in suite.names()}
    sections = {
        "Engines": {name: loader.about(name) for name in [*loader.builtin_names(), *loader.entry_points()]},
        "Scenarios": kinds.SCENARIOS,
        "Kinds": {name: _who_and_what(kind) for name, kind in kinds.KINDS.items()},
        "Suites": {name: f"{len(keys)} cells" for name, keys in planned.items()},
        "Ops": {name: f"{'Further' if op.decomposition else 'Core':8}{op.function}" for name, op in TABLE.items()},
    }
    console = Console(markup=False, highlight=False)
    for title, rows in sections.items():
        table = Table(title, "", box=None, pad_edge=False)
        for row in rows.items():
            table.add_row(*row)
        console.print(table, "")
    return 0


def _who_and_what(kind: type[kinds.Kind]) -> str:
    scenarios = list(kind.scenarios)
    if kind.entrants:
        scenarios = [name for name in scenarios if any(kind.takes(entrant, name) for entrant in kind.entrants)]
    return f"{', '.join(kind.entrants) or 'Any engine'} on {', '.join(scenarios)}"
