"""Measure two revisions, environments or versions of an engine in turns, and fail on a regression."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from gradrace.cli import gating
from gradrace.cli.flags import Flags, refuse_own_settings
from gradrace.cli.values import positive, several
from gradrace.compiled import loader
from gradrace.errors import InputError
from gradrace.gate import live, sides
from gradrace.gate.contests import Plan
from gradrace.gate.evidence import Evidence
from gradrace.race import kinds, own
from gradrace.user_text import as_name

_ENDINGS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def listed(values: Any) -> str:
        return f"(default: {','.join(map(str, values))})"

    flags = Flags(parser)
    flags.add("--base", "REVISION", _given, "gate the working tree of the repository here against this revision")
    flags.add("--package", "DIR", _given, "with --base: a package of engines to install on each side, as in .[extra]")
    flags.add("--requirements", "FILE", _given, "with --base: what to install on each side")
    parser.add_argument("--fetch", action="store_true", help="with --base: fetch it if the clone lacks it")
    for side in live.SIDES:
        flags.add(f"--{side}-python", "PYTHON", _python, f"{side}'s interpreter (default: this one)")
    engines, scenarios = listed(head for _, head in Plan.engines), listed(Plan.scenarios)
    flags.add("--engines", "A,B", several(_engines), f"names, .py files, or old.py:new.py {engines}")
    flags.add("--scenarios", "A,B", several(_scenario), f"names, model.py:function, or graphs {scenarios}")
    flags.shared("--sizes", f"ops in a graph {listed(Plan.sizes)}")
    flags.shared("--modes", listed(Plan.modes))
    flags.shared("--dtype", listed(Plan.dtypes), dest="dtypes")
    flags.shared("--threads", f"cores on which a pair runs {listed(Plan.threads)}")
    flags.add("--budget", "S", positive, f"seconds for the whole gate (default: {Plan.budget:g})")
    flags.add("--timeout", "S", positive, f"time limit for one step of a process (default: {Plan.timeout:g})")
    flags.shared("--evals", f"gradients in a cell's total time (default: {Plan.evals})")
    flags.shared("--seed", f"draws other graphs and points (default: {Plan.seed})")
    flags.shared("--inputs", "the length of x, for your own function")
    flags.shared("--points", "its inputs, as for `bench`")
    flags.shared("--data", "its data, as for `bench`")
    gating.add_arguments(parser)


def _given(text: str) -> str:
    """An empty value, as from a variable that is not set, must not pass for a flag that was left out."""
    if not text.strip():
        raise InputError("it is empty")
    return text


def _python(text: str) -> str:
    """A link is not followed: that would leave its virtual environment."""
    path = os.path.expanduser(text)
    if not (found := shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)):
        raise InputError(f"there is no Python at {text!r}")
    _home(found)
    return os.path.abspath(found)


@cache
def _home(python: str) -> str:
    """The folder from which an interpreter imports gradrace."""
    try:
        probe = [python, "-P", "-c", "import gradrace; gradrace.compile; print('\\nfrom', gradrace.__path__[0])"]
        done = subprocess.run(probe, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"{python} does not run: {error}") from None
    _, answered, package = done.stdout.rpartition("\nfrom ")
    if not answered:
        why = done.stderr.strip().splitlines() or ["it is no Python of 3.11 or later"]
        raise InputError(f"{python} cannot import gradrace: {why[-1]}")
    return os.path.realpath(os.path.dirname(package))


def _engines(text: str) -> tuple[str, str]:
    """Base's engine and head's, from `name` or `old:new`."""
    parts = [text] if os.path.isfile(text) else [part.strip() for part in text.split(":")]
    if len(parts) > 2 or not all(parts):
        raise InputError(f"{text!r} is neither one engine nor two, as in old.py:new.py")
    return parts[0], parts[-1]


def _resolved(engine: str) -> str:
    """A name is left to each side, which may know engines that this environment does not."""
    return loader.resolve(engine) if sides.is_file(engine) else as_name(engine)


def _scenario(text: str) -> str:
    if not kinds.KINDS["graph"].has(scenario := kinds.resolve_scenario(text)):
        raise InputError(f"{scenario} is not the gradient of one graph, so only `gradrace compare` can judge it")
    return scenario


def run(args: argparse.Namespace) -> int:
    started = time.monotonic()
    given: dict[str, Any] = {f"{side}_python": sys.executable for side in live.SIDES}
    for name in (field.name for field in fields(Plan)):
        if (value := getattr(args, name)) is not None:
            given[name] = tuple(value) if isinstance(value, list) else value
    plan = Plan(**given)
    if not any(map(own.is_own, plan.scenarios)):
        refuse_own_settings(args)
    _check_revision_flags(args)
    for number in _ENDINGS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as `nohup` leaves SIGHUP
            signal.signal(number, _unwind)
    if args.base:
        return gating.judge(lambda: _measure_revision(plan, args), args, new_passes=True)
    engines = dict.fromkeys((_resolved(base), _resolved(head)) for base, head in plan.engines)
    plan = replace(plan, engines=tuple(engines))
    _check_interpreters(plan)
    return gating.judge(lambda: live.measure(plan, started, _tell), args)


def _check_revision_flags(args: argparse.Namespace) -> None:
    if not args.base:
        for name in ("package", "requirements", "fetch"):
            if getattr(args, name):
                raise InputError(f"--{name} needs --base, the revision to compare with")
    elif args.base_python or args.head_python:
        raise InputError("--base makes both sides itself, so it takes neither --base-python nor --head-python")
    elif not (args.engines or args.package or args.requirements):
        raise InputError("--base needs something to gate: --engines engine.py, or --package DIR")


def _measure_revision(plan: Plan, args: argparse.Namespace) -> list[Evidence]:
    """The budget starts once both sides are installed."""
    wanted = sides.Wanted(args.base, args.fetch, args.engines or (), args.package, args.requirements)
    with tempfile.TemporaryDirectory(prefix="gradrace-", ignore_cleanup_errors=True) as folder:
        return live.measure(sides.prepare(wanted, plan, Path(folder), _tell), time.monotonic(), _tell)


def _tell(line: str) -> None:
    print(line, file=sys.stderr)


def _check_interpreters(plan: Plan) -> None:
    """Each must import a gradrace. Two that PYTHONPATH gives the same one would always seem the same."""
    if plan.base_python != plan.head_python:
        homes, path = {_home(plan.base_python), _home(plan.head_python)}, os.environ.get("PYTHONPATH")
        if path and len(homes) == 1 and homes <= set(map(os.path.realpath, path.split(os.pathsep))):
            raise InputError(f"PYTHONPATH makes both sides import the gradrace in {homes.pop()}: unset it")


def _unwind(number: int, _frame: object) -> None:
    """Ends the players and removes their folders. A closing terminal sends SIGHUP twice, which must not stop that."""
    for ending in _ENDINGS:
        signal.signal(ending, signal.SIG_IGN)
    sys.exit(128 + number)
