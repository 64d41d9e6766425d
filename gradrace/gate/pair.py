"""Two fresh players that take turns on the same cores, so that whatever slows the machine slows both alike.

A *slice* is one side's turn at a few milliseconds of calls. A *round* is two slices a side, with each side first once.
"""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from time import monotonic
from typing import Any

from gradrace.gate.evidence import Sample
from gradrace.gate.handle import Handle
from gradrace.race.worker import cores
from gradrace.runs import score
from gradrace.runs.timing import FULL_BATCH

SLICE_S = 0.004
#: The most rounds of slices in a pair, and the seconds after which no more start.
ROUNDS, ROUNDS_S = 21, 1.5
#: How often a pair compiles, if that takes its two sides under so many seconds. Each time the code and data land
#: somewhere else in memory, which changes their speed, so the rounds are shared among the compiles.
COMPILES, QUICK_COMPILE_S = 7, 0.2
#: A compile that gets rounds gets about this many points, or a cost that comes every so many calls would not show.
LEAST_POINTS = 300
#: Head's steps may take this many times base's longest, whatever the limit, so that it does not time out by a hair.
PATIENCE = 3


class Pair:
    """Any method raises a Failure if either side does not get through it."""

    def __init__(self, base: Handle, head: Handle, head_first: bool) -> None:
        self.base, self.head, self.head_first = base, head, head_first
        #: Of base and of head: the seconds of each compile, with what its first call took over a second one.
        self._compiles: list[tuple[float, ...]] = []
        #: For each side's latest compile, its seconds with the first call, then the points and seconds of each since.
        self._ready_s: list[float] = []
        self._calls: list[list[tuple[int, float]]] = []

    def start(self, arguments: Sequence[Sequence[Any]], threads: int) -> str | None:
        """`arguments` are those of each side's Player. Returns the name that head's engine gives itself."""
        for player, own in zip((self.base, self.head), arguments, strict=True):
            player.send("warm_up", *own)
        self.base.receive()
        self._be_patient()
        name = self.head.receive()
        if hasattr(os, "sched_getaffinity"):
            self.both("pin", cores(threads))
        return name

    def both(self, *request: Any) -> tuple[Any, Any]:
        """What base and head answer. Who goes first changes each time, which cancels a steady drift."""
        order = (self.head, self.base) if self.head_first else (self.base, self.head)
        self.head_first = not self.head_first
        answers = {}
        for player in order:
            self._be_patient()
            answers[player] = player.ask(*request)
        return answers[self.base], answers[self.head]

    def compile(self) -> None:
        compiled, again = self.both("compile"), self.both("again")
        self._ready_s, self._calls = [sum(seconds) for seconds in compiled], [[call] for call in again]
        second = min(seconds for _, seconds in again)  # one side's may have stalled
        self._compiles.append(tuple(call + max(0.0, first - second) for call, first in compiled))

    def points_in_a_slice(self, batched: bool, most: int) -> int:
        """The number of points that take the slower side a few milliseconds."""
        n = FULL_BATCH if batched else 1
        while n < most:
            # Either try may stall, and a compiler may do its work again for each size of batch.
            if (seconds := min(max(self._run(n)) for _ in range(2))) > SLICE_S / 2:
                break
            n = min(most, n * min(8, math.ceil(SLICE_S / seconds)))
        return n

    def measure(self, n: int, evals: int, allowed_s: float | None) -> list[Sample]:
        """Each side's sample, from slices of `n` points. With `allowed_s`, the total is measured for up to so long."""
        n_compiles = COMPILES if sum(self._compiles[0]) < QUICK_COMPILE_S else 1
        timed = max(1, min(n_compiles, 2 * ROUNDS * n // LEAST_POINTS))
        self._run(n)
        end = monotonic() + ROUNDS_S
        slices = self._rounds(ROUNDS // timed, end, n)
        paused = monotonic()
        totals = self._totals(n, evals, paused + allowed_s) if allowed_s else [(None, None)] * 2
        end += monotonic() - paused
        self.both("check", n)
        peaks = self.both("peak")
        while len(self._compiles) < n_compiles and monotonic() < end:
            self.compile()
            if len(self._compiles) <= timed:
                slices += self._rounds(ROUNDS // timed, end, n)
        return [
            Sample([turn[k] for turn in self._compiles], [turn[k] / n for turn in slices], peaks[k], *totals[k])
            for k in (0, 1)
        ]

    def _run(self, n: int) -> tuple[float, float]:
        turn = self.both("run", n)
        for calls, seconds in zip(self._calls, turn, strict=True):
            calls.append((n, seconds))
        return turn

    def _rounds(self, most: int, end: float, n: int) -> list[tuple[float, float]]:
        """Both sides' seconds in each slice of up to `most` rounds. The first round runs even after `end`."""
        turns: list[tuple[float, float]] = []
        while not turns or (len(turns) < 2 * most and monotonic() < end):
            turns += [self._run(n), self._run(n)]
        return turns

    def _totals(self, n: int, evals: int, end: float) -> list[tuple[float, int]]:
        """Each side's total for the latest compile, from every call since, and the evals that those made."""
        made = min(sum(points for points, _ in calls) for calls in self._calls)
        while made < evals and monotonic() < end:
            self._run(n)
            made += n
        totals = []
        for ready_s, calls in zip(self._ready_s, self._calls, strict=True):
            points, eval_s = [k for k, _ in calls], [seconds / k for k, seconds in calls]
            totals.append((score.of_calls(ready_s, points, eval_s, score.stall(points, eval_s)).total(evals), made))
        return totals

    def _be_patient(self) -> None:
        limits = self.head.limits
        self.head.limits = replace(limits, seconds=max(limits.seconds, PATIENCE * self.base.longest_s))
