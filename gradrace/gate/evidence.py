"""What is known of one cell on the two sides."""

from dataclasses import dataclass, field

from gradrace.runs.results import Key


@dataclass(frozen=True)
class Sample:
    """What one process measured."""

    compile_s: list[float]
    eval_s: list[float]  # for one point
    peak_rss_bytes: int | None
    #: The seconds for one compile and the cell's evals, with every stall, if the process went on to measure that.
    total_s: float | None = None
    #: How many evals were behind it. If they are fewer than the cell's, it is an estimate.
    evals: int | None = None


@dataclass
class Side:
    status: str = "ok"  # a cell's, or `missing`
    reason: str | None = None
    samples: list[Sample] = field(default_factory=list)


@dataclass
class Evidence:
    key: Key
    evals: int  # in the cell's total time
    base: Side = field(default_factory=Side)
    head: Side = field(default_factory=Side)
    #: Whether the two sides' samples were taken in turns: pair by pair, and within a pair time by time.
    paired: bool = True
    #: Why its times cannot be compared, if they cannot.
    untimed: str | None = None
