"""Counting how often a function is traced."""

import contextlib
from unittest.mock import patch

from gradrace.function import applying


@contextlib.contextmanager
def traces():
    """A list with an entry for each trace that `value_and_grad` makes meanwhile."""
    made, real = [], applying.trace_with_notes
    with patch.object(applying, "trace_with_notes", lambda *args: made.append(None) or real(*args)):
        yield made
