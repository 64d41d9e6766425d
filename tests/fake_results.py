"""Made-up results, for tests of the report."""

import random
from collections.abc import Sequence
from itertools import product
from typing import Any

from gradrace.conformance.edge_cases import CASES
from gradrace.runs.results import MODES, Cell, Key, Results

# Seconds to compile an op, and to evaluate one.
SPEEDS = {
    "rust-tuned": (4e-7, 8e-9),
    "c": (2e-8, 3e-8),
    "rust": (3e-8, 3.3e-8),
    "numba": (5e-8, 3.8e-8),
    "wasm": (3e-5, 4e-8),
    "c-codegen": (4e-4, 2.5e-8),
    "python-indexed": (1e-6, 1.5e-6),
    "python-naive": (0.0, 5e-6),
    "torch": (0.0, 2.5e-5),
    "jax": (0.0, 4e-4),
    "jax-jit": (1e-2, 1e-7),
    "torch-compile": (0.9, 1e-6),
}
_ALL_SPEEDS = SPEEDS | {
    "casadi": (1.3e-4, 1e-7),
    "drjit": (5e-2, 3e-7),
    "autograd": (0.0, 4e-5),
    "tensorflow": (8e-3, 4e-6),
    "jax-scan": (2e-5, 6e-7),
    "numpy-dynamic": (0.0, 1e-5),
    "rust-dyn": (6e-8, 4.4e-8),
    "rust-graph": (9e-8, 6e-8),
}
_BATCH_GAINS = {"rust-tuned": 2.4, "torch": 1000, "jax": 1000, "autograd": 500, "numpy-dynamic": 300, "jax-scan": 9}
_RANKED = [
    "chain",
    "random",
    "mlp",
    "lstm",
    "linreg",
    "bpr",
    "gmm",
    "ode",
    "heston",
    "quadratic",
    "trace-matmul",
    "trace-chain",
]
# Total seconds.
_REFERENCES = {"torch": 0.9, "jax-jit": 0.5, "numpy-dynamic": 0.4, "numpy-hand": 0.1}


def cell(engine: str = "a", total: float | None = 1.0, **fields: Any) -> Cell:
    """An ok cell that spent a tenth of its total compiling, but for what `fields` says."""
    times = {} if total is None else {"total_s": total, "compile_s": total / 10, "eval_s": total * 0.9e-4}
    where = {"scenario": "s", "size": 100, "mode": "loop", "dtype": "float64", "threads": 1}
    return Cell(**{"engine": engine, "status": "ok", **where, **times, **fields})


def timeout(size: int, limit: float | None = 60.0, engine: str = "a", **fields: Any) -> Cell:
    stopped = {"status": "timeout", "phase": "compile", "reason": "compiling took too long"}
    return cell(engine, None, **{"size": size, "timeout_s": limit, **stopped, **fields})


def skipped(size: int, engine: str = "a", **fields: Any) -> Cell:
    return cell(engine, None, size=size, status="skipped", reason="a smaller size timed out", **fields)


def whole_run() -> Results:
    """About 300 cells, with every status among them."""
    noise = random.Random(1)
    cells = []
    for scenario in ("original", "chain", "random"):
        for mode in ("loop", "batch"):
            for engine in SPEEDS:
                cells += _series(engine, noise, scenario=scenario, mode=mode)
    for engine, status, reason in (
        ("my-engine", "wrong", "the gradient is off by 1.0e-08, and the tolerance is 1e-10"),
        ("fragile", "crashed", "killed by SIGSEGV while running"),
        ("greedy", "oom", "used more than 4 GB"),
        ("narrow", "unsupported", "float64 is not supported"),
        ("absent", "unavailable", "No module named 'absent': pip install 'gradrace[absent]'"),
    ):
        cells += [cell(engine, None, scenario="chain", size=n, status=status, reason=reason) for n in (100, 1000)]
    return Results(
        machine={"cpu": "Example CPU @ 2.60GHz", "cores": 2, "memory_bytes": 8 * 10**9, "python": "3.12.4"},
        settings={"suite": "default", "evals": 10_000, "timeout": 60, "planned": len(cells)},
        scenarios={
            "original": {"about": "The article's graph.", "ranked": False},
            "chain": {"about": "Four ops in a deep, narrow cycle.", "ranked": True},
        },
        cells=cells,
    )


def tensor(reference: str = "torch", total: float | None = 1.0, **fields: Any) -> Cell:
    return cell(reference, total, kind="tensor", **fields)


def stream(engine: str = "a", rate: float = 20.0, growth: float = 0.0, **fields: Any) -> Cell:
    """Of its time a half is tracing, a fifth compiling, and the rest running."""
    times = {"trace_s": 0.5 / rate, "compile_s": 0.2 / rate, "eval_s": 0.003 / rate, "evals_per_graph": 100}
    memory = {"rss_early_bytes": 10**8, "rss_late_bytes": round(10**8 * (1 + growth))}
    where = {"kind": "stream", "scenario": "churn", "size": 10_000}
    return cell(engine, 1000 / rate, **{**where, "graphs": 1000, "graphs_per_s": rate, **times, **memory, **fields})


def trained(trainer: str = "rust-hogwild", epoch_s: float = 0.03, threads: int = 1, **fields: Any) -> Cell:
    where = {"kind": "training", "scenario": "bpr-training", "size": 80_000, "mode": "batch", "dtype": "float32"}
    return cell(trainer, **{**where, "threads": threads, "epochs": 10, "epoch_s": epoch_s, "auc": 0.9, **fields})


def sparse(driver: str = "rust-tuned", compile_s: float = 0.5, eval_s: float = 5e-5, **fields: Any) -> Cell:
    where = {"kind": "jacobian", "scenario": "collocation", "size": 10_000}
    return cell(driver, compile_s + 10_000 * eval_s, **{**where, "compile_s": compile_s, "eval_s": eval_s, **fields})


def trial(engine: str, cases: dict[str, Any], **fields: Any) -> dict[str, Any]:
    usual = {"dtype": "float64", "mode": "loop", "status": "ok", "reason": None}
    return {"engine": engine, **usual, "cases": cases, **fields}


def named(name: str) -> Results:
    """A run with this name wherever a user's text can be."""
    where = {"scenario": name, "mode": name, "dtype": name}
    return Results(
        machine={name: name},
        scenarios={name: {"about": name or "about"}},
        cells=[
            cell(name, engine_version=name, **where),
            cell("rival", 2, **where),
            cell(name, size=200, status="wrong", reason=name, **where),
            cell(name, size=300, **where),
            cell("c", 3, size=300, **where),
            tensor(name, 0.5, **where),
            stream(name, growth=1, **where),
            stream("rival", status="oom", reason=name, **where),
            trained(name, **where),
        ],
        conformance=[trial(name, {name: name}, dtype=name, mode=name), trial("rival", {}, status=name, reason=name)],
    )


def full_run() -> Results:
    """Over 1,200 cells of every kind, from 20 engines on 19 scenarios, and every engine's edge cases."""
    noise = random.Random(2)
    models = ["mlp", "lstm", "linreg", "bpr", "gmm", "quadratic", "trace-matmul", "trace-chain"]
    mixes = [f"kinds-{kinds}{order}" for kinds in (2, 8, 24) for order in ("", "-runs")]
    cells = []
    for scenario in ["original", "chain", "random", "ode", "heston", *models]:
        for mode, dtype in product(("loop", "batch"), ("float64", "float32")):
            where = {"scenario": scenario, "mode": mode, "dtype": dtype}
            everyone = scenario in ("original", "random") and dtype == "float64"
            for engine in _ALL_SPEEDS if everyone else ("rust-tuned", "c", "rust", "casadi"):
                cells += _series(engine, noise, **where)
            if scenario in models and dtype == "float64":
                for (name, total), size in product(_REFERENCES.items(), (1000, 100_000)):
                    cells.append(tensor(name, total * noise.uniform(1, 3), size=size, **where))
    for scenario in mixes:
        cells += _series("rust", noise, scenario=scenario)
    cells += [tensor(name, total, scenario="trace-matmul", size=450) for name, total in _REFERENCES.items()]
    cells += [
        stream("rust-tuned", 31, 0.004),
        stream("c", 22, -0.001),
        stream("jax-scan", 3.1, 0.31, graphs=240, estimated=True),
        stream("casadi", 0.61, graphs=37, estimated=True, rss_early_bytes=None),
        stream("jax-jit", status="timeout", reason="compiling took too long"),
        trained(auc=0.912),
        trained(epoch_s=0.017, threads=2, auc=0.911),
        trained("torch", 0.4, auc=0.915),
    ]
    return Results(
        machine={"cpu": "Example CPU @ 2.60GHz", "cores": 2},
        scenarios={name: {"ranked": False} for name in ("original", *mixes)},
        cells=cells,
        conformance=_trials(),
    )


def reference_run() -> Results:
    """The cells of the full suite, with plausible figures and samples."""
    noise = random.Random(3)
    cells = [_plausible(key, noise) for key in _reference_keys()]
    cells += [stream(name, rate) for name, rate in (("rust-tuned", 31), ("c", 36), ("rust", 35), ("numba", 28))]
    cells += [trained(), trained(epoch_s=0.017, threads=2), trained("torch", 0.4), trained("torch", 0.3, 2)]
    return Results(
        machine={"cpu": "Example CPU @ 2.60GHz", "cores": 2, "python": "3.12.4", "gradrace": "0.1.0"},
        settings={"suite": "full", "evals": 10_000, "seed": 0, "planned": len(cells)},
        scenarios={
            name: {"about": f"What {name} computes.", "ranked": name in _RANKED}
            for name in dict.fromkeys(cell.scenario for cell in cells)
        },
        cells=cells,
        conformance=_trials(),
    )


def crowded_run(scenarios: int = 25) -> Results:
    """400 cells for each scenario."""
    noise = random.Random(4)
    names = ["random", *(f"scenario-{i}" for i in range(1, scenarios))]
    keys = _keys(list(_ALL_SPEEDS), names, [100, 300, 1000, 3000, 10_000], dtypes=["float64", "float32"])
    return Results(cells=[_plausible(key, noise) for key in keys])


def _keys(
    engines: Sequence[str],
    scenarios: Sequence[str],
    sizes: Sequence[int],
    modes: Sequence[str] = MODES,
    dtypes: Sequence[str] = ("float64",),
    threads: int = 1,
    kind: str = "graph",
) -> list[Key]:
    return [Key(kind, *axes, threads) for axes in product(scenarios, sizes, engines, modes, dtypes)]


def _reference_keys() -> list[Key]:
    leaders, slow = ["rust-tuned", "c"], ["c-codegen", "python-indexed", "python-naive"]
    fast = [*leaders, "rust", "numba", "wasm"]
    keys = [
        *_keys(leaders, _RANKED, [1000, 10_000, 100_000]),
        *_keys(leaders, _RANKED, [10_000], dtypes=["float32"]),
        *_keys(["rust-tuned"], _RANKED, [10_000], ["batch"], ["float64", "float32"], threads=2),
        *_keys(leaders, ["chain", "random"], [1_000_000]),
        *_keys([*fast, "casadi", "torch"], _RANKED, [10_000]),
        *_keys(["rust-dyn", "rust-graph"], _RANKED, [10_000], ["loop"]),
        *_keys([*fast, *slow, "torch"], ["original"], [10_000], ["loop"]),
        *_keys(["c", "jax", "jax-jit", "torch-compile"], ["original"], [1000], ["loop"]),
        *_keys([*slow, "jax-scan", "drjit"], ["random"], [1000, 10_000]),
        *_keys(["numpy-dynamic", "autograd", "jax", "jax-jit", "tensorflow"], ["random"], [100, 1000]),
        *_keys(["torch-compile"], ["random"], [100]),
        *_keys(list(_REFERENCES), _RANKED[2:], [10_000], kind="tensor"),
    ]
    return list(dict.fromkeys(keys))


def _plausible(key: Key, noise: random.Random) -> Cell:
    compile_s, eval_s = (key.size * cost * noise.uniform(0.8, 1.25) for cost in _ALL_SPEEDS.get(key.engine, (0, 0)))
    if key.kind == "tensor":
        compile_s, eval_s = 0.01, _REFERENCES[key.engine] * 1e-4 * noise.uniform(1, 20)
    if key.mode == "batch":
        eval_s /= 4 if key.kind == "tensor" else _BATCH_GAINS.get(key.engine, 1)
    if key.engine == "rust-tuned":
        eval_s *= (5 if key.scenario == "chain" and key.mode == "loop" else 0.75) / key.threads**0.9
        eval_s /= 1.7 if key.dtype == "float32" else 1
    where = {name: value for name, value in key._asdict().items() if name != "engine"}
    if compile_s > 170:
        return timeout(limit=170, engine=key.engine, **where)
    total = compile_s + 10_000 * eval_s
    measured = {
        "compile_s": compile_s,
        "eval_s": eval_s,
        "estimated": total > 60 if key[1:3] == ("random", 10_000) else eval_s > 1e-4,
        "spread": noise.uniform(0.01, 0.2),
        "error": noise.uniform(1, 20) * (1e-16 if key.dtype == "float64" else 1e-7),
        "tolerance": 1e-10 if key.dtype == "float64" else 1e-3,
        "peak_rss_bytes": noise.randrange(5 * 10**7, 7 * 10**7) * (9 if key.engine in _BATCH_GAINS else 1),
        "engine_version": "1.2.3",
        "samples": [{"eval_s": [eval_s * noise.uniform(0.9, 1.2) for _ in range(40)]}],
    }
    return cell(key.engine, total, **measured, **where)


def _trials() -> list[dict[str, Any]]:
    trials = [trial("torch-compile", {}, status="timeout", reason="compiling took too long")]
    for engine, dtype in product(_ALL_SPEEDS, ("float64", "float32")):
        every = {"torch": 9, "jax": 6, "jax-jit": 6, "casadi": 5, "autograd": 7, "tensorflow": 11}.get(engine)
        cases = {
            case.name: "gradient [nan], not [0.0]" if every and i % every == 4 else None for i, case in enumerate(CASES)
        }
        if every and dtype == "float32":
            cases["sigmoid(x) at -100"] = "value 0, not 3.7200759760208361e-44"
        if engine != "torch-compile":
            trials.append(trial(engine, cases, dtype=dtype))
    return trials


def _series(engine: str, noise: random.Random, **where: str) -> list[Cell]:
    cells: list[Cell] = []
    for size in (100, 1000, 10_000, 100_000):
        compile_s, eval_s = (size * cost * noise.uniform(0.9, 1.1) for cost in _ALL_SPEEDS[engine])
        if cells and cells[-1].total_s is None:
            cells.append(skipped(size, engine, **where))
        elif compile_s > 60:
            cells.append(timeout(size, engine=engine, **where))
        else:
            underflows = where["scenario"] == "original" and size > 1000
            measured = {
                "status": "unverified" if underflows else "ok",
                "reason": "the reference gradient underflows float64" if underflows else None,
                "compile_s": compile_s,
                "eval_s": eval_s,
                "estimated": eval_s > 1e-4,
                "spread": noise.uniform(0, 0.15),
                "error": None if underflows else noise.uniform(1e-16, 1e-14),
                "peak_rss_bytes": noise.randrange(4 * 10**7, 2 * 10**9),
                "engine_version": "1.2.3",
            }
            cells.append(cell(engine, compile_s + 10_000 * eval_s, size=size, **measured, **where))
    return cells
