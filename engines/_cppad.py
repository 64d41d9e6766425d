"""Building c_engine/cppad against CppAD's headers, once, into the user's cache."""

import errno
import os
import platform
import shlex
import subprocess
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from pathlib import Path

import gradrace
from gradrace import cache as user_cache
from gradrace.engines._names import ELEMENTARY
from gradrace.graph.ops import OPCODE

SOURCES = Path(gradrace.__file__).parent / "c_engine" / "cppad"

#: The unary ops that CppAD has. It writes `asin` for `arcsin`, as C does.
OWN_OPS = f"abs exp log log1p expm1 sqrt sin cos tanh erf erfc log10 {ELEMENTARY}".replace(" arctan2", "").split()

#: The last three undo any fast maths among CXX's own flags.
FLAGS = ["-std=c++17", "-O2", "-DNDEBUG", "-fno-math-errno", "-fno-plt"]
FLAGS += ["-fno-fast-math", "-fno-unsafe-math-optimizations", "-fno-finite-math-only"]

_X86 = platform.machine() == "x86_64"


def headers() -> tuple[str, Path]:
    """CppAD's version, and the folder to include."""
    try:
        package = metadata.distribution("cmeel-cppad")
        folder = Path(str(package.locate_file("cmeel.prefix/include")))
        if (folder / "cppad" / "cppad.hpp").is_file():
            return package.version, folder
    except metadata.PackageNotFoundError:
        pass
    raise gradrace.Unavailable("CppAD's headers are missing; install them with: pip install cmeel-cppad")


def command() -> tuple[str, ...]:
    """The compiler that CXX names, or `c++`, with its flags. It builds for this CPU, unless CXX names another."""
    try:
        program, *own = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    except ValueError as error:
        raise gradrace.Unavailable(f"CXX is not a command: {error}") from None
    native = _X86 and not any(flag.startswith("-march=") for flag in own)
    return (program, *own, *(["-march=native"] if native else []), *FLAGS)


def run(arguments: Sequence[str | Path]) -> str:
    """Call the compiler, and return what it printed."""
    english = os.environ | {"LC_ALL": "C"}  # the runner knows a full disk by its message
    try:
        done = subprocess.run([*command(), *arguments], capture_output=True, text=True, errors="replace", env=english)
    except OSError as error:
        if error.errno in (errno.ENOMEM, errno.EAGAIN, errno.EMFILE):
            raise
        install = "xcode-select --install" if platform.system() == "Darwin" else "apt install g++"
        raise gradrace.Unavailable(f"no C++ compiler ({command()[0]}); install one with: {install}") from None
    if done.returncode:
        raise RuntimeError("the C++ compiler failed: " + "\n".join(done.stderr.strip().splitlines()[-20:]))
    return done.stdout


@cache
def _identity(_command: tuple[str, ...]) -> tuple[str, str]:
    """The compiler's version, and its macros, which name each extension of the CPU that it may use."""
    macros = run(["-dM", "-E", "-x", "c++", os.devnull])
    if "__FAST_MATH__" in macros or "__FINITE_MATH_ONLY__ 1" in macros:
        raise gradrace.Unavailable("the C++ compiler insists on fast maths, which gives wrong answers: set CXX")
    return run(["--version"]).partition("\n")[0], macros


def version() -> str:
    return f"{headers()[0]}, {_identity(command())[0]}: {shlex.join(command())}"


def _has_vector_maths() -> bool:
    library, release = platform.libc_ver()
    return _X86 and library == "glibc" and tuple(map(int, release.split(".")[:2])) >= (2, 35)


def arguments() -> list[str]:
    """What builds the library, but for the name of the result."""
    release, folder = headers()
    return [
        *("-shared", "-fPIC", "-pthread", "-fvisibility=hidden", "-isystem", str(folder)),
        *(["-DCPPAD_2025"] if release.startswith("2025") else []),
        "-DOWN_OPS(X)=" + " ".join(f"X({op}, {op.replace('arc', 'a')})" for op in OWN_OPS),
        *(f"-DOP_{op}={code}" for op, code in OPCODE.items()),
        str(SOURCES / "library.cpp"),
        *(["-DLIBMVEC", "-lmvec"] if _has_vector_maths() else []),
        *(["-Wl,-Bsymbolic"] if platform.system() == "Linux" else []),  # so that it calls its own `operator new`
    ]


def cache_key() -> str:
    texts = [path.read_bytes() for path in sorted(SOURCES.iterdir()) if path.is_file()]
    return user_cache.key(headers()[0], *command(), *_identity(command()), platform.platform(), *arguments(), *texts)


def cached_build() -> Path:
    """The library. A second process waits for it, and does not build it too."""
    entry = user_cache.folder(f"cppad/{cache_key()}")
    path = entry / "library.so"
    with user_cache.checked(entry):
        if not path.exists():
            run([*arguments(), "-o", path])
    return path
