"""From a call to the trace that serves it: one in the cache, a new one, or a part of the trace that is running."""

from collections.abc import Callable
from contextlib import suppress
from functools import update_wrapper
from typing import Any

import numpy as np

from gradrace._rust import AnotherTrace, Repeat, Repeating
from gradrace.compiled import Compiled, compile, loader
from gradrace.compiled.backend import Floats
from gradrace.function.arguments import Call, Function, Layout, Rows
from gradrace.function.inner import InnerTrace, has_traced
from gradrace.function.namedtuples import Namedtuples
from gradrace.function.names import Names, listed, parts
from gradrace.function.repeats import KINDS, RARELY, Products, repeat
from gradrace.function.statics import Statics
from gradrace.function.trace import Mismatch, Trace
from gradrace.function.trace_cache import Cache
from gradrace.graph import Graph
from gradrace.tracing.nesting import TRACED, nests
from gradrace.tracing.notes import notes


class Serving(Repeating):
    """The base of `ValueAndGrad`, which has its traces and its plain call."""

    def __init__(
        self,
        fn: Callable[..., Any],
        static: Names,
        engine: loader.Chosen,
        dtype: str,
        threads: int,
        has_aux: bool = False,  # a pickle need not have it
    ) -> None:
        self._given, self._static, self._settings = fn, listed(static), (engine, dtype, threads)
        self._fn = fn = fn.__func__ if isinstance(fn, classmethod) else fn
        update_wrapper(self, fn, updated=())
        self._statics = Statics(parts(fn, self._static, "static"))
        if 0 in self._statics.params:
            raise ValueError("the first argument is the one that is differentiated, so it cannot be static")
        self._function = Function(fn, np.dtype(dtype), self._statics, has_aux, set())
        self._cache, self._namedtuples = Cache(), Namedtuples(fn, self._function.records)
        #: The kinds of call that native code takes. `_served` counts the other calls of each trace and method.
        self._known: tuple[Repeat, ...] = ()
        self._products: Any = Products()
        self._served: dict[tuple[Trace | InnerTrace, str], int] = {}
        #: An engine that is an object may be redefined. This is the `compile` that made what is in the cache.
        self._compiler = None if isinstance(engine, str) else engine.engine.compile

    @nests
    def _call_in_full(self, x: Any, /, *args: Any, **named: Any) -> tuple[float, Any]:
        """Serve a call that the native base class, `Repeating`, has not found among the `_known`."""
        call = self._call(x, args, named)
        value, grad, trace = self._run(call, (), Compiled.__call__)
        if self._is_due(trace, "call") and (new := repeat(call, trace)):
            self._known = new, *self._known[: KINDS - 1]
        return value, call.like_x(grad)

    def _is_due(self, trace: Trace | InnerTrace, method: str) -> bool:
        """Counts a call that was served in full, and tells whether to make it a `Repeat`."""
        self._served[trace, method] = count = self._served.get((trace, method), 0) + 1
        return (count - 1) % RARELY == 0 and self._compiler is None and isinstance(trace, Trace)

    def _forget(self) -> None:
        """Drop the shortcuts when the cache changes, so that they keep no trace alive and it sees which are in use."""
        self._known, self._products, self._served = (), Products(), {}

    def _in_a_trace(self, plain: Callable[..., Any], inner: Callable[..., Any], args: Any, named: Any) -> Any:
        """A call that has nothing of the running trace, in its arguments or its closure, gives numbers."""
        if not has_traced((args, named)):
            with suppress(AnotherTrace):
                return plain(self, *args, **named)
        engine, dtype, threads = self._settings
        notes().epsilon = max(notes().epsilon, float(np.finfo(dtype).eps))
        twin = type(self)(self._fn, self._static, engine, TRACED.name, threads, self._function.has_aux)
        twin._function.records.update(self._function.records)
        return inner(twin, *args, **named)

    def _call(self, x: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Call:
        if not isinstance(given := self._settings[0], str) and given.engine.compile != self._compiler:
            self._cache, self._compiler = Cache(), given.engine.compile
        call = Call(self._function, x, args, named)
        return self._call(x, args, named) if call.namedtuples and self._namedtuples.finds_records(call) else call

    def _run(self, call: Call, rows: Rows, method: Callable[[Compiled, Floats, Floats], tuple[Any, Any]]) -> Any:
        """The values and the derivatives that the method gives, and the trace."""
        point, data = call.flat(rows)
        trace, compiled = self._compiled(call, rows, data)
        values, slopes = method(compiled, point, data)
        if trace.foreign:
            trace.check_nans(call, rows, values)
        if aux := trace.aux:
            if aux.graph is not None and aux.compiled is None:
                aux.compiled = compile(aux.graph, *self._settings)
            numbers = aux.values(point, data)
            if trace.foreign:
                trace.check_nans(call, rows, numbers)
            values = values, aux.tree(numbers)
        return values, slopes, trace

    def _slopes(self, call: Call, rows: Rows, method: Callable[[Compiled, Floats, Floats], Any]) -> Any:
        """As `_run`, for a method that gives only derivatives."""
        point, data = call.flat(rows)
        return method(self._trusted(call, rows, point, data)[1], point, data)

    def _trusted(self, call: Call, rows: Rows, point: Floats, data: Any) -> tuple[Any, Compiled]:
        """As `_compiled`, but it checks for NaNs now, for a caller that will have no values to check, such as a fit."""
        trace, compiled = self._compiled(call, rows, data)
        if trace.foreign:
            trace.check_nans(call, rows, (compiled.batch_value if rows else compiled.value)(point, data))
        return trace, compiled

    def _compiled(self, call: Call, rows: Rows, data: Floats) -> tuple[Any, Compiled]:
        """The `Trace` or `InnerTrace`, and what runs it."""
        if call.dtype is TRACED:
            return (inner := InnerTrace(call, rows)), inner.compiled
        trace, graph = self._checked(call, rows, data)
        if trace.compiled is None:
            trace.compiled = self._cache.compiled(call.layout(rows), graph) or compile(graph, *self._settings)
        return trace, trace.compiled

    def _checked(self, call: Call, rows: Rows, data: Floats) -> tuple[Trace, Graph]:
        layout, trace = self._traced(call, rows)
        assert trace.graph is not None
        try:
            trace.check(call, rows, data)
        except Mismatch:
            if not trace.checked:
                self._cache.drop(layout, trace)
                self._forget()
            raise
        return trace, trace.graph

    def _traced(self, call: Call, rows: Rows, may_fail: bool = False) -> tuple[Layout, Trace]:
        layout = call.layout(rows)
        if not (trace := self._cache.find(layout, call, rows)) or not (may_fail or trace.graph is not None):
            trace = Trace(call, rows, may_fail=may_fail, thorough=self._cache.traces_in_vain(layout))
            if changed := {leaf for leaf, key in call.keys.items() if self._statics.key(leaf, call.given[leaf]) != key}:
                self._statics.changing |= changed
                call.keys.update({leaf: self._statics.key(leaf, call.given[leaf]) for leaf in changed})
                return self._traced(call, rows, may_fail)
            self._cache.add(layout, trace)
            self._forget()
        if call.namedtuples:
            self._namedtuples.served(call, trace.watch)
        return layout, trace
