"""From a Python function to a Graph. The tracer records; it holds no calculus and does not optimise."""

from gradrace.tracing import dispatch, linalg  # noqa: F401  (they give Var and TracedArray numpy's functions)
