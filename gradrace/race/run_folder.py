"""A run's folder: nothing in it is overwritten unasked, and an interrupted run can go on from it."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from datetime import datetime
from itertools import count
from pathlib import Path

import msgspec

from gradrace.errors import InputError
from gradrace.files import contents, refuse_foreign, write_atomically
from gradrace.race.options import Options
from gradrace.runs import results

HOME = Path("results")

#: The latest options of a run that has not finished, and under `earlier` those of its other unfinished requests.
#: They hold paths, so they stay out of the results file.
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


def check(folder: Path) -> None:
    """Refuse a folder in which a run would replace a user's file."""
    refuse_foreign([folder / results.FILE_NAME], _is_results, "choose another --out")
    refuse_foreign([folder / PENDING], lambda path: contents(path).startswith(b'{"suite":'), "choose another --out")


def _is_results(path: Path) -> bool:
    """Whether gradrace wrote the file, even if it is cut short or of a later format."""
    if re.match(rb'\{"format": \d+,\s*"machine":', contents(path)):
        return True
    try:
        return path.is_file() and bool(results.load(path))
    except InputError:
        return False


def make(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and --out needs a folder")
    folder.mkdir(parents=True, exist_ok=True)


def mark_pending(folder: Path, requests: Sequence[Options]) -> None:
    *earlier, latest = map(asdict, requests)
    write_atomically(folder / PENDING, json.dumps(latest | {"earlier": earlier}))


def mark_complete(folder: Path) -> None:
    (folder / PENDING).unlink(missing_ok=True)


def pending(folder: Path) -> list[Options]:
    """The run's unfinished requests, with the latest last. A missing or damaged file gives none."""
    try:
        latest = dict(json.loads(contents(folder / PENDING)))
        return msgspec.convert([*latest.pop("earlier", []), latest], list[Options])
    except (ValueError, TypeError):
        return []
