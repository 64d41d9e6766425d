"""Having an engine's file import its *neighbours*, the modules beside it, and not another version's from the path.

It is for a process that runs one engine. It imports nothing of gradrace, since the gate runs it beside any release.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder


def put_first(engine: str) -> None:
    """`engine` is resolved: a name, which has no neighbours, or the absolute path of a file."""
    if os.path.isabs(engine):
        folder = os.path.dirname(engine)
        sys.meta_path.insert(0, _Libraries(folder))
        sys.path.insert(0, folder)


class _Libraries:
    """Keeps the folder from hiding a library, as an adapter called torch.py would."""

    def __init__(self, folder: str) -> None:
        self.folder = self.gradrace_sole_folder = folder  # the loader looks for the second name

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if path is None and PathFinder.find_spec(name, [self.folder]) and is_library(name):
            return PathFinder.find_spec(name, [entry for entry in sys.path if entry != self.folder])
        return None


def is_library(name: str) -> bool:
    """Whether a module is Python's own or from an index. One installed from a folder may be the engine's own code."""
    from importlib import metadata  # slow to import

    if name in sys.stdlib_module_names:
        return True
    return any(
        found.read_text("INSTALLER") and not found.read_text("direct_url.json")
        for project in metadata.packages_distributions().get(name, [])
        for found in metadata.distributions(name=project)
    )
