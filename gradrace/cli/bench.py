"""Time engines, check their gradients, and write the results and the report."""

import argparse
import sys
from dataclasses import asdict, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gradrace.cli import advice
from gradrace.cli.flags import Flags, refuse_own_settings
from gradrace.cli.printing import printable
from gradrace.cli.progress import resume_command, run_missing
from gradrace.cli.report import publish
from gradrace.cli.values import absolute, one_of, positive, several, whole
from gradrace.errors import InputError
from gradrace.files import locked
from gradrace.race import kinds, machine_faults, resuming, run_folder, suites
from gradrace.race.options import Options
from gradrace.race.resuming import Agenda
from gradrace.race.runner import Race
from gradrace.report.render import saving
from gradrace.runs import machine, results
from gradrace.runs.privacy import file_names
from gradrace.runs.results import FAULTS, Results
from gradrace.scenarios import MAX_SIZE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags, known = Flags(parser), ", ".join(kinds.KINDS)
    flags.add("--suite", "NAME", suites.resolve, "smoke, default, full, or a .toml file")
    flags.add("--kinds", "A,B", several(one_of("kind", kinds.KINDS)), f"only these kinds of cell: {known}")
    flags.add("--engines", "A,B", several(kinds.resolve), "names from `gradrace list`, or .py files")
    flags.add("--scenarios", "A,B", several(kinds.resolve_scenario), "names, model.py:function, or saved graphs")
    flags.shared("--inputs", "the length of x, for your own function")
    flags.shared("--points", "its inputs: .npy or CSV, a row a point (default: from 0.5 to 1.5)")
    flags.shared("--data", "its data: a .npz of arrays by name, or rows for fn(x, data), one for all or one a point")
    flags.shared("--sizes", f"ops in a graph, up to {MAX_SIZE:,}")
    flags.shared("--modes", "loop (a call a point), batch, or both")
    flags.shared("--dtype", "float64, float32, or both", dest="dtypes")
    flags.shared("--threads", "cores that an engine may use")
    flags.shared("--evals", "gradients in the total time (default: 10000)")
    flags.add("--repeats", "N", whole(1, 1000), "processes for each cell (default: 1, or up to 5 if it is short)")
    flags.shared("--seed", "draws other graphs and check points (default: 0)")
    flags.add("--seconds", "S", positive, "sample a process for this long, then estimate (default: the suite's)")
    flags.add("--timeout", "S", positive, "time limit for a process (default: the suite's)")
    flags.add("--memory", "GB", positive, "memory limit for a process (default: 3/4 of the machine's or container's)")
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
    earlier = _inspect(folder, args) if folder else None
    agenda = _resumed(folder, earlier, given) if folder and earlier else Agenda([Race(Options(**given))])
    races = agenda.races
    if args.ratings and not any(entry.get("own_data") for race in races for entry in race.scenarios.values()):
        raise InputError("no cell would use --ratings: add --scenarios bpr-training")
    if not any(race.own for race in races):
        refuse_own_settings(args)
    folder = folder or run_folder.new()
    run_folder.make(folder)
    with locked(folder, wait=False):
        if _inspect(folder, args) != earlier:  # making a Race runs the user's code, which may take long
            raise InputError(f"another run has written to {folder} since this one began: give the command again")
        record = _record(agenda, earlier, folder)
        run_folder.mark_pending(folder, agenda.requests)
        results.save(record, folder)
        saving.clear(folder)  # the report would show other results than the file's
        if not run_missing(races, record, folder):
            return 130
        publish(record, folder, advice.with_folders(races[-1], record))
        if not resuming.is_unfinished(record):
            run_folder.mark_complete(folder)
    return _exit_code(record, folder)


def _inspect(folder: Path, args: argparse.Namespace) -> Results | None:
    """The run to resume, if any. Raises an InputError if writing to the folder would lose anything."""
    resumed = args.resume and (folder / results.FILE_NAME).is_file()
    earlier = results.load(folder) if resumed else None
    run_folder.check(folder)
    saving.check(folder)
    if not resumed and not args.overwrite:
        run_folder.refuse_to_overwrite(folder, (results.FILE_NAME, *saving.PAGES), "--resume or --overwrite")
    return earlier


def _exit_code(record: Results, folder: Path) -> int:
    statuses = {cell.status for cell in record.cells}
    if aborted := [cell for cell in record.cells if cell.status == machine_faults.STATUS]:
        others = f" (and {len(aborted) - 1:,} more)" * (len(aborted) > 1)
        cell = f"{aborted[0].engine} on {aborted[0].scenario}{others}"
        line = f"{cell} met {aborted[0].reason}. To try again: {resume_command(folder)}"
        print(f"gradrace: {printable(line)}", file=sys.stderr)
    if statuses.intersection(FAULTS):
        return 1
    if statuses <= {"unavailable", "unsupported"}:
        raise InputError(f"no cell could run: {record.cells[0].engine}: {record.cells[0].reason}")
    return 2 if aborted else 0


def _resumed(folder: Path, earlier: Results, given: dict[str, Any]) -> Agenda:
    requests = run_folder.pending(folder)
    options = resuming.with_flags(requests[-1] if requests else _stored_options(folder, earlier, given), given)
    if not requests and resuming.is_unfinished(earlier):
        requests = [_stored_options(folder, earlier, _same_files(earlier, given))]
    return resuming.agenda(earlier, requests, options, given)


def _same_files(earlier: Results, given: dict[str, Any]) -> dict[str, Any]:
    """The given flags that repeat the run's own, and so tell where its files are."""
    return {name: given[name] for name, value in file_names(given).items() if value == earlier.settings.get(name)}


def _stored_options(folder: Path, earlier: Results, given: dict[str, Any]) -> Options:
    """For a run without its pending file. The results have all its flags, but name files without their folders."""
    parser = argparse.ArgumentParser(exit_on_error=False)
    add_arguments(parser)
    flags = {f.name: earlier.settings.get(f.name) for f in fields(Options) if f.name not in given}
    words = [_word(name, value) for name, value in flags.items() if value is not None]
    try:
        stored = vars(parser.parse_args(words))
    except argparse.ArgumentError as error:
        raise InputError(f"to resume {folder}, give its flags again: {error}") from None
    return Options(**{name: stored[name] for name in flags if stored[name] is not None}, **given)


def _word(option: str, value: Any) -> str:
    if option == "conformance":
        return f"--{option}" if value else f"--no-{option}"
    return f"--{option.replace('dtypes', 'dtype')}={','.join(map(str, value)) if isinstance(value, list) else value}"


def _record(agenda: Agenda, earlier: Results | None, folder: Path) -> Results:
    """The results to add to."""
    races = agenda.races
    settings = {name: value for name, value in file_names(asdict(races[-1].options)).items() if name != "ratings"}
    settings["started"] = datetime.now(UTC).isoformat(timespec="seconds")
    record = Results(machine=machine.describe(), settings=settings)
    for race in races:
        record.scenarios |= race.scenarios
        record.engines |= race.engines
    keys = {key for race in races for key in race.keys}
    if earlier:
        for engine in resuming.carry_over(earlier, record, races, folder):
            print(f"The files of {printable(engine)} have changed, so its cells run again.", file=sys.stderr)
    if agenda.n_blocked_cells:
        print(f"The run will stay unfinished, as {printable('; '.join(agenda.obstacles))}", file=sys.stderr)
    settings["planned"] = len(keys | {cell.key for cell in record.cells}) + agenda.n_blocked_cells
    return record
