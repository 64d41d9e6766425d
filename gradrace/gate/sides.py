"""The sides of `gradrace regress --base`: copies of a commit of the user's repository, and of its working tree."""

import os
import re
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gradrace.compiled import loader
from gradrace.errors import InputError
from gradrace.gate.contests import Plan
from gradrace.gate.environments import Environment
from gradrace.gate.repository import Refusal, Repository
from gradrace.user_text import as_name

Engines = tuple[str, str]  # base's and head's


@dataclass(frozen=True)
class Wanted:
    """The flags of `--base`, as the user wrote them. Paths are those of the working tree."""

    base: str
    fetch: bool
    engines: Sequence[Engines]
    package: str | None
    requirements: str | None


def is_file(engine: str) -> bool:
    return engine.lower().endswith(".py")


def prepare(wanted: Wanted, plan: Plan, folder: Path, tell: Callable[[str], None]) -> Plan:
    """The plan with the engines and interpreters of the two sides, which are made in the folder."""
    try:
        sides = _Sides(wanted, folder.resolve(), tell)
        files = {pair: sides.files(pair) for pair in wanted.engines if any(map(is_file, pair))}
        if wanted.package or wanted.requirements:
            os.environ.pop("PYTHONPATH", None)  # it could put one version in front of both
            base, head = sides.environments()
            plan = replace(plan, base_python=base.python, head_python=head.python)
            offered = base.engines(), head.engines()
        else:
            offered = {}, {}
    except Refusal as refusal:
        raise InputError(str(refusal)) from None
    engines = [files.get(pair) or _entry_points(pair, *offered) for pair in wanted.engines or _all(*offered)]
    return replace(plan, engines=tuple(dict.fromkeys(engines)))


class _Sides:
    def __init__(self, wanted: Wanted, folder: Path, tell: Callable[[str], None]) -> None:
        self.wanted, self.folder, self.tell = wanted, folder, tell
        self.repository = Repository.around(Path.cwd(), wanted.fetch)
        self.commit = self.repository.commit_of(wanted.base)
        # The two paths are of one length, as a build may hold its own.
        self.base, self.head = folder / "base", folder / "head"
        self.repository.copy_commit(self.commit, self.base)
        self.repository.copy_working_tree(self.head)
        self.renames = dict(self.repository.renames(self.commit))

    def files(self, pair: Engines) -> Engines:
        """The two copies. One need not exist, and its side's engine is then `missing`."""
        if not all(map(is_file, pair)):
            raise InputError(f"with --base, {':'.join(pair)!r} must be two files or two entry points")
        old, new = map(self._inside, pair)
        base = self.base / old if (self.base / old).is_file() else self._in_base(new)
        self._require(pair[1], "engine file", base.is_file(), (self.head / new).is_file())
        return str(base), str(self.head / new)

    def environments(self) -> tuple[Environment, Environment]:
        arguments: tuple[list[str], list[str]] = [], []
        here = self._inside(".")
        cwds = [self.base / here, self.head / here]
        for cwd in cwds:
            cwd.mkdir(parents=True, exist_ok=True)
        if given := self.wanted.requirements:
            files = self._in_base(name := self._inside(given)), self.head / name
            self._require(given, "requirements file", *(file.is_file() for file in files))
            for words, file, cwd in zip(arguments, files, cwds, strict=True):
                words += [f"--requirements={os.path.relpath(file, cwd)}"] * file.is_file()
        if given := self.wanted.package:
            extras = found[0] if (found := re.search(r"\[[\w\s,.-]*\]$", given)) else ""
            name = self._inside(given.removesuffix(extras))
            former = (self._in_base(name / file).parent for file in ("pyproject.toml", "setup.py"))
            folders = next(filter(_is_package, former), self.base / name), self.head / name
            self._require(given, "package", *map(_is_package, folders))
            for words, folder in zip(arguments, folders, strict=True):
                words += [folder.as_uri() + extras] * _is_package(folder)
        self.repository.lend_history(self.commit, self.base)
        self.repository.lend_history(self.repository.commit_of("HEAD"), self.head)
        return self._environment("base", arguments[0], cwds[0]), self._environment("head", arguments[1], cwds[1])

    def _environment(self, side: str, arguments: Sequence[str], cwd: Path) -> Environment:
        environment = Environment(self.folder / f"{side}-environment")
        name = f"the base ({self.commit[:10]})" if side == "base" else "the head (the working tree)"
        if arguments:
            self.tell(f"installing {name}")
            if not environment.install(arguments, cwd):
                raise InputError(f"{name} does not install: uv's output says why")
        return environment

    def _inside(self, given: str) -> Path:
        """The path from the repository's root. A link is followed, as an absolute one would lead out of a copy."""
        path, root = Path(os.path.realpath(os.path.expanduser(given))), self.repository.root.resolve()
        if not path.is_relative_to(root):
            raise InputError(f"{given!r} is outside the repository, so it has no version in {self.wanted.base}")
        return path.relative_to(root)

    def _in_base(self, name: Path) -> Path:
        if old := self.renames.get(str(name)):
            self.tell(f"{name} is {old} in the base")
        return self.base / (old or name)

    def _require(self, given: str, kind: str, in_base: bool, in_head: bool) -> None:
        if not (in_base or in_head):
            ignored = " that git does not ignore" if os.path.isfile(given) and kind != "package" else ""
            raise InputError(f"neither {self.wanted.base} nor the working tree has the {kind} {given!r}{ignored}")


def _is_package(folder: Path) -> bool:
    """A pyproject.toml may hold only the settings of tools."""
    if (folder / "setup.py").is_file():
        return True
    try:
        return bool({"project", "build-system"} & tomllib.loads((folder / "pyproject.toml").read_text("utf-8")).keys())
    except OSError:
        return False
    except ValueError:
        return True  # the installer says what is wrong with it


def _all(base: dict[str, str], head: dict[str, str]) -> list[Engines]:
    """Every entry point of either side, once."""
    followed = {_former(name, base, head) for name in head}
    if not (names := sorted(head.keys() | base.keys() - followed)):
        raise InputError("neither side has an entry point in the group gradrace.engines: add one, or give --engines")
    return [(name, name) for name in names]


def _former(name: str, base: dict[str, str], head: dict[str, str]) -> str:
    """Base's name for an entry point of head. One that was renamed is known by its target."""
    renamed = (old for old in base if old not in head and base[old] == head.get(name))
    return name if name in base else next(renamed, name)


def _entry_points(pair: Engines, base: dict[str, str], head: dict[str, str]) -> Engines:
    old, new = map(as_name, pair)
    old = old if old in base else _former(new, base, head)
    if old not in base and new not in head:
        known = f"it has {', '.join(sorted(base | head))}" if base or head else "give its folder as --package"
        raise InputError(f"{pair[1]!r} is neither a .py file nor an entry point of the repository's package: {known}")
    if taken := {old, new} & set(loader.builtin_names()):
        raise InputError(f"the entry point {taken.pop()!r} would be hidden by the built-in engine: rename it")
    return old, new
