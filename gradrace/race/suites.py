"""Finding a suite, and checking the names in a user's own."""

import os
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

from gradrace.compiled import MAX_THREADS
from gradrace.errors import InputError, unknown
from gradrace.graph.ops import DTYPES
from gradrace.race import kinds, own, plan, suite_file
from gradrace.runs.results import MODES
from gradrace.scenarios import MAX_SIZE, suite

MAX_CELLS = 100_000

_MOST = {"sizes": MAX_SIZE, "inputs": own.MAX_INPUTS, "threads": MAX_THREADS, "whole_under": 10**9}


def resolve(spec: str) -> str:
    """A built-in suite's name, or a file's absolute path."""
    if (name := spec.strip().lower()) in suite.names():
        return name
    if os.path.isfile(path := os.path.expanduser(spec)):
        return os.path.abspath(path)
    if name.endswith(".toml"):
        raise InputError(f"there is no suite file {spec!r}")
    raise unknown("suite", spec, suite.names())


def load(spec: str) -> suite.Suite:
    if not os.path.isabs(spec):
        return suite_file.builtin(spec)
    path = Path(spec)
    chosen = suite_file.read(path, partial(_settle, path.parent))
    if sum(prod(len(getattr(group, axis)) for axis in plan.AXES) for group in chosen.groups) > MAX_CELLS:
        raise InputError(f"{path.name} is over the limit of {MAX_CELLS:,} cells")
    for number, group in enumerate(chosen.groups, 1):
        where, kind = f"{path.name}, group {number}", kinds.KINDS[group.kind]
        idle = [s for s in group.scenarios if not kind.has(s)]
        idle += [e for e in group.engines if not any(kind.takes(e, scenario) for scenario in group.scenarios)]
        if idle:
            name = os.path.basename(idle[0])
            raise InputError(f"{where}: {name} makes no cell of kind {group.kind!r}; `gradrace list` shows the kinds")
        if any(getattr(group, key) for key in own.SETTINGS) and not any(map(own.is_own, group.scenarios)):
            raise InputError(f"{where}: inputs, points and data are for a scenario of your own, such as model.py:loss")
    return chosen


def _settle(folder: Path, key: str, value: Any) -> Any:
    if key in _MOST:
        if not 1 <= value <= _MOST[key]:
            raise InputError(f"{key} has {value}, and needs a number from 1 to {_MOST[key]:,}")
        return value
    text = value.strip()
    beside = os.path.abspath(folder / os.path.expanduser(text))
    if key == "engines":
        return kinds.resolve(beside if text.lower().endswith(".py") else text)
    if key == "scenarios":
        return kinds.resolve_scenario(text, folder)
    if key in ("points", "data"):
        if not os.path.isfile(beside):
            raise InputError(f"there is no {key} file {text!r}")
        return beside
    known = {"modes": MODES, "dtypes": DTYPES, "kind": tuple(kinds.KINDS)}[key]
    if text.lower() not in known:
        raise unknown(key.removesuffix("s"), value, known)
    return text.lower()
