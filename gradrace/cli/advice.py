"""The results name a user's files without their folders. The advice that ends a race has those, so it runs as it is."""

from dataclasses import replace

from gradrace.race.own_python import Script, from_here
from gradrace.race.runner import Race
from gradrace.runs.results import Cell, Results


def with_folders(race: Race, record: Results) -> Results:
    """A copy of the record, to be shown and never saved."""
    mine = {own.name: own for own in race.own.values()}

    def placed(cell: Cell) -> Cell:
        if cell.scenario not in mine or cell.engine not in race.specs:
            return cell
        text = Script(mine[cell.scenario], cell, race.specs[cell.engine]).text()
        return replace(cell, samples=[sample | {"python": text} for sample in cell.samples])

    engines = {name: entry | {"spec": from_here(race.specs[name])} for name, entry in race.engines.items()}
    return replace(record, cells=[*map(placed, record.cells)], engines=record.engines | engines)
