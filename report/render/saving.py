"""Where a report's files go in a folder. Only those that gradrace wrote are ever replaced or removed."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from gradrace.files import refuse_foreign, write_atomically
from gradrace.report.seal import is_intact
from gradrace.runs.results import InputError

PAGES = ("report.md", "report.html")
PLOTS = "plots"

#: The names that a report of any release gives its plots, so that none is left behind.
_PLOT = re.compile(r"(total|ranking|winners|per-op|accuracy|memory|threads)-[a-z0-9-]*-[0-9a-f]{8}\.svg|headline\.svg")
_REMEDY = "choose another --out"


def check(folder: Path) -> None:
    """Refuse a folder in which a report could meet a user's file."""
    _check_plots_folder(folder)
    refuse_foreign(_taken(folder), is_intact, _REMEDY)


def save(files: Mapping[str, str], folder: Path) -> None:
    """Write sealed texts at their paths in `folder`, in place of an earlier report. A refusal changes nothing."""
    texts = {folder / name: text for name, text in files.items()}
    if any(path.parent != folder for path in texts):
        _check_plots_folder(folder)
    refuse_foreign(texts, is_intact, _REMEDY)
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text)
    for path in _taken(folder):
        if path not in texts and is_intact(path):
            path.unlink()


def clear(folder: Path) -> None:
    save({}, folder)


def _taken(folder: Path) -> list[Path]:
    """The paths that a report uses, or may."""
    plots = [path for path in (folder / PLOTS).glob("*.svg") if _PLOT.fullmatch(path.name)]
    return [*(folder / name for name in PAGES), *sorted(plots)]


def _check_plots_folder(folder: Path) -> None:
    if os.path.lexists(path := folder / PLOTS) and not path.is_dir():
        raise InputError(f"{path} is not a folder, and the report's plots need that name: move it, or {_REMEDY}")
