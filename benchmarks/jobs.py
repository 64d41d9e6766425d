"""Times whole searches on one core, in several ways: `nox -s jobs`, or `nox -s jobs -- formulas`.

A time includes tracing and compiling, and no import. The median of a way's final values shows how well it fits.
"""

import argparse
import contextlib
import importlib
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import psutil
from cases import figure, print_table
from searches import Job, circuit, formulas, markov, phylogeny

JOBS: dict[str, Callable[[], Job]] = {
    "formulas": formulas.job,
    "circuit": partial(circuit.job, layers=8, qubits=6),
    "large-circuit": partial(circuit.job, layers=16, qubits=8),
    "trees": phylogeny.job,
    "markov": markov.job,
}
#: The ways take turns, and each one's fastest counts. One that has used so many seconds gets no more.
TURNS, ENOUGH_S = 20, 3.0


def rows(job: Job, turns: int = TURNS) -> Iterator[list[str]]:
    times: dict[str, list[float]] = {name: [] for name in job.ways}
    medians, missing = {}, {}
    for name, way in [*job.ways.items()] * turns:
        if sum(times[name]) < ENOUGH_S:
            try:
                start, values = time.perf_counter(), way()
            except ModuleNotFoundError as error:
                missing[name] = error.name
            else:
                times[name].append(time.perf_counter() - start)
                medians[name] = np.median(np.nan_to_num(values, nan=np.inf))
    first = min(times[next(iter(times))])
    for name, seconds in times.items():
        if name in missing:
            yield [name, f"{missing[name]} is not installed", "", ""]
        else:
            yield [name, figure(min(seconds) / job.count * 1e3), figure(min(seconds) / first), f"{medians[name]:.6g}"]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="JOB", help=f"some of {', '.join(JOBS)}; the default is all")
    names = parser.parse_args(arguments).names or list(JOBS)
    if unknown := [name for name in names if name not in JOBS]:
        parser.error(f"there is no job {unknown[0]!r}: choose from {', '.join(JOBS)}")
    if hasattr(process := psutil.Process(), "cpu_affinity"):
        process.cpu_affinity(process.cpu_affinity()[-1:])
    for rival in ("jax", "pyoperon"):
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(rival)
    with np.errstate(all="ignore"):  # the optimisers try steps that overflow
        for job in (JOBS[name]() for name in names):
            print(f"{job.title}\n")
            print_table(["Way", f"A {job.unit}, ms", "Over the first", "Median value"], rows(job))


if __name__ == "__main__":
    main()
