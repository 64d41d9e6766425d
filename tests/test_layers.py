"""Data flows one way: scenario, Graph, engine, samples, results file, report."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import gradrace as gr
from gradrace.compiled import loader

PACKAGE = Path(gr.__file__).parent
TENSOR = PACKAGE / "scenarios" / "tensor"


def nodes(folder):
    """The syntax of a layer. The tensor references are a layer of their own, inside `scenarios`."""
    paths = [path for path in (PACKAGE / folder).rglob("*.py") if (TENSOR in path.parents) == (folder == TENSOR)]
    assert paths
    return [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]


def imported(folder):
    """The full name of everything that a layer imports from gradrace."""
    names = set()
    for node in nodes(folder):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names |= {prefix + alias.name for alias in node.names}
    return {name for name in names if name.startswith("gradrace.")}


def parts_imported(folder):
    """The first name after `gradrace.` in each import, leaving out public names."""
    return {name.split(".")[1] for name in imported(folder)} - set(gr.__all__)


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("engines", {"engines", "graph", "cache", "errors", "compiled", "_rust"}),
        ("scenarios", {"scenarios", "errors"}),
        ("drivers", {"drivers", "engines", "scenarios", "graph", "errors"}),
        ("report", {"report", "runs", "files"}),
    ],
)
def test_a_layer_imports_only_what_it_may(folder, allowed):
    assert parts_imported(folder) <= allowed


@pytest.mark.parametrize(("part", "later"), [("analysis", ("plots", "render")), ("plots", ("render",))])
def test_the_report_computes_then_draws_then_renders(part, later):
    assert not any(name.startswith(f"gradrace.report.{each}") for name in imported(f"report/{part}") for each in later)


def test_the_tensor_references_borrow_only_public_names_of_two_engines():
    outside = {name for name in imported(TENSOR) if name.split(".")[1] not in ("scenarios", "errors")}
    assert outside <= {"gradrace.engines.numpy_dynamic", "gradrace.engines.jax_jit.Jitted"}


def test_no_engine_imports_another():
    engines = {name.replace("-", "_") for name in loader.builtin_names()}
    assert not {name.split(".")[2] for name in imported("engines") if name.startswith("gradrace.engines.")} & engines


def test_no_scenario_depends_on_the_tensor_references():
    assert not any(name.startswith("gradrace.scenarios.tensor") for name in imported("scenarios"))


@pytest.mark.parametrize("folder", ["race", "cli"])
def test_the_runner_names_no_engine(folder):
    assert not parts_imported(folder) & {"engines", "_rust"}
    words = {node.value for node in nodes(folder) if isinstance(node, ast.Constant)}
    assert not words & set(loader.builtin_names())


def test_the_oracle_shares_nothing_with_engines():
    imports = [
        node.module
        for node in ast.walk(ast.parse((PACKAGE / "conformance" / "oracle.py").read_text()))
        if hasattr(node, "module")
    ]
    assert [name for name in imports if name.startswith("gradrace")] == ["gradrace.graph"]


@pytest.mark.parametrize("module", ["gradrace", "gradrace.cli", "gradrace.race.worker", "gradrace.scenarios.tensor"])
def test_importing_loads_no_heavy_library(module):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, check=True).stdout
    assert not set(loaded.split()) & {"torch", "jax", "casadi", "numba", "wasmtime", "pandas", "matplotlib"}


def test_a_clone_that_is_not_built_says_so(tmp_path):
    (tmp_path / "gradrace").mkdir()
    for path in PACKAGE.glob("*.py"):
        (tmp_path / "gradrace" / path.name).write_bytes(path.read_bytes())
    done = subprocess.run([sys.executable, "-c", "import gradrace"], cwd=tmp_path, capture_output=True, text=True)
    assert "Rust part is not built" in done.stderr.splitlines()[-1]
