"""Declaring flags, and the rules of those that several commands take."""

import argparse
from typing import Any

from gradrace.cli.values import Reader, absolute, one_of, several, whole
from gradrace.compiled import MAX_THREADS
from gradrace.errors import InputError
from gradrace.graph.ops import DTYPES
from gradrace.race import own
from gradrace.runs.results import MODES
from gradrace.scenarios import MAX_SIZE

#: What a flag takes, in every command that has it.
_SHARED: dict[str, tuple[str, Reader]] = {
    "--sizes": ("N,N", several(whole(1, MAX_SIZE))),
    "--modes": ("A,B", several(one_of("mode", MODES))),
    "--dtype": ("A,B", several(one_of("dtype", DTYPES))),
    "--threads": ("N,N", several(whole(1, MAX_THREADS))),
    "--evals": ("N", whole(1, 10**12)),
    "--seed": ("N", whole(0, 2**32 - 1)),
    "--inputs": ("N", whole(1, own.MAX_INPUTS)),
    "--points": ("FILE", absolute),
    "--data": ("FILE", absolute),
}


class Flags:
    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self.parser = parser

    def add(self, name: str, metavar: str, read: Reader, about: str, **more: Any) -> None:
        def convert(text: str) -> Any:
            try:
                return read(text)
            except InputError as error:  # argparse hides the message of any error but its own
                raise argparse.ArgumentTypeError(str(error)) from None

        self.parser.add_argument(name, metavar=metavar, type=convert, help=about, **more)

    def shared(self, name: str, about: str, **more: Any) -> None:
        self.add(name, *_SHARED[name], about, **more)


def refuse_own_settings(args: argparse.Namespace) -> None:
    """For a run in which no scenario is the user's own."""
    for name in own.SETTINGS:
        if getattr(args, name) is not None:
            raise InputError(f"no cell would use --{name}: it is for your own work, as in --scenarios model.py:loss")
