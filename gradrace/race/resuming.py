"""Going on with a run: what it still owes, which of its cells still hold, and what must not have changed."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from gradrace.errors import InputError
from gradrace.race import kinds, machine_faults, naming, own, runner, suites
from gradrace.race.options import Options
from gradrace.race.runner import Race
from gradrace.race.sources import UNIMPORTED, Sources
from gradrace.runs.results import Results

#: Flags that choose no cell, so they hold for the unfinished cells too.
_HOW = ("repeats", "seconds", "timeout", "memory", "conformance", "ratings")


@dataclass
class Agenda:
    """All that a run has been asked for and has not finished."""

    races: list[Race]  # that of the latest flags comes last
    #: Earlier requests that cannot run now, why some cells cannot, and how many. The run then stays unfinished.
    blocked: list[Options] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)
    n_blocked_cells: int = 0

    @property
    def requests(self) -> list[Options]:
        return [*self.blocked, *(race.options for race in self.races)]


def is_unfinished(record: Results) -> bool:
    planned = record.settings.get("planned")
    return (type(planned) is int and planned > len(record.cells)) or _without_faults(record) != record


def with_flags(stored: Options, given: dict[str, Any]) -> Options:
    options = replace(stored, **given)
    # The suite's seconds are stored like a flag's, but as a flag they would switch off its `whole_under`.
    if "seconds" not in given and options.seconds == suites.load(options.suite).seconds:
        return replace(options, seconds=None)
    return options


def agenda(earlier: Results, requests: Sequence[Options], options: Options, given: dict[str, Any]) -> Agenda:
    """The unfinished `requests` of a run, and then `options`, which are its latest with the `given` flags."""
    names = [*_HOW, *(() if given.keys() & {"suite", "scenarios"} else own.SETTINGS)]
    how = {name: given[name] for name in names if name in given}
    found = Agenda([_race(options, earlier)])
    known = {cell.key for cell in earlier.cells}
    for request in requests:
        request = _relocated(replace(request, **how), options)
        try:
            if not (race := next((race for race in found.races if race.options == request), None)):
                found.races.insert(-1, race := _race(with_flags(request, how), earlier))
            known.update(race.keys)
            found.obstacles += _missing_engines(request)
        except InputError as error:
            found.blocked.append(request)
            found.obstacles.append(str(error))
    if found.obstacles and type(planned := earlier.settings.get("planned")) is int:
        found.n_blocked_cells = max(0, planned - len(known))
    return found


def _race(options: Options, earlier: Results) -> Race:
    try:
        return Race(options, earlier.engines)
    except InputError:
        if missing := _missing_engines(options):
            raise InputError(missing[0]) from None
        raise


def _missing_engines(options: Options) -> list[str]:
    """An error's text for each engine that is gone. The plan would leave those out in silence."""
    missing = []
    for spec in options.engines or []:
        try:
            kinds.resolve(spec)
        except InputError as error:
            missing.append(str(error))
    return missing


def _relocated(request: Options, latest: Options) -> Options:
    """A file that has gone is replaced by one of the same name among the new flags, with the most folders alike."""
    old = {text for value in asdict(request).values() for text in _texts(value)}
    new = [text for value in asdict(latest).values() for text in _texts(value) if text not in old]

    def moved(path: str) -> str:
        def alike(text: str) -> list[bool]:
            return [a == b for a, b in zip(Path(path).parts[::-1], Path(text).parts[::-1], strict=False)]

        return max((text for text in new if os.path.basename(text) == os.path.basename(path)), key=alike, default=path)

    def found(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(found, value)]
        if isinstance(value, str) and os.path.isabs(value):
            exists = os.path.exists(value) or os.path.isfile(value.rpartition(":")[0])
            return value if exists else moved(value)
        return value

    return Options(**{name: found(value) for name, value in asdict(request).items()})


def _texts(value: Any) -> list[str]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]


def carry_over(earlier: Results, record: Results, races: Sequence[Race], folder: Path) -> list[str]:
    """Put what still holds of `earlier` into the new `record`, and return the engines whose cells do not."""
    _refuse_another_workload(earlier, record, races, folder)
    earlier = _without_faults(earlier)
    planned = {key for race in races for key in race.keys}
    changed = list(dict.fromkeys(_changed_engines(earlier, races)))
    for cell in earlier.cells:
        if cell.engine in changed and cell.key not in planned:
            raise InputError(
                f"cannot resume {folder}: the files of {cell.engine} have changed, and these flags would not run its "
                f"cell on {cell.scenario} at {cell.size:,} again: give flags for all its cells, or choose another --out"
            )
    gone = {*changed, *_misnamed(earlier, races)}
    record.cells = [cell for cell in earlier.cells if cell.engine not in gone]
    record.conformance = [entry for entry in earlier.conformance if entry.get("engine") not in list(gone)]
    record.engines = {name: entry for name, entry in earlier.engines.items() if name not in gone} | record.engines
    record.scenarios = earlier.scenarios | record.scenarios
    record.machine, record.settings["started"] = earlier.machine, earlier.settings.get("started")
    return changed


def _refuse_another_workload(earlier: Results, record: Results, races: Sequence[Race], folder: Path) -> None:
    """Cells of another machine or another workload must not share a ranking."""
    before, now = earlier.machine | earlier.settings, record.machine | record.settings
    for name in ("evals", "seed", "cpu", "gradrace"):
        if before.get(name, now[name]) != now[name]:
            raise InputError(f"cannot resume {folder}: its {name} was {before[name]}, and is now {now[name]}")
    scenarios = {name: earlier.scenarios.get(name) for name in {cell.scenario for cell in earlier.cells}}
    for race in races:
        for name, entry in race.scenarios.items():
            known = scenarios.setdefault(name, entry)
            if known is not None and known.get("data_hash") != entry.get("data_hash"):
                if known.get("own"):
                    raise InputError(f"cannot resume {folder}: {name}, its --points or its --data have changed")
                raise InputError(f"cannot resume {folder}: its {name} ran on other data; give --ratings as it was")
        for name, entry in race.engines.items():
            if entry["source_hash"] != record.engines[name]["source_hash"]:
                raise InputError(f"cannot resume {folder}: two engines are called {name!r}: give one another NAME")


def _without_faults(record: Results) -> Results:
    retry = machine_faults.is_to_retry
    return replace(
        record,
        cells=[cell for cell in record.cells if not retry(cell.status, cell.reason)],
        conformance=[one for one in record.conformance if not retry(one.get("status"), one.get("reason"))],
    )


def _changed_engines(earlier: Results, races: Sequence[Race]) -> Iterator[str]:
    raced = {name: (race.specs[name], sources) for race in races for name, sources in race.sources.items()}
    for name in dict.fromkeys(cell.engine for cell in earlier.cells):
        entry = earlier.engines.get(name, {})
        if name in raced:
            spec, sources = raced[name]
            if not entry and os.path.isabs(spec) and _is_newer(sources, earlier):
                yield name
        elif (file := entry.get("spec", "")).lower().endswith(".py") and os.path.isfile(file):
            told, sources = runner.identify(os.path.abspath(file), races[-1].limits)
            if name not in naming.choices(told, os.path.abspath(file)):
                continue
        else:
            continue
        if entry and entry.get("source_hash") != sources.digest:
            yield name


def _is_newer(sources: Sources, earlier: Results) -> bool:
    """The only sign of a change where the results have no hashes. The run's start is rounded down to a second."""
    try:
        return sources.modified > datetime.fromisoformat(earlier.settings["started"]).timestamp() + 1
    except (KeyError, TypeError, ValueError):
        return True


def _misnamed(earlier: Results, races: Sequence[Race]) -> Iterator[str]:
    """Engines that went by their file's stem as they could not be imported, and now tell a NAME."""
    named = {name: entry["spec"] for race in races for name, entry in race.engines.items()}
    for name, entry in earlier.engines.items():
        unimported = entry.get("source_hash", "").startswith(UNIMPORTED)
        if name not in named and unimported and entry.get("spec") in named.values():
            yield name
