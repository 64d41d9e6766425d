"""From the evidence on a cell to its verdict."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from gradrace.gate.evidence import Evidence, Sample
from gradrace.runs.results import FAULTS, TIMED

#: The most chance that any interval of a whole gate misses its true ratio.
RISK = 0.05
#: A live cell is judged at each of these numbers of pairs, and at the end. Each such *look* takes a share of the risk.
LOOKS = (5, 8, 12, 18, 27, 40, 60)
FEWEST_PAIRS = 3
#: Each with its share of the risk.
MEASURES = {"run": 1 / 3, "compile": 1 / 3, "total": 1 / 6, "memory": 1 / 6}
#: A change of time is negligible if it moves the cell's total by less than this share of the threshold.
NEGLIGIBLE_SHARE = 0.2
#: Two huge pages, which come and go with where the allocator's blocks happen to lie.
NEGLIGIBLE_BYTES = 4 << 20
TRIMMED = 0.2  # of a pair's rounds, at each end

FAILING = ("slower", "broken", "missing")
UNDECIDED = ("inconclusive", "correct")  # the gradient is right, and the times may or may not have changed
UNJUDGED = ("skipped", "new")
_GRAVEST_FIRST = ("slower", "inconclusive", "faster", "same")


@dataclass(frozen=True)
class Change:
    """Head over base in one measure. `base` is a typical figure: seconds, for a run those of one point, or bytes."""

    verdict: str
    base: float
    ratio: float
    interval: tuple[float, float] | None
    margin: float  # the threshold, or the larger change that is negligible


@dataclass(frozen=True)
class Verdict:
    """`verdict` is the gravest of its changes', or else `broken`, `missing`, `fixed`, `new`, `correct` or `skipped`."""

    verdict: str
    changes: dict[str, Change] = field(default_factory=dict)

    def fails(self, strict: bool) -> bool:
        return self.verdict in FAILING or (strict and self.verdict in UNDECIDED)

    @property
    def settled(self) -> bool:
        return self.verdict != "inconclusive"

    @property
    def suspect(self) -> bool:
        """Whether an estimate is nearer to failing than to no change."""
        return any(change.ratio > 1 + change.margin / 2 for change in self.changes.values())


def judge(cell: Evidence, threshold: float, n_cells: int) -> Verdict:
    """`n_cells` is how many share the risk."""
    before, now = cell.base.status, cell.head.status
    if (before == "ok" and now != "ok") or (before in TIMED and now not in TIMED):
        return Verdict("missing" if now == "missing" else "broken")
    if before not in TIMED:
        if now in FAULTS and before not in FAULTS:
            return Verdict("broken")
        if before == "missing":
            return Verdict("new")
        return Verdict("fixed" if now in TIMED else "skipped")

    risk = RISK / (n_cells * (len(LOOKS) + 1 if cell.paired else 1))
    changes = {} if cell.untimed else _times(cell, threshold, risk)
    if not cell.untimed and (total := _total(cell, threshold, risk * MEASURES["total"])):
        changes["total"] = total
    if memory := _memory(cell, threshold, risk * MEASURES["memory"]):
        changes["memory"] = memory
    found = {change.verdict for change in changes.values()}
    if cell.untimed and "slower" not in found:
        return Verdict("correct", changes)
    return Verdict(next(verdict for verdict in _GRAVEST_FIRST if verdict in found), changes)


def needs_total(cell: Evidence, threshold: float) -> bool:
    """Whether the next pair should run all the evals, which takes far longer than its slices do.

    The first does. So does one while the total is in doubt, or after slices whose trimmed rounds held much of the time.
    """
    total = _total(cell, threshold, RISK)
    if total is None or _in_doubt(total):
        return True
    base, head = cell.base.samples[-1].eval_s, cell.head.samples[-1].eval_s
    return math.log(sum(head) / sum(base)) - _log_ratio(base, head) > 2 * threshold


def _total(cell: Evidence, threshold: float, risk: float) -> Change | None:
    """The change in the total. Pairs stop measuring it once it is not in doubt, so it must then count as the same."""
    base, head = (np.array([s.total_s for s in side.samples if s.total_s]) for side in (cell.base, cell.head))
    if not (len(base) and len(head)):
        return None
    if not cell.paired:
        return _change(float(np.median(base)), *_unpaired(np.log(base), np.log(head), risk), threshold, 0.0)
    change = _change(float(np.median(base)), *_paired(np.log(head / base).tolist(), risk), threshold, 0.0)
    return change if _in_doubt(change) else replace(change, verdict="same", interval=None)


def _in_doubt(total: Change) -> bool:
    return not 1 - total.margin <= total.ratio <= 1 + total.margin / 2


def _times(cell: Evidence, threshold: float, risk: float) -> dict[str, Change]:
    base, head = cell.base.samples, cell.head.samples
    typical = {name: float(np.median(_medians(base, name))) for name in ("eval_s", "compile_s")}
    negligible_s = NEGLIGIBLE_SHARE * threshold * (typical["compile_s"] + cell.evals * typical["eval_s"])
    changes = {}
    for measure, name, count in (("run", "eval_s", cell.evals), ("compile", "compile_s", 1)):
        if cell.paired:
            logs = [_log_ratio(getattr(a, name), getattr(b, name)) for a, b in zip(base, head, strict=True)]
            estimate = _paired(logs, risk * MEASURES[measure])
        else:
            estimate = _unpaired(np.log(_medians(base, name)), np.log(_medians(head, name)), risk * MEASURES[measure])
        changes[measure] = _change(typical[name], *estimate, threshold, negligible_s / count)
    return changes


def _memory(cell: Evidence, threshold: float, risk: float) -> Change | None:
    """A stored run has one figure for all of a cell's processes, so there the plain ratio decides."""
    base, head = ([sample.peak_rss_bytes or 0 for sample in side.samples] for side in (cell.base, cell.head))
    if not (base and head and all(base) and all(head)):
        return None
    if cell.paired:
        estimate = _paired(np.log(np.divide(head, base)).tolist(), risk)
        return _change(float(np.median(base)), *estimate, threshold, NEGLIGIBLE_BYTES)
    return replace(_change(max(base), math.log(max(head) / max(base)), 0.0, threshold, NEGLIGIBLE_BYTES), interval=None)


def _medians(samples: Sequence[Sample], name: str) -> list[float]:
    """A clock's tick stands in for a time of 0, which has no logarithm."""
    return [max(1e-9, float(np.median(getattr(sample, name)))) for sample in samples]


def _log_ratio(base: Sequence[float], head: Sequence[float]) -> float:
    """The log of head's time over base's in one pair. Interrupted rounds are trimmed, as the total counts stalls."""
    turns = range(len(base) % 2, len(base), 2)
    rounds = [[0]] * (len(base) % 2) + [[k, k + 1] for k in turns]
    logs = sorted(math.log(sum(head[k] for k in ks) / sum(base[k] for k in ks)) for ks in rounds)
    cut = round(TRIMMED * len(logs))
    return float(np.mean(logs[cut : len(logs) - cut]))


def _paired(logs: Sequence[float], risk: float) -> tuple[float, float]:
    """The mean and the half-width of its interval, by Student's t."""
    return float(np.mean(logs)), _half_width(risk, logs) if len(logs) >= FEWEST_PAIRS else math.inf


def _unpaired(base: np.ndarray, head: np.ndarray, risk: float) -> tuple[float, float]:
    """The difference of the means and the half-width of its interval, by Welch's t."""
    return float(head.mean() - base.mean()), _half_width(risk, base, head)


def _half_width(risk: float, *samples: ArrayLike) -> float:
    from scipy import stats  # slow to import

    if all(np.ptp(sample) < 1e-12 for sample in samples):
        return 0.0
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # for one side that does not vary
        test = stats.ttest_ind(*samples, equal_var=False) if len(samples) == 2 else stats.ttest_1samp(*samples, 0.0)
    low, high = test.confidence_interval(1 - risk)
    return float(high - low) / 2


def _change(base: float, centre: float, half: float, threshold: float, negligible: float) -> Change:
    """`centre` and `half` are logarithms. `negligible` is in the unit of `base`."""
    low, ratio, high = (math.exp(min(700.0, centre + side)) for side in (-half, 0.0, half))
    margin = max(threshold, negligible / base)
    if low > 1 and ratio > 1 + margin:
        verdict = "slower"
    elif high < 1 and ratio < 1 - margin:
        verdict = "faster"
    else:
        verdict = "same" if 1 - margin <= low and high <= 1 + margin else "inconclusive"
    return Change(verdict, base, ratio, (low, high) if math.isfinite(half) else None, margin)
