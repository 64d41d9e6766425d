# /// script
# dependencies = ["nox[uv]", "filelock>=3.30", "platformdirs>=4"]
# ///
"""Thin sessions over the command line. Most share one environment, as torch is a 3 GB download.

If nox lacks what the lines above name, it installs that under .nox and starts again. revisions.py needs them too.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import threading
import time
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nox
from uv import find_uv_bin

nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint", "tests"]

ROOT = Path(__file__).parent.resolve()
ENVIRONMENT = ROOT / ".nox" / "shared"
PYTHON = ENVIRONMENT / "bin" / "python"
MANIFEST = ["--manifest-path", "rust_engine/Cargo.toml"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
GROUPS = PROJECT["dependency-groups"]

#: The newest Python, 3.x, for which every pin has a wheel.
LAST_MINOR = 14
#: Pinned, as Python has already loaded the system's C++ library, which may be too old for a newer build of either.
LLVM = ["libllvm19=19.1.7", "icu=78.3"]
#: Exits with 0 if Dr.Jit is installed and finds no LLVM.
LACKS_LLVM = """
import importlib.util, sys
from gradrace.engines._llvm import library
sys.exit(not importlib.util.find_spec("drjit") or bool(library()))
"""
HEARTBEAT_S = 20


def run(session: nox.Session, program: str, *args: str) -> None:
    """Run a program of the shared environment, which is brought up to date first."""
    install(session)
    session.run(ENVIRONMENT / "bin" / program, *args)


def install(session: nox.Session) -> None:
    """An editable install with every extra. It is redone when the pins or the Rust sources change."""
    sources = [ROOT / "pyproject.toml", ROOT / "constraints.txt", *ROOT.glob("rust_engine/Cargo.*")]
    sources += ROOT.glob("rust_engine/src/**/*.rs")
    digest = hashlib.sha256(repr([(path, path.read_bytes()) for path in sorted(sources)]).encode()).hexdigest()
    stamp = ENVIRONMENT / "installed"
    if stamp.exists() and stamp.read_text() == digest and any(ROOT.glob("gradrace/_rust*.so")):
        return
    if not shutil.which("cargo"):
        session.error("gradrace needs Rust, and cargo is not on the PATH: install it with rustup")
    if not PYTHON.exists():
        if sys.version_info >= (3, LAST_MINOR + 1):
            session.error(f"the versions in constraints.txt are for Python 3.11 to 3.{LAST_MINOR}: run nox on one")
        session.log("The first run downloads about 3 GB and builds the Rust engines, which takes several minutes.")
        session.run(sys.executable, "-m", "venv", "--clear", ENVIRONMENT)

    wanted = ["-c", "constraints.txt", "-e", ".[all]", *GROUPS["test"], *GROUPS["lint"]]
    pip_install(session, PYTHON, "--compile-bytecode", "--reinstall-package", "gradrace", *wanted)
    stamp.write_text(digest)


def pip_install(session: nox.Session, python: Path, *args: str) -> None:
    """Progress goes to stderr, as stdout is the command's."""
    with heartbeat(session):  # uv is silent for minutes as it builds, unpacks and compiles
        session.run(find_uv_bin(), "pip", "install", "--python", python, *args, stdout=sys.stderr)


@contextmanager
def heartbeat(session: nox.Session) -> Iterator[None]:
    done, start = threading.Event(), time.monotonic()

    def beat() -> None:
        while not done.wait(HEARTBEAT_S):
            session.log(f"Still installing, after {time.monotonic() - start:.0f} s")

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def from_conda_forge(session: nox.Session, folder: Path, *packages: str) -> None:
    pip_install(session, PYTHON, "-c", "constraints.txt", "--only-binary", ":all:", *GROUPS["conda"])
    session.run(PYTHON, "conda_forge.py", folder, *packages, stdout=sys.stderr)


def install_llvm(session: nox.Session) -> None:
    """Give Dr.Jit an LLVM if it finds none. Without one all else still works, so a failure is only a warning."""
    install(session)
    if subprocess.run([PYTHON, "-c", LACKS_LLVM], check=False).returncode:
        return
    folder = ROOT / ".nox" / "llvm"
    try:
        from_conda_forge(session, folder, *LLVM)
    except nox.command.CommandFailed:
        session.warn("Going on without LLVM: drjit is unavailable, and its tests are skipped. See docs/engines.md.")
        return
    for library in folder.glob("lib/libLLVM-*"):
        link = ENVIRONMENT / "lib" / library.name
        link.unlink(missing_ok=True)
        link.symlink_to(os.path.relpath(library, link.parent))


def gradrace(session: nox.Session, command: str) -> None:
    """Hand the process over to the command, so that its exit code and its signals are its own."""
    install(session)
    os.chdir(session.invoked_from)
    os.execv(ENVIRONMENT / "bin" / "gradrace", ["gradrace", command, *session.posargs])


@nox.session
def bench(session: nox.Session) -> None:
    """Run the race: nox -s bench -- --suite smoke"""
    install_llvm(session)
    gradrace(session, "bench")


@nox.session
def report(session: nox.Session) -> None:
    """Render a run again: nox -s report -- DIR"""
    gradrace(session, "report")


@nox.session
def regress(session: nox.Session) -> None:
    """Build two revisions, and gate the second against the first: nox -s regress -- BASE [HEAD] [FLAGS]"""
    os.chdir(session.invoked_from)
    os.execv(sys.executable, [sys.executable, "-P", str(ROOT / "revisions.py"), *session.posargs])


@nox.session
def microbench(session: nox.Session) -> None:
    """Time tracing, compiling, a call and a batch on our own engines. Arguments go to pytest."""
    table = ["--benchmark-columns=median,iqr,min,rounds", "--benchmark-sort=mean", "--benchmark-max-time=0.5"]
    run(session, "pytest", "benchmarks", *table, *session.posargs)


@nox.session
def jobs(session: nox.Session) -> None:
    """Time whole searches, beside scipy, jax and pyoperon: nox -s jobs -- formulas"""
    install(session)
    try:  # only its scikit-learn interface needs its dependencies
        pip_install(session, PYTHON, "-c", "constraints.txt", "--no-deps", "--only-binary", ":all:", *GROUPS["jobs"])
    except nox.command.CommandFailed:
        session.warn("Going on without pyoperon, which has no wheel for this machine.")
    session.run(
        PYTHON, "benchmarks/jobs.py", *session.posargs, env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    )


@nox.session
def differential(session: nox.Session) -> None:
    """Compare rust-tuned with a plain engine on drawn programs: nox -s differential -- --minutes 20"""
    install(session)
    session.chdir(ROOT / "tests")
    session.run(PYTHON, "-m", "differential", *session.posargs)


@nox.session
def valgrind(session: nox.Session) -> None:
    """The same in one process under valgrind, which fails on a bad access: nox -s valgrind -- --programs 100"""
    install(session)
    session.chdir(ROOT / "tests")
    # Its emulated CPU has no AVX-512. Spare lanes hold junk by design, and the verifier shows that no result reads it.
    checks = ["--quiet", "--error-exitcode=1", "--undef-value-errors=no", "--smc-check=all-non-file"]
    checks += ["--suppressions=differential/valgrind.supp"]
    command = [str(PYTHON), "-m", "differential", "--jobs", "0", *session.posargs]
    session.run("valgrind", *checks, *command, env={"PYTHONMALLOC": "malloc"})


@nox.session
def tests(session: nox.Session) -> None:
    """Run the Rust and the Python tests. Arguments go to pytest, and skip the Rust tests."""
    install_llvm(session)
    if not session.posargs:
        session.run("cargo", "test", "--profile", "checked", "--locked", *MANIFEST, "--", "--quiet")
    run(session, "pytest", *(session.posargs or ["-n", "2", "--dist", "loadgroup"]))


@nox.session
def newest(session: nox.Session) -> None:
    """Run the tracer's tests on the newest numpy, scipy and pandas, with no pins. Arguments go to pytest."""
    install(session)  # builds the extension, which serves every Python
    folder = ROOT / ".nox" / f"newest-3.{LAST_MINOR}"
    python = folder / "bin" / "python"
    if not python.exists():
        from_conda_forge(session, folder, f"python=3.{LAST_MINOR}")
    wanted = [*PROJECT["project"]["dependencies"], "numpy>=2.5", "hypothesis", "networkx", "pytest", "pytest-xdist"]
    pip_install(session, python, "--upgrade", *wanted, "sympy")
    topics = "tracer numpy_code library gradcheck hooks array_functions linalg sparse advice trees methods explain"
    files = [f"tests/test_{name}.py" for name in topics.split()]
    files += sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("tests/test_trace_*.py"))
    flags = ["-W", "error::FutureWarning", *(session.posargs or ["-n", "2"])]  # users would see such a warning
    session.run(python, "-m", "pytest", *files, *flags, env={"PYTHONPATH": str(ROOT)})


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff, mypy, rustfmt and clippy. The tests compile the C with warnings as errors."""
    run(session, "ruff", "check")
    run(session, "ruff", "format", "--check")
    run(session, "mypy")
    run(session, "mypy", "revisions.py", "conda_forge.py")
    session.run("cargo", "fmt", "--check", *MANIFEST)
    python = {"PYO3_PYTHON": str(PYTHON)}
    clippy = ["clippy", "--locked", "--all-targets", "--all-features", *MANIFEST]
    session.run("cargo", *clippy, "--", "-D", "warnings", env=python)
