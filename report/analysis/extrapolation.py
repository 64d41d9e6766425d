"""Guesses the totals of sizes that were skipped because a smaller graph took too long to compile."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gradrace.runs.results import Cell

#: Growth steeper than this between two sizes is more likely a cliff or noise than a law.
_STEEPEST = 3.0


@dataclass(frozen=True)
class PowerLaw:
    size: int
    seconds: float
    exponent: float = 1.0

    def at(self, size: int) -> float:
        return self.seconds * math.pow(size / self.size, self.exponent)


@dataclass(frozen=True)
class Extrapolation:
    """One engine's total, from the size at which compiling timed out upwards."""

    timed_out_at: int
    compiling: PowerLaw
    running: PowerLaw
    lower_bound: bool  # nothing was measured, so the time limit is all that is known

    def total(self, size: int) -> float:
        return self.compiling.at(size) + self.running.at(size)

    def covers(self, cell: Cell) -> bool:
        return cell.status == "skipped" and cell.size > self.timed_out_at


def extrapolate(cells: Sequence[Cell], timed: Sequence[Cell]) -> Extrapolation | None:
    """Continue one engine's series. `cells` is the whole series, and `timed` those whose times count."""
    timeouts = [cell for cell in cells if cell.status == "timeout" and cell.phase == "compile"]
    if not timeouts:
        return None
    timeout = max(timeouts, key=lambda cell: cell.size)
    smaller = [cell for cell in timed if cell.size < timeout.size]
    if not smaller and not timeout.timeout_s:
        return None

    # The parts are fitted apart, or a long run would hide how fast compiling grows.
    compiling = _fit({cell.size: cell.compile_s or 0.0 for cell in smaller})
    running = _fit({cell.size: max((cell.total_s or 0.0) - (cell.compile_s or 0.0), 0.0) for cell in smaller})
    at_timeout = max(compiling.at(timeout.size), timeout.timeout_s or 0.0)
    return Extrapolation(
        timeout.size, PowerLaw(timeout.size, at_timeout, compiling.exponent), running, lower_bound=not smaller
    )


def _fit(times: dict[int, float]) -> PowerLaw:
    """The law through the largest size and the nearest that is at most half of it.

    Smaller sizes mostly show fixed costs, and closer ones mostly noise.
    """
    sizes = sorted(size for size, time in times.items() if time > 0)
    if not sizes:
        return PowerLaw(1, 0.0)
    last = sizes[-1]
    earlier = max((size for size in sizes if 2 * size <= last), default=None)
    if earlier is None:
        return PowerLaw(last, times[last])
    slope = (math.log(times[last]) - math.log(times[earlier])) / math.log(last / earlier)
    return PowerLaw(last, times[last], min(max(slope, 1.0), _STEEPEST))
