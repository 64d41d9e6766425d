"""Every op is in every place that needs it. A failure names the file, and the ops that it lacks."""

import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import gradrace as gr
from gradrace import _rust
from gradrace.compiled import loader
from gradrace.conformance import oracle
from gradrace.graph.ops import ARITY
from gradrace.tracing import untraced

ROOT = Path(__file__).parent.parent
OPERATORS = {"add", "sub", "mul", "div", "pow", "neg", "abs", "lt", "le"}
#: The rules of the other ops are written into each engine's loop.
TABULAR = [op for op, arity in ARITY.items() if arity in (1, 2)]

#: For each file, how it states the op, and which ops it must.
PATTERNS = {
    "engines/_rules.py": (r"^def {op}_?\(", TABULAR),
    "c_engine/rules.h": (r"^(UNARY|BINARY)\(\s*{op}\b|\b{op}_rule\(", TABULAR),
    "rust_engine/src/maths/rules.rs": (r"Op::{Op}\b.*=>", TABULAR),
    "gradrace/tracing/functions.py": (r"^(def {op}\(|{op} = )", set(gr.OPS) - OPERATORS),
    "docs/tracing.md": (r"^\|.*`gr\.(\w+ )*{op}[ `]", set(gr.OPS) - OPERATORS),
}


def table(module, name="_RULES"):
    return getattr(import_module(f"gradrace.engines.{module}"), name)


#: For each file, the ops that it has.
TABLES = {
    "gradrace/__init__.py": lambda: {*gr.__all__, *OPERATORS},
    "gradrace/conformance/oracle.py": lambda: {*oracle.RULES, "softmax"},
    "gradrace/tracing/untraced.py": lambda: {*untraced._RULES, *dir(np)},
    "rust_engine/src/ir/op.rs": lambda: _rust.OPS,
    "engines/_dynamic/elementwise.py": lambda: table("numpy_dynamic", "_OPS"),
    "engines/_jax.py": lambda: table("_jax", "RULES"),
    "engines/_torch.py": lambda: table("_torch", "RULES"),
    "engines/autograd.py": lambda: table("autograd"),
    "engines/casadi.py": lambda: table("casadi", "_rules")(import_module("casadi").SX),
    "engines/drjit.py": lambda: table("drjit"),
    "engines/tensorflow.py": lambda: table("tensorflow"),
}


@pytest.mark.parametrize("file", [*PATTERNS, *TABLES])
def test_a_file_has_every_op(file):
    if file in TABLES:
        missing = sorted(set(gr.OPS).difference(TABLES[file]()))
    else:
        (pattern, ops), text = PATTERNS[file], (ROOT / file).read_text()
        missing = [op for op in ops if not re.search(pattern.format(op=op, Op=op.capitalize()), text, re.MULTILINE)]
    assert not missing, f"{file} lacks {', '.join(missing)}: see docs/contributing.md"


def test_each_op_keeps_the_code_that_graph_files_store():
    released = "add sub mul div pow maximum minimum lt le neg abs exp log log1p expm1 sqrt sin cos tanh erf erfc"
    released += " sigmoid softplus where sum dot logsumexp softmax"
    assert " ".join(gr.OPS).startswith(released), "a new op goes at the end of gradrace/graph/ops.py"


@pytest.mark.parametrize(
    ("engine", "module", "name"),
    [
        ("torch", "_torch", "RULES"),
        ("jax", "_jax", "RULES"),
        ("jax-jit", "_jax", "RULES"),
        ("jax-scan", "jax_scan", "_RULES"),
        ("casadi", "casadi", "_NAMESAKES"),
        ("numpy-dynamic", "numpy_dynamic", "_OPS"),
        *[(engine, engine, "_RULES") for engine in ("autograd", "drjit", "tensorflow")],
    ],
)
def test_an_adapter_without_a_rule_declines_the_graph(monkeypatch, engine, module, name):
    loader.set_up(loader.load(engine))
    monkeypatch.delitem(table(module, name), "cos")
    with pytest.raises(gr.Unsupported, match="no rule for the op 'cos'"):
        gr.compile(gr.trace(lambda x: gr.cos(x[0]), 1), engine)([1.0])


def test_a_key_error_inside_a_rule_is_not_a_missing_rule():
    with pytest.raises(KeyError, match="inside"):
        gr.trace(lambda x: -x[0], 1).interpret({"neg": lambda a: {}["inside"]}, [1.0])
