"""Native code beside an engine's file. A process loads it for good, so what cannot be kept apart is refused."""

import os
from collections.abc import Iterable
from functools import lru_cache
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from pathlib import Path
from types import ModuleType

from gradrace import cache
from gradrace.errors import InputError

_MAPS = Path("/proc/self/maps")

_checksums: dict[str, str | None] = {}  # of each library, by its real path, as it was when it was loaded
_modules: dict[str, ModuleType] = {}


class OnceLoader(ExtensionFileLoader):
    """Many extension modules cannot be initialised twice, so a second import of a file gets the first one's module."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        refuse_rebuilt(path := os.path.realpath(self.path))
        return _modules.get(path) or super().create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        if (path := os.path.realpath(self.path)) not in _modules:
            super().exec_module(module)
            _modules[path] = module
        check([os.path.dirname(path)])


def note(path: str, module: ModuleType) -> None:
    """Remember an extension module that the user's program has imported, so that it is not initialised again."""
    _modules.setdefault(path, module)
    _checksums.setdefault(path, checksum(path))


def is_library(name: str) -> bool:
    return ".so" in Path(name).suffixes


def checksum(path: str) -> str | None:
    """A library may be large, so it is read only when it has been written."""
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return _checksum(path, stat.st_ino, stat.st_size, stat.st_ctime_ns)


@lru_cache(256)
def _checksum(path: str, *stat: int) -> str | None:
    return cache.checksum(Path(path))


def refuse_rebuilt(path: str) -> None:
    if (now := checksum(path)) and _checksums.setdefault(path, now) != now:
        raise InputError(f"{path} has changed, and a process cannot load native code again: restart Python")


def check(folders: Iterable[str]) -> None:
    """Refuse a library of these folders that was rebuilt once loaded, or lost to a namesake. Only Linux can tell."""
    lines = os.fsdecode(_MAPS.read_bytes()).splitlines() if _MAPS.exists() else []
    mapped = {line.split(maxsplit=5)[-1].removesuffix(" (deleted)") for line in lines if ".so" in line}
    for folder in map(os.path.realpath, folders):
        own = [path for path in mapped if os.path.dirname(path) == folder and os.path.isfile(path)]
        for path in own:
            refuse_rebuilt(path)
        # The system's linker knows a library that another one needs by its name alone, and takes the one that it has.
        for other, loaded in list(_checksums.items()):
            twin = os.path.join(folder, name := os.path.basename(other))
            passed_over = os.path.realpath(twin) not in mapped and checksum(twin) not in (None, loaded)
            if passed_over and any(b"\0%s\0" % os.fsencode(name) in Path(path).read_bytes() for path in own):
                raise InputError(
                    f"{twin} cannot be loaded, as this process has {other} under that name: give the libraries "
                    "different names, or use each engine in a process of its own, as `gradrace bench` does"
                )
