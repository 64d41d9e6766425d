"""Calling the C or C++ compiler that the user's environment names."""

import errno
import os
import platform
import shlex
import signal
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import gradrace

#: These follow the user's own flags and undo any fast maths among them, as a later -O undoes -Ofast. Fast maths drops
#: the rules' tests for NaN, and links in code that makes the whole process flush subnormals.
IEEE = ["-fno-fast-math", "-fno-unsafe-math-optimizations", "-fno-finite-math-only"]


class Language(NamedTuple):
    name: str
    variable: str  # the environment variable that names its compiler, with any flags
    default: str
    package: str  # the Debian package that has it


C, CPP = Language("C", "CC", "cc", "gcc"), Language("C++", "CXX", "c++", "g++")


def named(language: Language) -> list[str]:
    """The program, and the user's own flags."""
    try:
        return shlex.split(os.environ.get(language.variable, "")) or [language.default]
    except ValueError as error:
        raise gradrace.Unavailable(f"{language.variable} is not a command: {error}") from None


def run(language: Language, command: Sequence[str | Path]) -> str:
    """Call the compiler, and return what it printed."""
    program = command[0]
    english = os.environ | {"LC_ALL": "C"}  # the runner knows a full disk by its message
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=english)
    except OSError as error:
        if error.errno in (errno.ENOMEM, errno.EAGAIN, errno.EMFILE):
            raise
        install = "xcode-select --install" if platform.system() == "Darwin" else f"apt install {language.package}"
        raise gradrace.Unavailable(f"no {language.name} compiler ({program}); install one with: {install}") from None
    if done.returncode:
        lines = done.stderr.strip().splitlines()[-20:]
        if done.returncode < 0:  # in the words that gcc has for its own children
            lines.append(f"{signal.strsignal(-done.returncode)} signal terminated program {program}")
        raise RuntimeError(f"the {language.name} compiler failed: " + "\n".join(lines))
    return done.stdout


@cache
def identity(language: Language, command: tuple[str, ...]) -> tuple[str, str]:
    """The compiler's version and its macros, which show what a wrapper script or -march=native adds to the command."""
    macros = run(language, [*command, "-dM", "-E", "-x", language.name.lower(), os.devnull])
    if "__FAST_MATH__" in macros or "__FINITE_MATH_ONLY__ 1" in macros:
        fault = f"the {language.name} compiler insists on fast maths, which gives wrong answers"
        raise gradrace.Unavailable(f"{fault}: set {language.variable} to another")
    return run(language, [*command, "--version"]).partition("\n")[0], macros
