"""Loading an engine's file so that it imports its own neighbours, the modules in its folder, and nobody else does.

While an engine's code runs, its neighbours are in `sys.modules` under their plain names and its folder is on
`sys.path`, so every way to import or to pickle works. Afterwards both are as they were. The exception is a neighbour
that the user's program would import from the same file: the two share that one. A *stamp* is a file's checksum.
"""

import hashlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from itertools import count
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from gradrace.cache import checksum
from gradrace.compiled import native, turns
from gradrace.compiled.imports import is_users, with_imports
from gradrace.runs import neighbours

_is_library = cache(neighbours.is_library)
_serials = count(1)
_latest: dict[str, "Folder"] = {}  # by real path
_seen: set[str] = set()  # the real paths of the modules that have been stamped


def load(path: Path) -> tuple[ModuleType, "Folder | None"]:
    """Import a file once for each of its contents, and again when a neighbour has changed."""
    if is_first(path):
        return _execute(path, 0), None  # the process is this engine's own, and its calls are timed
    folder = around(path)
    engine: ModuleType = folder.guarded(folder.execute)(path)
    folder.check_libraries()
    return engine, folder


def is_first(path: Path) -> bool:
    """Whether the file's folder has been put first for good, so that it needs no turns."""
    return any(getattr(finder, "gradrace_sole_folder", None) == str(path.parent) for finder in sys.meta_path)


def around(path: Path) -> "Folder":
    """The file's folder, as it is now."""
    folder: Folder = turns.exclusively(partial(_current, os.path.realpath(path.parent)))
    return folder


def _execute(path: Path, serial: int, before: Callable[[], None] = lambda: None) -> ModuleType:
    """Run the file as a module, under a name that cannot hide a real one."""
    source = path.read_bytes()
    where = os.fsencode(os.path.join(os.path.realpath(path.parent), path.name))
    name = f"_gradrace_engine_{hashlib.sha256(where + source).hexdigest()[:16]}_{serial}"
    if name not in sys.modules:
        module = importlib.util.module_from_spec(ModuleSpec(name, None))
        module.__file__ = str(path)
        before()
        sys.modules[name] = module
        try:
            exec(compile(source, path, "exec"), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _current(path: str) -> "Folder":
    """The folder's latest version. An edit starts a new one, and what was compiled before it keeps the old."""
    folder = _latest.get(path) or Folder(path)
    folder.list_names()
    stale = folder.stale_in_program()
    reloaded = (folder.stale - stale) & folder.modules.keys()
    if reloaded or any(_stamp(file) != stamp for file, stamp in folder.stamps.items()):
        folder = Folder(path)
        folder.list_names()
    folder.stale = stale
    folder.hides.clear()
    _latest[path] = folder
    return folder


class Folder:
    """One version of the modules of one folder. During its turn it is a finder on `sys.meta_path`."""

    def __init__(self, path: str) -> None:
        self.serial = next(_serials)
        self.roots = [path]  # after any that its engines have put on sys.path
        self.path = path
        self.names: set[str] = set()  # all that may be a module in the roots
        self.modules: dict[str, Any] = {}  # those that the program does not share
        self.stamps: dict[str, str | None] = {}  # of the files that its engines use
        self.stale: set[str] = set()  # the program's modules from here that are older than their files
        self.hides: dict[str, tuple[Any, bool]] = {}  # for a module of the program's, whether to set it aside
        self._has_libraries = self._hides_a_library = False
        self._found: set[str] = set()
        self._aside: dict[str, Any] = {}
        self._program_path: list[str] = []
        self._program_finders: list[Any] = []
        self._turn_path: list[str] = []

    def __str__(self) -> str:
        return self.path

    def execute(self, path: Path) -> ModuleType:
        def note() -> None:
            for file in map(str, with_imports([path], [*map(Path, self.roots)]) - {path}):
                self.stamps.setdefault(file, _stamp(file))

        return _execute(path, self.serial, note)

    def guarded(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return turns.during(self, function)

    def check_libraries(self) -> None:
        if self._has_libraries:
            native.check(self.roots)

    def list_names(self) -> None:
        entries = [entry for root in filter(os.path.isdir, self.roots) for entry in os.scandir(root)]
        modules = [entry for entry in entries if entry.name.endswith((".py", ".pyc", ".so")) or entry.is_dir()]
        names = {name for entry in modules if (name := entry.name.partition(".")[0]).isidentifier()}
        names -= {"__pycache__", "__main__"}
        self._has_libraries = any(".so" in entry.name and native.is_library(entry.name) for entry in entries)
        if names != self.names:
            self.names = names
            for root in self.roots:  # whose finder may have listed it a moment ago
                sys.path_importer_cache.pop(root, None)
            self._hides_a_library = any(map(self._is_taken, names))

    def stale_in_program(self) -> set[str]:
        """The top names of the shared modules whose files have changed, and of those that import them."""
        files, changed = {}, set()
        used = {os.path.realpath(file): stamp for file, stamp in self.stamps.items()}
        for name, module in _family(self.names & sys.modules.keys()).items():
            spec = getattr(module, "__spec__", None)
            if spec and spec.has_location and self._holds(spec) and is_users(spec.origin):
                files[name] = Path(file := os.path.realpath(spec.origin))
                # Reloading a module gives it a new spec. A first import since the last load may predate an edit.
                stamp = _stamp(file)
                if vars(spec).setdefault("gradrace_stamp", stamp if file in _seen else used.get(file, stamp)) != stamp:
                    changed.add(files[name])
                _seen.add(file)
                if isinstance(spec.loader, ExtensionFileLoader):
                    native.note(file, module)
        roots = [Path(os.path.realpath(root)) for root in self.roots]
        return {_top(name) for name, file in files.items() if changed and changed & with_imports([file], roots)}

    def move_in(self) -> None:
        self._aside = {}
        if hidden := [name for name in self.names & sys.modules.keys() if self._must_hide(name)]:
            self._aside = _family(hidden)
            for name in self._aside:
                del sys.modules[name]
        sys.modules.update(self.modules)
        # The finder decides here, and the path is for a process that the engine spawns. Both lists are new ones, as an
        # import in another thread may be going through the old.
        self._program_path, self._program_finders = sys.path, sys.meta_path
        self._turn_path = sys.path + self.roots if self._hides_a_library else self.roots + sys.path
        sys.path, sys.meta_path = self._turn_path[:], [self, *sys.meta_path]

    def move_out(self) -> None:
        if sys.meta_path[1:] != self._program_finders:
            self._program_finders[:] = [finder for finder in sys.meta_path if finder is not self]
        if sys.path != self._turn_path:
            added = self._added()
            self._program_path += [entry for entry in sys.path if entry not in self._turn_path and entry not in added]
            self.roots = list(dict.fromkeys([*added, *self.roots]))
            self.list_names()
        sys.path, sys.meta_path, self._turn_path = self._program_path, self._program_finders, []
        if self._found:
            found, self._found = self._found, set()
            new = {name for name in found if "." not in name and name in sys.modules}
            shared = not self.modules and not new & self._aside.keys() and all(map(self._program_finds, new))
            self.modules = _family({*map(_top, self.modules), *(() if shared else new)})
            self.names |= new
            self.hides.clear()
        self.modules = {name: sys.modules.pop(name) for name in self.modules if name in sys.modules}
        sys.modules.update(self._aside)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = self._own(name) if path is None else None
        if path is not None and any(self._is_inside(entry, _top(name)) for entry in path):
            spec = PathFinder.find_spec(name, path)
        if spec is None:
            if path is None and name in self.names and self._is_taken(name):
                return PathFinder.find_spec(name, self._program_path)
            return None
        self._found.add(name)
        if spec.origin:
            _seen.add(os.path.realpath(spec.origin))
            self.stamps[spec.origin] = vars(spec)["gradrace_stamp"] = _stamp(spec.origin)
            if isinstance(spec.loader, SourceFileLoader):
                spec.loader = _FromSource(name, spec.origin)
            elif isinstance(spec.loader, ExtensionFileLoader):
                spec.loader = native.OnceLoader(name, spec.origin)
        return spec

    def _own(self, name: str) -> ModuleSpec | None:
        roots = [*self._added(), *self.roots]
        if not PathFinder.find_spec(name, roots) or self._is_taken(name):
            return None
        spec = PathFinder.find_spec(name, [*roots, *sys.path])  # a folder without __init__.py yields to any module
        if spec and not spec.origin:
            spec.submodule_search_locations = list(dict.fromkeys(spec.submodule_search_locations or ()))
        return spec if spec and self._holds(spec) else None

    def _added(self) -> list[str]:
        """The user's folders that the engine has put on the path in this turn. What a library puts there stays."""
        if sys.path == self._turn_path or not self._turn_path:
            return []
        new = [entry for entry in sys.path if entry not in self._turn_path]
        return [entry for entry in new if isinstance(entry, str) and is_users(entry)]

    def _is_taken(self, name: str) -> bool:
        """A neighbour never hides a library, as an adapter called torch.py would."""
        if name == "gradrace" or name in sys.stdlib_module_names:
            return True
        spec = PathFinder.find_spec(name, [entry for entry in sys.path if not is_users(str(entry))])
        return spec is not None and _is_library(name)

    def _must_hide(self, name: str) -> bool:
        module = sys.modules[name]
        if name not in self.hides or self.hides[name][0] is not module:
            own = self._own(name)
            differs = own is not None and location(own) != location(getattr(module, "__spec__", None))
            self.hides[name] = module, name in self.modules or differs or (own is not None and name in self.stale)
        return self.hides[name][1]

    def _program_finds(self, name: str) -> bool:
        spec = PathFinder.find_spec(name)
        return spec is not None and location(spec) == location(getattr(sys.modules[name], "__spec__", None))

    def _holds(self, spec: ModuleSpec) -> bool:
        return self._is_inside(_origin(spec), _top(spec.name))

    def _is_inside(self, path: str, top: str) -> bool:
        """Whether the path is that of the top module or package of this name in a root, or lies under it."""
        parts = Path(path).parts
        roots = {os.path.realpath(root) for root in [*self._added(), *self.roots]}
        return any(_top(part) == top and os.path.realpath(Path(*parts[:k])) in roots for k, part in enumerate(parts))


class _FromSource(SourceFileLoader):
    """Cached bytecode passes for fresh after an edit that keeps the file's size, within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def _top(name: str) -> str:
    return name.partition(".")[0]


def _family(tops: Iterable[str]) -> dict[str, Any]:
    """These modules, with their submodules."""
    found = {name: sys.modules[name] for name in tops if name in sys.modules}
    packages = [name for name, module in found.items() if "__path__" in getattr(module, "__dict__", ())]
    if prefixes := tuple(f"{name}." for name in packages):
        found |= {name: sys.modules[name] for name in list(sys.modules) if name.startswith(prefixes)}
    return found


def location(spec: ModuleSpec | None) -> str | None:
    """The real path of a module's file, or of a namespace package's first folder."""
    return os.path.realpath(path) if spec and (path := _origin(spec)) else None


def _origin(spec: ModuleSpec) -> str:
    return spec.origin or next(iter(spec.submodule_search_locations or ()), "")


def _stamp(file: str) -> str | None:
    return native.checksum(file) if native.is_library(file) else checksum(Path(file))
