"""From a Python function to a Graph. The tracer records; it holds no calculus and does not optimise."""

from gradrace.tracing import dispatch, least_squares, linalg  # noqa: F401  (they register numpy's functions)
