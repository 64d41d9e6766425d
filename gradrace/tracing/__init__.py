"""From a Python function to a Graph. The tracer records; it holds no calculus and does not optimise."""

from gradrace.tracing import dispatch  # noqa: F401  (importing it gives Var and TracedArray their numpy methods)
