"""From the times of a process's calls to its score. No time is left out: it is either paid once, or by every eval.

An *eval* is one value and gradient. Each timed sample has so many `points`, and took `eval_s` seconds for each.
"""

import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

#: A stall of fewer seconds, or of a smaller share of all the calls' time, may be the system's. It stays in the mean,
#: where it cannot swamp a compile time of a millisecond.
LEAST_STALL_S, LEAST_STALL_SHARE = 0.02, 0.1
#: One timing of a compile of fewer seconds may be out by a half. That matters if it is at least this share of a total.
SHORT_COMPILE_S, TELLING_SHARE = 0.25, 0.2


class Score(NamedTuple):
    compile_s: float
    eval_s: float

    def total(self, evals: int) -> float:
        return self.compile_s + evals * self.eval_s

    def is_short(self, evals: int) -> bool:
        """Whether the total rests on too brief a time for one process to settle it."""
        total_s = self.total(evals)
        return total_s < LEAST_STALL_S or TELLING_SHARE * total_s <= self.compile_s < SHORT_COMPILE_S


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
    """The score, with `once_s` seconds of the samples' time counted as compiling."""
    return Score(compile_s + once_s, (_seconds(points, eval_s) - once_s) / sum(points))


def of_process(sample: dict[str, Any]) -> Score:
    """The score of one entry in `Cell.samples`, for a cell that went through the timing loop."""
    points, eval_s = sample["points"], sample["eval_s"]
    once_s = stall(points, eval_s)
    if once_s < max(LEAST_STALL_S, LEAST_STALL_SHARE * _seconds(points, eval_s)):
        once_s = 0.0
    if first := sample["evals"] - sum(points):  # the first call's points, whose excess time is in `compile_s` already
        points, eval_s = [first, *points], [min(sample["first_s"] / first, steady(eval_s)), *eval_s]
    return of_calls(sample["compile_s"], points, eval_s, once_s)


def of_processes(scores: Sequence[Score], evals: int) -> Score:
    """Their mean, so that a stall in one counts. If none is late by more than the system may cause, their median."""
    totals = [one.total(evals) for one in scores]
    stalled = max(totals) - statistics.median(totals) >= LEAST_STALL_S
    return Score(*(statistics.fmean(one) if stalled else statistics.median(one) for one in zip(*scores, strict=True)))


def _seconds(points: Sequence[int], eval_s: Sequence[float]) -> float:
    return sum(n * time for n, time in zip(points, eval_s, strict=True))
