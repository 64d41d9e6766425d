"""Names for engines that call themselves the same, as two versions of one file do.

An engine's *spec* is what loads it: a built-in name, an entry point, or a file's absolute path. Results hold no
folder's name, so files that differ only in that get a short hash of it. The hash does not change with their contents,
with their order in the flags, or when the folders move together.
"""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import PurePath

from gradrace.compiled import loader
from gradrace.errors import InputError
from gradrace.race.kinds import ENTRANTS
from gradrace.race.sources import Sources

#: The `engines` of a run's results.
Entries = Mapping[str, Mapping[str, str]]


def is_built_in(spec: str) -> bool:
    return spec in ENTRANTS or spec in loader.builtin_names()


def distinct(specs: Iterable[str]) -> dict[str, str]:
    """For each spec, the first that is the same engine. A link in another folder has other neighbours, so it is not."""
    first: dict[object, str] = {}
    return {
        spec: first.setdefault((_folder(spec), os.path.realpath(spec)) if os.path.isabs(spec) else spec, spec)
        for spec in specs
    }


def choices(told: str, spec: str) -> list[str]:
    """The names open to an engine whose NAME is `told`, plainest first: `mine`, `mine.py`, then such as `mine@3fa2`."""
    if not os.path.isabs(spec):
        return [told] if told == spec else [told, f"{told}@{spec}"]
    file, folders = os.path.basename(spec), PurePath(_folder(spec)).parts
    tags = [hashlib.sha256(os.fsencode("/".join(folders[k:]))).hexdigest()[:4] for k in reversed(range(len(folders)))]
    by_file = file if told == loader.default_name(spec) else f"{told}@{file}"
    return [told, by_file, *(f"{told}@{tag}" for tag in tags), f"{by_file}@{tags[-1]}"]


def names(found: Mapping[str, tuple[str, Sources]], earlier: Entries) -> dict[str, str]:
    """A name for each spec, given its engine's NAME and files. In a resumed run an engine keeps the name it has."""
    options = {spec: choices(told, spec) for spec, (told, _) in found.items()}
    settled = {spec: spec for spec in found if is_built_in(spec)}

    def is_unchanged(spec: str, name: str) -> bool:
        return earlier[name].get("source_hash") == found[spec][1].digest

    def is_alone(spec: str, name: str) -> bool:
        return not any(name in options[other] for other in found.keys() - settled.keys() - {spec})

    for claims in (is_unchanged, is_alone, is_alone):  # settling one may leave another alone
        for spec in found:
            for name in reversed(options[spec]):
                known = earlier.get(name, {}).get("spec") == os.path.basename(spec)
                if known and spec not in settled and name not in settled.values() and claims(spec, name):
                    settled[spec] = name

    for spec in found.keys() - settled.keys():
        others = {name for other in found if other != spec for name in options[other]}
        free = [name for name in options[spec] if name == spec or not (name in others or is_built_in(name))]
        if not free:
            raise InputError(f"two engines are called {found[spec][0]!r}: give {os.path.basename(spec)} another NAME")
        settled[spec] = free[0]
    return {spec: settled[spec] for spec in found}


def _folder(spec: str) -> str:
    return os.path.realpath(os.path.dirname(spec))
