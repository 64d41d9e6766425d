"""A run's folder: nothing in it is overwritten unasked, and an interrupted run can go on from it."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from gradrace.errors import InputError
from gradrace.files import write_atomically
from gradrace.race.options import Options

HOME = Path("results")
REPORTS = ("report.md", "report.html")

#: The options of a run that has not finished. They hold paths, so they stay out of the results file.
PENDING = ".pending.json"


def new() -> Path:
    """A dated folder that did not exist."""
    HOME.mkdir(exist_ok=True)
    stamp = datetime.now().strftime("%Y-%m-%d-%H%M%S")
    for k in count(1):
        try:
            (folder := HOME / (stamp if k == 1 else f"{stamp}-{k}")).mkdir()
            break
        except FileExistsError:
            continue
    return folder


def last_interrupted() -> Path:
    pending = sorted(HOME.glob(f"*/{PENDING}"), key=os.path.getmtime)
    if not pending:
        raise InputError(f"there is no interrupted run under {HOME}/: name its folder with --out")
    return pending[-1].parent


def refuse_to_overwrite(folder: Path, names: Iterable[str], flags: str) -> None:
    """`flags` are those that would allow it."""
    for name in names:
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists: add {flags}, or choose another --out")


def make(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and --out needs a folder")
    folder.mkdir(parents=True, exist_ok=True)


def mark_pending(folder: Path, options: Options) -> None:
    write_atomically(folder / PENDING, json.dumps(asdict(options)))


def mark_complete(folder: Path) -> None:
    (folder / PENDING).unlink(missing_ok=True)


def pending_options(folder: Path) -> dict[str, Any] | None:
    try:
        return asdict(Options(**json.loads((folder / PENDING).read_text())))
    except (OSError, ValueError, TypeError):
        return None
