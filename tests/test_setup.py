"""The way from a fresh clone to passing tests: the pins, LLVM, and what happens to a test whose tool is missing."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from gradrace.compiled import loader
from gradrace.engines import _llvm

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("minor", range(11, 15))
def test_each_python_has_one_pin_of_each_package(minor):
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    python = {"python_version": f"3.{minor}", "python_full_version": f"3.{minor}.0"}
    chosen = [pin for pin in pins if not pin.marker or pin.marker.evaluate(python)]
    assert sorted(pin.name for pin in chosen) == sorted({pin.name for pin in pins})
    (h5py,) = (pin for pin in chosen if pin.name == "h5py")
    assert ("3.14.0" in h5py.specifier) == (minor < 14)  # tensorflow's wheels ask for ranges that do not meet


@pytest.mark.parametrize(
    ("machine", "left_out"),
    [
        (("3.14", "linux", "x86_64"), set()),
        (("3.11", "darwin", "arm64"), set()),
        (("3.15", "linux", "aarch64"), {"tensorflow"}),
        (("3.12", "darwin", "x86_64"), {"tensorflow", "torch", "drjit"}),
    ],
)
def test_pip_is_not_the_remedy_for_a_library_with_no_wheel(monkeypatch, tmp_path, machine, left_out):
    from importlib import metadata

    from packaging import markers

    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    (tmp_path / "METADATA").write_text("".join(f"Requires-Dist: {line}\n" for line in extras["all"]))
    monkeypatch.setattr(metadata, "distributions", lambda name: [metadata.PathDistribution(tmp_path)])
    names = ("python_version", "sys_platform", "platform_machine")
    environment = markers.default_environment() | dict(zip(names, machine, strict=True))
    evaluate = markers.Marker.evaluate
    monkeypatch.setattr(markers.Marker, "evaluate", lambda self, more: evaluate(self, environment | more))
    for library in ("tensorflow", "torch", "drjit", "casadi"):
        remedy = str(loader.as_unavailable(ModuleNotFoundError("absent", name=library)))
        assert ("no wheel" in remedy, "pip install" in remedy) == (library in left_out, library not in left_out)


def test_llvm_is_the_users_or_the_systems_or_the_environments(monkeypatch, tmp_path):
    monkeypatch.delenv("DRJIT_LIBLLVM_PATH", raising=False)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(_llvm, "find_library", {"LLVM-15": "too old"}.get)
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "libLLVM-19.so").symlink_to(target := tmp_path.resolve() / "libLLVM.so.19.1")
    assert _llvm.library() is None
    target.touch()
    assert _llvm.library() == str(target)
    monkeypatch.setattr(_llvm, "find_library", {"LLVM-19": str(tmp_path / "lib" / "libLLVM-19.so")}.get)  # conda's
    assert _llvm.library() == str(target)
    monkeypatch.setattr(_llvm, "find_library", {"LLVM-20": "the system's"}.get)
    assert _llvm.library() == "the system's"
    monkeypatch.setenv("DRJIT_LIBLLVM_PATH", "the user's")
    assert _llvm.library() == "the user's"


@pytest.mark.parametrize(("flags", "code"), [([], 0), (["--no-skips", "-n", "1"], 1)])
def test_a_missing_tool_skips_a_test_with_the_remedy_except_in_ci(tmp_path, flags, code):
    shutil.copy(ROOT / "tests" / "skips.py", tmp_path / "conftest.py")
    (tmp_path / "test_it.py").write_text(
        "import pytest, gradrace as gr\n"
        "def lack(): raise gr.Unavailable('install the tool')\n"
        "tool = pytest.fixture(name='tool')(lack)\n"
        "def test_call(): lack()\n"
        "def test_fixture(tool): pass\n"
    )
    command = [sys.executable, "-m", "pytest", "-ra", *flags]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTEST_ADDOPTS": ""}, capture_output=True, text=True
    )
    assert (done.returncode, "2 skipped" in done.stdout, "install the tool" in done.stdout) == (code, True, True)
