"""Running the cells of a plan, one at a time."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from time import monotonic
from typing import Any

from gradrace.compiled import loader
from gradrace.errors import InputError
from gradrace.race import conformance, naming, plan, sources, suites
from gradrace.race.kinds import KINDS, Kind
from gradrace.race.kinds.own_line import LineKind
from gradrace.race.launch import GB, Limits, default_memory, launch
from gradrace.race.options import Options
from gradrace.race.protocol import Job, Outcome, Task
from gradrace.runs.privacy import HIDDEN, anonymous, file_names, public_name
from gradrace.runs.results import Cell, Key
from gradrace.scenarios.suite import Suite

NAMING_S = 60.0  # the most that an engine may take to tell its name
#: A short cell gets this many processes, but none starts once those after the first have taken these seconds.
SHORT_CELL_PROCESSES, SHORT_CELL_S = 5, 5.0


def identify(spec: str, limits: Limits) -> tuple[str, sources.Sources]:
    """An engine's name and files. An outside engine is asked in a worker, since even importing it may crash."""
    if naming.is_built_in(spec):
        return spec, sources.of_built_in(spec)
    outcome = launch(Job(spec, None), replace(limits, seconds=min(limits.seconds, NAMING_S)))
    if outcome.not_an_engine:
        raise InputError(outcome.reason)
    name = public_name(outcome.name or HIDDEN)
    if name == HIDDEN:
        name = loader.default_name(spec)
    return name, sources.of_outside(spec, outcome.files, outcome.import_path)


class Race:
    """A plan, with its engines found and named. Making one runs no cell, and raises an InputError if it is bad."""

    def __init__(self, options: Options, earlier: naming.Entries | None = None) -> None:
        """`earlier` has the engines of the run that this one resumes."""
        chosen = suites.load(options.suite)
        memory = options.memory * GB if options.memory else default_memory()
        self.limits = Limits(options.timeout or chosen.timeout, int(memory))
        seconds = options.seconds or chosen.seconds
        self.options = replace(options, seconds=seconds, timeout=self.limits.seconds, memory=memory / GB)

        #: The user's own functions and graphs, by their paths.
        self.own = plan.own_scenarios(chosen, options)
        keys = plan.cells_with_own(chosen, options, self.own)
        planned = {name for key in keys for name in (key.engine, key.scenario)}
        #: The engines and scenarios that were asked for, but that make no cell with the other flags.
        self.left_out = [name for name in [*(options.engines or []), *(options.scenarios or [])] if name not in planned]
        if not keys:
            raise InputError("these flags make no cell: `gradrace list` shows what runs in each of the --kinds")
        self._kinds = {name: KINDS[name](self.options) for name in dict.fromkeys(key.kind for key in keys)}
        stated = plan.whole_under(chosen) if options.seconds is None else {}
        whole_under = [stated.get(key, 0) for key in keys]
        keys = [key._replace(scenario=os.path.basename(key.scenario)) for key in keys]

        first = naming.distinct(key.engine for key in keys)
        found = {spec: identify(spec, self.limits) for spec in dict.fromkeys(first.values())}
        names = naming.names(found, earlier or {})
        #: What loads each engine, by its name.
        self.specs = {name: spec for spec, name in names.items()}
        self._own_kinds = {mine.name: LineKind(self.options, mine, self.specs) for mine in self.own.values()}
        self.sources = {name: found[spec][1] for name, spec in self.specs.items()}
        #: The engines' entries in the results.
        self.engines = {
            name: {"spec": os.path.basename(spec), "source_hash": self.sources[name].digest}
            | ({} if naming.is_built_in(spec) else {"from": "file" if os.path.isabs(spec) else "package"})
            for name, spec in self.specs.items()
        }
        settled = [self._kind(key).settled(key._replace(engine=names[first[key.engine]])) for key in keys]
        self.keys = list(dict.fromkeys(settled))
        self._whole_under = dict(zip(settled, whole_under, strict=True))
        self.scenarios = {key.scenario: self._kind(key).describe(key.scenario) for key in self.keys}
        for spec, mine in self.own.items():
            self.scenarios[mine.name]["flags"] = file_names(plan.own_settings(chosen, options, spec))
        #: The engines that run the edge cases, provided that they get a graph right.
        self.conforming = self._conforming(chosen)

    def _conforming(self, chosen: Suite) -> list[str]:
        wanted: bool | tuple[str, ...] | None = self.options.conformance
        if wanted is None:
            only_own = self.options.suite == Options.suite and self.scenarios.keys() <= self._own_kinds.keys()
            wanted = False if only_own else chosen.conformance
        engines = dict.fromkeys(key.engine for key in self.keys if key.kind == "graph")
        return [name for name in engines if wanted is True or self.specs[name] in (wanted or ())]

    @property
    def files_read(self) -> list[str]:
        """A line for the user on each of their tables."""
        return list(dict.fromkeys(line for key in self.keys for line in self._kind(key).files_read))

    def _kind(self, key: Key) -> Kind:
        return self._own_kinds.get(key.scenario) or self._kinds[key.kind]

    def run(self, key: Key, finished: Sequence[Cell]) -> Cell:
        """Run one cell, unless `finished` shows that its compile timed out at a smaller size."""
        options, kind = self.options, self._kind(key)
        cell = Cell(**key._asdict(), status="skipped", evals=options.evals, seed=options.seed)
        cell.timeout_s = self.limits.seconds
        for other in finished:
            smaller = other.size < key.size and other.key._replace(size=key.size) == key
            if smaller and (other.status, other.phase) == ("timeout", "compile"):
                cell.reason = f"compiling timed out at {other.size:,} ops"
                return cell

        outcomes = list(self._processes(key.engine, kind, kind.task(cell, self._whole_under[key])))
        cell.engine_version = anonymous(outcomes[0].version or "") or None
        cell.engine_settings = anonymous(outcomes[0].settings or "") or None
        cell.peak_rss_bytes = max(outcome.peak_rss_bytes for outcome in outcomes) or None
        if checked := [outcome for outcome in outcomes if outcome.checks or not outcome.status]:
            kind.check(cell, checked)
        if (last := outcomes[-1]).status and cell.status != "wrong":
            cell.status, cell.reason, cell.phase = last.status, anonymous(last.reason or ""), last.phase
        elif completed := [outcome for outcome in outcomes if not outcome.status]:
            cell.samples, cell.chunk = [outcome.sample for outcome in completed], completed[0].chunk
            kind.measure(cell)
        return cell

    def _processes(self, engine: str, kind: Kind, task: Task) -> Iterator[Outcome]:
        """The cell's processes, up to the first that fails. Only a new one is sure to compile with every cache cold."""
        job, repeats = Job(self.specs[engine], task), self.options.repeats
        yield (outcome := launch(job, self.limits))
        if outcome.status or not (repeats or kind.is_short(outcome.sample)):
            return
        end = math.inf if repeats else monotonic() + SHORT_CELL_S
        for _ in range((repeats or SHORT_CELL_PROCESSES) - 1):
            yield (outcome := launch(job, self.limits))
            if outcome.status or monotonic() > end:
                return

    def conform(self, engine: str, finished: Sequence[Cell]) -> dict[str, Any] | None:
        """The engine's entry in the conformance table, or None if it got no graph right."""
        if task := conformance.task(engine, finished):
            return conformance.entry(engine, task, launch(Job(self.specs[engine], task), self.limits))
        return None
