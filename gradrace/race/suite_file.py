"""Reading a suite from TOML, with errors that give the line.

"@name" in a list stands for the items of the list `name` in the file's table `lists`.
"""

import json
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import msgspec

from gradrace.errors import InputError, unknown
from gradrace.scenarios.suite import FOLDER, Group, Suite, names
from gradrace.user_text import decode, read_at_most

MAX_BYTES = 100_000
MAX_ITEMS = 1000  # in a list, once it is expanded

#: Takes a key and one of its values. Returns the value as the runner wants it, or raises an InputError.
Settle = Callable[[str, Any], Any]

_GROUP_KEYS: dict[str, Any] = Group.__annotations__
_SECONDS = Annotated[float, msgspec.Meta(gt=0, le=1e9)]


def builtin(name: str) -> Suite:
    if name not in names():
        raise unknown("suite", name, names())
    return read(FOLDER / f"{name}.toml", lambda key, value: value)


def read(path: Path, settle: Settle) -> Suite:
    """A suite's file. Whatever is wrong with it is an InputError that says where."""
    try:
        content = read_at_most(path, MAX_BYTES)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if content is None:
        raise InputError(f"{path.name} is over the limit of {MAX_BYTES // 1000} kB for a suite")
    text = decode(content).replace("\N{NO-BREAK SPACE}", " ")
    try:
        return _Reader(path.name, text, settle).suite(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path.name} is not valid TOML: {error}") from None
    except RecursionError:
        raise InputError(f"{path.name}: its lists are nested too deeply") from None


class _Reader:
    def __init__(self, name: str, text: str, settle: Settle) -> None:
        self.name, self.lines, self.settle = name, text.split("\n"), settle
        self.lists: dict[str, Any] = {}
        self.expansions: dict[str, list[Any]] = {}

    def suite(self, table: dict[str, Any]) -> Suite:
        table = self.keyed(table, ["seconds", "timeout", "conformance", "lists", "group"])
        with self.at("lists"):
            if not isinstance(lists := table.pop("lists", {}), dict):
                raise InputError("lists must be a table, written [lists]")
            self.lists = {f"@{name.lower()}": items for name, items in lists.items()}
        with self.at("group"):
            groups = table.pop("group", [])
            if not (isinstance(groups, list) and groups and all(isinstance(group, dict) for group in groups)):
                raise InputError("a suite needs one or more groups, each under [[group]]")
        for key, value in table.items():
            with self.at(key):
                if key == "conformance":
                    table[key] = value if isinstance(value, bool) else self.several("engines", value)
                elif not _fits(value, _SECONDS):
                    raise InputError(f"{key} must be a number above 0 and up to 1e9, not {_shown(value)}")
        return Suite(tuple(self.group(group, k + 1) for k, group in enumerate(groups)), **table)

    def group(self, table: dict[str, Any], number: int) -> Group:
        table = self.keyed(table, list(_GROUP_KEYS), number)
        for key in dict.fromkeys(["engines", "scenarios", *table]):
            with self.at(key, number):
                if key not in table:
                    raise InputError(f"it lacks {key}")
                table[key] = (self.several if get_origin(_GROUP_KEYS[key]) is tuple else self.one)(key, table[key])
                if table[key] == ():
                    raise InputError(f"{key} is empty")
        return Group(**table)

    def keyed(self, table: dict[str, Any], known: list[str], group: int = 0) -> dict[str, Any]:
        """The table with its keys in lower case."""
        lowered = {}
        for key, value in table.items():
            with self.at(key, group):
                if group and key.lower() in ("seconds", "timeout", "conformance"):
                    raise InputError(f"{key} is for the whole suite: move it above the first table")
                if not group and key.lower() in _GROUP_KEYS:
                    raise InputError(f"{key} belongs under a [[group]]")
                if key.lower() not in known:
                    raise unknown("key", key, known)
                if key.lower() in lowered:
                    raise InputError(f"{key.lower()} is given twice")
            lowered[key.lower()] = value
        return lowered

    def several(self, key: str, value: Any) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(self.one(key, item) for item in self.expanded(value, ())))

    def expanded(self, value: Any, within: tuple[str, ...]) -> list[Any]:
        items = []
        for item in value if isinstance(value, list) else [value]:
            if not (isinstance(item, str) and (name := item.strip().lower()).startswith("@")):
                items.append(item)
            elif name not in self.lists:
                raise unknown("list", item, self.lists) if self.lists else InputError(f"{item!r} needs a [lists] table")
            elif name in within:
                raise InputError(f"the list {item!r} holds itself")
            else:
                if name not in self.expansions:
                    self.expansions[name] = self.expanded(self.lists[name], (*within, name))
                items += self.expansions[name]
            if len(items) > MAX_ITEMS:
                raise InputError(f"a list is over the limit of {MAX_ITEMS:,} items")
        return items

    def one(self, key: str, value: Any) -> Any:
        cls, *_ = get_args(_GROUP_KEYS[key]) or [_GROUP_KEYS[key]]
        if cls is int and type(value) is float and value.is_integer():
            value = int(value)
        if not _fits(value, cls):
            wanted = "a whole number" if cls is int else "text in quotes"
            raise InputError(f"{key} has {_shown(value)} where it needs {wanted}")
        return self.settle(key, value)

    @contextmanager
    def at(self, key: str, group: int = 0) -> Iterator[None]:
        """Gives an error its line. tomllib keeps no positions, so the key's line is sought in the text."""
        try:
            yield
        except InputError as error:
            heads = [k for k, line in enumerate(self.lines) if re.match(r"\s*\[\[\s*group\s*]]", line, re.IGNORECASE)]
            start, stop = [*heads, None][group - 1 : group + 1] if 0 < group <= len(heads) else (0, None)
            pattern = re.compile(rf"""[\s\["']*{re.escape(key)}["']?\s*[=\].]""", re.IGNORECASE)
            found = (k for k in range(len(self.lines))[start:stop] if pattern.match(self.lines[k]))
            line = next(found, start if group and heads else None)
            where = [self.name, *[f"line {(line or 0) + 1}"] * (line is not None), *[f"group {group}"] * (group > 0)]
            raise InputError(f"{', '.join(where)}: {error}") from None


def _fits(value: Any, annotation: Any) -> bool:
    try:
        msgspec.convert(value, annotation)
    except msgspec.ValidationError:
        return False
    return True


def _shown(value: Any) -> str:
    return json.dumps(value, default=str)[:40]
