"""The op table, and the views of it that engines and the tracer use."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from gradrace.graph.core_ops import CORE
from gradrace.graph.entry import Op
from gradrace.graph.further import FURTHER

TABLE: dict[str, Op] = {op.name: op for op in sorted(CORE + FURTHER, key=lambda op: op.code)}

#: Every op's name, by its opcode.
OPS: tuple[str, ...] = tuple(TABLE)
#: An engine gets these, and the others only if it names them in its `EXTRA_OPS`.
CORE_OPS: tuple[str, ...] = tuple(op.name for op in CORE)
OPCODE: dict[str, int] = {name: op.code for name, op in TABLE.items()}
#: Operands per op, or None for one or more.
ARITY: dict[str, int | None] = {name: op.arity for name, op in TABLE.items()}

DTYPES = ("float64", "float32")


def further_ops(opcodes: NDArray[np.uint8], but: Collection[str] = ()) -> list[str]:
    """The names of the ops among these opcodes that are neither core ops nor in `but`."""
    codes = opcodes.tobytes()
    return [op.name for op in FURTHER if op.name not in but and op.code in codes]
