"""Counting how often a function is traced."""

import contextlib
from unittest.mock import patch

from gradrace.function.arguments import Call


@contextlib.contextmanager
def traces():
    """A list with an entry for each trace that `value_and_grad` makes meanwhile."""
    made, real = [], Call.trace
    with patch.object(Call, "trace", lambda *args: made.append(None) or real(*args)):
        yield made
