"""The traces that a function keeps, within a bound on their memory."""

from collections import OrderedDict
from contextlib import suppress

from gradrace.compiled import Compiled
from gradrace.function.arguments import Call, Layout, Rows
from gradrace.function.trace import Trace
from gradrace.graph import Graph

#: How many leaves, ops and operands the graphs may have in all. Each counts as at least `LEAST`.
CAPACITY, LEAST = 2**24, 2**13
#: How many traces one layout keeps, for a setting that takes a few values in turn.
VERSIONS = 4


class Cache:
    """It takes no lock, so threads may each trace a new layout, and a fork finds none held."""

    def __init__(self) -> None:
        #: The layout that was used last comes last, and its newest trace first.
        self._traces: OrderedDict[Layout, tuple[Trace, ...]] = OrderedDict()
        self._weights: dict[Layout, int] = {}

    def find(self, layout: Layout, call: Call, rows: Rows) -> Trace | None:
        traces = self._traces.get(layout, ())
        for trace in traces:
            if trace.fits(call, rows):
                try:  # noqa: SIM105  (`suppress` would take a tenth of a small call)
                    self._traces.move_to_end(layout)
                except KeyError:  # another thread has dropped it
                    pass
                if trace is not traces[0]:
                    self._put(layout, [trace, *(other for other in traces if other is not trace)])
                return trace
        return None

    def add(self, layout: Layout, trace: Trace) -> None:
        for other, traces in list(self._traces.items()):
            if any(old.watch.heavy for old in traces):
                self._put(other, [old for old in traces if not old.watch.heavy or old.watch.guards.may_hold()])
        self._put(layout, [trace, *self._traces.get(layout, ())][:VERSIONS])
        with suppress(KeyError):
            self._traces.move_to_end(layout)
            while len(self._traces) > 1 and sum(list(self._weights.values())) > CAPACITY:
                self._weights.pop(self._traces.popitem(last=False)[0])

    def drop(self, layout: Layout, trace: Trace) -> None:
        self._put(layout, [other for other in self._traces.get(layout, ()) if other is not trace])

    def compiled(self, layout: Layout, graph: Graph) -> Compiled | None:
        """An equal graph's compiled form. A change that the function does not really read leaves its graph equal."""
        return next((old.compiled for old in self._traces.get(layout, ()) if old.compiled and old.graph == graph), None)

    def traces_in_vain(self, layout: Layout) -> bool:
        """Whether a layout's last two traces gave one graph, and no `thorough` trace has yet narrowed the guards."""
        traces = self._traces.get(layout, ())
        alike = len(traces) > 1 and traces[0].graph is not None and traces[0].graph == traces[1].graph
        return alike and not any(trace.watch.coverage for trace in traces)

    def _put(self, layout: Layout, traces: list[Trace]) -> None:
        if traces:
            self._traces[layout], self._weights[layout] = tuple(traces), sum(map(_weight, traces))
        else:
            self._traces.pop(layout, None)
            self._weights.pop(layout, None)


def _weight(trace: Trace) -> int:
    size = 0
    if (graph := trace.graph) is not None:
        size = graph.n_inputs + graph.n_data + len(graph.constants) + len(graph.opcodes) + len(graph.operands)
    return max(size + 8 * len(trace.watch.survey.spots), LEAST)
