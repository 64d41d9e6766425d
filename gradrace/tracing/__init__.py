"""From a Python function to a Graph. The tracer records; it holds no calculus and does not optimise.

Start with `tracer.py`, which runs the function, and `array.py`, which has the primitives and defines the terms.
"""

from gradrace.tracing import dispatch, least_squares, linalg  # noqa: F401  (they register numpy's functions)
