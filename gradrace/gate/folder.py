"""The gate's `--out`, in which it replaces only what a gate wrote, and that only when asked."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from gradrace.files import locked, refuse_foreign, write_atomically
from gradrace.gate import output
from gradrace.race import run_folder

FILES = ("gate.json", "gate.md")


@contextlib.contextmanager
def held(folder: Path, overwrite: bool) -> Iterator[None]:
    """Refuses a bad folder before the work, and keeps other runs out of it meanwhile."""
    run_folder.make(folder)
    with locked(folder, wait=False):
        _refuse_foreign(folder)
        if not overwrite:
            run_folder.refuse_to_overwrite(folder, FILES, "--overwrite")
        yield


def write(gate: output.Judged, folder: Path) -> None:
    _refuse_foreign(folder)  # again, as a file may have appeared in the minutes that a gate takes
    for name, content in zip(FILES, (output.document(gate), output.markdown(gate)), strict=True):
        write_atomically(folder / name, content)


def _refuse_foreign(folder: Path) -> None:
    refuse_foreign([folder / name for name in FILES], _is_ours, "choose another --out")


def _is_ours(path: Path) -> bool:
    """An empty file holds nothing to lose, and is what a shell makes of `> gate.md`."""
    if not path.is_file():
        return False
    if not (content := path.read_text("utf-8", errors="replace").strip()):
        return True
    if path.suffix == ".md":
        return content.startswith(output.HEADING) and content.endswith(output.LEGEND)
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        return False
    return isinstance(document, dict) and document.keys() >= {"format", "threshold", "passes", "cells"}
