"""Thin sessions over the command line. All but `regress` share one environment, as torch is a 3 GB download."""

import hashlib
import os
import shutil
import sys
import tomllib
from pathlib import Path

import nox

nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint", "tests"]

ROOT = Path(__file__).parent.resolve()
ENVIRONMENT = ROOT / ".nox" / "shared"
MANIFEST = ["--manifest-path", "rust_engine/Cargo.toml"]


def run(session: nox.Session, program: str, *args: str) -> None:
    """Run a program of the shared environment, which is brought up to date first."""
    install(session)
    session.run(ENVIRONMENT / "bin" / program, *args)


def install(session: nox.Session) -> None:
    """An editable install with every extra. It is redone when the pins or the Rust sources change."""
    sources = [ROOT / "pyproject.toml", ROOT / "constraints.txt", *ROOT.glob("rust_engine/Cargo.*")]
    sources += ROOT.glob("rust_engine/src/**/*.rs")
    digest = hashlib.sha256(repr([(path, path.read_bytes()) for path in sorted(sources)]).encode()).hexdigest()
    stamp, python = ENVIRONMENT / "installed", ENVIRONMENT / "bin" / "python"
    if stamp.exists() and stamp.read_text() == digest and any(ROOT.glob("gradrace/_rust*.so")):
        return
    if not shutil.which("cargo"):
        session.error("gradrace needs Rust, and cargo is not on the PATH: install it with rustup")
    if not python.exists():
        session.run(sys.executable, "-m", "venv", "--clear", ENVIRONMENT)

    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]
    wanted = ["-c", "constraints.txt", "-e", ".[all]", *groups["test"], *groups["lint"]]
    if shutil.which("uv"):
        options = ["--python", str(python), "--compile-bytecode", "--reinstall-package", "gradrace"]
        session.run("uv", "pip", "install", "--quiet", *options, *wanted)
    else:
        session.run(python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *wanted)
    stamp.write_text(digest)


def gradrace(session: nox.Session, command: str) -> None:
    """Hand the process over to the command, so that its exit code and its signals are its own."""
    install(session)
    os.chdir(session.invoked_from)
    os.execv(ENVIRONMENT / "bin" / "gradrace", ["gradrace", command, *session.posargs])


@nox.session
def bench(session: nox.Session) -> None:
    """Run the race: nox -s bench -- --suite smoke"""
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
def differential(session: nox.Session) -> None:
    """Compare rust-tuned with a plain engine on drawn programs: nox -s differential -- --minutes 20"""
    install(session)
    session.chdir(ROOT / "tests")
    session.run(ENVIRONMENT / "bin" / "python", "-m", "differential", *session.posargs)


@nox.session
def valgrind(session: nox.Session) -> None:
    """The same in one process under valgrind, which fails on a bad access: nox -s valgrind -- --programs 100"""
    install(session)
    session.chdir(ROOT / "tests")
    # Its emulated CPU has no AVX-512. Spare lanes hold junk by design, and the verifier shows that no result reads it.
    checks = ["--quiet", "--error-exitcode=1", "--undef-value-errors=no", "--smc-check=all-non-file"]
    checks += ["--suppressions=differential/valgrind.supp"]
    command = [str(ENVIRONMENT / "bin" / "python"), "-m", "differential", "--jobs", "0", *session.posargs]
    session.run("valgrind", *checks, *command, env={"PYTHONMALLOC": "malloc"})


@nox.session
def tests(session: nox.Session) -> None:
    """Run the Rust and the Python tests. Arguments go to pytest, and skip the Rust tests."""
    if not session.posargs:
        session.run("cargo", "test", "--quiet", "--profile", "checked", "--locked", *MANIFEST)
    run(session, "pytest", *(session.posargs or ["-n", "2", "--dist", "loadfile"]))


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff, mypy, rustfmt and clippy. The tests compile the C with warnings as errors."""
    run(session, "ruff", "check")
    run(session, "ruff", "format", "--check")
    run(session, "mypy")
    run(session, "mypy", "revisions.py")
    session.run("cargo", "fmt", "--check", *MANIFEST)
    python = {"PYO3_PYTHON": str(ENVIRONMENT / "bin" / "python")}
    clippy = ["clippy", "--quiet", "--locked", "--all-targets", "--all-features", *MANIFEST]
    session.run("cargo", *clippy, "--", "-D", "warnings", env=python)
