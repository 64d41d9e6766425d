"""Which arrays of a call have a row for each point of a batch, or for each term of a sum."""

from collections.abc import Callable

from gradrace.function.arguments import Call, Leaf, param_of
from gradrace.function.names import Names, parts
from gradrace.graph import Graph


def _named(call: Call, rows: Names) -> set[Leaf]:
    """The arrays that `rows=` names. Naming a part of the data leaves out its scalars, unless it has nothing else."""
    by_row: set[Leaf] = set()
    for param, paths in parts(call.function.fn, rows, "rows").items():
        for path, name in paths.items():
            leaves = call.under(param, path)
            if path and not leaves and param in call.given:
                raise ValueError(f"rows= names {name!r}, and the argument has no such array")
            by_row.update([leaf for leaf in leaves if param_of(leaf) == 0 or call.arrays[leaf].ndim] or leaves)
    if not by_row:
        raise ValueError("rows= must name the first argument or some data")
    return by_row


def of_batch(call: Call, names: Names | None, traced: Callable[[set[Leaf]], Graph | None]) -> set[Leaf]:
    """Which arrays of a batch have a row for each point. Earlier calls have no say in it."""
    if names is not None:
        return _named(call, names)
    inputs, data = set(call.inputs), set() if call.patterns else _data_arrays(call)
    if not inputs and not data:
        raise ValueError("a batch needs an array with a row for each point")
    readings = [inputs, inputs | data, data] if inputs and data else [inputs | data]
    possible = [rows for rows in readings if len(lengths := call.lengths(rows)) == 1 and None not in lengths]
    if len(possible) < 2:
        return (possible or readings)[0]
    # Broadcasting lets many functions take all of X for one point. That counts only if X looks like a row of data.
    like_a_row = {call.shape(leaf, data) for leaf in data} & {call.shape(leaf, ()) for leaf in inputs}
    scalar: list[set[Leaf]] = []
    arrays: list[set[Leaf]] = []
    for rows in possible:
        if rows != data or like_a_row or not scalar:
            graph = traced(rows)
            if graph is not None:
                (arrays if graph.output_shape else scalar).append(rows)
    if len(scalar) > 1:
        choices = " or ".join(f"rows={sorted({*map(param_of, rows)}, key=str)}" for rows in reversed(scalar))
        raise ValueError(
            f"an argument could have a row for each point, or be the same for all: say which with {choices}"
        )
    return (scalar or arrays or possible)[0]


def of_sum(call: Call, rows: Names | None) -> set[Leaf]:
    """The arrays that have a row for each term of a sum."""
    by_row = _data_arrays(call) if rows is None else _named(call, rows)
    if not by_row.isdisjoint(call.inputs) or not by_row:
        raise ValueError("a sum needs data with a row for each example, and one first argument for all")
    return by_row


def _data_arrays(call: Call) -> set[Leaf]:
    return {leaf for leaf, array in call.arrays.items() if param_of(leaf) != 0 and array.ndim}
