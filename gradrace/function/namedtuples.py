"""A namedtuple of numbers converts to an array, and stays one unless the function asks for its fields."""

from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from gradrace.function.applying import traced
from gradrace.function.arguments import Call
from gradrace.function.watch import Watch


class Namedtuples:
    """Decides which classes of namedtuple one function takes as trees. Those are its *records*."""

    def __init__(self, fn: Callable[..., Any], records: set[type]) -> None:
        self._fn, self._records = fn, records
        #: The guards of a trace that took them as arrays. While those hold, the function is as it was.
        self._as_arrays: WeakValueDictionary[Hashable, Watch] = WeakValueDictionary()

    def served(self, call: Call, watch: Watch) -> None:
        self._as_arrays[_key(call)] = watch

    def finds_records(self, call: Call) -> bool:
        """Add to the records any that the call has as arrays and the function reads by field. True if it adds any."""
        if (watch := self._as_arrays.get(_key(call))) and watch.guards.hold():
            return False
        survey = (watch := Watch([self._fn, *call.objects()])).survey
        read = {kind: survey.may_read({*dir(kind)} - {*dir(tuple)}) for kind in call.namedtuples}
        # An array has its own `T`, `shape` and `mean`. Any other name may be that of another object's attribute.
        records = {kind for kind, names in read.items() if any(hasattr(np.ndarray, name) for name in names)}
        if not records and any(read.values()):
            try:
                with watch.running():
                    traced(call, self._fn, ())
            except Exception:
                records = {kind for kind, names in read.items() if names}
        self._records |= records
        return bool(records)


def _key(call: Call) -> Hashable:
    return frozenset(call.namedtuples), *call.keys.items(), *call.trees
