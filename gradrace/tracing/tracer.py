"""Run a function on traced inputs, and keep what it did."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradrace._rust import Tape
from gradrace.graph import Graph, checked_count
from gradrace.tracing.advice import INDEX_ADVICE, PLAIN_ARRAY_ADVICE
from gradrace.tracing.array import TracedArray
from gradrace.tracing.var import SCALARS

#: numpy and scipy raise these without asking the traced value, so they are recognised by their words.
_ADVICE = {
    "valid indices": INDEX_ADVICE,
    "arrays used as indices": INDEX_ADVICE,
    "loop of ufunc does not support": PLAIN_ARRAY_ADVICE,
    "not supported for the input types": PLAIN_ARRAY_ADVICE,
    "object has no attribute 'logaddexp'": PLAIN_ARRAY_ADVICE,
    "dtype('O') to dtype('int": INDEX_ADVICE,
    "no supported conversion for types": "a sparse matrix cannot multiply traced values: use A.toarray() @ x",
    "object arrays are not supported": "scipy.linalg cannot take traced values: use np.linalg.inv(A) @ x or loops",
}


def trace(fn: Callable[..., Any], n_inputs: int, n_data: int = 0) -> Graph:
    """The Graph of `fn(x)`, or of `fn(x, data)` if there are data. Both are 1-D arrays of traced values.

    `fn` runs once, and returns a scalar or an array. What cannot be traced, such as a branch on a traced value,
    raises a TypeError.
    """
    n_inputs, n_data = checked_count("n_inputs", n_inputs), checked_count("n_data", n_data)
    tape = Tape(n_inputs + n_data)
    given = np.fromiter(tape.inputs(), object, n_inputs + n_data).view(TracedArray)
    try:
        returned = fn(given[:n_inputs], given[n_inputs:]) if n_data else fn(given)
    except (IndexError, TypeError, ValueError, AttributeError) as error:
        for words, advice in _ADVICE.items():
            if words in str(error):
                raise TypeError(f"{advice} (the error was: {error})") from error
        raise
    shape, scalars = _flattened(returned)
    constants, opcodes, offsets, operands, outputs = tape.graph(scalars)
    return Graph(
        n_inputs=n_inputs,
        n_data=n_data,
        constants=constants,
        opcodes=opcodes,
        offsets=offsets,
        operands=operands,
        outputs=tuple(outputs),
        output_shape=shape,
    )


def _flattened(returned: Any) -> tuple[tuple[int, ...], list[Any]]:
    if isinstance(returned, SCALARS):
        return (), [returned]
    array = np.asarray(returned, object)
    if not array.size:
        raise ValueError(f"the function must return at least one value, not shape {array.shape}")
    scalars = [item.item() if isinstance(item, np.ndarray) and not item.ndim else item for item in array.flat]
    for item in scalars:
        if isinstance(item, np.ndarray | list | tuple):
            raise ValueError("the function must return one array, not several of different shapes: join them")
        if not isinstance(item, SCALARS):
            raise TypeError(f"the function must return a traced value or a number, not {type(item).__name__}")
    return array.shape, scalars
