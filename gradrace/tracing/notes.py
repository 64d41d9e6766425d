"""What a trace tells beside its graph: on what else it depends, and what was refused on the way."""

import sys
from contextvars import ContextVar
from dataclasses import dataclass, field
from traceback import walk_tb

from gradrace._rust import Tape
from gradrace.libraries import is_library


@dataclass
class Notes:
    #: Whether the graph could differ if an argument changed between integer, boolean and float.
    sorts_matter: bool = False
    #: Whether the graph could differ if a pandas argument had other labels.
    labels_matter: bool = False
    #: Whether a traced value was a key. It then equals only itself, whatever its number.
    hashed: bool = False
    #: Whether pandas looked for NaNs among traced values, of which it finds none.
    asks_for_nans: bool = False
    #: Whether a call reached the tracer only through a wrapper that was put in a library.
    hooked: bool = False
    #: The coarsest rounding that the function asks for.
    epsilon: float = sys.float_info.epsilon
    #: The coarsest rounding of the plain arrays that it uses. numpy rounds a Python number that meets one to this.
    plain_epsilon: float = 0.0
    #: The index of each graph value that stands for an integer, and the range in which it behaves as that integer.
    limits: list[tuple[int, float, float]] = field(default_factory=list)
    refusals: list[TypeError] = field(default_factory=list)
    #: The tape that is being recorded. It is set only while the function runs.
    tape: Tape | None = None

    def caught(self) -> TypeError | None:
        """A refusal that reached the user's code. Libraries try `float` and `hash` on anything, and may go on."""
        for error in self.refusals:
            if not all(is_library(frame.f_globals) for frame, _ in walk_tb(error.__traceback__)):
                return error
        return None


ACTIVE: ContextVar[Notes | None] = ContextVar("notes", default=None)


def notes() -> Notes:
    """The notes of the trace that is running. Outside a trace they are new ones, which nobody reads."""
    return ACTIVE.get() or Notes()


def refused(message: str) -> TypeError:
    """The error for what cannot be traced. The trace fails even if the function catches it."""
    error = TypeError(message)
    notes().refusals.append(error)
    return error
