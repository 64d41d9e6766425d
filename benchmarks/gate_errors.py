"""Measures the error rates in docs/gate.md: `python benchmarks/gate_errors.py DIR [TRIAL ...]`, in about an hour.

Each run is a whole `gradrace regress` of four cells at a budget of 60 s: both default engines in both modes, on one
scenario. DIR keeps the runs, and one that is there already is not made again.
"""

import json
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from typing import Any

#: The time that head adds in one cell, the threshold, and the number of runs.
TRIALS = {"identical": (0.0, 0.05, 40), "8%": (0.08, 0.05, 20), "3%": (0.03, 0.02, 20)}
SCENARIOS = ("chain", "random", "mlp", "ode")
ENGINES = ("rust-tuned", "c")
CELLS = list(product(ENGINES, ("loop", "batch")))

ENGINE = """
from time import perf_counter

import gradrace as gr

NAME = {engine!r}


def slowed(function, share):
    owed = 0.0

    def call(x):
        nonlocal owed
        start = perf_counter()
        result = function(x)
        now = end = perf_counter()
        owed += share * (end - start)
        if owed > 2e-5:  # paid in lumps, beside which reading the clock costs nothing
            while now < end + owed:
                now = perf_counter()
            owed -= now - end
        return result

    return call


def compile(graph, *, dtype, threads):
    f = gr.compile(graph, NAME, dtype, threads)
    call = slowed(f, {loop})
    call.batch, call.pure = slowed(f.batch, {batch}), True
    return call
"""


def gate(folder: Path, scenario: str, slowed: tuple[str, str], extra: float, threshold: float) -> dict[str, Any]:
    if not (folder / "seconds").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for engine, (side, share) in product(ENGINES, (("old", 0.0), ("new", extra))):
            shares = {mode: share * ((engine, mode) == slowed) for mode in ("loop", "batch")}
            (folder / f"{side}-{engine}.py").write_text(ENGINE.format(engine=engine, **shares))
        engines = ",".join(f"old-{engine}.py:new-{engine}.py" for engine in ENGINES)
        flags = f"--engines {engines} --scenarios {scenario} --budget 60 --threshold {threshold} --out . --overwrite"
        start = time.monotonic()
        command = [sys.executable, "-P", "-m", "gradrace", "regress", *flags.split()]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode not in (0, 1):
            sys.exit(done.stderr)
        (folder / "seconds").write_text(f"{time.monotonic() - start:.1f}")
    return json.loads((folder / "gate.json").read_text()) | {"seconds": float((folder / "seconds").read_text())}


def main(folder: str, *names: str) -> None:
    print("| Head | Threshold | Runs | Caught | False alarms | Inconclusive cells | Mean estimate | Mean time |")
    print("|" + " --- |" * 8)
    for name in names or TRIALS:
        extra, threshold, runs = TRIALS[name]
        caught, alarms, open_cells, ratios, seconds = 0, 0, [], [], 0.0
        for k in range(runs):
            slowed = CELLS[(k + k // len(SCENARIOS)) % len(CELLS)]  # 16 runs slow each cell of the default gate
            run = gate(Path(folder, f"{name}-{k}"), SCENARIOS[k % len(SCENARIOS)], slowed, extra, threshold)
            (target,) = (cell for cell in run["cells"] if (cell["engine"], cell["mode"]) == slowed)
            others = [cell for cell in run["cells"] if cell is not target or not extra]
            caught += bool(extra) and "slower" in (target["changes"][m]["verdict"] for m in ("run", "total"))
            alarms += any(cell["verdict"] not in ("same", "faster", "inconclusive") for cell in others)
            open_cells += [cell["verdict"] == "inconclusive" for cell in run["cells"]]
            ratios.append(target["changes"]["run"]["ratio"])
            seconds += run["seconds"]
        figures = [name, threshold, runs, caught if extra else "", alarms, f"{sum(open_cells)} of {len(open_cells)}"]
        figures += [f"{sum(ratios) / runs - 1:+.1%}", f"{seconds / runs:.0f} s"]
        print(f"| {' | '.join(map(str, figures))} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
