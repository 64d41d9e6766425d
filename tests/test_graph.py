"""A Graph is valid and immutable, and native code runs no other."""

import copy
import dataclasses
import pickle
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gradrace as gr
from gradrace import _rust
from gradrace.compiled import loader
from gradrace.conformance import drawn
from gradrace.graph.ops import ARITY, CORE_OPS, OPCODE

GRAPH = gr.trace(lambda x: gr.dot(x, [2.0, gr.exp(x[0])]), 2)  # values: x0 x1 2.0 exp dot

MALFORMED = [
    {"operands": [3, 0, 1, 2, 3]},
    {"operands": [0, 0, 1, 2, 4]},
    {"operands": [-1, 0, 1, 2, 3]},
    {"operands": [0, 0, 1, 2]},
    {"offsets": [0, 2, 5]},
    {"offsets": [0, 6, 5]},
    {"offsets": [1, 1, 5]},
    {"offsets": [0, 5]},
    {"offsets": []},
    {"opcodes": [200, 0]},
    {"opcodes": [gr.OPS.index("sum"), gr.OPS.index("where")]},
    {"opcodes": [gr.OPS.index("dot"), gr.OPS.index("dot")]},
    {"outputs": (5,)},
    {"outputs": (-1,)},
    {"n_inputs": 0},
]


@pytest.mark.parametrize(
    "change", [*MALFORMED, {"operands": [2**32, 0, 1, 2, 3]}, {"operands": [0.5, 0, 1, 2, 3]}, {"outputs": ()}]
)
def test_a_malformed_graph_cannot_be_built(change):
    with pytest.raises(ValueError, match="bad graph"):
        dataclasses.replace(GRAPH, **change)


def tampered(graph, change):
    forged = copy.copy(graph)
    for name, value in change.items():
        like = getattr(graph, name)
        object.__setattr__(forged, name, np.array(value, like.dtype) if isinstance(like, np.ndarray) else value)
    return forged


@pytest.mark.parametrize("engine", ["c", "c-codegen", "numba", "rust", "rust-tuned", "wasm"])
def test_native_engines_refuse_a_graph_that_went_round_the_checks(engine):
    module = loader.load(engine)
    for change in MALFORMED:
        with pytest.raises(ValueError, match="bad graph"):
            module.compile(tampered(GRAPH, change), dtype="float64", threads=1)
    with pytest.raises(ValueError, match="bad graph"):
        module.compile(SimpleNamespace(n_inputs=2), dtype="float64", threads=1)


@pytest.mark.parametrize("engine", ["c", "c-codegen", "numba", "rust", "rust-dyn", "rust-graph", "wasm"])
def test_native_engines_refuse_an_op_that_was_not_decomposed_for_them(engine):
    for op in (np.tan, np.arcsinh):
        with pytest.raises(ValueError, match="bad graph"):
            loader.load(engine).compile(gr.trace(lambda x, op=op: op(x[0]), 1), dtype="float64", threads=1)


def is_well_formed(graph, opcodes, offsets, operands):
    """The rules of docs/graph-file.md, stated again."""
    n_values = graph.n_inputs + len(graph.constants)
    if len(offsets) != len(opcodes) + 1 or (offsets[0], offsets[-1]) != (0, len(operands)):
        return False
    for code, start, end in zip(opcodes, offsets, offsets[1:], strict=False):
        op, n = gr.OPS[code] if code < len(gr.OPS) else None, end - start
        if not op or n < 1 or n != (ARITY[op] or n) or (op.endswith("dot") and n % 2) or end > len(operands):
            return False
        if max(operands[start:end]) >= n_values:
            return False
        n_values += n if op == "softmax" else 1
    return graph.outputs[0] < n_values


@given(seed=st.integers(0, 99), field=st.sampled_from(["opcodes", "offsets", "operands"]), data=st.data())
def test_just_the_malformed_graphs_are_refused(seed, field, data):
    graph = drawn.draw(Random(seed), max_ops=20).graph
    arrays = {name: getattr(graph, name).tolist() for name in ("opcodes", "offsets", "operands")}
    numbers = arrays[field] = arrays[field] or [0]
    numbers[data.draw(st.integers(0, len(numbers) - 1))] = data.draw(st.integers(0, 40))
    if is_well_formed(graph, **arrays):
        assert len(dataclasses.replace(graph, **arrays)) == len(graph)
        return
    with pytest.raises(ValueError, match="bad graph"):
        dataclasses.replace(graph, **arrays)
    with pytest.raises(ValueError, match="bad graph"):
        _rust.plain(tampered(graph, arrays), "float64", 1)


def test_rust_numbers_the_ops_as_python_does():
    assert _rust.OPS.items() <= OPCODE.items() and _rust.OPS.keys() >= set(CORE_OPS)


@pytest.mark.parametrize("graph", [GRAPH, pickle.loads(pickle.dumps(GRAPH)), copy.deepcopy(GRAPH)])
def test_a_graph_is_immutable(graph):
    assert graph == GRAPH and hash(graph) == hash(GRAPH)
    with pytest.raises(AttributeError):
        graph.n_inputs = 3
    for array in (graph.opcodes, graph.offsets, graph.operands, graph.constants, graph.results):
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.setflags(write=True)


def test_interpret_passes_constants_as_floats():
    rules = {"exp": "exp({})".format, "dot": lambda *args: f"dot{args}"}
    assert GRAPH.interpret(rules, "ab") == "dot('a', 'b', 2.0, 'exp(a)')"
    with pytest.raises(ValueError, match="2 inputs"):
        GRAPH.interpret(rules, "abc")


@pytest.fixture(scope="module")
def deep():
    def fn(x):
        y = x[0]
        for _ in range(1_000_000):
            y = y + x[1]
        return y

    return gr.trace(fn, 2)


@pytest.mark.parametrize("engine", ["python-naive", "python-indexed", "numba", "c", "rust", "rust-tuned"])
def test_a_chain_a_million_deep_needs_no_recursion(deep, engine):
    value, grad = gr.compile(deep, engine)([1.0, 0.5])
    assert (value, grad.tolist()) == (500_001.0, [1.0, 1e6])
