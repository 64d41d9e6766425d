"""What the engines and the drawn programs owe to the op table. test_conformance.py runs each op on each engine."""

from importlib import import_module

import numpy as np
import pytest

import gradrace as gr
from gradrace.compiled import loader
from gradrace.conformance import steps
from gradrace.graph.ops import CORE_OPS, TABLE

#: Each engine that has a table of rules, with the table's module and name.
TABLES = {
    "torch": ("_torch", "RULES"),
    "jax": ("_jax", "RULES"),
    "jax-jit": ("_jax", "RULES"),
    "jax-scan": ("jax_scan", "_RULES"),
    "casadi": ("casadi", "_CODES"),
    "numpy-dynamic": ("numpy_dynamic", "_OPS"),
    **{engine: (engine, "_RULES") for engine in ("autograd", "drjit", "tensorflow")},
}


def test_each_op_keeps_the_code_that_graph_files_store():
    released = "add sub mul div pow maximum minimum lt le neg abs exp log log1p expm1 sqrt sin cos tanh erf erfc"
    released += " sigmoid softplus where sum dot logsumexp softmax"
    assert " ".join(gr.OPS).startswith(released), "a new op takes the next code"


@pytest.mark.parametrize(
    "op", [op for op in TABLE.values() if op.function and op.decomposition], ids=lambda op: op.name
)
def test_a_further_op_is_in_the_drawn_programs(op):
    call = op.function.replace("numpy.", "np.") + "("
    assert any(call in template for _, template in steps.SMOOTH + steps.KINKED)


@pytest.mark.parametrize("engine", loader.builtin_names())
def test_an_engine_names_only_further_ops(engine):
    assert set(getattr(loader.load(engine), "EXTRA_OPS", ())) <= set(gr.OPS).difference(CORE_OPS)


@pytest.mark.parametrize("engine", loader.builtin_names())
def test_floor_is_exact(engine):
    x = np.array([-0.0, 0.0, -1e-300, 0.5, 2.0**52 - 0.5, 0.5 - 2.0**52, 1e300, np.inf, -np.inf])
    values, grads = gr.compile(gr.trace(lambda x: np.floor(x[0]), 1), engine).batch(x[:, None])
    assert values.tobytes() == np.floor(x).tobytes() and not grads.any()


@pytest.mark.parametrize("engine", TABLES)
def test_an_adapter_without_a_rule_declines_the_graph(monkeypatch, engine):
    module, name = TABLES[engine]
    loader.set_up(loader.load(engine))
    monkeypatch.delitem(getattr(import_module(f"gradrace.engines.{module}"), name), "cos")
    with pytest.raises(gr.Unsupported, match="no rule for the op 'cos'"):
        gr.compile(gr.trace(lambda x: gr.cos(x[0]), 1), engine)([1.0])


def test_a_key_error_inside_a_rule_is_not_a_missing_rule():
    with pytest.raises(KeyError, match="inside"):
        gr.trace(lambda x: -x[0], 1).interpret({"neg": lambda a: {}["inside"]}, [1.0])
