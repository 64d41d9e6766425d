"""From the times of a process's calls to its score. No time is left out: it is either paid once, or by every eval."""

import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

#: A stall of fewer seconds, or of a smaller share of all the calls' time, may be the system's. It stays in the mean,
#: where it cannot swamp a compile time of a millisecond.
LEAST_STALL_S, LEAST_STALL_SHARE = 0.02, 0.1


class Score(NamedTuple):
    compile_s: float
    eval_s: float

    def total(self, evals: int) -> float:
        return self.compile_s + evals * self.eval_s


def steady(eval_s: Sequence[float]) -> float:
    """The time of an eval that does not stall. Of two samples, it is the quicker."""
    return statistics.median_low(eval_s)


def stall(points: Sequence[int], eval_s: Sequence[float]) -> float:
    """The seconds that samples took over a steady pace, and that show no sign of coming again.

    That is one delay beyond the next largest, or those of a warm-up, which the second half of the samples lacks.
    """
    pace = steady(eval_s)
    delays = [n * max(0.0, time - pace) for n, time in zip(points, eval_s, strict=True)]
    *_, second, largest = sorted([0.0, *delays])
    half = len(delays) // 2
    return max(largest - second, sum(delays[:half]) - 2 * sum(delays[half:]))


def of_calls(compile_s: float, points: Sequence[int], eval_s: Sequence[float], once_s: float) -> Score:
    """`once_s` of the samples' time goes to compiling."""
    return Score(compile_s + once_s, (_seconds(points, eval_s) - once_s) / sum(points))


def of_process(sample: dict[str, Any]) -> Score:
    """Of one entry in the `samples` of a graph or tensor cell."""
    points, eval_s = sample["points"], sample["eval_s"]
    once_s = stall(points, eval_s)
    if once_s < max(LEAST_STALL_S, LEAST_STALL_SHARE * _seconds(points, eval_s)):
        once_s = 0.0
    if first := sample["evals"] - sum(points):  # what they took over the steady pace is in `compile_s` already
        points, eval_s = [first, *points], [min(sample["first_s"] / first, steady(eval_s)), *eval_s]
    return of_calls(sample["compile_s"], points, eval_s, once_s)


def _seconds(points: Sequence[int], eval_s: Sequence[float]) -> float:
    return sum(n * time for n, time in zip(points, eval_s, strict=True))
