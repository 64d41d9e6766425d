"""Run the conformance suite on an engine, and show the smallest graph that it gets wrong."""

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gradrace.cli.flags import Flags
from gradrace.cli.printing import printable, say
from gradrace.cli.values import positive
from gradrace.compiled import loader
from gradrace.errors import InputError
from gradrace.graph.ops import OPS
from gradrace.race import machine_faults
from gradrace.race.check_task import CheckTask
from gradrace.race.launch import Limits, default_memory, launch
from gradrace.race.protocol import Job, Outcome

if TYPE_CHECKING:
    from gradrace.conformance.trial import Findings

GRAPHS = 2000  # more than a check compiles, so that one graph's time limit comes before the whole process's


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags = Flags(parser)
    flags.add("engine", "ENGINE", loader.resolve, "a name from `gradrace list`, or a .py file")
    parser.add_argument("--strict", action="store_true", help="also fail for other conventions at the edge cases")
    flags.shared("--dtype", "default: both", default=["float64", "float32"])
    flags.add("--timeout", "S", positive, "for one graph (default: 170)", default=170.0)


def run(args: argparse.Namespace) -> int:
    from gradrace.conformance.trial import Findings

    limits = Limits(min(GRAPHS * args.timeout, 1e6), default_memory())
    passed, departed, declined = 0, set[str](), ""
    for dtype in args.dtype:
        outcome = launch(Job(args.engine, CheckTask(1, dtype, args.timeout)), limits)
        name = outcome.name or loader.default_name(args.engine)
        if outcome.not_an_engine:
            raise InputError(outcome.reason)
        if outcome.status in ("unavailable", "unsupported"):
            raise InputError(f"{name} is {outcome.status}: {outcome.reason}")
        if outcome.status == machine_faults.STATUS:
            raise InputError(f"the check of {name} met {outcome.reason}")
        found = Findings(**outcome.sample.get("findings", {}))
        if outcome.status and not found.failure and not (found.too_slow and _timed_out(outcome)):
            found.failure = f"{_death(outcome, args.timeout)}\n{found.doing}"
        for line in _account(found, f"{name} in {dtype}"):
            _say(line)
        if found.failure:
            _say(f"{name} fails.")
            return 1
        passed += found.passed
        departed |= {case for case, how in found.cases.items() if how}
        declined = declined or next(iter(found.unsupported.values()), "")
    if not passed:
        raise InputError(f"{name} declines every graph: {declined or 'it gave no reason'}")
    others = f"{len(departed)} edge case{'s follow' if len(departed) > 1 else ' follows'} another convention"
    if departed and args.strict:
        _say(f"{name} fails under --strict: {others}.")
        return 1
    _say(f"{name} passes; {others}, which only --strict counts." if departed else f"{name} passes.")
    return 0


def _timed_out(outcome: Outcome) -> bool:
    return "SIGALRM" in (outcome.reason or "")


def _death(outcome: Outcome, timeout: float) -> str:
    if _timed_out(outcome):
        return f"it hung, or is slow: it passed the --timeout of {timeout:g} s"
    return f"it {'crashed' if outcome.status == 'crashed' else 'was stopped'}: {outcome.reason}"


def _account(found: "Findings", title: str) -> Iterator[str]:
    if not found.passed and found.unsupported.keys() >= set(OPS):
        yield f"{title}: unsupported: {found.unsupported[OPS[0]] or 'it gave no reason'}"
        return
    if found.failure:
        how, *graph = found.failure.splitlines()
        yield f"{title}: {how}"
        if graph:
            yield "  The smallest failing graph that was found:"
            yield from (f"    {line}" for line in graph)
        return
    packed = " (packed together, as it compiles slowly)" if found.packed else ""
    same = sum(how is None for how in found.cases.values())
    graphs = f"{found.passed} graphs of up to {found.largest:,} values{packed}"
    yield f"{title}: right on {graphs}, and on {same} of {len(found.cases)} edge cases."
    if found.too_slow:
        yield "  Larger graphs were not checked, as they take too long. Raise --timeout to try them."
    for reason in dict.fromkeys(found.unsupported.values()):
        declined = ", ".join(what for what, why in found.unsupported.items() if why == reason)
        yield f"  unsupported: {declined} ({reason or 'it gave no reason'})"
    yield from (f"  {case}: {how}" for case, how in found.cases.items() if how)


def _say(line: str) -> None:
    say(printable(line))
