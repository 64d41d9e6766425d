"""`c-codegen` and `casadi` give the same answers with tcc as without, and say which they used."""

import gc
import os
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import gradrace as gr
from gradrace.compiled import loader
from gradrace.engines import _tcc, c_codegen
from gradrace.graph.ops import ARITY, CORE_OPS, DTYPES
from gradrace.scenarios import SCENARIOS

needs_tcc = pytest.mark.skipif(not shutil.which("tcc") or os.uname().machine != "x86_64", reason="tcc is not installed")

ODD = [0.0, -0.0, 1.0, -0.3, 2.0, 1e-20, 5e-324, 50.0, -800.0, 1e30, np.inf, -np.inf, np.nan]
LARGE = SCENARIOS["random"].build(200, 0).trace()


@pytest.fixture(autouse=True)
def _no_cc(monkeypatch):
    monkeypatch.delenv("CC", raising=False)


def each_op(ops):
    """A graph with an output for each op on inputs of its own, and on each odd constant. Then rows of its inputs."""
    n_inputs = 4 * len(ops) + 1
    steps = [(op, range(4 * k, 4 * k + (ARITY[op] or 4))) for k, op in enumerate(ops)]
    steps += [(op, [n_inputs - 1, n_inputs + k]) for op in ("add", "lt", "pow") for k in range(len(ODD))]
    first, count = n_inputs + len(ODD), sum(4 if op == "softmax" else 1 for op, _ in steps)
    graph = gr.Graph(
        n_inputs=n_inputs,
        constants=ODD,
        opcodes=[gr.OPS.index(op) for op, _ in steps],
        offsets=np.cumsum([0, *(len(args) for _, args in steps)]),
        operands=[arg for _, args in steps for arg in args],
        outputs=range(first, first + count),
        output_shape=(count,),
    )
    return graph, [np.resize([a, b, 0.7, b], n_inputs) for a, b in product(ODD, ODD)]


def assert_same(f, g, points):
    for x in points:
        seeds = np.ones(len(f.value(x)))
        np.testing.assert_equal(*(np.concatenate(one.vjp(x, seeds)) for one in (f, g)), err_msg=str(x[:2]))


@needs_tcc
@pytest.mark.parametrize("dtype", DTYPES)
def test_c_codegen_gives_the_same_numbers_with_either_compiler(monkeypatch, dtype):
    graph, points = each_op(CORE_OPS)
    quick = gr.compile(graph, "c-codegen", dtype)
    monkeypatch.setattr(_tcc, "version", lambda: None)
    plain = gr.compile(graph, "c-codegen", dtype)
    assert quick.settings.startswith("graph built by tcc 0.") and plain.settings == "graph built by cc"
    assert_same(quick, plain, points)


@needs_tcc
def test_casadi_gives_the_same_numbers_compiled_as_on_its_virtual_machine(monkeypatch):
    casadi = loader.load("casadi")
    graph, points = each_op([*CORE_OPS, *casadi.EXTRA_OPS])
    monkeypatch.setattr(casadi, "_pays_to_compile", lambda *_: True)
    (compiled := gr.compile(graph, "casadi")).value(points[0])
    monkeypatch.setattr(_tcc, "version", lambda: None)
    assert_same(compiled, interpreted := gr.compile(graph, "casadi"), points)
    assert compiled.settings.startswith("SX on tcc 0.") and interpreted.settings == "SX on its virtual machine"


@needs_tcc
@pytest.mark.parametrize("engine", ["c-codegen", "casadi"])
def test_nothing_is_left_on_disk_or_in_memory(monkeypatch, tmp_path, engine):
    (scratch := tmp_path / "a $(b) 'c").mkdir()
    monkeypatch.chdir(scratch)
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    f, x = gr.compile(LARGE, engine), np.ones(LARGE.n_inputs)
    np.testing.assert_allclose(f(x)[1], gr.compile(LARGE, "rust")(x)[1], 1e-11)
    maps = Path("/proc/self/maps")
    assert "tcc" in f.settings and list(scratch.iterdir()) == [] and str(scratch) in maps.read_text()
    assert [line.split()[1] for line in maps.read_text().splitlines() if "[stack]" in line] == ["rw-p"]
    del f
    gc.collect()
    assert str(scratch) not in maps.read_text()


def test_the_compiler_that_cc_names_is_used(monkeypatch):
    monkeypatch.setenv("CC", "cc")
    assert gr.compile(gr.trace(gr.sum, 2), "c-codegen").settings == "graph built by cc"


@needs_tcc
@pytest.mark.parametrize("script", ["exit 1", f'exec {shutil.which("tcc")} -Dfloat=double "$@"'])
def test_a_tcc_that_fails_or_computes_wrongly_is_not_used(monkeypatch, tmp_path, script):
    (tmp_path / "tcc").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "tcc").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert _tcc.version.__wrapped__() is None


@needs_tcc
def test_c_codegen_does_without_a_tcc_that_cannot_link_the_rules(monkeypatch, tmp_path):
    (tmp_path / "steps.o").write_bytes(b"\x7fELF of another kind")
    monkeypatch.setattr(c_codegen._cc, "cached_build", lambda *_, **__: tmp_path / "steps.o")
    assert not c_codegen._tcc_links.__wrapped__("float64")
