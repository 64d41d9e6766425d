"""Measuring two environments: a pair for each cell in turn, until all are settled or the budget is spent."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from time import monotonic
from typing import Any

from gradrace.errors import InputError
from gradrace.gate import judging
from gradrace.gate.contests import Contest, Plan, contests
from gradrace.gate.evidence import Evidence, Side
from gradrace.gate.handle import Failure, Handle
from gradrace.gate.pair import Pair
from gradrace.race.launch import Limits, default_memory
from gradrace.race.protocol import Outcome
from gradrace.runs.privacy import anonymous
from gradrace.runs.results import Cell
from gradrace.runs.timing import FULL_BATCH, Check

SIDES = ("base", "head")
MOST_POINTS = 4096  # in a slice
SUSPECT_TURNS = 4  # pairs of a cell that looks worse, for each pair of another
#: A pair that measures the total may take this part of its cell's share of the budget, within these seconds.
TOTAL_SHARE, TOTAL_S = 1 / 6, (1.5, 20.0)
CLOSING_S = 1.5  # seconds of the budget that are kept for judging and printing


def measure(plan: Plan, started: float, tell: Callable[[str], None]) -> list[Evidence]:
    """The budget counts from `started`. Each cell has its first pair even past that, so that each is checked."""
    deadline = started + plan.budget - CLOSING_S
    with tempfile.TemporaryDirectory(prefix="gradrace-") as folder:
        cells = list(contests(plan, Path(folder)))
        for line in dict.fromkeys(line for cell in cells for line in cell.kind.files_read):
            tell(line)
        turns = dict.fromkeys(range(len(cells)), 0.0)  # each unsettled cell's turns so far: the fewest plays next
        allowed_s = min(max(TOTAL_SHARE * plan.budget / len(cells), TOTAL_S[0]), TOTAL_S[1])
        while turns:
            cell = cells[k := min(turns, key=turns.__getitem__)]
            n = len(cell.evidence.head.samples)
            if n == 0 or monotonic() + cell.pair_s < deadline:
                _play(plan, cell, allowed_s if judging.needs_total(cell.evidence, plan.threshold) else None)
            verdict = judging.judge(cell.evidence, plan.threshold, len(cells))
            stopped = len(cell.evidence.head.samples) == n or n + 1 == judging.LOOKS[-1]
            turns[k] += 1 / SUSPECT_TURNS if n + 1 >= judging.FEWEST_PAIRS and verdict.suspect else 1
            if stopped or (n + 1 in judging.LOOKS and verdict.settled):
                del turns[k]
                tell(f"{monotonic() - started:.0f} s: {len(cells) - len(turns)} of {len(cells)} cells done")
    return [cell.evidence for cell in cells]


def _play(plan: Plan, cell: Contest, allowed_s: float | None) -> None:
    """One more pair. It adds a sample to each side, or else sets the status of one that is at fault."""
    evidence, start = cell.evidence, monotonic()
    try:
        with _pair(plan, cell) as pair:
            pair.compile()
            cell.n = cell.n or pair.points_in_a_slice(evidence.key.mode == "batch", MOST_POINTS)
            samples = pair.measure(cell.n, evidence.evals, allowed_s)
    except Failure as failure:
        _record_failure(cell, failure)
        if not evidence.head.samples:
            _check_alone(plan, cell, "head" if failure.side == "base" else "base")
        if evidence.base.status == evidence.head.status == "missing":
            raise InputError(failure.reason) from None
        return
    cell.pair_s = monotonic() - start
    sides = (evidence.base, evidence.head)
    for side, player in zip(sides, (pair.base, pair.head), strict=True):
        _record_accuracy(cell, side, player.checks)
    if "wrong" not in (side.status for side in sides):
        for side, sample in zip(sides, samples, strict=True):
            side.samples.append(sample)


def _check_alone(plan: Plan, cell: Contest, side: str) -> None:
    """Finds a side's status on its own, since the other side failed before the pair could check it."""
    try:
        with _player(plan, cell, side) as player:
            player.ask("warm_up", *_arguments(cell, side))
            player.ask("compile")
            player.ask("check", FULL_BATCH)
            _record_accuracy(cell, getattr(cell.evidence, side), player.checks)
    except Failure as failure:
        _record_failure(cell, failure)


@contextlib.contextmanager
def _pair(plan: Plan, cell: Contest) -> Iterator[Pair]:
    evidence = cell.evidence
    with _player(plan, cell, "base") as base, _player(plan, cell, "head") as head:
        pair = Pair(base, head, head_first=len(evidence.head.samples) % 2 == 1)
        if name := pair.start([_arguments(cell, side) for side in SIDES], evidence.key.threads):
            evidence.key = evidence.key._replace(engine=name)
        yield pair


def _player(plan: Plan, cell: Contest, side: str) -> Handle:
    limits = Limits(plan.timeout, default_memory() // len(SIDES))
    return Handle(side, getattr(plan, f"{side}_python"), cell.evidence.key.threads, limits)


def _arguments(cell: Contest, side: str) -> list[Any]:
    key = cell.evidence.key
    return [str(cell.work), cell.engines[SIDES.index(side)], key.mode, key.dtype, key.threads]


def _record_accuracy(cell: Contest, side: Side, results: list[Check]) -> None:
    checked = Cell(**cell.evidence.key._asdict(), status="ok")
    cell.kind.check(checked, [Outcome(checks=results)])
    if checked.status != "ok":
        side.status, side.reason = checked.status, checked.reason


def _record_failure(cell: Contest, failure: Failure) -> None:
    side = getattr(cell.evidence, failure.side)
    if failure.checks:
        _record_accuracy(cell, side, failure.checks)
    if side.status != "wrong":
        side.status, side.reason = failure.status, anonymous(failure.reason)
