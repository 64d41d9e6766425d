"""A suite: groups of cells, each its own cross product, so that slow engines run only where they can finish."""

from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parent / "suites"

#: Who races on a user's own graph, and up to what size: past it, the engine would hold up the run.
OWN_ENGINES = {
    **dict.fromkeys(["rust-tuned", "c", "rust"], float("inf")),
    **dict.fromkeys(["numba", "wasm"], 200_000),
    "casadi": 20_000,
    "torch": 5_000,
    "jax-jit": 200,
}


@dataclass(frozen=True)
class Group:
    engines: tuple[str, ...]
    scenarios: tuple[str, ...]
    sizes: tuple[int, ...] = (10_000,)
    modes: tuple[str, ...] = ("loop",)
    dtypes: tuple[str, ...] = ("float64",)
    threads: tuple[int, ...] = (1,)
    kind: str = "graph"
    whole_under: int = 0  # a cell whose evals take fewer seconds than this runs them all
    # For the user's own functions and graphs among the scenarios:
    inputs: int | None = None
    points: str | None = None
    data: str | None = None


@dataclass(frozen=True)
class Suite:
    groups: tuple[Group, ...]
    seconds: float = 1.0  # how long a process is sampled, if all its evals would take longer
    timeout: float = 170  # the limit for one process
    conformance: bool | tuple[str, ...] = False  # which engines run the edge cases: all, none or those named


def names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


def for_own(scenario: str, size: int) -> Suite:
    """The race for a user's own graph of this size."""
    engines = tuple(engine for engine, largest in OWN_ENGINES.items() if size <= largest)
    return Suite((Group(engines, (scenario,), modes=("loop", "batch")),))
