"""Time engines, check their gradients, and write the results and the report."""

import argparse
import os
from dataclasses import asdict, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gradrace import machine, results
from gradrace.cli import advice
from gradrace.cli.flags import Flags, refuse_own_settings
from gradrace.cli.printing import say
from gradrace.cli.progress import run_missing
from gradrace.cli.report import publish
from gradrace.cli.values import absolute, one_of, positive, several, whole
from gradrace.errors import InputError
from gradrace.files import locked
from gradrace.race import folder as run_folder
from gradrace.race import kinds, suites
from gradrace.race.options import Options
from gradrace.race.runner import Race
from gradrace.results import FAULTS, Results
from gradrace.scenarios import MAX_SIZE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags, known = Flags(parser), ", ".join(kinds.KINDS)
    flags.add("--suite", "NAME", suites.resolve, "smoke, default, full, or a .toml file")
    flags.add("--kinds", "A,B", several(one_of("kind", kinds.KINDS)), f"only these kinds of cell: {known}")
    flags.add("--engines", "A,B", several(kinds.resolve), "names from `gradrace list`, or .py files")
    flags.add("--scenarios", "A,B", several(kinds.resolve_scenario), "names, model.py:function, or saved graphs")
    flags.shared("--inputs", "the length of x, for your own function")
    flags.shared("--points", "its inputs: .npy or CSV, a row a point (default: from 0.5 to 1.5)")
    flags.shared("--data", "its data, as in fn(x, data): one row for all, or a row a point")
    flags.shared("--sizes", f"ops in a graph, up to {MAX_SIZE:,}")
    flags.shared("--modes", "loop (a call a point), batch, or both")
    flags.shared("--dtype", "float64, float32, or both", dest="dtypes")
    flags.shared("--threads", "cores that an engine may use")
    flags.shared("--evals", "gradients in the total time (default: 10000)")
    flags.add("--repeats", "N", whole(1, 1000), "processes for each cell (default: 1)")
    flags.shared("--seed", "draws other graphs and check points (default: 0)")
    flags.add("--seconds", "S", positive, "sample a process for this long, then estimate (default: the suite's)")
    flags.add("--timeout", "S", positive, "time limit for a process (default: the suite's)")
    flags.add("--memory", "GB", positive, "memory limit for a process (default: 3/4 of the machine's)")
    flags.add("--ratings", "FILE", absolute, "your own data for bpr-training (default: generated)")
    parser.add_argument(
        "--conformance",
        action=argparse.BooleanOptionalAction,
        help="run the edge cases on each engine (default: on those that the suite names)",
    )
    parser.add_argument("--out", metavar="DIR", type=Path, help="default: a new dated folder under results/")
    again = parser.add_mutually_exclusive_group()
    again.add_argument("--resume", action="store_true", help="run the cells that DIR does not have yet")
    again.add_argument("--overwrite", action="store_true", help="replace the results in DIR")


def run(args: argparse.Namespace) -> int:
    given = {f.name: value for f in fields(Options) if (value := getattr(args, f.name)) is not None}
    folder: Path | None = args.out or (run_folder.last_interrupted() if args.resume else None)
    earlier = None
    if folder and args.resume and (folder / results.FILE_NAME).exists():
        earlier = results.load(folder)
        given = _earlier_options(folder, earlier, given) | given
    elif folder and not args.overwrite:
        run_folder.refuse_to_overwrite(folder, (results.FILE_NAME, *run_folder.REPORTS), "--resume or --overwrite")

    race = Race(Options(**given))
    if args.ratings and not any(entry.get("own_data") for entry in race.scenarios.values()):
        raise InputError("no cell would use --ratings: add --scenarios bpr-training")
    if not race.own:
        refuse_own_settings(args)
    folder = folder or run_folder.new()
    run_folder.make(folder)
    with locked(folder, wait=False):
        record = _record(race, earlier, folder)
        run_folder.mark_pending(folder, race.options)
        results.save(record, folder)
        for name in run_folder.REPORTS:  # they would show other results than the file's
            (folder / name).unlink(missing_ok=True)
        if not run_missing(race, record, folder):
            return 130
        publish(record, folder)
        run_folder.mark_complete(folder)
    for line in advice.lines(race, record):
        say(line)

    statuses = {cell.status for cell in record.cells}
    if statuses.intersection(FAULTS):
        return 1
    if statuses <= {"unavailable", "unsupported"}:
        raise InputError(f"no cell could run: {record.cells[0].engine}: {record.cells[0].reason}")
    return 0


def _earlier_options(folder: Path, earlier: Results, given: dict[str, Any]) -> dict[str, Any]:
    """The options of the run to resume. Without its pending file, the results have all but paths."""
    stored = run_folder.pending_options(folder)
    if stored is None:
        parser = argparse.ArgumentParser(exit_on_error=False)
        add_arguments(parser)
        flags = {f.name: earlier.settings.get(f.name) for f in fields(Options) if f.name not in given}
        words = [_word(name, value) for name, value in flags.items() if value is not None]
        try:
            stored = {name: getattr(parser.parse_args(words), name) for name in flags}
        except argparse.ArgumentError as error:
            raise InputError(f"to resume {folder}, give its flags again: {error}") from None
    options = {name: value for name, value in stored.items() if value is not None}
    # The suite's seconds are stored like a flag's, but as a flag they would switch off its `whole_under`.
    if options.get("seconds") == suites.load((options | given).get("suite", Options.suite)).seconds:
        del options["seconds"]
    return options


def _word(option: str, value: Any) -> str:
    if option == "conformance":
        return f"--{option}" if value else f"--no-{option}"
    return f"--{option.replace('dtypes', 'dtype')}={','.join(map(str, value)) if isinstance(value, list) else value}"


def _record(race: Race, earlier: Results | None, folder: Path) -> Results:
    """The results to add to. Cells of another machine or another workload must not share a ranking."""
    settings = asdict(race.options) | {"started": datetime.now(UTC).isoformat(timespec="seconds")}
    del settings["ratings"]
    for name in ("suite", "engines", "scenarios", "points", "data"):  # these may hold paths
        if value := settings[name]:
            settings[name] = os.path.basename(value) if isinstance(value, str) else [*map(os.path.basename, value)]
    record = Results(machine=machine.describe(), settings=settings)
    if earlier:
        before, now = earlier.machine | earlier.settings, record.machine | settings
        for name in ("evals", "seed", "cpu", "gradrace"):
            if before.get(name, now[name]) != now[name]:
                raise InputError(f"cannot resume {folder}: its {name} was {before[name]}, and is now {now[name]}")
        for name in race.scenarios.keys() & {cell.scenario for cell in earlier.cells}:
            entry = earlier.scenarios.get(name)
            if isinstance(entry, dict) and entry.get("data_hash") != race.scenarios[name].get("data_hash"):
                if entry.get("own"):
                    raise InputError(f"cannot resume {folder}: {name}, its --points or its --data have changed")
                raise InputError(f"cannot resume {folder}: its {name} ran on other data; give --ratings as it was")
        record.cells, record.scenarios, record.conformance = earlier.cells, earlier.scenarios, earlier.conformance
        record.machine, settings["started"] = earlier.machine, before.get("started")
    record.scenarios |= race.scenarios
    settings["planned"] = len({*race.keys, *(cell.key for cell in record.cells)})
    return record
