"""What `nox -s regress` runs: builds two revisions, each into its own environment, then becomes the gate.

It runs on nox's Python, and only reads the checkout. Every revision is built at one and the same path,
with one cargo folder: the same source then gives the same binary, and unchanged Rust is not compiled again.
"""

import argparse
import contextlib
import filecmp
import hashlib
import os
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import filelock
import platformdirs
from uv import find_uv_bin

ROOT = Path(__file__).parent.resolve()

if TYPE_CHECKING:
    from gradrace.gate.repository import Refusal, Repository
else:  # the package cannot be imported before it is built
    _names = runpy.run_path(str(ROOT / "gradrace" / "gate" / "repository.py"))
    Refusal, Repository = _names["Refusal"], _names["Repository"]

CHECKOUT = Repository(ROOT)
USAGE = "nox -s regress -- BASE [HEAD] [flags of gradrace regress]"
KEPT = 6  # environments, by last use
ENDINGS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


@dataclass(frozen=True)
class Side:
    role: str  # base or head
    name: str  # as the user knows it
    identity: str  # a commit, or a digest of the working tree
    files: Path


def say(line: str) -> None:
    print(f"regress: {' '.join(line.splitlines())}", file=sys.stderr, flush=True)


def read_arguments(words: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
    """The revisions, the gate's flags, and the engines that those name."""
    revisions = list(takewhile(lambda word: not word.startswith("-"), words))
    flags = list(words[len(revisions) :])
    if not 1 <= len(revisions) <= 2:
        raise Refusal(f"give one or two revisions, before any flag: {USAGE}")
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for flag in ("--engines", "--base-python", "--head-python"):
        parser.add_argument(flag, default="")
    try:
        known = parser.parse_known_args(flags)[0]
    except argparse.ArgumentError as error:
        raise Refusal(str(error)) from None
    if known.base_python or known.head_python:
        raise Refusal("the revisions decide --base-python and --head-python: to choose them, run `gradrace regress`")
    return revisions, flags, known.engines.replace(":", ",").split(",")


def copy_commit(role: str, revision: str, commit: str, folder: Path) -> Side:
    CHECKOUT.copy_commit(commit, folder)
    return Side(role, commit[:10] if commit.startswith(revision) else f"{revision}, {commit[:10]}", commit, folder)


def copy_working_tree(folder: Path) -> Side:
    CHECKOUT.copy_working_tree(folder)
    digest = hashlib.sha256()
    for copy in sorted(path for path in folder.rglob("*") if path.is_symlink() or path.is_file()):
        content = os.readlink(copy) if copy.is_symlink() else hashlib.sha256(copy.read_bytes()).hexdigest()
        digest.update(ascii((str(copy.relative_to(folder)), copy.lstat().st_mode, content)).encode())
    return Side("head", "the working tree", digest.hexdigest(), folder)


def extras(project: dict[str, Any], engines: Sequence[str]) -> list[str]:
    """An outside engine's name starts with that of its extra, as `jax-jit` does."""
    names = (engine.strip().lower().replace("_", "-") for engine in engines)
    families = {name.split("-")[0] for name in names if not name.endswith(".py")}
    return sorted(families & project.get("optional-dependencies", {}).keys() - {"all"})


class Workshop:
    """A folder of built environments, and the one path at which they are built."""

    def __init__(self, home: Path, pins: str, engines: Sequence[str]) -> None:
        self.home, self.engines = home, engines
        self.source, self.tools, self.pins = home / "source", home / "tools", home / "scratch" / "constraints.txt"
        self.pins.write_text(pins)
        #: All that decides what a build gives, apart from the source.
        self.conditions = [pins, sys.version, sys.base_prefix, _rust_version(home)]
        self.conditions += sorted(item for item in os.environ.items() if _steers_rustc(item[0]))

    def environment(self, side: Side) -> Path:
        failure = f"the {side.role} ({side.name}) does not build"
        try:
            settings = tomllib.loads((side.files / "pyproject.toml").read_text("utf-8"))
        except (OSError, ValueError) as error:
            raise Refusal(f"{failure}: its pyproject.toml is missing or unreadable ({_cause(error)})") from None
        wanted = extras(settings.get("project", {}), self.engines)
        # All keys are of one length, so the two sides' paths are too.
        key = hashlib.sha256(ascii([side.identity, wanted, self.conditions]).encode()).hexdigest()[:16]
        folder, log = self.home / "environments" / key, self.home / f"{side.role}.log"
        if (folder / "complete").exists() and (folder / "bin" / "python").exists():
            say(f"the {side.role} ({side.name}) is already built")
        else:
            say(f"building the {side.role} ({side.name})")
            log.write_text("")
            self._make_source(side.files)
            try:
                self._build(folder, settings.get("build-system", {}).get("requires", []), wanted, log)
            except subprocess.CalledProcessError:
                shutil.rmtree(folder, ignore_errors=True)
                advice = "" if shutil.which("cargo") else "; cargo is not on the PATH"
                raise Refusal(f"{failure}: see {log}{advice}") from None
        (folder / "complete").touch()
        os.utime(folder)
        return folder

    def forget_old(self) -> None:
        for folder in sorted((self.home / "environments").iterdir(), key=os.path.getmtime)[:-KEPT]:
            (folder / "complete").unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)

    def _make_source(self, files: Path) -> None:
        """cargo goes by modification times, so a file is new exactly if it differs from the last build's."""
        for path in _regular_files(files):
            last = self.source / path.relative_to(files)
            if last.is_file() and not last.is_symlink() and _same_bytes(path, last):
                shutil.copystat(last, path)
            else:
                path.touch()
        if self.source.exists():
            shutil.rmtree(self.source)
        files.rename(self.source)

    def _build(self, folder: Path, requires: Sequence[str], wanted: Sequence[str], log: Path) -> None:
        uv, python, wheels = find_uv_bin(), self.tools / "bin" / "python", self.home / "scratch" / folder.name
        path = os.pathsep.join([str(python.parent), *os.get_exec_path()])
        variables = os.environ | {"PATH": path, "CARGO_TARGET_DIR": str(self.home / "target")}

        def run(*command: str | Path) -> None:
            with log.open("a") as file:
                print("$", shlex.join(map(str, command)), file=file, flush=True)
                streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
                with subprocess.Popen(
                    command, cwd=self.source, env=variables, start_new_session=True, **streams
                ) as step:
                    try:
                        if step.wait():
                            raise subprocess.CalledProcessError(step.returncode, command)
                    finally:  # if this run is ended, so are the compilers that the step started
                        if step.returncode is None:
                            os.killpg(step.pid, signal.SIGKILL)

        def make(environment: Path, *packages: str) -> None:
            run(sys.executable, "-m", "venv", "--clear", "--without-pip", environment)
            pins = os.path.relpath(self.pins, self.source)  # uv would split a full path at its spaces
            if packages:
                run(uv, "pip", "install", "--python", environment, "--compile-bytecode", "-c", pins, *packages)

        make(self.tools, *requires)
        # An isolated build would have a new path each time, upon which cargo compiles pyo3 again.
        run(uv, "build", "--wheel", "--no-build-isolation", "--python", python, "--out-dir", wheels)
        (wheel,) = wheels.glob("*.whl")
        make(folder, f"{wheel}[{','.join(wanted)}]" if wanted else str(wheel))


def _regular_files(folder: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(folder):
        yield from (path for name in names if not (path := Path(parent, name)).is_symlink())


def _same_bytes(one: Path, other: Path) -> bool:
    filecmp.clear_cache()
    return filecmp.cmp(one, other, shallow=False)


def _steers_rustc(variable: str) -> bool:
    return variable.endswith("RUSTFLAGS") or variable.startswith("CARGO_PROFILE_")


def _rust_version(folder: Path) -> bytes:
    return subprocess.run(["rustc", "-V"], cwd=folder, capture_output=True).stdout if shutil.which("rustc") else b""


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def cache_folder() -> Path:
    """Outside the checkout, whose .gitignore and cargo settings would otherwise reach into both builds."""
    cache = os.environ.get("GRADRACE_CACHE_DIR") or platformdirs.user_cache_dir("gradrace")
    return Path(cache).expanduser().resolve() / "regress"


def lock(home: Path) -> None:
    """Held until the gate ends, so that no other run removes its environments or disturbs its timing."""
    descriptor = os.open(home / "lock", os.O_CREAT | os.O_RDWR, 0o644)
    os.set_inheritable(descriptor, True)
    if not filelock.lock_descriptor(descriptor, blocking=False):
        say(f"waiting for another run that uses {home}")
        filelock.lock_descriptor(descriptor)


def gate(words: Sequence[str]) -> NoReturn:
    revisions, flags, engines = read_arguments(words)
    commits = [CHECKOUT.commit_of(revision) for revision in revisions]
    os.environ.pop("PYTHONPATH", None)  # it could put one gradrace in front of both
    home = cache_folder()
    scratch = home / "scratch"
    home.mkdir(parents=True, exist_ok=True)
    lock(home)
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        base = copy_commit("base", revisions[0], commits[0], scratch / "base")
        if len(revisions) == 2:
            head = copy_commit("head", revisions[1], commits[1], scratch / "head")
        else:
            head = copy_working_tree(scratch / "head")
        pins = ""
        with contextlib.suppress(FileNotFoundError):
            pins = (head.files / "constraints.txt").read_text("utf-8")
        workshop = Workshop(home, pins, engines)
        base_bin, head_bin = (workshop.environment(side) / "bin" for side in (base, head))
        workshop.forget_old()
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    pythons = ["--base-python", str(base_bin / "python"), "--head-python", str(head_bin / "python")]
    os.execv(head_bin / "gradrace", ["gradrace", "regress", *pythons, *flags])


def unwind(number: int, _frame: object) -> None:
    """Ends the build and removes the copies. A closing terminal sends SIGHUP twice, which must not stop that."""
    for ending in ENDINGS:
        signal.signal(ending, signal.SIG_IGN)
    sys.exit(128 + number)


def main(words: Sequence[str]) -> int:
    if {"-h", "--help"} & set(words):
        print(f"usage: {USAGE}\n\nHEAD defaults to the working tree. `gradrace regress --help` lists the flags.")
        return 0
    for number in ENDINGS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as `nohup` leaves SIGHUP
            signal.signal(number, unwind)
    try:
        gate(words)
    except (Refusal, OSError, subprocess.CalledProcessError) as error:  # exit 1 must mean a regression
        say(str(error))
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
