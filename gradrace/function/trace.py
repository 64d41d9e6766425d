"""One trace of a function: its graph, the calls that it serves, and the check that it is the function."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gradrace._rust import Ranges
from gradrace.compiled import Compiled
from gradrace.function.agreement import Comparison
from gradrace.function.applying import traced
from gradrace.function.arguments import Call, Leaf, Rows
from gradrace.function.auxiliary import Aux
from gradrace.function.coverage import covering
from gradrace.function.interpreted import ranges
from gradrace.function.sharing import shared, twins
from gradrace.function.watch import Watch
from gradrace.graph import Graph

#: A function that draws random numbers is traced this many more times, as a draw may well repeat itself.
_RETRACES = 12

_VARIES = (
    "the function computes something else on each call, so no graph is the function: it uses a random draw, a clock, "
    "or state that it changes. Make that value outside and pass it in as an argument, or seed the generator inside "
    "the function. gr.trace takes a snapshot"
)
_FOREIGN = (
    "Values from pandas, np.matrix and masked arrays are traced as plain arrays, with no labels to align and no "
    "missing values to skip: convert them first, with .to_numpy() or np.asarray"
)
_INTEGERS = (
    "Integer data are traced as floats, which do not wrap round, have no bits, and are exact only up to 2**53: do that "
    "arithmetic before the call, convert with .astype(float), or name the argument in static="
)
_TYPES = (
    "Look for a test of a type, a dtype or an identity, an error that the function catches, an argument that it "
    "changes in place, or a library that treats an array of objects in another way"
)
_LISTS = ". A list or a tuple of numbers in a tree is traced as an array, which + and * do not join or repeat"


class Mismatch(TypeError):
    """The trace is not the function."""


class Trace:
    """`graph` is None if the function `may_fail` on these shapes, and did.

    A `thorough` trace is slower, and finds out which branches run, so that it needs no guards for the others.
    """

    def __init__(self, call: Call, rows: Rows, *, may_fail: bool, thorough: bool) -> None:
        function = call.function
        self._fn, self.watch = function.fn, Watch([function.fn, *call.objects()])
        self.aux = Aux() if function.has_aux else None
        self.graph: Graph | None = None
        self.compiled: Compiled | None = None
        #: Whether it has been compared with the function, and whether that was at a point with a finite value.
        self.checked = self.settled = False
        #: Whether it has values of pandas or the like, whose sums skip a NaN.
        self.foreign = False
        #: The arrays and trees that the function changes in place.
        self.changed: list[Leaf] = []
        self._outdated = False
        self._ranges: Ranges | None = None
        self._sorts: Any = call.sorts
        self._labels: list[Any] | None = None
        #: Whether tracing drew a random number. The first check finds out, from the states before it.
        self._drew, self._states = False, self.watch.random_states()
        try:
            with self.watch.running(), covering(thorough) as coverage:
                self.graph, self._notes, self.changed = traced(call, self._fn, rows, self.aux)
        except Exception:
            if may_fail:
                return
            raise
        if coverage:
            self.watch.narrow(coverage)
        notes, survey = self._notes, self.watch.survey
        self._ranges = ranges(self.graph, notes.limits) if notes.limits else None
        self._sorts = call.sorts if notes.sorts_matter else None
        self.compares_objects = survey.compares_objects
        #: The types for which it has been checked, if the function may ask for them.
        self._tried = [self._types(call)] if survey.tests_types or survey.compares_objects else []
        self.foreign = survey.has_pandas or any(kinds for param, kinds in call.foreign.items() if param not in rows)
        self.foreign |= notes.asks_for_nans
        self._labels = call.labels(rows) if notes.labels_matter or survey.has_pandas else None
        notes.limits = []

    def fits(self, call: Call, rows: Rows) -> bool:
        """Whether it still serves this call, which has its layout."""
        if self._outdated or (self._sorts is not None and self._sorts != call.sorts):
            return False
        if self._labels and not all(a.equals(b) for a, b in zip(self._labels, call.labels(rows), strict=True)):
            return False
        return self.watch.guards.hold() and (self.watch.own_guards is None or self._bears_own_changes(call, rows))

    @property
    def tests_types(self) -> bool:
        return bool(self._tried)

    @property
    def checks_numbers(self) -> bool:
        """Whether some data, or a NaN in the results, call for a comparison."""
        return self.foreign or bool(self._ranges)

    def doubts(self, data: Any) -> bool:
        """Whether `check` would compare a call with these data, although it has passed one of the same types."""
        if self._ranges and self._ranges.worst_row(data) is not None:
            return True
        return self._notes.asks_for_nans and bool(np.isnan(data).any())

    def _bears_own_changes(self, call: Call, rows: Rows) -> bool:
        """Someone else may have moved the function's counter, by calling it or by a reset. That seldom matters."""
        if not self.watch.own_guards or self.watch.own_guards.hold():
            return True
        if not self.settled or not self.watch.only_counters_moved() or 0 in call.lengths(rows):
            return False
        comparison = self._compare(call, rows, 0)
        self._outdated = comparison.untraced is None or comparison.difference() is not None
        return not self._outdated

    def check(self, call: Call, rows: Rows, data: Any) -> None:
        """Raise a Mismatch unless it is the function. After the first call, only a doubtful one takes any time."""
        if self.changed:
            self._check_sharing(call)
        if not self.settled and 0 not in call.lengths(rows):
            self._check_first(call, rows)
        if self._tried and self._types(call) not in self._tried and 0 not in call.lengths(rows):
            self._judge(self._compare(call, rows, 0), _TYPES)
            self._tried.append(self._types(call))
        if self._ranges and (row := self._ranges.worst_row(np.asarray(data))) is not None:
            every_row = range(max(filter(None, call.lengths(rows)), default=1))
            self._check_rows(call, rows, every_row if row < 0 else [row], _INTEGERS)
        if self._notes.asks_for_nans and (nans := np.isnan(data)).any():
            self._check_rows(call, rows, np.atleast_2d(nans).nonzero()[0][:1], _FOREIGN)

    def _check_rows(self, call: Call, rows: Rows, numbers: Iterable[int], advice: str) -> None:
        """Compare near each row, since a point such as 0 hides faults, and at it, where the call's branches run."""
        for row in numbers:
            self._judge(near := self._compare(call, rows, row), advice)
            if near.moved:
                self._judge(self._compare(call, rows, row, may_move=False), advice)

    def _types(self, call: Call) -> tuple[Any, ...]:
        """What `isinstance` and `is` can tell of the arrays."""
        flags = [call.given[leaf] for leaf in call.sorts if type(call.given[leaf]) is bool]
        return call.sorts, flags, self.compares_objects and twins(call.given)

    def _check_sharing(self, call: Call) -> None:
        outside = {id(spot.owner): spot.owner for spot in self.watch.survey.spots.values()}
        if (leaf := shared(call, self.changed, outside.values())) is not None:
            raise Mismatch(
                f"the function changes {call.label(leaf)} in place, and it shares memory with another argument, leaf "
                "or value that the function reads. A trace keeps those apart: pass a copy, or write `a = a + b` for "
                "`a += b`"
            )

    def check_nans(self, call: Call, rows: Rows, values: Any) -> None:
        """Raise a Mismatch if the graph gave a NaN among these values where the function skips it, as pandas does."""
        if (nans := np.isnan(values)).any():
            self._judge(self._compare(call, rows, int(nans.nonzero()[0][0]) if rows else 0), _FOREIGN)

    def _compare(self, call: Call, rows: Rows, row: int, may_move: bool = True) -> Comparison:
        assert self.graph is not None
        comparison = Comparison(self.graph, self._notes, self.aux, call, rows, row, may_move)
        with self.watch.running():
            comparison.run(self._fn)
        return comparison

    def _check_first(self, call: Call, rows: Rows) -> None:
        assert self.graph is not None
        comparison = Comparison(self.graph, self._notes, self.aux, call, rows, 0)
        telling = bool(np.isfinite(comparison.value).any())
        if self.checked and not telling:
            return
        before = self.watch.random_states()
        if states := self._states:
            self._drew, self._states = states != before, []
        with self.watch.running():
            comparison.run(self._fn)
        drew = self._drew if comparison.untraced is None else self.watch.random_states() != before
        doubtful = self.watch.unsteady and not comparison.identical
        for _ in range(_RETRACES if drew or self.watch.survey.unseeded else int(doubtful)):
            self._retrace(call, rows, comparison)
        integers = self._notes.sorts_matter and any(sort.kind != "f" for sort in call.sorts.values())
        try:
            self._judge(comparison, _FOREIGN if self.foreign else _INTEGERS if integers else _TYPES)
        except Mismatch:
            self._retrace(call, rows, comparison)
            raise
        self.checked, self.settled = True, telling

    def _retrace(self, call: Call, rows: Rows, comparison: Comparison) -> None:
        aux = self.aux and Aux()
        with self.watch.running():
            graph = traced(call, self._fn, rows, aux).graph
        if not comparison.is_rearranged(aux.whole if aux else graph):
            raise Mismatch(_VARIES) from None

    def _judge(self, comparison: Comparison, advice: str) -> None:
        if difference := comparison.difference():
            where = "near" if comparison.moved else "at"
            advice += _LISTS * comparison.has_lists
            raise Mismatch(f"the trace is not the function: {where} these arguments, {difference}. {advice}")
