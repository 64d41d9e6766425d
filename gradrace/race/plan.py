"""From a suite and the flags to the list of cells. docs/bench.md gives the rules."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from gradrace.errors import InputError
from gradrace.race import own, suite_file
from gradrace.race.kinds import KINDS, SCENARIOS, Kind, usual_kinds
from gradrace.race.options import Options
from gradrace.runs.results import Key
from gradrace.scenarios.suite import Group, Suite, for_own

AXES = ("engines", "scenarios", "sizes", "modes", "dtypes", "threads")
EXACT = {"engines", "scenarios", "sizes", "modes"}  # with these all given, the suite's groups play no part

Given = dict[str, tuple[Any, ...]]


def cells(suite: Suite, options: Options) -> list[Key]:
    """The cells in the order in which they run: graph by graph, small before large, rivals side by side.

    An engine in these keys is still as the options have it, perhaps a path, and `Kind.settled` is yet to be applied.
    """
    given: Given = {axis: tuple(getattr(options, axis)) for axis in AXES if getattr(options, axis)}
    asked = options.kinds or [name for one in options.scenarios or [] for name in usual_kinds(one)] or [Group.kind]
    groups: list[Group] = []
    for name, kind in KINDS.items():
        alike = [group for group in suite.groups if group.kind == name]
        if name in asked:
            alike = alike or [group for group in suite_file.builtin("full").groups if group.kind == name]
            groups += _adapted(alike, given | _within(kind, given))
        elif not options.kinds and not given.keys() >= EXACT:
            groups += [_filtered(group, given) for group in alike]

    keys = dict.fromkeys(key for group in groups for key in _product(group))
    scenarios = list(dict.fromkeys(key.scenario for key in keys))
    tables = list(dict.fromkeys((key.kind, key.dtype, key.threads, key.mode) for key in keys))
    return sorted(
        keys, key=lambda k: (scenarios.index(k.scenario), k.size, tables.index((k.kind, k.dtype, k.threads, k.mode)))
    )


def own_scenarios(suite: Suite, options: Options) -> dict[str, own.Own]:
    """The user's own functions and graphs, by their paths."""
    planned = cells(suite, options)
    loaded: dict[str, own.Own] = {}
    for spec in filter(own.is_own, dict.fromkeys(key.scenario for key in planned)):
        name = os.path.basename(spec)
        if name in SCENARIOS or any(name == other.name for other in loaded.values()):
            raise InputError(f"two scenarios are called {name!r}: rename a file")
        loaded[spec] = own.load(spec, *own_settings(suite, options, spec).values())
    return loaded


def own_settings(suite: Suite, options: Options, spec: str) -> dict[str, Any]:
    """The inputs, points and data of one of the user's own scenarios. The flags override the suite's groups."""
    settings = {}
    for key in own.SETTINGS:
        stated = {getattr(group, key) for group in suite.groups if spec in group.scenarios} - {None}
        if len(stated) > 1:
            file, name = os.path.basename(options.suite), os.path.basename(spec)
            raise InputError(f"{file}: its groups give {name} different {key}")
        settings[key] = getattr(options, key) or next(iter(stated), None)
    return settings


def cells_with_own(suite: Suite, options: Options, mine: dict[str, own.Own]) -> list[Key]:
    """Unless a suite is chosen, each of the user's own scenarios gets the engines that suit its size."""
    if options.suite != Options.suite or not mine:
        return cells(suite, options)
    keys = []
    for spec, one in mine.items():
        keys += cells(for_own(spec, one.size), replace(options, scenarios=[spec]))
    others = [scenario for scenario in options.scenarios or [] if scenario not in mine]
    return keys + (cells(suite, replace(options, scenarios=others)) if others else [])


def whole_under(suite: Suite) -> dict[Key, int]:
    """`Group.whole_under` for each cell whose groups state one, by the keys that `cells` gives. The largest counts."""
    groups = sorted((group for group in suite.groups if group.whole_under), key=lambda group: group.whole_under)
    return {key: group.whole_under for group in groups for key in _product(group)}


def _product(group: Group) -> Iterator[Key]:
    for scenario, engine in product(group.scenarios, group.engines):
        if KINDS[group.kind].takes(engine, scenario):
            for size, mode, dtype, threads in product(group.sizes, group.modes, group.dtypes, group.threads):
                yield Key(group.kind, scenario, size, engine, mode, dtype, threads)


def _within(kind: type[Kind], given: Given) -> Given:
    return {"scenarios": tuple(s for s in given["scenarios"] if kind.has(s))} if "scenarios" in given else {}


def _filtered(group: Group, given: Given) -> Group:
    kept: dict[str, Any] = {axis: tuple(v for v in given[axis] if v in getattr(group, axis)) for axis in given}
    return replace(group, **kept)


def _adapted(groups: Sequence[Group], given: Given) -> list[Group]:
    """Groups of one kind, changed so that each value of each flag has a cell."""
    if given.keys() >= EXACT:
        axes: dict[str, Any] = given
        return [Group(**axes, kind=groups[0].kind)]
    if "engines" in given:
        adapted = []
        for engine in given["engines"]:
            homes = [group for group in groups if engine in group.engines] or groups[:1]
            adapted += _replaced(homes, given | {"engines": (engine,)})
        return adapted
    narrowed = _narrowed(groups, given)
    return narrowed if all(_covers(narrowed, *flag) for flag in given.items()) else _replaced(groups, given)


def _replaced(groups: Sequence[Group], given: Given) -> list[Group]:
    """The scenarios pick the groups, and the other flags replace their axes."""
    others: dict[str, Any] = dict(given)
    picking = {"scenarios": others.pop("scenarios")} if "scenarios" in given else {}
    return [replace(group, **others) for group in _narrowed(groups, picking)]


def _narrowed(groups: Sequence[Group], given: Given) -> list[Group]:
    """A value that some group has stays in the groups that have it. A new one goes to all."""

    def kept(group: Group, axis: str) -> Any:
        known = {value for other in groups for value in getattr(other, axis)}
        return tuple(value for value in given[axis] if value in getattr(group, axis) or value not in known)

    return [replace(group, **{axis: kept(group, axis) for axis in given}) for group in groups]


def _covers(groups: Sequence[Group], axis: str, values: tuple[Any, ...]) -> bool:
    return {value for group in groups if any(_product(group)) for value in getattr(group, axis)} == set(values)
