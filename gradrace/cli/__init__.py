"""The command line. Each command is a module with `add_arguments(parser)` and `run(args) -> exit code`."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

import gradrace
from gradrace.cli import bench, check, compare, export, history, listing, regress, report
from gradrace.cli.printing import STDOUT
from gradrace.errors import InputError

COMMANDS = {
    "bench": bench,
    "check": check,
    "report": report,
    "regress": regress,
    "compare": compare,
    "export": export,
    "history": history,
    "list": listing,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def _fail(message: str) -> int:
    print(f"gradrace: {' '.join(message.splitlines())}", file=sys.stderr)
    return 2


def main(argv: Sequence[str] | None = None, fail: Callable[[str], int] = _fail) -> int:
    parser = _Parser(prog="gradrace", description="Race autograd engines on large scalar graphs.")
    parser.add_argument("--version", action="version", version=f"gradrace {gradrace.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        )
    try:
        args = parser.parse_args(argv)
        return COMMANDS[args.command].run(args)
    except InputError as error:
        return fail(str(error))
    except BrokenPipeError:
        _drop_output()
        return 141
    except OSError as error:
        if error.filename == STDOUT:
            _drop_output()
        return fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except KeyboardInterrupt:
        return 130


def _drop_output() -> None:
    """Discards what could not be written, or Python would try again on exit and print the error."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
