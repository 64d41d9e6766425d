"""Noticing that something which a traced function reads from outside its arguments has changed."""

import pickle
import random
import sys
import weakref
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from gradrace._rust import Guards
from gradrace.function.coverage import Coverage
from gradrace.function.survey import Spot
from gradrace.function.survey import survey as make_survey

#: The watches of functions that change some location themselves.
_RESTLESS: weakref.WeakValueDictionary[int, "Watch"] = weakref.WeakValueDictionary()


class Watch:
    """Guards on every location that the function and its static values may read.

    A function may change some of them itself: it counts its calls, logs, or fills a cache. Those *own* locations are
    guarded apart. What any function does to them while it is being traced or checked is no change.
    """

    def __init__(self, roots: Sequence[Any]) -> None:
        self._roots = roots
        self._own: set[Hashable] = set()
        #: The locations that the last run changed. After a second run, those are the ones that every run changes.
        self._restless: set[Hashable] = set()
        #: The restless locations that may hold settings too, as a list of which a run writes only a part.
        self._shared: set[Hashable] = set()
        #: The owners of the own locations, whose addresses are in their keys.
        self._owners: list[Any] = []
        self._libraries: set[str] = set()
        self.coverage: Coverage = {}
        self._look()

    def narrow(self, coverage: Coverage) -> None:
        """Stop guarding what only code that did not run reads."""
        self.coverage = coverage
        self._look()

    def _look(self) -> None:
        survey = make_survey(self._roots, self._own, self.coverage, self._libraries)
        self._keys = [key for key in survey.spots if key not in survey.changing]
        self._own_keys = [key for key in survey.spots if key in survey.changing]
        self.survey, self.guards = survey, Guards([survey.spots[key] for key in self._keys])
        #: Whether it keeps so much of the user's memory alive that it should go once it is out of date.
        self.heavy = sum(spot.owner.nbytes for spot in survey.spots.values() if spot.kind == "numbers") > 2**18
        self._accept()
        if self._own_keys:
            _RESTLESS[id(self)] = self

    def _accept(self) -> None:
        self.own_guards = Guards([self.survey.spots[key] for key in self._own_keys]) if self._own_keys else None

    def _broken_own(self) -> set[Hashable]:
        return {self._own_keys[k] for k in self.own_guards.broken()} if self.own_guards else set()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run the function in this block. The locations that change meanwhile become its own."""
        others = [watch for ref in _RESTLESS.valuerefs() if (watch := ref()) and watch is not self]
        others = [watch for watch in others if not watch._broken_own()]
        lengths = {key: len(spot.owner) for key, spot in self.survey.spots.items() if _is_a_list(spot)}
        try:
            yield
        finally:
            self._restless = {self._keys[k] for k in self.guards.broken()} | self._broken_own()
            if self._restless:
                self._owners += [self.survey.spots[key].owner for key in self._restless - self._own]
                self._own |= self._restless
                self._shared = {key for key in self._restless if _is_shared(self.survey.spots[key], lengths.get(key))}
                self._look()
            for watch in others:
                if watch._broken_own():
                    watch._accept()

    def only_counters_moved(self) -> bool:
        """Whether each changed own location is a counter, a log or a scratch value, which every run changes."""
        return self._broken_own() <= self._restless - self._shared

    @property
    def unsteady(self) -> bool:
        """Whether the next run could read other numbers than the last did, with nobody changing anything."""
        return self.survey.clock or bool(self._restless)

    def random_states(self) -> list[Any]:
        """The state of each generator in reach, which a draw changes. The two global ones need no pickling."""
        numpys = _flat(_state(shared)) if (shared := sys.modules.get("numpy.random")) else None
        return [random.getstate(), numpys, *(pickle.dumps(_state(generator)) for generator in self.survey.generators)]


def _is_a_list(spot: Spot) -> bool:
    return spot.kind == "members" and type(spot.owner) in (list, deque)


def _is_shared(spot: Spot, length: int | None) -> bool:
    """Whether a location that a run has changed is a list or an array of which it wrote only a part. A log grows."""
    return spot.owner.size > 1 if spot.kind == "numbers" else _is_a_list(spot) and 1 < len(spot.owner) == length


def _flat(state: Any) -> Any:
    if isinstance(state, dict):
        return [*map(_flat, state.values())]
    return state.tobytes() if isinstance(state, np.ndarray) else state


def _state(generator: Any) -> Any:
    if isinstance(generator, random.SystemRandom):
        return generator.random()
    if tell := getattr(generator, "getstate", None):
        return tell()
    if tell := getattr(generator, "get_state", None):
        return tell(legacy=False)
    return getattr(generator, "bit_generator", generator).state
