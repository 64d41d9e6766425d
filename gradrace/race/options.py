"""What `gradrace bench` was asked for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """An axis, a limit or a switch that is None is left to the suite."""

    suite: str = "default"  # a name, or the path of a file
    kinds: list[str] | None = None
    engines: list[str] | None = None  # as `kinds.resolve` gives them
    scenarios: list[str] | None = None
    sizes: list[int] | None = None
    modes: list[str] | None = None
    dtypes: list[str] | None = None
    threads: list[int] | None = None
    evals: int = 10_000
    repeats: int | None = None  # None is one process, or several for a short cell
    seed: int = 0
    seconds: float | None = None
    timeout: float | None = None
    memory: float | None = None  # in GB
    conformance: bool | None = None
    ratings: str | None = None  # the path of a user's own data to train on
    # For the user's own functions and graphs among the scenarios:
    inputs: int | None = None
    points: str | None = None
    data: str | None = None
