"""What `gradrace regress` and `gradrace compare` share: the flags that judge, and the ending."""

import argparse
import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

from gradrace.cli.flags import Flags
from gradrace.cli.printing import say
from gradrace.cli.values import positive
from gradrace.errors import InputError
from gradrace.gate import folder, output
from gradrace.gate.contests import Plan
from gradrace.gate.evidence import Evidence


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = f"the least change that counts, as a fraction (default: {Plan.threshold})"
    Flags(parser).add("--threshold", "F", _fraction, about, default=Plan.threshold)
    parser.add_argument("--strict", action="store_true", help="fail on an undecided cell too")
    parser.add_argument("--out", metavar="DIR", type=Path, help="keep samples and verdicts in gate.json and gate.md")
    parser.add_argument("--overwrite", action="store_true", help="replace those files")


def _fraction(text: str) -> float:
    number = positive(text.strip().removesuffix("%")) / (100 if text.strip().endswith("%") else 1)
    if number >= 1:
        raise InputError(f"{text!r} is not a fraction under 1: write 0.05 for 5%")
    return number


def judge(evidence: Callable[[], Sequence[Evidence]], args: argparse.Namespace, new_passes: bool = False) -> int:
    """A bad --out is refused before the evidence is gathered."""
    with folder.held(args.out, args.overwrite) if args.out else contextlib.nullcontext():
        cells = evidence()
        gate = output.Judged.of(cells, args.threshold, args.strict, new_passes)
        say(output.markdown(gate), end="")
        if args.out:
            folder.write(gate, args.out)
    if gate.judged_none:
        first = cells[0]
        side = first.head if new_passes and first.base.status == "missing" else first.base
        raise InputError(f"no cell works on both sides: {first.key.engine}: {side.reason or side.status}")
    return 0 if gate.passes else 1
