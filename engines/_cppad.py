"""Building c_engine/cppad against CppAD's headers, once, into the user's cache."""

import platform
import shlex
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import gradrace
from gradrace import cache as user_cache
from gradrace.engines import _compiler
from gradrace.engines._names import ELEMENTARY
from gradrace.graph.ops import OPCODE

SOURCES = Path(gradrace.__file__).parent / "c_engine" / "cppad"

#: The unary ops that CppAD has. It writes `asin` for `arcsin`, as C does.
OWN_OPS = f"abs exp log log1p expm1 sqrt sin cos tanh erf erfc log10 {ELEMENTARY}".replace(" arctan2", "").split()

FLAGS = ["-std=c++17", "-O2", "-DNDEBUG", "-fno-math-errno", "-fno-plt", *_compiler.IEEE]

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
    program, *own = _compiler.named(_compiler.CPP)
    native = _X86 and not any(flag.startswith("-march=") for flag in own)
    return (program, *own, *(["-march=native"] if native else []), *FLAGS)


def run(arguments: Sequence[str | Path]) -> str:
    return _compiler.run(_compiler.CPP, [*command(), *arguments])


def _identity() -> tuple[str, str]:
    return _compiler.identity(_compiler.CPP, command())


def version() -> str:
    return f"{headers()[0]}, {_identity()[0]}: {shlex.join(command())}"


def _has_vector_maths() -> bool:
    library, release = platform.libc_ver()
    return _X86 and library == "glibc" and tuple(map(int, release.split(".")[:2])) >= (2, 35)


def arguments(name: str = "library") -> list[str]:
    """The compiler's arguments for the library of that source file, all but the name of the result."""
    release, folder = headers()
    return [
        *("-shared", "-fPIC", "-pthread", "-fvisibility=hidden", "-isystem", str(folder)),
        *(["-DCPPAD_2025"] if release.startswith("2025") else []),
        "-DOWN_OPS(X)=" + " ".join(f"X({op}, {op.replace('arc', 'a')})" for op in OWN_OPS),
        *(f"-DOP_{op}={code}" for op, code in OPCODE.items()),
        str(SOURCES / f"{name}.cpp"),
        *(["-DLIBMVEC", "-lmvec"] if _has_vector_maths() else []),
        *(["-Wl,-Bsymbolic"] if platform.system() == "Linux" else []),  # so that it calls its own `operator new`
    ]


def cache_key(name: str = "library") -> str:
    texts = [path.read_bytes() for path in sorted(SOURCES.iterdir()) if path.is_file()]
    return user_cache.key(headers()[0], *command(), *_identity(), platform.platform(), *arguments(name), *texts)


def cached_build(name: str = "library") -> Path:
    """The library. A second process waits for it, and does not build it too."""
    entry = user_cache.folder(f"cppad/{cache_key(name)}")
    path = entry / "library.so"
    with user_cache.checked(entry):
        if not path.exists():
            run([*arguments(name), "-o", path])
    return path
