"""Going through a race under a progress bar, and saving after each step."""

import os
import shlex
import signal
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from gradrace.cli.printing import printable
from gradrace.race.runner import Race
from gradrace.runs import calibration, results
from gradrace.runs.results import Key, Results


def resume_command(folder: Path) -> str:
    name = f"./{folder}" if str(folder).startswith("-") else str(folder)
    return f"gradrace bench --resume --out {shlex.quote(name)}"


def run_missing(races: Sequence[Race], record: Results, folder: Path) -> bool:
    """Run the cells, then the edge cases, that the record lacks. Returns False if it was interrupted."""
    latest = races[-1]
    done = {cell.key for cell in record.cells}
    conformed = [entry.get("engine") for entry in record.conformance]
    keys = {key: race for race in races for key in race.keys if key not in done}
    engines = {engine: race for race in races for engine in race.conforming if engine not in conformed}
    completed = len(done) + len(conformed)
    total = completed + len(keys) + len(engines)

    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    for line in latest.files_read:
        console.print(line)
    if left_out := latest.left_out:
        names = printable(", ".join(map(os.path.basename, left_out)))
        console.print(f"No cell for {names}: `gradrace list` shows what runs in each of the --kinds")
    columns = [BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)]
    progress = Progress(*columns, console=console, refresh_per_second=2, transient=True)
    bar = progress.add_task("", total=total, completed=completed)

    def finish(status: str) -> None:
        results.save(record, folder)
        progress.advance(bar)
        if not console.is_terminal:  # a log shows no bar
            console.print(f"[{progress.tasks[0].completed}/{total}] {progress.tasks[0].description}: {status}")

    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with progress:
            for key, race in keys.items():
                progress.update(bar, description=_label(key))
                before = calibration.seconds()
                cell = race.run(key, record.cells)
                cell.calibration_s = (before + calibration.seconds()) / 2
                record.cells.append(cell)
                finish(cell.status)
            for engine, race in engines.items():
                progress.update(bar, description=f"{printable(engine)} on the edge cases")
                if entry := race.conform(engine, record.cells):
                    record.conformance.append(entry)
                finish(entry["status"] if entry else "skipped")
    except KeyboardInterrupt:
        command = resume_command(folder)
        console.print(f"Interrupted after {progress.tasks[0].completed} of {total} steps. To go on: {command}")
        return False
    finally:
        signal.signal(signal.SIGTERM, previous)
    return True


def _label(key: Key) -> str:
    kind = "" if key.kind == "graph" else f" ({key.kind})"
    threads = f", {key.threads} threads" if key.threads > 1 else ""
    return f"{printable(key.engine)}{kind} on {key.scenario} at {key.size:,}, {key.mode}, {key.dtype}{threads}"
