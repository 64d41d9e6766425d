"""Graphs in the crate's interpreter, which needs no compile and gives only values, in float64."""

from dataclasses import replace

from gradrace._rust import OPS, Ranges, Rerun
from gradrace.graph import Graph
from gradrace.graph.transforms import decompose

_KNOWN = OPS.keys() - {"safe_dot"}


def rerun(graph: Graph) -> Rerun:
    return Rerun(decompose(graph, "float64", _KNOWN, roughly=True))


def ranges(graph: Graph, limits: list[tuple[int, float, float]]) -> Ranges:
    """Each limit is a value's number, its least and its most. The values become outputs, which `decompose` tracks."""
    numbers, least, most = zip(*limits, strict=True)
    graph = decompose(replace(graph, outputs=numbers, output_shape=()), "float64", _KNOWN)
    return Ranges(graph, list(zip(graph.outputs, least, most, strict=True)))
