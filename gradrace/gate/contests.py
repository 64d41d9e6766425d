"""What `gradrace regress` was asked for, and the cells that this makes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from gradrace.compiled import loader
from gradrace.gate.evidence import Evidence
from gradrace.race import own
from gradrace.race.kinds.graph import GraphKind, GraphTask
from gradrace.race.kinds.own_graph import OwnKind
from gradrace.race.options import Options
from gradrace.runs.results import Cell, Key

#: The most bytes for the points that a cell's calls go through, so that they are a small part of a player's memory.
ROWS_BYTES = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Plan:
    base_python: str
    head_python: str
    engines: tuple[tuple[str, str], ...] = (("rust-tuned", "rust-tuned"), ("c", "c"))  # base's and head's
    scenarios: tuple[str, ...] = ("chain", "random", "mlp", "ode")
    sizes: tuple[int, ...] = (10_000,)
    modes: tuple[str, ...] = ("loop", "batch")
    dtypes: tuple[str, ...] = ("float64",)
    threads: tuple[int, ...] = (1,)
    threshold: float = 0.05
    budget: float = 480.0
    timeout: float = 60.0
    evals: int = 10_000
    seed: int = 0
    # For the user's own functions and graphs among the scenarios:
    inputs: int | None = None
    points: str | None = None
    data: str | None = None


@dataclass
class Contest:
    """One cell, as it is measured."""

    evidence: Evidence
    engines: tuple[str, str]
    kind: GraphKind  # checks the results
    work: Path  # a folder with the graph and its points, for the players
    pair_s: float = 0.0  # how long the last pair took
    n: int | None = None  # points in a slice, once the first pair has found it


def contests(plan: Plan, folder: Path) -> Iterator[Contest]:
    options = Options(evals=plan.evals, seed=plan.seed, seconds=plan.budget)
    for i, scenario in enumerate(plan.scenarios):
        mine = own.load(scenario, plan.inputs, plan.points, plan.data) if own.is_own(scenario) else None
        kind = OwnKind(options, mine) if mine else GraphKind(options)
        for size, dtype in product([mine.size] if mine else plan.sizes, plan.dtypes):
            key = Key("graph", mine.name if mine else scenario, size, "", plan.modes[0], dtype, 1)
            task, work = kind.task(Cell(**key._asdict(), status="ok")), folder / f"{i}-{size}-{dtype}"
            assert isinstance(task, GraphTask)
            _write(work, task, plan.seed)
            for threads, mode, engines in product(plan.threads, plan.modes, plan.engines):
                named = key._replace(engine=loader.default_name(engines[1]), mode=mode, threads=threads)
                yield Contest(Evidence(named, plan.evals), engines, kind, work)


def _write(folder: Path, task: GraphTask, seed: int) -> None:
    graph, timing = task.graph, task.timing
    n = int(np.clip(ROWS_BYTES // (8 * (graph.n_inputs + graph.n_data)), 4, 4096))
    rows = timing.inputs.draw(np.random.default_rng([seed, 1]), n, timing.dtype)
    folder.mkdir()
    graph.save(folder / "cell.graph")
    for name, table in (("rows", rows), ("checks", timing.checks)):
        if timing.shared is not None:
            table = np.hstack([table, np.tile(timing.shared, (len(table), 1))])
        np.save(folder / name, table.astype(timing.dtype))
